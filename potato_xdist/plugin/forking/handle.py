"""The controller's end of the template."""

import os
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe

import pytest

_READ_AT_START = ("PYTHON", "LD_")  # variables that only a new interpreter heeds


@dataclass
class StartWorker:
    """A request to the template. The worker's stdin, stdout and stderr follow it."""

    environment: dict[str, str]
    folder: str


class Template:
    """`doubt` says why it forks no more workers, if so."""

    def __init__(self, config: pytest.Config | None) -> None:
        """`config` is None if it is too late to fork, as a conftest.py has loaded."""
        self.pid = 0
        self.doubt = _doubt_before_forking() if config else "pytest loaded a conftest.py before it saw the option"
        if self.doubt or not config:
            return
        self._at_start = _start_variables()
        self._connection, theirs = Pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                self._connection.close()
                from potato_xdist.plugin.forking.template import serve

                serve(theirs, config)
            finally:
                os._exit(1)  # never back into the controller's code
        theirs.close()

    def fork(self, streams: Sequence[int]) -> int | None:
        """The pid of a new worker with this stdin, stdout and stderr, or None if in doubt."""
        if not self.doubt and (changed := _start_variables() ^ self._at_start):
            self.doubt = f"the suite sets {min(changed)[0]}, which only a new Python heeds"
        if self.doubt:
            return None
        try:
            self._connection.send(StartWorker(dict(os.environ), os.getcwd()))
            with socket.socket(fileno=os.dup(self._connection.fileno())) as carrier:
                socket.send_fds(carrier, [b"."], streams)
            reply: int | str = self._connection.recv()
        except (OSError, EOFError):
            reply = "the process that they are forked from has died"
        if isinstance(reply, str):
            self.doubt = reply
            return None
        return reply

    def close(self) -> None:
        """By now xdist has waited for the workers."""
        if self.pid:
            self._connection.close()
            with suppress(OSError):
                os.kill(self.pid, 9)  # it may be in the middle of an import
                os.waitpid(self.pid, 0)
            self.pid = 0


def _doubt_before_forking() -> str | None:
    if sys.platform != "linux":
        return "forking is safe only on Linux"
    if threading.active_count() > 1:
        return "a plugin started a thread as it loaded"
    if sys.gettrace() or sys.getprofile():
        return "pytest is running under a debugger, a profiler or coverage.py"
    return None


def _start_variables() -> set[tuple[str, str]]:
    return {(name, value) for name, value in os.environ.items() if name.startswith(_READ_AT_START)}
