"""Results in layouts other than today's: Potato's, and our format 1."""

from typing import Any

import orjson
from msgspec import Raw

from potato_xdist.model.codec import as_score, plain
from potato_xdist.model.results import LOGGED, CaseKey, Ending, Feedback, Json, Result, without_trial


def numbers(scores: Json) -> dict[str, float]:
    """Potato writes null or NaN for a case that it could not score."""
    return {plain(key): as_score(key, score) for key, score in scores.items() if score is not None and score == score}


def from_potato(theirs: Json) -> Result:
    case = plain(str(theirs["example_id"]))
    comments: dict[str, Any] = {each.get("key"): each.get("comment") for each in theirs.get("results") or ()}
    feedback = [
        Feedback(key, score, comment=plain(str(comments.get(key) or "")))
        for key, score in numbers(theirs["scores"]).items()
    ]
    result = Result.of(CaseKey(case, case), Ending(), feedback)
    result.load({name: Raw(orjson.dumps(plain(value))) for name, value in theirs.items() if name in LOGGED})
    return result


def from_format_1(result: Result) -> Result:
    """It didn't mark subcases, but their ids show them."""
    for trial in (result, *result.trials):
        owners = (trial.test, without_trial(trial.test))
        trial.parent = next((each for each in owners if trial.id.startswith(f"{each}::")), None)
    return result
