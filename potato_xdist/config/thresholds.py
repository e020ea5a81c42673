"""The threshold language, shared by the command line, the ini file and stored runs."""

import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.errors import UsageError
from potato_xdist.util.text import escape_surrogates

# Left for `re` to compile on use, as every pytest run imports this module.
_BOUND = r"(?s)(?P<name>.*?[^<>=!\s])\s*(?P<sign>>=|<=|=)\s*(?P<limit>[^<>=]*)"
_NUMBER = r"(?a)[-+]?(\d{1,100}\.?\d{0,100}|\.\d{1,100})([eE][-+]?\d{1,2})?"
_CALL = r"(?s)(?P<function>[\w@^.]+)\s*\((?P<subject>.*)\)"
_STATISTIC = r"(mean|min|max|sum|count|median|delta)()|(p)(\d{1,9}(?:\.\d{1,9})?)|(pass[@^])(\d{1,9})"
_STATISTICS = "mean, min, max, sum, count, median, pNN, pass@K, pass^K, delta, precision, recall or f1"
METRICS = ("precision", "recall", "f1")  # of predictions. Until the keys are known, each stands like one.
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

    @property
    def counts_every_trial(self) -> bool:
        """Such a bound limits what really happened, which a case's average would understate."""
        return self.is_upper and self.statistic in ("sum", "max", "p")

    @property
    def target(self) -> tuple[str, Fraction, str, bool]:
        """What is bounded, and from which side."""
        return self.statistic, self.argument, self.subject, self.is_upper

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
    number = limit.removesuffix("%") if statistic == "delta" else limit
    if not re.fullmatch(_NUMBER, number):
        raise UsageError(f"the bound {limit!r} is not a finite number{' (only delta takes a %)' * ('%' in number)}")
    is_relative = number != limit
    if is_potato_form and not is_relative and Decimal(repr(float(limit))) == Decimal(limit):
        limit = repr(float(limit))
    return Threshold(name, statistic, argument, subject, sign == "<=", Fraction(Decimal(number)), limit, is_relative)


def _split_statistic(name: str, any_key: bool) -> tuple[str, Fraction, str]:
    call = re.fullmatch(_CALL, name)
    known = call and re.fullmatch(_STATISTIC, call["function"])
    if not call or not known:
        if call and not any_key and call["function"] not in METRICS:
            raise UsageError(f"{call['function']} is not {_STATISTICS}. If {name} is a key, write mean({name})")
        if not any_key and (name.count("(") != name.count(")") or name.count("[") != name.count("]")):
            raise UsageError("a bracket is not closed")
        return "mean", Fraction(0), name
    statistic, digits = (group for group in known.groups() if group is not None)
    argument, subject = Fraction(digits or 0), call["subject"].strip()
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
    percent = text.removesuffix("%").strip()
    if percent == text or not re.fullmatch(_NUMBER, percent) or not 0 <= Decimal(percent) <= 100:
        raise UsageError("choose from fail, zero, ignore, or a percentage")
    return Fraction(Decimal(percent)) / 100


def parse_rate(text: str) -> Fraction:
    if not re.fullmatch(_NUMBER, text) or not 0 <= Decimal(text) <= 1:
        raise UsageError("a rate is a number from 0 to 1")
    return Fraction(Decimal(text))
