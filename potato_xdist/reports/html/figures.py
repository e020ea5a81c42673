"""Where the marks of the page's charts go, and their colours. Positions are percentages of a chart."""

from typing import NamedTuple

from potato_xdist.model.history import KeyHistory, PastRun
from potato_xdist.model.summary import KeySummary, Summary, VariantRow, is_red

_SLIGHT = 0.02  # of a mean


class Point(NamedTuple):
    x: float
    y: float
    value: float
    label: str
    is_red: bool
    is_drop: bool  # the key got worse at this run, and stayed so


class Whisker(NamedTuple):
    low: float
    mean: float
    high: float


def trend(runs: list[PastRun], key: KeyHistory) -> list[Point]:
    means = {place: mean for place, mean in enumerate(key.means) if mean is not None}
    values, drops = list(means.values()), {step.run for step in key.drops}
    return [
        Point(
            x=round(3 + 94 * index / max(1, len(means) - 1), 2),
            y=round(88 - 76 * _share(mean, values), 2),
            value=mean,
            label=runs[place].id or "this run",
            is_red=is_red(runs[place].verdict),
            is_drop=place in drops,
        )
        for index, (place, mean) in enumerate(means.items())
    ]


def whiskers(row: VariantRow) -> list[Whisker | None]:
    """Each variant's mean and interval, on one scale."""
    marks = [
        sorted([each["mean"], *(each["interval"] or [each["mean"]] * 2)]) if each else [] for each in row["scores"]
    ]
    values = [value for each in marks for value in each]
    return [Whisker(*(round(4 + 92 * _share(value, values), 2) for value in each)) if each else None for each in marks]


def tone(change: float, direction: str | None) -> str:
    if not change or not direction:
        return ""
    return "better" if (change > 0) == (direction == "higher") else "worse"


def stands_out(key: KeySummary, tag: str, summary: Summary) -> bool:
    """Whether a tag's change deserves a colour: it holds the loss, or its earlier mean is outside today's interval."""
    places = (cause["where"] for cause in summary["causes"] if cause["key"] == key["key"])
    if any(where and (where["kind"], where["name"]) == ("tag", tag) for where in places):
        return True
    own = key["tags"][tag]
    bounds, before = own["interval"], own["mean"] - (own["change"] or 0)
    # Scores that hardly vary have a hair of an interval, and a change from 0.9 to 0.8999 is outside it.
    is_sizable = abs(own["mean"] - before) >= _SLIGHT * max(abs(own["mean"]), abs(before))
    return bounds is not None and not bounds[0] <= before <= bounds[1] and is_sizable


def _share(value: float, values: list[float]) -> float:
    """Place a value on a scale that includes 0, so that 0.92 and 0.93 look as close as they are."""
    low, high = min(0, *values), max(0, *values)
    return (value - low) / (high - low) if high > low else 0.5
