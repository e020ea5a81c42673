"""Finds and reads .env files.

The secrets whose values we know: from variables, .env files, options and ini keys.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from potato_xdist.secrets.names import is_lookup_key, is_maybe_secret, is_secret_name, is_secret_setting
from potato_xdist.secrets.patterns import find_by_label, find_by_shape, is_mixed, looks_random

_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?$)""",
    re.MULTILINE,
)
_ENV_FILE = re.compile(r"(\.env(\.[\w.-]+)?|[\w.-]+\.env)(?<!example)(?<!sample)(?<!template)")
_COMMENT = re.compile(r"(?m)(^|[ \t])#.*")


class EnvFile(NamedTuple):
    settings: dict[str, str]
    unread: list[str]  # the words outside any assignment or comment, which another parser may understand


def is_env_file(path: str) -> bool:
    return bool(_ENV_FILE.fullmatch(os.path.basename(path)))


def env_files(root: Path, folders: Iterable[Path]) -> Iterator[Path]:
    """Where python-dotenv and pydantic-settings look: in the rootdir, beside the code, and else above them."""
    with suppress(OSError):
        yield from (root / name for name in sorted(os.listdir(root)) if is_env_file(name))
    inner = {each for folder in folders for each in (folder, *folder.parents) if root in each.parents}
    yield from (folder / ".env" for folder in sorted(inner))
    for folder in (root, *root.parents):
        if os.path.isfile(folder / ".env"):
            yield folder / ".env"
            break


def read_env_file(path: Path) -> EnvFile:
    try:
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except OSError:
        text = ""
    settings = {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}
    return EnvFile(settings, _COMMENT.sub("", _ASSIGNMENT.sub("", text)).split())


NamedValues = frozenset[tuple[str, str]]
_RawVariables = tuple[tuple[str | bytes, str | bytes], ...]

SHORTEST = 8  # characters of a secret, or of a piece of one; shorter texts turn up by chance
LONGEST = 100_000  # characters of a text that are searched
_RUNNING_TEST = "PYTEST_CURRENT_TEST"
_settings: NamedValues = frozenset(os.environ.items())  # a test may remove a variable that a client has already read


def settings() -> NamedValues:
    """The environment as the run found it, and what `note_secrets` has added."""
    return _settings


def note_secrets(root: Path, folders: Iterable[Path], options: Iterable[tuple[str, object]]) -> None:
    """Have the secrets in .env files, options and ini keys redacted like the environment's."""
    global _settings
    found = [pair for path in env_files(root, folders) for pair in read_env_file(path).settings.items()]
    for name, value in options:
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str) and (is_secret_setting(name, each) or "://" in each):
                found.append((name, each))
    _settings = _settings.union((name, value) for name, value in found if not is_lookup_key(name, value))


def known_secrets() -> set[str]:
    """Those of the `settings`, and of the environment as it is now."""
    secrets, files = _secrets_and_files(_settings, _exported())
    return secrets.union(*(_secrets_in_file(name, path) for name, path in files))


def _exported() -> _RawVariables:
    """Return the environment without the name of the running test, so that it is the same from test to test."""
    variables = raw_environment().copy()  # another thread may remove a variable meanwhile
    for name in (_RUNNING_TEST, os.fsencode(_RUNNING_TEST)):
        variables.pop(name, None)
    return tuple(variables.items())


def raw_environment() -> Any:
    """Return the dict behind os.environ, whose names and values may be bytes.

    Going through os.environ decodes each of them, which costs as much as recording a case.
    """
    return getattr(os.environ, "_data", os.environ)  # a test may have put a plain dict in its place


@lru_cache(maxsize=16)
def _secrets_and_files(settings: NamedValues, exported: _RawVariables) -> tuple[set[str], NamedValues]:
    """Return the secrets in these values, and those of them that may be the path of a secret, as API_KEY_FILE is."""
    variables = settings.union((os.fsdecode(name), os.fsdecode(value)) for name, value in exported)
    stems = ((name.removesuffix("_FILE").removesuffix("_PATH"), value) for name, value in variables)
    files = frozenset((name, value) for name, value in stems if is_secret_name(name))
    return {secret for pair in variables for secret in secrets_in(*pair)}, files


def own_keys() -> tuple[str, ...]:
    """The known secrets that no text holds by chance, also as a URL and as JSON spell them, longest first."""
    return _spellings_of_keys(frozenset(known_secrets()), _exported())


@lru_cache(maxsize=16)
def _spellings_of_keys(secrets: frozenset[str], exported: _RawVariables) -> tuple[str, ...]:
    keys = set(filter(is_distinctive, secrets))
    variables = ((os.fsdecode(name), os.fsdecode(value)) for name, value in exported)
    # MODEL_KEY=gpt-4o-mini is only named like a secret, and every answer of that model holds it.
    keys -= {value for name, value in variables if value in keys and is_lookup_key(name, value)}
    spellings = {
        spelling for key in keys for spelling in (key, quote(key, safe="", errors="replace"), json.dumps(key)[1:-1])
    }
    return tuple(sorted(spellings, key=len, reverse=True))


def is_distinctive(secret: str) -> bool:
    """Whether it is more than a word such as "anything", which stands in for a local server's key."""
    return len(secret) >= 12 or (len(secret) >= SHORTEST and is_mixed(secret))


@lru_cache(maxsize=10_000)
def secrets_in(name: str, value: str) -> tuple[str, ...]:
    """All of a value that is named like a secret, and such parts of any value as a URL's password."""
    value, head = value[:LONGEST], value[:2_000]
    found = [value[start:end] for start, end in (*find_by_shape(head), *find_by_label(head))]
    found += [unquote(each) for each in found]
    if is_secret_name(name) or (is_maybe_secret(name) and looks_random(value)):
        found.append(value)
        if "{" not in value:  # several keys, unless it is JSON
            found += re.split("[,\n]", value)
    secrets = {each.strip().strip("'\"") for each in found}
    # A local database's password is often a plain word, which errors use for other things.
    secrets -= {"password", "postgres"}
    return tuple(each for each in secrets if len(each) >= SHORTEST or (len(each) >= 6 and is_mixed(each)))


def _secrets_in_file(name: str, value: str) -> tuple[str, ...]:
    """For variables such as API_KEY_FILE and GOOGLE_APPLICATION_CREDENTIALS."""
    with suppress(OSError, ValueError):  # then the test could hardly read it either
        if os.path.isfile(value) and os.path.getsize(value) < LONGEST:
            return secrets_in(name, Path(value).read_text("utf-8-sig"))
    return ()
