"""This module reads the values of the options that are no rules of the gate: numbers, limits, hosts and filters."""

import operator
import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.errors import UsageError

# These are words of --potato-where, as in 'failed or correct=none'.
FAILED = "failed"
UNSCORED = "none"

# `re` compiles these patterns when they are first used, because every pytest run imports this module.
NUMBER = r"[-+]?(?:[0-9][0-9_]{0,100}\.?[0-9]{0,100}|\.[0-9]{1,100})(?:[eE][-+]?[0-9]{1,3})?"
_CONDITION = (
    rf"(?s)(?:{FAILED}|(?P<subject>.+?)\s*(?:(?P<sign>[<>!]=|[<>]|==?)\s*(?P<limit>{NUMBER})|==?\s*{UNSCORED}))"
    r"(?:\s+or\s+(?=.)|\s+in\s+(?P<source>.+)|\Z)"
)
_SIGNS = {"<=": operator.le, ">=": operator.ge, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "=": operator.eq}
_LARGEST = 10**300
_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_LOOPBACK = ("127.0.0.1", "::1", "0.0.0.0")
_USUAL_PORTS = (None, 80, 443)
_ANY_PORT = -1


def parse_number(text: str) -> Fraction | None:
    """Return exactly the decimal that was typed, or None if it is no number or is too large for a float."""
    if not re.fullmatch(NUMBER, text.strip()):
        return None
    number = Fraction(Decimal(text.replace("_", "")))
    return number if abs(number) < _LARGEST else None


class Budget(NamedTuple):
    """A `Budget` is the most that a run may spend on model calls, in US dollars or in tokens."""

    amount: float
    is_in_tokens: bool

    def __str__(self) -> str:
        return f"{self.amount:,.0f} tokens" if self.is_in_tokens else f"${self.amount:g}"


class Price(NamedTuple):
    """A `Price` says what a million tokens of a model cost, in US dollars."""

    model: str
    input: float
    output: float
    cached: float  # for the input tokens that the provider had cached


def parse_budget(text: str) -> Budget:
    """Read a value of --potato-budget, such as 5, $5 or 2000000tokens."""
    text = text.lower()
    is_in_tokens = text.endswith("tokens")
    amount = _amount(text.removesuffix("tokens") if is_in_tokens else text.removeprefix("$"))
    if amount is None:
        raise UsageError("give US dollars, as in 5, or tokens, as in 2000000tokens")
    return Budget(amount, is_in_tokens)


def parse_request_rate(text: str) -> float:
    """Read a value of --potato-rate, such as 600/min, and return it in requests a second."""
    number, _, unit = text.lower().partition("/")
    requests = _amount(number)
    if not requests or unit.strip() not in _SECONDS:
        raise UsageError("give a number of requests above 0, then /s, /min or /h")
    return requests / _SECONDS[unit.strip()]


def parse_price(text: str) -> Price:
    """Read a value of --potato-price. Cached input costs as much as other input, unless it has its own price."""
    model, _, numbers = text.rpartition("=")
    match [_amount(number) for number in numbers.split(",")]:
        case [float(of_input), float(of_output)] if model.strip():
            return Price(model.strip(), of_input, of_output, of_input)
        case [float(of_input), float(of_output), float(of_cached)] if model.strip():
            return Price(model.strip(), of_input, of_output, of_cached)
    raise UsageError("write MODEL=IN,OUT or MODEL=IN,OUT,CACHED, in dollars for a million tokens")


def _amount(text: str) -> float | None:
    """Return the number, or None unless it is a number of 0 or more."""
    number = parse_number(text)
    return None if number is None or number < 0 else float(number)


class Host(NamedTuple):
    """A `Host` is a server's name and port."""

    name: str
    port: int | None  # None for HTTP's and HTTPS's own

    @classmethod
    def at(cls, name: str, port: int | None) -> "Host":
        """Return the host in one spelling, so that 127.0.0.1:80 and LOCALHOST are equal."""
        name = name.lower().strip("[]").rstrip(".")
        return cls("localhost" if name in _LOOPBACK else name, None if port in _USUAL_PORTS else port)

    @property
    def at_any_port(self) -> "Host":
        return self._replace(port=_ANY_PORT)

    def covers(self, other: "Host") -> bool:
        """Tell whether `other` is this host. localhost:* covers every port of localhost."""
        return self.name == other.name and self.port in (other.port, _ANY_PORT)

    def __str__(self) -> str:
        return self.name if self.port is None else f"{self.name}:{self.port}"


def parse_host(text: str) -> Host:
    """Read a value of --potato-model-host, which may be written as a URL."""
    match = re.fullmatch(r"(?a)(?:https?://)?([\w.-]+|\[[\w:.]+\])(?::(\d{1,5}|\*))?(?:/\S*)?", text)
    if not match:
        raise UsageError("write HOST, HOST:PORT, or HOST:* for any port")
    name, port = match.groups()
    return Host.at(name, _ANY_PORT if port == "*" else int(port) if port else None)


class Condition(NamedTuple):
    """A `Condition` is one part of --potato-where, such as correct<1, correct=none or failed."""

    subject: str | None  # None for the cases that failed
    sign: str | None  # None for just those without a score
    limit: float

    def admits(self, score: float) -> bool:
        return bool(self.sign and _SIGNS[self.sign](score, self.limit))


class WhereFilter(NamedTuple):
    """A `WhereFilter` picks the cases that meet any of its conditions, in the run that `source` names."""

    conditions: list[Condition]
    source: str | None


def parse_where(text: str) -> WhereFilter:
    """Read conditions that are joined by `or`, and perhaps end in a run, as in 'correct<1 or failed in ci-0002'."""
    conditions = []
    source = None
    start = 0
    while start < len(text):
        match = re.compile(_CONDITION).match(text, start)
        if not match:
            raise UsageError(f"write KEY<N (or <=, >, >=, =, !=), KEY={UNSCORED} or {FAILED}, and quote it in a shell")
        if re.search(rf"[<>=]\s*{NUMBER}\s+and\s", match["subject"] or ""):
            raise UsageError("conditions can only be joined by `or`. Narrow the run further with -k")
        sign = match["sign"] and match["sign"].replace("==", "=")
        conditions.append(Condition(match["subject"], sign, float((match["limit"] or "0").replace("_", ""))))
        source = match["source"]
        start = match.end()
    return WhereFilter(conditions, source)
