"""How what a test tells another tool becomes part of its case. Nothing here fails the test.

pytest's `record_property`, which appends to a test's `user_properties`.

LangSmith's `log_feedback`, `log_inputs`, `log_outputs` and `log_reference_outputs`, also with its tracking off.

The metrics and the test case of deepeval's `assert_test`.

Takes the scores that the tests of --potato-evals give to other tools. Those tools go on working as before.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from statistics import fmean
from types import ModuleType
from typing import Any

import pytest

from potato_xdist.api.case import OVERLAPPING, Attempt, handle_of, stored_key
from potato_xdist.api.evaluators.libraries import is_lower_better_for
from potato_xdist.config.gate import PASSED
from potato_xdist.model.codec import Range, as_score
from potato_xdist.model.results import LOGGED
from potato_xdist.plugin.collection.markers import is_adopted
from potato_xdist.shards.journal import Ambiguous
from potato_xdist.util.patches import Patches

Listener = Callable[[Callable[["Intake"], None]], None]


class LibraryChanged(Exception):
    """Says what an adapter expected of its library, and didn't find."""


class Intake:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._case = handle_of(attempt)

    def score(
        self,
        key: object,
        value: object,
        comment: object = None,
        bounds: Range | None = None,
        lower_is_better: bool | None = None,
    ) -> None:
        """Only a bool or a finite number is a score. A key with a score and any second value has neither."""
        attempt, log = self._attempt, self._attempt.log
        with suppress(TypeError, ValueError, RuntimeError), attempt.lock:  # then the case has no such score
            name, is_a_score = stored_key(str(key)), _is_a_score(value)
            is_second = name in attempt.taken_keys
            if name in log.ambiguous_keys or (name in log.feedback and not is_second):  # the fixture's own score stands
                return
            has_two = is_second and (is_a_score or name in log.feedback)
            # Without a trace of it, the test's outcome would stand in for its own `passed` on the day that it is None.
            if has_two or (name == PASSED and not is_a_score):
                attempt.use(log)
                attempt.journal.add(log, Ambiguous(log.number, name))
            elif is_a_score:
                is_within = bounds is not None and bounds[0] <= as_score(name, value) <= bounds[1]
                self._case.log_feedback(
                    name,
                    value,
                    comment=comment,
                    replace=True,
                    lower_is_better=lower_is_better,
                    range=bounds if is_within else None,
                )
            attempt.taken_keys.add(name)

    def error(self) -> None:
        """The tool's judge had an error. If the tool fails the test for that, it is no result."""
        self._attempt.has_taken_error = True

    def value(self, name: str, value: object) -> None:
        """The inputs, the outputs or the reference outputs. A dict adds to the dict before it."""
        earlier = self._attempt.taken_values.get(name)
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = earlier | value
        if value is not None:
            self._attempt.taken_values[name] = value
            with suppress(RuntimeError):  # the case has ended
                getattr(self._case, f"log_{name}")(value)


def _is_a_score(value: object) -> bool:
    try:
        as_score("", value)
    except (TypeError, ValueError):
        return False
    return True


_Property = tuple[str, object]


class Properties(list[_Property]):
    """Takes each number as it is recorded, so that it survives a kill."""

    def __init__(self, earlier: Iterable[_Property], attempt: Callable[[], Attempt | None]) -> None:
        super().__init__(earlier)
        self._attempt = attempt

    def append(self, recorded: _Property) -> None:
        super().append(recorded)
        if attempt := self._attempt():
            Intake(attempt).score(*recorded[:2])


def _adapt_langsmith(testing: ModuleType, patches: Patches, listen: Listener) -> None:
    if missing := {"key", "score", "value"} - inspect.signature(testing.log_feedback).parameters.keys():
        raise LibraryChanged(f"log_feedback takes no {min(missing)}=")

    def after(take: Callable[..., None], usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        returned = usual(*arguments, **keywords)
        listen(lambda intake: take(intake, *arguments, **keywords))
        return returned

    patches.wrap_in_place(testing.log_feedback, partial(after, _take_feedback))
    for name in LOGGED:
        patches.wrap_in_place(getattr(testing, f"log_{name}"), partial(after, partial(_take_value, name)))


def _take_value(name: str, intake: Intake, value: object) -> None:
    intake.value(name, value)


def _take_feedback(intake: Intake, feedback: Any = None, /, **given: Any) -> None:
    """`feedback` is one dict or a list of them, in place of the keywords."""
    entries = [given] if given["key"] else [feedback] if isinstance(feedback, Mapping) else feedback or []
    for entry in entries:
        score = entry.get("value") if entry.get("score") is None else entry["score"]
        intake.score(entry["key"], score, entry.get("comment"), _range(entry.get("feedback_config")))


def _range(config: Mapping[str, Any] | None) -> Range | None:
    if config and config.get("min") is not None and config.get("max") is not None and config["min"] < config["max"]:
        return config["min"], config["max"]
    return None


_RANGE = (0.0, 1.0)  # of every metric, by deepeval's own rule

# `assert_test` returns nothing, and measures copies of the metrics. But it adds each case to deepeval's own report.
_REPORTED: ContextVar[list[Any] | None] = ContextVar("potato_xdist_deepeval_cases", default=None)


def _adapt_deepeval(deepeval: ModuleType, patches: Patches, listen: Listener) -> None:
    def assert_test(usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        cases: list[Any] = []
        token = _REPORTED.set(cases)
        has_measured = True
        try:
            return usual(*arguments, **keywords)
        except BaseException as error:
            has_measured = isinstance(error, AssertionError)
            raise
        finally:
            _REPORTED.reset(token)
            if has_measured:
                listen(lambda intake: _take(intake, cases))

    patches.wrap(import_module("deepeval.test_run").global_test_run_manager, "update_test_run", _keep)
    patches.wrap_in_place(deepeval.assert_test, assert_test)


def _keep(usual: Callable[..., Any], api_test_case: Any, *arguments: Any, **keywords: Any) -> Any:
    __tracebackhide__ = True
    if (cases := _REPORTED.get()) is not None:
        cases.append(api_test_case)
    return usual(api_test_case, *arguments, **keywords)


def _take(intake: Intake, cases: list[Any]) -> None:
    if not cases:
        raise LibraryChanged("assert_test reported no test case")
    case = cases[-1]
    if hasattr(case, "turns"):  # a conversation
        intake.value("outputs", [{"role": turn.role, "content": turn.content} for turn in case.turns])
    else:
        intake.value("inputs", case.input)
        intake.value("outputs", case.actual_output)
        intake.value("reference_outputs", case.expected_output)
    by_name = defaultdict(list)
    for metric in _metrics_of(case):
        by_name[metric.name].append(metric)
    for name, metrics in by_name.items():
        if any(metric.error is not None for metric in metrics):
            intake.error()
        if any(metric.error is not None or metric.score is None for metric in metrics):
            intake.score(name, None)
        else:
            reason = "\n".join(metric.reason for metric in metrics if metric.reason) or None
            intake.score(
                name, fmean(metric.score for metric in metrics), reason, _RANGE, is_lower_better_for(metrics[0])
            )


def _metrics_of(case: Any) -> Iterator[Any]:
    """Its own, and those of the components in its trace."""
    yield from case.metrics_data or ()
    for field, spans in getattr(case, "trace", None) or ():
        for span in spans if field.endswith("_spans") and spans else ():
            yield from span.metrics_data or ()


_ADAPTERS: dict[str, Callable[[ModuleType, Patches, Listener], None]] = {
    "langsmith.testing": _adapt_langsmith,
    "deepeval": _adapt_deepeval,
}


class Adapters:
    def __init__(
        self, config: pytest.Config, attempt_of: Callable[[pytest.Item], Attempt | None], fail: Callable[[str], None]
    ) -> None:
        """`attempt_of` gives a test's open attempt. `fail` takes a reason why the run is incomplete."""
        self._attempt_of = attempt_of
        self._fail = fail
        self._calling: Attempt | None = None
        patches = Patches()
        config.add_cleanup(patches.undo)
        for name in _ADAPTERS:
            patches.on_import(name, partial(self._adapt, name, patches))

    def _adapt(self, name: str, patches: Patches, module: ModuleType) -> None:
        try:
            _ADAPTERS[name](module, patches, partial(self._listen, name))
        except (AttributeError, KeyError, ValueError, LibraryChanged) as error:
            self._report_a_change(name, error)

    def _listen(self, name: str, take: Callable[[Intake], None]) -> None:
        """Have `take` log to the case that is running, if any."""
        attempt = OVERLAPPING.get() or self._calling
        if attempt and attempt.overlaps and not OVERLAPPING.get():
            self._fail(f"{name} was called from a thread that belongs to no case. Drop --potato-threads.")
        elif attempt and attempt.is_adopted:
            try:
                take(Intake(attempt))
            except (AttributeError, KeyError, TypeError, LibraryChanged) as error:
                self._report_a_change(name, error)

    def _report_a_change(self, name: str, error: Exception) -> None:
        self._fail(
            f"can't take the scores from this version of {name.partition('.')[0]} ({type(error).__name__}: {error}). "
            "Use an earlier one, upgrade potato-xdist, or log them with the potato_eval fixture."
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """Only the test's own calls count. Which test first needs a wider fixture depends on the split."""
        __tracebackhide__ = True
        self._calling = self._attempt_of(item)
        try:
            return (yield)
        finally:
            self._calling = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in filter(is_adopted, session.items):
            item.user_properties = Properties(item.user_properties, partial(self._attempt_of, item))
