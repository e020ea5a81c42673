"""Kills real runs at random moments, damages their files, resumes and merges them, and checks the three promises.

    python tests/chaos.py --engine workers --trials 300 --seed 0

No process may outlive its run. A seed fixes every choice of a trial.
Where a kill lands within a test still depends on the machine.
"""

import argparse
import contextlib
import json
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import Project, wait_until
from optional import Library
from overlap import finish_all

psutil = Library("psutil")

ENGINES = {"workers": "--potato-concurrency=4", "threads": "--potato-concurrency=4 --potato-threads"}
CASES = 20
KEYS = ("first", "second")
# The suite keeps a log of its own, which is what the shards and records are checked against.
SUITE = """
@pytest.mark.parametrize("n", range({cases}))
def test_case(potato_eval, n):
    attempt = os.urandom(6).hex()
    note(f"start {{n}} {{attempt}} {{os.getpid()}}")
    potato_eval.log_outputs("x" * {sizes}[n])
    for key in {keys}:
        time.sleep({waits}[n])
        potato_eval.log_feedback(key, {scores}[n], comment=attempt)
        note(f"accepted {{n}} {{attempt}} {{key}}")
"""


class Trial:
    def __init__(self, seed, folder, engine):
        self.engine = engine
        self.random = choose = random.Random(seed)
        self.did = Counter()
        self.scores = [choose.randrange(11) / 10 for _ in range(CASES)]
        self.mean = round(sum(self.scores) / CASES, 3)
        self.should_pass = choose.random() < 0.5
        limit = self.mean if self.should_pass else round(self.mean + 0.001, 3)  # a missing case would often tip it
        self.options = f"--potato-experiment=d --potato-threshold=second={limit}"
        self.options += choose.choice(["", " --potato-min-pass-rate=0.5"])
        self.parts = choose.choice([0, 1, 2, 3])
        self.project = Project(folder).suite(
            SUITE.format(
                cases=CASES,
                keys=KEYS,
                scores=self.scores,
                sizes=[choose.choice([10, 5_000, 300_000]) for _ in range(CASES)],
                waits=[round(choose.random() / 150, 4) for _ in range(CASES)],
            )
        )
        self.jobs = [f"--potato-shard={part + 1}/{self.parts}" for part in range(self.parts)] or [""]

    def run(self):
        victim = self.random.choice(self.jobs)
        for job in self.jobs:
            self.pytest(job, kill=job == victim and self.random.random() < 0.9)
        self.check_nothing_lost()
        # A run that was complete and green would start afresh, and so replace its scores.
        if self.random.random() < 0.3 and self.merge("--no-sync").code == 3:
            self.pytest(f"{victim} --potato-resume", kill=True)
            self.check_nothing_lost()
        is_damaged = self.random.random() < 0.5 and self.damage()
        self.check(self.merge())
        self.recover(self.jobs if is_damaged else [victim], is_damaged)
        return self.did

    def pytest(self, job, kill=False):
        workers = self.random.choice([0, 0, 2])
        overlap = ENGINES[self.engine] if self.random.random() < 0.8 else ""
        has_template = bool(overlap) and self.engine == "workers"
        target = len(self.project.calls()) + self.random.randrange(1, 3 * CASES // len(self.jobs))
        whom = self.random.choice(["worker", "worker", "controller", "all", *["template"] * has_template])
        sign = self.random.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        delay = self.random.random() / 200
        process = self.project.start(f"{self.options} {job} -n {workers} {overlap}")
        if kill:
            wait_until(lambda: len(self.project.calls()) >= target or process.poll() is not None)
            time.sleep(delay)
            worker = int(self.log("start")[-1][2]) if process.poll() is None else None
            with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
                if worker and os.getpgid(worker) == process.pid:
                    pids = {"worker": worker, "controller": process.pid, "all": -process.pid}
                    if whom == "template":
                        pids[whom] = psutil.Process(worker).ppid()
                        assert pids[whom] != process.pid, "the workers were not forked"
                        if os.getpgid(pids[whom]) != process.pid:  # the run has just ended
                            raise ProcessLookupError
                    os.kill(pids[whom], sign)
                    self.did[f"{sign.name} to {whom if workers or has_template else 'a serial run'}"] += 1
                    self.did["kills with concurrency on"] += bool(overlap)
        done = finish_all(process)
        # Ctrl-C makes pytest name the line that it stopped at, which may be one of ours.
        done.out = "\n".join(line for line in done.out.splitlines() if not line.endswith(": KeyboardInterrupt"))
        if self.parts:
            assert not done.shows_our_traceback, done.out
        else:
            self.check(done)
        return done

    def log(self, kind):
        return [line.split()[1:] for line in self.project.calls() if line.startswith(kind)]

    def files(self):
        return sorted(self.project.path.rglob("potato-*.jsonl"), key=lambda path: (path.stat().st_mtime, path.name))

    def merge(self, options=""):
        return self.project.command(f"merge {'' if self.parts else '.pytest_cache'} {options}")

    def check(self, done):
        """No traceback, and no green without every true score."""
        assert not done.shows_our_traceback, done.out
        if done.code == 0:
            assert self.should_pass, f"false green:\n{done.out}"
            record = self.project.store / f"experiments/{done.out.split('recorded experiment: ')[1][:7]}.json"
            scores = {
                each["example_id"]: each["scores"].get("second") for each in json.loads(record.read_text())["results"]
            }
            assert scores == {f"test_suite.py::test_case[{n}]": score for n, score in enumerate(self.scores)}, done.out

    def check_nothing_lost(self):
        lines = [json.loads(line) for path in self.files() for line in path.read_bytes().split(b"\n")[:-1]]
        stored = {(line["comment"], line["key"]) for line in lines if line["t"] == "score"}
        accepted = self.log("accepted")
        assert stored >= {(attempt, key) for _, attempt, key in accepted}, "an accepted score is in no shard"
        self.did["accepted scores checked"] += len(accepted)

        scratch = Project(self.project.path / "scratch")
        done = self.project.command(
            f"merge {'eval_store' if self.parts else '.pytest_cache'} --allow-partial --store={scratch.store}"
        )
        assert not done.shows_our_traceback, done.out
        results = scratch.results()
        begun = Counter(line["case"][0] for line in lines if line["t"] == "begin")
        for n, attempt, key in accepted:
            if begun[f"test_suite.py::test_case[{n}]"] == 1:  # otherwise a later attempt counts in its place
                recorded = {
                    each["key"]: (each["score"], each["comment"]) for each in results[f"test_case[{n}]"]["results"]
                }
                assert recorded.get(key) == (self.scores[int(n)], attempt), f"case {n} lost {key}:\n{done.out}"
        shutil.rmtree(scratch.path)

    def damage(self):
        path = self.random.choice(self.files())
        data = path.read_bytes()
        lines = data.splitlines(keepends=True)
        at, line = int(self.random.random() * len(data)), int(self.random.random() * len(lines))
        damaged = {
            "file dropped": None,
            "file emptied": b"",
            "file truncated": data[:at],
            "byte changed": data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :],
            "line dropped": b"".join(lines[:line] + lines[line + 1 :]),
            "line doubled": b"".join(lines[: line + 1] + lines[line:]),
        }
        kind = self.random.choice(sorted(damaged))
        self.did[kind] += 1
        if damaged[kind] is None:
            path.unlink()
        else:
            path.write_bytes(damaged[kind])
        return True

    def recover(self, jobs, is_damaged):
        """Do as the messages say, and arrive at the true verdict."""
        for job in jobs:
            done = self.pytest(f"{job} --potato-resume")
            if done.code == 4:
                assert is_damaged, done.out
                assert "Run without --potato-resume" in done.out, done.out
                self.did["resumes refused for damage"] += 1
                done = self.pytest(job)
        if self.parts:
            done = self.merge()
            self.check(done)
        assert done.code == (0 if self.should_pass else 1), done.out
        assert f"{CASES} eval cases ran" in done.out, done.out
        assert re.search(rf"second +{self.mean:.3f} ", done.out), done.out


def run_trial(engine, seed):
    with tempfile.TemporaryDirectory() as folder:
        try:
            return Trial(seed, Path(folder, "project"), engine).run()
        except Exception:
            print(f"seed {seed} broke a promise:\n{traceback.format_exc()}", flush=True)
            return Counter(broken=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--engine", choices=ENGINES, default="workers", help="of the runs that use concurrency")
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    arguments = parser.parse_args()
    seeds = range(arguments.seed, arguments.seed + arguments.trials)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        did = sum(pool.map(partial(run_trial, arguments.engine), seeds), Counter())
    broken = did.pop("broken", 0)
    for what, times in sorted(did.items()):
        print(f"{times:7}  {what}")
    print(f"{arguments.trials} trials, {broken} broke a promise")
    return 1 if broken else 0


if __name__ == "__main__":
    sys.exit(main())
