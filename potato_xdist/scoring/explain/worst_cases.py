"""This module picks cases for a person to look at or to run again.

`find` and `describe` give the few that best explain a verdict. `condition` writes a `--potato-where` condition that
selects them, and `pick` applies such a condition to a run.
"""

import heapq
from collections.abc import Container, Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from itertools import chain, zip_longest
from typing import NamedTuple

from potato_xdist.config.gate import USAGE_KEYS, Gate, Threshold, parse_threshold
from potato_xdist.config.values import FAILED, UNSCORED, Condition
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import as_text
from potato_xdist.model.results import FAULTY, OUTCOMES, Result
from potato_xdist.model.summary import Change, Comparison, WorstCase
from potato_xdist.model.table import ALL_CASES, RunData, Slice
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.check_scores import CheckScores
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.missing import Missing
from potato_xdist.scoring.scores.samples import KeySelector, Sample, Scores
from potato_xdist.util import exact
from potato_xdist.util.text import from_difference, shorten

_PER_REASON = 5  # cases
_MOST_DESCRIBED = 3 * _PER_REASON  # cases
_QUOTED = 600  # characters of each logged value


class ExampleCase(NamedTuple):
    """An `ExampleCase` is a case that a report may show, and the reason why."""

    id: str
    reason: str  # an outcome, "regressed", "worst" or "no score for KEY"
    key: str | None = None  # the key whose score is the reason
    score: float | None = None
    before: float | None = None  # its score in the baseline
    pairing: Pairing | None = None  # with the baseline that `before` is from
    lower_is_better: bool = False
    slice: Slice = ALL_CASES  # the cases that it was picked from
    limit: float | None = None  # the threshold that its score is beyond
    unscored_key: str | None = None  # the key that it has no score for


class Picked(NamedTuple):
    """`Picked` holds the ids of the cases that meet a condition, and of the tests that ran them."""

    cases: set[str]
    tests: set[str]


def find(
    evidence: Evidence, checks: Sequence[CheckResult], examples: list[ExampleCase], comparison: Comparison | None
) -> list[ExampleCase]:
    """Return the cases that a report may show: the given `examples`, then those that failed or lack a score.

    If a run is compared with a baseline and has no checks, the cases that regressed come last.
    """
    candidates = [*examples, *_failed(evidence.scores)]
    for check in checks:
        if check.scores and not check.passed:
            candidates += _unscored(evidence.missing(check.scores.key), check.scores.key)
    if evidence.pairing and comparison and not checks:
        for change in _that_lost_most(comparison["keys"], evidence.scores, evidence.pairing):
            sample = evidence.scores.sample(change["key"])
            candidates += regressed(sample, ALL_CASES, None, evidence.pairing, change["direction"] == "lower")
    return candidates


def _that_lost_most(changes: Sequence[Change], scores: Scores, pairing: Pairing) -> list[Change]:
    """Return the key that lost the largest share of its range, or else of its mean, and those that lost half as much.

    So a cost that rose by 0.3% in every case doesn't crowd out a score that halved. If no key lost, all are returned.
    """

    def loss(change: Change) -> float:
        before, after = change["before"] or 0.0, change["after"] or 0.0
        scale = pairing.pairs(scores.sample(change["key"])).width or max(abs(before), abs(after)) or 1.0
        return (after - before if change["direction"] == "lower" else before - after) / scale

    comparable = [change for change in changes if change["direction"] and change["paired"]]
    ranked = sorted((change for change in comparable if change["key"] not in USAGE_KEYS), key=loss, reverse=True)
    largest = loss(ranked[0]) if ranked else 0.0
    return [change for change in ranked if largest <= 0 or loss(change) >= largest / 2]


def _failed(scores: Scores) -> Iterator[ExampleCase]:
    """Return the first few cases that failed, errored or crashed, with the worst outcome first."""
    table = scores.table
    rows = (row for row in table.stopped if table.outcomes[row] in FAULTY)
    ranked = {(OUTCOMES.index(table.outcomes[row]), table.ids[row]) for row in rows}
    return (ExampleCase(case, OUTCOMES[rank]) for rank, case in heapq.nsmallest(_PER_REASON, ranked))


def _unscored(missing: Missing, key: str) -> Iterator[ExampleCase]:
    cases = heapq.nsmallest(_PER_REASON, {*missing.cases, *missing.loops})
    return (ExampleCase(case, f"no score for {key}", unscored_key=key) for case in cases)


def regressed(
    sample: Sample, cases: Slice, only: Container[str] | None, pairing: Pairing, lower_is_better: bool
) -> Iterator[ExampleCase]:
    """Yield the few cases that lost most since the baseline.

    `cases` is the slice that the sample was taken from. If `only` is given, just those ids are looked at.
    """
    pairs = pairing.pairs(sample, cases)
    changes = zip(pairs.gains(lower_is_better), pairs.ids, pairs.after, pairs.before, strict=True)
    losing = (
        (gain, case, after, before)
        for gain, case, after, before in changes
        if gain < 0 and (only is None or case in only)
    )
    for _, case, after, before in heapq.nsmallest(_PER_REASON, losing):
        yield ExampleCase(
            case,
            "regressed",
            sample.key,
            score=float(after),
            before=float(before),
            pairing=pairing,
            lower_is_better=lower_is_better,
            slice=cases,
        )


def furthest_from_the_limit(
    sample: Sample, cases: Slice, only: Container[str] | None, bound: Threshold
) -> Iterator[ExampleCase]:
    """Yield the few cases that are furthest on the wrong side of a threshold. The arguments are as for `regressed`.

    For `correct=0.9`, they are the lowest of those under 0.9. The limit of a sum says nothing of a single score, so
    there they are simply the worst.
    """
    sign = -1 if bound.is_upper else 1
    limit = None if bound.statistic == "sum" else float(bound.limit)
    is_by_trial = bound.counts_every_trial and sample.scores.is_repeated
    values = map(max, sample.trials.values()) if is_by_trial else map(float, sample.values)
    ranked = (
        (sign * value, case) for value, case in zip(values, sample.ids, strict=True) if only is None or case in only
    )
    for value, case in heapq.nsmallest(_PER_REASON, ranked):
        if limit is None or value < sign * limit:
            yield ExampleCase(
                case, "worst", sample.key, score=sign * value, lower_is_better=bound.is_upper, slice=cases, limit=limit
            )


def describe(candidates: Sequence[ExampleCase], run: RunData) -> list[WorstCase]:
    """Choose among the candidates, and return them with what they logged in this run and in the earlier one."""
    chosen = {example.id: example for example in _in_turns(candidates)[:_MOST_DESCRIBED]}
    results = {result.id: result for result in run.results(chosen)} if chosen else {}
    if not results:
        return []
    earlier: dict[str, Result] = {}
    for pairing in {example.pairing for example in chosen.values() if example.pairing}:
        earlier |= pairing.results_for({case for case, example in chosen.items() if example.pairing is pairing})
    return [_worst_case(chosen[case], results[case], earlier.get(case)) for case in chosen if case in results]


def condition(candidates: Sequence[ExampleCase], scores: Scores) -> str | None:
    """Return a `--potato-where` condition that selects the candidates, and the cases that scored no better.

    If they are wrong answers in the tag `refund`, and some case also raised, it is `correct[refund]<1 or failed`.
    """
    by_selector: dict[tuple[KeySelector, bool], list[ExampleCase]] = {}
    for example in candidates:
        if example.key:
            selector = KeySelector(example.key, example.slice)
            by_selector.setdefault((selector, example.lower_is_better), []).append(example)
    terms = []
    for (selector, lower_is_better), examples in by_selector.items():
        terms.append(f"{selector}{_bound(examples, scores.sample(selector.key), lower_is_better)}")

    # A bound on a whole key already selects the cases that lack its score.
    bounded_keys = {selector.key for selector, _ in by_selector if selector.slice == ALL_CASES}
    for key in dict.fromkeys(example.unscored_key for example in candidates):
        if key is not None and key not in bounded_keys:
            terms.append(f"{key}={UNSCORED}")
    if scores.table.errors:
        terms.append(FAILED)
    return " or ".join(terms) or None


def _bound(candidates: Sequence[ExampleCase], sample: Sample, lower_is_better: bool) -> str:
    """Return a comparison that the scores of all the candidates meet.

    Where higher is better, it is `<1` for scores of 0 and 1, and `<0.9` for candidates that miss a threshold of 0.9.
    Otherwise it is their best score, rounded outwards to three digits: `<=0.124` for 0.1231.
    """
    if exact.is_binary(sample.trial_values):
        return ">0" if lower_is_better else "<1"
    sign = ">" if lower_is_better else "<"
    best = min if lower_is_better else max
    limits = [example.limit for example in candidates if example.limit is not None]
    if len(limits) == len(candidates):
        return sign + repr(best(limits)).removesuffix(".0")
    best_score = best(example.score or 0.0 for example in candidates)
    outwards = Context(prec=3, rounding=ROUND_FLOOR if lower_is_better else ROUND_CEILING)
    return f"{sign}={float(outwards.plus(Decimal(repr(best_score)))):g}"


def _in_turns(candidates: Sequence[ExampleCase]) -> list[ExampleCase]:
    """Return each case once, with the worst for each reason before the second worst for any."""
    by_reason: dict[tuple[str, str | None], list[ExampleCase]] = {}
    seen: set[str] = set()
    # An error says more than a low score does, so a case with both is shown for its error.
    for example in sorted(candidates, key=lambda example: example.reason not in ("crashed", "errored")):
        if example.id not in seen:
            seen.add(example.id)
            by_reason.setdefault((example.reason, example.key), []).append(example)
    return list(filter(None, chain.from_iterable(zip_longest(*by_reason.values()))))


def _extreme_trial(result: Result, key: str | None, highest: bool) -> Result:
    """Return the trial with the highest or the lowest score for the key, or the case itself if no trial has one."""
    scored = [trial for trial in result.trials if key in trial.scores]
    if not key or not scored:
        return result
    extreme = max if highest else min
    return extreme(scored, key=lambda trial: trial.scores[key])


def _worst_case(candidate: ExampleCase, result: Result, earlier: Result | None) -> WorstCase:
    """Describe one case. It quotes the trial that scored worst, beside the earlier trial that scored best."""
    stopped = next((trial for trial in (result, *result.trials) if trial.error), result)
    worst = _extreme_trial(result, candidate.key, highest=candidate.lower_is_better)
    outputs = as_text(worst.logged("outputs"))
    earlier_outputs = ""
    if earlier:
        best = _extreme_trial(earlier, candidate.key, highest=not candidate.lower_is_better)
        earlier_outputs = as_text(best.logged("outputs"))
    if max(len(outputs), len(earlier_outputs)) > _QUOTED:
        outputs, earlier_outputs = from_difference(outputs, earlier_outputs, _QUOTED // 3)
    comment = next((feedback.comment for feedback in worst.feedback if feedback.key == candidate.key), "")
    return WorstCase(
        id=candidate.id,
        reason=candidate.reason,
        key=candidate.key,
        score=candidate.score,
        before=candidate.before,
        error=stopped.error,
        error_type=stopped.fault if stopped.outcome in FAULTY else None,
        place=stopped.place,
        comment=shorten(comment, _QUOTED),
        inputs=shorten(as_text(worst.logged("inputs")), _QUOTED),
        outputs=shorten(outputs, _QUOTED),
        baseline_outputs=shorten(earlier_outputs, _QUOTED) or None,
    )


def pick(run: RunData, conditions: Sequence[Condition], option: str) -> Picked:
    """Return the cases that meet any of the conditions of `--potato-where` or `show --where`.

    `option` is the name that error messages use. An unknown key raises `NoValueError`.
    """
    evidence = Evidence(run, Gate([f"count({each.subject})>=0" for each in conditions if each.subject]), None)
    rows = {row for each in conditions for row in _matching(each, evidence, option)}
    return Picked({evidence.table.ids[row] for row in rows}, {evidence.table.tests[row] for row in rows})


def _matching(condition: Condition, evidence: Evidence, option: str) -> Iterator[int]:
    """Yield the rows of the cases with such a score in any trial, and of those that should have had a score."""
    table = evidence.table
    if condition.subject is None:
        yield from table.errors
        return
    # A made-up threshold finds the key's scores, and those that are missing, just as a check would.
    threshold = parse_threshold(f"mean({condition.subject})<=0")
    check_scores = CheckScores(threshold, evidence.scores.resolve(condition.subject), evidence)
    if not check_scores.missing.is_unexcused:
        check_scores.require_scores()
    if check_scores.metric:
        raise UsageError(f"{option}: {condition.subject} is one figure for the whole run. Use {check_scores.key}<1.")
    cases = {case for case, scores in check_scores.sample.trials.items() if any(map(condition.admits, scores))}
    cases.update(check_scores.missing.cases)
    tests = set(check_scores.missing.tests)
    rows = enumerate(zip(table.ids, table.tests, strict=True))
    yield from (row for row, (case, test) in rows if case in cases or test in tests)
