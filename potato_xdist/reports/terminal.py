"""The summary that pytest and the command print."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from potato_xdist.config.commands import reminder
from potato_xdist.model.results import FAULTY, Json
from potato_xdist.model.summary import CauseSummary, ErrorGroup, Summary, WorstCase, is_red
from potato_xdist.reports import tables, view
from potato_xdist.util.text import (
    counted,
    escape_for_terminal,
    from_difference,
    listing,
    number,
    printable,
    shorten,
    width,
)

Line = tuple[str, Literal["", "bold", "red", "green", "yellow"]]

_HEADLINES = 6  # of one cause
_CASES = 2
_ERRORS = 4
_FILES = 5
_NOTES = 12
_KEYS = 20
_QUOTED = 100
_MESSAGE_LINES = 4
_CLASSES = 10
_NAME_WIDTH = 24  # which keeps a table of variants within 80 columns


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    sizes = [min(max(map(width, column)), 48) for column in zip(*cells, strict=True)]
    padded = ([cell + " " * (size - width(cell)) for cell, size in zip(row, sizes, strict=True)] for row in cells)
    return ["  ".join(row).rstrip() for row in padded]


def render(experiment: view.ReportedRun, subject: str = "verdict", has_every_key: bool = False) -> list[Line]:
    """Lines that are safe to print, each with a style. Of a run with checks, it shows only those unless asked."""
    experiment = replace(experiment, summary=experiment.for_terminal or experiment.summary)
    return [(escape_for_terminal(text), style) for text, style in _lines(experiment, subject, has_every_key)]


def render_list(heads: Sequence[Json]) -> list[Line]:
    header = ["id", "created", "experiment", "suite", "verdict", "cases", "commit", "means", "labels"]
    first, *lines = map(escape_for_terminal, columns([header, *map(_listed, heads)]))
    body: list[Line] = [(line, "red" if is_red(head.get("verdict")) else "") for line, head in zip(lines, heads)]  # noqa: B905
    return [(first, "bold"), *body]


def _listed(head: Json) -> list[str]:
    sample = head["metadata"].get("sample")
    return [
        head["id"],
        head["created_at"][:16].replace("T", " "),
        head["dataset_name"],
        str(head.get("name") or ""),
        str(head.get("verdict", "")),
        f"{sample['ran']:,} of {sample['of']:,}" if sample else f"{head.get('example_count') or 0:,}",
        view.commit(head),
        listing([f"{key} {number(mean)}" for key, mean in head["aggregate_scores"].items()], 4),
        view.labels(head),
    ]


def _lines(experiment: view.ReportedRun, subject: str, has_every_key: bool) -> Iterator[Line]:
    summary, is_failing = view.with_typed_ids(experiment), is_red(experiment.summary["verdict"])
    yield from _explanation(summary)
    is_short = bool(summary["checks"]) and not has_every_key
    against = f"against {summary['comparison']['baseline']}" if summary["comparison"] and is_short else None
    yield "; ".join(filter(None, [view.tally(summary), against, view.model_calls(summary)])), ""
    yield from _errors(view.other_errors(summary), "")
    if not is_short:
        yield from _all_figures(summary)
    else:
        yield from _results(tables.checks_by_variant(summary) or tables.scores(summary, only_checks=True))
    if is_short and not is_failing and (side_by_side := summary["variants"]):  # --potato-by asks to compare them
        for row in tables.scored_rows(side_by_side):
            if row["key"] in experiment.gated_keys:
                yield from _table(_with_short_names(tables.of_key(side_by_side, row)))
    notes = view.notes(summary, with_cautions=not is_failing)
    yield from ((f"note: {note}", "yellow") for note in notes[:_NOTES])
    yield from _more(len(notes) - _NOTES, "note")
    yield from ((remark, "") for remark in experiment.remarks)
    if summary["rerun"]:
        yield f"rerun{reminder(summary['rerun_needs'])}: {summary['rerun']}", ""
    is_cut = (summary["culprits"] and is_failing) or len(notes) > _NOTES or len(summary["keys"]) > _KEYS
    if is_failing and experiment.way_to_download:
        yield f"get the page and the record: {experiment.way_to_download}", ""
    elif is_cut and subject == "verdict" and experiment.way_to_a_page:
        yield f"see it all: {experiment.way_to_a_page}", ""
    if reservation := view.reservation(summary):
        yield f"{subject}: {view.verdict(summary)}, {reservation}", "yellow"
    else:
        yield f"{subject}: {view.verdict(summary)}", "red" if is_failing else "green"


def _explanation(summary: Summary) -> Iterator[Line]:
    has_shown_cases = False
    for cause in summary["causes"]:
        yield from _headlines(cause, summary)
        if where := view.where(cause):
            yield f"  where: {where}", ""
        if not has_shown_cases:
            for case in view.examples(cause, summary)[:_CASES]:
                has_shown_cases = True
                yield from _case(case)
        yield from ((f"  {line}", "") for line in (*cause["quotes"], *cause["details"]))
    yield from ((clue["text"], "") for clue in summary["clues"])
    if summary["comparison"] and (changed := view.what_changed(summary["changes"], _FILES)):
        yield f"changed since {summary['comparison']['baseline']}: {changed}", ""


def _headlines(cause: CauseSummary, summary: Summary) -> Iterator[Line]:
    errors = summary["errors"] if cause["has_errors"] else []
    if len(errors) == 1 and errors[0]["cases"] == 1:
        place = f", at {errors[0]['place']}" if errors[0]["place"] else ""
        first, *later = _message(errors[0])
        yield f"{cause['headlines'][0]}: {first}{place}", "red"
        yield from _continued(later, "")
        return
    yield from ((headline, "red") for headline in cause["headlines"][:_HEADLINES])
    yield from _more(len(cause["headlines"]) - _HEADLINES, "check")
    yield from _errors(errors, "  ")


def _errors(groups: list[ErrorGroup], indent: str) -> Iterator[Line]:
    for group in groups[:_ERRORS]:
        first, *later = _message(group)
        yield f"{indent}{view.error_heading(group)}, as in {shorten(group['example'], 300)}: {first}", ""
        yield from _continued(later, indent)
    yield from _more(len(groups) - _ERRORS, "error type")


def _message(group: ErrorGroup) -> list[str]:
    return _first_lines(group["error"] or group["type"])


def _first_lines(message: str) -> list[str]:
    lines = [line.rstrip() for line in _clipped(message, 2 * _QUOTED).split("\n") if line.strip()] or [""]
    return lines if len(lines) <= _MESSAGE_LINES else [*lines[: _MESSAGE_LINES - 1], "..."]


def _continued(lines: list[str], indent: str) -> Iterator[Line]:
    """Yield a message's later lines. The bar keeps them from passing for lines of ours."""
    yield from ((f"{indent}  | {line}", "") for line in lines)


def _case(case: WorstCase) -> Iterator[Line]:
    why, *later = _first_lines(case["comment"] or case["error"] or "")
    comment = f": {why}" if why else ""
    yield f"  {shorten(case['id'], 300)}: {view.reason(case)}{comment}", ""
    yield from _continued(later, "  ")
    if case["inputs"]:
        yield f"    input: {_clipped(case['inputs'])}", ""
    was, now = case["baseline_outputs"], case["outputs"]
    if was == now:
        yield f"    output, as before: {_clipped(now)}", ""
    elif was is not None:
        if max(len(was), len(now)) > _QUOTED:
            was, now = from_difference(was, now, _QUOTED // 4)
        yield f"    output: {_clipped(now)} (was: {_clipped(was)})", ""
    elif now:
        yield f"    output: {_clipped(now)}", ""


def _all_figures(summary: Summary) -> Iterator[Line]:
    gated = {check["key"] for check in summary["checks"]}
    left_out = set([key["key"] for key in summary["keys"] if key["key"] not in gated][_KEYS:])
    yield from _results([row for row in tables.scores(summary) if row[0] not in left_out])
    yield from _more(len(left_out), "key")
    if side_by_side := summary["variants"]:
        for rows in tables.narrow(side_by_side):
            yield from _table(_with_short_names(rows))
    else:  # with variants, their F1 is above, and a table of classes for each is left to the reports
        for predictions in summary["predictions"]:
            yield from _table(_with_short_names(tables.by_class(predictions, _CLASSES)))
    if comparison := summary["comparison"]:
        yield f"against {comparison['baseline']}:", ""
        yield from _table([row for row in tables.changes(comparison) if row[0] not in left_out])
    if not any(cause["cases"] for cause in summary["causes"]):
        cases = [case for case in summary["culprits"] if case["key"] and case["reason"] not in FAULTY]
        if cases:
            yield "worst cases:", "bold"
        for case in cases[:_CASES]:
            yield from _case(case)


def _results(rows: tables.Rows) -> Iterator[Line]:
    """A table of checks, with the missed ones in colour."""
    for row, (line, style) in zip(rows, _table(rows), strict=False):
        results = {cell.rpartition(" ")[2] for cell in row[1:]}
        yield line, "red" if "FAILED" in results else "yellow" if "missed" in results else style


def _table(rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    """Nothing, if it has only its header."""
    if len(rows) > 1:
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


def _clipped(text: str, limit: int = _QUOTED) -> str:
    return text if len(text) <= limit else text[:limit] + "..."
