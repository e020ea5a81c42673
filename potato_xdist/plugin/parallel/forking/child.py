"""In the first worker: reports each listed library's modules as their import begins.

Turns a fork into an xdist worker that can't be told from an ordinary one.
"""

import gc
import io
import os
import random
import sys
import traceback
import weakref
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from ssl import SSLContext
from threading import Lock
from types import FrameType, ModuleType
from typing import Any, NoReturn

import pytest

from potato_xdist.plugin.compat import pytest_compat, xdist_compat
from potato_xdist.plugin.parallel import forking
from potato_xdist.plugin.parallel.forking.libraries import (
    Packages,
    TlsContext,
    intercept_tls_contexts,
    is_listed,
    library_of,
)
from potato_xdist.plugin.parallel.forking.messages import Import, StartWorker, SuiteImported


class Tracer:
    """An import finder that finds nothing.

    It stays until the first test ends: by then an SDK has imported what it left for its first call.
    """

    def __init__(self, keeper: Connection) -> None:
        self._keeper = keeper
        self._pid = os.getpid()
        self._lock = Lock()
        self._assertion_hook: Any = None
        self._variables_at_start = dict(os.environ)
        self._modules: dict[str, object] = dict(sys.modules)
        self._aliases: dict[str, str] = {}
        sys.meta_path.insert(0, self)

    def join(self, config: pytest.Config) -> None:
        """Get ahead of the finder that pytest has added since."""
        self._assertion_hook = pytest_compat.assertion_hook(config)
        sys.meta_path.remove(self)
        sys.meta_path.insert(0, self)
        intercept_tls_contexts(self._tell)
        config.pluginmanager.register(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        library = library_of(name)
        if is_listed(library) and _enters(library, sys._getframe(1)):
            rewrites_asserts = self._assertion_hook in sys.meta_path and bool(
                self._assertion_hook.find_spec(name, path)
            )
            self._tell(Import(name, dict(os.environ), list(sys.path), self._find_aliases(), rewrites_asserts))

    def _find_aliases(self) -> dict[str, str]:
        """The new entries of `sys.modules` that aren't the module of that name, each with what it is."""
        for name, module in sys.modules.copy().items():
            if self._modules.get(name, self) is not module:
                self._modules[name] = module
                self._aliases.pop(name, None)
                if real_name(module) != name:
                    self._aliases[name] = real_name(module)
        return self._aliases.copy()

    def _tell(self, step: Import | SuiteImported | TlsContext) -> None:
        if os.getpid() == self._pid:  # and not in a process that a test has forked
            with self._lock, suppress(OSError):  # the keeper is gone, which the controller will find
                self._keeper.send(step)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        self._tell(SuiteImported(self._variables_at_start, dict(os.environ)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            item.config.pluginmanager.unregister(self)
            self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        sys.meta_path[:] = [each for each in sys.meta_path if each is not self]
        with self._lock:
            self._keeper.close()


def real_name(module: object) -> str:
    """Of an entry of `sys.modules`. One that is no module goes by the name of its type."""
    is_module = issubclass(type(module), ModuleType)  # isinstance and getattr would wake a lazy one
    spec = object.__getattribute__(module, "__dict__").get("__spec__") if is_module else None
    return getattr(spec, "name", type(module).__name__)


def _enters(library: str, frame: FrameType | None) -> bool:
    """Whether this is an import, not a mere look-up, and not one that the library's own import brings with it."""
    while frame and frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == "importlib.util":
        return False
    while frame:
        is_being_imported = frame.f_code.co_name == "<module>"
        if is_being_imported and library_of(frame.f_globals.get("__name__", "")) == library:
            return False
        frame = frame.f_back
    return True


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
