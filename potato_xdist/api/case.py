"""This module has the `potato_eval` fixture's value, `EvalCase`, and the `Attempt` behind it.

The plugin drives an attempt. The test sees only an `EvalCase`, and gets one more for each subcase.
"""

import os
import threading
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import orjson

from potato_xdist.api import evaluators
from potato_xdist.calls.judging import is_judging, judging
from potato_xdist.datasets.rows import unshared
from potato_xdist.model.codec import (
    BOOL_RANGE,
    Prediction,
    Range,
    as_range,
    as_score,
    as_text,
    as_written,
    is_right,
    plain,
    prediction,
    score_and_range,
    snapshot,
)
from potato_xdist.model.results import FAULTY, LOGGED, CaseKey, Ending, Variant
from potato_xdist.model.step_digests import Digester
from potato_xdist.model.steps import Step, redacted
from potato_xdist.model.usage import Call
from potato_xdist.secrets.in_errors import redact, without_secrets
from potato_xdist.secrets.in_values import redact_name
from potato_xdist.shards.journal import Called, CaseLog, Journal, NotApplicable, Score
from potato_xdist.shards.steps import StepWriter
from potato_xdist.util.text import escape_surrogates, shorten

if TYPE_CHECKING:  # A run that watches no calls doesn't import it.
    from potato_xdist.calls.watcher import CaseCalls

__tracebackhide__ = True

MAX_NAME = 1_000  # characters in a key or a subcase id
_ON_DISK = object()  # This stands for a logged text that can be read back from the shard.

# Where one process runs several cases at a time, this holds the attempt whose code is running.
OVERLAPPING: ContextVar["Attempt | None"] = ContextVar("potato_xdist_attempt", default=None)


class Attempt:
    """An `Attempt` is one try at one trial of a test, with all of its subcases. Any thread may log to it."""

    def __init__(self, journal: Journal, case: CaseKey, overlaps: bool = False, is_watched: bool = False) -> None:
        self.journal = journal
        self.log = journal.begin(case, overlaps, is_watched)
        self.handles: dict[str, Any] = {}  # It has the `EvalCase` of the test and of each subcase, by id.
        self.lock = threading.RLock()
        self.is_open = True
        self.process = os.getpid()
        self.last_used = self.log  # The next exception, or the end of a subtest, is blamed on this case or subcase.
        self.calls: CaseCalls | None = None  # It is set if model calls are watched.
        self.prices: Sequence[str] = ()  # These are the values of --potato-price.
        self.row: evaluators.GivenRow | None = None  # It is set if the test has `@cases`.
        self.overlaps = overlaps  # Other cases run in this process at the same time.
        # If --potato-evals picked the test, what it gives to other tools is taken as logged (plugin/adapters.py).
        self.is_adopted = False
        self.taken_keys: set[str] = set()  # The test gave these keys to another tool, and didn't log them itself.
        self.taken_values: dict[str, object] = {}
        self.has_taken_error = False
        self.keeps_steps = True
        self._steps: StepWriter | None = None
        self._digester: Digester | None = None
        self._is_written = False

    def use(self, log: CaseLog) -> None:
        """Note that the `log` of the test or of a subcase is about to change. Raise if the test has ended."""
        if not self.is_open:
            raise RuntimeError(f"{log.case.id} has ended: wait for its threads and tasks before the test returns")
        self.last_used = log
        self._is_written = False

    def blame_subcase(self, ending: Ending) -> bool:
        """Give an ending to the subcase that was used last, and tell whether there was one since the last call.

        Say a loop opens the subcase "peru", and the agent then raises. That error is "peru"'s. An assertion that fails
        after the loop is the test's own, though "peru" was used last. A subcase that has failed stays failed.
        """
        log, self.last_used = self.last_used, self.log
        if log.unclaimed_steps and not ending.is_after_loop:
            with self.lock:
                log.claim_steps()
        if self.calls and log is not self.log:
            self.calls.end_subcase(ending)
        if log is self.log or ending.is_after_loop:
            return False
        if log.ending.outcome not in FAULTY and ending.outcome != log.ending.outcome:
            log.ending = ending
            self._is_written = False
        return True

    def add_call(self, call: Call, log: CaseLog | None = None) -> None:
        """Count a model call for the attempt, or for the subcase whose `log` is given."""
        log = log or self.log
        with self.lock:
            if self._is_written:  # The call comes from a thread that outlived the test.
                self.journal.shared_call(call)
                self.journal.bill(os.urandom(8).hex(), "late", call.figures)
            else:
                self.journal.add(log, Called(log.number, call))

    def add_step(self, step: Step) -> int | None:
        """Redact a step and write it. Return its place among the attempt's, which a later step's `continues` gives.

        Return None if it is not kept, because the run keeps only the digests of steps or the test is over.
        """
        if os.getpid() != self.process:
            return None
        kept = redacted(step) if self.keeps_steps else None
        with self.lock:
            if self._is_written:
                return None
            self._digester = self._digester or Digester()
            self.log.unclaimed_steps.append(self._digester.add(step))
            if not kept:
                return None
            self._steps = self._steps or StepWriter(self.journal, self.log)
            return self._steps.write(kept)

    def write_ending(self, ending: Ending, duration: float) -> None:
        """Write how the attempt ended. It is written again if pytest later reports another ending, as in teardown."""
        if self.has_taken_error and ending.outcome == "failed":
            ending = ending._replace(outcome="errored")
        if self.calls:
            ending = self.calls.end(ending)
        with self.lock:
            self.is_open = False
            if not self._is_written or ending != self.log.ending:
                self.log.ending = ending
                self.journal.end(self.log, duration)
                self._is_written = True

    def release(self) -> None:
        """Drop the handles after the last ending. They form cycles, which would hold memory while the run is judged."""
        self.handles.clear()
        self.log.subcases.clear()


class _Values:
    """This holds the objects that a case has logged. It is a quarter of a dict's size, as subcases may be many."""

    __slots__ = LOGGED


class EvalCase:
    """An `EvalCase` is the value of the `potato_eval` fixture. What a method logs is on disk when it returns."""

    def __init__(self, attempt: Attempt, log: CaseLog, parent: "EvalCase | None" = None) -> None:
        self._attempt = attempt
        self._log = log
        self._parent = parent
        self._values = _Values()

    @property
    def test_id(self) -> str:
        """This is the case's id, as records and baselines have it."""
        return self._log.case.id

    @property
    def trial(self) -> int:
        """This is the number of the trial, from 0."""
        return self._log.case.trial

    def log_inputs(self, inputs: object) -> None:
        """Store what the agent was given. A later call replaces it."""
        self._log_value("inputs", inputs)

    def log_outputs(self, outputs: object) -> None:
        """Store what the agent answered. A later call replaces it."""
        self._log_value("outputs", outputs)

    def log_reference_outputs(self, reference_outputs: object) -> None:
        """Store the right answer. A later call replaces it."""
        self._log_value("reference_outputs", reference_outputs)

    def log_feedback(
        self,
        key: str,
        score: Any,
        comment: object = None,
        *,
        replace: bool = False,
        lower_is_better: bool | None = None,
        range: tuple[float, float] | None = None,
    ) -> None:
        """Score this case under `key`, with a bool or a finite number.

        Reports show the `comment` beside the score. A second score for the key raises, unless you pass `replace=True`.
        `lower_is_better` gives the key's direction. `range` gives its lowest and highest possible score, such as
        (1, 5), and a score outside it raises. A bool has the range (0, 1) by itself.
        """
        key = _name(key, "key")
        number, bounds = score_and_range(key, score, as_range(range))
        self._log_score(key, number, bounds, comment, replace, lower_is_better=_direction(lower_is_better))

    def log_prediction(
        self, key: str, predicted: object, expected: object, comment: object = None, *, replace: bool = False
    ) -> None:
        """Score 1 if the two classes are equal and else 0, and keep both for precision, recall and F1.

        If `predicted` is None, the case gets no score. `comment` and `replace` are as in `log_feedback`.
        """
        key = _name(key, "key")
        if predicted is not None:
            classes = prediction(predicted, expected)
            self._log_score(key, float(is_right(classes)), BOOL_RANGE, comment, replace, as_written(classes))

    def _log_score(
        self,
        key: str,
        number: float,
        bounds: Range | None,
        comment: object,
        replace: bool,
        classes: Prediction | None = None,
        lower_is_better: bool | None = None,
    ) -> None:
        note = None if comment is None else without_secrets(as_text(plain(comment)))
        with self._lock():
            # The test's own score replaces one that it gave to another tool.
            if key in self._attempt.taken_keys and not self._parent:
                self._attempt.taken_keys.remove(key)
                replace = True
            if (key in self._log.feedback or key in self._log.not_applicable) and not replace:
                raise ValueError(
                    f"{key!r} was already logged for {self.test_id}. Pass replace=True to keep the later score, "
                    "or log each row of a loop on potato_eval.subcase(id)."
                )
            self._attempt.use(self._log)
            line = Score(self._log.number, key, number, note, classes, lower_is_better, bounds)
            self._attempt.journal.add(self._log, line)

    def not_applicable(self, key: str, reason: object = None) -> None:
        """Say that `key` doesn't apply to this case or its subcases, so that they need no score for it."""
        key = _name(key, "key")
        why = "" if reason is None else redact(str(reason))
        with self._lock():
            if key in self._log.feedback:
                raise ValueError(f"{self.test_id} already has a score for {key!r}: call not_applicable in its place")
            self._attempt.use(self._log)
            self._attempt.journal.add(self._log, NotApplicable(self._log.number, key, why))

    def log_usage(self, model: str, input_tokens: int, output_tokens: int, cost: float | None = None) -> None:
        """Count a model call that --potato-calls can't see, or whose answer has no usage.

        Without a `cost` in US dollars, it is priced by `model`. Inside `judging()` or an evaluator it is the judge's.
        """
        from potato_xdist.calls.prices import Prices

        dollars = None if cost is None else as_score("cost", cost)
        tokens_in, tokens_out = int(as_score("tokens", input_tokens)), int(as_score("tokens", output_tokens))
        if min(tokens_in, tokens_out, dollars or 0) < 0:
            raise ValueError("tokens and cost can't be negative")
        attempt = self._attempt
        call = Prices(attempt.prices).of_usage(_name(model, "model"), tokens_in, tokens_out, dollars)
        call.is_judge = is_judging()
        with self._lock():
            attempt.use(attempt.last_used)
            if attempt.calls:
                call = attempt.calls.match_logged_usage(call)
            attempt.add_call(call, self._log)
        if attempt.calls:
            attempt.calls.spend_logged_usage(call)

    def judging(self) -> AbstractContextManager[None]:
        """Open a `with` block in which model calls are the judge's.

        They count for budgets and for the run's total, but not for the case's `usage.*` keys.
        """
        return judging(self._attempt)

    def evaluate(
        self,
        evaluator: Any,
        key: str | None = None,
        *,
        optional: bool = False,
        lower_is_better: bool | None = None,
        range: tuple[float, float] | None = None,
    ) -> Any:
        """Call an evaluator on what was logged, and log and return its score.

        If the evaluator gives a list of scores, return a dict of them by key. `key` names the score, in place of the
        evaluator's own name. With `optional=True`, a score of None means that the key doesn't apply to this case.
        `lower_is_better` and `range` are as in `log_feedback`, and hold for each score of a list.
        """
        options = evaluators.Options(key, optional, as_range(range), _direction(lower_is_better))
        logged = evaluators.for_judges(self._logged, self._attempt.row)
        with self.judging():
            evaluation = evaluators.call(evaluator, logged, options)
        return self._log_evaluation(evaluation)

    async def aevaluate(
        self,
        evaluator: Any,
        key: str | None = None,
        *,
        optional: bool = False,
        lower_is_better: bool | None = None,
        range: tuple[float, float] | None = None,
    ) -> Any:
        """Do what `evaluate` does, in an async test. An evaluator that isn't async runs in a thread."""
        options = evaluators.Options(key, optional, as_range(range), _direction(lower_is_better))
        logged = evaluators.for_judges(self._logged, self._attempt.row)
        with self.judging():
            evaluation = await evaluators.call_async(evaluator, logged, options)
        return self._log_evaluation(evaluation)

    def subcase(self, id: object, tags: Iterable[str] = (), group: object = None) -> "EvalCase":
        """Return an `EvalCase` for one row of a loop or of `subtests`. The row counts as a case.

        The same `id` gives the same object again. `tags` add to the test's tags, and `group` replaces its group.
        """
        name = _name(str(id), "subcase id")
        attempt, own = self._attempt, self._log.case
        with self._lock():
            attempt.use(self._log)
            case_id = f"{own.id}::{name}"
            handle: EvalCase | None = attempt.handles.get(case_id)
            if handle is None:
                added = [_as_written(str(tag)) for tag in ([tags] if isinstance(tags, str) else tags)]
                case = own._replace(
                    id=case_id,
                    tags=tuple(sorted({*own.tags, *added})),
                    group=own.group if group is None else _name(str(group), "group"),
                    variant=Variant(own.variant.name, f"{own.variant.input_id}::{name}") if own.variant else None,
                )
                log = attempt.journal.open_subcase(self._log, case)
                handle = attempt.handles[case_id] = EvalCase(attempt, log, self)
            elif handle._parent is not self:
                raise ValueError(f"two subcases have the id {case_id}: give each its own")
            attempt.use(handle._log)
            return handle

    @property
    def _logged(self) -> dict[str, Any]:
        """Return the logged objects, for evaluators. A subcase has its parent's values until it logs its own."""
        own = {name: self._own_value(name) for name in LOGGED if hasattr(self._values, name)}
        return (self._parent._logged if self._parent else {}) | own

    def _own_value(self, name: str) -> object:
        with self._lock():
            value, span = getattr(self._values, name), getattr(self._log.spans, name)
            if value is _ON_DISK and (file := self._attempt.journal.file):
                return orjson.loads(file.read_back(span.offset, span.size))
            return unshared(value)

    def _log_evaluation(self, evaluation: evaluators.Evaluation) -> Any:
        for key, score, comment, bounds, lower_is_better in evaluation.scores:
            if score is None:
                self.not_applicable(key, comment)
            else:
                self.log_feedback(key, score, comment=comment, lower_is_better=lower_is_better, range=bounds)
        if evaluation.error:
            raise evaluation.error
        if evaluation.is_list:
            return {each.key: each.score for each in evaluation.scores}
        return evaluation.scores[0].score

    def _log_value(self, name: str, value: object) -> None:
        data = snapshot(value)
        # Subcases live until their test ends, and all of their texts together may not fit in memory.
        if self._parent and type(value) is str and self._attempt.journal.file and orjson.loads(data) == value:
            value = _ON_DISK
        with self._lock():
            self._attempt.use(self._log)
            self._attempt.journal.value(self._log, name, data)
            setattr(self._values, name, value if type(value) is str else unshared(value))

    def _lock(self) -> threading.RLock:
        if os.getpid() != self._attempt.process:
            raise RuntimeError("a forked process can't log: return its results, and log them in the test's own process")
        return self._attempt.lock


def handle_of(attempt: Attempt) -> EvalCase:
    """Return the test's own `EvalCase`, which is the value of the fixture."""
    case_id = attempt.log.case.id
    if case_id not in attempt.handles:
        attempt.handles.setdefault(case_id, EvalCase(attempt, attempt.log))  # Another thread may have been quicker.
    handle: EvalCase = attempt.handles[case_id]
    return handle


def stored_key(key: str) -> str:
    """Return the key as a case stores it. Raises `ValueError` if it can't be one."""
    return _name(key, "key")


def _direction(lower_is_better: object) -> bool | None:
    if lower_is_better is None or isinstance(lower_is_better, bool):
        return lower_is_better
    raise TypeError(f"lower_is_better is True or False, not {shorten(repr(lower_is_better), 80)}")


def _name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME:
        raise ValueError(f"a {what} is a text of 1 to {MAX_NAME:,} characters, not {shorten(repr(name), 80)}")
    return _as_written(str.__str__(name))


@lru_cache(maxsize=1_000)  # The same few keys and tags come with every case.
def _as_written(name: str) -> str:
    return redact_name(escape_surrogates(name))
