"""This module keeps secrets out of the values and names that we store. Each of three kinds has its rule.

- A logged value (`redact_json`) is the user's data, so it loses far less than an error does (see `in_errors`): a secret
  variable's value, a URL's password, a vendor's key, and the fields `api_key` and `authorization`.
- A name (`redact_name`), such as an id, a tag, a group, a variant or a key, loses the same secrets. But names must stay
  apart, so each secret gives way to its own digest, which is the same in every process and run.
- A value that nobody chose to log (`redact_unlogged`) is a case's parameters, or what a failed `assert` compared. It
  loses all that an error does, each field that is named like a secret, and each long word that looks random.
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
from potato_xdist.secrets.known import LONGEST_SEARCH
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
# This matches api_key='abc' and 'api_key': 'abc', up to the closing quote.
_FIELD_IN_A_REPR = re.compile(rf"""\b((?:{"|".join(SECRET_FIELDS)})['"]?(?:=|: )b?(['"]))(?:\\.|(?!\2)[^\\])+""", re.I)
# Each of `SECRET_HEADERS` ends in "api-key".
_FIELDS_IN_JSON = [f'{name}":'.encode() for name in (*SECRET_FIELDS, "api-key")]

# These look for a vendor's key: with each character of a key turned into x, a key is a long row of x.
_SHORTEST_KEY = 20
_KEY_CHARACTERS = f"{string.ascii_letters}{string.digits}_-".encode()
_KEY_CHARACTERS_AS_X = bytes.maketrans(_KEY_CHARACTERS, b"x" * len(_KEY_CHARACTERS))
_LONG_WORD = b"x" * _SHORTEST_KEY
_KEY_PREFIX = re.compile("|".join(patterns.VENDOR_PREFIXES).encode())

_STAND_IN = re.compile(rf"redacted-[0-9a-f]{{12}}|{MARK}")  # what an earlier redaction has left
_UNGUESSABLE_LENGTH = 20  # characters of a secret that looks random
_SLOW_ROUNDS = 100_000  # of the hash in `secret_digest`
_LONG_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]{20,}")


def redact_json(data: bytes) -> bytes:
    """Return a logged value's JSON without its secrets. Most values hold none, and are not parsed."""
    # {"api_key": "abc", "url": "https://ann:pw@host", "password": "abc"} loses the first "abc" and the "pw". It keeps
    # the field "password", which may be just what the case is about.
    secrets = _current_secrets()
    if not _may_hold_a_secret(data, secrets):
        return data
    return orjson.dumps(_redact(orjson.loads(data), secrets))


def redact_text(text: str) -> str:
    """Return one logged text without its secrets."""
    redacted: str = orjson.loads(redact_json(orjson.dumps(text)))
    return redacted


def redact_field(name: str, value: object) -> object:
    """Return a field's value, or the mark if its name says that it is a secret. An unset value stays as it is."""
    is_unset = value is None or (isinstance(value, str) and not value)
    return MARK if name.lower() in _FIELD_NAMES and not is_unset else value


def redact_repr(text: str) -> str:
    """Return an object's repr without its secret fields, as in Client(api_key='<redacted>')."""
    return _FIELD_IN_A_REPR.sub(rf"\1{MARK}", text)


def _may_hold_a_secret(data: bytes, secrets: Mapping[str, bytes]) -> bool:
    """Tell whether JSON needs a closer look. It may say yes in vain, but never no to a secret.

    It runs for each logged value, so it uses `find`, which is far quicker than a pattern or than `in`.
    """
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
    """Return a copy of parsed JSON without its secrets, also those in its keys."""
    if isinstance(value, str):
        return _redact_text(value, secrets)
    if isinstance(value, list):
        return [_redact(item, secrets) for item in value]
    if not isinstance(value, dict):
        return value
    copy = {}
    for key, item in value.items():
        name = _redact_text(key, secrets)
        while name in copy:  # Two keys may differ only in their secrets.
            name += "'"
        copy[name] = _redact(redact_field(key, item), secrets)
    return copy


def _redact_text(text: str, secrets: Mapping[str, bytes]) -> str:
    return blank(text, [*occurrences(text, secrets), *_find_plain_shapes(text)])


def _find_plain_shapes(text: str) -> Iterator[Span]:
    """Yield the place of each URL's password and each vendor's key."""
    yield from (match.span("secret") for match in patterns.URL_PASSWORD.finditer(text))
    for shape in patterns.VENDOR_KEYS:
        yield from (match.span() for match in shape.finditer(text) if _is_a_whole_key(match[0]))


def _is_a_whole_key(text: str) -> bool:
    """Tell a key from a name with a key's prefix, such as sk-learn-compatible-model-v2. AWS's may be all capitals."""
    return len(text) >= _SHORTEST_KEY and (patterns.looks_random(text) or text.isupper())


def _current_secrets() -> Mapping[str, bytes]:
    """Return the secret variables' values, in each way that a text may quote them, each with its bytes in JSON."""
    variables = known.raw_environment()
    names = _secret_names(tuple(variables))
    return _spellings_of_secrets(tuple(map(variables.get, names)), known.settings())


@lru_cache(maxsize=16)
def _secret_names(names: tuple[str | bytes, ...]) -> list[Any]:
    return [name for name in names if is_secret_variable(os.fsdecode(name))]


@lru_cache(maxsize=16)
def _spellings_of_secrets(exported: tuple[str | bytes | None, ...], settings: known.NamedValues) -> Mapping[str, bytes]:
    """Work out `_current_secrets`. `exported` has the values that the secret variables have now."""
    # DB_PASSWORD=hunter22 counts. API_KEY=test is too short, and API_KEY=anything is a plain word, which the
    # user's data may hold by chance.
    values = [os.fsdecode(value) for value in exported if value]
    values += (value for name, value in settings if is_secret_variable(name))
    # A name such as GEMINI_KEY may hold a secret, a model's nickname or a path in a bucket. Only its value tells.
    tokens = (value for name, value in settings if is_secret_name(name) and _ONE_TOKEN.fullmatch(value))
    values += filter(patterns.looks_random, tokens)
    values += (url["secret"] for _, value in settings for url in patterns.URL_PASSWORD.finditer(value))
    secrets = {}
    for value in values:
        secret = escape_surrogates(value.strip())
        if len(secret) >= known.SHORTEST_SECRET and not _PLAIN_WORD.fullmatch(secret):
            quoted = quote(secret, safe=""), json.dumps(secret)[1:-1], repr(secret)[1:-1], escape_as_in_ids(secret)
            for spelling in (secret, *quoted):
                secrets[spelling] = orjson.dumps(spelling)[1:-1]
    return secrets


def redact_name(name: str) -> str:
    """Return a name with a digest in place of each secret. A name that has been through this before stays as it is."""
    # With DB_PASSWORD=hunter22 set, test_login[hunter22-admin] becomes test_login[redacted-5699b1f8d13f-admin].
    # What looks like a URL's password across "::", as in test[http://host]::me@example.com, is two names.
    spans = _find_secrets(name, boundary="::")
    if not spans:
        return name
    unredacted = [(start, end) for start, end in spans if not _STAND_IN.search(name, start, end)]
    return blank(name, unredacted, mark=_stand_in)


def redact_id(case_id: str) -> str:
    """Return a case's id like `redact_name`, but keep the path of the test's file, as we look for the file by it."""
    path, separator, name = case_id.partition(".py::")
    return path + separator + redact_name(name) if separator else redact_name(case_id)


def _find_secrets(text: str, boundary: str) -> list[Span]:
    """Return the places of what a logged text would lose. Only a variable's value may reach across a `boundary`."""
    secrets = _current_secrets()
    if not _may_hold_a_secret(orjson.dumps(escape_surrogates(text)), secrets):
        return []
    return [*occurrences(text, secrets), *_find_plain_shapes(text.replace(boundary, " " * len(boundary)))]


def _stand_in(secret: str) -> str:
    """Return what replaces a secret in a name. -k, a threshold and a shell all take its characters as they are."""
    # A dataset may hold thousands of made-up keys, and nobody can guess one, so only the rest need to be slow.
    is_unguessable = len(secret) >= _UNGUESSABLE_LENGTH and looks_random(secret)
    return f"redacted-{secret_digest(secret, 1 if is_unguessable else _SLOW_ROUNDS)}"


@lru_cache(maxsize=1_000)
def secret_digest(text: str, rounds: int = _SLOW_ROUNDS) -> str:
    """Return a digest of a secret. It is slow to make, so that trying passwords against it is slow too.

    The salt is fixed, as every worker and run must agree, and as baselines hold these digests.
    """
    data = text.encode(errors="backslashreplace")
    return hashlib.pbkdf2_hmac("sha256", data, b"potato-xdist class", rounds, dklen=6).hex()


def redact_unlogged(value: Any, room: int, without_secrets: Callable[[str], str]) -> Any:
    """Return a copy of plain data without its secrets, and cut to about `room` characters.

    `without_secrets` is a `redactor` of errors. A text is cut only after that has searched it, as half of a secret
    might not be recognized.
    """

    def copy(item: Any) -> Any:
        nonlocal room
        room -= 8  # This bounds a value that is made of numbers too.
        if isinstance(item, str):
            return copy_text(item)
        if isinstance(item, list):
            return copy_list(item)
        if isinstance(item, dict):
            return copy_dict(item)
        return item

    def copy_text(text: str) -> str:
        nonlocal room
        safe = without_secrets(text[:LONGEST_SEARCH])
        safe = _LONG_ALPHANUMERIC.sub(lambda word: MARK if looks_random(word[0]) else word[0], safe)
        safe = shorten(safe, max(room, 200))
        room -= len(safe)
        return safe

    def copy_field(name: object, item: Any) -> Any:
        return MARK if isinstance(name, str) and _holds_a_secret(name, item) else copy(item)

    def copy_list(items: list[Any]) -> list[Any]:
        kept: list[Any] = []
        for index, item in enumerate(items):
            if room <= 0:
                return [*kept, f"... [{len(items) - index:,} more items]"]
            is_second_of_a_pair = index == 1 and len(items) == 2  # In (header, value), the first names the second.
            kept.append(copy_field(items[0] if is_second_of_a_pair else None, item))
        return kept

    def copy_dict(fields: dict[str, Any]) -> dict[str, Any]:
        kept = {}
        for name, item in fields.items():
            if room <= 0:
                break
            safe_name = copy_text(name)
            kept[safe_name] = copy_field(name, item)
        if len(kept) < len(fields):
            kept["..."] = f"[{len(fields) - len(kept):,} more fields]"
        return kept

    return copy(value)


def _holds_a_secret(name: str, value: object) -> bool:
    """Tell by a field's name whether it holds a secret. {"password": 1234} does, and {"token": 7} doesn't."""
    if not value or value is True or len(name) > 100 or " " in name or not is_secret_name(name):
        return False
    return is_surely_secret(name) if isinstance(value, int | float) else not is_lookup_key(name, value)
