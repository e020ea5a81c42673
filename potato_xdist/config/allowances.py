"""The values of --potato-budget, --potato-rate and --potato-price."""

import re
from typing import NamedTuple

from potato_xdist.errors import UsageError

_NUMBER = r"\s*(\d[\d_]{0,20}\.?\d{0,20}|\.\d{1,20})\s*"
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
    match = re.fullmatch(rf"\${_NUMBER}|{_NUMBER}(tokens)?", text.lower(), re.ASCII)
    if not match:
        raise UsageError("give US dollars, as in 5, or tokens, as in 2000000tokens")
    return Budget(_number(match[1] or match[2]), bool(match[3]))


def parse_request_rate(text: str) -> float:
    """In requests a second."""
    match = re.fullmatch(rf"{_NUMBER}/\s*(\w+)", text.lower(), re.ASCII)
    if not match or match[2] not in _SECONDS or not _number(match[1]):
        raise UsageError("give a number of requests above 0, then /s, /min or /h")
    return _number(match[1]) / _SECONDS[match[2]]


def parse_price(text: str) -> Price:
    match = re.fullmatch(rf"(.+?)\s*={_NUMBER},{_NUMBER}(?:,{_NUMBER})?", text, re.ASCII)
    if not match:
        raise UsageError("write MODEL=IN,OUT or MODEL=IN,OUT,CACHED, in dollars for a million tokens")
    return Price(match[1], _number(match[2]), _number(match[3]), _number(match[4] or match[2]))


def _number(text: str) -> float:
    return float(text.replace("_", ""))
