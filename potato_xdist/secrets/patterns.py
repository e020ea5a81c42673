"""This module searches a text for secrets without knowing their values, and blanks what was found.

Some show by their shape, such as sk-... or a URL's password. Others show by the label before them, as in api_key=...
or "Authorization": "...".
"""

import base64
import re
from collections.abc import Callable, Iterable, Iterator

from potato_xdist.secrets.names import WORD, is_secret_name, is_surely_secret, is_url_signature

Span = tuple[int, int]  # the start and the end of a part of a text

MARK = "<redacted>"  # This stands in the place of a secret.

_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"  # A word also starts after \n or %20.
_BEFORE_A_CUT = r"(?=\.\.\.|…|\*\*)"  # A message may cut a key short, as in sk-abc123...
# The keys with these prefixes may have dashes in them.
_DASHED_PREFIXES = r"sk-|AIza|xox[a-z]-|xapp-|xai-|pplx-|tvly-|nvapi-|glpat-|github_pat_|lsv2_|pcsk_|ya29\."
_UNDASHED_PREFIXES = r"hf_|gh[pousr]_|gsk_|r8_|npm_|[sr]k_live_|[sr]k_test_"
_AWS_PREFIX = r"A[KS]IA"
VENDOR_PREFIXES = (_DASHED_PREFIXES, _UNDASHED_PREFIXES, _AWS_PREFIX)
VENDOR_KEYS = [
    re.compile(rf"{_WORD_START}(?P<secret>{pattern})", re.ASCII)
    for pattern in (
        # The digit or capital tells a key from a name such as sk-learn-compatible-model.
        rf"(?:{_DASHED_PREFIXES})(?=[a-z_-]{{0,40}}[A-Z0-9])(?:[\w-]{{20,}}|[\w-]{{6,}}{_BEFORE_A_CUT})",
        rf"(?:{_UNDASHED_PREFIXES})(?=[a-z]{{0,40}}[A-Z0-9])(?:[A-Za-z0-9]{{20,}}|[A-Za-z0-9]{{6,}}{_BEFORE_A_CUT})",
        rf"{_AWS_PREFIX}(?:[A-Z0-9]{{16}}\b|[A-Z0-9]{{6,15}}{_BEFORE_A_CUT})",
    )
]
# This finds "hunter2" in postgres://ann:hunter2@host. A port is no password.
URL_PASSWORD = re.compile(r"""://[^\s/:'"\[]{0,100}:(?!\d{1,5}[/?#,)])(?P<secret>(?:(?!://)[^\s'"]){1,200})@""", re.A)
_OTHER_SHAPES = [
    re.compile(pattern, re.ASCII | re.DOTALL)
    for pattern in (
        r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z))",
        r"://(?P<secret>\w{20,200})@",  # a token in the user's place
    )
]
_JWT = re.compile(rf"{_WORD_START}(?P<secret>eyJ[\w-]{{8,300}}+\.eyJ[\w-]*(?:\.[\w-]+)?)", re.ASCII)
_BEARER = re.compile(
    r"(?i:bearer)(?: {1,3}|%20)(?=[A-Za-z][a-z_-]{0,40}[A-Z0-9]|\d|[\w-]{24})(?P<secret>[\w.~+/=%-]{8,})", re.ASCII
)
_VENDOR_PREFIX = re.compile("|".join(VENDOR_PREFIXES))
_BASIC_AUTH = re.compile(r"Basic(?: |%20)([A-Za-z0-9+/]{8,})=*")
_MIXED = re.compile(r"(?=.*\d)(?=.*[^\d.:-])")

# Each name that `_secret_after` accepts holds one of these, in any case.
_STEMS = ("auth", "bearer", "connection", "cookie", "credential", "dsn", "header value", "jwt", "key", "pass", "pat",
          "pwd", "secret", "sig", "token", "webhook")  # fmt: skip
_LONGEST_NAME = 64  # characters of a name that `_LABEL` takes
# A label is all that comes before a value: a name, a sign, perhaps a quote, and perhaps a word such as "Bearer". In
# `"Authorization": "Bearer abc"`, the name is Authorization, the sign is the colon, and the value starts at abc.
# HTTP clients quote a header that they refuse as "header value", without its name.
_LABEL = re.compile(
    rf"""{_WORD_START}(?P<name>(?i:header value|api key(?: provided)?)|(?<![_-])[\w-]{{3,64}}+)\\{{0,3}}['"]?"""
    r"""(?P<sign> ?[:=](?![:=]) {0,3}|, ?(?=b?\\*['"])| )(?:b?(?P<quote>\\{0,3}['"]))?"""
    r"(?:\\[nrt]| ){0,4}(?i:(?:bearer|basic|token|api-?key) )?",
    re.ASCII,
)
_BARE_VALUE = re.compile(r"""[^\s'"\\&,;<>()\[\]{}]*""")
_UP_TO_A_QUOTE = re.compile(r"""[^\r\n'"\\]*""")
_QUOTED_VALUE = {mark: re.compile(rf"(?:[^\\\n{mark}]|\\[^nr])*") for mark in "'\""}
_NO_VALUES = ("", MARK, "None", "null", "True", "False", "true", "false")  # After a label, these are no secrets.


def occurrences(text: str, literals: Iterable[str]) -> Iterator[Span]:
    """Yield each place where one of the literals stands in the text."""
    for literal in literals:
        end = 0
        while (start := text.find(literal, end)) >= 0:
            end = start + len(literal)
            yield start, end


def blank(text: str, spans: Iterable[Span], mark: Callable[[str], str] = lambda _: MARK) -> str:
    """Return the text with one mark in place of each run of spans that overlap or touch.

    `mark` is given the text of a run, and returns what stands in its place.
    """
    # In "abcdefgh", the spans (1, 3), (2, 4) and (4, 5) are one run, which gives "a<redacted>fgh".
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


def find_by_shape(text: str) -> Iterator[Span]:
    """Yield the place of each vendor's key, URL's password, private key, JWT, bearer token and basic login."""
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
    for match in _BASIC_AUTH.finditer(text):
        encoded = match[1][: len(match[1]) // 4 * 4]
        if re.fullmatch(rb"[ -9;-~]*:[ -~]*", base64.b64decode(encoded)):  # user:password
            yield match.start(1), match.end()


def is_mixed(text: str) -> bool:
    """Tell whether a text has a digit, and is more than a number, a date or a time, as "hunter2" is."""
    return bool(_MIXED.match(text))


def looks_random(text: str) -> bool:
    """Tell whether a text has a long word with both letters and digits, or with many changes of case."""
    # "Zq8vN3xL7pR2" and "aBcDeFgHiJkL" look random. "getWeatherForecast" and "gpt-4o-mini-2024" don't.
    words = re.findall(r"[A-Za-z0-9]{12,}", text)
    return any(is_mixed(word) or len(WORD.findall(word)) > len(word) / 3 for word in words)


def find_by_label(text: str) -> Iterator[Span]:
    """Yield the place of each secret that follows its name, as in password=hunter2.

    It looks only around the stems of secrets' names, as to try each word of a long prompt would slow a model call.
    """
    lower_case = text.encode("ascii", "replace").lower().decode()  # `str.lower` can change the length.
    position = 0
    for stem_start, _ in sorted(occurrences(lower_case, _STEMS)):
        position = max(position, stem_start - _LONGEST_NAME)
        while position <= stem_start:
            label = _LABEL.search(text, position)
            if not label:
                return
            position = label.end("name")
            if span := _secret_after(label, text):
                yield span
                position = span[1]


def _secret_after(label: re.Match[str], text: str) -> Span | None:
    """Return the place of the value that follows a label, or None if it is no secret."""
    name, sign, quote = label["name"], label["sign"].strip(), label["quote"]
    is_in_a_url = sign == "=" and text[label.start() - 1 : label.start()] in ("?", "&")
    names_a_secret = name.lower() == "header value" or is_secret_name(name) or (is_in_a_url and is_url_signature(name))
    if not names_a_secret:
        return None
    if not (sign or quote or name.startswith("--")):  # These are just two words, as in "password reset".
        return None

    pattern = _pattern_of_value(name, quote)
    start = label.end()
    value = _text_matching(pattern, text, start, start + 200)  # The start of a long value is enough to judge it.
    if value in _NO_VALUES or not value.strip("*."):
        return None
    if is_in_a_url or _is_secret_value(value, label, text):
        return start, start + len(_text_matching(pattern, text, start, len(text)))
    return None


def _pattern_of_value(name: str, quote: str | None) -> re.Pattern[str]:
    """Return the pattern that finds where a value ends. `quote` is the one that opens it, if any."""
    if quote in _QUOTED_VALUE:
        return _QUOTED_VALUE[quote]
    if quote or name.lower().endswith("cookie"):  # The quote is an escaped one, or the value may have spaces.
        return _UP_TO_A_QUOTE
    return _BARE_VALUE


def _is_secret_value(value: str, label: re.Match[str], text: str) -> bool:
    """Tell whether the value after a secret's name is a secret. The vaguer the label, the more the value must show."""
    # These hold a secret:                These don't:
    #
    #     token=Zq8vN3xL7pR2mK9w              token=hello
    #     Cookie: session=abc                 Cookie: not set
    #     password=hello                      Invalid password: too short
    #     "password": "hello"                 password: hello
    #     password: hunter22
    name, sign, quote = label["name"], label["sign"].strip(), label["quote"]
    if name.lower() == "header value" and quote:
        return True
    if not is_surely_secret(name):
        return " " not in value and looks_random(value)
    if name.lower().endswith("cookie") and not quote:
        return "=" in value.partition(" ")[0]
    is_a_quoted_field = sign == ":" and quote and text[label.end("name")] in "\\'\""
    if sign == "=" or is_a_quoted_field:
        return True
    return len(value) >= 6 and (is_mixed(value) or looks_random(value))


def _text_matching(pattern: re.Pattern[str], text: str, start: int, end: int) -> str:
    match = pattern.match(text, start, end)
    return match[0].rstrip() if match else ""
