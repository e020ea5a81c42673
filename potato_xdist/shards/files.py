"""This module writes and reads one shard file.

A shard has a head and then other lines, each a JSON object. Every line ends in a checksum of all that is before it in
the file, so an edited, removed or added line is noticed.
"""

import contextlib
import mmap
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Protocol, TypeVar
from zlib import crc32

import msgspec
import orjson

from potato_xdist.errors import InputError, WriteError
from potato_xdist.model.results import Json
from potato_xdist.shards.entries import Entry, Head

FORMAT = 4
MAGIC = b'{"t":"head","potato_xdist_shard":'  # how every shard starts

_ENDING = b',"crc":"%08x"}\n'  # takes the place of each line's closing brace
ENDING_SIZE = len(_ENDING % 0)
_CHUNK = 1 << 20  # bytes

_E = TypeVar("_E", bound=Entry)


class Sink(Protocol):
    """A `Sink` takes a shard's lines. It is the file itself, or a relay to the process that has the file."""

    def append(self, line: bytes) -> int:
        """Store a JSON object so that it outlives this process, and return its offset in the file."""


class ShardWriter:
    """A `ShardWriter` writes each line with one unbuffered call, so that no kill can lose a line that it accepted."""

    def __init__(self, path: Path, head: Head) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._end = (0, 0)  # the file's size and checksum, in one tuple so that they change together
        temporary = path.with_suffix(".new")  # A file gets its real name only once it has its head.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with open(temporary, "xb", buffering=0) as self._file:
                self.append(orjson.dumps({"t": "head", "potato_xdist_shard": FORMAT, **msgspec.to_builtins(head)}))
            temporary.rename(path)
            self._file = open(path, "a+b", buffering=0)  # noqa: SIM115
        except OSError as error:
            raise self._failure(error) from None

    def append(self, line: bytes) -> int:
        __tracebackhide__ = True
        body = line[:-1]
        with self._lock:
            offset, checksum = self._end
            checksum = crc32(body, checksum)
            ending = _ENDING % checksum
            data = body + ending
            try:
                written = self._file.write(data)
                while written < len(data):
                    written += self._file.write(data[written:])
                self._end = (offset + written, crc32(ending, checksum))
            except BaseException as error:
                # A full disk or a signal's handler cut in. Take the line back, so that the next one still fits.
                with contextlib.suppress(OSError, ValueError):
                    self._file.truncate(self._end[0])
                if isinstance(error, OSError):
                    raise self._failure(error) from None
                raise
        return offset

    def write(self, entry: Entry) -> None:
        self.append(msgspec.json.encode(entry))

    def read_back(self, offset: int, size: int) -> bytes:
        """Return bytes that were written earlier."""
        with self._lock:
            self._file.seek(offset)  # Lines still go to the end, as the file is open for appending.
            return self._file.read(size)

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _failure(self, error: OSError) -> WriteError:
        return WriteError(
            f"can't write the shard {self.path}: {error.strerror}. "
            "Free some space or make the folder writable, then rerun with --potato-resume."
        )


def _size_of_whole_lines(path: Path) -> int:
    """Return the size of a file, without a last line that a kill has left unfinished."""
    with open(path, "rb") as file:
        if not os.fstat(file.fileno()).st_size:
            return 0
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return data.rfind(b"\n") + 1


@dataclass
class Shard:
    """A `Shard` is a file as it was when it was opened. A process that is still writing can't change what is read."""

    path: Path
    head: Head
    size: int  # the bytes that are read
    format: int

    @classmethod
    def open(cls, path: Path) -> "Shard":
        """Read a shard's head. Raise an `InputError` if the file is no shard, or is of a newer format."""
        try:
            with open(path, "rb") as file:
                first = file.readline() if file.peek().startswith(MAGIC) else b""
            size = _size_of_whole_lines(path)
        except OSError as error:
            raise InputError(f"can't read {path}: {error.strerror}. Mend its permissions or fetch it again.") from None
        version = first[len(MAGIC) :].partition(b",")[0]
        if version.isdigit() and int(version[:9]) > FORMAT:
            raise InputError(f"{path} has shard format {version.decode()}, newer than {FORMAT}. Upgrade potato-xdist.")
        if version.isdigit() and _is_sound(first, 0):
            with contextlib.suppress(msgspec.DecodeError):
                return cls(path, msgspec.json.decode(first, type=Head), size, int(version))
        raise InputError(f"{path} is empty, damaged or not a shard. Fetch it again, or delete it and rerun its job.")

    def checksum(self, size: int) -> tuple[int, bytes]:
        """Return the checksum that the first `size` bytes should end in, and the ending that they do have."""
        checksum, left = 0, size - ENDING_SIZE
        with open(self.path, "rb") as file:
            while left and (chunk := file.read(min(left, _CHUNK))):
                checksum = crc32(chunk, checksum)
                left -= len(chunk)
            return checksum, file.read(ENDING_SIZE)

    def verify(self) -> str | None:
        """Say where the file is damaged, if it is, and from then on read only up to there."""
        checksum, ending = self.checksum(self.size)
        if ending == _ENDING % checksum:
            return None
        checksum = sound_size = number = 0
        for line in self.lines():
            number += 1
            if not _is_sound(line, checksum):
                break
            checksum = crc32(line, checksum)
            sound_size += len(line)
        self.size = sound_size
        return (
            f"{self.path} is damaged at line {number}: a line was edited, removed or added. "
            "Fetch the file again, or rerun its job."
        )

    def lines(self) -> Iterator[bytes]:
        """Yield the lines in the first `size` bytes, starting with the head."""
        return chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[list[bytes]]:
        with open(self.path, "rb", buffering=_CHUNK) as file:
            while file.tell() < self.size and (block := file.readlines(_CHUNK)):
                beyond = file.tell() - self.size
                while beyond > 0:
                    beyond -= len(block.pop())
                yield block

    def entries(self, *kinds: str) -> Iterator[Json]:
        """Yield the lines that have these tags, as plain JSON."""
        starts = tuple(b'{"t":"%s"' % kind.encode() for kind in kinds)
        return (orjson.loads(line) for line in self.lines() if line.startswith(starts))

    def read(self, kind: type[_E]) -> list[_E]:
        """Return the entries of one kind, in the order in which they were written."""
        try:
            return msgspec.convert(list(self.entries(str(kind.__struct_config__.tag))), list[kind])  # type: ignore[valid-type]
        except (msgspec.DecodeError, ValueError) as error:
            raise InputError(f"{self.path} is damaged: {error}. Fetch it again, or rerun its job.") from None


def _is_sound(line: bytes, checksum: int) -> bool:
    """Tell whether a line ends in the right checksum. `checksum` is that of all the lines before it."""
    return line[-ENDING_SIZE:] == _ENDING % crc32(line[:-ENDING_SIZE], checksum)
