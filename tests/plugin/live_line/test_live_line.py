import contextlib
import os
import pty
import re
import subprocess
import sys

import pytest
from harness import clean_environment, slow_after

SUITE = """
@pytest.mark.parametrize("n", range(6))
def test_case(potato_eval, n):
    while n == int(os.environ["SLOW"]) and not (HERE / "go.log").exists() and time.time() < START + 60:
        time.sleep(0.01)
    if n == 1:
        raise KeyError(n)
    potato_eval.log_usage("m", 1, 1, cost=0.25)
    potato_eval.log_feedback("correct", n == 2)

START = time.time()
"""
QUICK = """
from potato_xdist.plugin import live_line
live_line.SECONDS_IN_A_LOG = live_line.SECONDS_ON_A_TERMINAL = live_line._SLOW = 0.1
"""
STANDING = r"5/6 done in (\d:\d\d), about \S+ left, 1 error, \$1, correct 0.250, waiting for test_case\[\d\]"
# With the slow case first, pytest's own progress stands still.
ENGINES = {"": 5, "-n 2": 5, "--potato-concurrency=2": 0, "--potato-concurrency=3 --potato-threads": 0}


@pytest.mark.parametrize(("engine", "slow"), slow_after(2, ENGINES.items()))
def test_the_line_moves_while_one_slow_case_runs_and_is_gone_at_the_end(project, engine, slow):
    project.suite(SUITE).write("conftest.py", QUICK)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "pytest", "-p", "xdist", "-p", "potato_xdist", *engine.split()]
    env = clean_environment() | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TERM": "xterm", "SLOW": str(slow)}
    screen = ""
    with subprocess.Popen(command, cwd=project.path, env=env, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while data := terminal.read(4096):
                screen += data.decode(errors="replace")
                if len(set(re.findall(STANDING, screen))) > 1:
                    project.write("go.log", "")
    assert len(set(re.findall(STANDING, screen))) > 1, screen
    after = screen.rpartition("\x1b8")[2]
    assert "\x1b[J" in after.partition("\n")[0]
    assert "verdict: FAILED" in after


def test_a_log_gets_plain_lines_and_a_short_run_none(project):
    assert "done in" not in project.suite(SUITE).pytest(SLOW=-1).out
    project.write("conftest.py", QUICK)
    with project.start(SLOW=5) as process:
        assert any(re.fullmatch(f"potato-xdist: {STANDING}\n", line) for line in process.stdout)
        project.write("go.log", "")
        assert "\x1b" not in process.stdout.read()


def test_a_test_that_forks_meets_no_thread_of_ours(project):
    project.suite("""
        import threading

        @pytest.mark.parametrize("n", range(2))
        def test_case(potato_eval, n):
            assert threading.active_count() == 2
            if not os.fork():
                os._exit(0)
            assert threading.active_count() == 1
        """).pytest().expect(0, "2 passed")
