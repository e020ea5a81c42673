"""Finds what forked workers would share, or lose: threads, connections, files and memory.

Imports libraries in the template, and notes all that would tell a forked worker from an ordinary one.

The template's own process: it imports what the keeper tells it to, and forks workers.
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

from potato_xdist.plugin.parallel.forking.child import Inheritance, fork_worker, real_name, replace_environment
from potato_xdist.plugin.parallel.forking.libraries import THEIR_VARIABLES, TlsContext, is_the_published_one, library_of
from potato_xdist.plugin.parallel.forking.messages import (
    Import,
    Imported,
    KeeperSettings,
    StartWorker,
    SuiteImported,
    receive_streams,
)
from potato_xdist.provenance.ownership import is_own

_RESTARTED_AFTER_FORK = ("jemalloc",)  # threads, by name


class SharedState:
    """What this process has come to hold since the object was made."""

    def __init__(self) -> None:
        self._harmless = set(_open_files())
        self._temporary: list[str] = []

    @contextmanager
    def noting_folders(self) -> Iterator[None]:
        """Around an import."""

        def mkdtemp(*arguments: Any, **keywords: Any) -> Any:
            folder = usual(*arguments, **keywords)
            self._temporary.append(folder)
            return folder

        usual = tempfile.mkdtemp
        with pytest.MonkeyPatch.context() as patches:
            patches.setattr(tempfile, "mkdtemp", mkdtemp)
            yield

    def find(self) -> str | None:
        """The first hazard, as words to follow "its import"."""
        found = self._thread() or self._file() or _shared_memory() or self._folder()
        return f"sets up {found}" if found else None

    def _folder(self) -> str | None:
        return next((f"the folder {each}" for each in self._temporary if os.path.exists(each)), None)

    def _file(self) -> str | None:
        for file, target in _open_files():
            mode = os.fstat(file).st_mode
            is_a_log = stat.S_ISREG(mode) and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_APPEND
            if (
                (file, target) not in self._harmless
                and not is_a_log
                and not (stat.S_ISCHR(mode) and _is_stateless(target))
            ):
                return "a connection" if stat.S_ISSOCK(mode) else f"the open file {target}"
        return None

    @staticmethod
    def _thread() -> str | None:
        if threads := [each.name for each in threading.enumerate() if each is not threading.current_thread()]:
            return f"the thread {threads[0]}"
        if _native_threads():  # OpenBLAS, for one, stops its own before a fork
            probe = os.fork()
            if probe == 0:
                os._exit(0)
            os.waitpid(probe, 0)
        return "a thread" if _native_threads() else None


def _is_stateless(device: str) -> bool:
    return device in ("/dev/null", "/dev/urandom", "/dev/random") or device.startswith(("/dev/tty", "/dev/pts/"))


def _open_files() -> Iterator[tuple[int, str]]:
    for name in os.listdir("/proc/self/fd"):
        with suppress(FileNotFoundError):  # the listing's own
            yield int(name), os.readlink(f"/proc/self/fd/{name}")


def _native_threads() -> list[str]:
    names = []
    for task in set(os.listdir("/proc/self/task")) - {str(os.getpid())}:
        with suppress(OSError):  # it has just ended
            names.append(Path(f"/proc/self/task/{task}/comm").read_text().strip())
    return [name for name in names if not name.startswith(_RESTARTED_AFTER_FORK)]


def _shared_memory() -> str | None:
    return "shared memory" if b" rw-s " in Path("/proc/self/maps").read_bytes() else None


# Left out, so that a library which goes through all the variables doesn't seem to depend on these.
_PER_WORKER = ("PYTEST_XDIST_WORKER", "PYTEST_CURRENT_TEST")


class Preloader:
    def __init__(self, inheritance: Inheritance, warnings_are_errors: bool) -> None:
        self._inheritance = inheritance
        self._warnings_are_errors = warnings_are_errors
        self._shared_state = SharedState()
        self._seeded: set[int] = set()  # the ids of generators with a fixed seed
        self._is_ready = False

    def load(self, step: Import) -> Imported:
        """Imports the module as the first worker did, unless its library is not the published one."""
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
        return Imported(read, problem or self._keep_variables_set(given) or self._shared_state.find())

    def _import(self, step: Import) -> str | None:
        """Returns what the import did that forks can't share, if anything."""
        if step.rewrites_asserts:
            pytest.register_assert_rewrite(step.module)
        before = set(sys.modules)
        with self._noting_seeds(), self._shared_state.noting_folders(), _as_under_pytest() as caught:
            try:
                importlib.import_module(step.module)
            except ImportError:  # an optional one, which fails in every worker alike
                pass
            except BaseException as error:
                return f"raises {type(error).__name__} without the rest of the suite"
        if caught and self._warnings_are_errors:
            return "warns, and warnings are errors"
        for name, alias in step.aliases.items():
            if name in sys.modules and real_name(sys.modules[name]) != alias:
                return f"may use the module {name}, which the suite replaces"
        for name in sorted(sys.modules.keys() - before):
            if _is_the_projects(sys.modules[name]):
                return f"imports the project's {name}"
        return None

    def _keep_variables_set(self, given: dict[str, str]) -> str | None:
        """The suite would see any other variable sooner in a forked worker than in an ordinary one."""
        for name, _ in sorted(os.environ.items() ^ given.items()):
            if name not in THEIR_VARIABLES or name not in os.environ:
                return f"sets {name}"
            self._inheritance.variables_set[name] = os.environ[name]
        return None

    def expect_later_changes(self, collected: SuiteImported) -> None:
        """The suite may change a variable after a library has read it, if it does so alike in every worker."""
        expected = self._inheritance.variables_expected
        for index, (name, value) in enumerate(expected):
            if name not in _PER_WORKER and value == collected.variables_at_start.get(name):
                expected[index] = (name, collected.variables_now.get(name))

    def get_ready_to_fork(self) -> None:
        if not self._is_ready:
            self._inheritance.generators += [each for each in gc.get_objects() if self._needs_a_new_seed(each)]
            gc.freeze()  # or each worker's collector would copy the shared pages
            self._is_ready = True

    def _needs_a_new_seed(self, thing: Any) -> bool:
        kind = type(thing)  # isinstance would wake lazy proxies
        if issubclass(kind, random.Random):
            return id(thing) not in self._seeded
        if issubclass(kind, getattr(sys.modules.get("numpy.random"), "BitGenerator", ())):
            entropy = getattr(thing.seed_seq, "entropy", None)
            return isinstance(entropy, int) and entropy >= 2**64  # a seed that someone typed is shorter
        return False

    @contextmanager
    def _noting_seeds(self) -> Iterator[None]:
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


def _is_the_projects(module: object) -> bool:
    try:
        path = object.__getattribute__(module, "__dict__")["__file__"]  # getattr would wake a lazy module
    except (AttributeError, KeyError):
        return False
    return isinstance(path, str) and is_own(path) and os.path.isfile(path)


@contextmanager
def _noting_lookups() -> Iterator[set[str]]:
    """Yields the names of the variables that are looked up meanwhile."""
    read: set[str] = set()
    usual = type(os.environ)

    class Watched(usual):  # type: ignore[valid-type, misc]
        def __getitem__(self, name: str) -> Any:
            read.add(os.fsdecode(name))  # os.get_exec_path tries bytes too
            return super().__getitem__(name)

    os.environ.__class__ = Watched
    try:
        yield read
    finally:
        os.environ.__class__ = usual


@contextmanager
def _as_under_pytest() -> Iterator[list[warnings.WarningMessage]]:
    """While pytest collects, `logging.basicConfig` does nothing, and changes to warning filters don't last."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield caught
    finally:
        root.removeHandler(handler)


IMPORT_SECONDS = 120  # after which an import counts as hung


def serve(keeper: Connection, setup: KeeperSettings, inheritance: Inheritance) -> NoReturn:
    preloader = Preloader(inheritance, setup.warnings_are_errors)
    while True:
        request: Import | SuiteImported | TlsContext | StartWorker = keeper.recv()
        if isinstance(request, Import):
            signal.alarm(IMPORT_SECONDS)  # which ends this process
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
