"""Keeps credentials out of the cache, and out of what tells one request from another.

Answers on disk: a file for each, which appears whole, so that kills and many writers do no harm.
"""

import difflib
import os
import random
import re
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import StrEnum, auto
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import orjson
from filelock import FileLock, Timeout
from msgspec import Struct
from msgspec.structs import replace

from potato_xdist.calls.replays import Timing
from potato_xdist.errors import WriteError
from potato_xdist.model.codec import digest
from potato_xdist.model.results import Json
from potato_xdist.model.usage import Call
from potato_xdist.secrets.in_errors import without_secrets
from potato_xdist.secrets.known import is_distinctive, known_secrets, own_keys
from potato_xdist.secrets.names import is_credential_header, is_secret_name
from potato_xdist.util.files import whole_file
from potato_xdist.util.text import shorten

# With these a client logs in to a provider. They may be renewed at any time, from a source that we don't see.
_LOGINS = re.compile(r"key|sig|.*(authorization|cookie|signature).*|.*(api[-_]?|subscription-)key|x-amz-security-token")
# These differ between requests, machines or versions of an SDK, and don't change the answer.
_PASSING = re.compile(
    r"user-agent|host|connection|accept.*|content-.*|x-stainless-.*|x-goog-api-client|x-server-timeout|(x-amz-)?date"
    r"|idempotency-key|.*(request|correlation)-id|traceparent|tracestate|baggage|.*-trace(-id)?|x-datadog-.*|(x-)?b3.*"
)
_TEXT_IN_JSON = re.compile(rb'"([^"\\]{1,50})"\s*:\s*"((?:[^"\\]++|\\.)*+)"')


def features(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Digests of the headers and the query's fields that an answer may depend on, as on a gateway's routing."""
    found = defaultdict(list)
    for name, value in fields:
        if not _PASSING.fullmatch(name.lower()) and not _only_says_who_asks(name, value):
            found[name.lower()].append(value)
    return {name: digest(sorted(values)) for name, values in found.items()}


def _only_says_who_asks(name: str, value: str) -> bool:
    """A name alone doesn't show that: X-Tenant-Token may choose whose documents the model reads."""
    if _LOGINS.fullmatch(name.lower()):
        return True
    return is_credential_header(name) and not known_secrets().isdisjoint([value, value.removeprefix("Bearer ")])


def credentials_in(fields: Iterable[tuple[str, str]]) -> list[str]:
    """The words of those headers and query fields that are named like secrets."""
    return [part for name, value in fields if is_secret_name(name) for part in value.replace(";", " ").split()]


def secrets_now(of_the_request: Sequence[str]) -> list[str]:
    """What the cache must not hold: the request's credentials, and the process's keys."""
    return [*filter(is_distinctive, of_the_request), *own_keys()]


def quotes_any(answer: bytes, secrets: Sequence[str]) -> bool:
    """Also in pieces, as a stream gives its text."""
    if not secrets:
        return False
    pieces: Mapping[bytes, list[bytes]] = defaultdict(list)
    for field, text in _TEXT_IN_JSON.findall(answer):
        pieces[field].append(text)
    texts = [answer, *(b"".join(each) for each in pieces.values() if len(each) > 1)]
    return any(secret.encode(errors="replace") in text for secret in secrets for text in texts)


MAX_BYTES = 2_000_000_000
PRUNED_BYTES = 1_600_000_000  # well below that, so that a full cache is not pruned after every run
CODE_FEATURE = "the project's code"  # of a request to a host that may be running it
_SHOWN_LINES = 20
_MOST_COMPARED = 20  # of a caller's stored requests, to name what a missed one differs in
_SAMPLED = 256  # files that are enough to estimate a cache's size
_LONGEST_CLAIM = 600  # seconds
_GOOD, _NEW, _DOUBTED = _STATES = ("good", "new", "doubted")


class CachedAnswer(Struct, tag="1", tag_field="potato_xdist_cache"):
    call: Call
    content_type: str
    content: bytes
    request: str  # to show how a later one differs
    job: str = ""  # that got it
    timing: Timing | None = None
    parts: dict[str, str] = {}  # of the request
    signature: str = ""  # of the case that it belongs to
    file: str = ""  # of that case


class Signature(NamedTuple):
    """A case's second name, from its function's name, its parameters' values and its trial."""

    name: str
    in_use: frozenset[str]  # the names of all the cases of its function, selected or not
    file: str  # relative to `root`
    root: Path

    def may_use(self, cached: CachedAnswer) -> bool:
        """No two cases share an answer, so it must not belong to another case that still exists.

        If a row is inserted above test[row0], that id's answers belong to what is now test[row1]. If the row is only
        edited, no case has its old signature, and the answers stay with the id.
        """
        return cached.signature == self.name or cached.signature not in self.in_use

    def may_take_over(self, cached: CachedAnswer) -> bool:
        """For an answer of its signature. Another file may have a function with the same name and parameters."""
        return cached.file == self.file or not os.path.exists(self.root / cached.file)


class MissCause(StrEnum):
    NO_ANSWER = auto()  # the caller had none at all
    CODE = auto()  # of the project, which the host may be running
    ADDRESS = auto()
    HEADER = auto()
    FIELD = auto()  # of the body
    SECRET = auto()  # the answer quotes one, so it is never stored
    UNKNOWN = auto()


class Miss(NamedTuple):
    """Why the cache had no answer. It holds none of the request's values."""

    cause: MissCause
    name: str = ""  # of the host, the header or the field


class CacheableRequest:
    """All of a request that its answer depends on. No credential is part of that."""

    def __init__(self, address: str, features: Mapping[str, str], body: Json) -> None:
        # SDK versions differ in the order of fields, and in whether they spell out what is unset.
        fields = {
            name: value for name, value in body.items() if value is not None and (name, value) != ("stream", False)
        }
        self._address, self._features, self._fields = address, features, fields
        self._value = {"address": address, "features": dict(sorted(features.items())), "body": _in_order(fields)}
        self.digest = digest(orjson.dumps(self._value).decode())

    def parts(self) -> dict[str, str]:
        """A digest of the address, of each feature and of each field of the body, so a miss can name what differs."""
        values = {Miss(MissCause.FIELD, name): value for name, value in self._fields.items()}
        for name, value in self._features.items():
            values[Miss(MissCause.CODE) if name == CODE_FEATURE else Miss(MissCause.HEADER, name)] = value
        values[Miss(MissCause.ADDRESS)] = self._address
        return {f"{miss.cause} {miss.name}": digest(value) for miss, value in values.items()}

    def text(self) -> str:
        """As it is stored, to show how a later request differs."""
        return without_secrets(orjson.dumps(self._value, option=orjson.OPT_INDENT_2).decode())


def _in_order(value: Any, keeps_its_order: bool = False) -> Any:
    """The order of a schema's properties is the order in which a model writes them, so that stays."""
    if type(value) is dict:
        names = value if keeps_its_order else sorted(value)
        return {name: _in_order(value[name], keeps_its_order=name == "properties") for name in names}
    return [_in_order(each) for each in value] if type(value) is list else value


class CacheKey(NamedTuple):
    caller: str  # a case and its trial, or a fixture
    request: str
    repeat: int  # which of that caller's identical requests this is
    signature: Signature | None = None  # of a case


class Cache:
    """A folder of answers: ab/CALLER/REQUEST for each, and for a case's a hard link, cd/SIGNATURE_AND_REQUEST."""

    def __init__(self, folder: Path, replays_instantly: bool = False) -> None:
        self.folder = folder
        self.replays_instantly = replays_instantly

    def explain_miss(self, key: CacheKey, new: str) -> str:
        """How the `new` request differs from the most similar one that this caller stored."""
        stored = {cached.request for path in self.folder_of(key).glob("*.z") if (cached := _read(path))}
        if not stored:
            return f"{self.folder} holds no answer for this case and trial."
        if new in stored:
            return "It holds this request, but with another secret in it, or fewer times than the case now sends it."
        changes = min((list(_changes(old, new)) for old in sorted(stored)), key=len)
        return "\n".join(["It differs from the stored request (-) so:", *islice(changes, _SHOWN_LINES)])

    def cause_of_miss(self, key: CacheKey, request: CacheableRequest, job: str) -> Miss:
        """A part in which the request differs from the most similar one that this caller stored in an earlier job."""
        paths = islice(self.folder_of(key).glob("*.z"), _MOST_COMPARED)
        stored = [cached for cached in map(_read, paths) if cached and cached.job != job]
        if not stored:
            return Miss(MissCause.NO_ANSWER)
        parts = request.parts()
        differences = [
            sorted({name for name, _ in parts.items() ^ each.parts.items()}) for each in stored if each.parts
        ]
        nearest = min(differences, key=lambda names: (len(names), names), default=None)
        if not nearest:  # 0.3.0 stored no parts, or the answer is in doubt
            return Miss(MissCause.UNKNOWN)
        cause, _, name = nearest[0].partition(" ")
        return Miss(MissCause(cause), name)

    def prune(self, max_bytes: int = MAX_BYTES, down_to: float = PRUNED_BYTES) -> None:
        """If the cache is too large, remove the answers that were used longest ago."""
        if self._estimated_bytes() <= max_bytes:
            return
        for stat, path in sorted(_files_in(self.folder), key=lambda each: -each[0].st_mtime):
            down_to -= stat.st_size / stat.st_nlink
            if down_to < 0:
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()

    def _estimated_bytes(self) -> float:
        """Its cost hardly grows with the cache, where to look at every file would take seconds.

        Digests spread the callers evenly over the top folders, so a few of those stand for all. They are drawn anew
        each time, so a caller with very many answers is noticed in the end.
        """
        folders = list(self.folder.glob("*"))
        random.Random().shuffle(folders)
        sizes: list[float] = []
        for looked_at, folder in enumerate(folders, 1):
            sizes += (stat.st_size / stat.st_nlink for stat, _ in _files_in(folder))
            if len(sizes) >= _SAMPLED:
                return sum(sizes) * len(folders) / looked_at
        return sum(sizes)

    def folder_of(self, key: CacheKey) -> Path:
        caller = digest(key.caller)
        return self.folder / caller[:2] / caller[2:]


class Slot:
    """The place of one answer: a file under its caller's id, and for a case the same file under its signature.

    The file's name ends in its state: it is new, or has served a case well, or came just before an error.
    """

    def __init__(self, cache: Cache, key: CacheKey) -> None:
        self._cache, self._signature = cache, key.signature
        self._stems = [f"{cache.folder_of(key)}{os.sep}{key.request}-{key.repeat}"]
        if key.signature:
            name = digest([key.signature.name, key.request, key.repeat])
            self._stems.append(os.path.join(cache.folder, name[:2], name[2:]))
        self._state: str | None = None  # of the answer that was found or stored
        self._is_misfiled = False
        self.is_asked_again = False  # its answer has replaced one that was in doubt

    def get(self, even_if_doubted: bool) -> CachedAnswer | None:
        states = _STATES if even_if_doubted else (_GOOD, _NEW)
        signature, by_id = self._signature, self._stems[0]
        for stem, state in product(self._stems, states):
            cached = _read(path := _file(stem, state))
            if not cached:
                continue
            if signature:
                if not (signature.may_use(cached) if stem == by_id else signature.may_take_over(cached)):
                    continue
                self._is_misfiled = stem != by_id or (cached.signature, cached.file) != (signature.name, signature.file)
            self._state = state
            with suppress(OSError):
                os.utime(path)  # which spares it from pruning
            return cached
        return None

    def refile(self, cached: CachedAnswer) -> None:
        """Give the answer that was found both of its case's present names, so that it survives the next change too."""
        if self._is_misfiled and self._state:
            with suppress(OSError):
                self._write(cached, self._state)

    def put(self, cached: CachedAnswer) -> None:
        try:
            self.is_asked_again = _file(self._stems[0], _DOUBTED).exists()
            self._write(cached, _NEW)
        except OSError as error:
            raise WriteError(
                f"can't write to the cache {self._cache.folder}: {error.strerror}. "
                "Free some space or make it writable, then rerun with --potato-resume."
            ) from None
        self._state = _NEW

    def _write(self, cached: CachedAnswer, state: str) -> None:
        if self._signature:
            cached = replace(cached, signature=self._signature.name, file=self._signature.file)
        first, *others = (_file(stem, state) for stem in self._stems)
        with whole_file(first) as file:
            file.write(zlib.compress(msgspec.json.encode(cached), 1))
        for outdated in (_file(stem, each) for stem, each in product(self._stems, _STATES)):
            if outdated != first:
                outdated.unlink(missing_ok=True)
        for other in others:
            _link(first, other)

    def confirm(self) -> None:
        self._mark(_GOOD)

    def doubt(self) -> None:
        """An answer that has served a case well stays."""
        self._mark(_DOUBTED)

    def _mark(self, state: str) -> None:
        if self._state == _NEW:
            for stem in self._stems:
                with suppress(OSError):  # another worker has done so
                    _file(stem, _NEW).replace(_file(stem, state))


class SlotLock:
    """The right to fill a slot, which one process has at a time. A kill gives it up."""

    def __init__(self, cache: Cache, key: CacheKey) -> None:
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


def _file(stem: str, state: str) -> Path:
    return Path(f"{stem}.{state}.z")


def _link(file: Path, second_name: Path) -> None:
    second_name.parent.mkdir(exist_ok=True)
    try:
        os.link(file, second_name)
    except OSError:  # the file system has no hard links
        with whole_file(second_name) as copy:
            copy.write(file.read_bytes())


def _files_in(top: Path) -> Iterator[tuple[os.stat_result, Path]]:
    for folder, _, names in os.walk(top):
        for path in (Path(folder, name) for name in names):
            with suppress(OSError):  # another run is pruning too
                yield path.stat(), path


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
