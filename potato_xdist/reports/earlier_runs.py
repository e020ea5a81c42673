"""Answers "was it this change?" from the history, where that has the evidence."""

from collections.abc import Callable, Sequence

from potato_xdist.model.history import PastRun
from potato_xdist.model.summary import Check, Clue, Summary, is_red
from potato_xdist.reports.history import run_name
from potato_xdist.scoring.history import is_worse
from potato_xdist.store.history import Series
from potato_xdist.store.past_runs import check_name
from potato_xdist.util.text import listing

_IsAncestor = Callable[[str, str], bool | None]


def clues(run: PastRun, summary: Summary, series: Series, has_same_inputs: bool) -> list[Clue]:
    """Return an answer only if it covers all that failed, as reports then blame no file.

    A red ancestor clears this change only if the run `has_same_inputs` as the baseline. Otherwise it may be the first
    commit of this very branch, or have failed for another cause that has passed since.
    """
    failed = [check for check in summary["checks"] if check["status"] == "FAILED"]
    are_figures = all(check_name(check) in run.checks for check in failed)  # and not, say, missing scores
    if not (failed and are_figures and run.knows_checkout) or summary["problems"]:
        return []
    earlier = series.leading_to(run, any_gate=True)[-2::-1]  # the first baseline is often a run without a gate
    if passed := next((each for each in earlier if _same_code_passed(run, each, failed)), None):
        text = f"not this change: the same code and settings passed in {run_name(passed)}"
    elif red := _red_ancestor(run, earlier, failed, series.is_ancestor):
        names = listing([check_name(check) for check in failed], 3)
        text = f"{names} already failed at an earlier commit, in {run_name(red)}"
        if not has_same_inputs:
            return [Clue(about="an earlier commit", text=text)]
        text = f"not this change: {text}"
    else:
        return []
    return [Clue(about="this change", text=text)]


def _same_code_passed(run: PastRun, earlier: PastRun, failed: Sequence[Check]) -> bool:
    """A run with replays shows only that the old answers pass, and those may have come from other code."""
    if earlier.code != run.code or earlier.cases != run.cases or earlier.has_replays or is_red(earlier.verdict):
        return False
    for check in failed:
        key = check["key"]
        # A run can't regress from itself. So the baseline's own run passes, though it may have had no such check.
        is_baseline = key in run.keys and key in earlier.keys and earlier.keys[key].mean == run.keys[key].baseline
        if is_baseline and check["kind"] == "no-regression":
            continue
        if not (earlier.checks.get(check_name(check)) and (is_baseline or _same_baseline(run, earlier, key))):
            return False
    return True


def _same_baseline(run: PastRun, earlier: PastRun, key: str | None) -> bool:
    """Code that passed against a lower baseline may fail now because it undoes a gain."""
    if key is None:  # a pass rate
        return True
    return key in run.keys and key in earlier.keys and run.keys[key].baseline == earlier.keys[key].baseline


def _red_ancestor(
    run: PastRun, earlier: Sequence[PastRun], failed: Sequence[Check], is_ancestor: _IsAncestor
) -> PastRun | None:
    """Return the newest run of a proved ancestor, if it failed the same checks and this run is no worse.

    `earlier` is newest first. A run with uncommitted changes, or with other settings, doesn't speak for its commit.
    """
    of_commits = [
        each for each in earlier if each.knows_checkout and not each.is_edited and each.settings == run.settings
    ]
    before_it = (each for each in of_commits if each.commit != run.commit or run.is_edited)
    ancestor = next((each for each in before_it if is_ancestor(each.commit, run.commit)), None)
    if not ancestor:
        return None
    for check in failed:
        key = check["key"]
        if key is None or ancestor.checks.get(check_name(check)) is not False:
            return None
        if not _same_baseline(run, ancestor, key) or is_worse(run, ancestor, key):
            return None
    # An old commit may have been run again after the commit that mended it.
    green = {each.commit for each in earlier if each.verdict == "passed" and not each.is_edited} - {ancestor.commit}
    return None if any(is_ancestor(ancestor.commit, commit) for commit in green) else ancestor
