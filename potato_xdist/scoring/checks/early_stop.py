"""Whether a total is settled by its first values in a random order, however often one looks.

It bets against the total being reached. If it is reached, the bets are unlikely ever to multiply the stake by much
(Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting", 2023).

Which checks a run's first cases settle. Each check makes claims that some total over all cases is 0 or more.

A case that doesn't apply adds 0 to it, so nobody needs to know how many do.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple, Protocol

from potato_xdist.model.codec import Range
from potato_xdist.model.results import function_of
from potato_xdist.model.table import Sampling, Slice, Table
from potato_xdist.scoring.checks.subject import CheckScores
from potato_xdist.scoring.problems import NoValueError

_BETS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)  # the stake is split among these, as the best depends on the distance
_MOST_AT_RISK = 0.9
_ROUNDING = 1e-7


class TotalClaim(NamedTuple):
    """That `known` and all of `size` values, each from `low` to `high`, add up to 0 or more."""

    first: Sequence[float]
    size: int
    low: float
    high: float
    known: float = 0.0

    @property
    def opposite(self) -> "TotalClaim":
        return TotalClaim([-value for value in self.first], self.size, -self.high, -self.low, -self.known)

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


RISK = 0.001  # that the verdict differs from the full run's

# "as judged" fails whatever the other cases score. "other" is of a kind that no sample settles.
Standing = Literal["met", "missed", "open", "as judged", "other"]


class SettlingConditions(NamedTuple):
    missed_by: list[TotalClaim]  # if any is false
    met_by: list[list[TotalClaim]]  # if each list has one that is true
    short_of_that: Standing = "open"


class SampleOrder:
    """The sampled cases, in their seeded order."""

    def __init__(self, table: Table, sampling: Sampling) -> None:
        self._table = table
        whole = set(sampling.whole)
        self._rows = {table.ids[row]: row for row, test in enumerate(table.tests) if test not in whole}
        places = sorted(sampling.place(table.inputs.get(row, case), case) for case, row in self._rows.items())
        self._ids = [case for _, case in places]
        self._unrun = table.unrun()
        loops = {function_of(table.tests[row]) for row in table.parents}
        self.has_loops = bool(loops) and any(function_of(table.tests[row]) in loops for row in self._rows.values())
        self.has_begun = self._unrun <= self._rows.keys()

    def of(self, cases: Slice) -> list[str]:
        return [case for case in self._ids if self._table.is_in(self._rows[case], cases)]

    def claim(
        self, terms: Mapping[str, float], cases: Slice, low: float, high: float, known: float = 0.0
    ) -> TotalClaim:
        """Cases count in the seeded order, up to the first that hasn't ended: slow ones often score worse."""
        ids = self.of(cases)
        first = [terms.get(case, 0.0) for case in takewhile(lambda case: case not in self._unrun, ids)]
        known += math.fsum(term for case, term in terms.items() if case not in self._rows)
        return TotalClaim(first, len(ids), min(low, 0.0), max(high, 0.0), known)

    def will_have_enough_pairs(self, subject: CheckScores) -> bool:
        """Even if every case that is left turns out to have a score."""
        try:
            pairs = subject.enough_pairs()
        except NoValueError:
            return False
        left = self._unrun.intersection(self.of(subject.slice))
        paired = len(left.intersection(subject.evidence.pairings[0].scored_ids(subject.key)))
        return len(pairs.ids) + paired >= pairs.new + len(left) - paired


class _Claimant(Protocol):
    def claims(self, order: SampleOrder) -> SettlingConditions: ...


def settle(checks: Sequence[_Claimant], table: Table, sampling: Sampling) -> list[Standing]:
    """The standing of each check."""
    order = SampleOrder(table, sampling)
    claims = [check.claims(order) for check in checks]
    if order.has_loops or not order.has_begun:
        return ["other" if order.has_loops or each.short_of_that == "other" else "open" for each in claims]
    # Any one claim can turn a run red, so they share the risk. To turn it green, the one that is false must pass.
    risk_of_each = RISK / max(1, sum(len(each.missed_by) for each in claims))
    return [_standing(each, risk_of_each) for each in claims]


def _standing(claims: SettlingConditions, risk: float) -> Standing:
    missed_after = _first_refuted_after(claims.missed_by, risk)
    proofs = ([claim.opposite for claim in any_of] for any_of in claims.met_by)
    met_after = max((_first_refuted_after(each, RISK / len(each)) for each in proofs), default=math.inf)
    if missed_after == met_after == math.inf:
        return claims.short_of_that
    return "missed" if missed_after <= met_after else "met"


def _first_refuted_after(claims: list[TotalClaim], risk: float) -> float:
    """How many cases it takes to refute one of them."""
    times = (claim.refuted_after(risk) for claim in claims)
    return min((time for time in times if time is not None), default=math.inf)


def range_of(subject: CheckScores) -> Range | None:
    """That holds the key's scores, in the cases that are left and in the baselines. None if nothing bounds them."""
    logged = subject.evidence.table.ranges.get(subject.key, set())
    if None in logged or subject.metric:
        return None
    ends = [end for each in logged if each for end in each] or [0.0, 1.0]  # without a score, nothing is claimed
    if subject.has_zeros:
        ends.append(0.0)
    for pairing in subject.evidence.pairings:
        if known := pairing.scores.sample(subject.key).trial_values:
            ends += min(known), max(known)
    return min(ends), max(ends)
