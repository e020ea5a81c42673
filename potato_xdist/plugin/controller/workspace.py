"""This module manages the folder where a job keeps its shards.

A part first leaves a *start mark* there, a shard that says only that the part has started. If the job dies before it
has a shard of its own, the mark keeps `merge` from taking the part's older shards for the current ones.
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

_KEPT_RUNS = 10  # in pytest's cache
_IDLE_SECONDS = 24 * 3600  # Without locks, a run that has written nothing for this long counts as over.


class Workspace:
    """A `Workspace` is where a job's shards go.

    For a part, that is the store. An unsplit run gets a folder of its own in pytest's cache. Without that cache,
    `root` is None, and the folder is a temporary one.
    """

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._is_store = bool(settings.shard)
        self._lock: FileLock | None = None
        self.root = Path(settings.store, "shards") if settings.shard else cache_folder(config)
        if settings.where:  # Such a run must not be resumed, nor take the place of the one that it looks at.
            self.root = None
        if self.root is None and settings.resume:
            raise UsageError(
                "--potato-resume needs pytest's cache: drop -p no:cacheprovider, or add --potato-shard=1/1."
            )

    def claim(self, job: str, resumed: Path | None) -> Path:
        """Return the folder for this job's shards. `resumed` is that of the job that it resumes, if any.

        In pytest's cache, the folder is locked, and old runs are removed.
        """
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
            except OSError:  # The job can do without: the lock only keeps other runs from pruning or resuming it.
                self._lock = None
        self._prune(self.root, folder)
        return folder

    def release(self, folder: Path, is_needed: bool) -> None:
        """Unlock the folder. Remove a temporary one, unless it `is_needed`."""
        if self._lock:
            self._lock.release()
        if self.root is None and not is_needed:
            shutil.rmtree(folder, ignore_errors=True)

    def _prune(self, root: Path, own: Path) -> None:
        """Remove the oldest runs to make room for this one, whose folder is `own`. Spare those that still go on."""
        with suppress(OSError):  # Another run is pruning too.
            folders = sorted((path for path in root.iterdir() if path.is_dir()), key=lambda path: path.stat().st_mtime)
            for folder in folders[: -(_KEPT_RUNS - 1)]:
                if self._lock:
                    with suppress(Timeout), FileLock(folder.with_suffix(".lock"), timeout=0):
                        shutil.rmtree(folder)
                        folder.with_suffix(".lock").unlink()
                elif folder != own and _is_idle(folder):
                    shutil.rmtree(folder)


def _is_idle(folder: Path) -> bool:
    return all(time.time() - path.stat().st_mtime > _IDLE_SECONDS for path in (folder, *folder.iterdir()))


def cache_folder(config: pytest.Config) -> Path | None:
    """Return our folder in pytest's cache, or None if the cache is off or can't be written."""
    try:
        folder = config.cache.mkdir("potato-xdist") if hasattr(config, "cache") else None
    except OSError:  # The checkout is read-only. pytest too carries on without its cache.
        return None
    return folder if folder and os.access(folder, os.W_OK) else None


def identify_run(root: Path, settings: Settings) -> RunIdentity:
    """Return what all the jobs of one run share. `root` is pytest's rootdir."""
    commit = provenance.commit(root)
    run_id = settings.run_id or provenance.ci_run_id() or commit or "local"
    parts = settings.shard[1] if settings.shard else 1
    return RunIdentity(id=run_id, commit=commit, dataset=settings.experiment, suite=settings.suite, parts=parts)


def earlier_jobs(folder: Path, run: RunIdentity, part: int) -> set[str]:
    """Return the ids of the jobs that have left shards of this part in the folder."""
    return set(filter(None, map(job_in_name, folder.rglob(file_name(run, part, "*", "*")))))


def leave_start_mark(root: Path, settings: Settings) -> list[Path]:
    """Write this part's start mark. Return the marks for the job to remove: this one, and any earlier ones."""
    assert settings.shard
    folder = Path(settings.store, "shards")
    run = identify_run(root, settings)
    part = settings.shard[0]
    head = Head(
        job=secrets.token_hex(6),
        role=START_MARK,
        run=run,
        part=part,
        attempt=provenance.ci_attempt(),
        build=current_build(),
    )
    make_private_folder(Path(settings.store))
    with suppress(WriteError, OSError):  # The job's own shard will fail too, and say why.
        head.follows = sorted(earlier_jobs(folder, run, part))
        ShardWriter(folder / file_name(run, part, head.job, START_MARK), head).close()
        return list(folder.glob(file_name(run, part, "*", START_MARK)))
    return []


def remove_start_marks(marks: Iterable[Path]) -> None:
    """Remove what `leave_start_mark` returned, once the job's own shard stands for the part."""
    for mark in marks:
        with suppress(OSError):
            mark.unlink()
