"""Finds what forked workers would share, or lose: threads, connections, files and memory."""

import fcntl
import os
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import gt
from pathlib import Path
from typing import Any

import pytest

_WORKER_ID = "PYTEST_XDIST_WORKER"
_RESTARTED_AFTER_FORK = ("jemalloc",)  # threads, by name


class SharedState:
    def __init__(self, own_files: set[int]) -> None:
        # What pytest itself inherited, ordinary workers could have too.
        self._harmless = {each for each in _open_files() if each[0] in own_files or os.get_inheritable(each[0])}
        self._temporary: list[str] = []
        self._culprit = "a library"  # the last whose import left more threads or files than it found

    @contextmanager
    def watch(self, library: str) -> Iterator[None]:
        """Around an import."""

        def mkdtemp(*arguments: Any, **keywords: Any) -> Any:
            self._temporary.append(folder := usual(*arguments, **keywords))
            return folder

        usual, tempfile.mkdtemp = tempfile.mkdtemp, mkdtemp
        before = self._counts()
        try:
            yield
        finally:
            tempfile.mkdtemp = usual
            if any(map(gt, self._counts(), before)):
                self._culprit = library

    def _counts(self) -> tuple[int, ...]:
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), len(self._temporary)

    def find(self) -> str | None:
        found = self._thread() or self._file() or _shared_memory()
        found = found or next((f"the folder {each}" for each in self._temporary if os.path.exists(each)), None)
        return found and f"importing {self._culprit} set up {found}"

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
            if not (probe := os.fork()):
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


def plugin_that_reads_the_worker_id(config: pytest.Config) -> str | None:
    """Plugins were imported before the template was forked, where nothing watched them."""
    for plugin, _ in config.pluginmanager.list_plugin_distinfo():
        name, path = getattr(plugin, "__name__", ""), getattr(plugin, "__file__", "")
        with suppress(OSError, SyntaxError, ValueError):
            source = Path(path).read_bytes() if name in sys.modules else b""
            if _WORKER_ID.encode() in source and _WORKER_ID in compile(source, path, "exec").co_consts:
                return f"the plugin {name} reads the worker's id as it is imported"
    return None
