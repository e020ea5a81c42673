"""A table's cells, and where its header stands below any title."""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from potato_xdist.datasets.rows import column_name
from potato_xdist.errors import UsageError

TOP_ROWS = 11  # the header is among these
_LONGEST_TITLE = 3  # rows, above one column
_COMMENTS = ("#", "sep=")
_ONE_WORD = re.compile(r"\s*[^\W\d][\w-]*\s*")


class MergedCell(NamedTuple):
    lines: range
    columns: range
    text: str


@dataclass
class Grid:
    """The rows that aren't blank."""

    separator: str = ""  # none in a workbook
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # where each row starts
    follows_a_blank: set[int] = field(default_factory=set)
    merged: list[MergedCell] = field(default_factory=list)
    error: str | None = None

    def add(self, line: int, cells: list[str]) -> None:
        if any(map(str.strip, cells)):
            self.lines.append(line)
            self.rows.append(cells)
        else:
            self.follows_a_blank.add(len(self.rows))

    def is_even(self, index: int) -> bool:
        """Whether each row from `index` on is as wide as the first."""
        return not self.error and len(set(map(len, self.rows[index:]))) == 1

    def count_fitting(self, index: int, width: int) -> int:
        """How many rows from `index` on have a cell for each of `width` columns, and no other."""
        return sum(fits(row, width) or has_a_remark(row, width, self.rows[index]) for row in self.rows[index:])

    def header_index(self, named: frozenset[str]) -> int:
        """The first row below any title, unless only another row has the columns that @cases names."""
        first = self._first_wide_row()
        having = [index for index, row in enumerate(self.rows[:TOP_ROWS]) if named <= set(map(column_name, row))]
        if named and having and first not in having:
            return having[0]
        return self._header_of_one_column() if first is None else first

    def _first_wide_row(self) -> int | None:
        """The header of a table of several columns, or None if there is only one column."""
        top = self.rows[:TOP_ROWS]
        wide = [
            index
            for index, row in enumerate(top)
            if (has_neighbours(row) if index else extent(row) > 1) and not (row[0].startswith("#") and is_spaced(row))
        ]
        if not wide:
            return None
        for index in wide[1:]:  # a title of several cells is narrower than its table, and stands apart
            width = extent(top[index])
            if index in self.follows_a_blank and width > max(map(extent, top[:index])) and all(top[index][:width]):
                return index
        index = wide[0]
        if index == 0 or not self.separator or top[0][0].startswith(_COMMENTS):
            return index
        # What is above is either a title, or the start of one column whose texts hold the separator.
        fitting, below = self.count_fitting(index, extent(top[index])), len(self.rows) - index
        is_text = is_spaced(top[index]) or (_ONE_WORD.fullmatch(top[0][0]) and fitting < below)
        if is_text and index not in self.follows_a_blank:
            return None
        return index if fitting * 2 > below else None

    def _header_of_one_column(self) -> int:
        """Here a title is a comment or stands apart, above a header of one word."""
        cells = [row[0] for row in self.rows[:TOP_ROWS]]
        words = [index for index, cell in enumerate(cells) if _ONE_WORD.fullmatch(cell)]
        first = words[0] if words and words[0] <= _LONGEST_TITLE else 0
        if first and (first in self.follows_a_blank or all(cell.startswith(_COMMENTS) for cell in cells[:first])):
            return first
        if (first and len(words) == 1) or (words[:2] == [0, 1] and 1 in self.follows_a_blank):
            raise UsageError(
                f"can't tell whether the header is on line {self.lines[0]} or {self.lines[first or 1]}. "
                "Start the file with a header of one word, right above the rows, or name the column with columns=[...]."
            )
        return 0


def extent(cells: list[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def fits(cells: list[str], width: int) -> bool:
    """Whether there is a cell for each of `width` columns, and only empty ones beyond them."""
    return extent(cells) <= width <= len(cells)


def has_a_remark(cells: list[str], width: int, first_row: list[str]) -> bool:
    """Whether an empty cell parts the table from what else is in this row, as in a sheet or its export."""
    return len(cells) == len(first_row) and extent(cells) > width and not cells[width].strip()


def has_neighbours(cells: list[str]) -> bool:
    """Whether two cells side by side hold something."""
    return any(left.strip() and right.strip() for left, right in pairwise(cells))


def is_spaced(cells: list[str]) -> bool:
    """Whether a space follows each separator, as in a sentence or a table typed by hand."""
    return extent(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:] if cell)
