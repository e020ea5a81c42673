"""The small file that `accept` writes: ids and scores, a sorted line for each case, so that its diff reads well."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from potato_xdist.classes import Prediction
from potato_xdist.codec import digest
from potato_xdist.results import CaseKey, Ending, Feedback, Json, Result, combine_trials
from potato_xdist.scoring.missing import MissingScores
from potato_xdist.table import RunData

FORMAT = 1
MARK = "potato_xdist_baseline"  # the field that holds the format's version

_Score = float | None  # None where the case should have had one


class _Case(Struct, omit_defaults=True):
    id: str
    scores: dict[str, _Score | list[_Score]]  # a list has one for each trial
    predictions: dict[str, list[Prediction]] = {}  # of the trials that have a score
    file: str | None = None  # where the id doesn't tell it


def encode(head: Json, run: RunData) -> Iterator[bytes]:
    finder = MissingScores(run)
    missing = {key: Counter(finder.find(key).cases) for key in sorted(run.table.scores)}
    if logged := {key: min(ways) for key, ways in sorted(run.table.directions.items()) if len(ways) == 1}:
        head = head | {"lower_is_better": logged}
    yield msgspec.json.format(msgspec.json.encode({MARK: FORMAT, **head}), indent=2)[:-2] + b',\n  "cases": ['
    expected = {cell.expected for cells in run.table.predictions.values() for cell in cells.values()}
    separator = b"\n    "
    for result in run.results():
        case = _Case(result.id, {})
        for key, times in missing.items():
            scores: list[_Score] = [each.scores[key] for each in result.each_trial if key in each.scores]
            if scores := scores + [None] * times[result.id]:
                case.scores[key] = scores if len(scores) > 1 else scores[0]
        for trial in result.each_trial:
            for key, (predicted, wanted) in sorted((trial.predictions or {}).items()):
                # A class that no case expects is the model's own text.
                shown = predicted if predicted in expected else f"#{digest(predicted)[:10]}"
                case.predictions.setdefault(key, []).append(Prediction(shown, wanted))
        if not result.id.startswith((file := result.test.partition("::")[0]) + "::"):
            case.file = file
        if case.scores:
            yield separator + msgspec.json.format(msgspec.json.encode(case), indent=0)
            separator = b",\n    "
    yield b"\n  ]\n}\n"


def decode(document: Json) -> list[Result]:
    cases = msgspec.convert(document["cases"], list[_Case])
    keys = {key for case in cases for key in case.scores}
    directions = msgspec.convert(document.get("lower_is_better", {}), dict[str, bool])
    return [_result(case, keys, directions) for case in cases]


def _result(case: _Case, keys: set[str], directions: dict[str, bool]) -> Result:
    by_key = {key: scores if isinstance(scores, list) else [scores] for key, scores in case.scores.items()}
    test = f"{case.file}::{case.id}" if case.file else case.id
    trials, predictions = [], {key: iter(cells) for key, cells in case.predictions.items()}
    for trial in range(max([1, *map(len, by_key.values())])):
        scores = {key: each[trial] for key, each in by_key.items() if trial < len(each)}
        feedback = [Feedback(key, score) for key, score in scores.items() if score is not None]
        ending = Ending("passed" if len(feedback) == len(scores) else "errored")
        result = Result.of(CaseKey(test, case.id, trial), ending, feedback)
        result.not_applicable = dict.fromkeys(keys - scores.keys(), "") or None
        scored = {key: next(predictions[key], None) for key in result.scores.keys() & predictions.keys()}
        result.predictions = {key: cell for key, cell in scored.items() if cell} or None
        result.lower_is_better = directions or None
        result.load({})
        trials.append(result)
    return combine_trials(trials)
