"""Tells the current run from older ones whose shards are still there, as in a CI workspace that persists.

Finds the jobs in a set of shard files, and chooses the ones that stand for a run.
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

# Each is the same in every build of one pipeline.
_PIPELINES = ("GITHUB_WORKFLOW", "CI_PIPELINE_SOURCE", "BUILDKITE_PIPELINE_SLUG", "SYSTEM_DEFINITIONID")


def current_build() -> Build | None:
    jenkins_job = os.environ.get("BUILD_TAG", "").rpartition("-")[0]
    pipeline = next(filter(None, map(os.environ.get, _PIPELINES)), jenkins_job)
    return Build(build_id, escape_surrogates(pipeline)) if (build_id := provenance.ci_run_id()) else None


@dataclass
class CurrentRun:
    """The run that the surroundings of `merge` name."""

    run_id: str | None
    build: Build | None
    commit: str
    has_paths: bool  # whether the user chose the input, and so may mean another run

    @classmethod
    def here(cls, has_paths: bool) -> "CurrentRun":
        run_id = escape_surrogates(os.environ.get("POTATO_EVAL_RUN_ID", "").strip()) or None
        build = current_build()
        return cls(run_id, build, "" if build else provenance.commit(Path.cwd()), has_paths)

    @property
    def name(self) -> str:
        names = [f"run {self.run_id}"] if self.run_id else []
        if self.build:
            names.append(f"CI run {self.build.id}")
        elif self.commit:
            names.append(f"commit {self.commit}")
        return " of ".join(names)

    def is_run_of(self, heads: Sequence[Head]) -> bool:
        """`heads` are those of one run's jobs."""
        run = heads[0].run
        if self.run_id not in (None, run.id):
            return False
        if self.build:
            return self.build.id in {run.id, *(head.build.id for head in heads if head.build)}
        return not (self.commit and run.commit) or run.commit == self.commit

    def may_stand_in(self, heads: Sequence[Head]) -> bool:
        """Whether this run may be merged, though it isn't the current one: a later pipeline can judge it."""
        pipeline = self.build and self.build.pipeline
        if pipeline and any(head.build and head.build.pipeline == pipeline for head in heads):
            return False
        return self.has_paths or bool(self.build and self.run_id == heads[0].run.id)


_NAME = re.compile(r"potato-(?P<run>[0-9a-f]{8})-\d+of\d+-(?P<job>[0-9a-f]{12})-.+\.jsonl")


def file_name(run: RunIdentity, part: int, job: str, role: str) -> str:
    role = re.sub(r"[^\w*]", "_", role, flags=re.ASCII)
    return f"potato-{run.key}-{part}of{run.parts}-{job}-{role}.jsonl"


def job_in_name(path: Path) -> str | None:
    match = _NAME.fullmatch(path.name)
    return match["job"] if match else None


@dataclass
class StoredJob:
    """One execution of one part: one pytest command."""

    files: dict[str, Shard] = field(default_factory=dict)  # by role

    @property
    def head(self) -> Head:
        return (self.files.get(CONTROLLER) or next(iter(self.files.values()))).head

    @property
    def id(self) -> str:
        return self.head.job

    @property
    def plan(self) -> PlanDigests:
        """Only for a job that finished collecting."""
        assert self.head.plan
        return self.head.plan

    @property
    def label(self) -> str:
        """How messages start that are about this job."""
        parts = self.head.run.parts
        return f"part {self.head.part}/{parts}: " if parts > 1 else ""

    def add(self, shard: Shard) -> None:
        other = self.files.get(shard.head.role)
        if other:
            shorter, shard = sorted((other, shard), key=lambda each: each.size)
            if shorter.checksum(shorter.size) != shard.checksum(shorter.size):
                raise InputError(
                    f"{shorter.path} and {shard.path} are copies of one shard, but differ. Remove the damaged one."
                )
        self.files[shard.head.role] = shard


@dataclass
class ShardScan:
    """The jobs that some files hold, by id."""

    jobs: dict[str, StoredJob]
    unreadable: dict[Path, InputError]


def find_jobs(paths: Iterable[Path]) -> ShardScan:
    jobs: dict[str, StoredJob] = defaultdict(StoredJob)
    unreadable = {}
    for path in _shard_files(paths):
        try:
            shard = Shard.open(path)
        except InputError as error:
            if os.path.lexists(path):  # else a job has just removed its start mark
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
        return True  # so that it is reported


@dataclass
class SelectedJobs:
    """For each part that has any, the jobs whose results count: the last one, after those that it resumed."""

    run: RunIdentity
    parts: dict[int, list[StoredJob]]
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def select_jobs(scan: ShardScan, wanted: str | None = None, current: CurrentRun | None = None) -> SelectedJobs:
    """Of the run whose id or key is `wanted`, or else of the `current` one, or else of the only one."""
    if scan.unreadable and not scan.jobs:
        raise next(iter(scan.unreadable.values()))
    jobs = _one_run(list(scan.jobs.values()), wanted, current)
    selected = SelectedJobs(jobs[0].head.run, {})
    by_part = defaultdict(list)
    for job in jobs:
        by_part[job.head.part].append(job)
    for part, executions in sorted(by_part.items()):
        last = _last(executions)
        selected.parts[part] = chain = resumed_chain(last, scan, selected.gaps)
        if len(executions) > len(chain):
            attempt = last.head.attempt
            is_retry = any(job.head.attempt < attempt for job in executions)
            winner = f"CI attempt {attempt}" if is_retry else "the rerun"
            selected.notes.append(f"{last.label}ran {len(executions)} times, and {winner} stands for it")
    replaced = {job.id for job in jobs}.union(*(job.head.follows for job in jobs))
    replaced -= {each for chain in selected.parts.values() for each in (chain[-1].id, *chain[-1].head.resumes)}
    other_runs = {job.head.run.key for job in scan.jobs.values()} - {selected.run.key}
    for path, error in scan.unreadable.items():
        name = _NAME.fullmatch(path.name)
        if not name or (name["job"] not in replaced and name["run"] not in other_runs):
            selected.gaps.append(str(error))
    if missing := [f"{part}/{selected.run.parts}" for part in range(1, selected.run.parts + 1) if part not in by_part]:
        selected.gaps.append(
            f"missing part {listing(missing, 50)}: no shard of it was found. "
            "Rerun that job, or check that its shards were uploaded and downloaded."
        )
    return selected


def resumed_chain(last: StoredJob, scan: ShardScan, gaps: list[str]) -> list[StoredJob]:
    """The jobs that `last` resumed, oldest first, and then itself. One that is missing adds to `gaps`."""
    if absent := [each for each in last.head.resumes if each not in scan.jobs]:
        gaps.append(
            f"{last.label}the shards of the job that it resumed are missing ({listing(absent)} in their names). "
            "Add them, or rerun without --potato-resume."
        )
    return [*(scan.jobs[each] for each in last.head.resumes if each in scan.jobs), last]


def _one_run(jobs: Sequence[StoredJob], wanted: str | None, current: CurrentRun | None) -> list[StoredJob]:
    runs = defaultdict(list)
    for job in jobs:
        runs[job.head.run.key].append(job)
    if not runs:
        raise InputError("no shard files found. Give the folders that hold the shards of the --potato-shard jobs.")
    matching = {key: each for key, each in runs.items() if wanted in (None, key, each[0].head.run.id)}
    if current and wanted is None:
        heads = {key: [job.head for job in each] for key, each in runs.items()}
        matching = {key: runs[key] for key in runs if current.is_run_of(heads[key])}
        matching = matching or {key: runs[key] for key in runs if current.may_stand_in(heads[key])}
    if len(matching) == 1:
        return next(iter(matching.values()))
    lines = [_describe_run(each) for _, each in sorted((matching or runs).items())]
    remedy = "Pick one with --run-id and the key on its left, or give only that run's files."
    if matching:
        problem = f"the input holds {len(matching)} different runs"
    elif current and wanted is None:
        problem = f"the input holds no shard of the current run ({current.name}), only of others"
        remedy = "Run this run's parts first. To merge another run, give --run-id and the key on its left."
    else:
        problem = f"the input holds no run {wanted!r}"
    raise InputError("\n".join([f"{problem}:", *lines, remedy]))


def _describe_run(jobs: Sequence[StoredJob]) -> str:
    run = jobs[0].head.run
    parts = listing([str(part) for part in sorted({job.head.part for job in jobs})])
    return (
        f"  {run.key}  run {run.id}, commit {run.commit}, experiment {run.dataset}, suite {run.suite}, "
        f"parts {parts} of {run.parts}"
    )


def _last(executions: Sequence[StoredJob]) -> StoredJob:
    """The execution of a part that stands for it."""
    replaced = {each for job in executions for each in job.head.follows}
    standing = [job for job in executions if job.id not in replaced]
    # A clash in an earlier attempt counts too: a retry of half of a two-model matrix must not blend the models.
    for attempt in {job.head.attempt for job in standing}:
        rivals = [job for job in standing if job.head.attempt == attempt]
        if len(rivals) > 1:
            paths = [str(next(iter(job.files.values())).path) for job in rivals]
            raise InputError(
                f"{rivals[0].label or 'part 1/1: '}ran {len(rivals)} times in one CI attempt, and none is known to be "
                f"the later: {listing(paths)}. Remove one job's files. If they are different runs, such as two "
                "models, give each its own --potato-run-id or --potato-experiment."
            )
    return max(standing, key=lambda job: job.head.attempt)
