"""How often --potato-early-stop stops wrongly, and how much it saves."""

import heapq
import json
import random
import re
import statistics
import subprocess
import sys
from pathlib import Path

from calibration import Run
from measure import against, pytest

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import CaseKey, Ending, Feedback, Result
from potato_xdist.model.table import Sampling
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.checks import checks_of
from potato_xdist.scoring.checks.early_stop import settle
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.judge import judge

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from harness import GSM8K

RUNS = 20_000
HALF = [1.0] * 50 + [0.0] * 50
REPLAY = """import json, os, pytest
SCORES = json.load(open("scores.json"))[os.environ["MODEL"]]
@pytest.mark.parametrize("n", range(len(SCORES)))
def test_case(potato_eval, n): potato_eval.log_feedback("correct", SCORES[n])
"""


class Scored(Run):
    """A score of None doesn't apply. Where `asserts`, a score of 0 fails its test."""

    def __init__(self, scores, asserts=False, unrun=()):
        super().__init__()
        for n, score in enumerate(scores):
            outcome = "not run" if n in unrun else "failed" if asserts and not score else "passed"
            feedback = [] if score is None or n in unrun else [Feedback("k", score)]
            result = Result.of(CaseKey(f"t[{n}]", f"t[{n}]"), Ending(outcome), feedback)
            result.not_applicable = {"k": ""} if score is None else None
            result.ranges = {"k": (0.0, 1.0)}
            self.table.add(result)


def wrong_stops(folder, seed):
    """20,000 orders of 100 cases for each kind of check, which the full run only just meets or misses"""
    near = [0.0, 1.0, *HALF[2:50], 1.0, *HALF[51:]]
    kinds = {
        "a mean, met": (Gate(["k=0.5"]), HALF, None),
        "a mean, missed, with cases that don't apply": (
            Gate(["k=0.5001"]),
            [None] * 10 + HALF[10:90] + [None] * 10,
            None,
        ),
        "a mean, missed, with a close baseline": (Gate(["k=0.5001"]), HALF, near),
        "a delta, met": (Gate(["delta(k)>=0"]), HALF, HALF[25:] + HALF[:25]),
        "no-regression, met": (Gate(no_regression=["k"]), [1.0] * 42 + [0.0] * 58, [0.0] * 42 + [1.0] * 58),
        "a pass rate, missed": (Gate(min_pass_rate="0.9001"), [1.0] * 90 + [0.0] * 10, None),
    }
    for name, (gate, scores, old) in kinds.items():
        run = Scored(scores, asserts=bool(gate.min_pass_rate))
        pairing = old and Pairing(run, Baseline("old", Scored(old)))
        wrong = "missed" if judge(run, gate, pairing).checks[0].passed else "met"
        assert not name.partition(", ")[2].startswith(wrong)
        evidence = Evidence(run, Gate(), pairing)
        checks = checks_of(gate, evidence)
        # A check's standing is the first that its order reaches, so one look at the end stands for them all.
        errors = sum(settle(checks, run.table, Sampling(f"{seed} {n}")) == [wrong] for n in range(RUNS))
        yield f"{name}: {against('wrong in', 100 * errors / RUNS, at_most=0.1, unit='%')}"
    errors = sum(is_wrong_with_slow_failures(Sampling(f"{seed} {n}")) for n in range(RUNS))
    yield f"a mean, missed, with slow wrong answers: {against('wrong in', 100 * errors / RUNS, at_most=0.1, unit='%')}"


def is_wrong_with_slow_failures(sampling):
    """32 are in flight, and a wrong answer takes three times as long. It looks when 40 have ended, nearly all right."""
    slots, ends = [0.0] * 32, {}
    for n in sorted(range(len(HALF)), key=lambda n: sampling.place(f"t[{n}]", "")):
        ends[n] = slots[0] + (1 if HALF[n] else 3)
        heapq.heapreplace(slots, ends[n])
    evidence = Evidence(Scored(HALF, unrun=set(sorted(ends, key=ends.get)[40:])), Gate(unscored="ignore"), None)
    return settle(checks_of(Gate(["k=0.5001"]), evidence), evidence.table, sampling) == ["met"]


def savings(folder, seed):
    """the share of GSM8K's 1,319 cases that real pytest runs take, over 20 run ids"""
    rows = [json.loads(line) for line in GSM8K.read_text().splitlines()]
    scores = {name: [row[name]["is_correct"] for row in rows] for name in ("175b_verification", "6b_verification")}
    changed = set(random.Random(seed).sample(range(len(rows)), len(rows) // 50))
    scores["close"] = [score != (n in changed) for n, score in enumerate(scores["175b_verification"])]
    (folder / "scores.json").write_text(json.dumps(scores))
    (folder / "test_replay.py").write_text(REPLAY)

    def run(arguments, model="175b_verification"):
        command = pytest(f"-p no:cacheprovider {arguments}")
        done = subprocess.run(command, cwd=folder, env={"MODEL": model}, capture_output=True, text=True)
        sample = re.search(r"sample of (\d+)", done.stdout)
        return done.returncode, 100 * int(sample[1]) / len(rows) if sample else 100

    run("--potato-experiment=d")
    run("--potato-experiment=d", "close")
    mean, threshold = 742 / 1319, "--potato-threshold=correct={:.10f}".format
    jobs = {
        f"{points:+} points": (threshold(mean + points / 100), points > 0, 25 if abs(points) == 10 else 10)
        for points in (-20, -10, 10, 20)
    }
    for points in (-5, 5):
        jobs[f"{points:+} points, a close baseline"] = (
            f"{threshold(mean + points / 100)} --potato-baseline=ci-0002",
            points > 0,
            25,
        )
    jobs["the drop to 6b_verification"] = ("--potato-no-regression=correct --potato-baseline=ci-0001", True, 20)
    jobs["at the mean"] = (threshold(mean - 1e-10), False, None)
    for name, (arguments, is_red, target) in jobs.items():
        model = "6b_verification" if "drop" in name else "175b_verification"
        runs = [run(f"--potato-early-stop --potato-run-id={seed}-{n} {arguments}", model) for n in range(20)]
        right, share = sum(code == is_red for code, _ in runs), statistics.fmean(share for _, share in runs)
        yield f"{name}: {right} of 20 verdicts right; {against('took', share, at_most=target, unit='%')}"
