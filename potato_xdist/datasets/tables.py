"""Turns a table as people save it into rows, and refuses what it can't be sure of."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence

from potato_xdist.datasets.grid import TOP_ROWS, Grid, extent, fits, has_a_remark
from potato_xdist.datasets.rows import Placed, RowByName, TableRow, column_name
from potato_xdist.errors import UsageError
from potato_xdist.util.text import listing, shorten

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
