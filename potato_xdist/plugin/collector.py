"""In each process that collects tests: notices eval cases, and only then starts the rest of the plugin."""

import json
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.cycles import without_cycle_collection
from potato_xdist.errors import PotatoError
from potato_xdist.plugin import markers
from potato_xdist.plugin.link import Link, LocalLink
from potato_xdist.plugin.options import is_dry

if TYPE_CHECKING:
    from potato_xdist.case import EvalCase
    from potato_xdist.plugin.recorder import Recorder


class Collector:
    def __init__(self, config: pytest.Config, link: Link) -> None:
        self.config = config
        self.settings = link.settings
        self.before_splitting: list[pytest.Item] = []
        self.recorder: Recorder | None = None
        self._link = link

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, Any, Any]:
        done = yield  # every other plugin has now had its say
        if not self.recorder and (self.settings.wants_a_run or markers.has_evals(items)):
            self._start(session, items)
        return done

    @pytest.fixture
    def potato_eval(self) -> "EvalCase":
        """Logs this eval case's inputs, outputs and scores."""
        handle = self.recorder and self.recorder.running_case()
        if not handle:
            pytest.fail(
                "potato_eval was requested while the test ran, too late to count it as an eval case. "
                "Add @pytest.mark.potato_eval to the test, or take the fixture as an argument.",
                pytrace=False,
            )
        return handle

    @without_cycle_collection()
    def _start(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        from potato_xdist.plugin.lanes import Lanes
        from potato_xdist.plugin.recorder import Recorder
        from potato_xdist.plugin.selection import Selection

        link = self._link
        try:
            timings = json.loads(link.ask("timings", None))
            selection = Selection(self.config, self.settings, items, self.before_splitting, timings)
            lanes = Lanes(selection)
            plan = {} if is_dry(self.config) else selection.plan() | lanes.plan()
        except PotatoError as error:
            plan = {"error": str(error)}
        ticket = json.loads(link.ask("admit", json.dumps(plan)))
        if "error" in ticket:
            items.clear()
            if isinstance(link, LocalLink):  # for a worker, the controller does this
                raise pytest.UsageError(ticket["error"])
            return
        selection.apply(items, kept=set(ticket["kept"]))
        self.recorder = Recorder(session, selection, ticket, link)
        self.config.pluginmanager.register(self.recorder, "potato_xdist.recorder")
        if lanes.batches.keys:
            from potato_xdist.plugin.overlap.runner import Runner

            if isinstance(link, LocalLink):
                lanes.longest_first(items)
            runner = Runner(session, items, lanes.batches.keys, self.recorder, link)
            self.config.pluginmanager.register(runner, "potato_xdist.overlap")
