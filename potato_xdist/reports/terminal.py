"""This module makes the summary that pytest and the command print."""

from collections.abc import Iterable, Iterator, Sequence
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

# A line is its text and its style.
Line = tuple[str, Literal["", "bold", "red", "green", "yellow"]]

_MOST_HEADLINES = 6  # of one cause
_MOST_CASES = 2
_MOST_ERRORS = 4
_MOST_FILES = 5
_MOST_NOTES = 12
_MOST_KEYS = 20
_QUOTE_LENGTH = 100  # characters of an input or an output
_MOST_MESSAGE_LINES = 4
_MOST_CLASSES = 10
_NAME_WIDTH = 24  # This keeps a table of variants within 80 columns.
_COLUMN_WIDTH = 48  # A longer cell widens only its own row.


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the rows of a table as lines, with their cells lined up."""
    cells = [[printable(cell) for cell in row] for row in rows]
    sizes = [min(max(map(width, column)), _COLUMN_WIDTH) for column in zip(*cells, strict=True)]
    padded = ([cell + " " * (size - width(cell)) for cell, size in zip(row, sizes, strict=True)] for row in cells)
    return ["  ".join(row).rstrip() for row in padded]


def render(run: view.ReportedRun, subject: str = "verdict", has_every_key: bool = False) -> list[Line]:
    """Return the summary of a run, as lines that are safe to print.

    `subject` starts the last line, as in "verdict: PASSED" or "part 1/4: PASSED". If the run has checks, only their
    keys are shown, unless `has_every_key` asks for all.
    """
    run = replace(run, summary=run.for_terminal or run.summary)
    return escaped(_lines(run, subject, has_every_key))


def escaped(lines: Iterable[Line]) -> list[Line]:
    """Return these lines with nothing in them that a terminal or a CI runner would act on."""
    return [(escape_for_terminal(text), style) for text, style in lines]


def render_list(heads: Sequence[Json]) -> list[Line]:
    """Return the table of `potato-xdist list`, with a row for the head of each record."""
    header = ["id", "created", "experiment", "suite", "verdict", "cases", "commit", "means", "labels"]
    first, *rows = columns([header, *map(_listed, heads)])
    lines: list[Line] = [(first, "bold")]
    for row, head in zip(rows, heads, strict=True):
        lines.append((row, "red" if is_red(head.get("verdict")) else ""))
    return escaped(lines)


def _listed(head: Json) -> list[str]:
    sample = head["metadata"].get("sample")
    return [
        head["id"],
        view.short_time(head["created_at"]),
        head["dataset_name"],
        str(head.get("name") or ""),
        str(head.get("verdict", "")),
        f"{sample['ran']:,} of {sample['of']:,}" if sample else f"{head.get('example_count') or 0:,}",
        view.commit(head),
        listing([f"{key} {number(mean)}" for key, mean in head["aggregate_scores"].items()], 4),
        view.labels(head),
    ]


def _lines(run: view.ReportedRun, subject: str, has_every_key: bool) -> Iterator[Line]:
    summary = view.with_typed_ids(run)
    is_failing = is_red(summary["verdict"])
    is_short = bool(summary["checks"]) and not has_every_key

    yield from _explanation(summary)
    against = f"against {summary['comparison']['baseline']}" if summary["comparison"] and is_short else None
    yield "; ".join(filter(None, [view.tally(summary), against, view.model_calls(summary)])), ""
    yield from _errors(view.other_errors(summary), "")
    yield from _gated_figures(summary) if is_short else _all_figures(summary)

    notes = view.notes(summary, with_cautions=not is_failing)
    yield from ((f"note: {note}", "yellow") for note in notes[:_MOST_NOTES])
    yield from _more(len(notes) - _MOST_NOTES, "note")
    yield from ((remark, "") for remark in run.remarks)
    if summary["rerun"]:
        yield f"rerun{reminder(summary['rerun_needs'])}: {summary['rerun']}", ""

    is_cut = (summary["culprits"] and is_failing) or len(notes) > _MOST_NOTES or len(summary["keys"]) > _MOST_KEYS
    if is_failing and run.way_to_download:
        yield f"get the page and the record: {run.way_to_download}", ""
    elif is_cut and subject == "verdict" and run.way_to_a_page:
        yield f"see it all: {run.way_to_a_page}", ""

    if reservation := view.reservation(summary):
        yield f"{subject}: {view.verdict(summary)}, {reservation}", "yellow"
    else:
        yield f"{subject}: {view.verdict(summary)}", "red" if is_failing else "green"


def _explanation(summary: Summary) -> Iterator[Line]:
    """Yield why the run is red: each cause, the clues, and what changed. Only one cause shows its cases."""
    has_shown_cases = False
    for cause in summary["causes"]:
        yield from _headlines(cause, summary)
        if where := view.where(cause):
            yield f"  where: {where}", ""
        if not has_shown_cases:
            for case in view.examples(cause, summary)[:_MOST_CASES]:
                has_shown_cases = True
                yield from _case(case)
        yield from ((f"  {line}", "") for line in (*cause["quotes"], *cause["details"]))
    yield from ((clue["text"], "") for clue in summary["clues"])
    if summary["comparison"] and (changed := view.what_changed(summary["changes"], _MOST_FILES)):
        yield f"changed since {summary['comparison']['baseline']}: {changed}", ""


def _headlines(cause: CauseSummary, summary: Summary) -> Iterator[Line]:
    errors = summary["errors"] if cause["has_errors"] else []
    if len(errors) == 1 and errors[0]["cases"] == 1:  # A single error fits in the headline.
        place = f", at {errors[0]['place']}" if errors[0]["place"] else ""
        first, *later = _message(errors[0])
        yield f"{cause['headlines'][0]}: {first}{place}", "red"
        yield from _continued(later, "")
        return
    yield from ((headline, "red") for headline in cause["headlines"][:_MOST_HEADLINES])
    yield from _more(len(cause["headlines"]) - _MOST_HEADLINES, "check")
    yield from _errors(errors, "  ")


def _errors(groups: list[ErrorGroup], indent: str) -> Iterator[Line]:
    for group in groups[:_MOST_ERRORS]:
        first, *later = _message(group)
        yield f"{indent}{view.error_heading(group)}, as in {shorten(group['example'], 300)}: {first}", ""
        yield from _continued(later, indent)
    yield from _more(len(groups) - _MOST_ERRORS, "error type")


def _message(group: ErrorGroup) -> list[str]:
    return _first_lines(group["error"] or group["type"])


def _first_lines(message: str) -> list[str]:
    """Return the start of a message, without its blank lines. There is always at least one line."""
    lines = [line.rstrip() for line in _clipped(message, 2 * _QUOTE_LENGTH).split("\n") if line.strip()] or [""]
    return lines if len(lines) <= _MOST_MESSAGE_LINES else [*lines[: _MOST_MESSAGE_LINES - 1], "..."]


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
        if max(len(was), len(now)) > _QUOTE_LENGTH:
            was, now = from_difference(was, now, _QUOTE_LENGTH // 4)
        yield f"    output: {_clipped(now)} (was: {_clipped(was)})", ""
    elif now:
        yield f"    output: {_clipped(now)}", ""


def _gated_figures(summary: Summary) -> Iterator[Line]:
    """Yield the table of checks. A green run also compares its variants, as that is what --potato-by is for."""
    yield from _table_of_checks(tables.checks_by_variant(summary) or tables.score_rows(summary, only_gated=True))
    variants = summary["variants"]
    if variants and not is_red(summary["verdict"]):
        gated = view.gated_keys(summary)
        for row in tables.variant_score_rows(variants):
            if row["key"] in gated:
                yield from _table(_with_short_names(tables.key_by_variant(variants, row)))


def _all_figures(summary: Summary) -> Iterator[Line]:
    """Yield the tables of all keys, and the worst cases unless a cause has shown some."""
    gated = view.gated_keys(summary)
    ungated = [key["key"] for key in summary["keys"] if key["key"] not in gated]
    left_out = set(ungated[_MOST_KEYS:])
    yield from _table_of_checks([row for row in tables.score_rows(summary) if row.cells[0] not in left_out])
    yield from _more(len(left_out), "key")
    if variants := summary["variants"]:
        # These tables have each variant's F1. A table of classes for each variant is left to the reports.
        for row in tables.variant_score_rows(variants):
            yield from _table(_with_short_names(tables.key_by_variant(variants, row)))
        yield from _table(_with_short_names(tables.usage_by_variant(variants)))
    else:
        for predictions in summary["predictions"]:
            yield from _table(_with_short_names(tables.by_class(predictions, _MOST_CLASSES)))
    if comparison := summary["comparison"]:
        yield f"against {comparison['baseline']}:", ""
        yield from _table([row for row in tables.changes(comparison) if row[0] not in left_out])
    if not any(cause["cases"] for cause in summary["causes"]):
        cases = [case for case in summary["culprits"] if case["key"] and case["reason"] not in FAULTY]
        if cases:
            yield "worst cases:", "bold"
        for case in cases[:_MOST_CASES]:
            yield from _case(case)


def _table_of_checks(rows: Sequence[tables.CheckRow]) -> Iterator[Line]:
    """Yield a table in which the rows of missed checks are in colour."""
    for row, (line, style) in zip(rows, _table([row.cells for row in rows]), strict=False):
        results = {tables.result(check) for check in row.checks}
        if "FAILED" in results:
            yield line, "red"
        elif "missed" in results:
            yield line, "yellow"
        else:
            yield line, style


def _table(rows: Sequence[Sequence[str]]) -> Iterator[Line]:
    """Yield the lines of a table, or none if it has only its header."""
    if len(rows) > 1:
        header, *lines = columns(rows)
        yield header, "bold"
        yield from ((line, "") for line in lines)


def _with_short_names(rows: tables.Rows) -> tables.Rows:
    return [[_short_name(name), *cells] for name, *cells in rows]


def _short_name(name: str) -> str:
    """Cut the middle out of a long name, as the names of models differ mostly at their ends."""
    if len(name) <= _NAME_WIDTH:
        return name
    start = f"{name[:7]}..."
    return start + name[len(start) - _NAME_WIDTH :]


def _more(count: int, noun: str) -> Iterator[Line]:
    """Yield a line such as "and 3 more notes", if any were left out."""
    if count > 0:
        yield f"  and {counted(count, f'more {noun}')}", ""


def _clipped(text: str, limit: int = _QUOTE_LENGTH) -> str:
    return text if len(text) <= limit else text[:limit] + "..."
