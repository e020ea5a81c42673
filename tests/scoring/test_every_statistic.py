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
