"""Tells a model's answer from a mock's, which must not be counted, retried, cached or answered from the cache."""

import re
import sys
from typing import Any

from potato_xdist.provenance.imports import is_own

_NEVER_REAL = re.compile(r"mock|fake|stub|testclient|[aw]sgi", re.IGNORECASE)
_METHODS = {"handle_request": "ConnectionPool", "handle_async_request": "AsyncConnectionPool"}


class Route:
    """The way that a client would send a request."""

    def __init__(self, client: Any, url: Any, method: str) -> None:
        self._transport = client._transport_for_url(url)  # a private name; every test of calls fails if it moves
        self._method = method
        self._library = type(self._transport).__module__.partition(".")[0]

    @property
    def is_a_mock(self) -> bool:
        return bool(_NEVER_REAL.search(type(self._transport).__name__))

    @property
    def shows_real_calls(self) -> bool:
        """Whether a real call would pass one of the connections that we watch. Another library's may have its own."""
        file = getattr(sys.modules.get(type(self._transport).__module__), "__file__", None)
        return self._library in ("httpx", "httpx2") or not file or is_own(file)

    @property
    def may_be_mocked(self) -> bool:
        """By a transport of the project's, or by a patch such as respx's. Only sending will tell."""
        if self._library not in ("httpx", "httpx2"):
            return self.shows_real_calls
        core = sys.modules.get(self._library.replace("httpx", "httpcore"))
        owners = [self._transport, *([getattr(core, _METHODS[self._method])] if core else [])]
        return not all(_is_the_librarys(getattr(owner, self._method)) for owner in owners)


def _is_the_librarys(method: object) -> bool:
    is_wrapped = hasattr(method, "__wrapped__")
    return not is_wrapped and str(getattr(method, "__module__", "")).startswith(("httpx", "httpcore"))
