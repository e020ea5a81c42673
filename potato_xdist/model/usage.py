"""This module adds up the cost, tokens, number and time of model calls, for a case and for a whole run."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import msgspec

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.util import exact

UsageFigures = dict[str, float | None]  # by usage key; None if it is unknown


class Call(msgspec.Struct, omit_defaults=True, gc=False):
    """A `Call` holds the figures of one answered call, and none of its text. What is unknown is None, never 0."""

    model: str
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None  # in US dollars
    seconds: float | None  # with those of its time-outs
    is_reused: bool = False  # The cache answered it.
    why_unknown: str | None = None  # why a figure is missing, for the summary
    # It is counted elsewhere, and may or may not be this case's.
    owner_unknown: bool = msgspec.field(default=False, name="is_anyones")
    cached_tokens: int = 0  # the input tokens that the provider had cached
    is_cost_reported: bool = False  # The answer itself gave the cost, so no price was looked up.
    timeouts: int = 0  # how often the client had given up on this request before
    is_judge: bool = False  # A judge's call is on the run's bill, but in no case's scores.

    @classmethod
    def unknown(cls, model: str, why: str, seconds: float | None = None) -> "Call":
        """Return a call whose tokens and cost are unknown, for the reason `why`."""
        return cls(model, None, None, None, seconds, why_unknown=why)

    @property
    def tokens(self) -> int | None:
        return None if self.input_tokens is None else self.input_tokens + (self.output_tokens or 0)

    @property
    def figures(self) -> UsageFigures:
        return dict(zip(USAGE_KEYS, (self.cost, self.tokens, 1, self.seconds), strict=True))


def usage_scores(calls: Sequence[Call], shared: Sequence[Call] = (), shared_by: int = 1) -> dict[str, float]:
    """Return a case's `usage.*` scores: its own `calls`, with its part of those that `shared_by` cases have `shared`.

    A judge's calls don't count. A key is left out if any of its figures is unknown.
    """
    # A subcase with a call of 100 tokens, in a loop of 4 subcases that share a call of 40, has 100 + 40 / 4 = 110.
    calls = [call for call in calls if not call.is_judge]
    shared = [call for call in shared if not call.is_judge]
    if any(call.owner_unknown for call in (*calls, *shared)):
        return {}
    own = _totals([call.figures for call in calls])
    common = _totals([call.figures for call in shared])
    return {key: float(own[key] + common[key] / shared_by) for key in USAGE_KEYS if key in own and key in common}


def total_of(calls: Sequence[UsageFigures]) -> UsageFigures:
    """Return the sum of the calls' figures. It is None for a key that any of them lacks."""
    known = _totals(calls)
    return {key: float(known[key]) if key in known else None for key in USAGE_KEYS}


def _totals(calls: Sequence[UsageFigures]) -> dict[str, Fraction]:
    """Return the exact sum for each key that every call has."""
    known = (key for key in USAGE_KEYS if all(figures[key] is not None for figures in calls))
    return {key: exact.total([float(figures[key] or 0) for figures in calls]) for key in known}


@dataclass
class UsageTotal:
    """A `UsageTotal` is the running sum of some calls."""

    calls: int = 0
    tokens: int = 0
    cost: float = 0.0  # in US dollars
    unpriced: int = 0  # calls that `cost` leaves out

    def add(self, call: Call) -> None:
        self.calls += 1
        self.tokens += call.tokens or 0
        self.cost = float(exact.exact(self.cost) + exact.exact(call.cost or Fraction(0)))
        if call.cost is None:
            self.unpriced += 1


@dataclass
class Spending:
    """A `Spending` sums every call of a run, with those of fixtures and of attempts that were retried."""

    is_watched: bool = False  # The run looked out for model calls.
    is_replayed: bool = False  # Replays were instant, and didn't take as long as their calls did.
    has_dollar_budget: bool = False
    has_shared_answers: bool = False  # A wider fixture, or code outside any test, called a model.
    made: UsageTotal = field(default_factory=UsageTotal)  # the calls that a model answered
    reused: UsageTotal = field(default_factory=UsageTotal)  # the calls that the cache answered
    by_model: dict[str, UsageTotal] = field(default_factory=dict)  # made or reused
    judge: UsageTotal = field(default_factory=UsageTotal)  # the judges' share of the calls that were made or reused
    judge_by_model: dict[str, UsageTotal] = field(default_factory=dict)
    why_unknown: list[str] = field(default_factory=list)  # the calls' reasons, sorted and each once
    # This is on the bill and in no case's scores. A call that several workers made for one fixture is here once.
    beyond_cases: dict[str, UsageFigures] = field(default_factory=dict)

    def add(self, call: Call) -> None:
        if not call.owner_unknown:
            total = self.reused if call.is_reused else self.made
            total.add(call)
            self.by_model.setdefault(call.model, UsageTotal()).add(call)
            if call.is_judge:
                self.judge.add(call)
                self.judge_by_model.setdefault(call.model, UsageTotal()).add(call)
        if call.why_unknown and call.why_unknown not in self.why_unknown:
            self.why_unknown = sorted([*self.why_unknown, call.why_unknown])

    def add_to_the_bill(self, name: str, figures: UsageFigures) -> None:
        """Count usage that is in no case's scores. Of several with one name, the highest of each figure counts.

        So a fixture that each worker sets up counts once, whatever the order in which the workers' shards are read.
        """
        known = self.beyond_cases.setdefault(name, figures)
        highest: UsageFigures = {}
        for key in USAGE_KEYS:
            old, new = known[key], figures[key]
            highest[key] = None if old is None or new is None else max(old, new)
        self.beyond_cases[name] = highest

    def total_beyond_cases(self, key: str) -> Fraction | None:
        """Return this usage key's sum over all that is in no case's scores, or None if any of it is unknown."""
        return _totals(list(self.beyond_cases.values())).get(key)

    @property
    def is_empty(self) -> bool:
        return not (self.made.calls or self.reused.calls)

    @property
    def is_only_the_judges(self) -> bool:
        """Tell whether there were calls, and a judge made all of them."""
        return 0 < self.judge.calls == self.made.calls + self.reused.calls
