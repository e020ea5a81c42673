"""This module plans the work that the scheduler hands out, in three steps.

1. The controller loads the tests' timings, which it has remembered from an earlier run or was given.
2. A process that has collected the tests describes each of them with a `SchedulingHint`.
3. The controller cuts the collection into units of work, by those hints.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.model.results import function_of
from potato_xdist.plugin.messages import SchedulingHint
from potato_xdist.shards.entries import assign

if TYPE_CHECKING:
    from potato_xdist.plugin.collection.selection import Selection

_CACHE_KEY = "potato-xdist/timings"
_SLOW_SECONDS = 0.05  # A test that takes this long counts as slow.
_PLANNING_SECONDS = 0.002  # Balancing costs this much for each test.
_MAX_REMEMBERED = 100_000  # tests
# With any of these, someone has chosen the order already.
_ORDERING_OPTIONS = ("failedfirst", "newfirst", "stepwise", "randomly_reorganize", "random_order_enabled")

# Tests that together take less than this go in one unit, so that they don't each wait for the controller.
_QUICK_SECONDS = 0.05
# For each --dist mode, a function gives the same name to the tests that must stay on one worker.
_TOGETHER: dict[str, Callable[[str], str]] = {
    "loadfile": lambda test: test.partition("::")[0],
    "loadscope": lambda test: function_of(test).rpartition("::")[0],
}


def load_timings(config: pytest.Config, settings: Settings) -> dict[str, float]:
    """Return the seconds that each test is expected to take: the timings that the user gave, or else the last run's."""
    if settings.durations:
        from potato_xdist.store.references import read_timings

        return read_timings(Path(settings.durations))
    # A part can't use its cache, since every job must divide the tests alike.
    if settings.shard or any(config.getoption(name, None) for name in _ORDERING_OPTIONS):
        return {}
    remembered = _remembered(config)
    return remembered if _is_worth_balancing(remembered) else {}


def _is_worth_balancing(timings: dict[str, float]) -> bool:
    """Tell whether the slow tests outweigh the cost of balancing all the tests.

    One test of 3 seconds among 100 instant ones does. One pause of 0.1 seconds among 5,000 instant ones doesn't.
    """
    return sum(seconds for seconds in timings.values() if seconds >= _SLOW_SECONDS) > _PLANNING_SECONDS * len(timings)


def remember_timings(config: pytest.Config, measured: dict[str, float], name: Callable[[str], str]) -> None:
    """Keep the tests' `measured` seconds in pytest's cache. `name` turns a node id into a test's name in the shards."""
    earlier = _remembered(config)
    if hasattr(config, "cache") and (_is_worth_balancing(measured) or _is_worth_balancing(earlier)):
        fresh = {name(test): round(seconds, 4) for test, seconds in measured.items()}
        config.cache.set(_CACHE_KEY, earlier | fresh if len(earlier) < _MAX_REMEMBERED else fresh)


def _remembered(config: pytest.Config) -> dict[str, float]:
    """Return the timings in pytest's cache, or none if they are damaged."""
    stored: Any = config.cache.get(_CACHE_KEY, {}) if hasattr(config, "cache") else {}
    is_sound = isinstance(stored, dict) and all(type(seconds) is float and seconds >= 0 for seconds in stored.values())
    return stored if is_sound else {}


def scheduling_hints(
    selection: "Selection", batches: Mapping[pytest.Item, Hashable]
) -> dict[pytest.Item, SchedulingHint]:
    """Return what scheduling needs to know of each test. It is empty if pytest and xdist can be left to themselves.

    `batches` has the cases that can run in threads. Those with an equal value can be in flight together.
    """
    # A controller with workers collects nothing, and must not pay for these imports.
    from potato_xdist.plugin.collection.ordering import wide_fixtures
    from potato_xdist.plugin.collection.selection import has_a_fixed_place, xdist_group

    settings = selection.settings
    has_limits = settings.concurrency or any("concurrency" in arguments for arguments in selection.arguments.values())
    if not (has_limits or selection.seconds or selection.sampling):
        return {}
    hints = {}
    fixture_group = 0  # It goes up whenever a test can't change places with the one before it.
    last_key: Hashable = None
    for item in selection.own:
        # Unless the user gave timings, only eval cases change places. Ordinary tests more often lean on their order.
        is_balanced = bool(settings.durations) or item in selection.cases
        may_move = is_balanced and not selection.sampling and not has_a_fixed_place(item)
        key = (batches.get(item) or wide_fixtures(item), may_move, selection.rounds.get(item))
        if key != last_key:
            fixture_group += 1
            last_key = key
        hints[item] = SchedulingHint(
            fixture_group=fixture_group,
            seconds=selection.seconds.get(item, 1.0),
            may_move=may_move,
            is_case=item in selection.cases,
            limit=selection.limit(item),
            overlaps=item in batches,
            xdist_group=xdist_group(item),
        )
    return hints


def sort_longest_first(items: list[pytest.Item], hints: Mapping[pytest.Item, SchedulingHint]) -> None:
    """Sort a serial run's tests. Only cases that overlap in threads gain from it, so the others keep their order."""
    items.sort(key=lambda item: hints[item].rank if hints[item].overlaps else (hints[item].fixture_group, 0.0))


@dataclass
class WorkUnit:
    """A `WorkUnit` is some tests that go to one worker together."""

    tests: list[int]  # as indexes into the collection
    seconds: float
    limit: int  # the most cases that the whole job may have in flight while it runs, or 0 for no limit
    slots: int  # how many of those it may have itself
    has_plain_tests: bool  # whether any of its tests is not an eval case
    isolated: list[int] = field(default_factory=list)  # the tests that must overlap with no other

    @classmethod
    def of(cls, tests: list[int], hints: Sequence[SchedulingHint], slots: int = 1) -> "WorkUnit":
        """Make a unit with the lowest limit of these tests, and with as many of the wanted `slots` as that allows."""
        own = [hints[test] for test in tests]
        limit = min((hint.limit for hint in own if hint.limit), default=0)
        return cls(
            tests,
            seconds=sum(hint.seconds for hint in own),
            limit=limit,
            slots=max(1, min(slots, limit)) if any(hint.is_case for hint in own) else 0,
            has_plain_tests=not all(hint.is_case for hint in own),
        )

    @property
    def kind(self) -> tuple[int, int, bool]:
        """Return a value that is equal for units which can take each other's place within the limits."""
        return self.limit, self.slots, self.has_plain_tests


def cut(
    ids: Sequence[str], hints: Sequence[SchedulingHint], dist: str, workers: int, keeps_groups: bool
) -> list[WorkUnit]:
    """Cut a collection into units, in the order in which they are to be handed out.

    `dist` is xdist's mode, and `workers` is how many workers xdist was asked for. With `keeps_groups`, the tests of one
    `xdist_group` mark stay in one unit.
    """
    # The tests that must stay together go first, the longest group first. The others follow by their fixture groups,
    # and within each the longest goes first. So if a and b are in one `xdist_group`, and the cases c and d take 1 and 4
    # seconds with the same fixtures, the units are [a, b], [d] and [c].
    together = _TOGETHER.get(dist, lambda test: "")
    groups: dict[str, list[int]] = defaultdict(list)
    loose: list[int] = []
    for test, hint in enumerate(hints):
        name = together(ids[test]) or (hint.xdist_group if keeps_groups else "")
        if name:
            groups[name].append(test)
        else:
            loose.append(test)
    units = [WorkUnit.of(tests, hints, _slots_of_a_group(tests, hints, workers)) for tests in groups.values()]
    units.sort(key=lambda unit: -unit.seconds)
    loose.sort(key=lambda test: hints[test].rank)
    for (_, overlaps), tests in groupby(loose, lambda test: (hints[test].fixture_group, hints[test].overlaps)):
        alike = list(tests)
        units += _shares(alike, hints, workers) if overlaps else _singles(alike, hints)
    return units


def _slots_of_a_group(tests: list[int], hints: Sequence[SchedulingHint], workers: int) -> int:
    """Return one worker's share of the highest limit among a group's cases that overlap in threads."""
    return max((hints[test].limit for test in tests if hints[test].overlaps), default=0) // workers


def _shares(tests: list[int], hints: Sequence[SchedulingHint], workers: int) -> Iterator[WorkUnit]:
    """Split cases that overlap in threads into one unit for each worker.

    A worker must know its cases ahead to overlap them. So each gets a share of them, and a share of their limit. With a
    limit of 8 and 3 workers, the units have 3, 3 and 2 slots.
    """
    limit = hints[tests[0]].limit
    count = min(workers, limit, len(tests))
    # `assign` breaks ties by name, so the indexes are padded to sort as numbers.
    chosen = assign({f"{test:09}": hints[test].seconds for test in tests}, count)
    slots, spare = divmod(limit, count)
    for share in range(count):
        own = [test for test in tests if chosen[f"{test:09}"] == share]
        yield WorkUnit.of(own, hints, slots + 1 if share < spare else slots)


def _singles(tests: list[int], hints: Sequence[SchedulingHint]) -> list[WorkUnit]:
    """Make a unit for each test, except that quick neighbours share one."""
    units: list[WorkUnit] = []
    for unit in (WorkUnit.of([test], hints) for test in tests):
        if units and units[-1].kind == unit.kind and units[-1].seconds + unit.seconds < _QUICK_SECONDS:
            units[-1].tests += unit.tests
            units[-1].seconds += unit.seconds
        else:
            units.append(unit)
    return units
