"""What a test tells of a table's columns, which settles what the file alone can't."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from potato_xdist.datasets.rows import column_name

_BY_NAME = re.compile(r"""\bcase(?:\[|\.get\(|\.pop\()\s*(["'])(.+?)\1""")
_BY_POSITION = re.compile(r"\bcase\.values\(|\b(?:iter|list|tuple)\(case\)")


class Reading(NamedTuple):
    columns: Sequence[str] | None = None  # of a table that has no header
    names: frozenset[str] = frozenset()  # that the test asks for
    is_by_position: bool = False

    @classmethod
    def of(cls, source: str, columns: Sequence[str] | None, names: Iterable[str]) -> Self:
        """`source` is the test's file, and `names` are the columns that @cases was given."""
        names = [*names, *(name for _, name in _BY_NAME.findall(source))]
        return cls(columns, frozenset(map(column_name, names)), bool(_BY_POSITION.search(source)))

    def names_one_of(self, cells: Sequence[str]) -> bool:
        return not self.names.isdisjoint(map(column_name, cells))
