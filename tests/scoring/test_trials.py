"""The test across trials, on plain numbers and on runs made in memory."""

import itertools
import math
import random

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.maths import statistics, trials
from potato_xdist.scoring.maths.trials import Trials, p_value_across_trials


def run_of(scores, group_size=1, bounds=None):
    """`scores` has a list of trials for each case. None is a trial that raised."""
    results = []
    for n, own in enumerate(scores):
        for trial, score in enumerate(own):
            if score is None:
                result = case(f"f[{n}]", {}, "errored", trial, error="OSError: down")
            else:
                result = case(f"f[{n}]", {"k": score}, trial=trial)
                result.ranges = {"k": bounds} if bounds else {}
            result.group = str(n // group_size) if group_size > 1 else None
            results.append(result)
    return Cases(results)


def compared(before, after, rule="k:higher", unscored="fail", **layout):
    old, new = run_of(before, **layout), run_of(after, **layout)
    return judge(new, Gate(no_regression=[rule], unscored=unscored), Pairing(new, Baseline("base", old)))


def message(summary):
    return "\n".join(summary["checks"][0]["message"])


@pytest.mark.parametrize("seed", range(30))
def test_p_is_the_share_of_all_deals_that_are_as_low(seed):
    choose = random.Random(seed)

    def marks():
        return [float(choose.randint(1, 5)) for _ in range(choose.randint(1, 3))]

    cases = [Trials(marks(), marks()), Trials(marks(), marks()), Trials([1.0, 5.0], [3.0])]
    totals = [[sum(hand) for hand in itertools.combinations([*old, *new], len(new))] for old, new in cases]
    deals = [sum(deal) <= sum(sum(each.after) for each in cases) for deal in itertools.product(*totals)]
    assert p_value_across_trials(cases) == pytest.approx(sum(deals) / len(deals))


@pytest.mark.parametrize(("chance", "repeats"), [(0.9, 1), (0.5, 1), (0.2, 1), (0.8, 3)])
def test_the_normal_curve_is_near_the_exact_p(monkeypatch, chance, repeats):
    choose, ratios = random.Random(0), []

    def passes(count, chance):
        return [float(choose.random() < chance) for _ in range(count)]

    for _ in range(30):
        cases = [Trials(passes(5, chance), passes(repeats, chance - 0.04)) for _ in range(300 // repeats)]
        monkeypatch.setattr(trials, "_MOST_TRIALS_IN_ALL", 0)
        by_curve = p_value_across_trials(cases)
        monkeypatch.setattr(trials, "_MOST_TRIALS_IN_ALL", math.inf)
        if 0.005 < (counted := p_value_across_trials(cases)) < 0.2:
            ratios.append(by_curve / counted)
    assert len(ratios) > 5
    assert 0.9 < min(ratios) <= max(ratios) < 1.3


@pytest.mark.parametrize("size", [3, 16, 40, 150, 1_000])
@pytest.mark.parametrize("shape", [(1, 5), (5, 1), (2, 2), (1, 2)])
def test_a_drop_that_stops_a_run_early_is_found_across_trials_too(size, shape):
    margin = statistics.always_significant([1] * size, 1)
    fell = min(size, math.floor((size + margin) / 2) + 1)
    before, after = shape
    cases = [Trials([1.0] * before, [0.0] * after)] * fell + [Trials([0.0] * before, [1.0] * after)] * (size - fell)
    assert 2 * fell - size < margin or p_value_across_trials(cases) <= statistics.ALPHA


@pytest.mark.parametrize(("size", "verdict"), [(6, "failed"), (10, "failed"), (11, "passed")])
def test_one_case_that_breaks_fails_the_rule_only_if_it_is_a_tenth_of_the_range(size, verdict):
    assert compared([[1] * 5] * size, [[0] * 3] + [[1] * 3] * (size - 1))["verdict"] == verdict


def test_hard_cases_that_fail_a_single_trial_are_no_evidence():
    assert compared([[1, 0, 0, 0, 0]] * 6, [[0]] * 6)["verdict"] == "passed"
    assert compared([[1, 1, 1, 1, 0]] * 6, [[0]] * 6)["verdict"] == "failed"


def test_lower_is_better_turns_the_test_round():
    assert compared([[0] * 5] * 3, [[1]] * 3, "k:lower")["verdict"] == "failed"
    assert compared([[1] * 5] * 3, [[0]] * 3, "k:lower")["verdict"] == "passed"


def test_the_cases_of_a_group_swap_together():
    before, after = [[1] * 5] * 9, [[0]] * 3 + [[1]] * 6
    assert compared(before, after)["checks"][0]["actual"] == pytest.approx(1 / 216)
    assert compared(before, after, group_size=3)["checks"][0]["actual"] == pytest.approx(1 / 6)


def test_the_order_in_which_a_groups_trials_were_read_changes_nothing():
    choose = random.Random(0)
    old, new = (run_of([[choose.random() < chance for _ in range(4)] for _ in range(6)], 2) for chance in (0.8, 0.4))
    shown = set()
    for _ in range(5):
        new = Cases(choose.sample(new.cases, len(new.cases)))
        shown.add(judge(new, Gate(no_regression=["k"]), Pairing(new, Baseline("base", old)))["checks"][0]["actual"])
    assert len(shown) == 1


def test_scores_between_0_and_1_need_a_range_in_a_small_suite():
    before, after = [[0.9, 0.8, 0.9, 0.85, 0.9]] * 3, [[0.5]] * 3
    assert "Log 'k' with its range" in message(compared(before, after))
    assert "went from 0.870 to 0.500" in message(compared(before, after, bounds=(0.0, 1.0)))
    assert compared(before, [[0.85]] * 3, bounds=(0.0, 1.0))["verdict"] == "passed"


@pytest.mark.parametrize(("size", "trials_before", "repeats"), [(1, 5, 2), (1, 1, 19), (3, 1, 2), (4, 1, 2)])
def test_a_rule_that_could_never_fail_names_the_repeats_that_would_do(size, trials_before, repeats):
    before = [[1] * trials_before] * size
    assert f"--potato-repeat={repeats}." in message(compared(before, [[1]] * size))
    assert compared(before, [[1] * repeats] * size)["verdict"] == "passed"
    assert "regressed" in message(compared(before, [[0] * repeats] * size))


def test_a_covered_error_does_not_make_a_rule_too_small():
    assert compared([[1]] * 5, [[1]] * 4 + [[None]], unscored="20%")["verdict"] == "passed"


def test_a_delta_needs_no_number_of_pairs():
    old, new = run_of([[1]]), run_of([[1]])
    assert judge(new, Gate(["delta(k)>=0"]), Pairing(new, Baseline("base", old)))["verdict"] == "passed"


@pytest.mark.parametrize(("broken", "verdict"), [(1, "passed"), (2, "failed"), (3, "failed")])
def test_the_interval_reaches_past_0_only_if_the_rule_passes(broken, verdict):
    summary = compared([[1] * 5] * 6, [[0]] * broken + [[1]] * (6 - broken))
    low, high = summary["comparison"]["keys"][0]["interval"]
    assert (summary["verdict"], high > 0) == (verdict, verdict == "passed")
    assert -1 <= low < -broken / 6


@pytest.mark.parametrize(("repeats", "said"), [(10, "in every trial"), (1, "")])
def test_a_case_that_broke_is_named_though_a_flaky_one_hides_it_in_the_mean(repeats, said):
    before = [[1] * 5] * 6 + [[1, 1, 0, 0, 0]]
    summary = compared(before, [[0] * repeats] + [[1] * repeats] * 6)
    assert summary["verdict"] == "passed"
    doubt = summary["checks"][0]["unproved_drop"] or ""
    assert (said in doubt, "t.py::f[0]" in doubt) == (True, bool(said))


@pytest.mark.parametrize(("cost", "doubt"), [(50, "k went from 2 to 26, which may be chance."), (3, "")])
def test_a_large_rise_in_a_few_cases_is_mentioned_though_the_key_has_no_range(cost, doubt):
    summary = compared([[2]] * 8, [[cost]] * 4 + [[2]] * 4, "k:lower")
    assert summary["verdict"] == "passed"
    assert (summary["checks"][0]["unproved_drop"] or "").removesuffix(" More cases would tell.") == doubt
