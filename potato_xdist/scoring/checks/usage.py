"""What a check can't rest on where model calls are counted: figures that nobody measured."""

from collections import Counter, defaultdict
from fractions import Fraction

from potato_xdist.config.thresholds import USAGE_KEYS, Direction, Threshold
from potato_xdist.model.usage import Spending
from potato_xdist.scoring.problems import Kind, Problem, distinct, reported
from potato_xdist.scoring.scores.missing import Missing
from potato_xdist.scoring.scores.samples import Sample
from potato_xdist.util import exact

MOST_REASONS = 5  # in a message


def unknown_figures(key: str, missing: Missing, spending: Spending) -> list[Problem]:
    """What is unknown is never taken for 0, nor left out, whatever --potato-unscored says."""
    if spending.is_empty:
        return [Problem(Kind.NO_CALL_SEEN)] if spending.is_watched else []
    cases = distinct([*missing.cases, *missing.loops])
    if not cases:
        return []
    problems = [Problem(Kind.UNKNOWN_USAGE, key, cases), *reported(spending.why_unknown[:MOST_REASONS])]
    if key == "usage.seconds":
        problems.append(Problem(Kind.LOG_OWN_TIME))
    elif not spending.is_watched:
        problems.append(Problem(Kind.LOG_USAGE, key))
    return problems


def unmeasured_figures(rule: Threshold | Direction, sample: Sample) -> list[Problem]:
    loops = _loops_with_guessed_shares(rule, sample) if sample.key in USAGE_KEYS else []
    return [Problem(Kind.ROWS_SHARE_CALLS, sample.key, distinct(loops))] if loops else []


def _loops_with_guessed_shares(rule: Threshold | Direction, sample: Sample) -> list[str]:
    """The rows of a loop share its calls equally. Their total is right, but no one row's figure is."""
    loop_of = sample.scores.table.shared_usage
    if not loop_of:
        return []
    shares: dict[str, list[float]] = defaultdict(list)
    for row, value in zip(sample.rows, sample.trial_values, strict=True):
        if row in loop_of:
            shares[loop_of[row]].append(value)
    sizes = Counter(loop_of.values())
    doubtful = [test for test, values in shares.items() if len(values) < sizes[test]]  # a tag picks some of its rows
    if isinstance(rule, Threshold) and rule.statistic not in ("mean", "sum", "count", "delta"):
        doubtful += (test for test, values in shares.items() if not _holds_for_any_row(rule, exact.total(values)))
    return doubtful


def _holds_for_any_row(rule: Threshold, total: Fraction) -> bool:
    """A row has somewhere from none to all of its loop's total."""
    return rule.admits(Fraction(0)) and rule.admits(total)
