"""Makes each check one for each variant, and sets the variants side by side."""

from collections.abc import Iterator
from typing import NamedTuple

from potato_xdist.config.gate import Gate
from potato_xdist.config.thresholds import Direction, Threshold
from potato_xdist.model.classes import MAX_CLASSES
from potato_xdist.model.summary import VariantRow, Variants, VariantScore
from potato_xdist.scoring.baseline.pairs import pair
from potato_xdist.scoring.directions import with_known_direction
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.figures.keys import estimate
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.pass_rates import PassRate, pass_rates
from potato_xdist.scoring.scores.subjects import Named
from potato_xdist.util.text import counted


def variants_of(named: Named, evidence: Evidence) -> dict[str, Named]:
    """The subject in each variant that has such a score, or should have. None, if it picks its own variant.

    The tests without the parameter count as one more variant.
    """
    scores = evidence.scores
    if not evidence.variants or scores.table.slice(named.tag).variant:
        return {}
    scoring, found = scores.sample(named.key, named.tag).variants, {}
    for variant in filter(None, (*evidence.variants, scores.table.no_variant)):
        own = named.in_variant(variant)
        if variant in scoring or evidence.missing(own.key, own.tag).is_unexcused:
            found[variant] = own
    return found


def _subjects(rule: Threshold | Direction, evidence: Evidence) -> list[str]:
    if isinstance(rule, Threshold) and rule.statistic == "sum" and rule.is_upper:  # a bill is of the whole run
        return [rule.subject]
    return [*map(str, variants_of(evidence.scores.resolve(rule.subject), evidence).values())] or [rule.subject]


class Rules(NamedTuple):
    """A gate's checks, with one for each variant."""

    thresholds: list[Threshold]
    directions: list[Direction]
    pass_rates: list[PassRate]
    typed: dict[str, str]  # the name of the rule behind each

    @classmethod
    def of(cls, gate: Gate, evidence: Evidence) -> "Rules":
        rules = cls([], [], [*pass_rates(gate.min_pass_rate, evidence)] if gate.min_pass_rate else [], {})
        for rule in gate.rules:
            if isinstance(rule, Direction):
                rule = with_known_direction(rule, evidence)
            for subject in _subjects(rule, evidence):
                if isinstance(rule, Threshold):
                    before, _, after = rule.name.rpartition(rule.subject)
                    rules.thresholds.append(rule._replace(name=(name := before + subject + after), subject=subject))
                    rules.typed[name] = rule.name
                elif (direction := rule._replace(subject=subject)) not in rules.directions:
                    rules.directions.append(direction)
                    rules.typed[direction.name] = rule.name
        return rules

    @property
    def names(self) -> list[str]:
        return [each.name for kind in (self.thresholds, self.directions, self.pass_rates) for each in kind]


def side_by_side(evidence: Evidence, lower_is_better: set[str]) -> Variants | None:
    scores, rows = evidence.scores, []
    for key in sorted(scores.table.scores) if evidence.variants else ():
        subjects = [Named(key)]
        if key in scores.table.predictions and len(scores.sample(key).confusion.classes) <= MAX_CLASSES:
            subjects.append(Named(key, None, Metric("f1")))
        if (scoring := scores.sample(key).variants) - {scores.table.no_variant}:
            for named in subjects:
                cells = [*_cells(named, [each if each in scoring else None for each in evidence.variants], evidence)]
                rows.append(VariantRow(key=str(named), lower_is_better=key in lower_is_better, scores=cells))
            evidence.notes += _caveats(rows[-len(subjects)], evidence.variants)
    return Variants(names=evidence.variants, rows=rows) if rows else None


def _caveats(row: VariantRow, variants: list[str]) -> Iterator[str]:
    first, *others = row["scores"]
    for name, score in zip(variants[1:], others, strict=True):
        if first and score and score["paired"] < 0.9 * max(first["scored"], score["scored"]):
            yield f"{row['key']}: {name} is compared with the first on only {counted(score['paired'], 'shared case')}"


def _cells(named: Named, variants: list[str | None], evidence: Evidence) -> Iterator[VariantScore | None]:
    scores = evidence.scores
    first = scores.sample(named.key, variants[0]) if variants[0] else None
    inputs = scores.inputs_of(first.ids) if first else []
    for variant in variants:
        if not variant:
            yield None
            continue
        sample = scores.sample(named.key, variant)
        own = VariantScore(**estimate(sample, named.metric), paired=0, change=None, change_interval=None)
        if first and sample is not first:
            pairs = pair(first, inputs, sample, scores.inputs_of(sample.ids), named.metric)
            if pairs.ids:
                own.update({"paired": len(pairs.ids), "change": float(pairs.delta), "change_interval": pairs.interval})
        yield own
