"""Finds the job that --potato-resume continues, and what it keeps of it."""

from pathlib import Path
from typing import NamedTuple

from potato_xdist.errors import UsageError
from potato_xdist.provenance import changed_files
from potato_xdist.results import Json
from potato_xdist.shards.jobs import CONTROLLER, Choice, Job, find_jobs, job_in_name, resumed_chain
from potato_xdist.shards.merge import Run
from potato_xdist.text import counted, listing

_START_OVER = "Run without --potato-resume to start over."


class Resumed(NamedTuple):
    chain: list[Job]
    kept: list[str]


def find_resumed(root: Path, head: Json) -> Resumed | None:
    """`head` is that of the job about to start."""
    found = find_jobs([root] if root.is_dir() else [])
    candidates = [job for job in found.jobs.values() if CONTROLLER in job.files and _is_same_part(job.head, head)]
    replaced = {each for job in candidates for each in job.head["follows"]}
    candidates = [job for job in candidates if job.id not in replaced and job.head["plan"]]
    if not candidates:
        if found.unreadable:
            raise UsageError(f"can't resume: {next(iter(found.unreadable.values()))} {_START_OVER}")
        return None
    # A quick look at a few tests since the big run must not stand in its way.
    last = max(candidates, key=lambda job: (job.head["plan"]["part"] == head["plan"]["part"], job.head["started"]))
    if reason := _difference(last.head, head):
        raise UsageError(f"can't resume: {reason}. {_START_OVER}")

    damage: list[str] = []
    chain = resumed_chain(last, found, damage)
    damage += [str(error) for path, error in found.unreadable.items() if job_in_name(path) in {job.id for job in chain}]
    run = Run(Choice(head["run"], {head["part"]: chain}), whole=False)
    if damage := damage + run.damage:
        raise UsageError(f"can't resume: {damage[0]} {_START_OVER}")
    broke = {run.table.tests[row] for row in run.table.broken if run.table.outcomes[row] == "xfailed"}
    finished = ("passed", "failed", "xfailed")
    return Resumed(
        chain, [test for test, outcome in run.test_outcomes.items() if outcome in finished and test not in broke]
    )


def _is_same_part(earlier: Json, now: Json) -> bool:
    def identity(head: Json) -> tuple[object, ...]:
        run = head["run"]
        # A run id that was only the commit changes with it, and that must be refused, not taken for a new run.
        given_id = None if run["id"] in (run["commit"], "local") else run["id"]
        return given_id, run["dataset"], run["suite"], run["parts"], head["part"]

    return identity(earlier) == identity(now)


def _difference(earlier: Json, now: Json) -> str | None:
    if earlier["run"]["commit"] != now["run"]["commit"]:
        return (
            f"the run was of commit {earlier['run']['commit'] or 'none'}, and this is {now['run']['commit'] or 'none'}"
        )
    then, plan = earlier["plan"], now["plan"]
    if (then["selection"], then["part"]) != (plan["selection"], plan["part"]):
        return (
            f"the selection differs: the run had {counted(then['selected'], 'test')}, and these are {plan['selected']}"
        )
    if then["parameters"] == plan["parameters"] and then["bindings"] != plan["bindings"]:
        return "the selection differs: the same positional ids (case0, case1) now stand for other parameters"
    if then["datasets"] != plan["datasets"]:
        return "the selection differs: a dataset's rows have changed"
    if changed := changed_files(earlier["uncommitted"], now["uncommitted"]):
        return f"the uncommitted changes differ, in {listing(changed)} (have git ignore files that the run writes)"
    return None
