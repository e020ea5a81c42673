"""This module has `expect`, whose assertions name what they measured when they fail."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from potato_xdist.util.text import shorten

__tracebackhide__ = True


def normalized_edit_distance(a: object, b: object) -> float:
    """Return the Levenshtein distance of `str(a)` and `str(b)`, divided by the length of the longer one."""
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.normalized_distance(str(a), str(b))


class Matcher:
    """A `Matcher` makes assertions about its `value`.

    Each assertion returns the matcher, so that you can chain them. NaN satisfies none.
    """

    def __init__(self, value: Any, label: str = "value") -> None:
        self.value = value
        self.label = label

    def to_equal(self, expected: Any) -> Self:
        """Assert that `value == expected`."""
        return self._require(lambda: self.value == expected, "equal {}", expected)

    def to_contain(self, item: Any) -> Self:
        """Assert that `item in value`."""
        return self._require(lambda: item in self.value, "contain {}", item)

    def to_be_less_than(self, limit: Any) -> Self:
        """Assert that `value < limit`."""
        return self._require(lambda: self.value < limit, "be less than {}", limit)

    def to_be_greater_than(self, limit: Any) -> Self:
        """Assert that `value > limit`."""
        return self._require(lambda: self.value > limit, "be greater than {}", limit)

    def to_be_between(self, lo: Any, hi: Any) -> Self:
        """Assert that `lo <= value <= hi`."""
        return self._require(lambda: lo <= self.value <= hi, "be between {} and {}", lo, hi)

    def to_be_close_to(self, target: Any, tolerance: float = 1e-6) -> Self:
        """Assert that the value differs from `target` by at most `tolerance`."""
        return self._require(lambda: abs(self.value - target) <= tolerance, "be within {} of {}", tolerance, target)

    def _require(self, holds: Callable[[], object], wanted: str, *values: object) -> Self:
        cause = None
        try:
            if holds():
                return self
        except (TypeError, ArithmeticError) as error:  # An agent's None, or a decimal NaN, is an ordinary miss.
            cause = error.with_traceback(None)
        got, *others = (shorten(repr(value), 2_000) for value in (self.value, *values))
        raise AssertionError(f"expected {self.label} to {wanted.format(*others)}, got {got}") from cause


class Expect:
    """This is the type of `expect`."""

    def __call__(self, value: Any, label: str = "value") -> Matcher:
        """Return a `Matcher` for the value. A failed assertion calls the value by its `label`."""
        return Matcher(value, label)

    def edit_distance(self, a: object, b: object) -> Matcher:
        """Return a `Matcher` for `normalized_edit_distance(a, b)`, which is 0 for equal texts and at most 1."""
        return Matcher(normalized_edit_distance(a, b), "edit_distance")

    def embedding_distance(
        self, a: object, b: object, embed_fn: Callable[[str], Sequence[float]] | None = None
    ) -> Matcher:
        """Return a `Matcher` for 1 minus the cosine similarity of the two texts.

        `embed_fn` turns a text into a vector. Without it, the model all-MiniLM-L6-v2 does.
        """
        if embed_fn is None:
            from potato_xdist.api.embeddings import embed as embed_fn
        assert embed_fn is not None
        left, right = ([float(x) for x in embed_fn(str(text))] for text in (a, b))
        if len(left) != len(right):
            raise ValueError(f"embed_fn gave vectors of {len(left)} and {len(right)} numbers: they must be as long")
        norms = math.hypot(*left) * math.hypot(*right)
        cosine = math.fsum(x * y for x, y in zip(left, right, strict=True)) / norms if norms else 0.0
        return Matcher(0.0 if cosine > 1 else 1 - cosine, "embedding_distance")


expect = Expect()
