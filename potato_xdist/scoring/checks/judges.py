"""What a check on `usage.*` needs, since those keys are the agent's and leave out the judge's calls."""

from potato_xdist.config.thresholds import USAGE_KEYS, Direction, Threshold
from potato_xdist.model.table import Slice
from potato_xdist.model.usage import Spending
from potato_xdist.scoring.baseline.comparison import Pairing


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
