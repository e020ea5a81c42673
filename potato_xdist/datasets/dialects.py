"""Finds the separator and the quoting of a CSV or TSV file."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from potato_xdist.datasets.grid import SAMPLE, Grid, extent, without_side_remarks
from potato_xdist.datasets.reading import Reading

_SEPARATORS = ",\t;|"


def locate(text: str, reading: Reading, notes: list[str]) -> tuple[Grid, int]:
    """The whole file by its likeliest dialect, and which row is its header."""
    samples = _samples(text, reading)

    def rank(sample: Grid) -> tuple[bool, tuple[int, int, int], bool]:
        is_even = sample.is_even(0) and len(sample.rows[0]) > 1
        return is_even, sample.fit(reading), is_even and sample.separator == "\t"  # the least likely in a text

    best = max(samples, key=rank)
    if not best.rows:  # the first line breaks the rules of quoting, which a TSV file may do
        best = _parse(text, "\t", SAMPLE, quoting=csv.QUOTE_NONE)
    index = best.header_index(reading) if any(best.fit(reading)) else None
    if index is None:
        parsed = (without_side_remarks(_parse(text, separator), reading) for separator in _SEPARATORS)
        table = next((each for each in parsed if all(extent(row) == 1 for row in each.rows)), None)
        return (table, table.lone_header_index(reading)) if table else (_parse(text, ","), 0)
    return without_side_remarks(_whole(text, best, index, notes), reading), index


def by_width(text: str, reading: Reading, notes: list[str]) -> Grid:
    """A table without a header, by the separator that gives its rows a cell for each of columns=."""
    width = len(reading.columns or ())
    samples = _samples(text, reading)
    samples.append(_parse(text, "\t", SAMPLE, quoting=csv.QUOTE_NONE))

    def fit(sample: Grid) -> tuple[float, bool, bool, int, tuple[int, int, int]]:
        fitting = sum(extent(row) <= width <= len(row) for row in sample.rows)
        is_tab = width > 1 and sample.separator == "\t"  # the least likely to be part of a text
        stray_quotes = sum(cell.count('"') for row in sample.rows for cell in row)
        return fitting / (len(sample.rows) or 1), not sample.error, is_tab, -stray_quotes, sample.fit(Reading())

    return without_side_remarks(_whole(text, max(samples, key=fit), 0, notes), reading)


def _samples(text: str, reading: Reading) -> list[Grid]:
    return [without_side_remarks(_parse(text, separator, SAMPLE), reading) for separator in _SEPARATORS]


def _whole(text: str, sample: Grid, index: int, notes: list[str]) -> Grid:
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


def _parse(text: str, separator: str, limit: int | None = None, **dialect: Any) -> Grid:
    """The table by one guess at its dialect."""
    table = Grid(separator)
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
