"""This module lists and adds records, in a folder of JSON files or in an SQLite table."""

import io
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import IO

from potato_xdist.errors import InputError, WriteError
from potato_xdist.model.results import Json
from potato_xdist.store.record import OUR_ID, Record, read_head, reading
from potato_xdist.util.files import make_private_folder, whole_file

_LOCK_SECONDS = 600


class Store(ABC):
    """A `Store` holds records under the ids ci-0001, ci-0002 and so on. Several processes may add to it at once."""

    kind: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: dict[str, InputError] = {}  # the records that the last listing left out, by id

    def records(self) -> list[Record]:
        """Return the records that can be read, newest first. Only their heads are read.

        They are ordered by id before time, since clocks can be wrong.
        """
        self.damaged = {}
        records = []
        for record_id, load in self._loaders():
            try:
                records.append(load())
            except InputError as error:
                self.damaged[record_id] = error
        return sorted(records, key=lambda record: (record.number, record.head["timestamp"], record.id), reverse=True)

    def add(self, head: Json, encode: Callable[[Json], Iterable[bytes]]) -> tuple[Record, bool]:
        """Store a run under the next id, unless it is there already. Return its record, and whether that is new.

        `encode` is given the head with its id, and yields the record's bytes. The record appears only after the last
        of them, and not at all if `encode` raises.
        """
        from potato_xdist.util.locks import locked

        try:
            make_private_folder(self.folder)
            self.folder.mkdir(parents=True, exist_ok=True)
            with locked(self.folder / "experiments.lock", _LOCK_SECONDS):
                if existing := self._record_of_same_run(head):
                    return existing, False
                head = {**head, "id": self._next_id(), "created_at": datetime.now(UTC).isoformat()}
                return self._write(head, encode(head)), True
        except (OSError, sqlite3.Error, InputError, OverflowError) as error:
            raise WriteError(f"can't record the run in {self.folder}: {error}.") from None

    def _record_of_same_run(self, head: Json) -> Record | None:
        """Return the record of the same results in the same experiment, as there is when a merge is repeated."""
        for record in self.records():
            has_same_results = record.metadata.get("results_key") == head["metadata"]["results_key"]
            if has_same_results and record.experiment == head["dataset_name"]:
                return record
        return None

    def _next_id(self) -> str:
        numbers = (int(match[1]) for match in map(OUR_ID.fullmatch, self._ids()) if match)
        return f"ci-{max(numbers, default=0) + 1:04}"

    @abstractmethod
    def _ids(self) -> list[str]:
        """Return every id that is in use. Those of damaged records count too, so that none is overwritten."""

    @abstractmethod
    def _loaders(self) -> Iterator[tuple[str, Callable[[], Record]]]:
        """Yield each id with a function that opens its record, or raises InputError. Call that before the next."""

    @abstractmethod
    def _write(self, head: Json, chunks: Iterable[bytes]) -> Record:
        """Write a record whole or not at all. The caller holds the store's lock."""


class FileStore(Store):
    """A `FileStore` keeps each record in a file such as experiments/ci-0001.json."""

    kind = "file"

    def _paths(self) -> list[Path]:
        with reading(self.folder):
            return list((self.folder / "experiments").glob("*.json"))

    def _ids(self) -> list[str]:
        return [path.stem for path in self._paths()]

    def _loaders(self) -> Iterator[tuple[str, Callable[[], Record]]]:
        return ((path.stem, partial(Record.at, path)) for path in self._paths())

    def _write(self, head: Json, chunks: Iterable[bytes]) -> Record:
        path = self.folder / "experiments" / f"{head['id']}.json"
        for leftover in path.parent.glob("ci-*.partial"):  # We hold the lock, so its writer must have been killed.
            leftover.unlink()
        with whole_file(path) as file:
            file.writelines(chunks)
        return Record.at(path)


class _SqliteStore(Store):
    """This store keeps each record in a row of the table `experiments`, in datasets.sqlite."""

    kind = "sqlite"

    @property
    def _path(self) -> Path:
        return self.folder / "datasets.sqlite"

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        """Open the database for one transaction, and turn SQLite's errors into ours."""
        try:
            with closing(sqlite3.connect(self._path, timeout=_LOCK_SECONDS)) as connection, connection:
                yield connection
        except sqlite3.DataError:
            raise InputError("the record is over SQLite's limit of 1 GB: use the file storage") from None
        except sqlite3.Error as error:
            raise InputError(f"can't use {self._path}: {error}. Restore it, or choose another store") from None

    def _rows(self) -> list[tuple[int, str]]:
        """Return the row number and the id of each record, without creating the database or the table."""
        if not self._path.is_file():
            return []
        with self._connection() as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone():
                return []
            return connection.execute("SELECT rowid, id FROM experiments").fetchall()

    def _ids(self) -> list[str]:
        return [str(record_id) for _, record_id in self._rows()]

    def _loaders(self) -> Iterator[tuple[str, Callable[[], Record]]]:
        if rows := self._rows():
            with self._connection() as connection:
                for row, record_id in rows:
                    yield record_id, partial(self._load, connection, row, record_id)

    def _load(self, connection: sqlite3.Connection, row: int, record_id: str) -> Record:
        location = f"{self._path} ({record_id})"
        with reading(location):
            try:
                with connection.blobopen("experiments", "payload", row, readonly=True) as payload:
                    return Record(location, read_head(payload), partial(self._payload, record_id))
            except sqlite3.Error as error:
                raise ValueError(error) from None

    def _payload(self, record_id: str) -> IO[bytes]:
        with self._connection() as connection:
            query = "SELECT CAST(payload AS BLOB) FROM experiments WHERE id = ?"
            return io.BytesIO(connection.execute(query, [record_id]).fetchone()[0])

    def _write(self, head: Json, chunks: Iterable[bytes]) -> Record:
        payload = io.BytesIO()
        payload.writelines(chunks)
        with self._connection() as connection:
            connection.execute(
                "CREATE TABLE IF NOT EXISTS experiments "
                "(id TEXT PRIMARY KEY, dataset_name TEXT, created_at TEXT, payload TEXT)"
            )
            row = connection.execute(
                "INSERT INTO experiments (id, dataset_name, created_at, payload) VALUES (?, ?, ?, CAST(? AS TEXT))",
                [head["id"], head["dataset_name"], head["created_at"], payload.getbuffer()],
            ).lastrowid
            assert row is not None
            return self._load(connection, row, head["id"])


def open_store(folder: str, storage: str) -> Store:
    """Return the store in this folder. `storage` is "file" or "sqlite". Nothing is read or created yet."""
    if storage == "sqlite":
        return _SqliteStore(Path(folder))
    return FileStore(Path(folder))
