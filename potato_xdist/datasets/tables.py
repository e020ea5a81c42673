"""Tables as people save them: finds the separator and the header, and refuses what it can't be sure of."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from potato_xdist.datasets import limits
from potato_xdist.datasets.headers import has_a_known_name, header_evidence
from potato_xdist.datasets.reading import Reading
from potato_xdist.datasets.rows import Row, TableRow, column_name
from potato_xdist.errors import UsageError
from potato_xdist.text import listing, shorten

_SEPARATORS = ",\t;|"
_SAMPLE = 200  # rows that decide the separator
_MAX_TITLE_ROWS = 10
_ONE_WORD = re.compile(r"\s*[\w-]+\s*")
_NO_HEADER = "If the file has no header, name the columns with columns=[...]."
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|sum|summe|gesamt|average|mean|итого|合計|合计|总计)\s*:?", re.IGNORECASE
)


class _Table:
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
        counts = [*map(reading.count_names, self.rows[: _MAX_TITLE_ROWS + 1])]
        if max(counts) and _extent(self.rows[best := counts.index(max(counts))]) > 1:
            return best
        has_a_name = [has_a_known_name(row, reading) for row in self.rows[: index + 2]]
        if has_a_name[index]:
            return index
        if self.rows[index][0].startswith("# ") and any(has_a_name[index + 1 :]):
            return index + 1  # below a comment
        named = next((above for above in range(index) if has_a_name[above]), index)
        if named == index and self._is_prose(index):
            return None
        if _extent(self.rows[named]) > 1:
            return named
        return None if self._is_no_title(named, index) or reading.count_names(self.rows[named]) else index

    def _is_prose(self, index: int) -> bool:
        """Whether a row right below rows of one cell is only a text with commas, in a table of one column."""
        row = self.rows[index]
        if not index or index in self.follows_a_blank or not all(cell.startswith(" ") for cell in row[1:]):
            return False
        return (header_evidence(row, self.rows[index + 1 : index + 1 + _SAMPLE]) or 0) <= 0 and not self.is_even(index)

    def _is_no_title(self, row: int, header: int) -> bool:
        """A title such as "Questions" stands right above its table or apart from it, and has a capital."""
        return header not in self.follows_a_blank and (header > row + 1 or self.rows[row][0].islower())

    def _first_wide_row(self) -> int | None:
        """Of several cells, unless a blank row parts it, as a title, from a wider one."""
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

    def lone_header_index(self, reading: Reading) -> int:
        """In a single column, only its being one word tells a header from a title, unless the test names it."""
        cells = [row[0] for row in self.rows[:_MAX_TITLE_ROWS]]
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
            f"Start the file with a header of one word, right above the rows. {_NO_HEADER}"
        )

    def fit(self, reading: Reading) -> tuple[int, int, int]:
        """How well this guess explains the file. All zeros if it makes no table of several columns."""
        index = self.header_index(reading)
        if index is None:
            return 0, 0, 0
        width = _extent(self.rows[index])
        fitting = sum(_extent(row) <= width <= len(row) for row in self.rows[index:])
        # A few separators in the cells of a single column don't make a table under a long title.
        if index and (fitting < 2 or fitting * 2 <= len(self.rows) - index or index > fitting + 1):
            return 0, 0, 0
        return fitting, -index, width


def _parse(text: str, separator: str, limit: int | None = None, **dialect: Any) -> _Table:
    """The table by one guess at its dialect."""
    table = _Table(separator)
    reader = csv.reader(_lines(text), delimiter=separator, strict=True, **dialect)
    line = 1
    try:
        for cells in islice(reader, limit):
            table.add(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        table.error = f'line {line} has a broken quote ({error}). Close it, and write "" for a quote inside a cell.'
    if table.error and separator != "\t" and '" ' in text:  # perhaps only a space after a closing quote
        edge, lead = f"[^{separator}\n]", " *" if dialect.get("skipinitialspace") else ""
        trimmed = re.sub(f'(?<!{edge})({lead}"[^"]*+(?:""[^"]*+)*+") *(?!{edge})', r"\1", text)
        if trimmed != text:
            return _parse(trimmed, separator, limit, **dialect)
    return table


def _lines(text: str) -> Iterator[str]:
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        yield text[start:end]
        start = end


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def _without_side_remarks(table: _Table, reading: Reading) -> _Table:
    """What an empty column parts from a sheet's table, under no header, is none of its cells."""
    rows = table.rows
    if not table.is_even(0):
        return table
    is_filled = [any(row[column].strip() for row in rows) for column in range(len(rows[0]))]
    after = max(is_filled.index(True) + 1, len(reading.columns or ()))
    gap = next((column for column in range(after, len(is_filled)) if not is_filled[column]), len(is_filled))
    if not any(is_filled[gap:]):
        return table
    remarked = [index for index, row in enumerate(rows) if _extent(row) > gap]
    first_whole = next(index for index, row in enumerate(rows) if row[gap - 1].strip() or not is_filled[gap - 1])
    is_headed = not reading.columns and (first_whole in remarked or has_a_known_name(rows[remarked[0]], reading))
    if is_headed or (gap == 1 and len(remarked) * 2 > len(rows)):
        return table
    narrow = _Table(table.separator)
    narrow.remarks = [table.lines[index] for index in remarked]
    for index, (line, row) in enumerate(zip(table.lines, rows, strict=True)):
        if index in table.follows_a_blank:
            narrow.add(line, [])
        narrow.add(line, row[:gap])
    return narrow


def _samples(text: str, reading: Reading) -> list[_Table]:
    return [_without_side_remarks(_parse(text, separator, _SAMPLE), reading) for separator in _SEPARATORS]


def _locate(text: str, reading: Reading, notes: list[str]) -> tuple[_Table, int]:
    """The whole file by its likeliest dialect, and which row is its header."""
    samples = _samples(text, reading)

    def rank(sample: _Table) -> tuple[bool, tuple[int, int, int], bool]:
        is_even = sample.is_even(0) and len(sample.rows[0]) > 1
        return is_even, sample.fit(reading), is_even and sample.separator == "\t"  # the least likely in a text

    best = max(samples, key=rank)
    if not best.rows:  # the first line breaks the rules of quoting, which a TSV file may do
        best = _parse(text, "\t", _SAMPLE, quoting=csv.QUOTE_NONE)
    index = best.header_index(reading) if any(best.fit(reading)) else None
    if index is None:
        parsed = (_without_side_remarks(_parse(text, separator), reading) for separator in _SEPARATORS)
        table = next((each for each in parsed if all(_extent(row) == 1 for row in each.rows)), None)
        return (table, table.lone_header_index(reading)) if table else (_parse(text, ","), 0)
    return _without_side_remarks(_whole(text, best, index, notes), reading), index


def _whole(text: str, sample: _Table, index: int, notes: list[str]) -> _Table:
    # Typed by hand as "a, b": where the header has a space after each separator, it is part of the separator.
    first = sample.rows[index] if sample.rows else []
    is_spaced = len(first) > 1 and all(cell.startswith(" ") for cell in first[1:] if cell)
    table = _parse(text, sample.separator, skipinitialspace=is_spaced)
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


def _by_width(text: str, reading: Reading, notes: list[str]) -> _Table:
    """A table without a header, by the separator that gives its rows a cell for each of columns=."""
    width = len(reading.columns or ())
    samples = _samples(text, reading)
    samples.append(_parse(text, "\t", _SAMPLE, quoting=csv.QUOTE_NONE))

    def fit(sample: _Table) -> tuple[float, bool, bool, int, tuple[int, int, int]]:
        fitting = sum(_extent(row) <= width <= len(row) for row in sample.rows)
        is_tab = width > 1 and sample.separator == "\t"  # the least likely to be part of a text
        stray_quotes = sum(cell.count('"') for row in sample.rows for cell in row)
        return fitting / (len(sample.rows) or 1), not sample.error, is_tab, -stray_quotes, sample.fit(Reading())

    return _without_side_remarks(_whole(text, max(samples, key=fit), 0, notes), reading)


def read_table(text: str, reading: Reading, notes: list[str]) -> Iterator[tuple[str, Row]]:
    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        table, index = (_by_width(text, reading, notes), 0) if reading.columns else _locate(text, reading, notes)
    finally:
        csv.field_size_limit(usual_limit)
    if table.error:
        raise UsageError(table.error)
    return _rows(table, index, reading, notes)


def read_sheet(cells: Iterable[list[str]], reading: Reading, notes: list[str]) -> Iterator[tuple[str, Row]]:
    table, columns = _Table(), reading.columns
    for line, row in enumerate(cells, 1):
        table.add(line, row[: _extent(row)])
    # A sheet stores no empty cells at the end of a row, and its table may not start in column A.
    margin = min((next(n for n, cell in enumerate(row) if cell.strip()) for row in table.rows), default=0)
    width = max([*(len(row) - margin for row in table.rows), len(columns or ())])
    limits.check_size(width * len(table.rows) * 8, "with its empty cells, the sheet")
    table.rows = [row[margin:] + [""] * (width + margin - len(row)) for row in table.rows]
    table = _without_side_remarks(table, reading)
    is_lone = all(_extent(row) == 1 for row in table.rows)
    index = 0 if columns else table.lone_header_index(reading) if is_lone else table.header_index(reading) or 0
    return _rows(table, index, reading, notes)


def _rows(table: _Table, index: int, reading: Reading, notes: list[str]) -> Iterator[tuple[str, Row]]:
    if not table.rows:
        return
    if table.remarks:
        notes.append(f"what is beside the table was not read, on line {listing([*map(str, table.remarks)], 5)}")
    if columns := reading.columns:
        header, start = list(columns), _first_data_row(table, columns, notes)
        names, source = _names(header, [], "columns="), "columns="
    else:
        header, start, line = table.rows[index], index + 1, table.lines[index]
        if not reading.count_names(header):
            _check_header(table, index, reading, notes)
        if index:
            notes.append(f"the header is on line {line}, and what is above it was read as a title")
        names, source = _names(header, table.rows[start:], f"line {line}"), f"the header on line {line}"

    has_gaps = "" in names
    for line, cells in zip(table.lines[start:], table.rows[start:], strict=True):
        if len(cells) != len(names) and not _extent(cells) <= len(names) <= len(cells):
            remedy = (
                f"Add what is missing, quote any cell that holds {table.separator!r}, "
                "and put a blank line after any title."
            )
            raise UsageError(
                f"line {line} has {len(cells)} cells, but {source} has {len(names)}. "
                + (remedy if table.separator and not columns else "Name each column.")
            )
        if cells == header:
            raise UsageError(f"line {line} repeats the header. Remove it. {_NO_HEADER}")
        row = TableRow(zip(names, cells, strict=False))
        if has_gaps:
            del row[""]
        yield f"line {line}", row
    if _TOTAL.fullmatch(label := next(filter(None, map(str.strip, table.rows[-1])))) and len(table.rows) > start + 1:
        notes.append(f"line {table.lines[-1]} starts with {label!r}, and was read as a case. If it is none, remove it")


def _check_header(table: _Table, index: int, reading: Reading, notes: list[str]) -> None:
    header, line = table.rows[index], table.lines[index]
    evidence = header_evidence(header, table.rows[index + 1 : index + 1 + _SAMPLE])
    shown = shorten(repr(header), 120)
    # A test that asks for a column by name would fail without the header. One that goes by position would not.
    if reading.is_by_position if evidence is None else evidence <= 0:
        raise UsageError(
            f"line {line} {'may be' if evidence is None else 'looks like'} a case and not a header: {shown}. "
            "Name the columns with columns=[...]. If it is the header, give its names there."
        )
    if evidence is None and index > 1 and index not in table.follows_a_blank:
        raise UsageError(
            f"can't tell whether the header is on line {table.lines[0]} or {line}. "
            "Put a blank line after any title, or name the columns with columns=[...]."
        )
    if evidence is None or reading.is_by_position:
        notes.append(f"line {line} was read as the header: {shown}. If it is a case, pass columns=[...]")


def _first_data_row(table: _Table, columns: Sequence[str], notes: list[str]) -> int:
    """With columns=, that is the first row, unless the file has this very header."""
    wanted = [*map(column_name, columns)]
    for index, row in enumerate(table.rows[: _MAX_TITLE_ROWS + 1]):
        if [*map(column_name, row[: _extent(row)])] == wanted:
            if index:
                notes.append(f"the header is on line {table.lines[index]}, and what is above it was read as a title")
            return index + 1
        if sorted(map(column_name, row[: _extent(row)])) == sorted(wanted):
            raise UsageError(f"line {table.lines[index]} has the names of columns= in another order. Drop columns=.")
    below_title = next((index for index, row in enumerate(table.rows[:_MAX_TITLE_ROWS]) if _extent(row) > 1), 0)
    if below_title and below_title in table.follows_a_blank:
        notes.append(f"the cases start on line {table.lines[below_title]}, and what is above was read as a title")
        return below_title
    if (header_evidence(table.rows[0], table.rows[1:_SAMPLE]) or 0) > 1:
        notes.append(f"line {table.lines[0]} looks like a header, but was read as a case. If it is one, drop columns=")
    return 0


def _names(header: list[str], body: list[list[str]], place: str) -> list[str]:
    names = [cell.strip() for cell in header[: _extent(header)]]
    for name, times in Counter(map(column_name, filter(None, names))).items():
        if times > 1:
            raise UsageError(f"{place} repeats the header {name!r}. Give each column its own. {_NO_HEADER}")
    for position, name in enumerate(names):
        # pandas leaves the first header blank, over its row numbers.
        if not name and any(cell.strip() for row in body for cell in row[position : position + 1]):
            if position:
                raise UsageError(f"{place} has no header for column {position + 1}. Name that column.")
            names[0] = "#"
    return names
