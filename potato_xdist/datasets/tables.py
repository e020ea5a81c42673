"""This module reads a table as people save it, with titles and remarks, and refuses what it can't be sure of.

It takes three steps:

1. `parse_with_header` or `parse_with_width` finds the separator and the quoting of a CSV or TSV file, and returns its
   cells as a `Grid`. For an .xlsx file, `workbooks.py` makes the `Grid`.
2. `Grid.header_index` finds the header, which may stand below a title.
3. `read_rows` names the columns, and makes a `Row` of each line below the header.

Throughout, an `index` counts the rows of a `Grid` from 0, and a `line` counts the lines of the file from 1. `named` is
the set of columns that arguments of `@cases` such as `inputs=` name. `notes` collects what the summary tells the user.
"""

import csv
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Any, NamedTuple

from potato_xdist.datasets.rows import PlacedRows, RowByName, TableRow, column_name
from potato_xdist.errors import UsageError
from potato_xdist.util.text import listing, shorten

_SEPARATORS = ",\t;|"  # Of two that fit equally well, the earlier one wins.
_SAMPLE_ROWS = 200  # So many rows decide the separator.
_TOP_ROWS = 11  # The header is among so many rows.
_LONGEST_TITLE = 3  # rows, above a table of one column
_COMMENT_STARTS = ("#", "sep=")
_LINE = re.compile(r".*\n|.+")
_ONE_WORD = re.compile(r"\s*[^\W\d][\w-]*\s*")
_NO_HEADER = "If the file has no header, name the columns with columns=[...]."

# These two only decide whether the summary has a note.
_PLAIN_NAME = re.compile(r"(?:[^\W\d][\w ./()%$&#-]{0,39}|#)?")
_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|sum|summe|gesamt|average|mean|итого|合計|合计|总计)\s*:?", re.IGNORECASE
)


class MergedCell(NamedTuple):
    """A `MergedCell` is a cell of a workbook that spans several lines or columns. The columns count from 0."""

    lines: range
    columns: range
    text: str


@dataclass
class Grid:
    """A `Grid` holds the cells of a file as texts, without the blank rows. Any title is still among its rows."""

    separator: str = ""  # empty for a workbook
    rows: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)  # the line on which each row starts
    follows_a_blank: set[int] = field(default_factory=set)  # the index of each row that has a blank line above it
    merged: list[MergedCell] = field(default_factory=list)
    error: str | None = None  # why the parser stopped early, if it did

    def add(self, line: int, cells: list[str]) -> None:
        if any(map(str.strip, cells)):
            self.lines.append(line)
            self.rows.append(cells)
        else:
            self.follows_a_blank.add(len(self.rows))

    def is_even(self, index: int) -> bool:
        """Tell whether the parser met no error, and all rows from `index` on have the same number of cells."""
        return not self.error and len(set(map(len, self.rows[index:]))) == 1

    def count_fitting(self, index: int, width: int) -> int:
        """Count the rows from `index` on that fit a table of `width` columns, with or without a remark beside it."""
        return sum(_fits(row, width) or _has_a_remark(row, width, self.rows[index]) for row in self.rows[index:])

    def header_index(self, named: frozenset[str]) -> int:
        """Return the index of the header. It is the first row below any title, unless `named` points to another."""
        # By their shape, the first of these rows is the header. With inputs="question", the second is, as only it has
        # that column.
        #
        #     Capitals,2024
        #     question,answer
        #     Peru?,Lima
        by_shape = self._header_of_several_columns()
        if named:
            top = self.rows[:_TOP_ROWS]
            by_name = [index for index, row in enumerate(top) if named <= set(map(column_name, row))]
            if by_name and by_shape not in by_name:
                return by_name[0]
        return self._header_of_one_column() if by_shape is None else by_shape

    def _header_of_several_columns(self) -> int | None:
        """Return the index of the header by the shape of the rows, or None if the table has only one column."""
        top = self.rows[:_TOP_ROWS]
        candidates = [index for index, row in enumerate(top) if _may_be_a_wide_header(row, is_first=index == 0)]
        if not candidates:
            return None
        for index in candidates[1:]:
            if self._is_below_a_narrower_title(index):
                return index
        index = candidates[0]
        if index == 0 or not self.separator or top[0][0].startswith(_COMMENT_STARTS):
            return index
        return index if self._starts_a_table(index) else None

    def _is_below_a_narrower_title(self, index: int) -> bool:
        """Tell whether this row follows a blank line, has no gaps, and is wider than each row above it."""
        # This finds the header on line 3, though line 1 has several cells too.
        #
        #     Author,Ann
        #
        #     id,question,answer
        row = self.rows[index]
        width = filled_width(row)
        return index in self.follows_a_blank and width > max(map(filled_width, self.rows[:index])) and all(row[:width])

    def _starts_a_table(self, index: int) -> bool:
        """Tell whether the first row of several cells is a header, and not a text that holds the separator."""
        # On the left, line 1 is a title and line 2 is the header. On the right, line 1 is the header of one column, as
        # line 2 has a space after its comma.
        #
        #     Capitals of the world        question
        #     question,answer              Hello, who are you?
        #     Peru?,Lima                   What time is it?
        row = self.rows[index]
        fitting = self.count_fitting(index, filled_width(row))
        remaining = len(self.rows) - index
        has_one_word_above = _ONE_WORD.fullmatch(self.rows[0][0])
        looks_like_a_text = _is_spaced(row) or (has_one_word_above and fitting < remaining)
        if looks_like_a_text and index not in self.follows_a_blank:
            return False
        return fitting * 2 > remaining

    def _header_of_one_column(self) -> int:
        """Return the index of the header where no row is wider than another, so that only the words can tell."""
        # A title must be a comment or have a blank line below it, and the header below it must be one word.
        #
        #     # My questions / question / Who are you?    The header is on line 2.
        #     My questions / question / Who are you?      Line 2 may be the header or a case, so this is refused.
        #     My animals / cat / dog                      Line 2 is like the other cases, so the header is on line 1.
        cells = [row[0] for row in self.rows[:_TOP_ROWS]]
        words = [index for index, cell in enumerate(cells) if _ONE_WORD.fullmatch(cell)]
        if words and 0 < words[0] <= _LONGEST_TITLE:
            first_word = words[0]
            is_below_comments = all(cell.startswith(_COMMENT_STARTS) for cell in cells[:first_word])
            if first_word in self.follows_a_blank or is_below_comments:
                return first_word
            if len(words) == 1:
                raise self._unsure_of_header(first_word)
        elif words[:2] == [0, 1] and 1 in self.follows_a_blank:  # The first word may be a title.
            raise self._unsure_of_header(1)
        return 0

    def _unsure_of_header(self, other_index: int) -> UsageError:
        return UsageError(
            f"can't tell whether the header is on line {self.lines[0]} or {self.lines[other_index]}. "
            "Start the file with a header of one word, right above the rows, or name the column with columns=[...]."
        )


def filled_width(cells: list[str]) -> int:
    """Return the number of cells up to the last one that holds anything. It is 3 for ["a", "", "b", ""]."""
    return next((index for index in range(len(cells), 0, -1) if cells[index - 1].strip()), 0)


def _fits(cells: list[str], width: int) -> bool:
    """Tell whether there is a cell for each of `width` columns, and only empty ones beyond them."""
    return filled_width(cells) <= width <= len(cells)


def _has_a_remark(cells: list[str], width: int, first_row: list[str]) -> bool:
    """Tell whether an empty cell parts the table from what else is in this row, as in a sheet or its export."""
    # Below the header `question,answer,,` the row `Peru?,Lima,,check this` has a remark.
    return len(cells) == len(first_row) and filled_width(cells) > width and not cells[width].strip()


def _is_spaced(cells: list[str]) -> bool:
    """Tell whether a space follows each separator, as in a sentence or a table typed by hand."""
    return filled_width(cells) > 1 and all(cell.startswith(" ") for cell in cells[1:] if cell)


def _may_be_a_wide_header(cells: list[str], is_first: bool) -> bool:
    """Tell whether a row has several cells, and is no comment. Below the first row, two must be side by side."""
    if cells[0].startswith("#") and _is_spaced(cells):
        return False
    if is_first:
        return filled_width(cells) > 1
    return any(left.strip() and right.strip() for left, right in pairwise(cells))


class _SeparatorRank(NamedTuple):
    """A `_SeparatorRank` says how well a separator suits a file. Higher is better, and earlier fields count more."""

    is_even: bool
    fitting_rows: int
    minus_header_index: int
    width: int
    is_tab: bool  # A tab is the least likely to be part of a text.


def parse_with_header(text: str, named: frozenset[str], notes: list[str]) -> Grid:
    """Parse a file by the separator that makes the most rows fit a header of several columns."""
    # By ";" each of these rows has two cells. By "," only the second has, so ";" wins.
    #
    #     question;answer
    #     Lima, Peru?;yes
    #     Oslo?;no
    candidates = []
    for sample in _samples(text):
        try:
            index = sample.header_index(named)
        except UsageError:  # This separator gives only one column.
            continue
        width = filled_width(sample.rows[index]) if sample.rows else 0
        if width > 1:
            is_even = sample.is_even(0)
            rank = _SeparatorRank(
                is_even=is_even,
                fitting_rows=sample.count_fitting(index, width),
                minus_header_index=-index,
                width=width,
                is_tab=is_even and sample.separator == "\t",
            )
            candidates.append((rank, sample, index))
    if not candidates:
        return _parse_one_column(text)
    _, sample, index = max(candidates, key=lambda candidate: candidate[0])
    return _parse_like(sample, index, text, notes)


def parse_with_width(text: str, width: int, notes: list[str]) -> Grid:
    """Parse a file by the separator that gives most of its rows `width` cells, one for each name in `columns=`."""

    def rank(sample: Grid) -> tuple[float, bool, bool, int]:
        share_fitting = sample.count_fitting(0, width) / (len(sample.rows) or 1)
        is_tab = width > 1 and sample.separator == "\t"
        stray_quotes = sum(cell.count('"') for row in sample.rows for cell in row)
        return share_fitting, not sample.error, is_tab, -stray_quotes

    return _parse_like(max(_samples(text), key=rank), 0, text, notes)


def _samples(text: str) -> list[Grid]:
    """Parse the start of a file by each separator. If its quotes are broken as a TSV file, try it without quoting."""
    samples = [_parse(text, separator, _SAMPLE_ROWS) for separator in _SEPARATORS]
    if any(sample.error and sample.separator == "\t" for sample in samples):
        samples.append(_parse(text, "\t", _SAMPLE_ROWS, quoting=csv.QUOTE_NONE))
    return samples


def _parse_one_column(text: str) -> Grid:
    """Parse a file of one column, by a separator that cuts none of its texts."""
    for separator in _SEPARATORS:
        column = _parse(text, separator)
        if column.count_fitting(0, 1) == len(column.rows):
            return column
    return _parse(text, ",")


def _parse_like(sample: Grid, index: int, text: str, notes: list[str]) -> Grid:
    """Parse a whole file by the separator of `sample`, and choose its quoting. The table starts at row `index`."""
    first_row = sample.rows[index] if sample.rows else []
    quoted = _parse(text, sample.separator, skipinitialspace=_is_spaced(first_row))
    if sample.separator != "\t" or '"' not in text:
        return quoted

    # Many TSV files don't quote at all. There, a cell that starts with a quote would swallow the rows below it. With
    # quoting, lines 2 and 3 of this file are one row. Without it, each line has two cells, so that reading wins.
    #
    #     question<TAB>answer
    #     "Hi<TAB>yes
    #     Bye"<TAB>no
    unquoted = _parse(text, "\t", quoting=csv.QUOTE_NONE)
    if quoted.error:
        return unquoted
    width = len(first_row)
    is_each_line_a_row = width > 1 and unquoted.is_even(index) and len(unquoted.rows[index]) == width
    if not is_each_line_a_row:
        return quoted
    if not quoted.is_even(index):
        return unquoted
    if len(unquoted.rows) > len(quoted.rows):
        notes.append("each line is a whole row, so quotes were read as text. If a cell spans lines, use CSV")
        return unquoted
    return quoted


def _parse(text: str, separator: str, limit: int | None = None, **dialect: Any) -> Grid:
    """Parse a file, or its first `limit` rows, by one guess at its separator. `dialect` goes to `csv.reader`."""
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
    if table.error and separator != "\t" and '" ' in text:
        trimmed = _without_spaces_after_quotes(text, separator, is_spaced=dialect.get("skipinitialspace", False))
        if trimmed != text:
            return _parse(trimmed, separator, limit, **dialect)
    return table


def _without_spaces_after_quotes(text: str, separator: str, is_spaced: bool) -> str:
    """Remove the spaces after each quoted cell, which `csv` takes for an error: `"a" ,b` becomes `"a",b`."""
    in_a_cell = f"[^{separator}\n]"
    indent = " *" if is_spaced else ""
    quoted_cell = '"[^"]*+(?:""[^"]*+)*+"'
    return re.sub(f"(?<!{in_a_cell})({indent}{quoted_cell}) *(?!{in_a_cell})", r"\1", text)


class _Header(NamedTuple):
    """A `_Header` says what a table's columns are called, and where its cases begin."""

    cells: list[str]  # as they were typed, in the file or in columns=
    names: list[str]  # of the columns, with "" for an empty one
    source: str  # for messages, as in "the header on line 3"
    first_row: int  # the index of the first row below any title
    first_case: int  # the same if the file has no header, and else the next


def read_rows(table: Grid, columns: Sequence[str] | None, named: frozenset[str], notes: list[str]) -> PlacedRows:
    """Yield a row for each case in the table. `columns` is that argument of `@cases`."""
    if table.error:
        raise UsageError(table.error)
    if not table.rows:
        return
    header = _given_header(table, columns, notes) if columns else _own_header(table, named, notes)
    if header.first_row:
        what = "the header is" if header.first_case > header.first_row else "the cases start"
        notes.append(f"{what} on line {table.lines[header.first_row]}, and what is above it was read as a title")
    _drop_headings(table, header, notes)
    _fill_merged_cells(table, header)

    row_type = TableRow if columns else RowByName
    names, header_cells = header.names, header.cells
    width = len(names)
    has_empty_columns = "" in names
    lines_with_remarks = []
    lines_cut_short = []
    for line, cells in zip(table.lines[header.first_case :], table.rows[header.first_case :], strict=True):
        if len(cells) != width:
            first_row = table.rows[header.first_row]
            if _has_a_remark(cells, width, first_row):
                lines_with_remarks.append(str(line))
                if not filled_width(cells[:width]):  # The remark is all that the row has.
                    continue
            elif not _fits(cells, width):
                remedy = _remedy_for_a_wrong_width(table.separator, columns)
                raise UsageError(f"line {line} has {len(cells)} cells, but {header.source} has {width}. {remedy}")
            elif len(first_row) == 1:  # In a single column, a separator at the end may have been part of the text.
                lines_cut_short.append(line)
        if cells == header_cells:
            raise UsageError(f"line {line} repeats the header. Remove it. {_NO_HEADER}")
        row = row_type(zip(names, cells, strict=False))
        if has_empty_columns:
            del row[""]
        yield f"line {line}", row

    if lines_with_remarks:
        notes.append(f"what is beside the table was not read, on line {listing(lines_with_remarks, 5)}")
    if lines_cut_short:
        line = lines_cut_short[0]
        notes.append(f"the {table.separator!r} that ends line {line} was dropped. To keep it, quote the cell")
    _note_a_row_of_totals(table, header, notes)


def _own_header(table: Grid, named: frozenset[str], notes: list[str]) -> _Header:
    """Return the header that the file itself has."""
    index = table.header_index(named)
    cells, line = table.rows[index], table.lines[index]
    names = _column_names(cells, body=table.rows[index + 1 :], place=f"line {line}")
    if not named and not _are_plain_names(cells):
        shown = shorten(repr(names), 120)
        notes.append(f"line {line} was read as the header: {shown}. If it is a case, pass columns=[...]")
    return _Header(cells, names, source=f"the header on line {line}", first_row=index, first_case=index + 1)


def _given_header(table: Grid, columns: Sequence[str], notes: list[str]) -> _Header:
    """Return the header that `columns=` gives. The file may have the same one, or none."""
    wanted = [column_name(name) for name in columns]
    top = [[column_name(cell) for cell in row[: filled_width(row)]] for row in table.rows[:_TOP_ROWS]]
    index = _index_of_names(wanted, top, table.lines)
    if index is None:
        first_row = first_case = _first_case_without_header(wanted, top, table, notes)
    else:
        first_row, first_case = index, index + 1
    names = _column_names(list(columns), body=[], place="columns=")
    return _Header(list(columns), names, source="columns=", first_row=first_row, first_case=first_case)


def _index_of_names(wanted: list[str], top: list[list[str]], lines: list[int]) -> int | None:
    """Return the index of the row of `top` that has exactly the `wanted` names, if any. Refuse one that nearly has."""
    for index, cells in enumerate(top):
        if cells == wanted or (wanted[0] == "#" and cells == ["", *wanted[1:]]):
            return index
        if sorted(cells) == sorted(wanted):
            raise UsageError(f"line {lines[index]} has the names of columns= in another order. Use that order.")
        if [cell for cell in cells if cell] == wanted:
            raise UsageError(f"the header on line {lines[index]} has an empty column. Remove that column.")
    return None


def _first_case_without_header(wanted: list[str], top: list[list[str]], table: Grid, notes: list[str]) -> int:
    """Return the index of the first case, and add a note if it looks like a header. A title must stand apart."""
    index = next((index for index, cells in enumerate(top) if len(cells) > 1), 0)
    if index not in table.follows_a_blank:
        index = 0
    shares_a_name = any(cell == name for cell, name in zip(top[index], wanted, strict=False))
    stands_out = _are_plain_names(top[index]) and not all(map(_are_plain_names, top[index:]))
    if shares_a_name or stands_out:
        notes.append(f"line {table.lines[index]} was read as a case. If it is the header, give its names in columns=")
    return index


def _are_plain_names(cells: list[str]) -> bool:
    return all(_PLAIN_NAME.fullmatch(cell.strip()) for cell in cells)


def _column_names(header: list[str], body: list[list[str]], place: str) -> list[str]:
    """Return each column's name, which is "" for an empty column. `place` says in errors where the header is."""
    names = [cell.strip() for cell in header[: filled_width(header)]]
    for name, times in Counter(map(column_name, filter(None, names))).items():
        if times > 1:
            raise UsageError(f"{place} repeats the header {name!r}. Give each column its own. {_NO_HEADER}")
    for position, name in enumerate(names):
        if name or not any(position < len(row) and row[position].strip() for row in body):
            continue
        if position > 0:
            remedy = "Name that column. If that line is a title, name a column of the real header in inputs=."
            raise UsageError(f"{place} has no header for column {position + 1}. {remedy}")
        names[0] = "#"  # pandas leaves the first header blank, above its row numbers.
    return names


def _drop_headings(table: Grid, header: _Header, notes: list[str]) -> None:
    """Remove each row that is one cell across all columns. As a case, it would be a question that answers itself."""
    positions = [position for position, name in enumerate(header.names) if name]
    wide_cells = [cell for cell in table.merged if all(position in cell.columns for position in positions)]
    if len(positions) < 2 or not wide_cells:
        return
    headings = {cell.lines.start for cell in wide_cells}.intersection(table.lines[header.first_case :])
    table.rows = [row for line, row in zip(table.lines, table.rows, strict=True) if line not in headings]
    table.lines = [line for line in table.lines if line not in headings]
    if headings:
        lines = listing([str(line) for line in sorted(headings)], 5)
        notes.append(f"a cell that is merged across the table was read as a heading, on line {lines}")


def _fill_merged_cells(table: Grid, header: _Header) -> None:
    """Copy the text of each merged cell to the cells that it covers.

    Only the named columns of the cases are filled, so a merged title stays one cell and a tall row stays one case.
    """
    for merged in table.merged:
        start = bisect_left(table.lines, merged.lines.start)
        end = bisect_left(table.lines, merged.lines.stop)
        if start <= header.first_row < header.first_case < end:
            raise UsageError(f"the header {merged.text!r} is merged with the row below it. Make the header one row.")
        for row in table.rows[max(start, header.first_case) : end]:
            for position, name in enumerate(header.names):
                if name and position in merged.columns:
                    row[position] = merged.text


def _remedy_for_a_wrong_width(separator: str, columns: Sequence[str] | None) -> str:
    if columns or not separator:
        return "Name each column."
    return f"Add what is missing, quote any cell that holds {separator!r}, and put a blank line after any title."


def _note_a_row_of_totals(table: Grid, header: _Header, notes: list[str]) -> None:
    """Add a note if the last of several cases starts with a word such as "Total"."""
    label = next(filter(None, map(str.strip, table.rows[-1])), "")
    if _TOTAL.fullmatch(label) and len(table.rows) > header.first_case + 1:
        notes.append(f"line {table.lines[-1]} starts with {label!r}, and was read as a case. If it is none, remove it")
