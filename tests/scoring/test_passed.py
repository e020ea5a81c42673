"""The key `passed`, and which failures a check on it excuses."""

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.model.table import RunFacts
from potato_xdist.scoring.baseline import Baseline, Pairing

USAGE = {"usage.calls": 1}


def adopted(cases, **findings):
    """A run under --potato-evals."""
    return Cases(cases, RunFacts(is_adopted=True, **findings))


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
    assert judge(adopted(outcomes(k=1)), Gate([threshold]))["verdict"] == verdict


def test_a_bound_on_a_tag_excuses_its_own_failures():
    assert judge(adopted(outcomes(failed=(0, 2))), Gate(["passed[hard]=0.5"]))["verdict"] == "passed"


@pytest.mark.parametrize(("failed", "verdict"), [((0, 3), "passed"), ((0, 21), "failed"), (range(9), "failed")])
@pytest.mark.parametrize("gate", [Gate(no_regression=["passed"]), Gate(["delta(passed)>=-0.1"])])
def test_a_comparison_does_not_excuse_a_new_case(gate, failed, verdict):
    run = adopted(outcomes(22, failed))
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
    checks = judge(adopted([*outcomes(), other]), Gate(["passed=0"], min_pass_rate="0", unscored=unscored))["checks"]
    assert [check["actual"] for check in checks] == [mean, mean]


def test_without_the_gate_it_still_holds():
    assert judge(adopted(outcomes()), Gate(["passed=0.95"], no_gate=True))["verdict"] == "failed"


def problems_of(summary):
    return " ".join(line for check in summary["checks"] for line in check["message"])


def test_elsewhere_it_is_an_ordinary_key():
    assert judge(Cases(outcomes(failed=(), passed=0.5)), Gate(["passed=0.5"]))["verdict"] == "passed"
    assert judge(Cases(outcomes(passed=1)), Gate(["passed=0.5"]))["verdict"] == "failed"  # it excuses nothing


def test_elsewhere_the_outcomes_never_stand_in_for_it():
    summary = judge(Cases(outcomes(failed=())), Gate(["passed=0.5"]))
    assert summary["verdict"] == "failed"
    assert "only under --potato-evals" in problems_of(summary)


@pytest.mark.parametrize("unscored", ["fail", "ignore", "zero", "50%"])
def test_checks_on_it_are_not_judged_if_a_test_logs_it(unscored):
    run = adopted([*outcomes(failed=()), case("own", {"passed": 1})])
    summary = judge(run, Gate(["passed=0"], unscored=unscored))
    assert (summary["verdict"], summary["checks"][0]["actual"]) == ("failed", None)
    assert "t.py::own" in problems_of(summary)


@pytest.mark.parametrize("declared", ["marked_keys", "proved_keys"])
def test_nor_if_a_function_is_known_to_log_it(declared):
    run = adopted(outcomes(failed=()), **{declared: {"t.py::0": ["passed"]}})
    assert judge(run, Gate(["passed=0.5"]))["verdict"] == "failed"


def test_nor_if_the_baseline_logged_it():
    run, logged = adopted(outcomes(failed=())), Cases(outcomes(failed=(), passed=1))
    summary = judge(run, Gate(["passed=0.5"]), Pairing(run, Baseline("old", logged)))
    assert summary["verdict"] == "failed"
    assert "another meaning in old" in problems_of(summary)


def test_an_older_record_that_worked_it_out_without_the_option_keeps_it():
    older = Cases(outcomes(), RunFacts(derives_passed=True))
    assert judge(older, Gate(["passed=0.9"]))["verdict"] == "passed"


@pytest.mark.parametrize("bound", ["passed=0", "min(passed)>=0", "sum(passed)>=-1", "delta(passed)>=-100%"])
@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        (case("x", {"k": 0, **USAGE}, "failed", error="AssertionError"), "passed"),
        (case("x", USAGE, "failed", error="AssertionError"), "failed"),
        (case("x", {"ungated": 0, **USAGE}, "failed", error="AssertionError"), "failed"),
        (case("x", {"k": 1, **USAGE}, "errored", error="ConnectionError"), "failed"),
    ],
)
def test_a_bound_that_cannot_fail_excuses_only_failures_with_another_gated_key(bound, other, verdict):
    cases = [*outcomes(k=1, **USAGE), other]
    run, before = adopted(cases, marked_keys={"t.py::x": []}), Baseline("old", adopted(cases))
    gate = Gate([bound, "k=0.5", "sum(usage.calls)<=99"], unscored="ignore")
    assert judge(run, gate, Pairing(run, before))["verdict"] == verdict


SUITE = """
@pytest.fixture
def resource():
    yield
    assert not os.getenv("TEARDOWN")

@pytest.mark.potato_eval
@pytest.mark.parametrize("n", range(10))
def test_case(n, resource):
    assert n

def test_plain():
    assert not os.getenv("PLAIN")
"""


@pytest.mark.slow
@pytest.mark.parametrize(("failure", "code"), [("NONE", 0), ("PLAIN", 1), ("TEARDOWN", 1)])
def test_a_failure_that_is_no_evals_still_fails_the_run(project, failure, code):
    project.suite(SUITE).env = {failure: 1}
    gate = "--potato-evals=potato_eval --potato-threshold=passed=0.1"
    project.pytest(gate).expect(code)
    project.parts(2, gate)
    project.command("merge").expect(code)


def test_a_record_from_without_the_option_serves_as_a_baseline(project):
    project.suite(SUITE).pytest("--potato-experiment=d --potato-min-pass-rate=0").expect(0)
    project.pytest("--potato-evals=potato_eval --potato-baseline=ci-0001 --potato-no-regression=passed").expect(0)


BESIDE_A_UNIT_TEST = """
@pytest.mark.parametrize("n", range(4))
def test_answer(record_property, n):
    record_property("correct", n > 0)
    assert n > 0

@pytest.mark.potato_eval(keys=[])
def test_unit():
    assert not os.getenv("BROKEN")
"""
ONLY_THE_MEAN = "--potato-evals=all --potato-threshold=passed=0 --potato-threshold=correct=0.5"


def test_a_bound_of_zero_excuses_the_tests_that_gave_a_score(project):
    project.suite(BESIDE_A_UNIT_TEST).pytest(ONLY_THE_MEAN).expect(0)


def test_a_bound_of_zero_does_not_excuse_a_unit_test(project):
    done = project.suite(BESIDE_A_UNIT_TEST).pytest(ONLY_THE_MEAN, BROKEN=1)
    done.expect(1, "1 eval case did not pass: test_suite.py::test_unit", "can't fail")


def test_nor_does_it_in_a_part_or_a_merge(project):
    parts = project.suite(BESIDE_A_UNIT_TEST).parts(2, ONLY_THE_MEAN, BROKEN=1)
    assert sorted(part.code for part in parts) == [0, 1]
    project.command("merge").expect(1, "test_unit")


OWN_KEY = """
def judge():
    return None if os.getenv("DOWN") else 1

def log(potato_eval, score):
    if score is not None:
        potato_eval.log_feedback("passed", score)

@pytest.mark.parametrize("n", range(3))
def test_with_the_fixture(potato_eval, n):
    log(potato_eval, judge())

@pytest.mark.parametrize("n", range(3))
def test_with_a_property(record_property, n):
    record_property("passed", judge())

@pytest.mark.parametrize("n", range(3))
def test_with_an_evaluator(potato_eval, n):
    key = "passed"
    potato_eval.evaluate(judge, key, optional=True)
"""


@pytest.mark.parametrize(("env", "code"), [({}, 0), ({"DOWN": 1}, 1)])
def test_a_suites_own_key_is_missed_when_its_judge_is_down(project, env, code):
    project.suite(OWN_KEY).pytest("-k fixture --potato-threshold=passed=0.8", **env).expect(code)


@pytest.mark.parametrize("test", ["property", "evaluator"])
def test_an_adopted_suites_own_key_is_noticed_when_its_judge_is_down(project, test):
    done = project.suite(OWN_KEY).pytest(f"-k {test} --potato-evals=all --potato-threshold=passed=0.8", DOWN=1)
    done.expect(1, "a key of their own named 'passed'")


def test_a_run_does_not_stop_early_with_a_pass_once_a_test_has_logged_it(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(100))
    def test_answer(record_property, n):
        note(n)
        if len((HERE / "calls.log").read_text().split()) == 3:
            record_property("passed", 1)
    """)
    done = project.pytest("--potato-evals=all --potato-threshold=passed=0.5 --potato-early-stop")
    done.expect(1, "100 passed", "a key of their own named 'passed'")
