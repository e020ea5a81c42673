"""In the process that the user started: follows the session, and has a job do the work if there is any for us."""

import json
import threading
import traceback
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.errors import PotatoError
from potato_xdist.plugin import private, timings
from potato_xdist.plugin.link import ControllerLink, Peer
from potato_xdist.plugin.options import is_dry
from potato_xdist.settings import Settings
from potato_xdist.text import inert_lines, utf8

if TYPE_CHECKING:
    from potato_xdist.plugin.job import Job


@dataclass
class Events:
    """What pytest told us of the session."""

    collection: list[pytest.CollectReport] = field(default_factory=list)  # that failed or were skipped
    failures: list[tuple[str, str | None]] = field(default_factory=list)  # node id and phase
    seconds: dict[str, float] = field(default_factory=dict)  # of each test's call, by node id
    interruption: str = ""


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config = config
        self.settings = settings
        self.links: dict[str, ControllerLink] = {}
        self.events = Events()
        self.job: Job | None = None
        self._is_dry = is_dry(config)
        self._unplanned_seats = 0
        self._refusal: str | None = None
        self._lock = threading.Lock()

    def answer(self, peer: Peer, verb: str, payload: Any) -> Any:
        """Serve a process that runs tests."""
        if verb == "timings":
            with self._lock:
                return self._timings
        if verb == "admit":
            with self._lock:
                return json.dumps(self._admit(peer, json.loads(payload)))
        if not self.job:  # under --setup-only, nothing is kept
            return 0
        return self.job.relay(peer.role, payload) if verb == "append" else self.job.hear(verb, payload)

    @cached_property
    def _timings(self) -> str:
        return json.dumps(timings.load(self.config, self.settings))

    def _admit(self, peer: Peer, plan: dict[str, Any]) -> dict[str, Any]:
        from potato_xdist.plugin.job import Job

        self._refusal = self._refusal or plan.get("error")
        if not self._refusal and self._is_dry:
            return {"kept": [], "path": None}
        try:
            if not self._refusal:
                self.job = self.job or Job(self.config, self.settings, plan)
                return self.job.ticket(peer)
        except PotatoError as error:
            self._refusal = str(error)
        except Exception:  # on execnet's thread this would only close the channel, and leave the cause unseen
            self._refusal = traceback.format_exc()
        return {"error": inert_lines(self._refusal or "")}

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self.events.collection.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not self.job:
            return
        if report.failed and not hasattr(report, "wasxfail"):  # just what pytest counts
            self.events.failures.append((report.nodeid, report.when))
            if len(self.events.failures) == self.config.getoption("maxfail"):
                self._stop_workers(f"stopping after {len(self.events.failures)} failures")
        if report.when == "call":
            self.events.seconds[report.nodeid] = report.duration
        if report.when == "teardown" and (node := getattr(report, "node", None)):
            self.job.writers.add(node.gateway.id)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.events.interruption = str(excinfo.value) or "interrupted"
        self._stop_workers(self.events.interruption)

    def _stop_workers(self, reason: str) -> None:
        """xdist would let each of them finish its queue, which for cases that overlap is all of its work."""
        for link in self.links.values():
            link.push("stop", utf8(reason))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        self._unplanned_seats = len(specs)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self.links[node.gateway.id] = ControllerLink(node, self.settings, self.answer)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any, ids: Sequence[str]) -> None:
        if self._refusal:
            raise pytest.UsageError(inert_lines(self._refusal))
        seats, self._unplanned_seats = self._unplanned_seats, 0
        if seats and self.job and self.job.lanes:
            self._take_over_scheduling(self.job, seats)

    def _take_over_scheduling(self, job: "Job", seats: int) -> None:
        from potato_xdist.plugin.scheduler import Scheduler

        session = private.xdist_session(self.config)
        is_custom = not type(session.sched).__module__.startswith("xdist.")
        is_limited = job.plan and job.plan["is_limited"]
        if is_custom and is_limited:
            raise pytest.UsageError("a limit on concurrency can't be kept under a custom xdist scheduler: drop one.")
        if not is_custom and (is_limited or self.settings.durations or self.config.getoption("dist") == "load"):
            nodes, session.sched = session.sched.nodes, Scheduler(self.config, job, self.links, seats)
            for node in nodes:
                session.sched.add_node(node)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if self.job and error:
            self.job.worker_died(node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        if self.job:
            self.job.blame(crashitem)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        # Last of all: workers have stopped writing, other plugins have set the exit status, and pytest has
        # printed its own summary, whose "N passed" must not be the final word on a red run.
        try:
            return (yield)
        finally:
            is_refused = session.exitstatus == pytest.ExitCode.USAGE_ERROR and not self.job
            if not (self._is_dry or is_refused) and (self.job or self.settings.wants_a_run):
                from potato_xdist.plugin.ending import end_session

                end_session(session, self.settings, self.job, self.events)
            elif self._is_dry and self.settings.shard and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
                session.exitstatus = pytest.ExitCode.OK
