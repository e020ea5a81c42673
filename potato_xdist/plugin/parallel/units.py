"""What scheduling needs to know of each test, worked out where the tests are collected.

The timings that a job balances by: the ones that it was given, or else its own last run's.

Cuts a collection into the units of work that the scheduler hands out, in the order that it does so.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.model.results import function_of
from potato_xdist.plugin.collection.ordering import wide_fixtures
from potato_xdist.plugin.collection.selection import Selection, has_a_fixed_place, xdist_group
from potato_xdist.plugin.messages import SchedulingHint
from potato_xdist.shards.entries import assign


def scheduling_hints(
    selection: Selection, batches: Mapping[pytest.Item, Hashable]
) -> dict[pytest.Item, SchedulingHint]:
    """Empty if the order and the limits are left to pytest and xdist.

    `batches` has the cases that one process can have in flight together, with an equal value where they can be.
    """
    has_limits = selection.settings.concurrency or any("concurrency" in each for each in selection.arguments.values())
    if not (has_limits or selection.seconds or selection.sampling):
        return {}
    hints = {}
    fixture_group = 0
    last_key: Hashable = None
    for item in selection.own:
        may_move = _may_move(item, selection)
        key = (batches.get(item) or wide_fixtures(item), may_move, selection.rounds.get(item))
        if key != last_key:
            fixture_group, last_key = fixture_group + 1, key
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


def _may_move(item: pytest.Item, selection: Selection) -> bool:
    """Unasked, only eval cases change places: ordinary tests more often lean on their order."""
    is_wanted = bool(selection.settings.durations) or item in selection.cases
    return is_wanted and not selection.sampling and not has_a_fixed_place(item)


def sort_longest_first(items: list[pytest.Item], hints: Mapping[pytest.Item, SchedulingHint]) -> None:
    """For a serial run, where only cases that overlap gain from it."""
    items.sort(key=lambda item: hints[item].rank if hints[item].overlaps else (hints[item].fixture_group, 0.0))


_CACHE_KEY = "potato-xdist/timings"
_SLOW = 0.05  # seconds
_PLANNING = 0.002  # seconds for each test, which the slow ones must outweigh
_MAX_REMEMBERED = 100_000
# With any of these, someone has chosen the order already.
_ORDERING_OPTIONS = ("failedfirst", "newfirst", "stepwise", "randomly_reorganize", "random_order_enabled")


def load(config: pytest.Config, settings: Settings) -> dict[str, float]:
    if settings.durations:
        from potato_xdist.store.references import read_timings

        return read_timings(Path(settings.durations))
    # A part can't use its cache, since every job must divide the tests alike.
    if settings.shard or any(config.getoption(name, None) for name in _ORDERING_OPTIONS):
        return {}
    remembered = _remembered(config)
    return remembered if _is_worth_balancing(remembered) else {}


def _is_worth_balancing(timings: dict[str, float]) -> bool:
    """One pause for garbage collection among thousands of instant tests is not."""
    return sum(seconds for seconds in timings.values() if seconds >= _SLOW) > _PLANNING * len(timings)


def remember(config: pytest.Config, measured: dict[str, float], name: Callable[[str], str]) -> None:
    """Keeps the tests' seconds in pytest's cache. `name` turns a node id into a test's name in the shards."""
    earlier = _remembered(config)
    if hasattr(config, "cache") and (_is_worth_balancing(measured) or _is_worth_balancing(earlier)):
        fresh = {name(test): round(seconds, 4) for test, seconds in measured.items()}
        config.cache.set(_CACHE_KEY, earlier | fresh if len(earlier) < _MAX_REMEMBERED else fresh)


def _remembered(config: pytest.Config) -> dict[str, float]:
    stored: Any = config.cache.get(_CACHE_KEY, {}) if hasattr(config, "cache") else {}
    is_sound = isinstance(stored, dict) and all(type(seconds) is float and seconds >= 0 for seconds in stored.values())
    return stored if is_sound else {}


_QUICK_SECONDS = 0.05  # tests that together take less go in one unit, so that they don't wait for the controller

# For each --dist mode, what must stay on one worker.
_TOGETHER: dict[str, Callable[[str], str]] = {
    "loadfile": lambda test: test.partition("::")[0],
    "loadscope": lambda test: function_of(test).rpartition("::")[0],
}


@dataclass
class WorkUnit:
    """Tests that go to one worker together."""

    tests: list[int]
    seconds: float
    limit: int  # of cases in flight while it runs, or 0
    slots: int  # how many of those it may have itself
    has_plain_tests: bool
    isolated: list[int] = field(default_factory=list)  # those that must overlap with no other

    @classmethod
    def of(cls, tests: list[int], hints: Sequence[SchedulingHint], slots: int = 1) -> "WorkUnit":
        own = [hints[test] for test in tests]
        limit = min((hint.limit for hint in own if hint.limit), default=0)
        slots = max(1, min(slots, limit)) if any(hint.is_case for hint in own) else 0
        return cls(tests, sum(hint.seconds for hint in own), limit, slots, not all(hint.is_case for hint in own))

    @property
    def kind(self) -> tuple[int, int, bool]:
        """Units of one kind can take each other's place within the limits."""
        return self.limit, self.slots, self.has_plain_tests


def cut(
    ids: Sequence[str], hints: Sequence[SchedulingHint], dist: str, workers: int, keeps_groups: bool
) -> list[WorkUnit]:
    """`dist` is xdist's mode. With `keeps_groups`, the tests of one `xdist_group` mark stay in one unit."""
    together = _TOGETHER.get(dist, lambda test: "")
    groups: dict[str, list[int]] = defaultdict(list)
    loose: list[int] = []
    for test, hint in enumerate(hints):
        name = together(ids[test]) or (hint.xdist_group if keeps_groups else "")
        (groups[name] if name else loose).append(test)
    units = [WorkUnit.of(tests, hints, _slots_of_a_group(tests, hints, workers)) for tests in groups.values()]
    units.sort(key=lambda unit: -unit.seconds)
    loose.sort(key=lambda test: hints[test].rank)
    for (_, overlaps), tests in groupby(loose, lambda test: (hints[test].fixture_group, hints[test].overlaps)):
        alike = list(tests)
        units += _shares(alike, hints, workers) if overlaps else _singles(alike, hints)
    return units


def _slots_of_a_group(tests: list[int], hints: Sequence[SchedulingHint], workers: int) -> int:
    return max((hints[test].limit for test in tests if hints[test].overlaps), default=0) // workers


def _shares(tests: list[int], hints: Sequence[SchedulingHint], workers: int) -> Iterator[WorkUnit]:
    """A worker must know its cases ahead to overlap them, so each gets a share of them and of their limit."""
    limit = hints[tests[0]].limit
    count = min(workers, limit, len(tests))
    chosen = assign({f"{test:09}": hints[test].seconds for test in tests}, count)
    slots, spare = divmod(limit, count)
    for share in range(count):
        own = [test for test in tests if chosen[f"{test:09}"] == share]
        yield WorkUnit.of(own, hints, slots + 1 if share < spare else slots)


def _singles(tests: list[int], hints: Sequence[SchedulingHint]) -> list[WorkUnit]:
    """A unit for each test, except that quick neighbours share one."""
    units: list[WorkUnit] = []
    for unit in (WorkUnit.of([test], hints) for test in tests):
        if units and units[-1].kind == unit.kind and units[-1].seconds + unit.seconds < _QUICK_SECONDS:
            units[-1].tests += unit.tests
            units[-1].seconds += unit.seconds
        else:
            units.append(unit)
    return units
