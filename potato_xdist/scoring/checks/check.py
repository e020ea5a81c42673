"""What every kind of check can do, and what it comes to."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

from potato_xdist.config.gate import Direction, Threshold
from potato_xdist.model.summary import Change, ScoredCount
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks.early_stop import SampleOrder, SettlingConditions, Standing
from potato_xdist.scoring.checks.subject import CheckScores
from potato_xdist.scoring.problems import Problem


class Drop(NamedTuple):
    """A significant change for the worse."""

    pairing: Pairing
    change: Change
    is_since_accepted: bool  # and not since the baseline itself
    tests: int  # that its p-value was adjusted for


@dataclass(frozen=True)
class CheckResult:
    rule: Threshold | Direction  # with any variant in its name
    typed_name: str  # without it
    subject: CheckScores | None  # None for a pass rate
    value: Fraction | float | None  # the statistic, or a no-regression rule's p-value
    is_met: bool  # by that value
    problems: list[Problem]  # any of which fails the check; with their remedies
    standing: Standing | None  # if the run stopped early
    variant: str | None = None  # that it is on
    change: Change | None = None  # that a no-regression rule tested
    caution: Problem | None = None  # about that test
    drop: Drop | None = None
    unproved_drop: Problem | None = None  # a large one, with which the rule passed all the same
    scored: ScoredCount | None = None
    why_not_judged: Problem | None = None  # if so, it has no value, and `problems` has only the remedy

    @property
    def passed_as_run(self) -> bool:
        """By the cases that ran."""
        return self.is_met and not self.problems

    @property
    def passed(self) -> bool:
        """In a sample, a check is what the whole run would make of it."""
        return self.passed_as_run if self.standing in (None, "as judged") else self.standing == "met"

    @property
    def has_missed_by_value(self) -> bool:
        """And not for lack of scores, or of a way to compare them."""
        return (
            not self.passed and not self.is_open and self.value is not None and (not self.is_met or self.passed_as_run)
        )

    @property
    def is_open(self) -> bool:
        return self.standing in ("open", "other")


class Check(Protocol):
    """One rule, on one variant."""

    @property
    def name(self) -> str: ...

    def result(self, standing: Standing | None = None) -> CheckResult:
        """Judge the cases that ran."""

    def claims(self, order: SampleOrder) -> SettlingConditions:
        """Say what the first cases of a run must show to settle it."""
