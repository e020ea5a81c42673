"""Keeps plain secrets out of logged values.

A logged value is the user's data, so far less of it goes than of an error's text (see `in_errors`):
a secret variable's value, a URL's password, a vendor's key, and the fields `api_key` and `authorization`.

Keeps secrets out of values that we store unasked: a case's parameters, and what a failed `assert` compared.

Nobody chose to log these, so they lose all that an error does (see `in_errors`), and two things more: each field that
is named like a secret, and each long word that looks random.

Keeps secrets out of the names that baselines, the history and comments hold: ids, tags, groups, variants and keys.

It finds the same secrets as `in_values`. But names must stay apart, so each secret gives way to its own digest:
test_login[hunter22-admin] becomes test_login[redacted-1f0c5e9a77b2-admin], in every process and run.
"""

import hashlib
import json
import os
import re
import string
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import orjson

from potato_xdist.secrets import known, patterns
from potato_xdist.secrets.known import LONGEST
from potato_xdist.secrets.names import (
    SECRET_FIELDS,
    SECRET_HEADERS,
    is_lookup_key,
    is_secret_name,
    is_secret_variable,
    is_surely_secret,
)
from potato_xdist.secrets.patterns import MARK, Span, blank, looks_random, occurrences
from potato_xdist.util.files import escape_as_in_ids
from potato_xdist.util.text import escape_surrogates, shorten

_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,14}|[A-Z]{1,15}")
_ONE_TOKEN = re.compile(r"[\w-]+")
_FIELD_NAMES = frozenset({*SECRET_FIELDS, *SECRET_HEADERS})
_FIELD_IN_A_REPR = re.compile(rf"""\b((?:{"|".join(SECRET_FIELDS)})['"]?(?:=|: )b?(['"]))(?:\\.|(?!\2)[^\\])+""", re.I)
_FIELDS_IN_JSON = [f'{name}":'.encode() for name in (*SECRET_FIELDS, "api-key")]  # each header ends so

_SHORTEST_KEY = 20
_KEY_CHARACTERS = f"{string.ascii_letters}{string.digits}_-".encode()
_KEY_CHARACTERS_AS_X = bytes.maketrans(_KEY_CHARACTERS, b"x" * len(_KEY_CHARACTERS))
_LONG_WORD = b"x" * _SHORTEST_KEY
_KEY_PREFIX = re.compile("|".join(patterns.VENDOR_PREFIXES).encode())


def redact_json(data: bytes) -> bytes:
    """A logged value as it is written. Most hold no secret, and are not parsed."""
    secrets = _secrets_now()
    if not _may_hold_a_secret(data, secrets):
        return data
    return orjson.dumps(_redact(orjson.loads(data), secrets))


def redact_text(text: str) -> str:
    """One logged text as it is written."""
    redacted: str = orjson.loads(redact_json(orjson.dumps(text)))
    return redacted


def find_secrets(text: str, boundary: str) -> list[Span]:
    """Where a text holds what a logged value would lose. Only a variable's value may reach across a `boundary`."""
    secrets = _secrets_now()
    if not _may_hold_a_secret(orjson.dumps(escape_surrogates(text)), secrets):
        return []
    return [*occurrences(text, secrets), *_by_shape(text.replace(boundary, " " * len(boundary)))]


def redact_field(name: str, value: object) -> object:
    """The value of a field, unless its name says that it is a secret. An unset one still shows as such."""
    is_unset = value is None or (isinstance(value, str) and not value)
    return MARK if name.lower() in _FIELD_NAMES and not is_unset else value


def redact_repr(text: str) -> str:
    """An object's repr without its secret fields, as in Client(api_key='...')."""
    return _FIELD_IN_A_REPR.sub(rf"\1{MARK}", text)


def _may_hold_a_secret(data: bytes, secrets: Mapping[str, bytes]) -> bool:
    """Runs for each logged value, so it uses `find`, which is far quicker than a pattern or than `in`."""
    for secret in secrets.values():
        if data.find(secret) >= 0:
            return True
    lower_case = data.lower()
    for field in _FIELDS_IN_JSON:
        if lower_case.find(field) >= 0:
            return True
    if data.find(b"@") >= 0 and data.find(b"://") >= 0:
        return True
    return data.translate(_KEY_CHARACTERS_AS_X).find(_LONG_WORD) >= 0 and bool(_KEY_PREFIX.search(data))


def _redact(value: Any, secrets: Mapping[str, bytes]) -> Any:
    if isinstance(value, str):
        return _redact_text(value, secrets)
    if isinstance(value, list):
        return [_redact(item, secrets) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {}
    for key, item in value.items():
        name = _redact_text(key, secrets)
        while name in copy:  # two secrets as keys
            name += "'"
        copy[name] = _redact(redact_field(key, item), secrets)
    return copy


def _redact_text(text: str, secrets: Mapping[str, bytes]) -> str:
    return blank(text, [*occurrences(text, secrets), *_by_shape(text)])


def _by_shape(text: str) -> Iterator[Span]:
    yield from (match.span("secret") for match in patterns.URL_PASSWORD.finditer(text))
    for shape in patterns.VENDOR_KEYS:
        yield from (match.span() for match in shape.finditer(text) if _is_a_whole_key(match[0]))


def _is_a_whole_key(text: str) -> bool:
    """Not a name with a key's prefix, such as sk-learn-compatible-model-v2. AWS's keys may be all capitals."""
    return len(text) >= _SHORTEST_KEY and (patterns.looks_random(text) or text.isupper())


def _secrets_now() -> Mapping[str, bytes]:
    """The secret variables' values now, also as a text may quote them, each with its bytes in JSON."""
    variables = known.raw_environment()
    names = _secret_names(tuple(variables))
    return _secrets(tuple(map(variables.get, names)), known.settings())


@lru_cache(maxsize=16)
def _secret_names(names: tuple[str | bytes, ...]) -> list[Any]:
    return [name for name in names if is_secret_variable(os.fsdecode(name))]


@lru_cache(maxsize=16)
def _secrets(exported: tuple[str | bytes | None, ...], settings: known.NamedValues) -> Mapping[str, bytes]:
    values = [os.fsdecode(value) for value in exported if value]
    values += (value for name, value in settings if is_secret_variable(name))
    # A name such as GEMINI_KEY may hold a secret, a model's nickname or a path in a bucket. Only its value tells.
    tokens = (value for name, value in settings if is_secret_name(name) and _ONE_TOKEN.fullmatch(value))
    values += filter(patterns.looks_random, tokens)
    values += (url["secret"] for _, value in settings for url in patterns.URL_PASSWORD.finditer(value))
    secrets = {}
    for value in values:
        secret = escape_surrogates(value.strip())
        if len(secret) >= known.SHORTEST and not _PLAIN_WORD.fullmatch(secret):
            quoted = quote(secret, safe=""), json.dumps(secret)[1:-1], repr(secret)[1:-1], escape_as_in_ids(secret)
            for spelling in (secret, *quoted):
                secrets[spelling] = orjson.dumps(spelling)[1:-1]
    return secrets


_LONG_RUN_OF_LETTERS = re.compile(r"[A-Za-z0-9]{20,}")


def redact_unlogged(value: Any, room: int, without_secrets: Callable[[str], str]) -> Any:
    """Return a copy of plain data without its secrets, and cut to about `room` characters.

    `without_secrets` is a `redactor` of errors. A text is cut only after that has searched it, as half of a secret
    might not be recognized.
    """

    def of_text(text: str) -> str:
        nonlocal room
        safe = without_secrets(text[:LONGEST])
        safe = shorten(
            _LONG_RUN_OF_LETTERS.sub(lambda word: MARK if looks_random(word[0]) else word[0], safe), max(room, 200)
        )
        room -= len(safe)
        return safe

    def of_field(name: object, item: Any) -> Any:
        return MARK if isinstance(name, str) and _holds_a_secret(name, item) else of(item)

    def of(item: Any) -> Any:
        nonlocal room
        room -= 8  # so that a value made of numbers is bounded too
        if isinstance(item, str):
            return of_text(item)
        if isinstance(item, list):
            is_pair = len(item) == 2  # such as (header, value)
            items = [of_field(item[0] if is_pair and at else None, each) for at, each in enumerate(item) if room > 0]
            return items if len(items) == len(item) else [*items, f"... [{len(item) - len(items):,} more items]"]
        if isinstance(item, dict):
            fields = {of_text(name): of_field(name, each) for name, each in item.items() if room > 0}
            return (
                fields if len(fields) == len(item) else fields | {"...": f"[{len(item) - len(fields):,} more fields]"}
            )
        return item

    return of(value)


def _holds_a_secret(name: str, value: object) -> bool:
    """Judge a field by its name: {"password": 1234} holds one, and {"token": 7} and {"key": "small"} don't."""
    if not value or value is True or len(name) > 100 or " " in name or not is_secret_name(name):
        return False
    return is_surely_secret(name) if isinstance(value, int | float) else not is_lookup_key(name, value)


_STAND_IN = re.compile(rf"redacted-[0-9a-f]{{12}}|{MARK}")
_UNGUESSABLE = 20  # characters of a secret that looks random
_SLOW_ROUNDS = 100_000


def redact_name(name: str) -> str:
    """A name as it is written. One that has been through this before stays as it is."""
    # What looks like a URL's password across "::", as in test[http://host]::me@example.com, is two names.
    spans = find_secrets(name, boundary="::")
    if not spans:
        return name
    return blank(name, [(start, end) for start, end in spans if not _STAND_IN.search(name, start, end)], _stand_in)


def redact_id(case_id: str) -> str:
    """Like `redact_name`, but the test's file stays, as we look for it by that path."""
    path, separator, name = case_id.partition(".py::")
    return path + separator + redact_name(name) if separator else redact_name(case_id)


def _stand_in(secret: str) -> str:
    """Of characters that -k, a threshold and a shell all take as they are."""
    # A dataset may hold thousands of made-up keys, and nobody can guess one, so only the rest need to be slow.
    is_unguessable = len(secret) >= _UNGUESSABLE and looks_random(secret)
    return f"redacted-{secret_digest(secret, 1 if is_unguessable else _SLOW_ROUNDS)}"


@lru_cache(maxsize=1_000)
def secret_digest(text: str, rounds: int = _SLOW_ROUNDS) -> str:
    """Slow, so that trying passwords against it is too.

    The salt is fixed, as every worker and run must agree, and as baselines hold these digests.
    """
    data = text.encode(errors="backslashreplace")
    return hashlib.pbkdf2_hmac("sha256", data, b"potato-xdist class", rounds, dklen=6).hex()
