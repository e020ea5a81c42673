"""A run that dies before its verdict leaves nothing that looks green: no exit status, report or shards."""

import shutil
import sys

import pytest
from harness import TEN, Project, finish

GATE = "--potato-experiment=d --potato-threshold=correct=0.5"


def conftest(project, hook, action):
    source = f"def {hook}(): {action}" if hook else action
    project.write("conftest.py", f"import atexit, os, sys, pytest\n{source}")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished") / "project").suite(TEN)
    assert [part.code for part in project.parts(2, GATE)] == [0, 0]
    return project


@pytest.fixture
def split(project, finished):
    shutil.copytree(finished.path, project.path, dirs_exist_ok=True)
    return project


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hook", "action"),
    [
        ("", "raise KeyError"),
        ("", "os.kill(os.getpid(), 9)"),
        ("pytest_configure", "raise KeyError"),
        ("pytest_sessionstart", "pytest.exit('no key', returncode=0)"),
    ],
)
def test_a_part_that_died_before_it_collected_is_refused_until_it_is_rerun(split, hook, action):
    conftest(split, hook, action)
    assert split.pytest(GATE, POTATO_EVAL_SHARD="2/2").code != 0
    split.command("merge").expect(3, "part 2/2: pytest stopped before it had collected", "not recorded")
    (split.path / "conftest.py").unlink()
    split.pytest(f"{GATE} --potato-shard=2/2 --potato-resume -n 1").expect(0, "\n5 eval cases ran")
    split.command("merge").expect(0, "10 of 10")
    assert not split.shards("*-start")


PART_WITH_A_REPORT = f"{GATE} --potato-shard=1/2 --potato-report=r.md"


def test_a_look_does_not_count_as_a_death(split):
    report = split.write("r.md", "PASSED")
    for look in ("--collect-only", "--help", "--markers"):
        split.pytest(f"{PART_WITH_A_REPORT} {look}").expect(0)
    assert report.exists()
    split.command("merge").expect(0)


def test_a_mistyped_option_counts_as_a_death(split):
    report = split.write("r.md", "PASSED")
    split.pytest(f"{PART_WITH_A_REPORT} --potato-repeat=many --potato-report=pytest.ini").expect(4)
    assert not report.exists()
    assert (split.path / "pytest.ini").exists()
    split.command("merge").expect(3, "part 1/2: pytest stopped before")


def test_settings_that_a_conftest_gives_leave_no_second_run(project):
    conftest(project.suite(TEN), "", "os.environ['POTATO_EVAL_SUITE'] = 'late'")
    project.pytest(f"{GATE} --potato-shard=1/1").expect(0)
    project.command("merge").expect(0)


@pytest.mark.parametrize(
    ("hook", "action"),
    [
        ("", "sys.exit(0)"),
        ("", "os._exit(0)"),
        ("", "os.kill(os.getpid(), 9)"),
        ("pytest_configure", "pytest.exit('no key', returncode=0)"),
        ("pytest_sessionstart", "pytest.exit('no key', returncode=0)"),
        ("pytest_collection", "pytest.exit('no key', returncode=0)"),
        ("pytest_runtest_call", "os._exit(0)"),
        ("pytest_sessionfinish", "sys.exit()"),
    ],
)
def test_an_exit_before_the_verdict_is_red_and_leaves_no_green_report(project, hook, action):
    report = project.suite(TEN).write("r.md", "PASSED")
    conftest(project, hook, action)
    done = project.pytest(f"{GATE} --potato-report=r.md")
    done.expect(-9) if "kill" in action else done.expect(1, "potato-xdist")
    assert not report.exists() or "INCOMPLETE" in report.read_text()


@pytest.mark.new_interpreter
def test_eval_cases_alone_guard_the_exit_and_other_tests_do_not(project):
    project.suite("def test_it(potato_eval): os._exit(0)").pytest().expect(1, "os._exit() would have ended pytest")
    project.suite("def test_it(): os._exit(0)").pytest().expect(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("hook", "action"), [("pytest_unconfigure", "sys.exit(0)"), ("", "atexit.register(lambda: os._exit(0))")]
)
@pytest.mark.new_interpreter
def test_an_exit_after_the_verdict_keeps_its_colour(project, hook, action):
    conftest(project.suite(TEN), hook, action)
    project.pytest(GATE).expect(0)
    project.pytest(GATE, GOOD=0).expect(1)


def test_a_forked_child_and_the_caller_of_pytest_main_exit_as_they_like(project):
    project.suite(f"{TEN}    assert os.waitpid(os.fork() or os._exit(0), 0)[1] == 0")
    arguments = ["-p", "potato_xdist", "--potato-threshold=correct=0.9"]
    code = f"import os, pytest; pytest.main({arguments}); print(end='', flush=True); os._exit(0)"
    finish(project.spawn([sys.executable, "-c", code])).expect(0, "10 passed", "THRESHOLD FAILED")


@pytest.mark.new_interpreter
def test_ctrl_c_after_the_verdict_shows_no_traceback(project):
    project.write("conftest.py", "def pytest_unconfigure(): raise KeyboardInterrupt")
    project.suite(TEN).pytest().expect(2, "verdict: PASSED")
