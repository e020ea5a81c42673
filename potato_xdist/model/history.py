"""What is kept of each run for its history, and what a series of them shows. It holds only ids and scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from msgspec import Struct

from potato_xdist.model.ranges import Range
from potato_xdist.model.summary import Better

_Value = TypeVar("_Value")


class PastKey(Struct):
    mean: float
    direction: Better
    range: Range | None  # a score in its worse half counts as a failure
    is_gated: bool
    scores: list[float | None]  # in the order of the run's cases
    is_judged: bool = True  # or else the run is a gap in this key's history
    baseline: float | None = None  # the mean that the run was compared with
    # For each case, how many of its trials failed, and how many it had. They are empty if every case had just one.
    failed_trials: list[int] = []
    trials: list[int] = []

    def fails(self, score: float) -> bool:
        """Return whether the score is no better than the middle of the range. The key must have both."""
        assert self.range
        middle = sum(self.range) / 2
        return score <= middle if self.direction == "higher" else score >= middle


class PastRun(Struct):
    id: str | None  # of its record, in the store that made it
    created_at: str
    commit: str
    verdict: str | None
    is_gated: bool
    keys: dict[str, PastKey]
    jobs: list[str] = []  # a resumed run has those of the run that it finished too
    cases: list[str] = []  # sorted; they are stored apart, as most runs have the same

    # Version 1 of the files has none of these.
    code: str = ""  # a digest of the committed files, and of every other file and setting that it was seen to use
    settings: str = ""  # a digest of the settings alone
    knows_checkout: bool = False  # so `code` covers the files that only another process reads too
    is_edited: bool = False  # its files differed from the commit
    has_replays: bool = False  # some call was answered from the cache
    checks: dict[str, bool] = {}  # whether each passed, if its figure decided that
    replayed: list[int] = []  # the places of the cases that made calls, and had every one answered from the cache
    retried: list[int] = []  # the places of the cases that needed another attempt

    def in_order_of(self, cases: list[str], values: Sequence[_Value]) -> Sequence[_Value | None]:
        """Rearrange `values`, which has one for each of its own cases, to have one for each of `cases`."""
        if cases is self.cases:
            return values
        return list(map(dict(zip(self.cases, values, strict=True)).get, cases))

    def scores_of(self, key: str, cases: list[str]) -> Sequence[float | None]:
        past = self.keys.get(key)
        return self.in_order_of(cases, past.scores) if past and past.is_judged else [None] * len(cases)


class Step(NamedTuple):
    run: int  # the first at the new level, as a place in `History.runs`
    before: float
    after: float


class CaseHistory(NamedTuple):
    id: str
    failures: int  # runs in which a trial failed
    runs: int  # that scored it
    since: int  # the place of the run in which its failures began
    failed_trials: int
    trials: int
    retries: int  # runs in which it needed another attempt


@dataclass
class KeyHistory:
    key: str
    direction: Better
    means: list[float | None]  # by run; None is a gap
    scores: dict[str, Sequence[float | None]]  # by case, then by run
    drops: list[Step] = field(default_factory=list)  # that it hasn't recovered from
    newly_fail: list[CaseHistory] = field(default_factory=list)
    always_fail: list[CaseHistory] = field(default_factory=list)
    flaky: list[CaseHistory] = field(default_factory=list)


class History(NamedTuple):
    runs: list[PastRun]  # that are comparable, oldest first
    keys: list[KeyHistory]
