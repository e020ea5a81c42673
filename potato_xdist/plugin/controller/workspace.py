"""The folder where a job keeps its shards.

A shard that says only that a part has started. It stands for the part until the job's own shard replaces it.
"""

import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from potato_xdist import provenance
from potato_xdist.config.settings import Settings
from potato_xdist.errors import UsageError, WriteError
from potato_xdist.shards.entries import START_MARK, Head, RunIdentity
from potato_xdist.shards.files import ShardWriter
from potato_xdist.shards.jobs import current_build, file_name, job_in_name
from potato_xdist.util.files import make_private_folder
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


def identify_run(root: Path, settings: Settings) -> RunIdentity:
    commit = provenance.commit(root)
    run_id = settings.run_id or provenance.ci_run_id() or commit or "local"
    return RunIdentity(run_id, commit, settings.experiment, settings.suite, settings.shard[1] if settings.shard else 1)


def earlier_jobs(folder: Path, run: RunIdentity, part: int) -> set[str]:
    """The ids of the jobs that have left shards of this part in the folder."""
    return set(filter(None, map(job_in_name, folder.rglob(file_name(run, part, "*", "*")))))


def leave_start_mark(root: Path, settings: Settings) -> list[Path]:
    """Returns the marks for the job to remove: this one, and those of the part's earlier executions."""
    assert settings.shard
    folder, run, part = Path(settings.store, "shards"), identify_run(root, settings), settings.shard[0]
    head = Head(
        job=secrets.token_hex(6),
        role=START_MARK,
        run=run,
        part=part,
        attempt=provenance.ci_attempt(),
        build=current_build(),
    )
    make_private_folder(Path(settings.store))
    with suppress(WriteError, OSError):  # the job's own shard will fail too, and say why
        head.follows = sorted(earlier_jobs(folder, run, part))
        ShardWriter(folder / file_name(run, part, head.job, START_MARK), head).close()
        return list(folder.glob(file_name(run, part, "*", START_MARK)))
    return []


def remove_start_marks(marks: Iterable[Path]) -> None:
    for mark in marks:
        with suppress(OSError):
            mark.unlink()
