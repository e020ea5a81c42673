"""This module words the clues about whose change made the scores worse. No clue changes a verdict.

The history may show that the same code has passed, or that an earlier commit failed too. The steps may show a change at
the provider, in what was sent, or in the judge.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from potato_xdist.model.results import is_named_like_a_measure
from potato_xdist.model.summary import CheckSummary, Clue, Summary, is_red
from potato_xdist.model.table import Table
from potato_xdist.reports import view
from potato_xdist.reports.history import run_name
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.explain.sent import OPENING_PARTS, TOOL_RESULT, Movement, SentItem, StepComparison
from potato_xdist.scoring.history import PastRun, is_worse
from potato_xdist.store.history import Series, check_name
from potato_xdist.util.text import counted, listing

# This tells whether the first commit is an ancestor of the second, or gives None if git doesn't know.
_IsAncestor = Callable[[str, str], bool | None]

_MOST_LINES = 2  # about what was sent
# These name each kind of `SentItem`. Clues list the kinds in this order.
_PLURAL_NAMES = {
    "system": "system prompts",
    "tools": "tools",
    "model": "models",
    "settings": "settings",
    "first_message": "first messages",
    TOOL_RESULT: "tool results",
}
_SINGULAR_NAMES = {
    "system": "the system prompt",
    "tools": "the tools' definitions",
    "model": "the model",
    "settings": "the settings",
    "first_message": "the first message",
}


class StepClues(NamedTuple):
    """`StepClues` are what the steps of a run show, when they are compared with those of its baseline."""

    clues: Sequence[Clue] = ()  # in the order in which reports show them
    names_models: bool = False  # One of them says which models are new, so no other line needs to.


class _SentDifferently(NamedTuple):
    """A `_SentDifferently` is what one clue is about: some items, and the cases in which they differ."""

    cases: frozenset[str]
    items: list[SentItem]


# Clues from the history


def history_clues(run: PastRun, summary: Summary, series: Series, has_same_inputs: bool) -> list[Clue]:
    """Return the history's answer to "was it this change?", if it has one that covers all that failed.

    The answer is no if the same code has passed, or if an earlier commit failed in the same way. Reports then blame
    no file.

    An earlier commit clears this change only if the run `has_same_inputs` as the baseline, which means that no file
    that it read has changed. Otherwise that commit may be the first of this very branch, or may have failed for another
    cause that has passed since.
    """
    failed = [check for check in summary["checks"] if check["status"] == "FAILED"]
    # The history has only the checks that their figures decided, and none that failed for missing scores, say.
    are_in_history = all(check_name(check) in run.checks for check in failed)
    if not failed or not are_in_history or not run.knows_checkout or summary["problems"]:
        return []
    # Runs with any gate count, as the first baseline is often a run without one. The last of them is this run.
    earlier = list(reversed(series.leading_to(run, any_gate=True)[:-1]))

    for past in earlier:
        if _same_code_passed(run, past, failed):
            text = f"not this change: the same code and settings passed in {run_name(past)}"
            return [Clue(about="this change", text=text)]

    ancestor = _red_ancestor(run, earlier, failed, series.is_ancestor)
    if not ancestor:
        return []
    names = listing([check_name(check) for check in failed], 3)
    text = f"{names} already failed at an earlier commit, in {run_name(ancestor)}"
    if has_same_inputs:
        return [Clue(about="this change", text=f"not this change: {text}")]
    return [Clue(about="an earlier commit", text=text)]


def _same_code_passed(run: PastRun, earlier: PastRun, failed: Sequence[CheckSummary]) -> bool:
    """Tell whether an earlier run had the same code and cases, and passed each of the checks that `failed`."""
    if earlier.code != run.code or earlier.cases != run.cases or is_red(earlier.verdict):
        return False
    # A run with replays shows only that the old answers pass, and those may have come from other code.
    if earlier.has_replays:
        return False
    return all(_passed_before(check, run, earlier) for check in failed)


def _passed_before(check: CheckSummary, run: PastRun, earlier: PastRun) -> bool:
    """Tell whether an earlier run passed a check against the baseline that `run` has.

    Say that this run's baseline has a mean of 0.9. An earlier run that passed against 0.7 proves nothing: the code may
    fail now because it undoes a gain. An earlier run whose own mean is 0.9 is taken for the baseline itself.
    """
    key = check["key"]
    is_the_baseline = key in run.keys and key in earlier.keys and earlier.keys[key].mean == run.keys[key].baseline
    # A run can't regress from itself. So the baseline's own run passes, though it may have had no such check.
    if is_the_baseline and check["kind"] == "no-regression":
        return True
    has_passed = bool(earlier.checks.get(check_name(check)))
    return has_passed and (is_the_baseline or _same_baseline(run, earlier, key))


def _same_baseline(run: PastRun, earlier: PastRun, key: str | None) -> bool:
    """Tell whether the baselines of two runs have the same mean for a key."""
    if key is None:  # A pass rate has no baseline.
        return True
    return key in run.keys and key in earlier.keys and run.keys[key].baseline == earlier.keys[key].baseline


def _red_ancestor(
    run: PastRun, earlier: Sequence[PastRun], failed: Sequence[CheckSummary], is_ancestor: _IsAncestor
) -> PastRun | None:
    """Return the newest run of an earlier commit, if it failed the same checks and this run is no worse.

    `earlier` is newest first. Take the commits A, B and C, in that order, with this run at C. If the newest run is of
    A, and failed as this one does, it is returned. But if B has ever passed, then A's fault was mended and A was only
    run again, so there is no answer.
    """
    ancestor = _newest_ancestor(run, earlier, is_ancestor)
    if not ancestor or not all(_failed_as_badly(check, run, ancestor) for check in failed):
        return None
    green_commits = {past.commit for past in earlier if past.verdict == "passed" and not past.is_edited}
    was_mended = any(is_ancestor(ancestor.commit, commit) for commit in green_commits - {ancestor.commit})
    return None if was_mended else ancestor


def _newest_ancestor(run: PastRun, earlier: Sequence[PastRun], is_ancestor: _IsAncestor) -> PastRun | None:
    """Return the newest run whose code git proves to have come before this run's."""
    for past in earlier:
        speaks_for_its_commit = past.knows_checkout and not past.is_edited and past.settings == run.settings
        # A run with uncommitted changes comes after its own commit.
        is_other_code = past.commit != run.commit or run.is_edited
        if speaks_for_its_commit and is_other_code and is_ancestor(past.commit, run.commit):
            return past
    return None


def _failed_as_badly(check: CheckSummary, run: PastRun, ancestor: PastRun) -> bool:
    key = check["key"]
    if key is None or ancestor.checks.get(check_name(check)) is not False:
        return False
    return _same_baseline(run, ancestor, key) and not is_worse(run, ancestor, key)


# Clues from the steps


def step_clues(
    summary: Summary, table: Table, pairing: Pairing, models_before: Sequence[str] = (), models: Sequence[str] = ()
) -> StepClues:
    """Return what differs from the baseline in what was sent, at the provider, and in the judge.

    Any run can get a clue about the judge. The others are only for a run whose scores failed a check. `models_before`
    and `models` are the names of all the models that the baseline and this run called.
    """
    if not table.step_digests or not pairing.scores.table.step_digests or summary["verdict"] == "incomplete":
        return StepClues()
    steps = StepComparison(table, pairing.scores.table, pairing.inputs.changed)
    try:
        return _compare_steps(summary, table, steps, _model_names(models_before, models))
    except OverflowError:  # Scores near the largest float can't be summed.
        return StepClues()


def _compare_steps(summary: Summary, table: Table, steps: StepComparison, model_names: str) -> StepClues:
    failed_key = next((cause["key"] for cause in summary["causes"] if cause["key"]), None)
    if not _has_one_new_model(steps, only_the_judge=not failed_key):
        model_names = ""
    names_models = bool(model_names)

    gated = dict.fromkeys(check["key"] for check in summary["checks"] if check["key"])
    judged_keys = [key for key in gated or sorted(table.scores) if _may_be_from_a_judge(key, table)]
    judge = [Clue(about="the judge", text=text) for text in _about_the_judge(steps, judged_keys, model_names)]
    if not failed_key:
        return StepClues(judge, names_models)

    sent = [Clue(about="what was sent", text=text) for text in _about_what_was_sent(steps, failed_key, model_names)]
    provider = _about_the_provider(steps, model_names)
    if not provider:
        return StepClues([*sent, *judge], names_models)

    # A clue about "this change" clears the changed files. So the scores must have moved in cases that were sent as
    # before, and nothing else may have failed. If the provider's fingerprint is new, every request is as before, and
    # `correct` clearly fell, then it was not this change. If the system prompt differs too, or a test also raised an
    # error, the provider is only one of the suspects.
    was_sent_as_before = bool(sent) and not steps.sent.differing
    if was_sent_as_before and not judge and _every_cause_is_a_clear_move(summary, steps):
        return StepClues([Clue(about="this change", text=provider), *sent], names_models)
    return StepClues([*sent, Clue(about="what was sent", text=f"also, {provider}"), *judge], names_models)


def _has_one_new_model(steps: StepComparison, only_the_judge: bool) -> bool:
    """Tell whether just one has a new model: the agent's request, the provider's answer, or the judge.

    A run lists all its models together. So their names show whose model is new only if just one is.
    """
    is_new = [steps.judge_changed("model")]
    if not only_the_judge:
        is_new += [SentItem("model") in steps.sent.differing, steps.provider_changed("answered_by")]
    return is_new.count(True) == 1


def _every_cause_is_a_clear_move(summary: Summary, steps: StepComparison) -> bool:
    """Tell whether each cause is a key whose scores clearly moved in the cases that were compared."""
    for cause in summary["causes"]:
        movement = steps.movement(cause["key"], steps.cases) if cause["key"] else None
        if not movement or not movement.is_clear:
            return False
    return True


def _may_be_from_a_judge(key: str, table: Table) -> bool:
    """Tell whether a judge may have given a key. The same outputs can take longer, or cost more, without any judge."""
    always_has_a_range = None not in table.ranges.get(key, {None})
    return always_has_a_range or not is_named_like_a_measure(key)


def _model_names(before: Sequence[str], now: Sequence[str]) -> str:
    """Return words such as " (small, in place of large)", or "" if no model took another's place."""
    new = sorted(set(now).difference(before))
    gone = sorted(set(before).difference(now))
    return f" ({listing(new, 3)}, in place of {listing(gone, 3)})" if new and gone else ""


def _about_the_provider(steps: StepComparison, model_names: str) -> str | None:
    if steps.provider_changed("answered_by"):
        return (
            f"the provider answered with another model than in the baseline{model_names}, though the same was asked for"
        )
    if steps.provider_changed("fingerprint"):
        return "the provider reports another fingerprint than in the baseline, so something changed on its side"
    return None


def _about_what_was_sent(steps: StepComparison, key: str, model_names: str) -> Iterator[str]:
    """Yield what was sent differently, and how `key` moved in those cases and in the rest."""
    differing = steps.sent.differing
    if not differing:
        yield from _sent_as_before(steps)
        return
    for cases, items in _grouped_by_cases(differing):
        conjunction = "and" if all(differing[item] == cases for item in items) else "or"
        names = _joined([_item_name(item, model_names) for item in items], conjunction)
        inside = steps.movement(key, sorted(cases))
        rest = steps.movement(key, sorted(_cases_without_a_difference(steps, items)))
        yield f"sent differently: {names}, in {_share_of_cases(len(cases), steps)}{_contrast(key, inside, rest)}"


def _grouped_by_cases(differing: dict[SentItem, set[str]]) -> list[_SentDifferently]:
    """Group the items that differ in the same cases, with the most cases first.

    Say that the system prompt and the model differ in the same 40 cases, the result of `search` in 5, and that of
    `refund` in 3 others. The first group is the prompt and the model. Only two lines are shown, so the tools share the
    second, with 8 cases.
    """
    kinds = list(_PLURAL_NAMES)
    by_cases: dict[frozenset[str], list[SentItem]] = defaultdict(list)
    for item in sorted(differing, key=lambda item: (kinds.index(item.kind), item.tool)):
        by_cases[frozenset(differing[item])].append(item)
    groups = [_SentDifferently(cases, items) for cases, items in by_cases.items()]
    groups.sort(key=lambda group: -len(group.cases))
    if len(groups) <= _MOST_LINES:
        return groups
    smallest = groups[_MOST_LINES - 1 :]
    last = _SentDifferently(
        cases=frozenset(case for group in smallest for case in group.cases),
        items=[item for group in smallest for item in group.items],
    )
    return [*groups[: _MOST_LINES - 1], last]


def _cases_without_a_difference(steps: StepComparison, items: Sequence[SentItem]) -> set[str]:
    """Return the cases in which nothing was seen to differ, and these items are known not to.

    A case in which an item could not be compared may have been sent it differently too, so it is left out.
    """
    differing, alike = steps.sent
    changed = {case for cases in differing.values() for case in cases}
    unaffected = set(steps.cases).intersection(*(alike.get(item, ()) for item in items))
    if items[0].kind == TOOL_RESULT:
        unaffected |= steps.never_calling({item.tool for item in items})
    return unaffected - changed


def _sent_as_before(steps: StepComparison) -> Iterator[str]:
    """Yield a line that lists what was compared, with a count where that was not in every case."""
    compared = []
    for kind in (*OPENING_PARTS, TOOL_RESULT):
        cases = {case for item, alike in steps.sent.alike.items() if item.kind == kind for case in alike}
        if cases:
            count = "" if len(cases) == len(steps.cases) else f" (compared in {len(cases):,})"
            compared.append(_PLURAL_NAMES[kind] + count)
    if compared:
        share = _share_of_cases(len(steps.cases), steps)
        yield f"sent as before in {share}, dates and ids aside: {_joined(compared, 'and')}"


def _contrast(key: str, inside: Movement | None, rest: Movement | None) -> str:
    """Say how a key moved in the cases that were sent differently, and in the rest.

    Say that it fell by 0.4 in the first, and clearly by 0.3 in the rest. The difference explains only 0.1, which is
    under twice 0.3, so something else changed too. Had the rest fallen by 0.05, that would not be said.
    """
    if not inside or not rest:
        return ""
    text = (
        f". There {key} {view.movement(inside.before, inside.after)}; "
        f"in {rest.cases:,} without a difference it {view.movement(rest.before, rest.after)}"
    )
    unexplained = rest.after - rest.before
    explained = (inside.after - inside.before) - unexplained
    if rest.is_clear and abs(explained) < 2 * abs(unexplained):
        text += ", so something else changed too"
    return text


def _about_the_judge(steps: StepComparison, keys: Sequence[str], model_names: str) -> Iterator[str]:
    """Yield a line if the judge has changed, or if it scores the same outputs differently."""
    changed = []
    if steps.judge_changed("model"):
        changed.append(f"model{model_names}")
    if steps.judge_changed("system"):
        changed.append("system prompt")
    rescored = _most_rescored(steps, keys, must_be_beyond_chance=not changed)
    if changed:
        change = f"the judge has another {' and '.join(changed)} than in the baseline"
        yield f"{change}; {rescored}" if rescored else change
    elif rescored:
        yield f"scored differently: {rescored}"


def _most_rescored(steps: StepComparison, keys: Sequence[str], must_be_beyond_chance: bool) -> str | None:
    """Describe the key on which the most cases have the same outputs as before, and another score."""
    found = [key for key in map(steps.rescored, keys) if key.is_beyond_chance or not must_be_beyond_chance]
    most = max(found, key=lambda key: (key.is_beyond_chance, key.lower + key.higher), default=None)
    if not most or not (most.lower or most.higher):
        return None
    sampled = f", of {len(steps.cases):,} sampled" if steps.is_sample else ""
    return (
        f"with the same outputs as before, {most.key} is lower in {counted(most.lower, 'case')} "
        f"and higher in {most.higher:,}{sampled}"
    )


def _item_name(item: SentItem, model_names: str) -> str:
    if item.kind == TOOL_RESULT:
        return f"the result of {item.tool or 'a tool'}"
    return _SINGULAR_NAMES[item.kind] + (model_names if item.kind == "model" else "")


def _share_of_cases(count: int, steps: StepComparison) -> str:
    """Return words such as "8 of 40 cases", "all 40 cases" or "1 case"."""
    total = counted(len(steps.cases), "sampled case" if steps.is_sample else "case")
    if count < len(steps.cases):
        return f"{count:,} of {total}"
    return f"all {total}" if count > 1 else total


def _joined(names: Sequence[str], conjunction: str) -> str:
    """Return "a, b and c", or the start of a longer list."""
    if len(names) > len(_PLURAL_NAMES):
        return listing(names, len(_PLURAL_NAMES))
    return f"{', '.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else names[0]
