"""How much memory is left for more workers, on a Linux machine and in its container.

Starts each worker's process for --potato-concurrency: a fork of the template, or else an ordinary Python.

Adds workers for --potato-concurrency once the first one has shown what they need, as far as cases and memory go.

Under -n, every worker has started before any test runs, and other tools rely on that. Each of deepeval's workers, for
one, empties its report file as it starts, so a late one would erase the results so far. Where a start may have such an
effect, all workers start first. They still get their work only as far as the memory goes.
"""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import pytest

from potato_xdist.plugin.compat.xdist_compat import XdistSession, start_workers_with
from potato_xdist.plugin.parallel.forking.handle import Forks
from potato_xdist.util.text import counted

_CGROUPS = Path("/sys/fs/cgroup")
# By controller, of which version 2 has none: the files of the limit and of the use, and the cache's share of that.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_bytes() -> int:
    free = re.findall(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
    return min([*(int(each) * 1024 for each in free), *room_in_cgroups()], default=sys.maxsize)


def room_in_cgroups(membership: Path = Path("/proc/self/cgroup"), mount: Path = _CGROUPS) -> Iterator[int]:
    """Under each limit from this process's group up to the root."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller not in _FILES:
            continue
        limit, used, cache = _FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (mount / controller / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no such group here, or no limit
                freeable = re.search(rf"(?m)^{cache} (\d+)", (folder / "memory.stat").read_text())
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                yield room + (int(freeable[1]) if freeable else 0)


@dataclass
class ProcessStatus:
    state: str  # S while it waits, Z once it has ended
    resident_bytes: int


def status_of(pid: int) -> ProcessStatus | None:
    """None if there is no such process, or the system is not Linux."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return ProcessStatus(fields[0].decode(), int(fields[21]) * os.sysconf("SC_PAGE_SIZE"))


class WorkerProcess:
    """`said` has what workers have printed as they started, so that each such line shows once."""

    def __init__(self, command: list[str], forks: Forks, shares_libraries: bool, said: set[bytes]) -> None:
        self.is_starting = True
        self._popen: subprocess.Popen[bytes] | None = None
        with self._pipes() as streams:
            pid = forks.start_worker(streams, shares_libraries)
        if not pid:  # a template that died just after it forked has left a worker on those pipes, which now ends
            for stream in (self.stdin, self.stdout, self._stderr):
                stream.close()
            with self._pipes() as (stdin, stdout, stderr):
                self._popen = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
                pid = self._popen.pid
        self.is_forked = not self._popen
        self.pid = pid
        self._forwarder = threading.Thread(target=self._forward, args=(said,), daemon=True)
        self._forwarder.start()

    @contextmanager
    def _pipes(self) -> Iterator[list[int]]:
        """Keeps our ends of new pipes, and lends the worker's."""
        (stdin, to_stdin), (from_stdout, stdout), (from_stderr, stderr) = os.pipe(), os.pipe(), os.pipe()
        self.stdin: IO[bytes] = open(to_stdin, "wb")  # noqa: SIM115
        self.stdout: IO[bytes] = open(from_stdout, "rb")  # noqa: SIM115
        self._stderr: IO[bytes] = open(from_stderr, "rb")  # noqa: SIM115
        try:
            yield [stdin, stdout, stderr]
        finally:
            for theirs in (stdin, stdout, stderr):
                os.close(theirs)

    def wait(self) -> None:
        if self._popen:
            self._popen.wait()
        while self._is_a_running_fork():  # which is not our child
            if self._forwarder.is_alive():
                self._forwarder.join(0.05)
            else:
                time.sleep(0.002)
        self._forwarder.join(0.1)  # a process that a test left behind may hold the pipe for ever
        self.stdout.close()

    def kill(self) -> None:
        if self._popen:
            self._popen.kill()
        elif self._is_a_running_fork():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _is_a_running_fork(self) -> bool:
        status = status_of(self.pid) if self.is_forked else None
        return status is not None and status.state != "Z"

    def _forward(self, said: set[bytes]) -> None:
        own: set[bytes] = set()
        with self._stderr as lines, suppress(OSError):
            for line in lines:
                if self.is_starting:
                    if line in said and line not in own:
                        continue
                    said.add(line)
                    own.add(line)
                os.write(2, line)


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
        room = int(available_bytes() * _USABLE_SHARE / growth) if growth > 0 else len(self._processes)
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
        return int(available_bytes() * _USABLE_SHARE / each)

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
