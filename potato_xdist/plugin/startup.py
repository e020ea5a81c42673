"""This module notes how pytest was started, and decides when a process begins to watch the project's code.

To watch is to patch: `os.environ` gets another class, and Python gets an audit hook. So it begins only once the run is
known to be ours:

- With one of our options, it begins before conftest.py loads.
- Without one, it begins after collection has found an eval case. Nobody saw which variables the imports looked up, so
  the job compares all of them (see `has_missed_lookups`).
- With neither, it never begins.

Every pytest run loads this module, so it imports little.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist import plain_imports
from potato_xdist.config.settings import Settings
from potato_xdist.plugin.compat import pytest_compat

if TYPE_CHECKING:
    from potato_xdist.provenance.watcher import InputWatcher

# These hold the variables and pytest's options as they were before the suite's own code could change them.
ENVIRONMENT = pytest.StashKey[dict[str, str]]()
OPTIONS = pytest.StashKey[dict[str, Any]]()
_HAS_MISSED_LOOKUPS = pytest.StashKey[bool]()
_LOOKUP_LOG: "pytest.StashKey[_LookupLog]" = pytest.StashKey()
_WATCHER: "pytest.StashKey[InputWatcher]" = pytest.StashKey()

# --junitxml, --log-file, --basetemp, pytest-html and pytest-reportlog keep their paths under these names.
_OUTPUTS_OF_PYTEST = ("xmlpath", "log_file", "basetemp", "htmlpath", "report_log")
# `os.getenv` and `os.environ.get` only pass a look-up on, so the code in their files is never the one that asked.
_FILES_OF_GETTERS = frozenset(getter.__code__.co_filename for getter in (os.getenv, type(os.environ).get))
_MOST_CALLERS = 5  # enough to get through a library such as python-decouple


class _LookupLog:
    """A `_LookupLog` notes which code looks up which environment variable."""

    def __init__(self) -> None:
        # Each entry has a variable's name, or None for a copy of them all, and the functions that asked, innermost
        # first. The `InputWatcher` empties the list.
        self.pending: list[tuple[str | None, list[CodeType]]] = []
        self._seen: set[tuple[str | None, CodeType]] = set()
        self._usual_class: Any = type(os.environ)
        self._environment = os.environ

    def start(self) -> None:
        """Give `os.environ` a subclass that notes each look-up."""
        usual_class = self._usual_class
        note = self._note
        listed: dict[str, str] = {}

        class NotingEnviron(usual_class):  # type: ignore[valid-type, misc]
            def __getitem__(self, name: str) -> Any:
                # `dict(os.environ)` asks for each variable with the very string object that `__iter__` gave it.
                # That is one copy, and not a look-up of every name.
                # A name that is no text can't be set. `os.get_exec_path` tries b"PATH", and expects a TypeError.
                if isinstance(name, str) and listed.get(name) is not name:
                    note(name)
                return usual_class.__getitem__(self, name)

            def __iter__(self) -> Iterator[str]:
                note(None)
                for name in usual_class.__iter__(self):
                    listed[name] = name
                    yield name

        if usual_class is not dict:  # A test that runs pytest may have put a plain dict there.
            self._environment.__class__ = NotingEnviron

    def stop(self) -> None:
        if type(self._environment) is not self._usual_class:
            self._environment.__class__ = self._usual_class

    def _note(self, name: str | None) -> None:
        frame: FrameType | None = sys._getframe(2)  # the caller of `NotingEnviron`'s method
        while frame and frame.f_code.co_filename in _FILES_OF_GETTERS:
            frame = frame.f_back
        if not frame or (name, frame.f_code) in self._seen:
            return
        self._seen.add((name, frame.f_code))
        callers: list[CodeType] = []
        while frame and len(callers) < _MOST_CALLERS:
            callers.append(frame.f_code)
            frame = frame.f_back
        self.pending.append((name, callers))


def note_start(config: pytest.Config, settings: Settings | None) -> None:
    """Note the environment, and begin to watch look-ups if any of our options is given.

    Several hooks call this. A plugin that a conftest.py loads misses the earliest ones, and a conftest.py may set an
    option. `settings` is what `options.peek` gives.
    """
    has_options = settings is not None and settings != Settings.of({})
    if ENVIRONMENT not in config.stash:
        config.stash[ENVIRONMENT] = dict(os.environ)
        config.stash[_HAS_MISSED_LOOKUPS] = not has_options
    if has_options:
        _watch_lookups(config)
    elif _LOOKUP_LOG not in config.stash:
        plain_imports.end()


def note_options(config: pytest.Config) -> None:
    """Note the values of pytest's options, unless that has been done."""
    config.stash.setdefault(OPTIONS, dict(vars(config.option)))


def has_missed_lookups(config: pytest.Config) -> bool:
    """Tell whether the project's code could look up variables in this process before anybody watched."""
    return config.stash[_HAS_MISSED_LOOKUPS]


def _watch_lookups(config: pytest.Config) -> _LookupLog:
    plain_imports.begin_if_ended()
    if _LOOKUP_LOG not in config.stash:
        log = _LookupLog()
        config.stash[_LOOKUP_LOG] = log
        log.start()
        config.add_cleanup(log.stop)
    return config.stash[_LOOKUP_LOG]


def watcher(config: pytest.Config, settings: Settings) -> "InputWatcher":
    """Return this process's watcher of files and variables. The first call starts it."""
    if _WATCHER not in config.stash:
        lookups = _watch_lookups(config).pending
        from potato_xdist.provenance.watcher import InputWatcher

        new_watcher = InputWatcher(config.rootpath, lookups, our_files(config, settings))
        config.stash[_WATCHER] = new_watcher
        new_watcher.start()
        config.add_cleanup(new_watcher.stop)
    return config.stash[_WATCHER]


def stop_watching(config: pytest.Config) -> None:
    """Give `os.environ` its class back, once it is known that the run has no work for us."""
    if _LOOKUP_LOG in config.stash:
        config.stash[_LOOKUP_LOG].stop()


def our_files(config: pytest.Config, settings: Settings) -> list[str]:
    """Return the files and folders that potato-xdist and pytest keep in the project."""
    paths = [settings.store, *settings.report, settings.gate.baseline, settings.durations, cache_dir(config)]
    given = vars(config.known_args_namespace)  # `config.option` is filled only after conftest.py has loaded.
    paths += (given.get(name) for name in _OUTPUTS_OF_PYTEST)
    return [os.path.abspath(config.invocation_params.dir / path) for path in paths if path]


def cache_dir(config: pytest.Config) -> Path | None:
    """Return the folder of pytest's cache, or None if that is off. This works before `config.cache` exists."""
    if not config.pluginmanager.has_plugin("cacheprovider"):
        return None
    return Path(config.rootpath, os.path.expandvars(os.path.expanduser(config.getini("cache_dir"))))


def note_secrets_of(config: pytest.Config, code: Iterable[Path]) -> None:
    """Tell redaction of the secrets in the options, the ini file and the .env files. `code` has files beside those."""
    from potato_xdist.secrets.known import note_secrets

    folders = {config.invocation_params.dir, *(path.parent for path in code)}
    note_secrets(config.rootpath, folders, [*ini_values(config).items(), *vars(config.option).items()])


def ini_values(config: pytest.Config) -> dict[str, object]:
    """Return the value of every plugin's ini keys, less those that can't be read."""
    values = {}
    for name in pytest_compat.declared_ini_keys(config):
        with suppress(TypeError, ValueError, pytest.UsageError):  # The key's own plugin will say what is wrong.
            values[name] = config.getini(name)
    return values
