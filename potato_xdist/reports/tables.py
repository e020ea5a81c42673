"""This module makes the tables that the reports share, as rows of text. The first row of each is its header."""

from collections.abc import Sequence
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
from potato_xdist.reports.view import dollars, gated_keys
from potato_xdist.util.text import apart, counted, number, probability

Rows = list[list[str]]

_MOST_VARIANTS_ACROSS = 4
_USAGE_UNITS = {"usage.cost": "$", "usage.seconds": "seconds", "usage.tokens": "tokens", "usage.calls": "calls"}


class CheckRow(NamedTuple):
    """A `CheckRow` is a row of a table of checks, with the data that a report needs to colour it or link it."""

    cells: list[str]
    key: str | None = None
    checks: Sequence[CheckSummary] = ()  # those that the row shows


class ConfusionRow(NamedTuple):
    """A `ConfusionRow` counts the cases that expect one class."""

    expected: str
    counts: list[float]  # for each predicted class


def interval(bounds: Sequence[float] | None, sign: str = "") -> str:
    """Write an interval, as in "0.7 to 0.9". A `sign` of "+" marks positive numbers too."""
    return " to ".join(apart(bounds[0], bounds[1], sign)) if bounds else "n/a"


def result(check: CheckSummary) -> str:
    """Return the word in a check's column of results.

    A check that fails the run only because its figure can't be relied on is "not judged".
    """
    is_unjudged = check["is_met"] or not check["is_judged"]
    return "not judged" if is_unjudged and check["status"] == "FAILED" else check["status"]


def scored(check: CheckSummary) -> str:
    """Return how many cases a check rests on. An older record doesn't say."""
    cases = check["scored"]
    return f"{cases['count']:,} of {counted(cases['of'], cases['unit'])}" if cases else ""


# Scores and checks


def scores(summary: Summary) -> Rows:
    """Return the text of `score_rows`."""
    return [row.cells for row in score_rows(summary)]


def score_rows(summary: Summary, only_gated: bool = False) -> list[CheckRow]:
    """Return a header, a row for each key's mean with its threshold, and a row for each other check.

    With the rules `correct=0.8` and `p95(latency)<=2`, the rows are `correct` with its threshold, `latency` with none,
    and `p95(latency)`. `only_gated` leaves out the keys that no check is on.
    """
    rows = [CheckRow(["key", "value", "95% interval", "scored", "threshold", "result"])]
    gated = gated_keys(summary)
    other_checks = list(summary["checks"])
    for key in summary["keys"]:
        on_the_mean = next((check for check in other_checks if check["is_mean"] and check["key"] == key["key"]), None)
        if on_the_mean:
            other_checks.remove(on_the_mean)
        if key["key"] in gated or not only_gated:
            rows.append(_row_of_mean(key, on_the_mean))
    rows += map(_row_of_check, other_checks)
    if not summary["checks"]:  # The columns for the threshold and the result would be empty.
        return [row._replace(cells=row.cells[:-2]) for row in rows]
    return rows


def _row_of_mean(key: KeySummary, check: CheckSummary | None) -> CheckRow:
    name = key["key"]
    bounds = interval(key["interval"])
    if not check:
        return CheckRow([name, number(key["mean"]), bounds, _scored_of_key(key), "", ""], name)
    mean = check["shown"] if check["is_judged"] else number(key["mean"])
    count = scored(check) or _scored_of_key(key)
    return CheckRow([name, mean, bounds, count, check["requirement"], result(check)], name, [check])


def _row_of_check(check: CheckSummary) -> CheckRow:
    is_a_mean_with_zeros = check["has_zeros"] and check["name"] == check["key"]
    name = f"{check['name']} (missing as 0)" if is_a_mean_with_zeros else check["name"]
    cells = [name, check["shown"], "", scored(check), check["requirement"], result(check)]
    return CheckRow(cells, check["key"], [check])


def _scored_of_key(key: KeySummary) -> str:
    if key["unscored_trials"]:
        return f"{key['trials']:,} of {counted(key['trials'] + key['unscored_trials'], 'trial')}"
    return f"{key['scored']:,} of {counted(key['expected'], 'case')}"


def checks_by_variant(summary: Summary) -> list[CheckRow]:
    """Return a row for each rule, with a column for each variant. With no variants, or too many, there are no rows."""
    variants = list(dict.fromkeys(check["variant"] for check in summary["checks"]))
    if not any(variants) or len(variants) > _MOST_VARIANTS_ACROSS:
        return []
    by_rule: dict[tuple[str, str], dict[str | None, CheckSummary]] = {}
    for check in summary["checks"]:
        by_rule.setdefault((check["rule"], check["requirement"]), {})[check["variant"]] = check
    rows = [CheckRow(["check", "threshold", *(variant or "all" for variant in variants)])]
    for (rule, requirement), checks in by_rule.items():
        cells = [_check_in_a_cell(checks[variant]) if variant in checks else "" for variant in variants]
        rows.append(CheckRow([rule, requirement, *cells], checks=list(checks.values())))
    return rows


def _check_in_a_cell(check: CheckSummary) -> str:
    cases = check["scored"]
    count = f"({cases['count']:,}/{cases['of']:,}) " if cases else ""
    return f"{check['shown']} {count}{result(check)}"


def unasked_keys(summary: Summary) -> set[str]:
    """Return the usage keys that no check is on. The line on model calls has their totals."""
    return set(USAGE_KEYS) - gated_keys(summary)


# Changes from the baseline


def changes(comparison: Comparison) -> Rows:
    """Return the table of how each key changed from the baseline. Its counts are of cases."""
    header = ["key", "baseline", "change", "95% interval", "p", "regressed", "improved", "new", "gone", "unscored"]
    return [header, *map(_change_row, comparison["keys"])]


def _change_row(change: Change) -> list[str]:
    regressed = f"{change['regressed']:,}"
    improved = f"{change['improved']:,}"
    p_value = probability(change["p_value"])
    if not change["direction"]:  # Nobody knows which way is worse.
        regressed += " down"
        improved += " up"
        p_value = "n/a"
    has_moved = change["regressed"] or change["improved"] or change["varied_worse"] or change["varied_better"]
    return [
        change["key"],
        number(change["before"]),
        number(change["change"], "+"),
        interval(change["interval"], "+") if has_moved or not change["paired"] else "no case changed",
        p_value,
        _with_varied(regressed, change["varied_worse"]),
        _with_varied(improved, change["varied_better"]),
        f"{change['new']:,}",
        f"{change['gone']:,}",
        f"{change['unscored']:,}",
    ]


def _with_varied(count: str, varied: int) -> str:
    return f"{count} (+{varied:,} varied)" if varied else count


# Variants and models


def variants_across(variants: Variants) -> Rows:
    """Return a table with a column for each variant. Each key has a row of means, and one of differences."""
    values = _values(variants)
    rows = [[_parameter(variants), *values]]
    for row in variant_score_rows(variants):
        rows.append([row["key"], *(_bracketed(*_mean(score)) for score in row["scores"])])
        differences = [_bracketed(*_difference(score)) for score in row["scores"]]
        if any(differences):
            rows.append([f"{row['key']} vs {values[0]}", *differences])
    return rows


def variant_score_rows(variants: Variants) -> list[VariantRow]:
    """Return the variants' figures for each key, apart from usage."""
    return [row for row in variants["rows"] if row["key"] not in _USAGE_UNITS]


def key_by_variant(variants: Variants, row: VariantRow) -> Rows:
    """Return the table of one key, with a row for each variant."""
    rows = [[f"{row['key']} by {_parameter(variants)}", "value", "95% interval", "vs first", "95% interval"]]
    for value, score in zip(_values(variants), row["scores"], strict=True):
        rows.append([value, *_mean(score), *_difference(score)])
    return rows


def usage_by_variant(variants: Variants) -> Rows:
    """Return each variant's usage, and what it cost in all. Unless calls were watched, there are no rows."""
    unit = "a trial" if variants["is_repeated"] else "a case"
    columns = [[f"usage by {_parameter(variants)}", *_values(variants)]]
    for row in variants["rows"]:
        if row["key"] in _USAGE_UNITS:
            columns.append([f"{_USAGE_UNITS[row['key']]} {unit}", *(_mean(score)[0] for score in row["scores"])])
        if row["key"] == "usage.cost":
            columns.append(["$ in all", *(number(score["total"] if score else None) for score in row["scores"])])
    return [list(row) for row in zip(*columns, strict=True)] if len(columns) > 1 else []


def by_model(calls: ModelCalls) -> Rows:
    """Return the totals of the calls to each model, whether made or reused, and the judge's share of them."""
    header = ["model", "calls", "tokens", "cost"]
    if calls["judge"]:
        header += ["the judge's calls", "the judge's cost"]
    rows = [header]
    for model, totals in calls["by_model"].items():
        row = [model, f"{totals['calls']:,}", f"{totals['tokens']:,}", dollars(totals)]
        if judge := calls["judge_by_model"].get(model):
            row += [f"{judge['calls']:,}", dollars(judge)]
        elif calls["judge"]:
            row += ["0", "$0"]
        rows.append(row)
    return rows


def _parameter(variants: Variants) -> str:
    """Return "model" for the variants model=small and model=large."""
    return variants["names"][0].partition("=")[0]


def _values(variants: Variants) -> list[str]:
    """Return "small" and "large" for the variants model=small and model=large."""
    return [name.partition("=")[2] for name in variants["names"]]


def _mean(score: VariantScore | None) -> tuple[str, str]:
    """Return a variant's mean and its interval."""
    if not score:
        return "n/a", ""
    return number(score["mean"]), interval(score["interval"]) if score["interval"] else ""


def _difference(score: VariantScore | None) -> tuple[str, str]:
    """Return a variant's difference from the first variant, and its interval."""
    if not score or score["change"] is None:
        return "", ""
    return number(score["change"], "+"), interval(score["change_interval"], "+") if score["change_interval"] else ""


def _bracketed(value: str, bounds: str) -> str:
    return f"{value} ({bounds})" if bounds else value


# Classes of predictions


def by_class(predictions: Predictions, limit: int, quotes: bool = True) -> Rows:
    """Return the precision, recall and F1 on average, and then of the commonest classes."""
    shown = _commonest(predictions, limit, quotes)
    rows = [
        [f"{predictions['key']} by class", "precision", "recall", "f1", "cases"],
        ["(average)", *_class_figures(predictions["average"])],
        *([scores["name"], *_class_figures(scores)] for scores in shown),
    ]
    if left_out := len(predictions["classes"]) - len(shown):
        rows.append([f"({left_out} more)", "", "", "", ""])
    return rows


def _class_figures(scores: ClassScores) -> list[str]:
    return [number(scores["precision"]), number(scores["recall"]), number(scores["f1"]), case_count(scores["expected"])]


def confusion(predictions: Predictions, limit: int, quotes: bool = True) -> Rows:
    """Return the text of `confusion_counts`."""
    names, rows = confusion_counts(predictions, limit, quotes)
    return [["expected ↓ predicted →", *names], *([row.expected, *map(case_count, row.counts)] for row in rows)]


def confusion_counts(predictions: Predictions, limit: int, quotes: bool = True) -> tuple[list[str], list[ConfusionRow]]:
    """Return the names of the columns, which are the predicted classes, and a row for each expected class.

    Only the `limit` commonest classes keep their names. With a limit of 2, and 5 cats, 4 dogs, 1 eel and 1 fox, the
    columns are "cat", "dog" and "(other)".
    """
    names = [scores["name"] for scores in _commonest(predictions, limit, quotes)]
    all_names = [scores["name"] for scores in predictions["classes"]]
    places = [names.index(name) if name in names else len(names) for name in all_names]
    if len(names) < len(all_names):
        names.append("(other)")
    rows = [ConfusionRow(name, [0.0] * len(names)) for name in names]
    for expected, predicted, cases in predictions["confusion"]:
        rows[places[expected]].counts[places[predicted]] += cases
    return names, [row for row in rows if any(row.counts)]


def _commonest(predictions: Predictions, limit: int, quotes: bool) -> list[ClassScores]:
    """Return the classes that most cases expect, sorted by name.

    A class that no case expects is a model's own text. So it is left out unless the report may have `quotes`.
    """
    allowed = [scores for scores in predictions["classes"] if quotes or scores["expected"]]
    commonest = sorted(allowed, key=lambda scores: -scores["expected"])[:limit]
    return sorted(commonest, key=lambda scores: scores["name"])


def case_count(count: float) -> str:
    """Write a number of cases, which may have a fraction, as each trial counts as a share of its case."""
    return f"{count:,.1f}".removesuffix(".0")
