"""The tables of scores, checks and changes, as rows of text. The first row is the header."""

from collections.abc import Sequence
from typing import NamedTuple

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.summary import Change, Check, Comparison, KeySummary, Summary
from potato_xdist.util.text import apart, counted, number, probability

Rows = list[list[str]]

_VARIANTS_ACROSS = 4


def interval(bounds: Sequence[float] | None, sign: str = "") -> str:
    return " to ".join(apart(bounds[0], bounds[1], sign)) if bounds else "n/a"


def result(check: Check) -> str:
    """A check whose figure is fine, but can't be relied on, still fails the run."""
    is_unjudged = check["is_met"] or not check["is_judged"]
    return "not judged" if is_unjudged and check["status"] == "FAILED" else check["status"]


def scored(check: Check) -> str:
    """Return how many cases a check rests on. An older record doesn't say."""
    own = check["scored"]
    return f"{own['count']:,} of {counted(own['of'], own['unit'])}" if own else ""


class ScoreRow(NamedTuple):
    key: str | None
    check: Check | None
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
