"""Turns a fork of the template into an xdist worker that can't be told from an ordinary one."""

import gc
import io
import os
import random
import sys
import traceback
import weakref
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import pytest

from potato_xdist.plugin import forking, pytest_compat, xdist_compat
from potato_xdist.plugin.forking.handle import StartWorker
from potato_xdist.plugin.forking.packages import Packages
from potato_xdist.plugin.forking.preload import replace_environment
from potato_xdist.plugin.forking.requests import Preloaded
from potato_xdist.plugin.forking.tracer import Tracer
from potato_xdist.plugin.forking.warm_ups import intercept_tls_contexts

_STARTING_THRESHOLD = 1_000_001  # of the cycle collector, which would find little while modules are imported


class Fork:
    """What the plugin needs in a forked worker."""

    def __init__(self, preloaded: Preloaded, packages: Packages, tracer: Tracer | None) -> None:
        self.files: list[weakref.ref[Any]] = []  # opened at import
        self._preloaded = preloaded
        self._packages = packages
        self._tracer = tracer
        self._usual_threshold = gc.get_threshold()
        packages.stand_in()
        gc.set_threshold(_STARTING_THRESHOLD)
        gc.enable()

    def begin(self, config: pytest.Config) -> None:
        """Before any conftest.py loads."""
        self._packages.stand_down()
        config.pluginmanager.register(self)
        if self._tracer:
            self._tracer.start(config)

    def pytest_collection_finish(self) -> None:
        self.files += _open_files()
        gc.freeze()  # what was imported lives as long as the process, so the collector need not search it
        if gc.get_threshold()[0] == _STARTING_THRESHOLD:
            gc.set_threshold(*self._usual_threshold)

    def doubt(self) -> str | None:
        """Once the suite is imported: why a library may not be as this worker would have imported it."""
        for name, value in self._preloaded.variables_read.items():
            if os.environ.get(name) not in (value, self._preloaded.variables_set.get(name, value)):
                return f"a library read {name} as it was imported, and its value differs between workers or tests"
        return None


def run(
    request: StartWorker, streams: Sequence[int], preloaded: Preloaded, packages: Packages, template: Connection | None
) -> NoReturn:
    status, fork = 1, Fork(preloaded, packages, Tracer(template) if template else None)
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(request.folder)
        replace_environment(request.environment | preloaded.variables_set)
        _reseed(preloaded.generators)
        if preloaded.tls_contexts:
            intercept_tls_contexts(preloaded.take_tls_context, len(preloaded.tls_contexts))
        forking.this_fork = fork
        xdist_compat.serve_as_worker()
        status = 0
    except KeyboardInterrupt:  # the controller reports it
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(status, fork.files)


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
        for file in filter(None, [*(each() for each in (*older_files, *_open_files())), sys.stdout, sys.stderr]):
            with suppress(OSError, ValueError):  # it is closed
                file.flush()
    finally:
        os._exit(status)
