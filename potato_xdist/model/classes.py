"""The classes of a prediction, as text."""

from collections.abc import Collection
from typing import NamedTuple

from potato_xdist.model.codec import plain
from potato_xdist.secrets.in_names import secret_digest
from potato_xdist.secrets.in_values import redact_text
from potato_xdist.util.text import shorten

MAX_CLASSES = 1_000  # of one key
_MAX_LENGTH = 1_000
_TRUTHS = {"true": "True", "false": "False"}
_DIGITS = {"1": "True", "0": "False"}

__tracebackhide__ = True


class Prediction(NamedTuple):
    predicted: str
    expected: str


def prediction(predicted: object, expected: object) -> Prediction:
    """The class of each value, which never depends on the other value. A table's "1" is the model's 1."""
    return Prediction(_class_of("predicted", predicted), _class_of("expected", expected))


def is_right(classes: Prediction) -> bool:
    """Whether the two are one class. True equals 1, and False equals 0."""
    same = same_classes(classes)
    return same.get(classes.predicted, classes.predicted) == same.get(classes.expected, classes.expected)


def same_classes(names: Collection[str]) -> dict[str, str]:
    """Given all the classes of a key, the new spelling of each that needs one. The others are not in the answer.

    Older records hold "true" beside "True". "1" and "0" are truth values only in a key that has such a class.
    """
    spellings = {name: _TRUTHS[name.lower()] for name in names if name.lower() in _TRUTHS}
    if spellings:
        spellings.update({name: _DIGITS[name] for name in names if name in _DIGITS})
    return {name: spelling for name, spelling in spellings.items() if name != spelling}


def as_written(classes: Prediction) -> Prediction:
    """Without secrets. Classes that differ only in a secret stay different, and equal ones stay equal."""
    return Prediction(_without_secrets(classes.predicted), _without_secrets(classes.expected))


def _without_secrets(name: str) -> str:
    redacted = redact_text(name)
    return name if redacted == name else f"{redacted} #{secret_digest(name)}"


def _class_of(role: str, value: object) -> str:
    simple = plain(value)
    if isinstance(simple, float) and simple.is_integer():  # as pandas reads a column with a blank cell
        return str(int(simple))
    is_only_a_repr = isinstance(simple, str) and not isinstance(value, str) and not hasattr(value, "value")
    if not isinstance(simple, str | int) or is_only_a_repr or len(str(simple)) > _MAX_LENGTH:
        raise ValueError(
            f"the {role} class must be a bool, an integer, or a text of up to {_MAX_LENGTH:,} characters, "
            f"not {shorten(repr(value), 80)}"
        )
    name = str(simple)
    return _TRUTHS.get(name.lower(), name)
