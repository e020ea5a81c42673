"""The pytest plugin. Every pytest run loads this module, so it imports the rest only as that is needed."""

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.plugin import markers, options, potato
from potato_xdist.plugin.collector import Collector
from potato_xdist.plugin.controller import Controller
from potato_xdist.plugin.link import Link, LocalLink, WorkerLink

if TYPE_CHECKING:
    from potato_xdist.case import EvalCase

_COLLECTOR = pytest.StashKey[Collector]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    options.declare(parser, already_declared=potato.take_over(pluginmanager))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", markers.HELP)
    # A nested run inherits a worker's environment, but not its `workerinput`.
    if workerinput := getattr(config, "workerinput", None):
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


@pytest.fixture
def potato_eval(request: pytest.FixtureRequest) -> "EvalCase":
    """Logs this eval case's inputs, outputs and scores."""
    recorder = request.config.stash[_COLLECTOR].recorder
    handle = recorder and recorder.handle(request.node)
    if not handle:
        pytest.fail(
            "potato_eval was requested while the test ran, too late to count it as an eval case. "
            "Add @pytest.mark.potato_eval to the test, or take the fixture as an argument.",
            pytrace=False,
        )
    return handle
