"""This module reads the rules of a gate, as the command line, the ini file and stored runs write them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from potato_xdist.config.values import parse_number
from potato_xdist.errors import UsageError
from potato_xdist.util.text import escape_surrogates

# `re` compiles these patterns when they are first used, because every pytest run imports this module.
_BOUND = r"(?s)(?P<name>.*?[^<>=!\s])\s*(?P<sign>>=|<=|=)\s*(?P<limit>[^<>=]*)"  # p95(latency)<=2
_CALL = r"(?s)(?P<function>[\w@^.]+)\s*\((?P<subject>.*)\)"  # p95(latency)
_WITH_AN_ARGUMENT = r"(p)(\d{1,9}(?:\.\d{1,9})?)|(pass[@^])(\d{1,9})"  # p95, pass@3, pass^3

# These are the statistics that take no argument. scoring/checks/bound.py works out the value of each.
# A statistic that is only listed here gets the cautious treatment everywhere.
STATISTICS = ("mean", "min", "max", "sum", "count", "median", "delta")
# A higher score never lowers these statistics. So a limit on one of them tells us which scores are the bad ones, and
# --potato-unscored=zero can count a missing score as 0. Neither is so for a count, or for a measure of spread.
_RISING_WITH_SCORES = ("mean", "min", "max", "sum", "delta", "p", "pass@", "pass^")
# These statistics are always taken of each case's mean. An upper limit on any other counts every trial.
_OF_EACH_CASES_MEAN = ("mean", "min", "count", "delta", "pass@", "pass^")
# These come from predictions. A user's key may be called "f1(label)" too, so until the run's keys are known, such a
# name is read as a key.
METRICS = ("precision", "recall", "f1")
PASSED = "passed"  # Under --potato-evals, this key is worked out from the outcomes.
USAGE_KEYS = ("usage.cost", "usage.tokens", "usage.calls", "usage.seconds")  # Lower is better for each.
NO_BASELINE = "none"


class Threshold(NamedTuple):
    """A `Threshold` is a limit on a statistic.

    For 'p95(latency[search])<=2', `name` is "p95(latency[search])", `statistic` is "p", `argument` is 95, `subject`
    is "latency[search]", `is_upper` is True, and `limit` is 2.
    """

    name: str  # the left side, as typed
    statistic: str
    argument: Fraction  # the NN of pNN, or the K of pass@K
    subject: str  # KEY or KEY[TAG]
    is_upper: bool
    limit: Fraction
    shown_limit: str
    is_relative: bool  # a delta in percent of the baseline's mean
    has_no_side: bool = False  # written with a bare =, which stands for >=

    @property
    def counts_every_trial(self) -> bool:
        """Tell whether the statistic is taken over all trials, and not over each case's mean.

        Such a limit is about what really happened. Trials of 1 s and 5 s miss 'max(latency)<=4', whatever their mean.
        """
        return self.is_upper and self.statistic not in _OF_EACH_CASES_MEAN

    @property
    def target(self) -> tuple[str, Fraction, str, bool]:
        """Return what is limited, and from which side. A threshold replaces an earlier one with the same target."""
        return self.statistic, self.argument, self.subject, self.is_upper

    @property
    def rises_with_scores(self) -> bool:
        return self.statistic in _RISING_WITH_SCORES

    @property
    def wants_it_low(self) -> bool:
        return self.is_upper

    @property
    def is_implied_minimum(self) -> bool:
        """Tell whether it sets a minimum on the scores, though the user wrote only `=` and never said so."""
        return self.has_no_side and self.statistic != "count"

    @property
    def with_each_side(self) -> tuple[str, str]:
        """Return the threshold as a user would type it with <=, and with >=.

        With those signs a key that has parentheses needs its statistic: bleu(en)=0.8 becomes mean(bleu(en))<=0.8.
        """
        needs_a_statistic = self.name == self.subject and "(" in self.name
        name = f"mean({self.name})" if needs_a_statistic else self.name
        return f"{name}<={self.shown_limit}", f"{name}>={self.shown_limit}"

    def on(self, subject: str) -> "Threshold":
        """Return the same threshold on another key or tag."""
        before, _, after = self.name.rpartition(self.subject)
        return self._replace(name=before + subject + after, subject=subject)

    def admits(self, value: Fraction) -> bool:
        """Tell whether this value of the statistic meets the threshold."""
        return value <= self.limit if self.is_upper else value >= self.limit


class Direction(NamedTuple):
    """A no-regression rule names a KEY or KEY[TAG], and says which way is better."""

    subject: str
    lower_is_better: bool
    is_assumed: bool = False  # nobody said which way is better

    @property
    def name(self) -> str:
        return f"no-regression({self.subject})"

    @property
    def wants_it_low(self) -> bool:
        return self.lower_is_better


@lru_cache
def parse_threshold(text: str) -> Threshold:
    """Read KEY=MIN, STAT>=N or STAT<=N, or raise a UsageError."""
    text = escape_surrogates(text.strip())
    bound = re.fullmatch(_BOUND, text)
    if not bound and not set(text) & set("<>="):
        raise UsageError("it has no bound. A shell takes an unquoted >= or <= for a redirection, so quote the value")
    if not bound:
        raise UsageError("write KEY=MIN, STAT>=N or STAT<=N")
    name, sign, limit = bound.groups()
    # KEY=MIN is Potato's form: it prints its bound as a float, and any text is a key in it.
    is_potato_form = sign == "="
    statistic, argument, subject = _split_statistic(name, any_key=is_potato_form)
    is_relative = statistic == "delta" and limit.endswith("%")
    number = parse_number(limit[:-1] if is_relative else limit)
    if number is None:
        hint = " (only delta takes a %)" if "%" in limit and not is_relative else ""
        raise UsageError(f"the bound {limit!r} is not a finite number{hint}")
    if is_potato_form and not is_relative and Decimal(repr(float(number))) == number:
        limit = repr(float(number))
    return Threshold(
        name=name,
        statistic=statistic,
        argument=argument,
        subject=subject,
        is_upper=sign == "<=",
        limit=number,
        shown_limit=limit,
        is_relative=is_relative,
        has_no_side=is_potato_form,
    )


def _split_statistic(name: str, any_key: bool) -> tuple[str, Fraction, str]:
    """Return the statistic, its argument, and the key that it is taken of.

    "pass@3(correct)" gives ("pass@", 3, "correct"), and a bare "correct" gives ("mean", 0, "correct").
    With `any_key`, a name such as "bleu(en)" is a key. Without it, that is taken for a mistyped statistic.
    """
    call = re.fullmatch(_CALL, name)
    function = call["function"] if call else ""
    with_argument = re.fullmatch(_WITH_AN_ARGUMENT, function)
    if not call or not (with_argument or function in STATISTICS):
        if call and not any_key and function not in METRICS:
            known = ", ".join([*STATISTICS, "pNN", "pass@K", "pass^K", *METRICS[:-1]]) + f" or {METRICS[-1]}"
            raise UsageError(f"{function} is not {known}. If {name} is a key, write mean({name})")
        if not any_key and (name.count("(") != name.count(")") or name.count("[") != name.count("]")):
            raise UsageError("a bracket is not closed")
        return "mean", Fraction(0), name
    statistic, digits = filter(None, with_argument.groups()) if with_argument else (function, "0")
    argument, subject = Fraction(digits), call["subject"].strip()
    if not subject:
        raise UsageError(f"{name} names no key")
    if statistic == "p" and argument > 100:
        raise UsageError("a percentile lies between p0 and p100")
    if statistic.startswith("pass") and argument < 1:
        raise UsageError(f"the K of {statistic}K is at least 1")
    return ("p", Fraction(50), subject) if statistic == "median" else (statistic, argument, subject)


def parse_direction(text: str) -> Direction:
    """Read a no-regression rule: KEY, KEY:lower or KEY:higher. Any other colon is part of the key."""
    text = escape_surrogates(text.strip())
    subject, colon, way = text.rpartition(":")
    if not colon or way not in ("lower", "higher"):
        is_usage = text.partition("[")[0] in USAGE_KEYS
        return Direction(text, lower_is_better=is_usage, is_assumed=not is_usage)
    if not subject:
        raise UsageError("it names no key")
    return Direction(subject, lower_is_better=way == "lower")


def needs_a_baseline(rule: Threshold | Direction) -> bool:
    """Tell whether the rule compares the run with a baseline."""
    return isinstance(rule, Direction) or rule.statistic == "delta"


def parse_unscored(text: str) -> Fraction | None:
    """Return the share of trials that may lack a score, or None if the setting is no percentage."""
    if text in ("fail", "zero", "ignore"):
        return None
    percent = parse_number(text[:-1]) if text.endswith("%") else None
    if percent is None or not 0 <= percent <= 100:
        raise UsageError("choose from fail, zero, ignore, or a percentage")
    return percent / 100


def parse_rate(text: str) -> Fraction:
    """Read the value of --potato-min-pass-rate."""
    rate = parse_number(text)
    if rate is None or not 0 <= rate <= 1:
        raise UsageError("a rate is a number from 0 to 1")
    return rate


def pass_rate_threshold(minimum: str, variant: str | None) -> Threshold:
    """Return --potato-min-pass-rate as a threshold, so that it is judged and shown like any other."""
    name = f"pass rate[{variant}]" if variant else "pass rate"
    return Threshold(
        name=name,
        statistic="mean",
        argument=Fraction(0),
        subject=name,
        is_upper=False,
        limit=parse_rate(minimum),
        shown_limit=minimum,
        is_relative=False,
    )


@dataclass(frozen=True)
class Gate:
    """A `Gate` has the options that decide a verdict. Shards and records store it, so its values stay as typed."""

    threshold: list[str] = field(default_factory=list)
    no_regression: list[str] = field(default_factory=list)
    min_pass_rate: str | None = None
    unscored: str = "fail"
    baseline: str | None = None
    no_gate: bool = False
    accept: bool = False
    accept_new: bool = False

    @property
    def makes_a_baseline(self) -> bool:
        """Tell whether the run is to be written to the baseline file, and not compared with it."""
        return self.accept or self.accept_new

    @property
    def has_checks(self) -> bool:
        return bool(self.threshold or self.no_regression or self.min_pass_rate)

    @property
    def rules(self) -> list[Threshold | Direction]:
        """Return the rules that are on a key, which is all of them but the pass rate."""
        return [*map(parse_threshold, self.threshold), *map(parse_direction, self.no_regression)]

    @property
    def allowed_loss(self) -> Fraction | None:
        """Return the share of trials that may raise an error or lack a score, if a percentage was given."""
        return parse_unscored(self.unscored)

    def extended(self, given: Mapping[str, Any]) -> "Gate":
        """Return this gate with the `given` rules added, and with the other `given` settings in place of its own."""
        # Accepting is what one pytest command does. Whatever judges its run again must make the comparisons.
        changes: dict[str, Any] = {"accept": False, "accept_new": False}
        changes |= {each.name: given[each.name] for each in fields(self) if each.name in given}
        own = {"threshold": self.threshold, "no_regression": self.no_regression}
        if given.get("baseline") == NO_BASELINE:
            changes["baseline"] = None
            own = without_comparisons(own)
        for name in ("threshold", "no_regression"):
            changes[name] = list(dict.fromkeys([*own[name], *given.get(name, ())]))
        return replace(self, **changes)

    @property
    def needs_a_baseline(self) -> bool:
        return any(map(needs_a_baseline, self.rules))

    def validate(self) -> None:
        """Raise a UsageError if a rule needs a baseline and none is given."""
        if self.needs_a_baseline and not self.baseline:
            raise UsageError(
                "no-regression and delta() compare with a baseline, and none is given. "
                "Add --potato-baseline=latest (--baseline for the command), or a run's id or path."
            )


def without_comparisons(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return these options without the rules that need a baseline."""
    thresholds = [text for text in given.get("threshold", ()) if not needs_a_baseline(parse_threshold(text))]
    return {**given, "threshold": thresholds, "no_regression": []}


def is_path(reference: str) -> bool:
    """Tell whether a baseline is named by its path, and not by an id or as `latest`."""
    return any(char in reference for char in "./\\")
