"""The timings that a job balances by: the ones that it was given, or else its own last run's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.config.settings import Settings

_CACHE_KEY = "potato-xdist/timings"
_SLOW = 0.05  # seconds
_PLANNING = 0.002  # seconds for each test, which the slow ones must outweigh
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
    remembered = _remembered(config)
    return remembered if _is_worth_balancing(remembered) else {}


def _is_worth_balancing(timings: dict[str, float]) -> bool:
    """One pause for garbage collection among thousands of instant tests is not."""
    return sum(seconds for seconds in timings.values() if seconds >= _SLOW) > _PLANNING * len(timings)


def remember(config: pytest.Config, measured: dict[str, float], name: Callable[[str], str]) -> None:
    """Keeps the tests' seconds in pytest's cache. `name` turns a node id into a test's name in the shards."""
    earlier = _remembered(config)
    if hasattr(config, "cache") and (_is_worth_balancing(measured) or _is_worth_balancing(earlier)):
        fresh = {name(test): round(seconds, 4) for test, seconds in measured.items()}
        config.cache.set(_CACHE_KEY, earlier | fresh if len(earlier) < _MAX_REMEMBERED else fresh)


def _remembered(config: pytest.Config) -> dict[str, float]:
    stored: Any = config.cache.get(_CACHE_KEY, {}) if hasattr(config, "cache") else {}
    is_sound = isinstance(stored, dict) and all(type(seconds) is float and seconds >= 0 for seconds in stored.values())
    return stored if is_sound else {}
