"""A gate passes only if every case that should have a score has one."""

import pytest

GATE = "--potato-threshold correct=0.9"
RATE = "--potato-min-pass-rate 0.5"
NEEDS_SUBTESTS = pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")


def most_cases(action):
    return f"""
    @pytest.mark.parametrize("n", range(200))
    def test_case(potato_eval, request, n):
        if n >= 4:
            {action}
        potato_eval.log_feedback("correct", 1)
    """


@pytest.mark.parametrize(
    ("action", "how"),
    [
        ("pytest.skip('429')", ""),
        ("pytest.skip('429')", "--potato-concurrency 4"),
        ("pytest.xfail('429')", "-n 2"),
        ("return", ""),
        ("request.applymarker(pytest.mark.xfail); assert False", ""),
        ("request.node.parent.add_marker(pytest.mark.skip); return", ""),
    ],
)
def test_cases_that_get_out_of_their_score_fail_the_gate(project, action, how):
    done = project.suite(most_cases(action)).pytest(f"{GATE} {how}")
    done.expect(1, "4 of 200", "196 cases have no score for 'correct'", "not_applicable('correct')")


def test_cases_that_say_that_a_key_does_not_apply_pass_and_are_counted(project):
    project.suite(most_cases("potato_eval.not_applicable('correct', 'no answer key'); pytest.skip()"))
    project.parts(2, f"{GATE} {RATE} --potato-experiment d")
    project.command("merge").expect(0, "4 of 200", "correct: 196 cases not applicable")
    assert project.results()["test_case[9]"]["not_applicable"] == {"correct": "no answer key"}
    project.command("show latest --threshold correct=1").expect(0)


def test_a_score_and_not_applicable_exclude_each_other(project):
    project.suite("""
    def test_after(potato_eval):
        potato_eval.log_feedback("correct", 0)
        potato_eval.not_applicable("correct")
    def test_before(potato_eval):
        potato_eval.not_applicable("correct")
        potato_eval.log_feedback("correct", 1)
    """)
    project.pytest().expect(1, "2 failed", "already has a score", "replace=True")


def test_marks_that_were_set_before_the_run_excuse(project):
    project.write(
        "conftest.py",
        "import pytest\ndef pytest_collection_modifyitems(items): items[0].add_marker(pytest.mark.skip)",
    )
    project.suite("""
    import unittest
    M = pytest.mark
    MARKS = [[], [], M.skip, M.skipif("True", reason=""), M.xfail, M.xfail(run=False), M.xfail(raises=OSError)]

    @pytest.mark.parametrize("n", [pytest.param(n, marks=marks) for n, marks in enumerate(MARKS)])
    def test_case(potato_eval, n):
        if n == 6:
            raise OSError
        assert n == 1
        potato_eval.log_feedback("correct", 1)

    @pytest.mark.potato_eval
    class TestOld(unittest.TestCase):
        @unittest.skip("later")
        def test_skipped(self):
            self.potato_eval.log_feedback("correct", 1)

        @unittest.expectedFailure
        def test_known(self):
            self.fail()
    """)
    project.pytest(f"{GATE} --potato-min-pass-rate 1").expect(0, "correct: 8 cases excused by a mark")


def test_a_mark_that_did_not_fire_excuses_no_later_skip(project):
    marked = "@pytest.mark.skipif(False, reason='')\n    def test_case"
    project.suite(most_cases("pytest.skip()").replace("def test_case", marked)).pytest(GATE).expect(1, "196 cases")


def test_a_skip_at_run_time_does_not_raise_the_pass_rate(project):
    project.suite(most_cases("pytest.skip()")).pytest(RATE).expect(1, "pass rate = 0.020", "skipif mark")
    project.pytest(f"{RATE} --potato-unscored ignore").expect(0)


LOOP = """
def test_rows(potato_eval):
    for n in range(1000):
        if n == 40:
            {}
        potato_eval.subcase(n).log_feedback("correct", 1)
"""


@pytest.mark.parametrize(
    ("action", "options"),
    [
        ("raise TimeoutError", "--potato-min-pass-rate 0.95"),
        ("assert False", f"{GATE} {RATE} --potato-unscored zero"),
        ("pytest.skip()", GATE),
    ],
)
def test_nothing_makes_up_for_a_loop_that_stopped(project, action, options):
    project.suite(LOOP.format(action)).pytest(options).expect(1, "an unknown number of subcases left")
    project.suite(LOOP.format("pass")).pytest(options).expect(0, "1,000 eval cases")


def test_subcases_that_the_baseline_has_may_not_just_vanish(project):
    gate = f"{GATE} --potato-experiment d --potato-baseline latest"
    project.suite(LOOP.format("pass")).pytest("--potato-experiment d").expect(0)
    project.suite(LOOP.format("continue")).pytest(gate).expect(
        1, "1 subcase with a score in ci-0001", "potato-xdist accept"
    )
    project.suite(LOOP.format("n = 'renamed'")).pytest(gate).expect(0)
    project.suite(LOOP.format("n = 'new'\n        elif n < 4: continue")).pytest(gate).expect(
        1, "5 subcases with a score"
    )


def test_a_new_test_does_not_make_up_for_the_lost_subcases_of_others(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(int(os.environ["TESTS"])))
    def test_rows(potato_eval, n):
        for turn in range(int(os.environ["TURNS"][n])):
            potato_eval.subcase(turn).log_feedback("correct", 1)
    """)
    gate = f"{GATE} --potato-experiment d --potato-baseline ci-0001"
    project.pytest("--potato-experiment d", TESTS=2, TURNS=44).expect(0)
    project.pytest(gate, TESTS=3, TURNS=114).expect(1, "6 subcases with a score")
    project.pytest(gate, TESTS=2, TURNS=25).expect(0)


CONVERSATIONS = """
from potato_xdist import expect

@pytest.mark.parametrize("n", range(6))
def test_conversation(potato_eval, n):
    for turn in range(2):
        row = potato_eval.subcase(turn)
        for call in range(n + 1):
            row.subcase(call).log_feedback("correct", 1)
    if n == 3 and os.environ.get("HIDE"):
        return
    potato_eval.log_feedback("resolved", 1)
    expect(n).to_be_less_than(int(os.environ.get("RESOLVED", 5)))
    print("done")
"""


def test_a_loop_may_have_keys_of_its_own_and_fail_after_its_rows(project):
    gate = f"{GATE} --potato-threshold resolved=1 {RATE}"
    project.suite(CONVERSATIONS).pytest(gate).expect(0, "42 of 42", "6 of 6", "1 failed")
    project.pytest(gate, RESOLVED=0).expect(1, "pass rate = 0 <")
    project.pytest(gate, HIDE=1).expect(1, "1 case has no score for 'resolved'", "test_conversation[3]")


@NEEDS_SUBTESTS
@pytest.mark.parametrize("first", ["pytest.skip()", "potato_eval.subcase(n); pytest.skip()"])
def test_a_skipped_subtest_is_a_missing_score(project, first):
    project.suite(f"""
    def test_rows(potato_eval, subtests):
        for n in range(5):
            with subtests.test():
                if n == 2:
                    {first}
                potato_eval.subcase(n).log_feedback("correct", 1)
    """)
    project.pytest(GATE).expect(1, "leaves out cases")


def test_resume_runs_the_cases_that_swallowed_an_error_again(project):
    project.suite(most_cases("note(n)\n        if n == 7 and first_time(): return")).pytest(GATE).expect(1)
    project.pytest(f"{GATE} --potato-resume").expect(0, "kept 199", "200 of 200")


def test_an_upper_bound_counts_every_trial(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(10))
    def test_case(potato_eval, n):
        potato_eval.log_feedback("usd", 1)
        potato_eval.log_feedback("latency", 9 if potato_eval.trial == n == 0 else 0.1)
    """)
    bounds = "--potato-repeat 5 --potato-threshold 'sum(usd)<={}' --potato-threshold 'max(latency)<={}'"
    misses = ["sum(usd) over all trials = 50 > 10", "max(latency) over all trials = 9 > 2"]
    project.pytest(bounds.format(10, 2)).expect(1, *misses)
    project.pytest(bounds.format(50, 9) + " --potato-threshold 'latency<=0.3'").expect(0)


def test_intervals_of_repeated_and_of_constant_scores_are_honest(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(5))
    def test_case(potato_eval, n):
        potato_eval.log_feedback("correct", n > 0 or potato_eval.trial > 1)
        potato_eval.log_feedback("steady", 0.8)
    """)
    project.pytest("--potato-repeat 5 --potato-experiment d").expect(0)
    for key in project.record()["details"]["summary"]["keys"]:
        assert 0 < key["interval"][0] < key["mean"] - 0.1 < key["mean"] < key["interval"][1] <= 1


def test_a_key_in_a_swallowed_error_is_not_stored(project):
    project.suite("""
    def test_case(potato_eval):
        error = f"401: bad header {os.environ['API_KEY']!r}"
        potato_eval.log_outputs({"answer": [error, "password: hunter22"]})
        potato_eval.log_feedback("correct", 0, comment=error)
        potato_eval.not_applicable("style", error)
        pytest.skip(error)
    """)
    project.pytest("--potato-experiment d", API_KEY="q8Zr2LmX0vTb7KpW4sNd\n").expect(1)
    assert not [path for path in project.path.rglob("*.json*") if b"q8Zr2LmX" in path.read_bytes()]
    assert project.results()["test_case"]["outputs"]["answer"][1] == "password: hunter22"
