"""Finds the cases that should have a score for a key, and don't. docs/gates.md states the rule."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from potato_xdist.results import function_of
from potato_xdist.table import UNKNOWN_KEY, Column, RunData, Slice
from potato_xdist.thresholds import USAGE_KEYS


@dataclass
class Missing:
    """Case ids, each once for every trial that it applies to."""

    cases: list[str] = field(default_factory=list)
    loops: list[str] = field(default_factory=list)  # tests that left an unknown number of subcases undone
    vanished: list[str] = field(default_factory=list)  # subcases that only the baseline has
    by_mark: list[str] = field(default_factory=list)  # this and the next are excused
    not_applicable: list[str] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)  # which leave the run incomplete as it is
    tests: set[str] = field(default_factory=set)  # the pytest items behind the first three

    @property
    def is_unexcused(self) -> bool:
        return bool(self.cases or self.loops or self.vanished or self.not_run)


class _Kind(NamedTuple):
    """Cases that should have the same keys. A loop's total and its rows' scores, say, are of two kinds."""

    function: str
    depth: int = 0  # 1 for a subcase, 2 for a subcase of that
    has_subcases: bool = False


class _Case(NamedTuple):
    id: str
    test: str
    kind: _Kind
    tags: tuple[str, ...]
    row: int | None  # a test that only held subcases has none
    variant: str | None


class MissingScores:
    def __init__(self, run: RunData) -> None:
        self._table = run.table
        self._findings = run.findings
        self._searched: dict[str, tuple[list[tuple[_Case, bool]], dict[_Case, list[str]]]] = {}

    def find(self, key: str, tag: str | None = None, in_baseline: Collection[str] = ()) -> Missing:
        """`in_baseline` has the ids that the baseline scored for this key, and is the same in each call."""
        table, missing, wanted = self._table, Missing(), self._table.slice(tag)
        rows = table.scores.get(key, Column.empty()).rows
        if len(rows) == len(table.ids) and not table.parents and not self._findings.loops:
            return missing
        if key in USAGE_KEYS and self._findings.spending.is_watched:
            return self._unknown_usage(set(rows), wanted)
        if key not in self._searched:
            self._searched[key] = self._search(key, set(rows), set(in_baseline))
        unscored, lost = self._searched[key]
        for case, is_open_loop in unscored:
            # Nobody knows the tags of the rows that a loop never reached.
            if not wanted.has_variant(case.variant) or not (is_open_loop or wanted.has_tag(case.tags)):
                continue
            if case.row is not None and key in table.not_applicable.get(case.row, ()):
                missing.not_applicable.append(case.id)
            elif case.row is not None and table.is_excused_by_mark(case.row):
                missing.by_mark.append(case.id)
            elif case.row is not None and table.outcomes[case.row] == "not run":
                missing.not_run.append(case.id)
            else:
                (missing.loops if is_open_loop else missing.cases).append(case.id)
                missing.tests.add(case.test)
        if lost := {case: subcases for case, subcases in lost.items() if wanted.has_variant(case.variant)}:
            self._add_vanished(missing, lost, set(in_baseline), set(rows))
        return missing

    def _search(
        self, key: str, scored: set[int], in_baseline: set[str]
    ) -> tuple[list[tuple[_Case, bool]], dict[_Case, list[str]]]:
        """Each case that lacks the score and whether it is a loop left open; and the subcases that are gone."""
        table, unscored = self._table, []
        giving = {case.kind for case in self._cases() if case.row in scored or case.id in in_baseline}
        lost = self._lost_subcases(in_baseline)
        giving.update(_Kind(case.kind.function, case.kind.depth + 1) for case in lost)
        deepest: dict[str, int] = {}
        for kind in giving:
            deepest[kind.function] = max(kind.depth, deepest.get(kind.function, 0))
        # These may give the key though no case shows it.
        declaring = {function for function, keys in self._findings.declared_keys.items() if key in keys}
        for function in declaring | self._unproven_functions:
            deepest.setdefault(function, int(function in self._loops))

        for case in self._cases():
            kind, row, depth = case.kind, case.row, deepest.get(case.kind.function, -1)
            has_score = row in scored
            is_cut_short = row in table.stopped and not table.stopped[row]
            is_open_loop = not kind.depth and depth > 0 and (is_cut_short or not (kind.has_subcases or has_score))
            needs_one = not has_score and (kind in giving if kind.has_subcases else kind.depth <= depth)
            if is_open_loop or needs_one:
                unscored.append((case, is_open_loop))
        return unscored, lost

    def _unknown_usage(self, scored: set[int], wanted: Slice) -> Missing:
        """A test that ran has its usage on its own row or else on its subcases', unless that is unknown."""
        table, missing = self._table, Missing()
        known = {table.tests[row] for row in scored}
        for row, test in enumerate(table.tests):
            if test in known or not (wanted.has_tag(table.tags[row]) and wanted.has_variant(table.variants.get(row))):
                continue
            if table.is_excused_by_mark(row) or (table.outcomes[row] == "skipped" and row in table.not_applicable):
                missing.by_mark.append(table.ids[row])
            else:
                (missing.not_run if table.outcomes[row] == "not run" else missing.cases).append(table.ids[row])
        return missing

    def unfinished_loops(self) -> list[int]:
        """The rows of the tests that stopped before they had been through their subcases."""
        table = self._table
        stopped = (row for row, is_after_loop in table.stopped.items() if not is_after_loop)
        return [row for row in stopped if row not in table.parents and function_of(table.tests[row]) in self._loops]

    @cached_property
    def _loops(self) -> set[str]:
        return {*self._findings.loops, *map(function_of, {self._table.tests[row] for row in self._table.parents})}

    @cached_property
    def _unproven_functions(self) -> set[str]:
        """Those of which no case passed, or failed an assertion after scoring, so that their keys are unknown.

        Likewise those whose source logs some score, if no case did.
        """
        table = self._table
        scored = set[int]().union(*(column.rows for key, column in table.scores.items() if key not in USAGE_KEYS))
        proven = {
            kind.function
            for row, (kind, outcome) in enumerate(zip(self._kinds, table.outcomes, strict=True))
            if outcome == "passed" or (row in scored and (outcome == "failed" or table.is_excused_by_mark(row)))
        }
        silent = {function for function, keys in self._findings.declared_keys.items() if UNKNOWN_KEY in keys}
        silent -= {self._kinds[row].function for row in (*scored, *table.not_applicable)} if silent else set()
        return {kind.function for kind in set(self._kinds)} - proven | silent

    def _lost_subcases(self, in_baseline: set[str]) -> dict[_Case, list[str]]:
        """The baseline's subcases that are gone, by the case here that they were of."""
        lost = defaultdict(list)
        if gone := in_baseline.difference(self._table.ids, self._table.parents.values()):
            by_id = {case.id: case for case in self._cases()}
            for subcase in sorted(gone):
                above = subcase
                while above and above not in by_id:
                    above = above.rpartition("::")[0]
                if above:
                    lost[by_id[above]].append(subcase)
        return lost

    def _add_vanished(
        self, missing: Missing, lost: dict[_Case, list[str]], in_baseline: set[str], scored: set[int]
    ) -> None:
        """Subcases that come and go, as the turns of a conversation do, aren't missing. Those that only go are."""
        table = self._table
        subcases_here = scored & table.parents.keys() if lost else ()
        known_tests = {table.tests[row] for row in subcases_here if table.ids[row] in in_baseline}
        known_tests.update(case.test for case in lost)
        new = (row for row in subcases_here if table.ids[row] not in in_baseline)
        gaining = {self._kinds[row].function for row in new if table.tests[row] in known_tests}
        named = {*missing.loops, *missing.cases, *missing.by_mark, *missing.not_applicable}
        for case, subcases in lost.items():
            is_excused = case.row in table.not_applicable or case.id in named
            if case.kind.has_subcases and case.kind.function not in gaining and not is_excused:
                missing.vanished += subcases
                missing.tests.add(case.test)

    def _cases(self) -> Iterator[_Case]:
        table = self._table
        rows = range(len(table.ids))
        yield from map(_Case, table.ids, table.tests, self._kinds, table.tags, rows, map(table.variants.get, rows))
        yield from self._holders

    @cached_property
    def _holders(self) -> list[_Case]:
        table = self._table
        firsts = {(parent, table.trials[row]): row for row, parent in table.parents.items()}
        for own in zip(table.ids, table.trials, strict=True) if firsts else ():
            firsts.pop(own, None)
        return [
            _Case(
                parent,
                table.tests[row],
                _Kind(self._kinds[row].function, 0, True),
                table.tags[row],
                None,
                table.variants.get(row),
            )
            for (parent, _), row in firsts.items()
        ]

    @cached_property
    def _kinds(self) -> list[_Kind]:
        """By row."""
        table, shared = self._table, dict[_Kind, _Kind]()
        parent_of = {table.ids[row]: parent for row, parent in table.parents.items()}
        holders = {(parent, table.trials[row]) for row, parent in table.parents.items()}

        def kind(test: str, case: str, trial: int) -> _Kind:
            depth, has_subcases = 0, (case, trial) in holders
            while case in parent_of:
                depth, case = depth + 1, parent_of[case]
            found = _Kind(function_of(test), depth, has_subcases)
            return shared.setdefault(found, found)

        return [*map(kind, table.tests, table.ids, table.trials)]
