"""A check that looks the wrong way is not judged."""

import re

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.scoring.baseline import Baseline, Pairing

SUITE = """
@pytest.mark.parametrize("n", range(20))
def test_case(potato_eval, n):
    potato_eval.log_feedback(os.environ.get("KEY", "Toxicity"), 0, lower_is_better=os.environ["BETTER"] == "lower")
"""
COMPARISONS = ["--potato-no-regression=Toxicity", "--potato-threshold='delta(Toxicity)<=0'"]


@pytest.fixture
def accepted(project):
    """A baseline in which 0 is the best score."""
    project.suite(SUITE).pytest("--potato-experiment=d", BETTER="lower").expect(0)
    project.command("accept latest --to=base.json").expect(0)
    return project


@pytest.mark.parametrize("rule", COMPARISONS)
@pytest.mark.parametrize("baseline", ["base.json", "latest"])
def test_equal_scores_that_now_mean_the_opposite_are_red(accepted, rule, baseline):
    done = accepted.pytest(f"--potato-experiment=d --potato-baseline={baseline} {rule}", BETTER="higher")
    done.expect(1, "is not judged, as higher is now better for 'Toxicity', but lower was in")


@pytest.mark.parametrize("rule", COMPARISONS)
def test_the_same_direction_is_green(accepted, rule):
    accepted.pytest(f"--potato-baseline=base.json {rule}", BETTER="lower").expect(0)


def test_the_printed_command_accepts_the_new_direction(accepted):
    gate = f"--potato-experiment=d --potato-baseline=base.json {COMPARISONS[0]}"
    [command] = re.findall(r"If the change is intended, run: (.*)", accepted.pytest(gate, BETTER="higher").out)
    accepted.shell(command, BETTER="higher").expect(0)
    accepted.pytest(gate, BETTER="higher").expect(0)


def test_old_scores_are_not_kept_beside_new_ones_that_mean_the_opposite(accepted):
    accepted.pytest("--potato-experiment=d -k 'not 7'", BETTER="higher").expect(0)
    before = (accepted.path / "base.json").read_bytes()
    accepted.command("accept latest --to=base.json").expect(3, "Accept a run of all the cases")
    assert (accepted.path / "base.json").read_bytes() == before


def run(lower_is_better):
    cases = [case(f"f[{n}]", {"k": 0.5, "other": 1}) for n in range(20)]
    for each in cases if lower_is_better is not None else ():
        each.lower_is_better = {"k": lower_is_better}
    return Cases(cases)


@pytest.mark.parametrize(
    ("before", "after", "rule", "verdict"),
    [
        (True, None, "k:higher", "failed"),
        (True, None, "k:lower", "passed"),
        (True, None, "k", "passed"),
        (None, True, "k", "passed"),
        (False, True, "k", "failed"),
        (False, True, "other", "passed"),
    ],
)
def test_only_two_known_directions_of_a_compared_key_can_differ(before, after, rule, verdict):
    now = run(after)
    assert judge(now, Gate(no_regression=[rule]), Pairing(now, Baseline("base", run(before))))["verdict"] == verdict


@pytest.mark.parametrize(
    ("lower_is_better", "threshold", "verdict"),
    [
        (True, "k=0.2", "failed"),
        (True, "p95(k)=0.2", "failed"),
        (True, "k>=0.2", "passed"),
        (True, "count(k)=20", "passed"),
        (False, "k=0.2", "passed"),
        (None, "k=0.2", "passed"),
    ],
)
def test_a_bare_equals_sign_is_no_bound_where_lower_is_better(lower_is_better, threshold, verdict):
    assert judge(run(lower_is_better), Gate([threshold]))["verdict"] == verdict


@pytest.mark.parametrize("key", ["Toxicity", "wer(en)"])
def test_both_printed_bounds_work(project, key):
    done = project.suite(SUITE).pytest(f"--potato-threshold='{key}=0'", BETTER="lower", KEY=key)
    bounds = re.findall(r"with (\S+threshold=\S+)\.", done.expect(1, "but = sets a minimum").out)
    assert len(bounds) == 2
    project.pytest(" ".join(bounds), BETTER="lower", KEY=key).expect(0)
