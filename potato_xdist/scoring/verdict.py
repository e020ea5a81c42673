"""The one function that decides whether a run is green."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from potato_xdist import exact
from potato_xdist.results import FAULTY, Source
from potato_xdist.scoring import culprits, statistics
from potato_xdist.scoring.checks import PASS_RATE, Checker
from potato_xdist.scoring.comparison import Pairing, no_shared_cases
from potato_xdist.scoring.samples import Sample, Scores
from potato_xdist.scoring.summary import Check, Comparison, Estimate, Histogram, KeySummary, Summary, Verdict
from potato_xdist.settings import Gate
from potato_xdist.text import counted, listing
from potato_xdist.thresholds import parse_direction, parse_threshold

MAX_TAGS = 100  # summarized for each key; a threshold may name any tag
_BINS = 10
_SHOWN_OUTCOMES = ("passed", "failed", "errored", "crashed", "skipped", "xfailed", "not run")

# "run" and "recorded run" judge everything. A "part" leaves the gate to `merge`. "checks" ignores failed tests.
Scope = Literal["run", "recorded run", "part", "checks"]


def judge(run: Source, gate: Gate, pairing: Pairing | None = None, scope: Scope = "run") -> Summary:
    scores, findings = Scores(run.table), run.findings
    applied = Gate() if scope == "part" else gate
    thresholds = [*map(parse_threshold, applied.threshold)]
    directions = [*map(parse_direction, applied.no_regression)]
    lower_is_better = {
        scores.split(each.subject)[0] for each in thresholds if each.is_upper and each.statistic != "count"
    }
    lower_is_better -= {scores.split(each.subject)[0] for each in thresholds if not each.is_upper}
    lower_is_better -= {scores.split(each.subject)[0] for each in directions}
    lower_is_better |= {scores.split(each.subject)[0] for each in directions if each.lower_is_better}

    checker = Checker(scores, gate.unscored, pairing)
    checks = [*map(checker.threshold, thresholds)]
    suspects: list[culprits.Suspect] = []
    for threshold, check in zip(thresholds, checks, strict=True):
        if check["passed"] or threshold.statistic == "count":
            continue
        if threshold.statistic != "delta":
            limit = None if threshold.statistic == "sum" else float(threshold.limit)
            suspects += culprits.worst_scored(scores, threshold.subject, threshold.is_upper, limit)
        elif pairing:
            suspects += culprits.regressed(scores, pairing, threshold.subject, threshold.is_upper)
    changes = {}
    for direction in directions:
        check, change = checker.no_regression(direction)
        checks.append(check)
        if change and pairing:
            changes[direction.subject] = change
            if not check["passed"]:
                suspects[:0] = culprits.regressed(scores, pairing, *direction)
    if applied.min_pass_rate:
        checks.append(checker.pass_rate(applied.min_pass_rate))
    suspects += culprits.broken(scores)

    comparison = None
    if pairing:
        for key in sorted((scores.table.scores.keys() | pairing.scores.table.scores.keys()) - changes.keys()):
            changes[key] = pairing.pairs(key, None, scores.sample(key)).describe(key, key in lower_is_better)
            changes[key]["caution"] = None  # nothing rests on this key's test
        if not suspects:
            for subject in changes:
                suspects += culprits.regressed(scores, pairing, subject, scores.split(subject)[0] in lower_is_better)
        keys = [changes[subject] for subject in sorted(changes)]
        comparison = Comparison(
            baseline=pairing.baseline.name, keys=keys, shifted=len(pairing.shifted), notes=pairing.notes
        )

    outcomes = Counter(scores.case_outcomes)
    problems = [] if scope == "checks" else [*findings.faults, *_case_problems(scores, outcomes, gate, scope)]
    notes = [*findings.notes, *dict.fromkeys(checker.notes), *_disagreements(scores)]
    if pairing and not pairing.shares_cases:
        (notes if gate.no_gate or scope == "checks" else problems).append(no_shared_cases(pairing.baseline.name))
    gaps = [*findings.collection_errors, *findings.gaps]
    chosen, rerun = culprits.describe(suspects, run, pairing)
    return Summary(
        verdict="incomplete" if gaps else _verdict(checks, problems, gate),
        cases=len(scores.case_outcomes),
        outcomes={outcome: outcomes[outcome] for outcome in _SHOWN_OUTCOMES if outcomes[outcome]},
        retries=findings.retries,
        keys=[_describe_key(scores, key, key in lower_is_better) for key in sorted(scores.table.scores)],
        checks=checks,
        enforced=not gate.no_gate,
        gaps=gaps,
        problems=problems,
        notes=notes,
        comparison=comparison,
        culprits=chosen,
        rerun=rerun,
    )


def is_enforced(check: Check, enforced: bool) -> bool:
    """Without the gate, a missed pass rate still leaves failed tests as failed as they ever were."""
    return enforced or (check["key"] is None and check["name"] == PASS_RATE and check["actual"] is not None)


def _verdict(checks: list[Check], problems: list[str], gate: Gate) -> Verdict:
    if problems or any(not check["passed"] and is_enforced(check, not gate.no_gate) for check in checks):
        return "failed"
    return "not gated" if gate.no_gate else "passed"


def _case_problems(scores: Scores, outcomes: Counter[str], gate: Gate, scope: Scope) -> Iterator[str]:
    table = scores.table
    failed = sorted({table.ids[row] for row in table.broken if table.outcomes[row] in FAULTY})
    if failed and not gate.min_pass_rate:
        yield f"{counted(len(failed), 'eval case')} did not pass: {listing(failed)}"
    is_relied_on = scope == "recorded run" or (scope == "run" and gate.has_checks)
    if outcomes.keys() == {"skipped"} and is_relied_on and not gate.no_gate:
        yield "every eval case was skipped, so nothing was evaluated. Run pytest with -rs to see why."


def _disagreements(scores: Scores) -> Iterator[str]:
    if not scores.is_repeated:
        return
    cases = {case for case, outcomes in scores.trial_outcomes.items() if len(set(outcomes) - {"not run"}) > 1}
    for key in scores.table.scores:
        trials = scores.sample(key).trials
        # Measurements such as latency always differ, and would hide the cases that flip.
        if len({value for values in trials.values() for value in values}) <= _BINS:
            cases.update(case for case, values in trials.items() if len(set(values)) > 1)
    if cases:
        yield f"trials disagree in {counted(len(cases), 'case')}: {listing(sorted(cases))}"


def _estimate(sample: Sample) -> Estimate:
    values, mean = sample.values, float(sample.mean)
    if exact.is_binary(values):
        interval: list[float] | None = statistics.wilson_interval(int(sample.mean * len(values)), len(values))
    else:
        interval = statistics.t_interval(values, mean)
    return Estimate(mean=mean, interval=interval, scored=len(values))


def _describe_key(scores: Scores, key: str, lower_is_better: bool) -> KeySummary:
    sample, slices = scores.sample(key), scores.slices(key)
    is_binary = exact.is_binary(sample.values)
    largest = sorted(slices, key=lambda tag: (-len(slices[tag].values), tag))[:MAX_TAGS]
    return KeySummary(
        key=key,
        **_estimate(sample),
        expected=scores.expected(key),
        is_binary=is_binary,
        lower_is_better=lower_is_better,
        histogram=_histogram(sample.values, is_binary),
        tags={tag: _estimate(slices[tag]) for tag in sorted(largest)},
    )


def _histogram(values: exact.Values, is_binary: bool) -> Histogram:
    if is_binary:
        return Histogram(low=0.0, high=1.0, counts=[values.count(0.0), values.count(1.0)])
    low, high = float(min(values)), float(max(values))
    if low >= 0 and high <= 1:
        low, high = 0.0, 1.0
    width = high - low or 1.0
    bins = Counter(int((value - low) / width * _BINS) for value in values)
    bins[_BINS - 1] += bins[_BINS]
    return Histogram(low=low, high=high, counts=[bins[index] for index in range(_BINS)])
