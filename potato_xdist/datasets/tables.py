"""CSV and TSV as people save them: finds the separator and the header, and refuses what it can't be sure of."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from potato_xdist.datasets.rows import Row, TableRow, column_name
from potato_xdist.errors import UsageError

_SEPARATORS = ",\t;|"
_SAMPLE = 200  # rows that decide the separator
_MAX_TITLE_ROWS = 10
_ONE_WORD = re.compile(r"\s*[\w-]+\s*")


class _Reading:
    """The file's rows that aren't blank, by one guess at its dialect."""

    def __init__(self, text: str, separator: str, limit: int | None = None, **dialect: Any) -> None:
        self.separator = separator
        self.rows: list[list[str]] = []
        self.lines: list[int] = []  # where each row starts
        self.follows_a_blank: set[int] = set()
        self.error: str | None = None
        reader = csv.reader(_lines(text), delimiter=separator, strict=True, **dialect)
        line = 1
        try:
            for cells in islice(reader, limit):
                if any(map(str.strip, cells)):
                    self.lines.append(line)
                    self.rows.append(cells)
                else:
                    self.follows_a_blank.add(len(self.rows))
                line = reader.line_num + 1
        except csv.Error as error:
            self.error = f'line {line} has a broken quote ({error}). Close it, and write "" for a quote inside a cell.'

    def header_index(self) -> int | None:
        """The first row of several cells, unless a blank row parts it, as a title, from a wider one."""
        widths = [*map(_extent, self.rows[: _MAX_TITLE_ROWS + 1])]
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

    def lone_header_index(self) -> int:
        """In a single column, only its being one word tells a header from a title."""
        cells = [row[0] for row in self.rows[:4]]
        words = [index for index, cell in enumerate(cells) if _ONE_WORD.fullmatch(cell)]
        if not words or (words[0] == 0 and not (words[1:2] == [1] and 1 in self.follows_a_blank)):
            return 0
        if words[0] and (
            words[0] in self.follows_a_blank or all(cell.startswith(("#", "sep=")) for cell in cells[: words[0]])
        ):
            return words[0]
        raise UsageError(
            f"can't tell whether the header is on line {self.lines[0]} or {self.lines[words[0] or 1]}. "
            "Start the file with a header of one word, right above the rows."
        )

    def fit(self) -> tuple[int, int, int]:
        """How well this guess explains the file. All zeros if it makes no table of several columns."""
        index = self.header_index()
        if index is None:
            return 0, 0, 0
        width = _extent(self.rows[index])
        fitting = sum(_extent(row) <= width <= len(row) for row in self.rows[index:])
        # A few separators in the cells of a single column don't make a table under a long title.
        if index and (fitting < 2 or fitting * 2 <= len(self.rows) - index or index > fitting + 1):
            return 0, 0, 0
        return fitting, -index, width


def _lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def _locate(text: str) -> tuple[_Reading, int]:
    """The whole file by its likeliest dialect, and which row is its header."""
    samples = [_Reading(text, separator, _SAMPLE) for separator in _SEPARATORS]
    best = max(samples, key=_Reading.fit)
    index = best.header_index() if any(best.fit()) else None
    if index is None:
        readings = (_Reading(text, separator) for separator in _SEPARATORS)
        table = next((each for each in readings if all(_extent(row) == 1 for row in each.rows)), best)
        return (table, table.lone_header_index()) if table is not best else (_Reading(text, ","), 0)
    # Typed by hand as "a, b": where the header has a space after each separator, it is part of the separator.
    is_spaced = all(cell.startswith(" ") for cell in best.rows[index][1:] if cell)
    table = _Reading(text, best.separator, skipinitialspace=is_spaced)
    if table.error and best.separator == "\t":  # many TSV files don't quote at all
        table = _Reading(text, "\t", quoting=csv.QUOTE_NONE)
    return table, index


def read_table(text: str, notes: list[str]) -> Iterator[tuple[str, Row]]:
    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        table, index = _locate(text)
    finally:
        csv.field_size_limit(usual_limit)
    if table.error:
        raise UsageError(table.error)
    if not table.rows:
        return
    header, header_line = table.rows[index], table.lines[index]
    if index:
        notes.append(f"the header is on line {header_line}, and what is above it was read as a title")
    names = [*map(column_name, header[: _extent(header)])]
    for name, times in Counter(filter(None, names)).items():
        if times > 1:
            raise UsageError(f"line {header_line} repeats the header {name!r}. Give each column its own.")
    body = table.rows[index + 1 :]
    for position, name in enumerate(names):
        # pandas leaves the first header blank, over its row numbers.
        if not name and any(cell.strip() for row in body for cell in row[position : position + 1]):
            if position:
                raise UsageError(f"line {header_line} has no header for column {position + 1}. Name that column.")
            names[0] = "#"

    for line, cells in zip(table.lines[index + 1 :], body, strict=True):
        if len(cells) != len(names) and not _extent(cells) <= len(names) <= len(cells):
            raise UsageError(
                f"line {line} has {len(cells)} cells, but the header on line {header_line} has {len(names)}. "
                f"Add what is missing, quote any cell that holds {table.separator!r}, "
                "and put a blank line after any title."
            )
        if cells == header:
            raise UsageError(f"line {line} repeats the header. Remove it.")
        row = TableRow(zip(names, cells, strict=False))
        row.pop("", None)
        yield f"line {line}", row
