"""How what a test tells another tool becomes part of its case. Nothing here fails the test."""

from collections.abc import Callable
from contextlib import suppress

from potato_xdist.api.attempt import Attempt
from potato_xdist.api.case import handle_of, log_taken_scores
from potato_xdist.model.codec import as_score
from potato_xdist.model.ranges import Range, score_and_range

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
        """Only a bool or a finite number is a score. Several under one key count as their mean, if all are."""
        attempt, name = self._attempt, str(key)
        with suppress(TypeError, ValueError, RuntimeError), attempt.lock:  # then the case has no such score
            if name in attempt.log.feedback and name not in attempt.taken_scores:  # the fixture's own score stands
                return
            try:
                number = as_score(name, value)
            except (TypeError, ValueError):
                if attempt.is_open:
                    attempt.log.feedback.pop(name, None)
                    attempt.taken_scores[name] = []  # which no later score adds to
                return
            if attempt.taken_scores.get(name) == []:
                return
            is_within = bounds is not None and bounds[0] <= number <= bounds[1]
            _, bounds = score_and_range(name, value, bounds if is_within else None)
            earlier = attempt.taken_scores.get(name, [])
            if earlier and attempt.log.feedback[name].range != bounds:
                bounds = None
            scores = [*earlier, number]
            log_taken_scores(self._case, name, scores, comment, bounds, lower_is_better)
            attempt.taken_scores[name] = scores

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
