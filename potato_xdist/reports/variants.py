"""The tables of variants and of classes, as rows of text."""

from collections.abc import Iterator

from potato_xdist.model.summary import ClassScores, ModelCalls, Predictions, VariantRow, Variants, VariantScore
from potato_xdist.reports.tables import Rows, interval
from potato_xdist.reports.view import dollars
from potato_xdist.util.text import number

_COSTS = {"usage.cost": "$", "usage.seconds": "seconds", "usage.tokens": "tokens", "usage.calls": "calls"}


def names(variants: Variants) -> list[str]:
    return [name.partition("=")[2] for name in variants["names"]]


def parameter(variants: Variants) -> str:
    return variants["names"][0].partition("=")[0]


def wide(variants: Variants) -> Rows:
    """A header, and for each key a row of means and one of differences. Each variant is a column."""
    rows, first = [[parameter(variants), *names(variants)]], names(variants)[0]
    for row in scored(variants):
        rows.append([row["key"], *(_bracketed(*_mean(score)) for score in row["scores"])])
        if any(changes := [_bracketed(*_change(score)) for score in row["scores"]]):
            rows.append([f"{row['key']} vs {first}", *changes])
    return rows


def narrow(variants: Variants) -> Iterator[Rows]:
    """For a terminal: a table for each key, and one for the costs. Each variant is a row."""
    for row in scored(variants):
        yield of_key(variants, row)
    if rows := costs(variants):
        yield rows


def scored(variants: Variants) -> list[VariantRow]:
    return [row for row in variants["rows"] if row["key"] not in _COSTS]


def of_key(variants: Variants, row: VariantRow) -> Rows:
    cells = [[name, *_mean(each), *_change(each)] for name, each in zip(names(variants), row["scores"], strict=True)]
    return [[f"{row['key']} by {parameter(variants)}", "value", "95% interval", "vs first", "95% interval"], *cells]


def costs(variants: Variants) -> Rows:
    """Each variant's usage, and what it cost in all. No rows, unless calls were watched."""
    unit = "a trial" if variants["is_repeated"] else "a case"
    columns = [[f"usage by {parameter(variants)}", *names(variants)]]
    for row in variants["rows"]:
        if row["key"] in _COSTS:
            columns.append([f"{_COSTS[row['key']]} {unit}", *(_mean(score)[0] for score in row["scores"])])
        if row["key"] == "usage.cost":
            columns.append(["$ in all", *(number(score["total"] if score else None) for score in row["scores"])])
    return [list(row) for row in zip(*columns, strict=True)] if len(columns) > 1 else []


def by_model(calls: ModelCalls) -> Rows:
    """What the calls to each model came to, whether they were made or reused, and the judge's share of that."""
    rows = [
        ["model", "calls", "tokens", "cost", *(["the judge's calls", "the judge's cost"] if calls["judge"] else [])]
    ]
    for model, own in calls["by_model"].items():
        rows.append([model, f"{own['calls']:,}", f"{own['tokens']:,}", dollars(own)])
        if judge := calls["judge_by_model"].get(model):
            rows[-1] += [f"{judge['calls']:,}", dollars(judge)]
        elif calls["judge"]:
            rows[-1] += ["0", "$0"]
    return rows


def _mean(score: VariantScore | None) -> tuple[str, str]:
    if not score:
        return "n/a", ""
    return number(score["mean"]), interval(score["interval"]) if score["interval"] else ""


def _change(score: VariantScore | None) -> tuple[str, str]:
    if not score or score["change"] is None:
        return "", ""
    return number(score["change"], "+"), interval(score["change_interval"], "+") if score["change_interval"] else ""


def _bracketed(value: str, bounds: str) -> str:
    return f"{value} ({bounds})" if bounds else value


def by_class(predictions: Predictions, limit: int, quotes: bool = True) -> Rows:
    """A header, the average, and then the commonest classes."""
    shown = _commonest(predictions, limit, quotes)
    rows = [[f"{predictions['key']} by class", "precision", "recall", "f1", "cases"]]
    for each in (predictions["average"], *shown):
        name = "(average)" if each is predictions["average"] else each["name"]
        rows.append([name, *map(number, (each["precision"], each["recall"], each["f1"])), _cases(each["expected"])])
    if left := len(predictions["classes"]) - len(shown):
        rows.append([f"({left} more)", "", "", "", ""])
    return rows


def confusion(predictions: Predictions, limit: int, quotes: bool = True) -> Rows:
    """A row for each expected class, and a column for each predicted one."""
    shown = [each["name"] for each in _commonest(predictions, limit, quotes)]
    places = [shown.index(each["name"]) if each["name"] in shown else len(shown) for each in predictions["classes"]]
    if len(shown) < len(places):
        shown.append("(other)")
    counts = [[0.0] * len(shown) for _ in shown]
    for expected, predicted, cases in predictions["confusion"]:
        counts[places[expected]][places[predicted]] += cases
    rows = [[name, *map(_cases, row)] for name, row in zip(shown, counts, strict=True) if any(row)]
    return [["expected ↓ predicted →", *shown], *rows]


def _commonest(predictions: Predictions, limit: int, quotes: bool) -> list[ClassScores]:
    """A class that no case expects is a model's own text, so it counts as a quote."""
    allowed = [each for each in predictions["classes"] if quotes or each["expected"]]
    return sorted(sorted(allowed, key=lambda each: -each["expected"])[:limit], key=lambda each: each["name"])


def _cases(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")
