"""This module reads what is stored in other formats than the current one: Potato's, and our older ones."""

from typing import Any, cast

import orjson
from msgspec import Raw

from potato_xdist.model.codec import as_score, plain
from potato_xdist.model.results import (
    LOGGED,
    CaseKey,
    Ending,
    Feedback,
    Json,
    Result,
    looks_like_a_score,
    older_error_type,
    without_trial,
)
from potato_xdist.model.summary import Better, CauseSummary, Summary, plain_cause


def numbers(scores: Json) -> dict[str, float]:
    """Return the scores that are numbers. Potato writes null or NaN for a case that it could not score."""
    # NaN is the only value that differs from itself.
    return {plain(key): as_score(key, score) for key, score in scores.items() if score is not None and score == score}


def from_potato(theirs: Json) -> Result:
    """Turn one result of a record that Potato wrote into one of ours."""
    case = plain(str(theirs["example_id"]))
    comments: dict[str, Any] = {item.get("key"): item.get("comment") for item in theirs.get("results") or ()}
    feedback = [
        Feedback(key, score, comment=plain(str(comments.get(key) or "")))
        for key, score in numbers(theirs["scores"]).items()
    ]
    result = Result.of(CaseKey(case, case), Ending(), feedback)
    result.load({name: Raw(orjson.dumps(plain(value))) for name, value in theirs.items() if name in LOGGED})
    return result


def from_format_1(result: Result) -> Result:
    """Set `parent` on a result of format 1, and return it.

    That format didn't mark subcases, but their ids show them: `test_qa::peru` is a subcase of its test, `test_qa`.
    """
    for trial in (result, *result.trials):
        owners = (trial.test, without_trial(trial.test))
        trial.parent = next((owner for owner in owners if trial.id.startswith(f"{owner}::")), None)
    return result


def complete_summary(stored: Json) -> Summary:
    """Give a stored summary, in place, the fields that its format lacks. Raise KeyError if it is damaged."""
    _fill(stored, sample=None, model_calls=None, variants=None, predictions=[], errors=[], where=None, changes=None)
    _fill(stored, causes=None, clues=[], disagreement=None, scopes={}, rerun_needs=[])
    if missing := Summary.__required_keys__ - stored.keys():
        raise KeyError(min(missing))
    for key in stored["keys"]:
        _complete_key(key)
    for check in stored["checks"]:
        _complete_check(check, stored["enforced"])
    if stored["changes"]:
        _fill(stored["changes"], untracked=[])
    if stored["comparison"]:
        _complete_comparison(stored["comparison"])
    for case in stored["culprits"]:
        _fill(case, comment="", place=None, error_type=older_error_type(case["reason"], case["error"]))
    if stored["model_calls"]:
        _fill(stored["model_calls"], by_model={}, judge=None, judge_by_model={})
    if stored["variants"]:
        _complete_variants(stored["variants"])
    _complete_causes(stored)
    return cast(Summary, stored)


def _complete_key(key: Json) -> None:
    _fill(key, trials=key["scored"], unscored_trials=0, excused_by_mark=0, not_applicable=0, tags_left_out=0)
    _fill(key, direction=_direction(key))
    for tag in key["tags"].values():
        _fill(tag, change=None)


def _complete_comparison(comparison: Json) -> None:
    _fill(comparison, before=None)
    for change in comparison["keys"]:
        _fill(change, mean_drop=None, mean_gain=None, unscored=0, direction="higher")
        _fill(change, varied_worse=0, varied_better=0, varied_by=None)


def _complete_variants(variants: Json) -> None:
    _fill(variants, is_repeated=False)
    for row in variants["rows"]:
        for score in filter(None, row["scores"]):
            _fill(score, total=None)


def _complete_causes(stored: Json) -> None:
    if stored["causes"] is None:
        stored["causes"] = _causes(stored)
    for cause_or_check in (*stored["causes"], *stored["checks"]):
        _fill(cause_or_check, offers=[])
    # An older cause doesn't name its checks, but its headlines quote the first line of each one's message.
    missed = [check for check in stored["checks"] if check["message"]]
    for cause in stored["causes"]:
        headlines = "\n".join(cause["headlines"])
        _fill(cause, checks=[check["name"] for check in missed if check["message"][0] in headlines])


def _causes(stored: Json) -> list[CauseSummary]:
    """Make up the causes of a summary that has none: one for each failed check, gap and problem."""
    causes = []
    for headline, *details in (check["message"] for check in stored["checks"] if check["status"] == "FAILED"):
        causes.append(plain_cause(headline) | {"details": details})
    if causes:
        causes[0]["cases"] = [case["id"] for case in stored["culprits"] if case["key"]]
    causes += (plain_cause(f"INCOMPLETE: {gap}") for gap in stored["gaps"])
    return causes + [plain_cause(f"FAILED: {problem}") for problem in stored["problems"]]


def _complete_check(check: Json, is_enforced: bool) -> None:
    name = check["name"]
    has_a_value = check["actual"] is not None
    kind = _kind_of(check)
    if check.get("is_open"):
        status = "open"
    elif check["passed"]:
        status = "ok"
    elif is_enforced or (kind == "pass rate" and has_a_value):
        status = "FAILED"
    else:
        status = "missed"
    # The formats whose checks have no `variant` show a p as a bare number.
    if kind == "no-regression" and has_a_value and "variant" not in check:
        check["shown"] = f"p = {check['shown']}"
    has_zeros = name == check["key"] and not check["is_mean"] and has_a_value
    _fill(check, rule=name, kind=kind, has_zeros=has_zeros, is_open=False, status=status)
    _fill(check, tag=None, variant=None, is_met=check["passed"], unproved_drop=None, scored=None, is_judged=True)
    _fill(check, fall=None, why_not_judged=None)


def _kind_of(check: Json) -> str:
    if check["requirement"].startswith("p "):
        return "no-regression"
    return "threshold" if check["key"] else "pass rate"


def _direction(key: Json) -> Better:
    """Guess a key's direction. Format 1 says only where lower is better.

    Otherwise higher is better for scores from 0 to 1, unless all are in the histogram's first bar, as costs would be.
    """
    if key["lower_is_better"]:
        return "lower"
    bars = key["histogram"]
    is_tiny = key["mean"] > 0 and not key["is_binary"] and not any(bars["counts"][1:])
    return "higher" if looks_like_a_score(key["key"], bars["low"], bars["high"]) and not is_tiny else None


def _fill(stored: Json, **defaults: object) -> None:
    """Set the fields that `stored` lacks."""
    stored.update(defaults | stored)
