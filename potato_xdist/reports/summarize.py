"""Puts a judgement in words. Records store the result, and every report is made from it.

Adds the commands to a summary. A record holds only their data, as each reader needs commands of their own.
"""

import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import count
from typing import NamedTuple

from potato_xdist.config import commands
from potato_xdist.config.commands import Command
from potato_xdist.config.gate import Direction, Threshold, needs_a_baseline
from potato_xdist.config.settings import Settings, in_ci
from potato_xdist.model.results import function_of
from potato_xdist.model.summary import (
    AcceptAdvice,
    CauseSummary,
    Change,
    Changes,
    CheckSummary,
    Comparison,
    DropSummary,
    Summary,
    plain_cause,
)
from potato_xdist.model.table import RunData, trials_of
from potato_xdist.reports.wording import ACCEPT_ALL, ACCEPT_NEW, Narrator, WordingContext, lines, words
from potato_xdist.scoring import explain
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.maths.statistics import ALPHA
from potato_xdist.scoring.problems import Kind, Problem
from potato_xdist.scoring.verdict import Judgement
from potato_xdist.util.exact import exact
from potato_xdist.util.text import apart, counted, decimals, number, probability, shorten

_EXAMPLES = 3  # of each cause
_SKIP_REASONS = 3


class ReplaceableBaseline(NamedTuple):
    """The baseline that a remedy may offer to move. The fields are those of an `Offer`."""

    trials: int
    is_record: bool


def summarize(
    judgement: Judgement, baseline: ReplaceableBaseline | None = None, changes: Changes | None = None
) -> Summary:
    """The summary has no commands yet, as they depend on where it is read. `advice.py` adds them."""
    context = WordingContext(judgement.is_repeated, judgement.percentage_that_passes)
    narrator = Narrator(context)
    summary = Summary(
        **judgement.figures,
        verdict=judgement.verdict,
        causes=[_cause(each, judgement, context, narrator, baseline) for each in judgement.causes],
        changes=changes,
        clues=[],
        checks=[_check(each, judgement, context, baseline) for each in judgement.checks],
        enforced=judgement.is_enforced,
        gaps=[words(each, context) for each in judgement.gaps],
        problems=[words(each, context) for each in judgement.problems],
        notes=[words(each, context) for each in judgement.notes],
        rerun=None,
        rerun_needs=[],
    )
    if summary["comparison"]:
        summary["comparison"] = _with_notes(summary["comparison"], judgement)
    return summary


def _cause(
    cause: explain.Cause,
    judgement: Judgement,
    context: WordingContext,
    narrator: Narrator,
    baseline: ReplaceableBaseline | None,
) -> CauseSummary:
    if cause.finding:
        label = "INCOMPLETE" if cause.finding in judgement.gaps else "FAILED"
        worded = plain_cause(f"{label}: {words(cause.finding, context)}")
        worded["has_errors"] = cause.finding.kind is Kind.FAILED_CASES
    else:
        checks = [_check(each, judgement, context, None) for each in cause.checks]
        first, *others = (check["message"][0] for check in checks)
        worded = plain_cause("")
        worded["checks"] = [check["name"] for check in checks]
        if cause.checks[0].has_missed_by_value:
            worded["headlines"] = [first, *others]
        else:
            worded["headlines"] = [f"{first}; and {counted(len(others), 'more check')}" if others else first]
    problems = filter(None, (cause.finding, *cause.problems))
    reasons = list(dict.fromkeys(reason for problem in problems for reason in problem.skip_reasons))
    worded["quotes"] += [f"skip reason: {shorten(reason, 200)}" for reason in reasons[:_SKIP_REASONS]]
    worded["details"] = list(narrator.new_lines(_without_offers(cause.problems)))
    worded["offers"] = _offers(narrator.new_offers(cause.problems), judgement, baseline)
    worded["is_searched"], worded["where"] = cause.is_searched, cause.where
    if cause.is_searched and cause.checks[0].subject:
        worded["key"] = cause.checks[0].subject.key
    worded["cases"] = [each.id for each in cause.examples[:_EXAMPLES]]
    return worded


def _without_offers(problems: Iterable[Problem]) -> list[Problem]:
    return [each for each in problems if each.kind not in ACCEPT_ALL | ACCEPT_NEW]


def _offers(
    problems: Iterable[Problem], judgement: Judgement, baseline: ReplaceableBaseline | None
) -> list[AcceptAdvice]:
    offers = []
    for problem in problems:
        if baseline and problem.kind in ACCEPT_ALL | ACCEPT_NEW:
            occasion, only_new = words(problem), problem.kind in ACCEPT_NEW
            if not only_new and _misses_a_threshold(judgement):  # no baseline would make that run green
                occasion += ", first meet or lower the threshold. After that"
            offers.append(
                AcceptAdvice(occasion=occasion, only_new=only_new, trials=baseline.trials, is_record=baseline.is_record)
            )
    return offers


def _misses_a_threshold(judgement: Judgement) -> bool:
    missed = (check.rule for check in judgement.checks if check.has_missed_by_value)
    return judgement.is_enforced and not all(map(needs_a_baseline, missed))


def _with_notes(comparison: Comparison, judgement: Judgement) -> Comparison:
    cautions = {check.caution.key: words(check.caution) for check in judgement.checks if check.caution}
    return {
        **comparison,
        "keys": [{**change, "caution": cautions.get(change["key"])} for change in comparison["keys"]],
        "notes": [words(note) for note in judgement.baseline_notes],
    }


def _check(
    result: CheckResult, judgement: Judgement, context: WordingContext, baseline: ReplaceableBaseline | None
) -> CheckSummary:
    rule, subject = result.rule, result.subject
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
    elif result.why_not_judged:
        failure = f"REGRESSION FAILED: {rule.subject}" if isinstance(rule, Direction) else f"THRESHOLD FAILED: {name}"
        headline = f"{failure} is not judged, as {words(result.why_not_judged)}"
    elif result.passed_as_run:
        headline = f"THRESHOLD FAILED: {name}: the sample shows that the whole run would miss it"
    return CheckSummary(
        name=name,
        rule=result.typed_name if subject else "pass rate",
        kind="no-regression" if isinstance(rule, Direction) else "threshold" if subject else "pass rate",
        key=subject.key if subject else None,
        tag=subject.slice.tag if subject else None,
        variant=result.variant,
        is_mean=is_mean,
        has_zeros=bool(subject and subject.sample.zeros),
        requirement=requirement,
        actual=None if result.value is None else float(result.value),
        shown=shown,
        scored=result.scored,
        is_judged=not result.why_not_judged,
        is_met=result.is_met and not result.has_missed_by_value,
        passed=result.passed,
        is_open=result.is_open,
        status=judgement.status_of(result),
        message=[] if result.passed else [headline, *lines(_without_offers(problems), context)],
        offers=[] if result.passed else _offers(problems, judgement, baseline),
        unproved_drop=words(result.unproved_drop) if result.unproved_drop and result.passed else None,
        fall=_fall(result),
        why_not_judged=words(result.why_not_judged) if result.why_not_judged else None,
    )


def _fall(result: CheckResult) -> DropSummary | None:
    if not result.drop:
        return None
    pairing, change, is_since_accepted, _ = result.drop
    return DropSummary(
        before=change["before"],
        after=change["after"],
        regressed=change["regressed"],
        improved=change["improved"],
        varied=change["varied_worse"] + change["varied_better"],
        accepted_run=pairing.baseline.name if is_since_accepted else None,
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
    return f"went from {before} to {after}{since}: {_moves(change)}, {p_value}{adjusted}"


def _moves(change: Change) -> str:
    """Where the counts alone would suggest no drop, with the sizes that make it one."""
    regressed, improved = f"{change['regressed']:,} regressed", f"{change['improved']:,} improved"
    moves = f"{regressed}, {improved}"
    if 2 * change["improved"] > change["regressed"] > 0 and change["mean_drop"] != change["mean_gain"]:
        moves = f"{regressed} by {number(change['mean_drop'])} on average, {improved} by {number(change['mean_gain'])}"
    if varied := change["varied_worse"] + change["varied_better"]:  # no single one of them says anything
        moves += f", {counted(varied, 'flaky case')} moved by {number(change['varied_by'], '+')} on average"
    return moves


def _shown_p_value(result: CheckResult) -> str:
    if result.value is None:
        return "n/a"
    if result.value < 0.001:
        return f"p {probability(float(result.value))}"
    return f"p = {_beside_a_bound(exact(result.value), lambda p_value: p_value > exact(ALPHA))}"


def _shown_statistic(result: CheckResult, rule: Threshold) -> str:
    if result.value is None:
        return "n/a"
    shown = _beside_a_bound(Fraction(result.value), rule.admits)
    return f"{shown}%" if rule.is_relative else shown


def _beside_a_bound(value: Fraction, admits: Callable[[Fraction], bool]) -> str:
    """As any number is written, or with as many more digits as keep it on its own side of the bound."""
    usual = number(float(value))
    if admits(Fraction(usual.replace(",", ""))) == admits(value):
        return usual
    places = next(each for each in count(decimals(float(value), 4)) if admits(round(value, each)) == admits(value))
    whole, rest = divmod(abs(round(value * 10**places)), 10**places)
    return f"{'-' if value < 0 else ''}{whole:,}" + (f".{rest:0{places}}" if places else "")


_MOST_TESTS = 10  # node ids in one command, unless a single case has more trials


@dataclass(frozen=True)
class Advisor:
    """Knows how a run was started, and where it is kept."""

    run: RunData
    settings: Settings
    record: str | None = None  # the id or the path of its record
    shards: str | None = None  # or else the folder of its shards

    @property
    def for_sharing(self) -> "Advisor":
        """The advisor for all but the terminal."""
        return replace(self, settings=replace(self.settings, arguments=commands.shareable(self.settings.arguments)))

    def complete(self, summary: Summary) -> Summary:
        """Return a copy of the summary, with its commands."""
        summary = self.with_rerun(summary)
        summary["causes"] = [
            {**cause, "details": [*cause["details"], *self._lines(cause["offers"])]} for cause in summary["causes"]
        ]
        summary["checks"] = [
            {**check, "message": [*check["message"], *self._lines(check["offers"])]} for check in summary["checks"]
        ]
        return summary

    def with_rerun(self, summary: Summary) -> Summary:
        """Return a copy of the summary, with the command that runs its worst cases."""
        if not summary["where"]:  # there are none, or it is an older record, with a command of its own
            return summary.copy()
        rerun = self._rerun(summary, summary["where"])
        return {**summary, "rerun": rerun and str(rerun), "rerun_needs": list(rerun.withheld) if rerun else []}

    def _rerun(self, summary: Summary, condition: str) -> Command | None:
        if in_ci():
            tests = self._worst_tests(summary)
            return commands.rerun_tests(tests, self.settings) if tests else None
        source = self.record or self.shards
        return commands.rerun_where(condition, source, self.settings) if source else None

    def _worst_tests(self, summary: Summary) -> list[str]:
        """Return the node ids of the first of the worst cases, from the folder where pytest was started."""
        table = self.run.table
        trials: dict[str, list[str]] = {case["id"]: [] for case in summary["culprits"]}
        for case, test in zip(table.ids, table.tests, strict=True):
            if case in trials:
                trials[case].append(_node_id(test))
        tests: set[str] = set()
        for own in trials.values():
            if tests and len(tests.union(own)) > _MOST_TESTS:
                break
            tests.update(own)
        root = self.run.findings.selection.root
        return sorted(tests if root == "." else (posixpath.join(root, test) for test in tests))

    def _lines(self, offers: list[AcceptAdvice]) -> list[str]:
        lines = []
        for offer in offers:
            first, *later = self._way_to_accept(offer)
            lines += [f"{offer['occasion']}, {first}", *later]
        return lines

    def _way_to_accept(self, offer: AcceptAdvice) -> list[str]:
        settings, trials = self.settings, offer["trials"]
        if offer["is_record"]:
            return [commands.way_past_a_named_run(settings)]
        # A run of fewer trials would make a blunter baseline, and a sample is none at all.
        is_fit = trials_of(self.run) >= trials and not self.run.findings.sampling
        return commands.way_to_accept(settings, offer["only_new"], trials, self.record if is_fit else None)


def _node_id(test: str) -> str:
    """Return the test's whole function if its parameters may have lost a folder or a secret on their way to us."""
    parameters = test.removeprefix(function_of(test))
    return function_of(test) if "/" in parameters or "redacted-" in parameters else test
