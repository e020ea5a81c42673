"""This module holds what judging a run comes to. `Judgement.verdict` is the one place that decides if it is green."""

from dataclasses import dataclass, field, replace

from potato_xdist.model.summary import Figures, Status, Verdict
from potato_xdist.model.table import RunData
from potato_xdist.scoring import explain
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.pass_rate import judges_failures
from potato_xdist.scoring.explain import Cause
from potato_xdist.scoring.problems import Problem, reported


@dataclass
class Judgement:
    """A `Judgement` is all that `judge` found, before any of it is put in words."""

    # These two are as they were judged, so they have the key `passed` where that is worked out from the outcomes.
    run: RunData
    pairing: Pairing | None

    checks: list[CheckResult]
    is_enforced: bool  # false under --potato-no-gate
    gaps: list[Problem]  # why the run is incomplete
    problems: list[Problem]  # why else it is red, beyond its checks
    notes: list[Problem]  # They change no verdict.
    figures: Figures
    is_repeated: bool
    causes_in_scores: list[Cause]  # why the scores miss the checks that they miss
    baseline_notes: list[Problem] = field(default_factory=list)
    percentage_that_passes: str | None = None  # a value of --potato-unscored with which this red run would be green

    @property
    def verdict(self) -> Verdict:
        """Decide the verdict. The record, every report and the exit code take it from here."""
        if self.gaps:
            return "incomplete"
        if self.problems or self._failed_checks:
            return "failed"
        return "passed" if self.is_enforced else "not gated"

    @property
    def causes(self) -> list[Cause]:
        """Return why the run is red, with each cause once."""
        return explain.all_causes(self.causes_in_scores, self.checks, self._failed_checks, [*self.gaps, *self.problems])

    def status_of(self, check: CheckResult) -> Status:
        """Return "FAILED" for a check that makes the run red, and "missed" for one that --potato-no-gate excuses."""
        if check.is_open:
            return "open"
        if check.passed:
            return "ok"
        if self.is_enforced:
            return "FAILED"
        # --potato-no-gate doesn't excuse failed tests, so a check that judges them holds without the gate too.
        scores = check.scores  # A pass rate has none.
        is_on_outcomes = not scores or judges_failures(check.rule, scores.key, scores.evidence)
        return "FAILED" if is_on_outcomes and check.value is not None else "missed"

    def with_failure(self, message: str) -> "Judgement":
        """Return a copy with one more reason to be red, such as a report that could not be written."""
        return replace(self, problems=[*self.problems, *reported([message])])

    @property
    def _failed_checks(self) -> list[CheckResult]:
        return [check for check in self.checks if self.status_of(check) == "FAILED"]
