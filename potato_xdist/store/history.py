"""Keeps each run's ids and scores in a small file of its own, so that histories combine by copying."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from potato_xdist.errors import InputError
from potato_xdist.model.codec import digest
from potato_xdist.model.history import History, PastRun
from potato_xdist.provenance import git
from potato_xdist.scoring.history import analyse, comparable, without_repeats
from potato_xdist.store.backends import Store
from potato_xdist.store.past_runs import past_run
from potato_xdist.store.record import Record
from potato_xdist.util.whole_files import whole_file

_RECORDS_READ = 30  # the newest, of those that have no file of history
_RECENT_RUNS = 10


class _RunFile(Struct):
    version: Literal["1", "2"] = field(name="potato_xdist_history")
    dataset: str
    suite: str
    cases: str  # the name of the file that lists them
    run: PastRun


class Series:
    """The history of one experiment and suite."""

    def __init__(self, store: Store, dataset: str, suite: str) -> None:
        self.dataset, self.suite = dataset, suite
        self.damaged: list[Path] = []  # the files that were passed over
        self._store = store
        self._folder = store.folder / "history" / digest([dataset, suite])
        self._cases = cache(self._read_cases)
        self.is_ancestor = cache(partial(git.is_ancestor, Path.cwd()))

    @classmethod
    def all_in(cls, store: Store) -> list["Series"]:
        names = {(record.dataset, record.suite) for record in store.records()}
        for folder in (store.folder / "history").glob("*/"):
            if newest := next(filter(None, map(_read, sorted(folder.glob("run-*.json"), reverse=True))), None):
                names.add((newest.dataset, newest.suite))
        return [cls(store, *each) for each in sorted(names)]

    def add(self, run: PastRun) -> None:
        """Write the run's file, and its list of cases if that is absent or damaged. Raises OSError."""
        cases, listed = self._folder / f"cases-{digest(run.cases)}.json", msgspec.json.encode(run.cases)
        if not cases.exists() or cases.read_bytes() != listed:
            with whole_file(cases) as file:
                file.write(listed)
        stored = _RunFile("2", self.dataset, self.suite, cases.name, replace(run, cases=[]))
        with whole_file(self._folder / _file_name(run.created_at)) as file:
            file.write(msgspec.json.encode(stored))

    def leading_to(self, run: PastRun, any_gate: bool = False) -> list[PastRun]:
        """Return the runs that are comparable with this one, oldest first, and then itself."""
        return comparable(run, self._runs(run.commit, before=_file_name(run.created_at)), any_gate)

    def up_to(self, run: PastRun) -> History:
        runs = without_repeats(self.leading_to(run))
        return analyse(runs if runs[-1] is run else [*runs, run])

    def current(self) -> History | None:
        """Up to the newest run that is no debug run: one that is gated if any is, and not small for its time.

        It is a run of the checked-out commit or of an ancestor, if there is one.
        """
        recent = list(islice(self._runs(git.head(Path.cwd())), _RECENT_RUNS)) or list(
            islice(self._runs(), _RECENT_RUNS)
        )
        recent = [run for run in recent if run.is_gated] or recent
        largest = max((len(run.cases) for run in recent), default=0)
        newest = next((run for run in recent if 2 * len(run.cases) > largest), None)
        return analyse(without_repeats(self.leading_to(newest))) if newest else None

    def _runs(self, commit: str = "", before: str | None = None) -> Iterator[PastRun]:
        """Newest first, less those that git proves to be no ancestors of `commit`. Each is read when it is reached."""
        files = {path.name: path for path in self._folder.glob("run-*.json")}
        own = (each for each in self._store.records() if (each.dataset, each.suite) == (self.dataset, self.suite))
        records = {_file_name(record.head["created_at"]): record for record in islice(own, _RECORDS_READ)}
        for name in sorted({*files, *records}, reverse=True):
            if before is None or name < before:
                run = self._of_file(files[name]) if name in files else None
                if not run and name in records:
                    run = _of_record(records[name])
                if run and self.is_ancestor(run.commit, commit) is not False:
                    yield run

    def _of_file(self, path: Path) -> PastRun | None:
        if stored := _read(path):
            cases = self._cases(Path(stored.cases).name)
            if cases is None:
                return None
            run = replace(stored.run, cases=cases)
            if _fits_its_cases(run):
                return run
        if path not in self.damaged:
            self.damaged.append(path)
        return None

    def _read_cases(self, name: str) -> list[str] | None:
        """Return None if the list is damaged or absent. The next run of the same cases writes it again."""
        path = self._folder / name
        with suppress(OSError, ValueError, msgspec.DecodeError):
            cases = msgspec.json.decode(path.read_bytes(), type=list[str])
            if name == f"cases-{digest(cases)}.json":
                return cases
        if os.path.exists(path):
            self.damaged.append(path)
        return None


def _fits_its_cases(run: PastRun) -> bool:
    size = len(run.cases)
    return all(0 <= place < size for place in (*run.replayed, *run.retried)) and all(
        len(key.scores) == size and len(key.trials) == len(key.failed_trials) in (0, size) for key in run.keys.values()
    )


def _read(path: Path) -> _RunFile | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_RunFile)
    except (OSError, msgspec.DecodeError):
        return None


def _of_record(record: Record) -> PastRun | None:
    """Potato's records have no summary, and so no part in a history."""
    with suppress(InputError):
        if summary := record.summary:
            return past_run(record.head, summary, record)
    return None


def _file_name(created_at: str) -> str:
    """Names sort by time. To the microsecond, two runs hardly share one."""
    return f"run-{datetime.fromisoformat(created_at).astimezone(UTC):%Y%m%dT%H%M%S%f}.json"
