"""What judging a run comes to, and the one place that decides whether it is green."""

from dataclasses import dataclass, field

from potato_xdist.model.summary import Figures, Status, Verdict
from potato_xdist.scoring import explain
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.pass_rate import judges_failures
from potato_xdist.scoring.explain import Cause
from potato_xdist.scoring.problems import Problem


@dataclass
class Judgement:
    checks: list[CheckResult]
    is_enforced: bool  # false under --potato-no-gate
    gaps: list[Problem]  # why the run is incomplete
    problems: list[Problem]  # why else it is red, beyond its checks
    notes: list[Problem]
    figures: Figures
    is_repeated: bool
    of_scores: list[Cause]  # of the checks that their scores miss
    baseline_notes: list[Problem] = field(default_factory=list)
    percentage_that_passes: str | None = None  # a value of --potato-unscored with which this red run would be green

    @property
    def verdict(self) -> Verdict:
        if self.gaps:
            return "incomplete"
        if self.problems or any(self.status_of(check) == "FAILED" for check in self.checks):
            return "failed"
        return "passed" if self.is_enforced else "not gated"

    @property
    def causes(self) -> list[Cause]:
        """Why the run is red."""
        failed = [check for check in self.checks if self.status_of(check) == "FAILED"]
        return explain.complete(self.of_scores, self.checks, failed, [*self.gaps, *self.problems])

    def status_of(self, check: CheckResult) -> Status:
        if check.is_open:
            return "open"
        if check.passed:
            return "ok"
        # --potato-no-gate doesn't excuse failed tests, so a check that judges them holds without the gate too.
        subject = check.subject
        is_on_outcomes = not subject or judges_failures(check.rule, subject.key, subject.evidence)
        return "FAILED" if self.is_enforced or (is_on_outcomes and check.value is not None) else "missed"
