"""This module merges the chosen jobs into one `Run`, and accounts for every test that they selected.

Jobs that don't belong together raise an `InputError`. Data that is missing or damaged is a "gap": a sentence in
`RunFacts.gaps`, which makes the run incomplete.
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
from potato_xdist.provenance.conditions import (
    Conditions,
    Difference,
    describe_differences,
    differences,
    disallowed_differences,
    how_to_allow,
)
from potato_xdist.shards.entries import (
    CONTROLLER,
    START_MARK,
    Crash,
    FunctionsEntry,
    OtherTests,
    OwnCases,
    OwnTests,
    Seal,
    SelectionEntry,
    WorkerDown,
    add_up,
)
from potato_xdist.shards.files import Shard
from potato_xdist.shards.index import ResultIndex
from potato_xdist.shards.jobs import SelectedJobs, StoredJob
from potato_xdist.shards.journal import End, Spans
from potato_xdist.util.text import counted, listing

_CANNOT_RUN = (3, 4)  # pytest's exit statuses for an internal error and a usage error
_NO_TESTS = 5  # pytest's exit status
_NOT_COLLECTED = "pytest stopped before it had collected the tests. See the job's output for the cause, and rerun it."


class Run:
    """A `Run` has the results of a whole run or, with `whole=False`, of the one part that a job knows about.

    The scores are in `table`. Logged values and steps stay in the shards until `results` or `steps_of` reads them.
    """

    def __init__(self, selected: SelectedJobs, whole: bool = True, may_differ: Collection[str] = ()) -> None:
        """Read the jobs' shards. `may_differ` names the files and variables that may differ between the parts."""
        all_jobs = [job for chain in selected.parts.values() for job in chain]
        # The last job of a part describes it, if that job got as far as collecting its tests.
        planned = [chain[-1] for chain in selected.parts.values() if chain[-1].head.plan]

        self.identity = selected.run
        self.jobs = [job.id for job in all_jobs]
        self.facts = RunFacts(gaps=list(selected.gaps), notes=list(selected.notes))
        self.test_outcomes: dict[str, str] = {}  # of the last part read
        self.damage: list[str] = []  # the gaps that lie in the files, not in the run
        self.conditions: dict[str, Conditions] = {}  # by job
        self._index = ResultIndex()
        self.table = self._index.table
        self._contents: list[object] = []  # what `key` is a digest of

        for chain in selected.parts.values():
            self._read_part(chain)
        self._index.finish()
        self.facts.gaps[:0] = dict.fromkeys(self.damage)  # They come first, and once each.
        self.facts.notes[:] = dict.fromkeys(self.facts.notes)

        self.has_steps = self._index.has_steps
        self.gate = planned[0].head.gate if planned else Gate()
        self.no_sync = bool(planned) and all(job.head.no_sync for job in planned)
        self.labels = _labels(all_jobs)
        self.has_uncommitted_changes = any(conditions.is_edited for conditions in self.conditions.values())
        self._datasets = sorted({version for job in planned for version in job.plan.datasets.values()})
        self._complete_facts(planned, all_jobs)

        if whole and planned:
            self._check_parts(planned)
            self.facts.notes += _check_conditions(planned, self.conditions, may_differ)
        # These are the numbers of the table's rows, sorted by case id.
        self._order = array("q", sorted(range(len(self.table.ids)), key=self.table.ids.__getitem__))
        self._require_unique_ids()

    @property
    def edits(self) -> dict[str, str]:
        """Return a digest of each file that differed from the commit."""
        return {
            name: seen.files[name]
            for seen in self.conditions.values()
            for name in sorted((seen.edited | seen.untracked) - seen.written)
            if seen.tree and name in seen.files
        }

    @property
    def key(self) -> str:
        """Return a digest that is the same for every merge of the same results."""
        return digest([to_builtins(self.identity), self._contents, bool(self.facts.gaps)])

    @property
    def dataset_version(self) -> str:
        """Return a digest of the rows of all datasets, or "ci" if the run has no dataset."""
        if not self._datasets:
            return "ci"
        return self._datasets[0] if len(self._datasets) == 1 else digest(self._datasets)

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        """Yield a result for each case, in the order of their ids. `only` has the ids to keep."""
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
        """Read one part. `chain` has the jobs that its last job resumed, oldest first, and then that job."""
        self.test_outcomes = self._index.start_part()
        first_row = len(self.table.ids)
        last = chain[-1]
        if START_MARK in last.files:
            self.facts.gaps.append(last.label + _NOT_COLLECTED)
            return

        crashed_tests: set[str] = set()
        seal = None
        for job in chain:
            seal = self._read_job(job, chain)
            if CONTROLLER in job.files:
                crashed_tests.update(crash.test for crash in job.files[CONTROLLER].read(Crash))

        if last.head.conditions and (mixed := last.head.conditions.mixed):
            self.facts.notes.append(f"{last.label}allowed to differ from the resumed run: {listing(mixed)}")
        if CONTROLLER not in last.files:  # `_read_job` has reported that, and no other file lists the tests.
            return
        if seal is None:
            self.facts.gaps.append(
                f"{last.label}the job did not finish: it was killed, or {last.files[CONTROLLER].path} is cut short. "
                "Rerun it; --potato-resume keeps its finished cases."
            )
        elif not last.head.plan:
            self.facts.gaps.append(last.label + _NOT_COLLECTED)
        self._account_for_tests(last, seal or Seal(status=0), crashed_tests, first_row)

    def _read_job(self, job: StoredJob, chain: Sequence[StoredJob]) -> Seal | None:
        """Verify and read the files of one job of the `chain`. Return its seal, if it finished."""
        damage_by_role = {role: problem for role, shard in job.files.items() if (problem := shard.verify())}
        self.damage += damage_by_role.values()
        controller = job.files.get(CONTROLLER)
        if not controller:
            self.damage.append(
                f"{job.label}the file *-{job.id}-{CONTROLLER}.jsonl is missing. Fetch it again, or rerun the job."
            )
        seal = _read_seal(controller) if controller else None
        if seal:
            self.damage += _missing_or_truncated_files(job, seal, chain, damaged_roles=damage_by_role.keys())

        conditions = self._begin_conditions(job, seal)
        for role in _roles_in_order_of_attempts(job):
            self._index.read(job.files[role], conditions)
            self._contents.append([job.id, role, job.files[role].size])
        if job is chain[-1] and controller and seal:
            # The gate is taken as it was written, so that a field that `Gate` gains later changes no older run's key.
            gate = next(controller.entries("head")).get("gate")
            self._contents.append([seal.status != 0 and not seal.only_cases_failed, gate])
        return seal

    def _begin_conditions(self, job: StoredJob, seal: Seal | None) -> Conditions | None:
        """Note the conditions that the job's controller saw, and return them for its workers' to be added.

        A job that resumes others has already taken over their conditions.
        """
        if not job.head.conditions:
            return None
        conditions = self.conditions[job.id] = deepcopy(job.head.conditions)
        if job.files[CONTROLLER].format < 3:
            conditions = self.conditions[job.id] = conditions.from_format_2()
        if seal and seal.seen:
            conditions.add(seal.seen)
        return conditions

    def _account_for_tests(self, job: StoredJob, seal: Seal, crashed_tests: set[str], first_row: int) -> None:
        """Give every test of a part an outcome, and report what went wrong outside the eval cases.

        `job` is the part's last job, and the part's rows in the table start at `first_row`.

        Say that the part has the tests a, b, c and d, and only a and b left a result. A worker died while it ran c, so
        c is in `crashed_tests`.

        - c becomes "crashed". If it is an eval case, it gets a row for the gate to judge. If it is a plain test, it is
          a fault: "1 test failed: c".
        - d becomes "not run". That is a gap, "only 3 of 4 tests ran", unless an early stop left d out on purpose.
        """
        controller = job.files[CONTROLLER]
        tests = [test for entry in controller.read(OwnTests) for test in entry.tests]
        self._fill_in_missing_results(controller, tests, crashed_tests)
        _add_collection_facts(controller, self.facts)

        outcomes = set(self.test_outcomes.values())
        has_unrun_tests = NOT_RUN in outcomes
        if seal.sampling and not has_unrun_tests:
            self.facts.notes.append(
                "the run didn't stop early, as every case had begun by the time that it was settled"
            )
        elif self._early_stop_explains_unrun_tests(seal, first_row):
            self.facts.sampling = seal.sampling
            has_unrun_tests = False

        _add_seal_facts(job, seal, self.facts)
        if has_unrun_tests and not seal.collection_errors:
            self.facts.gaps.append(_describe_unrun_tests(job, seal, tests, self.test_outcomes))

        failed: set[str] = set()
        if outcomes & FAULTY:
            failed = {test for test, outcome in self.test_outcomes.items() if outcome in FAULTY}
        # A failed test that has a row is an eval case, which is for the gate to judge.
        unexcused = sorted(failed.difference(self.table.tests[first_row:]).union(seal.unexcused))
        is_status_explained = (seal.only_cases_failed and failed) or seal.collection_errors or has_unrun_tests
        if unexcused:
            self.facts.faults.append(f"{job.label}{counted(len(unexcused), 'test')} failed: {listing(unexcused)}")
        elif seal.status and not is_status_explained:
            reason = "no tests were selected" if seal.status == _NO_TESTS else "see its output"
            self.facts.faults.append(f"{job.label}pytest exited with {seal.status}: {reason}{_why_stopped(seal)}")

    def _fill_in_missing_results(self, controller: Shard, tests: Sequence[str], crashed_tests: set[str]) -> None:
        """Give an outcome to each test that left no result, and a row to each eval case among them."""
        outcomes = self.test_outcomes
        missing = {test: "crashed" if test in crashed_tests else NOT_RUN for test in tests if test not in outcomes}
        if not missing:
            return
        outcomes.update(missing)
        for entry in controller.read(OwnCases):
            for case in entry.cases:
                if case.test in missing:
                    self._index.add(End(0, Spans(), Result.of(case, Ending(missing[case.test]))))

    def _early_stop_explains_unrun_tests(self, seal: Seal, first_row: int) -> bool:
        """Tell whether the job stopped early on purpose, and left out only cases that it was allowed to sample."""
        if not seal.sampling or seal.stopped:
            return False
        sampled = set(self.table.tests[first_row:]).difference(seal.sampling.whole)
        return all(test in sampled for test, outcome in self.test_outcomes.items() if outcome == NOT_RUN)

    def _complete_facts(self, planned: Sequence[StoredJob], all_jobs: Sequence[StoredJob]) -> None:
        """Fill in the facts that come from all the parts together."""
        facts = self.facts
        facts.retries = self._index.retries
        if planned:
            facts.arguments = arguments_of_all([job.head.arguments for job in planned])
        facts.is_adopted = any(job.head.evals for job in planned)
        facts.variants = list(dict.fromkeys(name for job in planned for name in job.plan.variants))
        facts.spending = self._index.spending
        facts.spending.is_watched = any(job.head.watches_calls for job in planned)
        facts.spending.is_replayed = any(_replays_instantly(job) for job in all_jobs)
        facts.spending.has_dollar_budget = any(job.head.has_dollar_budget for job in planned)
        facts.usage_may_include_judges = not facts.spending.judge.calls

    def _check_parts(self, jobs: Sequence[StoredJob]) -> None:
        """Raise if the parts don't belong together, and note the gaps that they leave. Each has one job in `jobs`."""
        try:
            _require_same_settings(jobs)
            self.facts.gaps += _check_division(jobs, has_every_part=len(jobs) == self.identity.parts)
        except InputError as error:
            # A module that one part couldn't import may be why the parts differ, so the message starts with that.
            raise InputError("\n".join([*self.facts.collection_errors, str(error)])) from None
        if jobs[0].head.presplit and not any(job.plan.selected for job in jobs):
            self.facts.faults.append("no part selected any test: check the test arguments")

    def _require_unique_ids(self) -> None:
        """Raise if rows share a case id without being different trials of one test function."""
        table = self.table
        ids = list(map(table.ids.__getitem__, self._order))
        if not any(map(eq, ids, islice(ids, 1, None))):  # They are sorted, so equal ids would be neighbours.
            return
        functions = Counter(case for case, _ in set(zip(table.ids, map(function_of, table.tests), strict=True)))
        trials = Counter(zip(table.ids, table.trials, strict=True))
        shared = {case for (case, _), times in trials.items() if times > 1 or functions[case] > 1}
        if shared:
            raise InputError(
                f"different tests share the case id {listing(sorted(shared))}. Give each case and subcase its own id."
            )


def _require_same_settings(jobs: Sequence[StoredJob]) -> None:
    """Raise unless the parts had the same options and the same datasets."""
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


def _require_same_parameters(jobs: Sequence[StoredJob]) -> None:
    """Raise if parts that selected the same test ids mean different things by them.

    For example, case0 is "peru" and case1 is "chile" in part 1, and it is the other way round in part 2. The
    `parameters` digests are then equal, and the `bindings` digests are not.
    """
    _require_same(jobs, "variants", lambda job: job.plan.variants, "Give every job the same --potato-by")
    have_same_values = len({job.plan.parameters for job in jobs}) == 1
    if have_same_values and len({job.plan.bindings for job in jobs}) > 1:
        raise InputError(
            "the jobs gave the same test ids to different parameters, as when positional ids (case0, case1) number "
            "the members of a set. Sort the parameters or give them ids, and rerun every part."
        )


def _check_division(jobs: Sequence[StoredJob], has_every_part: bool) -> list[str]:
    """Check that each selected test was given to exactly one part. Return the gaps, or raise.

    Say that two parts both selected the tests a, b and c:

    - If they took [a, b] and [c], all is well.
    - If they took [a] and [c], then b ran in no part, which is a gap.
    - If they took [a, b] and [b, c], then b ran twice, which raises.

    Parts that selected different tests raise too, unless they ran with --potato-presplit.
    """
    have_same_selection = len({job.plan.selection for job in jobs}) == 1
    if have_same_selection:
        _require_same_parameters(jobs)
        if add_up(job.plan.part for job in jobs) == jobs[0].plan.selection:
            return []  # The fingerprints prove it, so there is no need to read the lists of tests.

    doubled, missing = _doubled_and_missing_tests(jobs)
    problems = []
    if doubled:
        problems.append(f"{counted(len(doubled), 'test')} ran in more than one part: {listing(doubled)}.")
    if missing and has_every_part:  # An absent part may have them, and it has a gap of its own.
        problems.append(f"{counted(len(missing), 'test')} ran in no part: {listing(missing)}.")

    if not have_same_selection and not jobs[0].head.presplit:
        sizes = listing([f"{job.label}{counted(job.plan.selected, 'test')}" for job in jobs])
        remedy = "Give every job the same test arguments and the same rootdir, or add --potato-presplit."
        raise InputError(" ".join([f"the jobs selected different tests ({sizes}).", *problems, remedy]))
    remedy = "Make the splitting tool divide the tests the same way in every job (fix any random seed)."
    if doubled:
        raise InputError(" ".join([*problems, remedy]))
    return [f"{problem} {remedy}" for problem in problems]


def _doubled_and_missing_tests(jobs: Sequence[StoredJob]) -> tuple[list[str], list[str]]:
    """Return the tests that several of the jobs took, and the selected tests that none of them took."""
    files = [job.files[CONTROLLER] for job in jobs]
    times_taken = Counter(test for file in files for entry in file.read(OwnTests) for test in entry.tests)
    left_to_others = set[str]().union(*(entry.tests for file in files for entry in file.read(OtherTests)))
    doubled = sorted(test for test, times in times_taken.items() if times > 1)
    return doubled, sorted(left_to_others - times_taken.keys())


def _check_conditions(
    jobs: Sequence[StoredJob], by_job: Mapping[str, Conditions], may_differ: Collection[str]
) -> list[str]:
    """Raise if the parts ran different code or settings. Return a note on what was allowed to differ.

    `by_job` has the conditions of each job, by its id. `may_differ` has the patterns of --may-differ.
    """
    if len({job.files[CONTROLLER].format for job in jobs}) > 1:
        raise InputError("the parts were run by different versions of potato-xdist. Rerun them all with one.")
    parts = {job.head.part: by_job[job.id] for job in jobs if job.id in by_job}
    allowed = {*may_differ, *(pattern for part in parts.values() for pattern in part.may_differ)}
    written = {name for part in parts.values() for name in part.written}
    # Most parts had equal conditions. Keeping only the first of those leaves few pairs to compare.
    distinct = {digest(to_builtins(parts[number], order="sorted")): number for number in sorted(parts, reverse=True)}
    found: set[Difference] = set()
    for first, second in combinations(sorted(distinct.values()), 2):
        of_this_pair = differences(parts[first], parts[second], written)
        found.update(of_this_pair)
        if refused := disallowed_differences(of_this_pair, allowed):
            raise InputError(
                f"parts {first} and {second} ran with different code or settings: {describe_differences(refused)}. "
                f"Rerun every part with the same ones. {how_to_allow(refused, '--may-differ')}"
            )
    return [f"allowed to differ between the parts: {describe_differences(sorted(found))}"] if found else []


def _require_same(jobs: Sequence[StoredJob], what: str, get: Callable[[StoredJob], object], remedy: str) -> None:
    """Raise unless `get` returns the same for every job. `what` names that value in the message."""
    groups = defaultdict(list)
    for job in jobs:
        groups[digest(get(job))].append(job)
    if len(groups) > 1:
        seen = [f"  {first.label}{as_text(get(first)) or 'none'}" for first, *_ in groups.values()]
        raise InputError("\n".join([f"the jobs had different {what}:", *seen, f"{remedy}, and rerun them."]))


def _missing_or_truncated_files(
    job: StoredJob, seal: Seal, chain: Sequence[StoredJob], damaged_roles: Collection[str]
) -> Iterator[str]:
    """Yield a gap for each file that the job's seal lists, and that is absent or shorter than the seal says."""
    jobs_by_id = {member.id: member for member in chain}
    for sealed in seal.files:
        owner = jobs_by_id.get(sealed.job)
        shard = owner.files.get(sealed.role) if owner else None
        if shard is None:
            yield f"{job.label}the file {sealed.name} is missing. Fetch it again, or rerun the job."
        elif shard.size < sealed.size and sealed.role not in damaged_roles:
            yield (
                f"{shard.path} is truncated: it has {shard.size} of {sealed.size} bytes. "
                "Fetch it again, or rerun its job."
            )


def _roles_in_order_of_attempts(job: StoredJob) -> list[str]:
    """Return the roles of the job's test processes, so that a test's last attempt is read last.

    A test moves to another worker only when its own has died, so the order of deaths is the order of attempts. If gw2
    died and then gw0, the order is gw2, gw0, and then gw1, which lived.
    """
    controller = job.files.get(CONTROLLER)
    deaths = controller.read(WorkerDown) if controller else []
    places = {death.role: place for place, death in enumerate(deaths)}
    return sorted(job.files.keys() - {CONTROLLER}, key=lambda role: (places.get(role, len(places)), role))


def _add_collection_facts(controller: Shard, facts: RunFacts) -> None:
    """Add what one job learned as it collected the tests."""
    if controller.format < 3:
        facts.named_keys = facts.named_keys or {}
    for functions in controller.read(FunctionsEntry):
        facts.marked_keys |= functions.marked_keys
        facts.proved_keys |= functions.proved_keys
        if facts.named_keys is not None:
            facts.named_keys |= functions.named_keys
        facts.loops = sorted({*facts.loops, *functions.loops})
    for chosen in controller.read(SelectionEntry):
        deselected = sorted({*facts.selection.deselected, *chosen.selection.deselected})
        facts.selection = replace(chosen.selection, deselected=deselected)


def _add_seal_facts(job: StoredJob, seal: Seal, facts: RunFacts) -> None:
    """Add what one job reported as it finished."""
    facts.collection_errors += [error for error in seal.collection_errors if error not in facts.collection_errors]
    facts.skipped_modules[:] = sorted({*facts.skipped_modules, *seal.skipped_modules})
    facts.notes += seal.notes
    facts.gaps += [job.label + gap for gap in seal.gaps]


def _describe_unrun_tests(job: StoredJob, seal: Seal, tests: Sequence[str], outcomes: Mapping[str, str]) -> str:
    unrun = [test for test in tests if outcomes[test] == NOT_RUN]
    # A job that was stopped for a reason has its own remedy, and to resume it as it is would only stop again.
    has_own_remedy = seal.gaps or seal.status in _CANNOT_RUN
    remedy = "" if has_own_remedy else " Rerun with --potato-resume to finish."
    return (
        f"{job.label}only {len(tests) - len(unrun)} of {counted(len(tests), 'test')} ran. "
        f"Not run: {listing(unrun, 5)}.{remedy}{_why_stopped(seal)}"
    )


def _why_stopped(seal: Seal) -> str:
    """Return a last line for a message, with pytest's reason for stopping, if it has one.

    The reason can quote the user's program, so it goes below the first line, which is all that a job summary shows.
    """
    return f"\nStopped: {seal.stopped}" if seal.stopped else ""


def _replays_instantly(job: StoredJob) -> bool:
    """Tell whether the job's replays took no time. Before format 4, every replay was instant."""
    return job.head.instant_replay or any(shard.format < 4 for shard in job.files.values())


def _labels(jobs: Sequence[StoredJob]) -> dict[str, str]:
    """Return the jobs' labels. Where the jobs differ, a label has all of their values, as in "small, large"."""
    given = dict.fromkeys(label for job in jobs for label in job.head.labels.items())
    return {name: ", ".join(value for other, value in given if other == name) for name, _ in given}


def _read_seal(controller: Shard) -> Seal | None:
    seal = next(iter(controller.read(Seal)), None)
    if seal and controller.format == 1:  # That format had the exception's text on the first line.
        errors = seal.collection_errors
        errors[:] = [error.replace(" could not be collected: ", " could not be collected\n", 1) for error in errors]
    return seal
