"""Gathers all the figures of a run."""

from collections import Counter
from collections.abc import Sequence

from potato_xdist.model.results import NOT_RUN
from potato_xdist.model.summary import (
    Better,
    CallTotals,
    Change,
    Comparison,
    Figures,
    ModelCalls,
    Predictions,
    Sampled,
    Scope,
    VariantRow,
)
from potato_xdist.model.usage import Spending, Tally
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.judges import counts_judges_differently
from potato_xdist.scoring.directions import directions_of
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.explain import hidden_losses, worst_cases
from potato_xdist.scoring.explain.worst_cases import Candidate
from potato_xdist.scoring.figures.errors import group_errors
from potato_xdist.scoring.figures.keys import describe_key, disagreements
from potato_xdist.scoring.figures.predictions import describe_predictions
from potato_xdist.scoring.figures.variants import side_by_side
from potato_xdist.scoring.problems import Problem

_SHOWN_OUTCOMES = ("passed", "failed", "errored", "crashed", "skipped", "xfailed", NOT_RUN)


def describe(
    evidence: Evidence, checks: Sequence[CheckResult], examples: list[Candidate], notes: list[Problem]
) -> Figures:
    """`examples` are the cases behind the missed checks. Adds to `notes` what a reader of the figures should know."""
    run, scores, directions = evidence.run, evidence.scores, directions_of(evidence)
    outcomes = Counter(scores.case_outcomes)
    cases = outcomes.total()
    comparison = _compare(evidence, evidence.pairing, checks, directions) if evidence.pairing else None
    candidates = worst_cases.find(evidence, checks, examples, comparison)
    keys = [describe_key(evidence, key, directions[key]) for key in sorted(run.table.scores)]
    notes += hidden_losses.find(evidence, checks, keys)
    predictions = describe_predictions(evidence, notes)
    variants = side_by_side(evidence, directions, notes)
    rows: list[Predictions | VariantRow | Change] = list(predictions)
    rows += variants["rows"] if variants else ()
    rows += comparison["keys"] if comparison else ()
    subjects = {row["key"]: scores.resolve(row["key"]) for row in rows}
    return Figures(
        cases=cases,
        outcomes={outcome: outcomes[outcome] for outcome in _SHOWN_OUTCOMES if outcomes[outcome]},
        retries=run.findings.retries,
        sample=Sampled(ran=cases - outcomes[NOT_RUN], of=cases) if run.findings.sampling else None,
        model_calls=_model_calls(evidence.spending),
        keys=keys,
        disagreement=disagreements(scores),
        variants=variants,
        predictions=predictions,
        comparison=comparison,
        scopes={name: Scope(key=key, tag=tag, variant=variant) for name, (key, (tag, variant), _) in subjects.items()},
        errors=group_errors(run),
        culprits=worst_cases.describe(candidates, run),
        where=worst_cases.condition(candidates, scores),
    )


def totals(tally: Tally) -> CallTotals:
    return CallTotals(calls=tally.calls, tokens=tally.tokens, cost=tally.cost, unpriced=tally.unpriced)


def _model_calls(spending: Spending) -> ModelCalls | None:
    if spending.is_empty:
        return None
    return ModelCalls(
        made=totals(spending.made),
        reused=totals(spending.reused),
        by_model={model: totals(tally) for model, tally in sorted(spending.by_model.items())},
        judge=totals(spending.judge) if spending.judge.calls else None,
        judge_by_model={model: totals(tally) for model, tally in sorted(spending.judge_by_model.items())},
    )


def _compare(
    evidence: Evidence, pairing: Pairing, checks: Sequence[CheckResult], directions: dict[str, Better]
) -> Comparison:
    changes = {}
    for check in checks:
        if check.change:
            changes[check.change["key"]] = change = check.change.copy()
            if check.value is not None:  # the p that decided, which allows for the other tests
                change["p_value"] = float(check.value)
    for key in (evidence.table.scores.keys() | pairing.scores.table.scores.keys()) - changes.keys():
        if counts_judges_differently(key, evidence.spending, pairing):
            continue
        changes[key] = pairing.pairs(evidence.scores.sample(key)).describe(key, directions[key] == "lower")
        changes[key]["direction"] = directions[key]
        if pairing.baseline.picked_the_cases:
            changes[key].update({"gone": 0, "p_value": None, "interval": None})
    return Comparison(
        baseline=pairing.baseline.name,
        before=pairing.before_record,
        keys=[changes[subject] for subject in sorted(changes)],
        shifted=len(pairing.inputs.changed),
        notes=[],
    )
