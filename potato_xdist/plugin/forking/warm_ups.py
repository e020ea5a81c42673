"""Work that SDKs put off until their first call, and that the template can do once for all workers."""

import os
import ssl
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_TLS_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "SSLKEYLOGFILE")
_MAX_CONTEXTS = 4


@dataclass(frozen=True)
class TlsContext:
    """A call of `ssl.create_default_context`, which takes 25 ms to read the certificates. It opens no connection."""

    cafile: str | None
    capath: str | None
    circumstances: tuple[object, ...]

    @classmethod
    def of(cls, cafile: str | None = None, capath: str | None = None) -> "TlsContext":
        variables = [*map(os.environ.get, _TLS_VARIABLES)]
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


@dataclass(frozen=True)
class PydanticModel:
    """A library's model whose validator is built on first use, as those of the OpenAI and Anthropic SDKs are."""

    module: str
    name: str

    def build(self) -> None:
        with suppress(Exception):  # then each worker tries for itself
            getattr(sys.modules[self.module], self.name).model_rebuild()


def pydantic_models_in_use() -> Iterator[PydanticModel]:
    models: list[Any] = [main.BaseModel] if (main := sys.modules.get("pydantic.main")) else []
    for model in models:  # which grows
        models += type.__subclasses__(model)
        if vars(model).get("__pydantic_complete__") and model.model_config.get("defer_build"):
            yield PydanticModel(model.__module__, model.__name__)
