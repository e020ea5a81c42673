"""Answers on disk: a file for each, which appears whole, so that kills and many writers do no harm."""

import difflib
import os
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import orjson
from filelock import FileLock, Timeout
from msgspec import Struct

from potato_xdist.errors import WriteError
from potato_xdist.model.codec import digest
from potato_xdist.model.results import Json
from potato_xdist.model.usage import Call
from potato_xdist.secrets.in_errors import without_secrets
from potato_xdist.util.text import shorten
from potato_xdist.util.whole_files import whole_file

MAX_BYTES = 2_000_000_000
_SHOWN_LINES = 20
_LONGEST_CLAIM = 600  # seconds


class CachedAnswer(Struct, tag="1", tag_field="potato_xdist_cache"):
    call: Call
    content_type: str
    content: bytes
    request: str  # to show how a later one differs
    job: str = ""  # that got it


class Request:
    """All of a request that its answer depends on. No credential is part of that."""

    def __init__(self, address: str, features: Mapping[str, str], body: Json) -> None:
        # SDK versions differ in the order of fields, and in whether they spell out what is unset.
        fields = {
            name: value for name, value in body.items() if value is not None and (name, value) != ("stream", False)
        }
        self._value = {"address": address, "features": dict(sorted(features.items())), "body": _in_order(fields)}
        self.digest = digest(orjson.dumps(self._value).decode())

    def text(self) -> str:
        """As it is stored, to show how a later request differs."""
        return without_secrets(orjson.dumps(self._value, option=orjson.OPT_INDENT_2).decode())


def _in_order(value: Any, keeps_its_order: bool = False) -> Any:
    """The order of a schema's properties is the order in which a model writes them, so that stays."""
    if type(value) is dict:
        names = value if keeps_its_order else sorted(value)
        return {name: _in_order(value[name], keeps_its_order=name == "properties") for name in names}
    return [_in_order(each) for each in value] if type(value) is list else value


class Key(NamedTuple):
    caller: str  # a case and its trial, or a fixture
    request: str
    repeat: int  # which of that caller's identical requests this is


class Cache:
    """A folder of answers, with a subfolder for each caller."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def explain_miss(self, key: Key, new: str) -> str:
        """How the `new` request differs from the most similar one that this caller stored."""
        stored = {cached.request for path in self.folder_of(key).glob("*.z") if (cached := _read(path))}
        if not stored:
            return f"{self.folder} holds no answer for this case and trial."
        if new in stored:
            return "It holds this request, but with another secret in it, or fewer times than the case now sends it."
        changes = min((list(_changes(old, new)) for old in sorted(stored)), key=len)
        return "\n".join(["It differs from the stored request (-) so:", *islice(changes, _SHOWN_LINES)])

    def prune(self, max_bytes: int = MAX_BYTES) -> None:
        """Remove the answers that were used longest ago, until the rest fit."""
        files = []
        for path in self.folder.glob("*/*/*"):
            with suppress(OSError):  # another run is pruning too
                files.append((path.stat(), path))
        for stat, path in sorted(files, key=lambda each: -each[0].st_mtime):
            max_bytes -= stat.st_size
            if max_bytes < 0:
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()

    def folder_of(self, key: Key) -> Path:
        caller = digest(key.caller)
        return self.folder / caller[:2] / caller[2:]


class Slot:
    """The place of one answer. Its file's name says whether it has served a case well, or came just before an error."""

    def __init__(self, cache: Cache, key: Key) -> None:
        self._cache = cache
        stem = f"{cache.folder_of(key)}{os.sep}{key.request}-{key.repeat}"
        self._confirmed, self._new, self._doubted = (Path(f"{stem}.{state}.z") for state in ("good", "new", "doubted"))
        self._found: Path | None = None
        self.is_asked_again = False  # its answer has replaced one that was in doubt

    def get(self, even_if_doubted: bool) -> CachedAnswer | None:
        paths = [self._confirmed, self._new]
        if even_if_doubted:
            paths.append(self._doubted)
        for path in paths:
            if cached := _read(path):
                self._found = path
                with suppress(OSError):
                    os.utime(path)  # which spares it from pruning
                return cached
        return None

    def put(self, cached: CachedAnswer) -> None:
        try:
            with whole_file(self._new) as file:
                file.write(zlib.compress(msgspec.json.encode(cached), 1))
            self._confirmed.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                self._doubted.unlink()
                self.is_asked_again = True
        except OSError as error:
            raise WriteError(
                f"can't write to the cache {self._cache.folder}: {error.strerror}. "
                "Free some space or make it writable, then rerun with --potato-resume."
            ) from None
        self._found = self._new

    def confirm(self) -> None:
        self._mark(self._confirmed)

    def doubt(self) -> None:
        """An answer that has served a case well stays."""
        self._mark(self._doubted)

    def _mark(self, state: Path) -> None:
        if self._found == self._new:
            with suppress(OSError):  # another worker has done so
                self._new.replace(state)


class Claim:
    """The right to fill a slot, which one process has at a time. A kill gives it up."""

    def __init__(self, cache: Cache, key: Key) -> None:
        path = cache.folder_of(key) / f"{key.request}-{key.repeat}.lock"
        self._lock = FileLock(path, timeout=0, thread_local=False)
        self._deadline = time.monotonic() + _LONGEST_CLAIM

    def take(self) -> bool:
        """Whether to go on. Without locks, or after a long wait, each worker asks for itself."""
        try:
            self._lock.acquire()
        except Timeout:
            return time.monotonic() > self._deadline
        except (OSError, NotImplementedError):
            pass
        return True

    def release(self) -> None:
        self._lock.release(force=True)


def _read(path: Path) -> CachedAnswer | None:
    """A damaged file is a miss."""
    try:
        return msgspec.json.decode(zlib.decompress(path.read_bytes()), type=CachedAnswer)
    except (OSError, zlib.error, msgspec.DecodeError):
        return None


def _changes(old: str, new: str) -> Iterator[str]:
    """The lines of a diff."""
    from rapidfuzz.distance import Prefix

    then, now = (text.replace("\\n", "\n").splitlines() for text in (old, new))
    changed = [line for line in islice(difflib.unified_diff(then, now, n=0), 2, None) if not line.startswith("@@")]
    # A long line is shown from a little before the place where it changes.
    start = max(0, Prefix.similarity(changed[0][1:], changed[1][1:]) - 60) if len(changed) == 2 else 0
    cut = "..." if start else ""
    return (f"{line[0]} {cut}{shorten(line[1 + start :].strip(), 200)}" for line in changed)
