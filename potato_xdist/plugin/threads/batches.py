"""Which cases can start before pytest reaches them, and beside which others."""

import inspect
from collections.abc import Hashable
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from potato_xdist.plugin import markers, pytest_compat
from potato_xdist.plugin.worker.selection import parameters

_PER_TEST_HOOKS = ("pytest_runtest_setup", "pytest_runtest_call", "pytest_pyfunc_call", "pytest_runtest_teardown")
_PER_TEST_MARKS = ("filterwarnings", "forked", "dependency", "langsmith")
_COLLECTORS: dict[str, Any] = {"class": pytest.Class, "module": pytest.Module, "package": pytest.Package}


class BatchKey(NamedTuple):
    """Cases with one key need the same things set up, and pytest tears none of them down in between."""

    wide_fixtures: Hashable
    limit: int
    loop: Hashable  # None for sync cases; the collector that owns the event loop; or "function"
    timeout: str


class Batches:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.keys: dict[pytest.Item, BatchKey] = {}
        self._hooks: dict[Path, str | None] = {}

    def add(self, item: pytest.Item, limit: int) -> str | None:
        """Give a case its key, or return what keeps it from overlapping."""
        if obstacle := self._obstacle(item):
            return obstacle
        loop = None
        if inspect.iscoroutinefunction(item.obj):  # type: ignore[attr-defined]
            mark = item.get_closest_marker("asyncio")
            scope = mark and (mark.kwargs.get("loop_scope") or mark.kwargs.get("scope"))
            loop = _owner(item, scope or self._default_loop_scope) or "function"
        self.keys[item] = BatchKey(self.wide_fixtures(item), limit, loop, repr(item.get_closest_marker("timeout")))
        return None

    def wide_fixtures(self, item: pytest.Item) -> Hashable:
        values = parameters(item)
        wide = frozenset(
            (definition, _owner(item, definition.scope), id(values.get(name)))
            for name, definition in pytest_compat.fixture_definitions(item).items()
            if definition.scope != "function"
        )
        return wide, item.getparent(pytest.Package)  # whose __init__.py may have a setup_module

    @property
    def _default_loop_scope(self) -> str:
        try:
            return str(self.config.getini("asyncio_default_test_loop_scope"))
        except ValueError:  # pytest-asyncio before 0.26
            return "function"

    def _obstacle(self, item: Any) -> str | None:
        is_asyncio = type(item).__module__.startswith("pytest_asyncio") and inspect.iscoroutinefunction(item.obj)
        if not is_asyncio and type(item) is not pytest.Function:
            return "not being plain pytest functions"
        if not is_asyncio and (inspect.iscoroutinefunction(item.obj) or inspect.isasyncgenfunction(item.obj)):
            return "being async without pytest-asyncio"
        if self.config.getoption("usepdb", False) or self.config.getoption("trace", False):
            return "the debugger"
        if hasattr(item.obj, "patchings") or hasattr(item.obj, "is_hypothesis_test"):
            return "a mock.patch or Hypothesis decorator"
        for mark in item.iter_markers():
            if mark.name in _PER_TEST_MARKS:
                return f"the {mark.name} mark"
            if mark.name in ("skipif", "xfail") and any(isinstance(each, str) for each in _conditions(mark)):
                return f"a {mark.name} condition that is a string"
        if item.path not in self._hooks:
            self._hooks[item.path] = _conftest_hook(item)
        return self._hooks[item.path] or _own_fixture(item)


def _owner(item: pytest.Item, scope: str) -> Hashable:
    """The collector whose end tears down something of this scope, or None if the test's own end does."""
    if scope in ("session", "package"):
        return item.getparent(_COLLECTORS.get(scope, pytest.Session)) or item.session
    return item.getparent(_COLLECTORS[scope]) if scope in _COLLECTORS else None


def _own_fixture(item: pytest.Item) -> str | None:
    definitions = pytest_compat.fixture_definitions(item)
    for name in pytest_compat.argument_names(item):
        if name not in definitions:
            return f"the fixture {name}"
    for name, definition in definitions.items():
        is_ours = name == markers.NAME and markers.uses_our_fixture(item)
        if not (is_ours or pytest_compat.is_parameter(definition) or _owner(item, definition.scope)):
            return f"the function-scoped fixture {name}"
    return None


def _conftest_hook(item: pytest.Item) -> str | None:
    """Such a hook may skip or prepare a test, which must then not have started."""
    for name in _PER_TEST_HOOKS:
        if any(each.plugin_name.endswith("conftest.py") for each in getattr(item.ihook, name).get_hookimpls()):
            return f"{name} in a conftest.py"
    return None


def _conditions(mark: pytest.Mark) -> tuple[Any, ...]:
    return (mark.kwargs["condition"],) if "condition" in mark.kwargs else mark.args


def will_run(item: pytest.Item) -> bool:
    """Whether a case's marks let its body run. One in doubt waits for pytest to judge it."""
    for mark in item.iter_markers():
        is_conditional = mark.name == "skipif" or (mark.name == "xfail" and not mark.kwargs.get("run", True))
        if mark.name == "skip" or (
            is_conditional and (any(_conditions(mark) or [True]) or "reason" not in mark.kwargs)
        ):
            return False
    return True
