"""Adds workers for --potato-concurrency once the first one has shown what they need, as far as cases and memory go.

Under -n, every worker has started before any test runs, and other tools rely on that. Each of deepeval's workers, for
one, empties its report file as it starts, so a late one would erase the results so far. Where a start may have such an
effect, all workers start first. They still get their work only as far as the memory goes.
"""

import os
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import IO, TYPE_CHECKING, Any

import pytest

from potato_xdist.plugin.compat.xdist_compat import XdistSession, start_workers_with
from potato_xdist.plugin.parallel import memory
from potato_xdist.plugin.parallel.forking.handle import Forks
from potato_xdist.plugin.parallel.processes import WorkerProcess, status_of
from potato_xdist.util.text import counted

if TYPE_CHECKING:  # it brings in much else, which can load while the first worker starts
    from potato_xdist.plugin.parallel.scheduler import Scheduler

_MB = 1_000_000
_POLL_SECONDS = 0.005
_WAITING_SECONDS = 0.015  # a worker that has slept for so long is waiting for its model
_COMPUTING_SECONDS = 0.3  # and one that has computed for so long without growing has loaded what it needs
_COPIED_SHARE = 0.35  # of the template's memory, which a fork comes to copy
_USABLE_SHARE = 0.85  # of the free memory
_NO_MEMORY = "the free memory holds no more"


class WorkerPool:
    def __init__(self, config: pytest.Config, forks: Forks, size: int) -> None:
        self.config = config
        self.forks = forks
        self._size = size
        self._processes: list[WorkerProcess] = []
        self._by_role: dict[str, WorkerProcess] = {}
        self._said: set[bytes] = set()
        self._scheduler: Scheduler | None = None
        self._room: dict[bool, int] = {}  # for more workers, by whether they are forked
        self._is_growing = False
        self._is_holding = False  # no test may run until all workers have started
        self._sent_away = 0  # of those, for lack of memory
        self._limit_reached = ""
        self._first_test_ended = threading.Event()
        start_workers_with(config, self._start_process)

    def _start_process(self, command: list[str]) -> tuple[IO[bytes], IO[bytes], WorkerProcess]:
        shares_libraries = self._scheduler is not None  # only ours can leave out a worker that turns out to differ
        worker = WorkerProcess(command, self.forks, shares_libraries, self._said)
        self._processes.append(worker)
        return worker.stdin, worker.stdout, worker

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._by_role[node.gateway.id] = self._processes[-1]
        node.workerinput["workercount"] = max(self._size, node.workerinput["workercount"])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        self._xdist = XdistSession(self.config)
        self._xdist.drop_repeated_start_warnings()

    def begin(self, scheduler: "Scheduler", limit: int, has_written: bool) -> None:
        """Call this once the first worker has collected, and before it gets work.

        `limit` is the most cases that any may have in flight. `has_written` says whether that worker has changed
        one of the project's files as it started.
        """
        self._scheduler, self._size = scheduler, min(self._size, limit)
        scheduler.has_pool = True
        self._xdist.call_soon(self._xdist.stop_reporting_starts)
        if has_written or _has_a_start_hook(self.config):
            self._is_holding = True
            scheduler.hold()
            self._xdist.call_soon(self._grow)
        else:
            self._once_settled(self._grow)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        self._has_started(node)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._has_started(node)

    def _has_started(self, node: Any) -> None:
        worker = self._by_role[node.gateway.id]
        was_starting, worker.is_starting = worker.is_starting, False
        if was_starting and self._is_growing:
            self._xdist.call_soon(self._grow)

    def pytest_runtest_logfinish(self) -> None:
        self._first_test_ended.set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        maxfail = self.config.getoption("maxfail")
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and maxfail and session.testsfailed >= maxfail:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # as in a serial run; xdist calls it an interruption

    def _once_settled(self, action: Callable[[], None]) -> None:
        threading.Thread(target=self._wait_until_settled, args=(action,), daemon=True).start()

    def _wait_until_settled(self, action: Callable[[], None]) -> None:
        """Until its first test waits or ends, the first worker may yet import an SDK or load a model."""
        size, grew_at, computed_at = 0, time.monotonic(), time.monotonic()
        while not self._first_test_ended.wait(_POLL_SECONDS):
            now, status = time.monotonic(), status_of(self._processes[0].pid)
            if status is None:
                break
            if status.resident_bytes > size + _MB // 4:
                size, grew_at = status.resident_bytes, now
            if status.state != "S":
                computed_at = now
            if now - max(grew_at, computed_at) > _WAITING_SECONDS or now - grew_at > _COMPUTING_SECONDS:
                break
        self._xdist.call_soon(action)

    def _grow(self) -> None:
        """One at a time, so that xdist's other events aren't held up."""
        self._is_growing = True
        if self._add_worker():
            self._xdist.call_soon(self._grow)
        elif self._is_holding and not any(each.is_starting for each in self._processes):
            self._release_the_first()

    def _add_worker(self) -> bool:
        """Returns whether one more was wanted, and could be started."""
        scheduler, may_fork = self._scheduler, not self.forks.no_fork_reason
        assert scheduler
        starting = sum(each.is_starting for each in self._processes)
        # Workers that start in turns are ready sooner, on average, than workers that start all at once.
        if starting >= min(scheduler.waiting_cases, _cores() + 1) or self._xdist.is_stopping:
            return False
        if self._count() >= self._size or (self._is_holding and self._count() >= scheduler.waiting_cases):
            return False
        if may_fork not in self._room:
            self._room[may_fork] = self._room_for_workers(may_fork)
        if self._room[may_fork] <= 0:
            self._limit_reached = _NO_MEMORY
            return False
        self._room[may_fork] -= 1
        try:
            self._xdist.add_worker()
        except Exception as error:  # no more files, processes or threads
            if isinstance(error.__context__, KeyboardInterrupt):  # execnet's clean-up raises an error in its place
                raise error.__context__ from None
            self._limit_reached, self._size = f"the system allows no more ({error})", 0
            return False
        return True

    def _release_the_first(self) -> None:
        """All have started. The first test shows how much more memory a worker needs once it is at work."""
        assert self._scheduler
        self._is_holding, self._is_growing = False, False
        idle = _resident_bytes(self._processes[0].pid)
        self._scheduler.release(1)
        self._once_settled(partial(self._release_the_others, idle))

    def _release_the_others(self, idle: int) -> None:
        assert self._scheduler
        growth = _resident_bytes(self._processes[0].pid) - idle
        room = int(memory.available_bytes() * _USABLE_SHARE / growth) if growth > 0 else len(self._processes)
        self._sent_away = self._scheduler.end_hold(room)
        if self._sent_away:
            self._limit_reached = _NO_MEMORY

    def _count(self) -> int:
        """Workers that have run tests or will, with a replacement and the worker that it replaces as one."""
        assert self._scheduler
        return len(self._by_role) - len(self._scheduler.unfit) - self._scheduler.deaths - self._sent_away

    def _room_for_workers(self, are_forked: bool) -> int:
        first = max(_resident_bytes(each.pid) for each in self._processes)
        if not first:  # only Linux tells
            return self._size
        self.forks.prepare()
        shared = _resident_bytes(self.forks.prepared.template_pid) if are_forked else 0
        each = max(first - shared, 0) + _COPIED_SHARE * shared + 5 * _MB
        return int(memory.available_bytes() * _USABLE_SHARE / each)

    def notes(self, cases: int, asked: int) -> list[str]:
        """Says why there were fewer workers than `asked`, or why they were slow to start."""
        if not self._scheduler or not cases:
            return []
        notes, count = [], self._count()
        if count < asked:
            few = f"there {'is' if cases == 1 else 'are'} only {counted(cases, 'eval case')} to run"
            why = self._limit_reached or (few if cases < asked else "no more were needed")
            notes.append(f"{counted(count, 'worker')} started, not {asked}, as {why}")
        if not all(each.is_forked for each in self._processes):
            reason = self.forks.no_fork_reason
            notes.append(f"workers were not forked, so they start slower and take more memory: {reason}")
        for library, problem in self.forks.prepared.withdrawn.items():
            notes.append(f"each worker imported {library} for itself, which is slower: its import {problem}")
        return notes


def _has_a_start_hook(config: pytest.Config) -> bool:
    """Whether a conftest.py runs code as each worker starts. It may reset what we don't watch, such as a database."""
    hooks = (*config.hook.pytest_configure.get_hookimpls(), *config.hook.pytest_sessionstart.get_hookimpls())
    return any(each.plugin_name.endswith("conftest.py") for each in hooks)


def _resident_bytes(pid: int) -> int:
    status = status_of(pid)
    return status.resident_bytes if status else 0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
