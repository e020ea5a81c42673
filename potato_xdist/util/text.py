"""Users' text, made safe to store and to show."""

import os
import re
from collections.abc import Collection
from itertools import islice

# CI runners obey lines that start with "::", and "##[" or "##vso[" anywhere.
_RUNNER_COMMAND = re.compile(r"^\s*:(?=:)|#(?=#(?:vso)?\[)")
# Controls, line breaks, what reorders the text around it, and what XML can't hold. Not the spaces and joiners of prose.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_surrogates(text: str) -> str:
    """Spell out lone surrogates, which no UTF-8 file can hold."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, except those in `keep`."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def escape_for_terminal(line: str) -> str:
    """A line that neither a terminal nor a CI runner will act on."""
    return _RUNNER_COMMAND.sub(r"\g<0>\\", printable(line))


def escape_lines_for_terminal(text: str) -> str:
    return "\n".join(map(escape_for_terminal, text.split("\n")))


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... [{len(text) - limit:,} more characters]"


def from_difference(first: str, second: str, lead: int) -> tuple[str, str]:
    """Two texts without the start that they share, but for its last `lead` characters."""
    cut = len(os.path.commonprefix([first, second])) - lead  # noqa: RUF071
    return ("..." + first[cut:], "..." + second[cut:]) if cut > 3 and first != second else (first, second)


def listing(names: Collection[str], limit: int = 10) -> str:
    shown = ", ".join(shorten(name, 300) for name in islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def number(value: float | None, sign: str = "", digits: int = 3) -> str:
    """The one way to write a figure: three significant digits, and no exponent. A whole number has no decimals."""
    if value is None:
        return "n/a"
    if not value:
        return "0"
    if not 1e-12 <= abs(value) < 1e15:
        return f"{value:{sign}.{digits - 1}e}"
    return f"{value:{sign},.{0 if value == int(value) else decimals(value, digits)}f}"


def decimals(value: float, digits: int) -> int:
    """How many it takes to show so many significant digits."""
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return max(0, digits - 1 - exponent)


def probability(p_value: float | None) -> str:
    return "< 0.001" if p_value is not None and p_value < 0.001 else number(p_value)


def apart(first: float | None, second: float | None, sign: str = "") -> tuple[str, str]:
    """Two numbers, with as many digits as it takes to tell them apart."""
    for digits in range(3, 18) if first is not None and second is not None else ():
        one, other = number(first, sign, digits), number(second, sign, digits)
        if float(one.replace(",", "")) != float(other.replace(",", "")):
            return one, other
    return number(first, sign), number(second, sign)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number:,} {noun}s"
