"""Which cases can start before pytest reaches them, and beside which others."""

import inspect
from collections.abc import Hashable
from typing import Any, NamedTuple

import pytest

from potato_xdist.plugin.collection.fixtures import scope_owner, wide_fixtures


class BatchKey(NamedTuple):
    """Cases with one key need the same things set up, and pytest tears none of them down in between."""

    wide_fixtures: Hashable
    limit: int
    loop: Hashable  # None for sync cases; the collector that owns the event loop; or "function"
    timeout: str


def batch_key(item: Any, limit: int) -> BatchKey:
    loop = loop_owner(item) if inspect.iscoroutinefunction(item.obj) else None
    return BatchKey(wide_fixtures(item), limit, loop, repr(item.get_closest_marker("timeout")))


def loop_owner(item: pytest.Item) -> Hashable:
    """The collector whose event loop pytest-asyncio runs the test in, or "function" if it gets its own."""
    mark = item.get_closest_marker("asyncio")
    scope = mark and (mark.kwargs.get("loop_scope") or mark.kwargs.get("scope"))
    try:
        return scope_owner(item, scope or item.config.getini("asyncio_default_test_loop_scope")) or "function"
    except ValueError:  # pytest-asyncio before 0.26
        return "function"


def conditions(mark: pytest.Mark) -> tuple[Any, ...]:
    """Of a skipif or xfail mark."""
    return (mark.kwargs["condition"],) if "condition" in mark.kwargs else mark.args


def will_run(item: pytest.Item) -> bool:
    """Whether a case's marks let its body run. One in doubt waits for pytest to judge it."""
    for mark in item.iter_markers():
        is_conditional = mark.name == "skipif" or (mark.name == "xfail" and not mark.kwargs.get("run", True))
        if mark.name == "skip" or (is_conditional and (any(conditions(mark) or [True]) or "reason" not in mark.kwargs)):
            return False
    return True
