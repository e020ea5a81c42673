"""The pytest plugin. Every pytest run loads this module, so it imports the rest only as that is needed."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from potato_xdist.plugin import markers, options, potato
from potato_xdist.plugin.collector import Collector
from potato_xdist.plugin.controller import Controller
from potato_xdist.plugin.link import CHANNEL, Link, LocalLink, WorkerLink

# Quoted, or typing's cache would keep our module, and through its loader every report, alive into Python's shutdown.
_COLLECTOR: "pytest.StashKey[Collector]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.declare(parser, already_declared=potato.take_over(pluginmanager))


def pytest_configure(config: pytest.Config) -> None:
    config.add_cleanup(potato.stand_down)
    config.addinivalue_line("markers", markers.HELP)
    # A nested run inherits a worker's environment, but not its `workerinput`.
    if workerinput := getattr(config, "workerinput", None):
        if CHANNEL not in workerinput:  # the controller runs without us
            config.pluginmanager.unregister(sys.modules[__name__])
            return
        link: Link = WorkerLink(workerinput)
    else:
        controller = Controller(config, options.load(config))
        config.pluginmanager.register(controller, "potato_xdist.controller")
        link = LocalLink(controller.settings, controller.answer)
    config.stash[_COLLECTOR] = collector = Collector(config, link)
    config.pluginmanager.register(collector, "potato_xdist.collector")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_generate_tests(metafunc: pytest.Metafunc) -> Generator[None, Any, Any]:
    done = yield
    markers.add_cases(metafunc)
    markers.add_trials(metafunc, metafunc.config.stash[_COLLECTOR].settings.repeat)
    return done


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    # This is after -k and -m, but before a splitting plugin, which registers later and so runs later still.
    config.stash[_COLLECTOR].before_splitting = list(items)
