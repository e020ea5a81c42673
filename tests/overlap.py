"""For tests of runs with many processes: cases that wait for each other, and a check that no process is left."""

import contextlib
import os
import time

from harness import Done, kill_group
from optional import Library

psutil = Library("psutil")

# `meet()` returns once MEET processes have reached it in the same test function, so it passes only if cases overlap.
MEETING = """
def calls(): return (HERE / "calls.log").read_text().splitlines()
def wait(condition):
    for _ in range(6000):
        if condition(): return
        time.sleep(0.005)
    raise TimeoutError("no overlap")
def meet(place="", count=int(os.environ.get("MEET", 1))):
    test = os.environ["PYTEST_CURRENT_TEST"].split("::")[-1].split("[")[0].split()[0].rstrip("0123456789")
    (room := HERE / f"met-{count}-{test}-{place}").mkdir(exist_ok=True)
    (room / f"{os.getpid()}.log").touch()
    wait(lambda: len(os.listdir(room)) >= count)
"""


def processes_of(run):
    """Those still alive, orphans too. Each run is a session of its own."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, ProcessLookupError):
            if os.getsid(process.pid) == run.pid and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def finish_all(run):
    """Like `finish`, but the run's other processes must end by themselves."""
    try:
        out, _ = run.communicate(timeout=180)
        deadline = time.monotonic() + 30  # xdist gives a worker 15 s once its controller has died
        while left := processes_of(run):
            assert time.monotonic() < deadline, f"{left} outlived the run:\n{out}"
            time.sleep(0.02)
    finally:
        kill_group(run)
    return Done(run.returncode, out)
