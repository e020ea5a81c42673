"""The record's format: one JSON object, laid out so that its head and each result can be read alone."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import IO, Any, Protocol

import orjson

from potato_xdist.codec import as_score, digest, plain
from potato_xdist.errors import InputError
from potato_xdist.results import LOGGED, Findings, Identity, Json, Table, feedback, result
from potato_xdist.scoring.summary import Summary
from potato_xdist.settings import Gate

FORMAT = 1
_RESULTS = b'"results":[\n'
_END = b"\n]}\n"
_AFTER_HEAD = re.compile(rb',\s*"(?:details|results)"\s*:')
_REQUIRED = {"id", "dataset_name", "created_at"}


def encode(head: Json, summary: Summary, gate: Gate, findings: Findings, results: Iterable[Json]) -> Iterator[bytes]:
    yield orjson.dumps(head)[:-1] + b",\n"
    yield b'"details":%s,\n' % orjson.dumps({"summary": summary, "gate": asdict(gate), "findings": asdict(findings)})
    yield _RESULTS
    separator = b""
    for each in results:
        yield separator + orjson.dumps(each)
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
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(f"{name} is damaged or not an experiment record ({problem}). Restore or remove it.") from None


def read_head(file: Readable) -> Json:
    """The fields before the bulk of a record, without reading the bulk if it comes last."""
    data = file.read(4_096)
    head = _head_in(data) or _head_in(data := data + file.read(1 << 20)) or _parse(data + file.read())
    if missing := _REQUIRED - head.keys():
        raise KeyError(min(missing))
    head.pop("results", None)
    head["timestamp"] = datetime.fromisoformat(head["created_at"]).timestamp()
    head["metadata"] = dict(head.get("metadata") or {})
    head["aggregate_scores"] = _numbers(head.get("aggregate_scores") or {})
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


def _numbers(scores: Json) -> dict[str, float]:
    """Potato writes null or NaN for a case that it could not score."""
    return {plain(key): as_score(key, score) for key, score in scores.items() if score is not None and score == score}


class Record:
    """A stored run: one of ours, streamed, or one that Potato wrote or a tool reformatted, loaded whole."""

    def __init__(self, location: str, head: Json, open_bytes: Callable[[], AbstractContextManager[IO[bytes]]]) -> None:
        self.location = location
        self.head = head
        self.id: str = head["id"]
        self._open = open_bytes

    @classmethod
    def at(cls, path: Path) -> "Record":
        with reading(path), open(path, "rb") as file:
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
    def summary(self) -> Summary | None:
        with reading(self.location):
            stored: Summary | None = self._contents[0].get("summary")
            if stored and (missing := Summary.__required_keys__ - stored.keys()):
                raise KeyError(min(missing))
            return stored

    @cached_property
    def gate(self) -> Gate:
        with reading(self.location):
            return Gate(**self._contents[0].get("gate", {}))

    @cached_property
    def findings(self) -> Findings:
        with reading(self.location):
            return Findings(**self._contents[0].get("findings", {}))

    @property
    def table(self) -> Table:
        return self._index[0]

    @property
    def input_digests(self) -> dict[str, str]:
        return self._index[1]

    def results(self, only: Collection[str] | None = None) -> Iterator[Json]:
        loaded = self._contents[1]
        with reading(self.location):
            for each in self._stream(only) if loaded is None else map(dict, loaded):
                if only is None or each["example_id"] in only:
                    yield each

    def _stream(self, only: Collection[str] | None) -> Iterator[Json]:
        starts = tuple(orjson.dumps({"example_id": case})[:-1] for case in only or ())
        with self._open() as file:
            for _ in range(3):
                file.readline()
            seen = 0
            for line in file:
                if line.startswith(b"{"):
                    seen += 1
                    if only is None or line.startswith(starts):
                        yield orjson.loads(line.rstrip(b",\n"))
        if seen != self.head["example_count"]:
            raise ValueError(f"it holds {seen} of its {self.head['example_count']} results")

    @cached_property
    def _contents(self) -> tuple[Json, list[Json] | None]:
        """The details, and the results unless they can be streamed."""
        with reading(self.location), self._open() as file:
            if self.head.get("format", FORMAT) > FORMAT:
                raise InputError(
                    f"{self.location} has record format {self.head['format']}, newer than {FORMAT}. "
                    "Upgrade potato-xdist."
                )
            lines = [file.readline() for _ in range(3)]
            if lines[2] == _RESULTS:
                return orjson.loads(b"{%s}" % lines[1].rstrip(b",\n"))["details"], None
            document = _parse(b"".join(lines) + file.read())
            if "format" in document:
                return document["details"], sorted(document["results"], key=lambda each: each["example_id"])
            return {}, sorted(map(_from_potato, document["results"]), key=lambda each: each["example_id"])

    @cached_property
    def _index(self) -> tuple[Table, dict[str, str]]:
        table, digests = Table(), {}
        with reading(self.location):
            for each in self.results():
                for trial in each["trials"] or [each]:
                    table.add(trial)
                if each["inputs"] is not None:
                    digests[each["example_id"]] = digest(each["inputs"])
        return table, digests


def _from_potato(theirs: Json) -> Json:
    case = plain(str(theirs["example_id"]))
    comments: dict[str, Any] = {each.get("key"): each.get("comment") for each in theirs.get("results") or ()}
    logged = [feedback(key, score, plain(comments.get(key))) for key, score in _numbers(theirs["scores"]).items()]
    values = {name: plain(theirs.get(name)) for name in LOGGED}
    return {**result(Identity(case, case), "passed", logged), **values, "trials": []}
