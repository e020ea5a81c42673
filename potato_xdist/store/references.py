"""Finds the record that an id, a path or `latest` names.

Several records as one run, of which they are the variants.

Reads --potato-durations: seconds by test, from a run's record or from pytest-split's file.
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


def find(store: Store, reference: str) -> Record:
    """Here `latest` is the newest record, red or green."""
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
    def __init__(self, records: Sequence[Record]) -> None:
        self._records = dict(zip(_names(records), records, strict=True))
        self.findings = findings = RunFacts(variants=list(self._records))
        for name, record in self._records.items():
            own = record.findings
            findings.gaps += (f"{name}: {gap}" for gap in (*own.collection_errors, *own.gaps))
            if record.is_sample:
                findings.gaps.append(f"{name} stopped early, so it is only a sample")
            findings.has_outcomes &= own.has_outcomes
            findings.is_adopted |= own.is_adopted or own.derives_passed
            findings.marked_keys |= own.marked_keys
            findings.proved_keys |= own.proved_keys
            if own.named_keys is not None:
                findings.named_keys = (findings.named_keys or {}) | own.named_keys
            findings.loops = sorted({*findings.loops, *own.loops})
        has_passed = [each.findings for each in records if each.scored_at_most(PASSED)]
        findings.derives_passed = bool(has_passed) and all(each.derives_passed for each in has_passed)
        self.table = Table.of(self.results())

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        merged = heapq.merge(*map(self._results_of, self._records), key=lambda result: result.input_id or "")
        return (result for result in merged if only is None or result.id in only)

    def steps_of(self, trial: Result) -> list[Step]:
        """A trial's variant is the name of its record, and its input's id is the id that it has there."""
        return self._records[str(trial.variant)].steps_of(replace(trial, id=str(trial.input_id)))

    def _results_of(self, name: str) -> Iterator[Result]:
        for result in self._records[name].results():
            result.baseline, shared = None, result.id
            for each in (result, *result.trials):
                each.id, each.variant, each.input_id = f"{shared} [{name}]", name, shared
                each.parent = each.parent and f"{each.parent} [{name}]"
            yield result


def _names(records: Sequence[Record]) -> list[str]:
    """By a label that tells them all apart, or else by id, or else by path."""
    for label in records[0].labels:
        values = [each.labels.get(label) for each in records]
        if all(values) and len(set(values)) == len(records):
            return [f"{label}={value}" for value in values]
    for names in ([each.id for each in records], [each.location for each in records]):
        if len(set(names)) == len(records):
            return [f"run={name}" for name in names]
    raise UsageError("a run is named twice. Name each once.")


_LONGEST = 1e9  # seconds


def read_timings(path: Path) -> dict[str, float]:
    try:
        timings = _of_record(Record.at(path))
    except InputError:
        timings = _of_pytest_split(path)
    if not any(timings.values()):
        raise UsageError(f"--potato-durations: {path} holds no timings. Give a record that potato-xdist wrote.")
    return timings


def _of_record(record: Record) -> dict[str, float]:
    timings: dict[str, float] = defaultdict(float)
    for result in record.results():
        for trial in result.each_trial:
            timings[trial.test] += trial.duration + sum(call.seconds or 0 for call in trial.calls if call.is_reused)
    return timings


def _of_pytest_split(path: Path) -> dict[str, float]:
    try:
        timings = {
            escape_surrogates(test): float(seconds) for test, seconds in dict(json.loads(path.read_bytes())).items()
        }
        if not all(0 <= seconds <= _LONGEST for seconds in timings.values()):
            raise ValueError("a time is negative or not finite")
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(
            f"--potato-durations: can't read {path} ({error}). Give a run's record, or a JSON object of "
            "seconds by test id, as pytest-split's --store-durations writes."
        ) from None
    return timings
