"""Reduces a run to what its history keeps of it.

Keeps each run's ids and scores in a small file of its own, so that histories combine by copying.
"""

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from itertools import groupby, islice
from pathlib import Path
from statistics import fmean
from typing import Literal

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from potato_xdist.config.gate import PASSED, USAGE_KEYS
from potato_xdist.errors import InputError
from potato_xdist.model.codec import Range, digest
from potato_xdist.model.results import FAULTY, Json, function_of
from potato_xdist.model.summary import CheckSummary, KeySummary, Summary
from potato_xdist.model.table import RunData, Table
from potato_xdist.provenance import git
from potato_xdist.scoring.history import History, PastKey, PastRun, analyse, comparable, without_repeats
from potato_xdist.scoring.scores.samples import Sample, Scores
from potato_xdist.store.backends import Store
from potato_xdist.store.record import Record
from potato_xdist.util.files import whole_file

_MOST_LOST = 0.1  # of a key's trials. A run that loses more says little about the key, or about any one case.


def past_run(head: Json, summary: Summary, run: RunData) -> PastRun | None:
    """Return None for a run that is incomplete, or only a sample."""
    if summary["verdict"] == "incomplete" or summary["sample"]:
        return None
    table, metadata, calls = run.table, head["metadata"], summary["model_calls"]
    scores, cases = Scores(table), [case for case, _ in groupby(sorted(table.ids))]
    live = {case for row, case in enumerate(table.ids) if row not in table.replayed} if table.replayed else None
    retried = {case for case, test in zip(table.ids, table.tests, strict=True) if test in table.retried}
    return PastRun(
        id=head["id"],
        created_at=head["created_at"],
        commit=str(metadata.get("git_sha") or ""),
        verdict=summary["verdict"],
        is_gated=summary["enforced"],
        keys={key["key"]: _past_key(key, scores.sample(key["key"]), summary, run, cases) for key in summary["keys"]},
        jobs=list(metadata.get("jobs") or ()),
        cases=cases,
        code=str(metadata.get("code_digest") or ""),
        settings=str(metadata.get("settings_digest") or ""),
        knows_checkout=bool(metadata.get("knows_checkout")),
        is_edited=bool(metadata.get("has_uncommitted_changes")),
        has_replays=bool(calls and calls["reused"]["calls"]),
        checks={check_name(check): check["passed"] for check in summary["checks"] if _figure_decided(check)},
        replayed=[] if live is None else [place for place, case in enumerate(cases) if case not in live],
        retried=sorted(bisect_left(cases, case) for case in retried),
    )


def check_name(check: CheckSummary) -> str:
    """Return the check with its bound, as one with another bound is another check."""
    return check["name"] if check["kind"] == "no-regression" else f"{check['name']} {check['requirement']}"


def _figure_decided(check: CheckSummary) -> bool:
    return check["is_judged"] and check["actual"] is not None and check["passed"] == check["is_met"]


def _past_key(key: KeySummary, sample: Sample, summary: Summary, run: RunData, cases: list[str]) -> PastKey:
    name, table = key["key"], run.table
    checks = [check for check in summary["checks"] if check["key"] == name]
    past = PastKey(key["mean"], key["direction"], _range(key, table), bool(checks), [None] * len(cases))
    changes = summary["comparison"]["keys"] if summary["comparison"] else []
    past.baseline = next((change["before"] for change in changes if change["key"] == name), None)

    lost = _lost_trials(sample, run)
    past.is_judged = _is_judged(sample, lost, checks, run)
    by_case: Iterable[tuple[str, float]] = zip(sample.ids, map(float, sample.values), strict=True)
    if past.direction and past.range and (lost or sample.scores.is_repeated):
        # An error is a failed trial. If it were left out, the key would seem to recover when its bad cases raise.
        worst = min(past.range) if past.direction == "higher" else max(past.range)
        trials = {case: [*sample.trials.get(case, ()), *[worst] * lost[case]] for case in cases}
        past.trials = [len(own) for own in trials.values()]
        past.failed_trials = [sum(map(past.fails, own)) for own in trials.values()]
        if lost:
            by_case = [(case, fmean(own)) for case, own in trials.items() if own]
            past.mean = fmean(score for _, score in by_case)
    for case, score in by_case:
        past.scores[bisect_left(cases, case)] = score  # a dict of a million cases would take 60 MB
    return past


def _lost_trials(sample: Sample, run: RunData) -> Counter[str]:
    """Count each case's trials that failed without the score, though their test function gives it."""
    table, findings = run.table, run.findings
    faulty = {row for row in table.stopped if table.outcomes[row] in FAULTY}.difference(sample.rows)
    if not faulty:
        return Counter()
    functions = {function_of(table.tests[row]) for row in sample.rows}
    functions.update(name for name, keys in (findings.proved_keys | findings.marked_keys).items() if sample.key in keys)
    loops = set(table.parents.values())  # whose subcases have the scores
    return Counter(
        table.ids[row]
        for row in faulty
        if function_of(table.tests[row]) in functions
        and table.ids[row] not in loops
        and sample.key not in table.not_applicable.get(row, ())
    )


def _is_judged(sample: Sample, lost: Counter[str], checks: list[CheckSummary], run: RunData) -> bool:
    """Return whether the run says anything about the key. An outage doesn't, but one case that raises is no outage."""
    table, whole = run.table, [check for check in checks if not check["tag"]]
    if whole and not any(check["is_judged"] for check in whole):
        return False
    trials = len(sample.rows) + lost.total()
    # After an error these keys aren't missing: `passed` is 0, and the usage is that of a part of the case.
    if sample.key in USAGE_KEYS or (sample.key == PASSED and run.findings.derives_passed):
        lost = lost + Counter(table.ids[row] for row in sample.rows if table.outcomes[row] in ("errored", "crashed"))
    elif whole and all(check["passed"] for check in whole):
        return True  # the gate allows what was lost
    return len(lost) <= 1 or lost.total() <= _MOST_LOST * trials


def _range(key: KeySummary, table: Table) -> Range | None:
    """As it was logged, or else 0 to 1 if the scores look like marks on that scale."""
    ends = [end for logged in table.ranges.get(key["key"], ()) if logged for end in logged]
    if ends:
        return min(ends), max(ends)
    bars = key["histogram"]
    return (0.0, 1.0) if (bars["low"], bars["high"]) == (0, 1) and key["key"] not in USAGE_KEYS else None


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
