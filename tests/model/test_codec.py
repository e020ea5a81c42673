import dataclasses
import datetime
import enum
import json
import math
import weakref
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath

import pytest
from properties import given, st

from potato_xdist.model.codec import MAX_DEPTH, MAX_SIZE, as_score, snapshot


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Call:
    name: str
    arguments: dict


class Hostile:
    def __repr__(self):
        raise RuntimeError


def cyclic():
    value = [1]
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ({"a": (1, 2.5, None, True)}, {"a": [1, 2.5, None, True]}),
        ([math.nan, -math.inf], ["nan", "-inf"]),
        (2**70, str(2**70)),
        pytest.param(10**5000, "<unprintable int>", id="huge int"),
        pytest.param("\udc00\u2028", "\\udc00\u2028", id="surrogate"),
        ({(1, 2): 0, 1: "int", "1": "text"}, {"(1, 2)": 0, "1": "int", "1'": "text"}),
        (cyclic(), [1, "<cycle>"]),
        ({"b", "a"}, ["a", "b"]),
        ([Colour.RED, Decimal("0.10"), PurePosixPath("a/b"), b"\xff"], ["red", "0.10", "a/b", "b'\\xff'"]),
        (datetime.date(2020, 1, 2), "2020-01-02"),
        (Call("search", {"q": 1}), {"name": "search", "arguments": {"q": 1}}),
        pytest.param(Hostile(), "<unprintable Hostile>", id="hostile"),
        (object(), "<object object>"),
    ],
)
def test_any_value_gets_a_readable_form(value, stored):
    assert json.loads(snapshot(value)) == stored


def test_a_generator_is_not_consumed():
    rows = (n for n in range(3))
    assert b"generator" in snapshot([rows, weakref.ref(rows)])
    assert list(rows) == [0, 1, 2]


@pytest.mark.slow
def test_values_past_the_limits_are_cut_with_a_mark():
    deep, wide = [], ["x" * 100]
    for _ in range(5_000):
        deep = [deep]
    for _ in range(60):
        wide = [wide, wide]
    assert snapshot(deep) == b"[" * MAX_DEPTH + b'"<cut: nested over 100 deep>"' + b"]" * MAX_DEPTH
    for value in (wide, "x" * (MAX_SIZE + 100)):
        stored = snapshot(value)
        assert b"<cut: the value is over" in stored
        assert len(stored) < MAX_SIZE * 1.1


scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(-1e300, 1e300) | st.text()


@given(st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
def test_json_data_is_stored_unchanged(value):
    assert json.loads(snapshot(value)) == value


@pytest.mark.parametrize(
    ("score", "number"),
    [
        (True, 1),
        (3, 3),
        (Decimal("0.7"), 0.7),
        (Fraction(1, 4), 0.25),
    ],
)
def test_numbers_of_every_kind_are_scores(score, number):
    assert repr(as_score("k", score)) == repr(float(number))


@pytest.mark.parametrize("score", [None, "0.5", 1j, math.nan, math.inf, Decimal("sNaN"), 10**400, 1e101])
def test_anything_else_is_refused_by_key(score):
    with pytest.raises((TypeError, ValueError), match="'accuracy'"):
        as_score("accuracy", score)
