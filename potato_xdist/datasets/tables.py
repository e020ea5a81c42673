"""Turns a table as people save it into rows, and refuses what it can't be sure of."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from potato_xdist.datasets import limits
from potato_xdist.datasets.dialects import by_width, locate
from potato_xdist.datasets.grid import MAX_TITLE_ROWS, NO_HEADER, SAMPLE, Grid, extent, without_side_remarks
from potato_xdist.datasets.headers import header_evidence
from potato_xdist.datasets.reading import Reading
from potato_xdist.datasets.rows import Row, TableRow, column_name
from potato_xdist.errors import UsageError
from potato_xdist.text import listing, shorten

_TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|sum|summe|gesamt|average|mean|итого|合計|合计|总计)\s*:?", re.IGNORECASE
)


def read_table(text: str, reading: Reading, notes: list[str]) -> Iterator[tuple[str, Row]]:
    usual_limit = csv.field_size_limit(2**31 - 1)
    try:
        table, index = (by_width(text, reading, notes), 0) if reading.columns else locate(text, reading, notes)
    finally:
        csv.field_size_limit(usual_limit)
    if table.error:
        raise UsageError(table.error)
    return _rows(table, index, reading, notes)


def read_sheet(cells: Iterable[list[str]], reading: Reading, notes: list[str]) -> Iterator[tuple[str, Row]]:
    table, columns = Grid(), reading.columns
    for line, row in enumerate(cells, 1):
        table.add(line, row[: extent(row)])
    # A sheet stores no empty cells at the end of a row, and its table may not start in column A.
    margin = min((next(n for n, cell in enumerate(row) if cell.strip()) for row in table.rows), default=0)
    width = max([*(len(row) - margin for row in table.rows), len(columns or ())])
    limits.check_size(width * len(table.rows) * 8, "with its empty cells, the sheet")
    table.rows = [row[margin:] + [""] * (width + margin - len(row)) for row in table.rows]
    table = without_side_remarks(table, reading)
    is_lone = all(extent(row) == 1 for row in table.rows)
    index = 0 if columns else table.lone_header_index(reading) if is_lone else table.header_index(reading) or 0
    return _rows(table, index, reading, notes)


def _rows(table: Grid, index: int, reading: Reading, notes: list[str]) -> Iterator[tuple[str, Row]]:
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

    is_lone = len(header) == len(table.rows[index]) == 1
    if is_lone and (cut := [table.lines[n] for n in range(start, len(table.rows)) if len(table.rows[n]) > 1]):
        notes.append(f"the {table.separator!r} that ends line {cut[0]} was dropped. To keep it, quote the cell")

    has_gaps = "" in names
    for line, cells in zip(table.lines[start:], table.rows[start:], strict=True):
        if len(cells) != len(names) and not extent(cells) <= len(names) <= len(cells):
            remedy = (
                f"Add what is missing, quote any cell that holds {table.separator!r}, "
                "and put a blank line after any title."
            )
            raise UsageError(
                f"line {line} has {len(cells)} cells, but {source} has {len(names)}. "
                + (remedy if table.separator and not columns else "Name each column.")
            )
        if cells == header:
            raise UsageError(f"line {line} repeats the header. Remove it. {NO_HEADER}")
        row = TableRow(zip(names, cells, strict=False))
        if has_gaps:
            del row[""]
        yield f"line {line}", row
    if _TOTAL.fullmatch(label := next(filter(None, map(str.strip, table.rows[-1])))) and len(table.rows) > start + 1:
        notes.append(f"line {table.lines[-1]} starts with {label!r}, and was read as a case. If it is none, remove it")


def _check_header(table: Grid, index: int, reading: Reading, notes: list[str]) -> None:
    header, line = table.rows[index], table.lines[index]
    evidence = header_evidence(header, table.rows[index + 1 : index + 1 + SAMPLE])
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


def _first_data_row(table: Grid, columns: Sequence[str], notes: list[str]) -> int:
    """With columns=, that is the first row, unless the file has this very header."""
    wanted = [*map(column_name, columns)]
    for index, row in enumerate(table.rows[: MAX_TITLE_ROWS + 1]):
        if [*map(column_name, row[: extent(row)])] == wanted:
            if index:
                notes.append(f"the header is on line {table.lines[index]}, and what is above it was read as a title")
            return index + 1
        if sorted(map(column_name, row[: extent(row)])) == sorted(wanted):
            raise UsageError(f"line {table.lines[index]} has the names of columns= in another order. Drop columns=.")
    below_title = next((index for index, row in enumerate(table.rows[:MAX_TITLE_ROWS]) if extent(row) > 1), 0)
    if below_title and below_title in table.follows_a_blank:
        notes.append(f"the cases start on line {table.lines[below_title]}, and what is above was read as a title")
        return below_title
    if (header_evidence(table.rows[0], table.rows[1:SAMPLE]) or 0) > 1:
        notes.append(f"line {table.lines[0]} looks like a header, but was read as a case. If it is one, drop columns=")
    return 0


def _names(header: list[str], body: list[list[str]], place: str) -> list[str]:
    names = [cell.strip() for cell in header[: extent(header)]]
    for name, times in Counter(map(column_name, filter(None, names))).items():
        if times > 1:
            raise UsageError(f"{place} repeats the header {name!r}. Give each column its own. {NO_HEADER}")
    for position, name in enumerate(names):
        # pandas leaves the first header blank, over its row numbers.
        if not name and any(cell.strip() for row in body for cell in row[position : position + 1]):
            if position:
                raise UsageError(f"{place} has no header for column {position + 1}. Name that column.")
            names[0] = "#"
    return names
