"""Secrets that show by the name before them, as in api_key=... or "Authorization": "..."."""

import re
from collections.abc import Iterator

from potato_xdist.secrets.names import is_secret_name, is_surely_secret, is_url_signature
from potato_xdist.secrets.shapes import WORD_START, is_mixed, looks_random
from potato_xdist.secrets.spans import MARK, Span, occurrences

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
