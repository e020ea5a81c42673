"""Puts a judgement in words. Records store the result, and every report is made from it."""

from collections.abc import Callable
from fractions import Fraction
from itertools import count

from potato_xdist.config.thresholds import Direction, Threshold
from potato_xdist.model.summary import Check, Comparison, Summary, is_red
from potato_xdist.reports.wording import Context, Narrator, lines, words
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.maths.statistics import ALPHA
from potato_xdist.scoring.verdict import Judgement
from potato_xdist.util.text import apart


def summarize(judgement: Judgement, accept: str = "", accept_new: str = "", rerun: str | None = None) -> Summary:
    """The other arguments are advice that depends on where the run and its baseline are kept."""
    context = Context(judgement.is_repeated, accept, accept_new)
    narrator = Narrator(context)
    summary = Summary(
        **judgement.figures,
        verdict=judgement.verdict,
        checks=[_check(each, judgement, context, narrator) for each in judgement.checks],
        enforced=judgement.is_enforced,
        gaps=[words(each, context) for each in judgement.gaps],
        problems=[words(each, context) for each in judgement.problems],
        notes=[words(each, context) for each in judgement.notes],
        rerun=rerun,
    )
    if summary["comparison"]:
        summary["comparison"] = _with_notes(summary["comparison"], judgement)
    return summary


def add_failure(summary: Summary, problem: str) -> None:
    """For what goes wrong after the run was judged, such as a record or a report that can't be written."""
    summary["problems"].append(problem)
    if not is_red(summary["verdict"]):
        summary["verdict"] = "failed"


def _with_notes(comparison: Comparison, judgement: Judgement) -> Comparison:
    cautions = {check.caution.key: words(check.caution) for check in judgement.checks if check.caution}
    return {
        **comparison,
        "keys": [{**change, "caution": cautions.get(change["key"])} for change in comparison["keys"]],
        "notes": [words(note) for note in judgement.baseline_notes],
    }


def _check(result: CheckResult, judgement: Judgement, context: Context, narrator: Narrator) -> Check:
    rule, subject, status = result.rule, result.subject, judgement.status_of(result)
    name, is_mean = rule.name, False
    if isinstance(rule, Direction):
        shown = _shown_p_value(result)
        requirement = f"p > {ALPHA}, taking higher as better" if rule.is_assumed else f"p > {ALPHA}"
        headline = f"REGRESSION FAILED: {rule.subject} {_how_it_regressed(result, shown)}"
    else:
        if rule.counts_every_trial and judgement.is_repeated:
            name += " over all trials"
        shown = _shown_statistic(result, rule)
        requirement = f"{'<=' if rule.is_upper else '>='} {rule.shown_limit}"
        headline = f"THRESHOLD FAILED: {name} = {shown} {_how_it_missed(result, rule)}"
        is_mean = rule.statistic == "mean" and bool(subject and subject.is_whole_key)

    problems = result.problems
    if result.is_open:
        headline, problems = "not settled by the sample", []
    elif result.passed_as_run:
        headline = f"THRESHOLD FAILED: {name}: the sample shows that the whole run would miss it"
    return Check(
        name=name,
        rule=result.typed_name,
        kind="no-regression" if isinstance(rule, Direction) else "threshold" if subject else "pass rate",
        key=subject.key if subject else None,
        is_mean=is_mean,
        has_zeros=bool(subject and subject.sample.zeros),
        requirement=requirement,
        actual=None if result.value is None else float(result.value),
        shown=shown,
        passed=result.passed,
        is_open=result.is_open,
        status=status,
        message=[] if result.passed else [headline, *lines(problems, context)],
        brief=[headline, *narrator.new_lines(problems)] if status == "FAILED" else [],
    )


def _how_it_missed(result: CheckResult, rule: Threshold) -> str:
    if not result.is_met:
        return f"{'>' if rule.is_upper else '<'} {rule.shown_limit}"
    return "can't be relied on" if result.subject and result.subject.doubts else "leaves out cases"


def _how_it_regressed(result: CheckResult, p_value: str) -> str:
    if not result.drop:
        is_in_doubt = not result.is_met or (result.subject and result.subject.doubts)
        return "can't be compared" if is_in_doubt else "leaves out cases"
    pairing, change, is_since_accepted, tests = result.drop
    before, after = apart(change["before"], change["after"])
    since = f" since the accepted run {pairing.baseline.name}" if is_since_accepted else ""
    adjusted = f" (adjusted for {tests} tests)" if tests > 1 else ""
    cases = f"{change['regressed']} regressed, {change['improved']} improved"
    return f"went from {before} to {after}{since}: {cases}, p = {p_value}{adjusted}"


def _shown_p_value(result: CheckResult) -> str:
    if result.value is None:
        return "n/a"
    short = f"{result.value:.4g}"
    return short if (float(short) <= ALPHA) == bool(result.drop) else repr(result.value)


def _shown_statistic(result: CheckResult, rule: Threshold) -> str:
    if result.value is None:
        return "n/a"
    if rule.statistic == "count":
        return str(result.value)
    shown = _beside_a_bound(Fraction(result.value), rule.admits)
    return f"{shown}%" if rule.is_relative else shown


def _beside_a_bound(value: Fraction, admits: Callable[[Fraction], bool]) -> str:
    """The value to three decimals or three digits, or to as many as keep it on its own side of the bound."""
    digits = 3
    if 0 < abs(value) < 0.001:  # such as a cost
        digits = next(each for each in count(digits) if abs(value) * 10**each >= 100 or round(value, each) == value)
    while admits(round(value, digits)) != admits(value):
        digits += 1
    whole, decimals = divmod(abs(round(value * 10**digits)), 10**digits)
    return f"{'-' if round(value, digits) < 0 else ''}{whole}.{decimals:0{digits}}"
