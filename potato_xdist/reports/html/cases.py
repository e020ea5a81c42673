"""The cases as the page's script reads them, cut to what a browser opens quickly."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import encode

from potato_xdist.model.classes import Prediction
from potato_xdist.model.results import FAULTY, NULL, BaselineResult, Result, function_of, parsed
from potato_xdist.model.steps import Step
from potato_xdist.model.usage import Call
from potato_xdist.reports.html import cutting, earlier
from potato_xdist.reports.html.selection import WORST, Selection, is_listable, row_of
from potato_xdist.reports.html.steps import STEP_SIZE, PageStep, Texts, question_and_answer
from potato_xdist.reports.view import Experiment
from potato_xdist.util.text import as_typed, counted, printable, shorten

_TEXT_BUDGET = 20_000_000  # characters, for the cases that need attention and again for the others
_MAX_CASE_TEXT = 200_000
_CALL_SIZE = 100
_FEWEST_CALLS = 3
_FEWEST_STEPS = 3
_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16}")


class Trial(Struct, omit_defaults=True, rename="camel", gc=False):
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


class Case(Struct, omit_defaults=True, rename="camel", gc=False):
    id: str
    function: str
    outcome: str
    duration: float
    tags: Sequence[str]
    scores: dict[str, float]
    trials: list[Trial]  # one, if it was not repeated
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
    cases: list[Case]
    name: str = ""  # the id as it was typed, if that differs


def listed_rows(experiment: Experiment, selection: Selection, texts: Texts) -> tuple[list[ListRow], list[str]]:
    """The rows, and sentences on what was left out of them. The texts of their steps are added to `texts`."""
    rows = {row: ListRow(row, []) for row in selection.ranks}
    sizes: Counter[int] = Counter()
    for row, rank in selection.ranks.items():
        sizes[rank] += selection.sizes[row]
    budgets = {rank: _Budget(_TEXT_BUDGET, size) for rank, size in sizes.items()}
    budgets[WORST] = _Budget(max(_TEXT_BUDGET, _MAX_CASE_TEXT), sizes[WORST])
    earlier_steps = earlier.steps_by_case(experiment, selection.regressed)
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
class _Budget:
    """Room for texts, which so many cases have yet to share."""

    room: int
    cases: int
    cut: int = 0

    def fit(
        self, result: Result, baseline: BaselineResult | None, steps: list[list[Step]], before: list[Step], texts: Texts
    ) -> Case:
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
            return cutting.cut(cutting.with_exact_integers(parsed(value)), limit)

        case = _case(result, baseline, measured, None)
        limit = cutting.fair_limit(sizes, share)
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
        return cutting.with_exact_integers(parsed(value))
    return Raw(data)  # a copy, which lets go of the record's buffer


def _case(
    result: Result, baseline: BaselineResult | None, fit: Callable[[str | Raw], Any], most_calls: int | None
) -> Case:
    def text(value: str | Raw | None, unless: Raw = NULL) -> Any:
        return None if value in (None, NULL, unless) else fit(value or "")

    def data(value: object) -> Any:
        return None if value is None else fit(Raw(encode(value)))

    trials = [
        Trial(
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
    return Case(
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
