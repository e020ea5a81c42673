"""Applies a gate to a run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import FAULTY
from potato_xdist.model.summary import is_red
from potato_xdist.model.table import RunData
from potato_xdist.scoring import explain
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks import checks_of, pass_rate
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.early_stop import settle
from potato_xdist.scoring.checks.usage import MOST_REASONS
from potato_xdist.scoring.directions import contradictions, keys_wanted_low
from potato_xdist.scoring.evidence import Evidence, add_passed
from potato_xdist.scoring.figures import describe
from potato_xdist.scoring.problems import Kind, Problem, distinct, reported
from potato_xdist.scoring.scores import passed
from potato_xdist.scoring.verdict import Judgement

# "run" and "recorded run" judge everything. A "part" leaves the gate to `merge`. "checks" ignores failed tests.
Scope = Literal["run", "recorded run", "part", "checks"]

_PERCENTAGES = ("2%", "5%", "10%")  # that we may advise. A run that lost more had an outage, and should be resumed.


def judge(
    run: RunData, gate: Gate, pairing: Pairing | None = None, scope: Scope = "run", earlier_gates: Sequence[Gate] = ()
) -> Judgement:
    """`earlier_gates`, by which a record was first judged, only tell which way is better."""
    evidence = Evidence(run, gate, pairing, earlier_gates)
    judgement = _judge(evidence, scope)
    if judgement.verdict == "failed":
        judgement.percentage_that_passes = _percentage_that_passes(evidence, judgement, scope)
    return judgement


def _percentage_that_passes(evidence: Evidence, judgement: Judgement, scope: Scope) -> str | None:
    """Return a --potato-unscored that makes the run green. It is tried, as the run may be red for more than that."""
    run, gate, pairing = evidence.run, evidence.gate, evidence.pairing
    lacks_scores = any(problem.kind is Kind.UNSCORED for check in judgement.checks for problem in check.problems)
    if not lacks_scores or gate.allowed_loss is not None:
        return None
    try:
        for percentage in _PERCENTAGES:
            other = Evidence(run, replace(gate, unscored=percentage), pairing, evidence.earlier_gates)
            if other.losses.covered == other.losses.lost - other.losses.failed:
                return None if is_red(_judge(other, scope).verdict) else percentage
        return None
    finally:  # the run's key `passed` was worked out anew for each percentage
        add_passed(run, gate)


def _judge(evidence: Evidence, scope: Scope) -> Judgement:
    run, gate, pairing, findings = evidence.run, evidence.gate, evidence.pairing, evidence.run.findings
    # Without a case, each check would only say the same again.
    checks = _results_of_checks(evidence) if scope != "part" and run.table.ids else []
    notes = reported(findings.notes)
    notes += dict.fromkeys(note for check in checks if check.subject for note in check.subject.notes)
    of_scores = explain.of_scores(checks)
    judgement = Judgement(
        checks=checks,
        is_enforced=not gate.no_gate,
        gaps=reported([*findings.collection_errors, *findings.gaps]),
        problems=[] if scope == "checks" else [*reported(findings.faults), *_failed_cases(evidence, checks, scope)],
        notes=notes,
        figures=describe(evidence, checks, [case for cause in of_scores for case in cause.examples], notes),
        of_scores=of_scores,
        is_repeated=evidence.scores.is_repeated,
        baseline_notes=pairing.notes if pairing else [],
    )
    if judgement.is_enforced:
        judgement.gaps += _unsettled(checks)
    if scope != "part" and gate.allowed_loss is not None:
        judgement.notes += _notes_on_losses(evidence)
    for problem, is_fatal in _other_findings(evidence, judgement, scope):
        (judgement.problems if is_fatal else judgement.notes).append(problem)
    return judgement


def _results_of_checks(evidence: Evidence) -> list[CheckResult]:
    checks, sampling = checks_of(evidence.gate, evidence), evidence.run.findings.sampling
    if not sampling:
        return [check.result() for check in checks]
    standings = settle(checks, evidence.table, sampling)
    return [check.result(standing) for check, standing in zip(checks, standings, strict=True)]


def _unsettled(checks: Sequence[CheckResult]) -> list[Problem]:
    """A sample gives no verdict if it leaves some checks open and fails none."""
    names = tuple(check.rule.name for check in checks if check.is_open)
    if names and all(check.passed or check.is_open for check in checks):
        return [Problem(Kind.UNSETTLED, names=names)]
    return []


def _failed_cases(evidence: Evidence, checks: Sequence[CheckResult], scope: Scope) -> Iterator[Problem]:
    table, gate = evidence.table, evidence.gate
    rows = {row for row in table.stopped if table.outcomes[row] in FAULTY}
    if gate.allowed_loss is not None and scope == "part":  # only `merge` knows the share
        rows = {row for row in rows if table.outcomes[row] == "failed"}
    elif gate.allowed_loss is not None:
        rows -= evidence.losses.covered_rows
    failed = set() if gate.min_pass_rate else {table.ids[row] for row in rows}
    if failed:
        # The rules that excuse a failure are judged later: by `merge`, or by the runs that use the new baseline.
        is_judged_later = scope == "part" or gate.makes_a_baseline
        failed -= pass_rate.cases_left_to_merge(evidence) if is_judged_later else pass_rate.judged_cases(checks)
    if cases := distinct(failed):
        yield Problem(Kind.FAILED_CASES, cases=cases, number=len(cases))
    is_relied_on = scope == "recorded run" or (scope == "run" and gate.has_checks)
    if is_relied_on and not gate.no_gate and set(evidence.scores.case_outcomes) == {"skipped"}:
        yield Problem(Kind.ALL_SKIPPED, skip_reasons=evidence.skip_reasons(table.ids))


def _notes_on_losses(evidence: Evidence) -> Iterator[Problem]:
    losses, setting = evidence.losses, evidence.gate.unscored
    if losses.covered:
        cases = distinct(trial.id for trial in losses.covered)
        yield Problem(Kind.COVERED_LOSSES, cases=cases, number=len(losses.covered), name=setting)
    for subject, variant, lost, trials in sorted(set(losses.overruns), key=str):
        overrun = Problem(Kind.TOO_MANY_LOSSES, number=lost, limit=trials, name=setting)
        if subject:
            yield overrun._replace(kind=Kind.TOO_MANY_LOSSES_FOR_A_CHECK, names=(str(subject),))
        else:
            yield overrun._replace(names=(variant,) if variant else ())


def _other_findings(evidence: Evidence, judgement: Judgement, scope: Scope) -> Iterator[tuple[Problem, bool]]:
    """Each with whether it fails the run, or is only a note."""
    gate, pairing, spending = evidence.gate, evidence.pairing, evidence.spending
    for problem, is_relied_on in contradictions(evidence, [check.rule for check in judgement.checks]):
        yield problem, is_relied_on and judgement.is_enforced

    said = [check.why_not_judged for check in judgement.checks]
    for problem in passed.of_every_key(evidence.run):
        if problem not in said:
            yield problem, False
    for failed in [each for each in judgement.problems if each.kind is Kind.FAILED_CASES]:
        for note in pass_rate.notes_on(failed.cases, evidence):
            yield note, False

    outcomes = judgement.figures["outcomes"]
    for why in spending.why_unknown[:MOST_REASONS]:
        yield Problem(Kind.WHY_USAGE_IS_UNKNOWN, name=why), False
    if spending.reused.calls and "errored" in outcomes:
        yield Problem(Kind.REFRESH), False
    if spending.is_replayed and spending.reused.calls:
        for key in keys_wanted_low(gate, evidence.table):
            yield Problem(Kind.INSTANT_REPLAYS, key), False
    if spending.is_watched and spending.is_empty and outcomes.keys() & {"passed", "failed"} and scope != "part":
        needs_the_calls = spending.has_dollar_budget and scope != "checks"
        yield Problem(Kind.BUDGET_UNENFORCEABLE if needs_the_calls else Kind.NO_CALL_SEEN), needs_the_calls

    if scope != "part" and not evidence.table.ids and gate.has_checks and judgement.is_enforced:
        if not evidence.run.findings.collection_errors:
            yield Problem(Kind.NO_CASES), True
    elif pairing and not pairing.shares_cases:
        yield Problem(Kind.NO_SHARED_CASES, baseline=pairing.baseline.name), judgement.is_enforced and scope != "checks"
