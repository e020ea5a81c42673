"""The order in which pytest takes this process's tests."""

from collections.abc import Iterator

import pytest


class Order:
    def __init__(self, movable: list[pytest.Item] | None) -> None:
        """`movable` is the list that pytest's own loop goes through, if its order may change."""
        self._movable = movable
        self._planned: list[pytest.Item] = []
        self._positions: dict[pytest.Item, int] = {}
        self._reached: set[pytest.Item] = set()

    def extend(self, items: list[pytest.Item]) -> None:
        self._positions.update((item, position) for position, item in enumerate(items, len(self._planned)))
        self._planned += items

    def reach(self, item: pytest.Item) -> None:
        self._reached.add(item)

    def is_last(self, item: pytest.Item) -> bool:
        return item is self._planned[-1]

    def after(self, item: pytest.Item) -> Iterator[pytest.Item]:
        positions = range(self._positions.get(item, len(self._planned)) + 1, len(self._planned))
        return (each for position in positions if (each := self._planned[position]) not in self._reached)

    def next_to_overtake(self, running: pytest.Item) -> pytest.Item | None:
        """None also if another plugin's loop has gone its own way."""
        pair = (self._movable or [])[len(self._reached) - 1 : len(self._reached) + 1]
        return pair[1] if len(pair) == 2 and pair[0] is running else None

    def bring_forward(self, item: pytest.Item) -> None:
        items, place = self._movable or [], len(self._reached)
        items.insert(place, items.pop(items.index(item, place)))
