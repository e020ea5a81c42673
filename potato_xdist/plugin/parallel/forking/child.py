"""This module turns a fork into an xdist worker that can't be told from an ordinary one.

`fork_worker` does that. A fork's `Inheritance` is what its parent has prepared for it: the installed packages'
metadata, TLS contexts, and the state of the shared libraries. The first worker also gets an `_ImportTracer`, which
reports what the template should prepare for the others.
"""

import gc
import importlib.metadata
import io
import os
import random
import ssl
import sys
import traceback
import weakref
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import Distribution
from multiprocessing.connection import Connection
from threading import Lock
from types import FrameType, ModuleType
from typing import Any, NoReturn

import pytest

from potato_xdist.plugin.compat import pytest_compat, xdist_compat
from potato_xdist.plugin.parallel import forking
from potato_xdist.plugin.parallel.forking.libraries import is_listed, library_of
from potato_xdist.plugin.parallel.forking.messages import Import, StartWorker, SuiteImported

# The cycle collector would find little while modules are imported, so it gets this threshold until collection ends.
_STARTING_THRESHOLD = 1_000_001
_TLS_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE")
_MAX_TLS_CONTEXTS = 4


class _CachedDistribution:
    """A `_CachedDistribution` stands in for a `Distribution`, and has already read what pytest asks of it."""

    def __init__(self, real: Distribution) -> None:
        self._real = real
        self.entry_points = real.entry_points
        if any(entry_point.group == "pytest11" for entry_point in self.entry_points):
            self.files = real.files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class PackageMetadata:
    """A `PackageMetadata` has the metadata of the installed packages, which the keeper reads once.

    Without it, pytest would read all of that twice as it starts, in every worker.
    """

    def __init__(self) -> None:
        self._real: Callable[..., Any] = importlib.metadata.distributions
        self._read = [_CachedDistribution(distribution) for distribution in self._real()]

    def patch(self) -> None:
        """Answer for `importlib.metadata` until `unpatch`, which must come before any of the project's code runs."""
        importlib.metadata.distributions = self._distributions

    def unpatch(self) -> None:
        importlib.metadata.distributions = self._real

    def _distributions(self, **query: Any) -> Any:
        return self._real(**query) if query else iter(self._read)


@dataclass(frozen=True)
class TlsContext:
    """A `TlsContext` describes a call of `ssl.create_default_context`, which opens no connection.

    Reading the certificates costs an SDK 30 ms for each of its first clients, in each worker. So the first worker
    reports such calls, the template makes them too, and each fork is handed the results.
    """

    cafile: str | None
    capath: str | None
    circumstances: tuple[object, ...]  # all else that the result depends on, so that equal calls give equal contexts

    @classmethod
    def of(cls, cafile: str | None = None, capath: str | None = None) -> "TlsContext":
        """Describe a call with these arguments, in this process and at this moment."""
        default_file, default_folder, key_log = (os.environ.get(name) for name in _TLS_VARIABLES)
        times = [os.stat(path).st_mtime_ns for path in (cafile, capath, default_file, default_folder) if path]
        return cls(cafile, capath, (default_file, default_folder, key_log, *times, ssl.SSLContext.__module__))

    def make(self) -> ssl.SSLContext | None:
        """Make the call. Return None if it fails, would open a key log, or would give another result here."""
        with suppress(OSError):
            if self == self.of(self.cafile, self.capath) and "SSLKEYLOGFILE" not in os.environ:
                return ssl.create_default_context(cafile=self.cafile, capath=self.capath)
        return None


def _intercept_tls_contexts(
    find: Callable[[TlsContext], ssl.SSLContext | None], times: int = _MAX_TLS_CONTEXTS
) -> None:
    """Show the next calls of `ssl.create_default_context` to `find`, which may answer them.

    After this many `times`, the real function is put back. A call with other arguments than `cafile` and `capath`
    counts too, but goes straight to the real function.
    """

    def create_default_context(*arguments: Any, **keywords: Any) -> ssl.SSLContext:
        nonlocal times
        times -= 1
        if times <= 0 and ssl.create_default_context is create_default_context:
            ssl.create_default_context = usual
        with suppress(TypeError, OSError):  # The call has other arguments, or a wrong path.
            if times >= 0 and not arguments and (found := find(TlsContext.of(**keywords))):
                return found
        return usual(*arguments, **keywords)

    usual = ssl.create_default_context
    ssl.create_default_context = create_default_context


@dataclass
class Inheritance:
    """An `Inheritance` is what a forked worker inherits, where an ordinary one would have made it for itself."""

    packages: PackageMetadata
    assertion_hook: object  # of the pytest that was under way at the fork
    # These are the variables that shared libraries have read, each with the value that a worker must have.
    variables_expected: list[tuple[str, str | None]] = field(default_factory=list)
    variables_set: dict[str, str] = field(default_factory=dict)  # by shared libraries, for their own use
    generators: list[object] = field(default_factory=list)  # of random numbers, with no fixed seed
    tls_contexts: list[tuple[TlsContext, ssl.SSLContext]] = field(default_factory=list)

    def take_tls_context(self, wanted: TlsContext) -> ssl.SSLContext | None:
        """Return a context that the template has made, or None. Each is given once, as its owner may change it."""
        for index, (call, context) in enumerate(self.tls_contexts):
            if call == wanted:
                del self.tls_contexts[index]
                return context
        return None


class _ImportTracer:
    """An `_ImportTracer` tells the keeper about each import of a listed library that the first worker begins.

    It is an import finder that finds nothing, and a pytest plugin. It stays until the first test ends, because by then
    an SDK has imported what it left for its first call.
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
        """Join the pytest session, and get ahead of the import finder that pytest has added since the fork."""
        self._assertion_hook = pytest_compat.assertion_hook(config)
        sys.meta_path.remove(self)
        sys.meta_path.insert(0, self)
        _intercept_tls_contexts(self._tell)
        config.pluginmanager.register(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        library = library_of(name)
        if is_listed(library) and _is_a_new_import(library, sys._getframe(1)):
            hook = self._assertion_hook
            rewrites_asserts = hook in sys.meta_path and bool(hook.find_spec(name, path))
            self._tell(Import(name, dict(os.environ), list(sys.path), self._find_aliases(), rewrites_asserts))

    def _find_aliases(self) -> dict[str, str]:
        """Return the new entries of `sys.modules` that aren't the module of that name, each with what it really is.

        After `sys.modules["sqlite3"] = pysqlite3` the result has `{"sqlite3": "pysqlite3"}`.
        """
        for name, module in sys.modules.copy().items():
            if self._modules.get(name, self) is not module:  # The default is not None, as an entry can be None.
                self._modules[name] = module
                self._aliases.pop(name, None)
                if real_name(module) != name:
                    self._aliases[name] = real_name(module)
        return self._aliases.copy()

    def _tell(self, step: Import | SuiteImported | TlsContext) -> None:
        if os.getpid() == self._pid:  # A process that a test has forked must say nothing.
            with self._lock, suppress(OSError):  # If the keeper is gone, the controller will find that out.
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
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        with self._lock:
            self._keeper.close()


def real_name(module: object) -> str:
    """Return the true name of an entry of `sys.modules`. One that is not a module goes by the name of its type."""
    is_module = issubclass(type(module), ModuleType)  # isinstance and getattr would wake a lazy module.
    spec = object.__getattribute__(module, "__dict__").get("__spec__") if is_module else None
    return getattr(spec, "name", type(module).__name__)


def _is_a_new_import(library: str, frame: FrameType | None) -> bool:
    """Tell whether the code in `frame` imports a module of the library from outside that library's own import.

    `import openai` in a test file does. The modules that `openai/__init__.py` then imports don't, since the template
    gets them with it. Nor does `importlib.util.find_spec("openai")`, which only looks.
    """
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


class _ThisFork:
    """A `_ThisFork` is the `ForkedWorker` of this process. It also spares the cycle collector what is only imported."""

    def __init__(self, inheritance: Inheritance, tracer: _ImportTracer | None) -> None:
        self.files: list[weakref.ref[Any]] = []  # They were opened at import, and `gc.freeze` hides them from `_exit`.
        self._inheritance = inheritance
        self._tracer = tracer
        self._usual_threshold = gc.get_threshold()
        inheritance.packages.patch()
        gc.set_threshold(_STARTING_THRESHOLD)
        gc.enable()

    def begin(self, config: pytest.Config) -> None:
        """Join the worker's pytest session. Call this before any conftest.py loads."""
        self._inheritance.packages.unpatch()
        config.pluginmanager.register(self)
        if self._tracer:
            self._tracer.join(config)

    def pytest_collection_finish(self) -> None:
        self.files += _open_files()
        gc.freeze()  # What was imported lives as long as the process, so the collector need not search it.
        if gc.get_threshold()[0] == _STARTING_THRESHOLD:
            gc.set_threshold(*self._usual_threshold)

    def differing_variables(self) -> list[str]:
        """Return the variables for which a shared library saw another value than this worker has.

        Call it once the suite is imported. A value that a shared library has set itself is no difference.
        """
        inherited = self._inheritance
        differing = {name for name, value in inherited.variables_expected if os.environ.get(name) != value}
        return sorted(name for name in differing if (name, os.environ.get(name)) not in inherited.variables_set.items())


def fork_worker(
    request: StartWorker,
    streams: Sequence[int],
    inheritance: Inheritance,
    parents_connections: Sequence[Connection],
    reporter: Connection | None = None,
) -> int:
    """Fork a worker, and return its pid. In the worker, this function never returns.

    `streams` are the worker's stdin, stdout and stderr. The worker closes `parents_connections`. With a `reporter`, it
    reports its imports there.
    """
    pid = os.fork()
    if pid:
        return pid
    status = 1
    fork = None
    try:
        os.setpgid(0, request.process_group)
        for connection in parents_connections:
            connection.close()
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        os.chdir(request.folder)
        replace_environment(request.environment | inheritance.variables_set)
        _reseed(inheritance.generators)
        if inheritance.tls_contexts:
            _intercept_tls_contexts(inheritance.take_tls_context, len(inheritance.tls_contexts))
        # The worker's own pytest brings its own hook for rewriting asserts.
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not inheritance.assertion_hook]
        forking.this_fork = fork = _ThisFork(inheritance, _ImportTracer(reporter) if reporter else None)
        xdist_compat.serve_as_worker()
        status = 0
    except KeyboardInterrupt:  # The controller reports it.
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(status, fork.files if fork else [])


def replace_environment(wanted: dict[str, str]) -> None:
    """Make `os.environ` equal to `wanted`, and touch only the variables that differ."""
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())


def _reseed(generators: Sequence[Any]) -> None:
    """Give each of these generators, and torch's, a new seed. Otherwise all forks would draw the same numbers."""
    for generator in generators:
        if isinstance(generator, random.Random):
            random.Random.seed(generator)
        else:  # It is one of numpy's bit generators.
            generator.state = type(generator)().state
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _open_files() -> list["weakref.ref[Any]"]:
    """Return the file objects that may hold unwritten data, apart from those that `gc.freeze` has hidden."""
    kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    return [weakref.ref(thing) for thing in gc.get_objects() if type(thing) in kinds]


def _exit(status: int, older_files: list["weakref.ref[Any]"]) -> NoReturn:
    """Run the exit handlers, flush the files and end the process, as Python would.

    Unlike Python, it doesn't take apart the template's objects, which would copy every shared page.
    """
    try:
        pytest_compat.run_exit_handlers()
        files = [reference() for reference in (*older_files, *_open_files())]
        for file in filter(None, [*files, sys.stdout, sys.stderr]):
            with suppress(OSError, ValueError):  # The file is closed.
                file.flush()
    finally:
        os._exit(status)
