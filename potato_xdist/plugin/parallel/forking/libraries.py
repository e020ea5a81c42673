"""The libraries that are known to be safe to share. Add one only with a suite in `tests/libraries.py` that uses it.

Reads the installed packages' metadata once. pytest reads all of it twice as it starts, in every worker.

Has the template read the certificates, which costs an SDK 30 ms for each of its first clients in each worker.
"""

import importlib.metadata
import os
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

OURS = "potato_xdist"

# The name that is imported, and the distribution that it must come from.
SHAREABLE = {
    "agents": "openai-agents",
    "anthropic": "anthropic",
    "anyio": "anyio",
    "boto3": "boto3",
    "botocore": "botocore",
    "chromadb": "chromadb",
    "crewai": "crewai",
    "deepeval": "deepeval",
    "dspy": "dspy",
    "genai_prices": "genai-prices",
    "httpcore": "httpcore",
    "httpcore2": "httpcore2",
    "httpx": "httpx",
    "httpx2": "httpx2",
    "langchain": "langchain",
    "langchain_anthropic": "langchain-anthropic",
    "langchain_core": "langchain-core",
    "langchain_openai": "langchain-openai",
    "langgraph": "langgraph",
    "langsmith": "langsmith",
    "litellm": "litellm",
    "llama_index": "llama-index-core",
    "mlflow": "mlflow",
    "numpy": "numpy",
    "openai": "openai",
    "pandas": "pandas",
    "pydantic": "pydantic",
    "pydantic_ai": "pydantic-ai-slim",
}

# What they set for their own use as they are imported. A forked worker has these from its start.
THEIR_VARIABLES = ("TIKTOKEN_CACHE_DIR", "TOKENIZERS_PARALLELISM")


def library_of(module: str) -> str:
    return module.partition(".")[0]


def is_listed(library: str) -> bool:
    return library in SHAREABLE or library == OURS


def is_the_published_one(library: str) -> bool:
    """Whether this name leads to the listed library, and not to a namesake or to someone's own build of it."""
    if library == OURS:
        return True
    spec = find_spec(library)
    if spec is None:
        return False
    folders = {Path(each) for each in spec.submodule_search_locations or ()}
    for distribution in distributions(name=SHAREABLE[library]):
        is_from_an_index = distribution.read_text("direct_url.json") is None
        return is_from_an_index and folders == {Path(str(distribution.locate_file(library)))}
    return False


class _ReadOnce:
    """Stands in for a `Distribution`, with what pytest asks of it at hand."""

    def __init__(self, real: Distribution) -> None:
        self._real = real
        self.entry_points = real.entry_points
        if any(each.group == "pytest11" for each in self.entry_points):
            self.files = real.files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class Packages:
    def __init__(self) -> None:
        self._real: Callable[..., Any] = importlib.metadata.distributions
        self._read = [_ReadOnce(each) for each in self._real()]

    def stand_in(self) -> None:
        """Until `stand_down`, which comes before any of the project's code runs."""
        importlib.metadata.distributions = self._distributions

    def stand_down(self) -> None:
        importlib.metadata.distributions = self._real

    def _distributions(self, **query: Any) -> Any:
        return self._real(**query) if query else iter(self._read)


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
