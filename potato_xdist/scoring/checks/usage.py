"""What a check on `usage.*` needs, since those keys are the agent's and leave out the judge's calls.

What a check can't rest on where model calls are counted: figures that nobody measured.
"""

from collections import Counter, defaultdict
from fractions import Fraction

from potato_xdist.config.gate import USAGE_KEYS, Direction, Threshold
from potato_xdist.model.table import Slice
from potato_xdist.model.usage import Spending
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.problems import Kind, Problem, distinct, reported
from potato_xdist.scoring.scores.missing import Missing
from potato_xdist.scoring.scores.samples import Sample
from potato_xdist.util import exact


def is_on_the_agents_usage(rule: Threshold | Direction, key: str, cases: Slice) -> bool:
    """Every rule on a usage key is, but for a `sum` over the whole run, which is the bill."""
    is_the_bill = isinstance(rule, Threshold) and rule.statistic == "sum" and not any(cases)
    return key in USAGE_KEYS and not is_the_bill


def may_hide_a_judge(spending: Spending) -> bool:
    """Whether several models were called, and none as a judge. That is only a guess, so it only gives a note."""
    return len(spending.by_model) > 1 and not spending.judge.calls


def counts_judges_differently(key: str, spending: Spending, pairing: Pairing) -> bool:
    """Whether the baseline's scores for this key may hold the judges' calls that the run's leave out.

    Say the agent cost 1 and the judge 11. The agent now costs 4, and against the baseline's 12 that looks like a gain.
    """
    if key not in USAGE_KEYS or not spending.judge.calls or key not in pairing.scores.table.scores:
        return False
    return pairing.baseline.run.findings.usage_may_include_judges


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
