"""Reads --potato-durations: seconds by test, from a run's record or from pytest-split's file."""

import json
from collections import defaultdict
from pathlib import Path

from potato_xdist.errors import InputError, UsageError
from potato_xdist.store.record import Record
from potato_xdist.util.text import escape_surrogates

_LONGEST = 1e9  # seconds


def read_timings(path: Path) -> dict[str, float]:
    try:
        timings = _of_record(Record.at(path))
    except InputError:
        timings = _of_pytest_split(path)
    if not any(timings.values()):
        raise UsageError(f"--potato-durations: {path} holds no timings. Give a record that potato-xdist wrote.")
    return timings


def _of_record(record: Record) -> dict[str, float]:
    timings: dict[str, float] = defaultdict(float)
    for result in record.results():
        for trial in result.each_trial:
            timings[trial.test] += trial.duration + sum(call.seconds or 0 for call in trial.calls if call.is_reused)
    return timings


def _of_pytest_split(path: Path) -> dict[str, float]:
    try:
        timings = {
            escape_surrogates(test): float(seconds) for test, seconds in dict(json.loads(path.read_bytes())).items()
        }
        if not all(0 <= seconds <= _LONGEST for seconds in timings.values()):
            raise ValueError("a time is negative or not finite")
    except (OSError, ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise UsageError(
            f"--potato-durations: can't read {path} ({error}). Give a run's record, or a JSON object of "
            "seconds by test id, as pytest-split's --store-durations writes."
        ) from None
    return timings
