"""In each process that collects tests: notices eval cases, and only then starts the rest of the plugin."""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.errors import PotatoError
from potato_xdist.plugin.channel import Channel, LocalChannel, WorkerChannel
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.invocation import startup
from potato_xdist.util.gc_pause import without_cycle_collection
from potato_xdist.util.text import escape_lines_for_terminal, escape_surrogates

if TYPE_CHECKING:
    from potato_xdist.api.case import EvalCase
    from potato_xdist.plugin.messages import JobDetails
    from potato_xdist.plugin.parallel.forking.child import Fork
    from potato_xdist.plugin.parallel.hints import SchedulingHints
    from potato_xdist.plugin.worker.calls import CallsPlugin
    from potato_xdist.plugin.worker.recorder import Recorder


class WorkerPlugin:
    def __init__(self, config: pytest.Config, channel: Channel, fork: "Fork | None") -> None:
        self.config = config
        self.settings = channel.settings
        self.before_splitting: list[pytest.Item] = []
        self.recorder: Recorder | None = None
        self._channel = channel
        self._fork = fork
        self._skipped_modules: list[str] = []
        self._deselected: list[pytest.Item] = []
        if self.settings.wants_a_run:
            startup.watcher(config, self.settings)
        self._calls = self._watch_calls() if self.settings.calls else None
        if isinstance(channel, WorkerChannel) and self.settings.concurrency:
            from potato_xdist.plugin.parallel import debugging

            debugging.keep_as_in_a_serial_run(config)

    def _watch_calls(self) -> "CallsPlugin":
        from potato_xdist.plugin.worker.calls import CallsPlugin

        return CallsPlugin(self.config, self._channel)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:  # noted here, as xdist passes on only one of the modules that a shared helper skips
            self._skipped_modules.append(escape_surrogates(report.nodeid))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, Any, Any]:
        if self.config.getoption("keyword"):
            markers.add_tags_as_keywords(items)
        done = yield  # every other plugin has now had its say
        if not self.recorder and (self.settings.wants_a_run or markers.has_evals(items)):
            self._start(session, items)
        elif not self.recorder:
            startup.stop_watching(self.config)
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
        from potato_xdist.plugin.messages import Refusal
        from potato_xdist.plugin.parallel.loop import WorkLoop
        from potato_xdist.plugin.worker.recorder import Recorder

        channel = self._channel
        try:
            hints, details = self._join(items)
        except PotatoError as error:
            channel.tell(Refusal(str(error)))
            items.clear()
            if isinstance(channel, LocalChannel):  # for a worker, the controller does this
                raise pytest.UsageError(escape_lines_for_terminal(str(error))) from None
            return
        hints.selection.apply(items, kept=set(details.kept))
        calls = self._calls or (self._watch_calls() if details.watches_calls else None)
        self.recorder = Recorder(session, hints.selection, details, channel, calls)
        self.config.pluginmanager.register(self.recorder, "potato_xdist.recorder")
        loop = runner = None
        if details.is_scheduled and isinstance(channel, WorkerChannel):
            self.config.pluginmanager.register(loop := WorkLoop(session, channel), "potato_xdist.loop")
        if self.settings.threads and hints.by_item and hints.batch_keys:
            from potato_xdist.plugin.parallel.threads.runner import Runner

            if not loop:
                hints.longest_first(items)
            runner = Runner(session, items, hints.batch_keys, self.recorder, channel, loop)
            self.config.pluginmanager.register(runner, "potato_xdist.threads")
        if hints.selection.sampling:
            from potato_xdist.plugin.worker.sampling import SamplingPlugin

            sampling = SamplingPlugin(session, channel, runner.stop_starting if runner else tuple)
            self.recorder.on_end = sampling.attempt_ended
            self.config.pluginmanager.register(sampling, "potato_xdist.sampling")

    def _join(self, items: list[pytest.Item]) -> tuple["SchedulingHints", "JobDetails"]:
        from potato_xdist.plugin.collection.selection import Selection
        from potato_xdist.plugin.messages import Collected, JobDetails, Selected, SelectionInputs
        from potato_xdist.plugin.parallel.hints import SchedulingHints

        inputs = self._channel.ask(Collected(self._fork.differing_variables() if self._fork else []), SelectionInputs)
        selection = Selection(self.config, self.settings, items, self.before_splitting, inputs.timings, inputs.wanted)
        if inputs.seed:
            from potato_xdist.plugin.worker.sampling import shuffle

            shuffle(selection, inputs.seed)
        hints, plan = SchedulingHints(selection), None
        watcher = startup.watcher(self.config, self.settings)
        watcher.variables = inputs.variables
        watcher.add_loaded_modules()
        if inputs.wants_plan:
            plan = selection.plan(self._deselected)
            plan.skipped_modules = self._skipped_modules
            watcher.add_files_named_by({item.path for item in selection.whole})
            plan.seen = watcher.take() or plan.seen
            hints.add_to(plan)
        return hints, self._channel.ask(Selected(plan), JobDetails)
