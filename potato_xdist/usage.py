"""What model calls came to: each one, each case's, and a whole run's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from msgspec import Struct

from potato_xdist import exact
from potato_xdist.thresholds import USAGE_KEYS

TIMED_OUT = "a call timed out or was cancelled, and may still be charged for"


class Call(Struct, omit_defaults=True, gc=False):
    """The figures of one answered call, and none of its text. What is unknown is None, never 0."""

    model: str
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None  # in US dollars
    seconds: float
    is_reused: bool = False
    why_unknown: str | None = None
    is_anyones: bool = False  # it is counted elsewhere, and may or may not be this case's

    @property
    def tokens(self) -> int | None:
        return None if self.input_tokens is None else self.input_tokens + (self.output_tokens or 0)


def scores_of(calls: Sequence[Call], shared_by: int = 1) -> dict[str, float]:
    """A case's `usage.*` scores. A key is left out if any call's figure is unknown."""
    figures: list[list[float | None]] = [
        [each.cost for each in calls],
        [each.tokens for each in calls],
        [1] * len(calls),
        [each.seconds for each in calls],
    ]
    return {
        key: float(exact.total([float(each or 0) for each in values]) / shared_by)
        for key, values in zip(USAGE_KEYS, figures, strict=True)
        if None not in values and not any(each.is_anyones for each in calls)
    }


@dataclass
class Tally:
    calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0  # calls that `cost` leaves out

    def add(self, call: Call) -> None:
        self.calls += 1
        self.tokens += call.tokens or 0
        self.cost = float(exact.exact(self.cost) + exact.exact(call.cost or Fraction(0)))
        self.unpriced += call.cost is None


@dataclass
class Spending:
    """Every call of a run, with those of fixtures and of attempts that were retried."""

    is_watched: bool = False
    has_dollar_budget: bool = False
    made: Tally = field(default_factory=Tally)
    reused: Tally = field(default_factory=Tally)
    why_unknown: list[str] = field(default_factory=list)

    def add(self, call: Call) -> None:
        if not call.is_anyones:
            (self.reused if call.is_reused else self.made).add(call)
        if call.why_unknown and call.why_unknown not in self.why_unknown:
            self.why_unknown = sorted([*self.why_unknown, call.why_unknown])

    @property
    def is_empty(self) -> bool:
        return not (self.made.calls or self.reused.calls)
