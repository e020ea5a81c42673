"""This module finds the trials that need a score for a key, and have none.

Such a trial fails every check on that key. Otherwise an agent that crashes on its hard cases would score 100% on the
rest. Three rules say who needs a score. Users read of them in docs/reference/gates.md, "Cases without a score".

1. If any case of a test function has the key, in this run or in the baseline, all of its cases need it.
2. If none has it, they still need it, unless the function is known not to give it.
3. `not_applicable`, or a `skip` or `xfail` mark, excuses a case.

Say that the gate is `correct=0.9`, and that `test_answer` has the cases `[peru]`, `[chile]` and `[cuba]`. The first
two log `correct=True`, and the third returns before it logs anything.

- `MissingScores._apply_rule_1` sees that `test_answer` gives `correct`, so `[cuba]` needs it too.
- `MissingScores._apply_rule_3` finds no excuse, and puts `[cuba]` in `Missing.trials`.
- `CheckScores._account_for_unscored_trials` (checks/check_scores.py) applies --potato-unscored. By default it adds the
  problem `Kind.UNSCORED` to the check.
- `CheckResult.passed_as_run` (checks/check.py) is false for a check with a problem, though the mean here is 1.
- `Judgement.verdict` (verdict.py) is "failed", because that check did not pass.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from potato_xdist.config.gate import PASSED, USAGE_KEYS
from potato_xdist.model.results import NOT_RUN, function_of, owner_of
from potato_xdist.model.table import ALL_CASES, RunData, Slice

_NOWHERE = -1  # This is the depth of a key that no case of a function needs.


class _CaseKind(NamedTuple):
    """Cases of one kind should have the same keys.

    A test that loops has two kinds of case. The test itself may log a `total`, while each subcase logs `correct`.
    """

    function: str
    depth: int = 0  # 0 for a test, 1 for its subcase, 2 for a subcase of that
    has_subcases: bool = False


class Trial(NamedTuple):
    """A `Trial` identifies one repeat of a case or of a subcase."""

    id: str  # of the case
    test: str  # the pytest item that ran it
    kind: _CaseKind
    tags: tuple[str, ...]
    row: int | None  # in the run's table; None for a test that only held subcases
    variant: str | None


@dataclass
class Missing:
    """A `Missing` sorts the trials that lack one key by the reason. A list of ids has a case once for each trial."""

    # Nothing excuses these three, so they fail a check unless --potato-unscored allows them.
    trials: list[Trial] = field(default_factory=list)
    loops: list[str] = field(default_factory=list)  # tests that left an unknown number of subcases undone
    vanished: list[str] = field(default_factory=list)  # subcases that only the baseline has
    tests: set[str] = field(default_factory=set)  # the pytest items behind those three

    # Rule 3 excuses these two.
    by_mark: list[str] = field(default_factory=list)
    not_applicable: list[str] = field(default_factory=list)

    # These two are dealt with elsewhere.
    not_run: list[str] = field(default_factory=list)  # They make the run incomplete, unless it stopped early.
    ambiguous: list[str] = field(default_factory=list)  # They gave several scores, so no check on the key is judged.

    # These functions are behind `trials` or `loops`, and may not be meant to give the key.
    unknown_functions: set[str] = field(default_factory=set)  # Nothing says which keys they give.
    changed_functions: set[str] = field(default_factory=set)  # They gave it in the baseline, and are known not to here.

    @property
    def cases(self) -> list[str]:
        """Return the id of each of `trials`."""
        return [trial.id for trial in self.trials]

    @property
    def is_unexcused(self) -> bool:
        """Tell whether any trial lacks the key without an excuse."""
        return bool(self.trials or self.loops or self.vanished or self.not_run)


class _Demand(NamedTuple):
    """A `_Demand` says which cases need one key, by rules 1 and 2."""

    # For each function, this is how deep its cases need the key: 0 for its tests, and 1 for their subcases.
    depths: dict[str, int]
    giving_kinds: set[_CaseKind]  # the kinds of case that were seen to have the key
    unknown_functions: set[str]  # as in `Missing`
    changed_functions: set[str]  # as in `Missing`


class _Search(NamedTuple):
    """A `_Search` holds all that the whole run lacks of one key, before any excuse."""

    demand: _Demand
    unscored: list[tuple[Trial, bool]]  # each with whether it is an unfinished loop
    lost_subcases: dict[Trial, list[str]]


class MissingScores:
    """This class finds the missing scores of one run. It searches the run only once for each key."""

    def __init__(self, run: RunData) -> None:
        self._table = run.table
        self._facts = run.facts
        self._searches: dict[str, _Search] = {}

    def find(self, key: str, wanted: Slice = ALL_CASES, in_baseline: Collection[str] = ()) -> Missing:
        """Return the trials of the `wanted` cases that lack the key.

        `in_baseline` has the ids that the baseline scored for this key. It must be the same in each call for a key.
        """
        table = self._table
        rows = table.scored_rows(key)
        has_loops = bool(table.parents or self._facts.loops)
        if len(rows) == len(table.ids) and not has_loops:
            return Missing()

        # No test logs these keys, so rules 1 and 2 don't apply to them.
        if key == PASSED and self._facts.derives_passed:
            return self._without_an_outcome(set(rows), wanted)
        if key in USAGE_KEYS and self._facts.spending.is_watched:
            return self._with_unknown_usage(set(rows), wanted)

        if key not in self._searches:
            self._searches[key] = self._search(key, set(in_baseline))
        search = self._searches[key]
        missing = self._apply_rule_3(key, search, wanted)
        missing.ambiguous = [
            table.ids[row] for row, keys in table.ambiguous.items() if key in keys and table.is_in(row, wanted)
        ]
        # Nothing tells the tags of a subcase that is gone, so it counts for every tag.
        in_variant = Slice(variant=wanted.variant)
        lost = {holder: ids for holder, ids in search.lost_subcases.items() if in_variant.holds((), holder.variant)}
        if lost:
            self._add_vanished_subcases(missing, lost, set(in_baseline), set(rows))
        return missing

    def trial(self, row: int) -> Trial:
        """Return the trial in this row of the table."""
        table = self._table
        return Trial(table.ids[row], table.tests[row], self._kinds[row], table.tags[row], row, table.variant_of(row))

    def unfinished_loops(self) -> list[int]:
        """Return the rows of the tests that stopped before they had been through their subcases."""
        table = self._table
        stopped_tests = (row for row in sorted(table.stopped - table.stopped_after_loop) if row not in table.parents)
        return [row for row in stopped_tests if function_of(table.tests[row]) in self._looping_functions]

    @cached_property
    def keys_given(self) -> dict[str, list[str]]:
        """Return the keys that the cases of each function logged in this run."""
        table = self._table
        keys = set(table.scores).union(*table.ambiguous.values()).difference(USAGE_KEYS)
        if self._facts.derives_passed:
            keys.discard(PASSED)
        given = defaultdict(list)
        for key in sorted(keys):
            for function in {self._kinds[row].function for row in table.rows_giving(key)}:
                given[function].append(key)
        return dict(given)

    def _search(self, key: str, in_baseline: set[str]) -> _Search:
        """Work out who needs the key, and then which of them lack it."""
        scored = self._table.rows_giving(key)
        lost_subcases = self._lost_subcases(in_baseline)
        giving_kinds = self._kinds_that_give(scored, in_baseline, lost_subcases)

        depths_by_rule_1 = self._apply_rule_1(giving_kinds)
        depths_by_rule_2 = self._apply_rule_2(key, except_for=depths_by_rule_1)

        # These two sets only choose the advice: to declare the function's keys, or to accept that it dropped one.
        unknown = {function for function in depths_by_rule_2 if self._is_meant_to_give(function, key) is None}
        only_in_baseline = depths_by_rule_1.keys() - {self._kinds[row].function for row in scored}
        changed = {function for function in only_in_baseline if self._is_meant_to_give(function, key) is False}

        demand = _Demand(depths_by_rule_1 | depths_by_rule_2, giving_kinds, unknown, changed)
        return _Search(demand, self._unscored_trials(demand, scored), lost_subcases)

    def _kinds_that_give(
        self, scored: set[int], in_baseline: set[str], lost_subcases: dict[Trial, list[str]]
    ) -> set[_CaseKind]:
        """Return the kinds of case of which at least one has the key, in this run or in the baseline."""
        kinds = {trial.kind for trial in self._trials() if trial.row in scored or trial.id in in_baseline}
        # A subcase that only the baseline has is one level below the case that held it.
        kinds.update(_CaseKind(holder.kind.function, holder.kind.depth + 1) for holder in lost_subcases)
        return kinds

    @staticmethod
    def _apply_rule_1(giving_kinds: set[_CaseKind]) -> dict[str, int]:
        """Return the functions of which some case has the key, each with the depth of the deepest such case.

        `test_answer[peru]` logs `correct`, and so does the subcase `test_chat::turn1`. The result is
        {"test_answer": 0, "test_chat": 1}: every case of `test_answer` needs `correct`, and so does every subcase of
        `test_chat`. It is the same if only the baseline has those two scores.
        """
        depths: dict[str, int] = {}
        for kind in giving_kinds:
            depths[kind.function] = max(kind.depth, depths.get(kind.function, 0))
        return depths

    def _apply_rule_2(self, key: str, except_for: Collection[str]) -> dict[str, int]:
        """Return the other functions that need the key though none of their cases has it, each with its depth.

        No case of these four has `correct`:

        - `test_tone` is marked `keys=["tone"]`, so it doesn't need it.
        - `test_length` logs only the literal key "length", so it doesn't need it.
        - `test_refund` logs "correct" in its source, but every case raised before that line. It needs it.
        - `test_style` hands `potato_eval` to a helper, so nobody knows. It needs it.

        The result is {"test_refund": 0, "test_style": 0}. A function that opens subcases would get the depth 1.
        """
        depths = {}
        for function in {kind.function for kind in set(self._kinds)}.difference(except_for):
            if self._is_meant_to_give(function, key) is not False:
                depths[function] = 1 if function in self._looping_functions else 0
        return depths

    def _is_meant_to_give(self, function: str, key: str) -> bool | None:
        """Tell whether the function's marker, or else its source, says that it gives the key.

        Return None if it has no `keys=`, and its source proves nothing.
        """
        if function in self._facts.marked_keys and key not in USAGE_KEYS:
            return key in self._facts.marked_keys[function]
        if function not in self._proved_keys:
            return None
        # A name that ends in a colon stands for every key that starts with it.
        names = self._proved_keys[function]
        return any(key.startswith(name) if name.endswith(":") else key == name for name in names)

    def _unscored_trials(self, demand: _Demand, scored: set[int]) -> list[tuple[Trial, bool]]:
        """Return the trials that need the key and lack it, each with whether it is an unfinished loop.

        The subcases of `test_chat` need `correct`, and the test itself never logs it:

        - `test_chat[a]::turn2` has no score, so it is unscored.
        - `test_chat[a]` ran to its end, and isn't in the result. Its subcases answer for it.
        - `test_chat[b]` scored `turn1`, and then raised. It is an unfinished loop: nobody knows how much was left.
        - `test_chat[c]` opened no subcase, and has no score of its own. It is an unfinished loop too.
        """
        depths, giving_kinds = demand.depths, demand.giving_kinds
        cut_short = self._table.stopped - self._table.stopped_after_loop
        unscored = []
        for trial in self._trials():
            kind = trial.kind
            depth_of_key = depths.get(kind.function, _NOWHERE)
            has_score = trial.row in scored

            should_loop = kind.depth == 0 and depth_of_key > 0
            if should_loop:
                gave_nothing = not kind.has_subcases and not has_score
                if trial.row in cut_short or gave_nothing:
                    unscored.append((trial, True))
                    continue
            if has_score:
                continue
            # A case that holds subcases needs a score of its own only if another case of its kind has one.
            needs_a_score = kind in giving_kinds if kind.has_subcases else kind.depth <= depth_of_key
            if needs_a_score:
                unscored.append((trial, False))
        return unscored

    def _apply_rule_3(self, key: str, search: _Search, wanted: Slice) -> Missing:
        """Sort the unscored trials of the `wanted` cases into those that are excused and those that aren't.

        Four cases of `test_answer` lack `correct`:

        - `[atlantis]` called `not_applicable("correct")`, and goes to `not_applicable`.
        - `[mars]` has a `skipif` mark, and goes to `by_mark`.
        - `[chile]` never ran, as the job was killed, and goes to `not_run`.
        - `[cuba]` called `pytest.skip()` as it ran. That is no excuse, so it goes to `trials`.
        """
        table = self._table
        missing = Missing()
        in_variant = Slice(variant=wanted.variant)
        for trial, is_unfinished_loop in search.unscored:
            # Nobody knows the tags of the subcases that a loop never reached, so it counts for every tag.
            cases = in_variant if is_unfinished_loop else wanted
            if not cases.holds(trial.tags, trial.variant):
                continue
            row = trial.row
            if row is not None and key in table.not_applicable.get(row, ()):
                missing.not_applicable.append(trial.id)
            elif row is not None and table.is_excused_by_mark(row):
                missing.by_mark.append(trial.id)
            elif row is not None and table.outcomes[row] == NOT_RUN:
                missing.not_run.append(trial.id)
            else:
                if is_unfinished_loop:
                    missing.loops.append(trial.id)
                else:
                    missing.trials.append(trial)
                missing.tests.add(trial.test)
                function = trial.kind.function
                if function in search.demand.unknown_functions:
                    missing.unknown_functions.add(function)
                if function in search.demand.changed_functions:
                    missing.changed_functions.add(function)
        return missing

    def _lost_subcases(self, in_baseline: set[str]) -> dict[Trial, list[str]]:
        """Return the baseline's subcases that this run lacks, under the case of this run that held them."""
        lost = defaultdict(list)
        gone = in_baseline - self._table.all_ids()
        if gone:
            by_id = {trial.id: trial for trial in self._trials()}
            for subcase in sorted(gone):
                if holder := owner_of(subcase, by_id):
                    lost[by_id[holder]].append(subcase)
        return lost

    def _add_vanished_subcases(
        self, missing: Missing, lost: dict[Trial, list[str]], in_baseline: set[str], scored: set[int]
    ) -> None:
        """Add those of the `lost` subcases that a loop seems to have dropped.

        Subcases may come and go, as the turns of a conversation do. They are missing if their function only lost some,
        or if their test replaced them by fewer. In the baseline, `test_chat[a]` had the subcases 1, 2 and 3:

        - With 1 and 2 here, 3 has vanished. But it hasn't if `test_chat[b]`, which the baseline has too, gained one.
        - With 1, 2 and 4 here, nothing has vanished.
        - With 1 and 4 here, 2 and 3 have vanished.
        """
        table = self._table
        scored_subcases = scored & table.parents.keys()
        new_subcases = [row for row in scored_subcases if table.ids[row] not in in_baseline]
        # A subcase has a row for each trial, and counts once.
        gains = Counter(holder for holder, _ in {(table.parents[row], table.ids[row]) for row in new_subcases})

        # The subcases of a new test are all new, and make up for nothing.
        old_tests = {table.tests[row] for row in scored_subcases if table.ids[row] in in_baseline}
        old_tests.update(holder.test for holder in lost)
        gaining_functions = {self._kinds[row].function for row in new_subcases if table.tests[row] in old_tests}

        already_listed = {*missing.loops, *missing.cases, *missing.by_mark, *missing.not_applicable}
        for holder, subcases in lost.items():
            if not holder.kind.has_subcases or holder.id in already_listed or holder.row in table.not_applicable:
                continue
            has_only_lost = holder.kind.function not in gaining_functions
            has_replaced_by_fewer = 0 < gains[holder.id] < len(subcases)
            if has_only_lost or has_replaced_by_fewer:
                missing.vanished += subcases
                missing.tests.add(holder.test)

    def _without_an_outcome(self, scored: set[int], wanted: Slice) -> Missing:
        """Return what lacks the key `passed`, where that is worked out from the outcomes.

        A trial that raised has the score 0, so it isn't missing. But a loop that stopped hides its other subcases.
        """
        table = self._table
        missing = Missing()
        for row, case in enumerate(table.ids):
            if row in scored or not table.is_in(row, wanted):
                continue
            if table.outcomes[row] == NOT_RUN:
                missing.not_run.append(case)
            elif table.is_excused_by_mark(row):
                missing.by_mark.append(case)
            elif row in table.not_applicable:
                missing.not_applicable.append(case)
        for row in self.unfinished_loops():
            if table.is_in(row, Slice(variant=wanted.variant)):
                missing.loops.append(table.ids[row])
                missing.tests.add(table.tests[row])
        return missing

    def _with_unknown_usage(self, scored: set[int], wanted: Slice) -> Missing:
        """Return what lacks a `usage.*` key, in a run whose calls were watched.

        Every test that ran has its usage, on its own row or on those of its subcases, unless the figure is unknown.
        """
        table = self._table
        missing = Missing()
        tests_with_usage = {table.tests[row] for row in scored}
        for row, test in enumerate(table.tests):
            if test in tests_with_usage or not table.is_in(row, wanted):
                continue
            skipped_as_not_applicable = table.outcomes[row] == "skipped" and row in table.not_applicable
            if table.is_excused_by_mark(row) or skipped_as_not_applicable:
                missing.by_mark.append(table.ids[row])
            elif table.outcomes[row] == NOT_RUN:
                missing.not_run.append(table.ids[row])
            else:
                missing.trials.append(self.trial(row))
                missing.tests.add(test)
        return missing

    @cached_property
    def _proved_keys(self) -> dict[str, list[str]]:
        """Return all the keys of each function whose source proves them.

        A run from before format 3 holds no proofs, but only the keys that each function's source named. Such a run is
        judged as it was then: a case that ended well proves that its function has no other keys.
        """
        named_keys = self._facts.named_keys
        if named_keys is None:
            return self._facts.proved_keys
        proved = dict(self._facts.proved_keys)
        for kind, outcome in set(zip(self._kinds, self._table.outcomes, strict=True)):
            keys = named_keys.get(kind.function, [])
            scored_and_ended = kind.function in self.keys_given and outcome in ("passed", "failed", "xfailed")
            passed_with_literal_keys = outcome == "passed" and "" not in keys  # "" stands for a key that is no literal.
            if scored_and_ended or passed_with_literal_keys:
                proved[kind.function] = keys
        return proved

    @cached_property
    def _looping_functions(self) -> set[str]:
        """Return the functions that open subcases, as their source or this run shows."""
        tests_with_subcases = {self._table.tests[row] for row in self._table.parents}
        return {*self._facts.loops, *map(function_of, tests_with_subcases)}

    def _trials(self) -> Iterator[Trial]:
        """Yield every trial of the run, with or without a row."""
        table = self._table
        rows = range(len(table.ids))
        yield from map(Trial, table.ids, table.tests, self._kinds, table.tags, rows, map(table.variant_of, rows))
        yield from self._trials_without_a_row

    @cached_property
    def _trials_without_a_row(self) -> list[Trial]:
        """Return the trials of the tests that only held subcases. Each takes its tags from one of those."""
        table = self._table
        row_of_a_subcase = {(holder, table.trials[row]): row for row, holder in table.parents.items()}
        if row_of_a_subcase:
            for trial_with_a_row in zip(table.ids, table.trials, strict=True):
                row_of_a_subcase.pop(trial_with_a_row, None)
        trials = []
        for (holder, _), row in row_of_a_subcase.items():
            kind = _CaseKind(self._kinds[row].function, depth=0, has_subcases=True)
            trials.append(Trial(holder, table.tests[row], kind, table.tags[row], None, table.variant_of(row)))
        return trials

    @cached_property
    def _kinds(self) -> list[_CaseKind]:
        """Return the kind of each row's case."""
        table = self._table
        parent_of = {table.ids[row]: parent for row, parent in table.parents.items()}
        holders = {(parent, table.trials[row]) for row, parent in table.parents.items()}
        shared: dict[_CaseKind, _CaseKind] = {}  # A million rows then share a few objects.

        def kind_of(test: str, case: str, trial: int) -> _CaseKind:
            has_subcases = (case, trial) in holders
            depth = 0
            while case in parent_of:
                depth += 1
                case = parent_of[case]
            kind = _CaseKind(function_of(test), depth, has_subcases)
            return shared.setdefault(kind, kind)

        return list(map(kind_of, table.tests, table.ids, table.trials))
