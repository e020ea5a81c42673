"""This module starts the workers of --potato-concurrency, as far as there are cases and memory for them.

One worker starts first, and shows how much memory a worker needs. The others are forks of the template, or else
ordinary Python processes.

Under -n, every worker has started before any test runs, and other tools rely on that. For example, each of deepeval's
workers empties its report file as it starts, so a late one would erase the results so far. Where a start may have such
an effect, the pool *holds* the workers: all of them start before any gets work. They still get work only as far as the
memory goes.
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

if TYPE_CHECKING:  # It brings in much else, which can load while the first worker starts.
    from potato_xdist.plugin.parallel.scheduler import Scheduler

_MB = 1_000_000
_POLL_SECONDS = 0.005
_WAITING_SECONDS = 0.015  # A worker that has slept for so long is waiting for its model.
_COMPUTING_SECONDS = 0.3  # A worker that has computed for so long without growing has loaded what it needs.
_COPIED_SHARE = 0.35  # of the template's memory, which a fork comes to copy
_USABLE_SHARE = 0.85  # of the free memory
_NO_MEMORY = "the free memory holds no more"

_CGROUPS = Path("/sys/fs/cgroup")
# Each entry has the file of the limit, the file of the use, and the field of memory.stat with the part of that use
# which can be freed. The key is the cgroup's controller: "" in version 2 of cgroups, and "memory" in version 1.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


class WorkerPool:
    """A `WorkerPool` is the controller's plugin that adds workers to xdist's session, up to `size` of them."""

    def __init__(self, config: pytest.Config, forks: Forks, size: int) -> None:
        self.config = config
        self.forks = forks
        self._max_workers = size
        self._processes: list[_WorkerProcess] = []
        self._by_role: dict[str, _WorkerProcess] = {}
        self._start_lines: set[bytes] = set()
        self._scheduler: Scheduler | None = None
        self._room: dict[bool, int] = {}  # for more workers, by whether they are forked
        self._is_growing = False
        self._is_holding = False  # While this is set, no test may run until all workers have started.
        self._sent_away = 0  # held workers that got no work, for lack of memory
        self._why_no_more = ""
        self._first_test_ended = threading.Event()
        start_workers_with(config, self._start_process)

    def _start_process(self, command: list[str]) -> tuple[IO[bytes], IO[bytes], "_WorkerProcess"]:
        # Only our own scheduler can leave out a worker that turns out to differ from the template.
        shares_libraries = self._scheduler is not None
        worker = _WorkerProcess(command, self.forks, shares_libraries, self._start_lines)
        self._processes.append(worker)
        return worker.stdin, worker.stdout, worker

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self._by_role[node.gateway.id] = self._processes[-1]
        node.workerinput["workercount"] = max(self._max_workers, node.workerinput["workercount"])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        self._xdist = XdistSession(self.config)
        self._xdist.drop_repeated_start_warnings()

    def begin(self, scheduler: "Scheduler", limit: int, has_written: bool) -> None:
        """Plan to add the other workers. Call this once the first worker has collected, and before it gets work.

        `limit` is the highest limit of any case on how many may be in flight. `has_written` says whether the first
        worker changed one of the project's files as it started.
        """
        self._scheduler = scheduler
        self._max_workers = min(self._max_workers, limit)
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
        """Note that a worker has collected or died, which lets another one start."""
        worker = self._by_role[node.gateway.id]
        was_starting = worker.is_starting
        worker.is_starting = False
        if was_starting and self._is_growing:
            self._xdist.call_soon(self._grow)

    def pytest_runtest_logfinish(self) -> None:
        self._first_test_ended.set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        maxfail = self.config.getoption("maxfail")
        if session.exitstatus == pytest.ExitCode.INTERRUPTED and maxfail and session.testsfailed >= maxfail:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # A serial run exits so. xdist calls it an interruption.

    def _once_settled(self, action: Callable[[], None]) -> None:
        """Have xdist's main thread call `action` once the first worker's memory has stopped growing."""
        threading.Thread(target=self._wait_until_settled, args=(action,), daemon=True).start()

    def _wait_until_settled(self, action: Callable[[], None]) -> None:
        """Watch the first worker. Until its first test waits or ends, it may yet import an SDK or load a model."""
        size = 0
        grew_at = computed_at = time.monotonic()
        while not self._first_test_ended.wait(_POLL_SECONDS):
            now = time.monotonic()
            status = _status_of(self._processes[0].pid)
            if status is None:
                break
            if status.resident_bytes > size + _MB // 4:
                size = status.resident_bytes
                grew_at = now
            if status.state != "S":
                computed_at = now
            is_waiting = now - max(grew_at, computed_at) > _WAITING_SECONDS
            if is_waiting or now - grew_at > _COMPUTING_SECONDS:
                break
        self._xdist.call_soon(action)

    def _grow(self) -> None:
        """Add one worker, and come back for the next, so that xdist's other events aren't held up."""
        self._is_growing = True
        if self._add_worker():
            self._xdist.call_soon(self._grow)
        elif self._is_holding and not any(worker.is_starting for worker in self._processes):
            self._release_the_first()

    def _add_worker(self) -> bool:
        """Start one more worker if it is wanted and there is room for it. Tell whether one was started."""
        may_fork = not self.forks.no_fork_reason
        if not self._wants_another_worker():
            return False
        if may_fork not in self._room:
            self._room[may_fork] = self._room_for_workers(may_fork)
        if self._room[may_fork] <= 0:
            self._why_no_more = _NO_MEMORY
            return False
        self._room[may_fork] -= 1
        try:
            self._xdist.add_worker()
        except Exception as error:  # The system allows no more files, processes or threads.
            if isinstance(error.__context__, KeyboardInterrupt):  # execnet's clean-up raises an error in its place.
                raise error.__context__ from None
            self._why_no_more = f"the system allows no more ({error})"
            self._max_workers = 0
            return False
        return True

    def _wants_another_worker(self) -> bool:
        scheduler = self._scheduler
        assert scheduler
        starting = sum(worker.is_starting for worker in self._processes)
        # Workers that start in turns are ready sooner, on average, than workers that start all at once.
        if starting >= min(scheduler.waiting_cases, _cores() + 1) or self._xdist.is_stopping:
            return False
        if self._count_workers() >= self._max_workers:
            return False
        # A held worker has taken no work yet, so each of them will take one of the waiting units.
        return not self._is_holding or self._count_workers() < scheduler.waiting_cases

    def _release_the_first(self) -> None:
        """Give work to one held worker. Its first test shows how much more memory a worker needs at work."""
        assert self._scheduler
        self._is_holding = False
        self._is_growing = False
        idle_bytes = _resident_bytes(self._processes[0].pid)
        self._scheduler.release(1)
        self._once_settled(partial(self._release_the_others, idle_bytes))

    def _release_the_others(self, idle_bytes: int) -> None:
        """Give work to as many held workers as the memory allows. `idle_bytes` is the first one's size before."""
        assert self._scheduler
        growth = _resident_bytes(self._processes[0].pid) - idle_bytes
        room = int(available_bytes() * _USABLE_SHARE / growth) if growth > 0 else len(self._processes)
        self._sent_away = self._scheduler.end_hold(room)
        if self._sent_away:
            self._why_no_more = _NO_MEMORY

    def _count_workers(self) -> int:
        """Count the workers that have run tests or will. A dead worker and its replacement count as one."""
        assert self._scheduler
        return len(self._by_role) - len(self._scheduler.unfit) - self._scheduler.deaths - self._sent_away

    def _room_for_workers(self, are_forked: bool) -> int:
        """Return how many more workers the free memory holds."""
        # Say that the first worker has 200 MB, the template has 120 MB, and 1,000 MB are free. A fork needs the 80 MB
        # that the template lacks, copies 35% of the 120 MB, and is given 5 MB to spare. That is 127 MB, so 85% of the
        # free memory holds 6 forks. An ordinary worker needs 205 MB, so it holds 4 of those.
        largest = max(_resident_bytes(worker.pid) for worker in self._processes)
        if not largest:  # Only Linux tells a process's size.
            return self._max_workers
        self.forks.prepare()
        shared = _resident_bytes(self.forks.prepared.template_pid) if are_forked else 0
        per_worker = max(largest - shared, 0) + _COPIED_SHARE * shared + 5 * _MB
        return int(available_bytes() * _USABLE_SHARE / per_worker)

    def notes(self, cases: int, asked: int) -> list[str]:
        """Return notes on why there were fewer workers than `asked`, and on why they were slow to start."""
        if not self._scheduler or not cases:
            return []
        notes = []
        count = self._count_workers()
        if count < asked:
            few = f"there {'is' if cases == 1 else 'are'} only {counted(cases, 'eval case')} to run"
            why = self._why_no_more or (few if cases < asked else "no more were needed")
            notes.append(f"{counted(count, 'worker')} started, not {asked}, as {why}")
        if not all(worker.is_forked for worker in self._processes):
            reason = self.forks.no_fork_reason
            notes.append(f"workers were not forked, so they start slower and take more memory: {reason}")
        for library, problem in self.forks.prepared.withdrawn.items():
            notes.append(f"each worker imported {library} for itself, which is slower: its import {problem}")
        return notes


def _has_a_start_hook(config: pytest.Config) -> bool:
    """Tell whether a conftest.py runs code as each worker starts.

    That may reset what we don't watch, such as a database.
    """
    hooks = (*config.hook.pytest_configure.get_hookimpls(), *config.hook.pytest_sessionstart.get_hookimpls())
    return any(hook.plugin_name.endswith("conftest.py") for hook in hooks)


class _WorkerProcess:
    """A `_WorkerProcess` is a worker's process, forked or not, with the `wait` and `kill` that execnet needs."""

    def __init__(self, command: list[str], forks: Forks, shares_libraries: bool, start_lines: set[bytes]) -> None:
        """Start the worker as a fork, or with `command` if it can't be forked.

        With `shares_libraries`, it is a fork of the template, and otherwise of the keeper. `start_lines` has what all
        the workers have printed as they started, so that each such line shows only once.
        """
        self.is_starting = True
        self._popen: subprocess.Popen[bytes] | None = None
        with self._pipes() as streams:
            pid = forks.start_worker(streams, shares_libraries)
        if not pid:
            # A template that died just after it forked may have left a worker on those pipes. Closing them ends it.
            for stream in (self.stdin, self.stdout, self._stderr):
                stream.close()
            with self._pipes() as (stdin, stdout, stderr):
                self._popen = subprocess.Popen(command, stdin=stdin, stdout=stdout, stderr=stderr)
                pid = self._popen.pid
        self.is_forked = not self._popen
        self.pid = pid
        self._forwarder = threading.Thread(target=self._forward_stderr, args=(start_lines,), daemon=True)
        self._forwarder.start()

    @contextmanager
    def _pipes(self) -> Iterator[list[int]]:
        """Make new pipes and keep our ends. Yield the worker's ends, and close them here afterwards."""
        stdin, to_stdin = os.pipe()
        from_stdout, stdout = os.pipe()
        from_stderr, stderr = os.pipe()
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
        while self._is_a_running_fork():  # A fork is not our child, so we can only poll it.
            if self._forwarder.is_alive():
                self._forwarder.join(0.05)
            else:
                time.sleep(0.002)
        self._forwarder.join(0.1)  # A process that a test left behind may hold the pipe for ever.
        self.stdout.close()

    def kill(self) -> None:
        if self._popen:
            self._popen.kill()
        elif self._is_a_running_fork():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def _is_a_running_fork(self) -> bool:
        status = _status_of(self.pid) if self.is_forked else None
        return status is not None and status.state != "Z"

    def _forward_stderr(self, start_lines: set[bytes]) -> None:
        """Copy the worker's stderr to ours. While it starts, drop the lines that another worker has printed."""
        own: set[bytes] = set()
        with self._stderr as lines, suppress(OSError):
            for line in lines:
                if self.is_starting:
                    if line in start_lines and line not in own:
                        continue
                    start_lines.add(line)
                    own.add(line)
                os.write(2, line)


@dataclass
class _ProcessStatus:
    """A `_ProcessStatus` is what Linux tells about a process."""

    state: str  # S while it waits, Z once it has ended
    resident_bytes: int


def _status_of(pid: int) -> _ProcessStatus | None:
    """Return a process's status, or None if there is no such process or the system is not Linux."""
    try:
        # The fields follow the process's name, which is in brackets and may hold anything.
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return _ProcessStatus(fields[0].decode(), int(fields[21]) * os.sysconf("SC_PAGE_SIZE"))


def _resident_bytes(pid: int) -> int:
    status = _status_of(pid)
    return status.resident_bytes if status else 0


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def available_bytes() -> int:
    """Return how much memory is free on this Linux machine, or in its container if that has less."""
    free = re.findall(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
    return min([*(int(kilobytes) * 1024 for kilobytes in free), *room_in_cgroups()], default=sys.maxsize)


def room_in_cgroups(membership: Path = Path("/proc/self/cgroup"), mount: Path = _CGROUPS) -> Iterator[int]:
    """Yield the bytes that are left under each memory limit, from this process's cgroup up to the root."""
    # With a limit of 1000, a use of 700, and 200 of that in a file cache that can be freed, 500 are left.
    lines = membership.read_text().splitlines() if membership.exists() else []
    for line in lines:
        _, controller, group = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit_file, use_file, freeable_field = _CGROUP_FILES[controller]
        own_group = Path(group.lstrip("/"))
        for level in (own_group, *own_group.parents):
            folder = mount / controller / level
            with suppress(OSError, ValueError):  # There is no such group here, or it has no limit.
                freeable = re.search(rf"(?m)^{freeable_field} (\d+)", (folder / "memory.stat").read_text())
                room = int((folder / limit_file).read_text()) - int((folder / use_file).read_text())
                yield room + (int(freeable[1]) if freeable else 0)
