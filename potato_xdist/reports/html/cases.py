"""This module chooses the rows of the page's list, and fills them with their cases.

A row is a case, or all the variants of one input. A large run has more cases than a page can hold. So the run is read
twice: once to choose the rows, and once to fill them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.results import FAULTY, NOT_RUN, Result, function_of, is_named_like_a_measure
from potato_xdist.model.steps import Step
from potato_xdist.model.summary import Summary
from potato_xdist.reports import view
from potato_xdist.reports.history import habits
from potato_xdist.reports.html.case_data import MAX_CASE_TEXT, PageCase, StepTexts, TextRoom
from potato_xdist.reports.view import ReportedRun
from potato_xdist.scoring.history import KeyHistory
from potato_xdist.store.record import Record
from potato_xdist.util.text import as_typed, counted, printable

MAX_CASES = 20_000
RECENT_RUNS = 10  # whose scores each case shows
_MAX_RECENT_SCORES = 400_000  # So in a large run, only the first keys have each case's recent scores.
_MAX_WITH_EARLIER_STEPS = 500  # Each such case costs a read from the record, and room in the page.
_TEXT_BUDGET = 20_000_000  # characters, for the rows of each rank
_DIGITS = re.compile(r"[0-9]+")

# These are the ranks of rows, in the order of the list.
_WORST = 0  # It explains the verdict.
_URGENT = 1  # It failed, regressed or has no score.
_OTHER = 2


class ListRow(Struct, omit_defaults=True, gc=False):
    """A `ListRow` is a row of the list, as the script reads it."""

    id: str
    cases: list[PageCase]
    name: str = ""  # the id as it was typed, if that differs


@dataclass
class ListedRows:
    """`ListedRows` says which rows the page lists, and holds what else the first reading of the run found."""

    ranks: dict[str, int]  # by row, in the order of the list
    sizes: dict[str, int]  # the most cases that each row has
    variants: list[str]
    keys: dict[str, set[str]]  # that each test function scores
    cases: int  # that might have been listed
    regressed: dict[str, str]  # by case, a key on which it fell, with the cases that explain the verdict first


# Choosing the rows


def select(run: ReportedRun) -> ListedRows:
    """Choose the rows to list, the most important first.

    Of 50,000 cases, the list takes those that explain the verdict, then those that failed, regressed or have no score,
    and then others until it has `MAX_CASES`. The variants of one input are listed together or not at all.
    """
    summary = run.summary
    signs = _watched_signs(summary)
    worst = {case["id"]: place for place, case in enumerate(summary["culprits"])}
    variants = dict.fromkeys(summary["variants"]["names"] if summary["variants"] else ())
    keys: dict[str, set[str]] = defaultdict(set)
    regressed: dict[str, str] = {}
    worst_rows: list[tuple[int, str, bool]] = []  # the place of a worst case, its row, and whether that has variants
    candidates: dict[int, dict[str, bool]] = {_URGENT: {}, _OTHER: {}}  # by rank, whether each row has variants
    cases = 0
    for result in run.results():
        if not _is_listable(result, summary):
            continue
        cases += 1
        keys[function_of(result.test)].update(result.scores.keys() - USAGE_KEYS)
        if result.variant:
            variants[result.variant] = None
        fallen_key = _fallen_key(result, signs)
        if fallen_key:
            regressed[result.id] = fallen_key
        if result.id in worst:
            worst_rows.append((worst[result.id], _row_of(result), bool(result.variant)))
        else:
            rows = candidates[_URGENT if fallen_key or _lacks_a_result(result) else _OTHER]
            if len(rows) < MAX_CASES:
                rows[_row_of(result)] = bool(result.variant)

    ordered = {_WORST: {row: has_variants for _, row, has_variants in sorted(worst_rows)}}
    for rank, rows in candidates.items():
        ordered[rank] = {row: rows[row] for row in sorted(rows, key=_by_number)}
    worst_first = {case: regressed[case] for case in worst if case in regressed} | regressed
    selection = ListedRows(ranks={}, sizes={}, variants=list(variants), keys=keys, cases=cases, regressed=worst_first)
    _take_rows_that_fit(selection, ordered)
    return selection


def _take_rows_that_fit(selection: ListedRows, ordered: dict[int, dict[str, bool]]) -> None:
    """Add rows to the selection while it has room. A row whose variants differ in rank gets the first of them."""
    room = MAX_CASES
    all_fit = selection.cases <= MAX_CASES
    for rank, rows in ordered.items():
        for row, has_variants in rows.items():
            size = len(selection.variants) if has_variants else 1
            if row not in selection.ranks and (all_fit or size <= room):
                selection.ranks[row] = rank
                selection.sizes[row] = size
                room -= size


def _watched_signs(summary: Summary) -> dict[str, int]:
    """Return the sign of each key on which a fall counts. If some keys are gated, a wobble in any other doesn't."""
    signs = view.signs(summary)
    gated = view.gated_keys(summary)
    return {key: sign for key, sign in signs.items() if key in gated} or signs


def _row_of(result: Result) -> str:
    return result.input_id or result.id


def _is_listable(result: Result, summary: Summary) -> bool:
    """Tell whether a case may be listed. One that a sample left out has nothing to show."""
    return result.outcome != NOT_RUN or not summary["sample"]


def _by_number(row: str) -> str:
    """Return a key that sorts case 100 after case 99, and before case 1009."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), row)


def _fallen_key(result: Result, signs: dict[str, int]) -> str | None:
    """Return the key on which a case fell furthest. A time or a cost counts only if no score fell."""
    if not result.baseline:
        return None
    scores, before = result.scores, result.baseline.scores
    falls = {key: signs.get(key, 0) * (before[key] - scores[key]) for key in scores if key in before}
    fallen = [key for key, fall in falls.items() if fall > 0]
    return max(fallen, key=lambda key: (not is_named_like_a_measure(key), falls[key]), default=None)


def _lacks_a_result(result: Result) -> bool:
    return result.outcome in FAULTY or not result.scores


# Filling the rows


def listed_rows(run: ReportedRun, selection: ListedRows, texts: StepTexts) -> tuple[list[ListRow], list[str]]:
    """Return the rows, and sentences on what was left out of them. The texts of their steps are added to `texts`."""
    summary = run.summary
    rows = {row: ListRow(row, []) for row in selection.ranks}
    cases_by_rank: Counter[int] = Counter()
    for row, rank in selection.ranks.items():
        cases_by_rank[rank] += selection.sizes[row]
    # Each rank has its own room, so that many other cases take none from the few that matter.
    rooms = {rank: TextRoom(_TEXT_BUDGET, cases) for rank, cases in cases_by_rank.items()}
    rooms[_WORST] = TextRoom(max(_TEXT_BUDGET, MAX_CASE_TEXT), cases_by_rank[_WORST])
    earlier_steps = _earlier_steps(run, selection.regressed)

    for result in run.results():
        row = _row_of(result)
        if row not in rows or not _is_listable(result, summary):
            continue
        baseline = result.baseline if summary["comparison"] else None
        steps = [run.steps_of(trial) for trial in result.each_trial]
        case = rooms[selection.ranks[row]].fit(result, baseline, steps, earlier_steps.get(result.id, []), texts)
        keys = selection.keys[function_of(result.test)]
        case.is_unscored = any(_is_unscored(trial, keys) for trial in result.each_trial)
        rows[row].cases.append(case)
        name = as_typed(row, result.respelling)
        if name != row:
            rows[row].name = printable(name)

    listed = sum(len(row.cases) for row in rows.values())
    cut = sum(room.cut for room in rooms.values())
    return list(rows.values()), _omissions(selection.cases, listed, cut)


def _omissions(cases: int, listed: int, cut: int) -> list[str]:
    omissions = []
    if listed != cases:
        omissions.append(
            f"{cases - listed:,} of {cases:,} cases are left out of this list. Failed, unscored and regressed "
            "cases were listed first. The figures above cover every case, and so do the record and the CSV report."
        )
    if cut:
        omissions.append(f"Long texts are cut short in {counted(cut, 'case')}. The record has them whole.")
    return omissions


def _is_unscored(trial: Result, keys: set[str]) -> bool:
    """Tell whether a trial has no score at all, or lacks one of the keys that its test function gives."""
    answered = {*trial.scores, *(trial.not_applicable or ())}
    return not answered or not keys <= answered


def _earlier_steps(run: ReportedRun, regressed: dict[str, str]) -> dict[str, list[Step]]:
    """Return the steps of each regressed case's best trial in the earlier run, without the judge's.

    `regressed` has the key on which each case fell, with the most important case first.
    """
    earlier = run.baseline
    if not isinstance(earlier, Record) or not regressed:
        return {}
    signs = view.signs(run.summary)
    by_case = {}
    for result in earlier.results(set(list(regressed)[:_MAX_WITH_EARLIER_STEPS])):
        key = regressed[result.id]
        steps = [step for step in earlier.steps_of(_best_trial(result, key, signs[key])) if not step.is_judge]
        if steps:
            by_case[result.id] = steps
    return by_case


def _best_trial(result: Result, key: str, sign: int) -> Result:
    scored = [trial for trial in result.each_trial if key in trial.scores]
    return max(scored, key=lambda trial: sign * trial.scores[key], default=result.each_trial[0])


def add_history(rows: list[ListRow], keys: Sequence[KeyHistory]) -> None:
    """Give each listed case its recent scores and its habits. `keys` has the most important key first."""
    cases = [case for row in rows for case in row.cases]
    habits_by_case: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        for habit, failing in habits(key).items():
            for past in failing:
                habits_by_case[past.id][key.key] = habit
    keys_with_scores = keys[: _MAX_RECENT_SCORES // (RECENT_RUNS * max(1, len(cases)))]
    for case in cases:
        case.habits = habits_by_case.get(case.id)
        recent = {key.key: key.scores.get(case.id, ())[-RECENT_RUNS:] for key in keys_with_scores}
        case.recent = {key: scores for key, scores in recent.items() if any(score is not None for score in scores)}
