"""Where the marks of the page's charts go, and their colours. Positions are percentages of a chart."""

from collections.abc import Iterator
from typing import NamedTuple

from potato_xdist.model.history import PastRun
from potato_xdist.model.summary import VariantRow, is_red


class Point(NamedTuple):
    x: float
    y: float
    value: float
    label: str
    is_red: bool


class Whisker(NamedTuple):
    low: float
    mean: float
    high: float


def trend(runs: list[PastRun], key: str) -> Iterator[Point]:
    scored = [(run, run.keys[key].mean) for run in runs if key in run.keys]
    values = [value for _, value in scored]
    for index, (run, value) in enumerate(scored):
        yield Point(
            x=round(3 + 94 * index / max(1, len(scored) - 1), 2),
            y=round(88 - 76 * _share(value, values), 2),
            value=value,
            label=run.id or "this run",
            is_red=is_red(run.verdict),
        )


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


def _share(value: float, values: list[float]) -> float:
    low, high = min(values), max(values)
    return (value - low) / (high - low) if high > low else 0.5
