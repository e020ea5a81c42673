"""A --potato-evals that picks no test stops before the suite runs and pays."""

import pytest

SUITE = """
@pytest.mark.llm
def test_answer():
    note("answer")

@pytest.mark.slow
def test_unit():
    note("unit")
"""
INI = "[pytest]\nmarkers =\n  llm\n  slow\n"
GATE = "--potato-threshold=passed=1"


@pytest.fixture
def suite(project):
    project.write("pytest.ini", INI)
    return project.suite(SUITE).suite("def test_other(): note('other')", "test_other.py")


@pytest.mark.parametrize("how", ["", GATE, "-n 2", "--potato-concurrency=2", "--potato-shard=1/2", "-k unit"])
def test_it_stops_first_and_lists_the_markers(suite, how):
    done = suite.pytest(f"--potato-evals=lmm {how}")
    done.expect(4, "--potato-evals=lmm picks no test", "use --potato-evals=llm (the markers are: llm, slow)")
    assert done.out.count("picks no test") == 1
    assert suite.calls() == []


def test_other_eval_cases_do_not_hide_the_mistake(suite):
    suite.suite("def test_own(potato_eval): note('own')", "test_own.py")
    suite.pytest(f"--potato-evals=lmm {GATE}").expect(4, "picks no test")


@pytest.mark.parametrize("how", ["-k unit", "-m slow", "test_other.py --potato-presplit --potato-shard=1/2"])
def test_a_selection_may_leave_the_marked_tests_out(suite, how):
    suite.pytest(f"--potato-evals=llm {how}").expect(0, "1 passed")


def test_a_part_may_have_none_of_the_marked_tests(suite):
    for part in suite.parts(2, f"--potato-evals=llm {GATE}"):
        part.expect(0)
    suite.command("merge").expect(0, "1 eval case")


def test_a_default_lets_other_tests_run(suite):
    suite.write("pytest.ini", f"{INI}potato_evals = llm")
    suite.pytest("test_other.py").expect(0, "1 passed", "picks no test")


def test_a_default_stops_a_run_whose_gate_would_fail_for_want_of_cases(suite):
    suite.write("pytest.ini", f"{INI}potato_evals = lmm")
    suite.pytest(GATE).expect(4, "the markers are: llm, slow")
    assert suite.calls() == []


def test_a_file_that_was_not_collected_is_the_cause_and_not_the_marker(suite):
    suite.suite("import no_such_module")
    suite.pytest(f"--potato-evals=llm {GATE}").expect(2, "could not be collected")
