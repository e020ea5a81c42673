"""Notes how pytest was started, before the suite's own code can change any of it, and begins to watch that code."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.plugin.invocation.lookups import Lookups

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
