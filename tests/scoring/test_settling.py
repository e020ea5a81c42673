import random

import pytest
from runs import Cases, case

from potato_xdist.config.gate import Gate
from potato_xdist.model.table import Sampling
from potato_xdist.scoring.checks import checks_of
from potato_xdist.scoring.checks.early_stop import TotalClaim, settle
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics


def test_a_true_claim_is_refuted_no_more_often_than_its_risk():
    choose, values = random.Random(0), [0.3] * 70 + [-0.7] * 30
    refuted = sum(
        TotalClaim(choose.sample(values, 100), 100, -0.7, 0.3).refuted_after(0.1) is not None for _ in range(2_000)
    )
    assert 20 < refuted <= 200


def test_cases_after_one_that_has_not_ended_do_not_count():
    sampling = Sampling("seed")
    order = sorted(range(200), key=lambda n: sampling.place(f"t.py::{n}", ""))

    def standing(slow):
        run = Cases([case(n, {}, "not run") if n == slow else case(n, {"k": True}) for n in order])
        evidence = Evidence(run, Gate(), None)
        return settle(checks_of(Gate(["k=0.5"]), evidence), run.table, sampling)

    assert (standing(order[2]), standing(order[100])) == (["open"], ["met"])


@pytest.mark.parametrize("tests", [1, 2, 20])
def test_a_drop_of_the_margin_is_significant_however_it_is_spread(tests):
    choose, tried = random.Random(tests), 0
    for _ in range(300):
        size, steps = choose.choice([10, 17, 30, 200, 1_000]), choose.choice([[1], [1, 0.9], [1, 0.5, 0.01]])
        changed, margin = (
            choose.choice([size, choose.randint(1, size)]),
            statistics.always_significant([1] * size, tests),
        )
        changes = [choose.choice(steps) for _ in range(changed)]
        total = sum(changes)
        for place, change in enumerate(changes):
            if total >= -margin:
                changes[place], total = -change, total - 2 * change
        if total < -margin:
            tried += 1
            assert statistics.drop_p_value(changes + [0] * (size - changed)) <= statistics.ALPHA / tests
    assert tried > 100
