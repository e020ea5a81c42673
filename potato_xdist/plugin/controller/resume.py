"""This module finds the job that --potato-resume continues, checks that nothing has changed, and picks what to keep.

`find_resumed` does that. `JobEnds` helps it by keeping the time at which each job ended in this workspace.
"""

import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import pytest

from potato_xdist import provenance
from potato_xdist.config.gate import NO_BASELINE, Gate
from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError, UsageError
from potato_xdist.model.summary import is_red
from potato_xdist.plugin import startup
from potato_xdist.provenance import git
from potato_xdist.provenance.conditions import (
    IN_FILE,
    Conditions,
    Difference,
    describe_differences,
    differences,
    disallowed_differences,
    how_to_allow,
    variable_digest,
)
from potato_xdist.provenance.digests import packages_imported_by
from potato_xdist.provenance.modifications import Modifications, database_files, find_modifications
from potato_xdist.provenance.watcher import InputWatcher, modified_at
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.judge import judge
from potato_xdist.shards.entries import CONTROLLER, Head, Seal
from potato_xdist.shards.files import FORMAT
from potato_xdist.shards.jobs import SelectedJobs, ShardScan, StoredJob, find_jobs, job_in_name, resumed_chain
from potato_xdist.shards.merge import Run
from potato_xdist.util.text import counted

_START_OVER = "Run without --potato-resume to start over."
# This shell waits in the background for its input to close, and then writes a line.
_WRITE_AT_THE_END = ("/bin/sh", "-c", "exec 3<&0; (read line <&3; echo) &")
_JOB_ENDS: "pytest.StashKey[JobEnds]" = pytest.StashKey()


class Resumed(NamedTuple):
    """`Resumed` is what a new job takes over from the jobs that it continues."""

    chain: list[StoredJob]  # the first job and its resumes so far, oldest first
    kept: list[str]  # the tests that need not run again
    run: Run  # what those jobs logged


def find_resumed(root: Path, head: Head, watcher: InputWatcher, ends: "JobEnds", notes: list[str]) -> Resumed | None:
    """Return what to resume from the shards under `root`, or None to start afresh. Raise if it can't be resumed.

    `head` is that of the job about to start. Its conditions gain those of the job that it resumes. `notes` gains the
    lines that tell the user what was decided.
    """
    scan = find_jobs([root] if root.is_dir() else [])
    last = _job_to_resume(scan, head, notes)
    if not last:
        return None
    damage: list[str] = []
    chain = resumed_chain(last, scan, damage)
    ids_in_chain = {job.id for job in chain}
    damage += [str(error) for path, error in scan.unreadable.items() if job_in_name(path) in ids_in_chain]
    run = Run(SelectedJobs(head.run, {head.part: chain}), whole=False)

    if head.gate.makes_a_baseline:
        if _has_written_its_baseline(last.head, head.gate):
            notes.append("the baseline has been written since the last run began, so this one starts afresh")
            return None
    elif not damage and _is_complete_and_green(run, is_part=head.run.parts > 1):
        notes.append("the last run was complete and missed no threshold, so this one starts afresh")
        return None

    if reason := _why_other_tests(last.head, head):
        raise UsageError(f"can't resume: {reason}. {_START_OVER}")
    if last.files[CONTROLLER].format < FORMAT or last.id not in run.conditions:
        raise UsageError(f"can't resume: an older potato-xdist began the run. {_START_OVER}")
    damage = damage + run.damage
    if damage:
        raise UsageError(f"can't resume: {damage[0]} {_START_OVER}")
    assert head.conditions
    _require_same_conditions(last.id, run.conditions[last.id], head.conditions, watcher, ends)

    kept = _finished_tests(run, head.gate)
    notes.append(f"resumed: kept {counted(len(kept), 'finished test')}")
    return Resumed(chain, kept, run)


def _job_to_resume(scan: ShardScan, head: Head, notes: list[str]) -> StoredJob | None:
    """Return the last job of the same run and part that no later job has replaced."""
    # A job that was stopped as it collected has no plan, and replaces nothing.
    planned = [job for job in scan.jobs.values() if CONTROLLER in job.files and job.head.plan]
    same_part = [job for job in planned if job.head.part == head.part]
    same_run = [job for job in same_part if not _identity_differences(job.head, head)]
    replaced = {job_id for job in same_run for job_id in job.head.follows}
    candidates = [job for job in same_run if job.id not in replaced]
    if candidates:
        # A run of 500 tests is killed at 10:00, and `-k peru` runs one test at 10:05. A resume of all 500 takes the
        # first, as a job with the same tests wins over a newer one.
        tests_digest = head.plan and head.plan.part
        return max(candidates, key=lambda job: (job.plan.part == tests_digest, job.head.started))

    if scan.unreadable:
        raise UsageError(f"can't resume: {next(iter(scan.unreadable.values()))} {_START_OVER}")
    if same_part:
        newest_first = sorted(same_part, key=lambda job: -job.head.started)
        nearest = min((_identity_differences(job.head, head) for job in newest_first), key=len)
        notes.append(f"the nearest run to resume had another {' and '.join(nearest)}")
    notes.append("found nothing to resume")
    return None


def _identity_differences(earlier: Head, now: Head) -> list[str]:
    """Return what makes two jobs belong to different runs, such as "suite (ci, not nightly)"."""
    earlier_identity = _identity(earlier)
    return [
        f"{what} ({earlier_identity[what] or 'none'}, not {value or 'none'})"
        for what, value in _identity(now).items()
        if earlier_identity[what] != value
    ]


def _identity(head: Head) -> dict[str, object]:
    # Another run's trials may be replays, which a baseline must not take for trials of its own.
    accepting_option = None
    if head.gate.accept:
        accepting_option = "--potato-accept"
    elif head.gate.accept_new:
        accepting_option = "--potato-accept-new"
    return {
        # A run id that was only the commit changes with it, and that must be refused, not taken for a new run.
        "run id": head.run.given_id,
        "experiment": head.run.dataset,
        "suite": head.run.suite,
        "number of parts": head.run.parts,
        "option": accepting_option,
    }


def _has_written_its_baseline(job: Head, gate: Gate) -> bool:
    """Tell whether a run that was to be accepted is done. Until its file is written it isn't, even with all scores."""
    path = Path(gate.baseline or "")
    return path.is_file() and path.stat().st_mtime > job.started


def _is_complete_and_green(run: Run, is_part: bool) -> bool:
    """Tell whether a resume would add nothing. The run is judged by its own gate, less what needs a baseline."""
    gate = run.gate.extended({"baseline": NO_BASELINE})
    losses = Evidence(run, run.gate, None).losses
    # A part can't tell whether the whole run allows for its lost trials, so any of them may yet turn `merge` red.
    lost = (losses.lost - losses.unasked) if is_part else losses.uncovered
    if run.facts.sampling or lost - losses.failed:
        return False
    return not is_red(judge(run, gate, scope="part" if is_part else "run").verdict)


def _why_other_tests(earlier: Head, now: Head) -> str | None:
    """Return why two jobs don't run the same tests of the same commit, or None if they do."""
    if earlier.run.commit != now.run.commit:
        return f"the run was of commit {earlier.run.commit or 'none'}, and this is {now.run.commit or 'none'}"
    old_plan = earlier.plan
    plan = now.plan
    assert old_plan
    assert plan
    if old_plan.selection != plan.selection or old_plan.part != plan.part:
        return f"the selection differs: the run had {counted(old_plan.selected, 'test')}, and these are {plan.selected}"
    if old_plan.parameters == plan.parameters and old_plan.bindings != plan.bindings:
        return "the selection differs: the same positional ids (case0, case1) now stand for other parameters"
    if earlier.evals != now.evals:
        return "--potato-evals differs"
    if old_plan.variants != plan.variants:
        return "--potato-by differs"
    if old_plan.datasets != plan.datasets:
        return "the selection differs: a dataset's rows have changed"
    return None


def _require_same_conditions(
    earlier_job: str, earlier: Conditions, now: Conditions, watcher: InputWatcher, ends: "JobEnds"
) -> None:
    """Raise if the code or settings differ in a way that isn't allowed. `now` gains all that `earlier` depended on."""
    modifications = ends.modifications.get(earlier_job)  # There are some only if the job ran in this workspace.
    _look_again(earlier, now, watcher)
    found = differences(earlier, now, now.written)
    if modifications:
        # Native code writes unseen. A database that differs, and was last written before the run ended, is its work.
        changed_files = {difference.name for difference in found if difference.what == "file"}
        now.written |= database_files(changed_files & modifications.untouched, watcher)
        found = _with_modifications(differences(earlier, now, now.written), modifications)
    found += _upgraded_packages(earlier, now, watcher)
    now.mixed = sorted({*earlier.mixed, *map(str, found)})

    refused = disallowed_differences(found, now.may_differ)
    if not refused:
        return
    if modifications and not modifications.found and all(difference.what != "file" for difference in refused):
        # This process has imported the same suite, and so may have opened its index. The next try must not take that
        # for a change.
        ends.end_with_this_process(earlier_job)
    raise UsageError(
        f"can't resume: the code or settings have changed: {describe_differences(refused)}. {_START_OVER} "
        + how_to_allow(refused, "--potato-may-differ")
    )


def _look_again(earlier: Conditions, now: Conditions, watcher: InputWatcher) -> None:
    """Add to `now` today's digest of all that the earlier job used, as its kept scores depend on that."""
    # A kept test read prompts/refund.txt and looked up TOP_K. It won't run again, so this job would see neither.
    for name in earlier.files.keys() - now.files.keys():
        watcher.add_file(watcher.path(name))
    if earlier.sought_env_files:
        watcher.seek_env_files()
    now.add(watcher.take() or Conditions())
    for name in earlier.variables:
        if IN_FILE not in name:  # Those of a .env file came with the file.
            now.variables[name] = variable_digest(name, watcher.variables)
    if earlier.environment is not None:
        now.environment = dict(watcher.variables)
    now.written |= earlier.written
    now.mentioned |= earlier.mentioned
    now.folders |= earlier.folders


def _with_modifications(found: list[Difference], modifications: Modifications) -> list[Difference]:
    """Return both kinds of difference. A modified folder stands for the files in it."""
    folders = tuple(f"{modified.name}/" for modified in modifications.found if modified.what == "folder")
    outside_those = (difference for difference in found if not difference.name.startswith(folders))
    return sorted({*modifications.found, *outside_those})


def _upgraded_packages(earlier: Conditions, now: Conditions, watcher: InputWatcher) -> list[Difference]:
    """Return the packages that have another version, and that the earlier job's code imports."""
    upgraded = [name for name, version in earlier.packages.items() if now.packages.get(name, version) != version]
    if not upgraded:
        return []
    code = (Path(watcher.path(name)) for name in earlier.files if name.endswith(".py"))
    return [Difference("package", name) for name in packages_imported_by(code, upgraded)]


def _finished_tests(run: Run, gate: Gate) -> list[str]:
    """Return the tests that need not run again."""
    # A failed assertion is a result, so that test is kept. An error, a skip or a missing score may have had a cause
    # that has passed. With the threshold correct=0.9, a test that passed without a score for `correct` runs again.
    table = run.table
    unfinished = {table.tests[row] for row in table.stopped}
    evidence = Evidence(run, gate, None)
    for rule in gate.rules:
        unfinished |= evidence.missing_of(rule.subject).tests
    return [
        test
        for test, outcome in run.test_outcomes.items()
        if outcome == "failed" or (outcome in ("passed", "xfailed") and test not in unfinished)
    ]


class JobEnds:
    """`JobEnds` keep the time at which each job ended in this workspace, and find what was modified since.

    Each job has a folder with one file, its *mark*. The mark's time of modification is the job's end. Its first line
    is the folder's fingerprint, and its second is the path of the job's shards.

    Make this object before conftest.py loads. Merely to import a suite may write to its index, and so hide a change.
    """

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
                with suppress(OSError, InputError):  # The resume itself names any damage to the shards.
                    self._note_modifications(job)

    @classmethod
    def of(cls, config: pytest.Config, settings: Settings) -> "JobEnds":
        """Return this session's `JobEnds`. The first call makes them."""
        if _JOB_ENDS not in config.stash:
            config.stash[_JOB_ENDS] = cls(config, settings)
        return config.stash[_JOB_ENDS]

    def begin(self, job: str, shards: Path) -> None:
        """Make the mark of this job, whose files are in the folder `shards`. Remove marks whose shards have gone."""
        with suppress(OSError):  # Without a mark, a resume compares contents only, as in another workspace.
            for old_mark in self._marks():
                if old_mark.stat().st_size and not _shards_of(old_mark):  # An empty one is still being made.
                    shutil.rmtree(old_mark.parent, ignore_errors=True)
            mark = self._mark_of(job)
            mark.parent.mkdir(parents=True)
            mark.touch()  # A new file changes its folder's fingerprint, so it must exist first.
            mark.write_bytes(b"%s\n%s\n" % (_fingerprint(mark.parent), os.fsencode(shards.absolute())))
            self.end_with_this_process(job)

    def end_with_this_process(self, job: str) -> None:
        """Have the job's mark written to when this process ends, even if it is killed.

        The last line of a shard would be too early. A case that is killed has written to its database since then, and
        in any run pytest's reports and `atexit` functions come later.
        """
        mark = self._mark_of(job)
        self._config.add_cleanup(lambda: _touch(mark))  # This serves where there is no shell, or it dies with us.
        if os.name != "posix":
            return
        with suppress(OSError), open(mark, "ab") as output:
            # The system closes the writing end when this process dies, which wakes the shell.
            reading_end, writing_end = os.pipe()
            with open(reading_end, "rb") as pipe:
                subprocess.run(_WRITE_AT_THE_END, stdin=pipe, stdout=output, stderr=output, start_new_session=True)
            is_pytest_itself = {"pytest", "py.test"}.intersection(Path(sys.argv[0]).parts[-2:])
            if not is_pytest_itself:  # A program that calls pytest.main() may live on.
                self._config.add_cleanup(lambda: os.close(writing_end))

    def _mark_of(self, job: str) -> Path:
        return self._folder / job / "end"

    def _marks(self) -> list[Path]:
        return list(self._folder.glob("*/end"))

    def _jobs_of_part(self, part: int) -> list[StoredJob]:
        """Return the jobs of this part and commit that ran here, less any that a later job has replaced."""
        try:
            scan = find_jobs(path for mark in self._marks() if _is_original(mark) for path in _shards_of(mark))
        except (OSError, InputError):
            return []
        commit = provenance.commit(self._config.rootpath) if scan.jobs else ""
        jobs = [job for job in scan.jobs.values() if job.head.part == part and job.head.run.commit == commit]
        replaced = {job_id for job in jobs if job.head.plan for job_id in job.head.follows}
        return [job for job in jobs if CONTROLLER in job.files and job.id not in replaced]

    def _note_modifications(self, job: StoredJob) -> None:
        conditions = _read_conditions(job)
        if not conditions:
            return
        # The shards count too, as a worker may outlive a controller that was killed.
        files = [self._mark_of(job.id), *(shard.path for shard in job.files.values())]
        end = max(path.stat().st_mtime_ns for path in files)
        if not self._is_a_new_checkout(conditions, end):
            self.modifications[job.id] = find_modifications(end, conditions, self.edited_at_start or (), self._watcher)

    def _is_a_new_checkout(self, conditions: Conditions, end: int) -> bool:
        """Tell whether the mark has outlived the job's checkout. Then every module is newer, and times tell nothing."""
        checkout = self._watcher.checkout
        if self._folder.is_relative_to(checkout):
            return False
        modules = [path for path in map(self._watcher.path, conditions.modules) if Path(path).is_relative_to(checkout)]
        return all((modified_at(path) or end) > end for path in modules)


def _read_conditions(job: StoredJob) -> Conditions | None:
    """Return all that the job's processes were seen to use. This is much quicker than to read its results."""
    conditions = job.head.conditions
    if conditions:
        for seal in job.files[CONTROLLER].read(Seal):
            conditions.add(seal.seen or Conditions())
        for shard in job.files.values():
            shard.verify()
            for line in shard.entries("seen"):
                conditions.add(msgspec.convert(line["conditions"], Conditions))
    return conditions


def _fingerprint(folder: Path) -> bytes:
    """Return what no copy of this folder has, whatever made the copy: an artifact, a CI cache or an image."""
    status = folder.stat()
    return b"%d %d" % (status.st_ino, status.st_ctime_ns)


def _is_original(mark: Path) -> bool:
    return mark.read_bytes().partition(b"\n")[0] == _fingerprint(mark.parent)


def _shards_of(mark: Path) -> list[Path]:
    folder = mark.read_bytes().partition(b"\n")[2].rstrip(b"\n")
    return list(Path(os.fsdecode(folder)).glob(f"*-{mark.parent.name}-*.jsonl"))


def _touch(mark: Path) -> None:
    with suppress(OSError):
        os.utime(mark)
