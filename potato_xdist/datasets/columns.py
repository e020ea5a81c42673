"""Finds the columns that the arguments of `@cases` name, whatever their letter case and outer spaces."""

from collections.abc import Collection, Sequence
from typing import Any

from potato_xdist.datasets.rows import Row, column_name
from potato_xdist.errors import UsageError
from potato_xdist.util.text import listing

Columns = str | Sequence[str]  # one name stands for its cell, and a list for a dict of cells


def as_list(columns: Columns | None) -> Sequence[str]:
    return [columns] if isinstance(columns, str) else columns or ()


def all_columns(rows: list[Row]) -> list[str]:
    return sorted(map(str, set().union(*rows)))


def find_column(keys: Collection[Any], name: str) -> Any:
    """The name as the keys spell it, or None if they lack it."""
    if name in list(keys):  # a table's row would say yes to any spelling
        return name
    return next((key for key in keys if column_name(str(key)) == column_name(name)), None)


def find_columns(row: Row, columns: Columns | None) -> list[Any]:
    """Those that the row has, as it spells them."""
    keys = [find_column(row, name) for name in as_list(columns)]
    return [key for key in keys if key is not None]


def pick(row: Row, columns: Columns) -> Any:
    """One cell, or a dict of several. None if the row has none of them."""
    cells = {key: none_if_blank(row[key]) for key in find_columns(row, columns)}
    if not cells:
        return None
    return next(iter(cells.values())) if isinstance(columns, str) else cells


def cells_of(rows: list[Row], name: str) -> list[Any]:
    """Each row's cell in this column, or in a Potato dataset its metadata of this name."""
    key = find_column(all_columns(rows), name)
    if key is not None:
        return [none_if_blank(dict.get(row, key)) for row in rows]
    nested: list[dict[str, Any]] = [
        row["metadata"] if row.is_potato_example and isinstance(row.get("metadata"), dict) else {} for row in rows
    ]
    if any(name in metadata for metadata in nested):
        return [metadata.get(name) for metadata in nested]
    raise no_such_column(rows, name)


def none_if_blank(cell: Any) -> Any:
    """pandas writes a blank cell as NaN, NA or NaT."""
    is_blank = cell != cell if isinstance(cell, float) else type(cell).__name__ in ("NAType", "NaTType")
    return None if is_blank else cell


def no_such_column(rows: list[Row], name: str) -> UsageError:
    return UsageError(f"there is no column {name!r}. The columns are: {listing(all_columns(rows), 30)}.{rows[0].HINT}")
