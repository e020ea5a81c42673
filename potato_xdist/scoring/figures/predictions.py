"""Describes each key's predictions: by class, and as a confusion matrix."""

from potato_xdist.model.classes import MAX_CLASSES
from potato_xdist.model.summary import ClassScores, Predictions
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths.confusion import Confusion, Metric
from potato_xdist.scoring.problems import Kind, Problem
from potato_xdist.scoring.scores.subjects import Named


def describe_predictions(evidence: Evidence, notes: list[Problem]) -> list[Predictions]:
    """Adds to `notes` the keys with too many classes."""
    described = []
    for key in map(Named, sorted(evidence.table.predictions)):
        for named in evidence.in_each_variant(key) or [key]:
            confusion = evidence.scores.sample(named.key, named.slice).confusion
            if len(confusion.classes) > MAX_CLASSES:
                notes.append(Problem(Kind.NO_TABLE_OF_CLASSES, name=str(named), limit=MAX_CLASSES))
            elif confusion.classes:
                described.append(_predictions(named, confusion))
    return described


def _predictions(named: Named, confusion: Confusion) -> Predictions:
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
