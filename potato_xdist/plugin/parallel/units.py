"""Cuts a collection into the units of work that the scheduler hands out, in the order that it does so."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from potato_xdist.model.results import function_of
from potato_xdist.plugin.messages import SchedulingHint
from potato_xdist.shards.partition import assign

_QUICK_SECONDS = 0.05  # tests that together take less go in one unit, so that they don't wait for the controller

# For each --dist mode, what must stay on one worker.
_TOGETHER: dict[str, Callable[[str], str]] = {
    "loadfile": lambda test: test.partition("::")[0],
    "loadscope": lambda test: function_of(test).rpartition("::")[0],
}


@dataclass
class Unit:
    """Tests that one worker runs, one after another."""

    tests: list[int]
    seconds: float
    limit: int  # of cases in flight while it runs, or 0
    width: int  # how many of those it takes up
    has_plain_tests: bool
    alone: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, tests: list[int], hints: Sequence[SchedulingHint], width: int = 1) -> "Unit":
        own = [hints[test] for test in tests]
        limit = min((hint.limit for hint in own if hint.limit), default=0)
        width = max(1, min(width, limit)) if any(hint.is_case for hint in own) else 0
        return cls(tests, sum(hint.seconds for hint in own), limit, width, not all(hint.is_case for hint in own))

    @property
    def kind(self) -> tuple[int, int, bool]:
        return self.limit, self.width, self.has_plain_tests


def cut(ids: Sequence[str], hints: Sequence[SchedulingHint], dist: str, workers: int, keeps_groups: bool) -> list[Unit]:
    together = _TOGETHER.get(dist, lambda test: "")
    groups: dict[str, list[int]] = defaultdict(list)
    loose: list[int] = []
    for test, hint in enumerate(hints):
        name = together(ids[test]) or (hint.xdist_group if keeps_groups else "")
        (groups[name] if name else loose).append(test)
    units = [Unit.of(tests, hints, _thread_share(tests, hints, workers)) for tests in groups.values()]
    units.sort(key=lambda unit: -unit.seconds)
    loose.sort(key=lambda test: hints[test].rank)
    for (_, overlaps), tests in groupby(loose, lambda test: (hints[test].fixture_group, hints[test].overlaps)):
        alike = list(tests)
        units += _shares(alike, hints, workers) if overlaps else _singles(alike, hints)
    return units


def _thread_share(tests: list[int], hints: Sequence[SchedulingHint], workers: int) -> int:
    return max(hints[test].limit * hints[test].overlaps for test in tests) // workers


def _shares(tests: list[int], hints: Sequence[SchedulingHint], workers: int) -> Iterator[Unit]:
    """A worker must know its cases ahead to overlap them, so each gets a share of them and of their limit."""
    limit = hints[tests[0]].limit
    count = min(workers, limit, len(tests))
    chosen = assign({f"{test:09}": hints[test].seconds for test in tests}, count)
    for share in range(count):
        own = [test for test in tests if chosen[f"{test:09}"] == share]
        yield Unit.of(own, hints, limit // count + (share < limit % count))


def _singles(tests: list[int], hints: Sequence[SchedulingHint]) -> list[Unit]:
    units: list[Unit] = []
    for unit in (Unit.of([test], hints) for test in tests):
        if units and units[-1].kind == unit.kind and units[-1].seconds + unit.seconds < _QUICK_SECONDS:
            units[-1].tests += unit.tests
            units[-1].seconds += unit.seconds
        else:
            units.append(unit)
    return units
