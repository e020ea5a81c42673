"""In each process that collects tests: notices eval cases, and only then starts the rest of the plugin."""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist import plain_imports
from potato_xdist.errors import PotatoError
from potato_xdist.plugin import startup
from potato_xdist.plugin.channel import Channel, LocalChannel, WorkerChannel
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.parallel.forking import ForkedWorker
from potato_xdist.util.runtime import without_cycle_collection
from potato_xdist.util.text import escape_lines_for_terminal, escape_surrogates

if TYPE_CHECKING:
    from potato_xdist.api.case import EvalCase
    from potato_xdist.plugin.collection.selection import Selection
    from potato_xdist.plugin.messages import JobDetails
    from potato_xdist.plugin.parallel.threads import Threads
    from potato_xdist.plugin.worker.calls import CallsPlugin
    from potato_xdist.plugin.worker.recorder import Recorder


class WorkerPlugin:
    def __init__(self, config: pytest.Config, channel: Channel, fork: ForkedWorker | None) -> None:
        self.config = config
        self.settings = channel.settings
        self.before_splitting: list[pytest.Item] = []
        self.recorder: Recorder | None = None
        self.adoption = markers.Adoption(self.settings.evals) if self.settings.evals else None
        self._channel = channel
        self._fork = fork
        self._threads: Threads | None = None
        self._skipped_modules: list[str] = []
        self._has_collected_all = True
        self._deselected: list[pytest.Item] = []
        if config.getoption("lf", False):
            with plain_imports.for_a_moment():
                from potato_xdist.plugin.collection.selection import LastFailedWatcher

            config.pluginmanager.register(LastFailedWatcher(config, self._deselected.extend), "potato_xdist.lf")
        if self.settings.wants_a_run:
            startup.watcher(config, self.settings)
        self._calls = self._watch_calls() if self.settings.calls else None
        if isinstance(channel, WorkerChannel) and self.settings.concurrency:
            from potato_xdist.plugin import parallel

            parallel.keep_as_in_a_serial_run(config)

    def _watch_calls(self) -> "CallsPlugin":
        from potato_xdist.plugin.worker.calls import CallsPlugin

        return CallsPlugin(self.config, self._channel)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._has_collected_all &= report.passed
        if report.skipped:  # noted here, as xdist passes on only one of the modules that a shared helper skips
            self._skipped_modules.append(escape_surrogates(report.nodeid))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, Any, Any]:
        if self.config.getoption("keyword"):
            markers.add_keywords(items)
        done = yield  # every other plugin has now had its say
        if self.adoption:
            self.adoption.adopt([*items, *self._deselected])
        if not self.recorder and (self.settings.wants_a_run or markers.has_evals(items)):
            plain_imports.begin_if_ended()
            self._start(session, items)
        elif not self.recorder:
            startup.stop_watching(self.config)
        if self.settings.wants_cases and items:  # a refusal leaves none, and has said why
            self._hint_if_none_is_a_case(self.before_splitting or items)
        return done

    def _hint_if_none_is_a_case(self, items: list[pytest.Item]) -> None:
        if not markers.has_evals(items):
            from potato_xdist.plugin.messages import Hint

            self._channel.tell(Hint(markers.hint(items, self.settings.evals)))

    @pytest.fixture
    def potato_eval(self) -> "EvalCase":
        """Logs this eval case's inputs, outputs and scores."""
        handle = self.recorder.running_case() if self.recorder else None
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

        channel, register = self._channel, self.config.pluginmanager.register
        try:
            if self.adoption and self._has_collected_all:
                markers.refuse_if_it_picks_nothing(self.config, self.settings, [*items, *self._deselected])
            selection, details = self._join_job(items)
        except PotatoError as error:
            channel.tell(Refusal(str(error)))
            items.clear()
            if isinstance(channel, LocalChannel):  # for a worker, the controller does this
                raise pytest.UsageError(escape_lines_for_terminal(str(error))) from None
            return
        selection.apply(items, kept=set(details.kept))
        if details.watches_calls and not self._calls:
            self._calls = self._watch_calls()
        self.recorder = Recorder(session, selection, details, channel, self._calls)
        register(self.recorder, "potato_xdist.recorder")
        if self.adoption:
            from potato_xdist.plugin.adapters import Adapters

            adapters = Adapters(self.config, self.recorder.open_attempt, self.recorder.stop_for)
            register(adapters, "potato_xdist.adapters")
        loop = None
        if details.is_scheduled and isinstance(channel, WorkerChannel):
            loop = WorkLoop(session, channel)
            register(loop, "potato_xdist.loop")
        if self._threads:
            self._threads.start(session, items, self.recorder, channel, loop)
        if selection.sampling:
            from potato_xdist.plugin.worker.sampling import SamplingPlugin

            sampling = SamplingPlugin(session, channel, self._threads.stop_starting if self._threads else lambda: ())
            self.recorder.on_end = sampling.attempt_ended
            register(sampling, "potato_xdist.sampling")

    def _join_job(self, items: list[pytest.Item]) -> tuple["Selection", "JobDetails"]:
        """Picks the job's tests. The first process to do so describes them to the controller, which starts the job."""
        from potato_xdist.plugin.collection.selection import Selection
        from potato_xdist.plugin.messages import Collected, JobDetails, Selected, SelectionInputs
        from potato_xdist.plugin.parallel.units import scheduling_hints

        inputs = self._channel.ask(Collected(self._fork.differing_variables() if self._fork else []), SelectionInputs)
        selection = Selection(
            self.config, self.settings, items, self.before_splitting, inputs.timings, inputs.wanted, inputs.accepted
        )
        if inputs.seed:
            from potato_xdist.plugin.collection.ordering import shuffle

            shuffle(selection, inputs.seed)
        watcher = startup.watcher(self.config, self.settings)
        watcher.variables = inputs.variables
        watcher.add_loaded_modules()
        plan = None
        if inputs.wants_plan:
            plan = selection.plan(self._deselected)
            plan.skipped_modules = self._skipped_modules
            watcher.add_files_named_by({item.path for item in selection.whole})
            if startup.has_missed_lookups(self.config):
                watcher.count_every_variable()
            plan.seen = watcher.take() or plan.seen
        if self.settings.threads:
            from potato_xdist.plugin.parallel.threads import Threads

            self._threads = Threads(selection)
        if plan:
            hints = scheduling_hints(selection, self._threads.batches if self._threads else {})
            plan.hints = {selection.names[item]: hint for item, hint in hints.items()}
            if self._threads:
                self._threads.explain_obstacles(plan)
        return selection, self._channel.ask(Selected(plan), JobDetails)
