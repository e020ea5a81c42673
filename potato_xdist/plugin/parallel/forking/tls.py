"""Has the template read the certificates, which costs an SDK 30 ms for each of its first clients in each worker."""

import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE")
_MAX_CONTEXTS = 4


@dataclass(frozen=True)
class TlsContext:
    """A call of `ssl.create_default_context`. It opens no connection."""

    cafile: str | None
    capath: str | None
    circumstances: tuple[object, ...]  # all else that the result depends on, so that equal calls give equal contexts

    @classmethod
    def of(cls, cafile: str | None = None, capath: str | None = None) -> "TlsContext":
        variables = [os.environ.get(name) for name in _VARIABLES]
        times = [os.stat(each).st_mtime_ns for each in (cafile, capath, *variables[:2]) if each]
        return cls(cafile, capath, (*variables, *times, ssl.SSLContext.__module__))

    def make(self) -> ssl.SSLContext | None:
        with suppress(OSError):
            if self == self.of(self.cafile, self.capath) and "SSLKEYLOGFILE" not in os.environ:
                return ssl.create_default_context(cafile=self.cafile, capath=self.capath)
        return None


def intercept_tls_contexts(find: Callable[[TlsContext], ssl.SSLContext | None], times: int = _MAX_CONTEXTS) -> None:
    """`find` hears of the next few plain calls, and may answer them."""

    def create_default_context(*arguments: Any, **keywords: Any) -> ssl.SSLContext:
        nonlocal times
        times -= 1
        if times <= 0 and ssl.create_default_context is create_default_context:
            ssl.create_default_context = usual
        with suppress(TypeError, OSError):  # other arguments, or a path that is wrong
            if times >= 0 and not arguments and (found := find(TlsContext.of(**keywords))):
                return found
        return usual(*arguments, **keywords)

    usual, ssl.create_default_context = ssl.create_default_context, create_default_context
