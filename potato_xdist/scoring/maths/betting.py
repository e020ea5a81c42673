"""Whether a total is settled by its first values in a random order, however often one looks.

It bets against the total being reached. If it is reached, the bets are unlikely ever to multiply the stake by much
(Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting", 2023).
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

_BETS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # the stake is split among these, as the best depends on the distance
_MOST_AT_RISK = 0.9
_ROUNDING = 1e-7


class Claim(NamedTuple):
    """That `known` and all of `size` values, each from `low` to `high`, add up to 0 or more."""

    first: Sequence[float]
    size: int
    low: float
    high: float
    known: float = 0.0

    @property
    def opposite(self) -> "Claim":
        return Claim([-value for value in self.first], self.size, -self.high, -self.low, -self.known)

    def refuted_after(self, risk: float) -> int | None:
        """How many values show that it is false. If it is true, they do so with a chance of at most `risk`."""
        width = self.high - self.low
        total = (-self.known - self.size * self.low) / width
        return _falls_short_after(((value - self.low) / width for value in self.first), self.size, total, risk)


def _falls_short_after(values: Iterable[float], size: int, total: float, risk: float) -> int | None:
    """The values are from 0 to 1."""
    stakes, goal = [1.0] * len(_BETS), len(_BETS) / risk
    for seen, value in enumerate(values):
        left = size - seen
        if total > left + _ROUNDING:
            return seen
        if total < 0:
            return None
        needed = total / left
        boldest, scale = _MOST_AT_RISK / max(1 - needed, _ROUNDING), size / left
        gain = needed - value
        stakes = [stake * (1 + min(bet * scale, boldest) * gain) for stake, bet in zip(stakes, _BETS, strict=True)]
        if sum(stakes) >= goal:
            return seen + 1
        total -= value
    return None
