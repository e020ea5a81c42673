"""One model call, for sync and async clients alike: reuse it, or pace it, send it, price it and store it."""

import os
import threading
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import NamedTuple

from msgspec.structs import replace

from potato_xdist.calls import protocols
from potato_xdist.calls.cache import Cache, Entry, Key, Request
from potato_xdist.calls.callers import CALLER, BudgetSpent, Caller, NotInCache
from potato_xdist.calls.limits import Coordinator
from potato_xdist.calls.prices import Prices
from potato_xdist.calls.protocols import Protocol
from potato_xdist.errors import WriteError
from potato_xdist.redaction import own_keys
from potato_xdist.results import Json
from potato_xdist.usage import TIMED_OUT, Call

_MAX_ATTEMPTS = 20
_MAX_WAIT = 600.0  # seconds that 429s may ask one call to wait, in all
_SHORTEST_CREDENTIAL = 16
_SHARED_THREAD = "a thread that cases share made a call, and any of them may have asked for it: drop --potato-threads"


class Outgoing(NamedTuple):
    protocol: Protocol
    body: Json
    host: str  # with any port
    path: str
    url: str  # without credentials or a query
    features: str  # what a header or the query switches on
    credentials: Sequence[str]


@dataclass
class Caches:
    read: list[Cache]
    write: list[Cache]
    is_offline: bool = False


class Watcher:
    def __init__(self, coordinator: Coordinator, prices: Prices, caches: Caches, caller: Caller) -> None:
        self.coordinator = coordinator
        self.prices = prices
        self.caches = caches
        self.caller = caller  # of whatever has no other in its context
        self.overlapping: set[Caller] = set()  # the cases in flight, under --potato-threads
        self.nobody = caller
        self.failure: WriteError | None = None
        self._pid = os.getpid()

    @property
    def is_here(self) -> bool:
        """And not in a process that a test has forked, which can reach neither the controller nor the shard."""
        return os.getpid() == self._pid

    def current(self) -> Caller:
        caller = CALLER.get()
        if not self.overlapping or caller in self.overlapping or threading.current_thread() is threading.main_thread():
            return caller or self.caller
        for each in self.overlapping.copy():
            self.record(each, Call("unknown", None, None, None, 0.0, why_unknown=_SHARED_THREAD, is_anyones=True))
        return self.nobody

    def record(self, caller: Caller, call: Call) -> None:
        if not call.is_reused and not call.is_anyones:
            self.coordinator.spend(call)
        try:
            caller.record(call)
        except WriteError as error:  # inside an SDK it would pass for a connection error
            self.failure = error

    def log_usage(self, caller: Caller, call: Call) -> None:
        if caller.unseen:
            caller.unseen.pop()
        self.record(caller, call)

    def unseen(self, client: str, host: str) -> Generator[float, None, None]:
        """A call that can be paced, but neither read nor cached. Yields the seconds to wait."""
        __tracebackhide__ = True
        caller, what = self.current(), f"a call to {host} {client}"
        if self.caches.is_offline:
            raise caller.refuse(NotInCache(f"{what} can't be cached, so it can't run with --potato-calls=offline"))
        if self.is_here:
            yield from self.wait_for_turn(caller, host)
            why = f"{what} can't be read or cached: report it with potato_eval.log_usage"
            caller.unseen.append(partial(self.record, caller, Call("unseen", None, None, None, 0.0, why_unknown=why)))

    def wait_for_turn(self, caller: Caller, host: str) -> Generator[float, None, int]:
        __tracebackhide__ = True
        permit = self.coordinator.admit(host, None)
        while permit.wait:
            yield permit.wait
            permit = self.coordinator.admit(host, permit.ticket)
        if permit.refusal:
            raise caller.refuse(BudgetSpent(permit.refusal))
        return permit.ticket


class Exchange:
    """One request, and its answer."""

    def __init__(self, watcher: Watcher, outgoing: Outgoing, may_be_mocked: bool, is_real: bool) -> None:
        self.is_real = is_real  # and not answered by a mock
        self._may_be_mocked = may_be_mocked
        self._miss: NotInCache | None = None
        self._watcher = watcher
        self._outgoing = outgoing
        self._model = protocols.model_asked_for(outgoing.path, outgoing.body)
        self._ticket = self._attempts = 0
        self._sent_at = self._waited = 0.0
        self._key: Key | None = None
        self.caller = watcher.current()
        if watcher.caches.read or watcher.caches.write:
            self._request = Request(outgoing.url, outgoing.features + " patched" * may_be_mocked, outgoing.body)
            self._key = Key(self.caller.name, self._request.digest, self.caller.number(self._request.digest))

    def reuse(self) -> Entry | None:
        __tracebackhide__ = True
        watcher, key = self._watcher, self._key
        entry = next(filter(None, (cache.get(key) for cache in watcher.caches.read)), None) if key else None
        if entry:
            self.caller.saved_seconds += entry.call.seconds
            watcher.record(
                self.caller, replace(watcher.prices.with_given_price(entry.call, self._model), is_reused=True)
            )
        elif key and watcher.caches.is_offline:
            miss = NotInCache(f"the cache has no answer to this call to {self._model}. Run with --potato-calls=reuse")
            miss.add_note(watcher.caches.read[-1].explain_miss(key, self._request))
            if not self._may_be_mocked:
                raise self.caller.refuse(miss)
            self._miss = miss
        return entry

    def reach_network(self) -> None:
        __tracebackhide__ = True
        if self._miss:
            raise self.caller.refuse(self._miss)
        self.is_real = True

    def waits(self) -> Generator[float, None, None]:
        """The seconds to sleep before the request is sent."""
        __tracebackhide__ = True
        self._watcher.prices.load()
        self._ticket = yield from self._watcher.wait_for_turn(self.caller, self._outgoing.host)
        self._attempts += 1
        self._sent_at = perf_counter()

    def should_retry(self, headers: Mapping[str, str], content: bytes) -> bool:
        """After a 429."""
        seconds = protocols.retry_after(headers, content)
        self._waited += seconds or 0
        if protocols.is_out_of_quota(content) or self._waited > _MAX_WAIT or self._attempts >= _MAX_ATTEMPTS:
            return False
        # A server that names no time gets longer and longer.
        seconds = min(2.0 ** (self._attempts - 1), 30) if seconds is None else seconds
        self._watcher.coordinator.hold(self._outgoing.host, self._ticket, seconds)
        return True

    def failed(self, gave_up: bool = False) -> None:
        """No answer came. Providers charge for none, unless it was the client that `gave_up` on it."""
        if gave_up and self.is_real and self._attempts:
            call = Call(self._model or "unnamed", None, None, None, round(perf_counter() - self._sent_at, 6))
            self.caller.given_up.append((self._outgoing.body, replace(call, why_unknown=TIMED_OUT)))
            self._watcher.coordinator.spend(self.caller.given_up[-1][1])
        if self._key:
            self.caller.give_back(self._key.request, self._key.repeat)

    def answered(self, content_type: str, content: bytes) -> None:
        """With as much of the answer as was read."""
        seconds = round(perf_counter() - self._sent_at, 6)
        watcher, outgoing = self._watcher, self._outgoing
        answer = protocols.read_answer(outgoing.protocol, content, is_stream="event-stream" in content_type)
        if not answer.is_whole:
            self.failed()
        if answer.is_error and not answer.usage and not outgoing.body.get("stream"):
            return
        call = watcher.prices.of_answer(outgoing.protocol, answer, self._model, outgoing.url, seconds)
        if self._key and watcher.caches.write and answer.is_whole and not self._quotes_a_credential(content):
            entry = Entry(call, content_type, content, self._stored_request())
            try:
                for cache in watcher.caches.write:
                    cache.put(self._key, entry)
            except WriteError as error:
                watcher.failure = error
        watcher.record(self.caller, call)
        # As with a retried test, the attempt that was given up is in the run's spending alone.
        for earlier in [each for each in self.caller.given_up if each[0] == outgoing.body]:
            self.caller.given_up.remove(earlier)
            watcher.nobody.record(earlier[1])

    def _credentials(self) -> list[str]:
        return [each for each in (*self._outgoing.credentials, *own_keys()) if len(each) >= _SHORTEST_CREDENTIAL]

    def _quotes_a_credential(self, content: bytes) -> bool:
        return any(each.encode(errors="replace") in content for each in self._credentials())

    def _stored_request(self) -> str:
        text = self._request.text()
        for credential in self._credentials():
            text = text.replace(credential, "<redacted>")
        return text
