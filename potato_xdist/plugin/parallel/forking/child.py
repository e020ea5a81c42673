"""Turns a fork into an xdist worker that can't be told from an ordinary one."""

import gc
import io
import os
import random
import sys
import traceback
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from ssl import SSLContext
from typing import Any, NoReturn

import pytest

from potato_xdist.plugin.compat import pytest_compat, xdist_compat
from potato_xdist.plugin.parallel import forking
from potato_xdist.plugin.parallel.forking.messages import StartWorker
from potato_xdist.plugin.parallel.forking.packages import Packages
from potato_xdist.plugin.parallel.forking.tls import TlsContext, intercept_tls_contexts
from potato_xdist.plugin.parallel.forking.tracer import Tracer

_STARTING_THRESHOLD = 1_000_001  # of the cycle collector, which would find little while modules are imported


@dataclass
class Inheritance:
    """What a forked worker inherits that an ordinary one would have made for itself."""

    packages: Packages
    assertion_hook: object  # of the pytest that was under way at the fork
    variables_expected: list[tuple[str, str | None]] = field(default_factory=list)  # as shared libraries read them
    variables_set: dict[str, str] = field(default_factory=dict)
    generators: list[object] = field(default_factory=list)  # of random numbers, with no fixed seed
    tls_contexts: list[tuple[TlsContext, SSLContext]] = field(default_factory=list)

    def take_tls_context(self, wanted: TlsContext) -> SSLContext | None:
        """Each is handed out once, as its owner may change it."""
        for index, (call, _) in enumerate(self.tls_contexts):
            if call == wanted:
                return self.tls_contexts.pop(index)[1]
        return None


class Fork:
    """The `ForkedWorker`. It also keeps the cycle collector from searching what is only imported."""

    def __init__(self, inheritance: Inheritance, tracer: Tracer | None) -> None:
        self.files: list[weakref.ref[Any]] = []  # opened at import
        self._inheritance = inheritance
        self._tracer = tracer
        self._usual_threshold = gc.get_threshold()
        inheritance.packages.stand_in()
        gc.set_threshold(_STARTING_THRESHOLD)
        gc.enable()

    def begin(self, config: pytest.Config) -> None:
        """Before any conftest.py loads."""
        self._inheritance.packages.stand_down()
        config.pluginmanager.register(self)
        if self._tracer:
            self._tracer.join(config)

    def pytest_collection_finish(self) -> None:
        self.files += _open_files()
        gc.freeze()  # what was imported lives as long as the process, so the collector need not search it
        if gc.get_threshold()[0] == _STARTING_THRESHOLD:
            gc.set_threshold(*self._usual_threshold)

    def differing_variables(self) -> list[str]:
        """Once the suite is imported: those for which a shared library saw another value than this worker has."""
        inherited = self._inheritance
        differing = {name for name, value in inherited.variables_expected if os.environ.get(name) != value}
        return sorted(name for name in differing if (name, os.environ.get(name)) not in inherited.variables_set.items())


def fork_worker(
    request: StartWorker,
    streams: Sequence[int],
    inheritance: Inheritance,
    not_its_own: Sequence[Connection],
    reporter: Connection | None = None,
) -> int:
    """Returns the worker's pid. With a `reporter`, the worker reports its imports there."""
    pid = os.fork()
    if pid:
        return pid
    status, fork = 1, None
    try:
        os.setpgid(0, request.process_group)
        for connection in not_its_own:
            connection.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(request.folder)
        replace_environment(request.environment | inheritance.variables_set)
        _reseed(inheritance.generators)
        if inheritance.tls_contexts:
            intercept_tls_contexts(inheritance.take_tls_context, len(inheritance.tls_contexts))
        sys.meta_path[:] = [each for each in sys.meta_path if each is not inheritance.assertion_hook]
        forking.this_fork = fork = Fork(inheritance, Tracer(reporter) if reporter else None)
        xdist_compat.serve_as_worker()
        status = 0
    except KeyboardInterrupt:  # the controller reports it
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(status, fork.files if fork else [])


def replace_environment(wanted: dict[str, str]) -> None:
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def _reseed(generators: Sequence[Any]) -> None:
    for generator in generators:
        if isinstance(generator, random.Random):
            random.Random.seed(generator)
        else:
            generator.state = type(generator)().state
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _open_files() -> list["weakref.ref[Any]"]:
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    return [weakref.ref(each) for each in gc.get_objects() if type(each) in kinds]


def _exit(status: int, older_files: list["weakref.ref[Any]"]) -> NoReturn:
    """As Python would, but without taking apart the template's objects, which would copy every shared page."""
    try:
        pytest_compat.run_exit_handlers()
        files = [reference() for reference in (*older_files, *_open_files())]
        for file in filter(None, [*files, sys.stdout, sys.stderr]):
            with suppress(OSError, ValueError):  # it is closed
                file.flush()
    finally:
        os._exit(status)
