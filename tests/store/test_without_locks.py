"""File systems that refuse `flock`, each with an error of its own."""

import os
import sys

import pytest
from harness import TEN, finish

RECORD = "--potato-experiment=d -W error"
REFUSE = """
import errno, fcntl, os

def flock(*_):
    raise OSError(errno.{0}, os.strerror(errno.{0}))

fcntl.flock = flock
"""


@pytest.mark.parametrize("error", ["ENOSYS", "ENOLCK", "EOPNOTSUPP"])
def test_a_run_is_recorded_and_resumed(project, error):
    project.suite(TEN).write("conftest.py", REFUSE.format(error))
    project.pytest(f"{RECORD} --potato-threshold=correct=1").expect(1, "ci-0001")
    project.pytest(f"{RECORD} --potato-resume").expect(0, "kept 10")


def test_a_lock_that_a_killed_run_left_is_named_or_broken(project):
    project.suite(TEN).write("conftest.py", REFUSE.format("ENOLCK"))
    os.utime(lock := project.write("eval_store/experiments.softlock", ""), (0, 0))
    done = project.pytest(RECORD)
    if lock.exists():  # a newer filelock removes it
        done.expect(1, "has no locks", lock.name, "delete that file")
    else:
        done.expect(0, "ci-0001")


def test_writers_still_take_turns(project):
    code = f"""{REFUSE.format("ENOLCK")}
import pathlib, time
from potato_xdist.util.locks import locked
for _ in range(10):
    with locked(pathlib.Path("a.lock"), 60):
        os.mkdir("inside")
        time.sleep(0.01)
        os.rmdir("inside")
"""
    for process in [project.spawn([sys.executable, "-c", code]) for _ in range(2)]:
        finish(process).expect(0)
