"""The failed tests that a check on `passed` judges, and that therefore don't fail the run by themselves."""

from collections.abc import Sequence

from potato_xdist.config.thresholds import PASSED, Direction, Threshold, needs_a_baseline
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.subjects import Named


def judges_failures(rule: Threshold | Direction, key: str, evidence: Evidence) -> bool:
    """Whether it is a lower bound or a no-regression rule on the outcomes."""
    wants_more = not rule.wants_it_low and (isinstance(rule, Direction) or rule.rises_with_scores)
    return wants_more and key == PASSED and evidence.run.findings.derives_passed


def judged_cases(checks: Sequence[CheckResult]) -> set[str]:
    """A comparison judges only the cases that its baseline has too."""
    cases: set[str] = set()
    for check in checks:
        subject = check.subject
        if subject and check.value is not None and judges_failures(check.rule, subject.key, subject.evidence):
            pairing = subject.evidence.pairing if needs_a_baseline(check.rule) else None
            cases.update(subject.paired_with(pairing).ids if pairing else subject.sample.ids)
    return cases


def cases_left_to_merge(evidence: Evidence) -> set[str]:
    """In one part of a run, those that such a check may judge."""
    subjects: list[Named] = []
    for rule in evidence.gate.rules:
        named = evidence.scores.resolve(rule.subject)
        if judges_failures(rule, named.key, evidence):
            subjects.append(named)
    return {case for named in subjects for case in evidence.scores.sample(named.key, named.slice).ids}
