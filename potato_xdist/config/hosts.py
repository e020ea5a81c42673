"""A server's address, and the value of --potato-model-host."""

import re
from typing import NamedTuple

from potato_xdist.errors import UsageError

_LOOPBACK = ("127.0.0.1", "::1", "0.0.0.0")
_USUAL_PORTS = (None, 80, 443)
_ANY_PORT = -1


class Host(NamedTuple):
    name: str
    port: int | None  # None for HTTP's and HTTPS's own

    @classmethod
    def at(cls, name: str, port: int | None) -> "Host":
        name = name.lower().strip("[]").rstrip(".")
        return cls("localhost" if name in _LOOPBACK else name, None if port in _USUAL_PORTS else port)

    @property
    def at_any_port(self) -> "Host":
        return self._replace(port=_ANY_PORT)

    def covers(self, other: "Host") -> bool:
        return self.name == other.name and self.port in (other.port, _ANY_PORT)

    def __str__(self) -> str:
        return self.name if self.port is None else f"{self.name}:{self.port}"


def parse_host(text: str) -> Host:
    """It may be written as a URL."""
    match = re.fullmatch(r"(?a)(?:https?://)?([\w.-]+|\[[\w:.]+\])(?::(\d{1,5}|\*))?(?:/\S*)?", text)
    if not match:
        raise UsageError("write HOST, HOST:PORT, or HOST:* for any port")
    name, port = match.groups()
    return Host.at(name, _ANY_PORT if port == "*" else int(port) if port else None)
