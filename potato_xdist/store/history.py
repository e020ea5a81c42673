"""Keeps each run's ids and scores in a small file of its own, so that histories combine by copying."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import groupby, islice
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.errors import InputError
from potato_xdist.model.codec import digest
from potato_xdist.model.history import History, PastKey, PastRun
from potato_xdist.model.ranges import Range
from potato_xdist.model.results import Json
from potato_xdist.model.summary import KeySummary, Summary
from potato_xdist.model.table import Table
from potato_xdist.scoring.history import analyse, comparable
from potato_xdist.scoring.scores.samples import Scores
from potato_xdist.store.backends import Store
from potato_xdist.store.record import Record
from potato_xdist.util.whole_files import whole_file

_RECORDS_READ = 30  # the newest, of those that have no file of history
_RECENT_RUNS = 10


class _RunFile(Struct, tag="1", tag_field="potato_xdist_history"):
    dataset: str
    suite: str
    cases: str  # the name of the file that lists them
    run: PastRun


def past_run(head: Json, summary: Summary, table: Table) -> PastRun | None:
    """None for a run that is incomplete, or only a sample."""
    if summary["verdict"] == "incomplete" or summary["sample"]:
        return None
    scores, cases = Scores(table), [case for case, _ in groupby(sorted(table.ids))]
    gated = {check["key"] for check in summary["checks"]}
    keys = {}
    for key in summary["keys"]:
        sample = scores.sample(key["key"])
        own: list[float | None] = [None] * len(cases)
        for case, score in zip(sample.ids, map(float, sample.values), strict=True):
            own[bisect_left(cases, case)] = score  # a dict of a million cases would take 60 MB
        keys[key["key"]] = PastKey(key["mean"], key["direction"], _range(key, table), key["key"] in gated, own)
    commit = str(head["metadata"].get("git_sha") or "")
    jobs = list(head["metadata"].get("jobs") or ())
    return PastRun(head["id"], head["created_at"], commit, summary["verdict"], summary["enforced"], keys, jobs, cases)


def _range(key: KeySummary, table: Table) -> Range | None:
    """As it was logged, or else 0 to 1 if the scores look like marks on that scale."""
    ends = [end for logged in table.ranges.get(key["key"], ()) if logged for end in logged]
    if ends:
        return min(ends), max(ends)
    bars = key["histogram"]
    return (0.0, 1.0) if (bars["low"], bars["high"]) == (0, 1) and key["key"] not in USAGE_KEYS else None


class Series:
    """The history of one experiment and suite."""

    def __init__(self, store: Store, dataset: str, suite: str) -> None:
        self.dataset, self.suite = dataset, suite
        self.damaged: list[Path] = []  # the files that were passed over
        self._store = store
        self._folder = store.folder / "history" / digest([dataset, suite])
        self._cases = cache(self._read_cases)

    @classmethod
    def all_in(cls, store: Store) -> list["Series"]:
        names = {(record.dataset, record.suite) for record in store.records()}
        for folder in (store.folder / "history").glob("*/"):
            if newest := next(filter(None, map(_read, sorted(folder.glob("run-*.json"), reverse=True))), None):
                names.add((newest.dataset, newest.suite))
        return [cls(store, *each) for each in sorted(names)]

    def add(self, run: PastRun) -> None:
        """Raises OSError."""
        cases = self._folder / f"cases-{digest(run.cases)}.json"
        if not cases.exists():
            with whole_file(cases) as file:
                file.write(msgspec.json.encode(run.cases))
        with whole_file(self._folder / _file_name(run.created_at)) as file:
            file.write(msgspec.json.encode(_RunFile(self.dataset, self.suite, cases.name, replace(run, cases=[]))))

    def up_to(self, run: PastRun) -> History:
        return analyse(comparable(run, self._runs(before=_file_name(run.created_at))))

    def current(self) -> History | None:
        """Up to the newest run that is no debug run: one that is gated if any is, and not small for its time."""
        recent = list(islice(self._runs(), _RECENT_RUNS))
        recent = [run for run in recent if run.is_gated] or recent
        largest = max((len(run.cases) for run in recent), default=0)
        return next((self.up_to(run) for run in recent if 2 * len(run.cases) > largest), None)

    def _runs(self, before: str | None = None) -> Iterator[PastRun]:
        """Newest first. Each is read only when it is reached."""
        sources: dict[str, Path | Record] = {path.name: path for path in self._folder.glob("run-*.json")}
        records = (each for each in self._store.records() if (each.dataset, each.suite) == (self.dataset, self.suite))
        for record in islice(records, _RECORDS_READ):
            sources.setdefault(_file_name(record.head["created_at"]), record)
        for name in sorted(sources, reverse=True):
            if before is None or name < before:
                source = sources[name]
                if run := self._of_file(source) if isinstance(source, Path) else _of_record(source):
                    yield run

    def _of_file(self, path: Path) -> PastRun | None:
        with suppress(OSError, msgspec.DecodeError):
            if stored := _read(path):
                run = replace(stored.run, cases=self._cases(Path(stored.cases).name))
                if all(len(key.scores) == len(run.cases) for key in run.keys.values()):
                    return run
        if path not in self.damaged:
            self.damaged.append(path)
        return None

    def _read_cases(self, name: str) -> list[str]:
        return msgspec.json.decode((self._folder / name).read_bytes(), type=list[str])


def _read(path: Path) -> _RunFile | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_RunFile)
    except (OSError, msgspec.DecodeError):
        return None


def _of_record(record: Record) -> PastRun | None:
    """Potato's records have no summary, and so no part in a history."""
    with suppress(InputError):
        if summary := record.summary:
            return past_run(record.head, summary, record.table)
    return None


def _file_name(created_at: str) -> str:
    """Names sort by time. To the microsecond, two runs hardly share one."""
    return f"run-{datetime.fromisoformat(created_at).astimezone(UTC):%Y%m%dT%H%M%S%f}.json"
