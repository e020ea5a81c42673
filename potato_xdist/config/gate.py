"""The options that decide a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from typing import Any

from potato_xdist.config.thresholds import (
    Direction,
    Threshold,
    needs_a_baseline,
    parse_direction,
    parse_threshold,
    parse_unscored,
)
from potato_xdist.errors import UsageError

NO_BASELINE = "none"


@dataclass(frozen=True)
class Gate:
    """What decides a verdict. It travels in shards and records, so it holds values as they were typed."""

    threshold: list[str] = field(default_factory=list)
    no_regression: list[str] = field(default_factory=list)
    min_pass_rate: str | None = None
    unscored: str = "fail"
    baseline: str | None = None
    no_gate: bool = False
    accept: bool = False
    accept_new: bool = False

    @property
    def makes_a_baseline(self) -> bool:
        """Whether the run is to be written to the baseline file, and not compared with it."""
        return self.accept or self.accept_new

    @property
    def has_checks(self) -> bool:
        return bool(self.threshold or self.no_regression or self.min_pass_rate)

    @property
    def rules(self) -> list[Threshold | Direction]:
        """The checks that are on a key."""
        return [*map(parse_threshold, self.threshold), *map(parse_direction, self.no_regression)]

    @property
    def allowed_loss(self) -> Fraction | None:
        """The share of trials that may raise an error or lack a score."""
        return parse_unscored(self.unscored)

    def extended(self, given: Mapping[str, Any]) -> "Gate":
        """This gate with more checks added and its other settings replaced."""
        # Accepting is what one pytest command does. Whatever judges its run again must make the comparisons.
        changes: dict[str, Any] = {"accept": False, "accept_new": False}
        changes |= {each.name: given[each.name] for each in fields(self) if each.name in given}
        own = {"threshold": self.threshold, "no_regression": self.no_regression}
        if given.get("baseline") == NO_BASELINE:
            changes["baseline"] = None
            own = without_comparisons(own)
        for name in ("threshold", "no_regression"):
            changes[name] = list(dict.fromkeys([*own[name], *given.get(name, ())]))
        return replace(self, **changes)

    @property
    def needs_a_baseline(self) -> bool:
        return any(map(needs_a_baseline, self.rules))

    def validate(self) -> None:
        if self.needs_a_baseline and not self.baseline:
            raise UsageError(
                "no-regression and delta() compare with a baseline, and none is given. "
                "Add --potato-baseline=latest (--baseline for the command), or a run's id or path."
            )


def without_comparisons(given: Mapping[str, Any]) -> dict[str, Any]:
    """These options, less the checks that need a baseline."""
    thresholds = [text for text in given.get("threshold", ()) if not needs_a_baseline(parse_threshold(text))]
    return {**given, "threshold": thresholds, "no_regression": []}


def is_path(reference: str) -> bool:
    """Whether a baseline is named by its path, and not by an id or as `latest`."""
    return any(char in reference for char in "./\\")
