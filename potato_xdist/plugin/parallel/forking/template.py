"""This module is the template's process. It imports what the keeper tells it to, and forks workers.

It watches each import for anything that would tell a forked worker from an ordinary one. Such a *problem* is given as
words to follow "its import", as in "sets up a thread", and the keeper then replaces this template.
"""

import fcntl
import gc
import importlib
import logging
import os
import random
import signal
import stat
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import pytest

from potato_xdist.plugin.parallel.forking.child import (
    Inheritance,
    TlsContext,
    fork_worker,
    real_name,
    replace_environment,
)
from potato_xdist.plugin.parallel.forking.libraries import THEIR_VARIABLES, is_the_published_one, library_of
from potato_xdist.plugin.parallel.forking.messages import (
    Import,
    Imported,
    KeeperSettings,
    StartWorker,
    SuiteImported,
    receive_streams,
)
from potato_xdist.provenance.ownership import is_own

_IMPORT_SECONDS = 120  # An import that takes longer counts as hung.
# These are hidden from imports, so that a library which goes through all the variables doesn't seem to depend on them.
_PER_WORKER = ("PYTEST_XDIST_WORKER", "PYTEST_CURRENT_TEST")

# A native thread whose name starts like this is harmless, because its library starts it again after a fork.
_RESTARTED_AFTER_FORK = ("jemalloc",)


def serve(keeper: Connection, settings: KeeperSettings, inheritance: Inheritance) -> NoReturn:
    """Be the template, until the keeper ends this process or closes the connection."""
    preloader = _Preloader(inheritance, settings.warnings_are_errors)
    while True:
        request: Import | SuiteImported | TlsContext | StartWorker = keeper.recv()
        if isinstance(request, Import):
            signal.alarm(_IMPORT_SECONDS)  # The alarm ends this process.
            imported = preloader.load(request)
            signal.alarm(0)
            keeper.send(imported)
        elif isinstance(request, SuiteImported):
            preloader.expect_later_changes(request)
        elif isinstance(request, TlsContext):
            if context := request.make():
                inheritance.tls_contexts.append((request, context))
        else:
            streams = receive_streams(keeper)
            preloader.get_ready_to_fork()
            keeper.send(fork_worker(request, streams, inheritance, [keeper]))
            for stream in streams:
                os.close(stream)


class _Preloader:
    """A `_Preloader` imports libraries in the template, and keeps in the `Inheritance` what forks must know of them."""

    def __init__(self, inheritance: Inheritance, warnings_are_errors: bool) -> None:
        self._inheritance = inheritance
        self._warnings_are_errors = warnings_are_errors
        self._resources = _HeldResources()
        self._seeded: set[int] = set()  # the ids of the random generators that have a fixed seed
        self._is_ready = False  # to be forked

    def load(self, step: Import) -> Imported:
        """Import a module as the first worker did, unless its library is not the published one."""
        if step.module in sys.modules:
            return Imported(set(), None)
        sys.path[:] = step.path
        if not is_the_published_one(library_of(step.module)):
            return Imported(set(), None)
        self._is_ready = False
        given = {name: value for name, value in step.environment.items() if name not in _PER_WORKER}
        replace_environment(given)
        with _noting_lookups() as read:
            problem = self._import(step)
        self._inheritance.variables_expected += [(name, given.get(name)) for name in read]
        return Imported(read, problem or self._keep_variables_set(given) or self._resources.find())

    def _import(self, step: Import) -> str | None:
        """Import the module. Return the problem with what the import raised, warned of or loaded, if any."""
        if step.rewrites_asserts:
            pytest.register_assert_rewrite(step.module)
        before = set(sys.modules)
        with self._noting_seeds(), self._resources.noting_folders(), _as_under_pytest() as caught:
            try:
                importlib.import_module(step.module)
            except ImportError:  # The module is optional, and fails in every worker alike.
                pass
            except BaseException as error:
                return f"raises {type(error).__name__} without the rest of the suite"
        if caught and self._warnings_are_errors:
            return "warns, and warnings are errors"
        for name, alias in step.aliases.items():
            if name in sys.modules and real_name(sys.modules[name]) != alias:
                return f"may use the module {name}, which the suite replaces"
        for name in sorted(sys.modules.keys() - before):
            if _is_project_module(sys.modules[name]):
                return f"imports the project's {name}"
        return None

    def _keep_variables_set(self, given: dict[str, str]) -> str | None:
        """Keep the variables that a library has set for its own use. Return a problem if it changed any other.

        The suite would see such a change sooner in a forked worker than in an ordinary one. `given` is the environment
        from before the import.
        """
        for name, _ in sorted(os.environ.items() ^ given.items()):
            if name not in THEIR_VARIABLES or name not in os.environ:
                return f"sets {name}"
            self._inheritance.variables_set[name] = os.environ[name]
        return None

    def expect_later_changes(self, collected: SuiteImported) -> None:
        """Allow for the variables that the suite has changed after a library read them."""
        # Say that openai reads OPENAI_LOG while it is unset, and a test file then sets it to "info". A fork is asked
        # about its variables only after it has imported the suite, so it must be expected to have "info". One that has
        # another value differs from the first worker.
        expected = self._inheritance.variables_expected
        for index, (name, value) in enumerate(expected):
            if name not in _PER_WORKER and value == collected.variables_at_start.get(name):
                expected[index] = (name, collected.variables_now.get(name))

    def get_ready_to_fork(self) -> None:
        """Find the random generators that each fork must seed afresh, and freeze what has been imported."""
        if not self._is_ready:
            self._inheritance.generators += [thing for thing in gc.get_objects() if self._needs_a_new_seed(thing)]
            gc.freeze()  # Otherwise each worker's cycle collector would copy the shared pages.
            self._is_ready = True

    def _needs_a_new_seed(self, thing: Any) -> bool:
        """Tell whether this object is a random generator, of Python or numpy, that was given no fixed seed."""
        kind = type(thing)  # isinstance would wake a lazy proxy.
        if issubclass(kind, random.Random):
            return id(thing) not in self._seeded
        if issubclass(kind, getattr(sys.modules.get("numpy.random"), "BitGenerator", ())):
            entropy = getattr(thing.seed_seq, "entropy", None)
            return isinstance(entropy, int) and entropy >= 2**64  # A seed that someone typed is shorter.
        return False

    @contextmanager
    def _noting_seeds(self) -> Iterator[None]:
        """Note which of Python's random generators are given a fixed seed inside this block."""

        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            if a is None:
                self._seeded.discard(id(generator))
            else:
                self._seeded.add(id(generator))
            usual(generator, a, version)

        usual = random.Random.seed
        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(random.Random, "seed", seed)
            yield


def _is_project_module(module: object) -> bool:
    try:
        path = object.__getattribute__(module, "__dict__")["__file__"]  # getattr would wake a lazy module.
    except (AttributeError, KeyError):
        return False
    return isinstance(path, str) and is_own(path) and os.path.isfile(path)


@contextmanager
def _noting_lookups() -> Iterator[set[str]]:
    """Yield a set that gathers the names of the variables that are looked up inside this block."""
    read: set[str] = set()
    usual = type(os.environ)

    class LookupNotingEnviron(usual):  # type: ignore[valid-type, misc]
        def __getitem__(self, name: str) -> Any:
            read.add(os.fsdecode(name))  # os.get_exec_path tries bytes too.
            return super().__getitem__(name)

    os.environ.__class__ = LookupNotingEnviron
    try:
        yield read
    finally:
        os.environ.__class__ = usual


@contextmanager
def _as_under_pytest() -> Iterator[list[warnings.WarningMessage]]:
    """Give an import the surroundings that it has while pytest collects, and yield the warnings that it gives.

    There, `logging.basicConfig` does nothing, and changes to the warning filters don't last.
    """
    root = logging.getLogger()
    handler = logging.NullHandler()
    root.addHandler(handler)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield caught
    finally:
        root.removeHandler(handler)


class _HeldResources:
    """A `_HeldResources` finds what this process has come to hold since the object was made.

    Forks would lose a thread. They would share a connection, an open file, shared memory or a temporary folder.
    """

    def __init__(self) -> None:
        self._harmless = set(_open_files())
        self._temporary: list[str] = []  # folders

    @contextmanager
    def noting_folders(self) -> Iterator[None]:
        """Note the temporary folders that are made inside this block."""

        def mkdtemp(*arguments: Any, **keywords: Any) -> Any:
            folder = usual(*arguments, **keywords)
            self._temporary.append(folder)
            return folder

        usual = tempfile.mkdtemp
        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(tempfile, "mkdtemp", mkdtemp)
            yield

    def find(self) -> str | None:
        """Return the problem with the first resource that forks can't have, or None if there is none."""
        found = self._thread() or self._file() or _shared_memory() or self._folder()
        return f"sets up {found}" if found else None

    def _folder(self) -> str | None:
        return next((f"the folder {folder}" for folder in self._temporary if os.path.exists(folder)), None)

    def _file(self) -> str | None:
        for file, target in _open_files():
            mode = os.fstat(file).st_mode
            # Forks share a file's position. That does no harm if every write goes to the file's end.
            is_a_log = stat.S_ISREG(mode) and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND
            is_stateless = stat.S_ISCHR(mode) and _is_stateless(target)
            if (file, target) in self._harmless or is_a_log or is_stateless:
                continue
            return "a connection" if stat.S_ISSOCK(mode) else f"the open file {target}"
        return None

    @staticmethod
    def _thread() -> str | None:
        for thread in threading.enumerate():
            if thread is not threading.current_thread():
                return f"the thread {thread.name}"
        # Some libraries, such as OpenBLAS, stop their own threads before a fork. A trial fork shows which are left.
        if _native_threads():
            probe = os.fork()
            if probe == 0:
                os._exit(0)
            os.waitpid(probe, 0)
        return "a thread" if _native_threads() else None


def _is_stateless(device: str) -> bool:
    return device in ("/dev/null", "/dev/urandom", "/dev/random") or device.startswith(("/dev/tty", "/dev/pts/"))


def _open_files() -> Iterator[tuple[int, str]]:
    """Yield each open file descriptor of this process, with what it leads to."""
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # The listing's own descriptor is closed by now.
            yield int(name), os.readlink(f"/proc/self/fd/{name}")


def _native_threads() -> list[str]:
    """Return the names of this process's other threads, with those that Python doesn't know of."""
    names = []
    for task in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with suppress(OSError):  # The thread has just ended.
            names.append(Path(f"/proc/self/task/{task}/comm").read_text().strip())
    return [name for name in names if not name.startswith(_RESTARTED_AFTER_FORK)]


def _shared_memory() -> str | None:
    return "shared memory" if b" rw-s " in Path("/proc/self/maps").read_bytes() else None
