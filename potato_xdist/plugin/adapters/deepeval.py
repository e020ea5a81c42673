"""The metrics and the test case of deepeval's `assert_test`."""

import inspect
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from potato_xdist.plugin.adapters.intake import Intake, LibraryChanged, Listener
from potato_xdist.util.patches import Patches

# `assert_test` returns nothing, and measures copies of the metrics. It gets its results from one of these.
_MEASURERS = ("execute_test_cases", "a_execute_test_cases", "_assert_test_from_current_trace")
_RANGE = (0.0, 1.0)  # of every metric, by deepeval's own rule

_RESULTS: ContextVar[list[Any] | None] = ContextVar("potato_xdist_deepeval_results", default=None)


def adapt(deepeval: ModuleType, patches: Patches, listen: Listener) -> None:
    def assert_test(usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        results: list[Any] = []
        token = _RESULTS.set(results)
        has_measured = True
        try:
            return usual(*arguments, **keywords)
        except BaseException as error:
            has_measured = bool(results) or isinstance(error, AssertionError)
            raise
        finally:
            _RESULTS.reset(token)
            if has_measured:
                listen(lambda intake: _take(intake, results))

    home = sys.modules[deepeval.assert_test.__module__]
    for name in filter(vars(home).__contains__, _MEASURERS):
        patches.wrap(home, name, _keep_async if inspect.iscoroutinefunction(getattr(home, name)) else _keep)
    patches.wrap_in_place(deepeval.assert_test, assert_test)


def _keep(usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    __tracebackhide__ = True
    return _kept(usual(*arguments, **keywords))


async def _keep_async(usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    __tracebackhide__ = True
    return _kept(await usual(*arguments, **keywords))


def _kept(measured: Any) -> Any:
    if (results := _RESULTS.get()) is not None:
        results += measured if isinstance(measured, list) else [measured]
    return measured


def _take(intake: Intake, results: list[Any]) -> None:
    if not results:
        raise LibraryChanged("assert_test gave no result")
    result = results[-1]
    intake.value("inputs", result.turns if result.conversational else result.input)
    intake.value("outputs", result.actual_output)
    intake.value("reference_outputs", result.expected_output)
    for metric in result.metrics_data or ():
        if metric.error is None:
            intake.score(metric.name, metric.score, metric.reason, _RANGE, _lower_is_better(metric))


def _lower_is_better(metric: Any) -> bool | None:
    """As its own verdict shows, unless the score is right on its threshold."""
    if None in (metric.score, metric.threshold, metric.success) or metric.score == metric.threshold:
        return None
    return bool(metric.score < metric.threshold) == bool(metric.success)
