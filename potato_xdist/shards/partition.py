"""Divides tests among parts, and fingerprints sets of tests."""

import heapq
from collections.abc import Iterable, Mapping
from hashlib import blake2b

_MODULUS = 2**128


def assign(weights: Mapping[str, float], bins: int) -> dict[str, int]:
    """Longest first, each to the lightest bin. The order of `weights` makes no difference."""
    loads = [(0.0, 0, number) for number in range(bins)]
    chosen = {}
    for name in sorted(weights, key=lambda name: (-weights[name], name)):
        load, members, number = loads[0]
        heapq.heapreplace(loads, (load + weights[name], members + 1, number))
        chosen[name] = number
    return chosen


def fingerprint(names: Iterable[str]) -> str:
    """A digest that ignores order and adds up: the parts' sum to the whole's only if they cover it once."""
    return add_up(blake2b(name.encode("utf-8", "replace"), digest_size=16).hexdigest() for name in names)


def add_up(fingerprints: Iterable[str]) -> str:
    return f"{sum(int(each, 16) for each in fingerprints) % _MODULUS:032x}"
