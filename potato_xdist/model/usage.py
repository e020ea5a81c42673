"""What model calls came to: each one, each case's, and a whole run's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import msgspec

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.util import exact

Figures = dict[str, float | None]  # by usage key


class Call(msgspec.Struct, omit_defaults=True, gc=False):
    """The figures of one answered call, and none of its text. What is unknown is None, never 0."""

    model: str
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None  # in US dollars
    seconds: float | None  # with those of its time-outs
    is_reused: bool = False
    why_unknown: str | None = None
    # It is counted elsewhere, and may or may not be this case's.
    owner_unknown: bool = msgspec.field(default=False, name="is_anyones")
    cached_tokens: int = 0  # of the input tokens
    is_cost_reported: bool = False  # by the answer
    timeouts: int = 0  # how often the client had given up on this request before
    is_judge: bool = False  # and so on the bill, but in no case's scores

    @classmethod
    def unknown(cls, model: str, why: str, seconds: float | None = None) -> "Call":
        return cls(model, None, None, None, seconds, why_unknown=why)

    @property
    def tokens(self) -> int | None:
        return None if self.input_tokens is None else self.input_tokens + (self.output_tokens or 0)

    @property
    def figures(self) -> Figures:
        return dict(zip(USAGE_KEYS, (self.cost, self.tokens, 1, self.seconds), strict=True))


def scores_of(calls: Sequence[Call], shared: Sequence[Call] = (), shared_by: int = 1) -> dict[str, float]:
    """A case's `usage.*` scores: the agent's calls, with a share of those that are `shared`.

    A key is left out if any of its figures is unknown.
    """
    calls, shared = [each for each in calls if not each.is_judge], [each for each in shared if not each.is_judge]
    if any(each.owner_unknown for each in (*calls, *shared)):
        return {}
    own, common = _totals([each.figures for each in calls]), _totals([each.figures for each in shared])
    return {key: float(own[key] + common[key] / shared_by) for key in USAGE_KEYS if key in own and key in common}


def total_of(calls: Sequence[Figures]) -> Figures:
    """Their sum. It is None for a key that any of them lacks."""
    known = _totals(calls)
    return {key: float(known[key]) if key in known else None for key in USAGE_KEYS}


def _totals(calls: Sequence[Figures]) -> dict[str, Fraction]:
    """Of the keys that every call has."""
    known = (key for key in USAGE_KEYS if all(each[key] is not None for each in calls))
    return {key: exact.total([float(each[key] or 0) for each in calls]) for key in known}


@dataclass
class UsageTotal:
    """The sum of some calls."""

    calls: int = 0
    tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0  # calls that `cost` leaves out

    def add(self, call: Call) -> None:
        self.calls += 1
        self.tokens += call.tokens or 0
        self.cost = float(exact.exact(self.cost) + exact.exact(call.cost or Fraction(0)))
        if call.cost is None:
            self.unpriced += 1


@dataclass
class Spending:
    """Every call of a run, with those of fixtures and of attempts that were retried."""

    is_watched: bool = False
    is_replayed: bool = False  # replays were instant, and didn't take as long as their calls did
    has_dollar_budget: bool = False
    has_shared_answers: bool = False  # a wider fixture, or code outside any test, called a model
    made: UsageTotal = field(default_factory=UsageTotal)
    reused: UsageTotal = field(default_factory=UsageTotal)
    by_model: dict[str, UsageTotal] = field(default_factory=dict)  # made or reused
    judge: UsageTotal = field(default_factory=UsageTotal)  # the judges' share of the calls that were made or reused
    judge_by_model: dict[str, UsageTotal] = field(default_factory=dict)
    why_unknown: list[str] = field(default_factory=list)
    # What is on the bill and in no case's scores. A call that several workers made for one fixture is here once.
    beyond_cases: dict[str, Figures] = field(default_factory=dict)

    def add(self, call: Call) -> None:
        if not call.owner_unknown:
            tally = self.reused if call.is_reused else self.made
            tally.add(call)
            self.by_model.setdefault(call.model, UsageTotal()).add(call)
            if call.is_judge:
                self.judge.add(call)
                self.judge_by_model.setdefault(call.model, UsageTotal()).add(call)
        if call.why_unknown and call.why_unknown not in self.why_unknown:
            self.why_unknown = sorted([*self.why_unknown, call.why_unknown])

    def add_to_the_bill(self, name: str, figures: Figures) -> None:
        """Of several with one name the dearest counts, whatever their order."""
        known = self.beyond_cases.setdefault(name, figures)
        pairs = ((key, known[key], figures[key]) for key in USAGE_KEYS)
        self.beyond_cases[name] = {
            key: None if one is None or other is None else max(one, other) for key, one, other in pairs
        }

    def total_beyond_cases(self, key: str) -> Fraction | None:
        return _totals(list(self.beyond_cases.values())).get(key)

    @property
    def is_empty(self) -> bool:
        return not (self.made.calls or self.reused.calls)

    @property
    def is_only_the_judges(self) -> bool:
        return 0 < self.judge.calls == self.made.calls + self.reused.calls
