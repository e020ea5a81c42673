"""The rows behind `@cases`, each with a stable id."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from potato_xdist.datasets.ids import Checkout, content_ids, given_ids
from potato_xdist.datasets.rows import Placed, Row, column_name
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest
from potato_xdist.util.gc_pause import without_cycle_collection
from potato_xdist.util.text import escape_surrogates, listing

DEFAULT_ID = "id"
Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_TAG_SEPARATOR = re.compile(r"[,;|]")
Columns = str | Sequence[str]  # one name stands for its cell, and a list for a dict of cells


@dataclass
class Dataset:
    rows: list[Row]
    ids: list[str]
    notes: list[str]
    checkout: Checkout
    inputs: Columns | None = None
    reference: Columns | None = None
    id_column: str | None = None  # as the rows spell it

    def logged(self, row: Row) -> tuple[Any, Any]:
        """A row's inputs, and its reference or None."""
        if self.inputs is None and self.reference is None:
            return (row["inputs"], row["reference_outputs"]) if row.is_potato_example else (row, None)
        if self.inputs is not None:
            inputs = _pick(row, self.inputs)
        elif row.is_potato_example:
            inputs = row["inputs"]
        else:
            inputs = row.hiding([key for name in _as_list(self.reference) for key in _spellings(row, name)[:1]])
        if self.reference is None:
            return inputs, row["reference_outputs"] if row.is_potato_example else None
        return inputs, _pick(row, self.reference)

    @cached_property
    def version(self) -> str:
        """A digest of the rows, whatever their order."""
        return digest(sorted(row_digest for _, row_digest in map(self.checkout.identify, self.rows)))


def load(
    source: Rows,
    folder: Path,
    id: str | None,
    tags: Sequence[str],
    group: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    sheet: str | None = None,
    inputs: Columns | None = None,
    reference: Columns | None = None,
    root: Path | None = None,
) -> Dataset:
    """The arguments are those of `@cases`, with the test's `folder` and the checkout's `root`.

    Raises UsageError, naming the file, the line and the remedy.
    """
    from potato_xdist.datasets import files  # every process that logs a case imports this package

    notes: list[str] = []
    checkout = Checkout(root)
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    name = "the rows given to @cases" if path is None else path
    is_many = path is not None and files.is_many(folder, path)
    try:
        named = [*tags, *_as_list(None if id == DEFAULT_ID else id), *_as_list(group)]
        named += [*_as_list(inputs), *_as_list(reference)]
        layout = files.Layout(columns, key, sheet, frozenset(map(column_name, named)) if path else frozenset())
        layout.check(None if is_many else path)
        places, rows = [], []
        with without_cycle_collection():
            if path is None:
                placed = _from_mappings(source)
            elif is_many:
                placed = files.read_many(folder, path, notes)
            else:
                placed = files.read_file(folder / path, layout, notes)
            for place, row in placed:
                places.append(place)
                rows.append(row)
        if is_many and not rows:
            raise UsageError("there is no JSON or YAML file. The path is relative to the test's file.")
        if not rows:
            raise UsageError("there are no rows. Add at least one case.")
        for column in tags:
            for row, cell in zip(rows, _column(rows, column), strict=True):
                row.tags = (*row.tags, *_tags(checkout.relative(cell)))
        notes += _unify_tags(rows)
        for row, cell in zip(rows, _column(rows, group), strict=True) if group else ():
            if cell is not None:
                row.group = escape_surrogates(str(checkout.relative(cell)).strip().lower()) or None
        for column in [*_as_list(inputs), *_as_list(reference)]:
            if not _spellings(_columns(rows), column):
                raise _no_column(rows, column)
        if is_many and id == DEFAULT_ID:
            ids = given_ids([*map(files.without_suffix, places)], places, id)
        elif id and (id != DEFAULT_ID or _spellings(_columns(rows), id)):
            ids = given_ids(checkout.relative(_column(rows, id)), places, id)
        else:
            ids = list(content_ids(rows, checkout))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    id_column = next(iter(_spellings(rows[0], id)), None) if id else None
    notes = [escape_surrogates(f"{name}: {note}") for note in notes]
    return Dataset(rows, ids, notes, checkout, inputs, reference, id_column)


def _from_mappings(source: Any) -> Placed:
    if hasattr(source, "itertuples"):  # a DataFrame, whose members are its columns' names
        source = source.to_dict("records")
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise UsageError(f"a {type(source).__name__} is neither a file's path nor an iterable of mappings.")
    for number, row in enumerate(source, 1):
        if not isinstance(row, Mapping):
            raise UsageError(f"row {number} is a {type(row).__name__}. Give a mapping for each case.")
        yield f"row {number}", Row(row)


def _columns(rows: list[Row]) -> list[str]:
    return sorted(map(str, set().union(*rows)))


def _spellings(keys: Collection[Any], name: str) -> list[Any]:
    return [name] if name in [*keys] else [key for key in keys if column_name(str(key)) == column_name(name)]


def _as_list(columns: Columns | None) -> Sequence[str]:
    return [columns] if isinstance(columns, str) else columns or ()


def _pick(row: Row, columns: Columns) -> Any:
    cells = {key: _or_none(row[key]) for name in _as_list(columns) for key in _spellings(row, name)[:1]}
    return next(iter(cells.values()), None) if isinstance(columns, str) else cells or None


def _or_none(cell: Any) -> Any:
    """pandas writes a blank cell as NaN, NA or NaT."""
    is_blank = cell != cell if isinstance(cell, float) else type(cell).__name__ in ("NAType", "NaTType")
    return None if is_blank else cell


def _no_column(rows: list[Row], name: str) -> UsageError:
    return UsageError(f"there is no column {name!r}. The columns are: {listing(_columns(rows), 30)}.{rows[0].HINT}")


def _column(rows: list[Row], name: str) -> list[Any]:
    if spellings := _spellings(_columns(rows), name):
        return [_or_none(dict.get(row, spellings[0])) for row in rows]
    nested: list[dict[str, Any]] = [
        row["metadata"] if row.is_potato_example and isinstance(row.get("metadata"), dict) else {} for row in rows
    ]
    if any(name in metadata for metadata in nested):
        return [metadata.get(name) for metadata in nested]
    raise _no_column(rows, name)


def _tags(cell: Any) -> Iterator[str]:
    if isinstance(cell, str):
        cell = _TAG_SEPARATOR.split(cell)
    elif hasattr(cell, "tolist"):  # Parquet's lists reach pandas as arrays
        cell = cell.tolist()
    tags = cell if isinstance(cell, list | tuple | set) else [cell]
    return filter(None, (escape_surrogates(str(tag).strip()) for tag in tags if _or_none(tag) is not None))


def _unify_tags(rows: list[Row]) -> list[str]:
    """Give each tag its commonest letter case, or a threshold on it would silently miss some of its rows."""
    uses = Counter(tag for row in rows for tag in row.tags)
    usual = {tag.lower(): tag for tag in sorted(uses, key=lambda tag: (uses[tag], tag))}
    if len(usual) < len(uses):
        for row in rows:
            row.tags = [usual[tag.lower()] for tag in row.tags]
    return [f"the tag {tag!r} was read as {usual[tag.lower()]!r}" for tag in sorted(uses) if tag != usual[tag.lower()]]
