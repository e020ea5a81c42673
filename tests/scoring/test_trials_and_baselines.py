import pytest
from harness import TEN, comparable

RECORD = "--potato-experiment=d"
GUARD = f"{RECORD} --potato-baseline latest --potato-no-regression correct"


def test_trials_are_items_that_spread_over_workers_and_parts(project):
    project.suite("""
    @pytest.mark.parametrize("good", [1, 3, pytest.param(2, marks=pytest.mark.potato_eval(repeat=4, tags="long"))])
    def test_case(potato_eval, good):
        potato_eval.log_outputs(potato_eval.trial)
        potato_eval.log_feedback("correct", potato_eval.trial < good)

    @pytest.mark.asyncio
    async def test_bare(potato_eval):
        potato_eval.log_feedback("trial", potato_eval.trial)

    def test_plain():
        pass
    """)
    gate = f"-p asyncio {RECORD} --potato-repeat 3 --potato-threshold 'pass@3(correct)>=1' --potato-threshold 'pass^2(correct[long])>=0.2'"  # noqa: E501
    texts = ["THRESHOLD FAILED: pass^2(correct[long]) = 0.167 < 0.2"]
    project.pytest(gate).expect(1, "14 passed", *texts)
    project.pytest(f"{gate} -n 2").expect(1, *texts)
    project.parts(3, gate)
    assert project.record()["details"]["summary"]["disagreement"]["cases"] == 3
    project.command("merge").expect(1, *texts)
    serial, workers, merged = map(comparable, project.records())
    assert serial == workers == merged
    assert project.record()["aggregate_scores"] == {"correct": 11 / 18, "trial": 1}
    assert list(project.results()) == ["test_bare", "test_case[1]", "test_case[2]", "test_case[3]"]
    assert [trial["outputs"] for trial in project.results()["test_case[2]"]["trials"]] == [0, 1, 2, 3]


def test_pass_at_three_is_undefined_with_two_trials(project):
    done = project.suite(TEN).pytest("--potato-repeat 2 --potato-threshold 'pass@3(correct)>=0'")
    done.expect(1, "= n/a", "--potato-repeat=3")


def test_a_pass_rate_leaves_the_parts_green_and_merge_decides(project):
    project.suite(TEN + "    assert n < 8")
    for rate, code in (("0.8", 0), ("0.81", 1)):
        option = f"--potato-min-pass-rate {rate}"
        project.pytest(f"{option} -n 2").expect(code)
        assert [part.code for part in project.parts(2, option)] == [0, 0]
        project.command("merge").expect(code, "pass rate  0.800")


@pytest.mark.parametrize(
    "source",
    [
        "def test_plain(): assert False",
        "@pytest.fixture(scope='session', autouse=True)\ndef server():\n    yield\n    raise OSError",
    ],
)
def test_a_pass_rate_excuses_nothing_else(project, source):
    project.suite(TEN + source).pytest("--potato-min-pass-rate 0.5").expect(1, "1 test failed")


def test_latest_is_the_newest_green_run_of_this_dataset(project):
    project.suite(TEN).pytest(RECORD, GOOD=10).expect(0)
    project.pytest("--potato-experiment other", GOOD=0).expect(0)
    done = project.pytest(GUARD, GOOD=2).expect(1, "against ci-0001", "8 regressed, 0 improved, p = 0.00391")
    assert "output, as before: answer 2" in done.out
    project.pytest(f"{GUARD} -n 2", GOOD=2).expect(1, "against ci-0001")
    project.pytest(done.rerun_arguments).expect(0, "8 passed")


def test_a_run_is_never_its_own_baseline(project):
    project.suite(TEN).pytest(RECORD).expect(0)
    project.parts(2, GUARD, GOOD=7)
    for _ in range(2):
        project.command("merge").expect(0, "against ci-0001", "recorded experiment: ci-0002")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        pytest.param(GUARD, "no baseline", id="latest in an empty store"),
        pytest.param(f"{RECORD} --potato-baseline ci-0009", "'ci-0009' is no file", id="an unknown id"),
        pytest.param("--potato-baseline=pytest.ini -n 2", "not a run's record", id="another kind of file"),
    ],
)
def test_a_baseline_that_is_no_run_is_refused_before_any_test(project, options, message):
    project.suite(TEN).pytest(options).expect(4, message)
    assert not project.calls()


def test_an_incomplete_or_unknown_run_is_refused_as_a_baseline(project):
    project.suite(TEN).pytest(f"{RECORD} --potato-shard 1/2").expect(0)
    project.command("merge --allow-partial").expect(3, "ci-0001")
    project.command("merge --baseline ci-0007").expect(2, "ci-0007")
    calls = project.calls()
    project.pytest("--potato-baseline ci-0001").expect(4, "incomplete")
    assert project.calls() == calls


def test_a_baseline_that_shares_no_cases_is_refused_before_any_test(project):
    project.suite(TEN).pytest(RECORD).expect(0)
    calls = project.calls()
    project.suite(TEN.replace("test_case", "test_renamed"))
    project.pytest("--potato-baseline=eval_store/experiments/ci-0001.json").expect(4, "shares no cases")
    assert project.calls() == calls
