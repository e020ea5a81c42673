"""This module has the controller's part in watching model calls: the job's limits, and the care of the cache.

Only a run that watches calls imports it.
"""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pytest

from potato_xdist.calls.cache import Cache, Miss, MissCause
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
    MissCause.NO_ANSWER: "it had no answer for the test. A new trial, or a new or renamed test, pays once; "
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
    MissCause.UNKNOWN: "none of its answers for the test was used. If a request has changed, "
    "--potato-calls=offline shows how.",
}


class CacheAdvice:
    """`CacheAdvice` is a pytest plugin that says why a warm cache missed, and when replays could be instant."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._was_warm = os.path.isdir(Path(settings.store, "cache"))
        self._misses: Counter[Miss] = Counter()  # the first miss of each test
        self._seconds_waited = 0.0  # for replays

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        use: CacheUse | None = getattr(report, CACHE_USE, None)
        if not use:
            return
        self._seconds_waited += use["waited"]
        if use["miss"]:
            cause, name = use["miss"]
            self._misses[Miss(MissCause(cause), name)] += 1

    def remarks(self, run: RunData) -> list[str]:
        """Return the lines of advice. They are for the terminal alone, as they name parts of requests."""
        lines = []
        made = run.facts.spending.made.calls
        reused = run.facts.spending.reused.calls
        if self._was_warm and self._misses and made > reused:
            # Only the commonest cause is named. A tie goes by sort order, so that it doesn't depend on the split.
            miss = max(sorted(self._misses), key=self._misses.__getitem__)
            tests = self._misses[miss]
            advice = _WHAT_TO_DO[miss.cause].format(name=shorten(redact(miss.name), 80))
            calls = counted(made + reused, "call")
            lines.append(f"the cache missed {made:,} of {calls}. In {counted(tests, 'test')}, {advice}")
        if self._seconds_waited >= _LONG_WAIT and not keys_wanted_low(self._settings.gate, run.table):
            lines.append(
                f"replays took as long as their calls did, {self._seconds_waited:,.0f} s in all. "
                "If no test measures time itself, add --potato-instant-replay."
            )
        return lines


def limits_of(settings: Settings, on_stop: Callable[[str], None]) -> Limits:
    """Return this job's budget and rate. Each of N parts gets 1/N. `on_stop` hears why the budget stopped the job."""
    parts = settings.shard[1] if settings.shard else 1
    budget = parse_budget(settings.budget) if settings.budget else None
    rate = parse_request_rate(settings.rate) / parts if settings.rate else None
    share = budget._replace(amount=budget.amount / parts) if budget else None
    return Limits(BudgetKeeper(share, on_stop), rate)


def tidy_up(settings: Settings, spending: Spending, paid_answers: Path, is_complete: bool) -> None:
    """At the end of a job, remove the answers that were kept for a resume, and prune the cache if it has grown."""
    if is_complete:  # There is nothing to resume.
        shutil.rmtree(paid_answers, ignore_errors=True)
    if settings.calls in ("reuse", "refresh") and spending.made.calls:
        Cache(Path(settings.store, "cache")).prune()
