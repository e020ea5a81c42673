"""This module turns whatever a test logs into what can be stored.

A value becomes JSON (`snapshot`), a score becomes a finite float within its range (`score_and_range`), and the classes
of a prediction become texts (`prediction`).
"""

import dataclasses
import hashlib
import math
import numbers
import re
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, KeysView, Mapping, ValuesView
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import FunctionType
from typing import Any, NamedTuple
from uuid import UUID

import orjson

from potato_xdist.secrets.in_errors import without_secrets
from potato_xdist.secrets.in_values import redact_field, redact_json, redact_repr, redact_text, secret_digest
from potato_xdist.util.text import escape_surrogates, shorten

MAX_SIZE = 16_000_000  # characters in one logged value
MAX_DEPTH = 100  # levels of nested lists and dicts
_MAX_SCORE = 1e100  # This keeps every square and sum of scores finite.
MAX_CLASSES = 1_000  # of one key
_LONGEST_CLASS = 1_000  # characters

Range = tuple[float, float]  # the lowest and the highest score that a key can have
BOOL_RANGE: Range = (0.0, 1.0)

# This is charged for each item, so that a value made of numbers or of nothing but nesting is bounded too.
_ITEM_SIZE = 8
_SCALARS = frozenset({str, int, bool, type(None)})  # A float is not among them, as orjson writes NaN as null.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TOO_BIG = f"<cut: the value is over {MAX_SIZE:,} characters>"
_TRUTH_BY_WORD = {"true": "True", "false": "False"}
_TRUTH_BY_DIGIT = {"1": "True", "0": "False"}


def snapshot(value: object) -> bytes:
    """Return a logged value as it is written: as JSON, without secrets. What JSON can't hold gets a stand-in."""
    return redact_json(_as_json(value))


def _as_json(value: object) -> bytes:
    """Return a value as JSON. Only the secrets that would not show in the JSON are removed."""
    if type(value) is str or (type(value) is dict and _SCALARS.issuperset(map(type, value.values()))):
        try:  # The commonest values need no walk.
            data = orjson.dumps(value)
            if len(data) < MAX_SIZE:
                return data
        except orjson.JSONEncodeError:
            pass
    return orjson.dumps(_RedactingCopier().copy(value, 0))


def plain(value: object) -> Any:
    """Return a value as data that JSON can hold. Nothing is redacted, so it is fit for judges, classes and ids."""
    return _Copier().copy(value, 0)


def plain_without_reprs(value: object) -> Any:
    """Return `plain` data for a value that nobody chose to log. An object that is no data gives only its class."""
    return _DataOnlyCopier().copy(value, 0)


def digest(value: object) -> str:
    """Return 16 hex digits that identify plain data, whatever the order of its keys. They must never change."""
    return hashlib.blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=8).hexdigest()


def as_text(value: object) -> str:
    """Return a logged value for people to read: a text as it is, None as "", and anything else as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return orjson.dumps(value).decode()


def _stand_in(value: object, limit: int = 10_000) -> str:
    """Return a text in place of a value that JSON can't hold: its repr, cut to `limit` characters."""
    try:
        # Addresses differ from run to run, and would make equal inputs look changed.
        return escape_surrogates(shorten(_ADDRESS.sub("", repr(value)), limit))
    except Exception:
        return f"<unprintable {type(value).__name__}>"


class _Copier:
    """A `_Copier` makes one copy of a value as plain data, and cuts it where it is too large, too deep or a cycle."""

    def __init__(self) -> None:
        self.room = MAX_SIZE  # the characters that are left
        self.ancestors: set[int] = set()  # the ids of the objects that hold the current one

    def copy(self, value: Any, depth: int) -> Any:
        """Return plain data for any value that lies `depth` levels down."""
        self.room -= _ITEM_SIZE
        kind = type(value)
        if kind is str:
            return self.copy_text(value)
        if value is None or kind is bool:
            return value
        if kind is float:
            return value if math.isfinite(value) else repr(value)
        if kind is int:
            return value if -(2**63) <= value < 2**64 else _stand_in(value)
        if depth >= MAX_DEPTH:
            return f"<cut: nested over {MAX_DEPTH} deep>"
        if id(value) in self.ancestors:
            return "<cycle>"
        self.ancestors.add(id(value))
        try:
            return self.copy_object(value, depth)
        except Exception:  # The value's own code has run, which may raise anything.
            return self.copy_text(self.stand_in(value))
        finally:
            self.ancestors.remove(id(value))

    def stand_in(self, value: object) -> str:
        """Return a text in place of a value that can't be made into data."""
        return _stand_in(value)

    def copy_text(self, value: str) -> str:
        room = max(self.room, 200)
        self.room -= len(value)
        return escape_surrogates(value if len(value) <= room else value[:room] + _TOO_BIG)

    def copy_object(self, value: Any, depth: int) -> Any:
        """Return plain data for a container, or for an object of any class that JSON lacks."""
        if type(value) is dict or isinstance(value, Mapping):
            return self.copy_mapping(value.items(), depth)
        if isinstance(value, list | tuple | deque):
            return self.copy_items(value, depth)
        if pandas := sys.modules.get("pandas"):
            if isinstance(value, pandas.DataFrame | pandas.Series):
                return self.copy_table(value, depth)
            if value is pandas.NA or value is pandas.NaT:
                return None
        simpler = _simpler(value, self.stand_in)
        if isinstance(simpler, dict):
            return self.copy_mapping(simpler.items(), depth)
        return self.copy(simpler, depth + 1)

    def copy_table(self, value: Any, depth: int) -> Any:
        """Return a DataFrame's rows or a Series' values: as a list, or as a mapping if the index has labels."""
        cells = value.astype(object).where(value.notna(), None)
        if value.ndim == 2:
            names = list(self.copy_mapping(((name, None) for name in value.columns), depth))  # They may repeat.
            cells = (dict(zip(names, row, strict=False)) for row in cells.itertuples(index=False, name=None))
        if value.index.dtype.kind == "i" and value.index.name is None:  # The index only numbers the rows.
            return self.copy_items(cells, depth)
        return self.copy_mapping(zip(map(str, value.index), cells, strict=False), depth)

    def copy_mapping(self, pairs: Iterable[tuple[Any, Any]], depth: int) -> dict[str, Any]:
        copy = {}
        for key, item in pairs:
            if self.room < 0:
                copy["..."] = _TOO_BIG
                break
            name = self.copy_text(str.__str__(key) if isinstance(key, str) else _stand_in(key))
            while name in copy:  # The keys 1 and "1" would collide.
                name += "'"
            copy[name] = self.copy(item, depth + 1)
        return copy

    def copy_items(self, value: Any, depth: int) -> list[Any]:
        copy = []
        for item in value:
            if self.room < 0:
                copy.append(_TOO_BIG)
                break
            copy.append(self.copy(item, depth + 1))
        return copy


class _RedactingCopier(_Copier):
    """A `_RedactingCopier` removes the secrets that `redact_json` could not find afterwards.

    Those are in an exception's text, and in the fields of a repr or of a named tuple.
    """

    def stand_in(self, value: object) -> str:
        text = _stand_in(value)
        return without_secrets(text) if isinstance(value, BaseException) else redact_repr(text)

    def copy_items(self, value: Any, depth: int) -> list[Any]:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            value = [redact_field(name, item) for name, item in zip(value._fields, value, strict=True)]
        return super().copy_items(value, depth)


class _DataOnlyCopier(_Copier):
    """A `_DataOnlyCopier` leaves out the reprs of objects, as a client's may hold its key.

    A named tuple keeps its names, by which its secrets are found.
    """

    def stand_in(self, value: object) -> str:
        is_from_pytest_approx = type(value).__name__.startswith("Approx")
        if is_from_pytest_approx or isinstance(value, bytes | int | BaseException):
            return _stand_in(value, MAX_SIZE)
        named = value if isinstance(value, type | FunctionType) else type(value)
        return f"<{named.__name__}>"

    def copy_object(self, value: Any, depth: int) -> Any:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self.copy_mapping(zip(value._fields, value, strict=True), depth)
        if isinstance(value, KeysView | ValuesView):
            return self.copy_items(value, depth)
        return super().copy_object(value, depth)


def _simpler(value: Any, stand_in: Callable[[object], str]) -> Any:
    """Return the same data one step nearer to JSON, such as a dict for a dataclass, or else its `stand_in`."""
    kind = type(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, BaseException):
        return stand_in(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=_stand_in)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID | PurePath):
        return str(value)
    if hasattr(kind, "__pydantic_serializer__") and hasattr(kind, "model_dump"):
        with suppress(TypeError):  # A subclass's own model_dump may take no options.
            return value.model_dump(warnings=False)  # The OpenAI SDK fills fields with other types than it declares.
    if hasattr(kind, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "tolist"):  # numpy
        return value.tolist()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return stand_in(value)


def as_score(key: str, score: Any) -> float:
    """Return a bool or any kind of number as a finite float. Raise TypeError or ValueError, which names `key`."""
    __tracebackhide__ = True
    if type(score) not in (bool, int, float):
        score = _as_number(key, score)
    try:
        number = float(score)
    except (OverflowError, ValueError):
        number = math.inf
    if not abs(number) <= _MAX_SCORE:  # Written this way, it also refuses NaN.
        raise ValueError(
            f"the score for {key!r} is {'NaN' if math.isnan(number) else number}: "
            f"log a finite number of at most {_MAX_SCORE:g} in size, or raise an error"
        )
    return number + 0.0  # This turns -0.0 into 0.0.


def _as_number(key: str, score: Any) -> Any:
    """Return the number in a numpy scalar, a tensor, a Decimal or the like. Raise an error if there is none."""
    __tracebackhide__ = True
    if hasattr(score, "__array__") and getattr(score, "shape", None) == ():
        with suppress(Exception):  # A tensor on a GPU, or one with a gradient, only has item().
            score = (score if hasattr(score, "mask") else score.__array__())[()]
        if getattr(score, "mask", False):  # This is numpy.ma.masked, whose item() is 0.0.
            raise ValueError(f"the score for {key!r} is masked, so it has no value: log a number, or raise an error")
    if hasattr(score, "dtype") and getattr(score, "ndim", None) == 0:
        # By way of its digits, float32(0.7) stays 0.7 and doesn't become 0.699999988.
        score = Decimal(str(score)) if isinstance(score, numbers.Real) else score.item()
    if not isinstance(score, float | int | Decimal | numbers.Real):
        raise TypeError(f"the score for {key!r} is {_stand_in(score, 80)}: log a bool or a number, or raise an error")
    return score


def as_range(given: Any) -> Range | None:
    """Return the user's `range=` as two floats, or None if there is none. Raise ValueError if it is no range."""
    __tracebackhide__ = True
    if given is None:
        return None
    problem = ValueError(
        f"range is two finite numbers, the lower one first, as in range=(1, 5), not {shorten(repr(given), 80)}"
    )
    if not isinstance(given, tuple | list):  # Python's own range(1, 3) has two members, but leaves out its end.
        raise problem
    try:
        low, high = (as_score("range", end) for end in given)
    except (TypeError, ValueError):
        raise problem from None
    if low >= high:
        raise problem
    return low, high


def score_and_range(key: str, score: Any, declared: Range | None) -> tuple[float, Range | None]:
    """Return the score as a number, and its range: the declared one, or else a bool's. Raise if it lies outside."""
    __tracebackhide__ = True
    number = as_score(key, score)
    if declared is None:
        return number, BOOL_RANGE if _is_a_bool(score) else None
    low, high = declared
    if not low <= number <= high:
        raise ValueError(
            f"the score for {key!r} is {number!r}, outside its range of {low:.15g} to {high:.15g}: "
            "fix the score, or widen range="
        )
    return number, declared


def _is_a_bool(score: object) -> bool:
    """Tell whether a score is a bool of Python's, of numpy's or in a tensor."""
    if isinstance(score, int | float):
        return isinstance(score, bool)
    return hasattr(score, "item") and isinstance(score.item(), bool)


class Prediction(NamedTuple):
    """A `Prediction` holds the class that the agent predicted and the one that was expected, both as texts."""

    predicted: str
    expected: str


def prediction(predicted: object, expected: object) -> Prediction:
    """Return the class of each value, which never depends on the other value. A table's "1" is the model's 1."""
    return Prediction(_class_of("predicted", predicted), _class_of("expected", expected))


def is_right(classes: Prediction) -> bool:
    """Tell whether the predicted class is the expected one. True equals 1, and False equals 0."""
    same = same_classes(classes)
    return same.get(classes.predicted, classes.predicted) == same.get(classes.expected, classes.expected)


def same_classes(names: Collection[str]) -> dict[str, str]:
    """Return the new spelling of each class that needs one. `names` are all the classes of a key."""
    # Older records hold "true" beside "True". "1" and "0" are truth values only in a key that has such a class. So
    # ["true", "0", "False"] gives {"true": "True", "0": "False"}, and ["0", "1", "2"] gives {}.
    spellings = {name: _TRUTH_BY_WORD[name.lower()] for name in names if name.lower() in _TRUTH_BY_WORD}
    if spellings:
        spellings.update({name: _TRUTH_BY_DIGIT[name] for name in names if name in _TRUTH_BY_DIGIT})
    return {name: spelling for name, spelling in spellings.items() if name != spelling}


def as_written(classes: Prediction) -> Prediction:
    """Return the classes without secrets. Those that differ only in a secret stay different, and equal ones equal."""
    return Prediction(_class_without_secrets(classes.predicted), _class_without_secrets(classes.expected))


def _class_without_secrets(name: str) -> str:
    redacted = redact_text(name)
    return name if redacted == name else f"{redacted} #{secret_digest(name)}"


def _class_of(role: str, value: object) -> str:
    """Return a value as the name of a class. `role` is "predicted" or "expected", for the error."""
    # 1, 1.0 and "1" all give "1". True and "TRUE" give "True". An enum gives its value. None and 0.5 are refused.
    simple = plain(value)
    if isinstance(simple, float) and simple.is_integer():  # pandas makes floats of integers beside a blank cell.
        return str(int(simple))
    is_only_a_repr = isinstance(simple, str) and not isinstance(value, str) and not hasattr(value, "value")
    if not isinstance(simple, str | int) or is_only_a_repr or len(str(simple)) > _LONGEST_CLASS:
        raise ValueError(
            f"the {role} class must be a bool, an integer, or a text of up to {_LONGEST_CLASS:,} characters, "
            f"not {shorten(repr(value), 80)}"
        )
    name = str(simple)
    return _TRUTH_BY_WORD.get(name.lower(), name)
