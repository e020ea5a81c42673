"""This module applies a gate to a run. It changes neither the run, nor its baseline, nor the gate."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import FAULTY
from potato_xdist.model.summary import Figures, is_red
from potato_xdist.model.table import RunData
from potato_xdist.scoring import explain
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks import checks_of, pass_rate
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.early_stop import settle
from potato_xdist.scoring.checks.usage import MOST_REASONS
from potato_xdist.scoring.directions import contradictions, keys_wanted_low
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.figures import describe
from potato_xdist.scoring.problems import Kind, Problem, distinct, reported
from potato_xdist.scoring.scores.passed import ambiguities
from potato_xdist.scoring.verdict import Judgement

# A scope says how much is judged:
# - "run" judges the checks and the failed tests.
# - "recorded run" does too, and fails if every case is skipped even when there is no check.
# - "part" leaves the checks to `merge`.
# - "checks" ignores failed tests, as `compare` does.
Scope = Literal["run", "recorded run", "part", "checks"]

# We may advise these for --potato-unscored. A run that lost more had an outage, and should be resumed.
_PERCENTAGES = ("2%", "5%", "10%")

# This is a problem, with True if it fails the run and False if it is only a note.
_Finding = tuple[Problem, bool]


def judge(
    run: RunData, gate: Gate, pairing: Pairing | None = None, scope: Scope = "run", earlier_gates: Sequence[Gate] = ()
) -> Judgement:
    """Judge a run, beside its baseline if there is a `pairing`.

    `earlier_gates` are those by which a record was first judged. They only tell which way is better.
    """
    judgement = _judge(Evidence(run, gate, pairing, earlier_gates), scope)
    if judgement.verdict == "failed" and _lacks_scores(judgement) and gate.allowed_loss is None:
        judgement.percentage_that_passes = _percentage_that_passes(run, gate, pairing, scope, earlier_gates)
    return judgement


def _lacks_scores(judgement: Judgement) -> bool:
    return any(problem.kind is Kind.UNSCORED for check in judgement.checks for problem in check.problems)


def _percentage_that_passes(
    run: RunData, gate: Gate, pairing: Pairing | None, scope: Scope, earlier_gates: Sequence[Gate]
) -> str | None:
    """Return the smallest --potato-unscored that covers the run's losses, if the run would be green with it.

    If 4 of 100 cases timed out, 2% is too little and 5% covers them. The run is then judged again with 5%, as it may
    be red for more than its losses.
    """
    for percentage in _PERCENTAGES:
        evidence = Evidence(run, replace(gate, unscored=percentage), pairing, earlier_gates)
        losses = evidence.losses
        if losses.covered == losses.lost - losses.failed:
            return None if is_red(_judge(evidence, scope).verdict) else percentage
    return None


def _judge(evidence: Evidence, scope: Scope) -> Judgement:
    gate, facts = evidence.gate, evidence.run.facts
    is_enforced = not gate.no_gate
    # Without a case, each check would only say the same again.
    checks = _results_of_checks(evidence) if scope != "part" and evidence.table.ids else []

    gaps = reported([*facts.collection_errors, *facts.gaps])
    if is_enforced:
        gaps += _unsettled(checks)

    problems = []
    if scope != "checks":
        problems += reported(facts.faults)
        problems += _failed_cases(evidence, checks, scope)
        problems += _all_skipped(evidence, scope)

    notes = reported(facts.notes)
    notes += dict.fromkeys(note for check in checks if check.scores for note in check.scores.notes)
    causes = explain.causes_of_scores(checks)
    examples = [case for cause in causes for case in cause.examples]
    figures = describe(evidence, checks, examples, notes)  # This adds notes of its own.
    if scope != "part" and gate.allowed_loss is not None:
        notes += _notes_on_losses(evidence)

    findings = [
        *_findings_on_keys(evidence, checks),
        *_findings_on_failures(evidence, problems),
        *_findings_on_calls(evidence, figures, scope),
        *_findings_on_absent_cases(evidence, scope),
    ]
    problems += [problem for problem, fails_the_run in findings if fails_the_run]
    notes += [problem for problem, fails_the_run in findings if not fails_the_run]

    return Judgement(
        run=evidence.run,
        pairing=evidence.pairing,
        checks=checks,
        is_enforced=is_enforced,
        gaps=gaps,
        problems=problems,
        notes=notes,
        figures=figures,
        is_repeated=evidence.scores.is_repeated,
        causes_in_scores=causes,
        baseline_notes=evidence.pairing.notes if evidence.pairing else [],
    )


def _results_of_checks(evidence: Evidence) -> list[CheckResult]:
    checks = checks_of(evidence.gate, evidence)
    sampling = evidence.run.facts.sampling
    if not sampling:
        return [check.result() for check in checks]
    settlements = settle(checks, evidence.table, sampling)
    return [check.result(settlement) for check, settlement in zip(checks, settlements, strict=True)]


def _unsettled(checks: Sequence[CheckResult]) -> list[Problem]:
    """Return a gap if the run stopped early, and its sample fails no check but leaves some open."""
    names = tuple(check.rule.name for check in checks if check.is_open)
    if names and all(check.passed or check.is_open for check in checks):
        return [Problem(Kind.UNSETTLED, names=names)]
    return []


def _failed_cases(evidence: Evidence, checks: Sequence[CheckResult], scope: Scope) -> list[Problem]:
    """Return a problem that names the cases which failed, errored or crashed, and which nothing excuses.

    A pass rate excuses them all. A percentage excuses the errors that it covers. A check on `passed` excuses the cases
    that it judges: with `passed[easy]=0.8`, a failed case that is tagged `easy` is excused, and any other is not.
    """
    table, gate = evidence.table, evidence.gate
    if gate.min_pass_rate:
        return []
    rows = {row for row in table.stopped if table.outcomes[row] in FAULTY}
    if gate.allowed_loss is not None and scope == "part":  # Only `merge` knows the share of errors.
        rows = {row for row in rows if table.outcomes[row] == "failed"}
    elif gate.allowed_loss is not None:
        rows -= evidence.losses.covered_rows
    if not rows:
        return []

    # The checks may be judged later: by `merge`, or by the runs that use the new baseline.
    is_judged_later = scope == "part" or gate.makes_a_baseline
    excused = pass_rate.cases_judged_later(evidence) if is_judged_later else pass_rate.judged_cases(checks)
    cases = distinct({table.ids[row] for row in rows} - excused)
    return [Problem(Kind.FAILED_CASES, cases=cases, number=len(cases))] if cases else []


def _all_skipped(evidence: Evidence, scope: Scope) -> list[Problem]:
    """Return a problem if every case of a gated or recorded run was skipped."""
    gate = evidence.gate
    is_relied_on = scope == "recorded run" or (scope == "run" and gate.has_checks)
    if is_relied_on and not gate.no_gate and set(evidence.scores.case_outcomes) == {"skipped"}:
        return [Problem(Kind.ALL_SKIPPED, skip_reasons=evidence.skip_reasons(evidence.table.ids))]
    return []


def _notes_on_losses(evidence: Evidence) -> Iterator[Problem]:
    """Yield what a percentage in --potato-unscored has covered, and each of its limits that was broken."""
    losses, percentage = evidence.losses, evidence.gate.unscored
    if losses.covered:
        cases = distinct(trial.id for trial in losses.covered)
        yield Problem(Kind.COVERED_LOSSES, cases=cases, number=len(losses.covered), name=percentage)
    for selector, variant, lost, trials in sorted(set(losses.overruns), key=str):
        note = Problem(Kind.TOO_MANY_LOSSES, number=lost, limit=trials, name=percentage)
        if selector:
            yield note._replace(kind=Kind.TOO_MANY_LOSSES_FOR_A_CHECK, names=(str(selector),))
        else:
            yield note._replace(names=(variant,) if variant else ())


def _findings_on_keys(evidence: Evidence, checks: Sequence[CheckResult]) -> Iterator[_Finding]:
    """Yield the keys whose direction or meaning is unclear."""
    for problem, is_relied_on in contradictions(evidence, [check.rule for check in checks]):
        yield problem, is_relied_on and not evidence.gate.no_gate
    said_by_checks = [check.why_not_judged for check in checks]
    for problem in ambiguities(evidence.run):
        if problem not in said_by_checks:
            yield problem, False


def _findings_on_failures(evidence: Evidence, problems: Sequence[Problem]) -> Iterator[_Finding]:
    """Yield why a check on `passed` has not excused the failed cases that `problems` name."""
    for problem in problems:
        if problem.kind is Kind.FAILED_CASES:
            for note in pass_rate.why_not_excused(problem.cases, evidence):
                yield note, False


def _findings_on_calls(evidence: Evidence, figures: Figures, scope: Scope) -> Iterator[_Finding]:
    """Yield what a reader must know about the model calls: unknown usage, replays, or that no call was seen."""
    spending, outcomes = evidence.spending, figures["outcomes"]
    for reason in spending.why_unknown[:MOST_REASONS]:
        yield Problem(Kind.WHY_USAGE_IS_UNKNOWN, name=reason), False
    if spending.reused.calls and "errored" in outcomes:
        yield Problem(Kind.REFRESH), False
    if spending.is_replayed and spending.reused.calls:
        for key in keys_wanted_low(evidence.gate, evidence.table):
            yield Problem(Kind.INSTANT_REPLAYS, key), False

    has_ended_cases = "passed" in outcomes or "failed" in outcomes
    if spending.is_watched and spending.is_empty and has_ended_cases and scope != "part":
        if spending.has_dollar_budget and scope != "checks":
            yield Problem(Kind.BUDGET_UNENFORCEABLE), True
        else:
            yield Problem(Kind.NO_CALL_SEEN), False


def _findings_on_absent_cases(evidence: Evidence, scope: Scope) -> Iterator[_Finding]:
    """Yield a finding if a gated run has no case at all, or if a run has none that its baseline has."""
    gate, pairing = evidence.gate, evidence.pairing
    is_enforced = not gate.no_gate
    if scope != "part" and not evidence.table.ids and gate.has_checks and is_enforced:
        if not evidence.run.facts.collection_errors:  # Those would say why already.
            yield Problem(Kind.NO_CASES), True
    elif pairing and not pairing.shares_cases:
        yield Problem(Kind.NO_SHARED_CASES, baseline=pairing.baseline.name), is_enforced and scope != "checks"
