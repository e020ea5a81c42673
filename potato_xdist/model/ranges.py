"""The lowest and the highest score that a key can have."""

from typing import Any

from potato_xdist.model.codec import as_score
from potato_xdist.util.text import shorten

__tracebackhide__ = True

Range = tuple[float, float]
OF_A_BOOL: Range = (0.0, 1.0)


def as_range(given: Any) -> Range | None:
    """The user's `range=`, checked."""
    if given is None:
        return None
    problem = ValueError(
        f"range is two finite numbers, the lower one first, as in range=(1, 5), not {shorten(repr(given), 80)}"
    )
    if not isinstance(given, tuple | list):  # Python's own range(1, 3) has two members, and leaves out its end
        raise problem
    try:
        low, high = (as_score("range", end) for end in given)
    except (TypeError, ValueError):
        raise problem from None
    if low >= high:
        raise problem
    return low, high


def score_and_range(key: str, score: Any, declared: Range | None) -> tuple[float, Range | None]:
    """The score as a number, and its range: the declared one, or else a bool's. Raises if it is outside."""
    number = as_score(key, score)
    if declared is None:
        return number, OF_A_BOOL if _is_a_bool(score) else None
    low, high = declared
    if not low <= number <= high:
        raise ValueError(
            f"the score for {key!r} is {number!r}, outside its range of {low:.15g} to {high:.15g}: "
            "fix the score, or widen range="
        )
    return number, declared


def _is_a_bool(score: object) -> bool:
    """Python's, numpy's or a tensor's."""
    if isinstance(score, int | float):
        return isinstance(score, bool)
    return hasattr(score, "item") and isinstance(score.item(), bool)
