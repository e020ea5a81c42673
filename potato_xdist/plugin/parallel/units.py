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
    """Tests that go to one worker together."""

    tests: list[int]
    seconds: float
    limit: int  # of cases in flight while it runs, or 0
    slots: int  # how many of those it may have itself
    has_plain_tests: bool
    isolated: list[int] = field(default_factory=list)  # those that must overlap with no other

    @classmethod
    def of(cls, tests: list[int], hints: Sequence[SchedulingHint], slots: int = 1) -> "Unit":
        own = [hints[test] for test in tests]
        limit = min((hint.limit for hint in own if hint.limit), default=0)
        slots = max(1, min(slots, limit)) if any(hint.is_case for hint in own) else 0
        return cls(tests, sum(hint.seconds for hint in own), limit, slots, not all(hint.is_case for hint in own))

    @property
    def kind(self) -> tuple[int, int, bool]:
        """Units of one kind can take each other's place within the limits."""
        return self.limit, self.slots, self.has_plain_tests


def cut(ids: Sequence[str], hints: Sequence[SchedulingHint], dist: str, workers: int, keeps_groups: bool) -> list[Unit]:
    """`dist` is xdist's mode. With `keeps_groups`, the tests of one `xdist_group` mark stay in one unit."""
    together = _TOGETHER.get(dist, lambda test: "")
    groups: dict[str, list[int]] = defaultdict(list)
    loose: list[int] = []
    for test, hint in enumerate(hints):
        name = together(ids[test]) or (hint.xdist_group if keeps_groups else "")
        (groups[name] if name else loose).append(test)
    units = [Unit.of(tests, hints, _slots_of_a_group(tests, hints, workers)) for tests in groups.values()]
    units.sort(key=lambda unit: -unit.seconds)
    loose.sort(key=lambda test: hints[test].rank)
    for (_, overlaps), tests in groupby(loose, lambda test: (hints[test].fixture_group, hints[test].overlaps)):
        alike = list(tests)
        units += _shares(alike, hints, workers) if overlaps else _singles(alike, hints)
    return units


def _slots_of_a_group(tests: list[int], hints: Sequence[SchedulingHint], workers: int) -> int:
    return max((hints[test].limit for test in tests if hints[test].overlaps), default=0) // workers


def _shares(tests: list[int], hints: Sequence[SchedulingHint], workers: int) -> Iterator[Unit]:
    """A worker must know its cases ahead to overlap them, so each gets a share of them and of their limit."""
    limit = hints[tests[0]].limit
    count = min(workers, limit, len(tests))
    chosen = assign({f"{test:09}": hints[test].seconds for test in tests}, count)
    slots, spare = divmod(limit, count)
    for share in range(count):
        own = [test for test in tests if chosen[f"{test:09}"] == share]
        yield Unit.of(own, hints, slots + 1 if share < spare else slots)


def _singles(tests: list[int], hints: Sequence[SchedulingHint]) -> list[Unit]:
    """A unit for each test, except that quick neighbours share one."""
    units: list[Unit] = []
    for unit in (Unit.of([test], hints) for test in tests):
        if units and units[-1].kind == unit.kind and units[-1].seconds + unit.seconds < _QUICK_SECONDS:
            units[-1].tests += unit.tests
            units[-1].seconds += unit.seconds
        else:
            units.append(unit)
    return units
