"""Keeps the time at which each job ended in this workspace, so that a resume can tell what was modified since.

Each job has a folder with one file, its *mark*. The mark's time of modification is the job's end.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from potato_xdist import provenance
from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError
from potato_xdist.plugin.invocation import startup
from potato_xdist.provenance import git, modifications
from potato_xdist.provenance.conditions import Conditions
from potato_xdist.provenance.modifications import Modifications
from potato_xdist.provenance.watcher import modified_at
from potato_xdist.shards.entries import CONTROLLER, Seal
from potato_xdist.shards.jobs import StoredJob, find_jobs

# A shell that waits in the background for its input to close, and then writes a line.
_WRITE_AT_THE_END = ("/bin/sh", "-c", "exec 3<&0; (read line <&3; echo) &")
_JOB_ENDS: "pytest.StashKey[JobEnds]" = pytest.StashKey()


class JobEnds:
    """Make it before conftest.py loads. Merely to import a suite may write to its index, and hide an earlier change."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._config = config
        self._watcher = startup.watcher(config, settings)
        cache = startup.cache_dir(config)
        self._folder = cache / "potato-xdist-ends" if cache else Path(settings.store, "ends").absolute()
        self.edited_at_start: list[Path] | None = None  # the files that differed from the commit
        self.modifications: dict[str, Modifications] = {}  # for each job that ran here, and that may be resumed
        if settings.resume or settings.shard:
            self.edited_at_start = git.status(config.rootpath).edited
        if settings.resume:
            for job in self._jobs_of_part(settings.shard[0] if settings.shard else 1):
                with suppress(OSError, InputError):  # the resume names any damage to the shards
                    self._look_back(job)

    @classmethod
    def of(cls, config: pytest.Config, settings: Settings) -> "JobEnds":
        if _JOB_ENDS not in config.stash:
            config.stash[_JOB_ENDS] = cls(config, settings)
        return config.stash[_JOB_ENDS]

    def begin(self, job: str, shards: Path) -> None:
        """Marks this job, whose files are in the folder `shards`. Marks whose shards have gone are removed."""
        with suppress(OSError):  # without a mark, a resume compares contents only, as in another workspace
            for mark in self._marks():
                if mark.stat().st_size and not _shards_of(mark):  # an empty one is being made
                    shutil.rmtree(mark.parent, ignore_errors=True)
            mark = self._folder / job / "end"
            mark.parent.mkdir(parents=True)
            mark.touch()
            mark.write_bytes(b"%s\n%s\n" % (_identity(mark.parent), os.fsencode(shards.absolute())))
            self.end_with_this_process(job)

    def end_with_this_process(self, job: str) -> None:
        """Has the job's mark written to when this process ends, even if it is killed.

        The last line of a shard would be too early. A case that is killed has written to its database since then, and
        in any run pytest's reports and `atexit` functions come later.
        """
        mark = self._folder / job / "end"
        self._config.add_cleanup(lambda: _touch(mark))  # for where there is no shell, or it dies with us
        if os.name != "posix":
            return
        with suppress(OSError), open(mark, "ab") as output:
            reading, writing = os.pipe()
            with open(reading, "rb") as pipe:
                subprocess.run(_WRITE_AT_THE_END, stdin=pipe, stdout=output, stderr=output, start_new_session=True)
            if not {"pytest", "py.test"}.intersection(Path(sys.argv[0]).parts[-2:]):
                self._config.add_cleanup(lambda: os.close(writing))  # a program that calls pytest.main() may live on

    def _marks(self) -> list[Path]:
        return list(self._folder.glob("*/end"))

    def _jobs_of_part(self, part: int) -> list[StoredJob]:
        """Those of this commit that ran here, less any that a later job has replaced."""
        try:
            scan = find_jobs(path for mark in self._marks() if _is_original(mark) for path in _shards_of(mark))
        except (OSError, InputError):
            return []
        commit = provenance.commit(self._config.rootpath) if scan.jobs else ""
        jobs = [job for job in scan.jobs.values() if (job.head.part, job.head.run.commit) == (part, commit)]
        replaced = {each for job in jobs if job.head.plan for each in job.head.follows}
        return [job for job in jobs if CONTROLLER in job.files and job.id not in replaced]

    def _look_back(self, job: StoredJob) -> None:
        conditions = _conditions_of(job)
        if not conditions:
            return
        files = [self._folder / job.id / "end", *(shard.path for shard in job.files.values())]
        end = max(path.stat().st_mtime_ns for path in files)  # a worker may outlive a controller that was killed
        checkout = self._watcher.checkout
        if not self._folder.is_relative_to(checkout):  # then the mark outlives the checkout, which may be a new one
            code = [path for path in map(self._watcher.path, conditions.modules) if Path(path).is_relative_to(checkout)]
            if all((modified_at(path) or end) > end for path in code):
                return
        self.modifications[job.id] = modifications.since(end, conditions, self.edited_at_start or (), self._watcher)


def _conditions_of(job: StoredJob) -> Conditions | None:
    """All that its processes were seen to use. It is much quicker than to read its results."""
    conditions = job.head.conditions
    if conditions:
        for seal in job.files[CONTROLLER].read(Seal):
            conditions.add(seal.seen or Conditions())
        for shard in job.files.values():
            shard.verify()
            for line in shard.entries("seen"):
                conditions.add(msgspec.convert(line["conditions"], Conditions))
    return conditions


def _identity(folder: Path) -> bytes:
    """No copy of a folder has this, whatever made it: an artifact, a CI cache or an image."""
    status = folder.stat()
    return b"%d %d" % (status.st_ino, status.st_ctime_ns)


def _is_original(mark: Path) -> bool:
    return mark.read_bytes().partition(b"\n")[0] == _identity(mark.parent)


def _shards_of(mark: Path) -> list[Path]:
    folder = mark.read_bytes().partition(b"\n")[2].rstrip(b"\n")
    return list(Path(os.fsdecode(folder)).glob(f"*-{mark.parent.name}-*.jsonl"))


def _touch(mark: Path) -> None:
    with suppress(OSError):
        os.utime(mark)
