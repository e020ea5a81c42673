"""This module decides which cases can start before pytest reaches them, and beside which others.

Cases overlap if they are neighbours in the `RunOrder` and have the same `BatchKey`. An *obstacle* keeps a case from
running in a thread. Such a case runs in the ordinary way, alone.
"""

import inspect
import sys
import threading
from collections.abc import Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import pytest

from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.collection.ordering import scope_owner, wide_fixtures
from potato_xdist.plugin.collection.source import is_project_file
from potato_xdist.plugin.compat import pytest_compat

# These hooks, marks and options act on the one test that pytest is at, so they are obstacles.
_PER_TEST_HOOKS = ("pytest_runtest_setup", "pytest_runtest_call", "pytest_pyfunc_call", "pytest_runtest_teardown")
_PER_TEST_MARKS = frozenset(
    {"filterwarnings", "forked", "dependency", "langsmith", "disable_socket", "enable_socket", "allow_hosts"}
)
_PER_TEST_OPTIONS = {
    "usepdb": "the debugger",
    "trace": "the debugger",
    "stepwise": "--stepwise",
    "disable_socket": "--disable-socket (from pytest_socket)",
    "allow_hosts": "--allow-hosts (from pytest_socket)",
}


class RunOrder:
    """A `RunOrder` is the order in which pytest takes this process's tests, and how far it has got."""

    def __init__(self, movable: list[pytest.Item] | None) -> None:
        """`movable` is the list that pytest's own loop goes through, if its order may change."""
        self._movable = movable
        self._planned: list[pytest.Item] = []
        self._positions: dict[pytest.Item, int] = {}
        self._reached: set[pytest.Item] = set()

    def extend(self, items: list[pytest.Item]) -> None:
        """Add tests that pytest is going to take, after those that are known."""
        self._positions.update((item, position) for position, item in enumerate(items, len(self._planned)))
        self._planned += items

    def reach(self, item: pytest.Item) -> None:
        """Note that pytest has begun this test."""
        self._reached.add(item)

    def is_last(self, item: pytest.Item) -> bool:
        return item is self._planned[-1]

    def after(self, item: pytest.Item) -> Iterator[pytest.Item]:
        """Return the tests that are planned after this one, and that pytest has yet to reach."""
        positions = range(self._positions.get(item, len(self._planned)) + 1, len(self._planned))
        return (self._planned[position] for position in positions if self._planned[position] not in self._reached)

    def next_to_overtake(self, running: pytest.Item) -> pytest.Item | None:
        """Return the test that pytest will take after the running one, if another may be put before it.

        Return None if there is none, if the order may not change, or if another plugin's loop has gone its own way.
        """
        reached = len(self._reached)
        pair = (self._movable or [])[reached - 1 : reached + 1]
        return pair[1] if len(pair) == 2 and pair[0] is running else None

    def bring_forward(self, item: pytest.Item) -> None:
        """Make this the next test that pytest takes."""
        items = self._movable or []
        next_place = len(self._reached)
        items.insert(next_place, items.pop(items.index(item, next_place)))


class BatchKey(NamedTuple):
    """Cases with one `BatchKey` need the same things set up, and pytest tears none of them down in between."""

    wide_fixtures: Hashable
    limit: int  # of cases in flight
    loop: Hashable  # None for a sync case, and otherwise the collector that owns its event loop, or "function"
    timeout: str  # the `timeout` mark, as text


def batch_key(item: Any, limit: int) -> BatchKey:
    """Return the key of a case that has no obstacle."""
    loop = _loop_owner(item) if inspect.iscoroutinefunction(item.obj) else None
    return BatchKey(wide_fixtures(item), limit, loop, repr(item.get_closest_marker("timeout")))


def _loop_owner(item: pytest.Item) -> Hashable:
    """Return the collector whose event loop pytest-asyncio runs the test in, or "function" if it gets its own."""
    mark = item.get_closest_marker("asyncio")
    scope = mark and (mark.kwargs.get("loop_scope") or mark.kwargs.get("scope"))
    try:
        return scope_owner(item, scope or item.config.getini("asyncio_default_test_loop_scope")) or "function"
    except ValueError:  # pytest-asyncio lacks that ini key before 0.26.
        return "function"


def _conditions(mark: pytest.Mark) -> tuple[Any, ...]:
    """Return the conditions of a skipif or xfail mark."""
    return (mark.kwargs["condition"],) if "condition" in mark.kwargs else mark.args


def will_run(item: pytest.Item) -> bool:
    """Tell whether a case's marks surely let its body run. A case in doubt waits for pytest to judge it."""
    # It is True with `skipif(False, reason="...")` or a plain `xfail`. It is False with `skip`, with `skipif(True,
    # ...)` and with `xfail(run=False)`. It is also False with `skipif(False)`, as pytest demands a reason.
    for mark in item.iter_markers():
        if mark.name == "skip":
            return False
        may_keep_it_from_running = mark.name == "skipif" or (mark.name == "xfail" and not mark.kwargs.get("run", True))
        if may_keep_it_from_running:
            conditions = _conditions(mark)
            if not conditions or any(conditions) or "reason" not in mark.kwargs:
                return False
    return True


class Obstacles:
    """An `Obstacles` finds what keeps a case from running in a thread, as far as that is known at collection."""

    def __init__(self, config: pytest.Config) -> None:
        self._options = [text for name, text in _PER_TEST_OPTIONS.items() if config.getoption(name, None)]
        self._hooks: dict[Path, list[str]] = {}  # by test file

    def of(self, item: pytest.Item) -> list[str]:
        """Return a case's obstacles, each in words for the user. The list is empty if the case can overlap."""
        if item.path not in self._hooks:
            self._hooks[item.path] = list(_hook_obstacles(item))
        found = [*self._options, *self._hooks[item.path], *_mark_obstacles(item)]
        if not isinstance(item, pytest.Function):
            return [*found, "not being a plain pytest function"]
        return list(dict.fromkeys([*found, *_function_obstacles(item), *_fixture_obstacles(item)]))


def _function_obstacles(item: pytest.Function) -> Iterator[str]:
    function = item.obj
    if type(item).__module__.startswith("pytest_asyncio") and inspect.iscoroutinefunction(function):
        if _loop_owner(item) == "function" and _has_custom_loop(item):
            yield "a custom event loop for each test (give it a wider loop_scope)"
    elif type(item) is not pytest.Function:
        yield "not being a plain pytest function"
    elif inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        yield "being async without pytest-asyncio"
    if hasattr(function, "is_hypothesis_test"):
        yield "a Hypothesis decorator"
    if hasattr(function, "patchings") or _is_from_mock(inspect.unwrap(function, stop=_is_from_mock)):
        yield "a mock.patch decorator"


def _is_from_mock(function: Any) -> bool:
    return getattr(function, "__globals__", {}).get("__name__") in ("unittest.mock", "mock.mock")


def _has_custom_loop(item: pytest.Item) -> bool:
    """Tell whether the project or a plugin has changed how pytest-asyncio makes this test's event loop."""
    policy = pytest_compat.fixture_definition(item, "event_loop_policy")
    factories = getattr(item.ihook, "pytest_asyncio_loop_factories", None)
    return bool((policy and _origin(policy) != "pytest_asyncio") or (factories and factories.get_hookimpls()))


def _mark_obstacles(item: pytest.Item) -> Iterator[str]:
    for mark in item.iter_markers():
        if mark.name in _PER_TEST_MARKS:
            yield f"the {mark.name} mark"
        if mark.name in ("skipif", "xfail") and any(isinstance(condition, str) for condition in _conditions(mark)):
            yield f"a {mark.name} condition that is a string"


def _fixture_obstacles(item: pytest.Item) -> Iterator[str]:
    """Yield the fixtures that pytest sets up for this test alone, which a body that starts early would lack."""
    definitions = pytest_compat.fixture_definitions(item)
    for name in pytest_compat.argument_names(item):
        if name not in definitions:  # `request` is such an argument.
            yield f"the fixture {name}"
    for name, definition in definitions.items():
        is_ours = name == markers.NAME and markers.uses_our_fixture(item)
        if not (is_ours or pytest_compat.is_parameter(definition) or scope_owner(item, definition.scope)):
            yield f"the function-scoped fixture {name} (from {_origin(definition)})"


def _origin(definition: Any) -> str:
    """Return the name of the project's file, or of the plugin, that a fixture comes from."""
    module = definition.func.__module__
    file = _project_file(sys.modules.get(module))
    return Path(file).name if file else str(module).partition(".")[0].lstrip("_")


def _hook_obstacles(item: pytest.Item) -> Iterator[str]:
    """Yield the per-test hooks of any conftest.py. One may skip or prepare a test, which must not have started then."""
    for name in _PER_TEST_HOOKS:
        if any(hook.plugin_name.endswith("conftest.py") for hook in getattr(item.ihook, name).get_hookimpls()):
            yield f"{name} in a conftest.py"


def tied_to_main_thread(fixtures: Mapping[str, Any]) -> str | None:
    """Describe an object that another thread would find empty or could not use, or return None if there is none.

    This looks at the values of the `fixtures`, at the project's globals, and at the attributes of both.
    """
    values = [(f"the fixture {name}", value) for name, value in fixtures.items()]
    for module_name, module in list(sys.modules.items()):
        if _project_file(module):
            values += [(f"{module_name}.{name}", value) for name, value in list(vars(module).items())]
    for name, value in values:
        for held in (value, *_attributes(value)):
            is_a_filled_local = issubclass(type(held), threading.local) and vars(held)
            # Inside a library's object, a threading.local is that library's way to be thread-safe.
            if is_a_filled_local and (held is value or _has_a_project_class(value)):
                return f"{name} holds a threading.local that was set on the main thread"
            if _is_single_thread_connection(held):
                return f"{name} holds a SQLite connection that only the main thread may use"
    return None


def _has_a_project_class(value: object) -> bool:
    """Tell whether this is a class of the project, or an instance of one."""
    kind = value if issubclass(type(value), type) else type(value)
    return bool(_project_file(sys.modules.get(kind.__module__)))


def _project_file(module: object) -> str | None:
    """Return a module's file if that belongs to the project, or else None."""
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return file if file and is_project_file(file) else None


def _attributes(value: object) -> list[object]:
    """Return the values of an object's attributes, without waking a lazy proxy. A module counts as having none."""
    try:
        return [] if type(value) is ModuleType else list(object.__getattribute__(value, "__dict__").values())
    except (AttributeError, TypeError):
        return []


def _is_single_thread_connection(value: Any) -> bool:
    """Tell whether this is a SQLite connection that refuses other threads. The only way to know is to try one."""
    sqlite3 = sys.modules.get("sqlite3")
    if not sqlite3 or not issubclass(type(value), sqlite3.Connection):
        return False
    with ThreadPoolExecutor(1) as other_thread:
        return "same thread" in str(other_thread.submit(value.cursor).exception())
