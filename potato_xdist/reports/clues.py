"""Answers "was it this change?" from the history, where that has the evidence.

The clues that steps give about whose change it was: the provider's, one in what was sent, or the judge's.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from potato_xdist.model.results import is_named_like_a_measure
from potato_xdist.model.summary import CheckSummary, Clue, Summary, is_red
from potato_xdist.model.table import Table
from potato_xdist.reports.history import run_name
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.explain.sent import OPENING_PARTS, TOOL_RESULT, Movement, SentItem, StepComparison
from potato_xdist.scoring.history import PastRun, is_worse
from potato_xdist.store.history import Series, check_name
from potato_xdist.util.text import apart, counted, listing, number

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


def _same_code_passed(run: PastRun, earlier: PastRun, failed: Sequence[CheckSummary]) -> bool:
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
    run: PastRun, earlier: Sequence[PastRun], failed: Sequence[CheckSummary], is_ancestor: _IsAncestor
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


_MOST_LINES = 2  # about what was sent
_ONE = {
    "system": "the system prompt",
    "tools": "the tools' definitions",
    "model": "the model",
    "settings": "the settings",
    "first_message": "the first message",
}
_ALL = {
    "system": "system prompts",
    "tools": "tools",
    "model": "models",
    "settings": "settings",
    "first_message": "first messages",
    TOOL_RESULT: "tool results",
}


class StepClues(NamedTuple):
    clues: Sequence[Clue] = ()  # in the order of reports
    names_models: bool = False  # one of them says which models are new, so no other line needs to


def step_clues(
    summary: Summary, table: Table, pairing: Pairing, models_before: Sequence[str] = (), models: Sequence[str] = ()
) -> StepClues:
    """Only a run whose scores failed a check gets any clue but the judge's."""
    if not table.step_digests or not pairing.scores.table.step_digests or summary["verdict"] == "incomplete":
        return StepClues()
    steps = StepComparison(table, pairing.scores.table, pairing.inputs.changed)
    gated = dict.fromkeys(check["key"] for check in summary["checks"] if check["key"])
    keys = [key for key in gated or sorted(table.scores) if _is_a_mark(key, table)]
    failed = next((cause["key"] for cause in summary["causes"] if cause["key"]), None)
    with suppress(OverflowError):  # scores near the largest float can't be summed
        of_agent = bool(failed) and SentItem("model") in steps.sent.differing
        of_provider = bool(failed) and steps.provider_changed("answered_by")
        # A run lists its models together, so they tell whose model is new only if just one is.
        is_one = of_agent + of_provider + steps.judge_changed("model") == 1
        names = _model_names(models_before, models) if is_one else ""
        judge = [Clue(about="the judge", text=text) for text in _judge(steps, keys, names)]
        if not failed:
            return StepClues(judge, bool(names))
        sent = [Clue(about="what was sent", text=text) for text in _sent(steps, failed, names)]
        provider = list(_provider(steps, names))
        # A clue about "this change" clears the changed files. So the scores must have moved in cases that were sent as
        # before, and nothing else may have failed. Otherwise the provider is only one of the suspects.
        moves = (cause["key"] and steps.movement(cause["key"], steps.cases) for cause in summary["causes"])
        if (
            not (provider and sent)
            or steps.sent.differing
            or judge
            or not all(each and each.is_clear for each in moves)
        ):
            also = [Clue(about="what was sent", text=f"also, {text}") for text in provider]
            return StepClues([*sent, *also, *judge], bool(names))
        return StepClues([*(Clue(about="this change", text=text) for text in provider), *sent], bool(names))
    return StepClues()


def _is_a_mark(key: str, table: Table) -> bool:
    """Whether a judge may have given it. The same outputs can take longer, or cost more, without any."""
    return not is_named_like_a_measure(key) or None not in table.ranges.get(key, {None})


def _model_names(before: Sequence[str], now: Sequence[str]) -> str:
    new, gone = sorted(set(now).difference(before)), sorted(set(before).difference(now))
    return f" ({listing(new, 3)}, in place of {listing(gone, 3)})" if new and gone else ""


def _provider(steps: StepComparison, models: str) -> Iterator[str]:
    if steps.provider_changed("answered_by"):
        yield f"the provider answered with another model than in the baseline{models}, though the same was asked for"
    elif steps.provider_changed("fingerprint"):
        yield "the provider reports another fingerprint than in the baseline, so something changed on its side"


def _sent(steps: StepComparison, key: str, models: str) -> Iterator[str]:
    differing, alike = steps.sent
    if not differing:
        yield from _as_before(steps)
        return
    parts_of: dict[frozenset[str], list[SentItem]] = defaultdict(list)
    for part in sorted(differing, key=lambda part: (list(_ALL).index(part.kind), part.tool)):
        parts_of[frozenset(differing[part])].append(part)
    groups = sorted(parts_of.items(), key=lambda group: -len(group[0]))
    if len(groups) > _MOST_LINES:
        others = groups[_MOST_LINES - 1 :]
        cases = frozenset(case for own, _ in others for case in own)
        groups[_MOST_LINES - 1 :] = [(cases, [part for _, parts in others for part in parts])]
    changed = {case for own in differing.values() for case in own}
    for cases, parts in groups:
        is_exact = all(differing[part] == cases for part in parts)
        text = f"sent differently: {_joined([_name(part, models) for part in parts], 'and' if is_exact else 'or')}"
        text += f", in {_share(len(cases), steps)}"
        # A case in which this could not be compared may have been sent it differently too.
        rest = set(steps.cases).difference(changed).intersection(*(alike.get(part, ()) for part in parts))
        if parts[0].kind == TOOL_RESULT:
            rest |= steps.never_calling({part.tool for part in parts}) - changed
        yield text + _movements(key, steps.movement(key, sorted(cases)), steps.movement(key, sorted(rest)))


def _as_before(steps: StepComparison) -> Iterator[str]:
    """List what was compared, with a count where that was not in every case."""
    compared = []
    for kind in (*OPENING_PARTS, TOOL_RESULT):
        cases = {case for part, own in steps.sent.alike.items() if part.kind == kind for case in own}
        if cases:
            compared.append(_ALL[kind] + ("" if len(cases) == len(steps.cases) else f" (compared in {len(cases):,})"))
    if compared:
        yield f"sent as before in {_share(len(steps.cases), steps)}, dates and ids aside: {_joined(compared, 'and')}"


def _movements(key: str, inside: Movement | None, rest: Movement | None) -> str:
    if not inside or not rest:
        return ""
    text = f". There {key} {_moved(inside)}; in {rest.cases:,} without a difference it {_moved(rest)}"
    own, others = inside.after - inside.before, rest.after - rest.before
    if rest.is_clear and abs(own - others) < 2 * abs(others):
        text += ", so something else changed too"
    return text


def _moved(movement: Movement) -> str:
    if movement.before == movement.after:
        return f"stayed at {number(movement.after)}"
    return f"went from {' to '.join(apart(movement.before, movement.after))}"


def _judge(steps: StepComparison, keys: Sequence[str], models: str) -> Iterator[str]:
    parts = [
        name for part, name in (("model", f"model{models}"), ("system", "system prompt")) if steps.judge_changed(part)
    ]
    said = [f"the judge has another {' and '.join(parts)} than in the baseline"] if parts else []
    found = [each for each in map(steps.rescored, keys) if each.is_beyond_chance or parts]
    most = max(found, key=lambda each: (each.is_beyond_chance, each.lower + each.higher), default=None)
    if most and (most.lower or most.higher):
        said.append(
            f"with the same outputs as before, {most.key} is lower in {counted(most.lower, 'case')} "
            f"and higher in {most.higher:,}" + (f", of {len(steps.cases):,} sampled" if steps.is_sample else "")
        )
    if said:
        yield "; ".join(said) if parts else f"scored differently: {said[0]}"


def _name(part: SentItem, models: str) -> str:
    if part.kind == TOOL_RESULT:
        return f"the result of {part.tool or 'a tool'}"
    return _ONE[part.kind] + (models if part.kind == "model" else "")


def _share(cases: int, steps: StepComparison) -> str:
    total = counted(len(steps.cases), "sampled case" if steps.is_sample else "case")
    return f"{cases:,} of {total}" if cases < len(steps.cases) else f"all {total}" if cases > 1 else total


def _joined(names: Sequence[str], word: str) -> str:
    if len(names) > len(_ALL):
        return listing(names, len(_ALL))
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
