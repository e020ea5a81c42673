"""What every report is made from, and the wording that they share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from potato_xdist.model.history import History
from potato_xdist.model.results import NOT_RUN, Json, Result
from potato_xdist.model.steps import Step
from potato_xdist.model.summary import (
    CallTotals,
    Summary,
    is_red,
)
from potato_xdist.model.table import RunData
from potato_xdist.util.text import counted, number, shorten

_ENDINGS = {
    "failed": "failed an assertion",
    "errored": "raised an error",
    "crashed": "crashed",
    "xfailed": "failed as expected",
}


@dataclass
class Experiment:
    """A judged run, recorded or not."""

    head: Json
    summary: Summary
    results: Callable[[], Iterator[Result]]
    history: Callable[[], History | None] = lambda: None  # up to this run
    baseline: RunData | None = None  # has the earlier outputs and steps, so it may stand in for a baseline file
    steps_of: Callable[[Result], list[Step]] = lambda trial: []  # reads one trial's from disk
    remarks: list[str] = field(default_factory=list)  # about this command, such as where the record went
    for_terminal: Summary | None = None  # the summary again, if its commands may repeat more of the user's arguments
    compared_with: RunData | None = None  # the baseline itself
    way_to_download: str | None = None  # the page and the record, from CI
    way_to_a_page: str | None = "add --report=report.html"  # None once it is written

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.head["dataset_name"], self.head["id"]))) or "Evals"

    @property
    def before_name(self) -> str | None:
        """The run that the earlier outputs and steps are from, if that isn't the baseline's own."""
        return before_name(self.summary)

    @cached_property
    def gated_keys(self) -> set[str | None]:
        return {check["key"] for check in self.summary["checks"]}


def before_name(summary: Summary) -> str | None:
    before = summary["comparison"]["before"] if summary["comparison"] else None
    return before["name"] if before else None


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


def tally(summary: Summary) -> str:
    """Return a line such as "120 eval cases ran, and 1 raised an error"."""
    outcomes, retries = summary["outcomes"], summary["retries"]
    left_out = {outcome: outcomes[outcome] for outcome in ("skipped", NOT_RUN) if outcome in outcomes}
    ran = counted(summary["cases"], "eval case") + " ran"
    if left_out:
        ran = f"{summary['cases'] - sum(left_out.values()):,} of {ran}"
    if endings := [f"{outcomes[outcome]:,} {words}" for outcome, words in _ENDINGS.items() if outcome in outcomes]:
        ran = ", ".join([ran, *endings[:-1], f"and {endings[-1]}"])
    parts = [ran, *(f"{count:,} {outcome}" for outcome, count in left_out.items())]
    if retries:
        parts.append(f"{retries} {'retry' if retries == 1 else 'retries'}")
    return "; ".join(parts)


def shown_outcome(stored: str) -> str:
    """Return an outcome as people read it. A test that pytest calls "passed" may have scored a wrong answer."""
    return "ran" if stored == "passed" else stored


def verdict(summary: Summary) -> str:
    sample = summary["sample"]
    return summary["verdict"].upper() + (
        f", on a sample of {sample['ran']:,} of {sample['of']:,} cases" if sample else ""
    )


def reservation(summary: Summary) -> str | None:
    """Return what follows a verdict that isn't red, if a mean fell a long way and its rule passed all the same."""
    drops = [check["unproved_drop"] for check in summary["checks"] if check["unproved_drop"]]
    if not drops or is_red(summary["verdict"]):
        return None
    others = f" There is such a drop in {counted(len(drops) - 1, 'more check')}." if drops[1:] else ""
    return f"but {drops[0]}{others}"


def _sample_note(summary: Summary) -> Iterator[str]:
    if not (sample := summary["sample"]):
        return
    left, saving = sample["of"] - sample["ran"], ""
    if (calls := summary["model_calls"]) and (made := calls["made"])["calls"]:
        times = left / max(sample["ran"], 1)
        saving = f", which saved about {made['calls'] * times:,.0f} model calls"
        saving += "" if made["unpriced"] else f" and {dollars({**made, 'cost': made['cost'] * times})}"
    yield (
        f"stopped early{saving}. The figures are a sample's, and the assertions of the {left:,} other cases weren't "
        "checked. To finish: --potato-resume, without --potato-early-stop."
    )


def model_calls(summary: Summary) -> str | None:
    """What the run really spent, what the cache saved, and the judge's share of both."""
    if not (calls := summary["model_calls"]):
        return None
    made, reused = calls["made"], calls["reused"]
    line = f"model calls: {made['calls']:,} made"
    if made["calls"]:
        line += f" for {dollars(made)} ({made['tokens']:,} tokens)"
    if reused["calls"]:
        line += f"; {reused['calls']:,} reused, which saved {dollars(reused)}"
    if judge := calls["judge"]:
        line += f"; {judge['calls']:,} {'was' if judge['calls'] == 1 else 'were'} the judge's, at {dollars(judge)}"
    return line


def dollars(totals: CallTotals) -> str:
    cost, unpriced = totals["cost"], totals["unpriced"]
    if unpriced == totals["calls"]:
        return "an unknown sum"
    known = f"${number(cost)}"
    return f"{known} and {counted(unpriced, 'call')} of unknown cost" if unpriced else known


def notes(summary: Summary, with_cautions: bool = True) -> list[str]:
    """The cautions are those on the noise in its scores."""
    found = [*_sample_note(summary), *summary["notes"]]
    if with_cautions and (noisy := summary["disagreement"]):
        examples = ", ".join(shorten(case, 300) for case in noisy["examples"])
        found.append(f"trials disagree in {counted(noisy['cases'], 'case')}, as in {examples}")
    for key in summary["keys"]:
        counts = {"not applicable": key["not_applicable"], "excused by a mark": key["excused_by_mark"]}
        if excused := [f"{counted(count, 'case')} {why}" for why, count in counts.items() if count]:
            found.append(f"{key['key']}: {', '.join(excused)}")
    if comparison := summary["comparison"]:
        found += comparison["notes"]
        if (name := before_name(summary)) and any(case["baseline_outputs"] for case in summary["culprits"]):
            found.append(f"the earlier outputs are from {name}, and the earlier scores from {comparison['baseline']}")
        found += (change["caution"] for change in comparison["keys"] if change["caution"] and with_cautions)
    if not summary["enforced"] and summary["checks"]:
        found.append("thresholds are not enforced (--potato-no-gate)")
    return found
