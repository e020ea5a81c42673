"""The tests that --lf and --sw leave out are deselected, and not gone from the baseline."""

import json

import pytest

SUITE = """
@pytest.mark.parametrize("n", range(int(os.environ.get("ROWS", 10))))
def test_case(potato_eval, n):
    potato_eval.log_feedback("correct", True)
    assert f"{__name__}:{n}" not in os.environ.get("BROKEN", "").split()
"""
SIX_OF_B = " ".join(f"test_b:{n}" for n in range(4, 10))
GATE = "--potato-experiment=d --potato-baseline=base.json --potato-threshold='delta(correct)>=0'"


@pytest.fixture
def project(project):
    """Three files of ten cases, which are all in the baseline."""
    for name in "abc":
        project.suite(SUITE, f"test_{name}.py")
    project.pytest("--potato-experiment=d").expect(0)
    project.command("accept latest --to=base.json").expect(0)
    return project


@pytest.mark.parametrize("options", ["", "-n 2", "--potato-concurrency=2", "test_a.py test_b.py test_c.py"])
def test_the_tests_and_the_files_that_lf_leaves_out_are_not_gone(project, options):
    project.pytest(BROKEN=SIX_OF_B).expect(1)
    project.pytest(f"{GATE} --lf {options}").expect(0, "6 passed", "your selection leaves out 24 cases")


def test_accepting_a_run_with_lf_keeps_the_other_lines(project):
    project.pytest(BROKEN=SIX_OF_B).expect(1)
    project.pytest("--potato-experiment=d --lf").expect(0, "6 passed")
    project.command("accept latest --to=base.json --only-new").expect(0)
    assert len(json.loads((project.path / "base.json").read_text())["cases"]) == 30


def test_a_deleted_file_is_gone_under_lf_too(project):
    project.pytest(BROKEN=SIX_OF_B).expect(1)
    (project.path / "test_c.py").unlink()
    project.pytest(f"{GATE} --lf").expect(1, "10 cases that base.json scored, now gone")


def test_a_deleted_row_is_gone_if_lf_collects_its_file(project):
    project.pytest(BROKEN=" ".join(f"test_b:{n}" for n in range(6))).expect(1)
    project.pytest(f"{GATE} --lf", ROWS=9).expect(1, "1 case that base.json scored, now gone: test_b.py::test_case[9]")


def test_an_emptied_file_is_gone_if_lf_has_no_failure_to_go_by(project):
    project.write("test_c.py", "")
    project.pytest(f"{GATE} --lf").expect(1, "10 cases that base.json scored, now gone")


def test_the_tests_that_sw_steps_over_are_not_gone(project):
    project.pytest("--sw", BROKEN="test_b:4").expect(2)
    project.pytest(f"{GATE} --sw").expect(0, "16 passed", "your selection leaves out 14 cases")
