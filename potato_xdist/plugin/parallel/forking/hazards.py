"""Finds what forked workers would share, or lose: threads, connections, files and memory."""

import fcntl
import os
import stat
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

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
