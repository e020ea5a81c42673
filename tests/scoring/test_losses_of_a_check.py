"""The two limits of --potato-unscored=N%, each check's own count, and the percentage that a red run advises."""

import json
import re

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.model.table import RunFacts

TAGGED = """
SAFETY = pytest.mark.potato_eval(tags=["safety"])

@pytest.mark.parametrize("n", [pytest.param(n, marks=[SAFETY] * (n < 10)) for n in range(int(os.environ["CASES"]))])
def test_case(potato_eval, n):
    if n < int(os.environ["ERRORS"]):
        raise TimeoutError
    potato_eval.log_feedback("correct", True)
"""
ON_SAFETY = "--potato-unscored=2% --potato-threshold='correct[safety]=1'"


def test_a_check_is_not_met_by_the_one_case_that_it_has_left(project):
    done = project.suite(TAGGED).pytest(ON_SAFETY, CASES=500, ERRORS=9)
    done.expect(1, "correct[safety] lost 9 of its 10 trials", "1 of 10 cases", "not judged", "--potato-resume")


def test_a_check_may_lose_a_tenth_and_every_report_shows_its_count(project):
    reports = " ".join(f"--potato-report=report.{suffix}" for suffix in ("md", "html", "xml", "json"))
    project.suite(TAGGED).pytest(f"{ON_SAFETY} {reports}", CASES=50, ERRORS=1).expect(0, "9 of 10 cases")
    for suffix in ("md", "html", "xml"):
        assert "9 of 10 cases" in (project.path / f"report.{suffix}").read_text()
    [check] = json.loads((project.path / "report.json").read_text())["checks"]
    assert check["scored"] == {"count": 9, "of": 10, "unit": "case"}


def cases_with_errors(size, errors, tagged=0):
    """The first cases raise an error, and the first are tagged."""
    return Cases(
        [
            case(f"f[{n}]", {} if n < errors else {"k": True}, "errored" if n < errors else "passed", tags=tags)
            for n, tags in enumerate([("safety",)] * tagged + [()] * (size - tagged))
        ],
        RunFacts(is_adopted=True),
    )


@pytest.mark.parametrize(
    ("size", "errors", "percentage", "verdict"),
    [
        (40, 1, "2%", "passed"),  # 0.8 is rounded up
        (40, 2, "2%", "failed"),
        (10, 1, "2%", "passed"),
        (9, 1, "2%", "failed"),  # a tenth of the check is rounded down
        (11, 2, "20%", "passed"),
        (11, 3, "20%", "failed"),
        (40, 1, "0%", "failed"),
    ],
)
@pytest.mark.parametrize("rule", [{"threshold": ["k=1"]}, {"threshold": ["passed=1"]}, {"min_pass_rate": "1"}])
def test_a_variant_s_share_is_rounded_up_and_a_check_s_down(size, errors, percentage, verdict, rule):
    assert judge(cases_with_errors(size, errors), Gate(**rule, unscored=percentage))["verdict"] == verdict


@pytest.mark.parametrize(("errors", "shown", "count"), [(1, "1", 9), (9, "0.100", 10)])
def test_errors_beyond_the_limit_of_a_check_on_passed_count_as_failures(errors, shown, count):
    [check] = judge(cases_with_errors(500, errors, tagged=10), Gate(["passed[safety]=1"], unscored="2%"))["checks"]
    assert (check["shown"], check["scored"]) == (shown, {"count": count, "of": 10, "unit": "case"})


def test_each_kind_of_check_has_its_own_count():
    gate = Gate(["k=1", "p50(k[safety])>=1", "passed=1"], min_pass_rate="1", unscored="2%")
    checks = judge(cases_with_errors(40, 1, tagged=10), gate)["checks"]
    assert [(each["scored"]["count"], each["scored"]["of"]) for each in checks] == [(39, 40), (9, 10), *[(39, 40)] * 2]


def test_a_zero_for_a_missing_score_is_not_counted_as_scored():
    [check] = judge(cases_with_errors(40, 1), Gate(["k=0.5"], unscored="zero"))["checks"]
    assert check["scored"] == {"count": 39, "of": 40, "unit": "case"}


@pytest.mark.parametrize(("errors", "percentage"), [(1, "2%"), (4, "10%")])
def test_the_advised_percentage_makes_the_run_green(project, errors, percentage):
    gate = "--potato-threshold=correct=1"
    done = project.suite(TAGGED).pytest(gate, CASES=40, ERRORS=errors).expect(1)
    assert re.findall(r"--potato-unscored=(\d+%)", done.out) == [percentage]
    project.pytest(f"{gate} --potato-unscored={percentage}", CASES=40, ERRORS=errors).expect(0)


@pytest.mark.parametrize(
    ("size", "errors", "thresholds"),
    [(40, 5, ["k=1"]), (6, 1, ["k=1"]), (500, 2, ["k[safety]=1"]), (40, 1, ["k=1", "count(k)>=40"])],
)
def test_no_percentage_is_advised_that_would_not(size, errors, thresholds):
    summary = judge(cases_with_errors(size, errors, tagged=min(size, 10)), Gate(thresholds))
    assert "--potato-resume" in str(summary["causes"])
    assert "--potato-unscored" not in str(summary)


def test_trying_a_percentage_leaves_the_error_a_failure_of_passed():
    run = cases_with_errors(40, 1)
    summary = judge(run, Gate(["k=1", "passed=0.5"]))
    assert "--potato-unscored=2%" in str(summary["causes"])
    [passed] = [key for key in summary["keys"] if key["key"] == "passed"]
    assert passed["trials"] == 40
