"""What a test gets as its `case`."""

from collections.abc import Sequence
from typing import Any, Self

from potato_xdist.text import listing

_POTATO_FIELDS = frozenset({"id", "inputs", "reference_outputs", "split"})


def column_name(header: str) -> str:
    return header.strip().lower()


class Row(dict[str, Any]):
    tags: Sequence[str] = ()
    group: str | None = None

    def __missing__(self, column: str) -> Any:
        __tracebackhide__ = True
        raise KeyError(f"there is no column {column!r}. The columns are: {listing([*map(str, self)], 30)}")

    @property
    def is_potato_example(self) -> bool:
        """Whether this is a row of a Potato dataset's snapshot."""
        return self.keys() >= _POTATO_FIELDS

    def fresh(self) -> Self:
        """A copy, so that one test's changes to its row reach no other model, trial or retry."""
        return type(self)(_copy(dict(self), {}))


class TableRow(Row):
    """Its keys are in lower case, and match whatever their letter case and outer spaces."""

    def __missing__(self, column: str) -> Any:
        __tracebackhide__ = True
        return self[column_name(column)] if column in self else super().__missing__(column)

    def __contains__(self, column: object) -> bool:
        return super().__contains__(column) or (isinstance(column, str) and super().__contains__(column_name(column)))

    def get(self, column: str, default: Any = None, /) -> Any:
        return self[column] if column in self else default  # noqa: SIM401


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """Unlike deepcopy, this leaves clients and other live objects shared."""
    if type(value) not in (dict, list):
        return value
    if id(value) not in copies:
        copy = copies[id(value)] = value.copy()
        for key, item in value.items() if type(value) is dict else enumerate(value):
            copy[key] = _copy(item, copies)
    return copies[id(value)]
