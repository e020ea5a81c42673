"""The metrics and the test case of deepeval's `assert_test`."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib import import_module
from statistics import fmean
from types import ModuleType
from typing import Any

from potato_xdist.api.evaluators.libraries import is_lower_better_for
from potato_xdist.plugin.adapters.intake import Intake, LibraryChanged, Listener
from potato_xdist.util.patches import Patches

_RANGE = (0.0, 1.0)  # of every metric, by deepeval's own rule

# `assert_test` returns nothing, and measures copies of the metrics. But it adds each case to deepeval's own report.
_REPORTED: ContextVar[list[Any] | None] = ContextVar("potato_xdist_deepeval_cases", default=None)


def adapt(deepeval: ModuleType, patches: Patches, listen: Listener) -> None:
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
