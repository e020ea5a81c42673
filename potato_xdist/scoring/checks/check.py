"""This module says what every kind of check can do, and what a check comes to."""

from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple, Protocol

from potato_xdist.config.gate import Direction, Threshold
from potato_xdist.model.summary import Change, ScoredCount
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks.check_scores import CheckScores
from potato_xdist.scoring.checks.early_stop import SampleOrder, Settlement, SettlingConditions
from potato_xdist.scoring.problems import Problem


class Drop(NamedTuple):
    """A `Drop` is a change for the worse that is more than chance explains."""

    pairing: Pairing
    change: Change
    is_since_accepted: bool  # True if it is a drop from the accepted run, and not from the baseline itself
    tests: int  # how many tests its p-value was adjusted for


@dataclass(frozen=True, kw_only=True)
class CheckResult:
    """A `CheckResult` is what one check came to. It passes if its value meets its rule, and it has no problem."""

    rule: Threshold | Direction  # with any variant in its name
    typed_name: str  # the rule's name as the user typed it
    scores: CheckScores | None  # the scores that it was judged on; None for a pass rate
    value: Fraction | float | None  # the statistic, or a no-regression rule's p-value
    is_met: bool  # by that value alone
    problems: list[Problem]  # Any of them fails the check. Their remedies are among them.
    settlement: Settlement | None  # None unless the run stopped early
    variant: str | None = None
    scored: ScoredCount | None = None  # how many cases it rests on
    # A check is "not judged" in two ways. It may meet its rule and have `problems`, such as unscored cases. Or a
    # precondition keeps it from having any value. Then this says why, and `problems` has only the remedy.
    why_not_judged: Problem | None = None

    # Only a no-regression rule has these.
    change: Change | None = None  # what it tested
    caution: Problem | None = None  # that the test could have missed a drop
    drop: Drop | None = None
    unproved_drop: Problem | None = None  # a large drop, with which the rule passed all the same

    @property
    def passed_as_run(self) -> bool:
        """Tell whether the check passed, going by the cases that ran."""
        return self.is_met and not self.problems

    @property
    def passed(self) -> bool:
        """Tell whether the check passed. If the run stopped early, tell whether the whole run is shown to pass it."""
        if self.settlement in (None, "fails anyway"):
            return self.passed_as_run
        return self.settlement == "met"

    @property
    def has_missed_by_value(self) -> bool:
        """Tell whether the scores themselves failed the check, and not a lack of scores or of a way to compare them."""
        if self.passed or self.is_open or self.value is None:
            return False
        # A sample's own value may meet the rule, and yet its first cases show that the whole run would miss it.
        return not self.is_met or self.passed_as_run

    @property
    def is_open(self) -> bool:
        """Tell whether the run stopped early without settling this check."""
        return self.settlement in ("open", "needs every case")


class Check(Protocol):
    """A `Check` is one rule, applied to a run or to one variant."""

    @property
    def name(self) -> str: ...

    def result(self, settlement: Settlement | None = None) -> CheckResult:
        """Judge the cases that ran. If the run stopped early, `settlement` is what its sample showed."""

    def conditions(self, order: SampleOrder) -> SettlingConditions:
        """Return what the first cases of a run must show to settle this check."""
