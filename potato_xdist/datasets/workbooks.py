"""A spreadsheet's numbers and dates as it shows them, such as 007, 50% and 12:30. openpyxl only names the format.

The cells of an .xlsx file, as the texts that saving it as CSV would give.
"""

import calendar
import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache
from typing import Any

import openpyxl
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from potato_xdist.datasets.rows import check_size
from potato_xdist.datasets.tables import Grid, MergedCell, extent
from potato_xdist.errors import UsageError
from potato_xdist.util.text import listing

_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|AM/PM|General|y+|m+|d+|h+|s+|[#0.,]*[#0],*|.', re.IGNORECASE)
_DIGITS = re.compile(r"([#,]*[0,]*(?<!,))(?:\.(0*)(#*))?")
_BY_LOCALE = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}  # the file doesn't say how these look
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


def shown(value: Any, format: str) -> str | None:
    """None for a format that we can't apply, such as a fraction."""
    if isinstance(value, bool):
        return str(value).upper()
    if format in ("General", "@"):
        return f"{value:.15g}".upper() if isinstance(value, float) else str(value)
    sections = _sections(_BY_LOCALE.get(format, format))
    if isinstance(value, date | time | timedelta):
        return _moment(value, sections[0])
    if re.search(r"\[[<>=]", format):  # a condition
        return None
    # The sections are for positive numbers, negative ones and zero.
    if value < 0 and len(sections) > 1:
        return _number(abs(value), sections[1])
    if value == 0 and len(sections) > 2:
        return _number(0, sections[2])
    text = _number(abs(value), sections[0])
    return f"-{text}" if text and value < 0 else text


@cache
def _sections(format: str) -> list[list[str]]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    if token.startswith("["):  # a currency, as in [$€-407], or else a colour
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    if token[0] in "_*":  # padding
        return ""
    return token.strip('"') if token[0] == '"' else token[-1]


def _number(value: float, tokens: list[str]) -> str | None:
    places = [token for token in tokens if token[0] in "#0.," and token not in ".,"]
    match = _DIGITS.fullmatch("".join(places))
    if not match or len(places) > 1 or {"/", "E", "e", "@"} & set(tokens):
        return None
    whole, fixed, optional = match.groups("")
    number = Decimal(f"{value:.15g}") * 100 ** tokens.count("%")
    number = _ROUNDING.quantize(number, Decimal(10) ** -len(fixed + optional))
    before, _, after = format(number, ",f" if "," in whole else "f").partition(".")
    after = after.rstrip("0").ljust(len(fixed), "0")
    digits = before.lstrip("0").zfill(whole.count("0")) + (f".{after}" if after else "")
    parts = []
    for token in tokens:
        if token in places:
            parts.append(digits)
        elif token.lower() == "general":
            parts.append(shown(value, "General") or "")
        else:
            parts.append(_literal(token))
    return "".join(part for part in parts if part != "?").strip()


def _moment(value: date | time | timedelta, tokens: list[str]) -> str | None:
    codes = [token.lower() for token in tokens]
    if any(code.startswith(".0") for code in codes):
        return None
    zero, total = datetime(1899, 12, 31), 0
    if isinstance(value, timedelta):
        at, total = zero + value, round(value.total_seconds())
    else:
        at = datetime.combine(zero, value) if isinstance(value, time) else datetime.fromisoformat(value.isoformat())
    hour = (at.hour % 12 or 12) if "am/pm" in codes else at.hour
    numbers = {"d": at.day, "h": hour, "s": at.second, "[h": total // 3600, "[m": total // 60, "[s": total}
    names = {"yy": f"{at:%y}", "yyyy": str(at.year), "am/pm": "AM" if at.hour < 12 else "PM"}
    names |= {"mmm": calendar.month_abbr[at.month], "mmmm": calendar.month_name[at.month]}
    names |= {"ddd": calendar.day_abbr[at.weekday()], "dddd": calendar.day_name[at.weekday()]}
    units = {n: code.strip("[]")[0] for n, code in enumerate(codes) if re.fullmatch(r"\[?[ymdhs]+\]?", code)}
    parts = []
    for position, code in enumerate(codes):
        if code in names or position not in units:
            parts.append(names.get(code) or _literal(tokens[position]))
            continue
        # m is minutes after hours or before seconds, and else the month.
        before = [unit for n, unit in units.items() if n < position][-1:]
        after = [unit for n, unit in units.items() if n > position][:1]
        numbers["m"] = at.minute if before == ["h"] or after == ["s"] else at.month
        number = numbers.get(code[:2] if code[0] == "[" else code[0], at.year)
        parts.append(str(number).zfill(len(code.strip("[]"))))
    return "".join(parts)


_FORMULA = re.compile(rb"f[ >](?<=[<:]f.)")  # <f> or <x:f>, found by its letter, which is rarer than <
_MERGED = re.compile(rb"""mergeCell(?<=[<:]mergeCell)\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_STRICT = b"//purl.oclc.org/ooxml/"
_RECALCULATE = "Open the file in a spreadsheet program and save it"


def read_sheet(data: bytes, name: str | None, least_width: int, notes: list[str]) -> Grid:
    """The sheet of this name, or else the first visible one that holds anything."""
    unknown: set[str] = set()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which don't matter here
            check_size(sum(each.file_size for each in archive.infolist()), "unpacked, the file")
            if any(_STRICT in archive.read(part) for part in archive.namelist() if part.endswith("workbook.xml")):
                raise UsageError("this is a Strict Open XML workbook. Save it as 'Excel Workbook (.xlsx)'.")
            reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
            reader.read()
            sheet = _choose(reader.wb.worksheets, name, notes)
            # In its quick, read-only mode, openpyxl tells neither of merged cells nor of formulas.
            xml = archive.read(
                next(part.target for each, part in reader.parser.find_sheets() if each.name == sheet.title)
            )
            if _FORMULA.search(xml):
                _check_formulas(sheet, openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet.title], notes)
            rows = [[_text(cell, unknown) for cell in row] for row in sheet.iter_rows()]
            merged = [range_boundaries(cells.decode()) for cells in _MERGED.findall(xml)]
    except UsageError:
        raise
    except Exception as error:  # zip, XML and openpyxl each have errors of their own
        raise UsageError(f"can't read it as a workbook ({error}). Save it as .xlsx, without a password.") from None
    notes.extend(f"cells in the format {each!r} were read as plain numbers" for each in sorted(unknown))
    return _grid(rows, merged, least_width)


def _choose(sheets: list[Any], name: str | None, notes: list[str]) -> Any:
    filled = [sheet for sheet in sheets if any(cell.value is not None for cell in _cells(sheet))]
    if name is not None:
        for sheet in sheets:
            if sheet.title.lower() == name.lower():
                return sheet
        raise UsageError(f"there is no sheet {name!r}. The sheets are: {listing([each.title for each in sheets], 30)}.")
    sheet = next((each for each in filled if each.sheet_state == "visible"), (filled or sheets)[0])
    if others := [repr(each.title) for each in filled if each is not sheet]:
        notes.append(f"only the sheet {sheet.title!r} was read, and not {listing(others, 10)}. Pick one with sheet=")
    return sheet


def _grid(rows: list[list[str]], merged: list[tuple[int, int, int, int]], least_width: int) -> Grid:
    """A sheet stores no empty cells at the end of a row, and its table may not start in column A."""
    table = Grid()
    for line, row in enumerate(rows, 1):
        table.add(line, row[: extent(row)])
    margin = min((next(n for n, cell in enumerate(row) if cell.strip()) for row in table.rows), default=0)
    width = max([*(len(row) - margin for row in table.rows), least_width])
    check_size(width * len(table.rows) * 8, "with its empty cells, the sheet")
    table.rows = [row[margin:] + [""] * (width + margin - len(row)) for row in table.rows]
    for left, top, right, bottom in merged:  # these count from 1
        if top <= len(rows) and left <= len(rows[top - 1]) and (text := rows[top - 1][left - 1]):
            table.merged.append(MergedCell(range(top, bottom + 1), range(left - 1 - margin, right - margin), text))
    return table


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # some programs write a size that is too small, and the rows past it would be lost
    return (cell for row in sheet.iter_rows() for cell in row)


def _check_formulas(results: Any, formulas: Any, notes: list[str]) -> None:
    """A library that writes a formula doesn't work it out: it stores nothing, or 0."""
    found = [cell for cell, source in zip(_cells(results), _cells(formulas), strict=True) if source.data_type == "f"]
    for cell in found:
        if cell.value is None and cell.data_type != "str":
            raise UsageError(f"the formula in {cell.coordinate} has no stored result. {_RECALCULATE}.")
    if found and all(cell.value == 0 for cell in found):
        notes.append(f"every formula's stored result is 0. If that is wrong: {_RECALCULATE.lower()}")


def _text(cell: Any, unknown: set[str]) -> str:
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        value = unescape(value) if "_x" in value else value
        return str(value.replace("\r\n", "\n").replace("\r", "\n"))
    text = shown(value, cell.number_format)
    if text is None:
        unknown.add(cell.number_format)
    return text or shown(value, "General") or ""
