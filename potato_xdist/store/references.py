"""This module reads the runs that a user names.

`find` looks up an id, a path or `latest`. `SideBySide` joins several records, to compare them as variants.
`read_timings` reads the file that `--potato-durations` names.
"""

import heapq
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from potato_xdist.config.gate import PASSED
from potato_xdist.errors import InputError, UsageError
from potato_xdist.model.results import Result
from potato_xdist.model.steps import Step
from potato_xdist.model.table import RunFacts, Table
from potato_xdist.store.backends import Store
from potato_xdist.store.record import Record
from potato_xdist.util.text import escape_surrogates, listing

_LONGEST_TEST = 1e9  # seconds


def find(store: Store, reference: str) -> Record:
    """Return the record that a path, an id or `latest` names. Here `latest` is the newest record, red or green."""
    if os.path.isfile(reference):
        return Record.at(Path(reference).absolute())
    records = store.records()
    for record in records:
        if reference in ("latest", record.id):
            return record
    if reference in store.damaged:
        raise store.damaged[reference]
    known = f"Its newest are {listing([record.id for record in records], 5)}" if records else "It has no records"
    raise UsageError(
        f"{reference!r} is no file, and no run in {store.folder}. {known}. Give a run's id, a record's path, or latest."
    )


class SideBySide:
    """A `SideBySide` reads like one run, whose variants are several records.

    If the records have the labels model=small and model=large, their case `test_qa[peru]` becomes the two cases
    `test_qa[peru] [model=small]` and `test_qa[peru] [model=large]`.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        self._records = dict(zip(_variant_names(records), records, strict=True))
        self.facts = _joined_facts(self._records)
        self.table = Table.of(self.results())

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        merged = heapq.merge(*map(self._results_of, self._records), key=lambda result: result.input_id or "")
        return (result for result in merged if only is None or result.id in only)

    def steps_of(self, trial: Result) -> list[Step]:
        # A trial's variant is the name of its record, and its input's id is the id that it has there.
        return self._records[str(trial.variant)].steps_of(replace(trial, id=str(trial.input_id)))

    def _results_of(self, variant: str) -> Iterator[Result]:
        for result in self._records[variant].results():
            own_id = result.id
            result.baseline = None
            for trial in (result, *result.trials):
                trial.id = f"{own_id} [{variant}]"
                trial.variant = variant
                trial.input_id = own_id
                if trial.parent:
                    trial.parent = f"{trial.parent} [{variant}]"
            yield result


def _joined_facts(records: dict[str, Record]) -> RunFacts:
    """Return the facts of one run that has these records as its variants. They are given by name."""
    joined = RunFacts(variants=list(records))
    for name, record in records.items():
        facts = record.facts
        joined.gaps += (f"{name}: {gap}" for gap in (*facts.collection_errors, *facts.gaps))
        if record.is_sample:
            joined.gaps.append(f"{name} stopped early, so it is only a sample")
        joined.has_outcomes &= facts.has_outcomes
        joined.is_adopted |= facts.is_adopted or facts.derives_passed
        joined.marked_keys |= facts.marked_keys
        joined.proved_keys |= facts.proved_keys
        if facts.named_keys is not None:
            joined.named_keys = (joined.named_keys or {}) | facts.named_keys
        joined.loops = sorted({*joined.loops, *facts.loops})
    with_passed = [record.facts for record in records.values() if record.scored_at_most(PASSED)]
    joined.derives_passed = bool(with_passed) and all(facts.derives_passed for facts in with_passed)
    return joined


def _variant_names(records: Sequence[Record]) -> list[str]:
    """Name each record by a label that tells them all apart, or else by its id, or else by its path."""
    for label in records[0].labels:
        values = [record.labels.get(label) for record in records]
        if all(values) and len(set(values)) == len(records):
            return [f"{label}={value}" for value in values]
    for names in ([record.id for record in records], [record.location for record in records]):
        if len(set(names)) == len(records):
            return [f"run={name}" for name in names]
    raise UsageError("a run is named twice. Name each once.")


def read_timings(path: Path) -> dict[str, float]:
    """Return the seconds that each test took, from a record or from pytest-split's file of durations."""
    try:
        timings = _timings_of_record(Record.at(path))
    except InputError:
        timings = _timings_of_pytest_split(path)
    if not any(timings.values()):
        raise UsageError(f"--potato-durations: {path} holds no timings. Give a record that potato-xdist wrote.")
    return timings


def _timings_of_record(record: Record) -> dict[str, float]:
    """Add up each test's trials. A replayed call counts with the time that it first took."""
    timings: dict[str, float] = defaultdict(float)
    for result in record.results():
        for trial in result.each_trial:
            timings[trial.test] += trial.duration + sum(call.seconds or 0 for call in trial.calls if call.is_reused)
    return timings


def _timings_of_pytest_split(path: Path) -> dict[str, float]:
    try:
        timings = {
            escape_surrogates(test): float(seconds) for test, seconds in dict(json.loads(path.read_bytes())).items()
        }
        if not all(0 <= seconds <= _LONGEST_TEST for seconds in timings.values()):
            raise ValueError("a time is negative or not finite")
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(
            f"--potato-durations: can't read {path} ({error}). Give a run's record, or a JSON object of "
            "seconds by test id, as pytest-split's --store-durations writes."
        ) from None
    return timings
