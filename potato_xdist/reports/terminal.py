"""The summary that pytest and the command print."""

from collections.abc import Iterator, Sequence
from typing import Literal

from potato_xdist.model.results import FAULTY, Json
from potato_xdist.model.summary import Summary, WorstCase, is_red
from potato_xdist.reports import variants, view
from potato_xdist.util.text import counted, escape_for_terminal, from_difference, listing, printable, shorten

Line = tuple[str, Literal["", "bold", "red", "green", "yellow"]]

_CULPRITS = 4
_QUOTED_CULPRITS = 2
_ERRORS = 4
_NOTES = 12
_KEYS = 20  # that no check is on
_QUOTED = 100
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
    ungated = [key["key"] for key in summary["keys"] if key["key"] not in experiment.gated_keys]
    left_out = set(ungated[_KEYS:])
    if rows := [row for row in view.score_rows(summary) if row[0] not in left_out]:
        shown = [view.SCORE_COLUMNS, *rows] if summary["checks"] else [row[:4] for row in (view.SCORE_COLUMNS, *rows)]
        header, *lines = columns(shown)
        yield header, "bold"
        for row, line in zip(rows, lines, strict=True):
            yield line, "red" if row[-1] == "FAILED" else "yellow" if row[-1] == "missed" else ""
        yield from _more(len(left_out), "key")
    if side_by_side := summary["variants"]:
        for rows in variants.narrow(side_by_side):
            yield from _table(_with_short_names(rows))
    else:  # with variants, their F1 is above, and a table of classes for each is left to the reports
        for predictions in summary["predictions"]:
            yield from _table(_with_short_names(variants.by_class(predictions, _CLASSES)))
    if comparison := summary["comparison"]:
        yield f"against {comparison['baseline']}:", ""
        yield from _table(
            [view.CHANGE_COLUMNS, *(row for row in view.change_rows(comparison) if row[0] not in left_out)]
        )
    yield from _errors(summary)
    yield from _culprits(summary)
    notes = view.notes(summary)
    yield from ((f"note: {note}", "yellow") for note in notes[:_NOTES])
    yield from _more(len(notes) - _NOTES, "note")
    for headline, *explanation in view.failures(summary):
        yield headline, "red"
        yield from ((f"  {line}", "") for line in explanation)
    yield from ((remark, "") for remark in experiment.remarks)
    if summary["rerun"]:
        yield f"rerun: {summary['rerun']}", ""
    is_cut = left_out or len(notes) > _NOTES or (summary["culprits"] and is_red(summary["verdict"]))
    if is_cut and subject == "verdict" and experiment.way_to_a_page:
        yield f"see it all: {experiment.way_to_a_page}", ""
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


def _more(number: int, noun: str) -> Iterator[Line]:
    if number > 0:
        yield f"  and {counted(number, f'more {noun}')}", ""


def _errors(summary: Summary) -> Iterator[Line]:
    groups = summary["errors"]
    for group in groups[:_ERRORS]:
        yield view.error_heading(group), "bold"
        yield f"  {shorten(group['example'], 300)}: {_clipped(group['error'] or group['type'], 2 * _QUOTED)}", ""
    yield from _more(len(groups) - _ERRORS, "error type")


def _culprits(summary: Summary) -> Iterator[Line]:
    culprits = summary["culprits"]
    if summary["errors"]:  # which name these
        culprits = [each for each in culprits if each["reason"] not in FAULTY]
    if culprits:
        yield "worst cases:", "bold"
    for rank, culprit in enumerate(culprits[:_CULPRITS]):
        yield f"  {shorten(culprit['id'], 300)}: {view.reason(culprit)}", ""
        if rank < _QUOTED_CULPRITS:
            yield from ((f"    {line}", "") for line in _quotes(culprit, summary))


def _quotes(culprit: WorstCase, summary: Summary) -> Iterator[str]:
    if culprit["error"] and culprit["error"] not in (group["error"] for group in summary["errors"]):
        yield f"error: {_clipped(culprit['error'])}"
    was, now = culprit["baseline_outputs"], culprit["outputs"]
    if was == now:
        yield f"same output as before: {_clipped(now)}"
    elif was is not None:
        was, now = from_difference(was, now, _QUOTED // 4) if max(len(was), len(now)) > _QUOTED else (was, now)
        yield from (f"was: {_clipped(was)}", f"now: {_clipped(now)}")


def _clipped(text: str, limit: int = _QUOTED) -> str:
    return text if len(text) <= limit else text[:limit] + "..."
