"""This module starts a job if there is any work for us, answers the processes that run its tests, and ends it.

Under xdist the controller collects nothing, so it learns of eval cases from a worker. Each process that runs tests
sends `Collected`, picks its tests, and sends `Selected`. The first `Selected` has the `Plan`, which starts the job. A
serial run sends the same messages to itself.

Every pytest run loads this module, so most of its imports are late.
"""

import sys
import threading
import traceback
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.errors import PotatoError, UsageError
from potato_xdist.plugin import parallel, startup
from potato_xdist.plugin.channel import ControllerChannel, LocalChannel, Peer
from potato_xdist.plugin.controller.exit_guard import ExitGuard
from potato_xdist.plugin.options import is_dry
from potato_xdist.util.files import make_private_folder
from potato_xdist.util.runtime import once
from potato_xdist.util.text import escape_lines_for_terminal

if TYPE_CHECKING:
    from potato_xdist.calls.limits import Limits
    from potato_xdist.plugin.controller.calls import CacheAdvice
    from potato_xdist.plugin.controller.job import Job
    from potato_xdist.plugin.controller.monitor import Monitor
    from potato_xdist.plugin.controller.preparation import Preparation
    from potato_xdist.plugin.messages import Collected, JobDetails, Plan, Reply, Request, SelectionInputs
    from potato_xdist.plugin.parallel.pool import WorkerPool
    from potato_xdist.plugin.parallel.scheduler import Scheduler


class ControllerPlugin:
    """A `ControllerPlugin` has the pytest hooks of the process that the user started."""

    def __init__(self, config: pytest.Config, settings: Settings, exit_guard: ExitGuard) -> None:
        self.config = config
        self.settings = settings
        self._exit_guard = exit_guard
        self._channels: dict[str, ControllerChannel] = {}  # by the worker's id
        self._preparation: Preparation | None = None
        self._job: Job | None = None
        self._monitor: Monitor | None = None
        self._scheduler: Scheduler | None = None
        self._pool: WorkerPool | None = None
        self._collection_errors: list[pytest.CollectReport] = []
        self._xdist_workers = 0
        self._has_custom_scheduler = False
        self._has_scheduler = threading.Event()  # It is set once xdist has chosen its scheduler, or the session ends.
        self._refusal: str | None = None  # the first reason why the run can't go on
        self._hint: str | None = None  # a line to print at the end
        self._call_refusals: list[str] = []  # why the budget stopped the run
        self._lock = threading.Lock()
        self._limits = once(self._make_limits)
        self._code_digest = once(self._digest_code)
        if settings.calls in ("reuse", "refresh"):  # This must come before any worker stores an answer.
            make_private_folder(Path(settings.store))
        self._cache_advice: CacheAdvice | None = None
        if settings.calls in ("reuse", "offline"):
            from potato_xdist.plugin.controller import calls

            self._cache_advice = calls.CacheAdvice(settings)
            config.pluginmanager.register(self._cache_advice, "potato_xdist.cache_advice")
        if forks := config.stash.get(parallel.FORKS, None):
            from potato_xdist.plugin.parallel import pool

            self._pool = pool.WorkerPool(config, forks, settings.concurrency or 1)
            config.pluginmanager.register(self._pool, "potato_xdist.pool")

    def answer(self, peer: Peer, request: "Request") -> "Reply":
        """Return the reply to a process that runs tests. Under xdist, this runs on execnet's receiver thread."""
        from potato_xdist.plugin import messages

        try:
            match request:
                case messages.WantsWork() if self._scheduler:
                    self._scheduler.give_work(peer.role)
                case messages.WantsSlot() if self._scheduler:
                    self._scheduler.give_slot(peer.role)
                case messages.WantsToCall(host, reservation, is_retry):
                    return messages.CallPermit(self._limits().admit(host, reservation, is_retry))
                case messages.RateLimited(host, turn, earlier_turn, wait):
                    return messages.RateLimitCause(self._limits().report_429(host, turn, earlier_turn, wait))
                case messages.Spent(call, asked_for):
                    self._limits().budget.spend(call, asked_for)
                case messages.WantsToSpend():
                    return messages.MaySpend(self._limits().budget.refusal())
                case messages.WantsCodeDigest():
                    return messages.CodeDigest(self._code_digest())
                case messages.CaseEnded(results):
                    early_stop = self._job.early_stop if self._job else None
                    is_settled = bool(early_stop and early_stop.add(results))
                    if is_settled and self._scheduler:
                        self._scheduler.drop_waiting_cases()
                    return messages.EarlyStopStatus(is_settled)
                case messages.Append(line):  # Under --setup-only there is no job, and nothing is kept.
                    return messages.Appended(self._job.relay(peer.role, line) if self._job else 0)
                case messages.Gap(reason) if self._job:
                    self._job.add_gap(reason)
                case messages.Hint(text):
                    self._hint = text
                case messages.Collected():
                    return self._selection_inputs(peer, request)
                case messages.Selected(plan):
                    return self._admit(peer, plan)
                case messages.Refusal(reason):
                    raise UsageError(reason)
        except Exception as error:  # On execnet's thread it would only close the channel, and leave the cause unseen.
            reason = str(error) if isinstance(error, PotatoError) else traceback.format_exc()
            if not isinstance(request, messages.Append):
                self._refusal = self._refusal or reason
            return messages.Refusal(reason)
        return None

    def _make_limits(self) -> "Limits":
        from potato_xdist.plugin.controller.calls import limits_of

        return limits_of(self.settings, self._call_refusals.append)

    def _digest_code(self) -> str:
        from potato_xdist.provenance.digests import code_digest

        return code_digest(self.config.rootpath, startup.our_files(self.config, self.settings))

    def _selection_inputs(self, peer: Peer, request: "Collected") -> "SelectionInputs":
        from potato_xdist.plugin.controller.preparation import Preparation

        with self._lock:
            if request.differing_variables and self._pool and self._scheduler:
                self._pool.forks.differing_variables.update(request.differing_variables)
                self._scheduler.unfit.add(peer.role)
            if self.settings.early_stop and not isinstance(peer, LocalChannel):
                self._has_scheduler.wait()
            if not self._preparation:
                self._preparation = Preparation(self.config, self.settings, self._has_custom_scheduler)
            return self._preparation.selection_inputs(wants_plan=not self._job and not is_dry(self.config))

    def _admit(self, peer: Peer, plan: "Plan | None") -> "JobDetails":
        """Let a process join the job. The first one's plan starts it."""
        from potato_xdist.plugin.messages import JobDetails

        with self._lock:
            if self._refusal:
                raise UsageError(self._refusal)
            if plan and not self._job:
                self._start_job(plan, is_serial=isinstance(peer, LocalChannel))
            if not self._job:  # The session calls no test, as with --collect-only.
                return JobDetails()
            return self._job.details_for(peer, is_scheduled=bool(self._scheduler))

    def _start_job(self, plan: "Plan", is_serial: bool) -> None:
        from potato_xdist.plugin.controller.job import Job
        from potato_xdist.plugin.parallel.scheduler import Scheduler

        self._exit_guard.guard_exit()
        if plan.hints and not is_serial:
            self._has_scheduler.wait()
            if self._has_custom_scheduler and (plan.is_limited or self._pool):
                raise UsageError("a limit on concurrency can't be kept under a custom xdist scheduler: drop one.")
        job = Job(self.config, self.settings, plan, self._exit_guard.start_marks)
        self._job = job
        job.earlier_run = self._preparation.earlier_run if self._preparation else None
        if plan.warnings:
            self._say("\n".join(plan.warnings))
        if job.early_stop:
            job.early_stop.announce = lambda message: self._say(f"potato-xdist: {message}")
        if is_serial:
            self._follow_progress(job)
            job.add_notes(parallel.notes_on_a_serial_run(self.config, self.settings, plan.hints.values()))
        elif self._uses_our_scheduler(plan):
            self._scheduler = Scheduler(self.config, job, self._channels, self._xdist_workers)

    def _uses_our_scheduler(self, plan: "Plan") -> bool:
        """Tell whether our scheduler replaces xdist's.

        It always replaces the default, --dist load. It replaces a mode such as --dist loadfile only to keep a limit on
        concurrency, to stop early or to use --potato-durations. It never replaces another plugin's scheduler.
        """
        if not plan.hints or self._has_custom_scheduler:
            return False
        is_needed = plan.is_limited or plan.sampling or self.settings.durations
        return bool(is_needed) or self.config.getoption("dist", "no") == "load"

    def _say(self, message: str) -> None:
        if reporter := self.config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(escape_lines_for_terminal(f"\n{message}"), yellow=True)

    def _follow_progress(self, job: "Job") -> None:
        """Start the live line and the monitor. Call this on the main thread, as it registers plugins."""
        from potato_xdist.plugin import live_line
        from potato_xdist.plugin.controller.monitor import Monitor, shorten_tracebacks
        from potato_xdist.plugin.live_line import JobProgress

        if cases := job.cases_to_run:
            live_line.start(self.config, JobProgress(job.worker_shards, cases, job.head.gate))
        shorten_tracebacks(self.config)
        self._monitor = Monitor(self._session, job)
        self.config.pluginmanager.register(self._monitor, "potato_xdist.monitor")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors.append(report)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[object]) -> None:
        self._xdist_workers = len(specs)

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_xdist_make_scheduler(self) -> Generator[None, Any, Any]:
        scheduler = yield
        self._has_custom_scheduler = not type(scheduler).__module__.startswith("xdist.")
        self._has_scheduler.set()
        if self.settings.wants_a_run or self._pool:  # Import these while the workers start, and not while they wait.
            import potato_xdist.plugin.controller.finish
            import potato_xdist.plugin.controller.preparation
            import potato_xdist.plugin.parallel.scheduler  # noqa: F401
        return scheduler

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._channels[node.gateway.id] = ControllerChannel(node, self.settings, self.answer)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        if self._refusal:
            raise pytest.UsageError(escape_lines_for_terminal(self._refusal))
        if self._job and not self._monitor:
            self._follow_progress(self._job)
            if self._scheduler:
                self._take_over_scheduling(self._job, self._scheduler)

    def _take_over_scheduling(self, job: "Job", scheduler: "Scheduler") -> None:
        from potato_xdist.plugin.compat.xdist_compat import XdistSession

        xdist = XdistSession(self.config)
        xdist.replace_scheduler(scheduler)
        if not self._pool:
            return
        if self._collection_errors and self.config.getoption("continue_on_collection_errors"):
            self._pool.forks.no_fork_reason = "a test file could not be collected"
        elif self._collection_errors:  # Stop as a serial run does, before any model call is paid for.
            scheduler.unfit.update(self._channels)
            xdist.stop("errors during collection")
            return
        highest_limit = max(hint.limit for hint in job.hints.values())
        has_written_files = bool(job.plan and job.plan.seen.written)
        self._pool.begin(scheduler, highest_limit, has_written_files)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, Any, Any]:
        # We come last of all. By then workers have stopped writing, other plugins have set the exit status, and
        # pytest has printed its own summary, whose "N passed" must not be the final word on a red run.
        results = []
        self._has_scheduler.set()
        try:
            try:
                results = yield
            except pytest.exit.Exception as stop:  # pytest would apply its code after us, and a 0 would hide a miss.
                session.exitstatus = stop.returncode or session.exitstatus
            self._end(session)
            self._exit_guard.has_passed = session.exitstatus == pytest.ExitCode.OK
        except KeyboardInterrupt:
            session.exitstatus = pytest.ExitCode.INTERRUPTED
            if self._job:
                print("\npotato-xdist: interrupted before the verdict. Rerun with --potato-resume.", file=sys.stderr)
        return results

    def _end(self, session: pytest.Session) -> None:
        if self._hint:
            self._say(f"potato-xdist: {self._hint}")
        if is_dry(self.config):
            if self.settings.shard and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
                session.exitstatus = pytest.ExitCode.OK  # A part may be empty.
            return
        # A run that was asked for gets a verdict even if no job began, unless it was refused with a usage error.
        is_refused = session.exitstatus == pytest.ExitCode.USAGE_ERROR
        if self._job or (self.settings.wants_a_run and not is_refused):
            self._give_verdict(session)

    def _give_verdict(self, session: pytest.Session) -> None:
        from potato_xdist.plugin.controller.finish import end_session

        if self._call_refusals and session.exitstatus == pytest.ExitCode.INTERRUPTED:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # A serial run that its budget stops has this status too.
        job = self._job
        if job:
            job.gaps += self._call_refusals
            if self._preparation:
                job.add_notes(self._preparation.notes)
            if self._pool:
                job.add_notes(self._pool.notes(job.cases_to_run, self.settings.concurrency or 1))
        end_session(
            session,
            self.settings,
            job=job,
            monitor=self._monitor,
            collection_errors=self._collection_errors,
            start_marks=self._exit_guard.start_marks,
            cache_advice=self._cache_advice,
        )
        if self._channels:
            self._exit_guard.hurry_exit()
