"""This module finds the secrets whose values we know: those in variables, .env files, options and ini keys."""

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

# This matches a line of a .env file. Its value is in double quotes, in single quotes, or bare.
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(?:export[ \t]+)?([\w.]+)[ \t]*=[ \t]*(?:"((?:\\.|[^"\\])*)"|'([^']*)'|(.*?)(?:[ \t]+#.*)?$)""",
    re.MULTILINE,
)
_ENV_FILE = re.compile(r"(\.env(\.[\w.-]+)?|[\w.-]+\.env)(?<!example)(?<!sample)(?<!template)")
_COMMENT = re.compile(r"(?m)(^|[ \t])#.*")

NamedValues = frozenset[tuple[str, str]]  # pairs of a name and a value
_RawVariables = tuple[tuple[str | bytes, str | bytes], ...]

SHORTEST_SECRET = 8  # characters of a secret, or of a piece of one; shorter texts turn up by chance
LONGEST_SEARCH = 100_000  # characters of a text that are searched
_RUNNING_TEST = "PYTEST_CURRENT_TEST"

# This is read once, at import, as a test may remove a variable that a client has already read.
_settings: NamedValues = frozenset(os.environ.items())


class EnvFile(NamedTuple):
    """An `EnvFile` holds what we could read of a .env file, and what we couldn't."""

    settings: dict[str, str]
    unread: list[str]  # the words outside any assignment or comment, which another parser may understand


def is_env_file(path: str) -> bool:
    """Tell whether a file is named like .env, .env.local or prod.env. A template such as .env.example doesn't count."""
    return bool(_ENV_FILE.fullmatch(os.path.basename(path)))


def env_files(root: Path, folders: Iterable[Path]) -> Iterator[Path]:
    """Yield the places where python-dotenv and pydantic-settings look for .env files. Some may hold no file.

    These are the rootdir `root`, each folder from there down to the code's `folders`, and the nearest folder from the
    rootdir upwards that has such a file.
    """
    with suppress(OSError):
        yield from (root / name for name in sorted(os.listdir(root)) if is_env_file(name))
    below_root = {path for folder in folders for path in (folder, *folder.parents) if root in path.parents}
    yield from (folder / ".env" for folder in sorted(below_root))
    for folder in (root, *root.parents):
        if os.path.isfile(folder / ".env"):
            yield folder / ".env"
            break


def read_env_file(path: Path) -> EnvFile:
    """Read a .env file. One that is missing or can't be read counts as empty."""
    try:
        text = path.read_text("utf-8-sig", "replace") if path.is_file() else ""
    except OSError:
        text = ""
    settings = {name: "".join(value) for name, *value in _ASSIGNMENT.findall(text)}
    return EnvFile(settings, _COMMENT.sub("", _ASSIGNMENT.sub("", text)).split())


def settings() -> NamedValues:
    """Return the environment as the run found it, with what `note_secrets` has added."""
    return _settings


def note_secrets(root: Path, folders: Iterable[Path], options: Iterable[tuple[str, object]]) -> None:
    """Have the secrets in .env files, options and ini keys redacted like the environment's.

    `root` and `folders` are as in `env_files`. `options` has the name and the value of each option and ini key.
    """
    global _settings
    found = [pair for path in env_files(root, folders) for pair in read_env_file(path).settings.items()]
    for name, value in options:
        items = value if isinstance(value, list) else [value]
        for item in items:
            if isinstance(item, str) and (is_secret_setting(name, item) or "://" in item):
                found.append((name, item))
    _settings = _settings.union((name, value) for name, value in found if not is_lookup_key(name, value))


def known_secrets() -> set[str]:
    """Return the secrets in the `settings`, in the environment as it is now, and in the files that those name."""
    secrets, files = _secrets_and_files(_settings, _current_variables())
    return secrets.union(*(_secrets_in_file(name, path) for name, path in files))


def _current_variables() -> _RawVariables:
    """Return the environment without the name of the running test, so that it is the same from test to test."""
    variables = raw_environment().copy()  # Another thread may remove a variable meanwhile.
    for name in (_RUNNING_TEST, os.fsencode(_RUNNING_TEST)):
        variables.pop(name, None)
    return tuple(variables.items())


def raw_environment() -> Any:
    """Return the dict behind os.environ, whose names and values may be bytes.

    Going through os.environ decodes each of them, which costs as much as recording a case.
    """
    return getattr(os.environ, "_data", os.environ)  # A test may have put a plain dict in its place.


@lru_cache(maxsize=16)
def _secrets_and_files(settings: NamedValues, current: _RawVariables) -> tuple[set[str], NamedValues]:
    """Return the secrets in these values, and the settings that may be the path of a secret, as API_KEY_FILE is."""
    variables = settings.union((os.fsdecode(name), os.fsdecode(value)) for name, value in current)
    stems = ((name.removesuffix("_FILE").removesuffix("_PATH"), value) for name, value in variables)
    files = frozenset((name, value) for name, value in stems if is_secret_name(name))
    return {secret for pair in variables for secret in secrets_in(*pair)}, files


def own_keys() -> tuple[str, ...]:
    """Return the known secrets that no text holds by chance, also as a URL and as JSON spell them, longest first."""
    return _spellings_of_keys(frozenset(known_secrets()), _current_variables())


@lru_cache(maxsize=16)
def _spellings_of_keys(secrets: frozenset[str], current: _RawVariables) -> tuple[str, ...]:
    keys = set(filter(is_distinctive, secrets))
    variables = ((os.fsdecode(name), os.fsdecode(value)) for name, value in current)
    # MODEL_KEY=gpt-4o-mini is only named like a secret, and every answer of that model holds it.
    keys -= {value for name, value in variables if value in keys and is_lookup_key(name, value)}
    spellings = {
        spelling for key in keys for spelling in (key, quote(key, safe="", errors="replace"), json.dumps(key)[1:-1])
    }
    return tuple(sorted(spellings, key=len, reverse=True))


def is_distinctive(secret: str) -> bool:
    """Tell whether a secret is more than a word such as "anything", which stands in for a local server's key."""
    return len(secret) >= 12 or (len(secret) >= SHORTEST_SECRET and is_mixed(secret))


@lru_cache(maxsize=10_000)
def secrets_in(name: str, value: str) -> tuple[str, ...]:
    """Return the secrets in a setting: all of it if it is named like one, and any parts that show as secrets."""
    # API_KEYS=first-key-1,second-key-2          the whole value, and each of the two keys
    # DATABASE=postgres://ann:hunter%402@host    hunter%402 and hunter@2
    # API_KEY=test                               none, as so short a word turns up by chance
    head = value[:2_000]
    value = value[:LONGEST_SEARCH]
    found = [value[start:end] for start, end in (*find_by_shape(head), *find_by_label(head))]
    found += [unquote(part) for part in found]
    if is_secret_name(name) or (is_maybe_secret(name) and looks_random(value)):
        found.append(value)
        if "{" not in value:  # Unless it is JSON, it may be a list of keys.
            found += re.split("[,\n]", value)
    secrets = {text.strip().strip("'\"") for text in found}
    # A local database's password is often a plain word, which errors use for other things.
    secrets -= {"password", "postgres"}
    return tuple(
        secret for secret in secrets if len(secret) >= SHORTEST_SECRET or (len(secret) >= 6 and is_mixed(secret))
    )


def _secrets_in_file(name: str, value: str) -> tuple[str, ...]:
    """Return the secrets in the file that a variable such as API_KEY_FILE or GOOGLE_APPLICATION_CREDENTIALS names."""
    with suppress(OSError, ValueError):  # Then the test could hardly read it either.
        if os.path.isfile(value) and os.path.getsize(value) < LONGEST_SEARCH:
            return secrets_in(name, Path(value).read_text("utf-8-sig"))
    return ()
