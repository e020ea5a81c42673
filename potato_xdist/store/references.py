"""Finds the record that an id, a path or `latest` names."""

import os
from pathlib import Path

from potato_xdist.errors import UsageError
from potato_xdist.store.backends import Store
from potato_xdist.store.record import Record
from potato_xdist.util.text import listing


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
