"""This package explains a verdict, and never changes one.

This module sorts all that makes a run red into causes, so that each is said once. `slices` finds where a loss is,
`worst_cases` picks the cases that show it, and `sent` finds what was sent to the models differently.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from potato_xdist.config.gate import Direction, Threshold, needs_a_baseline
from potato_xdist.model.summary import LossSlice
from potato_xdist.model.table import Slice
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks import pass_rate
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.check_scores import CheckScores
from potato_xdist.scoring.explain import slices, worst_cases
from potato_xdist.scoring.explain.slices import ScoredCases
from potato_xdist.scoring.explain.worst_cases import ExampleCase
from potato_xdist.scoring.maths.statistics import ALPHA
from potato_xdist.scoring.problems import Kind, Problem, distinct

# A check says these of cases without a score. Where those cases raised an error, that error says it all.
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
# These take the place of the advice to accept the run.
_FIRST_STEPS = {Kind.RERUN_FIRST, Kind.MEND_FIRST}
# Errors can cause all of these. A key or a variant is missing as a whole if every one of its cases raised.
_CONSEQUENCES = _OF_MISSING_SCORES | {Kind.UNKNOWN_KEY, Kind.UNSCORED_VARIANT}

# By the `id()` of each failed check, this has those of its problems that no other cause has taken over.
_ProblemsByCheck = dict[int, list[Problem]]


@dataclass
class Cause:
    """A `Cause` is one reason why a run is red: some checks that failed alike, or one thing wrong with the run."""

    checks: list[CheckResult] = field(default_factory=list)
    finding: Problem | None = None  # the headline, if it doesn't come from a check
    problems: list[Problem] = field(default_factory=list)  # details and advice
    is_searched: bool = False  # whether we looked for a slice that holds the loss
    where: LossSlice | None = None  # the slice that was found
    examples: list[ExampleCase] = field(default_factory=list)


def causes_of_scores(results: Sequence[CheckResult]) -> list[Cause]:
    """Return a cause for each key whose scores miss a check.

    Keys that lose in the same slice share one. So `correct` and `polite` do, if both lose in the tag `refund`.
    """
    by_key: dict[str | None, list[CheckResult]] = defaultdict(list)
    for check in results:
        if check.has_missed_by_value:
            by_key[check.scores.key if check.scores else None].append(check)
    causes: dict[object, Cause] = {}
    for key, checks in by_key.items():
        cause = _cause_of_one_key(checks)
        where = cause.where
        slice_or_key = (where["kind"], where["name"], where["variant"]) if where else key
        if slice_or_key in causes:
            causes[slice_or_key].checks += cause.checks
            causes[slice_or_key].examples += cause.examples
        else:
            causes[slice_or_key] = cause
    return list(causes.values())


def all_causes(
    by_score: list[Cause], checks: Sequence[CheckResult], failed: Sequence[CheckResult], findings: Sequence[Problem]
) -> list[Cause]:
    """Return all the causes of a red run: first its scores, then its `findings`, then why checks are not judged.

    `by_score` is what `causes_of_scores` returned. `failed` are those of the `checks` that make the run red, and
    `findings` are what else is wrong with it.

    Say 3 cases raised an error, so the checks on `correct` and `polite` lack their scores and are not judged. That is
    one cause and not three: the errors, with a line that says what they did to the two checks.
    """
    problems_of = {id(check): list(check.problems) for check in failed}

    of_findings = []
    for finding in findings:
        cause = Cause(finding=finding)
        if finding.kind is Kind.FAILED_CASES:
            cause.problems = _take_consequences(set(finding.cases), failed, problems_of)
            cause.problems += pass_rate.new_failures(finding.cases, checks)
        of_findings.append(cause)

    missed = []
    for cause in by_score:
        failed_checks = [check for check in cause.checks if id(check) in problems_of]
        if failed_checks:
            missed.append(replace(cause, checks=failed_checks))

    # Checks that are not judged share a cause if their first problems are of one kind.
    not_judged: dict[Kind, Cause] = {}
    for check in failed:
        if check.has_missed_by_value:
            continue
        if remaining := problems_of[id(check)]:
            not_judged.setdefault(remaining[0].kind, Cause()).checks.append(check)
        elif not check.problems:  # If it had problems, the cause of the failed cases has taken them all.
            missed.append(Cause([check]))

    for cause in (*missed, *not_judged.values()):
        problems = [problem for check in cause.checks for problem in problems_of[id(check)]]
        cause.problems = _with_missing_scores_once(problems)
    return [*missed, *of_findings, *not_judged.values()]


def _take_consequences(faulty: set[str], failed: Sequence[CheckResult], problems_of: _ProblemsByCheck) -> list[Problem]:
    """Remove from `problems_of` what only follows from these faulty cases, and return it, to be said once.

    A check gives up its problems about missing scores only if all the cases that lack one are faulty.
    """
    taken: list[Problem] = []
    not_judged = 0
    for check in failed:
        unscored = [problem for problem in check.problems if problem.kind is Kind.UNSCORED]
        if unscored and faulty.issuperset(unscored[0].cases):
            taken += (problem for problem in check.problems if problem.kind in _OF_MISSING_SCORES)
            problems_of[id(check)] = [problem for problem in check.problems if problem.kind not in _CONSEQUENCES]
            if not check.has_missed_by_value:
                not_judged += 1
    if not taken:
        return []
    for problems in problems_of.values():
        problems[:] = [problem for problem in problems if problem.kind not in _FIRST_STEPS]
    all_unscored, *advice = _with_missing_scores_once(taken)
    # A case that raised an error wasn't left unscored on purpose, so SCORE_THEM doesn't fit.
    unfitting = {Kind.UNSCORED, Kind.SCORE_THEM, *_FIRST_STEPS}
    return [
        all_unscored._replace(kind=Kind.UNSCORED_BY_FAULTS, number=not_judged),
        *(problem for problem in advice if problem.kind not in unfitting),
    ]


def _with_missing_scores_once(problems: list[Problem]) -> list[Problem]:
    """Replace each problem about unscored cases with the same one, which has the keys and the cases of them all."""
    unscored = [problem for problem in problems if problem.kind is Kind.UNSCORED]
    if not unscored:
        return problems
    keys = tuple(dict.fromkeys(problem.key for problem in unscored))
    cases = distinct(case for problem in unscored for case in problem.cases)
    merged = Problem(Kind.UNSCORED, cases=cases, names=keys)
    return [merged if problem.kind is Kind.UNSCORED else problem for problem in problems]


def _cause_of_one_key(checks: list[CheckResult]) -> Cause:
    """Return the cause of these missed checks on one key, with the slice that holds the loss and some of its cases."""
    cause = Cause(checks)
    # One check is explained for all of them. If any compares with a baseline, it is that one.
    lead = min(checks, key=lambda check: (not check.drop, not needs_a_baseline(check.rule)))
    check_scores, rule = lead.scores, lead.rule
    # No case is to blame for a pass rate, or for a statistic such as a count.
    if not check_scores or not (isinstance(rule, Direction) or rule.rises_with_scores):
        return cause
    pairing = _pairing_behind(lead, check_scores)
    scored = _scores_behind(lead, check_scores, pairing)

    variants = {check.scores.slice.variant for check in checks if check.scores}  # those that missed
    if None in variants:
        variants.update(check_scores.evidence.variants)
    cases = check_scores.slice if len(variants) == 1 else Slice(check_scores.slice.tag)

    # A rule such as recall(intent:refund) names its class itself, so there is nothing to search for.
    cause.is_searched = not check_scores.metric or check_scores.metric.only is None
    ids_in_slice = None
    if cause.is_searched and (found := slices.locate(scored, rule.wants_it_low, variants)):
        cause.where, ids_in_slice = found
        if cause.where["kind"] == "tag" and cases.tag is None:
            cases = Slice(cause.where["name"], cause.where["variant"] or cases.variant)

    sample = check_scores.evidence.scores.sample(check_scores.key, cases)
    if pairing:
        cause.examples = list(worst_cases.regressed(sample, cases, ids_in_slice, pairing, rule.wants_it_low))
    elif isinstance(rule, Threshold):
        cause.examples = list(worst_cases.furthest_from_the_limit(sample, cases, ids_in_slice, rule))
    return cause


def _pairing_behind(check: CheckResult, check_scores: CheckScores) -> Pairing | None:
    """Return the pairing with the baseline that the scores fell from.

    For a plain threshold, return None unless they fell by more than chance explains. They are then just too low.
    """
    pairing = check.drop.pairing if check.drop else check_scores.evidence.pairing
    if not pairing or needs_a_baseline(check.rule):
        return pairing
    pairs = pairing.pairs(check_scores.sample, check_scores.slice, check_scores.has_zeros)
    p_value = pairs.p_value(check.rule.wants_it_low)
    return pairing if p_value is not None and p_value <= ALPHA else None


def _scores_behind(check: CheckResult, check_scores: CheckScores, pairing: Pairing | None) -> ScoredCases:
    """Return the scores in which to look for the loss. They are of every variant, unless the user's rule names one."""
    is_as_typed = check.rule.name == check.typed_name
    cases = check_scores.slice if is_as_typed else Slice(check_scores.slice.tag)
    is_same_slice = cases == check_scores.slice
    sample = check_scores.sample if is_same_slice else check_scores.evidence.scores.sample(check_scores.key, cases)
    if not pairing:
        return ScoredCases(sample, sample.ids, after=sample.values, before=None)
    pairs = pairing.pairs(sample, cases, zeros=check_scores.has_zeros and is_same_slice)
    return ScoredCases(sample, pairs.ids, after=pairs.after, before=pairs.before)
