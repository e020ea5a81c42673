"""The controller's part in watching model calls: the job's limits, and the upkeep of the caches."""

import shutil
from collections.abc import Callable
from pathlib import Path

from potato_xdist.calls.budget import BudgetKeeper
from potato_xdist.calls.limits import Limits
from potato_xdist.config.allowances import parse_budget, parse_request_rate
from potato_xdist.config.settings import Settings
from potato_xdist.model.usage import Spending


def limits_of(settings: Settings, on_stop: Callable[[str], None]) -> Limits:
    """Each of N parts gets 1/N."""
    parts = settings.shard[1] if settings.shard else 1
    budget = parse_budget(settings.budget) if settings.budget else None
    rate = parse_request_rate(settings.rate) / parts if settings.rate else None
    share = budget._replace(amount=budget.amount / parts) if budget else None
    return Limits(BudgetKeeper(share, on_stop), rate)


def tidy_up(settings: Settings, spending: Spending, paid_answers: Path, is_complete: bool) -> None:
    """At the end of a job: removes the answers kept for a resume, and prunes the cache if it has grown."""
    if is_complete:  # so there is nothing to resume
        shutil.rmtree(paid_answers, ignore_errors=True)
    if settings.calls in ("reuse", "refresh") and spending.made.calls:
        from potato_xdist.calls.cache import Cache

        Cache(Path(settings.store, "cache")).prune()
