import random
from fractions import Fraction
from itertools import combinations

import pytest
from optional import Library
from properties import given, st

from potato_xdist.scoring.maths import statistics
from potato_xdist.util import exact

numpy = Library("numpy")
stats = Library("scipy.stats")

SIZES = [1, 2, 3, 20, 1_000, 100_000]


def close(value):
    return pytest.approx(value, rel=1e-9, abs=1e-12)


def skewed(n, seed=0):
    return numpy.random.default_rng([n, seed]).lognormal(size=n).tolist()


@pytest.mark.parametrize(("values", "mean"), [([0.1, 0.7], "0.4"), ([0.8] * 10, "0.8"), ([0.7] * 3, "0.7")])
def test_means_are_exact_in_decimal(values, mean):
    assert exact.mean(values) == Fraction(mean)


@given(st.lists(st.floats(-1e100, 1e100), min_size=2), st.randoms())
def test_no_figure_depends_on_order(values, choose):
    def figures(values):
        mean = exact.mean(values)
        return mean, statistics.t_interval(values, float(mean)), statistics.drop_p_value(values)

    assert figures(choose.sample(values, len(values))) == figures(values)
    assert exact.mean(values) == sum(Fraction(repr(value)) for value in values) / len(values)


@pytest.mark.parametrize("n", SIZES)
@pytest.mark.parametrize("share", [0, 0.3, 0.95, 1])
def test_wilson_agrees_with_scipy(n, share):
    successes = round(n * share)
    assert statistics.wilson_interval(successes, n) == close(
        list(stats.binomtest(successes, n).proportion_ci(method="wilson"))
    )


@pytest.mark.parametrize("n", SIZES[1:])
def test_the_t_interval_agrees_with_scipy(n):
    values = skewed(n)
    reference = stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.t_interval(values, float(exact.mean(values))) == close(list(reference))


def test_one_score_has_no_t_interval_and_neither_have_equal_scores():
    assert statistics.t_interval([0.7], 0.7) is None
    assert statistics.t_interval([0.7] * 9, 0.7) is None


@pytest.mark.parametrize(("n", "are_equal"), [*((n, False) for n in SIZES), (9, True)])
def test_percentiles_agree_with_numpy(n, are_equal):
    values = [0.7] * n if are_equal else skewed(n)
    for percent in ("0", "1", "50", "95", "99.9", "100"):
        assert float(statistics.percentile(values, Fraction(percent))) == close(
            numpy.percentile(values, float(percent))
        )


@pytest.mark.parametrize(("drops", "gains"), [(1, 0), (0, 1), (5, 0), (209, 152), (152, 209), (50_300, 49_700), (9, 9)])
def test_the_sign_test_agrees_with_scipy(drops, gains):
    reference = stats.binomtest(drops, drops + gains, alternative="greater").pvalue
    assert statistics.drop_p_value([-1.0] * drops + [1.0] * gains + [0.0] * 7) == close(reference)


@pytest.mark.parametrize("n", [2, 3, 9, 16, 17, 20, 1_000, 100_000])
@pytest.mark.parametrize("shift", [-0.01, 0.02])
def test_the_paired_test_agrees_with_scipy(n, shift):
    differences = [b - a + shift for a, b in zip(skewed(n, 1), skewed(n, 2), strict=True)]
    if n <= 16:
        settings = {"permutation_type": "samples", "n_resamples": numpy.inf, "alternative": "less"}
        reference = stats.permutation_test([differences], numpy.mean, **settings)
    else:
        reference = stats.ttest_1samp(differences, -min(map(abs, differences)) / n, alternative="less")
    assert statistics.drop_p_value(differences) == close(reference.pvalue)


def test_equal_runs_are_no_regression_and_a_few_equal_drops_are_no_proof():
    assert statistics.drop_p_value([0.0] * 50) == 1
    assert statistics.drop_p_value([0.2 - 0.3, 0.1 - 0.2, 0.6 - 0.7]) == close(1 / 8)


@pytest.mark.parametrize(("gained", "lost", "n"), [(0, 0, 1), (3, 9, 20), (152, 209, 1319)])
def test_the_paired_interval_is_walds_on_the_padded_table(gained, lost, n):
    padded = numpy.repeat([1, -1, 0], [2 * gained + 1, 2 * lost + 1, 2 * (n - gained - lost) + 2])
    reference = stats.norm.interval(0.95, padded.mean(), padded.std() / (n + 2) ** 0.5)
    differences = [1.0] * gained + [-1.0] * lost + [0.0] * (n - gained - lost)
    assert statistics.change_interval(differences, (gained - lost) / n, 1.0) == close(
        list(numpy.clip(reference, -1, 1))
    )


@pytest.mark.parametrize("seed", range(10))
def test_pass_k_is_the_share_of_all_draws(seed):
    choose = random.Random(seed)
    trials = [choose.random() < 0.6 for _ in range(7)]
    k = choose.randint(1, 7)
    draws = list(combinations(trials, k))
    assert statistics.pass_at(k, 7, sum(trials)) == Fraction(sum(map(any, draws)), len(draws))
    assert statistics.pass_all(k, 7, sum(trials)) == Fraction(sum(map(all, draws)), len(draws))


@given(st.lists(st.floats(0, 1) | st.sampled_from([0.0, 1.0]), min_size=1))
def test_the_interval_of_scores_from_0_to_1_stays_there_and_holds_the_mean(values):
    mean = float(exact.mean(values))
    low, high = statistics.mean_interval(values, mean, statistics.ceiling_of(values))
    assert 0 <= low <= mean <= high <= 1
    assert low < high


def test_tiny_costs_get_an_interval_of_their_own_size():
    costs = [0.0002, 0.0003] * 50
    assert statistics.mean_interval(costs, 0.00025, statistics.ceiling_of(costs)) == pytest.approx([24e-5, 28e-5], 0.05)


def test_holm_steps_down_and_never_reorders():
    assert statistics.holm([0.04, 0.01, 0.03, 0.9]) == close([0.09, 0.04, 0.09, 0.9])


def test_the_interval_of_a_few_skewed_scores_covers_their_mean():
    samples = [skewed(20, seed) for seed in range(1_000)]
    intervals = [statistics.mean_interval(each, numpy.mean(each), None) for each in samples]
    assert sum(low <= numpy.exp(0.5) <= high for low, high in intervals) >= 900  # Student's alone covers 860
