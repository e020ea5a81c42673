"""This module words the page's first screen, for a reader who has never seen the tool."""

from decimal import Decimal
from typing import NamedTuple

from potato_xdist.config.gate import USAGE_KEYS, Threshold, parse_threshold
from potato_xdist.errors import UsageError
from potato_xdist.model.results import is_named_like_a_measure
from potato_xdist.model.summary import CheckSummary, Clue, DropSummary, LossSlice, Summary
from potato_xdist.reports import tables, view
from potato_xdist.util.text import apart, counted, number

_MOST_FILES = 8
# These are the words for each statistic but the mean and the median.
_WORDS_FOR_STATISTICS = {
    "min": "the lowest {key}",
    "max": "the highest {key}",
    "sum": "the total of {key}",
    "count": "the number of cases with {key}",
    "delta": "the change in {key}",
    "p": "{key}, at percentile {argument},",
    "pass@": "the chance that one of {argument} tries gets {key}",
    "pass^": "the chance that all of {argument} tries get {key}",
}
# Each kind of clue answers one of these.
_QUESTIONS = {
    "this change": "Was it this change?",
    "an earlier commit": "Did it fail before?",
    "what was sent": "Did the model get the same input?",
    "the judge": "Was it the judge?",
}


class FigureFormat(NamedTuple):
    """A `FigureFormat` writes figures in a unit, so that 0.7 is "0.7", "70%", "$0.7" or "0.7 s"."""

    symbol: str = ""

    def write(self, shown: str) -> str:
        """Add the unit to a number that is text already. No digit is lost, so it stays on its side of a bound."""
        if shown.endswith("%") or shown == "n/a" or not self.symbol:
            return shown
        if self.symbol == "%":
            return f"{_in_hundredths(shown)}%"
        if self.symbol == "$":
            return f"-${shown[1:]}" if shown.startswith("-") else f"${shown}"
        return f"{shown} {self.symbol}"

    def span(self, low: float, high: float) -> str:
        """Write an interval, as in "60% to 80%"."""
        return " to ".join(map(self.write, apart(low, high)))

    def change(self, size: float) -> str:
        """Write a difference with its sign. One between two percentages is in points."""
        if not size:
            return "0"
        shown = number(abs(size))
        written = f"{_in_hundredths(shown)} points" if self.symbol == "%" else self.write(shown)
        return f"{'+' if size > 0 else '-'}{written}"

    def move(self, before: float | None, after: float | None) -> str:
        """Return words such as "fell from 92% to 83%"."""
        was, now = map(self.write, apart(before, after))
        if before is None or after is None:
            return f"is {now}"
        if before == after:
            return f"stayed at {now}"
        return f"{'fell' if after < before else 'rose'} from {was} to {now}"


class Statement(NamedTuple):
    """A `Statement` says in plain words how one check went."""

    check: CheckSummary
    text: str
    detail: str = ""


def _in_hundredths(shown: str) -> str:
    """Move the point of a written number, so that "0.706" is "70.6"."""
    return f"{(Decimal(shown.replace(',', '')) * 100).normalize():f}"


def unit_of(key: str | None, summary: Summary) -> FigureFormat:
    """Return the format of a key's mean. Without a key, return that of a pass rate."""
    if key is None:
        return FigureFormat("%")
    if key in USAGE_KEYS:
        return FigureFormat({"usage.cost": "$", "usage.seconds": "s"}.get(key, ""))
    is_binary = any(scores["key"] == key and scores["is_binary"] for scores in summary["keys"])
    return FigureFormat("%" if is_binary and not is_named_like_a_measure(key) else "")


def missed(summary: Summary) -> list[Statement]:
    """Return the checks that their figures missed, the widest miss first."""
    checks = [check for check in summary["checks"] if _is_unmet(check) and not _is_unjudged(check)]
    return [_statement(check, summary) for check in sorted(checks, key=_size_of_miss, reverse=True)]


def unjudged(summary: Summary) -> list[Statement]:
    """Return the checks that didn't pass for lack of scores to rely on."""
    return [_why_unjudged(check) for check in summary["checks"] if _is_unmet(check) and _is_unjudged(check)]


def met(summary: Summary) -> list[Statement]:
    """Return the checks that passed."""
    return [_statement(check, summary) for check in summary["checks"] if check["passed"]]


def contrast(loss: LossSlice, key: str | None, summary: Summary) -> str:
    """Say how the cases of a slice did, and how the rest did."""
    unit = unit_of(key, summary)
    inside, rest = loss["inside"], loss["rest"]
    return (
        f"In these {counted(inside['cases'], 'case')}, {key} {unit.move(inside['before'], inside['after'])}. "
        f"In {view.rest_name(loss)}, it {unit.move(rest['before'], rest['after'])}."
    )


def answers(summary: Summary) -> dict[str, list[Clue]]:
    """Return the clues by the question that they answer."""
    by_question = {}
    for about, question in _QUESTIONS.items():
        if clues := [clue for clue in summary["clues"] if clue["about"] == about]:
            by_question[question] = clues
    return by_question


def what_changed(summary: Summary) -> str | None:
    """Return the files and models that changed. Once a clue says that it wasn't this change, no file is named."""
    changes = summary["changes"]
    if changes and any(clue["about"] == "this change" for clue in summary["clues"]):
        changes = {**changes, "files": None, "commit": ""}
    return view.what_changed(changes, _MOST_FILES)


def _is_unmet(check: CheckSummary) -> bool:
    return not check["passed"] and not check["is_open"]


def _is_unjudged(check: CheckSummary) -> bool:
    return check["is_met"] or not check["is_judged"] or check["actual"] is None


def _compares(check: CheckSummary) -> bool:
    return check["kind"] == "no-regression"


def _threshold(check: CheckSummary) -> Threshold | None:
    """Return a check's threshold, unless it has none or its key can't be written in one.

    A record keeps no statistic or limit, only the rule as it was typed, such as "p95(latency)" and "<= 2". So that is
    read again. A rule that is only a key is read with a plain name, as a key may look like a statistic.
    """
    if _compares(check):
        return None
    name = "key" if check["rule"] == check["key"] else check["rule"]
    try:
        return parse_threshold(f"{name}{check['requirement']}")
    except UsageError:
        return None


def _size_of_miss(check: CheckSummary) -> float:
    """Return a share from 0 to 1, so that checks in different units compare.

    A score of 0.2 that must be 0.8 misses by 0.75. A time of 3 s that may be 2 s misses by 0.33.
    """
    rule = _threshold(check)
    fall = check["fall"]
    if fall:
        got, wanted = fall["after"] or 0, fall["before"] or 0
    elif rule:
        got, wanted = check["actual"] or 0, float(rule.limit)
    else:
        return 0
    return abs(got - wanted) / (max(abs(got), abs(wanted)) or 1)


def _scope(check: CheckSummary) -> str:
    """Return the start of a sentence, such as "With model small and tag refund, ". It is empty for a whole key."""
    parts = []
    if check["variant"]:
        parts.append(check["variant"].replace("=", " ", 1))
    if check["tag"]:
        parts.append(f"tag {check['tag']}")
    return f"With {' and '.join(parts)}, " if parts else ""


def _subject(check: CheckSummary) -> str:
    """Name what a check measures: "correct" for correct[refund], and "the highest latency" for max(latency)."""
    if check["kind"] == "pass rate":
        return "the share of tests that passed"
    key = check["key"]
    rule = _threshold(check)
    # A record keeps the subject of a no-regression rule only within the rule's name.
    name = rule.subject if rule else check["rule"].removeprefix("no-regression(").removesuffix(")")
    if key and (check["rule"] == key or name == f"{key}[{check['tag']}]"):
        name = key  # `_scope` names the tag. A metric such as f1(key) keeps its own name.
    if not rule or rule.statistic == "mean":
        return name
    if rule.statistic == "p" and rule.argument == 50:
        return f"the median of {name}"
    return _WORDS_FOR_STATISTICS[rule.statistic].format(key=name, argument=f"{float(rule.argument):g}")


def _statement(check: CheckSummary, summary: Summary) -> Statement:
    """Word a check that has a figure, as in "correct is 71%. It must be at least 80%."."""
    start = _scope(check) + _subject(check)
    unit = unit_of(check["key"], summary)
    if _compares(check):
        return _comparison(check, start, unit, summary)
    rule = _threshold(check)
    if not rule:
        return Statement(check, f"{start} is {check['shown']}. It must be {check['requirement']}.")
    # A mean of 0.7 for a key of true and false is 70%, but a sum or a count of it is a plain number.
    is_a_share = rule.statistic in ("mean", "pass@", "pass^") and 0 <= rule.limit <= 1
    if rule.statistic == "count" or (unit.symbol == "%" and not is_a_share):
        unit = FigureFormat()
    bound = f"{'at most' if rule.is_upper else 'at least'} {unit.write(rule.shown_limit)}"
    zeros = "A missing score counts as 0." if check["has_zeros"] else ""
    return Statement(check, f"{start} is {unit.write(check['shown'])}. It must be {bound}.", zeros)


def _why_unjudged(check: CheckSummary) -> Statement:
    why = f", as {check['why_not_judged']}" if check["why_not_judged"] else ""
    text = f"{_scope(check)}{_subject(check)} could not be {'compared' if _compares(check) else 'judged'}{why}."
    scored = check["scored"]
    detail = f"Scored: {tables.scored(check)}." if scored and scored["count"] < scored["of"] else ""
    return Statement(check, text, detail)


def _comparison(check: CheckSummary, start: str, unit: FigureFormat, summary: Summary) -> Statement:
    """Word a no-regression check, as in "correct fell from 92% to 83%." `start` names what it measures."""
    if fall := check["fall"]:
        since = f" since the accepted run {fall['accepted_run']}" if fall["accepted_run"] else ""
        return Statement(check, f"{start} {unit.move(fall['before'], fall['after'])}{since}.", _moves(fall))
    if not check["passed"]:
        return Statement(check, f"{start} got worse, by more than chance explains.")
    changes = summary["comparison"]["keys"] if summary["comparison"] else []
    for change in changes:
        if check["name"] == f"no-regression({change['key']})" and change["after"] is not None:
            return Statement(check, f"{start} {unit.move(change['before'], change['after'])}.", "No drop is proved.")
    return Statement(check, f"{start} has no proved drop.")


def _moves(fall: DropSummary) -> str:
    if fall["varied"]:
        return (
            f"{counted(fall['regressed'], 'case')} got worse, {number(fall['improved'])} got better, and "
            f"{counted(fall['varied'], 'flaky case')} moved. Together that is more of a drop than chance explains."
        )
    return (
        f"{counted(fall['regressed'], 'case')} got worse and {number(fall['improved'])} got better, "
        "which is more of a drop than chance explains."
    )
