"""Where records are kept: a folder of JSON files, or an SQLite table."""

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
    kind: str

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.damaged: dict[str, InputError] = {}  # the records that the last listing left out, by id

    def records(self) -> list[Record]:
        """Newest first by id, since clocks can be wrong. Only their heads are read."""
        self.damaged, records = {}, []
        for id, load in self._loaders():
            try:
                records.append(load())
            except InputError as error:
                self.damaged[id] = error
        return sorted(records, key=lambda record: (record.number, record.head["timestamp"], record.id), reverse=True)

    def add(self, head: Json, encode: Callable[[Json], Iterable[bytes]]) -> tuple[Record, bool]:
        """Store a run under the next id, unless it is there already. Returns its record, and whether that is new.

        `encode` is given the head with its id. The record appears only after its last chunk, and not if it raises.
        """
        from potato_xdist.util.locks import locked

        try:
            make_private_folder(self.folder)
            self.folder.mkdir(parents=True, exist_ok=True)
            with locked(self.folder / "experiments.lock", _LOCK_SECONDS):
                for record in self.records():
                    same_run = record.head["metadata"].get("results_key") == head["metadata"]["results_key"]
                    if same_run and record.head["dataset_name"] == head["dataset_name"]:
                        return record, False
                numbers = (int(match[1]) for match in map(OUR_ID.fullmatch, self._ids()) if match)
                id = f"ci-{max(numbers, default=0) + 1:04}"
                head = {**head, "id": id, "created_at": datetime.now(UTC).isoformat()}
                return self._write(head, encode(head)), True
        except (OSError, sqlite3.Error, InputError, OverflowError) as error:
            raise WriteError(f"can't record the run in {self.folder}: {error}.") from None

    @abstractmethod
    def _ids(self) -> list[str]:
        """Of damaged records too, so that none is overwritten."""

    @abstractmethod
    def _loaders(self) -> Iterator[tuple[str, Callable[[], Record]]]: ...

    @abstractmethod
    def _write(self, head: Json, chunks: Iterable[bytes]) -> Record: ...


class FileStore(Store):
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
        for leftover in path.parent.glob("ci-*.partial"):  # of a killed writer, as we hold the lock
            leftover.unlink()
        with whole_file(path) as file:
            file.writelines(chunks)
        return Record.at(path)


class SqliteStore(Store):
    kind = "sqlite"

    @property
    def _path(self) -> Path:
        return self.folder / "datasets.sqlite"

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=_LOCK_SECONDS)) as connection, connection:
                yield connection
        except sqlite3.DataError:
            raise InputError("the record is over SQLite's limit of 1 GB: use the file storage") from None
        except sqlite3.Error as error:
            raise InputError(f"can't use {self._path}: {error}. Restore it, or choose another store") from None

    def _rows(self) -> list[tuple[int, str]]:
        if not self._path.is_file():
            return []
        with self._connection() as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiments'").fetchone():
                return []
            return connection.execute("SELECT rowid, id FROM experiments").fetchall()

    def _ids(self) -> list[str]:
        return [str(id) for _, id in self._rows()]

    def _loaders(self) -> Iterator[tuple[str, Callable[[], Record]]]:
        if rows := self._rows():
            with self._connection() as connection:
                yield from ((id, partial(self._load, connection, row, id)) for row, id in rows)

    def _load(self, connection: sqlite3.Connection, row: int, id: str) -> Record:
        location = f"{self._path} ({id})"
        with reading(location):
            try:
                with connection.blobopen("experiments", "payload", row, readonly=True) as payload:
                    return Record(location, read_head(payload), partial(self._payload, id))
            except sqlite3.Error as error:
                raise ValueError(error) from None

    def _payload(self, id: str) -> IO[bytes]:
        with self._connection() as connection:
            query = "SELECT CAST(payload AS BLOB) FROM experiments WHERE id = ?"
            return io.BytesIO(connection.execute(query, [id]).fetchone()[0])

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
    return (SqliteStore if storage == "sqlite" else FileStore)(Path(folder))
