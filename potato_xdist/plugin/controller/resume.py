"""Keeps the time at which each job ended in this workspace, so that a resume can tell what was modified since.

Each job has a folder with one file, its *mark*. The mark's time of modification is the job's end.

Finds the job that --potato-resume continues, and what it keeps of it.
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
from potato_xdist.provenance import digests, git, modifications
from potato_xdist.provenance.conditions import (
    Conditions,
    Difference,
    describe,
    differences,
    how_to_allow,
    not_allowed,
    variable_digest,
)
from potato_xdist.provenance.modifications import Modifications, of_databases
from potato_xdist.provenance.watcher import InputWatcher, modified_at
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.judge import judge
from potato_xdist.shards import files
from potato_xdist.shards.entries import CONTROLLER, Head, Seal
from potato_xdist.shards.jobs import SelectedJobs, StoredJob, find_jobs, job_in_name, resumed_chain
from potato_xdist.shards.merge import Run
from potato_xdist.util.text import counted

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


_START_OVER = "Run without --potato-resume to start over."


class Resumed(NamedTuple):
    chain: list[StoredJob]
    kept: list[str]
    run: Run


def find_resumed(root: Path, head: Head, watcher: InputWatcher, ends: JobEnds, notes: list[str]) -> Resumed | None:
    """`head` is that of the job about to start. Its conditions gain those of the job that it resumes."""
    scan = find_jobs([root] if root.is_dir() else [])
    # A job that was stopped as it collected has no plan, and replaces nothing.
    planned = [job for job in scan.jobs.values() if CONTROLLER in job.files and job.head.plan]
    same_part = [job for job in planned if job.head.part == head.part]
    candidates = [job for job in same_part if not _other_identity(job.head, head)]
    replaced = {each for job in candidates for each in job.head.follows}
    candidates = [job for job in candidates if job.id not in replaced]
    if not candidates:
        if scan.unreadable:
            raise UsageError(f"can't resume: {next(iter(scan.unreadable.values()))} {_START_OVER}")
        if others := [_other_identity(job.head, head) for job in sorted(same_part, key=lambda job: -job.head.started)]:
            nearest = min(others, key=len)
            notes.append(f"the nearest run to resume had another {' and '.join(nearest)}")
        notes.append("found nothing to resume")
        return None
    part = head.plan and head.plan.part
    # A quick look at a few tests since the big run must not stand in its way.
    last = max(candidates, key=lambda job: (job.plan.part == part, job.head.started))
    damage: list[str] = []
    chain = resumed_chain(last, scan, damage)
    damage += [str(error) for path, error in scan.unreadable.items() if job_in_name(path) in {job.id for job in chain}]
    run = Run(SelectedJobs(head.run, {head.part: chain}), whole=False)
    if head.gate.makes_a_baseline:
        if _has_written_its_baseline(last.head, head.gate):
            notes.append("the baseline has been written since the last run began, so this one starts afresh")
            return None
    elif not damage and _is_complete_and_green(run, is_part=head.run.parts > 1):
        notes.append("the last run was complete and missed no threshold, so this one starts afresh")
        return None
    if reason := _difference(last.head, head):
        raise UsageError(f"can't resume: {reason}. {_START_OVER}")
    if last.files[CONTROLLER].format < files.FORMAT or last.id not in run.conditions:
        raise UsageError(f"can't resume: an older potato-xdist began the run. {_START_OVER}")
    if damage := damage + run.damage:
        raise UsageError(f"can't resume: {damage[0]} {_START_OVER}")
    assert head.conditions
    modifications = ends.modifications.get(last.id)
    if refused := _take_over(run.conditions[last.id], head.conditions, watcher, modifications):
        if modifications and not modifications.found and all(each.what != "file" for each in refused):
            # This process has imported the same suite, and so may have opened its index. That is no change.
            ends.end_with_this_process(last.id)
        raise UsageError(
            f"can't resume: the code or settings have changed: {describe(refused)}. {_START_OVER} "
            + how_to_allow(refused, "--potato-may-differ")
        )
    kept = _finished_tests(run, head.gate)
    notes.append(f"resumed: kept {counted(len(kept), 'finished test')}")
    return Resumed(chain, kept, run)


def _has_written_its_baseline(job: Head, gate: Gate) -> bool:
    """A run that was to be accepted is not done until then, even if it has all of its scores."""
    path = Path(gate.baseline or "")
    return path.is_file() and path.stat().st_mtime > job.started


def _is_complete_and_green(run: Run, is_part: bool) -> bool:
    """By its own gate, less what needs a baseline. A part with lost trials may yet turn `merge` red."""
    gate = run.gate.extended({"baseline": NO_BASELINE})
    losses = Evidence(run, run.gate, None).losses
    if run.findings.sampling or ((losses.lost - losses.unasked) if is_part else losses.uncovered) - losses.failed:
        return False
    return not is_red(judge(run, gate, scope="part" if is_part else "run").verdict)


def _finished_tests(run: Run, gate: Gate) -> list[str]:
    """A failed assertion is a result. An error, a skip or a missing score may have had a cause that has passed."""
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


def _other_identity(earlier: Head, now: Head) -> list[str]:
    """What makes them two runs."""

    def identity(head: Head) -> dict[str, object]:
        run = head.run
        # A run id that was only the commit changes with it, and that must be refused, not taken for a new run.
        known = {"run id": run.given_id, "experiment": run.dataset, "suite": run.suite, "number of parts": run.parts}
        # Another run's trials may be replays, which a baseline must not take for trials of its own.
        purpose = "--potato-accept" if head.gate.accept else "--potato-accept-new" if head.gate.accept_new else None
        return known | {"option": purpose}

    then = identity(earlier)
    return [
        f"{what} ({then[what] or 'none'}, not {value or 'none'})"
        for what, value in identity(now).items()
        if then[what] != value
    ]


def _difference(earlier: Head, now: Head) -> str | None:
    if earlier.run.commit != now.run.commit:
        return f"the run was of commit {earlier.run.commit or 'none'}, and this is {now.run.commit or 'none'}"
    then, plan = earlier.plan, now.plan
    assert then
    assert plan
    if (then.selection, then.part) != (plan.selection, plan.part):
        return f"the selection differs: the run had {counted(then.selected, 'test')}, and these are {plan.selected}"
    if then.parameters == plan.parameters and then.bindings != plan.bindings:
        return "the selection differs: the same positional ids (case0, case1) now stand for other parameters"
    if earlier.evals != now.evals:
        return "--potato-evals differs"
    if then.variants != plan.variants:
        return "--potato-by differs"
    if then.datasets != plan.datasets:
        return "the selection differs: a dataset's rows have changed"
    return None


def _take_over(
    earlier: Conditions, now: Conditions, watcher: InputWatcher, modifications: Modifications | None
) -> list[Difference]:
    """Looks again at all that the earlier job read, and adds it to `now`. Returns the differences that aren't allowed.

    There are `modifications` only if the earlier job ran in this workspace.
    """
    for name in earlier.files.keys() - now.files.keys():
        watcher.add_file(watcher.path(name))
    if earlier.sought_env_files:
        watcher.seek_env_files()
    now.add(watcher.take() or Conditions())
    now.variables |= {
        name: variable_digest(name, watcher.variables) for name in earlier.variables if " in " not in name
    }
    if earlier.environment is not None:
        now.environment = dict(watcher.variables)
    now.written |= earlier.written
    now.mentioned |= earlier.mentioned
    now.folders |= earlier.folders

    found = differences(earlier, now, now.written)
    if modifications:
        # Native code writes unseen. A database that differs, and was last written before the run ended, is its work.
        changed = {each.name for each in found if each.what == "file"}
        now.written |= of_databases(changed & modifications.untouched, watcher)
        found = differences(earlier, now, now.written)
        folders = tuple(f"{each.name}/" for each in modifications.found if each.what == "folder")  # for their files
        found = sorted({*modifications.found, *(each for each in found if not each.name.startswith(folders))})
    upgraded = [name for name, version in earlier.packages.items() if now.packages.get(name, version) != version]
    if upgraded:
        code = (Path(watcher.path(name)) for name in earlier.files if name.endswith(".py"))
        found += (Difference("package", name) for name in digests.imported_by(code, upgraded))
    now.mixed = sorted({*earlier.mixed, *map(str, found)})
    return not_allowed(found, now.may_differ)
