"""How often the statistics are wrong, by simulation."""

import math
import random
import statistics as builtin
from dataclasses import dataclass, field

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import CaseKey, Ending, Feedback, Result
from potato_xdist.model.table import RunFacts, Table
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.checks import checks_of
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics

RUNS = 4_000
CHAIN = 30


def half_right(choose, hard):
    return float(choose.random() < hard)


def mostly_right(choose, hard):
    return float(choose.random() > hard / 10)


def latency(choose, hard):
    return (0.5 + hard) * choose.lognormvariate(0, 1)


def repeated(score):
    return lambda choose, hard: sum(score(choose, hard) for _ in range(5)) / 5


# Each gives one run's score for a case of some difficulty between 0 and 1, and has a known mean.
SCORES = {
    "0/1, mean 0.5": (half_right, 0.5),
    "0/1, mean 0.5, 5 trials": (repeated(half_right), 0.5),
    "0/1, mean 0.95": (mostly_right, 0.95),
    "0/1, mean 0.95, 5 trials": (repeated(mostly_right), 0.95),
    "a judge's 0.8, rarely 0": (lambda choose, hard: 0.8 * mostly_right(choose, hard), 0.76),
    "log-normal": (latency, math.exp(0.5)),
}


def calibration(folder, seed):
    """false alarms of no-regression between runs of equal quality, and coverage of the 95% intervals"""
    choose = random.Random(seed)
    for name, (score, truth) in SCORES.items():
        for n in (20, 100, 1_000):
            yield f"{name}, n = {n}: {one_key(choose, score, truth, n)}"
    for name, score, trials in (("0/1", half_right, 1), ("0/1, 3 trials", half_right, 3), ("log-normal", latency, 1)):
        yield f"five keys, {name}, n = 100: false alarms {five_keys(choose, score, trials):.1%}"
        yield f"a chain of {CHAIN} runs, {name}, n = 100: false alarms {chains(choose, score, trials):.1%} a run"


def one_key(choose, score, truth, n):
    alarms = means = changes = 0
    for _ in range(RUNS):
        difficulties = [choose.random() for _ in range(n)]
        before, after = ([score(choose, hard) for hard in difficulties] for _ in range(2))
        differences = [now - then for then, now in zip(before, after, strict=True)]
        mean = statistics.mean_interval(after, builtin.fmean(after), statistics.ceiling_of(after))
        change = statistics.change_interval(
            differences, builtin.fmean(differences), statistics.ceiling_of(before, after)
        )
        assert max(after) > 1 or 0 <= mean[0] <= mean[1] <= 1
        alarms += statistics.drop_p_value(differences) <= statistics.ALPHA
        means += mean[0] <= truth <= mean[1]
        changes += change[0] <= 0 <= change[1]
    coverage = f"coverage of the mean {means / RUNS:.1%} and of the change {changes / RUNS:.1%}"
    return f"false alarms {alarms / RUNS:.1%}, {coverage}"


@dataclass
class Run:
    table: Table = field(default_factory=Table)
    facts: RunFacts = field(default_factory=RunFacts)

    @classmethod
    def of(cls, choose, score, difficulties, keys, trials):
        run = cls()
        for n, hard in enumerate(difficulties):
            for trial in range(trials):
                feedback = [Feedback(key, score(choose, hard)) for key in keys]
                run.table.add(Result.of(CaseKey(f"t[{n}]", f"t[{n}]", trial), Ending(), feedback))
        return run

    def results(self, only=None):
        return iter(())

    def regresses_from(self, baseline):
        """By the gate's own code."""
        gate = Gate(no_regression=[f"{key}:higher" for key in self.table.scores])
        evidence = Evidence(self, Gate(), Pairing(self, baseline))
        return not all(check.result().passed for check in checks_of(gate, evidence))


def five_keys(choose, score, trials):
    alarms = 0
    for _ in range(RUNS):
        difficulties = [choose.random() for _ in range(100)]
        before, after = (Run.of(choose, score, difficulties, "abcde", trials) for _ in range(2))
        alarms += after.regresses_from(Baseline("before", before))
    return alarms / RUNS


def chains(choose, score, trials, count=300):
    """Each run is judged against the newest green one and against the first, as `latest` has it."""
    alarms = 0
    for _ in range(count):
        difficulties = [choose.random() for _ in range(100)]
        first, *others = (Run.of(choose, score, difficulties, "a", trials) for _ in range(CHAIN))
        baseline = Baseline("first", first)
        for run in others:
            if run.regresses_from(baseline):
                alarms += 1
            else:
                baseline = Baseline("latest", run, accepted=Baseline("first", first))
    return alarms / count / (CHAIN - 1)
