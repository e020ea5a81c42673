"""The cells of an .xlsx file, as the texts that saving it as CSV would give."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from potato_xdist.datasets import limits
from potato_xdist.datasets.cell_formats import shown
from potato_xdist.errors import UsageError
from potato_xdist.text import listing

_FORMULA = re.compile(rb"f[ >](?<=[<:]f.)")  # <f> or <x:f>, found by its letter, which is rarer than <
_RECALCULATE = "Open the file in a spreadsheet program and save it"


def read_cells(data: bytes, notes: list[str]) -> list[list[str]]:
    """The first visible sheet that holds anything."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which don't matter here
            limits.check_size(sum(each.file_size for each in archive.infolist()), "unpacked, the file")
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if any(cell.value is not None for cell in _cells(sheet))]
            if not sheets:
                return []
            sheet = next((each for each in sheets if each.sheet_state == "visible"), sheets[0])
            if others := [repr(each.title) for each in sheets if each is not sheet]:
                notes.append(f"only the sheet {sheet.title!r} was read, and not {listing(others, 10)}")
            if any(_FORMULA.search(archive.read(name)) for name in archive.namelist() if "worksheets/" in name):
                _check_formulas(sheet, openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet.title], notes)
            unknown: set[str] = set()
            rows = [[_text(cell, unknown) for cell in row] for row in sheet.iter_rows()]
    except UsageError:
        raise
    except Exception as error:  # zip, XML and openpyxl each have errors of their own
        raise UsageError(f"can't read it as a workbook ({error}). Save it as .xlsx, without a password.") from None
    notes.extend(f"cells in the format {each!r} were read as plain numbers" for each in sorted(unknown))
    return rows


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
    if (text := shown(value, cell.number_format)) is None:
        unknown.add(cell.number_format)
    return text or shown(value, "General") or ""
