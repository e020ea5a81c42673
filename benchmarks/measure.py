"""Times whole processes, and keeps each peer in a virtual environment of its own."""

import contextlib
import os
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from functools import cache
from pathlib import Path

import psutil

ENVIRONMENTS = Path(__file__).resolve().parents[1] / ".venv-benchmarks"
_AMBIENT = ("POTATO_", "PYTEST_", "GITHUB_", "PYTHONDONTWRITEBYTECODE")
_WORDS = "the agent searched for an invoice and found that its total of 42 was paid in March by card".split()  # noqa: SIM905


@cache
def peer(*packages, with_ours=False):
    """The Python of an environment that has these packages."""
    folder = ENVIRONMENTS / "+".join(packages)
    install = [folder / "bin/pip", "install", "--quiet"]
    if not (folder / "ready").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([*install, *packages, "pytest", "pytest-xdist"], check=True)
        (folder / "ready").touch()
    if with_ours:
        subprocess.run([*install, ENVIRONMENTS.parent], check=True)
    return folder / "bin/python"


def pytest(arguments, python=sys.executable, is_async=False):
    # pytest-asyncio would add its own time to every test, on both sides, and so flatter each ratio.
    return [python, "-m", "pytest", "-q", *([] if is_async else ["-p", "no:asyncio"]), *shlex.split(arguments)]


def command(arguments):
    return [sys.executable, "-m", "potato_xdist", *shlex.split(arguments)]


def text(choose: random.Random, size=1_000):
    return " ".join(choose.choices(_WORDS, k=size // 3))[:size]


def environment(**added):
    return {name: value for name, value in os.environ.items() if not name.startswith(_AMBIENT)} | added


class Timed:
    """One run of a command, which must succeed and print `expect`. `watch_memory` is the seconds between looks."""

    def __init__(self, arguments, folder, expect="", watch_memory=0, **env):
        env = environment(**env)
        self.total_megabytes = 0.0
        with tempfile.TemporaryFile("w+") as output:
            start = time.perf_counter()
            process = subprocess.Popen(arguments, cwd=folder, env=env, stdout=output, stderr=subprocess.STDOUT)
            while watch_memory and process.poll() is None:
                self.total_megabytes = max(self.total_megabytes, _megabytes_of_tree(process.pid))
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(watch_memory)
            process.wait()
            self.seconds = time.perf_counter() - start
            output.seek(0)
            self.output = output.read()
        if process.returncode or expect not in self.output:
            raise RuntimeError(f"{arguments} exited with {process.returncode}:\n{self.output[-3_000:]}")


def _megabytes_of_tree(pid):
    """Summed PSS, which counts a shared page once."""
    total = 0
    for process in (root := psutil.Process(pid), *root.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def side_by_side(rounds, *runs):
    """The typical seconds of each, taken in turns after a round to warm the caches.

    A shared machine's speed drifts, so each is first set against the other runs of its own round.
    """
    times = []
    for number in range(rounds + 1):
        seconds = {run: run().seconds for run in (runs if number % 2 else runs[::-1])}
        times.append([seconds[run] for run in runs])
    first = statistics.median(each[0] for each in times[1:])
    return [first * statistics.median(each[index] / each[0] for each in times[1:]) for index in range(len(runs))]


def against(what, value, at_most=None, at_least=None, unit="x"):
    if at_most is None and at_least is None:
        return f"{what} {value:.2f}{unit}"
    is_met = value <= at_most if at_least is None else value >= at_least
    target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    return f"{what} {value:.3f}{unit} (target {target}{unit}: {'met' if is_met else 'MISSED'})"
