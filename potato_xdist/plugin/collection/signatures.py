"""A second name for each case, from its function's name and its parameters' values. The cache finds answers by it."""

import re
from collections import Counter, defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.calls.cache import Signature
from potato_xdist.model.codec import digest, plain
from potato_xdist.model.results import function_of, without_trial
from potato_xdist.plugin.collection import markers
from potato_xdist.util.text import escape_surrogates


class Signatures:
    """Sees all the cases of each function as pytest makes them, so that no selection changes a signature."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._siblings: dict[pytest.Item, Sequence[pytest.Item]] = {}
        self._known: dict[pytest.Item, Signature] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        made = yield
        if isinstance(made, list):
            self._siblings.update(dict.fromkeys(made, tuple(made)))
        return made

    def of(self, item: pytest.Item) -> Signature:
        if item not in self._known:
            siblings = self._siblings.get(item, [item])
            file, _, function = escape_surrogates(function_of(item.nodeid)).partition("::")
            names = _names(function, siblings)
            in_use = frozenset(names.values())
            self._known |= {each: Signature(name, in_use, file, self._root) for each, name in names.items()}
        return self._known[item]


def _names(function: str, cases: Sequence[pytest.Item]) -> dict[pytest.Item, str]:
    """A different name for each of a function's cases and trials."""
    digests: dict[int, str] = {}  # by each value's identity, as many cases share one
    twins = defaultdict(list)
    for case in cases:
        values = {markers.TRIAL: 0, **markers.parameters(case)}
        digests |= {id(value): digest(plain(value)) for value in values.values() if id(value) not in digests}
        twins[digest([function, {name: digests[id(value)] for name, value in values.items()}])].append(case)

    # Cases whose values look equal are told apart by the ids that the user gave them, and else by their order.
    # So with the rows [A, B, A], the last is "the second A", however many other rows are inserted.
    names = {}
    for shared, equals in twins.items():
        seen: Counter[str] = Counter()
        for case in equals:
            given = _given_id(case) if len(equals) > 1 else ""
            names[case] = digest([shared, given, seen[given]])
            seen[given] += 1
    return names


def _given_id(case: pytest.Item) -> str:
    """Its id, less what pytest made of a parameter's position, as in row3."""
    arguments = "|".join(map(re.escape, markers.parameters(case)))
    return re.sub(rf"\b({arguments})\d+\b", "", escape_surrogates(without_trial(case.name)))
