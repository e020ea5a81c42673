"""The last part of a record: each trial's steps, and each of their long texts once. Each has a line of its own.

The record's format: one JSON object, laid out so that its head and each result can be read alone.
"""

import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from dataclasses import asdict
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import IO, Protocol

import msgspec
import orjson
from msgspec import Struct

from potato_xdist.config.gate import Gate
from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError
from potato_xdist.model.codec import plain
from potato_xdist.model.results import Json, Result
from potato_xdist.model.steps import Step, TextLimit, left_out, packed, text_digest, unpacked
from potato_xdist.model.summary import Summary
from potato_xdist.model.table import RunFacts, Table
from potato_xdist.store import baseline_file, older

MAX_OF_A_RUN = 200_000_000  # characters in the steps of one record
START = b'],"steps":[\n'  # the line that ends the results, if steps follow

_encode = msgspec.json.Encoder().encode


class _TextLine(Struct, tag_field="t", tag="text", gc=False):
    name: str
    text: str


class _StepsLine(Struct, tag_field="t", tag="trial", gc=False):
    example_id: str
    trial: int
    steps: list[Step]


class _LineIdentity(Struct, gc=False):
    """What tells one line from the others."""

    name: str = ""
    example_id: str = ""
    trial: int = 0


_decode_key = msgspec.json.Decoder(_LineIdentity).decode


def lines_of(trials: Iterable[Result], steps_of: Callable[[Result], list[Step]]) -> Iterator[bytes]:
    """Yield the lines for these trials, up to the first whose steps would take the record over its limit."""
    allowance = TextLimit(MAX_OF_A_RUN)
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


class StoredSteps:
    """Finds a trial's steps among such lines. It keeps only their offsets in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        """The `file` stands at the first of the lines."""
        self._offsets: dict[str | tuple[str, int], int] = {}
        offset = file.tell()
        for line in file:
            if line.startswith(b"{"):
                key = _decode_key(line.rstrip(b",\n"))
                self._offsets[key.name or (key.example_id, key.trial)] = offset
            offset += len(line)

    def read(self, trial: Result, file: IO[bytes]) -> list[Step]:
        def line(key: str | tuple[str, int]) -> bytes:
            file.seek(self._offsets[key])
            return file.readline().rstrip(b",\n")

        if (trial.id, trial.trial) not in self._offsets:
            return [Step("", answer=left_out(f"the record had no room for this case's steps ({trial.step_count:,})"))]
        steps = msgspec.json.decode(line((trial.id, trial.trial)), type=_StepsLine).steps
        return [unpacked(step, lambda name: msgspec.json.decode(line(name), type=_TextLine).text) for step in steps]


FORMAT = 4
OUR_ID = re.compile(r"ci-(\d{1,18})")
_RESULTS = b'"results":[\n'
_END = b"\n]}\n"
_AFTER_HEAD = re.compile(rb',\s*"(?:details|results)"\s*:')
_REQUIRED = {"id", "dataset_name", "created_at"}
_decode = msgspec.json.Decoder(Result).decode


def encode(
    head: Json, summary: Summary, gate: Gate, findings: RunFacts, results: Iterable[Result], steps: Iterable[bytes] = ()
) -> Iterator[bytes]:
    """Yield a record's bytes. `steps` are the lines that `record_steps.lines_of` yields."""
    yield orjson.dumps(head)[:-1] + b",\n"
    yield b'"details":%s,\n' % orjson.dumps({"summary": summary, "gate": asdict(gate), "findings": asdict(findings)})
    yield _RESULTS
    separator = b""
    for each in results:
        yield separator + _encode(each)
        separator = b",\n"
    separator = b"\n" + START
    for line in steps:
        yield separator + line
        separator = b",\n"
    yield _END


class Readable(Protocol):
    def read(self, size: int = ..., /) -> bytes: ...


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Whatever is wrong with a record, the user can do just one thing about it."""
    try:
        yield
    except OSError as error:
        raise InputError(f"can't read {name}: {error.strerror}. Check the path and its permissions.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, msgspec.DecodeError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{name} is damaged or not a run's record ({problem}). Restore or remove it.") from None


def read_head(file: Readable) -> Json:
    """The fields before the bulk of a record, without reading the bulk if it comes last."""
    data = file.read(4_096)
    head = _head_in(data) or _head_in(data := data + file.read(1 << 20)) or _parse(data + file.read())
    if missing := _REQUIRED - head.keys():
        raise KeyError(min(missing))
    head = {name: value for name, value in head.items() if name not in ("results", "details", "cases", "steps")}
    head["timestamp"] = datetime.fromisoformat(head["created_at"]).timestamp()
    head["metadata"] = dict(head.get("metadata") or {})
    head["aggregate_scores"] = older.numbers(head.get("aggregate_scores") or {})
    head.update(plain({name: str(head[name]) for name in ("id", "dataset_name")}))
    return head


def _head_in(data: bytes) -> Json | None:
    if match := _AFTER_HEAD.search(data):
        try:
            head: Json = orjson.loads(data[: match.start()] + b"}")
        except orjson.JSONDecodeError:  # the match was inside another field
            return None
        if head.keys() >= _REQUIRED | {"metadata", "aggregate_scores"} and ("format" in head) == ("verdict" in head):
            return head
    return None


def _parse(data: bytes) -> Json:
    # Python's json, as Potato writes NaN and lone surrogates, which orjson refuses.
    document = json.loads(data)
    if not isinstance(document, dict):
        raise TypeError("it is not a JSON object")
    return document


class Record:
    """A stored run. One of ours is streamed. Potato's, a baseline file, or one that was reformatted is loaded whole."""

    def __init__(self, location: str, head: Json, open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]) -> None:
        self.location = location
        self.head = head
        self.id: str = head["id"]
        self.dataset: str = head["dataset_name"]
        self.suite = str(head.get("name") or Settings.suite)
        self.metadata: Json = head["metadata"]
        self.number = int(match[1]) if (match := OUR_ID.fullmatch(self.id)) else 0
        self.size: int = head.get("example_count") or 0
        self.is_baseline_file = baseline_file.MARK in head
        self._open = open_bytes

    @classmethod
    def at(cls, path: Path) -> "Record":
        with reading(path), open(path, "rb") as file:
            baseline_file.refuse_a_conflict(path, file)
            head = read_head(file)
            file.seek(max(0, file.seek(0, 2) - 64))
            if not file.read().rstrip(b"\0 \t\r\n").endswith(b"}"):
                raise ValueError("it is cut short")
            return cls(str(path), head, lambda: open(path, "rb"))

    @property
    def verdict(self) -> str | None:
        """None for Potato's records, which don't say."""
        return self.head.get("verdict")

    @property
    def jobs(self) -> list[str]:
        """What a run is known by. Potato's has only its id."""
        return self.metadata.get("jobs") or [self.id]

    @property
    def is_sample(self) -> bool:
        return bool(self.metadata.get("sample"))

    def require_whole(self) -> None:
        """As a baseline must be."""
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
        """Whether each passed, if the run's baseline was `latest`."""
        return dict(self.metadata.get("checks_against_latest", {}))

    def scored_at_most(self, key: str) -> int:
        """How many cases have this score, as far as the head tells."""
        if "scored" in self.metadata:
            return int(self.metadata["scored"].get(key, 0))
        return self.size or len(self.table.ids)

    def is_same_run(self, other: "Record") -> bool:
        return (self.id, self.head["created_at"]) == (other.id, other.head["created_at"])

    @property
    def summary(self) -> Summary | None:
        with reading(self.location):
            stored = self._contents[0].get("summary")
            return older.complete_summary(stored) if stored else None

    @cached_property
    def gate(self) -> Gate:
        with reading(self.location):
            return Gate(**self._contents[0].get("gate", {}))

    @cached_property
    def findings(self) -> RunFacts:
        with reading(self.location):
            stored = self._contents[0].get("findings", {})
            if self.head.get("format", 0) < 3:
                stored = stored | {"named_keys": stored.get("declared_keys", {})}
            if "format" not in self.head:
                stored |= {"has_outcomes": False, "derives_passed": bool(self.metadata.get("derives_passed"))}
                stored["spending"] = {"has_shared_answers": bool(self.metadata.get("has_shared_answers"))}
            return msgspec.convert(stored | {"usage_may_include_judges": self._may_include_judges(stored)}, RunFacts)

    def _may_include_judges(self, findings: Json) -> bool:
        """Whether its `usage.*` scores may hold a judge's calls. In older formats they always may."""
        if self.is_baseline_file:
            return bool(self.head[baseline_file.MARK] < 3 or self.metadata.get("usage_may_include_judges"))
        return bool(self.head.get("format", 0) < 4 or findings.get("usage_may_include_judges"))

    @cached_property
    def table(self) -> Table:
        with reading(self.location):
            return Table.of(self.results())

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        loaded = self._contents[1]
        with reading(self.location):
            for each in self._stream(only) if loaded is None else map(copy, loaded):
                if only is None or each.id in only:
                    yield older.from_format_1(each) if self.head.get("format") == 1 else each

    def steps_of(self, trial: Result) -> list[Step]:
        """Read the steps of one trial of `results()`. A repeated case gives those of its worst trial."""
        if not trial.step_count:
            return []
        with reading(self.location):
            steps, in_memory = self._steps
            with nullcontext(in_memory) if in_memory else self._open() as file:
                return steps.read(trial, file)

    @cached_property
    def _steps(self) -> tuple[StoredSteps, IO[bytes] | None]:
        """Where the steps are, and their bytes if those can only be had whole, as from SQLite."""
        with self._open() as file:
            if self._contents[1] is not None:  # it was reformatted
                lines = io.BytesIO(b"\n".join(map(orjson.dumps, _parse(file.read()).get("steps", ()))))
            else:
                for line in file:
                    if line == START:
                        break
                if not isinstance(file, io.BytesIO):
                    return StoredSteps(file), None
                lines = io.BytesIO(file.read())
        return StoredSteps(lines), lines

    def document(self) -> Json:
        """All of it, as it was written."""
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
        starts = {_encode({"example_id": case})[:-1] for case in only or ()}
        with self._open() as file:
            for _ in range(3):
                file.readline()
            seen = 0
            for line in file:
                if line.startswith(b"{"):
                    seen += 1
                    if only is None or line[: line.find(b',"test":')] in starts:
                        yield _decode(line.rstrip(b",\n"))
                elif line == START:
                    break
        if seen != self.size:
            raise ValueError(f"it holds {seen} of its {self.size} results")

    @cached_property
    def _contents(self) -> tuple[Json, list[Result] | None]:
        """The details, and the results unless they can be streamed."""
        with reading(self.location), self._open() as file:
            self._refuse_a_newer_format()
            lines = [file.readline() for _ in range(3)]
            if lines[2] == _RESULTS:
                return orjson.loads(b"{%s}" % lines[1].rstrip(b",\n"))["details"], None
            document = _parse(b"".join(lines) + file.read())
            if self.is_baseline_file:
                results = baseline_file.decode(document)
            elif "format" in document:
                results = [_decode(orjson.dumps(each)) for each in document["results"]]
            else:
                results = list(map(older.from_potato, document["results"]))
            return document["details"] if "format" in document else {}, sorted(results, key=lambda each: each.id)
