"""This module writes the Markdown report, for a pull request's comment or a job's summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from potato_xdist.config.commands import reminder
from potato_xdist.config.settings import in_ci
from potato_xdist.model.summary import ErrorGroup, Summary, WorstCase
from potato_xdist.reports import tables, view
from potato_xdist.secrets.in_values import redact_name
from potato_xdist.util.text import escape_for_terminal, shorten

_ICONS = {"passed": "✅", "not gated": "⚪"}
_MAX_ROWS = 200
_MAX_ERRORS = 10
_MAX_FILES = 20
_LONGEST_COMMAND = 20_000  # characters. A command that is cut can't be pasted.
_MAX_BYTES = 65_000  # A pull request's comment holds 65,536 characters.
_MAX_CLASSES = 30
_MAX_CLASSES_ACROSS = 12
_CUT = "\n\n*Cut here, to fit the size limit.*\n"
_UNSAFE_IN_A_SPAN = re.compile(r"[`|]|<\S|\]\(")
_PUNCTUATION = re.compile(r"[^\w\s,.=\x80-\U0010ffff-]|_", re.ASCII)


def write(run: view.ReportedRun, file: IO[bytes]) -> None:
    file.write(render(run).encode())


def render(run: view.ReportedRun, quotes: bool = True, max_bytes: int = _MAX_BYTES) -> str:
    """Return the report, cut after the last whole line that fits. `quotes` shows inputs, outputs and errors."""
    text = "\n".join(_lines(run, quotes)) + "\n"
    encoded = text.encode()
    max_bytes = min(max_bytes, _MAX_BYTES)
    if len(encoded) <= max_bytes:
        return text
    room = max(0, max_bytes - len(_CUT))
    whole_lines, _, _ = encoded[:room].rpartition(b"\n")
    return whole_lines.decode() + _CUT


def _code(text: str, limit: int = 1_000) -> str:
    """Return a user's text as code. In prose, GitHub makes links and mentions even of escaped text."""
    # A run's own names hold no secret by now, but an older record's may, and so may a threshold or a command.
    text = escape_for_terminal(shorten(redact_name(text), limit)).strip()
    if _UNSAFE_IN_A_SPAN.search(text):
        return f"<code>{_PUNCTUATION.sub(lambda match: f'&#{ord(match[0])};', text)}</code>"
    return f"`{text}`" if text else ""


def _table(header: Sequence[str], rows: Sequence[Iterable[str]]) -> Iterator[str]:
    yield ""
    for row in (header, ["---"] * len(header), *rows[:_MAX_ROWS]):
        yield f"| {' | '.join(row)} |"
    if len(rows) > _MAX_ROWS:
        yield f"\nand {len(rows) - _MAX_ROWS} more"


def _named_table(rows: list[list[str]]) -> Iterator[str]:
    """Return the lines of a table whose header and first column are a user's text."""
    header, *body = rows
    return _table(
        [_code(name, 100) for name in header],
        [[_code(name, 100), *map(_without_formulas, cells)] for name, *cells in body],
    )


def _lines(run: view.ReportedRun, quotes: bool) -> Iterator[str]:
    summary = view.with_typed_ids(run)
    # In CI every run has the same id, which is that of another run in the reader's store.
    title = run.head["dataset_name"] if in_ci() and run.head["id"] else run.title
    yield f"## {_ICONS.get(summary['verdict'], '❌')} {view.verdict(summary)}: {_code(title)}\n"
    if reservation := view.reservation(summary):
        yield _code(reservation)
    yield from _explanation(summary, quotes)
    if run.way_to_download:
        yield f"\nGet the page and the record: {_code(run.way_to_download)}"
    yield f"\n{view.tally(summary)}"
    if calls := view.model_calls(summary):
        yield "\n" + _without_formulas(calls)
    if errors := view.other_errors(summary):
        yield "\n### Errors\n"
        yield from _errors(errors, quotes, "")
    yield from _figures(summary, quotes)
    shown = {case for cause in summary["causes"] for case in cause["cases"]}
    if others := [case for case in summary["culprits"] if case["id"] not in shown]:
        yield f"\n### {'More of the worst' if shown else 'Worst'} cases\n"
        yield from (line for case in others for line in _case(case, quotes, ""))
    if summary["rerun"]:
        needs = reminder([_code(flag) for flag in summary["rerun_needs"]])
        yield f"\nRerun the worst cases{needs}: {_code(summary['rerun'], _LONGEST_COMMAND)}"
    if notes := view.notes(summary):
        yield "\n### Notes\n"
        yield from (f"- {_code(note)}" for note in notes)


def _without_formulas(text: str) -> str:
    """Escape dollar signs, as GitHub takes what stands between two of them for a formula."""
    return text.replace("$", r"\$")


def _explanation(summary: Summary, quotes: bool) -> Iterator[str]:
    """Yield why the run is red: each cause, the clues, and what changed."""
    for cause in summary["causes"]:
        yield from (f"- {_code(headline)}" for headline in cause["headlines"])
        if where := view.where(cause):
            yield f"  - **Where:** {_code(where)}"
        for case in view.examples(cause, summary):
            yield from _case(case, quotes, "  ")
        if cause["has_errors"]:
            yield from _errors(summary["errors"], quotes, "  ")
        yield from (f"  - {_code(line)}" for line in cause["quotes"] if quotes)
        yield from (f"  - {_code(line, _LONGEST_COMMAND)}" for line in cause["details"])
    yield from (f"- {_code(clue['text'])}" for clue in summary["clues"])
    if changed := view.what_changed(summary["changes"], _MAX_FILES):
        yield f"- **Changed since the baseline:** {_code(changed, 5_000)}"


def _errors(groups: list[ErrorGroup], quotes: bool, indent: str) -> Iterator[str]:
    for group in groups[:_MAX_ERRORS]:
        yield f"{indent}- {_code(view.error_heading(group))}, as in {_code(group['example'], 300)}"
        if quotes and group["error"]:
            yield f"{indent}  - {_code(group['error'], 300)}"
    if len(groups) > _MAX_ERRORS:
        yield f"{indent}- and {len(groups) - _MAX_ERRORS} more"


def _case(case: WorstCase, quotes: bool, indent: str) -> Iterator[str]:
    yield f"{indent}- {_code(case['id'], 300)}: {_code(view.reason(case))}"
    texts = {
        "error": case["error"],
        "input": case["inputs"],
        "output": case["outputs"],
        "baseline output": case["baseline_outputs"],
        "judge's reason": case["comment"],
    }
    yield from (f"{indent}  - {label}: {_code(text)}" for label, text in texts.items() if text and quotes)


def _figures(summary: Summary, quotes: bool) -> Iterator[str]:
    """Yield the tables of scores, variants, models, classes and changes."""
    unasked = tables.unasked_keys(summary)
    header, *rows = (row for row in tables.score_rows(summary) if row.cells[0] not in unasked)
    if rows:
        yield from _table(header.cells, [_score_cells(row) for row in rows])
    if variants := summary["variants"]:
        yield "\n### Variants"
        yield from _named_table(tables.variants_across(variants))
        if costs := tables.usage_by_variant(variants):
            yield from _named_table(costs)
    if summary["model_calls"] and len(summary["model_calls"]["by_model"]) > 1:
        yield from _named_table(tables.by_model(summary["model_calls"]))
    for predictions in summary["predictions"]:
        yield f"\n### Classes of {_code(predictions['key'])}"
        yield from _named_table(tables.by_class(predictions, _MAX_CLASSES, quotes))
        yield from _named_table(tables.confusion(predictions, _MAX_CLASSES_ACROSS, quotes))
    if comparison := summary["comparison"]:
        yield f"\n### Against {_code(comparison['baseline'])}"
        titles, *changes = (row for row in tables.changes(comparison) if row[0] not in unasked)
        yield from _table(titles, [[_code(key), *cells] for key, *cells in changes])


def _score_cells(row: tables.CheckRow) -> list[str]:
    name, *cells = row.cells
    if any(tables.result(check) == "FAILED" for check in row.checks):
        cells[-1] = f"**{cells[-1]}**"
    return [_code(name), *cells]
