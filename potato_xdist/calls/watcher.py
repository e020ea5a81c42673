"""This module notices the model calls of one process, and records them for their callers and the budget.

`CallWatcher` is the process's one watcher, and `CaseCalls` is what one attempt needs of it. `watch_sockets` notices the
traffic of clients that nothing else here knows, so that their calls don't look free.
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
    UncountedCall,
    UnreadRequest,
)
from potato_xdist.calls.judging import is_judging
from potato_xdist.calls.limits import PacedRequest, SharedPacing
from potato_xdist.calls.prices import Prices, is_a_provider
from potato_xdist.config.values import Host
from potato_xdist.errors import WriteError
from potato_xdist.model.results import NOT_RUN, Ending
from potato_xdist.model.usage import Call
from potato_xdist.secrets.in_errors import redact
from potato_xdist.util.patches import Patches

__tracebackhide__ = True

_FROM_A_FORK = UnreadRequest(Host("", None), "a call from a process that the test forked", is_a_call=True)
# The budget waits for `log_usage` until a case ends. But an agent in an endless loop would never get there.
_MAX_UNSPENT_CALLS = 100

# This is set while a client that we know is sending. It is called when that request reaches the network.
_ON_NETWORK: ContextVar[Callable[[], None] | None] = ContextVar("potato_xdist_on_network", default=None)
_UNSEEN_CLIENT = "from a client that potato-xdist can't see into"


class ControllerAccess(limits.JobLimits, Protocol):
    """This is what a process that makes calls can ask of the job's controller."""

    def spend(self, call: Call, asked_for: str) -> None: ...

    def budget_refusal(self) -> str | None: ...

    def code_digest(self) -> str:
        """Return a digest of the project's code."""


@dataclass
class Caches:
    """These are the caches in which answers are looked for, in order, and those in which new ones are stored."""

    read: list[Cache]
    write: list[Cache]
    is_offline: bool = False
    job: str = ""  # the one that is writing


class CallWatcher:
    """A `CallWatcher` knows who is calling, which hosts serve models, and where each call's figures go."""

    def __init__(
        self,
        controller: ControllerAccess,
        prices: Prices,
        caches: Caches,
        named_hosts: Sequence[Host],
        owners: Owners,
        unbilled: Caller,
    ) -> None:
        """`named_hosts` are those of --potato-model-host."""
        self.controller = controller
        self.turns = SharedPacing(controller)
        self.prices = prices
        self.caches = caches
        self.owners = owners
        self.unbilled = unbilled  # It takes the calls that another call's figures stand for.
        self.failure: WriteError | None = None  # It is kept for the plugin, as an SDK would swallow it.
        self.has_logged_usage = False
        self.serves_models = cache(self._serves_models)
        self._named_hosts = named_hosts
        self._pid = os.getpid()
        self._has_a_fork_called = mmap.mmap(-1, 1)  # This is one byte of memory that forks share.

    def _serves_models(self, host: Host) -> bool:
        """Tell whether the user named this host, or it is a provider's."""
        is_named = any(named.covers(host) for named in self._named_hosts)
        return is_named or (host.name != "localhost" and is_a_provider(host.name))

    @property
    def is_own_process(self) -> bool:
        """Tell whether this is the watcher's process. One that a test forks can't reach the controller or the shard."""
        return os.getpid() == self._pid

    def owner_of_call(self) -> Caller:
        """Return whom a model call counts against.

        If that is unknown, it may be any case in flight, so the usage of each becomes unknown. A judge's call is no
        part of a case's usage, and changes none.
        """
        if caller := self.owners.current():
            return caller
        if not is_judging():
            for case in self.owners.overlapping.copy():
                self.record_only(case, replace(Call.unknown("unknown", self.owners.why_unknown), owner_unknown=True))
        return self.owners.nobody

    def record(self, caller: Caller, call: Call, asked_for: str = "", name: str = "") -> None:
        """Count a call against the budget, and record it for its caller.

        `asked_for` is the model that the request named. `name` tells the call from the caller's others, and is the same
        wherever the call is made.

        A case's call without usage is held back, because `log_usage` may yet give its tokens. If that never happens,
        `finish` records it as unknown.
        """
        may_be_logged = caller.is_open and call.tokens is None and not call.timeouts
        spends_later = may_be_logged and not call.is_reused and len(caller.uncounted) < _MAX_UNSPENT_CALLS
        if not (call.is_reused or spends_later):
            self.controller.spend(call, asked_for or call.model)
        if may_be_logged:
            caller.uncounted.append(UncountedCall(call, asked_for or call.model, name, is_spent=not spends_later))
        else:
            self.record_only(caller, call, name)

    def record_only(self, caller: Caller, call: Call, name: str = "") -> None:
        """Record a call for its caller, without counting it against the budget."""
        try:
            caller.record(call, name or str(caller.take_number("unnamed")))
        except WriteError as error:  # Inside an SDK, it would pass for a connection error.
            self.failure = error

    def refuse(self, caller: Caller, refusal: CallRefused) -> BaseException:
        """Note that the caller's call is refused, and return what to raise."""
        return caller.refuse(refusal, is_forked=not self.is_own_process)

    def keep_the_budget(self, caller: Caller) -> None:
        """Raise if no more calls may start."""
        if reason := self.controller.budget_refusal():
            raise self.refuse(caller, BudgetSpent(reason))

    def wait_for(self, turn: PacedRequest, caller: Caller) -> Generator[float, None, None]:
        """Yield the seconds to sleep until the request may be sent. Raise if the budget is spent meanwhile."""
        reason = yield from turn.waits()
        if reason:
            raise self.refuse(caller, BudgetSpent(reason))

    def is_a_call(self, host: Host, path: str | None) -> bool:
        """Tell whether a POST that we can't read seems to be a model call.

        Without a `path`, it is a connection that we can't see into.
        """
        caller = self.owners.current() or self.owners.nobody
        if path is not None and protocols.is_free(path):
            return False
        return protocols.looks_like_a_call(path or "") or host in caller.model_hosts or self.serves_models(host)

    def pace_unread(self, host: Host, path: str) -> Generator[float, None, None]:
        """Yield the seconds to sleep before a POST that we can't read, if it seems to be a model call."""
        if self.is_own_process and not self.caches.is_offline and self.is_a_call(host, path):
            yield from self.wait_for(PacedRequest(self.turns, str(host)), self.owner_of_call())

    def note_unread(self, host: Host, path: str | None, how: str) -> None:
        """Note a POST or a connection that we can't read, as it goes out. Raise if it is a call that is not allowed.

        `how` ends its description, as in "through aiohttp". It is noted even if it doesn't seem to be a call, since its
        host may yet answer a model call of this caller's.
        """
        if path is not None and protocols.is_free(path):
            return
        is_a_call = self.is_a_call(host, path)
        caller = self.owner_of_call() if is_a_call else self.owners.current() or self.owners.nobody
        unread = UnreadRequest(host, f"a {'call' if path else 'connection'} to {host} {how}", is_a_call, is_judging())
        if is_a_call:
            if self.caches.is_offline:
                raise self.refuse(caller, _not_offline(unread))
            if self.is_own_process:
                self.keep_the_budget(caller)
            else:
                self._has_a_fork_called[0] = True
        # Nothing tells one request from the next in a connection, so that is noted only once.
        if path is not None or unread not in caller.unread:
            caller.unread.append(unread)

    def refuse_unread_calls(self, caller: Caller) -> None:
        """Refuse the caller if it sent an unread call before its host was known to serve models."""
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
        """Record as unknown each unread call that no `log_usage` accounts for.

        If the agent made three unread calls and the test reported two, one is unknown. A judge's are counted apart.
        """
        unread_calls, reported = caller.unread_calls, caller.reported
        caller.unread = []
        caller.reported = Counter()
        for unread in unread_calls:
            if reported[unread.is_judge] > 0:
                reported[unread.is_judge] -= 1
                continue
            why = f"{unread.what} can't be read or cached: report it with potato_eval.log_usage"
            if unread.is_judge:
                why += ", inside judging()"
            self.record(caller, replace(Call.unknown("unseen", why), is_judge=unread.is_judge))


def _not_offline(unread: UnreadRequest) -> NotInCache:
    return NotInCache(f"{unread.what} can't be cached, so it can't run with --potato-calls=offline")


class CaseCalls:
    """This connects one attempt at a case with the watcher."""

    def __init__(self, watcher: CallWatcher, caller: Caller) -> None:
        self._watcher = watcher
        self._caller = caller
        caller.is_open = True

    def begin_overlap(self) -> None:
        """Note that the case runs beside others from here on, in the current thread and context."""
        self._watcher.owners.begin_overlap(self._caller)

    def match_logged_usage(self, call: Call) -> Call:
        """Return the call to record for one that the test reports with `log_usage`.

        If that model gave an answer without usage, the report stands for that call, and gets its time. If not, it
        stands for one unread call.
        """
        for uncounted in self._caller.uncounted.copy():
            seen = uncounted.call
            if call.is_judge == seen.is_judge and call.model in (uncounted.asked_for, seen.model):
                self._caller.uncounted.remove(uncounted)
                return replace(call, seconds=seen.seconds, is_reused=seen.is_reused)
        self._caller.reported[call.is_judge] += 1
        return call

    def spend_logged_usage(self, call: Call) -> None:
        """Count a reported call against the budget. Raise if the budget was spent before it.

        The test has made the call already, so raising only keeps it from making more.
        """
        if call.is_reused:
            return
        watcher = self._watcher
        reason = watcher.controller.budget_refusal()
        watcher.has_logged_usage = True
        watcher.controller.spend(call, call.model)
        if reason:
            raise watcher.refuse(self._caller, BudgetSpent(reason))

    def end_subcase(self, ending: Ending) -> None:
        self._caller.confirm_or_doubt_answers(has_errored=ending.outcome == "errored")

    def end(self, ending: Ending) -> Ending:
        """Finish the attempt's calls, and return its ending.

        A refused call decides that, even if the test caught it.
        """
        self._watcher.owners.end_overlap(self._caller)
        self._watcher.finish(self._caller)
        if refusal := self._caller.refusal:
            return Ending(NOT_RUN if isinstance(refusal, BudgetSpent) else "errored", redact(str(refusal)))
        if ending.outcome != NOT_RUN:
            self._caller.confirm_or_doubt_answers(has_errored=ending.outcome == "errored")
        return ending


def reach_network() -> bool:
    """Report that a connection is about to send. Return whether its client is one that we know."""
    if callback := _ON_NETWORK.get():
        callback()
    return callback is not None


@contextmanager
def known_client(on_network: Callable[[], None] | None = None) -> Iterator[None]:
    """Mark a block in which a client that we know is at work, so that its sockets aren't noted as unread.

    `on_network` is called whenever it reaches the network. Without one, the enclosing block's callback is.
    """
    token = _ON_NETWORK.set(on_network or _ON_NETWORK.get() or (lambda: None))
    try:
        yield
    finally:
        _ON_NETWORK.reset(token)


def watch_sockets(watcher: CallWatcher, patches: Patches) -> None:
    """Patch the sockets, to notice the connections of clients that we don't know."""
    names: dict[str, str] = {}  # host names, by IP address
    # This has the peer's port and the host of each such socket, by file descriptor. One may serve case after case.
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
            host = Host.at(names.get(name, name), port)
            unseen[connection.fileno()] = port, host
            watcher.note_unread(host, None, _UNSEEN_CLIENT)
        return usual(connection, address)

    def send(usual: Any, connection: socket.socket, data: Any, *others: Any) -> Any:
        if not reach_network() and connection.fileno() in unseen:
            port, host = unseen[connection.fileno()]
            if _port_of(connection) == port:  # Otherwise, another socket has been given the descriptor.
                host = _host_beyond_a_proxy(data) or host
                unseen[connection.fileno()] = port, host
                watcher.note_unread(host, None, _UNSEEN_CLIENT)
        return usual(connection, data, *others)

    patches.wrap(socket, "getaddrinfo", getaddrinfo)
    for method in ("connect", "connect_ex"):
        patches.wrap(socket.socket, method, connect)
    for method in ("send", "sendall", "sendmsg"):
        if hasattr(socket.socket, method):  # Windows lacks `sendmsg`.
            patches.wrap(socket.socket, method, send)
    for method in ("send", "write"):  # Its `sendall` calls `send`.
        patches.wrap(ssl.SSLSocket, method, send)


def _port_of(connection: socket.socket) -> int | None:
    with suppress(OSError):
        if isinstance(peer := connection.getpeername(), tuple):
            return int(peer[1])
    return None


def _host_beyond_a_proxy(data: Any) -> Host | None:
    """Return the host that the data asks a proxy for, as in b"CONNECT api.openai.com:443 HTTP/1.1"."""
    if isinstance(data, bytes | bytearray) and data.startswith(b"CONNECT "):
        name, _, port = data[8:300].decode("latin-1").partition(" ")[0].rpartition(":")
        return Host.at(name, int(port)) if port.isdecimal() else None
    return None
