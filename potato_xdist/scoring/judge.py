"""Applies a gate to a run, and gathers all that the reports show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from potato_xdist.results import FAULTY
from potato_xdist.scoring import variants, worst_cases
from potato_xdist.scoring.checks import check_pass_rates, check_threshold
from potato_xdist.scoring.comparison import Pairing, no_shared_cases
from potato_xdist.scoring.evidence import NO_CALL_SEEN, Evidence
from potato_xdist.scoring.keys import describe_key, disagreements
from potato_xdist.scoring.predictions import describe_predictions
from potato_xdist.scoring.regression import Judged, check_regressions
from potato_xdist.scoring.samples import Scores
from potato_xdist.scoring.summary import CallTotals, Check, Comparison, ModelCalls, Summary
from potato_xdist.scoring.verdict import decide
from potato_xdist.scoring.worst_cases import Candidate
from potato_xdist.settings import Gate
from potato_xdist.table import RunData
from potato_xdist.text import counted, listing
from potato_xdist.thresholds import USAGE_KEYS, Direction, Threshold, parse_direction, parse_threshold
from potato_xdist.usage import Tally

_SHOWN_OUTCOMES = ("passed", "failed", "errored", "crashed", "skipped", "xfailed", "not run")

# "run" and "recorded run" judge everything. A "part" leaves the gate to `merge`. "checks" ignores failed tests.
Scope = Literal["run", "recorded run", "part", "checks"]


def judge(run: RunData, gate: Gate, pairing: Pairing | None = None, scope: Scope = "run") -> Summary:
    evidence, findings = Evidence(run, gate.unscored, pairing), run.findings
    scores = evidence.scores
    applied = Gate() if scope == "part" else gate
    # Each check, with the rule that it is one variant of.
    thresholds = [
        (each, rule)
        for rule in map(parse_threshold, applied.threshold)
        for each in variants.thresholds_for_each(rule, evidence)
    ]
    directions = {
        each: rule
        for rule in map(parse_direction, applied.no_regression)
        for each in variants.directions_for_each(rule, evidence)
    }
    limits = [each for each, _ in thresholds]
    lower_is_better = _keys_where_lower_is_better(scores, limits, [*directions])

    bounds = [check_threshold(each, evidence) for each in limits]
    rules = check_regressions([*directions], evidence)
    checks = [*bounds, *(rule.check for rule in rules)]
    typed = [*(rule.name for _, rule in thresholds), *(rule.name for rule in directions.values())]
    for check, name in zip(checks, typed, strict=True):
        check["rule"] = name
    candidates = [*_regressed(scores, [*directions], rules), *_beyond_bounds(evidence, limits, bounds)]
    candidates += worst_cases.failed(scores)
    for check in checks:
        if check["key"] and not check["passed"]:
            candidates += worst_cases.unscored(evidence.missing(check["key"]), check["key"])
    if applied.min_pass_rate:
        checks += check_pass_rates(applied.min_pass_rate, evidence)

    comparison = _compare(scores, pairing, rules, lower_is_better) if pairing else None
    if pairing and comparison and not candidates:
        for change in comparison["keys"]:
            is_lower = scores.resolve(change["key"]).key in lower_is_better
            candidates += worst_cases.regressed(scores, pairing, change["key"], is_lower)

    predictions = [*describe_predictions(evidence)]
    outcomes = Counter(scores.case_outcomes)
    problems = [] if scope == "checks" else [*findings.faults, *_case_problems(scores, outcomes, gate, scope)]
    notes = [*findings.notes, *dict.fromkeys(evidence.notes), *disagreements(scores)]
    spending = findings.spending
    notes += (f"some usage is unknown, as {why}" for why in spending.why_unknown[:5])
    if spending.is_watched and spending.is_empty and outcomes["passed"] + outcomes["failed"] and scope != "part":
        is_problem = spending.has_dollar_budget and scope != "checks"
        (problems if is_problem else notes).append("the budget can't be kept, as " * is_problem + NO_CALL_SEEN)
    if pairing and not pairing.shares_cases:
        (notes if gate.no_gate or scope == "checks" else problems).append(no_shared_cases(pairing.baseline.name))
    chosen, rerun = worst_cases.describe(candidates, run)
    summary = Summary(
        verdict="incomplete",
        cases=len(scores.case_outcomes),
        outcomes={outcome: outcomes[outcome] for outcome in _SHOWN_OUTCOMES if outcomes[outcome]},
        retries=findings.retries,
        model_calls=None
        if spending.is_empty
        else ModelCalls(made=_totals(spending.made), reused=_totals(spending.reused)),
        keys=[describe_key(evidence, key, key in lower_is_better) for key in sorted(scores.table.scores)],
        variants=variants.side_by_side(evidence, lower_is_better),
        predictions=predictions,
        checks=checks,
        enforced=not gate.no_gate,
        gaps=[*findings.collection_errors, *findings.gaps],
        problems=problems,
        notes=notes,
        comparison=comparison,
        culprits=chosen,
        rerun=rerun,
    )
    summary["verdict"] = decide(summary)
    return summary


def tests_lacking_scores(run: RunData, gate: Gate) -> set[str]:
    """The tests that the gate misses a score from."""
    evidence = Evidence(run, gate.unscored, None)
    return {test for rule in gate.rules for test in evidence.missing(*evidence.scores.resolve(rule.subject)[:2]).tests}


def _totals(tally: Tally) -> CallTotals:
    return CallTotals(calls=tally.calls, tokens=tally.tokens, cost=tally.cost, unpriced=tally.unpriced)


def _keys_where_lower_is_better(
    scores: Scores, thresholds: Sequence[Threshold], directions: Sequence[Direction]
) -> set[str]:
    """A no-regression rule says so, or else bounds from above alone do."""
    keys = {scores.resolve(each.subject).key for each in thresholds if each.is_upper and each.statistic != "count"}
    keys -= {scores.resolve(each.subject).key for each in thresholds if not each.is_upper}
    keys -= {scores.resolve(each.subject).key for each in directions}
    keys.update(USAGE_KEYS)
    return keys | {scores.resolve(each.subject).key for each in directions if each.lower_is_better}


def _regressed(scores: Scores, directions: Sequence[Direction], rules: Sequence[Judged]) -> Iterator[Candidate]:
    for direction, rule in zip(directions, rules, strict=True):
        if rule.dropped_from:
            yield from worst_cases.regressed(scores, rule.dropped_from, *direction)


def _beyond_bounds(evidence: Evidence, thresholds: Sequence[Threshold], checks: Sequence[Check]) -> Iterator[Candidate]:
    for each, check in zip(thresholds, checks, strict=True):
        if check["passed"] or each.statistic == "count":
            continue
        if each.statistic != "delta":
            limit = None if each.statistic == "sum" else float(each.limit)
            yield from worst_cases.lowest(evidence.scores, each.subject, each.is_upper, limit, each.counts_every_trial)
        elif evidence.pairing:
            yield from worst_cases.regressed(evidence.scores, evidence.pairing, each.subject, each.is_upper)


def _compare(scores: Scores, pairing: Pairing, rules: Sequence[Judged], lower_is_better: set[str]) -> Comparison:
    changes = {rule.change["key"]: rule.change for rule in rules if rule.change}
    for key in (scores.table.scores.keys() | pairing.scores.table.scores.keys()) - changes.keys():
        changes[key] = pairing.pairs(scores.sample(key)).describe(key, key in lower_is_better)
        changes[key]["caution"] = None  # nothing rests on this key's test
    return Comparison(
        baseline=pairing.baseline.name,
        keys=[changes[subject] for subject in sorted(changes)],
        shifted=len(pairing.changed_inputs),
        notes=pairing.notes,
    )


def _case_problems(scores: Scores, outcomes: Counter[str], gate: Gate, scope: Scope) -> Iterator[str]:
    table = scores.table
    failed = sorted({table.ids[row] for row in table.stopped if table.outcomes[row] in FAULTY})
    if failed and not gate.min_pass_rate:
        yield f"{counted(len(failed), 'eval case')} did not pass: {listing(failed)}"
    is_relied_on = scope == "recorded run" or (scope == "run" and gate.has_checks)
    if outcomes.keys() == {"skipped"} and is_relied_on and not gate.no_gate:
        yield "every eval case was skipped, so nothing was evaluated. Run pytest with -rs to see why."
