"""How a number is written in any option.

The values of --potato-budget, --potato-rate and --potato-price.

A server's address, and the value of --potato-model-host.

The language of --potato-where: conditions joined by `or`, and perhaps `in` and the run to look at.
"""

import operator
import re
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from potato_xdist.errors import UsageError

# Left for `re` to compile on use, as every pytest run imports this module.
NUMBER = r"[-+]?(?:[0-9][0-9_]{0,100}\.?[0-9]{0,100}|\.[0-9]{1,100})(?:[eE][-+]?[0-9]{1,3})?"
_LARGEST = 10**300


def parse_number(text: str) -> Fraction | None:
    """Exactly the decimal that was typed. None if it is no number, or too large for a float."""
    if not re.fullmatch(NUMBER, text.strip()):
        return None
    number = Fraction(Decimal(text.replace("_", "")))
    return number if abs(number) < _LARGEST else None


_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}


class Budget(NamedTuple):
    amount: float
    is_in_tokens: bool

    def __str__(self) -> str:
        return f"{self.amount:,.0f} tokens" if self.is_in_tokens else f"${self.amount:g}"


class Price(NamedTuple):
    """In dollars for a million tokens."""

    model: str
    input: float
    output: float
    cached: float  # for the input tokens that the provider had cached


def parse_budget(text: str) -> Budget:
    text = text.lower()
    is_in_tokens = text.endswith("tokens")
    amount = _amount(text.removesuffix("tokens") if is_in_tokens else text.removeprefix("$"))
    if amount is None:
        raise UsageError("give US dollars, as in 5, or tokens, as in 2000000tokens")
    return Budget(amount, is_in_tokens)


def parse_request_rate(text: str) -> float:
    """In requests a second."""
    number, _, unit = text.lower().partition("/")
    requests = _amount(number)
    if not requests or unit.strip() not in _SECONDS:
        raise UsageError("give a number of requests above 0, then /s, /min or /h")
    return requests / _SECONDS[unit.strip()]


def parse_price(text: str) -> Price:
    model, _, numbers = text.rpartition("=")
    match [_amount(number) for number in numbers.split(",")]:
        case [float(of_input), float(of_output)] if model.strip():
            return Price(model.strip(), of_input, of_output, of_input)
        case [float(of_input), float(of_output), float(of_cached)] if model.strip():
            return Price(model.strip(), of_input, of_output, of_cached)
    raise UsageError("write MODEL=IN,OUT or MODEL=IN,OUT,CACHED, in dollars for a million tokens")


def _amount(text: str) -> float | None:
    """None unless it is a number of 0 or more."""
    number = parse_number(text)
    return None if number is None or number < 0 else float(number)


_LOOPBACK = ("127.0.0.1", "::1", "0.0.0.0")
_USUAL_PORTS = (None, 80, 443)
_ANY_PORT = -1


class Host(NamedTuple):
    name: str
    port: int | None  # None for HTTP's and HTTPS's own

    @classmethod
    def at(cls, name: str, port: int | None) -> "Host":
        name = name.lower().strip("[]").rstrip(".")
        return cls("localhost" if name in _LOOPBACK else name, None if port in _USUAL_PORTS else port)

    @property
    def at_any_port(self) -> "Host":
        return self._replace(port=_ANY_PORT)

    def covers(self, other: "Host") -> bool:
        return self.name == other.name and self.port in (other.port, _ANY_PORT)

    def __str__(self) -> str:
        return self.name if self.port is None else f"{self.name}:{self.port}"


def parse_host(text: str) -> Host:
    """It may be written as a URL."""
    match = re.fullmatch(r"(?a)(?:https?://)?([\w.-]+|\[[\w:.]+\])(?::(\d{1,5}|\*))?(?:/\S*)?", text)
    if not match:
        raise UsageError("write HOST, HOST:PORT, or HOST:* for any port")
    name, port = match.groups()
    return Host.at(name, _ANY_PORT if port == "*" else int(port) if port else None)


FAILED = "failed"
UNSCORED = "none"

_SIGNS = {"<=": operator.le, ">=": operator.ge, "!=": operator.ne, "<": operator.lt, ">": operator.gt, "=": operator.eq}
_CONDITION = re.compile(
    rf"(?:{FAILED}|(?P<subject>.+?)\s*(?:(?P<sign>[<>!]=|[<>]|==?)\s*(?P<limit>{NUMBER})|==?\s*{UNSCORED}))"
    r"(?:\s+or\s+(?=.)|\s+in\s+(?P<source>.+)|\Z)",
    re.DOTALL,
)


class Condition(NamedTuple):
    subject: str | None  # None for the cases that failed
    sign: str | None  # None for just those without a score
    limit: float

    def admits(self, score: float) -> bool:
        return bool(self.sign and _SIGNS[self.sign](score, self.limit))


class WhereFilter(NamedTuple):
    conditions: list[Condition]
    source: str | None


def parse_where(text: str) -> WhereFilter:
    conditions, start, source = [], 0, None
    while start < len(text):
        if not (match := _CONDITION.match(text, start)):
            raise UsageError(f"write KEY<N (or <=, >, >=, =, !=), KEY={UNSCORED} or {FAILED}, and quote it in a shell")
        if re.search(rf"[<>=]\s*{NUMBER}\s+and\s", match["subject"] or ""):
            raise UsageError("conditions can only be joined by `or`. Narrow the run further with -k")
        sign = match["sign"] and match["sign"].replace("==", "=")
        conditions.append(Condition(match["subject"], sign, float((match["limit"] or "0").replace("_", ""))))
        start, source = match.end(), match["source"]
    return WhereFilter(conditions, source)
