"""Proves that the parts of a run saw the same tests, code and settings, and ran each test once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from itertools import combinations

from msgspec import to_builtins

from potato_xdist.errors import InputError
from potato_xdist.model.codec import as_text, digest
from potato_xdist.provenance.conditions import Conditions, Difference, describe, differences, how_to_allow, not_allowed
from potato_xdist.shards.entries import CONTROLLER, OtherTests, OwnTests
from potato_xdist.shards.jobs import StoredJob
from potato_xdist.shards.partition import add_up
from potato_xdist.util.text import counted, listing


def check_parts(jobs: Sequence[StoredJob], all_present: bool) -> list[str]:
    """Raise if the jobs don't belong together. Return the gaps that they leave."""
    _require_same(jobs, "gate settings", lambda job: asdict(job.head.gate), "Give every job the same options")
    _require_same(jobs, "--potato-presplit settings", lambda job: job.head.presplit, "Give it to every job or to none")
    _require_same(jobs, "--potato-evals settings", lambda job: job.head.evals, "Give every job the same one")
    _require_same(jobs, "timings", lambda job: job.plan.timings, "Give every job the same --potato-durations")
    for name in sorted({name for job in jobs for name in job.plan.datasets}):
        _require_same(
            [job for job in jobs if name in job.plan.datasets],
            f"rows for {name}",
            lambda job, name=name: job.plan.datasets[name],  # type: ignore[misc]
            "Give every job the same dataset",
        )
    plans = [job.plan for job in jobs]
    same_selection = len({plan.selection for plan in plans}) == 1
    same_parameters = len({plan.parameters for plan in plans}) == 1
    if same_selection:
        _require_same(jobs, "variants", lambda job: job.plan.variants, "Give every job the same --potato-by")
    if same_selection and same_parameters and len({plan.bindings for plan in plans}) > 1:
        raise InputError(
            "the jobs gave the same test ids to different parameters, as when positional ids (case0, case1) number "
            "the members of a set. Sort the parameters or give them ids, and rerun every part."
        )
    if same_selection and add_up(plan.part for plan in plans) == plans[0].selection:
        return []

    files = [job.files[CONTROLLER] for job in jobs]
    ran = Counter(test for file in files for entry in file.read(OwnTests) for test in entry.tests)
    selected = set(ran).union(*(entry.tests for file in files for entry in file.read(OtherTests)))
    doubled = sorted(test for test, times in ran.items() if times > 1)
    missing = sorted(selected - ran.keys()) if all_present else []
    problems = [
        f"{counted(len(tests), 'test')} {what}: {listing(tests)}."
        for what, tests in (("ran in more than one part", doubled), ("ran in no part", missing))
        if tests
    ]
    if not same_selection and not jobs[0].head.presplit:
        sizes = listing([f"{job.label}{counted(job.plan.selected, 'test')}" for job in jobs])
        remedy = "Give every job the same test arguments and the same rootdir, or add --potato-presplit."
        raise InputError(" ".join([f"the jobs selected different tests ({sizes}).", *problems, remedy]))
    remedy = "Make the splitting tool divide the tests the same way in every job (fix any random seed)."
    if doubled:
        raise InputError(" ".join([*problems, remedy]))
    return [f"{problem} {remedy}" for problem in problems]


def check_conditions(
    jobs: Sequence[StoredJob], by_job: Mapping[str, Conditions], may_differ: Collection[str]
) -> list[str]:
    """Raise if the jobs ran different code or settings. Return a note on what was allowed to differ."""
    if len({job.files[CONTROLLER].format for job in jobs}) > 1:
        raise InputError("the parts were run by different versions of potato-xdist. Rerun them all with one.")
    parts = {job.head.part: by_job[job.id] for job in jobs if job.id in by_job}
    allowed = {*may_differ, *(pattern for part in parts.values() for pattern in part.may_differ)}
    written = {name for part in parts.values() for name in part.written}
    # Most parts saw the very same, so few pairs are left to compare.
    distinct = {digest(to_builtins(parts[number], order="sorted")): number for number in sorted(parts, reverse=True)}
    found: set[Difference] = set()
    for first, second in combinations(sorted(distinct.values()), 2):
        own = differences(parts[first], parts[second], written)
        found.update(own)
        if refused := not_allowed(own, allowed):
            raise InputError(
                f"parts {first} and {second} ran with different code or settings: {describe(refused)}. "
                f"Rerun every part with the same ones. {how_to_allow(refused, '--may-differ')}"
            )
    return [f"allowed to differ between the parts: {describe(sorted(found))}"] if found else []


def _require_same(jobs: Sequence[StoredJob], what: str, get: Callable[[StoredJob], object], remedy: str) -> None:
    groups = defaultdict(list)
    for job in jobs:
        groups[digest(get(job))].append(job)
    if len(groups) > 1:
        seen = [f"  {first.label}{as_text(get(first)) or 'none'}" for first, *_ in groups.values()]
        raise InputError("\n".join([f"the jobs had different {what}:", *seen, f"{remedy}, and rerun them."]))
