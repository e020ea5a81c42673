"""What a check can't rest on where model calls are counted or replayed: figures that nobody measured."""

from collections import Counter, defaultdict
from fractions import Fraction

from potato_xdist.config.thresholds import USAGE_KEYS, Direction, Threshold
from potato_xdist.model.table import Table
from potato_xdist.scoring.scores.samples import Sample
from potato_xdist.util import exact
from potato_xdist.util.text import listing


def objections_to_a_replay(rule: Threshold | Direction, key: str, table: Table) -> list[str]:
    """A replay takes no time, so it would flatter a key that times the test's calls."""
    wants_it_low = rule.lower_is_better if isinstance(rule, Direction) else rule.is_upper and rule.statistic != "count"
    if not wants_it_low or key in USAGE_KEYS or None not in table.ranges.get(key, ()):
        return []
    return [
        f"{key!r} may be a time, which answers from the cache would falsify.",
        "If it is one, gate usage.seconds, or use --potato-calls=watch. "
        "If not, log it as a bool, or with range=(low, high).",
    ]


def objections_to_shares(rule: Threshold | Direction, sample: Sample) -> list[str]:
    """The rows of a loop share its calls equally. Their total is right, but no one row's figure is."""
    table = sample.scores.table
    if sample.key not in USAGE_KEYS or not table.shared_usage:
        return []
    shares: dict[str, list[float]] = defaultdict(list)
    for row, value in zip(sample.rows, sample.trial_values, strict=True):
        if row in table.shared_usage:
            shares[table.shared_usage[row]].append(value)
    sizes = Counter(table.shared_usage.values())
    doubtful = [test for test, values in shares.items() if len(values) < sizes[test]]  # a tag picks some of its rows
    if isinstance(rule, Threshold) and rule.statistic in ("min", "max", "p"):
        doubtful += (test for test, values in shares.items() if not _holds_for_any_row(rule, exact.total(values)))
    if not doubtful:
        return []
    return [
        f"Nobody measured each row's {sample.key} in {listing(sorted(set(doubtful)), 3)}: its rows share their calls.",
        "Bound the mean or the sum, or make each row a test with parametrize.",
    ]


def _holds_for_any_row(rule: Threshold, total: Fraction) -> bool:
    """A row has somewhere from none to all of its loop's total."""
    return rule.admits(Fraction(0)) and rule.admits(total)
