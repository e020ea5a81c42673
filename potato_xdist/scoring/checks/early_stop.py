"""This module decides which checks the first cases of a run settle, for --potato-early-stop.

Each check claims that some total over all cases is 0 or more. For `correct=0.9`, that is the total of each score less
0.9. A case that doesn't apply adds 0, so nobody needs to know how many do.

The cases run in a random order, and we bet against each claim as they end. If a claim is true, the bets are unlikely
ever to multiply the stake by much, however often we look. So a large win refutes it. See Waudby-Smith and Ramdas,
"Estimating means of bounded random variables by betting" (2023).
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple, Protocol

from potato_xdist.model.codec import Range
from potato_xdist.model.results import function_of
from potato_xdist.model.table import Sampling, Slice, Table
from potato_xdist.scoring.checks.check_scores import CheckScores
from potato_xdist.scoring.problems import NoValueError

_RISK = 0.001  # that the verdict differs from the full run's
_BETS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # The best depends on how false the claim is, so each gets a stake.
_MOST_AT_RISK = 0.9  # of a stake, on one value
_ROUNDING = 1e-7

# A settlement is what a sample shows of one check:
# - "met" and "missed" say what the whole run would make of it.
# - "open" means that more cases may yet settle it.
# - "fails anyway" means that it fails whatever the other cases score, as when a score is missing.
# - "needs every case" means that no sample can settle it, as for a percentile.
Settlement = Literal["met", "missed", "open", "fails anyway", "needs every case"]


class TotalClaim(NamedTuple):
    """A `TotalClaim` says that `known` and all of `size` values, each from `low` to `high`, add up to 0 or more."""

    first: Sequence[float]  # the values that have been seen, in their random order
    size: int
    low: float
    high: float
    known: float = 0.0  # the part of the total that isn't sampled

    @property
    def opposite(self) -> "TotalClaim":
        """Return the claim that the total is 0 or less. To refute that is to prove this one."""
        return TotalClaim([-value for value in self.first], self.size, -self.high, -self.low, -self.known)

    def refuted_after(self, risk: float) -> int | None:
        """Return how many of the first values show that the claim is false, or None if they don't.

        They refute a true claim with a chance of at most `risk`.
        """
        # The same claim is put on a scale of 0 to 1. For 100 values from -0.9 to 0.1, they must then add up to 90.
        width = self.high - self.low
        total = (-self.known - self.size * self.low) / width
        return _falls_short_after(((value - self.low) / width for value in self.first), self.size, total, risk)


def _falls_short_after(values: Iterable[float], size: int, total: float, risk: float) -> int | None:
    """Return after how many `values` it is clear that all `size` of them don't reach `total`. Each is from 0 to 1.

    Say that 100 values must add up to 90, so each needs 0.9 on average. A first value of 0 is 0.9 short, and multiplies
    the stake of the bet 0.4 by 1.36. A first value of 1 multiplies it by 0.96. With a risk of 0.001, the claim is
    refuted once the stakes have grown a thousandfold on average.
    """
    stakes = [1.0] * len(_BETS)
    goal = len(_BETS) / risk
    for seen, value in enumerate(values):
        left = size - seen
        if total > left + _ROUNDING:  # Even a 1 for every value that is left would be too little.
            return seen
        if total < 0:  # The total has been reached.
            return None
        needed = total / left
        boldest = _MOST_AT_RISK / max(1 - needed, _ROUNDING)
        scale = size / left  # The fewer are left, the more each one tells.
        gain = needed - value
        stakes = [stake * (1 + min(bet * scale, boldest) * gain) for stake, bet in zip(stakes, _BETS, strict=True)]
        if sum(stakes) >= goal:
            return seen + 1
        total -= value
    return None


class SettlingConditions(NamedTuple):
    """These are the claims by which a sample settles one check."""

    missed_by: Sequence[TotalClaim] = ()  # The check is missed if any of these is refuted.
    met_by: Sequence[Sequence[TotalClaim]] = ()  # It is met if there are such lists, and one claim of each is proved.
    otherwise: Settlement = "open"


class SampleOrder:
    """This class holds the sampled cases of a run, in their seeded order."""

    def __init__(self, table: Table, sampling: Sampling) -> None:
        self._table = table
        unsampled = set(sampling.whole)
        self._rows = {table.ids[row]: row for row, test in enumerate(table.tests) if test not in unsampled}
        places = sorted(sampling.place(table.inputs.get(row, case), case) for case, row in self._rows.items())
        self._ids = [case for _, case in places]
        self._unrun = table.unrun()
        loops = {function_of(table.tests[row]) for row in table.parents}
        # If a sampled test opens subcases, nobody knows how many cases are left.
        self.has_loops = bool(loops) and any(function_of(table.tests[row]) in loops for row in self._rows.values())
        # The sample begins once all the tests that aren't sampled have ended.
        self.has_begun = self._unrun <= self._rows.keys()

    def ids_of(self, cases: Slice) -> list[str]:
        """Return the ids of the sampled ones among these cases, in order."""
        return [case for case in self._ids if self._table.is_in(self._rows[case], cases)]

    def claim(
        self, terms: Mapping[str, float], cases: Slice, low: float, high: float, known: float = 0.0
    ) -> TotalClaim:
        """Return the claim that `known` and the terms of all these cases add up to 0 or more.

        `terms` has a number from `low` to `high` for each case that has one so far. Cases count only up to the first
        that hasn't ended, as slow ones often score worse. If a, b and d have ended and c hasn't, only a and b count.
        """
        ids = self.ids_of(cases)
        first = [terms.get(case, 0.0) for case in takewhile(lambda case: case not in self._unrun, ids)]
        known += math.fsum(term for case, term in terms.items() if case not in self._rows)
        return TotalClaim(first, len(ids), min(low, 0.0), max(high, 0.0), known)

    def will_have_enough_pairs(self, scores: CheckScores) -> bool:
        """Tell whether half of the scored cases pair with the baseline, even once all the rest are scored."""
        try:
            pairs = scores.enough_pairs()
        except NoValueError:
            return False
        left = self._unrun.intersection(self.ids_of(scores.slice))
        will_pair = len(left.intersection(scores.evidence.pairings[0].scored_ids(scores.key)))
        will_be_new = len(left) - will_pair
        return len(pairs.ids) + will_pair >= pairs.new + will_be_new


class _CheckToSettle(Protocol):
    def conditions(self, order: SampleOrder) -> SettlingConditions: ...


def settle(checks: Sequence[_CheckToSettle], table: Table, sampling: Sampling) -> list[Settlement]:
    """Return what the cases that have ended show of each check."""
    order = SampleOrder(table, sampling)
    all_conditions = [check.conditions(order) for check in checks]
    if order.has_loops:
        return ["needs every case" for _ in checks]
    if not order.has_begun:
        return ["needs every case" if each.otherwise == "needs every case" else "open" for each in all_conditions]
    # Any one claim can turn a run red, so they share the risk. To turn it green, the one that is false must pass.
    claims = sum(len(conditions.missed_by) for conditions in all_conditions)
    risk_of_a_miss = _RISK / max(1, claims)
    return [_settlement(conditions, risk_of_a_miss) for conditions in all_conditions]


def _settlement(conditions: SettlingConditions, risk_of_a_miss: float) -> Settlement:
    """Return whichever the cases show first, in their order. So a later look never overturns an earlier one."""
    missed_after = _first_refuted_after(conditions.missed_by, risk_of_a_miss)
    met_after = max(map(_first_proved_after, conditions.met_by), default=math.inf)
    if missed_after == met_after == math.inf:
        return conditions.otherwise
    return "missed" if missed_after <= met_after else "met"


def _first_proved_after(claims: Sequence[TotalClaim]) -> float:
    """Return how many cases it takes to prove one of these claims, or infinity."""
    return _first_refuted_after([claim.opposite for claim in claims], _RISK / len(claims))


def _first_refuted_after(claims: Sequence[TotalClaim], risk: float) -> float:
    """Return how many cases it takes to refute one of these claims, or infinity."""
    counts = (claim.refuted_after(risk) for claim in claims)
    return min((count for count in counts if count is not None), default=math.inf)


def range_of(scores: CheckScores) -> Range | None:
    """Return a range that holds the key's scores, also those still to come and the baselines'. None means unbounded."""
    logged = scores.evidence.table.ranges.get(scores.key, set())
    if None in logged or scores.metric:
        return None
    ends = [end for bounds in logged if bounds for end in bounds]
    if not ends:  # There is no score yet, so nothing will be claimed and any range serves.
        ends = [0.0, 1.0]
    if scores.has_zeros:
        ends.append(0.0)
    for pairing in scores.evidence.pairings:
        if old_scores := pairing.scores.sample(scores.key).trial_values:
            ends += [min(old_scores), max(old_scores)]
    return min(ends), max(ends)
