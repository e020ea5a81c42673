"""Keeps secrets out of errors, tracebacks and comments. Logged values have a shorter rule, in `in_values`.

A secret is found by its value (a variable or a fixture holds it), by its shape (sk-...), or by
what stands before it (api_key=...). Every pattern takes linear time: it consumes what it scans,
or its repeats are bounded.
"""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from potato_xdist.util.text import escape_surrogates, shorten

Span = tuple[int, int]
Settings = frozenset[tuple[str, str]]  # names and values

MARK = "<redacted>"
SHORTEST = 8  # characters of a secret, or of a piece of one; shorter texts turn up by chance
_LONGEST = 100_000
_settings: Settings = frozenset(os.environ.items())  # a test may remove a variable that a client has already read

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These match a name's words, in lower case and joined by "_".
_SECRET_NAME = re.compile(
    r"(secrets?|passwords?|passwd|passphrase|credentials?|token|(api|access|secret|private|license)_?keys?"
    r"|(api|access|auth)_?tokens)(_|$)"
    r"|(^|_)(key|authorization|cookies?|jwt)(_|$)|(^|_)(auth|bearer|dsn|connection_string)$|_(pat|pwd|pass)$"
)
_ORDINARY_NAME = re.compile(
    r"(^|_)(max|min|num|per|first|next|eos|bos|pad|unk|sep|mask|stop|end)(_new|_input|_output)?_token"
    r"|(^|_)(sort|cache|answer|group|input|output|score|metric|label|partition|foreign|public)_key"
    r"|(^|_)(first|second|single|multi|one|two|min|max|must)_pass$|^(use|no|allow|enable|disable)_"
    r"|_(file|path|dir|url|uri|endpoint|name|column|field|type|mode|method|limit|count|budget|size|length|cost"
    r"|price|usage|ttl|timeout|enabled|threshold)$"
)
# A "key" or a "token" is as often a dict's or a parser's. These names leave no doubt.
_SURE_NAME = re.compile(r"secret|pass(w|phrase)|auth|cookie|(api|access|private|refresh)[-_ ]?(key|token)", re.I)

_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"  # of a word, also after an escape
_CUT = r"(?=\.\.\.|…|\*\*)"
_DASHED = r"sk-|AIza|xox[a-z]-|xapp-|xai-|pplx-|tvly-|nvapi-|glpat-|github_pat_|lsv2_|pcsk_|ya29\."
_UNDASHED = r"hf_|gh[pousr]_|gsk_|r8_|npm_|[sr]k_live_|[sr]k_test_"
_AWS = r"A[KS]IA"
VENDOR_PREFIXES = (_DASHED, _UNDASHED, _AWS)
VENDOR_KEYS = [
    re.compile(rf"{_START}(?P<secret>{pattern})", re.ASCII)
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
        rf"{_START}(?P<secret>eyJ[\w-]{{8,300}}+\.eyJ[\w-]*(?:\.[\w-]+)?)",  # a JWT
        r"(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(?:-----END [A-Z ]{0,40}-----|\Z))",
        r"://(?P<secret>\w{20,200})@",  # a token in the user's place
        r"(?i:bearer)(?: {1,3}|%20)(?=[A-Za-z][a-z_-]{0,40}[A-Z0-9]|\d|[\w-]{24})(?P<secret>[\w.~+/=%-]{8,})",
    )
]
_BASIC = re.compile(r"Basic(?: |%20)([A-Za-z0-9+/]{8,})=*")
# HTTP clients quote a header that they refuse as "header value", without its name.
_LABEL = re.compile(
    rf"""{_START}(?P<name>(?i:header value|api key(?: provided)?)|(?<![_-])[\w-]{{3,64}}+)\\{{0,3}}['"]?"""
    r"""(?P<sign> ?[:=](?![:=]) {0,3}|, ?(?=b?\\*['"])| )(?:b?(?P<quote>\\{0,3}['"]))?"""
    r"(?:\\[nrt]| ){0,4}(?i:(?:bearer|basic|token|api-?key) )?",
    re.ASCII,
)
_BARE_VALUE = re.compile(r"""[^\s'"\\&,;<>()\[\]{}]*""")
_COOKIES = re.compile(r"""[^\r\n'"\\]*""")
_QUOTED_VALUE = {mark: re.compile(rf"(?:[^\\\n{mark}]|\\[^nr])*") for mark in "'\""}
_MIXED = re.compile(r"(?=.*\d)(?=.*[^\d.:-])")
_RUN = re.compile(rf"[A-Za-z0-9+/_-]{{{SHORTEST},}}")


@lru_cache(maxsize=1_000)
def is_secret_name(name: str) -> bool:
    """Whether a variable or an option is named like a secret: API_KEY, --api-key and apiKey are, MAX_TOKENS is not."""
    words = "_".join(_WORD.findall(name)).lower()
    return bool(_SECRET_NAME.search(words)) and not _ORDINARY_NAME.search(words)


def redact(text: str, fixtures: Mapping[str, Any] = {}) -> str:
    """An error's text as we store it: without secrets or any text that a fixture holds, and short."""
    return escape_surrogates(shorten(without_secrets(text[:_LONGEST], fixtures), 2_000))


def without_secrets(text: str, fixtures: Mapping[str, Any] = {}) -> str:
    """An error's text or a comment, without whatever may be a secret, and without any text that a fixture holds."""
    held = set(_texts_in(dict(fixtures), "", depth=4))
    secrets = _secrets_of_variables() | {secret for name, value in held for secret in _secrets_in(name, value)}
    # monkeypatch holds the names of variables, and an error about a missing one should name it.
    others = {value.strip() for _, value in held if not (value.isupper() and is_secret_name(value))}
    literals = {form for secret in secrets for form in _forms(secret)}
    literals.update(other for other in others if len(other) >= SHORTEST)
    return blank(text, [*occurrences(text, literals), *_pieces(text, secrets), *_recognized(text)])


def add_settings(more: Iterable[tuple[str, str]]) -> None:
    """From now on, treat these names and values as if they were in the environment."""
    global _settings
    _settings = _settings.union(more)


def settings() -> Settings:
    """The environment as the run found it, and the settings that were added from .env files and options."""
    return _settings


def own_keys() -> tuple[str, ...]:
    """The random secrets that the environment holds now, longest first."""
    keys = filter(looks_random, _secrets_of_variables())
    spellings = {spelling for key in keys for spelling in (key, quote(key, safe="", errors="replace"))}
    return tuple(sorted(spellings, key=len, reverse=True))


def _secrets_of_variables() -> set[str]:
    # By name, as another thread may remove a variable meanwhile.
    variables = _settings.union((name, os.environ.get(name, "")) for name in os.environ)
    return {secret for pair in variables for secret in (*_secrets_in(*pair), *_secrets_in_file(*pair))}


def blank(text: str, spans: Iterable[Span]) -> str:
    """The text with one mark in place of each run of spans that overlap or touch."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position:start], MARK]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _texts_in(value: Any, name: object, depth: int) -> Iterator[tuple[str, str]]:
    """Each text inside a value, with the name that it goes by."""
    if isinstance(value, str):
        yield name if isinstance(name, str) and len(name) < 100 else "", value
    elif depth:
        try:
            if isinstance(value, tuple):  # such as (header, value)
                children = list(zip((name, *value[:100]), value, strict=False))
            elif isinstance(value, list):
                children = [(name, each) for each in value[:100]]
            else:
                children = list((value if isinstance(value, dict) else vars(value)).items())
        except Exception:  # nothing that we can look into
            return
        for child_name, child in children[:100]:
            yield from _texts_in(child, child_name, depth - 1)


@lru_cache(maxsize=10_000)
def _secrets_in(name: str, value: str) -> tuple[str, ...]:
    """All of a value that is named like a secret, and such parts of any value as a URL's password."""
    value = value[:_LONGEST]
    found = [value[start:end] for start, end in _recognized(value[:2_000])]
    found += map(unquote, found.copy())
    if is_secret_name(name) or (re.search("key|token|auth", name, re.I) and looks_random(value)):
        found.append(value)
        if "{" not in value:  # several keys, unless it is JSON
            found += re.split("[,\n]", value)
    stripped = {each.strip().strip("'\"") for each in found}
    # A local database's password is often a plain word, which errors use for other things.
    return tuple(
        each
        for each in stripped - {"password", "postgres"}
        if len(each) >= SHORTEST or (len(each) >= 6 and _MIXED.match(each))
    )


def _secrets_in_file(name: str, value: str) -> tuple[str, ...]:
    """For variables such as API_KEY_FILE and GOOGLE_APPLICATION_CREDENTIALS."""
    name = name.removesuffix("_FILE").removesuffix("_PATH")
    try:
        if is_secret_name(name) and os.path.isfile(value) and os.path.getsize(value) < _LONGEST:
            return _secrets_in(name, Path(value).read_text("utf-8-sig"))
    except (OSError, ValueError):  # then the test could hardly read it either
        pass
    return ()


@lru_cache(maxsize=1_000)
def _forms(secret: str) -> frozenset[str]:
    """The ways in which an error may spell a secret."""
    data = secret.encode(errors="replace")
    escaped = {secret, repr(secret)[1:-1], repr(data)[2:-1], json.dumps(secret)[1:-1], secret.replace("/", r"\/")}
    encoded = {quote(data), quote(data, safe=""), quote_plus(data), base64.b64encode(data).decode()}
    return frozenset({*escaped, *(repr(each)[1:-1] for each in escaped), *encoded})


def occurrences(text: str, literals: Iterable[str]) -> Iterator[Span]:
    """Each place where one of the literals stands in the text."""
    for literal in literals:
        end = 0
        while (start := text.find(literal, end)) >= 0:
            end = start + len(literal)
            yield start, end


def _pieces(text: str, secrets: Iterable[str]) -> Iterator[Span]:
    """What is left of a random secret that was cut short or wrapped."""
    runs = [run for secret in secrets for run in _RUN.findall(secret) if looks_random(run)]
    if pieces := {run[at : at + SHORTEST] for run in runs for at in range(len(run) - SHORTEST + 1)}:
        for run in _RUN.finditer(text):
            for at in range(run.start(), run.end() - SHORTEST + 1):
                if text[at : at + SHORTEST] in pieces:
                    yield at, at + SHORTEST


def looks_random(text: str) -> bool:
    """Whether it has a long word with both letters and digits, or with many changes of case."""
    words = re.findall(r"[A-Za-z0-9]{12,}", text)
    return any(_MIXED.match(word) or len(_WORD.findall(word)) > len(word) / 3 for word in words)


def _recognized(text: str) -> Iterator[Span]:
    """The secrets that show by their shape, or by what stands before them."""
    for shape in (*VENDOR_KEYS, URL_PASSWORD, *_OTHER_SHAPES):
        yield from (match.span("secret") for match in shape.finditer(text))
    for match in _BASIC.finditer(text):
        if re.fullmatch(rb"[ -9;-~]*:[ -~]*", base64.b64decode(match[1][: len(match[1]) // 4 * 4])):
            yield match.start(1), match.end()
    position = 0
    while label := _LABEL.search(text, position):
        span = _labelled_secret(text, label)
        position = span[1] if span else label.end("name")
        if span:
            yield span


def _labelled_secret(text: str, label: re.Match[str]) -> Span | None:
    name, sign, mark = label["name"], label["sign"].strip(), label["quote"]
    is_header = name.lower() == "header value"
    in_url = sign == "=" and text[label.start() - 1 : label.start()] in ("?", "&")
    if not (is_header or is_secret_name(name) or (in_url and name.lower().endswith(("sig", "signature")))):
        return None
    if not (sign or mark or name.startswith("--")):
        return None
    is_cookie = name.lower().endswith("cookie")
    pattern = _QUOTED_VALUE[mark[-1]] if mark and len(mark) == 1 else _COOKIES if mark or is_cookie else _BARE_VALUE
    start = label.end()
    value = _match(pattern, text, start, start + 200)
    if value in ("", MARK, "None", "null", "True", "False", "true", "false") or not value.strip("*."):
        return None
    if in_url or (is_header and mark):
        is_secret = True
    elif not _SURE_NAME.search(name):
        is_secret = " " not in value and looks_random(value)
    elif is_cookie and not mark:
        is_secret = "=" in value.partition(" ")[0]
    elif sign == "=" or (sign == ":" and mark and text[label.end("name")] in "\\'\""):
        is_secret = True
    else:  # it may be a sentence, as in "Invalid password: too short"
        is_secret = len(value) >= 6 and bool(_MIXED.match(value) or looks_random(value))
    return (start, start + len(_match(pattern, text, start, len(text)))) if is_secret else None


def _match(pattern: re.Pattern[str], text: str, start: int, end: int) -> str:
    match = pattern.match(text, start, end)
    return match[0].rstrip() if match else ""
