"""Finds the separator and the quoting of a CSV or TSV file."""

import csv
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from potato_xdist.datasets.grid import Grid, extent, is_spaced
from potato_xdist.errors import UsageError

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
