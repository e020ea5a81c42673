"""Finds the cases that a baseline scored, and that a run fails to account for.

docs/reference/baselines.md states the rule.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from potato_xdist.model.results import owner_of
from potato_xdist.model.table import Column, Table


class Standard(NamedTuple):
    """A baseline that was accepted or named, so that none of its cases may just go."""

    name: str
    table: Table
    left_out: Collection[str]  # its cases that the user chose not to run


class Unaccounted(NamedTuple):
    gone: list[str]
    skipped: list[str]  # by a mark
    rename: tuple[str, str] | None  # how the ids of gone cases start, and those of new ones that end alike


def unaccounted(table: Table, standard: Standard, key: str) -> Unaccounted:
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
    rename = _likely_rename(gone, here - standard.table.all_ids()) if gone else None
    return Unaccounted(sorted(gone), sorted(skipped), rename)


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
