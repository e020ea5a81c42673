"""Keeps plain secrets out of logged values.

A logged value is the user's data, so far less of it goes than of an error's text (see `in_errors`):
a secret variable's value, a URL's password, a vendor's key, and the fields `api_key` and `authorization`.
"""

import json
import os
import re
import string
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import orjson

from potato_xdist.secrets import known, shapes
from potato_xdist.secrets.names import SECRET_FIELDS, SECRET_HEADERS, is_secret_name, is_secret_variable
from potato_xdist.secrets.spans import MARK, Span, blank, occurrences
from potato_xdist.util.portable import escape_as_in_ids
from potato_xdist.util.text import escape_surrogates

_PLAIN_WORD = re.compile(r"[A-Za-z][a-z]{0,14}|[A-Z]{1,15}")
_ONE_TOKEN = re.compile(r"[\w-]+")
_FIELD_NAMES = frozenset({*SECRET_FIELDS, *SECRET_HEADERS})
_FIELD_IN_A_REPR = re.compile(rf"""\b((?:{"|".join(SECRET_FIELDS)})['"]?(?:=|: )b?(['"]))(?:\\.|(?!\2)[^\\])+""", re.I)
_FIELDS_IN_JSON = [f'{name}":'.encode() for name in (*SECRET_FIELDS, "api-key")]  # each header ends so

_SHORTEST_KEY = 20
_KEY_CHARACTERS = f"{string.ascii_letters}{string.digits}_-".encode()
_KEY_CHARACTERS_AS_X = bytes.maketrans(_KEY_CHARACTERS, b"x" * len(_KEY_CHARACTERS))
_LONG_WORD = b"x" * _SHORTEST_KEY
_KEY_PREFIX = re.compile("|".join(shapes.VENDOR_PREFIXES).encode())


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
    yield from (match.span("secret") for match in shapes.URL_PASSWORD.finditer(text))
    for shape in shapes.VENDOR_KEYS:
        yield from (match.span() for match in shape.finditer(text) if _is_a_whole_key(match[0]))


def _is_a_whole_key(text: str) -> bool:
    """Not a name with a key's prefix, such as sk-learn-compatible-model-v2. AWS's keys may be all capitals."""
    return len(text) >= _SHORTEST_KEY and (shapes.looks_random(text) or text.isupper())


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
    values += filter(shapes.looks_random, tokens)
    values += (url["secret"] for _, value in settings for url in shapes.URL_PASSWORD.finditer(value))
    secrets = {}
    for value in values:
        secret = escape_surrogates(value.strip())
        if len(secret) >= known.SHORTEST and not _PLAIN_WORD.fullmatch(secret):
            quoted = quote(secret, safe=""), json.dumps(secret)[1:-1], repr(secret)[1:-1], escape_as_in_ids(secret)
            for spelling in (secret, *quoted):
                secrets[spelling] = orjson.dumps(spelling)[1:-1]
    return secrets
