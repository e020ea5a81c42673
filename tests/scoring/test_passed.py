"""The key `passed`, and which failures a check on it excuses."""

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.model.table import Findings
from potato_xdist.scoring.baseline.comparison import Baseline, Pairing


def outcomes(count=20, failed=(0, 1), **scores):
    """The even cases are tagged hard."""
    return [
        case(
            n,
            scores,
            "failed" if n in failed else "passed",
            tags=["hard"] * (n % 2 == 0),
            error="AssertionError" * (n in failed),
        )
        for n in range(count)
    ]


@pytest.mark.parametrize(
    ("threshold", "verdict"),
    [
        ("passed=0.9", "passed"),
        ("passed=0.91", "failed"),
        ("sum(passed)>=18", "passed"),
        ("passed[hard]=0.5", "failed"),  # it doesn't judge the other failure
        ("passed<=1", "failed"),
        ("count(passed)>=1", "failed"),
        ("k=0", "failed"),
    ],
)
def test_only_a_lower_bound_excuses_and_only_what_it_judges(threshold, verdict):
    assert judge(Cases(outcomes(k=1)), Gate([threshold]))["verdict"] == verdict


def test_a_bound_on_a_tag_excuses_its_own_failures():
    assert judge(Cases(outcomes(failed=(0, 2))), Gate(["passed[hard]=0.5"]))["verdict"] == "passed"


@pytest.mark.parametrize(("failed", "verdict"), [((0, 3), "passed"), ((0, 21), "failed"), (range(9), "failed")])
@pytest.mark.parametrize("gate", [Gate(no_regression=["passed"]), Gate(["delta(passed)>=-0.1"])])
def test_a_comparison_does_not_excuse_a_new_case(gate, failed, verdict):
    run = Cases(outcomes(22, failed))
    assert judge(run, gate, Pairing(run, Baseline("old", Cases(outcomes()))))["verdict"] == verdict


@pytest.mark.parametrize(
    ("other", "unscored", "mean"),
    [
        (case("x", {}, "skipped"), "fail", 0.9),  # by a mark
        (case("x", {}, "skipped", error="Skipped: 429"), "fail", 18 / 21),
        (case("x", {}, "errored", error="KeyError"), "fail", 18 / 21),
        (case("x", {}, "errored", error="KeyError"), "5%", 0.9),
    ],
)
def test_it_counts_as_a_pass_rate_does(other, unscored, mean):
    checks = judge(Cases([*outcomes(), other]), Gate(["passed=0"], min_pass_rate="0", unscored=unscored))["checks"]
    assert [check["actual"] for check in checks] == [mean, mean]


def test_without_the_gate_it_still_holds():
    assert judge(Cases(outcomes()), Gate(["passed=0.95"], no_gate=True))["verdict"] == "failed"


def test_a_logged_key_of_that_name_wins_also_when_no_case_gives_it():
    logged, gate = Cases(outcomes(failed=(), passed=0.5)), Gate(["passed=0.9"])
    assert judge(logged, gate)["checks"][0]["actual"] == 0.5
    assert judge(Cases(outcomes(passed=1)), gate)["verdict"] == "failed"
    silent = Cases(outcomes(failed=()))
    assert judge(silent, gate, Pairing(silent, Baseline("old", logged)))["verdict"] == "failed"
    declared = Cases(outcomes(failed=()), Findings(proved_keys={"t.py::0": ["passed"]}))
    assert judge(declared, gate)["verdict"] == "failed"


SUITE = """
@pytest.fixture
def resource():
    yield
    assert not os.getenv("TEARDOWN")

@pytest.mark.potato_eval
@pytest.mark.parametrize("n", range(10))
def test_case(n, resource): assert n

def test_plain(): assert not os.getenv("PLAIN")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("failure", "code"), [("NONE", 0), ("PLAIN", 1), ("TEARDOWN", 1)])
def test_a_failure_that_is_no_evals_still_fails_the_run(project, failure, code):
    project.suite(SUITE).env = {failure: 1}
    project.pytest("--potato-threshold=passed=0").expect(code)
    project.parts(2, "--potato-threshold=passed=0")
    project.command("merge").expect(code)


def test_a_record_from_before_the_rule_has_it_too(project):
    project.suite(SUITE).pytest("--potato-experiment=d --potato-min-pass-rate=0").expect(0)
    project.command("show latest --threshold=passed=0.95").expect(1, "passed = 0.900 < 0.95")
    project.pytest("--potato-baseline=ci-0001 --potato-no-regression=passed").expect(0)
