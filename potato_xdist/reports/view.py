"""What every report is made from, and the wording that they share.

The words with which the terminal, the comment and the page explain a red run.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from potato_xdist.model.results import FAULTY, NOT_RUN, Json, Result
from potato_xdist.model.steps import Step
from potato_xdist.model.summary import (
    CallTotals,
    CauseSummary,
    Changes,
    ErrorGroup,
    LossSlice,
    SliceMeans,
    Summary,
    WorstCase,
    is_red,
)
from potato_xdist.model.table import RunData
from potato_xdist.scoring.history import History
from potato_xdist.util.text import apart, as_typed, counted, listing, number, shorten

_ENDINGS = {
    "failed": "failed an assertion",
    "errored": "raised an error",
    "crashed": "crashed",
    "xfailed": "failed as expected",
}


@dataclass
class ReportedRun:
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


def typed_ids(experiment: ReportedRun) -> dict[str, str]:
    """Each id that the summary names, as it was typed."""
    summary = experiment.summary
    ids = [case["id"] for case in summary["culprits"]] + [group["example"] for group in summary["errors"]]
    ids += summary["disagreement"]["examples"] if summary["disagreement"] else []
    typed = {case: as_typed(case) for case in ids}
    # Only a case's result knows its respelling, so read them only if an id may have one.
    if any("_" in name.partition("[")[2] and not name.isascii() for name in typed.values()):
        typed |= {each.id: as_typed(each.id, each.respelling) for each in experiment.results() if each.id in typed}
    return typed


def with_typed_ids(experiment: ReportedRun) -> Summary:
    """A copy of the summary, to show to people."""
    summary, typed = experiment.summary.copy(), typed_ids(experiment)
    summary["culprits"] = [{**case, "id": typed[case["id"]]} for case in summary["culprits"]]
    summary["errors"] = [{**group, "example": typed[group["example"]]} for group in summary["errors"]]
    summary["causes"] = [
        {**cause, "cases": [typed.get(case, case) for case in cause["cases"]]} for cause in summary["causes"]
    ]
    if noisy := summary["disagreement"]:
        summary["disagreement"] = {**noisy, "examples": [typed[case] for case in noisy["examples"]]}
    return summary


def where(cause: CauseSummary) -> str | None:
    """None for a cause that has nothing to do with scores."""
    found = cause["where"]
    if not found:
        return "no slice stands out" if cause["is_searched"] else None
    return f"{slice_name(found)}: {contrast(found, cause['key'])}"


def contrast(found: LossSlice, key: str | None) -> str:
    """How the slice did, and how the rest did."""
    others = "that variant's other" if found["variant"] else "the other"
    inside, rest = found["inside"], found["rest"]
    return (
        f"{key} {_level(inside)} in its {counted(inside['cases'], 'case')}, "
        f"and {_level(rest)} in {others} {rest['cases']:,}"
    )


def slice_name(found: LossSlice) -> str:
    name = f"{found['kind']} {found['name']}"
    return f"{name}, with {found['variant']}" if found["variant"] else name


def _level(part: SliceMeans) -> str:
    if part["before"] is None:
        return f"is {number(part['after'])}"
    if part["before"] == part["after"]:
        return f"stayed at {number(part['after'])}"
    return f"went from {' to '.join(apart(part['before'], part['after']))}"


def what_changed(changes: Changes | None, most_files: int) -> str | None:
    """Since the baseline. None if nothing is known."""
    if not changes:
        return None
    parts = list(_changed_models(changes))
    if changes["files"]:
        shown = changes["files"][:most_files]
        more = len(changes["files"]) - len(shown) + changes["more_files"]
        parts.insert(0, listing(shown, most_files) + (f" and {counted(more, 'more file')}" if more else ""))
    elif changes["files"] is not None:
        parts.insert(0, "nothing that git tracks (other files and variables aren't compared)")
    elif changes["commit"]:
        parts.append(f"git can't list the files, as it lacks a commit (the baseline's is {changes['commit'][:8]})")
    if changes["untracked"]:
        parts.append(f"perhaps {listing(changes['untracked'], most_files)}, which the run uses and git doesn't track")
    return "; ".join(parts) or None


def _changed_models(changes: Changes) -> Iterator[str]:
    before, now = changes["models_before"], changes["models"]
    if before and now and before != now:
        yield f"the models called are {listing(now, 5)}, and were {listing(before, 5)}"


def examples(cause: CauseSummary, summary: Summary) -> list[WorstCase]:
    by_id = {case["id"]: case for case in summary["culprits"]}
    return [by_id[case] for case in cause["cases"] if case in by_id]


def other_errors(summary: Summary) -> list[ErrorGroup]:
    """Those that no cause lists, as a pass rate or --potato-unscored may allow them."""
    return [] if any(cause["has_errors"] for cause in summary["causes"]) else summary["errors"]


def error_heading(group: ErrorGroup) -> str:
    """Without the error's message, which may be private."""
    heading = f"{group['type']} in {counted(group['cases'], 'case')}"
    if group["place"]:
        heading += f", at {group['place']}"
    if group["other_places"]:
        heading += f" and {counted(group['other_places'], 'other place')}"
    return heading


def reason(case: WorstCase) -> str:
    """What is wrong with a case, in a few words."""
    if case["reason"] == "regressed":
        return f"{case['key']} went from {' to '.join(apart(case['before'], case['score']))}"
    if case["key"]:
        return f"{case['key']} = {number(case['score'])}"
    outcome = case["reason"]
    if outcome not in FAULTY:
        return outcome
    what = outcome if case["error_type"] == outcome else f"{outcome} with {case['error_type']}"
    return f"{what} at {case['place']}" if case["place"] else what
