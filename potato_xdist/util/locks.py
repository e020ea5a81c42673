"""This module locks files, also on file systems that have no locks, such as some network and container mounts."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

_SHORTEST_WAIT = 2  # seconds


def has_locks(folder: Path) -> bool:
    """Tell whether the folder's file system has locks.

    filelock can't tell us. Depending on its version and the error, it raises, or it takes a lock that fails for one
    that another process holds.
    """
    if sys.platform != "win32":
        import fcntl

        try:
            with tempfile.TemporaryFile(dir=folder) as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


@contextmanager
def locked(path: Path, seconds: float) -> Iterator[None]:
    """Hold a lock, after waiting at most `seconds` for it. Raise OSError if it can't be had."""
    if has_locks(path.parent):
        with FileLock(path, timeout=seconds):
            yield
        return
    # Here a file is the lock, and a killed process leaves it behind. Its age counts as time already waited.
    path = path.with_suffix(".softlock")
    with suppress(FileNotFoundError):
        seconds = max(_SHORTEST_WAIT, seconds - (time.time() - path.stat().st_mtime))
    try:
        with SoftFileLock(path, timeout=seconds):
            yield
    except Timeout:
        raise OSError(
            f"this file system has no locks, and {path} says that another run is writing. If none is, delete that file"
        ) from None
