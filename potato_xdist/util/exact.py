"""Arithmetic on scores as the decimals that users wrote, so that no result depends on order or on binary rounding."""

from collections.abc import Sequence
from decimal import MAX_PREC, Context, Decimal, localcontext
from fractions import Fraction

# A logged score is a float. The average of a case's trials is a fraction. A sequence holds one kind only.
Values = Sequence[float] | Sequence[Fraction]

_UNROUNDED = Context(prec=MAX_PREC)


def exact(value: float | Fraction) -> Fraction:
    return value if isinstance(value, Fraction) else Fraction(Decimal(repr(value)))


def is_binary(values: Values) -> bool:
    return all(map({0.0, 1.0}.__contains__, values))


def total(values: Values) -> Fraction:
    if values and isinstance(values[0], Fraction):
        return Fraction(sum(values))
    if is_binary(values):
        return Fraction(values.count(1.0))
    with localcontext(_UNROUNDED):
        return Fraction(sum(map(Decimal, map(repr, values))))


def mean(values: Values) -> Fraction:
    return total(values) / len(values)
