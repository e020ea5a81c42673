"""What one process knows of model calls: who is calling, which hosts serve models, and where the figures go.

All that an attempt at a case needs of the watcher.

Notices traffic at the sockets, whichever client sends it.
"""

import mmap
import os
import socket
import ssl
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Protocol

from msgspec.structs import replace

from potato_xdist.calls import limits, protocols
from potato_xdist.calls.cache import Cache
from potato_xdist.calls.callers import (
    BudgetSpent,
    Caller,
    CallRefused,
    NotInCache,
    Owners,
    Uncounted,
    Unread,
)
from potato_xdist.calls.judging import is_judging
from potato_xdist.calls.limits import Turn, Turns
from potato_xdist.calls.prices import Prices, is_a_provider
from potato_xdist.config.values import Host
from potato_xdist.errors import WriteError
from potato_xdist.model.results import NOT_RUN, Ending
from potato_xdist.model.usage import Call
from potato_xdist.secrets.in_errors import redact
from potato_xdist.util.patches import Patches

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


class CaseCalls:
    """The model calls of one attempt."""

    def __init__(self, watcher: CallWatcher, caller: Caller) -> None:
        self._watcher = watcher
        self._caller = caller
        caller.is_open = True

    def begin_overlap(self) -> None:
        """The case runs beside others from now on, in the current thread and context."""
        self._watcher.owners.begin_overlap(self._caller)

    def match_logged_usage(self, call: Call) -> Call:
        """Return the reported call. It stands for that model's answer without usage, or else for an unread call."""
        for each in self._caller.uncounted.copy():
            if call.is_judge == each.call.is_judge and call.model in (each.asked_for, each.call.model):
                self._caller.uncounted.remove(each)
                return replace(call, seconds=each.call.seconds, is_reused=each.call.is_reused)
        self._caller.reported[call.is_judge] += 1
        return call

    def spend_logged_usage(self, call: Call) -> None:
        """The test has made the call already. If the budget was spent before that, it must make no more."""
        if call.is_reused:
            return
        watcher = self._watcher
        reason = watcher.controller.budget_refusal()
        watcher.has_logged_usage = True
        watcher.controller.spend(call, call.model)
        if reason:
            raise watcher.refuse(self._caller, BudgetSpent(reason))

    def end_subcase(self, ending: Ending) -> None:
        self._caller.judge_answers(has_errored=ending.outcome == "errored")

    def end(self, ending: Ending) -> Ending:
        """Returns the case's ending. A refused call decides that, whatever the test made of the exception."""
        self._watcher.owners.end_overlap(self._caller)
        self._watcher.finish(self._caller)
        if refusal := self._caller.refusal:
            return Ending(NOT_RUN if isinstance(refusal, BudgetSpent) else "errored", redact(str(refusal)))
        if ending.outcome != NOT_RUN:
            self._caller.judge_answers(has_errored=ending.outcome == "errored")
        return ending


# Set while a client that we can see into is sending. It is called when that request reaches the network.
ON_NETWORK: ContextVar[Callable[[], None] | None] = ContextVar("potato_xdist_on_network", default=None)

_UNSEEN_CLIENT = "from a client that potato-xdist can't see into"


def reach_network() -> bool:
    """From a connection that is about to send. Returns whether we can see into its client."""
    if callback := ON_NETWORK.get():
        callback()
    return callback is not None


@contextmanager
def seen_into(on_network: Callable[[], None] | None = None) -> Iterator[None]:
    """While a client that we know is at work. Without a callback, it works for the request that is being sent."""
    token = ON_NETWORK.set(on_network or ON_NETWORK.get() or (lambda: None))
    try:
        yield
    finally:
        ON_NETWORK.reset(token)


def watch_sockets(watcher: CallWatcher, patches: Patches) -> None:
    names: dict[str, str] = {}  # by IP address
    # The sockets of other clients, by file descriptor. They may serve one case after another.
    unseen: dict[int, tuple[int, Host]] = {}

    def getaddrinfo(usual: Any, host: Any, *arguments: Any, **keywords: Any) -> Any:
        found = usual(host, *arguments, **keywords)
        name = host.decode("idna") if isinstance(host, bytes) else host
        names.update((address[0], name) for *_, address in found if name and address[0] != name)
        return found

    def connect(usual: Any, connection: socket.socket, address: Any) -> Any:
        unseen.pop(connection.fileno(), None)
        if isinstance(address, tuple) and connection.type == socket.SOCK_STREAM and not reach_network():
            name, port = str(address[0]), address[1]
            unseen[connection.fileno()] = port, Host.at(names.get(name, name), port)
            watcher.note_unread(unseen[connection.fileno()][1], None, _UNSEEN_CLIENT)
        return usual(connection, address)

    def send(usual: Any, connection: socket.socket, data: Any, *others: Any) -> Any:
        if not reach_network() and connection.fileno() in unseen:
            port, host = unseen[connection.fileno()]
            if _port_of(connection) == port:  # or the descriptor now is another socket's
                host = _beyond_a_proxy(data) or host
                unseen[connection.fileno()] = port, host
                watcher.note_unread(host, None, _UNSEEN_CLIENT)
        return usual(connection, data, *others)

    patches.wrap(socket, "getaddrinfo", getaddrinfo)
    for method in ("connect", "connect_ex"):
        patches.wrap(socket.socket, method, connect)
    for method in ("send", "sendall", "sendmsg"):
        if hasattr(socket.socket, method):  # Windows lacks the last
            patches.wrap(socket.socket, method, send)
    for method in ("send", "write"):  # its `sendall` calls `send`
        patches.wrap(ssl.SSLSocket, method, send)


def _port_of(connection: socket.socket) -> int | None:
    with suppress(OSError):
        if isinstance(peer := connection.getpeername(), tuple):
            return int(peer[1])
    return None


def _beyond_a_proxy(data: Any) -> Host | None:
    if isinstance(data, bytes | bytearray) and data.startswith(b"CONNECT "):
        name, _, port = data[8:300].decode("latin-1").partition(" ")[0].rpartition(":")
        return Host.at(name, int(port)) if port.isdecimal() else None
    return None
