"""The folder where a job keeps its shards."""

import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from potato_xdist.config.settings import Settings
from potato_xdist.errors import UsageError
from potato_xdist.util.locks import has_locks

KEPT_RUNS = 10
_IDLE_SECONDS = 24 * 3600  # without locks, a run that has written nothing for this long counts as over


class Workspace:
    """The store for a part. For an unsplit run, a folder of its own in pytest's cache, or else a temporary one."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._is_store = bool(settings.shard)
        self._lock: FileLock | None = None
        self.root = Path(settings.store, "shards") if settings.shard else cache_folder(config)
        if settings.where:  # such a run must not be resumed, nor take the place of the one that it looks at
            self.root = None
        if self.root is None and settings.resume:
            raise UsageError(
                "--potato-resume needs pytest's cache: drop -p no:cacheprovider, or add --potato-shard=1/1."
            )

    def claim(self, job: str, resumed: Path | None) -> Path:
        """The folder for a new job, or that of the job it resumes. In the cache it is locked, and old runs go."""
        if self.root is None:
            return Path(tempfile.mkdtemp(prefix="potato-xdist-"))
        if self._is_store:
            return self.root
        folder = resumed or self.root / job
        if has_locks(self.root):
            self._lock = FileLock(folder.with_suffix(".lock"), timeout=0, thread_local=False)
            try:
                self._lock.acquire()
            except Timeout:
                raise UsageError("the run to resume is still going. Wait for it, or stop it.") from None
            except OSError:  # the lock only keeps other runs from pruning or resuming this one
                self._lock = None
        self._prune(self.root, folder)
        return folder

    def release(self, folder: Path, is_needed: bool) -> None:
        """Unlocks the folder. A temporary one is removed, unless it `is_needed`."""
        if self._lock:
            self._lock.release()
        if self.root is None and not is_needed:
            shutil.rmtree(folder, ignore_errors=True)

    def _prune(self, root: Path, own: Path) -> None:
        with suppress(OSError):  # another run is pruning too
            folders = sorted((path for path in root.iterdir() if path.is_dir()), key=lambda path: path.stat().st_mtime)
            for folder in folders[: 1 - KEPT_RUNS]:
                if self._lock:
                    with suppress(Timeout), FileLock(folder.with_suffix(".lock"), timeout=0):
                        shutil.rmtree(folder)
                        folder.with_suffix(".lock").unlink()
                elif folder != own and _is_idle(folder):
                    shutil.rmtree(folder)


def _is_idle(folder: Path) -> bool:
    return all(time.time() - path.stat().st_mtime > _IDLE_SECONDS for path in (folder, *folder.iterdir()))


def cache_folder(config: pytest.Config) -> Path | None:
    try:
        folder = config.cache.mkdir("potato-xdist") if hasattr(config, "cache") else None
    except OSError:  # a read-only checkout, which pytest too carries on without
        return None
    return folder if folder and os.access(folder, os.W_OK) else None
