"""This module keeps the answers of models on disk, and finds the one for a request.

An answer belongs to one caller, one request and one repeat of that request, which together are its `CacheKey`. Its
place is a `Slot`. Each answer is a file that appears whole, so kills and many writers do no harm.

Credentials are no part of a key, and are never stored. A change to any digest here makes every cache miss.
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

MAX_BYTES = 2_000_000_000
PRUNED_BYTES = 1_600_000_000  # well below that, so that a full cache is not pruned after every run
CODE_FEATURE = "the project's code"  # of a request to a host that may be running it
_SHOWN_LINES = 20  # of the difference between two requests
_MOST_COMPARED = 20  # of a caller's stored requests, to name what a missed one differs in
_SAMPLED_FILES = 256  # files that are enough to estimate a cache's size
_MAX_LOCK_WAIT = 600  # seconds

# An answer's state is a part of its file's name.
_GOOD = "good"  # It has served a caller that raised no error.
_NEW = "new"  # It is neither good nor doubted yet.
_DOUBTED = "doubted"  # It came before an error, which it may have caused.
_STATES = (_GOOD, _NEW, _DOUBTED)

# With these headers and query fields, a client logs in to a provider. They may be renewed at any time, from a source
# that we don't see.
_LOGIN_FIELDS = re.compile(
    r"key|sig|.*(authorization|cookie|signature).*|.*(api[-_]?|subscription-)key|x-amz-security-token"
)
# These differ between requests, machines or versions of an SDK, and don't change the answer.
_INCIDENTAL_FIELDS = re.compile(
    r"user-agent|host|connection|accept.*|content-.*|x-stainless-.*|x-goog-api-client|x-server-timeout|(x-amz-)?date"
    r"|idempotency-key|.*(request|correlation)-id|traceparent|tracestate|baggage|.*-trace(-id)?|x-datadog-.*|(x-)?b3.*"
)
# This matches "name": "text", and captures both.
_TEXT_IN_JSON = re.compile(rb'"([^"\\]{1,50})"\s*:\s*"((?:[^"\\]++|\\.)*+)"')


def features(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the request's "features": a digest of each header and query field that its answer may depend on.

    For example, X-Model-Route is a feature, as a gateway may choose the model by it. User-Agent and Authorization are
    not, so a new SDK or a new key gets the same answers.
    """
    found = defaultdict(list)
    for name, value in fields:
        if not _INCIDENTAL_FIELDS.fullmatch(name.lower()) and not _is_only_a_login(name, value):
            found[name.lower()].append(value)
    return {name: digest(sorted(values)) for name, values in found.items()}


def _is_only_a_login(name: str, value: str) -> bool:
    """Tell whether a header or a query field does nothing but log the client in.

    A name like a secret's is not enough, as X-Tenant-Token may choose whose documents the model reads. Its value must
    be a known secret too.
    """
    if _LOGIN_FIELDS.fullmatch(name.lower()):
        return True
    return is_credential_header(name) and not known_secrets().isdisjoint([value, value.removeprefix("Bearer ")])


def credentials_in(fields: Iterable[tuple[str, str]]) -> list[str]:
    """Return the words in the values of those headers and query fields that are named like secrets."""
    return [part for name, value in fields if is_secret_name(name) for part in value.replace(";", " ").split()]


def secrets_now(of_the_request: Sequence[str]) -> list[str]:
    """Return what the cache must not hold: the request's credentials, and the process's keys."""
    return [*filter(is_distinctive, of_the_request), *own_keys()]


def quotes_any(answer: bytes, secrets: Sequence[str]) -> bool:
    """Tell whether an answer has any of the secrets, even in pieces.

    A stream may give {"content": "sk-ab"} and then {"content": "cdef"}. So the texts of each field are joined.
    """
    if not secrets:
        return False
    pieces_by_field: Mapping[bytes, list[bytes]] = defaultdict(list)
    for field, text in _TEXT_IN_JSON.findall(answer):
        pieces_by_field[field].append(text)
    texts = [answer, *(b"".join(pieces) for pieces in pieces_by_field.values() if len(pieces) > 1)]
    return any(secret.encode(errors="replace") in text for secret in secrets for text in texts)


class CachedAnswer(Struct, tag="1", tag_field="potato_xdist_cache"):
    """A `CachedAnswer` is what one file of the cache holds, as compressed JSON."""

    call: Call
    content_type: str
    content: bytes
    request: str  # to show how a later one differs
    job: str = ""  # the one that asked for it
    timing: Timing | None = None
    parts: dict[str, str] = {}  # from `CacheableRequest.parts`
    signature: str = ""  # of the case that it belongs to
    file: str = ""  # of that case


class Signature(NamedTuple):
    """A `Signature` is a case's second name, made from its function's name, its parameters' values and its trial.

    A case's id changes when its file is renamed or a row is inserted above it. Its signature changes when its row is
    edited. An answer is kept under both, so it survives either change.
    """

    name: str
    in_use: frozenset[str]  # the names of all the cases of its function, selected or not
    file: str  # relative to `root`
    root: Path

    def may_use(self, cached: CachedAnswer) -> bool:
        """Tell whether this case may have an answer that was found under its id.

        No two cases share an answer, so it must not belong to another case that still exists. If a row is inserted
        above test[row0], that id's answers belong to what is now test[row1]. If the row is only edited, no case has its
        old signature, and the answers stay with the id.
        """
        return cached.signature == self.name or cached.signature not in self.in_use

    def may_take_over(self, cached: CachedAnswer) -> bool:
        """Tell whether this case may have an answer that was found under its signature.

        Another file may have a function with the same name and parameters. So test_b.py gets the answers of test_a.py
        only if that file is gone, as after a rename.
        """
        return cached.file == self.file or not os.path.exists(self.root / cached.file)


class MissCause(StrEnum):
    """This is the kind of reason for which the cache had no answer. The values are stored."""

    NO_ANSWER = auto()  # The caller had none at all.
    CODE = auto()  # The project's code has changed, and the host may be running it.
    ADDRESS = auto()
    HEADER = auto()
    FIELD = auto()  # of the body
    SECRET = auto()  # The answer quotes one, so it is never stored.
    UNKNOWN = auto()


class Miss(NamedTuple):
    """A `Miss` says why the cache had no answer. It holds none of the request's values."""

    cause: MissCause
    name: str = ""  # of the host, the header or the field


class CacheableRequest:
    """This is all of a request that its answer depends on. No credential is part of that."""

    def __init__(self, address: str, features: Mapping[str, str], body: Json) -> None:
        # SDK versions differ in the order of fields, and in whether they spell out what is unset.
        fields = {
            name: value for name, value in body.items() if value is not None and (name, value) != ("stream", False)
        }
        self._address = address
        self._features = features
        self._fields = fields
        self._value = {"address": address, "features": dict(sorted(features.items())), "body": _in_order(fields)}
        self.digest = digest(orjson.dumps(self._value).decode())

    def parts(self) -> dict[str, str]:
        """Return a digest of the address, of each feature and of each field of the body.

        A miss compares these to name what differs. Each is under a `MissCause` and a name, as in "field temperature".
        """
        values = {Miss(MissCause.FIELD, name): value for name, value in self._fields.items()}
        for name, value in self._features.items():
            values[Miss(MissCause.CODE) if name == CODE_FEATURE else Miss(MissCause.HEADER, name)] = value
        values[Miss(MissCause.ADDRESS)] = self._address
        return {f"{miss.cause} {miss.name}": digest(value) for miss, value in values.items()}

    def text(self) -> str:
        """Return the request as it is stored, to show how a later request differs."""
        return without_secrets(orjson.dumps(self._value, option=orjson.OPT_INDENT_2).decode())


def _in_order(value: Any, keeps_its_order: bool = False) -> Any:
    """Return a JSON value with the fields of its objects sorted, except those of a schema's "properties".

    Their order is the order in which a model writes them, so it matters to the answer.
    """
    if type(value) is dict:
        names = value if keeps_its_order else sorted(value)
        return {name: _in_order(value[name], keeps_its_order=name == "properties") for name in names}
    return [_in_order(item) for item in value] if type(value) is list else value


class CacheKey(NamedTuple):
    """A `CacheKey` names one answer."""

    caller: str  # a case and its trial, or a fixture
    request: str  # its digest
    repeat: int  # which of that caller's identical requests this is
    signature: Signature | None = None  # of a case


class Cache:
    """A `Cache` is a folder of answers.

    Each is at ab/CALLER/REQUEST-REPEAT.STATE.z. A case's answer also has a hard link, cd/DIGEST.STATE.z, whose name is
    a digest of the signature, the request and the repeat.
    """

    def __init__(self, folder: Path, replays_instantly: bool = False) -> None:
        self.folder = folder
        self.replays_instantly = replays_instantly

    def explain_miss(self, key: CacheKey, new: str) -> str:
        """Say how the `new` request, as a text, differs from the most similar one that this caller stored."""
        stored = {cached.request for path in self.folder_of_caller(key).glob("*.z") if (cached := _read(path))}
        if not stored:
            return f"{self.folder} holds no answer for this case and trial."
        if new in stored:
            return "It holds this request, but with another secret in it, or fewer times than the case now sends it."
        changes = min((list(_changed_lines(old, new)) for old in sorted(stored)), key=len)
        return "\n".join(["It differs from the stored request (-) so:", *islice(changes, _SHOWN_LINES)])

    def cause_of_miss(self, key: CacheKey, request: CacheableRequest, job: str) -> Miss:
        """Name a part in which the request differs from the most similar one that its caller stored before this `job`.

        If one stored request differs in `messages` and `model`, and another only in `model`, the cause is `model`.
        """
        paths = islice(self.folder_of_caller(key).glob("*.z"), _MOST_COMPARED)
        stored = [cached for cached in map(_read, paths) if cached and cached.job != job]
        if not stored:
            return Miss(MissCause.NO_ANSWER)
        parts = request.parts()
        differences = [_differing_names(parts, cached.parts) for cached in stored if cached.parts]
        nearest = min(differences, key=lambda names: (len(names), names), default=None)
        if not nearest:  # Version 0.3.0 stored no parts, or the request is the same and its answer is doubted.
            return Miss(MissCause.UNKNOWN)
        cause, _, name = nearest[0].partition(" ")
        return Miss(MissCause(cause), name)

    def prune(self, max_bytes: int = MAX_BYTES, down_to: float = PRUNED_BYTES) -> None:
        """If the cache is over `max_bytes`, remove the answers that were used longest ago, until `down_to` are left."""
        if self._estimated_bytes() <= max_bytes:
            return
        room = down_to
        newest_first = sorted(_files_in(self.folder), key=lambda file: -file[0].st_mtime)
        for stat, path in newest_first:
            room -= stat.st_size / stat.st_nlink  # The two names of one answer share its size.
            if room < 0:
                with suppress(OSError):
                    path.unlink()
                    path.parent.rmdir()

    def _estimated_bytes(self) -> float:
        """Estimate the cache's size from a sample, as to look at every file would take seconds.

        Digests spread the callers evenly over the top folders, so a few of those stand for all. They are drawn anew
        each time, so a caller with very many answers is noticed in the end.
        """
        folders = list(self.folder.glob("*"))
        random.Random().shuffle(folders)
        sizes: list[float] = []
        for looked_at, folder in enumerate(folders, 1):
            sizes += (stat.st_size / stat.st_nlink for stat, _ in _files_in(folder))
            if len(sizes) >= _SAMPLED_FILES:
                return sum(sizes) * len(folders) / looked_at
        return sum(sizes)

    def folder_of_caller(self, key: CacheKey) -> Path:
        caller = digest(key.caller)
        return self.folder / caller[:2] / caller[2:]


class Slot:
    """A `Slot` is the place of one cached answer.

    That is a file under its caller's id and, for a case, the same file under its signature.
    """

    def __init__(self, cache: Cache, key: CacheKey) -> None:
        self._cache = cache
        self._signature = key.signature
        # These are the file's paths without their state: first by the id, and then by the signature.
        self._stems = [f"{cache.folder_of_caller(key)}{os.sep}{key.request}-{key.repeat}"]
        if key.signature:
            name = digest([key.signature.name, key.request, key.repeat])
            self._stems.append(os.path.join(cache.folder, name[:2], name[2:]))
        self._state: str | None = None  # of the answer that was found or stored
        self._is_misfiled = False  # The answer was stored when its case had another id, signature or file.
        self.is_asked_again = False  # Its answer has replaced one that was doubted.

    def get(self, even_if_doubted: bool) -> CachedAnswer | None:
        """Return the answer that the caller may have: the one under its id, or else the one under its signature.

        Say that test[row0] had the row "peru", and a row "chile" is inserted above it. Both send the same request.

        - test[row0] is now "chile". The answer under its id has the signature of "peru", which is still in use, so it
          may not have that. Nothing is under its signature, so it gets None.
        - test[row1] is now "peru". Nothing is under its id, and its old answer is under its signature. It gets that,
          and `refile` stores it under the new id.
        """
        states = _STATES if even_if_doubted else (_GOOD, _NEW)
        signature = self._signature
        for stem, state in product(self._stems, states):
            path = _path_of(stem, state)
            cached = _read(path)
            if not cached:
                continue
            if signature:
                is_under_the_id = stem == self._stems[0]
                may_have_it = signature.may_use(cached) if is_under_the_id else signature.may_take_over(cached)
                if not may_have_it:
                    continue
                has_the_signature = cached.signature == signature.name and cached.file == signature.file
                self._is_misfiled = not (is_under_the_id and has_the_signature)
            self._state = state
            with suppress(OSError):
                os.utime(path)  # This spares it from pruning.
            return cached
        return None

    def refile(self, cached: CachedAnswer) -> None:
        """Give the answer that was found both of its case's present names, so that it survives the next change too."""
        if self._is_misfiled and self._state:
            with suppress(OSError):
                self._write(cached, self._state)

    def put(self, cached: CachedAnswer) -> None:
        """Store a new answer, in place of any other. Raise a `WriteError` if that fails."""
        try:
            self.is_asked_again = _path_of(self._stems[0], _DOUBTED).exists()
            self._write(cached, _NEW)
        except OSError as error:
            raise WriteError(
                f"can't write to the cache {self._cache.folder}: {error.strerror}. "
                "Free some space or make it writable, then rerun with --potato-resume."
            ) from None
        self._state = _NEW

    def _write(self, cached: CachedAnswer, state: str) -> None:
        """Write the answer under each of its names, and remove the files that it had in other states."""
        if self._signature:
            cached = replace(cached, signature=self._signature.name, file=self._signature.file)
        first, *others = (_path_of(stem, state) for stem in self._stems)
        with whole_file(first) as file:
            file.write(zlib.compress(msgspec.json.encode(cached), 1))
        for outdated in (_path_of(stem, any_state) for stem, any_state in product(self._stems, _STATES)):
            if outdated != first:
                outdated.unlink(missing_ok=True)
        for other in others:
            _link(first, other)

    def confirm(self) -> None:
        """Mark a new answer as good."""
        self._mark(_GOOD)

    def doubt(self) -> None:
        """Mark a new answer as doubted, so that the next run asks again. One that is already good stays so."""
        self._mark(_DOUBTED)

    def _mark(self, state: str) -> None:
        if self._state == _NEW:
            for stem in self._stems:
                with suppress(OSError):  # Another worker may have done so.
                    _path_of(stem, _NEW).replace(_path_of(stem, state))


class SlotLock:
    """A `SlotLock` is the right to fill a slot, which one process has at a time. A kill gives it up."""

    def __init__(self, cache: Cache, key: CacheKey) -> None:
        path = cache.folder_of_caller(key) / f"{key.request}-{key.repeat}.lock"
        self._lock = FileLock(path, timeout=0, thread_local=False)
        self._deadline = time.monotonic() + _MAX_LOCK_WAIT

    def take(self) -> bool:
        """Try to take the lock, and tell whether to go on.

        Where locks don't work, or after a long wait, each worker goes on without it and asks for itself.
        """
        try:
            self._lock.acquire()
        except Timeout:
            return time.monotonic() > self._deadline
        except (OSError, NotImplementedError):
            pass
        return True

    def release(self) -> None:
        self._lock.release(force=True)


def _path_of(stem: str, state: str) -> Path:
    return Path(f"{stem}.{state}.z")


def _link(file: Path, second_name: Path) -> None:
    second_name.parent.mkdir(exist_ok=True)
    try:
        os.link(file, second_name)
    except OSError:  # The file system may have no hard links.
        with whole_file(second_name) as copy:
            copy.write(file.read_bytes())


def _files_in(top: Path) -> Iterator[tuple[os.stat_result, Path]]:
    for folder, _, names in os.walk(top):
        for path in (Path(folder, name) for name in names):
            with suppress(OSError):  # Another run may be pruning too.
                yield path.stat(), path


def _read(path: Path) -> CachedAnswer | None:
    """Return the answer in a file, or None if the file is absent or damaged."""
    try:
        return msgspec.json.decode(zlib.decompress(path.read_bytes()), type=CachedAnswer)
    except (OSError, zlib.error, msgspec.DecodeError):
        return None


def _differing_names(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    """Return the names that only one of the two has, or that have different values."""
    return sorted({name for name, _ in first.items() ^ second.items()})


def _changed_lines(old: str, new: str) -> Iterator[str]:
    """Yield the lines that differ between two stored requests, each starting with - or +."""
    from rapidfuzz.distance import Prefix

    then, now = (text.replace("\\n", "\n").splitlines() for text in (old, new))
    changed = [line for line in islice(difflib.unified_diff(then, now, n=0), 2, None) if not line.startswith("@@")]
    # A long line is shown from a little before the place where it changes.
    start = max(0, Prefix.similarity(changed[0][1:], changed[1][1:]) - 60) if len(changed) == 2 else 0
    cut = "..." if start else ""
    return (f"{line[0]} {cut}{shorten(line[1 + start :].strip(), 200)}" for line in changed)
