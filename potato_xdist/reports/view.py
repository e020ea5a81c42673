"""What every report is made from, and the wording that they share."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from potato_xdist.model.results import FAULTY, Json, Result
from potato_xdist.model.summary import (
    CallTotals,
    Change,
    Comparison,
    ErrorGroup,
    Summary,
    WorstCase,
)
from potato_xdist.model.table import RunData
from potato_xdist.util.text import apart as apart
from potato_xdist.util.text import counted
from potato_xdist.util.text import number as number


@dataclass
class Experiment:
    """A judged run, recorded or not."""

    head: Json
    summary: Summary
    results: Callable[[], Iterator[Result]]
    history: Callable[[], list[Json]] = list  # the heads of this dataset's earlier records, oldest first
    baseline: RunData | None = None
    remarks: list[str] = field(default_factory=list)  # about this command, such as where the record went
    has_lost_a_report: bool = False
    way_to_a_page: str | None = "add --report=report.html"  # None once it is written

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.head["dataset_name"], self.head["id"]))) or "Evals"

    @cached_property
    def gated_keys(self) -> set[str | None]:
        return {check["key"] for check in self.summary["checks"]}


def description(head: Json) -> str:
    """A run's suite, commit and labels."""
    parts = [f"suite {head.get('name') or 'ci'}", f"commit {commit(head)}" if commit(head) else "", labels(head)]
    return ", ".join(filter(None, parts))


def commit(head: Json) -> str:
    metadata = head["metadata"]
    short = str(metadata.get("git_sha") or "")[:8]
    return f"{short}+edits" if metadata.get("has_uncommitted_changes") else short


def labels(head: Json) -> str:
    return " ".join(f"{name}={value}" for name, value in head["metadata"].get("labels", {}).items())


def interval(bounds: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(apart(bounds[0], bounds[1], sign)) if bounds else "n/a"


def tally(summary: Summary) -> str:
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in summary["outcomes"].items())
    retries = summary["retries"]
    retried = f"; {retries} {'retry' if retries == 1 else 'retries'}" if retries else ""
    return f"{counted(summary['cases'], 'eval case')}{': ' if outcomes else ''}{outcomes}{retried}"


def verdict(summary: Summary) -> str:
    sample = summary["sample"]
    return summary["verdict"].upper() + (f", on a sample of {sample['ran']} of {sample['of']} cases" if sample else "")


def _sample_note(summary: Summary) -> Iterator[str]:
    if not (sample := summary["sample"]):
        return
    left, saving = sample["of"] - sample["ran"], ""
    if (calls := summary["model_calls"]) and (made := calls["made"])["calls"]:
        times = left / max(sample["ran"], 1)
        saving = f", which saved about {made['calls'] * times:,.0f} model calls"
        saving += "" if made["unpriced"] else f" and {dollars({**made, 'cost': made['cost'] * times})}"
    yield (
        f"stopped early{saving}. The figures are a sample's, and the assertions of the {left} other cases weren't "
        "checked. To finish: --potato-resume, without --potato-early-stop."
    )


def model_calls(summary: Summary) -> str | None:
    """What the run really spent, and what the cache saved."""
    if not (calls := summary["model_calls"]):
        return None
    made, reused = calls["made"], calls["reused"]
    line = f"model calls: {made['calls']:,} made"
    if made["calls"]:
        line += f" for {dollars(made)} ({made['tokens']:,} tokens)"
    if reused["calls"]:
        line += f"; {reused['calls']:,} reused, which saved {dollars(reused)}"
    return line


def dollars(totals: CallTotals) -> str:
    cost, unpriced = totals["cost"], totals["unpriced"]
    if unpriced == totals["calls"]:
        return "an unknown sum"
    known = f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.{2 - math.floor(math.log10(cost))}f}"
    return f"{known} and {counted(unpriced, 'call')} of unknown cost" if unpriced else known


def failures(summary: Summary, quotes: bool = True) -> list[list[str]]:
    """Each reason why the run is red: a headline, then any explanation that no earlier one gave."""
    others = [
        *(f"INCOMPLETE: {gap}".split("\n") for gap in summary["gaps"]),
        *(f"FAILED: {problem}".split("\n") for problem in summary["problems"]),
    ]
    of_checks = [check["brief"] for check in summary["checks"] if check["status"] == "FAILED"]
    return of_checks + [lines if quotes else lines[:1] for lines in others]


def error_heading(group: ErrorGroup) -> str:
    """Without the error's message, which may be private."""
    heading = f"{group['type']} in {counted(group['cases'], 'case')}"
    if group["place"]:
        heading += f", at {group['place']}"
    if group["other_places"]:
        heading += f" and {counted(group['other_places'], 'other place')}"
    return heading


def notes(summary: Summary) -> list[str]:
    found = [*_sample_note(summary), *summary["notes"]]
    for key in summary["keys"]:
        counts = {"not applicable": key["not_applicable"], "excused by a mark": key["excused_by_mark"]}
        if excused := [f"{counted(count, 'case')} {why}" for why, count in counts.items() if count]:
            found.append(f"{key['key']}: {', '.join(excused)}")
    if comparison := summary["comparison"]:
        found += [*comparison["notes"], *(change["caution"] for change in comparison["keys"] if change["caution"])]
    if not summary["enforced"] and summary["checks"]:
        found.append("thresholds are not enforced (--potato-no-gate)")
    return found


SCORE_COLUMNS = ("key", "value", "95% interval", "scored", "threshold", "result")


def score_rows(summary: Summary) -> list[list[str]]:
    """A row for each key's mean, with its threshold, and one for each other check."""
    rows, left = [], list(summary["checks"])
    for key in summary["keys"]:
        own = next((check for check in left if check["is_mean"] and check["key"] == key["key"]), None)
        estimate = [interval(key["interval"]), f"{key['scored']} of {key['expected']}"]
        if own:
            left.remove(own)
            rows.append([key["key"], own["shown"], *estimate, own["requirement"], own["status"]])
        else:
            rows.append([key["key"], number(key["mean"]), *estimate, "", ""])
    for check in left:
        is_a_mean_with_zeros = check["has_zeros"] and check["name"] == check["key"]
        name = f"{check['name']} (missing as 0)" if is_a_mean_with_zeros else check["name"]
        is_p_value = check["kind"] == "no-regression" and check["actual"] is not None
        shown = f"p = {check['shown']}" if is_p_value else check["shown"]
        rows.append([name, shown, "", "", check["requirement"], check["status"]])
    return rows


CHANGE_COLUMNS = ("key", "baseline", "change", "95% interval", "p", "regressed", "improved", "new", "gone", "unscored")


def change_rows(comparison: Comparison) -> list[list[str]]:
    return list(map(_change_row, comparison["keys"]))


def _change_row(change: Change) -> list[str]:
    p_value = "n/a" if change["p_value"] is None else f"{change['p_value']:.4g}"
    counts = [change["regressed"], change["improved"], change["new"], change["gone"], change["unscored"]]
    cells = [p_value, *map(str, counts)]
    if not change["direction"]:
        cells[:3] = "n/a", f"{counts[0]} down", f"{counts[1]} up"
    shift = [number(change["change"], "+"), interval(change["interval"], "+")]
    return [change["key"], number(change["before"]), *shift, *cells]


def reason(culprit: WorstCase) -> str:
    """What is wrong with a case, in a few words."""
    if culprit["reason"] == "regressed":
        before, now = f"{culprit['before']:g}", f"{culprit['score']:g}"
        shown = (before, now) if before != now else apart(culprit["before"], culprit["score"])
        return f"{culprit['key']} went from {' to '.join(shown)}"
    if culprit["key"]:
        return f"{culprit['key']} = {culprit['score']:g}"
    outcome = culprit["reason"]
    if outcome not in FAULTY:
        return outcome
    kind, place = culprit["error_type"], culprit["place"]
    what = outcome if kind == outcome else f"{outcome} with {kind}"
    return f"{what} at {place}" if place else what
