"""A table's cells, and where its header stands among titles and remarks."""

import re

from potato_xdist.datasets.headers import has_a_known_name, header_evidence
from potato_xdist.datasets.reading import Reading
from potato_xdist.errors import UsageError

SAMPLE = 200  # rows that decide the separator and the header
MAX_TITLE_ROWS = 10
NO_HEADER = "If the file has no header, name the columns with columns=[...]."
_ONE_WORD = re.compile(r"\s*[\w-]+\s*")


class Grid:
    """The rows that aren't blank."""

    def __init__(self, separator: str = "") -> None:
        self.separator = separator  # none in a workbook
        self.rows: list[list[str]] = []
        self.lines: list[int] = []  # where each row starts
        self.follows_a_blank: set[int] = set()
        self.remarks: list[int] = []  # the lines that had one beside the table
        self.error: str | None = None

    def add(self, line: int, cells: list[str]) -> None:
        if any(map(str.strip, cells)):
            self.lines.append(line)
            self.rows.append(cells)
        else:
            self.follows_a_blank.add(len(self.rows))

    def is_even(self, index: int) -> bool:
        """Whether each row from `index` on is as wide as the first."""
        return not self.error and len({*map(len, self.rows[index:])}) == 1

    def header_index(self, reading: Reading) -> int | None:
        """None in a table of one column. Where only a row above it names a column, that row is no title."""
        index = self._first_wide_row()
        if index is None:
            return None
        counts = [*map(reading.count_names, self.rows[: MAX_TITLE_ROWS + 1])]
        if max(counts) and extent(self.rows[best := counts.index(max(counts))]) > 1:
            return best
        has_a_name = [has_a_known_name(row, reading) for row in self.rows[: index + 2]]
        if has_a_name[index]:
            return index
        if self.rows[index][0].startswith("# ") and any(has_a_name[index + 1 :]):
            return index + 1  # below a comment
        named = next((above for above in range(index) if has_a_name[above]), index)
        if named == index and self._is_prose(index):
            return None
        if extent(self.rows[named]) > 1:
            return named
        return None if self._is_no_title(named, index) or reading.count_names(self.rows[named]) else index

    def _is_prose(self, index: int) -> bool:
        """Whether a row right below rows of one cell is only a text with commas, in a table of one column."""
        row = self.rows[index]
        if not index or index in self.follows_a_blank or not all(cell.startswith(" ") for cell in row[1:]):
            return False
        return (header_evidence(row, self.rows[index + 1 : index + 1 + SAMPLE]) or 0) <= 0 and not self.is_even(index)

    def _is_no_title(self, row: int, header: int) -> bool:
        """A title such as "Questions" stands right above its table or apart from it, and has a capital."""
        return header not in self.follows_a_blank and (header > row + 1 or self.rows[row][0].islower())

    def _first_wide_row(self) -> int | None:
        """Of several cells, unless a blank row parts it, as a title, from a wider one."""
        widths = [*map(extent, self.rows[: MAX_TITLE_ROWS + 1])]
        first = next((index for index, width in enumerate(widths) if width > 1), None)
        if first is None:
            return None
        later = (index for index in range(first + 1, len(widths)) if index in self.follows_a_blank)
        return next(
            (
                index
                for index in later
                if widths[index] > max(widths[:index]) and all(self.rows[index][: widths[index]])
            ),
            first,
        )

    def lone_header_index(self, reading: Reading) -> int:
        """In a single column, only its being one word tells a header from a title, unless the test names it."""
        cells = [row[0] for row in self.rows[:MAX_TITLE_ROWS]]
        if named := [index for index, cell in enumerate(cells) if reading.count_names([cell])]:
            return named[0]
        words = [index for index, cell in enumerate(cells) if _ONE_WORD.fullmatch(cell) and not cell.isdigit()]
        first = words[0] if words and words[0] < 4 else 0
        if first and (first in self.follows_a_blank or all(cell.startswith(("#", "sep=")) for cell in cells[:first])):
            return first
        if words[:2] == [0, 1] and 1 in self.follows_a_blank:
            first = 1
        elif not first or (len(words) > 1 and not has_a_known_name([cells[first]], reading)):  # words are the data
            return 0
        raise UsageError(
            f"can't tell whether the header is on line {self.lines[0]} or {self.lines[first]}. "
            f"Start the file with a header of one word, right above the rows. {NO_HEADER}"
        )

    def fit(self, reading: Reading) -> tuple[int, int, int]:
        """How well this guess explains the file. All zeros if it makes no table of several columns."""
        index = self.header_index(reading)
        if index is None:
            return 0, 0, 0
        width = extent(self.rows[index])
        fitting = sum(extent(row) <= width <= len(row) for row in self.rows[index:])
        # A few separators in the cells of a single column don't make a table under a long title.
        if index and (fitting < 2 or fitting * 2 <= len(self.rows) - index or index > fitting + 1):
            return 0, 0, 0
        return fitting, -index, width


def extent(cells: list[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def without_side_remarks(table: Grid, reading: Reading) -> Grid:
    """What an empty column parts from a sheet's table, under no header, is none of its cells."""
    rows = table.rows
    if not table.is_even(0):
        return table
    is_filled = [any(row[column].strip() for row in rows) for column in range(len(rows[0]))]
    after = max(is_filled.index(True) + 1, len(reading.columns or ()))
    gap = next((column for column in range(after, len(is_filled)) if not is_filled[column]), len(is_filled))
    if not any(is_filled[gap:]):
        return table
    remarked = [index for index, row in enumerate(rows) if extent(row) > gap]
    first_whole = next(index for index, row in enumerate(rows) if row[gap - 1].strip() or not is_filled[gap - 1])
    is_headed = not reading.columns and (first_whole in remarked or has_a_known_name(rows[remarked[0]], reading))
    if is_headed or (gap == 1 and len(remarked) * 2 > len(rows)):
        return table
    narrow = Grid(table.separator)
    narrow.remarks = [table.lines[index] for index in remarked]
    for index, (line, row) in enumerate(zip(table.lines, rows, strict=True)):
        if index in table.follows_a_blank:
            narrow.add(line, [])
        narrow.add(line, row[:gap])
    return narrow
