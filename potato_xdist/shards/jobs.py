"""Finds the jobs in a set of shard files, and chooses the ones that stand for a run."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from potato_xdist.codec import digest
from potato_xdist.errors import InputError
from potato_xdist.results import Json
from potato_xdist.shards.files import MAGIC, Shard
from potato_xdist.text import listing

CONTROLLER = "job"  # the role of the file that describes a job; the other roles are its test processes
_NAME = re.compile(r"potato-[0-9a-f]{8}-\d+of\d+-(?P<job>[0-9a-f]{12})-.+\.jsonl")


def run_key(run: Json) -> str:
    return digest(run)[:8]


def file_name(run: Json, part: int, job: str, role: str) -> str:
    role = re.sub(r"[^\w*]", "_", role, flags=re.ASCII)
    return f"potato-{run_key(run)}-{part}of{run['parts']}-{job}-{role}.jsonl"


def job_in_name(path: Path) -> str | None:
    match = _NAME.fullmatch(path.name)
    return match["job"] if match else None


@dataclass
class Job:
    """One execution of one part: one pytest command."""

    files: dict[str, Shard] = field(default_factory=dict)  # by role

    @property
    def head(self) -> Json:
        return (self.files.get(CONTROLLER) or next(iter(self.files.values()))).head

    @property
    def id(self) -> str:
        return str(self.head["job"])

    @property
    def label(self) -> str:
        """How messages start that are about this job."""
        parts = self.head["run"]["parts"]
        return f"part {self.head['part']}/{parts}: " if parts > 1 else ""

    def add(self, shard: Shard) -> None:
        other = self.files.get(shard.head["role"])
        if other:
            shorter, shard = sorted((other, shard), key=lambda each: each.size)
            if shorter.checksum(shorter.size) != shard.checksum(shorter.size):
                raise InputError(
                    f"{shorter.path} and {shard.path} are copies of one shard, but differ. Remove the damaged one."
                )
        self.files[shard.head["role"]] = shard


@dataclass
class Found:
    jobs: dict[str, Job]
    unreadable: dict[Path, InputError]


def find_jobs(paths: Iterable[Path]) -> Found:
    jobs: dict[str, Job] = defaultdict(Job)
    unreadable = {}
    for path in _shard_files(paths):
        try:
            shard = Shard.open(path)
        except InputError as error:
            unreadable[path] = error
        else:
            jobs[shard.head["job"]].add(shard)
    return Found(dict(jobs), unreadable)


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
class Choice:
    """For each part that has any, the jobs whose results count: the last one, after those that it resumed."""

    run: Json
    parts: dict[int, list[Job]]
    gaps: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def choose(found: Found, wanted: str | None = None) -> Choice:
    if found.unreadable and not found.jobs:
        raise next(iter(found.unreadable.values()))
    jobs = _one_run(list(found.jobs.values()), wanted)
    choice = Choice(jobs[0].head["run"], {})
    by_part = defaultdict(list)
    for job in jobs:
        by_part[job.head["part"]].append(job)
    for part, executions in sorted(by_part.items()):
        last = _last(executions)
        choice.parts[part] = chain = resumed_chain(last, found, choice.gaps)
        if len(executions) > len(chain):
            attempt = last.head["attempt"]
            is_retry = any(job.head["attempt"] < attempt for job in executions)
            winner = f"CI attempt {attempt}" if is_retry else "the rerun"
            choice.notes.append(f"{last.label}ran {len(executions)} times, and {winner} stands for it")
    replaced = {job.id for job in jobs}.union(*(job.head["follows"] for job in jobs))
    replaced -= {each for chain in choice.parts.values() for each in (chain[-1].id, *chain[-1].head["resumes"])}
    choice.gaps += [str(error) for path, error in found.unreadable.items() if job_in_name(path) not in replaced]
    if missing := [
        f"{part}/{choice.run['parts']}" for part in range(1, choice.run["parts"] + 1) if part not in by_part
    ]:
        choice.gaps.append(
            f"missing part {listing(missing, 50)}: no shard of it was found. "
            "Rerun that job, or check that its shards were uploaded and downloaded."
        )
    return choice


def resumed_chain(last: Job, found: Found, gaps: list[str]) -> list[Job]:
    if absent := [each for each in last.head["resumes"] if each not in found.jobs]:
        gaps.append(
            f"{last.label}the shards of the job that it resumed are missing ({listing(absent)} in their names). "
            "Add them, or rerun without --potato-resume."
        )
    return [*(found.jobs[each] for each in last.head["resumes"] if each in found.jobs), last]


def _one_run(jobs: Sequence[Job], wanted: str | None) -> list[Job]:
    runs = defaultdict(list)
    for job in jobs:
        runs[run_key(job.head["run"])].append(job)
    if not runs:
        raise InputError("no shard files found. Give the folders that hold the shards of the --potato-shard jobs.")
    matching = {key: each for key, each in runs.items() if wanted in (None, key, each[0].head["run"]["id"])}
    if len(matching) == 1:
        return next(iter(matching.values()))
    lines = [
        "  {key}  run {id}, commit {commit}, dataset {dataset}, suite {suite}, ".format(key=key, **each[0].head["run"])
        + f"parts {listing([str(part) for part in sorted({job.head['part'] for job in each})])} "
        + f"of {each[0].head['run']['parts']}"
        for key, each in sorted((matching or runs).items())
    ]
    problem = f"the input holds {len(matching)} different runs" if matching else f"the input holds no run {wanted!r}"
    remedy = "Pick one with --run-id and the key on its left, or give only that run's files."
    raise InputError("\n".join([f"{problem}:", *lines, remedy]))


def _last(executions: Sequence[Job]) -> Job:
    replaced = {each for job in executions for each in job.head["follows"]}
    standing = [job for job in executions if job.id not in replaced]
    # A clash in an earlier attempt counts too: a retry of half of a two-model matrix must not blend the models.
    for attempt in {job.head["attempt"] for job in standing}:
        rivals = [job for job in standing if job.head["attempt"] == attempt]
        if len(rivals) > 1:
            paths = [str(next(iter(job.files.values())).path) for job in rivals]
            raise InputError(
                f"{rivals[0].label or 'part 1/1: '}ran {len(rivals)} times in one CI attempt, and none is known to be "
                f"the later: {listing(paths)}. Remove one job's files. If they are different runs, such as two "
                "models, give each its own --potato-run-id or --potato-experiment."
            )
    return max(standing, key=lambda job: job.head["attempt"])
