"""Applies a gate to a run, and gathers all that the reports show."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

from potato_xdist.config.gate import Gate
from potato_xdist.config.thresholds import Direction, Threshold
from potato_xdist.model.results import FAULTY
from potato_xdist.model.summary import Better, CallTotals, Check, Comparison, ModelCalls, Sampled, Summary
from potato_xdist.model.table import RunData
from potato_xdist.model.usage import Tally
from potato_xdist.scoring import variants
from potato_xdist.scoring.baseline.comparison import Pairing, no_shared_cases
from potato_xdist.scoring.checks import check_pass_rate, check_threshold
from potato_xdist.scoring.directions import contradictions, directions_of
from potato_xdist.scoring.evidence import NO_CALL_SEEN, Evidence
from potato_xdist.scoring.figures import worst_cases
from potato_xdist.scoring.figures.errors import group_errors
from potato_xdist.scoring.figures.keys import describe_key, disagreements
from potato_xdist.scoring.figures.predictions import describe_predictions
from potato_xdist.scoring.figures.worst_cases import Candidate
from potato_xdist.scoring.regression import Judged, check_regressions
from potato_xdist.scoring.scores.samples import Scores
from potato_xdist.scoring.settling import Standing, settle
from potato_xdist.scoring.verdict import decide
from potato_xdist.util.text import counted, listing

_SHOWN_OUTCOMES = ("passed", "failed", "errored", "crashed", "skipped", "xfailed", "not run")

_NO_CASES = (
    "there is a gate, but no eval case ran. If the ini file's gate isn't meant for these tests, "
    "keep it beside the evals, in evals/pytest.ini. For one run, add --potato-no-gate."
)

# "run" and "recorded run" judge everything. A "part" leaves the gate to `merge`. "checks" ignores failed tests.
Scope = Literal["run", "recorded run", "part", "checks"]


def judge(
    run: RunData, gate: Gate, pairing: Pairing | None = None, scope: Scope = "run", earlier_gates: Sequence[Gate] = ()
) -> Summary:
    evidence, findings = Evidence(run, gate, pairing, earlier_gates), run.findings
    scores = evidence.scores
    # Without a case, each check would only say the same again.
    rules = variants.Rules.of(gate if scope != "part" and run.table.ids else Gate(), evidence)
    directions = directions_of(evidence)
    lower_is_better = {key for key, direction in directions.items() if direction == "lower"}

    bounds = [check_threshold(each, evidence) for each in rules.thresholds]
    drops = check_regressions(rules.directions, evidence)
    checks = [*bounds, *(each.check for each in drops), *map(check_pass_rate, rules.pass_rates)]
    for check, name in zip(checks, rules.names, strict=True):
        check["rule"] = rules.typed.get(name, name)
    unsettled = _apply_standings(checks, settle(rules, evidence, findings.sampling)) if findings.sampling else []
    candidates = [*_regressed(scores, rules.directions, drops), *_beyond_bounds(evidence, rules.thresholds, bounds)]
    has_missed_by_score = bool(candidates)
    candidates += worst_cases.failed(scores)
    for check in checks:
        if check["key"] and not check["passed"]:
            candidates += worst_cases.unscored(evidence.missing(check["key"]), check["key"])

    comparison = _compare(scores, pairing, drops, directions) if pairing else None
    if pairing and comparison and not has_missed_by_score:
        for change in comparison["keys"]:
            if direction := change["direction"]:
                candidates += worst_cases.regressed(scores, pairing, change["key"], direction == "lower")

    predictions, side_by_side = [*describe_predictions(evidence)], variants.side_by_side(evidence, lower_is_better)
    outcomes = Counter(scores.case_outcomes)
    problems = [] if scope == "checks" else [*findings.faults, *_case_problems(evidence, outcomes, scope)]
    notes = [*findings.notes, *dict.fromkeys(evidence.notes), *disagreements(scores)]
    if scope != "part" and gate.allowed_loss is not None:
        notes += _notes_on_losses(evidence)
    for message, is_relied_on in contradictions(evidence, rules.directions):
        (problems if is_relied_on and not gate.no_gate else notes).append(message)
    spending = findings.spending
    notes += (f"some usage is unknown, as {why}" for why in spending.why_unknown[:5])
    if spending.reused.calls and outcomes["errored"]:
        notes.append("if a stored answer causes an error, --potato-calls=refresh asks for it again")
    if spending.is_watched and spending.is_empty and outcomes["passed"] + outcomes["failed"] and scope != "part":
        if spending.has_dollar_budget and scope != "checks":
            problems.append(f"the budget can't be kept, as {NO_CALL_SEEN}")
        else:
            notes.append(NO_CALL_SEEN)
    if scope != "part" and not run.table.ids and gate.has_checks and not gate.no_gate:
        problems.append(_NO_CASES)
    elif pairing and not pairing.shares_cases:
        (notes if gate.no_gate or scope == "checks" else problems).append(no_shared_cases(pairing.baseline.name))
    summary = Summary(
        verdict="incomplete",
        cases=len(scores.case_outcomes),
        outcomes={outcome: outcomes[outcome] for outcome in _SHOWN_OUTCOMES if outcomes[outcome]},
        retries=findings.retries,
        sample=Sampled(ran=outcomes.total() - outcomes["not run"], of=outcomes.total()) if findings.sampling else None,
        model_calls=None
        if spending.is_empty
        else ModelCalls(made=totals(spending.made), reused=totals(spending.reused)),
        keys=[describe_key(evidence, key, directions[key]) for key in sorted(scores.table.scores)],
        variants=side_by_side,
        predictions=predictions,
        checks=checks,
        enforced=not gate.no_gate,
        gaps=[*findings.collection_errors, *findings.gaps, *([] if gate.no_gate else unsettled)],
        problems=problems,
        notes=notes,
        comparison=comparison,
        errors=group_errors(run),
        culprits=worst_cases.describe(candidates, run),
        where=worst_cases.condition(candidates, scores),
        rerun=None,
    )
    summary["verdict"] = decide(summary)
    return summary


def tests_lacking_scores(run: RunData, gate: Gate) -> set[str]:
    """The tests that the gate misses a score from."""
    evidence = Evidence(run, gate, None)
    return {test for rule in gate.rules for test in evidence.missing(*evidence.scores.resolve(rule.subject)[:2]).tests}


def _apply_standings(checks: Sequence[Check], standings: Sequence[Standing]) -> list[str]:
    """In a sample, a check is what the whole run would make of it. Returns the gap, if that leaves no verdict."""
    for check, standing in zip(checks, standings, strict=True):
        if standing == "met":
            check["passed"], check["message"] = True, []
        elif standing == "missed" and check["passed"]:
            check["passed"] = False
            check["message"] = [f"THRESHOLD FAILED: {check['name']}: the sample shows that the whole run would miss it"]
        elif standing in ("open", "other"):
            check["passed"], check["is_open"], check["message"] = False, True, ["not settled by the sample"]
    names = [check["name"] for check in checks if check.get("is_open")]
    if names and all(check["passed"] or check.get("is_open") for check in checks):
        return [
            f"the run stopped early, and its sample doesn't settle {listing(names)}. Finish it with --potato-resume."
        ]
    return []


def totals(tally: Tally) -> CallTotals:
    return CallTotals(calls=tally.calls, tokens=tally.tokens, cost=tally.cost, unpriced=tally.unpriced)


def _regressed(scores: Scores, directions: Sequence[Direction], rules: Sequence[Judged]) -> Iterator[Candidate]:
    for direction, rule in zip(directions, rules, strict=True):
        if rule.dropped_from:
            yield from worst_cases.regressed(scores, rule.dropped_from, direction.subject, direction.lower_is_better)


def _beyond_bounds(evidence: Evidence, thresholds: Sequence[Threshold], checks: Sequence[Check]) -> Iterator[Candidate]:
    for each, check in zip(thresholds, checks, strict=True):
        if check["passed"] or check.get("is_open") or each.statistic == "count":
            continue
        if each.statistic != "delta":
            limit = None if each.statistic == "sum" else float(each.limit)
            yield from worst_cases.lowest(evidence.scores, each.subject, each.is_upper, limit, each.counts_every_trial)
        elif evidence.pairing:
            yield from worst_cases.regressed(evidence.scores, evidence.pairing, each.subject, each.is_upper)


def _compare(scores: Scores, pairing: Pairing, rules: Sequence[Judged], directions: dict[str, Better]) -> Comparison:
    changes = {rule.change["key"]: rule.change for rule in rules if rule.change}
    for key in (scores.table.scores.keys() | pairing.scores.table.scores.keys()) - changes.keys():
        changes[key] = pairing.pairs(scores.sample(key)).describe(key, directions[key] == "lower")
        changes[key]["direction"] = directions[key]
        changes[key]["caution"] = None  # nothing rests on this key's test
        if pairing.baseline.picked_the_cases:
            changes[key].update({"gone": 0, "p_value": None, "interval": None})
    return Comparison(
        baseline=pairing.baseline.name,
        keys=[changes[subject] for subject in sorted(changes)],
        shifted=len(pairing.inputs.changed),
        notes=pairing.notes,
    )


def _notes_on_losses(evidence: Evidence) -> Iterator[str]:
    losses, setting = evidence.losses, f"--potato-unscored={evidence.unscored}"
    if losses.covered:
        cases = listing(sorted({trial.id for trial in losses.covered}), 3)
        yield f"{counted(len(losses.covered), 'trial')} with an error or no score left out ({setting}): {cases}"
    for variant, (lost, ran) in sorted(losses.overruns.items(), key=str):
        trials = f"{lost} of {counted(ran, 'trial')}" + (f" of {variant}" if variant else "")
        yield f"{trials} had an error or no score, which is more than {setting} allows"


def _case_problems(evidence: Evidence, outcomes: Counter[str], scope: Scope) -> Iterator[str]:
    table, gate = evidence.scores.table, evidence.gate
    rows = {row for row in table.stopped if table.outcomes[row] in FAULTY}
    if gate.allowed_loss is not None and scope == "part":  # only `merge` knows the share
        rows = {row for row in rows if table.outcomes[row] == "failed"}
    elif gate.allowed_loss is not None:
        rows -= evidence.losses.covered_rows
    failed = sorted({table.ids[row] for row in rows})
    if failed and not gate.min_pass_rate:
        yield f"{counted(len(failed), 'eval case')} did not pass: {listing(failed, 3)}"
    is_relied_on = scope == "recorded run" or (scope == "run" and gate.has_checks)
    if outcomes.keys() == {"skipped"} and is_relied_on and not gate.no_gate:
        yield "every eval case was skipped, so nothing was evaluated. Run pytest with -rs to see why."
