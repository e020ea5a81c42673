"""This package is the pytest plugin. This module has its first hooks, which register the controller and the worker.

Every pytest run loads this module, so it imports the rest only as that is needed.

PYTEST_DONT_REWRITE, or a second run in the same process would warn that this is already imported.
"""

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from potato_xdist import plain_imports
from potato_xdist.config.settings import Settings
from potato_xdist.plugin import options, parallel, startup
from potato_xdist.plugin.channel import CHANNEL, Channel, LocalChannel, WorkerChannel
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import potato_compat
from potato_xdist.plugin.controller.exit_guard import ExitGuard
from potato_xdist.plugin.controller.plugin import ControllerPlugin
from potato_xdist.plugin.parallel import forking
from potato_xdist.plugin.worker.plugin import WorkerPlugin
from potato_xdist.util.runtime import without_cycle_collection

# These types are quoted. Otherwise typing's cache would keep our module, and through its loader every report, alive
# into Python's shutdown.
_WORKER: "pytest.StashKey[WorkerPlugin]" = pytest.StashKey()
_FORK: "pytest.StashKey[forking.ForkedWorker]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    plain_imports.begin()  # A forked worker, or a second run in this process, has put pytest's finder first again.
    options.declare(parser, already_declared=potato_compat.take_over(pluginmanager))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, Any]:
    fork = forking.this_fork
    if fork:
        forking.this_fork = None  # A run that is nested in a test is not this worker.
        early_config.stash[_FORK] = fork
        fork.begin(early_config)
    settings = options.peek(early_config, is_early=True)
    # A worker can't yet be told from a run that is nested in one, so both wait for pytest_configure.
    if "PYTEST_XDIST_WORKER" in os.environ:
        startup.note_start(early_config, settings)
        if settings and settings.concurrency:  # The pool needs to know whether a worker writes files as it starts.
            startup.watcher(early_config, settings)
        return (yield)
    parallel.fork_template(early_config, settings)
    startup.note_start(early_config, settings)
    if settings and settings.wants_a_run:
        _watch_from_the_start(early_config, settings)
    exit_guard = ExitGuard.of(early_config).begin(settings)
    try:
        return (yield)
    except BaseException as error:
        is_refused = isinstance(error, SystemExit) and exit_guard.refuses(error.code, "sys.exit()")
        exit_guard.release()
        if is_refused:
            raise SystemExit(pytest.ExitCode.TESTS_FAILED) from None
        raise


def _watch_from_the_start(config: pytest.Config, settings: Settings) -> None:
    """Begin to watch files, and look at the workspace before any conftest.py can change it."""
    startup.watcher(config, settings)
    if settings.resume or settings.shard:
        from potato_xdist.plugin.controller.resume import JobEnds

        JobEnds.of(config, settings)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    startup.note_options(config)
    settings = options.peek(config, is_early=False)
    startup.note_start(config, settings)
    if not hasattr(config, "workerinput"):
        parallel.turn_on_xdist(config, settings)
    else:  # The controller has cleared the cache, and a worker that starts late would delete the run's shards.
        config.option.cacheclear = False
    exit_guard = ExitGuard.of(config)
    try:
        status = yield
        if exit_guard.refuses(status, "pytest.exit() or a plugin"):
            return pytest.ExitCode.TESTS_FAILED
        exit_guard.has_returned_zero = status == pytest.ExitCode.OK
        return status
    except SystemExit as stop:
        if exit_guard.refuses(stop.code, "sys.exit()"):
            return pytest.ExitCode.TESTS_FAILED
        raise
    except KeyboardInterrupt:  # It came as pytest cleaned up, when pytest doesn't catch one itself.
        if not exit_guard.is_guarded:
            raise
        return pytest.ExitCode.INTERRUPTED
    finally:
        exit_guard.release()


def pytest_configure(config: pytest.Config) -> None:
    config.add_cleanup(plain_imports.end)
    config.add_cleanup(potato_compat.stand_down)
    config.addinivalue_line("markers", markers.HELP)
    unchecked_settings = options.peek(config, is_early=False)
    startup.note_start(config, unchecked_settings)
    # A nested run inherits a worker's environment, but not its `workerinput`.
    workerinput = getattr(config, "workerinput", None)
    if workerinput:
        if CHANNEL not in workerinput:  # The controller runs without us.
            config.pluginmanager.unregister(sys.modules[__name__])
            return
        channel: Channel = WorkerChannel(workerinput)
    else:
        controller = _register_controller(config, unchecked_settings)
        channel = LocalChannel(controller.settings, controller.answer)
    # The controller has a worker's plugin too, as it runs the tests itself unless xdist does.
    worker = WorkerPlugin(config, channel, config.stash.get(_FORK, None))
    config.stash[_WORKER] = worker
    config.pluginmanager.register(worker, "potato_xdist.worker")


def _register_controller(config: pytest.Config, unchecked_settings: Settings | None) -> ControllerPlugin:
    exit_guard = ExitGuard.of(config).begin(unchecked_settings)
    try:
        settings = options.load(config, exit_guard.removed_reports)
    except pytest.UsageError:
        exit_guard.is_wanted = True  # The bad value may be our only setting.
        raise
    controller = ControllerPlugin(config, settings, exit_guard)
    config.pluginmanager.register(controller, "potato_xdist.controller")
    return controller


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(obj: object) -> Generator[None, Any, Any]:
    __tracebackhide__ = True
    if not markers.is_an_eval_function(obj):
        return (yield)
    with without_cycle_collection():  # It would search the growing list of the function's cases again and again.
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
    result = yield
    markers.add_cases(metafunc)
    worker = metafunc.config.stash[_WORKER]
    markers.add_trials(metafunc, worker.settings.repeat, worker.adoption.picks if worker.adoption else None)
    return result


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # This is after -k and -m, but before a splitting plugin, which registers later and so runs later still.
    config.stash[_WORKER].before_splitting = list(items)
