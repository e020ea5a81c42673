"""This module turns a judgement into the `Summary` that records store and every report is made from.

That takes two steps. `summarize` puts the judgement in words. An `Advisor` then adds the commands to paste. They are
added apart because they depend on where the summary is read: in a terminal, in CI, or from a record later on.
"""

import posixpath
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Literal, NamedTuple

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
from potato_xdist.reports.wording import ACCEPT_ANY, ACCEPT_NEW, Narrator, WordingContext, lines, words
from potato_xdist.scoring import explain
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.maths.statistics import ALPHA
from potato_xdist.scoring.problems import Kind, Problem
from potato_xdist.scoring.verdict import Judgement
from potato_xdist.util.exact import exact
from potato_xdist.util.text import apart, counted, decimals, number, probability, shorten

_MOST_EXAMPLES = 3  # of each cause
_MOST_SKIP_REASONS = 3  # of each cause
_MOST_TESTS = 10  # node ids in one command, unless a single case has more trials


class ReplaceableBaseline(NamedTuple):
    """A `ReplaceableBaseline` is a baseline that a remedy may offer to move. `AcceptAdvice` explains the fields."""

    trials: int
    is_record: bool


def summarize(
    judgement: Judgement, baseline: ReplaceableBaseline | None = None, changes: Changes | None = None
) -> Summary:
    """Return the judgement in words, without commands.

    Without a `baseline`, no remedy offers to accept the run. `changes` are the files and models that changed since it.
    """
    context = _context_of(judgement)
    narrator = Narrator(context)
    summary = Summary(
        **judgement.figures,
        verdict=judgement.verdict,
        causes=[_cause(cause, judgement, narrator, baseline) for cause in judgement.causes],
        changes=changes,
        clues=[],
        checks=[_check(check, judgement, baseline) for check in judgement.checks],
        enforced=judgement.is_enforced,
        gaps=[words(gap, context) for gap in judgement.gaps],
        problems=[words(problem, context) for problem in judgement.problems],
        notes=[words(note, context) for note in judgement.notes],
        rerun=None,
        rerun_needs=[],
    )
    if summary["comparison"]:
        summary["comparison"] = _with_notes(summary["comparison"], judgement)
    return summary


def _context_of(judgement: Judgement) -> WordingContext:
    return WordingContext(judgement.is_repeated, judgement.percentage_that_passes)


def _cause(
    cause: explain.Cause, judgement: Judgement, narrator: Narrator, baseline: ReplaceableBaseline | None
) -> CauseSummary:
    """Word one reason why the run is red. It is either a finding about the whole run, or some checks."""
    if cause.finding:
        label = "INCOMPLETE" if cause.finding in judgement.gaps else "FAILED"
        worded = plain_cause(f"{label}: {words(cause.finding, _context_of(judgement))}")
        worded["has_errors"] = cause.finding.kind is Kind.FAILED_CASES
    else:
        worded = plain_cause("")
        worded["checks"] = [_name(check, judgement) for check in cause.checks]
        worded["headlines"] = _headlines(cause.checks, judgement)
    worded["quotes"] += _skip_reasons(cause)
    worded["details"] = list(narrator.new_lines(_without_offers(cause.problems)))
    worded["offers"] = _offers(narrator.new_offers(cause.problems), judgement, baseline)
    worded["is_searched"] = cause.is_searched
    worded["where"] = cause.where
    if cause.is_searched and cause.checks[0].scores:
        worded["key"] = cause.checks[0].scores.key
    worded["cases"] = [example.id for example in cause.examples[:_MOST_EXAMPLES]]
    return worded


def _headlines(checks: Sequence[CheckResult], judgement: Judgement) -> list[str]:
    """Return a headline for each check that its figure missed. Checks that failed in any other way share one."""
    first, *others = (_headline(check, judgement) for check in checks)
    if others and not checks[0].has_missed_by_value:
        return [f"{first}; and {counted(len(others), 'more check')}"]
    return [first, *others]


def _skip_reasons(cause: explain.Cause) -> list[str]:
    problems = filter(None, (cause.finding, *cause.problems))
    reasons = list(dict.fromkeys(reason for problem in problems for reason in problem.skip_reasons))
    return [f"skip reason: {shorten(reason, 200)}" for reason in reasons[:_MOST_SKIP_REASONS]]


def _without_offers(problems: Iterable[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.kind not in ACCEPT_ANY]


def _offers(
    problems: Iterable[Problem], judgement: Judgement, baseline: ReplaceableBaseline | None
) -> list[AcceptAdvice]:
    """Return the remedies among these problems that move the baseline, as data for an `Advisor`."""
    offers = []
    for problem in problems:
        if baseline and problem.kind in ACCEPT_ANY:
            occasion = words(problem)
            only_new = problem.kind in ACCEPT_NEW
            if not only_new and _misses_a_threshold(judgement):  # No baseline would make that run green.
                occasion += ", first meet or lower the threshold. After that"
            offers.append(
                AcceptAdvice(occasion=occasion, only_new=only_new, trials=baseline.trials, is_record=baseline.is_record)
            )
    return offers


def _misses_a_threshold(judgement: Judgement) -> bool:
    """Tell whether the run fails a check that has nothing to do with the baseline."""
    missed = (check.rule for check in judgement.checks if check.has_missed_by_value)
    return judgement.is_enforced and not all(map(needs_a_baseline, missed))


def _with_notes(comparison: Comparison, judgement: Judgement) -> Comparison:
    """Return a copy of the comparison, with its cautions and notes in words."""
    cautions = {check.caution.key: words(check.caution) for check in judgement.checks if check.caution}
    return {
        **comparison,
        "keys": [{**change, "caution": cautions.get(change["key"])} for change in comparison["keys"]],
        "notes": [words(note) for note in judgement.baseline_notes],
    }


def _check(result: CheckResult, judgement: Judgement, baseline: ReplaceableBaseline | None) -> CheckSummary:
    rule = result.rule
    subject = result.scores
    kind: Literal["threshold", "no-regression", "pass rate"]
    if isinstance(rule, Direction):
        kind = "no-regression"
        shown = _shown_p_value(result)
        requirement = f"p > {ALPHA}, taking higher as better" if rule.is_assumed else f"p > {ALPHA}"
        is_mean = False
    else:
        kind = "threshold" if subject else "pass rate"
        shown = _shown_statistic(result, rule)
        requirement = f"{'<=' if rule.is_upper else '>='} {rule.shown_limit}"
        is_mean = rule.statistic == "mean" and bool(subject and subject.is_whole_key)

    message: list[str] = []
    offers: list[AcceptAdvice] = []
    if not result.passed:
        problems = [] if result.is_open else result.problems
        message = [_headline(result, judgement), *lines(_without_offers(problems), _context_of(judgement))]
        offers = _offers(problems, judgement, baseline)

    return CheckSummary(
        name=_name(result, judgement),
        rule=result.typed_name if subject else "pass rate",
        kind=kind,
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
        message=message,
        offers=offers,
        unproved_drop=words(result.unproved_drop) if result.unproved_drop and result.passed else None,
        fall=_drop_summary(result),
        why_not_judged=words(result.why_not_judged) if result.why_not_judged else None,
    )


def _name(result: CheckResult, judgement: Judgement) -> str:
    rule = result.rule
    if isinstance(rule, Threshold) and rule.counts_every_trial and judgement.is_repeated:
        return f"{rule.name} over all trials"
    return rule.name


def _headline(result: CheckResult, judgement: Judgement) -> str:
    """Say in one line why a check didn't pass, as in "THRESHOLD FAILED: correct = 0.7 < 0.8"."""
    if result.is_open:
        return "not settled by the sample"
    rule = result.rule
    name = _name(result, judgement)
    failure = f"REGRESSION FAILED: {rule.subject}" if isinstance(rule, Direction) else f"THRESHOLD FAILED: {name}"
    if result.why_not_judged:
        return f"{failure} is not judged, as {words(result.why_not_judged)}"
    if result.passed_as_run:
        return f"THRESHOLD FAILED: {name}: the sample shows that the whole run would miss it"
    if isinstance(rule, Direction):
        return f"{failure} {_how_it_regressed(result)}"
    return f"{failure} {_how_it_missed(result, rule)}"


def _drop_summary(result: CheckResult) -> DropSummary | None:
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
    value = _shown_statistic(result, rule)
    if not result.is_met:
        return f"= {value} {'>' if rule.is_upper else '<'} {rule.shown_limit}"
    if result.scores and result.scores.doubts:
        return f"is not judged, as its value of {value} is only an estimate"
    return f"is not judged, as its value of {value} leaves out cases"


def _how_it_regressed(result: CheckResult) -> str:
    if not result.drop:
        is_in_doubt = not result.is_met or (result.scores and result.scores.doubts)
        return "can't be compared" if is_in_doubt else "is not judged, as the comparison leaves out cases"
    pairing, change, is_since_accepted, tests = result.drop
    before, after = apart(change["before"], change["after"])
    since = f" since the accepted run {pairing.baseline.name}" if is_since_accepted else ""
    adjusted = f" (adjusted for {tests} tests)" if tests > 1 else ""
    return f"went from {before} to {after}{since}: {_moves(change)}, {_shown_p_value(result)}{adjusted}"


def _moves(change: Change) -> str:
    """Say how many cases moved each way.

    "12 regressed, 1 improved" explains a drop, but "5 regressed, 4 improved" doesn't. So if over half as many improved
    as regressed, the sizes are given too: "5 regressed by 0.8 on average, 4 improved by 0.1".
    """
    regressed = f"{change['regressed']:,} regressed"
    improved = f"{change['improved']:,} improved"
    counts_are_close = 2 * change["improved"] > change["regressed"] > 0
    if counts_are_close and change["mean_drop"] != change["mean_gain"]:
        regressed += f" by {number(change['mean_drop'])} on average"
        improved += f" by {number(change['mean_gain'])}"
    moves = f"{regressed}, {improved}"
    # No single flaky case says anything, so they are only counted together.
    varied = change["varied_worse"] + change["varied_better"]
    if varied:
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
    """Write a number with enough digits to keep it on its own side of a bound. `admits` tells which side that is.

    With a minimum of 0.8, a mean of 0.79996 would usually be "0.800", which seems to meet it. So would "0.8000".
    It is written "0.79996".
    """
    is_admitted = admits(value)
    usual = number(float(value))
    if admits(Fraction(usual.replace(",", ""))) == is_admitted:
        return usual
    places = decimals(float(value), 4)
    while admits(round(value, places)) != is_admitted:
        places += 1
    # A float may not hold that many digits, so they are worked out with integers.
    whole, fraction = divmod(abs(round(value * 10**places)), 10**places)
    sign = "-" if value < 0 else ""
    return f"{sign}{whole:,}.{fraction:0{places}}" if places else f"{sign}{whole:,}"


@dataclass(frozen=True)
class Advisor:
    """An `Advisor` adds commands to a summary. It knows how the run was started, and where it is kept."""

    run: RunData
    settings: Settings
    record: str | None = None  # the id or the path of its record
    shards: str | None = None  # or else the folder of its shards

    @property
    def for_sharing(self) -> "Advisor":
        """Return the advisor for records and reports, whose commands leave out values that may be secrets."""
        return replace(self, settings=replace(self.settings, arguments=commands.shareable(self.settings.arguments)))

    def complete(self, summary: Summary) -> Summary:
        """Return a copy of the summary, with its commands."""
        summary = self.with_rerun(summary)
        summary["causes"] = [
            {**cause, "details": [*cause["details"], *self._advice_lines(cause["offers"])]}
            for cause in summary["causes"]
        ]
        summary["checks"] = [
            {**check, "message": [*check["message"], *self._advice_lines(check["offers"])]}
            for check in summary["checks"]
        ]
        return summary

    def with_rerun(self, summary: Summary) -> Summary:
        """Return a copy of the summary, with the command that runs its worst cases."""
        if not summary["where"]:  # There are no such cases, or it is an older record with a command of its own.
            return summary.copy()
        rerun = self._rerun(summary, summary["where"])
        return {**summary, "rerun": rerun and str(rerun), "rerun_needs": list(rerun.withheld) if rerun else []}

    def _rerun(self, summary: Summary, condition: str) -> Command | None:
        """Return the command that runs the worst cases, which `condition` picks as a value of --potato-where.

        What CI prints is read on a machine that lacks this run. So there the command names the tests themselves.
        """
        if in_ci():
            tests = self._worst_tests(summary)
            return commands.rerun_tests(tests, self.settings) if tests else None
        source = self.record or self.shards
        return commands.rerun_where(condition, source, self.settings) if source else None

    def _worst_tests(self, summary: Summary) -> list[str]:
        """Return the node ids of the worst cases, relative to the folder where pytest was started.

        A case is given with all of its trials or not at all. With 4 trials to a case, that is the 8 ids of the two
        worst cases, as a third would make more than `_MOST_TESTS`.
        """
        table = self.run.table
        tests_by_case: dict[str, list[str]] = {case["id"]: [] for case in summary["culprits"]}
        for case, test in zip(table.ids, table.tests, strict=True):
            if case in tests_by_case:
                tests_by_case[case].append(_node_id(test))
        tests: set[str] = set()
        for tests_of_case in tests_by_case.values():
            if tests and len(tests.union(tests_of_case)) > _MOST_TESTS:
                break
            tests.update(tests_of_case)
        root = self.run.facts.selection.root
        return sorted(tests if root == "." else (posixpath.join(root, test) for test in tests))

    def _advice_lines(self, offers: list[AcceptAdvice]) -> list[str]:
        advice = []
        for offer in offers:
            first, *later = self._way_to_accept(offer)
            advice += [f"{offer['occasion']}, {first}", *later]
        return advice

    def _way_to_accept(self, offer: AcceptAdvice) -> list[str]:
        settings = self.settings
        trials = offer["trials"]
        if offer["is_record"]:
            return [commands.way_past_a_named_run(settings)]
        # A run of fewer trials would make a blunter baseline, and a sample is none at all.
        is_fit = trials_of(self.run) >= trials and not self.run.facts.sampling
        return commands.way_to_accept(settings, offer["only_new"], trials, self.record if is_fit else None)


def _node_id(test: str) -> str:
    """Return the id that selects a test. If its parameters may have lost a folder or a secret, that is its function."""
    parameters = test.removeprefix(function_of(test))
    return function_of(test) if "/" in parameters or "redacted-" in parameters else test
