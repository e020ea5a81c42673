"""This module finds the jobs in a set of shard files, and chooses the ones that stand for a run.

The files may hold older runs, as in a CI workspace that persists, and several jobs for one part, as after a retry. So
`select_jobs` first chooses one run, and then the last job of each of its parts.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from potato_xdist import provenance
from potato_xdist.errors import InputError
from potato_xdist.shards.entries import CONTROLLER, Build, Head, PlanDigests, RunIdentity
from potato_xdist.shards.files import MAGIC, Shard
from potato_xdist.util.text import escape_surrogates, listing

# Each CI system has one of these variables, whose value is the same in every build of one pipeline.
_PIPELINE_VARIABLES = ("GITHUB_WORKFLOW", "CI_PIPELINE_SOURCE", "BUILDKITE_PIPELINE_SLUG", "SYSTEM_DEFINITIONID")

_FILE_NAME = re.compile(r"potato-(?P<run>[0-9a-f]{8})-\d+of\d+-(?P<job>[0-9a-f]{12})-.+\.jsonl")


def current_build() -> Build | None:
    """Return the CI run that this process is in, if any."""
    build_id = provenance.ci_run_id()
    if not build_id:
        return None
    jenkins_job = os.environ.get("BUILD_TAG", "").rpartition("-")[0]  # The tag ends in the build's number.
    pipeline = next(filter(None, map(os.environ.get, _PIPELINE_VARIABLES)), jenkins_job)
    return Build(build_id, escape_surrogates(pipeline))


@dataclass
class CurrentRun:
    """A `CurrentRun` is the run that `merge` expects to find, going by its variables and its checkout."""

    run_id: str | None  # from POTATO_EVAL_RUN_ID
    build: Build | None
    commit: str  # empty in CI, where the build says more
    has_paths: bool  # whether the user chose the input, and so may mean another run

    @classmethod
    def here(cls, has_paths: bool) -> "CurrentRun":
        run_id = escape_surrogates(os.environ.get("POTATO_EVAL_RUN_ID", "").strip()) or None
        build = current_build()
        return cls(run_id, build, "" if build else provenance.commit(Path.cwd()), has_paths)

    @property
    def name(self) -> str:
        """Return how a message names it, as in "run nightly of CI run 42"."""
        names = [f"run {self.run_id}"] if self.run_id else []
        if self.build:
            names.append(f"CI run {self.build.id}")
        elif self.commit:
            names.append(f"commit {self.commit}")
        return " of ".join(names)

    def is_run_of(self, heads: Sequence[Head]) -> bool:
        """Tell whether the jobs with these heads, which are all of one run, are the current run.

        If a run id is set, the run must have it. In CI run 42, the run must also have the id 42, or a job from that
        build. Outside CI, it must be of the commit that is checked out, where both commits are known.
        """
        run = heads[0].run
        if self.run_id is not None and self.run_id != run.id:
            return False
        if self.build:
            build_ids = {head.build.id for head in heads if head.build}
            return self.build.id == run.id or self.build.id in build_ids
        if self.commit and run.commit:
            return run.commit == self.commit
        return True

    def may_stand_in(self, heads: Sequence[Head]) -> bool:
        """Tell whether the run with these heads may be merged, though it isn't the current one.

        Say that `merge` runs in build 42 of the pipeline "gate", and finds no shard of that build:

        - Shards from build 41 of "gate" are leftovers. They never stand in, as they would give an old verdict.
        - Shards from the pipeline "evals" may be what "gate" is there to judge. They stand in if the user gave their
          paths or their run id.
        """
        pipeline = self.build and self.build.pipeline
        if pipeline and any(head.build and head.build.pipeline == pipeline for head in heads):
            return False
        return self.has_paths or bool(self.build and self.run_id == heads[0].run.id)


def file_name(run: RunIdentity, part: int, job: str, role: str) -> str:
    """Return a shard's name, as in potato-1a2b3c4d-2of4-0123456789ab-gw0.jsonl. A "*" stays, for use in a glob."""
    role = re.sub(r"[^\w*]", "_", role, flags=re.ASCII)
    return f"potato-{run.key}-{part}of{run.parts}-{job}-{role}.jsonl"


def job_in_name(path: Path) -> str | None:
    """Return the id of the job in a shard's file name, or None if it isn't named like a shard."""
    match = _FILE_NAME.fullmatch(path.name)
    return match["job"] if match else None


@dataclass
class StoredJob:
    """A `StoredJob` has the shards of one job: one pytest command, which ran one part."""

    files: dict[str, Shard] = field(default_factory=dict)  # by role

    @property
    def head(self) -> Head:
        """Return the head of the controller's file or, if that is missing, of any other."""
        return (self.files.get(CONTROLLER) or next(iter(self.files.values()))).head

    @property
    def id(self) -> str:
        return self.head.job

    @property
    def plan(self) -> PlanDigests:
        """Return what the job was to run. Ask this only of a job that finished collecting."""
        assert self.head.plan
        return self.head.plan

    @property
    def label(self) -> str:
        """Return the start of a message about this job, as in "part 2/4: ". It is empty if the run isn't split."""
        parts = self.head.run.parts
        return f"part {self.head.part}/{parts}: " if parts > 1 else ""

    def add(self, shard: Shard) -> None:
        """Add a file. Of two copies of one shard, keep the longer, which must start with the shorter."""
        other = self.files.get(shard.head.role)
        if other:
            shorter, shard = sorted((other, shard), key=lambda copy: copy.size)
            if shorter.checksum(shorter.size) != shard.checksum(shorter.size):
                raise InputError(
                    f"{shorter.path} and {shard.path} are copies of one shard, but differ. Remove the damaged one."
                )
        self.files[shard.head.role] = shard


@dataclass
class ShardScan:
    """A `ShardScan` has the jobs that some files hold, by id, and the files that couldn't be read as shards."""

    jobs: dict[str, StoredJob]
    unreadable: dict[Path, InputError]


def find_jobs(paths: Iterable[Path]) -> ShardScan:
    """Open each shard among these files and under these folders, and group them by job."""
    jobs: dict[str, StoredJob] = defaultdict(StoredJob)
    unreadable = {}
    for path in _shard_files(paths):
        try:
            shard = Shard.open(path)
        except InputError as error:
            if os.path.lexists(path):  # Otherwise it was a start mark, which its job has just removed.
                unreadable[path] = error
        else:
            jobs[shard.head.job].add(shard)
    return ShardScan(dict(jobs), unreadable)


def _shard_files(paths: Iterable[Path]) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise InputError(f"can't read {error.filename}: {error.strerror}. Give the folder that holds the jobs' shards.")

    for path in paths:
        if path.is_file():
            yield path
            continue
        for folder, folders, names in os.walk(path, onerror=refuse):
            folders.sort()
            files = (Path(folder, name) for name in sorted(names) if name.endswith(".jsonl"))
            yield from (file for file in files if job_in_name(file) or _starts_like_a_shard(file))


def _starts_like_a_shard(path: Path) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return True  # Opening it as a shard will report the error.


@dataclass
class SelectedJobs:
    """These are the jobs whose results count, with what was noticed as they were chosen."""

    run: RunIdentity
    # By the number of each part that has shards: the jobs that its last job resumed, oldest first, and then that job.
    parts: dict[int, list[StoredJob]]
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def select_jobs(scan: ShardScan, wanted: str | None = None, current: CurrentRun | None = None) -> SelectedJobs:
    """Choose one run, and the jobs that stand for each of its parts.

    The run is the one whose id or key is `wanted`, or else the `current` one, or else the only one.
    """
    if scan.unreadable and not scan.jobs:
        raise next(iter(scan.unreadable.values()))
    jobs = _jobs_of_one_run(list(scan.jobs.values()), wanted, current)
    selected = SelectedJobs(jobs[0].head.run, {})

    by_part = defaultdict(list)
    for job in jobs:
        by_part[job.head.part].append(job)
    for part, jobs_of_part in sorted(by_part.items()):
        last = _last_job(jobs_of_part)
        selected.parts[part] = resumed_chain(last, scan, selected.gaps)
        if len(jobs_of_part) > len(selected.parts[part]):
            selected.notes.append(_describe_rerun(last, jobs_of_part))

    selected.gaps += _unreadable_files_that_matter(scan, jobs, selected)
    parts = selected.run.parts
    if missing := [f"{part}/{parts}" for part in range(1, parts + 1) if part not in by_part]:
        selected.gaps.append(
            f"missing part {listing(missing, 50)}: no shard of it was found. "
            "Rerun that job, or check that its shards were uploaded and downloaded."
        )
    return selected


def resumed_chain(last: StoredJob, scan: ShardScan, gaps: list[str]) -> list[StoredJob]:
    """Return the jobs that `last` resumed, oldest first, and then `last`. Add to `gaps` if any is missing."""
    if absent := [job_id for job_id in last.head.resumes if job_id not in scan.jobs]:
        gaps.append(
            f"{last.label}the shards of the job that it resumed are missing ({listing(absent)} in their names). "
            "Add them, or rerun without --potato-resume."
        )
    resumed = [scan.jobs[job_id] for job_id in last.head.resumes if job_id in scan.jobs]
    return [*resumed, last]


def _jobs_of_one_run(jobs: Sequence[StoredJob], wanted: str | None, current: CurrentRun | None) -> list[StoredJob]:
    """Return the jobs of the run that is meant. Raise unless exactly one run matches."""
    jobs_by_key = defaultdict(list)
    for job in jobs:
        jobs_by_key[job.head.run.key].append(job)
    runs = [jobs_by_key[key] for key in sorted(jobs_by_key)]
    if not runs:
        raise InputError("no shard files found. Give the folders that hold the shards of the --potato-shard jobs.")

    if wanted is not None:
        matching = [run for run in runs if wanted in (run[0].head.run.key, run[0].head.run.id)]
    elif current:
        matching = [run for run in runs if current.is_run_of([job.head for job in run])]
        if not matching:
            matching = [run for run in runs if current.may_stand_in([job.head for job in run])]
    else:
        matching = runs
    if len(matching) == 1:
        return matching[0]

    remedy = "Pick one with --run-id and the code at the start of its line, or give only that run's files."
    if matching:
        problem = f"the input holds {len(matching)} different runs"
    elif current and wanted is None:
        problem = f"the input holds no shard of the current run ({current.name}), only of others"
        remedy = (
            "Run this run's parts first. To merge another run, give --run-id and the code at the start of its line."
        )
    else:
        problem = f"the input holds no run {wanted!r}"
    raise InputError("\n".join([f"{problem}:", *map(_describe_run, matching or runs), remedy]))


def _describe_run(jobs: Sequence[StoredJob]) -> str:
    run = jobs[0].head.run
    parts = listing([str(part) for part in sorted({job.head.part for job in jobs})])
    fields = {"run": run.id, "commit": run.commit, "experiment": run.dataset, "suite": run.suite}
    known = ", ".join(f"{name} {value}" for name, value in fields.items() if value)
    return f"  {run.key}  {known}, parts {parts} of {run.parts}"


def _last_job(jobs: Sequence[StoredJob]) -> StoredJob:
    """Return the job that stands for a part, among all the jobs that ran it. No clock is trusted for that.

    - A ran, and B ran later in the same store. B's head says that it follows A, so B stands.
    - A ran in CI attempt 1, and B on another machine in attempt 2. B stands, as its attempt is the higher.
    - A and B ran in the same attempt, and neither follows the other. That raises, as they may be different runs.
    """
    replaced = {job_id for job in jobs for job_id in job.head.follows}
    candidates = [job for job in jobs if job.id not in replaced]
    # A clash in an earlier attempt counts too: a retry of half of a two-model matrix must not blend the models.
    for attempt in {job.head.attempt for job in candidates}:
        rivals = [job for job in candidates if job.head.attempt == attempt]
        if len(rivals) > 1:
            paths = [str(next(iter(job.files.values())).path) for job in rivals]
            raise InputError(
                f"{rivals[0].label or 'part 1/1: '}ran {len(rivals)} times in one CI attempt, and none is known to be "
                f"the later: {listing(paths)}. Remove one job's files. If they are different runs, such as two "
                "models, give each its own --potato-run-id or --potato-experiment."
            )
    return max(candidates, key=lambda job: job.head.attempt)


def _describe_rerun(last: StoredJob, jobs_of_part: Sequence[StoredJob]) -> str:
    is_retry = any(job.head.attempt < last.head.attempt for job in jobs_of_part)
    winner = f"CI attempt {last.head.attempt}" if is_retry else "the rerun"
    return f"{last.label}ran {len(jobs_of_part)} times, and only {winner} counts"


def _unreadable_files_that_matter(
    scan: ShardScan, jobs_of_run: Sequence[StoredJob], selected: SelectedJobs
) -> Iterator[str]:
    """Yield a gap for each unreadable file, unless its name shows that it is of a replaced job or of another run."""
    replaced_jobs = {job.id for job in jobs_of_run}
    for job in jobs_of_run:
        replaced_jobs.update(job.head.follows)
    for *_, last in selected.parts.values():
        replaced_jobs -= {last.id, *last.head.resumes}
    other_runs = {job.head.run.key for job in scan.jobs.values()} - {selected.run.key}

    for path, error in scan.unreadable.items():
        name = _FILE_NAME.fullmatch(path.name)
        is_irrelevant = name and (name["job"] in replaced_jobs or name["run"] in other_runs)
        if not is_irrelevant:
            yield str(error)
