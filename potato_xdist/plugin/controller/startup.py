"""Notes how pytest was started, before the suite's own code can change any of it."""

import os
import time
from typing import Any

import pytest

TIME = pytest.StashKey[float]()
ENVIRONMENT = pytest.StashKey[dict[str, str]]()
OPTIONS = pytest.StashKey[dict[str, Any]]()


def note_environment(config: pytest.Config) -> None:
    """Keeps what was noted first. A plugin that a conftest.py loads misses the earliest hook."""
    config.stash.setdefault(TIME, time.time())
    config.stash.setdefault(ENVIRONMENT, dict(os.environ))


def note_options(config: pytest.Config) -> None:
    note_environment(config)
    config.stash.setdefault(OPTIONS, dict(vars(config.option)))
