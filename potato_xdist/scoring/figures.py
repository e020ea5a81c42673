"""The figures that reports show. None of them changes a verdict.

Describes each key: its mean, its interval, its distribution and its tags.

Groups a run's errors by their type.

Describes each key's predictions: by class, and as a confusion matrix.

Sets the variants side by side.

Gathers all the figures of a run.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.codec import MAX_CLASSES
from potato_xdist.model.results import NOT_RUN, looks_like_a_score
from potato_xdist.model.summary import (
    Better,
    CallTotals,
    Change,
    ClassScores,
    Comparison,
    Disagreement,
    ErrorGroup,
    Estimate,
    Figures,
    Histogram,
    KeyScope,
    KeySummary,
    ModelCalls,
    Predictions,
    Sampled,
    TagSummary,
    VariantRow,
    Variants,
    VariantScore,
)
from potato_xdist.model.table import RunData, Slice
from potato_xdist.model.usage import Spending, UsageTotal
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.baseline.pairs import pair
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.checks.usage import counts_judges_differently
from potato_xdist.scoring.directions import directions_of
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.explain import slices, worst_cases
from potato_xdist.scoring.explain.worst_cases import ExampleCase
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.maths.confusion import Confusion, Metric
from potato_xdist.scoring.problems import Kind, Problem
from potato_xdist.scoring.scores.samples import KeySelector, Sample, Scores
from potato_xdist.util import exact

MAX_TAGS = 100  # summarized for each key; a threshold may name any tag
_BINS = 10


def describe_key(evidence: Evidence, key: str, direction: Better) -> KeySummary:
    sample, slices, missing = evidence.scores.sample(key), evidence.scores.by_tag(key), evidence.missing(key)
    is_binary = exact.is_binary(sample.values)
    changes = _changes_by_tag(evidence, sample, slices)
    kept = _telling_tags(slices, changes, direction)
    unscored = {*missing.cases, *missing.loops, *missing.by_mark, *missing.not_applicable, *missing.not_run}
    unscored.update(missing.ambiguous)
    return KeySummary(
        key=key,
        **estimate(sample),
        expected=len(sample.values) + (len(unscored.difference(sample.ids)) if unscored else 0),
        trials=len(sample.trial_values),
        unscored_trials=len(missing.trials) if evidence.scores.is_repeated else 0,
        excused_by_mark=len(set(missing.by_mark)),
        not_applicable=len(set(missing.not_applicable)),
        is_binary=is_binary,
        lower_is_better=direction == "lower",
        direction=direction,
        histogram=_histogram(key, sample.values, is_binary),
        tags={tag: TagSummary(**estimate(slices[tag]), change=changes.get(tag)) for tag in sorted(kept)},
        tags_left_out=len(slices) - len(kept),
    )


def _changes_by_tag(evidence: Evidence, sample: Sample, slices: dict[str, Sample]) -> dict[str, float]:
    if not slices or not evidence.pairing:
        return {}
    pairs = evidence.pairing.pairs(sample)
    places = {case: place for place, case in enumerate(pairs.ids)}
    changes = {}
    for tag, tagged in slices.items():
        if paired := [places[case] for case in tagged.ids if case in places]:
            before, after = (exact.mean([side[place] for place in paired]) for side in (pairs.before, pairs.after))
            changes[tag] = float(after - before)
    return changes


def _telling_tags(slices: dict[str, Sample], changes: dict[str, float], direction: Better) -> list[str]:
    """In turns: the worst means, the worst changes, and the largest tags. Without a direction, both ends."""
    tags = sorted(slices, key=lambda tag: (-len(slices[tag].values), tag))
    if len(tags) <= MAX_TAGS:
        return tags
    means = {tag: float(slices[tag].mean) for tag in tags}
    orders = [
        sorted(tags, key=lambda tag: figures.get(tag, 0.0), reverse=is_lower)
        for figures in filter(None, (means, changes))
        for is_lower in ([direction == "lower"] if direction else [False, True])
    ]
    return list(dict.fromkeys(chain.from_iterable(zip(*orders, tags, strict=True))))[:MAX_TAGS]


def disagreements(scores: Scores) -> Disagreement | None:
    """The cases whose trials differ."""
    if not scores.is_repeated:
        return None
    cases = {case for case, outcomes in scores.trial_outcomes.items() if len(set(outcomes) - {NOT_RUN}) > 1}
    for key in scores.table.scores.keys() - USAGE_KEYS:
        sample = scores.sample(key)
        # Measurements such as latency always differ, and would hide the cases that flip.
        if len(set(sample.trial_values)) <= _BINS:
            cases.update(case for case, values in sample.trials.items() if len(set(values)) > 1)
    return Disagreement(cases=len(cases), examples=sorted(cases)[:3]) if cases else None


def estimate(sample: Sample, metric: Metric | None = None) -> Estimate:
    if metric:
        return Estimate(mean=float(sample.confusion.value(metric)), interval=None, scored=len(sample.predictions))
    mean, ceiling = float(sample.mean), None if sample.key in USAGE_KEYS else statistics.ceiling_of(sample.trial_values)
    interval = statistics.mean_interval(sample.values, mean, ceiling, sample.scores.groups_of(sample.ids))
    if interval and interval[0] < 0 <= min(sample.trial_values):  # as for a cost or a time
        interval[0] = max(interval[0], 0.0)
    return Estimate(mean=mean, interval=interval, scored=len(sample.values))


def _histogram(key: str, values: exact.Values, is_binary: bool) -> Histogram:
    if is_binary:
        return Histogram(low=0.0, high=1.0, counts=[values.count(0.0), values.count(1.0)])
    low, high = float(min(values)), float(max(values))
    if looks_like_a_score(key, low, high):
        low, high = 0.0, 1.0
    width = high - low or 1.0
    bins = Counter(int((value - low) / width * _BINS) for value in values)
    bins[_BINS - 1] += bins[_BINS]
    return Histogram(low=low, high=high, counts=[bins[index] for index in range(_BINS)])


def group_errors(run: RunData) -> list[ErrorGroup]:
    """The commonest first, and failed assertions last."""
    table, groups = run.table, []
    cases: dict[str, dict[str | None, set[str]]] = defaultdict(lambda: defaultdict(set))
    for row, (kind, place) in table.errors.items():
        cases[kind][place].add(table.ids[row])
    for kind, by_place in cases.items():
        place = min(by_place, key=lambda each: (not each, -len(by_place[each]), each))
        groups.append(
            ErrorGroup(
                type=kind,
                cases=len(set().union(*by_place.values())),
                place=place,
                other_places=len(by_place.keys() - {place, None}),
                example=min(by_place[place]),
                error=None,
            )
        )
    examples = run.results({group["example"] for group in groups}) if groups else ()
    errors = {
        (result.id, trial.fault, trial.place): trial.error
        for result in examples
        for trial in reversed(result.each_trial)
    }
    for group in groups:
        group["error"] = errors.get((group["example"], group["type"], group["place"]))
    return sorted(groups, key=lambda group: (group["type"] == "AssertionError", -group["cases"], group["type"]))


def describe_predictions(evidence: Evidence, notes: list[Problem]) -> list[Predictions]:
    """Adds to `notes` the keys with too many classes."""
    described = []
    for key in map(KeySelector, sorted(evidence.table.predictions)):
        for named in evidence.in_each_variant(key) or [key]:
            confusion = evidence.scores.sample(named.key, named.slice).confusion
            if len(confusion.classes) > MAX_CLASSES:
                notes.append(Problem(Kind.NO_TABLE_OF_CLASSES, name=str(named), limit=MAX_CLASSES))
            elif confusion.classes:
                described.append(_predictions(named, confusion))
    return described


def _predictions(named: KeySelector, confusion: Confusion) -> Predictions:
    places = {name: place for place, name in enumerate(confusion.classes)}
    cells = [(places[cell.expected], places[cell.predicted], float(cases)) for cell, cases in confusion.cells.items()]
    return Predictions(
        key=str(named),
        average=_scores(confusion, None),
        classes=[_scores(confusion, name) for name in confusion.classes],
        confusion=sorted(cells),
    )


def _scores(confusion: Confusion, name: str | None) -> ClassScores:
    precision, recall, f1 = (float(confusion.value(Metric(kind, name))) for kind in ("precision", "recall", "f1"))
    expected = sum(confusion.expected.values()) if name is None else confusion.expected[name]
    return ClassScores(name=name or "", precision=precision, recall=recall, f1=f1, expected=float(expected))


def side_by_side(evidence: Evidence, directions: dict[str, Better], notes: list[Problem]) -> Variants | None:
    """Adds to `notes` where a variant shares few inputs with the first."""
    table, rows = evidence.table, []
    for key in sorted(table.scores) if evidence.variants else ():
        sample = evidence.scores.sample(key)
        if not sample.variants - {table.no_variant}:
            continue
        subjects = [KeySelector(key)]
        if key in table.predictions and len(sample.confusion.classes) <= MAX_CLASSES:
            subjects.append(KeySelector(key, metric=Metric("f1")))
        own = [
            VariantRow(key=str(named), lower_is_better=directions[key] == "lower", scores=list(_cells(named, evidence)))
            for named in subjects
        ]
        notes += _caveats(own[0], evidence.variants)
        rows += own
    return Variants(names=evidence.variants, is_repeated=evidence.scores.is_repeated, rows=rows) if rows else None


def _caveats(row: VariantRow, variants: list[str]) -> Iterator[Problem]:
    first, *others = row["scores"]
    for name, score in zip(variants[1:], others, strict=True):
        if first and score and score["paired"] < 0.9 * max(first["scored"], score["scored"]):
            yield Problem(Kind.FEW_SHARED_INPUTS, row["key"], name=name, number=score["paired"])


def _cells(named: KeySelector, evidence: Evidence) -> Iterator[VariantScore | None]:
    scores = evidence.scores
    samples = [scores.sample(named.key, Slice(variant=variant)) for variant in evidence.variants]
    first, first_inputs = samples[0], scores.inputs_of(samples[0].ids)
    for sample in samples:
        if not sample.rows:
            yield None
            continue
        total = float(exact.total(sample.trial_values)) if named.key in USAGE_KEYS else None
        own = VariantScore(**estimate(sample, named.metric), paired=0, change=None, change_interval=None, total=total)
        if first.rows and sample is not first:
            pairs = pair(first, first_inputs, sample, scores.inputs_of(sample.ids), named.metric)
            if pairs.ids:
                own["paired"], own["change"] = len(pairs.ids), float(pairs.delta)
                own["change_interval"] = pairs.interval if any(pairs.differences) else None
        yield own


_SHOWN_OUTCOMES = ("passed", "failed", "errored", "crashed", "skipped", "xfailed", NOT_RUN)


def describe(
    evidence: Evidence, checks: Sequence[CheckResult], examples: list[ExampleCase], notes: list[Problem]
) -> Figures:
    """`examples` are the cases behind the missed checks. Adds to `notes` what a reader of the figures should know."""
    run, scores, directions = evidence.run, evidence.scores, directions_of(evidence)
    outcomes = Counter(scores.case_outcomes)
    cases = outcomes.total()
    comparison = _compare(evidence, evidence.pairing, checks, directions) if evidence.pairing else None
    candidates = worst_cases.find(evidence, checks, examples, comparison)
    keys = [describe_key(evidence, key, directions[key]) for key in sorted(run.table.scores)]
    notes += slices.find(evidence, checks, keys)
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
        scopes={
            name: KeyScope(key=key, tag=tag, variant=variant) for name, (key, (tag, variant), _) in subjects.items()
        },
        errors=group_errors(run),
        culprits=worst_cases.describe(candidates, run),
        where=worst_cases.condition(candidates, scores),
    )


def totals(tally: UsageTotal) -> CallTotals:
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
