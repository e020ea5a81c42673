"""Describes each key's predictions: by class, and as a confusion matrix."""

from collections.abc import Iterator

from potato_xdist.model.classes import MAX_CLASSES
from potato_xdist.model.summary import ClassScores, Predictions
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths.confusion import Confusion, Metric
from potato_xdist.scoring.scores.subjects import Named
from potato_xdist.scoring.variants import variants_of


def describe_predictions(evidence: Evidence) -> Iterator[Predictions]:
    for key in map(Named, sorted(evidence.scores.table.predictions)):
        for named in variants_of(key, evidence).values() or [key]:
            confusion = evidence.scores.sample(named.key, named.tag).confusion
            if len(confusion.classes) > MAX_CLASSES:
                evidence.notes.append(f"{named} has over {MAX_CLASSES:,} classes, so it has no table of them")
            elif confusion.classes:
                places = {name: place for place, name in enumerate(confusion.classes)}
                cells = sorted(confusion.cells.items(), key=lambda each: each[0][::-1])
                yield Predictions(
                    key=str(named),
                    average=_scores(confusion, None),
                    classes=[_scores(confusion, name) for name in confusion.classes],
                    confusion=[(places[cell.expected], places[cell.predicted], float(cases)) for cell, cases in cells],
                )


def _scores(confusion: Confusion, name: str | None) -> ClassScores:
    precision, recall, f1 = (float(confusion.value(Metric(kind, name))) for kind in ("precision", "recall", "f1"))
    expected = sum(confusion.expected.values()) if name is None else confusion.expected[name]
    return ClassScores(name=name or "", precision=precision, recall=recall, f1=f1, expected=float(expected))
