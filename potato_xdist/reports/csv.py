"""This module writes the CSV report, which has a row for each case."""

import codecs
import csv
from typing import IO

from potato_xdist.model.codec import Prediction, as_text
from potato_xdist.model.results import LOGGED
from potato_xdist.reports.view import ReportedRun, shown_outcome
from potato_xdist.util.text import as_typed, printable, shorten

_CELL_LIMIT = 16_000  # characters; Excel holds 32,767 UTF-16 units
_KEPT_IN_A_CELL = "\n\t\u2066\u2067\u2068\u2069"  # the isolates of right-to-left text too
_FORMULA_STARTS = ("=", "+", "-", "@", "\N{FULLWIDTH EQUALS SIGN}")


def write(run: ReportedRun, file: IO[bytes]) -> None:
    keys = [key["key"] for key in run.summary["keys"]]
    keys_with_classes = _keys_with_classes(run)
    has_variants = bool(run.summary["variants"])
    file.write(codecs.BOM_UTF8)  # Without it, Excel takes the file for a legacy code page.
    writer = csv.writer(codecs.getwriter("utf-8")(file), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, _header(keys, keys_with_classes, has_variants)))
    for result in run.results():
        row: list[str | float | None] = [
            as_typed(result.id, result.respelling),
            shown_outcome(result.outcome),
            ", ".join(result.tags),
            result.duration,
        ]
        if has_variants:
            row += result.variant or "", as_typed(result.input_id or "", result.respelling)
        row += map(result.scores.get, keys)
        for key in keys_with_classes:
            row += (result.predictions or {}).get(key, ("", ""))
        row += (as_text(result.logged(name)) for name in LOGGED)
        row.append("\n".join(f"{given.key}: {given.comment}" for given in result.feedback if given.comment))
        row.append(result.error or "")
        writer.writerow([_cell(value) if isinstance(value, str) else value for value in row])


def _header(keys: list[str], keys_with_classes: list[str], has_variants: bool) -> list[str]:
    """Name the columns. A key that is named like another column gets a prefix, so "duration" is "score:duration"."""
    before = ["id", "outcome", "tags", "duration"]
    if has_variants:
        before += ["variant", "input"]
    after = [f"{role}:{key}" for key in keys_with_classes for role in Prediction._fields]
    after += [*LOGGED, "comments", "error"]
    scores = [f"score:{key}" if key in before + after else key for key in keys]
    return [*before, *scores, *after]


def _keys_with_classes(run: ReportedRun) -> list[str]:
    if not run.summary["predictions"]:
        return []
    return sorted({key for result in run.results() for key in result.predictions or ()})


def _cell(text: str) -> str:
    """Return a text that fits in a cell, and that no spreadsheet takes for a formula."""
    text = shorten(printable(text[: 2 * _CELL_LIMIT], keep=_KEPT_IN_A_CELL) + text[2 * _CELL_LIMIT :], _CELL_LIMIT)
    return f"'{text}" if text.startswith("\t") or text.lstrip().startswith(_FORMULA_STARTS) else text
