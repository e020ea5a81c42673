"""What a red run says, and that its numbers and directions can be believed."""

import csv
import shutil
from xml.etree import ElementTree

import pytest
from harness import Project
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import combine_trials
from potato_xdist.reports import tables, view
from potato_xdist.scoring.baseline import Baseline, Pairing

AGENT = """
def answer(n, token):
    if os.getenv("BAD") and n % 12 == 5:
        return {}["choices"]
    return "Thank you for writing to us. " * 30 + ("no" if os.getenv("BAD") and n % 3 == 0 else "yes")

@pytest.mark.parametrize("n", range(120), ids="refund-question-{:03}".format)
def test_support_agent(potato_eval, n):
    text = answer(n, "a value " + "of a variable")
    potato_eval.log_outputs(text)
    potato_eval.log_feedback("correct", text.endswith("yes") and (n, potato_eval.trial) != (1, 1))
    potato_eval.log_feedback("helpful", 0.9 if text.endswith("yes") else 0.2 + n / 1000)
    potato_eval.log_feedback("latency", 1 + n / 100 + bool(os.getenv("BAD")))
"""
LATENCY = """
@pytest.mark.parametrize("n", range(10))
def test_case(potato_eval, n):
    if n == int(os.getenv("SKIP", -1)):
        return
    way = eval(os.getenv("WAY", "None"))
    potato_eval.log_feedback("wait", float(os.getenv("WAIT", 2)) + n / 100, lower_is_better=way)
"""


def judged(now, before=None, **gate):
    run = Cases(now)
    return judge(run, Gate(**gate), before and Pairing(run, Baseline("old", Cases(before))))


def test_a_big_red_run_is_short_and_says_each_thing_once(project):
    options = "--potato-experiment=e --potato-repeat=3 --tb=no"
    project.suite(AGENT, "evals/test_agent.py").pytest(options).expect(0)
    gate = "--potato-threshold=helpful=0.8 --potato-threshold='p95(latency)<=2.5' --potato-no-regression=correct"
    done = project.pytest(f"{options} {gate} --potato-baseline=latest", BAD=1).expect(1)
    summary = done.out.partition("= potato-xdist =")[2].partition("\n")[2]
    assert len(summary.splitlines()) <= 30
    assert len(summary) <= 3_500
    for once in (
        "KeyError in 10 cases, at evals/test_agent.py:13",
        "KeyError: 'choices'",
        "--potato-resume",
        "rerun: ",
    ):
        assert summary.count(once) == 1
    assert "lost in the noise" not in summary
    assert "to us. no (was: ..." in summary
    trial = project.results()["test_support_agent[refund-question-005]"]["trials"][2]
    assert trial["traceback"].endswith('evals/test_agent.py:13 in answer\n    return {}["choices"]')
    assert "a value of" not in trial["traceback"]


def test_merge_groups_the_errors_in_each_report(project):
    project.suite("""
        @pytest.mark.parametrize("n", range(10))
        def test_case(potato_eval, n):
            {}[f"private {n}"]

        @pytest.mark.skip(reason="no key here")
        def test_skipped(potato_eval):
            pass
        """).parts(2, "--potato-experiment=e")
    heading, summary = "KeyError in 10 cases, at test_suite.py:13", project.path / "summary.md"
    done = project.command("merge --report=r.xml --report=r.md", GITHUB_STEP_SUMMARY=summary)
    done.expect(1, heading, "KeyError: 'private 0'")
    assert ElementTree.parse(project.path / "r.xml").find(f".//failure[@message='{heading}']") is not None
    for path, is_quoted in ((project.path / "r.md", True), (summary, False)):
        assert (heading in path.read_text(), "private 0" in path.read_text()) == (True, is_quoted)
    skipped = project.results()["test_skipped"]
    assert (skipped["reason"], skipped["error"]) == ("no key here", None)


WAIT_GUARD = "--potato-baseline=base.json --potato-no-regression=wait"


@pytest.fixture(scope="module")
def accepted_waits(tmp_path_factory):
    """A project whose baseline file has waits of about 2, which were logged with `lower_is_better=True`."""
    project = Project(tmp_path_factory.mktemp("waits"))
    project.suite(LATENCY).pytest("--potato-experiment=e", WAY=True).expect(0)
    project.command("accept latest --to=base.json").expect(0)
    return project


@pytest.fixture
def waits(project, accepted_waits):
    shutil.copytree(accepted_waits.path, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return project


def test_a_fall_passes_if_the_logged_direction_is_lower(waits):
    waits.pytest(WAIT_GUARD, WAIT=1, WAY=True).expect(0)


def test_a_logged_direction_steers_the_gate_through_a_baseline_file(waits):
    waits.pytest(WAIT_GUARD, WAIT=3).expect(1, "10 regressed")


def test_a_missing_score_cannot_count_as_zero_if_lower_is_better(waits):
    waits.pytest(f"{WAIT_GUARD} --potato-unscored=zero", WAY=True, SKIP=0).expect(1, "a 0 would help")


def test_cases_that_log_opposite_directions_fail_the_run(waits):
    waits.pytest(WAIT_GUARD, WAY="n < 5").expect(1, "True in test_suite.py::test_case[0], and with False in")


def test_a_rule_against_the_logged_direction_fails_the_run(waits):
    waits.pytest(f"{WAIT_GUARD}:lower", WAY=False).expect(1, "Drop one of the two")


def test_compare_knows_the_direction_from_a_runs_gate_and_is_else_neutral(project):
    project.suite(LATENCY).pytest("--potato-experiment=e").expect(0)
    project.pytest("--potato-experiment=e", WAIT=3).expect(0)
    project.pytest("--potato-experiment=e --potato-threshold='wait<=9'", WAIT=3).expect(0)
    assert "worst cases" not in project.command("compare ci-0001 ci-0002").expect(0, "0 down", "10 up").out
    project.command("compare ci-0001 ci-0003").expect(0, "worst cases", "wait went from 2 to 3")


def test_text_in_any_script_stays_as_it_is_in_csv_and_fits_a_comment(project):
    text = "Prix\xa0: \u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645 \U0001f469\u200d\U0001f4bb"
    project.suite(f"""
        @pytest.mark.parametrize("n", range(30))
        def test_case(potato_eval, n):
            potato_eval.log_inputs({text!a} + "|" + "\\u4e2d" * 900)
            potato_eval.log_outputs("`" + "\\u6587" * 900)
            potato_eval.log_feedback("abc"[n % 3], 0)
        """)
    gate = " ".join(f"--potato-threshold={key}=1" for key in "abc")
    project.pytest(f"{gate} --potato-unscored=ignore --potato-report=r.csv --potato-report=r.md").expect(1)
    with open(project.path / "r.csv", encoding="utf-8-sig", newline="") as file:
        assert next(csv.DictReader(file))["inputs"].startswith(text)
    comment = (project.path / "r.md").read_text()
    assert len(comment) < 65_536
    assert comment.count("\u6587" * 500) == 15


@pytest.mark.parametrize(("key", "scores", "shown"), [("k", [1, 0, 1], 1), ("k", [0.2, 0.9], 0), ("ms", [9, 1], 0)])
def test_a_case_shows_its_worst_trial(key, scores, shown):
    assert combine_trials([case("a", {key: score}, trial=n) for n, score in enumerate(scores)]).trial == shown


def test_numbers_have_the_digits_that_tell_them_apart():
    assert tables.interval([0.00301, 0.00304]) == "0.00301 to 0.00304"
    before, now = ([case(n, {"k": score, "cost": n / 1e4}) for n in range(10)] for score in (1, 0.9999999))
    summary = judged(now, before, no_regression=["k"])
    assert view.reason(summary["culprits"][0]) == "k went from 1 to 0.9999999"
    assert tables.scores(summary)[-1][1] == "p < 0.001"
    cost = summary["keys"][0]
    assert (cost["direction"], max(cost["histogram"]["counts"]) < 3) == (None, True)


def test_the_errored_case_is_among_the_worst_and_is_not_gone():
    before = [case(n, {"k": 1}) for n in range(31)]
    now = [case(0, {}, "errored", error="TimeoutError: 1"), *(case(n, {"k": 0}) for n in range(1, 30))]
    summary = judged(now, before, no_regression=["k"], threshold=["k=1", "delta(k)>=0"])
    assert view.reason(summary["culprits"][0]) == "errored with TimeoutError"
    [change] = summary["comparison"]["keys"]
    assert (change["gone"], change["unscored"]) == (1, 1)
    assert sum("--potato-resume" in line for cause in summary["causes"] for line in cause["details"]) == 1


def test_the_worst_tags_are_kept_with_their_change():
    before, now = ([case(n, {"k": n != low}, tags=[f"t{n}"]) for n in range(150)] for low in (None, 99))
    [key] = judged(now, before)["keys"]
    assert (key["tags"]["t99"]["change"], key["tags"]["t0"]["change"], key["tags_left_out"]) == (-1, 0, 50)


def test_changes_that_cancel_leave_a_tag_unchanged():
    before, now = (
        [case(n, {"k": score}, tags=["t"]) for n, score in enumerate(scores)] for scores in ([0.1, 0.7], [0.3, 0.5])
    )
    [key] = judged(now, before)["keys"]
    assert key["tags"]["t"]["change"] == 0


@pytest.mark.parametrize("trials", [1, 2])
def test_the_cases_that_lack_several_scores_are_named_once(project, trials):
    project.suite("""
@pytest.mark.parametrize("n", range(2))
def test_case(potato_eval, n):
    for key in "ab" * n:
        potato_eval.log_feedback(key, 1)
""")
    done = project.pytest(f"--potato-threshold a=1 --potato-threshold b=1 --potato-repeat {trials}")
    assert done.expect(1, "no score for 'a', 'b'").out.count("test_case[0]\n") == 1
