"""What a test tells of a table's columns, which settles what the file alone can't."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from potato_xdist.datasets.rows import column_name

_BY_NAME = re.compile(r"""\bcase(?:\[|\.get\(|\.pop\()\s*(["'])(.+?)\1""")
_BY_POSITION = re.compile(r"\bcase\.values\(|\b(?:iter|list|tuple)\(case\)")


class Source(NamedTuple):
    test: str = ""
    file: str = ""


class Reading(NamedTuple):
    columns: Sequence[str] | None = None  # of a table that has no header
    names: frozenset[str] = frozenset()  # that the test asks for
    is_by_position: bool = False

    @classmethod
    def of(cls, source: Source, columns: Sequence[str] | None, names: Iterable[str]) -> Self:
        """`names` are the columns that @cases was given."""
        is_by_position = bool(_BY_POSITION.search(source.test))
        found = _BY_NAME.findall(source.test)
        if not found and not is_by_position:  # a helper may do the reading
            found = _BY_NAME.findall(source.file)
        return cls(columns, frozenset(map(column_name, [*names, *(name for _, name in found)])), is_by_position)

    def count_names(self, cells: Sequence[str]) -> int:
        return len(self.names.intersection(map(column_name, cells)))
