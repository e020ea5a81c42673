"""This module finds what keeps a check on a `usage.*` key from being trusted.

Those keys are the agent's, and leave out the judges' calls. A figure may be unknown, may only be an estimate, or may
have a judge's calls mixed in.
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

MOST_REASONS = 5  # in a message

# These statistics don't depend on how a loop's usage is spread over its subcases.
_OF_THE_TOTAL = ("mean", "sum", "count", "delta")


def is_on_the_agents_usage(rule: Threshold | Direction, key: str, cases: Slice) -> bool:
    """Tell whether a rule limits the agent alone. Any rule on usage does, but for a `sum` over the whole run."""
    is_the_bill = isinstance(rule, Threshold) and rule.statistic == "sum" and not any(cases)
    return key in USAGE_KEYS and not is_the_bill


def may_hide_a_judge(spending: Spending) -> bool:
    """Tell whether several models were called, and none as a judge. That is only a guess, so it only gives a note."""
    return len(spending.by_model) > 1 and not spending.judge.calls


def counts_judges_differently(key: str, spending: Spending, pairing: Pairing) -> bool:
    """Tell whether the baseline's scores for this key may hold the judges' calls that the run's scores leave out.

    Say that the agent cost 1 and the judge 11. The agent's cost rises to 4, and against 12 that looks like a gain.
    """
    if key not in USAGE_KEYS or not spending.judge.calls or key not in pairing.scores.table.scores:
        return False
    return pairing.baseline.run.facts.usage_may_include_judges


def unknown_figures(key: str, missing: Missing, spending: Spending) -> list[Problem]:
    """Return the problems of unknown usage. It is never taken for 0 or left out, whatever --potato-unscored says."""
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
    """Return a problem if the rule depends on the usage of single subcases, and only their total was measured.

    A loop makes 8 calls outside its 4 subcases, so each gets a share of 2. That serves `mean(usage.calls)<=3`. It
    doesn't serve `max(usage.calls)<=3`, as one subcase may have needed all 8. `max(usage.calls)<=8` holds either way.
    """
    loop_of = sample.scores.table.shared_usage
    if sample.key not in USAGE_KEYS or not loop_of:
        return []
    shares: dict[str, list[float]] = defaultdict(list)
    for row, value in zip(sample.rows, sample.trial_values, strict=True):
        if row in loop_of:
            shares[loop_of[row]].append(value)

    # If a tag picks only some subcases of a loop, not even their total is known.
    sizes = Counter(loop_of.values())
    loops = [test for test, values in shares.items() if len(values) < sizes[test]]
    if isinstance(rule, Threshold) and rule.statistic not in _OF_THE_TOTAL:
        loops += (test for test, values in shares.items() if not _holds_for_any_share(rule, exact.total(values)))
    return [Problem(Kind.ROWS_SHARE_CALLS, sample.key, distinct(loops))] if loops else []


def _holds_for_any_share(rule: Threshold, total: Fraction) -> bool:
    """Tell whether the rule is met whatever share of its loop's total a subcase really had.

    If the statistic rises with the scores, it is enough to try none and all of the total. Of any other we know nothing.
    """
    return rule.rises_with_scores and rule.admits(Fraction(0)) and rule.admits(total)
