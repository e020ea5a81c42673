"""How often a no-regression rule is red, by simulation: for an unchanged suite of any size, and for a real drop."""

import math
import random
import statistics as builtin
from collections import defaultdict

import numpy
from calibration import Run
from scipy import stats

from potato_xdist.model.results import CaseKey, Ending, Feedback, Result
from potato_xdist.scoring.baseline import Baseline
from potato_xdist.scoring.maths import statistics

SIZES = (3, 4, 6, 10, 16, 30, 100, 300, 1_000)
BASELINE_TRIALS = 5
RESAMPLES = 400  # of the bootstrap


def usual_mix(choose):
    """Seven cases in ten nearly always pass, two are flaky, and one nearly always fails."""
    return choose.choices([0.99, choose.uniform(0.3, 0.9), 0.05], (7, 2, 1))[0]


# Each gives one case's chance of passing.
MIXES = {"the usual mix": usual_mix, "coins of 70%": lambda choose: 0.7, "coins of 30%": lambda choose: 0.3}


def runs_for(size):
    """Large suites are slow to simulate, and their tests are the least in doubt."""
    return 2_000 if size <= 30 else 1_000 if size <= 100 else 400


def simulated(choose, chances, trials, keys="a", group_size=1):
    """In each trial, a case shares its group's luck seven times in ten."""
    run = Run()
    for trial in range(trials):
        shared = defaultdict(choose.random)
        for n, chance in enumerate(chances):
            group = n // group_size
            lucks = {key: shared[group, key] if choose.random() < 0.7 else choose.random() for key in keys}
            case = CaseKey(f"t[{n}]", f"t[{n}]", trial, group=str(group) if group_size > 1 else None)
            run.table.add(Result.of(case, Ending(), [Feedback(key, float(lucks[key] < chance)) for key in keys]))
    return run


def false_alarms(folder, seed):
    """the share of unchanged runs that are red, against a baseline of 5 trials"""
    choose = random.Random(seed)
    yield f"cases, or groups: {', '.join(map(str, SIZES))}"
    rows = [(name, trials, "a", 1) for name in MIXES for trials in (1, 3, 5)]
    rows += [("the usual mix", trials, "a", 3) for trials in (1, 3, 5)]
    rows += [("coins of 70%", trials, "abc", 1) for trials in (1, 3, 5)]
    for name, trials, keys, group_size in rows:
        shares = [_false_alarms(choose, MIXES[name], size, trials, keys, group_size) for size in SIZES]
        label = f"{name}, {trials} trials, {len(keys)} rules, groups of {group_size}"
        yield f"{label}: {', '.join(f'{100 * share:.1f}' for share in shares)}"


def _false_alarms(choose, mix, size, trials, keys, group_size):
    alarms = 0
    for _ in range(runs_for(size)):
        chances = [mix(choose) for _ in range(size * group_size)]
        before, after = (simulated(choose, chances, each, keys, group_size) for each in (BASELINE_TRIALS, trials))
        alarms += after.regresses_from(Baseline("before", before))
    return alarms / runs_for(size)


def real_drops(folder, seed):
    """the share of runs that are red: ours; across cases alone; a paired t-test; a paired bootstrap"""
    choose = random.Random(seed)
    for size in SIZES:
        breaks = {math.ceil(size / 3), size // 2} if size <= 16 else {3, round(math.sqrt(size)) // 2 + 2}
        for trials in (1, 3):
            for broken in (0, *sorted(breaks)):
                shares = map(builtin.fmean, zip(*_verdicts(choose, size, trials, broken), strict=True))
                yield f"{size} cases, {trials} trials, {broken} break: {'; '.join(f'{100 * x:.1f}' for x in shares)}"


def _verdicts(choose, size, trials, broken):
    """The cases that break are drawn from those that mostly pass, and they fail from then on."""
    for _ in range(runs_for(size)):
        chances = sorted((usual_mix(choose) for _ in range(size)), key=lambda chance: chance < 0.5)
        before = simulated(choose, chances, BASELINE_TRIALS)
        after = simulated(choose, [0.0] * broken + chances[broken:], trials)
        differences = [now - then for then, now in zip(_means(before, size), _means(after, size), strict=True)]
        yield (
            after.regresses_from(Baseline("before", before)),
            size >= 5 and statistics.drop_p_value(differences) <= statistics.ALPHA,
            _by_t_test(differences),
            _by_bootstrap(choose, differences),
        )


def _means(run, size):
    scores = run.table.scores["a"].values
    return [builtin.fmean(scores[n::size]) for n in range(size)]


def _by_t_test(differences):
    if min(differences) == max(differences):
        return differences[0] < 0
    t = builtin.fmean(differences) / builtin.stdev(differences) * math.sqrt(len(differences))
    return stats.t.cdf(t, len(differences) - 1) <= statistics.ALPHA


def _by_bootstrap(choose, differences):
    draws = numpy.random.default_rng(choose.getrandbits(32)).choice(differences, (RESAMPLES, len(differences)))
    return numpy.mean(draws.sum(axis=1) >= -1e-9) <= statistics.ALPHA
