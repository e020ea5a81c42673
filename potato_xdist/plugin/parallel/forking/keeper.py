"""This module is the keeper's process. It passes the first worker's imports on to the template.

It also replaces a template that has gone wrong. If the keeper fails in any way, it ends, and the controller starts
ordinary workers.
"""

import gc
import importlib
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Generator
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, NoReturn

import pytest

from potato_xdist import plain_imports
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.parallel.forking import template
from potato_xdist.plugin.parallel.forking.child import Inheritance, PackageMetadata, TlsContext, fork_worker
from potato_xdist.plugin.parallel.forking.libraries import library_of
from potato_xdist.plugin.parallel.forking.messages import (
    Import,
    Imported,
    KeeperSettings,
    Prepare,
    Prepared,
    StartWorker,
    SuiteImported,
    receive_streams,
    send_streams,
)


def serve(controller: Connection, config: pytest.Config) -> NoReturn:
    """Be the keeper, until the controller ends this process or closes the connection."""
    gc.disable()
    with open(os.devnull, "r+b") as nothing:
        for stream in range(3):
            os.dup2(nothing.fileno(), stream)
    settings: KeeperSettings = controller.recv()
    pytest.register_assert_rewrite(*(name for name in settings.rewritten if name not in sys.modules))
    for name in settings.plugins:
        importlib.import_module(name)
    _Keeper(controller, settings, Inheritance(PackageMetadata(), pytest_compat.assertion_hook(config))).run()


class _Keeper:
    """A `_Keeper` has the template repeat the first worker's *steps*: its imports, its TLS contexts and so on.

    For example, the first worker imports openai, litellm and numpy. In the template, litellm's import sets a variable.
    So the keeper *withdraws* litellm: it kills that template, and a new one imports only openai and numpy. Each worker
    then imports litellm for itself.
    """

    def __init__(self, controller: Connection, settings: KeeperSettings, inheritance: Inheritance) -> None:
        self._controller = controller
        self._settings = settings
        self._inheritance = inheritance
        self._reports, self._reporter = Pipe(duplex=False)  # The first worker gets the second end.
        self._steps: list[Import | SuiteImported | TlsContext] = []
        self._withdrawn: dict[str, str] = {}  # the problem, by library
        self._variables_read: dict[str, set[str]] = defaultdict(set)  # by library
        self._start_template()

    def run(self) -> NoReturn:
        while True:
            self._catch_up()
            if self._wait_for(self._controller):
                self._controller.send(self._answer(self._controller.recv()))

    def _wait_for(self, connection: Connection) -> bool:
        """Wait until the connection has a message, and return True. Return False if a report comes first.

        The first worker's reports are always taken, or that worker would be held up.
        """
        ready = wait([end for end in (self._reports, connection) if not end.closed])
        if self._reports not in ready:
            return True
        try:
            self._steps.append(self._reports.recv())
        except (EOFError, OSError):
            self._reports.close()
        return False

    def _answer(self, request: Prepare | StartWorker) -> Prepared | int:
        if isinstance(request, StartWorker):
            return self._start_worker(request)
        for library, variables in self._variables_read.items():
            differing = variables & request.differing_variables
            if differing and library not in self._withdrawn:
                self._withdraw(library, f"reads {min(differing)}, whose value differs between workers or tests")
        self._catch_up()
        return Prepared(self._template_pid, self._withdrawn)

    def _start_worker(self, request: StartWorker) -> int:
        """Fork a worker from the template or from this process, and return its pid. Only the first one reports."""
        streams = receive_streams(self._controller)
        if request.shares_libraries:
            self._template.send(request)
            send_streams(self._template, streams)
            pid: int = self._template.recv()
        else:
            reporter = None if self._reporter.closed else self._reporter
            pid = fork_worker(request, streams, self._inheritance, self._own_connections(), reporter)
        self._reporter.close()
        for stream in streams:
            os.close(stream)
        return pid

    def _catch_up(self) -> None:
        """Have the template take each step that it has not yet taken."""
        while self._steps_taken < len(self._steps):
            step = self._steps[self._steps_taken]
            self._steps_taken += 1
            if not isinstance(step, Import):
                self._template.send(step)
            elif library_of(step.module) not in self._withdrawn:
                self._import(step)

    def _import(self, step: Import) -> None:
        """Have the template import a module, and withdraw its library if that goes wrong."""
        try:
            self._template.send(step)
            while not self._wait_for(self._template):
                pass
            imported: Imported = self._template.recv()
        except (EOFError, OSError):
            imported = Imported(set(), "crashes or hangs")
        library = library_of(step.module)
        self._variables_read[library] |= imported.variables_read
        if imported.problem:
            self._withdraw(library, imported.problem)

    def _withdraw(self, library: str, problem: str) -> None:
        """Stop sharing a library. An import can't be undone, so a new template must take the other steps again."""
        self._withdrawn[library] = problem
        self._template.close()
        os.kill(self._template_pid, signal.SIGKILL)
        os.waitpid(self._template_pid, 0)
        self._start_template()

    def _start_template(self) -> None:
        self._steps_taken = 0
        self._template, theirs = Pipe()
        self._template_pid = os.fork()
        if self._template_pid == 0:
            try:
                for connection in (*self._own_connections(), self._reporter):
                    connection.close()
                template.serve(theirs, self._settings, self._inheritance)
            finally:
                os._exit(1)
        theirs.close()

    def _own_connections(self) -> list[Connection]:
        return [self._controller, self._reports, self._template]


class _KeeperStarter:
    """A `_KeeperStarter` is the plugin that starts a keeper in a new Python.

    It lets pytest get as far as the controller is when it forks a keeper, but with no other plugins.
    """

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None, Any, Any]:
        plain_imports.begin()
        with suppress(BaseException):
            serve(Connection(int(sys.argv[1])), early_config)
        os._exit(1)
        yield  # This is never reached, but pluggy needs a wrapper to be a generator.


if __name__ == "__main__":
    os.environ.update(PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS="", PYTEST_PLUGINS="")
    pytest.main(["-c", os.devnull], plugins=[_KeeperStarter()])
