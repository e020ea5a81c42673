"""This module has the rows that tests get as their `case`, and the limit on the size of a dataset."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NoReturn, Self

from potato_xdist.errors import UsageError
from potato_xdist.util.text import Respelling, listing

MAX_BYTES = 1_000_000_000  # of a dataset, once it is unpacked
_POTATO_FIELDS = frozenset({"id", "inputs", "reference_outputs", "split"})


def check_size(size: int, what: str = "the file") -> None:
    """Refuse a dataset of over `MAX_BYTES`. `what` says in the error which size was measured."""
    if size > MAX_BYTES:
        raise UsageError(f"{what} is over the limit of {MAX_BYTES:,} bytes. Split it.")


@lru_cache(maxsize=1024)  # It is called for each cell of a table.
def column_name(header: str) -> str:
    """Return the form in which the names of columns are compared: " Question" becomes "question"."""
    return header.strip().lower()


class Row(dict[str, Any]):
    """A `Row` is one case of a dataset. It is a dict, whose error for a missing column lists the columns."""

    HINT = ""  # This follows the message about a missing column.
    tags: Sequence[str] = ()
    group: str | None = None
    respelling: Respelling | None = None  # This is set if the row's id had to be respelled for pytest's -k.
    hidden: Mapping[str, Any] = {}  # Only a lookup by name finds these columns.

    def __missing__(self, column: str) -> Any:
        __tracebackhide__ = True
        if column in self.hidden:
            return self.hidden[column]
        columns = listing([str(name) for name in self], 30)
        raise KeyError(f"there is no column {column!r}. The columns are: {columns}.{self.HINT}")

    def get(self, column: str, default: Any = None, /) -> Any:
        return self[column] if column in self or column in self.hidden else default

    @property
    def is_potato_example(self) -> bool:
        """Tell whether this is a row of a Potato dataset's snapshot."""
        return self.keys() >= _POTATO_FIELDS

    def fresh(self) -> Self:
        """Return a copy, so that one test's changes to its row reach no other variant, trial or attempt."""
        return type(self)(_copy(dict(self), {}))

    def hiding(self, columns: Collection[str]) -> Self:
        """Return a copy that doesn't show these columns when it is printed or put in a prompt."""
        row = type(self)({column: cell for column, cell in self.items() if column not in columns})
        row.hidden = type(self)({**self.hidden, **{column: self[column] for column in columns}})
        return row

    def content(self) -> dict[str, Any]:
        """Return the data that ids and digests are made from."""
        return self


PlacedRows = Iterator[tuple[str, Row]]  # each row with its place, such as "line 3"


class TableRow(Row):
    """A `TableRow` has its keys as the header spells them, and finds them in any letter case or outer spaces."""

    def _spelling(self, column: Any) -> Any:
        """Return the key that stands for this column, or the column itself if the row has none."""
        if not isinstance(column, str) or dict.__contains__(self, column):
            return column
        name = column_name(column)
        return next((key for key in self if isinstance(key, str) and column_name(key) == name), column)

    def __missing__(self, column: str) -> Any:
        __tracebackhide__ = True
        return self[self._spelling(column)] if column in self else super().__missing__(column)

    def __contains__(self, column: object) -> bool:
        return super().__contains__(self._spelling(column))

    def __setitem__(self, column: str, cell: Any) -> None:
        super().__setitem__(self._spelling(column), cell)

    def __delitem__(self, column: str) -> None:
        super().__delitem__(self._spelling(column))

    def pop(self, column: str, /, *default: Any) -> Any:
        return super().pop(self._spelling(column), *default)

    def setdefault(self, column: str, default: Any = None, /) -> Any:
        return super().setdefault(self._spelling(column), default)

    @property
    def is_potato_example(self) -> bool:
        return all(field in self for field in _POTATO_FIELDS)

    def content(self) -> dict[str, Any]:
        """Return the cells by their columns' names in lower case, as the ids in stored baselines depend on that."""
        return dict(zip(map(column_name, self), dict.values(self), strict=True))


class RowByName(TableRow):
    """A `RowByName` is a row below a header that we found ourselves. Its cells can only be read by name.

    If that header is really a case, a lookup by name fails and so shows the mistake. Reading by position would work,
    and the first case would be lost in silence.
    """

    HINT = " If these are a title or a case, name the columns with @cases(..., columns=[...])."

    def values(self) -> NoReturn:
        __tracebackhide__ = True
        columns = json.dumps(list(self), ensure_ascii=False)
        raise UsageError(
            "case.values() reads cells by position, which needs columns=. If the table's first row is its header, "
            f"add columns={columns} to @cases. If that row is a case, give other names."
        )


def unshared(value: Any) -> Any:
    """Return a copy of the value's lists and dicts, which a later change to the value doesn't reach."""
    try:
        if not isinstance(value, Row):
            return _copy(value, {})
        # What is logged goes to evaluators, whose code the user may not be able to change.
        row = TableRow(value).fresh() if isinstance(value, RowByName) else value.fresh()
    except RecursionError:
        return value
    row.hidden = value.hidden
    return row


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """Copy nested lists and dicts. Unlike `deepcopy`, leave clients and other live objects shared.

    `copies` holds the copies so far by the `id` of their originals, so that a cycle ends.
    """
    if type(value) not in (dict, list):
        return value
    if id(value) not in copies:
        copy = copies[id(value)] = value.copy()
        items = value.items() if type(value) is dict else enumerate(value)
        for key, item in items:
            copy[key] = _copy(item, copies)
    return copies[id(value)]
