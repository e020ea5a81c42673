"""What scheduling needs to know of each test, worked out where the tests are collected."""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property

import pytest

from potato_xdist.plugin.collection.selection import Selection, has_a_fixed_place, xdist_group
from potato_xdist.plugin.messages import Plan, SchedulingHint
from potato_xdist.plugin.parallel.threads.batches import BatchKey, batch_key, wide_fixtures
from potato_xdist.plugin.parallel.threads.obstacles import Obstacles
from potato_xdist.util.text import counted


class SchedulingHints:
    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self.batch_keys: dict[pytest.Item, BatchKey] = {}  # of the cases that can run in threads
        self._held_back = 0
        self._obstacles: Counter[str] = Counter()
        self._is_needed = bool(selection.seconds or selection.settings.concurrency or selection.sampling) or any(
            "concurrency" in each for each in selection.arguments.values()
        )

    @cached_property
    def by_item(self) -> dict[pytest.Item, SchedulingHint]:
        return dict(self._hints()) if self._is_needed else {}

    def _hints(self) -> Iterator[tuple[pytest.Item, SchedulingHint]]:
        selection, fixture_group = self.selection, 0
        last: Hashable = None
        obstacles = Obstacles(selection.config)
        for item in selection.own:
            arguments = selection.arguments.get(item)
            limits = () if arguments is None else (selection.settings.concurrency, arguments.get("concurrency"))
            limit = min(filter(None, limits), default=0)
            if limit > 1 and selection.settings.threads:
                if found := obstacles.of(item):
                    self._obstacles.update(found)
                    self._held_back += 1
                else:
                    self.batch_keys[item] = batch_key(item, limit)
            # Unasked, only eval cases change places: ordinary tests more often lean on their order.
            may_move = bool(selection.settings.durations) or item in selection.cases
            may_move = may_move and not selection.sampling and not has_a_fixed_place(item)
            key = (self.batch_keys.get(item) or wide_fixtures(item), may_move, selection.rounds.get(item))
            fixture_group, last = fixture_group + (key != last), key
            seconds = selection.seconds.get(item, 1.0)
            yield (
                item,
                SchedulingHint(
                    fixture_group,
                    seconds,
                    may_move,
                    item in selection.cases,
                    limit,
                    item in self.batch_keys,
                    xdist_group(item),
                ),
            )

    def longest_first(self, items: list[pytest.Item]) -> None:
        """For a serial run, where only cases that overlap gain from it."""
        items.sort(key=lambda item: hint.rank if (hint := self.by_item[item]).overlaps else (hint.fixture_group, 0.0))

    def add_to(self, plan: Plan) -> None:
        plan.hints = {self.selection.names[item]: hint for item, hint in self.by_item.items()}
        if self._held_back:
            cases = counted(self._held_back, "eval case")
            plan.obstacles = [
                f"--potato-threads: {cases} will run one at a time. Drop the option to overlap them, or remove:",
                *(f"  {obstacle}: {counted(count, 'case')}" for obstacle, count in self._obstacles.most_common()),
            ]
            plan.notes.append(f"{cases} could not overlap in threads; the reasons are above the first test")
