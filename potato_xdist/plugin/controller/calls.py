"""Says why a warm cache missed, and when replays could be instant.

The controller's part in watching model calls: the job's limits, and the upkeep of the caches.
"""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pytest

from potato_xdist.calls.cache import Miss, MissCause
from potato_xdist.calls.limits import BudgetKeeper, Limits
from potato_xdist.config.settings import Settings
from potato_xdist.config.values import parse_budget, parse_request_rate
from potato_xdist.model.table import RunData
from potato_xdist.model.usage import Spending
from potato_xdist.plugin.messages import CACHE_USE, CacheUse
from potato_xdist.scoring.directions import keys_wanted_low
from potato_xdist.secrets.in_errors import redact
from potato_xdist.util.text import counted, shorten

_LONG_WAIT = 10  # seconds, of all of a job's replays
_WHAT_TO_DO = {
    MissCause.NO_ANSWER: "it had no answer for the test. A test that is new or renamed pays once; "
    "@pytest.mark.potato_eval(id=...) keeps its answers through a rename.",
    MissCause.CODE: "the project's files had changed, and {name} may be running them. If it only serves models, add "
    "--potato-model-host={name}. If a run writes files into the project, put them in .gitignore.",
    MissCause.ADDRESS: "the address differed. If a model server's port changes, name it as in "
    "--potato-model-host='localhost:*'.",
    MissCause.HEADER: "the header or query field {name!r} differed. If it changes in every run, give it a fixed "
    "value in tests.",
    MissCause.FIELD: "the request's {name!r} differed. If you didn't change it, look for a date or a random value; "
    "--potato-calls=offline shows the difference.",
    MissCause.SECRET: "an answer held a secret, so it was not stored. Keep secrets out of what the model reads.",
    MissCause.UNKNOWN: "it had other answers for the test. --potato-calls=offline shows how a request differs.",
}


class CacheAdvice:
    """Follows how the cache serves a job's tests, and says at the end what would serve them better."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._was_warm = os.path.isdir(Path(settings.store, "cache"))
        self._misses: Counter[Miss] = Counter()  # the first of each test
        self._waited = 0.0

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        use: CacheUse | None = getattr(report, CACHE_USE, None)
        if use:
            self._waited += use["waited"]
        if use and use["miss"]:
            cause, name = use["miss"]
            self._misses[Miss(MissCause(cause), name)] += 1

    def remarks(self, run: RunData) -> list[str]:
        """For the terminal alone, as they name parts of requests."""
        lines, spending = [], run.findings.spending
        made, reused = spending.made.calls, spending.reused.calls
        if self._was_warm and self._misses and made > reused:
            miss, tests = min(self._misses.items(), key=lambda each: (-each[1], each[0]))
            advice = _WHAT_TO_DO[miss.cause].format(name=shorten(redact(miss.name), 80))
            calls = counted(made + reused, "call")
            lines.append(f"the cache missed {made:,} of {calls}. In {counted(tests, 'test')}, {advice}")
        if self._waited >= _LONG_WAIT and not keys_wanted_low(self._settings.gate, run.table):
            lines.append(
                f"replays took as long as their calls did, {self._waited:,.0f} s in all. "
                "If no test measures time itself, add --potato-instant-replay."
            )
        return lines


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
