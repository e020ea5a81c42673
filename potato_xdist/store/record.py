"""This module writes and reads a record, which holds a finished run.

A record is one JSON object. It is laid out in lines, so that its head, or one result, can be read without the rest:

    {"id":"ci-0001","dataset_name":"support", ...,      the head
    "details":{"summary":...,"gate":...,"findings":...},
    "results":[
    {"example_id":"test_qa[peru]", ...}                 a line for each case, sorted by id
    ],"steps":[                                         this part is absent if there are no steps
    {"t":"text", ...},                                  a line for each long text, which steps refer to by digest
    {"t":"trial", ...}                                  a line for each trial that has steps
    ]}

docs/formats.md describes the fields.
"""

import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import IO, NamedTuple, Protocol

import msgspec
import orjson
from msgspec import Struct
from msgspec.structs import replace

from potato_xdist.config.gate import Gate
from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError
from potato_xdist.model.codec import plain
from potato_xdist.model.results import Json, Result
from potato_xdist.model.steps import Step, TextLimit, left_out, packed, text_digest, unpacked
from potato_xdist.model.summary import Summary
from potato_xdist.model.table import RunFacts, Table
from potato_xdist.store import baseline_file, older

FORMAT = 4
OUR_ID = re.compile(r"ci-(\d{1,18})")
MAX_STEP_CHARACTERS = 200_000_000  # characters in the steps of one record

_RESULTS_START = b'"results":[\n'
_STEPS_START = b'],"steps":[\n'  # the line that ends the results, if steps follow
_END = b"\n]}\n"
_LINES_BEFORE_RESULTS = 3
_AFTER_HEAD = re.compile(rb',\s*"(?:details|results)"\s*:')
_REQUIRED = {"id", "dataset_name", "created_at"}  # fields of the head
_BULK = ("results", "details", "cases", "steps")  # fields that are no part of the head

_encode = msgspec.json.Encoder().encode
_decode_result = msgspec.json.Decoder(Result).decode


class _TextLine(Struct, tag_field="t", tag="text", gc=False):
    """This line holds one long text. `name` is its digest."""

    name: str
    text: str


class _StepsLine(Struct, tag_field="t", tag="trial", gc=False):
    """This line holds the steps of one trial."""

    example_id: str
    trial: int
    steps: list[Step]


class _LineIdentity(Struct, gc=False):
    """These fields tell a `_TextLine` or a `_StepsLine` from the others. Decoding only them is quick."""

    name: str = ""
    example_id: str = ""
    trial: int = 0


_decode_identity = msgspec.json.Decoder(_LineIdentity).decode


class _Readable(Protocol):
    """This is a file or an SQLite blob."""

    def read(self, size: int = ..., /) -> bytes: ...


class _RecordContents(NamedTuple):
    """This is what a `Record` keeps in memory beyond its head."""

    details: Json
    results: list[Result] | None  # None if they can be read line by line when they are wanted


def step_lines(trials: Iterable[Result], steps_of: Callable[[Result], list[Step]]) -> Iterator[bytes]:
    """Yield a record's lines for the steps of these trials. Each long text is written once, before its first use.

    It stops at the first trial whose steps would take the record over its limit.
    """
    allowance = TextLimit(MAX_STEP_CHARACTERS)
    written: set[bytes] = set()
    new_texts: list[_TextLine] = []

    def store(text: str) -> str:
        digest = text_digest(text)
        if digest not in written:
            written.add(digest)
            new_texts.append(_TextLine(digest.hex(), text))
        return digest.hex()

    for trial in trials:
        steps = steps_of(trial)
        if not all(map(allowance.admits, steps)):
            return
        line = _StepsLine(trial.id, trial.trial, [packed(step, store) for step in steps])
        yield from map(_encode, (*new_texts, line))
        new_texts.clear()


class _StoredSteps:
    """This finds a trial's steps among the lines that `step_lines` wrote. It keeps only their offsets in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        """Index the lines of `file`, from where it stands to its end."""
        self._offsets: dict[str | tuple[str, int], int] = {}  # by a text's name, or by a case's id and trial
        offset = file.tell()
        for line in file:
            if line.startswith(b"{"):
                key = _decode_identity(line.rstrip(b",\n"))
                self._offsets[key.name or (key.example_id, key.trial)] = offset
            offset += len(line)

    def read(self, trial: Result, file: IO[bytes]) -> list[Step]:
        """Return the trial's steps from the indexed `file`. If they didn't fit, return one step that says so."""

        def line(key: str | tuple[str, int]) -> bytes:
            file.seek(self._offsets[key])
            return file.readline().rstrip(b",\n")

        if (trial.id, trial.trial) not in self._offsets:
            return [Step("", answer=left_out(f"the record had no room for this case's steps ({trial.step_count:,})"))]
        steps = msgspec.json.decode(line((trial.id, trial.trial)), type=_StepsLine).steps
        return [unpacked(step, lambda name: msgspec.json.decode(line(name), type=_TextLine).text) for step in steps]


def encode(
    head: Json, summary: Summary, gate: Gate, facts: RunFacts, results: Iterable[Result], steps: Iterable[bytes] = ()
) -> Iterator[bytes]:
    """Yield a record's bytes. `steps` are the lines that `step_lines` yields."""
    yield orjson.dumps(head)[:-1] + b",\n"
    yield b'"details":%s,\n' % orjson.dumps({"summary": summary, "gate": asdict(gate), "findings": asdict(facts)})
    yield _RESULTS_START
    separator = b""
    for result in results:
        yield separator + _encode(result)
        separator = b",\n"
    separator = b"\n" + _STEPS_START
    for line in steps:
        yield separator + line
        separator = b",\n"
    yield _END


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turn any error in reading the record that is called `name` into an `InputError` that says what to do."""
    try:
        yield
    except OSError as error:
        raise InputError(f"can't read {name}: {error.strerror}. Check the path and its permissions.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, msgspec.DecodeError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{name} is damaged or not a run's record ({problem}). Restore or remove it.") from None


def read_head(file: _Readable) -> Json:
    """Return the fields of a record or a baseline file, without its bulk, and with a `timestamp` added.

    We try the first 4 kB, then a megabyte more. Only if the head isn't complete by then do we parse the whole file.
    """
    data = file.read(4_096)
    head = _head_in(data)
    if not head:
        data += file.read(1 << 20)
        head = _head_in(data) or _parse(data + file.read())
    if missing := _REQUIRED - head.keys():
        raise KeyError(min(missing))
    head = {name: value for name, value in head.items() if name not in _BULK}
    head["timestamp"] = datetime.fromisoformat(head["created_at"]).timestamp()
    head["metadata"] = dict(head.get("metadata") or {})
    head["aggregate_scores"] = older.numbers(head.get("aggregate_scores") or {})
    head.update(plain({name: str(head[name]) for name in ("id", "dataset_name")}))
    return head


def _head_in(data: bytes) -> Json | None:
    """Return the head, if all of it comes before the bulk in these first bytes of a record."""
    match = _AFTER_HEAD.search(data)
    if not match:
        return None
    try:
        head: Json = orjson.loads(data[: match.start()] + b"}")
    except orjson.JSONDecodeError:  # The match was inside another field.
        return None
    # A tool that sorts keys may have moved some fields behind the bulk. Our records have both `format` and `verdict`,
    # and Potato's have neither.
    is_whole = head.keys() >= _REQUIRED | {"metadata", "aggregate_scores"} and ("format" in head) == ("verdict" in head)
    return head if is_whole else None


def _parse(data: bytes) -> Json:
    # We use Python's json, as Potato writes NaN and lone surrogates, which orjson refuses.
    document = json.loads(data)
    if not isinstance(document, dict):
        raise TypeError("it is not a JSON object")
    return document


class Record:
    """A `Record` is a stored run: one of our records, one of Potato's, or a baseline file.

    Only its head is read at first. Our own records are then read line by line. The others are loaded whole, and so is
    one of ours that was reformatted. Any damage raises an `InputError` when it is reached.
    """

    def __init__(self, location: str, head: Json, open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]) -> None:
        """Take the `head` that `read_head` returned, and a function that opens the record at its start."""
        self.location = location  # its name in messages
        self.head = head
        self.id: str = head["id"]
        self.experiment: str = head["dataset_name"]  # Potato calls an experiment a dataset.
        self.suite = str(head.get("name") or Settings.suite)
        self.metadata: Json = head["metadata"]
        numbered = OUR_ID.fullmatch(self.id)
        self.number = int(numbered[1]) if numbered else 0  # 12 for ci-0012
        self.size: int = head.get("example_count") or 0  # cases
        self.is_baseline_file = baseline_file.MARK in head
        self._open = open_bytes

    @classmethod
    def at(cls, path: Path) -> "Record":
        """Open the record or baseline file at this path. Raise if it is cut short, or has a merge conflict."""
        with reading(path), open(path, "rb") as file:
            baseline_file.refuse_a_conflict(path, file)
            head = read_head(file)
            file.seek(max(0, file.seek(0, io.SEEK_END) - 64))
            if not file.read().rstrip(b"\0 \t\r\n").endswith(b"}"):
                raise ValueError("it is cut short")
            return cls(str(path), head, lambda: open(path, "rb"))

    @property
    def verdict(self) -> str | None:
        """Return its verdict. Potato's records and baseline files have none."""
        return self.head.get("verdict")

    @property
    def jobs(self) -> list[str]:
        """Return the ids of the jobs that made the run. If it names none, as Potato's don't, its own id stands in."""
        return self.metadata.get("jobs") or [self.id]

    @property
    def is_sample(self) -> bool:
        """Tell whether the run stopped early."""
        return bool(self.metadata.get("sample"))

    def require_whole(self) -> None:
        """Raise if the run is incomplete or stopped early, as it can't then be a baseline."""
        if self.verdict == "incomplete" or self.is_sample:
            what = "stopped early, so it is only a sample" if self.is_sample else "is of an incomplete run"
            raise InputError(
                f"{self.id} {what}, and can't be a baseline. Finish it with --potato-resume, or name another."
            )

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.metadata.get("labels", {}))

    @property
    def checks_against_latest(self) -> dict[str, bool]:
        """Return whether each check passed, by its name. It is empty unless the run's baseline was `latest`."""
        return dict(self.metadata.get("checks_against_latest", {}))

    def scored_at_most(self, key: str) -> int:
        """Return how many cases have a score for the key. If the head doesn't say, return the number of all cases."""
        if "scored" in self.metadata:
            return int(self.metadata["scored"].get(key, 0))
        return self.size or len(self.table.ids)

    def is_same_run(self, other: "Record") -> bool:
        """Tell whether both are of one run. Every store has a ci-0001, so the time must match too."""
        return (self.id, self.head["created_at"]) == (other.id, other.head["created_at"])

    @property
    def summary(self) -> Summary | None:
        """Return its summary in the current format. Potato's records and baseline files have none."""
        with reading(self.location):
            stored = self._contents.details.get("summary")
            return older.complete_summary(stored) if stored else None

    @cached_property
    def gate(self) -> Gate:
        with reading(self.location):
            return Gate(**self._contents.details.get("gate", {}))

    @cached_property
    def facts(self) -> RunFacts:
        with reading(self.location):
            stored = {**self._contents.details.get("findings", {})}
            if self.head.get("format", 0) < 3:
                stored["named_keys"] = stored.get("declared_keys", {})
            if "format" not in self.head:  # It is Potato's record, or a baseline file, whose head has a few facts.
                stored["has_outcomes"] = False
                stored["derives_passed"] = bool(self.metadata.get("derives_passed"))
                stored["spending"] = {"has_shared_answers": bool(self.metadata.get("has_shared_answers"))}
            stored["usage_may_include_judges"] = self._may_include_judges(stored)
            return msgspec.convert(stored, RunFacts)

    def _may_include_judges(self, facts: Json) -> bool:
        """Tell whether its `usage.*` scores may hold a judge's calls. In older formats they always may."""
        if self.is_baseline_file:
            return bool(self.head[baseline_file.MARK] < 3 or self.metadata.get("usage_may_include_judges"))
        return bool(self.head.get("format", 0) < 4 or facts.get("usage_may_include_judges"))

    @cached_property
    def table(self) -> Table:
        with reading(self.location):
            return Table.of(self.results())

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        """Yield the result of each case, or of `only` these ids, sorted by id.

        Each is a new object, and so are its trials. A caller may assign to their fields without changing the record.
        """
        loaded = self._contents.results
        with reading(self.location):
            if loaded is None:
                results = self._stream(only)
            else:
                results = (_copy_with_trials(result) for result in loaded if only is None or result.id in only)
            is_format_1 = self.head.get("format") == 1
            for result in results:
                yield older.from_format_1(result) if is_format_1 else result

    def steps_of(self, trial: Result) -> list[Step]:
        """Read the steps of one trial of `results()`. A repeated case gives those of its worst trial."""
        if not trial.step_count:
            return []
        with reading(self.location):
            steps, in_memory = self._steps
            with nullcontext(in_memory) if in_memory else self._open() as file:
                return steps.read(trial, file)

    @cached_property
    def _steps(self) -> tuple[_StoredSteps, IO[bytes] | None]:
        """Return the index of the steps, and their lines if those must stay in memory."""
        with self._open() as file:
            if self._contents.results is not None:  # It was reformatted, so we lay out the lines again.
                lines = io.BytesIO(b"\n".join(map(orjson.dumps, _parse(file.read()).get("steps", ()))))
                return _StoredSteps(lines), lines
            for line in file:
                if line == _STEPS_START:
                    break
            if isinstance(file, io.BytesIO):  # SQLite gives only the whole record, which is too slow to ask for again.
                lines = io.BytesIO(file.read())
                return _StoredSteps(lines), lines
            return _StoredSteps(file), None

    def document(self) -> Json:
        """Return the whole JSON object, as it was written."""
        with reading(self.location), self._open() as file:
            self._refuse_a_newer_format()
            return _parse(file.read())

    def _refuse_a_newer_format(self) -> None:
        for field, newest in (("format", FORMAT), (baseline_file.MARK, baseline_file.FORMAT)):
            if self.head.get(field, newest) > newest:
                raise InputError(
                    f"{self.location} has format {self.head[field]}, newer than {newest}. Upgrade potato-xdist."
                )

    def _stream(self, only: Collection[str] | None) -> Iterator[Result]:
        """Read the results line by line. At the end, raise if there were more or fewer than the head says."""
        # A line starts like {"example_id":"test_qa[peru]","test":..., so an unwanted one need not be decoded.
        starts = {_encode({"example_id": case})[:-1] for case in only or ()}
        with self._open() as file:
            for _ in range(_LINES_BEFORE_RESULTS):
                file.readline()
            seen = 0
            for line in file:
                if line.startswith(b"{"):
                    seen += 1
                    if only is None or line[: line.find(b',"test":')] in starts:
                        yield _decode_result(line.rstrip(b",\n"))
                elif line == _STEPS_START:
                    break
        if seen != self.size:
            raise ValueError(f"it holds {seen} of its {self.size} results")

    @cached_property
    def _contents(self) -> _RecordContents:
        with reading(self.location), self._open() as file:
            self._refuse_a_newer_format()
            lines = [file.readline() for _ in range(_LINES_BEFORE_RESULTS)]
            if lines[-1] == _RESULTS_START:  # It is laid out as `encode` left it, with the details on its second line.
                return _RecordContents(orjson.loads(b"{%s}" % lines[1].rstrip(b",\n"))["details"], results=None)
            document = _parse(b"".join(lines) + file.read())
            if self.is_baseline_file:
                results = baseline_file.decode(document)
            elif "format" in document:
                results = [_decode_result(orjson.dumps(result)) for result in document["results"]]
            else:
                results = list(map(older.from_potato, document["results"]))
            results.sort(key=lambda result: result.id)
            return _RecordContents(document["details"] if "format" in document else {}, results)


def _copy_with_trials(result: Result) -> Result:
    if result.trials:
        return replace(result, trials=[replace(trial) for trial in result.trials])
    return replace(result)
