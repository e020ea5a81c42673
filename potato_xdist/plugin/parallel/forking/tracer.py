"""In the first worker: reports each listed library's modules as their import begins."""

import os
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from threading import Lock
from types import FrameType, ModuleType
from typing import Any

import pytest

from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.parallel.forking.libraries import is_listed, library_of
from potato_xdist.plugin.parallel.forking.messages import Import, SuiteImported
from potato_xdist.plugin.parallel.forking.tls import TlsContext, intercept_tls_contexts


class Tracer:
    """An import finder that finds nothing.

    It stays until the first test ends: by then an SDK has imported what it left for its first call.
    """

    def __init__(self, keeper: Connection) -> None:
        self._keeper = keeper
        self._pid = os.getpid()
        self._lock = Lock()
        self._assertion_hook: Any = None
        self._variables_at_start = dict(os.environ)
        self._modules: dict[str, object] = dict(sys.modules)
        self._aliases: dict[str, str] = {}
        sys.meta_path.insert(0, self)

    def join(self, config: pytest.Config) -> None:
        """Get ahead of the finder that pytest has added since."""
        self._assertion_hook = pytest_compat.assertion_hook(config)
        sys.meta_path.remove(self)
        sys.meta_path.insert(0, self)
        intercept_tls_contexts(self._tell)
        config.pluginmanager.register(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        library = library_of(name)
        if is_listed(library) and _enters(library, sys._getframe(1)):
            rewrites_asserts = self._assertion_hook in sys.meta_path and bool(
                self._assertion_hook.find_spec(name, path)
            )
            self._tell(Import(name, dict(os.environ), list(sys.path), self._find_aliases(), rewrites_asserts))

    def _find_aliases(self) -> dict[str, str]:
        """The new entries of `sys.modules` that aren't the module of that name, each with what it is."""
        for name, module in sys.modules.copy().items():
            if self._modules.get(name, self) is not module:
                self._modules[name] = module
                self._aliases.pop(name, None)
                if real_name(module) != name:
                    self._aliases[name] = real_name(module)
        return self._aliases.copy()

    def _tell(self, step: Import | SuiteImported | TlsContext) -> None:
        if os.getpid() == self._pid:  # and not in a process that a test has forked
            with self._lock, suppress(OSError):  # the keeper is gone, which the controller will find
                self._keeper.send(step)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self) -> None:
        self._tell(SuiteImported(self._variables_at_start, dict(os.environ)))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            item.config.pluginmanager.unregister(self)
            self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        sys.meta_path[:] = [each for each in sys.meta_path if each is not self]
        with self._lock:
            self._keeper.close()


def real_name(module: object) -> str:
    """Of an entry of `sys.modules`. One that is no module goes by the name of its type."""
    is_module = issubclass(type(module), ModuleType)  # isinstance and getattr would wake a lazy one
    spec = object.__getattribute__(module, "__dict__").get("__spec__") if is_module else None
    return getattr(spec, "name", type(module).__name__)


def _enters(library: str, frame: FrameType | None) -> bool:
    """Whether this is an import, not a mere look-up, and not one that the library's own import brings with it."""
    while frame and frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == "importlib.util":
        return False
    while frame:
        is_being_imported = frame.f_code.co_name == "<module>"
        if is_being_imported and library_of(frame.f_globals.get("__name__", "")) == library:
            return False
        frame = frame.f_back
    return True
