"""This module notices eval cases in each process that collects tests, and only then starts the rest of the plugin.

Every pytest run loads this module, so most of its imports are late.
"""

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
    from potato_xdist.plugin.messages import JobDetails, Plan
    from potato_xdist.plugin.parallel.threads import Threads
    from potato_xdist.plugin.worker.calls import CallsPlugin
    from potato_xdist.plugin.worker.recorder import Recorder
    from potato_xdist.provenance.watcher import InputWatcher


class WorkerPlugin:
    """A `WorkerPlugin` has the hooks of a process that collects and runs tests, and the `potato_eval` fixture."""

    def __init__(self, config: pytest.Config, channel: Channel, fork: ForkedWorker | None) -> None:
        self.config = config
        self.settings = channel.settings
        self.before_splitting: list[pytest.Item] = []  # the tests after -k and -m, before a plugin splits them
        self.recorder: Recorder | None = None
        self.adoption = markers.Adoption(self.settings.evals) if self.settings.evals else None
        self._channel = channel
        self._fork = fork
        self._threads: Threads | None = None
        self._skipped_modules: list[str] = []
        self._has_collected_all = True  # No module has failed to load, or was skipped.
        self._deselected: list[pytest.Item] = []
        if config.getoption("lf", False):
            with plain_imports.for_a_moment():
                from potato_xdist.plugin.collection import LastFailedWatcher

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
        if report.skipped:  # xdist tells the controller of only one of the modules that a shared helper skips.
            self._skipped_modules.append(escape_surrogates(report.nodeid))

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        self._deselected += items

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, Any, Any]:
        if self.config.getoption("keyword"):
            markers.add_keywords(items)
        result = yield  # After this, every other plugin has had its say.
        if self.adoption:
            self.adoption.adopt([*items, *self._deselected])
        if not self.recorder:
            if self.settings.wants_a_run or markers.has_evals(items):
                plain_imports.begin_if_ended()
                self._start(session, items)
            else:
                startup.stop_watching(self.config)
        if self.settings.wants_cases and items:  # A refusal leaves no items, and has said why.
            self._hint_if_none_is_a_case(self.before_splitting or items)
        return result

    def _hint_if_none_is_a_case(self, items: list[pytest.Item]) -> None:
        if not markers.has_evals(items):
            from potato_xdist.plugin.messages import Hint

            self._channel.tell(Hint(markers.no_cases_hint(items, self.settings.evals)))

    @pytest.fixture
    def potato_eval(self) -> "EvalCase":
        """Log this eval case's inputs, outputs and scores."""
        case = self.recorder.running_case() if self.recorder else None
        if not case:
            pytest.fail(
                "potato_eval was requested while the test ran, too late to count it as an eval case. "
                "Add @pytest.mark.potato_eval to the test, or take the fixture as an argument.",
                pytrace=False,
            )
        return case

    @without_cycle_collection()
    def _start(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        """Join the job, leave only its tests in `items`, and begin to record them."""
        from potato_xdist.plugin.messages import Refusal
        from potato_xdist.plugin.worker.recorder import Recorder

        channel = self._channel
        try:
            if self.adoption and self._has_collected_all:
                markers.refuse_if_it_picks_nothing(self.config, self.settings, [*items, *self._deselected])
            selection, details = self._join_job(items)
        except PotatoError as error:
            channel.tell(Refusal(str(error)))
            items.clear()
            if isinstance(channel, LocalChannel):  # For a worker, the controller raises it.
                raise pytest.UsageError(escape_lines_for_terminal(str(error))) from None
            return
        selection.apply(items, kept=set(details.kept))
        if details.watches_calls and not self._calls:
            self._calls = self._watch_calls()
        self.recorder = Recorder(session, selection, details, channel, self._calls)
        self._register_plugins(session, items, selection, details, self.recorder)

    def _register_plugins(
        self,
        session: pytest.Session,
        items: list[pytest.Item],
        selection: "Selection",
        details: "JobDetails",
        recorder: "Recorder",
    ) -> None:
        """Register the recorder, and the other plugins that this run needs."""
        from potato_xdist.plugin.parallel.loop import WorkLoop

        channel = self._channel
        register = self.config.pluginmanager.register
        register(recorder, "potato_xdist.recorder")
        if self.adoption:
            from potato_xdist.plugin.adapters import Adapters

            adapters = Adapters(self.config, recorder.open_attempt, recorder.stop_for)
            register(adapters, "potato_xdist.adapters")
        loop = None
        if details.is_scheduled and isinstance(channel, WorkerChannel):
            loop = WorkLoop(session, channel)
            register(loop, "potato_xdist.loop")
        if self._threads:
            self._threads.start(session, items, recorder, channel, loop)
        if selection.sampling:
            from potato_xdist.plugin.worker.sampling import SamplingPlugin

            sampling = SamplingPlugin(session, channel, self._threads.stop_starting if self._threads else lambda: ())
            recorder.on_end = sampling.attempt_ended
            register(sampling, "potato_xdist.sampling")

    def _join_job(self, items: list[pytest.Item]) -> tuple["Selection", "JobDetails"]:
        """Pick the job's tests. The first process to do so describes them to the controller, which starts the job."""
        from potato_xdist.plugin.collection.selection import Selection
        from potato_xdist.plugin.messages import Collected, JobDetails, Selected, SelectionInputs

        differing_variables = self._fork.differing_variables() if self._fork else []
        inputs = self._channel.ask(Collected(differing_variables), SelectionInputs)
        selection = Selection(
            self.config, self.settings, items, self.before_splitting, inputs.timings, inputs.wanted, inputs.accepted
        )
        if inputs.seed:
            from potato_xdist.plugin.collection.ordering import shuffle

            shuffle(selection, inputs.seed)
        watcher = startup.watcher(self.config, self.settings)
        watcher.variables = inputs.variables
        watcher.add_loaded_modules()
        plan = self._make_plan(selection, watcher) if inputs.wants_plan else None
        if self.settings.threads:
            from potato_xdist.plugin.parallel.threads import Threads

            self._threads = Threads(selection)
        if plan:
            self._add_scheduling_hints(plan, selection)
        return selection, self._channel.ask(Selected(plan), JobDetails)

    def _make_plan(self, selection: "Selection", watcher: "InputWatcher") -> "Plan":
        """Return the description of the tests, with the files and variables that their collection used."""
        plan = selection.plan(self._deselected)
        plan.skipped_modules = self._skipped_modules
        watcher.add_files_named_by({item.path for item in selection.whole})
        if startup.has_missed_lookups(self.config):
            watcher.count_every_variable()
        plan.seen = watcher.take() or plan.seen
        return plan

    def _add_scheduling_hints(self, plan: "Plan", selection: "Selection") -> None:
        from potato_xdist.plugin.parallel.units import scheduling_hints

        hints = scheduling_hints(selection, self._threads.batches if self._threads else {})
        plan.hints = {selection.names[item]: hint for item, hint in hints.items()}
        if self._threads:
            self._threads.explain_obstacles(plan)
