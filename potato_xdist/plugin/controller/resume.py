"""Finds the job that --potato-resume continues, and what it keeps of it."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from potato_xdist.errors import UsageError
from potato_xdist.provenance import differences
from potato_xdist.provenance.survey import Survey
from potato_xdist.scoring.judge import tests_lacking_scores
from potato_xdist.settings import Gate
from potato_xdist.shards.entries import CONTROLLER, Head
from potato_xdist.shards.jobs import SelectedJobs, StoredJob, find_jobs, job_in_name, resumed_chain
from potato_xdist.shards.merge import Run
from potato_xdist.text import counted

_START_OVER = "Run without --potato-resume to start over."


class Resumed(NamedTuple):
    chain: list[StoredJob]
    kept: list[str]
    run: Run


def find_resumed(root: Path, head: Head, survey: Survey, notes: list[str]) -> Resumed | None:
    """`head` is that of the job about to start."""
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
        return None
    part = head.plan and head.plan.part
    # A quick look at a few tests since the big run must not stand in its way.
    last = max(candidates, key=lambda job: (job.plan.part == part, job.head.started))
    if reason := _difference(last.head, head):
        raise UsageError(f"can't resume: {reason}. {_START_OVER}")
    notes += _check_conditions(last, survey)

    damage: list[str] = []
    chain = resumed_chain(last, scan, damage)
    damage += [str(error) for path, error in scan.unreadable.items() if job_in_name(path) in {job.id for job in chain}]
    run = Run(SelectedJobs(head.run, {head.part: chain}), whole=False)
    if damage := damage + run.damage:
        raise UsageError(f"can't resume: {damage[0]} {_START_OVER}")
    return Resumed(chain, _finished_tests(run, head.gate), run)


def _finished_tests(run: Run, gate: Gate) -> list[str]:
    """A failed assertion is a result. An error, a skip or a missing score may have had a cause that has passed."""
    table = run.table
    unfinished = {table.tests[row] for row in table.stopped} | tests_lacking_scores(run, gate)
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
        return {"run id": run.given_id, "experiment": run.dataset, "suite": run.suite, "number of parts": run.parts}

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
    if then.variants != plan.variants:
        return "--potato-by differs"
    if then.datasets != plan.datasets:
        return "the selection differs: a dataset's rows have changed"
    return None


def _check_conditions(job: StoredJob, survey: Survey) -> list[str]:
    """Raise if the code or the settings have changed. Return notes."""
    earlier = job.head.conditions
    if not earlier:
        raise UsageError(f"can't resume: potato-xdist 0.1 began the run, and didn't record its settings. {_START_OVER}")
    last_alive = max(shard.path.stat().st_mtime for shard in job.files.values())
    edited = survey.edited_after(last_alive) if earlier.place == survey.conditions.place else set()
    then, now = (replace(each, written=[*set(each.written) - edited]) for each in (earlier, survey.conditions))
    found = differences.since(then, now, survey.source())
    if refused := differences.not_allowed(found, survey.conditions.may_differ):
        raise UsageError(
            f"can't resume: the code or settings have changed: {differences.describe(refused)}. {_START_OVER} "
            + differences.how_to_allow(refused, "--potato-may-differ")
        )
    survey.conditions.mixed = sorted({*earlier.mixed, *map(str, found)})
    if not survey.conditions.is_whole:
        return ["too many files to compare them all with the resumed run's; commit the project's files to git"]
    return []
