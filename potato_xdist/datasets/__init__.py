"""This package reads the rows behind `@cases`, and gives each a stable id. `load` is the way in.

`files` picks the reader for a file. A CSV file or a workbook (`workbooks`) becomes a `Grid` of cells, which `tables`
turns into `rows`. Then `columns` gives each row its id, its tags and its group.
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
from potato_xdist.datasets.rows import PlacedRows, Row, column_name
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest
from potato_xdist.util.runtime import without_cycle_collection
from potato_xdist.util.text import escape_surrogates

__all__ = ["DEFAULT_ID", "Columns", "Dataset", "Rows", "load"]

DEFAULT_ID = "id"
Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


@dataclass
class Dataset:
    """A `Dataset` holds the rows that one `@cases` has read."""

    rows: list[Row]
    ids: list[str]  # one for each row
    notes: list[str]  # for the summary
    checkout: Checkout
    inputs: Columns | None = None  # This and the next are those arguments of `@cases`.
    reference: Columns | None = None
    id_column: str | None = None  # as the rows spell it

    def logged(self, row: Row) -> tuple[Any, Any]:
        """Return what is logged for a row: its inputs, and its reference outputs or None."""
        if self.inputs is None and self.reference is None:
            return (row["inputs"], row["reference_outputs"]) if row.is_potato_example else (row, None)

        if self.inputs is not None:
            inputs = pick(row, self.inputs)
        elif row.is_potato_example:
            inputs = row["inputs"]
        else:
            inputs = row.hiding(find_columns(row, self.reference))

        if self.reference is not None:
            reference = pick(row, self.reference)
        elif row.is_potato_example:
            reference = row["reference_outputs"]
        else:
            reference = None
        return inputs, reference

    @cached_property
    def version(self) -> str:
        """Return a digest of the rows, whatever their order."""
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
    """Read a dataset. `folder` is the test's, `root` is the checkout's, and the other arguments are those of `@cases`.

    Raise UsageError with the file, the line and the remedy if it can't be read.
    """
    # This import is late, as every process that logs a case imports this package.
    from potato_xdist.datasets import files

    notes: list[str] = []
    checkout = Checkout(root)
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    name = "the rows given to @cases" if path is None else path
    has_a_file_per_case = path is not None and files.is_folder_or_glob(folder, path)
    try:
        logged_columns = [*as_list(inputs), *as_list(reference)]
        named = [*tags, *as_list(None if id == DEFAULT_ID else id), *as_list(group), *logged_columns]
        layout = files.FileLayout(columns, key, sheet, frozenset(map(column_name, named)) if path else frozenset())
        layout.check(None if has_a_file_per_case else path)

        places, rows = [], []
        with without_cycle_collection():
            if path is None:
                placed_rows = _from_mappings(source)
            elif has_a_file_per_case:
                placed_rows = files.read_folder_or_glob(folder, path, notes)
            else:
                placed_rows = files.read_file(folder / path, layout, notes)
            for place, row in placed_rows:
                places.append(place)
                rows.append(row)
        if has_a_file_per_case and not rows:
            raise UsageError("there is no JSON or YAML file. The path is relative to the test's file.")
        if not rows:
            raise UsageError("there are no rows. Add at least one case.")

        set_tags(rows, tags, checkout, notes)
        if group:
            set_groups(rows, group, checkout)
        for column in logged_columns:
            if find_column(all_columns(rows), column) is None:
                raise no_such_column(rows, column)

        # A row is named after its file, its cell in the id column, or else its content. The column "id" need not
        # exist, but one that the user named must.
        if has_a_file_per_case and id == DEFAULT_ID:
            ids = given_ids(rows, [files.without_suffix(place) for place in places], places, id)
        elif id and (id != DEFAULT_ID or find_column(all_columns(rows), id)):
            ids = given_ids(rows, checkout.relative(cells_of(rows, id)), places, id)
        else:
            ids = list(content_ids(rows, checkout))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    return Dataset(
        rows=rows,
        ids=ids,
        notes=[escape_surrogates(f"{name}: {note}") for note in notes],
        checkout=checkout,
        inputs=inputs,
        reference=reference,
        id_column=find_column(rows[0], id) if id else None,
    )


def _from_mappings(source: Any) -> PlacedRows:
    """Yield the rows of a DataFrame, or of an iterable of mappings."""
    if hasattr(source, "itertuples"):  # Iterating over a DataFrame would give the names of its columns.
        source = source.to_dict("records")
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise UsageError(f"a {type(source).__name__} is neither a file's path nor an iterable of mappings.")
    for number, row in enumerate(source, 1):
        if not isinstance(row, Mapping):
            raise UsageError(f"row {number} is a {type(row).__name__}. Give a mapping for each case.")
        yield f"row {number}", Row(row)
