"""The pytest plugin. Every pytest run loads this module, so it imports the rest only as that is needed."""

import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

from potato_xdist.plugin import markers, options, potato_compat
from potato_xdist.plugin.channel import CHANNEL, Channel, LocalChannel, WorkerChannel
from potato_xdist.plugin.controller import startup
from potato_xdist.plugin.controller.launch import Launch
from potato_xdist.plugin.controller.plugin import ControllerPlugin
from potato_xdist.plugin.worker.plugin import WorkerPlugin

# Quoted, or typing's cache would keep our module, and through its loader every report, alive into Python's shutdown.
_WORKER: "pytest.StashKey[WorkerPlugin]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.declare(parser, already_declared=potato_compat.take_over(pluginmanager))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, Any, Any]:
    startup.note_environment(early_config)
    # A worker can't yet be told from a run that is nested in one, so both wait for pytest_configure.
    if "PYTEST_XDIST_WORKER" in os.environ:
        return (yield)
    launch = _begin(early_config, is_early=True)
    try:
        return (yield)
    except BaseException as error:
        is_refused = isinstance(error, SystemExit) and launch.refuses(error.code, "sys.exit()")
        launch.release()
        if is_refused:
            raise SystemExit(pytest.ExitCode.TESTS_FAILED) from None
        raise


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, Any, Any]:
    startup.note_options(config)
    launch = Launch.of(config)
    try:
        status = yield
        return pytest.ExitCode.TESTS_FAILED if launch.refuses(status, "pytest.exit() or a plugin") else status
    except SystemExit as stop:
        if launch.refuses(stop.code, "sys.exit()"):
            return pytest.ExitCode.TESTS_FAILED
        raise
    finally:
        launch.release()


def _begin(config: pytest.Config, is_early: bool) -> Launch:
    launch = Launch.of(config)
    if settings := options.peek(config, is_early):
        launch.begin(settings)
    return launch


def pytest_configure(config: pytest.Config) -> None:
    config.add_cleanup(potato_compat.stand_down)
    config.addinivalue_line("markers", markers.HELP)
    # A nested run inherits a worker's environment, but not its `workerinput`.
    if workerinput := getattr(config, "workerinput", None):
        if CHANNEL not in workerinput:  # the controller runs without us
            config.pluginmanager.unregister(sys.modules[__name__])
            return
        channel: Channel = WorkerChannel(workerinput)
    else:
        launch = _begin(config, is_early=False)
        controller = ControllerPlugin(config, options.load(config, launch.removed_reports), launch)
        config.pluginmanager.register(controller, "potato_xdist.controller")
        channel = LocalChannel(controller.settings, controller.answer)
    config.stash[_WORKER] = worker = WorkerPlugin(config, channel)
    config.pluginmanager.register(worker, "potato_xdist.worker")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
    done = yield
    markers.add_cases(metafunc)
    markers.add_trials(metafunc, metafunc.config.stash[_WORKER].settings.repeat)
    return done


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # This is after -k and -m, but before a splitting plugin, which registers later and so runs later still.
    config.stash[_WORKER].before_splitting = list(items)
