import itertools

import pytest

from potato_xdist.model.codec import Prediction, as_written, is_right, prediction, same_classes

CLASSES = [(True, "True"), ("TRUE", "True"), (False, "False"), ("false", "False"), (1, "1"), ("0", "0"), ("No", "No")]


def test_a_class_does_not_depend_on_the_other_side():
    for (predicted, its_class), (expected, other_class) in itertools.product(CLASSES, repeat=2):
        assert prediction(predicted, expected) == (its_class, other_class)


def test_which_predictions_are_right():
    right = [(True, 1), ("1", True), ("true", 1), (0, "FALSE"), ("true", "True"), (2, "2")]
    wrong = [(True, 0), (True, 2), ("none", "false"), ("yes", True), ("spam", "Spam"), ("01", 1)]
    assert [pair for pair in right + wrong if is_right(prediction(*pair))] == right


@pytest.mark.parametrize(
    ("names", "spellings"),
    [
        (["true", "True", "1", "0", "none"], {"true": "True", "1": "True", "0": "False"}),
        (["FALSE", "1", "2"], {"FALSE": "False", "1": "True"}),
        (["True", "False"], {}),
        (["1", "0", "spam", "Spam"], {}),
    ],
)
def test_the_classes_of_a_key_that_merge(names, spellings):
    assert same_classes(names) == spellings


def test_classes_that_hold_a_secret_stay_apart(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "first-secret")
    monkeypatch.setenv("B_TOKEN", "second-secret")
    first, second = as_written(Prediction("is first-secret", "is second-secret"))
    assert first != second
    assert as_written(Prediction("is second-secret", "plain")) == (second, "plain")
    assert [name.partition(" #")[0] for name in (first, second)] == ["is <redacted>"] * 2
