"""Places in a text, and blanking them.

Secrets that show by their look, such as sk-... or a URL's password.

Secrets that show by the name before them, as in api_key=... or "Authorization": "...".
"""

import base64
import re
from collections.abc import Callable, Iterable, Iterator

from potato_xdist.secrets.names import WORD, is_secret_name, is_surely_secret, is_url_signature

Span = tuple[int, int]

MARK = "<redacted>"


def occurrences(text: str, literals: Iterable[str]) -> Iterator[Span]:
    """Each place where one of the literals stands in the text."""
    for literal in literals:
        end = 0
        while (start := text.find(literal, end)) >= 0:
            end = start + len(literal)
            yield start, end


def blank(text: str, spans: Iterable[Span], mark: Callable[[str], str] = lambda _: MARK) -> str:
    """The text with one mark in place of each run of spans that overlap or touch. `mark` is given the run's text."""
    runs: list[Span] = []
    for start, end in sorted(spans):
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(runs[-1][1], end)
        else:
            runs.append((start, end))
    parts: list[str] = []
    position = 0
    for start, end in runs:
        parts += [text[position:start], mark(text[start:end])]
        position = end
    return "".join([*parts, text[position:]])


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


# Each name that `_secret_after` accepts holds one of these, in any case.
_STEMS = ("auth", "bearer", "connection", "cookie", "credential", "dsn", "header value", "jwt", "key", "pass", "pat",
          "pwd", "secret", "sig", "token")  # fmt: skip
_LONGEST_NAME = 64  # characters of a name that `_LABEL` takes
# HTTP clients quote a header that they refuse as "header value", without its name.
_LABEL = re.compile(
    rf"""{WORD_START}(?P<name>(?i:header value|api key(?: provided)?)|(?<![_-])[\w-]{{3,64}}+)\\{{0,3}}['"]?"""
    r"""(?P<sign> ?[:=](?![:=]) {0,3}|, ?(?=b?\\*['"])| )(?:b?(?P<quote>\\{0,3}['"]))?"""
    r"(?:\\[nrt]| ){0,4}(?i:(?:bearer|basic|token|api-?key) )?",
    re.ASCII,
)
_BARE_VALUE = re.compile(r"""[^\s'"\\&,;<>()\[\]{}]*""")
_UP_TO_A_QUOTE = re.compile(r"""[^\r\n'"\\]*""")
_QUOTED_VALUE = {mark: re.compile(rf"(?:[^\\\n{mark}]|\\[^nr])*") for mark in "'\""}
_NO_VALUES = ("", MARK, "None", "null", "True", "False", "true", "false")


def find_by_label(text: str) -> Iterator[Span]:
    """Looks only around the stems of secrets' names, as to try each word of a long prompt would slow a model call."""
    lower_case = text.encode("ascii", "replace").lower().decode()  # `str.lower` can change the length
    position = 0
    for stem, _ in sorted(occurrences(lower_case, _STEMS)):
        position = max(position, stem - _LONGEST_NAME)
        while position <= stem:
            if not (label := _LABEL.search(text, position)):
                return
            position = label.end("name")
            if span := _secret_after(label, text):
                yield span
                position = span[1]


def _secret_after(label: re.Match[str], text: str) -> Span | None:
    name, sign, quote = label["name"], label["sign"].strip(), label["quote"]
    is_header = name.lower() == "header value"
    in_url = sign == "=" and text[label.start() - 1 : label.start()] in ("?", "&")
    if not (is_header or is_secret_name(name) or (in_url and is_url_signature(name))):
        return None
    if not (sign or quote or name.startswith("--")):
        return None

    is_cookie = name.lower().endswith("cookie")
    if quote in _QUOTED_VALUE:
        pattern = _QUOTED_VALUE[quote]
    elif quote or is_cookie:  # such a quote is escaped
        pattern = _UP_TO_A_QUOTE
    else:
        pattern = _BARE_VALUE
    start = label.end()
    value = _match(pattern, text, start, start + 200)
    if value in _NO_VALUES or not value.strip("*."):
        return None

    if in_url or (is_header and quote):
        is_secret = True
    elif not is_surely_secret(name):
        is_secret = " " not in value and looks_random(value)
    elif is_cookie and not quote:
        is_secret = "=" in value.partition(" ")[0]
    elif sign == "=" or (sign == ":" and quote and text[label.end("name")] in "\\'\""):
        is_secret = True
    else:  # it may be a sentence, as in "Invalid password: too short"
        is_secret = len(value) >= 6 and (is_mixed(value) or looks_random(value))
    return (start, start + len(_match(pattern, text, start, len(text)))) if is_secret else None


def _match(pattern: re.Pattern[str], text: str, start: int, end: int) -> str:
    match = pattern.match(text, start, end)
    return match[0].rstrip() if match else ""
