"""This module reads the cells of an .xlsx file, as the texts that saving it as CSV would give.

So numbers and dates read as the sheet shows them, such as 007, 50% and 12:30. openpyxl only names a cell's format, and
the second half of this module applies it.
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
from potato_xdist.datasets.tables import Grid, MergedCell, filled_width
from potato_xdist.errors import UsageError
from potato_xdist.util.text import listing

# This splits a format into its pieces: `#,##0.0 "kg"` into `#,##0.0`, a space and `"kg"`.
_FORMAT_TOKEN = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].|AM/PM|General|y+|m+|d+|h+|s+|[#0.,]*[#0],*|.', re.IGNORECASE)
_DIGITS = re.compile(r"([#,]*[0,]*(?<!,))(?:\.(0*)(#*))?")  # This splits `#,##0.0#` into `#,##0`, `0` and `#`.
# How these formats look depends on the reader's locale, which the file doesn't say.
_BY_LOCALE = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)
_DAY_ZERO = datetime(1899, 12, 31)  # A spreadsheet counts its days from here.

_FORMULA = re.compile(rb"f[ >](?<=[<:]f.)")  # This finds <f> or <x:f> by its letter, which is rarer than <.
_MERGED = re.compile(rb"""mergeCell(?<=[<:]mergeCell)\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_STRICT_NAMESPACE = b"//purl.oclc.org/ooxml/"
_RECALCULATE = "Open the file in a spreadsheet program and save it"


def read_sheet(data: bytes, name: str | None, least_width: int, notes: list[str]) -> Grid:
    """Return the cells of the sheet of this name, or else of the first visible one that holds anything.

    `data` is the whole file. Rows are filled with empty cells to at least `least_width`.
    """
    unknown_formats: set[str] = set()
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and extensions, which don't matter here.
            check_size(sum(part.file_size for part in archive.infolist()), "unpacked, the file")
            workbook_parts = [part for part in archive.namelist() if part.endswith("workbook.xml")]
            if any(_STRICT_NAMESPACE in archive.read(part) for part in workbook_parts):
                raise UsageError("this is a Strict Open XML workbook. Save it as 'Excel Workbook (.xlsx)'.")
            reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
            reader.read()
            sheet = _choose_sheet(reader.wb.worksheets, name, notes)
            # In its quick, read-only mode, openpyxl tells neither of merged cells nor of formulas.
            xml_path = next(part.target for entry, part in reader.parser.find_sheets() if entry.name == sheet.title)
            xml = archive.read(xml_path)
            if _FORMULA.search(xml):
                _check_formulas(sheet, openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet.title], notes)
            rows = [[_cell_text(cell, unknown_formats) for cell in row] for row in sheet.iter_rows()]
            merged = [range_boundaries(cells.decode()) for cells in _MERGED.findall(xml)]
    except UsageError:
        raise
    except Exception as error:  # zip, XML and openpyxl each have errors of their own.
        raise UsageError(f"can't read it as a workbook ({error}). Save it as .xlsx, without a password.") from None
    notes.extend(f"cells in the format {format!r} were read as plain numbers" for format in sorted(unknown_formats))
    return _grid(rows, merged, least_width)


def _choose_sheet(sheets: list[Any], name: str | None, notes: list[str]) -> Any:
    filled = [sheet for sheet in sheets if any(cell.value is not None for cell in _cells(sheet))]
    if name is not None:
        for sheet in sheets:
            if sheet.title.lower() == name.lower():
                return sheet
        titles = [sheet.title for sheet in sheets]
        raise UsageError(f"there is no sheet {name!r}. The sheets are: {listing(titles, 30)}.")
    visible = [sheet for sheet in filled if sheet.sheet_state == "visible"]
    chosen = (visible or filled or sheets)[0]
    if others := [repr(sheet.title) for sheet in filled if sheet is not chosen]:
        notes.append(f"only the sheet {chosen.title!r} was read, and not {listing(others, 10)}. Pick one with sheet=")
    return chosen


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs write a size that is too small, and the rows past it would be lost.
    return (cell for row in sheet.iter_rows() for cell in row)


def _check_formulas(results: Any, formulas: Any, notes: list[str]) -> None:
    """Refuse a formula without a stored result, and add a note if all results are 0.

    A library that writes a formula doesn't work it out: it stores nothing, or 0. `results` and `formulas` are the same
    sheet, opened with the formulas' results and with their sources.
    """
    found = [cell for cell, source in zip(_cells(results), _cells(formulas), strict=True) if source.data_type == "f"]
    for cell in found:
        if cell.value is None and cell.data_type != "str":
            raise UsageError(f"the formula in {cell.coordinate} has no stored result. {_RECALCULATE}.")
    if found and all(cell.value == 0 for cell in found):
        notes.append(f"every formula's stored result is 0. If that is wrong: {_RECALCULATE.lower()}")


def _grid(rows: list[list[str]], merged: list[tuple[int, int, int, int]], least_width: int) -> Grid:
    """Return the rows as a `Grid`, all equally wide and without the empty columns to the left of the table.

    `merged` has the left, top, right and bottom of each merged cell, which count from 1.
    """
    table = Grid()
    for line, row in enumerate(rows, 1):
        table.add(line, row[: filled_width(row)])
    first_filled = (next(column for column, cell in enumerate(row) if cell.strip()) for row in table.rows)
    margin = min(first_filled, default=0)
    width = max([*(len(row) - margin for row in table.rows), least_width])
    check_size(width * len(table.rows) * 8, "with its empty cells, the sheet")
    table.rows = [row[margin:] + [""] * (width + margin - len(row)) for row in table.rows]
    for left, top, right, bottom in merged:
        is_stored = top <= len(rows) and left <= len(rows[top - 1])
        text = rows[top - 1][left - 1] if is_stored else ""
        if text:
            columns = range(left - 1 - margin, right - margin)
            table.merged.append(MergedCell(lines=range(top, bottom + 1), columns=columns, text=text))
    return table


def _cell_text(cell: Any, unknown_formats: set[str]) -> str:
    """Return a cell as the sheet shows it. If we can't apply its format, add that to `unknown_formats`."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        value = unescape(value) if "_x" in value else value
        return str(value.replace("\r\n", "\n").replace("\r", "\n"))
    text = _as_shown(value, cell.number_format)
    if text is None:
        unknown_formats.add(cell.number_format)
    return text or _as_shown(value, "General") or ""


def _as_shown(value: Any, format: str) -> str | None:
    """Return a value as this format shows it, or None for a format that we can't apply, such as a fraction."""
    if isinstance(value, bool):
        return str(value).upper()
    if format in ("General", "@"):
        return f"{value:.15g}".upper() if isinstance(value, float) else str(value)
    sections = _sections(_BY_LOCALE.get(format, format))
    if isinstance(value, date | time | timedelta):
        return _format_date_or_time(value, sections[0])
    if re.search(r"\[[<>=]", format):  # The format has a condition, such as [>100].
        return None
    # The sections are for positive numbers, negative ones and zero.
    if value < 0 and len(sections) > 1:
        return _format_number(abs(value), sections[1])
    if value == 0 and len(sections) > 2:
        return _format_number(0, sections[2])
    text = _format_number(abs(value), sections[0])
    return f"-{text}" if text and value < 0 else text


@cache
def _sections(format: str) -> list[list[str]]:
    """Split a format at its semicolons, and each section into its tokens."""
    sections: list[list[str]] = [[]]
    for token in _FORMAT_TOKEN.findall(format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    """Return the fixed text that a token shows, such as kg for "kg" and € for [$€-407]."""
    if token.startswith("["):  # It is a currency, or else a colour.
        return token[2:-1].partition("-")[0] if token.startswith("[$") else ""
    if token[0] in "_*":  # padding
        return ""
    return token.strip('"') if token[0] == '"' else token[-1]


def _format_number(value: float, tokens: list[str]) -> str | None:
    """Return a number that is not negative as one section of a format shows it, or None if we can't apply that."""
    # A 0 is a digit that is always shown, and a # one that is shown only if it is needed. So `000` shows 7 as 007,
    # `#,##0.0#` shows 1234.5 as 1,234.5, and `0%` shows 0.125 as 13%.
    digit_tokens = [token for token in tokens if token[0] in "#0.," and token not in ".,"]
    match = _DIGITS.fullmatch("".join(digit_tokens))
    if not match or len(digit_tokens) > 1 or {"/", "E", "e", "@"} & set(tokens):
        return None
    whole_pattern, fixed_decimals, optional_decimals = match.groups("")

    number = Decimal(f"{value:.15g}") * 100 ** tokens.count("%")
    number = _ROUNDING.quantize(number, Decimal(10) ** -len(fixed_decimals + optional_decimals))
    whole, _, decimals = format(number, ",f" if "," in whole_pattern else "f").partition(".")
    whole = whole.lstrip("0").zfill(whole_pattern.count("0"))
    decimals = decimals.rstrip("0").ljust(len(fixed_decimals), "0")
    digits = f"{whole}.{decimals}" if decimals else whole

    parts = []
    for token in tokens:
        if token in digit_tokens:
            parts.append(digits)
        elif token.lower() == "general":
            parts.append(_as_shown(value, "General") or "")
        else:
            parts.append(_literal(token))
    return "".join(part for part in parts if part != "?").strip()


def _format_date_or_time(value: date | time | timedelta, tokens: list[str]) -> str | None:
    """Return a date, a time or a duration as one section of a format shows it, or None if we can't apply that."""
    # An m is the minutes if it follows hours or comes before seconds, and else the month. So `mm/dd hh:mm` shows
    # 9:05 on 4 March as 03/04 09:05. Brackets count a whole duration: `[h]:mm` shows a day and a half as 36:00.
    codes = [token.lower() for token in tokens]
    if any(code.startswith(".0") for code in codes):  # The format has fractions of a second.
        return None
    seconds = 0
    if isinstance(value, timedelta):
        moment = _DAY_ZERO + value
        seconds = round(value.total_seconds())
    elif isinstance(value, time):
        moment = datetime.combine(_DAY_ZERO, value)
    else:
        moment = datetime.fromisoformat(value.isoformat())

    numbers = {
        "d": moment.day,
        "h": (moment.hour % 12 or 12) if "am/pm" in codes else moment.hour,
        "s": moment.second,
        "[h": seconds // 3600,
        "[m": seconds // 60,
        "[s": seconds,
    }
    names = {
        "yy": f"{moment:%y}",
        "yyyy": str(moment.year),
        "mmm": calendar.month_abbr[moment.month],
        "mmmm": calendar.month_name[moment.month],
        "ddd": calendar.day_abbr[moment.weekday()],
        "dddd": calendar.day_name[moment.weekday()],
        "am/pm": "AM" if moment.hour < 12 else "PM",
    }
    units = {index: code.strip("[]")[0] for index, code in enumerate(codes) if re.fullmatch(r"\[?[ymdhs]+\]?", code)}

    parts = []
    for position, code in enumerate(codes):
        if code in names or position not in units:
            parts.append(names.get(code) or _literal(tokens[position]))
            continue
        previous_unit = [unit for index, unit in units.items() if index < position][-1:]
        next_unit = [unit for index, unit in units.items() if index > position][:1]
        numbers["m"] = moment.minute if previous_unit == ["h"] or next_unit == ["s"] else moment.month
        number = numbers.get(code[:2] if code[0] == "[" else code[0], moment.year)
        parts.append(str(number).zfill(len(code.strip("[]"))))
    return "".join(parts)
