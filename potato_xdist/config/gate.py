"""The threshold language, shared by the command line, the ini file and stored runs.

The options that decide a verdict.
"""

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

# Left for `re` to compile on use, as every pytest run imports this module.
_BOUND = r"(?s)(?P<name>.*?[^<>=!\s])\s*(?P<sign>>=|<=|=)\s*(?P<limit>[^<>=]*)"
_CALL = r"(?s)(?P<function>[\w@^.]+)\s*\((?P<subject>.*)\)"
_WITH_AN_ARGUMENT = r"(p)(\d{1,9}(?:\.\d{1,9})?)|(pass[@^])(\d{1,9})"
# Those without an argument. scoring/checks/bound.py works each out.
STATISTICS = ("mean", "min", "max", "sum", "count", "median", "delta")
# A higher score never lowers these. Only a bound on one of them tells which scores are bad, or can take 0 for one.
_RISING_WITH_SCORES = ("mean", "min", "max", "sum", "delta", "p", "pass@", "pass^")
METRICS = ("precision", "recall", "f1")  # of predictions. Until the keys are known, each stands like one.
PASSED = "passed"  # the key that is worked out from the outcomes under --potato-evals
USAGE_KEYS = ("usage.cost", "usage.tokens", "usage.calls", "usage.seconds")  # of model calls; lower is better


class Threshold(NamedTuple):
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
        """Such a bound limits what really happened, which a case's average would understate."""
        return self.is_upper and self.statistic in ("sum", "max", "p")

    @property
    def target(self) -> tuple[str, Fraction, str, bool]:
        """What is bounded, and from which side."""
        return self.statistic, self.argument, self.subject, self.is_upper

    @property
    def rises_with_scores(self) -> bool:
        return self.statistic in _RISING_WITH_SCORES

    @property
    def wants_it_low(self) -> bool:
        return self.is_upper

    @property
    def is_implied_minimum(self) -> bool:
        """Whether it takes higher scores for better, though the user never said so."""
        return self.has_no_side and self.rises_with_scores

    @property
    def with_each_side(self) -> tuple[str, str]:
        """The bound as one would type it with <=, and with >=. There, a key with parentheses needs its mean()."""
        needs_a_statistic = self.name == self.subject and "(" in self.name
        name = f"mean({self.name})" if needs_a_statistic else self.name
        return f"{name}<={self.shown_limit}", f"{name}>={self.shown_limit}"

    def on(self, subject: str) -> "Threshold":
        """The same bound, on another subject."""
        before, _, after = self.name.rpartition(self.subject)
        return self._replace(name=before + subject + after, subject=subject)

    def admits(self, value: Fraction) -> bool:
        return value <= self.limit if self.is_upper else value >= self.limit


class Direction(NamedTuple):
    """A KEY or KEY[TAG], and which way is better."""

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
    return Threshold(name, statistic, argument, subject, sign == "<=", number, limit, is_relative, is_potato_form)


def _split_statistic(name: str, any_key: bool) -> tuple[str, Fraction, str]:
    """The statistic, its argument and its subject. A bare subject stands for its mean."""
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
    text = escape_surrogates(text.strip())
    subject, colon, way = text.rpartition(":")
    if not colon or way not in ("lower", "higher"):
        is_usage = text.partition("[")[0] in USAGE_KEYS
        return Direction(text, lower_is_better=is_usage, is_assumed=not is_usage)
    if not subject:
        raise UsageError("it names no key")
    return Direction(subject, lower_is_better=way == "lower")


def needs_a_baseline(rule: Threshold | Direction) -> bool:
    return isinstance(rule, Direction) or rule.statistic == "delta"


def parse_unscored(text: str) -> Fraction | None:
    """The share of trials that may lack a score, if the setting is a percentage."""
    if text in ("fail", "zero", "ignore"):
        return None
    percent = parse_number(text[:-1]) if text.endswith("%") else None
    if percent is None or not 0 <= percent <= 100:
        raise UsageError("choose from fail, zero, ignore, or a percentage")
    return percent / 100


def parse_rate(text: str) -> Fraction:
    rate = parse_number(text)
    if rate is None or not 0 <= rate <= 1:
        raise UsageError("a rate is a number from 0 to 1")
    return rate


def pass_rate_threshold(minimum: str, variant: str | None) -> Threshold:
    """--potato-min-pass-rate, as a bound like any other."""
    name = f"pass rate[{variant}]" if variant else "pass rate"
    return Threshold(name, "mean", Fraction(0), name, False, parse_rate(minimum), minimum, False)


NO_BASELINE = "none"


@dataclass(frozen=True)
class Gate:
    """What decides a verdict. It travels in shards and records, so it holds values as they were typed."""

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
        """Whether the run is to be written to the baseline file, and not compared with it."""
        return self.accept or self.accept_new

    @property
    def has_checks(self) -> bool:
        return bool(self.threshold or self.no_regression or self.min_pass_rate)

    @property
    def rules(self) -> list[Threshold | Direction]:
        """The checks that are on a key."""
        return [*map(parse_threshold, self.threshold), *map(parse_direction, self.no_regression)]

    @property
    def allowed_loss(self) -> Fraction | None:
        """The share of trials that may raise an error or lack a score."""
        return parse_unscored(self.unscored)

    def extended(self, given: Mapping[str, Any]) -> "Gate":
        """This gate with more checks added and its other settings replaced."""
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
        if self.needs_a_baseline and not self.baseline:
            raise UsageError(
                "no-regression and delta() compare with a baseline, and none is given. "
                "Add --potato-baseline=latest (--baseline for the command), or a run's id or path."
            )


def without_comparisons(given: Mapping[str, Any]) -> dict[str, Any]:
    """These options, less the checks that need a baseline."""
    thresholds = [text for text in given.get("threshold", ()) if not needs_a_baseline(parse_threshold(text))]
    return {**given, "threshold": thresholds, "no_regression": []}


def is_path(reference: str) -> bool:
    """Whether a baseline is named by its path, and not by an id or as `latest`."""
    return any(char in reference for char in "./\\")
