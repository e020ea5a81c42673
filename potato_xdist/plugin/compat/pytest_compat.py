"""This module has every private name that we take from pytest or Python. test_pytest_compat.py guards each."""

import atexit
import contextvars
import inspect
import logging
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from traceback import walk_tb
from typing import Any

import pytest

from potato_xdist.errors import UsageError


def rightful_root(config: pytest.Config) -> tuple[Path, Path | None]:
    """Return the rootdir and ini file that the real test paths give, now that pytest knows every option."""
    from _pytest.config.findpaths import determine_setup

    known: dict[str, Any] = {
        "inifile": config.option.inifilename,
        "override_ini": None,
        "args": config.option.file_or_dir,
        "rootdir_cmd_arg": config.option.rootdir or None,
        "invocation_dir": config.invocation_params.dir,
    }
    # Its parameters differ from version to version.
    return determine_setup(**{name: known[name] for name in inspect.signature(determine_setup).parameters})[:2]


def ini_value(config: pytest.Config, name: str) -> object:
    """Return an ini key's value. In pytest 9, `getini` refuses a TOML value of any type but the declared one."""
    entry = vars(config).get("_inicfg", vars(config).get("inicfg", {})).get(name)
    if hasattr(entry, "mode") and (entry.mode == "toml" or isinstance(entry.value, list)):
        return entry.value
    return config.getini(name)


def declared_options(config: pytest.Config) -> list[tuple[str, str, object]]:
    """Return the longest flag, the `dest` and the default of every plugin's options."""
    groups = [*config._parser._groups, config._parser._anonymous]
    options = [option for group in groups for option in group.options if option.names()]
    return [(max(option.names(), key=len), option.dest, option.attrs().get("default")) for option in options]


def declared_ini_keys(config: pytest.Config) -> list[str]:
    """Return the names of every plugin's ini keys."""
    return list(config._parser._inidict)


def planned_calls(metafunc: pytest.Metafunc) -> list[Any]:
    """Return pytest's own list of a function's parameter sets, each with its `marks` and `params`."""
    return metafunc._calls


def id_pieces(item: Any) -> list[str]:
    """Return what each `parametrize` added to a test's id."""
    return list(item.callspec._idlist)


def fixture_definitions(item: Any) -> dict[str, Any]:
    """Return the definition of each fixture that a test needs, directly or not. Each has a `scope` and a `func`."""
    info = getattr(item, "_fixtureinfo", None)
    return {name: chain[-1] for name, chain in info.name2fixturedefs.items() if chain} if info else {}


def every_fixture_definition(item: Any) -> list[Any]:
    """Return the definitions of a test's fixtures, with those that another of the same name overrides."""
    return [definition for chain in item._fixtureinfo.name2fixturedefs.values() for definition in chain]


def fixture_definition(item: Any, name: str) -> Any:
    """Return the definition that a test gets for this fixture, or None if it doesn't need the fixture."""
    chain = item._fixtureinfo.name2fixturedefs.get(name) if isinstance(item, pytest.Function) else None
    return chain[-1] if chain else None


def argument_names(item: Any) -> tuple[str, ...]:
    """Return the names of the arguments that pytest passes to a test's function."""
    return tuple(item._fixtureinfo.argnames)


def is_parameter(definition: Any) -> bool:
    """Tell whether this fixture is only pytest's stand-in for an argument of `parametrize`."""
    return bool(definition.func.__name__ == "get_direct_param_fixture_func")


def is_raised_by_a_mark(error: BaseException) -> bool:
    """Tell whether a skip or an xfail came from pytest's reading of the marks, and not from a call."""
    modules = [frame.f_globals.get("__name__") for frame, _ in walk_tb(error.__traceback__)]
    callers = [name for name in modules if name != "_pytest.outcomes"]  # `pytest.skip` itself is in that module.
    return bool(callers) and callers[-1] == "_pytest.skipping"


def has_unittest_mark(item: Any, outcome: str) -> bool:
    """Tell whether @unittest.skip or @unittest.expectedFailure stands behind this outcome."""
    name = "__unittest_skip__" if outcome == "skipped" else "__unittest_expecting_failure__"
    return any(getattr(getattr(item, owner, None), name, False) for owner in ("function", "cls"))


def log_report_handler(config: pytest.Config) -> logging.Handler | None:
    """Return the handler that captures log records for a test's report, or None if pytest's logging is off."""
    plugin: Any = config.pluginmanager.get_plugin("logging-plugin")
    return plugin.report_handler if plugin else None


def log_level(config: pytest.Config) -> int | None:
    """Return the level that --log-level or its ini key sets, if any."""
    plugin: Any = config.pluginmanager.get_plugin("logging-plugin")
    return plugin.log_level if plugin else None


def tear_down_all_but(session: pytest.Session, nextitem: pytest.Item | None) -> None:
    """Tear down the fixtures that the next test doesn't share."""
    __tracebackhide__ = True
    session._setupstate.teardown_exact(nextitem)


def loop_check() -> tuple[type, str]:
    """Return the class and the method by which asyncio's locks, events and queues refuse a second event loop."""
    from asyncio import mixins

    return mixins._LoopBoundMixin, "_get_loop"


def assertion_hook(config: pytest.Config) -> object:
    """Return pytest's import finder, which rewrites asserts."""
    return config.pluginmanager.rewrite_hook


def warning_filters(config: pytest.Config) -> list[str]:
    """Return the warning filters of Python and pytest as text. This works before `config.option` is filled."""
    return [*sys.warnoptions, *config.getini("filterwarnings"), *(config.known_args_namespace.pythonwarnings or ())]


def mock_entry_points(mock: Any) -> list[tuple[type, str]]:
    """Return the methods that every patch of this `mock` module goes through before it changes anything."""
    return [(mock._patch, "__enter__"), (mock._patch_dict, "_patch_dict")]


def signal_implementation() -> Any:
    """Return the module whose `signal` is called by `signal.signal`, under whatever name that was imported."""
    return sys.modules["_signal"]


def context_of_callback(error: BaseException) -> contextvars.Context | None:
    """Return the context of the task or callback that threw this out of an asyncio loop."""
    owners = (frame.f_locals.get("self") for frame, _ in walk_tb(error.__traceback__))
    handles: list[Any] = [owner for owner in owners if isinstance(owner, sys.modules["asyncio"].Handle)]
    return handles[0]._context if handles else None


def run_exit_handlers() -> None:
    """Do what Python does as it exits: wait for threads, then call what `atexit` was given."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()


def marker_expression(text: str) -> Callable[[list[pytest.Mark]], bool]:
    """Return a function that tells whether a test's marks match this expression, as for -m."""
    from _pytest.mark.expression import Expression

    try:
        expression = Expression.compile(text)
    except Exception as error:  # Its class differs from version to version.
        raise UsageError(f"--potato-evals {text!r}: {error}. Example: --potato-evals='langsmith or llm'") from None

    def matches(marks: list[pytest.Mark]) -> bool:
        def has_mark(name: str, /, **arguments: object) -> bool:
            return any(mark.name == name and arguments.items() <= mark.kwargs.items() for mark in marks)

        return expression.evaluate(has_mark)

    return matches


def hear_comparisons_between_tests(config: pytest.Config, hear: Callable[[str, object, object], None]) -> None:
    """Have `hear` called with the operator and both sides of an assert that fails between two tests' protocols.

    pytest calls `pytest_assertrepr_compare` only inside a protocol, and a case on a thread may fail at any time.
    """
    from _pytest.assertion import util

    before = vars(util).get("_reprcompare")
    util._reprcompare = hear
    config.add_cleanup(lambda: setattr(util, "_reprcompare", before))
