"""Picks the few cases that best explain a verdict.

Picks the cases of a run that meet the conditions of `--potato-where` or `show --where`.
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
from potato_xdist.scoring.checks.subject import CheckScores
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.missing import Missing
from potato_xdist.scoring.scores.samples import KeySelector, Sample, Scores
from potato_xdist.util import exact
from potato_xdist.util.text import from_difference, shorten

PER_REASON = 5
_QUOTED = 600  # characters of each logged value


class ExampleCase(NamedTuple):
    id: str
    reason: str
    key: str | None = None
    score: float | None = None
    before: float | None = None
    pairing: Pairing | None = None
    lower_is_better: bool = False
    slice: Slice = ALL_CASES
    limit: float | None = None  # which its score is beyond
    unscored_key: str | None = None


def find(
    evidence: Evidence, checks: Sequence[CheckResult], examples: list[ExampleCase], comparison: Comparison | None
) -> list[ExampleCase]:
    """`examples`, then the cases that failed or lack a score. In a comparison without checks, any that regressed."""
    candidates = [*examples, *failed(evidence.scores)]
    for check in checks:
        if check.subject and not check.passed:
            candidates += unscored(evidence.missing(check.subject.key), check.subject.key)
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

    directed = (each for each in changes if each["direction"] and each["paired"] and each["key"] not in USAGE_KEYS)
    ranked = sorted(directed, key=loss, reverse=True)
    largest = loss(ranked[0]) if ranked else 0.0
    return [each for each in ranked if largest <= 0 or loss(each) >= largest / 2]


def failed(scores: Scores) -> Iterator[ExampleCase]:
    table = scores.table
    rows = (row for row in table.stopped if table.outcomes[row] in FAULTY)
    ranked = {(OUTCOMES.index(table.outcomes[row]), table.ids[row]) for row in rows}
    return (ExampleCase(case, OUTCOMES[rank]) for rank, case in heapq.nsmallest(PER_REASON, ranked))


def unscored(missing: Missing, key: str) -> Iterator[ExampleCase]:
    cases = heapq.nsmallest(PER_REASON, {*missing.cases, *missing.loops})
    return (ExampleCase(case, f"no score for {key}", unscored_key=key) for case in cases)


def regressed(
    sample: Sample, cases: Slice, only: Container[str] | None, pairing: Pairing, lower_is_better: bool
) -> Iterator[ExampleCase]:
    """Those of the sample, or `only` of these ids, that lost most."""
    pairs = pairing.pairs(sample, cases)
    ranked = zip(pairs.gains(lower_is_better), pairs.ids, pairs.after, pairs.before, strict=True)
    losing = (each for each in ranked if each[0] < 0 and (only is None or each[1] in only))
    for _, case, after, before in heapq.nsmallest(PER_REASON, losing):
        yield ExampleCase(case, "regressed", sample.key, float(after), float(before), pairing, lower_is_better, cases)


def lowest(sample: Sample, cases: Slice, only: Container[str] | None, bound: Threshold) -> Iterator[ExampleCase]:
    """Those furthest on the wrong side. Where the bound applies to single scores, only those beyond it."""
    sign, limit = -1 if bound.is_upper else 1, None if bound.statistic == "sum" else float(bound.limit)
    is_by_trial = bound.counts_every_trial and sample.scores.is_repeated
    values = map(max, sample.trials.values()) if is_by_trial else map(float, sample.values)
    ranked = (
        (sign * value, case) for value, case in zip(values, sample.ids, strict=True) if only is None or case in only
    )
    for value, case in heapq.nsmallest(PER_REASON, ranked):
        if limit is None or value < sign * limit:
            yield ExampleCase(case, "worst", sample.key, sign * value, None, None, bound.is_upper, cases, limit)


def describe(candidates: Sequence[ExampleCase], run: RunData) -> list[WorstCase]:
    """The first candidates with what they logged."""
    chosen = {each.id: each for each in _in_turns(candidates)[: 3 * PER_REASON]}
    results = {each.id: each for each in run.results(chosen)} if chosen else {}
    if not results:
        return []
    earlier: dict[str, Result] = {}
    for pairing in {each.pairing for each in chosen.values() if each.pairing}:
        earlier |= pairing.results_for({case for case, each in chosen.items() if each.pairing is pairing})
    return [_worst_case(each, results[case], earlier.get(case)) for case, each in chosen.items() if case in results]


def condition(candidates: Sequence[ExampleCase], scores: Scores) -> str | None:
    """For --potato-where: it selects the candidates, and the cases that scored no better."""
    scored: dict[tuple[KeySelector, bool], list[ExampleCase]] = {}
    for each in candidates:
        if each.key:
            scored.setdefault((KeySelector(each.key, each.slice), each.lower_is_better), []).append(each)
    terms = [f"{named}{_bound(own, scores.sample(named.key), is_lower)}" for (named, is_lower), own in scored.items()]
    covered = {named.key for named, _ in scored if named.slice == ALL_CASES}
    terms += dict.fromkeys(
        f"{each.unscored_key}={UNSCORED}" for each in candidates if each.unscored_key not in (None, *covered)
    )
    if scores.table.errors:
        terms.append(FAILED)
    return " or ".join(terms) or None


def _bound(candidates: Sequence[ExampleCase], sample: Sample, lower_is_better: bool) -> str:
    sign, best = (">", min) if lower_is_better else ("<", max)
    if exact.is_binary(sample.trial_values):
        return ">0" if lower_is_better else "<1"
    if len(limits := [each.limit for each in candidates if each.limit is not None]) == len(candidates):
        return sign + repr(best(limits)).removesuffix(".0")
    rounding = Context(prec=3, rounding=ROUND_FLOOR if lower_is_better else ROUND_CEILING)
    return f"{sign}={float(rounding.plus(Decimal(repr(best(each.score or 0.0 for each in candidates))))):g}"


def _in_turns(candidates: Sequence[ExampleCase]) -> list[ExampleCase]:
    """Each case once, and the worst for each reason before the second worst for any."""
    by_reason: dict[tuple[str, str | None], list[ExampleCase]] = {}
    seen: set[str] = set()
    # An error says more than a low score does.
    for each in sorted(candidates, key=lambda each: each.reason not in ("crashed", "errored")):
        if each.id not in seen:
            seen.add(each.id)
            by_reason.setdefault((each.reason, each.key), []).append(each)
    return list(filter(None, chain.from_iterable(zip_longest(*by_reason.values()))))


def _extreme_trial(result: Result, key: str | None, highest: bool) -> Result:
    scored = [trial for trial in result.trials if key in trial.scores]
    return (max if highest else min)(scored, key=lambda trial: trial.scores[key]) if key and scored else result


def _worst_case(candidate: ExampleCase, result: Result, earlier: Result | None) -> WorstCase:
    """It quotes the trial that scored worst, beside the baseline's best."""
    stopped = next((trial for trial in (result, *result.trials) if trial.error), result)
    result = _extreme_trial(result, candidate.key, highest=candidate.lower_is_better)
    earlier = earlier and _extreme_trial(earlier, candidate.key, highest=not candidate.lower_is_better)
    now, was = (as_text(each.logged("outputs")) if each else "" for each in (result, earlier))
    if max(len(now), len(was)) > _QUOTED:
        now, was = from_difference(now, was, _QUOTED // 3)
    return WorstCase(
        id=candidate.id,
        reason=candidate.reason,
        key=candidate.key,
        score=candidate.score,
        before=candidate.before,
        error=stopped.error,
        error_type=stopped.fault if stopped.outcome in FAULTY else None,
        place=stopped.place,
        comment=shorten(next((each.comment for each in result.feedback if each.key == candidate.key), ""), _QUOTED),
        inputs=shorten(as_text(result.logged("inputs")), _QUOTED),
        outputs=shorten(now, _QUOTED),
        baseline_outputs=shorten(was, _QUOTED) or None,
    )


class Picked(NamedTuple):
    cases: set[str]  # by id
    tests: set[str]  # that ran them


def pick(run: RunData, conditions: Sequence[Condition], option: str) -> Picked:
    """Return what meets any of the conditions. Errors name `option`; NoValueError means that a key is unknown."""
    evidence = Evidence(run, Gate([f"count({each.subject})>=0" for each in conditions if each.subject]), None)
    rows = {row for each in conditions for row in _matching(each, evidence, option)}
    return Picked({evidence.table.ids[row] for row in rows}, {evidence.table.tests[row] for row in rows})


def _matching(condition: Condition, evidence: Evidence, option: str) -> Iterator[int]:
    """Yield the rows of the cases with such a score in any trial, and of those that should have had a score."""
    table = evidence.table
    if condition.subject is None:
        yield from table.errors
        return
    named = evidence.scores.resolve(condition.subject)
    subject = CheckScores(parse_threshold(f"mean({condition.subject})<=0"), named, evidence)
    if not subject.missing.is_unexcused:
        subject.require_scores()
    if subject.metric:
        raise UsageError(f"{option}: {condition.subject} is one figure for the whole run. Use {subject.key}<1.")
    cases = {case for case, scores in subject.sample.trials.items() if any(map(condition.admits, scores))}
    cases.update(subject.missing.cases)
    tests = set(subject.missing.tests)
    rows = enumerate(zip(table.ids, table.tests, strict=True))
    yield from (row for row, (case, test) in rows if case in cases or test in tests)
