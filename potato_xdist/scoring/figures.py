"""This module works out the figures that reports show, none of which changes a verdict.

`describe` gathers them all: for each key, for its predictions, for the variants, and for the errors.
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

_MAX_TAGS = 100  # So many tags are summarized for each key. A threshold may still name any tag.
_BINS = 10  # in a histogram
_MOST_DISTINCT_SCORES = 10  # A key with more is a measurement, such as a latency.
_ENOUGH_SHARED_INPUTS = 0.9  # of a variant's cases
_SHOWN_OUTCOMES = ("passed", "failed", "errored", "crashed", "skipped", "xfailed", NOT_RUN)


def describe(
    evidence: Evidence, checks: Sequence[CheckResult], examples: list[ExampleCase], notes: list[Problem]
) -> Figures:
    """Return all the figures of a run, and append to `notes` what their reader should know.

    `examples` are the cases behind the missed checks.
    """
    run, scores = evidence.run, evidence.scores
    directions = directions_of(evidence)
    outcomes = Counter(scores.case_outcomes)
    cases = outcomes.total()
    comparison = _compare(evidence, evidence.pairing, checks, directions) if evidence.pairing else None
    candidates = worst_cases.find(evidence, checks, examples, comparison)
    keys = [_describe_key(evidence, key, directions[key]) for key in sorted(run.table.scores)]
    notes += slices.hidden_losses(evidence, checks, keys)
    predictions = _describe_predictions(evidence, notes)
    variants = _describe_variants(evidence, directions, notes)
    return Figures(
        cases=cases,
        outcomes={outcome: outcomes[outcome] for outcome in _SHOWN_OUTCOMES if outcomes[outcome]},
        retries=run.facts.retries,
        sample=Sampled(ran=cases - outcomes[NOT_RUN], of=cases) if run.facts.sampling else None,
        model_calls=_model_calls(evidence.spending),
        keys=keys,
        disagreement=_disagreement(scores),
        variants=variants,
        predictions=predictions,
        comparison=comparison,
        scopes=_scopes(scores, predictions, variants, comparison),
        errors=_group_errors(run),
        culprits=worst_cases.describe(candidates, run),
        where=worst_cases.condition(candidates, scores),
    )


def _scopes(
    scores: Scores, predictions: list[Predictions], variants: Variants | None, comparison: Comparison | None
) -> dict[str, KeyScope]:
    """Split the name of each row, such as `f1(intent)[refund]`, into its key, tag and variant, so no report has to."""
    names = [row["key"] for row in predictions]
    if variants:
        names += (row["key"] for row in variants["rows"])
    if comparison:
        names += (row["key"] for row in comparison["keys"])
    scopes = {}
    for name in names:
        selector = scores.resolve(name)
        scopes[name] = KeyScope(key=selector.key, tag=selector.slice.tag, variant=selector.slice.variant)
    return scopes


def _describe_key(evidence: Evidence, key: str, direction: Better) -> KeySummary:
    """Return a key's mean, interval, histogram and tags, and how many cases lack its score."""
    sample = evidence.scores.sample(key)
    by_tag = evidence.scores.by_tag(key)
    missing = evidence.missing(key)
    is_binary = exact.is_binary(sample.values)
    changes = _changes_by_tag(evidence, sample, by_tag)
    kept = _tags_to_show(by_tag, changes, direction)
    unscored = {*missing.cases, *missing.loops, *missing.by_mark, *missing.not_applicable, *missing.not_run}
    unscored.update(missing.ambiguous)
    return KeySummary(
        key=key,
        **_estimate(sample),
        expected=len(sample.values) + (len(unscored.difference(sample.ids)) if unscored else 0),
        trials=len(sample.trial_values),
        unscored_trials=len(missing.trials) if evidence.scores.is_repeated else 0,
        excused_by_mark=len(set(missing.by_mark)),
        not_applicable=len(set(missing.not_applicable)),
        is_binary=is_binary,
        lower_is_better=direction == "lower",
        direction=direction,
        histogram=_histogram(key, sample.values, is_binary),
        tags={tag: TagSummary(**_estimate(by_tag[tag]), change=changes.get(tag)) for tag in sorted(kept)},
        tags_left_out=len(by_tag) - len(kept),
    )


def _changes_by_tag(evidence: Evidence, sample: Sample, by_tag: dict[str, Sample]) -> dict[str, float]:
    """Return how each tag's mean changed since the baseline, over the cases that both runs scored."""
    if not by_tag or not evidence.pairing:
        return {}
    pairs = evidence.pairing.pairs(sample)
    places = {case: place for place, case in enumerate(pairs.ids)}
    changes = {}
    for tag, tagged in by_tag.items():
        paired = [places[case] for case in tagged.ids if case in places]
        if paired:
            before = exact.mean([pairs.before[place] for place in paired])
            after = exact.mean([pairs.after[place] for place in paired])
            changes[tag] = float(after - before)
    return changes


def _tags_to_show(by_tag: dict[str, Sample], changes: dict[str, float], direction: Better) -> list[str]:
    """Return all the tags or, if there are too many, those that tell most.

    They are taken in turns: the one with the worst mean, the one with the worst change, the largest, then the second
    of each, and so on. If the key has no direction, both the lowest and the highest count as worst.
    """
    largest_first = sorted(by_tag, key=lambda tag: (-len(by_tag[tag].values), tag))
    if len(largest_first) <= _MAX_TAGS:
        return largest_first
    means = {tag: float(by_tag[tag].mean) for tag in largest_first}
    worst_first = [
        sorted(largest_first, key=lambda tag: figures.get(tag, 0.0), reverse=is_highest_worst)
        for figures in ([means, changes] if changes else [means])
        for is_highest_worst in ([direction == "lower"] if direction else [False, True])
    ]
    in_turns = chain.from_iterable(zip(*worst_first, largest_first, strict=True))
    return list(dict.fromkeys(in_turns))[:_MAX_TAGS]


def _disagreement(scores: Scores) -> Disagreement | None:
    """Return the cases whose trials differ in outcome or in a score, or None if there is none."""
    if not scores.is_repeated:
        return None
    cases = {case for case, outcomes in scores.trial_outcomes.items() if len(set(outcomes) - {NOT_RUN}) > 1}
    for key in scores.table.scores.keys() - USAGE_KEYS:
        sample = scores.sample(key)
        # Measurements such as latency always differ, and would hide the cases that flip.
        if len(set(sample.trial_values)) <= _MOST_DISTINCT_SCORES:
            cases.update(case for case, values in sample.trials.items() if len(set(values)) > 1)
    return Disagreement(cases=len(cases), examples=sorted(cases)[:3]) if cases else None


def _estimate(sample: Sample, metric: Metric | None = None) -> Estimate:
    """Return the mean of the scores with its interval, or else the `metric` of the predictions, which has none."""
    if metric:
        return Estimate(mean=float(sample.confusion.value(metric)), interval=None, scored=len(sample.predictions))
    mean = float(sample.mean)
    ceiling = None if sample.key in USAGE_KEYS else statistics.ceiling_of(sample.trial_values)
    interval = statistics.mean_interval(sample.values, mean, ceiling, sample.scores.groups_of(sample.ids))
    if interval and interval[0] < 0 <= min(sample.trial_values):  # A cost or a time can't be below 0.
        interval[0] = 0.0
    return Estimate(mean=mean, interval=interval, scored=len(sample.values))


def _histogram(key: str, values: exact.Values, is_binary: bool) -> Histogram:
    if is_binary:
        return Histogram(low=0.0, high=1.0, counts=[values.count(0.0), values.count(1.0)])
    low, high = float(min(values)), float(max(values))
    if looks_like_a_score(key, low, high):
        low, high = 0.0, 1.0
    width = high - low or 1.0
    bins = Counter(int((value - low) / width * _BINS) for value in values)
    bins[_BINS - 1] += bins[_BINS]  # The top of the range belongs to the last bin.
    return Histogram(low=low, high=high, counts=[bins[index] for index in range(_BINS)])


def _group_errors(run: RunData) -> list[ErrorGroup]:
    """Return the run's errors by type. The commonest comes first, but failed assertions come last."""
    table = run.table
    cases: dict[str, dict[str | None, set[str]]] = defaultdict(lambda: defaultdict(set))  # by type, then by place
    for row, (error_type, place) in table.errors.items():
        cases[error_type][place].add(table.ids[row])
    if not cases:
        return []
    groups = [_error_group(error_type, by_place) for error_type, by_place in cases.items()]

    # The table has no messages, so we read the results of the examples. Of trials that failed alike, the first wins.
    messages: dict[tuple[str, str, str | None], str | None] = {}
    for result in run.results({group["example"] for group in groups}):
        for trial in reversed(result.each_trial):
            messages[result.id, trial.fault, trial.place] = trial.error
    for group in groups:
        group["error"] = messages.get((group["example"], group["type"], group["place"]))
    return sorted(groups, key=lambda group: (group["type"] == "AssertionError", -group["cases"], group["type"]))


def _error_group(error_type: str, cases_by_place: dict[str | None, set[str]]) -> ErrorGroup:
    """Describe the errors of one type, without their message. The example is from the commonest known place."""
    commonest = min(cases_by_place, key=lambda place: (not place, -len(cases_by_place[place]), place))
    return ErrorGroup(
        type=error_type,
        cases=len(set().union(*cases_by_place.values())),
        place=commonest,
        other_places=len(cases_by_place.keys() - {commonest, None}),
        example=min(cases_by_place[commonest]),
        error=None,
    )


def _describe_predictions(evidence: Evidence, notes: list[Problem]) -> list[Predictions]:
    """Describe each key's predictions, in each variant. A key with too many classes gets a note in `notes` instead."""
    described = []
    for key in map(KeySelector, sorted(evidence.table.predictions)):
        for selector in evidence.in_each_variant(key) or [key]:
            confusion = evidence.scores.sample(selector.key, selector.slice).confusion
            if len(confusion.classes) > MAX_CLASSES:
                notes.append(Problem(Kind.NO_TABLE_OF_CLASSES, name=str(selector), limit=MAX_CLASSES))
            elif confusion.classes:
                described.append(_predictions(selector, confusion))
    return described


def _predictions(selector: KeySelector, confusion: Confusion) -> Predictions:
    places = {name: place for place, name in enumerate(confusion.classes)}
    cells = [(places[cell.expected], places[cell.predicted], float(cases)) for cell, cases in confusion.cells.items()]
    return Predictions(
        key=str(selector),
        average=_class_scores(confusion, None),
        classes=[_class_scores(confusion, name) for name in confusion.classes],
        confusion=sorted(cells),
    )


def _class_scores(confusion: Confusion, name: str | None) -> ClassScores:
    """Return the precision, recall and F1 of one class or, if `name` is None, their averages over all classes."""
    precision, recall, f1 = (float(confusion.value(Metric(kind, name))) for kind in ("precision", "recall", "f1"))
    expected = sum(confusion.expected.values()) if name is None else confusion.expected[name]
    return ClassScores(name=name or "", precision=precision, recall=recall, f1=f1, expected=float(expected))


def _describe_variants(evidence: Evidence, directions: dict[str, Better], notes: list[Problem]) -> Variants | None:
    """Set the variants side by side, with a row for each key, and one for its F1 if it has predictions.

    A variant that shares few inputs with the first gets a note in `notes`.
    """
    if not evidence.variants:
        return None
    table = evidence.table
    rows = []
    for key in sorted(table.scores):
        sample = evidence.scores.sample(key)
        if not sample.variants - {table.no_variant}:
            continue
        row = _variant_row(KeySelector(key), evidence, directions[key])
        rows.append(row)
        notes += _few_shared_inputs(row, evidence.variants)
        if key in table.predictions and len(sample.confusion.classes) <= MAX_CLASSES:
            rows.append(_variant_row(KeySelector(key, metric=Metric("f1")), evidence, directions[key]))
    return Variants(names=evidence.variants, is_repeated=evidence.scores.is_repeated, rows=rows) if rows else None


def _variant_row(selector: KeySelector, evidence: Evidence, direction: Better) -> VariantRow:
    scores = list(_variant_scores(selector, evidence))
    return VariantRow(key=str(selector), lower_is_better=direction == "lower", scores=scores)


def _few_shared_inputs(row: VariantRow, variants: list[str]) -> Iterator[Problem]:
    first, *others = row["scores"]
    for name, score in zip(variants[1:], others, strict=True):
        if first and score and score["paired"] < _ENOUGH_SHARED_INPUTS * max(first["scored"], score["scored"]):
            yield Problem(Kind.FEW_SHARED_INPUTS, row["key"], name=name, number=score["paired"])


def _variant_scores(selector: KeySelector, evidence: Evidence) -> Iterator[VariantScore | None]:
    """Yield each variant's score, or None if it has none. Its change is from the first variant, on shared inputs."""
    scores = evidence.scores
    samples = [scores.sample(selector.key, Slice(variant=variant)) for variant in evidence.variants]
    first = samples[0]
    first_inputs = scores.inputs_of(first.ids)
    for sample in samples:
        if not sample.rows:
            yield None
            continue
        total = float(exact.total(sample.trial_values)) if selector.key in USAGE_KEYS else None
        estimate = _estimate(sample, selector.metric)
        score = VariantScore(**estimate, paired=0, change=None, change_interval=None, total=total)
        if first.rows and sample is not first:
            pairs = pair(first, first_inputs, sample, scores.inputs_of(sample.ids), selector.metric)
            if pairs.ids:
                score["paired"] = len(pairs.ids)
                score["change"] = float(pairs.delta)
                score["change_interval"] = pairs.interval if any(pairs.differences) else None
        yield score


def totals(usage: UsageTotal) -> CallTotals:
    """Return the calls, tokens and cost in the form that a summary stores."""
    return CallTotals(calls=usage.calls, tokens=usage.tokens, cost=usage.cost, unpriced=usage.unpriced)


def _model_calls(spending: Spending) -> ModelCalls | None:
    if spending.is_empty:
        return None
    return ModelCalls(
        made=totals(spending.made),
        reused=totals(spending.reused),
        by_model={model: totals(usage) for model, usage in sorted(spending.by_model.items())},
        judge=totals(spending.judge) if spending.judge.calls else None,
        judge_by_model={model: totals(usage) for model, usage in sorted(spending.judge_by_model.items())},
    )


def _compare(
    evidence: Evidence, pairing: Pairing, checks: Sequence[CheckResult], directions: dict[str, Better]
) -> Comparison:
    """Return the change of every key since the baseline. A key that a check compared keeps that check's figures."""
    changes = {}
    for check in checks:
        if check.change:
            change = check.change.copy()
            if check.value is not None:  # This is the p that decided, which allows for the other tests.
                change["p_value"] = float(check.value)
            changes[change["key"]] = change
    for key in (evidence.table.scores.keys() | pairing.scores.table.scores.keys()) - changes.keys():
        if counts_judges_differently(key, evidence.spending, pairing):
            continue
        change = pairing.pairs(evidence.scores.sample(key)).describe(key, directions[key] == "lower")
        change["direction"] = directions[key]
        if pairing.baseline.picked_the_cases:
            change.update({"gone": 0, "p_value": None, "interval": None})
        changes[key] = change
    return Comparison(
        baseline=pairing.baseline.name,
        before=pairing.before_record,
        keys=[changes[name] for name in sorted(changes)],
        shifted=len(pairing.inputs.changed),
        notes=[],
    )
