"""The tables of scores, checks and changes, as rows of text. The first row is the header.

The tables of variants and of classes, as rows of text.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.summary import (
    Change,
    CheckSummary,
    ClassScores,
    Comparison,
    KeySummary,
    ModelCalls,
    Predictions,
    Summary,
    VariantRow,
    Variants,
    VariantScore,
)
from potato_xdist.reports.view import dollars
from potato_xdist.util.text import apart, counted, number, probability

Rows = list[list[str]]

_VARIANTS_ACROSS = 4


def interval(bounds: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(apart(bounds[0], bounds[1], sign)) if bounds else "n/a"


def result(check: CheckSummary) -> str:
    """A check whose figure is fine, but can't be relied on, still fails the run."""
    is_unjudged = check["is_met"] or not check["is_judged"]
    return "not judged" if is_unjudged and check["status"] == "FAILED" else check["status"]


def scored(check: CheckSummary) -> str:
    """Return how many cases a check rests on. An older record doesn't say."""
    own = check["scored"]
    return f"{own['count']:,} of {counted(own['of'], own['unit'])}" if own else ""


class ScoreRow(NamedTuple):
    key: str | None
    check: CheckSummary | None
    cells: list[str]


def scores(summary: Summary, only_checks: bool = False) -> Rows:
    header = ["key", "value", "95% interval", "scored", "threshold", "result"]
    rows = [header, *(row.cells for row in score_rows(summary, only_checks))]
    return rows if summary["checks"] else [row[:4] for row in rows]


def score_rows(summary: Summary, only_checks: bool = False) -> list[ScoreRow]:
    """A row for each key's mean, with its threshold, and one for each other check."""
    rows, left = [], list(summary["checks"])
    gated = {check["key"] for check in left}
    for key in summary["keys"]:
        name = key["key"]
        own = next((check for check in left if check["is_mean"] and check["key"] == name), None)
        estimate = [interval(key["interval"]), (scored(own) if own else "") or _scored_of_key(key)]
        if own:
            left.remove(own)
            mean = own["shown"] if own["is_judged"] else number(key["mean"])
            rows.append(ScoreRow(name, own, [name, mean, *estimate, own["requirement"], result(own)]))
        elif name in gated or not only_checks:
            rows.append(ScoreRow(name, None, [name, number(key["mean"]), *estimate, "", ""]))
    for check in left:
        is_a_mean_with_zeros = check["has_zeros"] and check["name"] == check["key"]
        name = f"{check['name']} (missing as 0)" if is_a_mean_with_zeros else check["name"]
        cells = [name, check["shown"], "", scored(check), check["requirement"], result(check)]
        rows.append(ScoreRow(check["key"], check, cells))
    return rows


def _scored_of_key(key: KeySummary) -> str:
    if key["unscored_trials"]:
        return f"{key['trials']:,} of {counted(key['trials'] + key['unscored_trials'], 'trial')}"
    return f"{key['scored']:,} of {counted(key['expected'], 'case')}"


def checks_by_variant(summary: Summary) -> Rows:
    """A row for each rule, and a column for each variant. No rows if there are no variants, or too many to fit."""
    variants = list(dict.fromkeys(check["variant"] for check in summary["checks"]))
    if not any(variants) or len(variants) > _VARIANTS_ACROSS:
        return []
    cells: dict[tuple[str, str], dict[str | None, str]] = {}
    for check in summary["checks"]:
        row = cells.setdefault((check["rule"], check["requirement"]), {})
        count = f"({cases['count']:,}/{cases['of']:,}) " if (cases := check["scored"]) else ""
        row[check["variant"]] = f"{check['shown']} {count}{result(check)}"
    rows = [[*rule, *(own.get(variant, "") for variant in variants)] for rule, own in cells.items()]
    return [["check", "threshold", *(variant or "all" for variant in variants)], *rows]


def unasked_keys(summary: Summary) -> set[str]:
    """Return the keys that we added, and that no check is on. The line on model calls has their totals."""
    return set(USAGE_KEYS) - {check["key"] for check in summary["checks"]}


def changes(comparison: Comparison) -> Rows:
    """Its counts are of cases."""
    header = ["key", "baseline", "change", "95% interval", "p", "regressed", "improved", "new", "gone", "unscored"]
    return [header, *map(_change_row, comparison["keys"])]


def _change_row(change: Change) -> list[str]:
    down, up = change["regressed"], change["improved"]
    varied = change["varied_worse"], change["varied_better"]
    p_value, counts = probability(change["p_value"]), [f"{down:,}", f"{up:,}"]
    if not change["direction"]:
        p_value, counts = "n/a", [f"{down:,} down", f"{up:,} up"]
    test = [p_value, *(f"{own} (+{more:,} varied)" if more else own for own, more in zip(counts, varied, strict=True))]
    has_moved = down or up or any(varied)
    bounds = interval(change["interval"], "+") if has_moved or not change["paired"] else "no case changed"
    others = [f"{count:,}" for count in (change["new"], change["gone"], change["unscored"])]
    return [change["key"], number(change["before"]), number(change["change"], "+"), bounds, *test, *others]


_COSTS = {"usage.cost": "$", "usage.seconds": "seconds", "usage.tokens": "tokens", "usage.calls": "calls"}


def names(variants: Variants) -> list[str]:
    return [name.partition("=")[2] for name in variants["names"]]


def parameter(variants: Variants) -> str:
    return variants["names"][0].partition("=")[0]


def wide(variants: Variants) -> Rows:
    """A header, and for each key a row of means and one of differences. Each variant is a column."""
    rows, first = [[parameter(variants), *names(variants)]], names(variants)[0]
    for row in scored_rows(variants):
        rows.append([row["key"], *(_bracketed(*_mean(score)) for score in row["scores"])])
        if any(changes := [_bracketed(*_change(score)) for score in row["scores"]]):
            rows.append([f"{row['key']} vs {first}", *changes])
    return rows


def narrow(variants: Variants) -> Iterator[Rows]:
    """For a terminal: a table for each key, and one for the costs. Each variant is a row."""
    for row in scored_rows(variants):
        yield of_key(variants, row)
    if rows := costs(variants):
        yield rows


def scored_rows(variants: Variants) -> list[VariantRow]:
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
