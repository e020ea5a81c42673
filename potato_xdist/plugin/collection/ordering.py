"""Which tests share the fixtures that outlive one test.

For --potato-early-stop: puts the eval cases in their seeded order.
"""

from collections import defaultdict
from collections.abc import Hashable
from typing import Any

import pytest

from potato_xdist.model.results import CaseKey, function_of
from potato_xdist.model.table import Sampling
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.collection.selection import Selection, has_a_fixed_place, xdist_group
from potato_xdist.plugin.compat import pytest_compat

_COLLECTORS: dict[str, Any] = {"class": pytest.Class, "module": pytest.Module, "package": pytest.Package}


def wide_fixtures(item: pytest.Item) -> Hashable:
    """Equal for two tests if pytest tears down no class, module, package or session fixture between them."""
    values = markers.parameters(item)
    wide = frozenset(
        (definition, scope_owner(item, definition.scope), id(values.get(name)))
        for name, definition in pytest_compat.fixture_definitions(item).items()
        if definition.scope != "function"
    )
    return wide, item.getparent(pytest.Package)  # whose __init__.py may have a setup_module


def scope_owner(item: pytest.Item, scope: str) -> Hashable:
    """The collector whose end tears down something of this scope, or None if the test's own end does."""
    if scope in ("session", "package"):
        return item.getparent(_COLLECTORS.get(scope, pytest.Session)) or item.session
    return item.getparent(_COLLECTORS[scope]) if scope in _COLLECTORS else None


_FIRST_ROUND = 64  # tests
_SMALL_FUNCTION = 20  # cases
_GROWTH = 0.4  # each round's size, as a share of those before it


def shuffle(selection: Selection, seed: str) -> None:
    """Tests that can't be sampled go first. The others go in rounds, within which those that share fixtures meet."""
    sampling, cases = Sampling(seed), selection.cases
    whole = _run_whole(selection, sampling)
    sampled = [item for item in selection.own if item in cases and cases[item].id not in whole]
    kinds: dict[Hashable, int] = {}
    fixtures = {item: kinds.setdefault(wide_fixtures(item), len(kinds)) for item in sampled}
    sampled.sort(key=lambda item: (_place(sampling, cases[item]), cases[item].trial))
    order = [item for item in selection.own if item not in fixtures]
    sampling.whole = [cases[item].test for item in order if item in cases]
    start = number = 0
    while start < len(sampled):
        end, number = start + max(_FIRST_ROUND, int(start * _GROWTH)), number + 1
        # Back and forth, so that a round begins with the fixtures that the last one ended with.
        order += sorted(sampled[start:end], key=fixtures.__getitem__, reverse=number % 2 == 0)
        selection.rounds |= dict.fromkeys(sampled[start:end], number)
        start = end
    selection.own, selection.sampling = order, sampling


def _place(sampling: Sampling, case: CaseKey) -> tuple[str, str]:
    return sampling.place(_input_of(case), case.id)


def _input_of(case: CaseKey) -> str:
    return case.variant.input_id if case.variant else case.id


def _run_whole(selection: Selection, sampling: Sampling) -> set[str]:
    """The ids of the cases that can't be left to chance.

    Those of loops, whose weight is unknown; of small functions, which a sample could miss; and of tests that must
    keep their place or their worker. One case of each other function shows its keys, and whether it is a loop.
    """
    whole: set[str] = set()
    functions: dict[str, list[CaseKey]] = defaultdict(list)
    for item, case in selection.cases.items():
        functions[function_of(case.test)].append(case)
        if has_a_fixed_place(item) or xdist_group(item):
            whole.add(case.id)
    loops = set(selection.functions.loops)
    for function, cases in functions.items():
        if function in loops or len({_input_of(case) for case in cases}) <= _SMALL_FUNCTION:
            whole.update(case.id for case in cases)
        else:
            whole.add(min(sampling.place(f"first {case.id}", case.id) for case in cases)[1])
    return whole
