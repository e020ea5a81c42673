"""--potato-early-stop, through real runs."""

import shutil

import pytest
from harness import Project, comparable, slow_after

RECORD, EARLY = "--potato-experiment=d", "--potato-early-stop"
# The first 90% of the cases are right, so that file order would mislead.
SUITE = """
@pytest.mark.parametrize("n", range(300))
def test_case(potato_eval, n):
    note(n)
    is_right = n < int(os.environ.get("GOOD", 270))
    time.sleep(float(os.environ.get("WAIT", 0)) * (1 if is_right else 3))
    potato_eval.log_feedback("correct", is_right)
    potato_eval.log_feedback("steps", n % 7)

def test_plain():
    note("plain")
"""


def gate(limit):
    return f"{RECORD} --potato-threshold correct={limit}"


@pytest.mark.parametrize(
    "how",
    slow_after(
        2,
        ["", "-n 2", "--potato-concurrency 4", *(f"--potato-concurrency 4 --potato-threads {n}" for n in ("", "-n 2"))],
    ),
)
def test_a_run_stops_once_it_is_settled_and_a_resume_completes_it(project, how):
    project.env = {"WAIT": "0.002"}
    project.suite(SUITE).pytest(f"{gate(0.5)} {EARLY} {how}").expect(0, "PASSED, on a sample of", "weren't checked")
    ran, sample = project.calls(), project.record()["metadata"]["sample"]
    assert ("plain" in ran, sample) == (True, {"ran": len(ran) - 1, "of": 300})
    assert sample["ran"] <= 160
    project.pytest(f"{gate(0.5)} --potato-resume").expect(0, "\n300 eval cases ran")
    assert (len(project.calls()), project.record()["aggregate_scores"]["correct"]) == (301, 0.9)


@pytest.mark.slow
def test_a_miss_stops_it_red(project):
    project.suite(SUITE).pytest(f"{gate(0.9)} {EARLY}", GOOD=150).expect(1, "THRESHOLD FAILED", "FAILED, on a sample")


@pytest.mark.slow
def test_a_threshold_at_the_mean_gets_the_full_verdict(project):
    project.suite(SUITE).pytest(f"{gate(0.9)} {EARLY}").expect(0, "didn't stop early")
    project.pytest(gate(0.9)).expect(0)
    with_early_stop, without = project.records()
    assert comparable(with_early_stop) == comparable(without)


@pytest.mark.slow
def test_a_threshold_just_above_the_mean_fails(project):
    project.suite(SUITE).pytest(f"{gate(0.901)} {EARLY}").expect(1, "THRESHOLD FAILED")


def test_a_check_of_another_kind_lets_it_stop_red_but_not_green(project):
    other = f"{EARLY} --potato-threshold 'steps>=1'"
    project.suite(SUITE).pytest(f"{gate(0.5)} {other}").expect(0, "a sample can't settle steps", "300 eval cases ran")
    done = project.pytest(f"{gate(0.5)} {other} --potato-report=r.xml", GOOD=0).expect(1, "on a sample", " open")
    assert (done.out.count("THRESHOLD FAILED"), (project.path / "r.xml").read_text().count("<failure")) == (1, 1)


@pytest.fixture(scope="module")
def stopped_early(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stopped_early") / "project")
    project.suite(SUITE).pytest(f"{gate(0.5)} {EARLY} --potato-report=r.md --potato-report=r.html").expect(0)
    return project


@pytest.fixture
def sampled(project, stopped_early):
    """A project whose only record is a sample that passed."""
    shutil.copytree(stopped_early.path, project.path, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize("report", ["r.md", "r.html"])
def test_a_report_says_that_it_shows_a_sample(sampled, report):
    assert "on a sample of" in (sampled.path / report).read_text()


def test_a_sample_is_never_the_latest_baseline(sampled):
    sampled.pytest(f"{RECORD} --potato-baseline=latest").expect(4, "no baseline")


def test_a_sample_is_refused_as_a_named_baseline(sampled):
    sampled.pytest("--potato-baseline=ci-0001").expect(4, "only a sample")


def test_a_sample_cannot_be_accepted(sampled):
    sampled.command("accept latest").expect(3, "only a sample")


def test_list_shows_the_size_of_a_sample(sampled):
    sampled.command("list").expect(0, " of 300")


def test_a_stored_sample_settles_a_far_threshold(sampled):
    sampled.command("show latest --threshold correct=0.4").expect(0)


def test_a_stored_sample_does_not_settle_a_near_threshold(sampled):
    sampled.command("show latest --threshold correct=0.8").expect(1, "doesn't settle correct")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "good", "code"),
    [
        ("--potato-no-regression correct", 100, 1),
        ("--potato-threshold 'delta(correct)>=-0.2'", 270, 0),
        ("--potato-threshold 'delta(correct)>=-10%'", 100, 1),
    ],
)
def test_checks_against_a_baseline_are_settled(project, check, good, code):
    project.suite(SUITE).pytest(RECORD).expect(0)
    project.pytest(f"{RECORD} {EARLY} --potato-baseline=latest {check}", GOOD=good).expect(code, "on a sample")


def test_variants_tags_trials_and_a_pass_rate_are_settled_together(project):
    project.suite("""
mark = pytest.mark.potato_eval

@pytest.mark.parametrize("model", ["a", "b"])
@pytest.mark.parametrize("n", [pytest.param(n, marks=mark(tags=["odd"] * (n % 2))) for n in range(200)])
def test_case(potato_eval, model, n):
    if n % 10 == 3:
        return potato_eval.not_applicable("correct")
    potato_eval.log_feedback("correct", model != os.environ.get("BAD") or n % 2 == 0)
    assert n % 20
""")
    options = (
        f"{EARLY} --potato-by model --potato-repeat 2 --potato-min-pass-rate 0.5 --potato-threshold correct[odd]=0.5"
    )
    project.pytest(options).expect(0, "on a sample")
    project.pytest(options, BAD="b").expect(1, "on a sample", "FAILED: correct[odd, model=b]")


@pytest.mark.parametrize(
    "call", ["rows(potato_eval)", "[potato_eval.subcase(n).log_feedback('correct', False) for n in range(999)]"]
)
def test_a_loop_runs_whole_as_its_weight_is_unknown(project, call):
    loop = f"""
def rows(case):
    for n in range(999):
        case.subcase(n).log_feedback("correct", False)

def test_loop(potato_eval):
    {call}
"""
    project.suite(SUITE + loop)
    project.pytest(f"{gate(0.5)} {EARLY}").expect(1, "THRESHOLD FAILED", "on a sample")


def test_a_loop_that_the_source_does_not_show_is_not_taken_for_one_case(project):
    hidden = """
class Runner:
    def run(self, case, score):
        for n in range(int(os.environ["ROWS"])):
            case.subcase(n).log_feedback("correct", score)

@pytest.fixture
def runner():
    return Runner()

@pytest.mark.parametrize("score", eval(os.environ["SCORES"]))
def test_loop(potato_eval, runner, score):
    runner.run(potato_eval, score)
"""
    project.suite(SUITE + hidden).pytest(f"{gate(0.5)} {EARLY}", SCORES=[False], ROWS=600).expect(1, "on a sample")
    project.pytest(f"{gate(0.5)} {EARLY}", SCORES=[False, True] * 11, ROWS=30).expect(0, "960 eval cases ran")


@pytest.mark.parametrize(("key", "limit"), [("latency", 0.8), ("steps_over", 1)])
def test_a_measurement_that_is_mostly_under_1_is_not_taken_for_a_score(project, key, limit):
    project.suite(f"{SUITE}\n".replace('"steps", n % 7', f"{key!r}, 300 if n % 100 == 0 else 0.01"))
    project.pytest(f"{EARLY} --potato-threshold '{key}<={limit}'").expect(1, "300 eval cases ran")


def test_a_count_that_is_mostly_0_or_1_settles_nothing_and_the_run_says_so_at_once(project):
    project.suite(SUITE.replace('"steps", n % 7', '"count", 25 if n % 50 == 7 else int(n % 50 == 8)'))
    done = project.pytest(f"{EARLY} --potato-threshold 'count<=0.3'").expect(
        1, "count = 0.520 > 0.3", "300 eval cases ran"
    )
    assert done.out.index("can't stop early with a pass") < done.out.index("%]")
    assert "range=" in done.out


@pytest.mark.slow
@pytest.mark.parametrize(("check", "code"), [("stars>=2", 0), ("stars>=4.9", 1), ("delta(stars)>=-1", 0)])
def test_a_key_with_a_range_is_settled(project, check, code):
    project.suite(SUITE.replace('"steps", n % 7', '"stars", 3 + n % 3, range=(1, 5)')).pytest(RECORD).expect(0)
    project.pytest(f"{RECORD} {EARLY} --potato-baseline=latest --potato-threshold '{check}'").expect(
        code, "a sample of"
    )


@pytest.mark.parametrize(("is_safe", "code"), [(False, 1), (True, 0)])
def test_a_small_function_runs_whole(project, is_safe, code):
    small = f"""
@pytest.mark.parametrize("n", range(3))
def test_safety(potato_eval, n):
    note("safety")
    assert {is_safe}
"""
    project.suite(SUITE + small).pytest(f"{gate(0.5)} {EARLY}").expect(code, "on a sample")
    assert project.calls().count("safety") == 3


SOME_UNSCORED = SUITE.replace("    note(n)", "    if n % 5 == 0:\n        return")


def test_missing_scores_are_red_as_ever(project):
    project.suite(SOME_UNSCORED).pytest(f"{gate(0.5)} {EARLY}").expect(1, "have no score")


def test_missing_scores_that_count_as_zero_let_it_stop(project):
    project.suite(SOME_UNSCORED).pytest(f"{gate(0.4)} {EARLY} --potato-unscored=zero").expect(0, "on a sample")


def test_a_failed_plain_test_is_red_as_ever(project):
    project.suite(SUITE + "def test_other(): assert 0").pytest(f"{gate(0.5)} {EARLY}").expect(1, "1 test failed")


def test_wide_fixtures_are_set_up_once_a_round(project):
    fixture = """
@pytest.fixture(scope="module", autouse=True)
def wide():
    note("wide")
"""
    project.suite(fixture + SUITE).suite(fixture + SUITE, "test_more.py").pytest(f"{gate(0.9)} {EARLY}").expect(0)
    assert project.calls().count("wide") <= 12


def test_without_a_gate_it_says_why_it_cannot_stop(project):
    project.suite(SUITE).pytest(EARLY).expect(0, "there is no gate to settle")


def test_with_a_fixed_order_it_says_why_it_cannot_stop(project):
    done = project.suite(SUITE).pytest(f"{gate(0.5)} {EARLY} -n 2 --dist loadfile")
    done.expect(0, "300 eval cases ran", "their order can't be random")


def test_a_part_of_a_split_run_refuses_to_stop_early(project):
    project.suite(SUITE).pytest(f"{gate(0.5)} {EARLY} --potato-shard=1/2").expect(4, "in one job")
