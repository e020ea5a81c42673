"""Judges each threshold, no-regression rule and pass rate."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection
from fractions import Fraction

from potato_xdist import exact
from potato_xdist.results import FAULTY
from potato_xdist.scoring import statistics
from potato_xdist.scoring.comparison import Pairing, Pairs
from potato_xdist.scoring.samples import Sample, Scores
from potato_xdist.scoring.summary import Change, Check
from potato_xdist.text import counted, listing
from potato_xdist.thresholds import Direction, Threshold, parse_rate

PASS_RATE = "pass rate"


class _UndefinedError(Exception):
    """Says why a statistic has no value."""


def shown_beside(value: Fraction, admits: Callable[[Fraction], bool], digits: int = 3) -> str:
    """The value to three decimals, or to as many as keep it on its own side of the bound."""
    while admits(round(value, digits)) != admits(value):
        digits += 1
    whole, decimals = divmod(abs(round(value * 10**digits)), 10**digits)
    return f"{'-' if round(value, digits) < 0 else ''}{whole}.{decimals:0{digits}}"


class Checker:
    def __init__(self, scores: Scores, unscored: str, pairing: Pairing | None) -> None:
        self.scores = scores
        self.unscored = unscored
        self.pairing = pairing
        self.notes: list[str] = []

    def threshold(self, threshold: Threshold) -> Check:
        key, tag = self.scores.split(threshold.subject)
        sample, debt = self._sample(
            key, tag, zero_is_worst=not threshold.is_upper, counts=threshold.statistic == "count"
        )
        value, shown, why = None, "n/a", []
        try:
            value = self._measure(threshold, key, tag, sample)
            shown = str(value) if threshold.statistic == "count" else shown_beside(value, threshold.admits)
        except _UndefinedError as undefined:
            why = [str(undefined)]
        is_met = value is not None and threshold.admits(value)
        miss = f"{'>' if threshold.is_upper else '<'} {threshold.shown_limit}"
        headline = f"THRESHOLD FAILED: {threshold.name} = {shown} {'leaves out unscored cases' if is_met else miss}"
        passed = is_met and not debt
        return Check(
            name=threshold.name,
            key=key,
            is_mean=threshold.statistic == "mean" and tag is None and sample is self.scores.sample(key),
            requirement=f"{'<=' if threshold.is_upper else '>='} {threshold.shown_limit}",
            actual=None if value is None else float(value),
            shown=shown,
            passed=passed,
            message=[] if passed else [headline, *why, *debt],
        )

    def no_regression(self, direction: Direction) -> tuple[Check, Change | None]:
        key, tag = self.scores.split(direction.subject)
        sample, debt = self._sample(key, tag, zero_is_worst=not direction.lower_is_better)
        change, p_value, shown = None, None, "n/a"
        try:
            change = self._pairs(key, tag, sample).describe(direction.subject, direction.lower_is_better)
        except _UndefinedError as undefined:
            is_met, headline, why = False, "can't be compared", [str(undefined)]
        else:
            p_value = change["p_value"] or 0.0
            is_met, why = p_value > statistics.ALPHA, []
            shown = f"{p_value:.4g}" if (float(f"{p_value:.4g}") > statistics.ALPHA) == is_met else repr(p_value)
            headline = (
                "leaves out unscored cases"
                if is_met
                else f"went from {change['before']:.3f} to {change['after']:.3f}: "
                f"{change['regressed']} regressed, {change['improved']} improved, p = {shown}"
            )
        passed = is_met and not debt
        check = Check(
            name=f"no-regression({direction.subject})",
            key=key,
            is_mean=False,
            requirement=f"p > {statistics.ALPHA}",
            actual=p_value,
            shown=shown,
            passed=passed,
            message=[] if passed else [f"REGRESSION FAILED: {direction.subject} {headline}", *why, *debt],
        )
        return check, change

    def pass_rate(self, minimum: str) -> Check:
        """Skipped and xfailed cases count on neither side."""
        if self.scores.is_repeated:
            judged = (_passes(trials) for trials in self.scores.trial_outcomes.values())
            shares = [Fraction(passed, of) for passed, of in judged if of]
            rate = exact.mean(shares) if shares else None
        else:
            passes, of = _passes(self.scores.table.outcomes)
            rate = Fraction(passes, of) if of else None
        limit = parse_rate(minimum)
        shown = "n/a" if rate is None else shown_beside(rate, lambda value: value >= limit)
        passed = rate is not None and rate >= limit
        return Check(
            name=PASS_RATE,
            key=None,
            is_mean=False,
            requirement=f">= {minimum}",
            actual=None if rate is None else float(rate),
            shown=shown,
            passed=passed,
            message=[] if passed else [f"THRESHOLD FAILED: {PASS_RATE} = {shown} < {minimum}"],
        )

    def _sample(self, key: str, tag: str | None, zero_is_worst: bool, counts: bool = False) -> tuple[Sample, list[str]]:
        """The scores to judge, and why they won't do if some are owed."""
        sample, owed = self.scores.sample(key, tag), self.scores.owed(key, tag)
        if not owed:
            return sample, []
        table = self.scores.table
        names = sorted({table.ids[row] for row in owed})
        debtors = f"{counted(len(names), 'case')} broke before logging {key!r}"
        if self.unscored == "ignore" or (self.unscored == "zero" and counts):
            self.notes.append(f"{debtors}, left out")
            return sample, []
        if self.unscored == "zero" and zero_is_worst:
            self.notes.append(f"{debtors}, counted as 0")
            return sample.with_zeros(owed), []
        choices = "ignore, as a 0 would help here" if self.unscored == "zero" else "zero or --potato-unscored=ignore"
        debt = [
            f"{debtors}: {listing(names)}",
            f"Mend them and use --potato-resume, or set --potato-unscored={choices}.",
        ]
        if any(table.outcomes[row] == "xfailed" for row in owed):
            debt.append("An xfail mark excuses an exception other than an assertion only if raises= names it.")
        return sample, debt

    def _measure(self, threshold: Threshold, key: str, tag: str | None, sample: Sample) -> Fraction:
        values = sample.values
        # A count of 0 is a value, unless it comes of a mistyped key and would meet an upper bound.
        if not values and not (threshold.statistic == "count" and key in self.scores.table.scores):
            raise _UndefinedError(self._why_empty(key, tag))
        match threshold.statistic:
            case "mean":
                return sample.mean
            case "sum":
                return sample.mean * len(values)
            case "count":
                return Fraction(len(values))
            case "min" | "max":
                return statistics.percentile(values, Fraction(100 * (threshold.statistic == "max")))
            case "p":
                return statistics.percentile(values, threshold.argument)
            case "delta":
                return self._pairs(key, tag, sample).delta
        return _pass_k(threshold, sample)

    def _pairs(self, key: str, tag: str | None, sample: Sample) -> Pairs:
        if not sample.values:
            raise _UndefinedError(self._why_empty(key, tag))
        if not self.pairing:
            raise _UndefinedError("There is no baseline.")
        pairs = self.pairing.pairs(key, tag, sample)
        if not pairs.ids:
            raise _UndefinedError(f"No case has a score for {key!r} both here and in {self.pairing.baseline.name}.")
        return pairs

    def _why_empty(self, key: str, tag: str | None) -> str:
        if key in self.scores.table.scores and tag is not None:
            return f"No case tagged {tag!r} has a score for {key!r}. {_suggest(tag, self.scores.slices(key), 'tags')}"
        return f"No case has a score for {key!r}. {_suggest(key, self.scores.table.scores, 'keys')}"


def _suggest(name: str, known: Collection[str], what: str) -> str:
    folded = {each.casefold(): each for each in sorted(known)}
    if near := difflib.get_close_matches(name.casefold(), folded):
        return f"Did you mean {' or '.join(repr(folded[each]) for each in near)}?"
    if known:
        return f"The {what} are: {listing(sorted(known))}."
    return f"No {what} were logged: check the selection, or use --potato-no-gate for a run of a few tests."


def _passes(outcomes: list[str]) -> tuple[int, int]:
    passed = outcomes.count("passed")
    return passed, passed + sum(map(outcomes.count, FAULTY))


def _pass_k(threshold: Threshold, sample: Sample) -> Fraction:
    k = int(threshold.argument)
    if not all(map(exact.is_binary, sample.trials.values())):
        raise _UndefinedError(f"{threshold.name} needs scores of 0 or 1.")
    if short := sorted(case for case, trials in sample.trials.items() if len(trials) < k):
        raise _UndefinedError(
            f"{counted(len(short), 'case')} had under {k} scored trials: {listing(short, 3)}. Use --potato-repeat={k}."
        )
    estimate = statistics.pass_at if threshold.statistic == "pass@" else statistics.pass_all
    tallies = Counter((len(trials), trials.count(1.0)) for trials in sample.trials.values())
    return sum((cases * estimate(k, *tally) for tally, cases in tallies.items()), Fraction(0)) / len(sample.trials)
