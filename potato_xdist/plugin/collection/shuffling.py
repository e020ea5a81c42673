"""For --potato-early-stop: puts the eval cases in their seeded order."""

from collections import defaultdict
from collections.abc import Hashable

from potato_xdist.model.results import CaseKey, function_of
from potato_xdist.model.sampling import Sampling
from potato_xdist.plugin.collection.fixtures import wide_fixtures
from potato_xdist.plugin.collection.selection import Selection, has_a_fixed_place, xdist_group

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
