"""The rows behind `@cases`, each with a stable id.

`files` picks the reader. JSON and YAML go through `documents`. CSV (`dialects`) and .xlsx (`workbooks`) become a `Grid`
of cells, which `tables` turns into rows.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from potato_xdist.datasets.columns import (
    Checkout,
    Columns,
    all_columns,
    as_list,
    cells_of,
    content_ids,
    find_column,
    find_columns,
    given_ids,
    no_such_column,
    pick,
    set_groups,
    set_tags,
)
from potato_xdist.datasets.rows import Placed, Row, column_name
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest
from potato_xdist.util.runtime import without_cycle_collection
from potato_xdist.util.text import escape_surrogates

__all__ = ["DEFAULT_ID", "Columns", "Dataset", "Rows", "load"]

DEFAULT_ID = "id"
Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


@dataclass
class Dataset:
    """`inputs` and `reference` are those arguments of `@cases`, and `notes` are for the summary."""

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
            inputs = pick(row, self.inputs)
        elif row.is_potato_example:
            inputs = row["inputs"]
        else:
            inputs = row.hiding(find_columns(row, self.reference))
        if self.reference is None:
            return inputs, row["reference_outputs"] if row.is_potato_example else None
        return inputs, pick(row, self.reference)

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
        named = [*tags, *as_list(None if id == DEFAULT_ID else id), *as_list(group)]
        named += [*as_list(inputs), *as_list(reference)]
        layout = files.FileLayout(columns, key, sheet, frozenset(map(column_name, named)) if path else frozenset())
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
        set_tags(rows, tags, checkout, notes)
        if group:
            set_groups(rows, group, checkout)
        for column in [*as_list(inputs), *as_list(reference)]:
            if find_column(all_columns(rows), column) is None:
                raise no_such_column(rows, column)
        if is_many and id == DEFAULT_ID:
            ids = given_ids(rows, [files.without_suffix(place) for place in places], places, id)
        elif id and (id != DEFAULT_ID or find_column(all_columns(rows), id)):
            ids = given_ids(rows, checkout.relative(cells_of(rows, id)), places, id)
        else:
            ids = list(content_ids(rows, checkout))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    id_column = find_column(rows[0], id) if id else None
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
