"""How large a dataset may be, once it is unpacked.

What a test gets as its `case`.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NoReturn, Self

from potato_xdist.errors import UsageError
from potato_xdist.util.text import Respelling, listing

MAX_BYTES = 1_000_000_000


def check_size(size: int, what: str = "the file") -> None:
    if size > MAX_BYTES:
        raise UsageError(f"{what} is over the limit of {MAX_BYTES:,} bytes. Split it.")


_POTATO_FIELDS = frozenset({"id", "inputs", "reference_outputs", "split"})


@lru_cache(maxsize=1024)  # asked for each cell of a table
def column_name(header: str) -> str:
    return header.strip().lower()


class Row(dict[str, Any]):
    """One case of a dataset: a dict, whose error for a missing column lists the columns."""

    HINT = ""  # follows the message about a missing column
    tags: Sequence[str] = ()
    group: str | None = None
    respelling: Respelling | None = None  # of its id
    hidden: Mapping[str, Any] = {}  # columns that only a lookup by name finds

    def __missing__(self, column: str) -> Any:
        __tracebackhide__ = True
        if column in self.hidden:
            return self.hidden[column]
        columns = listing([str(each) for each in self], 30)
        raise KeyError(f"there is no column {column!r}. The columns are: {columns}.{self.HINT}")

    def get(self, column: str, default: Any = None, /) -> Any:
        return self[column] if column in self or column in self.hidden else default

    @property
    def is_potato_example(self) -> bool:
        """Whether this is a row of a Potato dataset's snapshot."""
        return self.keys() >= _POTATO_FIELDS

    def fresh(self) -> Self:
        """A copy, so that one test's changes to its row reach no other model, trial or retry."""
        return type(self)(_copy(dict(self), {}))

    def hiding(self, columns: Collection[str]) -> Self:
        """A copy that doesn't show these columns when it is printed or put in a prompt."""
        row = type(self)({column: cell for column, cell in self.items() if column not in columns})
        row.hidden = type(self)({**self.hidden, **{column: self[column] for column in columns}})
        return row

    def content(self) -> dict[str, Any]:
        """What ids and digests are made from."""
        return self


Placed = Iterator[tuple[str, Row]]  # each row with its place, such as "line 3"


class TableRow(Row):
    """Its keys are spelled as in the header, and match whatever their letter case and outer spaces."""

    def _spelling(self, column: Any) -> Any:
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
        """In lower case, as ids in stored baselines were made."""
        return dict(zip(map(column_name, self), dict.values(self), strict=True))


class RowByName(TableRow):
    """A row below a header that nobody declared. If that header is really a case, any lookup by name shows it."""

    HINT = " If these are a title or a case, name the columns with @cases(..., columns=[...])."

    def values(self) -> NoReturn:
        """Reading by position would not show it, and the first case would be lost in silence."""
        __tracebackhide__ = True
        columns = json.dumps(list(self), ensure_ascii=False)
        raise UsageError(
            "case.values() reads cells by position, which needs columns=. If the table's first row is its header, "
            f"add columns={columns} to @cases. If that row is a case, give other names."
        )


def unshared(value: Any) -> Any:
    """A copy of its lists and dicts, which a later change to the value doesn't reach."""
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
    """Unlike deepcopy, this leaves clients and other live objects shared."""
    if type(value) not in (dict, list):
        return value
    if id(value) not in copies:
        copy = copies[id(value)] = value.copy()
        for key, item in value.items() if type(value) is dict else enumerate(value):
            copy[key] = _copy(item, copies)
    return copies[id(value)]
