"""Notices traffic at the sockets, whichever client sends it."""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from potato_xdist.calls.watcher import CallWatcher
from potato_xdist.config.hosts import Host
from potato_xdist.util.patches import Patches

__tracebackhide__ = True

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


def watch(watcher: CallWatcher, patches: Patches) -> None:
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
