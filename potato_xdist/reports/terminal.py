"""The summary that pytest and the command print."""

from collections.abc import Iterator, Sequence
from typing import Literal

from potato_xdist.reports import variants, view
from potato_xdist.results import Json
from potato_xdist.scoring.summary import Summary
from potato_xdist.scoring.verdict import is_red
from potato_xdist.text import escape_for_terminal, listing, printable, shorten

Line = tuple[str, Literal["", "bold", "red", "green", "yellow"]]

_CULPRITS = 5
_QUOTED = 160
_CLASSES = 10
_NAME_WIDTH = 24  # which keeps a table of variants within 80 columns


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in cells]


def render(experiment: view.Experiment, subject: str = "verdict") -> list[Line]:
    """Lines that are safe to print, each with a style."""
    return [(escape_for_terminal(text), style) for text, style in _lines(experiment, subject)]


def render_list(heads: Sequence[Json]) -> list[Line]:
    rows = [
        [
            head["id"],
            head["created_at"][:16].replace("T", " "),
            head["dataset_name"],
            str(head.get("name") or ""),
            str(head.get("verdict", "")),
            "{ran} of {of}".format(**sample)
            if (sample := head["metadata"].get("sample"))
            else str(head.get("example_count", "")),
            view.commit(head),
            listing([f"{key} {view.number(mean)}" for key, mean in head["aggregate_scores"].items()], 4),
            view.labels(head),
        ]
        for head in heads
    ]
    header, *lines = map(
        escape_for_terminal,
        columns([["id", "created", "dataset", "suite", "verdict", "cases", "commit", "means", "labels"], *rows]),
    )
    reds = (is_red(row[4]) for row in rows)
    body: list[Line] = [(line, "red" if red else "") for line, red in zip(lines, reds, strict=True)]
    return [(header, "bold"), *body]


def _lines(experiment: view.Experiment, subject: str) -> Iterator[Line]:
    summary = experiment.summary
    yield view.tally(summary), ""
    if calls := view.model_calls(summary):
        yield calls, ""
    if rows := view.score_rows(summary):
        shown = [view.SCORE_COLUMNS, *rows] if summary["checks"] else [row[:4] for row in (view.SCORE_COLUMNS, *rows)]
        header, *lines = columns(shown)
        yield header, "bold"
        for row, line in zip(rows, lines, strict=True):
            yield line, "red" if row[-1] == "FAILED" else "yellow" if row[-1] == "missed" else ""
    if side_by_side := summary.get("variants"):
        for rows in variants.narrow(side_by_side):
            yield from _table(_with_short_names(rows))
    else:  # with variants, their F1 is above, and a table of classes for each is left to the reports
        for predictions in summary.get("predictions", ()):
            yield from _table(_with_short_names(variants.by_class(predictions, _CLASSES)))
    if comparison := summary["comparison"]:
        yield f"against {comparison['baseline']}:", ""
        yield from _table([view.CHANGE_COLUMNS, *view.change_rows(comparison)])
    yield from _culprits(summary)
    yield from ((f"note: {note}", "yellow") for note in view.notes(summary))
    for headline, *explanation in view.failures(summary):
        yield headline, "red"
        yield from ((f"  {line}", "") for line in explanation)
    yield from ((remark, "") for remark in experiment.remarks)
    yield (
        f"{subject}: {view.verdict(summary)}",
        "red" if is_red(summary["verdict"]) else "green",
    )


def _table(rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    header, *lines = columns(rows)
    yield header, "bold"
    yield from ((line, "") for line in lines)


def _with_short_names(rows: list[list[str]]) -> list[list[str]]:
    """Models' names differ mostly at their ends."""
    return [
        [name if len(name) <= _NAME_WIDTH else f"{name[:7]}...{name[10 - _NAME_WIDTH :]}", *cells]
        for name, *cells in rows
    ]


def _culprits(summary: Summary) -> Iterator[Line]:
    if not summary["culprits"]:
        return
    yield "worst cases:", "bold"
    for culprit in summary["culprits"][:_CULPRITS]:
        yield f"  {shorten(culprit['id'], 300)}: {view.reason(culprit)}", ""
        quotes = {"error": culprit["error"]}
        if culprit["baseline_outputs"] is not None:
            quotes |= {"was": culprit["baseline_outputs"], "now": culprit["outputs"]}
        for label, text in quotes.items():
            if text:
                yield f"    {label}: {text if len(text) <= _QUOTED else text[:_QUOTED] + '...'}", ""
    if summary["rerun"]:
        yield f"  rerun: {summary['rerun']}", ""
