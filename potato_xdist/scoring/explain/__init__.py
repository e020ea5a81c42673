"""Why a run is red: each cause once, with where the loss is and the cases that show it.

Sorts all that makes a run red into causes, so that each is said once.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from potato_xdist.config.gate import Direction, Threshold, needs_a_baseline
from potato_xdist.model.summary import LossSlice
from potato_xdist.model.table import Slice
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks import pass_rate
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.subject import CheckScores
from potato_xdist.scoring.explain import slices, worst_cases
from potato_xdist.scoring.explain.slices import ScoredCases
from potato_xdist.scoring.explain.worst_cases import ExampleCase
from potato_xdist.scoring.maths.statistics import ALPHA
from potato_xdist.scoring.problems import Kind, Problem, distinct

# What a check says of cases without a score. Where they raised an error, that error says it all.
_OF_MISSING_SCORES = {
    Kind.UNSCORED,
    Kind.SCORE_THEM,
    Kind.SCORE_THEM_ZERO_HELPS,
    Kind.SCORE_THEM_ZERO_HAS_NO_CLASS,
    Kind.NOT_COVERED,
    Kind.AFTER_AN_OUTAGE,
    Kind.RERUN_FIRST,
    Kind.MEND_FIRST,
}
_FIRST_STEPS = {Kind.RERUN_FIRST, Kind.MEND_FIRST}  # that stand in for the advice to accept
_CONSEQUENCES = _OF_MISSING_SCORES | {Kind.UNKNOWN_KEY, Kind.UNSCORED_VARIANT}  # the last two, if no case has one


@dataclass
class Cause:
    """Checks that missed for one reason, or one thing that is wrong with the run."""

    checks: list[CheckResult] = field(default_factory=list)
    finding: Problem | None = None  # its headline, if that is no check's
    problems: list[Problem] = field(default_factory=list)
    is_searched: bool = False  # for a slice that holds the loss
    where: LossSlice | None = None
    examples: list[ExampleCase] = field(default_factory=list)


def of_scores(results: Sequence[CheckResult]) -> list[Cause]:
    """A cause for each key whose scores miss a check. Keys that lose in the same slice share one."""
    by_key: dict[str | None, list[CheckResult]] = defaultdict(list)
    for check in results:
        if check.has_missed_by_value:
            by_key[check.subject.key if check.subject else None].append(check)
    causes: dict[object, Cause] = {}
    for key, checks in by_key.items():
        cause = _locate(checks)
        where = cause.where
        first = causes.setdefault((where["kind"], where["name"], where["variant"]) if where else key, cause)
        if first is not cause:
            first.checks += cause.checks
            first.examples += cause.examples
    return list(causes.values())


def complete(
    by_score: list[Cause], checks: Sequence[CheckResult], failed: Sequence[CheckResult], findings: Sequence[Problem]
) -> list[Cause]:
    """All the causes of a red run: its scores', then its `findings`, then what keeps checks from being judged."""
    of_findings = [Cause(finding=each) for each in findings]
    problems = {id(check): list(check.problems) for check in failed}
    unjudged = [check for check in failed if not check.has_missed_by_value]
    for cause in of_findings:
        if cause.finding and cause.finding.kind is Kind.FAILED_CASES:
            cause.problems = list(_take_consequences(set(cause.finding.cases), failed, problems))
            cause.problems += pass_rate.new_failures(cause.finding.cases, checks)
    enforced = (replace(cause, checks=[each for each in cause.checks if id(each) in problems]) for cause in by_score)
    causes = [cause for cause in enforced if cause.checks]
    alike: dict[Kind, Cause] = {}
    for check in unjudged:
        if own := problems[id(check)]:
            alike.setdefault(own[0].kind, Cause()).checks.append(check)
        elif not check.problems:
            causes.append(Cause([check]))
    for cause in (*causes, *alike.values()):
        cause.problems = _with_missing_scores_once([each for check in cause.checks for each in problems[id(check)]])
    return [*causes, *of_findings, *alike.values()]


def _take_consequences(
    faulty: set[str], failed: Sequence[CheckResult], problems: dict[int, list[Problem]]
) -> Iterator[Problem]:
    """Take from each check's `problems` the scores that only these faulty cases lack, and say that once."""
    taken: list[Problem] = []
    unjudged = 0
    for check in failed:
        unscored = [each for each in check.problems if each.kind is Kind.UNSCORED]
        if unscored and faulty.issuperset(unscored[0].cases):
            taken += (each for each in check.problems if each.kind in _OF_MISSING_SCORES)
            problems[id(check)] = [each for each in check.problems if each.kind not in _CONSEQUENCES]
            unjudged += not check.has_missed_by_value
    if taken:
        for own in problems.values():
            own[:] = [each for each in own if each.kind not in _FIRST_STEPS]
        unscored_once, *rest = _with_missing_scores_once(taken)
        yield unscored_once._replace(kind=Kind.UNSCORED_BY_FAULTS, number=unjudged)
        # A case that raised an error wasn't left unscored on purpose, so SCORE_THEM doesn't fit.
        yield from (each for each in rest if each.kind not in {Kind.UNSCORED, Kind.SCORE_THEM, *_FIRST_STEPS})


def _with_missing_scores_once(problems: list[Problem]) -> list[Problem]:
    """With one problem for all the keys and variants that lack scores."""
    unscored = [each for each in problems if each.kind is Kind.UNSCORED]
    if not unscored:
        return problems
    keys = tuple(dict.fromkeys(each.key for each in unscored))
    merged = Problem(Kind.UNSCORED, cases=distinct(case for each in unscored for case in each.cases), names=keys)
    return [merged if each.kind is Kind.UNSCORED else each for each in problems]


def _locate(checks: list[CheckResult]) -> Cause:
    """They are on one key. The one that compares with a baseline, if any, leads."""
    lead = min(checks, key=lambda check: (not check.drop, not needs_a_baseline(check.rule)))
    cause, subject, rule = Cause(checks), lead.subject, lead.rule
    if not subject or not (isinstance(rule, Direction) or rule.rises_with_scores):
        return cause
    pairing = _pairing_behind(lead, subject)
    scored = _scores_behind(lead, subject, pairing)
    variants = {check.subject.slice.variant for check in checks if check.subject}
    if None in variants:
        variants.update(subject.evidence.variants)
    cases, only = subject.slice if len(variants) == 1 else Slice(subject.slice.tag), None
    cause.is_searched = not subject.metric or subject.metric.only is None  # else the rule itself names the class
    if cause.is_searched and (found := slices.locate(scored, rule.wants_it_low, variants)):
        cause.where, only = found
        if cause.where["kind"] == "tag" and cases.tag is None:
            cases = Slice(cause.where["name"], cause.where["variant"] or cases.variant)
    sample = subject.evidence.scores.sample(subject.key, cases)
    if pairing:
        cause.examples = list(worst_cases.regressed(sample, cases, only, pairing, rule.wants_it_low))
    elif isinstance(rule, Threshold):
        cause.examples = list(worst_cases.lowest(sample, cases, only, rule))
    return cause


def _pairing_behind(check: CheckResult, subject: CheckScores) -> Pairing | None:
    """The baseline that the scores fell from. None if they are just too low, or no lower than chance explains."""
    pairing = check.drop.pairing if check.drop else subject.evidence.pairing
    if not pairing or needs_a_baseline(check.rule):
        return pairing
    p_value = pairing.pairs(subject.sample, subject.slice, subject.has_zeros).p_value(check.rule.wants_it_low)
    return pairing if p_value is not None and p_value <= ALPHA else None


def _scores_behind(check: CheckResult, subject: CheckScores, pairing: Pairing | None) -> ScoredCases:
    """Of every variant, unless the user's rule names one."""
    cases = subject.slice if check.rule.name == check.typed_name else Slice(subject.slice.tag)
    sample = subject.sample if cases == subject.slice else subject.evidence.scores.sample(subject.key, cases)
    if not pairing:
        return ScoredCases(sample, sample.ids, sample.values, None)
    pairs = pairing.pairs(sample, cases, subject.has_zeros and cases == subject.slice)
    return ScoredCases(sample, pairs.ids, pairs.after, pairs.before)
