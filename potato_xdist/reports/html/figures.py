"""Where the marks of the page's charts go, and their colours. Positions are percentages of a chart.

Where each figure leads: an address whose fields pick its cases. `script/filters.js` says what each field means.

What the page shows of the earlier runs of each case.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from potato_xdist.model.summary import (
    CauseSummary,
    Change,
    CheckSummary,
    KeySummary,
    Summary,
    VariantRow,
    WorstCase,
    is_red,
)
from potato_xdist.reports import tables
from potato_xdist.reports.html.cases import ListRow
from potato_xdist.scoring.history import CaseHistory, History, KeyHistory, PastRun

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


Links = list[dict[str, str]]  # for each row of a table's body, by the column's name; "" is the first column

_FIELD_OF_SLICE = {"tag": "tag", "function": "function", "variant": "variant", "class": "expected"}
_FILTER_OF_COUNT = {"regressed": "regressed", "improved": "improved", "new": "new", "unscored": "lost"}


def to(**fields: str | int | None) -> str:
    """An empty field picks every case, so the class that has no name is given one."""
    given = {name: each for name, each in fields.items() if each is not None}
    return "#" + urlencode({name: "(empty)" if each == "" else each for name, each in given.items()})


def scope(subject: str, summary: Summary) -> dict[str, str | None]:
    """The fields that pick the cases of a table's row."""
    known = summary["scopes"].get(subject)
    return {"key": known["key"], "tag": known["tag"], "variant": known["variant"]} if known else {"key": subject}


def to_slice(cause: CauseSummary, case: str | None = None) -> str:
    fields = {"key": cause["key"]}
    if where := cause["where"]:
        fields["variant"] = where["variant"]
        fields[_FIELD_OF_SLICE[where["kind"]]] = where["name"]
    return to(**fields, case=case)


def to_example(case: WorstCase, summary: Summary) -> str:
    """Within its slice, if it has one, so that the next case is of that slice too."""
    for cause in summary["causes"]:
        if case["id"] in cause["cases"] and case["key"] == cause["key"]:
            return to_slice(cause, case["id"])
    return to(key=case["key"], case=case["id"])


def to_check(check: CheckSummary) -> str:
    if check["key"] is None:
        return to(variant=check["variant"], show="failed")
    return to(key=check["key"], tag=check["tag"], variant=check["variant"])


def of_scores(summary: Summary) -> Links:
    rows = tables.score_rows(summary)
    return [{"": to_check(row.check) if row.check else to(key=row.key)} for row in rows]


def of_changes(changes: list[Change], summary: Summary) -> Links:
    """The cases that are gone are not on the page."""
    links = []
    for change in changes:
        counts: dict[str, object] = dict(change)
        fields = scope(change["key"], summary)
        row = {name: to(**fields, show=show) for name, show in _FILTER_OF_COUNT.items() if counts[name]}
        links.append({"": to(**fields), **row})
    return links


def of_names(field: str, names: list[str], key: str | None = None) -> Links:
    return [{"": to(key=key, **{field: name})} for name in names]


RECENT_RUNS = 10
_MAX_SCORES = 400_000  # so in a large run, only the first keys have each case's recent scores


def habits(key: KeyHistory) -> dict[str, list[CaseHistory]]:
    return {"newly fail": key.newly_fail, "always fail": key.always_fail, "flaky": key.flaky}


def add_to_cases(rows: list[ListRow], keys: Sequence[KeyHistory]) -> None:
    """The most important key comes first."""
    cases = [case for row in rows for case in row.cases]
    by_case: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        for habit, found in habits(key).items():
            for each in found:
                by_case[each.id][key.key] = habit
    with_scores = keys[: _MAX_SCORES // (RECENT_RUNS * max(1, len(cases)))]
    for case in cases:
        case.habits = by_case.get(case.id)
        recent = {key.key: key.scores.get(case.id, ())[-RECENT_RUNS:] for key in with_scores}
        case.recent = {key: scores for key, scores in recent.items() if any(each is not None for each in scores)}


def middle(history: History | None, key: str) -> float | None:
    """A score that is no better than this counts as a failure."""
    newest = history.runs[-1].keys.get(key) if history else None
    return sum(newest.range) / 2 if newest and newest.direction and newest.range else None
