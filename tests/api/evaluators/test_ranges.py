import asyncio
import math

import pytest
from optional import Library

from potato_xdist import EvaluatorError
from potato_xdist.shards.files import Shard

numpy = Library("numpy")


def written(case, field):
    lines = Shard.open(case._attempt.journal.file.path).entries("score")
    return {line["key"]: line.get(field) for line in lines}


def check_the_stored_range(case, score, declared, stored):
    case.log_feedback("logged", score, range=declared)
    case.evaluate(lambda outputs: score, "judged", range=declared)
    asyncio.run(case.aevaluate(lambda outputs: [{"score": score}], "awaited", range=declared))
    case.log_prediction("class", "a", "b")
    assert written(case, "range") == {"logged": stored, "judged": stored, "awaited:0": stored, "class": [0, 1]}


@pytest.mark.parametrize(
    ("score", "declared", "stored"),
    [(1, (1, 5), [1, 5]), (True, (0, 5), [0, 5]), (False, None, [0, 1]), (1, None, None)],
)
def test_the_range_that_a_score_is_stored_with(case, score, declared, stored):
    check_the_stored_range(case, score, declared, stored)


NUMPY_RANGES = {
    "an integer in the range": lambda: (5.0, [1, numpy.int64(5)], [1, 5]),
    "a boolean": lambda: (numpy.bool_(True), None, [0, 1]),
    "a boolean array": lambda: (numpy.array(False), None, [0, 1]),
    "an integer": lambda: (numpy.int64(1), None, None),
}


@pytest.mark.parametrize("kind", NUMPY_RANGES)
def test_the_range_that_is_stored_for_values_of_numpy(case, kind):
    check_the_stored_range(case, *NUMPY_RANGES[kind]())


def test_a_score_outside_its_range_raises_and_loses_no_other(case):
    with pytest.raises(ValueError, match=r"'stars' is 5\.01, outside its range of 1 to 5"):
        case.log_feedback("stars", 5.01, range=(1, 5))
    with pytest.raises(EvaluatorError, match=r"'j:0' is 0\.0, outside its range"):
        case.evaluate(lambda outputs: [0, 3], "j", range=(1, 5))
    assert case.stored() == {"j:1": (3, None)}


@pytest.mark.parametrize(
    "bad", [5, (1,), (1, 2, 3), (5, 1), (1, 1), (0, math.inf), (math.nan, 1), ("1", "5"), "15", (0, None), range(1, 3)]
)
def test_a_bad_range_raises_before_a_judge_is_paid(case, bad):
    with pytest.raises(ValueError, match="range is two finite numbers"):
        case.log_feedback("k", 1, range=bad)
    with pytest.raises(ValueError, match="range is two finite numbers"):
        case.evaluate(lambda outputs: pytest.fail("it was called"), "k", range=bad)


def test_an_evaluators_direction(case):
    case.evaluate(lambda outputs: 1, "plain")
    case.evaluate(lambda outputs: 1, "low", lower_is_better=True)
    asyncio.run(case.aevaluate(lambda outputs: 1, "high", lower_is_better=False))
    assert written(case, "lower_is_better") == {"plain": None, "low": True, "high": False}
    with pytest.raises(TypeError, match="lower_is_better is True or False"):
        case.evaluate(lambda outputs: pytest.fail("it was called"), "k", lower_is_better="yes")
