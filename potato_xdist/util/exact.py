"""This module does arithmetic on scores as the decimals that users wrote.

So no result depends on the order of the scores or on binary rounding: 0.1 and 0.2 add up to exactly 3/10.
"""

from collections.abc import Sequence
from decimal import MAX_PREC, Context, Decimal, localcontext
from fractions import Fraction

# A logged score is a float. The average of a case's trials is a fraction. A sequence holds one kind only.
Values = Sequence[float] | Sequence[Fraction]

_UNROUNDED = Context(prec=MAX_PREC)


def exact(value: float | Fraction) -> Fraction:
    """Return a number as the decimal that Python prints for it: 0.1 becomes 1/10."""
    return value if isinstance(value, Fraction) else Fraction(Decimal(repr(value)))


def is_binary(values: Values) -> bool:
    """Tell whether each of the values is 0 or 1."""
    return all(map({0.0, 1.0}.__contains__, values))


def total(values: Values) -> Fraction:
    """Return the exact sum of the values."""
    if values and isinstance(values[0], Fraction):
        return Fraction(sum(values))
    if is_binary(values):
        return Fraction(values.count(1.0))
    with localcontext(_UNROUNDED):
        return Fraction(sum(map(Decimal, map(repr, values))))


def mean(values: Values) -> Fraction:
    """Return the exact mean of the values, of which there must be at least one."""
    return total(values) / len(values)
