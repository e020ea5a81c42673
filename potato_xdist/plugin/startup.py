"""Notes which code looks up which environment variable. Every pytest run loads this, so it imports little.

Notes how pytest was started, before the suite's own code can change any of it, and begins to watch that code.

Tells redaction of the secrets that a run was configured with.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.plugin.compat import pytest_compat

_GO_BETWEENS = frozenset(each.__code__.co_filename for each in (os.getenv, type(os.environ).get))
_CALLERS = 5  # enough to get through a library such as python-decouple


class Lookups:
    def __init__(self) -> None:
        # A name, or None for a copy of them all, with the functions that asked, innermost first.
        self.pending: list[tuple[str | None, list[CodeType]]] = []
        self._seen: set[tuple[str | None, CodeType]] = set()
        self._usual: Any = type(os.environ)
        self._environment = os.environ

    def start(self) -> None:
        """Gives `os.environ` a subclass that notes each look-up."""
        usual, note = self._usual, self._note
        listed: dict[str, str] = {}

        class Watched(usual):  # type: ignore[valid-type, misc]
            def __getitem__(self, name: str) -> Any:
                if listed.get(name) is not name:  # or it is being copied, by the very name that the listing gave
                    note(name)
                return usual.__getitem__(self, name)

            def __iter__(self) -> Iterator[str]:
                note(None)
                for name in usual.__iter__(self):
                    listed[name] = name
                    yield name

        if usual is not dict:  # which a test that runs pytest may have put there
            self._environment.__class__ = Watched

    def stop(self) -> None:
        if type(self._environment) is not self._usual:
            self._environment.__class__ = self._usual

    def _note(self, name: str | None) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code.co_filename in _GO_BETWEENS:
            frame = frame.f_back
        if not frame or (name, frame.f_code) in self._seen:
            return
        self._seen.add((name, frame.f_code))
        callers: list[CodeType] = []
        while frame and len(callers) < _CALLERS:
            callers.append(frame.f_code)
            frame = frame.f_back
        self.pending.append((name, callers))


if TYPE_CHECKING:
    from potato_xdist.provenance.watcher import InputWatcher

ENVIRONMENT = pytest.StashKey[dict[str, str]]()
OPTIONS = pytest.StashKey[dict[str, Any]]()
_LOOKUPS: "pytest.StashKey[Lookups]" = pytest.StashKey()
_WATCHER: "pytest.StashKey[InputWatcher]" = pytest.StashKey()
# Where --junitxml, --log-file, --basetemp, pytest-html and pytest-reportlog keep their paths.
_OUTPUTS_OF_PYTEST = ("xmlpath", "log_file", "basetemp", "htmlpath", "report_log")


def note_environment(config: pytest.Config) -> None:
    """Keeps what was noted first. A plugin that a conftest.py loads misses the earliest hook."""
    if ENVIRONMENT not in config.stash:
        config.stash[ENVIRONMENT] = dict(os.environ)
        config.stash[_LOOKUPS] = lookups = Lookups()
        lookups.start()
        config.add_cleanup(lookups.stop)


def note_options(config: pytest.Config) -> None:
    note_environment(config)
    config.stash.setdefault(OPTIONS, dict(vars(config.option)))


def watcher(config: pytest.Config, settings: Settings) -> "InputWatcher":
    """This process's, which begins to watch files at the first call."""
    if _WATCHER not in config.stash:
        from potato_xdist.provenance.watcher import InputWatcher

        note_environment(config)
        config.stash[_WATCHER] = found = InputWatcher(
            config.rootpath, config.stash[_LOOKUPS].pending, our_files(config, settings)
        )
        found.start()
        config.add_cleanup(found.stop)
    return config.stash[_WATCHER]


def our_files(config: pytest.Config, settings: Settings) -> list[str]:
    """The files and folders that potato-xdist and pytest keep in the project."""
    ours = [settings.store, *settings.report, settings.gate.baseline, settings.durations, cache_dir(config)]
    given = vars(config.known_args_namespace)  # `config.option` is filled only after conftest.py has loaded
    ours += (given.get(name) for name in _OUTPUTS_OF_PYTEST)
    return [os.path.abspath(config.invocation_params.dir / each) for each in ours if each]


def cache_dir(config: pytest.Config) -> Path | None:
    """That of pytest's cache, which is known before `config.cache` is."""
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return None
    return Path(config.rootpath, os.path.expandvars(os.path.expanduser(config.getini("cache_dir"))))


def stop_watching(config: pytest.Config) -> None:
    """Once it is known that the run has no work for us."""
    if _LOOKUPS in config.stash:
        config.stash[_LOOKUPS].stop()


def note_secrets_of(config: pytest.Config, code: Iterable[Path]) -> None:
    from potato_xdist.secrets.known import note_secrets

    folders = {config.invocation_params.dir, *(path.parent for path in code)}
    note_secrets(config.rootpath, folders, [*ini_values(config).items(), *vars(config.option).items()])


def ini_values(config: pytest.Config) -> dict[str, object]:
    values = {}
    for name in pytest_compat.declared_ini_keys(config):
        with suppress(TypeError, ValueError, pytest.UsageError):  # its owner will say what is wrong
            values[name] = config.getini(name)
    return values
