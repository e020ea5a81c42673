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
from potato_xdist.text import utf8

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
        self._skipped_modules: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:  # noted here, as xdist passes on only one of the modules that a shared helper skips
            self._skipped_modules.append(utf8(report.nodeid))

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
        from potato_xdist.plugin.messages import Plan, Refusal, pack, unpack_ticket
        from potato_xdist.plugin.recorder import Recorder
        from potato_xdist.plugin.selection import Selection
        from potato_xdist.provenance.writes import WriteLog

        link = self._link
        plan: Plan | Refusal | None = None
        try:
            timings = json.loads(link.ask("timings", None))
            selection = Selection(self.config, self.settings, items, self.before_splitting, timings)
            lanes = Lanes(selection)
            if not is_dry(self.config):
                plan = selection.plan()
                plan.skipped_modules = self._skipped_modules
                lanes.add_to(plan)
        except PotatoError as error:
            plan = Refusal(str(error))
        ticket = unpack_ticket(link.ask("admit", pack(plan)))
        if isinstance(ticket, Refusal):
            items.clear()
            if isinstance(link, LocalLink):  # for a worker, the controller does this
                raise pytest.UsageError(ticket.reason)
            return
        if ticket.write_log and not isinstance(link, LocalLink):  # the controller's job keeps its own
            self.config.add_cleanup(WriteLog(ticket.write_log).watch(self.config.rootpath, self.settings.store))
        selection.apply(items, kept=set(ticket.kept))
        self.recorder = Recorder(session, selection, ticket, link)
        self.config.pluginmanager.register(self.recorder, "potato_xdist.recorder")
        if lanes.batches.keys:
            from potato_xdist.plugin.overlap.runner import Runner

            if isinstance(link, LocalLink):
                lanes.longest_first(items)
            runner = Runner(session, items, lanes.batches.keys, self.recorder, link)
            self.config.pluginmanager.register(runner, "potato_xdist.overlap")
