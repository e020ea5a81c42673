"""What one process knows of model calls: who is calling, which hosts serve models, and where the figures go."""

import mmap
import os
from collections import Counter
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

from msgspec.structs import replace

from potato_xdist.calls import limits, protocols
from potato_xdist.calls.cache import Cache
from potato_xdist.calls.callers import BudgetSpent, Caller, CallRefused, NotInCache, Uncounted, Unread
from potato_xdist.calls.judging import is_judging
from potato_xdist.calls.owners import Owners
from potato_xdist.calls.prices import Prices, is_a_provider
from potato_xdist.calls.turns import Turn, Turns
from potato_xdist.config.hosts import Host
from potato_xdist.errors import WriteError
from potato_xdist.model.usage import Call

__tracebackhide__ = True

_FROM_A_FORK = Unread(Host("", None), "a call from a process that the test forked", is_a_call=True)
# The budget waits for `log_usage` until a case ends. But an agent in an endless loop would never get there.
_MOST_UNSPENT = 100


class Controller(limits.Coordinator, Protocol):
    """The job, as a process that makes calls reaches it."""

    def spend(self, call: Call, asked_for: str) -> None: ...

    def budget_refusal(self) -> str | None: ...

    def code_digest(self) -> str:
        """Of the project's code."""


@dataclass
class Caches:
    """Where answers are looked for, in order, and where new ones are stored."""

    read: list[Cache]
    write: list[Cache]
    is_offline: bool = False
    job: str = ""  # that is writing


class CallWatcher:
    def __init__(
        self,
        controller: Controller,
        prices: Prices,
        caches: Caches,
        named_hosts: Sequence[Host],
        owners: Owners,
        unbilled: Caller,
    ) -> None:
        self.controller = controller
        self.turns = Turns(controller)
        self.prices = prices
        self.caches = caches
        self.owners = owners
        self.unbilled = unbilled  # takes the calls that another call's figures stand for
        self.failure: WriteError | None = None
        self.has_logged_usage = False
        self.serves_models = cache(self._serves_models)
        self._named_hosts = named_hosts
        self._pid = os.getpid()
        self._has_a_fork_called = mmap.mmap(-1, 1)  # one byte, which forks share

    def _serves_models(self, host: Host) -> bool:
        """Whether it is named, or a provider that the price list knows."""
        is_named = any(each.covers(host) for each in self._named_hosts)
        return is_named or (host.name != "localhost" and is_a_provider(host.name))

    @property
    def is_here(self) -> bool:
        """And not in a process that a test has forked, which can reach neither the controller nor the shard."""
        return os.getpid() == self._pid

    def owner_of_call(self) -> Caller:
        """Whom a model call counts against. If that is unknown, so is the usage of each case in flight."""
        if caller := self.owners.current():
            return caller
        for each in () if is_judging() else self.owners.overlapping.copy():
            self.record_only(each, replace(Call.unknown("unknown", self.owners.why_unknown), owner_unknown=True))
        return self.owners.nobody

    def record(self, caller: Caller, call: Call, asked_for: str = "", name: str = "") -> None:
        """`name` tells it from the caller's other calls, and is the same wherever it is made."""
        may_be_logged = caller.is_open and call.tokens is None and not call.timeouts
        spends_later = may_be_logged and not call.is_reused and len(caller.uncounted) < _MOST_UNSPENT
        if not (call.is_reused or spends_later):
            self.controller.spend(call, asked_for or call.model)
        if may_be_logged:
            caller.uncounted.append(Uncounted(call, asked_for or call.model, name, is_spent=not spends_later))
        else:
            self.record_only(caller, call, name)

    def record_only(self, caller: Caller, call: Call, name: str = "") -> None:
        """The budget has heard of it already."""
        try:
            caller.record(call, name or str(caller.number("unnamed")))
        except WriteError as error:  # inside an SDK it would pass for a connection error
            self.failure = error

    def refuse(self, caller: Caller, refusal: CallRefused) -> BaseException:
        return caller.refuse(refusal, is_forked=not self.is_here)

    def keep_the_budget(self, caller: Caller) -> None:
        """Raises if no more calls may start."""
        if reason := self.controller.budget_refusal():
            raise self.refuse(caller, BudgetSpent(reason))

    def wait_for(self, turn: Turn, caller: Caller) -> Generator[float, None, None]:
        """Yields the seconds to sleep. Raises if the budget is spent meanwhile."""
        reason = yield from turn.waits()
        if reason:
            raise self.refuse(caller, BudgetSpent(reason))

    def is_a_call(self, host: Host, path: str | None) -> bool:
        """For a POST that we can't read, or without a `path` for a connection that we can't see into."""
        caller = self.owners.current() or self.owners.nobody
        if path is not None and protocols.is_free(path):
            return False
        return protocols.looks_like_a_call(path or "") or host in caller.model_hosts or self.serves_models(host)

    def pace_unread(self, host: Host, path: str) -> Generator[float, None, None]:
        """Yields the seconds to wait."""
        if self.is_here and not self.caches.is_offline and self.is_a_call(host, path):
            yield from self.wait_for(Turn(self.turns, str(host)), self.owner_of_call())

    def note_unread(self, host: Host, path: str | None, how: str) -> None:
        """As it goes out. A host that isn't known to serve models may yet answer a call of this caller's."""
        if path is not None and protocols.is_free(path):
            return
        is_a_call = self.is_a_call(host, path)
        caller = self.owner_of_call() if is_a_call else self.owners.current() or self.owners.nobody
        unread = Unread(host, f"a {'call' if path else 'connection'} to {host} {how}", is_a_call, is_judging())
        if is_a_call and self.caches.is_offline:
            raise self.refuse(caller, _not_offline(unread))
        if is_a_call and self.is_here:
            self.keep_the_budget(caller)
        elif is_a_call:
            self._has_a_fork_called[0] = True
        if path is not None or unread not in caller.unread:  # nothing tells one request from the next in a connection
            caller.unread.append(unread)

    def refuse_unread_calls(self, caller: Caller) -> None:
        """Those that went out before their host was known to serve models."""
        if calls := caller.unread_calls:
            caller.refuse(_not_offline(calls[0]))

    def finish(self, caller: Caller) -> None:
        """Record all that the caller has left open. What was neither read nor reported is unknown."""
        caller.is_open = False
        while caller.uncounted:
            call, asked_for, name, is_spent = caller.uncounted.pop(0)
            if not is_spent:
                self.controller.spend(call, asked_for)
            self.record_only(caller, call, name)
        for end in caller.unfinished.copy():
            end()
        if self.caches.is_offline:
            self.refuse_unread_calls(caller)
        if self._has_a_fork_called[0]:
            self._has_a_fork_called[0] = False
            caller.unread.append(_FROM_A_FORK)
        self._record_unreported(caller)
        while caller.given_up:
            self.record_only(caller, caller.given_up.pop()[1])

    def _record_unreported(self, caller: Caller) -> None:
        unread, reported = caller.unread_calls, caller.reported
        caller.unread, caller.reported = [], Counter()
        for each in unread:
            reported[each.is_judge] -= 1
            if reported[each.is_judge] < 0:
                why = f"{each.what} can't be read or cached: report it with potato_eval.log_usage"
                why += ", inside judging()" if each.is_judge else ""
                self.record(caller, replace(Call.unknown("unseen", why), is_judge=each.is_judge))


def _not_offline(unread: Unread) -> NotInCache:
    return NotInCache(f"{unread.what} can't be cached, so it can't run with --potato-calls=offline")
