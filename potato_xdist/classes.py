"""The classes of a prediction, as text."""

from typing import NamedTuple

from potato_xdist.codec import plain
from potato_xdist.redaction import without_secrets
from potato_xdist.text import shorten

MAX_CLASSES = 1_000  # of one key
_MAX_LENGTH = 1_000

__tracebackhide__ = True


class Prediction(NamedTuple):
    predicted: str
    expected: str


def prediction(predicted: object, expected: object) -> Prediction:
    """A table's "1" is the model's 1, and its "true" or 1 the model's True."""
    given, wanted = _checked("predicted", predicted), _checked("expected", expected)
    if isinstance(given, bool) or isinstance(wanted, bool):
        same = {"1": True, "true": True, "0": False, "false": False}
        truths = [same.get(str(each).lower(), each) for each in (given, wanted)]
        given, wanted = (int(each) if type(wanted) is int and type(each) is bool else each for each in truths)
    return Prediction(without_secrets(str(given)), without_secrets(str(wanted)))


def _checked(role: str, value: object) -> object:
    simple = plain(value)
    if isinstance(simple, float) and simple.is_integer():  # as pandas reads a column with a blank cell
        return int(simple)
    is_only_a_repr = isinstance(simple, str) and not isinstance(value, str) and not hasattr(value, "value")
    if not isinstance(simple, str | int) or is_only_a_repr or len(str(simple)) > _MAX_LENGTH:
        raise ValueError(
            f"the {role} class must be a bool, an integer, or a text of up to {_MAX_LENGTH:,} characters, "
            f"not {shorten(repr(value), 80)}"
        )
    return simple
