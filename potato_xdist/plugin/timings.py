"""The timings that a job balances by: the ones that it was given, or else its own last run's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.settings import Settings

_CACHE_KEY = "potato-xdist/timings"
_WORTH_BALANCING = 0.05  # seconds; among faster tests, the order makes no difference
_MAX_REMEMBERED = 100_000
# With any of these, someone has chosen the order already.
_ORDERING_OPTIONS = ("failedfirst", "newfirst", "stepwise", "randomly_reorganize", "random_order_enabled")


def load(config: pytest.Config, settings: Settings) -> dict[str, float]:
    if settings.durations:
        from potato_xdist.store.timings import read_timings

        return read_timings(Path(settings.durations))
    # A part can't use its cache, since every job must divide the tests alike.
    if settings.shard or any(config.getoption(name, None) for name in _ORDERING_OPTIONS):
        return {}
    return _remembered(config)


def remember(config: pytest.Config, measured: dict[str, float], name: Callable[[str], str]) -> None:
    if hasattr(config, "cache") and max(measured.values(), default=0) >= _WORTH_BALANCING:
        earlier = _remembered(config)
        fresh = {name(test): round(seconds, 4) for test, seconds in measured.items()}
        config.cache.set(_CACHE_KEY, earlier | fresh if len(earlier) < _MAX_REMEMBERED else fresh)


def _remembered(config: pytest.Config) -> dict[str, float]:
    stored: Any = config.cache.get(_CACHE_KEY, {}) if hasattr(config, "cache") else {}
    is_sound = isinstance(stored, dict) and all(type(seconds) is float and seconds >= 0 for seconds in stored.values())
    return stored if is_sound else {}
