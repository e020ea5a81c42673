"""A channel of our own between the xdist controller and each worker. Only plain JSON and bytes travel on it."""

import json
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from typing import Any

from potato_xdist.errors import PotatoError, WriteError
from potato_xdist.settings import Gate, Settings

CHANNEL = "potato_xdist"  # its key in `workerinput`
_PUSHED = 0  # in place of a request's number

Answer = Callable[["ControllerChannel | LocalChannel", str, Any], Any]


class LocalChannel:
    """Both ends, where one process is its own controller."""

    role = "main"
    shares_disk = True

    def __init__(self, settings: Settings, answer: Answer) -> None:
        self.settings = settings
        self._answer = answer

    def ask(self, verb: str, payload: Any) -> Any:
        return self._answer(self, verb, payload)


class ControllerChannel:
    """The controller's end. Requests are answered on execnet's receiver thread, in the order that they were sent."""

    def __init__(self, node: Any, settings: Settings, answer: Answer) -> None:
        self.role: str = node.gateway.id
        spec = node.gateway.spec
        self.shares_disk = bool(spec.popen and not (spec.via or spec.chdir or spec.python))
        self._answer = answer
        self._channel = node.gateway.newchannel()
        self._channel.setcallback(self._receive)
        # A remote worker has an environment of its own, so it must not work the settings out for itself.
        node.workerinput[CHANNEL] = (self._channel, json.dumps(asdict(settings)))

    def push(self, verb: str, payload: Any = None) -> None:
        self._send((_PUSHED, verb, payload))

    def _receive(self, message: tuple[int, str, Any]) -> None:
        number, verb, payload = message
        try:
            self._send((number, "", self._answer(self, verb, payload)))
        except PotatoError as error:
            self._send((number, "error", json.dumps(str(error))))

    def _send(self, message: tuple[int, str, Any]) -> None:
        with suppress(OSError):  # the worker is gone, which xdist reports
            self._channel.send(message)


class WorkerChannel:
    """A worker's end."""

    def __init__(self, workerinput: dict[str, Any]) -> None:
        self._channel, settings = workerinput.pop(CHANNEL)
        fields = json.loads(settings)
        self.settings = Settings(**{**fields, "gate": Gate(**fields["gate"])})
        self.listeners: dict[str, Callable[[Any], None]] = {}
        self._replies: queue.SimpleQueue[tuple[int, str, Any] | None] = queue.SimpleQueue()
        self._numbers = count(1)
        self._lock = threading.Lock()
        self._is_closed = False
        self._channel.setcallback(self._receive, endmarker=None)

    def ask(self, verb: str, payload: Any) -> Any:
        __tracebackhide__ = True
        with self._lock:
            number = next(self._numbers)
            try:
                self._channel.send((number, verb, payload))
            except OSError:
                self._is_closed = True
            # A reply with another number answers a request that a time-out interrupted.
            while not self._is_closed and (reply := self._replies.get()):
                if reply[0] == number and reply[1]:
                    raise WriteError(json.loads(reply[2]))
                if reply[0] == number:
                    return reply[2]
            self._is_closed = True
            raise WriteError("the xdist controller is gone. Rerun with --potato-resume.")

    def _receive(self, message: tuple[int, str, Any] | None) -> None:
        if message is None or message[0] != _PUSHED:
            self._replies.put(message)
        elif listener := self.listeners.get(message[1]):
            listener(message[2])


Channel = LocalChannel | WorkerChannel  # as a process that runs tests sees it
Peer = LocalChannel | ControllerChannel  # as the controller sees it
