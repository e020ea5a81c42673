"""Imports libraries in the template, and notes all that would tell a forked worker from an ordinary one."""

import gc
import importlib
import logging
import os
import random
import sys
import warnings
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager, suppress
from typing import Any

import pytest

from potato_xdist.plugin import pytest_compat
from potato_xdist.plugin.forking import hazards
from potato_xdist.plugin.forking.requests import Aliases, ImportLibrary, Preloaded
from potato_xdist.plugin.forking.warm_ups import PydanticModel, TlsContext
from potato_xdist.provenance.imports import own_modules

_PER_WORKER = ("PYTEST_XDIST_WORKER", "PYTEST_CURRENT_TEST")


class Preloader:
    def __init__(self, config: pytest.Config, own_files: set[int]) -> None:
        self.preloaded = Preloaded()
        self.assertion_hook = pytest_compat.assertion_hook(config)
        self._warnings_are_errors = any(each.startswith("error") for each in pytest_compat.warning_filters(config))
        self._shared = hazards.SharedState(own_files)
        self._seeded: set[int] = set()
        self._is_checked = False
        self._doubt = hazards.plugin_that_reads_the_worker_id(config)
        own = own_modules()
        if tools := own.keys() & {"_pytest", "pluggy", "xdist", "execnet"}:
            self._doubt = f"{min(tools)} is not an installed package"
        for name in own:  # plugins of the project's own, which each worker must import for itself
            del sys.modules[name]
        self._inherited = set(sys.modules)
        self._aliases = Aliases({})  # the first worker's

    def load(self, step: ImportLibrary | Aliases | TlsContext | PydanticModel) -> None:
        if self._doubt or (isinstance(step, ImportLibrary) and step.name in sys.modules):
            return
        self._is_checked = False
        if isinstance(step, ImportLibrary):
            self._import(step)
        elif isinstance(step, Aliases):
            self._aliases = step
        elif isinstance(step, PydanticModel):
            step.build()
        elif context := step.make():
            self.preloaded.tls_contexts.append((step, context))

    def _import(self, library: ImportLibrary) -> None:
        sys.path[:] = library.path
        if library.rewrites_asserts:
            pytest.register_assert_rewrite(library.name)
        try:
            with (
                self._environment(library),
                self._noting_seeds(),
                _as_under_pytest() as caught,
                self._shared.watch(library.name),
            ):
                importlib.import_module(library.name)
        except ImportError:  # an optional one, which fails in every worker alike
            return
        except BaseException as error:
            self._doubt = f"{library.name} can't be imported by itself ({type(error).__name__})"
            return
        if caught and self._warnings_are_errors:
            self._doubt = f"{library.name} warns as it is imported, and warnings are errors"

    def doubt(self) -> str | None:
        """Why forking isn't safe now, if so. If it is, this readies the process for it."""
        if not self._doubt and not self._is_checked:
            self._doubt = self._other_modules() or self._shared.find()
            self.preloaded.generators += (each for each in gc.get_objects() if self._needs_a_new_seed(each))
            gc.freeze()  # or each worker's collector would copy the shared pages
            self._is_checked = True
        return self._doubt

    def _other_modules(self) -> str | None:
        if own := own_modules():
            return f"a library imports the project's {min(own)}"
        replaced = dict(self._aliases.found.items() - Aliases.now().found.items()).keys()
        if names := replaced & (sys.modules.keys() - self._inherited):
            return f"the suite replaces the module {min(names)}"
        return None

    def _needs_a_new_seed(self, thing: Any) -> bool:
        kind = type(thing)  # isinstance would wake lazy proxies
        if issubclass(kind, random.Random):
            return id(thing) not in self._seeded
        if issubclass(kind, getattr(sys.modules.get("numpy.random"), "BitGenerator", ())):
            entropy = getattr(thing.seed_seq, "entropy", None)
            return isinstance(entropy, int) and entropy >= 2**64  # a seed that someone typed is shorter
        return False

    @contextmanager
    def _noting_seeds(self) -> Iterator[None]:
        def seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            (self._seeded.discard if a is None else self._seeded.add)(id(generator))
            usual(generator, a, version)

        usual = random.Random.seed
        random.Random.seed = seed  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            random.Random.seed = usual  # type: ignore[method-assign]

    @contextmanager
    def _environment(self, library: ImportLibrary) -> Iterator[None]:
        """The first worker's, less its id. Each worker later checks that it has the values that were read."""
        given = {name: value for name, value in library.environment.items() if name not in _PER_WORKER}
        replace_environment(given)
        read, usual = self.preloaded.variables_read, type(os.environ)

        class Watched(usual):  # type: ignore[valid-type, misc]
            def __getitem__(self, name: str) -> str:
                read.setdefault(name, given.get(name))
                return super().__getitem__(name)  # type: ignore[no-any-return]

        os.environ.__class__ = Watched
        try:
            yield
        finally:
            os.environ.__class__ = usual
            self.preloaded.variables_set |= dict(os.environ.items() - given.items())


def replace_environment(wanted: dict[str, str]) -> None:
    environment: MutableMapping[str, str] = os.environ
    for name in environment.keys() - wanted.keys():
        del environment[name]
    environment.update(wanted.items() - environment.items())


@contextmanager
def _as_under_pytest() -> Iterator[list[warnings.WarningMessage]]:
    """While pytest collects, `logging.basicConfig` does nothing, and changes to warning filters don't last."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield caught
    finally:
        with suppress(ValueError):
            root.removeHandler(handler)
