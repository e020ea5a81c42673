"""This module carries `messages` between the controller and each process that runs tests.

A process can `ask`, which waits for a reply of the given class, or `tell`, which waits for nothing.
"""

import json
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from potato_xdist import plain_imports
from potato_xdist.config.gate import Gate
from potato_xdist.config.settings import Settings
from potato_xdist.errors import WriteError

if TYPE_CHECKING:  # An idle plugin sends no message, and must not pay for the import.
    from potato_xdist.plugin.messages import Reply, Request, Work

CHANNEL = "potato_xdist"  # the channel's key in xdist's `workerinput`
_UNNUMBERED = 0  # in place of a request's number, where no reply is awaited

_R = TypeVar("_R")
Answer = Callable[["Peer", "Request"], "Reply"]


class LocalChannel:
    """A `LocalChannel` is both ends of the channel in a serial run, where one process is its own controller."""

    role = "main"
    shares_disk = True

    def __init__(self, settings: Settings, answer: Answer) -> None:
        self.settings = settings
        self._answer = answer

    def ask(self, request: "Request", kind: type[_R]) -> _R:
        return _expected(self._answer(self, request), kind)

    def tell(self, request: "Request") -> None:
        self._answer(self, request)


class ControllerChannel:
    """A `ControllerChannel` is the controller's end of the channel to one worker.

    Requests are answered on execnet's receiver thread, in the order that they were sent.
    """

    def __init__(self, node: Any, settings: Settings, answer: Answer) -> None:
        self.role: str = node.gateway.id
        spec = node.gateway.spec
        self.shares_disk = bool(spec.popen and not (spec.via or spec.chdir or spec.python))
        self._answer = answer
        self._is_in_use = False
        self._channel = node.gateway.newchannel()
        self._channel.setcallback(self._receive)
        # A remote worker has an environment of its own, so it must not work the settings out for itself.
        node.workerinput[CHANNEL] = (self._channel, json.dumps(asdict(settings)))

    def send(self, message: "Reply", number: int = _UNNUMBERED) -> None:
        """Send a message to the worker. `number` is that of the request that it answers, if any."""
        from potato_xdist.plugin.messages import pack

        with suppress(OSError):  # The worker is gone, which xdist reports.
            self._channel.send((number, pack(message)))

    def _receive(self, message: tuple[int, str]) -> None:
        if not self._is_in_use:  # In a run with none of our options, this is how the controller learns of evals.
            self._is_in_use = True
            plain_imports.begin_if_ended()
        from potato_xdist.plugin.messages import unpack_request

        number, request = message
        reply = self._answer(self, unpack_request(request))
        if number != _UNNUMBERED:
            self.send(reply, number)


class WorkerChannel:
    """A `WorkerChannel` is a worker's end of the channel. It brings the controller's settings with it."""

    def __init__(self, workerinput: dict[str, Any]) -> None:
        self._channel, settings = workerinput.pop(CHANNEL)
        fields = json.loads(settings)
        self.settings = Settings(**{**fields, "gate": Gate(**fields["gate"])})
        self.inbox: queue.SimpleQueue[Work | None] = queue.SimpleQueue()  # None tells that no more work will come.
        self._replies: queue.SimpleQueue[tuple[int, Reply] | None] = queue.SimpleQueue()
        self._numbers = count(1)
        self._lock = threading.Lock()
        self._channel.setcallback(self._receive, endmarker=None)

    def ask(self, request: "Request", kind: type[_R]) -> _R:
        """Send a request and return its reply. Raise `WriteError` if the controller refuses, or is gone."""
        __tracebackhide__ = True
        with self._lock:
            number = next(self._numbers)
            self.tell(request, number)
            # A reply with another number answers a request that a time-out interrupted.
            while numbered_reply := self._replies.get():
                reply_number, reply = numbered_reply
                if reply_number == number:
                    return _expected(reply, kind)
            self._replies.put(None)  # The next `ask` must not wait either.
            raise WriteError("the xdist controller is gone. Rerun with --potato-resume.")

    def tell(self, request: "Request", number: int = _UNNUMBERED) -> None:
        from potato_xdist.plugin.messages import pack

        try:
            self._channel.send((number, pack(request)))
        except OSError:
            self._receive(None)

    def _receive(self, message: tuple[int, str] | None) -> None:
        if message is None:  # The channel has closed.
            self._replies.put(None)
            self.inbox.put(None)
            return
        from potato_xdist.plugin.messages import Work, unpack_reply

        number, text = message
        reply = unpack_reply(text)
        if isinstance(reply, Work):
            self.inbox.put(reply)
        else:
            self._replies.put((number, reply))


def _expected(reply: Any, kind: type[_R]) -> _R:
    """Return the reply if it is of this class. Any other is a `Refusal`, whose reason is raised."""
    __tracebackhide__ = True
    if not isinstance(reply, kind):
        raise WriteError(reply.reason)
    return reply


Channel = LocalChannel | WorkerChannel  # as a process that runs tests sees it
Peer = LocalChannel | ControllerChannel  # as the controller sees it
