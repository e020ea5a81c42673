"""One job's budget. The controller keeps it, for all of its workers."""

import threading
from collections.abc import Callable

from potato_xdist.config.allowances import Budget
from potato_xdist.model.usage import Call


class BudgetKeeper:
    """`on_stop` hears why no more calls may start."""

    def __init__(self, budget: Budget | None, on_stop: Callable[[str], None]) -> None:
        self._budget = budget
        self._on_stop = on_stop
        self._spent = 0.0
        self._dearest: dict[str, float] = {}  # by model
        self._refusal: str | None = None
        self._lock = threading.Lock()

    def refusal(self) -> str | None:
        """Why a call may not start now, if so."""
        with self._lock:
            if self._budget and self._spent >= self._budget.amount:
                self._stop(f"the budget of {self._budget} is spent. Rerun with --potato-resume to spend another.")
            return self._refusal

    def spend(self, call: Call, asked_for: str) -> None:
        """A call of unknown cost counts as the dearest so far to that model."""
        if not self._budget:
            return
        with self._lock:
            amount = call.tokens if self._budget.is_in_tokens else call.cost
            if amount is None and asked_for not in self._dearest:
                self._stop(f"the budget can't be kept, as {call.why_unknown}")
                return
            dearest = self._dearest[asked_for] = max(self._dearest.get(asked_for, 0), amount or 0)
            self._spent += dearest if amount is None else amount

    def _stop(self, reason: str) -> None:
        if not self._refusal:
            self._refusal = reason
            self._on_stop(reason)
