"""A name in `STATISTICS` needs a function that works it out, and words on the page."""

import pytest

from potato_xdist.config.gate import STATISTICS

SUITE = """
@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, n):
    potato_eval.log_feedback("k", n / 4)
"""


@pytest.mark.parametrize("statistic", STATISTICS)
def test_a_missed_statistic_has_a_value_and_a_page(project, statistic):
    project.suite(SUITE).pytest("--potato-experiment=e").expect(0)

    gate = f"--potato-threshold={statistic}(k)=1000 --potato-baseline=ci-0001"
    run = project.pytest(f"{gate} --potato-report=page.html").expect(1, f"THRESHOLD FAILED: {statistic}(k) = ")

    assert "n/a" not in run.out
    assert "It must be at least" in (project.path / "page.html").read_text()


# This adds a statistic as CONTRIBUTING.md says, and tells nothing else of it.
SPREAD = """
from fractions import Fraction
from potato_xdist.config import gate
from potato_xdist.scoring.checks import bound

def spread(threshold, scores):
    values = bound._values(threshold, scores)
    return Fraction(max(values) - min(values))

gate.STATISTICS += ("spread",)
bound._MEASURES["spread"] = spread
gate.parse_threshold.cache_clear()  # The options were first read before this file.
"""
SOMETIMES_SLOW = """
@pytest.mark.parametrize("n", range(3))
def test_case(potato_eval, n):
    if n != int(os.getenv("UNSCORED", -1)):
        potato_eval.log_feedback("latency", 9 if potato_eval.trial else 1, lower_is_better=True)
"""


@pytest.fixture
def with_spread(project):
    project.write("conftest.py", SPREAD)
    return project.suite(SOMETIMES_SLOW)


def test_an_upper_limit_on_a_new_statistic_counts_every_trial(with_spread):
    with_spread.pytest("--potato-repeat=2 --potato-threshold=spread(latency)<=2").expect(1, "over all trials = 8 > 2")


def test_a_bare_equals_sign_sets_no_minimum_on_a_new_statistic_of_a_low_key(with_spread):
    with_spread.pytest("--potato-repeat=2 --potato-threshold=spread(latency)=0").expect(1, "but = sets a minimum")


def test_nothing_is_claimed_of_what_a_zero_would_do_to_a_new_statistic(with_spread):
    done = with_spread.pytest("--potato-unscored=zero --potato-threshold=spread(latency)<=2", UNSCORED=0)
    assert "a 0 would help" not in done.expect(1, "Score them").out
