"""Predictions against scikit-learn, and grouped intervals against statsmodels."""

import enum
import random

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.model.codec import Prediction, prediction
from potato_xdist.scoring.maths import statistics


@pytest.mark.parametrize("seed", range(10))
def test_precision_recall_and_f1_equal_scikit_learns_in_any_order(seed):
    metrics, choose = pytest.importorskip("sklearn.metrics"), random.Random(seed)
    # "a" is never predicted, and "e" never expected.
    expected = ["a", *choose.choices("abcd", k=choose.randint(5, 200))]
    predicted = [
        "e",
        *(each if each != "a" and choose.random() < 0.6 else choose.choice("bcde") for each in expected[1:]),
    ]
    results = []
    for n, cell in enumerate(map(Prediction, predicted, expected)):
        results.append(result := case(n, {"label": cell.predicted == cell.expected}))
        result.predictions = {"label": cell}
    gate = Gate([f"{kind}(label)>=0" for kind in ("precision", "recall", "f1")])
    summary = judge(Cases(results), gate)
    theirs = metrics.precision_recall_fscore_support(expected, predicted, zero_division=0)
    assert [check["actual"] for check in summary["checks"]] == pytest.approx([each.mean() for each in theirs[:3]])
    (table,) = summary["predictions"]
    for name, column in zip(("precision", "recall", "f1", "expected"), theirs, strict=True):
        assert [each[name] for each in table["classes"]] == pytest.approx(list(column))
    matrix = metrics.confusion_matrix(expected, predicted)
    assert [cases for *_, cases in table["confusion"]] == [each for each in matrix.flat if each]
    choose.shuffle(results)
    assert judge(Cases(results), gate) == summary


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("sizes", "tolerance"), [((5, 5), 1e-9), ((1, 10), 0.003)])
def test_grouped_intervals_agree_with_statsmodels(seed, sizes, tolerance):
    models, choose = pytest.importorskip("statsmodels.api"), random.Random(seed)
    members = [(group, level) for group in range(200) for level in [choose.random()] * choose.randint(*sizes)]
    groups = [str(group) for group, _ in members]

    def theirs(values):
        options = {"cov_type": "cluster", "cov_kwds": {"groups": [*map(int, groups)]}, "use_t": True}
        return list(models.OLS(values, [1.0] * len(values)).fit(**options).conf_int()[0])

    wide = [choose.gauss(5 * level, 1) for _, level in members]
    assert statistics.change_interval(wide, sum(wide) / len(wide), None, groups) == pytest.approx(
        theirs(wide), abs=tolerance
    )
    assert statistics.mean_interval(wide, sum(wide) / len(wide), None, groups) == pytest.approx(theirs(wide), abs=0.01)
    binary = [float(choose.random() < level) for _, level in members]
    ours = statistics.mean_interval(binary, sum(binary) / len(binary), 1.0, groups)
    assert ours == pytest.approx(theirs(binary), abs=0.002)
    assert statistics.mean_interval(binary, sum(binary) / len(binary), 1.0) != pytest.approx(ours, abs=0.01)


def test_a_class_is_the_same_in_each_of_its_spellings():
    numpy, colour = pytest.importorskip("numpy"), enum.Enum("colour", {"RED": "red"})
    for pair in [(1, "1"), (True, "TRUE"), (numpy.int64(2), 2.0), (colour.RED, "red")]:
        assert len(set(prediction(*pair))) == 1, pair
    assert (prediction(True, 0), prediction("maybe", True)) == (("True", "0"), ("maybe", "True"))
    for wrong in (0.5, ["a"], object(), None, "x" * 1_001):
        with pytest.raises(ValueError, match="the expected class must be"):
            prediction("a", wrong)
