"""A table's cells, and where its header stands below any title.

Finds the separator and the quoting of a CSV or TSV file.

Turns a table as people save it into rows, and refuses what it can't be sure of.
"""

import csv
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any, NamedTuple

from potato_xdist.datasets.rows import Placed, RowByName, TableRow, column_name
from potato_xdist.errors import UsageError
from potato_xdist.util.text import listing, shorten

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


_SEPARATORS = ",\t;|"
_LINE = re.compile(r".*\n|.+")
_SAMPLE = 200  # rows that decide the separator


def by_header(text: str, named: frozenset[str], notes: list[str]) -> Grid:
    """The table, by the separator that makes the most rows fit a header of several columns."""
    tables = []
    for sample in _samples(text):
        with suppress(UsageError):  # that is about a table of one column
            index = sample.header_index(named)
            width = extent(sample.rows[index]) if sample.rows else 0
            if width > 1:
                is_even = sample.is_even(0)
                is_tab = is_even and sample.separator == "\t"  # the least likely to be part of a text
                rank = (is_even, sample.count_fitting(index, width), -index, width, is_tab)
                tables.append((rank, sample, index))
    if tables:
        _, sample, index = max(tables, key=lambda table: table[0])
        return _whole(text, sample, index, notes)
    # One column: a separator that cuts none of its texts.
    for separator in _SEPARATORS:
        column = _parse(text, separator)
        if column.count_fitting(0, 1) == len(column.rows):
            return column
    return _parse(text, ",")


def by_width(text: str, width: int, notes: list[str]) -> Grid:
    """The table, by the separator that gives its rows a cell for each of columns=."""

    def fit(sample: Grid) -> tuple[float, bool, bool, int]:
        is_tab = width > 1 and sample.separator == "\t"
        stray_quotes = sum(cell.count('"') for row in sample.rows for cell in row)
        return sample.count_fitting(0, width) / (len(sample.rows) or 1), not sample.error, is_tab, -stray_quotes

    return _whole(text, max(_samples(text), key=fit), 0, notes)


def _samples(text: str) -> list[Grid]:
    samples = [_parse(text, separator, _SAMPLE) for separator in _SEPARATORS]
    if any(sample.error and sample.separator == "\t" for sample in samples):
        samples.append(_parse(text, "\t", _SAMPLE, quoting=csv.QUOTE_NONE))
    return samples


def _whole(text: str, sample: Grid, index: int, notes: list[str]) -> Grid:
    """All of the text, by the sample's separator. Its row `index` is the table's first."""
    first = sample.rows[index] if sample.rows else []
    table = _parse(text, sample.separator, skipinitialspace=is_spaced(first))
    if sample.separator != "\t" or '"' not in text:
        return table
    # Many TSV files don't quote at all. There, a cell that starts with a quote would swallow the rows below it.
    unquoted = _parse(text, "\t", quoting=csv.QUOTE_NONE)
    if table.error:
        return unquoted
    if len(first) > 1 and unquoted.is_even(index) and len(unquoted.rows[index]) == len(first):
        if not table.is_even(index):
            return unquoted
        if len(unquoted.rows) > len(table.rows):
            notes.append("each line is a whole row, so quotes were read as text. If a cell spans lines, use CSV")
            return unquoted
    return table


def _parse(text: str, separator: str, limit: int | None = None, **dialect: Any) -> Grid:
    """The table by one guess at its dialect."""
    table = Grid(separator)
    usual_limit = csv.field_size_limit(2**31 - 1)
    lines = (line[0] for line in _LINE.finditer(text))
    reader = csv.reader(lines, delimiter=separator, strict=True, **dialect)
    line = 1
    try:
        for cells in islice(reader, limit):
            table.add(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        table.error = f'line {line} has a broken quote ({error}). Close it, and write "" for a quote inside a cell.'
    finally:
        csv.field_size_limit(usual_limit)
    if table.error and separator != "\t" and '" ' in text:  # perhaps only a space after a closing quote
        edge, lead = f"[^{separator}\n]", " *" if dialect.get("skipinitialspace") else ""
        trimmed = re.sub(f'(?<!{edge})({lead}"[^"]*+(?:""[^"]*+)*+") *(?!{edge})', r"\1", text)
        if trimmed != text:
            return _parse(trimmed, separator, limit, **dialect)
    return table


_NO_HEADER = "If the file has no header, name the columns with columns=[...]."
# These two only decide whether the summary has a note.
_PLAIN_NAME = re.compile(r"(?:[^\W\d][\w ./()%$&#-]{0,39}|#)?")
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|sum|summe|gesamt|average|mean|итого|合計|合计|总计)\s*:?", re.IGNORECASE
)


def read_rows(table: Grid, columns: Sequence[str] | None, named: frozenset[str], notes: list[str]) -> Placed:
    """`columns` is that argument of @cases, and `named` the columns that its other arguments name."""
    if table.error:
        raise UsageError(table.error)
    if not table.rows:
        return
    if columns:
        first, start = _find_columns(table, columns, notes)
        header, source = list(columns), "columns="
        names = _names(header, [], source)
    else:
        first = table.header_index(named)
        start, line = first + 1, table.lines[first]
        header, source = table.rows[first], f"the header on line {line}"
        names = _names(header, table.rows[start:], f"line {line}")
        if not named and not _are_plain_names(header):
            shown = shorten(repr(names), 120)
            notes.append(f"line {line} was read as the header: {shown}. If it is a case, pass columns=[...]")
    if first:
        what = "the header is" if start > first else "the cases start"
        notes.append(f"{what} on line {table.lines[first]}, and what is above it was read as a title")
    if headings := _drop_headings(table, start, names):
        notes.append(f"a cell that is merged across the table was read as a heading, on line {listing(headings, 5)}")
    _fill_merged_cells(table, first, start, names)

    row_type = TableRow if columns else RowByName
    has_gaps = "" in names
    remarks, cut = [], []
    for line, cells in zip(table.lines[start:], table.rows[start:], strict=True):
        if len(cells) != len(names):
            if has_a_remark(cells, len(names), table.rows[first]):
                remarks.append(str(line))
                if not extent(cells[: len(names)]):
                    continue
            elif not fits(cells, len(names)):
                remedy = _remedy_for_a_wrong_width(table.separator, columns)
                raise UsageError(f"line {line} has {len(cells)} cells, but {source} has {len(names)}. {remedy}")
            elif len(table.rows[first]) == 1:
                cut.append(line)
        if cells == header:
            raise UsageError(f"line {line} repeats the header. Remove it. {_NO_HEADER}")
        row = row_type(zip(names, cells, strict=False))
        if has_gaps:
            del row[""]
        yield f"line {line}", row

    if remarks:
        notes.append(f"what is beside the table was not read, on line {listing(remarks, 5)}")
    if cut:
        notes.append(f"the {table.separator!r} that ends line {cut[0]} was dropped. To keep it, quote the cell")
    label = next(filter(None, map(str.strip, table.rows[-1])), "")
    if _TOTAL.fullmatch(label) and len(table.rows) > start + 1:
        notes.append(f"line {table.lines[-1]} starts with {label!r}, and was read as a case. If it is none, remove it")


def _remedy_for_a_wrong_width(separator: str, columns: Sequence[str] | None) -> str:
    if columns or not separator:
        return "Name each column."
    return f"Add what is missing, quote any cell that holds {separator!r}, and put a blank line after any title."


def _find_columns(table: Grid, columns: Sequence[str], notes: list[str]) -> tuple[int, int]:
    """Which row starts the table, and which is its first case. They differ if columns= is the file's own header."""
    wanted = [column_name(name) for name in columns]
    top = [[column_name(cell) for cell in row[: extent(row)]] for row in table.rows[:TOP_ROWS]]
    for index, cells in enumerate(top):
        if cells == wanted or (wanted[0] == "#" and cells == ["", *wanted[1:]]):
            return index, index + 1
        if sorted(cells) == sorted(wanted):
            raise UsageError(f"line {table.lines[index]} has the names of columns= in another order. Use that order.")
        if [cell for cell in cells if cell] == wanted:
            raise UsageError(f"the header on line {table.lines[index]} has an empty column. Remove that column.")
    first = next((index for index, cells in enumerate(top) if len(cells) > 1), 0)
    if first not in table.follows_a_blank:
        first = 0
    shares_a_name = any(cell == name for cell, name in zip(top[first], wanted, strict=False))
    stands_out = _are_plain_names(top[first]) and not all(map(_are_plain_names, top[first:]))
    if shares_a_name or stands_out:
        notes.append(f"line {table.lines[first]} was read as a case. If it is the header, give its names in columns=")
    return first, first


def _are_plain_names(cells: list[str]) -> bool:
    return all(_PLAIN_NAME.fullmatch(cell.strip()) for cell in cells)


def _names(header: list[str], body: list[list[str]], place: str) -> list[str]:
    """Each column's name, which is "" for an empty column."""
    names = [cell.strip() for cell in header[: extent(header)]]
    for name, times in Counter(map(column_name, filter(None, names))).items():
        if times > 1:
            raise UsageError(f"{place} repeats the header {name!r}. Give each column its own. {_NO_HEADER}")
    for position, name in enumerate(names):
        # pandas leaves the first header blank, over its row numbers.
        if not name and any(cell.strip() for row in body for cell in row[position : position + 1]):
            if position:
                remedy = "Name that column. If that line is a title, name a column of the real header in inputs=."
                raise UsageError(f"{place} has no header for column {position + 1}. {remedy}")
            names[0] = "#"
    return names


def _drop_headings(table: Grid, start: int, names: list[str]) -> list[str]:
    """A cell that spans all of the cases' columns would be a question that is its own answer."""
    named = [position for position, name in enumerate(names) if name]
    wide = [each for each in table.merged if len(named) > 1 and all(position in each.columns for position in named)]
    if not wide:
        return []
    headings = {each.lines.start for each in wide}.intersection(table.lines[start:])
    table.rows = [row for line, row in zip(table.lines, table.rows, strict=True) if line not in headings]
    table.lines = [line for line in table.lines if line not in headings]
    return [str(line) for line in sorted(headings)]


def _fill_merged_cells(table: Grid, first: int, start: int, names: list[str]) -> None:
    """Only in the cases' named columns, so that a merged title stays one cell and a tall row stays one case."""
    for merged in table.merged:
        top, end = bisect_left(table.lines, merged.lines.start), bisect_left(table.lines, merged.lines.stop)
        if top <= first < start < end:
            raise UsageError(f"the header {merged.text!r} is merged with the row below it. Make the header one row.")
        for row in table.rows[max(top, start) : end]:
            for position, name in enumerate(names):
                if name and position in merged.columns:
                    row[position] = merged.text
