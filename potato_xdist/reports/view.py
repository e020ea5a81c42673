"""What every report is made from, and the wording that they share."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from potato_xdist.model.results import FAULTY, Json, Result, error_type, looks_like_a_score
from potato_xdist.model.summary import (
    Better,
    CallTotals,
    Change,
    Check,
    Comparison,
    ErrorGroup,
    KeySummary,
    Summary,
    WorstCase,
)
from potato_xdist.model.table import RunData
from potato_xdist.scoring.verdict import fails_the_run
from potato_xdist.util.text import apart as apart
from potato_xdist.util.text import counted
from potato_xdist.util.text import number as number

# What varies in a piece of advice that several checks give.
_OCCASION = re.compile(r"^If [^,]*, |(?<=^Score them, call ).*?(?=, or set)")
_UNSCORED = re.compile(r"(\d+ cases? ha(?:s|ve) no score for (['\"]).*?\2(?: in one or more trials)?): (.*)")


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
    return ", ".join(
        filter(None, [f"suite {head.get('name') or 'ci'}", commit(head) and f"commit {commit(head)}", labels(head)])
    )


def commit(head: Json) -> str:
    metadata = head["metadata"]
    return str(metadata.get("git_sha") or "")[:8] + "+edits" * bool(metadata.get("has_uncommitted_changes"))


def labels(head: Json) -> str:
    return " ".join(f"{name}={value}" for name, value in head["metadata"].get("labels", {}).items())


def interval(bounds: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(apart(bounds[0], bounds[1], sign)) if bounds else "n/a"


def direction(key: KeySummary) -> Better:
    """Which way is better. An older record says only where lower is."""
    if "direction" in key:
        return key["direction"]
    if key["lower_is_better"]:
        return "lower"
    bars = key["histogram"]
    is_tiny = key["mean"] > 0 and not key["is_binary"] and not any(bars["counts"][1:])
    return "higher" if looks_like_a_score(key["key"], bars["low"], bars["high"]) and not is_tiny else None


def tally(summary: Summary) -> str:
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in summary["outcomes"].items())
    retries = summary["retries"]
    retried = f"; {retries} {'retry' if retries == 1 else 'retries'}" if retries else ""
    return f"{counted(summary['cases'], 'eval case')}{': ' if outcomes else ''}{outcomes}{retried}"


def verdict(summary: Summary) -> str:
    sample = summary.get("sample")
    return summary["verdict"].upper() + (f", on a sample of {sample['ran']} of {sample['of']} cases" if sample else "")


def _sample_note(summary: Summary) -> Iterator[str]:
    if not (sample := summary.get("sample")):
        return
    left, saving = sample["of"] - sample["ran"], ""
    if (calls := summary.get("model_calls")) and (made := calls["made"])["calls"]:
        times = left / max(sample["ran"], 1)
        saving = f", which saved about {made['calls'] * times:,.0f} model calls"
        saving += "" if made["unpriced"] else f" and {dollars({**made, 'cost': made['cost'] * times})}"
    yield (
        f"stopped early{saving}. The figures are a sample's, and the assertions of the {left} other cases weren't "
        "checked. To finish: --potato-resume, without --potato-early-stop."
    )


def model_calls(summary: Summary) -> str | None:
    """What the run really spent, and what the cache saved."""
    if not (calls := summary.get("model_calls")):
        return None
    made, reused = calls["made"], calls["reused"]
    line = f"model calls: {made['calls']:,} made" + f" for {dollars(made)} ({made['tokens']:,} tokens)" * bool(
        made["calls"]
    )
    return line + f"; {reused['calls']:,} reused, which saved {dollars(reused)}" * bool(reused["calls"])


def dollars(totals: CallTotals) -> str:
    cost, unpriced = totals["cost"], totals["unpriced"]
    if unpriced == totals["calls"]:
        return "an unknown sum"
    known = f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.{2 - math.floor(math.log10(cost))}f}"
    return known + f" and {counted(unpriced, 'call')} of unknown cost" * bool(unpriced)


def status(check: Check, summary: Summary) -> str:
    if check.get("is_open"):
        return "open"
    return "ok" if check["passed"] else "FAILED" if fails_the_run(check, summary) else "missed"


def failures(summary: Summary) -> list[list[str]]:
    """Each reason why the run is red: a headline, then any explanation that no earlier one gave."""
    found, said = [], set[str]()
    for headline, *lines in (check["message"] for check in summary["checks"] if status(check, summary) == "FAILED"):
        found.append([headline])
        for line in lines:
            unscored = _UNSCORED.fullmatch(line)
            if (gist := unscored[3] if unscored else _OCCASION.sub("", line)) not in said:
                found[-1].append(line)
            elif unscored:
                found[-1].append(f"{unscored[1]}, as above")
            said.add(gist)
    return [
        *found,
        *(f"INCOMPLETE: {gap}".split("\n") for gap in summary["gaps"]),
        *(f"FAILED: {problem}".split("\n") for problem in summary["problems"]),
    ]


def error_heading(group: ErrorGroup) -> str:
    """Without the error's message, which may be private."""
    others = f" and {counted(group['other_places'], 'other place')}" * bool(group["other_places"])
    return f"{group['type']} in {counted(group['cases'], 'case')}" + f", at {group['place']}{others}" * bool(
        group["place"]
    )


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
            rows.append([key["key"], own["shown"], *estimate, own["requirement"], status(own, summary)])
        else:
            rows.append([key["key"], number(key["mean"]), *estimate, "", ""])
    for check in left:
        has_zeros = check["name"] == check["key"] and not check["is_mean"] and check["actual"] is not None
        name = check["name"] + " (missing as 0)" * has_zeros
        is_p_value = check["requirement"].startswith("p ") and check["actual"] is not None
        rows.append([name, "p = " * is_p_value + check["shown"], "", "", check["requirement"], status(check, summary)])
    return rows


CHANGE_COLUMNS = ("key", "baseline", "change", "95% interval", "p", "regressed", "improved", "new", "gone", "unscored")


def change_rows(comparison: Comparison) -> list[list[str]]:
    return [*map(_change_row, comparison["keys"])]


def _change_row(change: Change) -> list[str]:
    p_value = "n/a" if change["p_value"] is None else f"{change['p_value']:.4g}"
    counts = [change["regressed"], change["improved"], change["new"], change["gone"], change.get("unscored", 0)]
    cells = [p_value, *map(str, counts)]
    if not change.get("direction", "higher"):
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
    kind, place = error_type(outcome, culprit["error"]), culprit.get("place")
    return outcome + f" with {kind}" * (kind != outcome) + f" at {place}" * bool(place)
