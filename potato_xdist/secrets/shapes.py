"""Secrets that show by their look, such as sk-... or a URL's password."""

import base64
import re
from collections.abc import Iterator

from potato_xdist.secrets.names import WORD
from potato_xdist.secrets.spans import Span

WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"  # also after an escape
_CUT = r"(?=\.\.\.|…|\*\*)"  # where a message has cut a key short
_DASHED = r"sk-|AIza|xox[a-z]-|xapp-|xai-|pplx-|tvly-|nvapi-|glpat-|github_pat_|lsv2_|pcsk_|ya29\."
_UNDASHED = r"hf_|gh[pousr]_|gsk_|r8_|npm_|[sr]k_live_|[sr]k_test_"
_AWS = r"A[KS]IA"
VENDOR_PREFIXES = (_DASHED, _UNDASHED, _AWS)
VENDOR_KEYS = [
    re.compile(rf"{WORD_START}(?P<secret>{pattern})", re.ASCII)
    for pattern in (
        # The digit or capital tells a key from a name such as sk-learn-compatible-model.
        rf"(?:{_DASHED})(?=[a-z_-]{{0,40}}[A-Z0-9])(?:[\w-]{{20,}}|[\w-]{{6,}}{_CUT})",
        rf"(?:{_UNDASHED})(?=[a-z]{{0,40}}[A-Z0-9])(?:[A-Za-z0-9]{{20,}}|[A-Za-z0-9]{{6,}}{_CUT})",
        rf"{_AWS}(?:[A-Z0-9]{{16}}\b|[A-Z0-9]{{6,15}}{_CUT})",
    )
]
# A port is no password.
URL_PASSWORD = re.compile(r"""://[^\s/:'"\[]{0,100}:(?!\d{1,5}[/?#,)])(?P<secret>(?:(?!://)[^\s'"]){1,200})@""", re.A)
_OTHER_SHAPES = [
    re.compile(pattern, re.ASCII | re.DOTALL)
    for pattern in (
        r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z))",
        r"://(?P<secret>\w{20,200})@",  # a token in the user's place
    )
]
_JWT = re.compile(rf"{WORD_START}(?P<secret>eyJ[\w-]{{8,300}}+\.eyJ[\w-]*(?:\.[\w-]+)?)", re.ASCII)
_BEARER = re.compile(
    r"(?i:bearer)(?: {1,3}|%20)(?=[A-Za-z][a-z_-]{0,40}[A-Z0-9]|\d|[\w-]{24})(?P<secret>[\w.~+/=%-]{8,})", re.ASCII
)
_VENDOR_PREFIX = re.compile("|".join(VENDOR_PREFIXES))
_BASIC = re.compile(r"Basic(?: |%20)([A-Za-z0-9+/]{8,})=*")
_MIXED = re.compile(r"(?=.*\d)(?=.*[^\d.:-])")


def find_by_shape(text: str) -> Iterator[Span]:
    shapes = [URL_PASSWORD, *_OTHER_SHAPES]
    # A pattern that begins with no fixed text is slow on a long prompt, so each of those is used only if it may match.
    if _VENDOR_PREFIX.search(text):
        shapes += VENDOR_KEYS
    if "eyJ" in text:
        shapes.append(_JWT)
    if "bearer" in text.lower():
        shapes.append(_BEARER)
    for shape in shapes:
        for match in shape.finditer(text):
            yield match.span("secret")
    for match in _BASIC.finditer(text):
        encoded = match[1][: len(match[1]) // 4 * 4]
        if re.fullmatch(rb"[ -9;-~]*:[ -~]*", base64.b64decode(encoded)):  # user:password
            yield match.start(1), match.end()


def is_mixed(text: str) -> bool:
    """Whether it has a digit, and is more than a number, a date or a time."""
    return bool(_MIXED.match(text))


def looks_random(text: str) -> bool:
    """Whether it has a long word with both letters and digits, or with many changes of case."""
    words = re.findall(r"[A-Za-z0-9]{12,}", text)
    return any(is_mixed(word) or len(WORD.findall(word)) > len(word) / 3 for word in words)
