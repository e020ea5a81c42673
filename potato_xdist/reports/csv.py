"""A row for each case, for a spreadsheet."""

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


def write(experiment: ReportedRun, file: IO[bytes]) -> None:
    summary, classified = experiment.summary, _keys_with_classes(experiment)
    keys = [key["key"] for key in summary["keys"]]
    before = ["id", "outcome", "tags", "duration", *(["variant", "input"] if summary["variants"] else [])]
    after = [*(f"{role}:{key}" for key in classified for role in Prediction._fields), *LOGGED, "comments", "error"]
    file.write(codecs.BOM_UTF8)  # or Excel takes the file for a legacy code page
    writer = csv.writer(codecs.getwriter("utf-8")(file), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, [*before, *(f"score:{key}" if key in before + after else key for key in keys), *after]))
    for result in experiment.results():
        case_id = as_typed(result.id, result.respelling)
        row: list[str | float | None] = [
            case_id,
            shown_outcome(result.outcome),
            ", ".join(result.tags),
            result.duration,
        ]
        if summary["variants"]:
            row += result.variant or "", as_typed(result.input_id or "", result.respelling)
        row += map(result.scores.get, keys)
        row += (name for key in classified for name in (result.predictions or {}).get(key, ("", "")))
        row += (as_text(result.logged(name)) for name in LOGGED)
        row.append("\n".join(f"{each.key}: {each.comment}" for each in result.feedback if each.comment))
        row.append(result.error or "")
        writer.writerow([_cell(value) if isinstance(value, str) else value for value in row])


def _keys_with_classes(experiment: ReportedRun) -> list[str]:
    if not experiment.summary["predictions"]:
        return []
    return sorted({key for result in experiment.results() for key in result.predictions or ()})


def _cell(text: str) -> str:
    """As text that no spreadsheet takes for a formula."""
    text = shorten(printable(text[: 2 * _CELL_LIMIT], keep=_KEPT_IN_A_CELL) + text[2 * _CELL_LIMIT :], _CELL_LIMIT)
    return f"'{text}" if text.startswith("\t") or text.lstrip().startswith(_FORMULA_STARTS) else text
