"""This module is the controller's end of the forking. It starts the keeper, and asks it for workers."""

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

_READ_AT_START = ("PYTHON", "LD_")  # the prefixes of the variables that only a new interpreter heeds
_TEST_RUNNERS = ("_pytest", "xdist")


class Forks:
    """A `Forks` starts forked workers, until it has a `no_fork_reason`.

    `differing_variables` has the variables whose values differ between workers. No library that reads one of them as it
    is imported may be shared.
    """

    def __init__(self, config: pytest.Config, before_conftests: bool) -> None:
        """`before_conftests` says that no conftest.py has loaded yet, so that this process may still be fit to fork."""
        self.no_fork_reason: str | None = None
        self.differing_variables: set[str] = set()
        self.prepared = Prepared(template_pid=0, withdrawn={})
        self._keeper_pid = 0
        self._keeper_process: subprocess.Popen[bytes] | None = None  # if the keeper is a new Python, and not a fork
        self._variables_at_start = _start_variables()
        if sys.platform != "linux":
            self.no_fork_reason = "forking is safe only on Linux"
            return
        try:
            self._start_keeper(config, before_conftests)
        except OSError as error:
            self.no_fork_reason = f"the system refused to fork ({error.strerror})"

    def _start_keeper(self, config: pytest.Config, before_conftests: bool) -> None:
        """Start the keeper as a fork of this process if that is safe, and otherwise as a new Python.

        It leads a process group of its own, which Ctrl-C doesn't reach and which `close` ends.
        """
        plugins = _plugin_modules(config)
        shareable = [name for name in plugins if _may_be_shared(library_of(name))]
        self._connection, theirs = Pipe()
        with theirs:
            if before_conftests and shareable == plugins and _runs_only_pytest():
                self._keeper_pid = self._fork_keeper(theirs, config)
            else:  # This process holds code that workers may not share.
                command = [sys.executable, "-m", f"{__package__}.keeper", str(theirs.fileno())]
                nothing = subprocess.DEVNULL
                self._keeper_process = subprocess.Popen(
                    command, stdin=nothing, stdout=nothing, stderr=nothing, pass_fds=[theirs.fileno()], process_group=0
                )
                self._keeper_pid = self._keeper_process.pid
        warnings_are_errors = any(rule.startswith("error") for rule in pytest_compat.warning_filters(config))
        self._connection.send(KeeperSettings(warnings_are_errors, shareable, _rewritten_packages(config)))

    def _fork_keeper(self, theirs: Connection, config: pytest.Config) -> int:
        pid = os.fork()
        if pid == 0:
            try:
                self._connection.close()
                from potato_xdist.plugin.parallel.forking.keeper import serve

                serve(theirs, config)
            finally:
                os._exit(1)  # The fork must never return into the controller's code.
        os.setpgid(pid, pid)
        return pid

    def prepare(self) -> None:
        """Wait until the template has caught up with the first worker."""
        self.prepared = self._ask(Prepare(set(self.differing_variables))) or self.prepared

    def start_worker(self, streams: Sequence[int], shares_libraries: bool) -> int | None:
        """Fork a worker with this stdin, stdout and stderr. Return its pid, or None if none can be forked.

        With `shares_libraries`, it is a fork of the template. Otherwise it is a fork of the keeper.
        """
        changed = _start_variables() ^ self._variables_at_start
        if changed and not self.no_fork_reason:
            name, _ = min(changed)
            self.no_fork_reason = f"the suite sets {name}, which only a new Python heeds"
        if shares_libraries:
            self.prepare()
        if self.no_fork_reason:
            return None
        request = StartWorker(dict(os.environ), os.getcwd(), os.getpgrp(), shares_libraries)
        pid: int | None = self._ask(request, streams)
        return pid

    def _ask(self, request: Prepare | StartWorker, streams: Sequence[int] = ()) -> Any:
        """Return the keeper's answer, or None if there is a `no_fork_reason` before or after asking."""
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
        """End the keeper and the template. Call this after xdist has waited for the workers."""
        if not self._keeper_pid:
            return
        self._connection.close()
        with suppress(OSError):
            os.killpg(self._keeper_pid, signal.SIGKILL)  # The template may be in the middle of an import.
            if self._keeper_process:
                self._keeper_process.wait()
            else:
                os.waitpid(self._keeper_pid, 0)
        self._keeper_pid = 0


def _plugin_modules(config: pytest.Config) -> list[str]:
    """Return the name of the module of each plugin that pytest has loaded."""
    plugins = [plugin for _, plugin in config.pluginmanager.list_name_plugin() if plugin is not None]
    return [plugin.__name__ if isinstance(plugin, ModuleType) else plugin.__module__ for plugin in plugins]


def _may_be_shared(library: str) -> bool:
    return library in _TEST_RUNNERS or (is_listed(library) and is_the_published_one(library))


def _runs_only_pytest() -> bool:
    """Tell whether this process is the pytest command itself, with no other thread, debugger or profiler."""
    is_the_command = "pytest" in Path(sys.argv[0]).parts[-2:]
    return is_the_command and threading.active_count() == 1 and not sys.gettrace() and not sys.getprofile()


def _rewritten_packages(config: pytest.Config) -> list[str]:
    """Return the modules whose asserts pytest has rewritten.

    A worker would warn if it found one of them imported in the plain way.
    """
    hook = pytest_compat.assertion_hook(config)
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return [module.__name__ for module in modules if vars(module).get("__loader__") is hook]


def _start_variables() -> set[tuple[str, str]]:
    """Return the names and values of the variables that only a new interpreter heeds."""
    return {(name, value) for name, value in os.environ.items() if name.startswith(_READ_AT_START)}
