"""This module takes the scores that the tests of --potato-evals give to other tools, and logs them to their cases.

Those tools go on working as before, and nothing here fails a test. It listens to:

- pytest's `record_property`;
- LangSmith's `log_feedback`, `log_inputs`, `log_outputs` and `log_reference_outputs`, also with its tracking off;
- deepeval's `assert_test`, for its metrics and its test case.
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

# An adapter gives this a function, which is called with the running case's logger if there is such a case.
_Listener = Callable[[Callable[["_CaseLogger"], None]], None]

_Property = tuple[str, object]  # a name and a value from `record_property`
_DEEPEVAL_RANGE = (0.0, 1.0)  # By deepeval's own rule, every metric has this range.
# `assert_test` returns nothing, and measures copies of the metrics. But it adds each case to deepeval's own report, and
# this collects those cases while it runs.
_DEEPEVAL_CASES: ContextVar[list[Any] | None] = ContextVar("potato_xdist_deepeval_cases", default=None)


class _LibraryChangedError(Exception):
    """A `_LibraryChangedError` says what an adapter expected of its library, and didn't find."""


class _CaseLogger:
    """A `_CaseLogger` logs to an attempt what its test has told another tool."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._case = handle_of(attempt)

    def log_score(
        self,
        key: object,
        value: object,
        comment: object = None,
        bounds: Range | None = None,
        lower_is_better: bool | None = None,
    ) -> None:
        """Log a value as a score, if it is a bool or a finite number. `bounds` is the range that the tool declares."""
        # If a test gives a key these values, the case gets:
        #
        #     0.8               the score 0.8
        #     "good"            no score
        #     0.8, then 0.6     no score, and the key is ambiguous
        #     0.8, then None    the same, in either order
        #
        # A score that the test has logged through our own fixture always stands.
        attempt, log = self._attempt, self._attempt.log
        with suppress(TypeError, ValueError, RuntimeError), attempt.lock:  # After an error, the case has no such score.
            name = stored_key(str(key))
            is_a_score = _is_a_score(value)
            is_second_value = name in attempt.taken_keys
            has_a_score = name in log.feedback
            if name in log.ambiguous_keys or (has_a_score and not is_second_value):
                return
            is_in_conflict = is_second_value and (is_a_score or has_a_score)
            # A `passed` that is no score must leave a trace, or the test's outcome would stand in for it.
            if is_in_conflict or (name == PASSED and not is_a_score):
                attempt.use(log)
                attempt.journal.add(log, Ambiguous(log.number, name))
            elif is_a_score:
                is_within_bounds = bounds is not None and bounds[0] <= as_score(name, value) <= bounds[1]
                self._case.log_feedback(
                    name,
                    value,
                    comment=comment,
                    replace=True,
                    lower_is_better=lower_is_better,
                    range=bounds if is_within_bounds else None,
                )
            attempt.taken_keys.add(name)

    def log_error(self) -> None:
        """Note that the tool's judge had an error. If the tool fails the test for that, the failure is no result."""
        self._attempt.has_taken_error = True

    def log_value(self, name: str, value: object) -> None:
        """Log the value that `name` stands for, which is one of `LOGGED`. A dict adds to the dict before it."""
        earlier = self._attempt.taken_values.get(name)
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = earlier | value
        if value is not None:
            self._attempt.taken_values[name] = value
            with suppress(RuntimeError):  # The case may have ended.
                getattr(self._case, f"log_{name}")(value)


def _is_a_score(value: object) -> bool:
    try:
        as_score("", value)
    except (TypeError, ValueError):
        return False
    return True


class _ScoringProperties(list[_Property]):
    """A `_ScoringProperties` replaces a test's `user_properties`, to which `record_property` appends.

    It logs each number as it is recorded, so that the score survives a kill.
    """

    def __init__(self, earlier: Iterable[_Property], attempt: Callable[[], Attempt | None]) -> None:
        super().__init__(earlier)
        self._attempt = attempt

    def append(self, recorded: _Property) -> None:
        super().append(recorded)
        if attempt := self._attempt():
            _CaseLogger(attempt).log_score(*recorded[:2])


def _adapt_langsmith(testing: ModuleType, patches: Patches, listen: _Listener) -> None:
    """Patch `langsmith.testing`, so that its logging functions also log to the running case."""
    if missing := {"key", "score", "value"} - inspect.signature(testing.log_feedback).parameters.keys():
        raise _LibraryChangedError(f"log_feedback takes no {min(missing)}=")

    def call_then_take(
        take: Callable[..., None], original: Callable[..., Any], *arguments: Any, **keywords: Any
    ) -> Any:
        __tracebackhide__ = True
        returned = original(*arguments, **keywords)
        listen(lambda logger: take(logger, *arguments, **keywords))
        return returned

    patches.wrap_in_place(testing.log_feedback, partial(call_then_take, _take_langsmith_feedback))
    for name in LOGGED:
        take_value = partial(_take_langsmith_value, name)
        patches.wrap_in_place(getattr(testing, f"log_{name}"), partial(call_then_take, take_value))


def _take_langsmith_value(name: str, logger: _CaseLogger, value: object) -> None:
    logger.log_value(name, value)


def _take_langsmith_feedback(logger: _CaseLogger, feedback: Any = None, /, **given: Any) -> None:
    """Log what LangSmith's `log_feedback` was given: keywords, or in their place one dict or a list of dicts."""
    entries: Iterable[Mapping[str, Any]]
    if given["key"]:
        entries = [given]
    elif isinstance(feedback, Mapping):
        entries = [feedback]
    else:
        entries = feedback or []
    for entry in entries:
        score = entry.get("value") if entry.get("score") is None else entry["score"]
        logger.log_score(entry["key"], score, entry.get("comment"), _langsmith_range(entry.get("feedback_config")))


def _langsmith_range(config: Mapping[str, Any] | None) -> Range | None:
    """Return the range that a `feedback_config` declares, if it has both ends."""
    if config and config.get("min") is not None and config.get("max") is not None and config["min"] < config["max"]:
        return config["min"], config["max"]
    return None


def _adapt_deepeval(deepeval: ModuleType, patches: Patches, listen: _Listener) -> None:
    """Patch deepeval, so that `assert_test` also logs to the running case, unless it raised before measuring."""

    def assert_test(original: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        cases: list[Any] = []
        token = _DEEPEVAL_CASES.set(cases)
        has_measured = True
        try:
            return original(*arguments, **keywords)
        except BaseException as error:
            has_measured = isinstance(error, AssertionError)
            raise
        finally:
            _DEEPEVAL_CASES.reset(token)
            if has_measured:
                listen(lambda logger: _take_deepeval_case(logger, cases))

    patches.wrap(import_module("deepeval.test_run").global_test_run_manager, "update_test_run", _keep_deepeval_case)
    patches.wrap_in_place(deepeval.assert_test, assert_test)


def _keep_deepeval_case(original: Callable[..., Any], api_test_case: Any, *arguments: Any, **keywords: Any) -> Any:
    """Wrap deepeval's `update_test_run`, and keep the case that it is given."""
    __tracebackhide__ = True
    if (cases := _DEEPEVAL_CASES.get()) is not None:
        cases.append(api_test_case)
    return original(api_test_case, *arguments, **keywords)


def _take_deepeval_case(logger: _CaseLogger, cases: list[Any]) -> None:
    """Log the values and the metrics of the last case that `assert_test` has reported."""
    if not cases:
        raise _LibraryChangedError("assert_test reported no test case")
    case = cases[-1]
    if hasattr(case, "turns"):  # The case is a conversation.
        logger.log_value("outputs", [{"role": turn.role, "content": turn.content} for turn in case.turns])
    else:
        logger.log_value("inputs", case.input)
        logger.log_value("outputs", case.actual_output)
        logger.log_value("reference_outputs", case.expected_output)
    by_name = defaultdict(list)
    for metric in _deepeval_metrics(case):
        by_name[metric.name].append(metric)
    for name, metrics in by_name.items():
        _take_deepeval_metric(logger, name, metrics)


def _take_deepeval_metric(logger: _CaseLogger, name: str, metrics: list[Any]) -> None:
    """Log the mean of a case's metrics that have this name. If any of them has no score, the case has none."""
    has_error = any(metric.error is not None for metric in metrics)
    if has_error:
        logger.log_error()
    if has_error or any(metric.score is None for metric in metrics):
        logger.log_score(name, None)
        return
    logger.log_score(
        name,
        fmean(metric.score for metric in metrics),
        comment="\n".join(metric.reason for metric in metrics if metric.reason) or None,
        bounds=_DEEPEVAL_RANGE,
        lower_is_better=is_lower_better_for(metrics[0]),
    )


def _deepeval_metrics(case: Any) -> Iterator[Any]:
    """Yield the metrics of a deepeval case, and those of the components in its trace."""
    yield from case.metrics_data or ()
    for field, spans in getattr(case, "trace", None) or ():
        if field.endswith("_spans") and spans:
            for span in spans:
                yield from span.metrics_data or ()


_ADAPTERS: dict[str, Callable[[ModuleType, Patches, _Listener], None]] = {
    "langsmith.testing": _adapt_langsmith,
    "deepeval": _adapt_deepeval,
}


class Adapters:
    """`Adapters` is the plugin that patches each tool once it is imported, and knows which case is running."""

    def __init__(
        self, config: pytest.Config, attempt_of: Callable[[pytest.Item], Attempt | None], fail: Callable[[str], None]
    ) -> None:
        """Start to listen. `attempt_of` gives a test's open attempt. `fail` is told why the run is incomplete."""
        self._attempt_of = attempt_of
        self._fail = fail
        self._running_attempt: Attempt | None = None
        patches = Patches()
        config.add_cleanup(patches.undo)
        for name in _ADAPTERS:
            patches.on_import(name, partial(self._adapt, name, patches))

    def _adapt(self, name: str, patches: Patches, module: ModuleType) -> None:
        """Patch the library of this name, which has been imported as `module`."""
        try:
            _ADAPTERS[name](module, patches, partial(self._listen, name))
        except (AttributeError, KeyError, ValueError, _LibraryChangedError) as error:
            self._report_a_change(name, error)

    def _listen(self, name: str, take: Callable[[_CaseLogger], None]) -> None:
        """Have `take` log to the case that is running, if any. `name` is the library that was called."""
        attempt = OVERLAPPING.get() or self._running_attempt
        if not attempt:
            return
        if attempt.overlaps and not OVERLAPPING.get():
            self._fail(f"{name} was called from a thread that belongs to no case. Drop --potato-threads.")
        elif attempt.is_adopted:
            try:
                take(_CaseLogger(attempt))
            except (AttributeError, KeyError, TypeError, _LibraryChangedError) as error:
                self._report_a_change(name, error)

    def _report_a_change(self, name: str, error: Exception) -> None:
        self._fail(
            f"can't take the scores from this version of {name.partition('.')[0]} ({type(error).__name__}: {error}). "
            "Use an earlier one, upgrade potato-xdist, or log them with the potato_eval fixture."
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """Listen only while the test itself runs, as it depends on the split which test sets up a wider fixture."""
        __tracebackhide__ = True
        self._running_attempt = self._attempt_of(item)
        try:
            return (yield)
        finally:
            self._running_attempt = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in filter(is_adopted, session.items):
            item.user_properties = _ScoringProperties(item.user_properties, partial(self._attempt_of, item))
