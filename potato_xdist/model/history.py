"""What is kept of each run for its history, and what a series of them shows. It holds only ids and scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct

from potato_xdist.model.ranges import Range
from potato_xdist.model.summary import Better


class PastKey(Struct):
    mean: float
    direction: Better
    range: Range | None  # a score in its worse half counts as a failure
    is_gated: bool
    scores: list[float | None]  # in the order of the run's cases


class PastRun(Struct):
    id: str | None  # of its record, in the store that made it
    created_at: str
    commit: str
    verdict: str | None
    is_gated: bool
    keys: dict[str, PastKey]
    jobs: list[str] = []  # a resumed run has those of the run that it finished too
    cases: list[str] = []  # sorted; they are stored apart, as most runs have the same

    def scores_of(self, key: str, cases: list[str]) -> Sequence[float | None]:
        if key not in self.keys:
            return [None] * len(cases)
        if cases is self.cases:
            return self.keys[key].scores
        by_case = dict(zip(self.cases, self.keys[key].scores, strict=True))
        return [by_case.get(case) for case in cases]


class Step(NamedTuple):
    run: int  # the first at the new level, as a place in `History.runs`
    before: float
    after: float


class CaseHistory(NamedTuple):
    id: str
    failures: int
    runs: int  # that scored it
    since: int  # the place of the run in which its failures began


@dataclass
class KeyHistory:
    key: str
    direction: Better
    means: list[float | None]  # by run
    scores: dict[str, Sequence[float | None]]  # by case, then by run
    drops: list[Step] = field(default_factory=list)  # that it hasn't recovered from
    newly_fail: list[CaseHistory] = field(default_factory=list)
    always_fail: list[CaseHistory] = field(default_factory=list)
    flaky: list[CaseHistory] = field(default_factory=list)


class History(NamedTuple):
    runs: list[PastRun]  # that are comparable, oldest first
    keys: list[KeyHistory]
