"""Sets the variants side by side."""

from collections.abc import Iterator

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.classes import MAX_CLASSES
from potato_xdist.model.summary import Better, VariantRow, Variants, VariantScore
from potato_xdist.model.table import Slice
from potato_xdist.scoring.baseline.pairs import pair
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.figures.keys import estimate
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.problems import Kind, Problem
from potato_xdist.scoring.scores.subjects import Named
from potato_xdist.util import exact


def side_by_side(evidence: Evidence, directions: dict[str, Better], notes: list[Problem]) -> Variants | None:
    """Adds to `notes` where a variant shares few inputs with the first."""
    table, rows = evidence.table, []
    for key in sorted(table.scores) if evidence.variants else ():
        sample = evidence.scores.sample(key)
        if not sample.variants - {table.no_variant}:
            continue
        subjects = [Named(key)]
        if key in table.predictions and len(sample.confusion.classes) <= MAX_CLASSES:
            subjects.append(Named(key, metric=Metric("f1")))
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


def _cells(named: Named, evidence: Evidence) -> Iterator[VariantScore | None]:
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
