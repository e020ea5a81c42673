"""A report for a pull request's comment or a job's summary."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from potato_xdist.reports import variants, view
from potato_xdist.util.text import escape_for_terminal, shorten

_ICONS = {"passed": "✅", "not gated": "⚪"}
_MAX_ROWS = 200
_MAX_ERRORS = 10
_MAX_BYTES = 65_000  # a pull request's comment holds 65,536 characters
_CLASSES, _CLASSES_ACROSS = 30, 12
_CUT = "\n\n*Cut here, to fit the size limit.*\n"
_UNSAFE_IN_A_SPAN = re.compile(r"[`|]|<\S|\]\(")
_PUNCTUATION = re.compile(r"[^\w\s,.=\x80-\U0010ffff-]|_", re.ASCII)


def write(experiment: view.Experiment, file: IO[bytes]) -> None:
    file.write(render(experiment).encode())


def render(experiment: view.Experiment, quotes: bool = True, max_bytes: int = _MAX_BYTES) -> str:
    """`quotes` says whether to show inputs, outputs and errors."""
    text, max_bytes = "\n".join(_lines(experiment, quotes)) + "\n", min(max_bytes, _MAX_BYTES)
    if len(text.encode()) <= max_bytes:
        return text
    return text.encode()[: max(0, max_bytes - len(_CUT))].rpartition(b"\n")[0].decode() + _CUT


def _code(text: str, limit: int = 1_000) -> str:
    """Users' text, as code: in prose, GitHub makes links and mentions even of escaped text."""
    text = escape_for_terminal(shorten(text, limit)).strip()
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
    """Its header and its first column are users' text."""
    header, *body = rows
    return _table([_code(name, 100) for name in header], [[_code(name, 100), *cells] for name, *cells in body])


def _lines(experiment: view.Experiment, quotes: bool) -> Iterator[str]:
    summary = experiment.summary
    yield f"## {_ICONS.get(summary['verdict'], '❌')} {view.verdict(summary)}: {_code(experiment.title)}"
    yield f"\n{view.tally(summary)}\n"
    if calls := view.model_calls(summary):
        yield calls.replace("$", r"\$") + "\n"  # GitHub takes what stands between two for a formula
    for headline, *explanation in view.failures(summary, quotes):
        yield f"- {_code(headline)}"
        yield from (f"  - {_code(line)}" for line in explanation)
    if errors := summary["errors"]:
        yield "\n### Errors\n"
        for group in errors[:_MAX_ERRORS]:
            yield f"- {_code(view.error_heading(group))}, as in {_code(group['example'], 300)}"
            if quotes and group["error"]:
                yield f"  - {_code(group['error'], 300)}"
        if len(errors) > _MAX_ERRORS:
            yield f"- and {len(errors) - _MAX_ERRORS} more"

    if rows := view.score_rows(summary):
        marked = [
            [_code(key), *cells, f"**{result}**" if result == "FAILED" else result] for key, *cells, result in rows
        ]
        yield from _table(view.SCORE_COLUMNS, marked)
    if side_by_side := summary["variants"]:
        yield "\n### Variants"
        yield from _named_table(variants.wide(side_by_side))
    for predictions in summary["predictions"]:
        yield f"\n### Classes of {_code(predictions['key'])}"
        yield from _named_table(variants.by_class(predictions, _CLASSES, quotes))
        yield from _named_table(variants.confusion(predictions, _CLASSES_ACROSS, quotes))
    if comparison := summary["comparison"]:
        yield f"\n### Against {_code(comparison['baseline'])}"
        changes = [[_code(key), *cells] for key, *cells in view.change_rows(comparison)]
        yield from _table(view.CHANGE_COLUMNS, changes)
    if summary["culprits"]:
        yield "\n### Worst cases\n"
        if summary["rerun"]:
            yield f"Rerun them: {_code(summary['rerun'], 20_000)}\n"
        for culprit in summary["culprits"]:
            yield f"- {_code(culprit['id'], 300)}: {_code(view.reason(culprit))}"
            shown = {
                "error": culprit["error"],
                "input": culprit["inputs"],
                "output": culprit["outputs"],
                "baseline output": culprit["baseline_outputs"],
            }
            yield from (f"  - {label}: {_code(text)}" for label, text in shown.items() if text and quotes)
    if notes := view.notes(summary):
        yield "\n### Notes\n"
        yield from (f"- {_code(note)}" for note in notes)
