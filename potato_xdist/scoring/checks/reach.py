"""Finds a no-regression rule that could never fail, as it has too few cases and trials.

It counts those that were planned, and looks at no score. So it can speak before any test runs, and an error that
--potato-unscored covers doesn't turn the rule red on one day and green on the next.
"""

from collections import Counter

from potato_xdist.model.results import owner_of
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.baseline.sensitivity import Layout, TrialCounts, counts_by_group
from potato_xdist.scoring.checks.subject import Subject
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.problems import Kind, Problem


def why_it_cannot_fail(rule_name: str, subject: Subject, tests: int) -> list[Problem]:
    """Return the problem and its remedy, or nothing if the rule can fail against its baseline or the accepted run.

    `tests` is how many tests share the chance of a false alarm.
    """
    evidence, needed = subject.evidence, statistics.fewest_pairs(tests)
    if any(subject.paired_with(pairing).independent >= needed for pairing in evidence.pairings):
        return []
    layouts = [_planned_layout(subject, pairing) for pairing in evidence.pairings]
    if any(layout.can_fail(tests) for layout in layouts):
        return []

    size = len(layouts[0].counts)
    unit = "case" if size == len(_planned_pairs(subject, evidence.pairings[0])) else "group"
    finding = Problem(Kind.CANNOT_FAIL, name=rule_name, number=size, unit=unit)
    if repeats := [layout.repeats_to_fail(tests) for layout in layouts if layout.counts and layout.can_trials_decide]:
        remedy = Problem(Kind.ADD_TRIALS, limit=min(repeats))
    else:
        remedy = Problem(_what_else_helps(subject), subject.key, unit=unit, limit=needed)
    problems = [finding, remedy]
    if repeats and subject.paired_with(evidence.pairings[0]).width is None:  # no test has run, so nobody knows yet
        problems.append(Problem(Kind.TRIALS_NEED_A_RANGE, subject.key))
    if evidence.variants and subject.slice.variant == evidence.table.no_variant:
        problems.append(Problem(Kind.NAME_EACH_VARIANT, subject.key, name=evidence.variants[0]))
    return problems


def is_planned_to_pair(subject: Subject) -> bool:
    """Return whether the baseline has half of the cases that are yet to run. If not, that is the thing to say."""
    paired = len(_planned_pairs(subject, subject.evidence.pairings[0]))
    return paired > 0 and 2 * paired >= len(set(subject.missing.not_run))


def _what_else_helps(subject: Subject) -> Kind:
    if subject.metric:
        return Kind.ADD_CASES_FOR_A_METRIC
    if not subject.paired_with(subject.evidence.pairings[0]).are_trials_independent:
        return Kind.ADD_CASES_FOR_SHARED_ANSWERS
    return Kind.ADD_A_RANGE


def _planned_layout(subject: Subject, pairing: Pairing) -> Layout:
    planned, pairs = _planned_pairs(subject, pairing), subject.paired_with(pairing)
    before, after = pairing.scores.sample(subject.key).trials, Counter(subject.evidence.table.ids)
    counts = [TrialCounts(len(before.get(case, [0.0])), after[row_id] or 1) for case, row_id in planned.items()]
    # Until there is a score, nobody knows whether the key has a range.
    may_have_a_range = not subject.sample.rows and not subject.metric
    can_trials_decide = pairs.can_trials_decide or (may_have_a_range and pairs.are_trials_independent)
    return Layout(counts_by_group(counts, subject.evidence.scores.groups_of(list(planned))), can_trials_decide)


def _planned_pairs(subject: Subject, pairing: Pairing) -> dict[str, str]:
    """Return the baseline's cases that the run was to score, each with the id that its trials have in the run.

    That is its own id. But the subcases of a test that hasn't run have only that test's.
    """
    planned = {case: case for case in subject.paired_with(pairing).ids}
    unscored = {*subject.missing.cases, *subject.missing.loops, *subject.missing.not_run}
    for case in pairing.scored_ids(subject.key) if unscored else ():
        if owner := owner_of(case, unscored):
            planned.setdefault(case, owner)
    return planned
