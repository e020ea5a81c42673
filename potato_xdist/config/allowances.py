"""The values of --potato-budget, --potato-rate and --potato-price."""

from typing import NamedTuple

from potato_xdist.config.numbers import parse_number
from potato_xdist.errors import UsageError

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
