"""How often the statistics are wrong on related cases, and on precision, recall and F1."""

import math
import random
import statistics as builtin

from calibration import Run

from potato_xdist.config.gate import Gate
from potato_xdist.model.codec import Prediction
from potato_xdist.model.results import CaseKey, Ending, Feedback, Result
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.checks import checks_of
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics

RUNS = 2_000
# Each turns a case's luck, from 0 to 1, into a score, and has a known mean.
SCORES = {
    "0/1, mean 0.5": (lambda luck: float(luck < 0.5), 0.5),
    "0/1, mean 0.9": (lambda luck: float(luck < 0.9), 0.9),
    "log-normal": (lambda luck: math.exp(builtin.NormalDist(0, 0.5).inv_cdf(luck or 0.5)), math.exp(0.125)),
}
SIZES = {"2": (2, 2), "10": (10, 10), "1 to 10": (1, 10)}


def lucks(choose, sizes):
    """In each run, a case shares its group's luck seven times in ten."""
    shared = [luck for size in sizes for luck in [choose.random()] * size]
    return [luck if choose.random() < 0.7 else choose.random() for luck in shared]


def groups(folder, seed):
    """coverage and false alarms where cases come in groups"""
    choose = random.Random(seed)
    for name, (score, truth) in SCORES.items():
        for label, limits in SIZES.items():
            for count in (20, 100):
                yield f"{name}, {count} groups of {label}: {one_row(choose, score, truth, limits, count)}"


def one_row(choose, score, truth, limits, count):
    alarms = means = changes = 0
    for _ in range(RUNS):
        sizes = [choose.randint(*limits) for _ in range(count)]
        names = [str(group) for group, size in enumerate(sizes) for _ in range(size)]
        before, after = ([*map(score, lucks(choose, sizes))] for _ in range(2))
        differences = [now - then for then, now in zip(before, after, strict=True)]
        ceiling = statistics.ceiling_of(before, after)
        mean = statistics.mean_interval(after, builtin.fmean(after), ceiling, names)
        change = statistics.change_interval(differences, builtin.fmean(differences), ceiling, names)
        alarms += statistics.drop_p_value(statistics.one_for_each_group(differences, 0, names)) <= statistics.ALPHA
        means += mean[0] <= truth <= mean[1]
        changes += change[0] <= 0 <= change[1]
    return (
        f"false alarms {alarms / RUNS:.1%}, coverage of the mean {means / RUNS:.1%} and the change {changes / RUNS:.1%}"
    )


def predictions(folder, seed):
    """false alarms of no-regression on F1, and coverage of its change, for three classes of 70, 25 and 5%"""
    choose = random.Random(seed)
    steady = [("f1(k)", 30, 1), ("f1(k)", 200, 1), ("f1(k:c)", 200, 1), ("f1(k)", 20, 10)]
    for subject, count, size in steady:
        yield f"{subject}, {count} groups of {size}: {of_predictions(choose, subject, count, size)}"
    # A stray answer is a class that no case expects, so the set of classes differs from run to run.
    for name, stray in (("one stray class", lambda: "none"), ("each a class of its own", lambda: str(choose.random()))):
        for count, strays in ((30, 1), (200, 0.5), (200, 1.5), (200, 3), (500, 2)):
            figures = of_predictions(choose, "f1(k)", count, 1, strays / count, stray)
            yield f"f1(k), {count} cases, {strays} stray answers a run, {name}: {figures}"


def of_predictions(choose, subject, count, size, chance_of_a_stray=0.0, stray=None):
    alarms = changes = wrong_signs = 0
    for _ in range(RUNS):
        expected = [
            *"c" * size,
            *(each for _ in range(count - 1) for each in choose.choices("abc", (70, 25, 5)) * size),
        ]
        before, after = (predicted(choose, expected, size, chance_of_a_stray, stray) for _ in range(2))
        evidence = Evidence(after, Gate(), Pairing(after, Baseline("before", before)))
        rule = checks_of(Gate(no_regression=[f"{subject}:higher"]), evidence)[0].result()
        alarms += not rule.passed
        changes += rule.change["interval"][0] <= 0 <= rule.change["interval"][1]
        wrong_signs += rule.change["p_value"] < 0.5 and rule.change["change"] >= 0
    return f"false alarms {alarms / RUNS:.1%}, coverage {changes / RUNS:.1%}, {wrong_signs} of the wrong sign"


def predicted(choose, expected, size, chance_of_a_stray, stray):
    run = Run()
    for n, (wanted, luck) in enumerate(zip(expected, lucks(choose, [size] * (len(expected) // size)), strict=True)):
        answer = wanted if luck < 0.7 else choose.choice("abc")
        cell = Prediction(stray() if choose.random() < chance_of_a_stray else answer, wanted)
        case = CaseKey(f"t[{n}]", f"t[{n}]", group=str(n // size))
        result = Result.of(case, Ending(), [Feedback("k", float(cell.predicted == wanted))])
        result.predictions = {"k": cell}
        run.table.add(result)
    return run
