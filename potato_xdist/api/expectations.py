"""`expect`: assertions that name what they measured."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

from potato_xdist.util.text import shorten

__tracebackhide__ = True


def normalized_edit_distance(a: object, b: object) -> float:
    """Levenshtein distance over the longer length, on `str()` of each side."""
    from rapidfuzz.distance import Levenshtein

    return Levenshtein.normalized_distance(str(a), str(b))


class Matcher:
    """A value to make assertions about. Each returns the matcher, so they chain. NaN satisfies none."""

    def __init__(self, value: Any, label: str = "value") -> None:
        self.value = value
        self.label = label

    def to_equal(self, expected: Any) -> Self:
        return self._require(lambda: self.value == expected, "equal {}", expected)

    def to_contain(self, item: Any) -> Self:
        return self._require(lambda: item in self.value, "contain {}", item)

    def to_be_less_than(self, limit: Any) -> Self:
        return self._require(lambda: self.value < limit, "be less than {}", limit)

    def to_be_greater_than(self, limit: Any) -> Self:
        return self._require(lambda: self.value > limit, "be greater than {}", limit)

    def to_be_between(self, lo: Any, hi: Any) -> Self:
        return self._require(lambda: lo <= self.value <= hi, "be between {} and {}", lo, hi)

    def to_be_close_to(self, target: Any, tolerance: float = 1e-6) -> Self:
        return self._require(lambda: abs(self.value - target) <= tolerance, "be within {} of {}", tolerance, target)

    def _require(self, holds: Callable[[], object], wanted: str, *values: object) -> Self:
        cause = None
        try:
            if holds():
                return self
        except (TypeError, ArithmeticError) as error:  # an agent's None, or a decimal NaN, is a miss like any other
            cause = error.with_traceback(None)
        got, *others = (shorten(repr(value), 2_000) for value in (self.value, *values))
        raise AssertionError(f"expected {self.label} to {wanted.format(*others)}, got {got}") from cause


class Expect:
    def __call__(self, value: Any, label: str = "value") -> Matcher:
        return Matcher(value, label)

    def edit_distance(self, a: object, b: object) -> Matcher:
        """Levenshtein distance over the longer length: 0.0 for equal texts, 1.0 at most."""
        return Matcher(normalized_edit_distance(a, b), "edit_distance")

    def embedding_distance(
        self, a: object, b: object, embed_fn: Callable[[str], Sequence[float]] | None = None
    ) -> Matcher:
        """1 - cosine similarity, by `embed_fn` or else by all-MiniLM-L6-v2."""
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
