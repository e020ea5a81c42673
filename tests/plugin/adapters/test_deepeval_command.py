"""`deepeval test run` calls pytest, and up to 4.0.5 passes on only exit code 1."""

import sys
from importlib.util import find_spec

import pytest
from harness import finish

OLD_COMMAND = """
import sys, pytest
def run():
    if pytest.main(sys.argv[1:]) == 1:
        sys.exit(1)
"""
NEW_COMMAND = """
import sys, pytest
def run():
    sys.exit(int(pytest.main(sys.argv[1:])))
"""
SUITE = """
import sys
def test_answer(potato_eval):
    with pytest.raises(SystemExit) as stop:
        sys.exit(0)
    potato_eval.log_feedback("correct", stop.value.code == 0)
    if os.getenv("INTERRUPT"):
        raise KeyboardInterrupt
"""
GATE = "--potato-threshold=correct=1"
NO_BASELINE = f"{GATE} --potato-baseline=missing.json --potato-no-regression=correct"


def run_by(project, command, arguments, package="deepeval", **env):
    """Runs pytest from a stand-in for deepeval's command."""
    project.suite(SUITE)
    project.write(f"{package}/__init__.py", "")
    project.write(f"{package}/cli/test.py", command)
    script = f"import sys; from {package}.cli.test import run; run(); sys.exit(0)"  # as Typer ends a command
    arguments = f"test_suite.py -p xdist -p potato_xdist {arguments}"
    return finish(project.spawn([sys.executable, "-c", script, *arguments.split()], **env))


@pytest.mark.parametrize(
    ("arguments", "env", "cause"),
    [
        (NO_BASELINE, {}, "missing.json"),
        (f"{NO_BASELINE} -n 1", {}, "missing.json"),
        ("--potato-treshold=correct=1", {}, "unrecognized arguments"),
        ("", {"POTATO_EVAL_THRESHOLD": "correct"}, "POTATO_EVAL_THRESHOLD"),
        (GATE, {"INTERRUPT": 1}, "KeyboardInterrupt"),
        (f"{GATE} -k nothing", {}, "1 deselected"),
    ],
)
def test_every_way_to_fail_is_red(project, arguments, env, cause):
    run_by(project, OLD_COMMAND, arguments, **env).expect(1, cause)


def test_a_broken_conftest_is_red(project):
    project.write("conftest.py", "import no_such_module")
    done = run_by(project, OLD_COMMAND, "", POTATO_EVAL_THRESHOLD="correct=1")
    assert (done.code, "no_such_module" in done.out) == (1, True)


@pytest.mark.parametrize("arguments", [GATE, f"{GATE} --collect-only", "-k nothing"])
def test_a_pass_and_a_run_without_us_stay_green(project, arguments):
    run_by(project, OLD_COMMAND, arguments).expect(0)


def test_a_newer_version_keeps_the_exit_code(project):
    run_by(project, NEW_COMMAND, NO_BASELINE).expect(4, "missing.json")


def test_another_program_decides_for_itself(project):
    run_by(project, OLD_COMMAND, NO_BASELINE, package="tool").expect(0, "missing.json")


@pytest.mark.skipif(not find_spec("deepeval"), reason="deepeval is not installed")
@pytest.mark.parametrize(("arguments", "is_red"), [(GATE, False), (NO_BASELINE, True)])
def test_the_real_command(project, arguments, is_red):
    command = [sys.executable, "-c", "from deepeval.cli.main import app; app()", "test", "run", "test_suite.py"]
    project.suite(SUITE).env = {"DEEPEVAL_TELEMETRY_OPT_OUT": 1, "PYTEST_ADDOPTS": "-p potato_xdist"}
    done = finish(project.spawn([*command, *arguments.split()]))
    assert bool(done.code) == is_red, done.out
    assert ("missing.json" if is_red else "verdict: PASSED") in done.out
