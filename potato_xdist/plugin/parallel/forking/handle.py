"""The controller's end of the forking."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.parallel.forking.libraries import is_listed, is_the_published_one, library_of
from potato_xdist.plugin.parallel.forking.messages import KeeperSettings, Prepare, Prepared, StartWorker, send_streams

_READ_AT_START = ("PYTHON", "LD_")  # variables that only a new interpreter heeds
_RUNS_THE_TESTS = ("_pytest", "xdist")


class Forks:
    """Starts forked workers, until there is a `no_fork_reason`."""

    def __init__(self, config: pytest.Config, before_conftests: bool) -> None:
        self.no_fork_reason: str | None = None
        self.differing_variables: set[str] = set()  # between workers, so no library that read one may be shared
        self.prepared = Prepared(template_pid=0, withdrawn={})
        self._keeper = 0
        self._new_python: subprocess.Popen[bytes] | None = None
        self._at_start = _start_variables()
        if sys.platform != "linux":
            self.no_fork_reason = "forking is safe only on Linux"
            return
        try:
            self._start_keeper(config, before_conftests)
        except OSError as error:
            self.no_fork_reason = f"the system refused to fork ({error.strerror})"

    def _start_keeper(self, config: pytest.Config, before_conftests: bool) -> None:
        """It leads a process group, which Ctrl-C doesn't reach and `close` ends."""
        plugins = _plugin_modules(config)
        shareable = [name for name in plugins if _may_be_shared(library_of(name))]
        self._connection, theirs = Pipe()
        with theirs:
            if before_conftests and shareable == plugins and _runs_only_pytest():
                self._keeper = self._fork_keeper(theirs, config)
            else:  # this process holds code that workers may not share
                command = [sys.executable, "-m", f"{__package__}.keeper", str(theirs.fileno())]
                nothing = subprocess.DEVNULL
                self._new_python = subprocess.Popen(
                    command, stdin=nothing, stdout=nothing, stderr=nothing, pass_fds=[theirs.fileno()], process_group=0
                )
                self._keeper = self._new_python.pid
        warnings_are_errors = any(each.startswith("error") for each in pytest_compat.warning_filters(config))
        self._connection.send(KeeperSettings(warnings_are_errors, shareable, _rewritten_packages(config)))

    def _fork_keeper(self, theirs: Connection, config: pytest.Config) -> int:
        pid = os.fork()
        if pid == 0:
            try:
                self._connection.close()
                from potato_xdist.plugin.parallel.forking.keeper import serve

                serve(theirs, config)
            finally:
                os._exit(1)  # never back into the controller's code
        os.setpgid(pid, pid)
        return pid

    def prepare(self) -> None:
        """Wait until the template has caught up with the first worker."""
        self.prepared = self._ask(Prepare(set(self.differing_variables))) or self.prepared

    def start_worker(self, streams: Sequence[int], shares_libraries: bool) -> int | None:
        """The pid of a new worker with this stdin, stdout and stderr, or None if none can be forked."""
        changed = _start_variables() ^ self._at_start
        if changed and not self.no_fork_reason:
            self.no_fork_reason = f"the suite sets {min(changed)[0]}, which only a new Python heeds"
        if shares_libraries:
            self.prepare()
        if self.no_fork_reason:
            return None
        pid: int | None = self._ask(StartWorker(dict(os.environ), os.getcwd(), os.getpgrp(), shares_libraries), streams)
        return pid

    def _ask(self, request: Prepare | StartWorker, streams: Sequence[int] = ()) -> Any:
        if self.no_fork_reason:
            return None
        try:
            self._connection.send(request)
            if streams:
                send_streams(self._connection, streams)
            return self._connection.recv()
        except (OSError, EOFError):
            self.no_fork_reason = "the process that they are forked from has died"
            return None

    def close(self) -> None:
        """By now xdist has waited for the workers."""
        if not self._keeper:
            return
        self._connection.close()
        with suppress(OSError):
            os.killpg(self._keeper, signal.SIGKILL)  # the template may be in the middle of an import
            if self._new_python:
                self._new_python.wait()
            else:
                os.waitpid(self._keeper, 0)
        self._keeper = 0


def _plugin_modules(config: pytest.Config) -> list[str]:
    plugins = [plugin for _, plugin in config.pluginmanager.list_name_plugin() if plugin is not None]
    return [each.__name__ if isinstance(each, ModuleType) else each.__module__ for each in plugins]


def _may_be_shared(library: str) -> bool:
    return library in _RUNS_THE_TESTS or (is_listed(library) and is_the_published_one(library))


def _runs_only_pytest() -> bool:
    """And not a program that calls pytest, another thread, a debugger or a profiler."""
    is_the_command = "pytest" in Path(sys.argv[0]).parts[-2:]
    return is_the_command and threading.active_count() == 1 and not sys.gettrace() and not sys.getprofile()


def _rewritten_packages(config: pytest.Config) -> list[str]:
    """A worker would warn if it found one of these imported in the plain way."""
    hook = pytest_compat.assertion_hook(config)
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [module.__name__ for module in modules if vars(module).get("__loader__") is hook]


def _start_variables() -> set[tuple[str, str]]:
    return {(name, value) for name, value in os.environ.items() if name.startswith(_READ_AT_START)}
