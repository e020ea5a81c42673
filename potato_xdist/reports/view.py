"""This module defines what every report is made from, and has the sentences that several reports share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from potato_xdist.model.results import FAULTY, NOT_RUN, Json, Result
from potato_xdist.model.steps import Step
from potato_xdist.model.summary import (
    Better,
    CallTotals,
    CauseSummary,
    Changes,
    ErrorGroup,
    LossSlice,
    Summary,
    WorstCase,
    is_red,
)
from potato_xdist.model.table import RunData
from potato_xdist.scoring.history import History
from potato_xdist.util.text import apart, as_typed, counted, listing, number, shorten

# These are the outcomes that the tally names, in its order.
_ENDINGS = {
    "failed": "failed an assertion",
    "errored": "raised an error",
    "crashed": "crashed",
    "xfailed": "failed as expected",
}


@dataclass
class ReportedRun:
    """A `ReportedRun` holds all that a report can show of a judged run, which may or may not be recorded."""

    head: Json  # the first part of a record: the run's id, time, commit and so on
    summary: Summary
    results: Callable[[], Iterator[Result]]  # reads the cases afresh at each call
    history: Callable[[], History | None] = lambda: None  # up to this run
    baseline: RunData | None = None  # has the earlier outputs and steps, so it may stand in for a baseline file
    steps_of: Callable[[Result], list[Step]] = lambda trial: []  # reads one trial's from disk
    remarks: list[str] = field(default_factory=list)  # about this command, such as where the record went
    for_terminal: Summary | None = None  # the summary again, if its commands may repeat more of the user's arguments
    compared_with: RunData | None = None  # the baseline itself
    way_to_download: str | None = None  # the command that fetches the page and the record from CI
    way_to_a_page: str | None = "add --report=report.html"  # None once the page is written

    @property
    def title(self) -> str:
        return " ".join(filter(None, (self.head["dataset_name"], self.head["id"]))) or "Evals"


def gated_keys(summary: Summary) -> set[str]:
    """Return the keys that a check is on."""
    return {check["key"] for check in summary["checks"] if check["key"] is not None}


def sign_of(direction: Better) -> int:
    """Return the factor that makes more of a key better. A key with no known direction counts as higher is better."""
    return -1 if direction == "lower" else 1


def signs(summary: Summary) -> dict[str, int]:
    """Return the `sign_of` each key's direction."""
    return {key["key"]: sign_of(key["direction"]) for key in summary["keys"]}


def before_name(summary: Summary) -> str | None:
    """Name the run that the earlier outputs and steps are from, if that isn't the baseline's own run."""
    before = summary["comparison"]["before"] if summary["comparison"] else None
    return before["name"] if before else None


def description(head: Json) -> str:
    """Return a run's suite, commit and labels, as in "suite ci, commit 1a2b3c4d, model=small"."""
    parts = [f"suite {head.get('name') or 'ci'}", f"commit {commit(head)}" if commit(head) else "", labels(head)]
    return ", ".join(filter(None, parts))


def commit(head: Json) -> str:
    """Return a run's short commit, with "+edits" if it had uncommitted changes."""
    metadata = head["metadata"]
    short = str(metadata.get("git_sha") or "")[:8]
    return f"{short}+edits" if metadata.get("has_uncommitted_changes") else short


def labels(head: Json) -> str:
    """Return a run's labels, as in "model=small prompt=2"."""
    return " ".join(f"{name}={value}" for name, value in head["metadata"].get("labels", {}).items())


def short_time(created_at: str) -> str:
    """Return a stored time to the minute, as in "2025-03-01 14:05"."""
    return created_at[:16].replace("T", " ")


def tally(summary: Summary) -> str:
    """Return a line such as "118 of 120 eval cases ran, and 1 raised an error; 2 skipped; 1 retry"."""
    outcomes = summary["outcomes"]
    left_out = {outcome: outcomes[outcome] for outcome in ("skipped", NOT_RUN) if outcome in outcomes}
    ran = counted(summary["cases"], "eval case") + " ran"
    if left_out:
        ran = f"{summary['cases'] - sum(left_out.values()):,} of {ran}"
    endings = [f"{outcomes[outcome]:,} {words}" for outcome, words in _ENDINGS.items() if outcome in outcomes]
    if endings:
        ran = ", ".join([ran, *endings[:-1], f"and {endings[-1]}"])
    parts = [ran, *(f"{count:,} {outcome}" for outcome, count in left_out.items())]
    if retries := summary["retries"]:
        parts.append(f"{retries} {'retry' if retries == 1 else 'retries'}")
    return "; ".join(parts)


def shown_outcome(stored: str) -> str:
    """Return an outcome as people read it. A test that pytest calls "passed" may have scored a wrong answer."""
    return "ran" if stored == "passed" else stored


def verdict(summary: Summary) -> str:
    """Return words such as "PASSED", or "FAILED, on a sample of 50 of 400 cases"."""
    return summary["verdict"].upper() + sample_clause(summary)


def sample_clause(summary: Summary) -> str:
    """Return what follows the verdict of a run that stopped early. For any other run, it is empty."""
    sample = summary["sample"]
    return f", on a sample of {sample['ran']:,} of {sample['of']:,} cases" if sample else ""


def reservation(summary: Summary) -> str | None:
    """Return what follows a verdict that isn't red, if a mean fell a long way and its rule passed all the same."""
    drops = [check["unproved_drop"] for check in summary["checks"] if check["unproved_drop"]]
    if not drops or is_red(summary["verdict"]):
        return None
    others = f" There is such a drop in {counted(len(drops) - 1, 'more check')}." if drops[1:] else ""
    return f"but {drops[0]}{others}"


def model_calls(summary: Summary) -> str | None:
    """Say what the run spent, what the cache saved, and the judge's share of both."""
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
    """Return the cost of some calls, as in "$0.25 and 2 calls of unknown cost"."""
    cost, unpriced = totals["cost"], totals["unpriced"]
    if unpriced == totals["calls"]:
        return "an unknown sum"
    known = f"${number(cost)}"
    return f"{known} and {counted(unpriced, 'call')} of unknown cost" if unpriced else known


def notes(summary: Summary, with_cautions: bool = True) -> list[str]:
    """Return the run's notes. `with_cautions` includes those about the noise in its scores."""
    found = [*_sample_notes(summary), *summary["notes"]]
    disagreement = summary["disagreement"]
    if with_cautions and disagreement:
        cases = ", ".join(shorten(case, 300) for case in disagreement["examples"])
        found.append(f"trials disagree in {counted(disagreement['cases'], 'case')}, as in {cases}")
    found += _excused_notes(summary)
    if comparison := summary["comparison"]:
        found += comparison["notes"]
        name = before_name(summary)
        if name and any(case["baseline_outputs"] for case in summary["culprits"]):
            found.append(f"the earlier outputs are from {name}, and the earlier scores from {comparison['baseline']}")
        if with_cautions:
            found += (change["caution"] for change in comparison["keys"] if change["caution"])
    if not summary["enforced"] and summary["checks"]:
        found.append("thresholds are not enforced (--potato-no-gate)")
    return found


def _sample_notes(summary: Summary) -> Iterator[str]:
    """Yield the note on a run that stopped early.

    If 100 of 400 cases ran and made 200 calls, the other 300 would have made three times as many, so 600 were saved.
    """
    sample = summary["sample"]
    if not sample:
        return
    not_run = sample["of"] - sample["ran"]
    calls = summary["model_calls"]
    saving = ""
    if calls and calls["made"]["calls"]:
        made = calls["made"]
        factor = not_run / max(sample["ran"], 1)
        saving = f", which saved about {made['calls'] * factor:,.0f} model calls"
        if not made["unpriced"]:
            saving += f" and ${number(made['cost'] * factor)}"
    yield (
        f"stopped early{saving}. The figures are a sample's, and the assertions of the {not_run:,} other cases weren't "
        "checked. To finish: --potato-resume, without --potato-early-stop."
    )


def _excused_notes(summary: Summary) -> Iterator[str]:
    for key in summary["keys"]:
        counts = {"not applicable": key["not_applicable"], "excused by a mark": key["excused_by_mark"]}
        excused = [f"{counted(count, 'case')} {why}" for why, count in counts.items() if count]
        if excused:
            yield f"{key['key']}: {', '.join(excused)}"


def typed_ids(run: ReportedRun) -> dict[str, str]:
    """Map each case id that the summary names to the way it was typed."""
    summary = run.summary
    ids = [case["id"] for case in summary["culprits"]] + [group["example"] for group in summary["errors"]]
    ids += summary["disagreement"]["examples"] if summary["disagreement"] else []
    typed = {case: as_typed(case) for case in ids}
    # Only a case's result knows its respelling. To read the results is slow, so it is done only if an id may have one.
    if any("_" in name.partition("[")[2] and not name.isascii() for name in typed.values()):
        typed |= {case.id: as_typed(case.id, case.respelling) for case in run.results() if case.id in typed}
    return typed


def with_typed_ids(run: ReportedRun) -> Summary:
    """Return a copy of the summary to show to people, with its case ids as they were typed."""
    summary = run.summary.copy()
    typed = typed_ids(run)
    summary["culprits"] = [{**case, "id": typed[case["id"]]} for case in summary["culprits"]]
    summary["errors"] = [{**group, "example": typed[group["example"]]} for group in summary["errors"]]
    summary["causes"] = [
        {**cause, "cases": [typed.get(case, case) for case in cause["cases"]]} for cause in summary["causes"]
    ]
    if disagreement := summary["disagreement"]:
        summary["disagreement"] = {**disagreement, "examples": [typed[case] for case in disagreement["examples"]]}
    return summary


def where(cause: CauseSummary) -> str | None:
    """Say which slice of the cases holds a cause's loss. Return None for a cause that isn't about scores."""
    loss = cause["where"]
    if not loss:
        return "no slice stands out" if cause["is_searched"] else None
    inside, rest = loss["inside"], loss["rest"]
    return (
        f"{slice_name(loss)}: {cause['key']} {movement(inside['before'], inside['after'])} "
        f"in its {counted(inside['cases'], 'case')}, "
        f"and {movement(rest['before'], rest['after'])} in {rest_name(loss)}"
    )


def slice_name(loss: LossSlice) -> str:
    """Return a name such as "tag refund, with model=small"."""
    name = f"{loss['kind']} {loss['name']}"
    return f"{name}, with {loss['variant']}" if loss["variant"] else name


def rest_name(loss: LossSlice) -> str:
    """Name the cases outside a slice, as in "the other 120"."""
    others = "that variant's other" if loss["variant"] else "the other"
    return f"{others} {loss['rest']['cases']:,}"


def movement(before: float | None, after: float) -> str:
    """Return words such as "went from 0.9 to 0.5" or "stayed at 0.5". With no earlier mean, they are "is 0.5"."""
    if before is None:
        return f"is {number(after)}"
    if before == after:
        return f"stayed at {number(after)}"
    return f"went from {' to '.join(apart(before, after))}"


def what_changed(changes: Changes | None, most_files: int) -> str | None:
    """Say which files and models changed since the baseline. Return None if nothing is known."""
    if not changes:
        return None
    parts = []
    files = changes["files"]
    if files:
        shown = files[:most_files]
        more = len(files) - len(shown) + changes["more_files"]
        parts.append(listing(shown, most_files) + (f" and {counted(more, 'more file')}" if more else ""))
    elif files is not None:
        parts.append("nothing that git tracks (other files and variables aren't compared)")
    before, now = changes["models_before"], changes["models"]
    if before and now and before != now:
        parts.append(f"the models called are {listing(now, 5)}, and were {listing(before, 5)}")
    if files is None and changes["commit"]:
        parts.append(f"git can't list the files, as it lacks a commit (the baseline's is {changes['commit'][:8]})")
    if changes["untracked"]:
        parts.append(f"perhaps {listing(changes['untracked'], most_files)}, which the run uses and git doesn't track")
    return "; ".join(parts) or None


def examples(cause: CauseSummary, summary: Summary) -> list[WorstCase]:
    """Return the worst cases that show a cause."""
    by_id = {case["id"]: case for case in summary["culprits"]}
    return [by_id[case] for case in cause["cases"] if case in by_id]


def other_errors(summary: Summary) -> list[ErrorGroup]:
    """Return the errors if no cause lists them, as when a pass rate or --potato-unscored allows them."""
    return [] if any(cause["has_errors"] for cause in summary["causes"]) else summary["errors"]


def error_heading(group: ErrorGroup) -> str:
    """Name a group of errors and where they were raised, but not their message, which may be private."""
    heading = f"{group['type']} in {counted(group['cases'], 'case')}"
    if group["place"]:
        heading += f", at {group['place']}"
    if group["other_places"]:
        heading += f" and {counted(group['other_places'], 'other place')}"
    return heading


def reason(case: WorstCase) -> str:
    """Say in a few words what is wrong with a case."""
    if case["reason"] == "regressed":
        return f"{case['key']} went from {' to '.join(apart(case['before'], case['score']))}"
    if case["key"]:
        return f"{case['key']} = {number(case['score'])}"
    outcome = case["reason"]
    if outcome not in FAULTY:
        return outcome
    what = outcome if case["error_type"] == outcome else f"{outcome} with {case['error_type']}"
    return f"{what} at {case['place']}" if case["place"] else what
