"""What scheduling needs to know of each test, worked out where the tests are collected."""

from collections.abc import Hashable, Mapping

import pytest

from potato_xdist.plugin.collection.fixtures import wide_fixtures
from potato_xdist.plugin.collection.selection import Selection, has_a_fixed_place, xdist_group
from potato_xdist.plugin.messages import SchedulingHint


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
