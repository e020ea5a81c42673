"""How what a test tells another tool becomes part of its case. Nothing here fails the test."""

from collections.abc import Callable
from contextlib import suppress

from potato_xdist.api.attempt import Attempt
from potato_xdist.api.case import handle_of, stored_key
from potato_xdist.config.thresholds import PASSED
from potato_xdist.model.codec import as_score
from potato_xdist.model.ranges import Range
from potato_xdist.shards.journal import Ambiguous

Listener = Callable[[Callable[["Intake"], None]], None]


class LibraryChanged(Exception):
    """Says what an adapter expected of its library, and didn't find."""


class Intake:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._case = handle_of(attempt)

    def score(
        self,
        key: object,
        value: object,
        comment: object = None,
        bounds: Range | None = None,
        lower_is_better: bool | None = None,
    ) -> None:
        """Only a bool or a finite number is a score. A key with a score and any second value has neither."""
        attempt, log = self._attempt, self._attempt.log
        with suppress(TypeError, ValueError, RuntimeError), attempt.lock:  # then the case has no such score
            name, is_a_score = stored_key(str(key)), _is_a_score(value)
            is_second = name in attempt.taken_keys
            if name in log.ambiguous_keys or (name in log.feedback and not is_second):  # the fixture's own score stands
                return
            has_two = is_second and (is_a_score or name in log.feedback)
            # Without a trace of it, the test's outcome would stand in for its own `passed` on the day that it is None.
            if has_two or (name == PASSED and not is_a_score):
                attempt.use(log)
                attempt.journal.add(log, Ambiguous(log.number, name))
            elif is_a_score:
                is_within = bounds is not None and bounds[0] <= as_score(name, value) <= bounds[1]
                self._case.log_feedback(
                    name,
                    value,
                    comment=comment,
                    replace=True,
                    lower_is_better=lower_is_better,
                    range=bounds if is_within else None,
                )
            attempt.taken_keys.add(name)

    def error(self) -> None:
        """The tool's judge had an error. If the tool fails the test for that, it is no result."""
        self._attempt.has_taken_error = True

    def value(self, name: str, value: object) -> None:
        """The inputs, the outputs or the reference outputs. A dict adds to the dict before it."""
        earlier = self._attempt.taken_values.get(name)
        if isinstance(earlier, dict) and isinstance(value, dict):
            value = earlier | value
        if value is not None:
            self._attempt.taken_values[name] = value
            with suppress(RuntimeError):  # the case has ended
                getattr(self._case, f"log_{name}")(value)


def _is_a_score(value: object) -> bool:
    try:
        as_score("", value)
    except (TypeError, ValueError):
        return False
    return True
