import json
import math

import pytest

from potato_xdist.model.codec import as_score, snapshot

numpy = pytest.importorskip("numpy")


def test_arrays_and_scalars_get_a_readable_form():
    value = [numpy.array([[1, 2]]), numpy.float64("nan"), numpy.bool_(True)]
    assert json.loads(snapshot(value)) == [[[1, 2]], "nan", True]


@pytest.mark.parametrize(
    ("score", "number"),
    [
        (numpy.float32(0.7), 0.7),
        (numpy.float64(0.1), 0.1),
        (numpy.int8(2), 2),
        (numpy.bool_(False), 0),
        (numpy.array(0.5), 0.5),
        (numpy.array(0.7, "float32"), 0.7),
        (numpy.ma.array(0.7, "float32"), 0.7),
        (numpy.array(True), 1),
    ],
)
def test_numbers_of_every_kind_are_scores(score, number):
    assert repr(as_score("k", score)) == repr(float(number))


@pytest.mark.parametrize("score", [numpy.float32("nan"), numpy.ones(1)])
def test_anything_else_is_refused_by_key(score):
    with pytest.raises((TypeError, ValueError), match="'accuracy'"):
        as_score("accuracy", score)


@pytest.mark.parametrize("score", [numpy.ma.masked_invalid([math.nan]).mean(), numpy.ma.array(0.5, mask=True)])
def test_a_masked_score_is_refused(score):
    with pytest.raises(ValueError, match="'accuracy' is masked"):
        as_score("accuracy", score)
