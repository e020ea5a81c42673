"""Proves that the parts of a run saw the same tests, code and settings, and ran each test once.

Reads the chosen jobs into one run, and accounts for every test that they selected.
"""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from itertools import combinations, islice
from operator import eq

from msgspec import to_builtins

from potato_xdist.config.commands import arguments_of_all
from potato_xdist.config.gate import Gate
from potato_xdist.errors import InputError
from potato_xdist.model.codec import as_text, digest
from potato_xdist.model.results import FAULTY, NOT_RUN, Ending, Result, function_of
from potato_xdist.model.steps import Step
from potato_xdist.model.table import RunFacts
from potato_xdist.provenance.conditions import Conditions, Difference, describe, differences, how_to_allow, not_allowed
from potato_xdist.shards.entries import (
    CONTROLLER,
    START_MARK,
    Chosen,
    Crash,
    Functions,
    OtherTests,
    OwnCases,
    OwnTests,
    Seal,
    WorkerDown,
    add_up,
)
from potato_xdist.shards.files import Shard
from potato_xdist.shards.index import ResultIndex
from potato_xdist.shards.jobs import SelectedJobs, StoredJob
from potato_xdist.shards.journal import End, Spans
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


_CANNOT_RUN = (3, 4)  # pytest's exit statuses for an internal error and a usage error
_NO_TESTS = 5  # pytest's exit status
_NOT_COLLECTED = "pytest stopped before it had collected the tests. See the job's output for the cause, and rerun it."


class Run:
    """The results of a whole run or, with `whole=False`, of the one part that a job knows about."""

    def __init__(self, selected: SelectedJobs, whole: bool = True, may_differ: Collection[str] = ()) -> None:
        self.about = selected.run
        self.jobs = [job.id for chain in selected.parts.values() for job in chain]
        self.findings = RunFacts(gaps=list(selected.gaps), notes=list(selected.notes))
        self.test_outcomes: dict[str, str] = {}  # of the last part read
        self.damage: list[str] = []  # the gaps that lie in the files, not in the run
        self.conditions: dict[str, Conditions] = {}  # by job
        self._index = ResultIndex()
        self.table = self._index.table
        self._contents: list[object] = []
        for chain in selected.parts.values():
            self._read_part(chain)
        self._index.settle()
        self.findings.gaps[:0] = dict.fromkeys(self.damage)
        self.has_steps = self._index.has_steps
        self.findings.retries = self._index.retries
        self.findings.notes[:] = dict.fromkeys(self.findings.notes)

        planned = [chain[-1] for chain in selected.parts.values() if chain[-1].head.plan]
        self.gate = planned[0].head.gate if planned else Gate()
        self.no_sync = bool(planned) and all(job.head.no_sync for job in planned)
        if planned:
            self.findings.arguments = arguments_of_all([job.head.arguments for job in planned])
        self.findings.is_adopted = any(job.head.evals for job in planned)
        self.findings.variants = list(dict.fromkeys(name for job in planned for name in job.plan.variants))
        self.labels = _labels([job for chain in selected.parts.values() for job in chain])
        self.has_uncommitted_changes = any(each.is_edited for each in self.conditions.values())
        self.findings.spending = spending = self._index.spending
        spending.is_watched = any(job.head.watches_calls for job in planned)
        spending.is_replayed = any(_replays_instantly(job) for chain in selected.parts.values() for job in chain)
        spending.has_dollar_budget = any(job.head.has_dollar_budget for job in planned)
        self.findings.usage_may_include_judges = not spending.judge.calls
        self._datasets = sorted({each for job in planned for each in job.plan.datasets.values()})
        if whole and planned:
            self._check_parts(planned)
            self.findings.notes += check_conditions(planned, self.conditions, may_differ)
        self._order = array("q", sorted(range(len(self.table.ids)), key=self.table.ids.__getitem__))
        self._check_ids()

    @property
    def edits(self) -> dict[str, str]:
        """A digest of each file that differed from the commit."""
        return {
            name: seen.files[name]
            for seen in self.conditions.values()
            for name in sorted((seen.edited | seen.untracked) - seen.written)
            if seen.tree and name in seen.files
        }

    @property
    def key(self) -> str:
        """The same for every merge of the same results."""
        return digest([to_builtins(self.about), self._contents, bool(self.findings.gaps)])

    @property
    def dataset_version(self) -> str:
        if not self._datasets:
            return "ci"
        return self._datasets[0] if len(self._datasets) == 1 else digest(self._datasets)

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        ids = self.table.ids
        return self._index.results(self._order if only is None else (row for row in self._order if ids[row] in only))

    def steps_of(self, trial: Result) -> list[Step]:
        """Read the steps of one trial of `results()`. A repeated case gives those of its worst trial."""
        if not trial.step_count:
            return []
        place = bisect_left(self._order, trial.id, key=self.table.ids.__getitem__)
        while self.table.trials[self._order[place]] != trial.trial:
            place += 1
        return self._index.steps(self._order[place])

    def _read_part(self, chain: Sequence[StoredJob]) -> None:
        self.test_outcomes = self._index.start_part()
        first_row = len(self.table.ids)
        blamed: set[str] = set()
        seal, last = None, chain[-1]
        if START_MARK in last.files:
            self.findings.gaps.append(last.label + _NOT_COLLECTED)
            return
        for job in chain:
            seal = self._read_job(job, chain, blamed)
        if last.head.conditions and (mixed := last.head.conditions.mixed):
            self.findings.notes.append(f"{last.label}allowed to differ from the resumed run: {listing(mixed)}")
        if CONTROLLER not in last.files:
            return
        if seal is None:
            self.findings.gaps.append(
                f"{last.label}the job did not finish: it was killed, or {last.files[CONTROLLER].path} is cut short. "
                "Rerun it; --potato-resume keeps its finished cases."
            )
        elif not last.head.plan:
            self.findings.gaps.append(last.label + _NOT_COLLECTED)
        self._account(last, seal or Seal(status=0), blamed, first_row)

    def _read_job(self, job: StoredJob, chain: Sequence[StoredJob], blamed: set[str]) -> Seal | None:
        gaps = self.damage
        damage = {role: problem for role, shard in job.files.items() if (problem := shard.verify())}
        gaps += damage.values()
        seal, deaths = None, {}
        if controller := job.files.get(CONTROLLER):
            seal = _read_seal(controller)
            deaths = {event.role: number for number, event in enumerate(controller.read(WorkerDown))}
            blamed.update(event.test for event in controller.read(Crash))
        else:
            gaps.append(
                f"{job.label}the file *-{job.id}-{CONTROLLER}.jsonl is missing. Fetch it again, or rerun the job."
            )
        conditions = self._begin_conditions(job, seal)
        by_id = {each.id: each for each in chain}
        for owner, role, name, size in seal.files if seal else ():
            shard = by_id[owner].files.get(role) if owner in by_id else None
            if shard is None:
                gaps.append(f"{job.label}the file {name} is missing. Fetch it again, or rerun the job.")
            elif shard.size < size and role not in damage:
                gaps.append(
                    f"{shard.path} is truncated: it has {shard.size} of {size} bytes. Fetch it again, or rerun its job."
                )
        # A test moves to another worker only when its own has died, so the order of deaths is the order of attempts.
        for role in sorted(job.files.keys() - {CONTROLLER}, key=lambda role: (deaths.get(role, len(deaths)), role)):
            self._index.read(job.files[role], conditions)
            self._contents.append([job.id, role, job.files[role].size])
        if job is chain[-1] and controller and seal:
            # As it was written, so that a field that `Gate` gains later changes no older run's key.
            gate = next(controller.entries("head")).get("gate")
            self._contents.append([seal.status != 0 and not seal.only_cases_failed, gate])
        return seal

    def _begin_conditions(self, job: StoredJob, seal: Seal | None) -> Conditions | None:
        """A resumed job has taken over those of the jobs before it."""
        if not job.head.conditions:
            return None
        conditions = self.conditions[job.id] = deepcopy(job.head.conditions)
        if job.files[CONTROLLER].format < 3:
            conditions = self.conditions[job.id] = conditions.from_format_2()
        if seal and seal.seen:
            conditions.add(seal.seen)
        return conditions

    def _account(self, job: StoredJob, seal: Seal, blamed: set[str], first_row: int) -> None:
        """Give each test that left no result an outcome, and name what went wrong outside the eval cases."""
        outcomes, findings, shard = self.test_outcomes, self.findings, job.files[CONTROLLER]
        tests = [test for entry in shard.read(OwnTests) for test in entry.tests]
        silent = {test: "crashed" if test in blamed else NOT_RUN for test in tests if test not in outcomes}
        if silent:
            outcomes.update(silent)
            for case in (case for entry in shard.read(OwnCases) for case in entry.cases):
                if case.test in silent:
                    self._index.add(End(0, Spans(), Result.of(case, Ending(silent[case.test]))))
        _read_collection(shard, findings)
        seen = set(outcomes.values())
        if seal.sampling and NOT_RUN in seen and not seal.stopped:
            sampled = set(self.table.tests[first_row:]).difference(seal.sampling.whole)
            if all(test in sampled for test, outcome in outcomes.items() if outcome == NOT_RUN):
                findings.sampling = seal.sampling
                seen.remove(NOT_RUN)
        elif seal.sampling and NOT_RUN not in seen:
            findings.notes.append("the run didn't stop early, as every case had begun by the time that it was settled")
        errors = seal.collection_errors
        findings.collection_errors += [error for error in errors if error not in findings.collection_errors]
        findings.skipped_modules[:] = sorted({*findings.skipped_modules, *seal.skipped_modules})
        findings.notes += seal.notes
        findings.gaps += [job.label + gap for gap in seal.gaps]
        # It can quote the user's program, so it goes below the first line, which is all that a job summary shows.
        stopped = f"\nStopped: {seal.stopped}" if seal.stopped else ""
        if NOT_RUN in seen and not errors:
            unrun = [test for test in tests if outcomes[test] == NOT_RUN]
            # A job that was stopped for a reason has its own remedy, and to resume it as it is would only stop again.
            is_refused = seal.gaps or seal.status in _CANNOT_RUN
            remedy = "" if is_refused else " Rerun with --potato-resume to finish."
            findings.gaps.append(
                f"{job.label}only {len(tests) - len(unrun)} of {counted(len(tests), 'test')} ran. "
                f"Not run: {listing(unrun, 5)}.{remedy}{stopped}"
            )
        failed = {test for test, outcome in outcomes.items() if outcome in FAULTY} if seen & FAULTY else set()
        others = sorted(failed.difference(self.table.tests[first_row:]).union(seal.unexcused))
        if others:
            findings.faults.append(f"{job.label}{counted(len(others), 'test')} failed: {listing(others)}")
        elif seal.status and not (seal.only_cases_failed and failed) and not errors and NOT_RUN not in seen:
            reason = "no tests were selected" if seal.status == _NO_TESTS else "see its output"
            findings.faults.append(f"{job.label}pytest exited with {seal.status}: {reason}{stopped}")

    def _check_parts(self, jobs: Sequence[StoredJob]) -> None:
        try:
            self.findings.gaps += check_parts(jobs, all_present=len(jobs) == self.about.parts)
        except InputError as error:
            raise InputError("\n".join([*self.findings.collection_errors, str(error)])) from None
        if jobs[0].head.presplit and not any(job.plan.selected for job in jobs):
            self.findings.faults.append("no part selected any test: check the test arguments")

    def _check_ids(self) -> None:
        table = self.table
        ids = list(map(table.ids.__getitem__, self._order))
        if not any(map(eq, ids, islice(ids, 1, None))):
            return
        functions = Counter(case for case, _ in set(zip(table.ids, map(function_of, table.tests), strict=True)))
        trials = Counter(zip(table.ids, table.trials, strict=True))
        shared = {case for (case, _), times in trials.items() if times > 1 or functions[case] > 1}
        if shared:
            raise InputError(
                f"different tests share the case id {listing(sorted(shared))}. Give each case and subcase its own id."
            )


def _read_collection(controller: Shard, findings: RunFacts) -> None:
    """Add what one job learned as it collected the tests."""
    if controller.format < 3:
        findings.named_keys = findings.named_keys or {}
    for functions in controller.read(Functions):
        findings.marked_keys |= functions.marked_keys
        findings.proved_keys |= functions.proved_keys
        if findings.named_keys is not None:
            findings.named_keys |= functions.named_keys
        findings.loops = sorted({*findings.loops, *functions.loops})
    for chosen in controller.read(Chosen):
        deselected = sorted({*findings.selection.deselected, *chosen.selection.deselected})
        findings.selection = replace(chosen.selection, deselected=deselected)


def _replays_instantly(job: StoredJob) -> bool:
    """Before format 4, every replay was instant."""
    return job.head.instant_replay or any(shard.format < 4 for shard in job.files.values())


def _labels(jobs: Sequence[StoredJob]) -> dict[str, str]:
    """Where jobs differ, a label has all of their values."""
    given = dict.fromkeys(label for job in jobs for label in job.head.labels.items())
    return {name: ", ".join(value for other, value in given if other == name) for name, _ in given}


def _read_seal(controller: Shard) -> Seal | None:
    seal = next(iter(controller.read(Seal)), None)
    if seal and controller.format == 1:  # which had the exception's text on the first line
        errors = seal.collection_errors
        errors[:] = [error.replace(" could not be collected: ", " could not be collected\n", 1) for error in errors]
    return seal
