"""In each process that collects tests: notices eval cases, and only then starts the rest of the plugin."""

import json
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.errors import PotatoError
from potato_xdist.gc_pause import without_cycle_collection
from potato_xdist.plugin import markers
from potato_xdist.plugin.channel import Channel, LocalChannel
from potato_xdist.plugin.options import is_dry
from potato_xdist.text import escape_surrogates

if TYPE_CHECKING:
    from potato_xdist.case import EvalCase
    from potato_xdist.plugin.worker.recorder import Recorder


class WorkerPlugin:
    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        self.config = config
        self.settings = channel.settings
        self.before_splitting: list[pytest.Item] = []
        self.recorder: Recorder | None = None
        self._channel = channel
        self._skipped_modules: list[str] = []

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:  # noted here, as xdist passes on only one of the modules that a shared helper skips
            self._skipped_modules.append(escape_surrogates(report.nodeid))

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
        from potato_xdist.plugin.messages import Plan, Refusal, pack, unpack_ticket
        from potato_xdist.plugin.worker.hints import SchedulingHints
        from potato_xdist.plugin.worker.recorder import Recorder
        from potato_xdist.plugin.worker.selection import Selection
        from potato_xdist.provenance.writes import WriteLog

        channel = self._channel
        plan: Plan | Refusal | None = None
        try:
            timings = json.loads(channel.ask("timings", None))
            selection = Selection(self.config, self.settings, items, self.before_splitting, timings)
            hints = SchedulingHints(selection)
            if not is_dry(self.config):
                plan = selection.plan()
                plan.skipped_modules = self._skipped_modules
                hints.add_to(plan)
        except PotatoError as error:
            plan = Refusal(str(error))
        ticket = unpack_ticket(channel.ask("admit", pack(plan)))
        if isinstance(ticket, Refusal):
            items.clear()
            if isinstance(channel, LocalChannel):  # for a worker, the controller does this
                raise pytest.UsageError(ticket.reason)
            return
        if ticket.write_log and not isinstance(channel, LocalChannel):  # the controller's job keeps its own
            self.config.add_cleanup(WriteLog(ticket.write_log).watch(self.config.rootpath, self.settings.store))
        selection.apply(items, kept=set(ticket.kept))
        self.recorder = Recorder(session, selection, ticket, channel)
        self.config.pluginmanager.register(self.recorder, "potato_xdist.recorder")
        if hints.batches.keys:
            from potato_xdist.plugin.threads.runner import Runner

            if isinstance(channel, LocalChannel):
                hints.longest_first(items)
            runner = Runner(session, items, hints.batches.keys, self.recorder, channel)
            self.config.pluginmanager.register(runner, "potato_xdist.overlap")
