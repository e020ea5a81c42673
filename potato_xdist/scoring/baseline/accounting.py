"""Finds the cases that a baseline scored, and that a run fails to account for.

docs/reference/baselines.md states the rule.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from potato_xdist.model.results import owner_of
from potato_xdist.model.table import Column, Table
from potato_xdist.scoring.problems import Kind, Problem, distinct


class Standard(NamedTuple):
    """A baseline that was accepted or named, so that none of its cases may just go."""

    name: str
    table: Table
    left_out: Collection[str]  # its cases that the user chose not to run


def unaccounted(table: Table, standard: Standard, key: str) -> Iterator[Problem]:
    """A case that is here without a score, or a subcase whose test is here, is a matter for the missing scores."""
    here = table.all_ids()
    skips = (row for row in range(len(table.ids)) if table.is_excused_by_mark(row))
    marked = {table.ids[row] for row in skips if key not in table.not_applicable.get(row, ())}
    if marked:
        marked.difference_update(_scored(table, key))
    gone, skipped = set(), set()
    for case in _scored(standard.table, key):
        owner = owner_of(case, here)
        if owner in marked:
            skipped.add(case)
        elif not owner and case not in standard.left_out:
            gone.add(case)
    if gone:
        yield Problem(Kind.GONE_CASES, cases=distinct(gone), baseline=standard.name)
        if rename := _likely_rename(gone, here - standard.table.all_ids()):
            yield Problem(Kind.LIKELY_RENAME, names=rename)
    if skipped:
        yield Problem(Kind.SKIPPED_BY_MARK, cases=distinct(skipped), baseline=standard.name)


def _scored(table: Table, key: str) -> Iterable[str]:
    return map(table.ids.__getitem__, table.scores.get(key, Column.empty()).rows)


def _likely_rename(gone: set[str], new: set[str]) -> tuple[str, str] | None:
    """Only a suggestion: the largest gone function whose cases one new function, and no other, has too."""
    old_functions, new_functions = _by_function(gone), _by_function(new)
    for function in sorted(old_functions, key=lambda each: (-len(old_functions[each]), each))[:10]:
        alike = [other for other, parameters in new_functions.items() if parameters >= old_functions[function]]
        if len(alike) == 1:
            return function, alike[0]
    return None


def _by_function(cases: set[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for case in cases:
        function, _, parameters = case.partition("[")
        found[function].add(parameters)
    return found
