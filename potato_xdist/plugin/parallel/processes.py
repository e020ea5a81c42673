"""Starts each worker's process for --potato-concurrency: a fork of the template, or else an ordinary Python."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from potato_xdist.plugin.parallel.forking.handle import Forks


@dataclass
class Status:
    state: str  # S while it waits, Z once it has ended
    resident_bytes: int


def status_of(pid: int) -> Status | None:
    """None if there is no such process, or the system is not Linux."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return Status(fields[0].decode(), int(fields[21]) * os.sysconf("SC_PAGE_SIZE"))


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
