"""This module keeps the history of an experiment: the ids and scores of each run. scoring/history.py analyses it.

Each run has a small file of its own, so two histories can be combined by copying their files. The list of a run's
cases is in another file, which all the runs with the same cases share.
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

_MOST_LOST = 0.1  # A run that loses a larger share of a key's trials says little about the key, or about any one case.
_RECORDS_READ = 30  # So many of the newest records may stand in for runs whose files of history are missing.
_RECENT_RUNS = 10  # `Series.current` chooses its newest run among so many.


def past_run(head: Json, summary: Summary, run: RunData) -> PastRun | None:
    """Return what the history keeps of a run, or None if it is incomplete or stopped early. `head` is its record's."""
    if summary["verdict"] == "incomplete" or summary["sample"]:
        return None
    table = run.table
    metadata = head["metadata"]
    calls = summary["model_calls"]
    scores = Scores(table)
    cases = [case for case, _ in groupby(sorted(table.ids))]
    # A case is live if any of its trials wasn't wholly replayed. None stands for all the cases, and saves a large set.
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
    """Return the name that the history knows a check by. It includes the limit, as another limit is another check."""
    return check["name"] if check["kind"] == "no-regression" else f"{check['name']} {check['requirement']}"


def _figure_decided(check: CheckSummary) -> bool:
    """Tell whether the check passed or failed by its own figure, and not for a reason such as missing scores."""
    return check["is_judged"] and check["actual"] is not None and check["passed"] == check["is_met"]


def _past_key(key: KeySummary, sample: Sample, summary: Summary, run: RunData, cases: list[str]) -> PastKey:
    """Return what the history keeps of one key. `cases` are all the run's ids, sorted.

    Here a trial that raised before it was scored gets the worst score of the range. If it were left out, the key would
    seem to recover when its bad cases raise. So a case that scores 1, 1 and then raises is kept as 2/3, with 1 failed
    trial of 3.
    """
    name = key["key"]
    checks = [check for check in summary["checks"] if check["key"] == name]
    changes = summary["comparison"]["keys"] if summary["comparison"] else []
    lost = _lost_trials(sample, run)
    past = PastKey(
        mean=key["mean"],
        direction=key["direction"],
        range=_range_of(key, run.table),
        is_gated=bool(checks),
        scores=[None] * len(cases),
        is_judged=_is_judged(sample, lost, checks, run),
        baseline=next((change["before"] for change in changes if change["key"] == name), None),
    )
    by_case: Iterable[tuple[str, float]] = zip(sample.ids, map(float, sample.values), strict=True)
    if past.direction and past.range and (lost or sample.scores.is_repeated):
        worst = min(past.range) if past.direction == "higher" else max(past.range)
        trials = {case: [*sample.trials.get(case, ()), *[worst] * lost[case]] for case in cases}
        past.trials = [len(scores) for scores in trials.values()]
        past.failed_trials = [sum(map(past.fails, scores)) for scores in trials.values()]
        if lost:
            by_case = [(case, fmean(scores)) for case, scores in trials.items() if scores]
            past.mean = fmean(score for _, score in by_case)
    for case, score in by_case:
        past.scores[bisect_left(cases, case)] = score  # A dict of the places of a million cases would take 60 MB.
    return past


def _lost_trials(sample: Sample, run: RunData) -> Counter[str]:
    """Count each case's trials that failed without the score, though their test function gives it."""
    table, facts = run.table, run.facts
    faulty = {row for row in table.stopped if table.outcomes[row] in FAULTY}.difference(sample.rows)
    if not faulty:
        return Counter()
    functions = {function_of(table.tests[row]) for row in sample.rows}
    functions.update(name for name, keys in (facts.proved_keys | facts.marked_keys).items() if sample.key in keys)
    loops = set(table.parents.values())  # These need no score, as their subcases have them.
    return Counter(
        table.ids[row]
        for row in faulty
        if function_of(table.tests[row]) in functions
        and table.ids[row] not in loops
        and sample.key not in table.not_applicable.get(row, ())
    )


def _is_judged(sample: Sample, lost: Counter[str], checks: list[CheckSummary], run: RunData) -> bool:
    """Tell whether the run says anything about the key. One with an outage doesn't.

    Of 100 cases, 11 that raise are an outage, unless the gate allowed for them, and 10 aren't. Nor is one case that
    raises, even in a run of 3.
    """
    table = run.table
    of_whole_key = [check for check in checks if not check["tag"]]
    if of_whole_key and not any(check["is_judged"] for check in of_whole_key):
        return False
    trials = len(sample.rows) + lost.total()
    # After an error these keys aren't missing: `passed` is 0, and the usage is that of a part of the case.
    if sample.key in USAGE_KEYS or (sample.key == PASSED and run.facts.derives_passed):
        lost = lost + Counter(table.ids[row] for row in sample.rows if table.outcomes[row] in ("errored", "crashed"))
    elif of_whole_key and all(check["passed"] for check in of_whole_key):
        return True  # The gate allows what was lost.
    return len(lost) <= 1 or lost.total() <= _MOST_LOST * trials


def _range_of(key: KeySummary, table: Table) -> Range | None:
    """Return the key's range as it was logged, or else 0 to 1 if its scores look like marks on that scale."""
    ends = [end for logged in table.ranges.get(key["key"], ()) if logged for end in logged]
    if ends:
        return min(ends), max(ends)
    bars = key["histogram"]
    return (0.0, 1.0) if (bars["low"], bars["high"]) == (0, 1) and key["key"] not in USAGE_KEYS else None


class _RunFile(Struct):
    """A `_RunFile` is the file that the history has for one run. Its fields are a format."""

    version: Literal["1", "2"] = field(name="potato_xdist_history")
    dataset: str  # the experiment
    suite: str
    cases: str  # the name of the file that lists them
    run: PastRun


class Series:
    """A `Series` is the stored history of one experiment and suite."""

    def __init__(self, store: Store, experiment: str, suite: str) -> None:
        self.experiment, self.suite = experiment, suite
        self.damaged: list[Path] = []  # the files that could not be read
        self._store = store
        self._folder = store.folder / "history" / digest([experiment, suite])
        self._cases = cache(self._read_cases)
        self.is_ancestor = cache(partial(git.is_ancestor, Path.cwd()))

    @classmethod
    def all_in(cls, store: Store) -> list["Series"]:
        """Return a series for each experiment and suite that the store has a record or a history of."""
        names = {(record.experiment, record.suite) for record in store.records()}
        for folder in (store.folder / "history").glob("*/"):
            # The folder's name is a digest, so we read the names from its newest file that isn't damaged.
            for path in sorted(folder.glob("run-*.json"), reverse=True):
                if stored := _read_run_file(path):
                    names.add((stored.dataset, stored.suite))
                    break
        return [cls(store, experiment, suite) for experiment, suite in sorted(names)]

    def add(self, run: PastRun) -> None:
        """Write the run's file, and its list of cases if that is absent or damaged. This may raise OSError."""
        cases_path = self._folder / _cases_file_name(run.cases)
        cases_json = msgspec.json.encode(run.cases)
        if not cases_path.exists() or cases_path.read_bytes() != cases_json:
            with whole_file(cases_path) as file:
                file.write(cases_json)
        stored = _RunFile("2", self.experiment, self.suite, cases=cases_path.name, run=replace(run, cases=[]))
        with whole_file(self._folder / _file_name(run.created_at)) as file:
            file.write(msgspec.json.encode(stored))

    def leading_to(self, run: PastRun, any_gate: bool = False) -> list[PastRun]:
        """Return the earlier runs that are comparable with this one, oldest first, and then the run itself.

        Gated runs are kept apart from the others, unless `any_gate` is set.
        """
        return comparable(run, self._runs(run.commit, before=_file_name(run.created_at)), any_gate)

    def up_to(self, run: PastRun) -> History:
        """Analyse the history that ends with this run. The run is kept even if it only replayed the one before."""
        runs = without_repeats(self.leading_to(run))
        return analyse(runs if runs[-1] is run else [*runs, run])

    def current(self) -> History | None:
        """Analyse the history up to the newest run that doesn't look like debugging. Return None if there is no run.

        Of the last ten runs, that is the newest with over half as many cases as the largest. If any of them is gated,
        only those count. So after a gated run of 200 cases, a run of 3 with -k changes nothing. The ten are runs of
        the checked-out commit and its ancestors, if there are any.
        """
        recent = list(islice(self._runs(git.head(Path.cwd())), _RECENT_RUNS))
        if not recent:
            recent = list(islice(self._runs(), _RECENT_RUNS))
        recent = [run for run in recent if run.is_gated] or recent
        largest = max((len(run.cases) for run in recent), default=0)
        newest = next((run for run in recent if 2 * len(run.cases) > largest), None)
        return analyse(without_repeats(self.leading_to(newest))) if newest else None

    def _runs(self, commit: str = "", before: str | None = None) -> Iterator[PastRun]:
        """Yield the runs, newest first. Each is read only when it is reached.

        A run is left out if git proves that it is of no ancestor of `commit`. If `before` is the name of a run's file,
        only the runs before that one are yielded.
        """
        files = {path.name: path for path in self._folder.glob("run-*.json")}
        own_records = (
            record
            for record in self._store.records()
            if (record.experiment, record.suite) == (self.experiment, self.suite)
        )
        records = {_file_name(record.head["created_at"]): record for record in islice(own_records, _RECORDS_READ)}
        for name in sorted({*files, *records}, reverse=True):
            if before is not None and name >= before:
                continue
            run = self._of_file(files[name]) if name in files else None
            if not run and name in records:
                run = _past_run_of(records[name])
            if run and self.is_ancestor(run.commit, commit) is not False:
                yield run

    def _of_file(self, path: Path) -> PastRun | None:
        """Return the run in this file, with its cases. Return None if either file is damaged, and note which."""
        if stored := _read_run_file(path):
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
        """Return a list of cases, or None if it is damaged or absent. The next run of those cases writes it again."""
        path = self._folder / name
        with suppress(OSError, ValueError, msgspec.DecodeError):
            cases = msgspec.json.decode(path.read_bytes(), type=list[str])
            if name == _cases_file_name(cases):
                return cases
        if os.path.exists(path):
            self.damaged.append(path)
        return None


def _fits_its_cases(run: PastRun) -> bool:
    """Tell whether the run's lists have the lengths, and its places the range, that its number of cases demands."""
    size = len(run.cases)
    for key in run.keys.values():
        if len(key.scores) != size or len(key.trials) not in (0, size) or len(key.failed_trials) != len(key.trials):
            return False
    return all(0 <= place < size for place in (*run.replayed, *run.retried))


def _read_run_file(path: Path) -> _RunFile | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_RunFile)
    except (OSError, msgspec.DecodeError):
        return None


def _past_run_of(record: Record) -> PastRun | None:
    """Reduce a record to a run of the history. Return None if it is damaged or, like Potato's, has no summary."""
    with suppress(InputError):
        if summary := record.summary:
            return past_run(record.head, summary, record)
    return None


def _file_name(created_at: str) -> str:
    """Return the name of a run's file. Names sort by time, and have microseconds so that two runs hardly share one."""
    return f"run-{datetime.fromisoformat(created_at).astimezone(UTC):%Y%m%dT%H%M%S%f}.json"


def _cases_file_name(cases: list[str]) -> str:
    return f"cases-{digest(cases)}.json"
