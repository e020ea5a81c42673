"""Turns whatever a test logs into JSON and into finite scores.

The lowest and the highest score that a key can have.

The classes of a prediction, as text.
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
MAX_DEPTH = 100
MAX_SCORE = 1e100  # keeps every square and sum of scores finite

_ITEM_SIZE = 8  # charged for each item, so that a value made of numbers or of nothing but nesting is bounded too
_SCALARS = frozenset({str, int, bool, type(None)})  # not float: orjson writes NaN as null
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TOO_BIG = f"<cut: the value is over {MAX_SIZE:,} characters>"


def snapshot(value: object) -> bytes:
    """The value as it is written: JSON, without secrets. What JSON can't hold gets a readable stand-in."""
    return redact_json(_as_json(value))


def _as_json(value: object) -> bytes:
    if type(value) is str or (type(value) is dict and _SCALARS.issuperset(map(type, value.values()))):
        try:  # the commonest values need no walk
            if len(data := orjson.dumps(value)) < MAX_SIZE:
                return data
        except orjson.JSONEncodeError:
            pass
    return orjson.dumps(_CopyToWrite().of(value, 0))


def plain(value: object) -> Any:
    """The value as data that JSON can hold. Nothing is redacted, so it is fit for judges, classes and ids."""
    return _Copy().of(value, 0)


def unchosen(value: object) -> Any:
    """Like `plain`, for a value that nobody chose to log. An object that is no data gives only its class's name."""
    return _CopyOfData().of(value, 0)


def digest(value: object) -> str:
    """A short name for plain data, whatever the order of its keys."""
    return hashlib.blake2b(orjson.dumps(value, option=orjson.OPT_SORT_KEYS), digest_size=8).hexdigest()


def as_text(value: object) -> str:
    """A logged value as people read it."""
    if value is None or isinstance(value, str):
        return value or ""
    return orjson.dumps(value).decode()


def as_score(key: str, score: Any) -> float:
    """A bool or any kind of number as a finite float. Raises TypeError or ValueError, naming `key`."""
    __tracebackhide__ = True
    if type(score) not in (bool, int, float):
        score = _as_number(key, score)
    try:
        number = float(score)
    except (OverflowError, ValueError):
        number = math.inf
    if not abs(number) <= MAX_SCORE:
        raise ValueError(
            f"the score for {key!r} is {'NaN' if math.isnan(number) else number}: "
            f"log a finite number of at most {MAX_SCORE:g} in size, or raise an error"
        )
    return number + 0.0  # -0.0 becomes 0.0


def _as_number(key: str, score: Any) -> Any:
    __tracebackhide__ = True
    if hasattr(score, "__array__") and getattr(score, "shape", None) == ():
        with suppress(Exception):  # a tensor on a GPU, or one with a gradient, only has item()
            score = (score if hasattr(score, "mask") else score.__array__())[()]
        if getattr(score, "mask", False):  # numpy.ma.masked, whose item() is 0.0
            raise ValueError(f"the score for {key!r} is masked, so it has no value: log a number, or raise an error")
    if hasattr(score, "dtype") and getattr(score, "ndim", None) == 0:
        # By way of its digits, float32(0.7) stays 0.7 and doesn't become 0.699999988.
        score = Decimal(str(score)) if isinstance(score, numbers.Real) else score.item()
    if not isinstance(score, float | int | Decimal | numbers.Real):
        raise TypeError(f"the score for {key!r} is {_stand_in(score, 80)}: log a bool or a number, or raise an error")
    return score


def _stand_in(value: object, limit: int = 10_000) -> str:
    try:
        # Addresses differ from run to run, and would make equal inputs look changed.
        return escape_surrogates(shorten(_ADDRESS.sub("", repr(value)), limit))
    except Exception:
        return f"<unprintable {type(value).__name__}>"


class _Copy:
    """One bounded walk over a value."""

    def __init__(self) -> None:
        self.room = MAX_SIZE
        self.ancestors: set[int] = set()

    def of(self, value: Any, depth: int) -> Any:
        self.room -= _ITEM_SIZE
        kind = type(value)
        if kind is str:
            return self.text(value)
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
            return self.compound(value, depth)
        except Exception:  # the value's own code, which may do anything
            return self.text(self.stand_in(value))
        finally:
            self.ancestors.remove(id(value))

    def stand_in(self, value: object) -> str:
        return _stand_in(value)

    def text(self, value: str) -> str:
        room = max(self.room, 200)
        self.room -= len(value)
        return escape_surrogates(value if len(value) <= room else value[:room] + _TOO_BIG)

    def compound(self, value: Any, depth: int) -> Any:
        if type(value) is dict or isinstance(value, Mapping):
            return self.mapping(value.items(), depth)
        if isinstance(value, list | tuple | deque):
            return self.items(value, depth)
        if pandas := sys.modules.get("pandas"):
            if isinstance(value, pandas.DataFrame | pandas.Series):
                return self.table(value, depth)
            if value is pandas.NA or value is pandas.NaT:
                return None
        simpler = _simpler(value, self.stand_in)
        if isinstance(simpler, dict):
            return self.mapping(simpler.items(), depth)
        return self.of(simpler, depth + 1)

    def table(self, value: Any, depth: int) -> Any:
        """A DataFrame's rows or a Series' values: a list, or a mapping if the index has labels."""
        cells = value.astype(object).where(value.notna(), None)
        if value.ndim == 2:
            names = list(self.mapping(((name, None) for name in value.columns), depth))  # they may repeat
            cells = (dict(zip(names, row, strict=False)) for row in cells.itertuples(index=False, name=None))
        if value.index.dtype.kind == "i" and value.index.name is None:
            return self.items(cells, depth)
        return self.mapping(zip(map(str, value.index), cells, strict=False), depth)

    def mapping(self, pairs: Iterable[tuple[Any, Any]], depth: int) -> dict[str, Any]:
        copy = {}
        for key, item in pairs:
            if self.room < 0:
                copy["..."] = _TOO_BIG
                break
            name = self.text(str.__str__(key) if isinstance(key, str) else _stand_in(key))
            while name in copy:  # as with the keys 1 and "1"
                name += "'"
            copy[name] = self.of(item, depth + 1)
        return copy

    def items(self, value: Any, depth: int) -> list[Any]:
        copy = []
        for item in value:
            if self.room < 0:
                copy.append(_TOO_BIG)
                break
            copy.append(self.of(item, depth + 1))
        return copy


class _CopyToWrite(_Copy):
    """Redacts what can't be told from the JSON: an error's text, and the fields of a repr or a named tuple."""

    def stand_in(self, value: object) -> str:
        text = _stand_in(value)
        return without_secrets(text) if isinstance(value, BaseException) else redact_repr(text)

    def items(self, value: Any, depth: int) -> list[Any]:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            value = [redact_field(name, item) for name, item in zip(value._fields, value, strict=True)]
        return super().items(value, depth)


class _CopyOfData(_Copy):
    """A client's repr may hold its key. A named tuple keeps its names, by which its secrets are found."""

    def stand_in(self, value: object) -> str:
        if isinstance(value, bytes | int | BaseException) or type(value).__name__.startswith("Approx"):  # pytest's
            return _stand_in(value, MAX_SIZE)
        return f"<{(value if isinstance(value, type | FunctionType) else type(value)).__name__}>"

    def compound(self, value: Any, depth: int) -> Any:
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self.mapping(zip(value._fields, value, strict=True), depth)
        if isinstance(value, KeysView | ValuesView):
            return self.items(value, depth)
        return super().compound(value, depth)


def _simpler(value: Any, stand_in: Callable[[object], str]) -> Any:
    """The same data, one step nearer to JSON."""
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
        with suppress(TypeError):  # a subclass's own model_dump may take no options
            return value.model_dump(warnings=False)  # the OpenAI SDK fills fields with other types than it declares
    if hasattr(kind, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(kind, "tolist"):  # numpy
        return value.tolist()
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return stand_in(value)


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


MAX_CLASSES = 1_000  # of one key
_MAX_LENGTH = 1_000
_TRUTHS = {"true": "True", "false": "False"}
_DIGITS = {"1": "True", "0": "False"}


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
