"""The order in which pytest takes this process's tests.

Which cases can start before pytest reaches them, and beside which others.

What keeps a case from running in a thread. Such a case runs in the ordinary way, alone.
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


class Order:
    def __init__(self, movable: list[pytest.Item] | None) -> None:
        """`movable` is the list that pytest's own loop goes through, if its order may change."""
        self._movable = movable
        self._planned: list[pytest.Item] = []
        self._positions: dict[pytest.Item, int] = {}
        self._reached: set[pytest.Item] = set()

    def extend(self, items: list[pytest.Item]) -> None:
        self._positions.update((item, position) for position, item in enumerate(items, len(self._planned)))
        self._planned += items

    def reach(self, item: pytest.Item) -> None:
        self._reached.add(item)

    def is_last(self, item: pytest.Item) -> bool:
        return item is self._planned[-1]

    def after(self, item: pytest.Item) -> Iterator[pytest.Item]:
        positions = range(self._positions.get(item, len(self._planned)) + 1, len(self._planned))
        return (each for position in positions if (each := self._planned[position]) not in self._reached)

    def next_to_overtake(self, running: pytest.Item) -> pytest.Item | None:
        """None also if another plugin's loop has gone its own way."""
        pair = (self._movable or [])[len(self._reached) - 1 : len(self._reached) + 1]
        return pair[1] if len(pair) == 2 and pair[0] is running else None

    def bring_forward(self, item: pytest.Item) -> None:
        items, place = self._movable or [], len(self._reached)
        items.insert(place, items.pop(items.index(item, place)))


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


class Obstacles:
    """Those that are known at collection."""

    def __init__(self, config: pytest.Config) -> None:
        self._options = [text for name, text in _PER_TEST_OPTIONS.items() if config.getoption(name, None)]
        self._hooks: dict[Path, list[str]] = {}

    def of(self, item: pytest.Item) -> list[str]:
        if item.path not in self._hooks:
            self._hooks[item.path] = list(_conftest_hooks(item))
        found = [*self._options, *self._hooks[item.path], *_marks(item)]
        if not isinstance(item, pytest.Function):
            return [*found, "not being a plain pytest function"]
        return list(dict.fromkeys([*found, *_function(item), *_fixtures(item)]))


def _function(item: pytest.Function) -> Iterator[str]:
    function = item.obj
    if type(item).__module__.startswith("pytest_asyncio") and inspect.iscoroutinefunction(function):
        if loop_owner(item) == "function" and _has_custom_loop(item):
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
    policy = pytest_compat.fixture_definition(item, "event_loop_policy")
    factories = getattr(item.ihook, "pytest_asyncio_loop_factories", None)
    return bool((policy and _origin(policy) != "pytest_asyncio") or (factories and factories.get_hookimpls()))


def _marks(item: pytest.Item) -> Iterator[str]:
    for mark in item.iter_markers():
        if mark.name in _PER_TEST_MARKS:
            yield f"the {mark.name} mark"
        if mark.name in ("skipif", "xfail") and any(isinstance(each, str) for each in conditions(mark)):
            yield f"a {mark.name} condition that is a string"


def _fixtures(item: pytest.Item) -> Iterator[str]:
    definitions = pytest_compat.fixture_definitions(item)
    for name in pytest_compat.argument_names(item):
        if name not in definitions:
            yield f"the fixture {name}"
    for name, definition in definitions.items():
        is_ours = name == markers.NAME and markers.uses_our_fixture(item)
        if not (is_ours or pytest_compat.is_parameter(definition) or scope_owner(item, definition.scope)):
            yield f"the function-scoped fixture {name} (from {_origin(definition)})"


def _origin(definition: Any) -> str:
    """The plugin that a fixture comes from, or the project's file."""
    module = definition.func.__module__
    file = _project_file(sys.modules.get(module))
    return Path(file).name if file else str(module).partition(".")[0].lstrip("_")


def _conftest_hooks(item: pytest.Item) -> Iterator[str]:
    """Such a hook may skip or prepare a test, which must then not have started."""
    for name in _PER_TEST_HOOKS:
        if any(each.plugin_name.endswith("conftest.py") for each in getattr(item.ihook, name).get_hookimpls()):
            yield f"{name} in a conftest.py"


def tied_to_main_thread(fixtures: Mapping[str, Any]) -> str | None:
    """A fixture, a global of the project, or an attribute of either, that another thread would find empty or shut."""
    values = [(f"the fixture {name}", value) for name, value in fixtures.items()]
    for module_name, module in list(sys.modules.items()):
        if _project_file(module):
            values += [(f"{module_name}.{name}", value) for name, value in list(vars(module).items())]
    for name, value in values:
        for each in (value, *_attributes(value)):
            # Inside a library's object, it is that library's way to be thread-safe.
            if issubclass(type(each), threading.local) and vars(each) and (each is value or _is_projects(value)):
                return f"{name} holds a threading.local that was set on the main thread"
            if _is_single_thread_connection(each):
                return f"{name} holds a SQLite connection that only the main thread may use"
    return None


def _is_projects(value: object) -> bool:
    kind = value if issubclass(type(value), type) else type(value)
    return bool(_project_file(sys.modules.get(kind.__module__)))


def _project_file(module: object) -> str | None:
    file = vars(module).get("__file__") if type(module) is ModuleType else None
    return file if file and is_project_file(file) else None


def _attributes(value: object) -> list[object]:
    """Without waking a lazy proxy."""
    try:
        return [] if type(value) is ModuleType else list(object.__getattribute__(value, "__dict__").values())
    except (AttributeError, TypeError):
        return []


def _is_single_thread_connection(value: Any) -> bool:
    sqlite3 = sys.modules.get("sqlite3")
    if not sqlite3 or not issubclass(type(value), sqlite3.Connection):
        return False
    with ThreadPoolExecutor(1) as other_thread:
        return "same thread" in str(other_thread.submit(value.cursor).exception())
