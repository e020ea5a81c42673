"""In the process that the user started: starts a job if there is any work for us, and ends it."""

import json
import sys
import threading
import traceback
from collections.abc import Generator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.errors import PotatoError
from potato_xdist.plugin import pytest_compat
from potato_xdist.plugin.channel import ControllerChannel, LocalChannel, Peer
from potato_xdist.plugin.controller import timings
from potato_xdist.plugin.controller.launch import Launch
from potato_xdist.plugin.options import is_dry
from potato_xdist.settings import Settings
from potato_xdist.text import escape_lines_for_terminal

if TYPE_CHECKING:
    from potato_xdist.plugin.controller.job import Job
    from potato_xdist.plugin.controller.monitor import Monitor
    from potato_xdist.plugin.messages import Plan


class ControllerPlugin:
    def __init__(self, config: pytest.Config, settings: Settings, launch: Launch) -> None:
        self.config = config
        self.settings = settings
        self._launch = launch
        self._channels: dict[str, ControllerChannel] = {}
        self._job: Job | None = None
        self._monitor: Monitor | None = None
        self._collection_errors: list[pytest.CollectReport] = []
        self._seats = 0
        self._refusal: str | None = None
        self._lock = threading.Lock()

    def answer(self, peer: Peer, verb: str, payload: Any) -> Any:
        """Serve a process that runs tests."""
        if verb in ("timings", "admit"):
            with self._lock:
                return self._timings if verb == "timings" else self._admit(peer, payload)
        if not self._job:  # under --setup-only, nothing is kept
            return 0
        return self._job.relay(peer.role, payload) if verb == "append" else self._job.add_gap(payload)

    @cached_property
    def _timings(self) -> str:
        return json.dumps(timings.load(self.config, self.settings))

    def _admit(self, peer: Peer, request: str) -> str:
        from potato_xdist.plugin.messages import Refusal, Ticket, pack, unpack_plan

        try:
            plan = unpack_plan(request)
            if isinstance(plan, Refusal):
                self._refusal = self._refusal or plan.reason
            elif not self._refusal:
                return pack(self._start_job(peer, plan).ticket(peer) if plan else Ticket())
        except PotatoError as error:
            self._refusal = str(error)
        except Exception:  # on execnet's thread this would only close the channel, and leave the cause unseen
            self._refusal = traceback.format_exc()
        return pack(Refusal(escape_lines_for_terminal(self._refusal or "")))

    def _start_job(self, peer: Peer, plan: "Plan") -> "Job":
        from potato_xdist.plugin.controller.job import Job

        self._launch.guard_exit()
        self._job = self._job or Job(self.config, self.settings, plan, self._launch.start_marks)
        if isinstance(peer, LocalChannel):
            self._watch(self._job)
        return self._job

    def _watch(self, job: "Job") -> None:
        from potato_xdist.plugin.controller.monitor import Monitor

        self._monitor = Monitor(self._session, job, self._channels)
        self.config.pluginmanager.register(self._monitor, "potato_xdist.monitor")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        self._seats = len(specs)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._channels[node.gateway.id] = ControllerChannel(node, self.settings, self.answer)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodeready(self) -> None:
        if self.settings.wants_a_run:  # now, while the workers collect, and not while they wait for us
            import potato_xdist.plugin.controller.finish  # noqa: F401

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if self._refusal:
            raise pytest.UsageError(escape_lines_for_terminal(self._refusal))
        if self._job and not self._monitor:
            self._watch(self._job)
            if self._job.hints:
                self._take_over_scheduling(self._job)

    def _take_over_scheduling(self, job: "Job") -> None:
        from potato_xdist.plugin.controller.scheduler import Scheduler

        session = pytest_compat.xdist_session(self.config)
        is_custom = not type(session.sched).__module__.startswith("xdist.")
        is_limited = job.plan and job.plan.is_limited
        if is_custom and is_limited:
            raise pytest.UsageError("a limit on concurrency can't be kept under a custom xdist scheduler: drop one.")
        if not is_custom and (is_limited or self.settings.durations or self.config.getoption("dist") == "load"):
            nodes, session.sched = session.sched.nodes, Scheduler(self.config, job, self._channels, self._seats)
            for node in nodes:
                session.sched.add_node(node)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        # Last of all: workers have stopped writing, other plugins have set the exit status, and pytest has
        # printed its own summary, whose "N passed" must not be the final word on a red run.
        finished = []
        try:
            try:
                finished = yield
            except pytest.exit.Exception as stop:  # pytest would apply its code after us, and a 0 would hide a miss
                session.exitstatus = stop.returncode or session.exitstatus
            self._end(session)
            self._launch.has_passed = session.exitstatus == pytest.ExitCode.OK
        except KeyboardInterrupt:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
            if self._job:
                print("\npotato-xdist: interrupted before the verdict. Rerun with --potato-resume.", file=sys.stderr)
        return finished

    def _end(self, session: pytest.Session) -> None:
        is_refused = session.exitstatus == pytest.ExitCode.USAGE_ERROR and not self._job
        if is_dry(self.config):
            if self.settings.shard and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
                session.exitstatus = pytest.ExitCode.OK
        elif not is_refused and (self._job or self.settings.wants_a_run):
            from potato_xdist.plugin.controller.finish import end_session

            end_session(
                session, self.settings, self._job, self._monitor, self._collection_errors, self._launch.start_marks
            )
