"""Marks the code that other libraries run as a judge: deepeval's metrics, and LangSmith's `trace_feedback`."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from types import ModuleType
from typing import Any

from potato_xdist.util.patches import Patches

__tracebackhide__ = True

_Judging = Callable[[], AbstractContextManager[None]]
_METRIC_CLASSES = ("BaseMetric", "BaseConversationalMetric", "BaseMultimodalMetric", "BaseArenaMetric")


def mark_judges(patches: Patches, judging: _Judging) -> None:
    """`judging` opens a block of a judge's code, for the test that is running."""
    patches.on_import("deepeval.metrics.base_metric", _Metrics(patches, judging).mark_all)
    patches.on_import("langsmith.testing", partial(_mark_trace_feedback, patches, judging))


class _Metrics:
    """Marks `measure` and `a_measure` of each metric. `assert_test` is too wide, as it may also run the agent."""

    def __init__(self, patches: Patches, judging: _Judging) -> None:
        self._patches = patches
        self._judging = judging
        self._marked: set[type] = set()

    def mark_all(self, module: ModuleType) -> None:
        for base in (getattr(module, name) for name in _METRIC_CLASSES if hasattr(module, name)):
            self._mark_with_subclasses(base)
            self._mark_future_subclasses(base)

    def _mark_with_subclasses(self, metric: type) -> None:
        for each in set(metric.__mro__) - self._marked:  # a mixin may have the methods
            self._marked.add(each)
            for name in ("measure", "a_measure"):
                if inspect.isfunction(method := vars(each).get(name)):
                    is_async = inspect.iscoroutinefunction(method)
                    self._patches.wrap(each, name, self._measure_async if is_async else self._measure)
        subclasses: list[type] = metric.__subclasses__()
        for subclass in subclasses:
            self._mark_with_subclasses(subclass)

    def _mark_future_subclasses(self, base: type) -> None:
        usual = inspect.getattr_static(base, "__init_subclass__")

        def init_subclass(metric: type, /, **keywords: Any) -> None:
            usual.__get__(None, metric)(**keywords)
            self._mark_with_subclasses(metric)

        self._patches.set(base, "__init_subclass__", classmethod(init_subclass))

    def _measure(self, usual: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self._judging():
            return usual(*arguments, **keywords)

    async def _measure_async(self, usual: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        with self._judging():
            return await usual(*arguments, **keywords)


def _mark_trace_feedback(patches: Patches, judging: _Judging, testing: ModuleType) -> None:
    def trace_feedback(usual: Callable[..., Iterator[Any]], /, *arguments: Any, **keywords: Any) -> Iterator[Any]:
        with judging():
            yield from usual(*arguments, **keywords)

    if hasattr(testing, "trace_feedback"):
        patches.wrap_decorated(testing.trace_feedback, trace_feedback)
