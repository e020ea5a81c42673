"""This module orders a job's tests for --potato-early-stop, and tells which tests share their wide fixtures.

A *wide* fixture outlives one test: its scope is a class, a module, a package or the session. Whoever changes the order
of tests keeps those with the same wide fixtures together, or pytest would set them up again and again.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import pytest

from potato_xdist.model.results import CaseKey, function_of
from potato_xdist.model.table import Sampling
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.collection.selection import Selection, has_a_fixed_place, xdist_group
from potato_xdist.plugin.compat import pytest_compat

_COLLECTORS: dict[str, Any] = {"class": pytest.Class, "module": pytest.Module, "package": pytest.Package}

_FIRST_ROUND = 64  # tests
_SMALL_FUNCTION = 20  # cases
_GROWTH = 0.4  # each round's size, as a share of those before it


def wide_fixtures(item: pytest.Item) -> Hashable:
    """Return a value that is equal for two tests if pytest tears down no wide fixture between them."""
    values = markers.parameters(item)
    wide = frozenset(
        (definition, scope_owner(item, definition.scope), id(values.get(name)))
        for name, definition in pytest_compat.fixture_definitions(item).items()
        if definition.scope != "function"
    )
    # The package counts too, because its __init__.py may have a setup_module.
    return wide, item.getparent(pytest.Package)


def scope_owner(item: pytest.Item, scope: str) -> Hashable:
    """Return the collector whose end tears down something of this scope, or None if the test's own end does."""
    if scope in ("session", "package"):
        return item.getparent(_COLLECTORS.get(scope, pytest.Session)) or item.session
    return item.getparent(_COLLECTORS[scope]) if scope in _COLLECTORS else None


def shuffle(selection: Selection, seed: str) -> None:
    """Put the job's tests in a seeded random order, so that the run can stop early with a fair sample.

    The tests that can't be sampled go first. This sets the selection's `own`, `sampling` and `rounds`.
    """
    sampling = Sampling(seed)
    cases = selection.cases
    unsampled_ids = _cases_that_must_run(selection, sampling)
    sampled = [item for item in selection.own if item in cases and cases[item].id not in unsampled_ids]

    # Tests with the same wide fixtures get the same number, in the order of collection.
    numbers: dict[Hashable, int] = {}
    fixture_groups = {item: numbers.setdefault(wide_fixtures(item), len(numbers)) for item in sampled}

    sampled.sort(key=lambda item: (_random_place(sampling, cases[item]), cases[item].trial))
    order = [item for item in selection.own if item not in fixture_groups]
    sampling.whole = [cases[item].test for item in order if item in cases]
    for number, tests in enumerate(_rounds(sampled), 1):
        # The direction alternates, so that a round begins with the fixtures that the last one ended with.
        order += sorted(tests, key=fixture_groups.__getitem__, reverse=number % 2 == 0)
        selection.rounds |= dict.fromkeys(tests, number)
    selection.own = order
    selection.sampling = sampling


def _rounds(tests: list[pytest.Item]) -> Iterator[list[pytest.Item]]:
    """Cut the shuffled tests into rounds, within each of which they may be sorted by their fixtures."""
    # A fully random order would set up a module's fixtures again for almost every test. With rounds, that happens only
    # once in each. 400 tests make rounds of 64, 64, 64, 76, 107 and the last 25.
    start = 0
    while start < len(tests):
        end = start + max(_FIRST_ROUND, int(start * _GROWTH))
        yield tests[start:end]
        start = end


def _random_place(sampling: Sampling, case: CaseKey) -> tuple[str, str]:
    return sampling.place(_input_of(case), case.id)


def _input_of(case: CaseKey) -> str:
    """Return the id that all the variants of a case's input share."""
    return case.variant.input_id if case.variant else case.id


def _cases_that_must_run(selection: Selection, sampling: Sampling) -> set[str]:
    """Return the ids of the cases that can't be left to chance. They are:

    - the cases that must keep their place or their worker;
    - the cases of a function that opens subcases, because nobody knows yet how many rows each has;
    - the cases of a small function, which a sample could miss;
    - one case of each other function, which shows the function's keys and whether it opens subcases after all.
    """
    ids: set[str] = set()
    functions: dict[str, list[CaseKey]] = defaultdict(list)
    for item, case in selection.cases.items():
        functions[function_of(case.test)].append(case)
        if has_a_fixed_place(item) or xdist_group(item):
            ids.add(case.id)
    loops = set(selection.functions.loops)
    for function, cases in functions.items():
        if function in loops or len({_input_of(case) for case in cases}) <= _SMALL_FUNCTION:
            ids.update(case.id for case in cases)
        else:
            _, random_id = min(sampling.place(f"first {case.id}", case.id) for case in cases)
            ids.add(random_id)
    return ids
