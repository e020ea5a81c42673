"""Makes a logged value smaller and keeps its shape, so that a long conversation still reads as one.

Chooses the rows that the page lists. A row is a case, or all the variants of one input.

The cases as the page's script reads them, cut to what a browser opens quickly.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import encode

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.codec import Prediction
from potato_xdist.model.results import (
    FAULTY,
    NOT_RUN,
    NULL,
    BaselineResult,
    Result,
    function_of,
    is_named_like_a_measure,
    parsed,
)
from potato_xdist.model.steps import Step
from potato_xdist.model.usage import Call
from potato_xdist.reports.html.steps import STEP_SIZE, PageStep, Texts, question_and_answer, steps_by_case
from potato_xdist.reports.view import ReportedRun
from potato_xdist.util.text import as_typed, counted, printable, shorten

_SHORTEST_TEXT = 80
_ROOM_FOR_AN_ITEM = 60
_FEWEST_FIELDS = 16  # a message needs all of its own
_LARGEST_EXACT = 2**53  # a browser rounds the integers beyond it


def fair_limit(sizes: list[int], allowance: int) -> int:
    """The largest that any of them may be, if the small ones stay whole."""
    for done, size in enumerate(sorted(sizes)):
        share = allowance // (len(sizes) - done)
        if size > share:
            return max(share, _SHORTEST_TEXT)
        allowance -= size
    return max(sizes, default=0)


def cut(value: Any, room: int) -> Any:
    smaller = _cut(value, room)
    # Each part keeps a little, which adds up in a value that is nested deeply.
    return smaller if len(encode(smaller)) <= 8 * room + 400 else shorten(encode(value).decode(), room)


def _cut(value: Any, room: int) -> Any:
    if isinstance(value, str):
        return shorten(value, room)
    if not isinstance(value, list | dict) or len(encode(value)) <= room:
        return value
    most = max(2, room // _ROOM_FOR_AN_ITEM)
    if isinstance(value, dict):
        fields = list(value.items())[: max(most, _FEWEST_FIELDS)]
        limit = fair_limit([len(encode(item)) for _, item in fields], room)
        rest = {"...": f"[{len(value) - len(fields):,} more fields]"} if len(fields) < len(value) else {}
        return {name: _cut(item, limit) for name, item in fields} | rest
    if len(value) > most + 1:  # the end of a conversation holds its answer
        value = [*value[: most // 2], f"... [{len(value) - most:,} more items]", *value[most // 2 - most :]]
    limit = fair_limit([len(encode(item)) for item in value], room)
    return [_cut(item, limit) for item in value]


def with_exact_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: with_exact_integers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(with_exact_integers, value))
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT else value


MAX_CASES = 20_000
WORST, URGENT, OTHER = range(3)  # what explains the verdict; what else needs attention; the rest
_DIGITS = re.compile(r"[0-9]+")


@dataclass
class ListedRows:
    ranks: dict[str, int]  # by row, in the order of the list
    sizes: dict[str, int]  # the most cases that each row has
    variants: list[str]
    keys: dict[str, set[str]]  # that each test function scores
    cases: int  # that might have been listed
    regressed: dict[str, str]  # by case, a key on which it fell; those that explain the verdict come first


def row_of(result: Result) -> str:
    return result.input_id or result.id


def is_listable(result: Result, experiment: ReportedRun) -> bool:
    return result.outcome != NOT_RUN or not experiment.summary["sample"]


def select(experiment: ReportedRun) -> ListedRows:
    summary = experiment.summary
    signs = {key["key"]: -1 if key["lower_is_better"] else 1 for key in summary["keys"]}
    # Where rules watch some keys, a wobble in any other is no regression worth a look.
    signs = {key: sign for key, sign in signs.items() if key in experiment.gated_keys} or signs
    worst = {case["id"]: place for place, case in enumerate(summary["culprits"])}
    side_by_side = summary["variants"]
    variants = dict.fromkeys(side_by_side["names"] if side_by_side else ())
    keys: dict[str, set[str]] = defaultdict(set)
    explaining: list[tuple[int, str, bool]] = []
    found: dict[int, dict[str, bool]] = {URGENT: {}, OTHER: {}}  # whether each row has variants
    regressed: dict[str, str] = {}
    cases = 0
    for result in experiment.results():
        if not is_listable(result, experiment):
            continue
        cases += 1
        keys[function_of(result.test)].update(result.scores.keys() - USAGE_KEYS)
        if result.variant:
            variants[result.variant] = None
        if fallen := _fallen_key(result, signs):
            regressed[result.id] = fallen
        if result.id in worst:
            explaining.append((worst[result.id], row_of(result), bool(result.variant)))
        elif len(rows := found[URGENT if fallen or _lacks_a_result(result) else OTHER]) < MAX_CASES:
            rows[row_of(result)] = bool(result.variant)
    found = {rank: {row: rows[row] for row in sorted(rows, key=_by_number)} for rank, rows in found.items()}
    found[WORST] = {row: has_variants for _, row, has_variants in sorted(explaining)}

    regressed = {case: regressed[case] for case in worst if case in regressed} | regressed
    selection, room = ListedRows({}, {}, list(variants), keys, cases, regressed), MAX_CASES
    for rank, rows in sorted(found.items()):
        for row, has_variants in rows.items():
            size = len(variants) if has_variants else 1
            if row not in selection.ranks and (size <= room or cases <= MAX_CASES):
                selection.ranks[row], selection.sizes[row] = rank, size
                room -= size
    return selection


def _by_number(row: str) -> str:
    """So that case 100 comes before case 1009, and after case 99."""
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


_TEXT_BUDGET = 20_000_000  # characters, for the cases that need attention and again for the others
_MAX_CASE_TEXT = 200_000
_CALL_SIZE = 100
_FEWEST_CALLS = 3
_FEWEST_STEPS = 3
_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16}")


class PageTrial(Struct, omit_defaults=True, rename="camel", gc=False):
    number: int
    outcome: str
    duration: float
    scores: dict[str, float]
    comments: dict[str, str] = {}
    not_applicable: dict[str, str] = {}
    classes: dict[str, Prediction] | None = None
    error: str | None = None  # or why it was skipped
    fault: str | None = None  # the kind of error
    compared: tuple[Any, str, Any] | None = None  # by the `assert` that failed
    place: str | None = None
    traceback: str | None = None
    calls: Sequence[Call] | None = None
    calls_left_out: int = 0
    steps: Sequence[PageStep] = ()
    steps_left_out: int = 0
    question: int = 0  # these two are numbers of texts, and are only given in place of inputs and outputs
    answer: int = 0
    outputs: Any = None
    inputs: Any = None  # these two, only if they are not the case's
    reference: Any = None


class PageCase(Struct, omit_defaults=True, rename="camel", gc=False):
    id: str
    function: str
    outcome: str
    duration: float
    tags: Sequence[str]
    scores: dict[str, float]
    trials: list[PageTrial]  # one, if it was not repeated
    variant: str | None = None
    is_unscored: bool = False
    inputs: Any = None
    parameters: Any = None  # in place of the inputs
    reference: Any = None
    before: dict[str, float] | None = None  # the baseline's scores
    baseline: Any = None  # and its output
    earlier_steps: Sequence[PageStep] = ()  # of a case that regressed
    earlier_left_out: int = 0
    is_cut: bool = False  # some of its texts are, so they may differ where the page can't see
    recent: dict[str, Sequence[float | None]] = {}  # by key, its scores in the last runs
    habits: dict[str, str] | None = None  # by key, as in "flaky"


class ListRow(Struct, omit_defaults=True, gc=False):
    id: str
    cases: list[PageCase]
    name: str = ""  # the id as it was typed, if that differs


def listed_rows(experiment: ReportedRun, selection: ListedRows, texts: Texts) -> tuple[list[ListRow], list[str]]:
    """The rows, and sentences on what was left out of them. The texts of their steps are added to `texts`."""
    rows = {row: ListRow(row, []) for row in selection.ranks}
    sizes: Counter[int] = Counter()
    for row, rank in selection.ranks.items():
        sizes[rank] += selection.sizes[row]
    budgets = {rank: _TextRoom(_TEXT_BUDGET, size) for rank, size in sizes.items()}
    budgets[WORST] = _TextRoom(max(_TEXT_BUDGET, _MAX_CASE_TEXT), sizes[WORST])
    earlier_steps = steps_by_case(experiment, selection.regressed)
    for result in experiment.results():
        if (row := row_of(result)) in rows and is_listable(result, experiment):
            baseline = result.baseline if experiment.summary["comparison"] else None
            steps = [experiment.steps_of(trial) for trial in result.each_trial]
            case = budgets[selection.ranks[row]].fit(result, baseline, steps, earlier_steps.get(result.id, []), texts)
            keys = selection.keys[function_of(result.test)]
            case.is_unscored = any(_is_unscored(trial, keys) for trial in result.each_trial)
            rows[row].cases.append(case)
            if (name := as_typed(row, result.respelling)) != row:
                rows[row].name = printable(name)

    omissions = []
    if left_out := selection.cases - sum(len(row.cases) for row in rows.values()):
        omissions.append(
            f"{left_out:,} of {selection.cases:,} cases are left out of this list. Failed, unscored and regressed "
            "cases were listed first. The figures above cover every case, and so do the record and the CSV report."
        )
    if cut := sum(budget.cut for budget in budgets.values()):
        omissions.append(f"Long texts are cut short in {counted(cut, 'case')}. The record has them whole.")
    return list(rows.values()), omissions


def _is_unscored(trial: Result, keys: set[str]) -> bool:
    answered = {*trial.scores, *(trial.not_applicable or ())}
    return not answered or not keys <= answered


@dataclass
class _TextRoom:
    """Room for texts, which so many cases have yet to share."""

    room: int
    cases: int
    cut: int = 0

    def fit(
        self, result: Result, baseline: BaselineResult | None, steps: list[list[Step]], before: list[Step], texts: Texts
    ) -> PageCase:
        """Return the case within its share of the room. `steps` has each trial's, and `before` the earlier run's."""
        share = min(_MAX_CASE_TEXT, self.room // max(1, self.cases))
        most_steps = max(_FEWEST_STEPS, share // STEP_SIZE // len(steps))
        kept = [step for each in (*steps, before) for step in each[:most_steps]]
        sizes = [len(trial.calls) * _CALL_SIZE for trial in result.each_trial] + texts.new_sizes(kept)

        def measured(value: str | Raw) -> Any:
            sizes.append(len(value))
            return _whole(value)

        def shortened(value: str | Raw) -> Any:
            if len(value) <= limit:
                return _whole(value)
            if isinstance(value, str):
                return shorten(value, limit)
            return cut(with_exact_integers(parsed(value)), limit)

        case = _case(result, baseline, measured, None)
        limit = fair_limit(sizes, share)
        self.room -= sum(min(size, limit) for size in sizes)
        self.cases -= 1
        if max(sizes) > limit:
            self.cut += 1
            case = _case(result, baseline, shortened, max(_FEWEST_CALLS, limit // _CALL_SIZE))
        else:
            limit = max(limit, share)  # for the last answer, which may be none of the measured texts
        if before:
            case.earlier_steps = tuple(texts.add_step(step, limit) for step in before[:most_steps])
            case.is_cut = max(sizes) > limit
            case.earlier_left_out = len(before) - len(case.earlier_steps)
        for trial, own in zip(case.trials, steps, strict=True):
            trial.steps = tuple(texts.add_step(step, limit) for step in own[:most_steps])
            trial.steps_left_out = len(own) - len(trial.steps)
            question, answer = question_and_answer(own)
            trial.question = texts.add(question, limit) if case.inputs is None else 0
            trial.answer = texts.add(answer, limit) if trial.outputs is None else 0
        return case


def _whole(value: str | Raw) -> Any:
    if isinstance(value, str):
        return value
    data = bytes(value)
    if not data.startswith(b'"') and _LONG_INTEGER.search(data):
        return with_exact_integers(parsed(value))
    return Raw(data)  # a copy, which lets go of the record's buffer


def _case(
    result: Result, baseline: BaselineResult | None, fit: Callable[[str | Raw], Any], most_calls: int | None
) -> PageCase:
    def text(value: str | Raw | None, unless: Raw = NULL) -> Any:
        return None if value in (None, NULL, unless) else fit(value or "")

    def data(value: object) -> Any:
        return None if value is None else fit(Raw(encode(value)))

    trials = [
        PageTrial(
            number=each.trial,
            outcome=each.outcome,
            duration=each.duration,
            scores=each.scores,
            comments={given.key: text(given.comment) for given in each.feedback if given.comment},
            not_applicable={key: text(why) for key, why in (each.not_applicable or {}).items()},
            classes=each.predictions,
            error=text(each.error or each.reason),
            fault=each.fault if each.outcome in FAULTY else None,
            compared=(data(of.left), of.op, data(of.right)) if (of := each.compared) else None,
            place=each.place,
            traceback=text(each.traceback),
            calls=each.calls[:most_calls] or None,
            calls_left_out=len(each.calls) - len(each.calls[:most_calls]),
            outputs=text(each.outputs),
            inputs=text(each.inputs, unless=result.inputs),
            reference=text(each.reference_outputs, unless=result.reference_outputs),
        )
        for each in result.each_trial
    ]
    return PageCase(
        id=result.id,
        function=function_of(result.test),
        outcome=result.outcome,
        duration=result.duration,
        tags=result.tags,
        scores=result.scores,
        trials=trials,
        variant=result.variant,
        inputs=text(result.inputs),
        parameters=data(result.parameters),
        reference=text(result.reference_outputs),
        before=baseline.scores if baseline else None,
        baseline=text(baseline.outputs) if baseline else None,
    )
