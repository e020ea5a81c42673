"""Finds the record that an id, a path or `latest` names."""

import os
from collections.abc import Callable
from pathlib import Path

from potato_xdist.errors import InputError, UsageError
from potato_xdist.scoring.comparison import Baseline
from potato_xdist.store.backends import Store
from potato_xdist.store.record import Record
from potato_xdist.text import listing


def find(store: Store, reference: str) -> Record:
    """Here `latest` is the newest record, red or green."""
    if os.path.isfile(reference):
        return Record.at(Path(reference).absolute())
    records = store.records()
    for record in records:
        if reference in ("latest", record.id):
            return record
    for problem in store.damaged:
        if f"{reference}.json " in problem or f"({reference})" in problem:
            raise InputError(problem)
    known = f"Its newest are {listing([record.id for record in records], 5)}" if records else "It has no records"
    raise UsageError(
        f"{reference!r} is no file, and no experiment in {store.folder}. {known}. "
        "Give an experiment's id, a record's path, or latest."
    )


def find_baseline(store: Store, reference: str, dataset: str | None, is_judged: Callable[[Record], bool]) -> Baseline:
    """Here `latest` is the dataset's newest green record that is not of the run being judged."""
    if reference != "latest":
        record = find(store, reference)
        if record.verdict == "incomplete":
            raise InputError(f"the baseline {record.id} is of an incomplete run. Choose a complete one.")
        return Baseline(record.id, record)
    if not dataset:
        raise UsageError("the baseline 'latest' is looked up by dataset: add --potato-experiment=DATASET.")
    records = [record for record in store.records() if record.head["dataset_name"] == dataset and not is_judged(record)]
    for record in records:
        if record.verdict == "passed":
            return Baseline(record.id, record, f"passed over: {store.damaged[0]}" if store.damaged else None)
    if records and not any(record.verdict for record in records):
        note = f"Potato wrote {records[0].id}, and doesn't record whether a run was complete or green"
        return Baseline(records[0].id, records[0], note)
    raise UsageError(
        f"no baseline: {store.folder} has no complete, green record of the dataset {dataset!r}. "
        "Record one with a run that has no baseline, or name a record by its id or path."
    )
