"""In the first worker: tells the template each library that the suite imports, as the import begins."""

import os
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection
from threading import Lock
from types import FrameType, ModuleType
from typing import Any

import pytest

from potato_xdist.plugin import pytest_compat
from potato_xdist.plugin.forking.requests import Aliases, ImportLibrary
from potato_xdist.plugin.forking.warm_ups import intercept_tls_contexts, pydantic_models_in_use
from potato_xdist.provenance.imports import is_own


class Tracer:
    """An import finder, until the first test ends: by then an SDK has imported what it left for its first call."""

    def __init__(self, template: Connection) -> None:
        self._template = template
        self._pid = os.getpid()
        self._lock = Lock()
        self._assertion_hook: object = None

    def start(self, config: pytest.Config) -> None:
        self._assertion_hook = pytest_compat.assertion_hook(config)
        sys.meta_path.insert(0, self)
        intercept_tls_contexts(self._tell)
        config.pluginmanager.register(self)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if os.getpid() != self._pid or not _is_imported_by_the_suite(sys._getframe(1)):
            return None
        others = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.has_location and not is_own(str(spec.origin)):
            self._tell(ImportLibrary(name, dict(os.environ), list(sys.path), spec.loader is self._assertion_hook))
        return spec

    def _tell(self, step: object) -> None:
        if os.getpid() == self._pid:
            with self._lock, suppress(OSError):  # the template is gone, which the controller will find
                self._template.send(step)

    def pytest_collection_finish(self) -> None:
        self._tell(Aliases.now())

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            for model in pydantic_models_in_use():
                self._tell(model)
            item.config.pluginmanager.unregister(self)
            self.pytest_unconfigure()

    def pytest_unconfigure(self) -> None:
        self._pid = 0
        sys.meta_path[:] = [each for each in sys.meta_path if each is not self]
        with self._lock:
            self._template.close()


def _is_imported_by_the_suite(frame: FrameType | None) -> bool:
    """And not by a library that is being imported, which the template follows by itself, nor only looked up."""
    while frame and frame.f_code.co_filename.startswith("<frozen importlib._bootstrap"):
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") == "importlib.util":
        return False
    while frame and frame.f_code.co_name != "pytest_load_initial_conftests":
        spec = frame.f_globals.get("__spec__") if frame.f_code.co_name == "<module>" else None
        if spec and frame.f_globals["__name__"] != "__main__":
            return is_own(frame.f_code.co_filename)
        frame = frame.f_back
    return True
