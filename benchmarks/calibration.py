"""How often the statistics are wrong, by simulation."""

import math
import random

from potato_xdist.scoring import statistics

RUNS = 4_000
# Each gives one run's score for a case of some difficulty between 0 and 1, and has a known mean.
SCORES = {
    "0/1, mean 0.5": (lambda choose, hard: float(choose.random() < hard), 0.5),
    "0/1, mean 0.95": (lambda choose, hard: float(choose.random() > hard / 10), 0.95),
    "log-normal": (lambda choose, hard: (0.5 + hard) * choose.lognormvariate(0, 1), math.exp(0.5)),
}


def calibration(folder, seed):
    """false alarms of no-regression between runs of equal quality, and coverage of the 95% intervals"""
    choose = random.Random(seed)
    for name, (score, truth) in SCORES.items():
        for n in (20, 100, 1_000):
            alarms = means = changes = 0
            for _ in range(RUNS):
                difficulties = [choose.random() for _ in range(n)]
                before, after = ([score(choose, hard) for hard in difficulties] for _ in range(2))
                differences = [now - then for then, now in zip(before, after, strict=True)]
                if name.startswith("0/1"):
                    mean = statistics.wilson_interval(int(sum(after)), n)
                    change = statistics.paired_proportion_interval(differences.count(1), differences.count(-1), n)
                else:
                    mean, change = (statistics.t_interval(each, sum(each) / n) for each in (after, differences))
                alarms += statistics.drop_p_value(differences) <= statistics.ALPHA
                means += mean[0] <= truth <= mean[1]
                changes += change[0] <= 0 <= change[1]
            yield (
                f"{name}, n = {n}: false alarms {alarms / RUNS:.1%}, "
                f"coverage of the mean {means / RUNS:.1%} and of the change {changes / RUNS:.1%}"
            )
