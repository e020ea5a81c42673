"""Finds the cases that should have a score for a key, and don't. docs/reference/gates.md states the rule."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from potato_xdist.config.gate import PASSED, USAGE_KEYS
from potato_xdist.model.results import NOT_RUN, function_of, owner_of
from potato_xdist.model.table import ALL_CASES, Column, RunData, Slice


class _CaseShape(NamedTuple):
    """Cases that should have the same keys. A loop's total and its rows' scores, say, are of two kinds."""

    function: str
    depth: int = 0  # 1 for a subcase, 2 for a subcase of that
    has_subcases: bool = False


class Trial(NamedTuple):
    """One trial of a case or a subcase."""

    id: str
    test: str
    kind: _CaseShape
    tags: tuple[str, ...]
    row: int | None  # a test that only held subcases has none
    variant: str | None


@dataclass
class Missing:
    """The trials that lack a key. Most fields have their cases' ids, each once for every such trial."""

    trials: list[Trial] = field(default_factory=list)  # that nothing excuses
    loops: list[str] = field(default_factory=list)  # tests that left an unknown number of subcases undone
    vanished: list[str] = field(default_factory=list)  # subcases that only the baseline has
    by_mark: list[str] = field(default_factory=list)  # this and the next are excused
    not_applicable: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)  # which leave the run incomplete as it is
    ambiguous: list[str] = field(default_factory=list)  # gave several, so that no check on the key is judged
    tests: set[str] = field(default_factory=set)  # the pytest items behind the first three
    # Of the functions behind the first two, those that may never give the key, and those that no longer do.
    unknown_functions: set[str] = field(default_factory=set)
    changed_functions: set[str] = field(default_factory=set)

    @property
    def cases(self) -> list[str]:
        return [trial.id for trial in self.trials]

    @property
    def is_unexcused(self) -> bool:
        return bool(self.trials or self.loops or self.vanished or self.not_run)


class _Search(NamedTuple):
    unscored: list[tuple[Trial, bool]]  # with whether it is a loop that was left open
    lost_subcases: dict[Trial, list[str]]
    unknown_functions: set[str]
    changed_functions: set[str]


class MissingScores:
    """Searches a run, once for each key."""

    def __init__(self, run: RunData) -> None:
        self._table = run.table
        self._findings = run.findings
        self._searched: dict[str, _Search] = {}

    def find(self, key: str, wanted: Slice = ALL_CASES, in_baseline: Collection[str] = ()) -> Missing:
        """`in_baseline` has the ids that the baseline scored for this key, and is the same in each call."""
        table, missing = self._table, Missing()
        rows = table.scores.get(key, Column.empty()).rows
        if len(rows) == len(table.ids) and not table.parents and not self._findings.loops:
            return missing
        if key == PASSED and self._findings.derives_passed:
            return self._without_an_outcome(set(rows), wanted)
        if key in USAGE_KEYS and self._findings.spending.is_watched:
            return self._unknown_usage(set(rows), wanted)
        if key not in self._searched:
            self._searched[key] = self._search(key, table.rows_giving(key), set(in_baseline))
        unscored, lost, unknown_functions, changed_functions = self._searched[key]
        several = (row for row, keys in table.ambiguous.items() if key in keys and table.is_in(row, wanted))
        missing.ambiguous = [table.ids[row] for row in several]
        in_variant = Slice(variant=wanted.variant)
        for case, is_open_loop in unscored:
            # Nobody knows the tags of the rows that a loop never reached.
            if not (in_variant if is_open_loop else wanted).holds(case.tags, case.variant):
                continue
            if case.row is not None and key in table.not_applicable.get(case.row, ()):
                missing.not_applicable.append(case.id)
            elif case.row is not None and table.is_excused_by_mark(case.row):
                missing.by_mark.append(case.id)
            elif case.row is not None and table.outcomes[case.row] == NOT_RUN:
                missing.not_run.append(case.id)
            else:
                if is_open_loop:
                    missing.loops.append(case.id)
                else:
                    missing.trials.append(case)
                missing.tests.add(case.test)
                missing.unknown_functions |= unknown_functions & {case.kind.function}
                missing.changed_functions |= changed_functions & {case.kind.function}
        if lost := {case: subcases for case, subcases in lost.items() if in_variant.holds((), case.variant)}:
            self._add_vanished(missing, lost, set(in_baseline), set(rows))
        return missing

    def trial(self, row: int) -> Trial:
        table = self._table
        return Trial(table.ids[row], table.tests[row], self._kinds[row], table.tags[row], row, table.variant_of(row))

    @cached_property
    def keys_given(self) -> dict[str, list[str]]:
        """By function, those that its cases have in this run."""
        given = defaultdict(list)
        derived = [*USAGE_KEYS, PASSED] if self._findings.derives_passed else USAGE_KEYS
        for key in sorted(set(self._table.scores).union(*self._table.ambiguous.values()).difference(derived)):
            for function in {self._kinds[row].function for row in self._table.rows_giving(key)}:
                given[function].append(key)
        return dict(given)

    def _search(self, key: str, scored: set[int], in_baseline: set[str]) -> _Search:
        table, unscored = self._table, []
        giving = {case.kind for case in self._cases() if case.row in scored or case.id in in_baseline}
        lost = self._lost_subcases(in_baseline)
        giving.update(_CaseShape(case.kind.function, case.kind.depth + 1) for case in lost)
        deepest: dict[str, int] = {}
        for kind in giving:
            deepest[kind.function] = max(kind.depth, deepest.get(kind.function, 0))
        only_in_baseline = deepest.keys() - {self._kinds[row].function for row in scored}
        changed_functions = {function for function in only_in_baseline if self._gives(function, key) is False}
        unknown_functions = set()
        for function in {kind.function for kind in set(self._kinds)} - deepest.keys():
            gives = self._gives(function, key)
            if gives is None:
                unknown_functions.add(function)
            if gives is not False:
                deepest[function] = int(function in self._loops)

        for case in self._cases():
            kind, row, depth = case.kind, case.row, deepest.get(case.kind.function, -1)
            has_score = row in scored
            is_cut_short = row in table.stopped and row not in table.stopped_after_loop
            is_open_loop = not kind.depth and depth > 0 and (is_cut_short or not (kind.has_subcases or has_score))
            needs_one = not has_score and (kind in giving if kind.has_subcases else kind.depth <= depth)
            if is_open_loop or needs_one:
                unscored.append((case, is_open_loop))
        return _Search(unscored, lost, unknown_functions, changed_functions)

    def _gives(self, function: str, key: str) -> bool | None:
        """Whether a function gives a key that none of its cases has. None if nobody said, and nothing proves it."""
        if function in self._findings.marked_keys and key not in USAGE_KEYS:
            return key in self._findings.marked_keys[function]
        if function not in self._proved_keys:
            return None
        return any(key.startswith(each) if each.endswith(":") else key == each for each in self._proved_keys[function])

    @cached_property
    def _proved_keys(self) -> dict[str, list[str]]:
        """A run from before format 3 holds no proofs. There, as when it was judged, a case that ended well is one."""
        named = self._findings.named_keys
        if named is None:
            return self._findings.proved_keys
        proved = dict(self._findings.proved_keys)
        for kind, outcome in set(zip(self._kinds, self._table.outcomes, strict=True)):
            keys = named.get(kind.function, [])  # in which "" was a key that is no literal
            has_scored = kind.function in self.keys_given
            if (has_scored and outcome in ("passed", "failed", "xfailed")) or (outcome == "passed" and "" not in keys):
                proved[kind.function] = keys
        return proved

    def _unknown_usage(self, scored: set[int], wanted: Slice) -> Missing:
        """A test that ran has its usage on its own row or else on its subcases', unless that is unknown."""
        table, missing = self._table, Missing()
        known = {table.tests[row] for row in scored}
        for row, test in enumerate(table.tests):
            if test in known or not table.is_in(row, wanted):
                continue
            if table.is_excused_by_mark(row) or (table.outcomes[row] == "skipped" and row in table.not_applicable):
                missing.by_mark.append(table.ids[row])
            elif table.outcomes[row] == NOT_RUN:
                missing.not_run.append(table.ids[row])
            else:
                missing.trials.append(self.trial(row))
                missing.tests.add(test)
        return missing

    def _without_an_outcome(self, scored: set[int], wanted: Slice) -> Missing:
        """Every trial that ran has the key `passed`, or is excused. But a loop that stopped hides its other rows."""
        table, missing = self._table, Missing()
        for row, case in enumerate(table.ids):
            if row not in scored and table.is_in(row, wanted):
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

    def unfinished_loops(self) -> list[int]:
        """The rows of the tests that stopped before they had been through their subcases."""
        table = self._table
        stopped = sorted(table.stopped - table.stopped_after_loop)
        return [row for row in stopped if row not in table.parents and function_of(table.tests[row]) in self._loops]

    @cached_property
    def _loops(self) -> set[str]:
        return {*self._findings.loops, *map(function_of, {self._table.tests[row] for row in self._table.parents})}

    def _lost_subcases(self, in_baseline: set[str]) -> dict[Trial, list[str]]:
        """The baseline's subcases that are gone, by the case here that they were of."""
        lost = defaultdict(list)
        if gone := in_baseline - self._table.all_ids():
            by_id = {case.id: case for case in self._cases()}
            for subcase in sorted(gone):
                if owner := owner_of(subcase, by_id):
                    lost[by_id[owner]].append(subcase)
        return lost

    def _add_vanished(
        self, missing: Missing, lost: dict[Trial, list[str]], in_baseline: set[str], scored: set[int]
    ) -> None:
        """Subcases that come and go, as the turns of a conversation do, aren't missing.

        Those that only go are, and so are those of a test that has replaced some by fewer.
        """
        table = self._table
        subcases_here = scored & table.parents.keys() if lost else ()
        known_tests = {table.tests[row] for row in subcases_here if table.ids[row] in in_baseline}
        known_tests.update(case.test for case in lost)
        new = [row for row in subcases_here if table.ids[row] not in in_baseline]
        gains = Counter(parent for parent, _ in {(table.parents[row], table.ids[row]) for row in new})
        gaining = {self._kinds[row].function for row in new if table.tests[row] in known_tests}
        named = {*missing.loops, *missing.cases, *missing.by_mark, *missing.not_applicable}
        for case, subcases in lost.items():
            is_excused = case.row in table.not_applicable or case.id in named
            has_lost = case.kind.function not in gaining or 0 < gains[case.id] < len(subcases)
            if case.kind.has_subcases and has_lost and not is_excused:
                missing.vanished += subcases
                missing.tests.add(case.test)

    def _cases(self) -> Iterator[Trial]:
        table = self._table
        rows = range(len(table.ids))
        yield from map(Trial, table.ids, table.tests, self._kinds, table.tags, rows, map(table.variant_of, rows))
        yield from self._holders

    @cached_property
    def _holders(self) -> list[Trial]:
        table = self._table
        firsts = {(parent, table.trials[row]): row for row, parent in table.parents.items()}
        for own in zip(table.ids, table.trials, strict=True) if firsts else ():
            firsts.pop(own, None)
        return [
            Trial(
                parent,
                table.tests[row],
                _CaseShape(self._kinds[row].function, 0, True),
                table.tags[row],
                None,
                table.variant_of(row),
            )
            for (parent, _), row in firsts.items()
        ]

    @cached_property
    def _kinds(self) -> list[_CaseShape]:
        """By row."""
        table, shared = self._table, dict[_CaseShape, _CaseShape]()
        parent_of = {table.ids[row]: parent for row, parent in table.parents.items()}
        holders = {(parent, table.trials[row]) for row, parent in table.parents.items()}

        def kind(test: str, case: str, trial: int) -> _CaseShape:
            depth, has_subcases = 0, (case, trial) in holders
            while case in parent_of:
                depth, case = depth + 1, parent_of[case]
            found = _CaseShape(function_of(test), depth, has_subcases)
            return shared.setdefault(found, found)

        return list(map(kind, table.tests, table.ids, table.trials))
