"""Answers on disk: a file for each, which appears whole, so that kills and many writers do no harm."""

import difflib
import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import orjson
from msgspec import Struct

from potato_xdist.codec import digest
from potato_xdist.errors import WriteError
from potato_xdist.redaction import without_secrets
from potato_xdist.results import Json
from potato_xdist.text import shorten
from potato_xdist.usage import Call
from potato_xdist.whole_files import whole_file

MAX_BYTES = 2_000_000_000
_SHOWN_LINES = 20


class Entry(Struct, tag="1", tag_field="potato_xdist_cache"):
    call: Call
    content_type: str
    content: bytes
    request: str  # to show how a later one differs


class Request:
    """All of a request that its answer depends on. No credential is part of that."""

    def __init__(self, address: str, features: str, body: Json) -> None:
        # SDK versions differ in the order of fields, and in whether they spell out what is unset.
        fields = {
            name: value for name, value in body.items() if value is not None and (name, value) != ("stream", False)
        }
        self._value = {"address": address, "features": features, "body": _in_order(fields)}
        self.digest = digest(orjson.dumps(self._value).decode())

    def text(self) -> str:
        return without_secrets(orjson.dumps(self._value, option=orjson.OPT_INDENT_2).decode())


def _in_order(value: Any, is_ordered: bool = False) -> Any:
    """The order of a schema's properties is the order in which a model writes them, so that stays."""
    if type(value) is dict:
        return {name: _in_order(value[name], name == "properties") for name in (value if is_ordered else sorted(value))}
    return [*map(_in_order, value)] if type(value) is list else value


class Key(NamedTuple):
    caller: str  # a case and its trial, or a fixture
    request: str
    repeat: int  # which of that caller's identical requests this is


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, key: Key) -> Entry | None:
        if entry := _read(path := self._path(key)):
            with suppress(OSError):
                os.utime(path)  # which spares it from pruning
        return entry

    def put(self, key: Key, entry: Entry) -> None:
        try:
            with whole_file(self._path(key)) as file:
                file.write(zlib.compress(msgspec.json.encode(entry), 1))
        except OSError as error:
            raise WriteError(
                f"can't write to the cache {self.folder}: {error.strerror}. "
                "Free some space or make it writable, then rerun with --potato-resume."
            ) from None

    def explain_miss(self, key: Key, request: Request) -> str:
        """How the request differs from the most similar one that this caller stored."""
        stored = {entry.request for path in self._path(key).parent.glob("*.z") if (entry := _read(path))}
        if not stored:
            return f"{self.folder} holds no answer for this case and trial."
        new = request.text()
        if new in stored:
            return "It holds this request, but fewer times than the case now sends it."
        changes = min((list(_changes(old, new)) for old in sorted(stored)), key=len)
        return "\n".join(["It differs from the stored request (-) so:", *islice(changes, _SHOWN_LINES)])

    def prune(self, max_bytes: int = MAX_BYTES) -> None:
        """Remove the entries that were used longest ago, until the rest fit."""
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

    def _path(self, key: Key) -> Path:
        caller = digest(key.caller)
        return self.folder / caller[:2] / caller[2:] / f"{key.request}-{key.repeat}.z"


def _read(path: Path) -> Entry | None:
    """A damaged entry is a miss."""
    try:
        return msgspec.json.decode(zlib.decompress(path.read_bytes()), type=Entry)
    except (OSError, zlib.error, msgspec.DecodeError):
        return None


def _changes(old: str, new: str) -> Iterator[str]:
    from rapidfuzz.distance import Prefix

    then, now = (text.replace("\\n", "\n").splitlines() for text in (old, new))
    changed = [line for line in islice(difflib.unified_diff(then, now, n=0), 2, None) if not line.startswith("@@")]
    # A long line is shown from a little before the place where it changes.
    start = max(0, Prefix.similarity(changed[0][1:], changed[1][1:]) - 60) if len(changed) == 2 else 0
    return (f"{line[0]} {'...' * bool(start)}{shorten(line[1 + start :].strip(), 200)}" for line in changed)
