"""Makes a run the standard that later ones are held to: in a file to commit, or in the store."""

from pathlib import Path

from potato_xdist.codec import digest
from potato_xdist.errors import InputError, UsageError, WriteError
from potato_xdist.results import Json
from potato_xdist.store import baseline_file
from potato_xdist.store.backends import Store
from potato_xdist.store.record import Record
from potato_xdist.whole_files import whole_file


def accept(record: Record, store: Store, to: Path | None, reason: str | None) -> Path:
    """Returns the file that it wrote."""
    record.require_whole()
    if not record.table.scores:
        raise InputError(f"{record.id} has no scores. Name another run; `potato-xdist list` shows them.")
    head: Json = {name: record.head.get(name) for name in ("id", "dataset_name", "name", "created_at")}
    head["metadata"] = {"git_sha": record.metadata.get("git_sha"), "reason": reason}
    if to is None:
        to, records = _path(store, record.dataset, record.suite), store.records()
        is_here = any(record.is_same_run(each) for each in records)
        head["metadata"]["since"] = record.number if is_here else max((each.number for each in records), default=0)
    elif to.exists() and not _may_replace(to):
        raise UsageError(f"{to} exists, and is not a baseline file. Choose another path, or delete it first.")
    try:
        with whole_file(to) as file:
            file.writelines(baseline_file.encode(head, record))
    except OSError as error:
        raise WriteError(f"can't write {to}: {error.strerror}. Choose another path.") from None
    return to


def cases_in(path: Path) -> int:
    try:
        return len(set(Record.at(path).table.ids))
    except InputError:  # there is none yet, or it is to be replaced for being damaged
        return 0


def accepted(store: Store, dataset: str, suite: str) -> Record | None:
    path = _path(store, dataset, suite)
    return Record.at(path) if path.exists() else None


def _path(store: Store, dataset: str, suite: str) -> Path:
    # Each kind of storage numbers its records by itself.
    return store.folder / "accepted" / f"{store.kind}-{digest([dataset, suite])}.json"


def _may_replace(path: Path) -> bool:
    """One that a merge conflict has broken may be replaced too."""
    try:
        content = path.read_bytes()
    except OSError:
        return False
    return not content.strip() or baseline_file.MARK.encode() in content
