"""This module makes users' text safe to store and to show, and writes numbers and lists for messages."""

import os
import re
import unicodedata
from collections.abc import Collection
from itertools import islice
from typing import NamedTuple

# CI runners obey lines that start with "::", and "##[" or "##vso[" anywhere.
_RUNNER_COMMAND = re.compile(r"^\s*:(?=:)|#(?=#(?:vso)?\[)")
# This matches control characters, line breaks, what reorders the text around it, and what XML can't hold. It leaves the
# spaces and joiners of prose alone.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# This matches a letter as pytest escapes it in an id. It matches a doubled backslash too, so that what follows that is
# not taken for an escape.
_ESCAPED_LETTER = re.compile(r"\\\\|\\(x[89a-f][0-9a-f]|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4})")


class Respelling(NamedTuple):
    """A `Respelling` pairs a dataset's id that pytest's -k can't spell with the form that -k can."""

    spelled: str  # as it is in the test's id
    typed: str  # as it is in the dataset


def as_typed(case_id: str, respelling: Respelling | None = None) -> str:
    """Return a case's id for people to read. What is stored or given to a command is the id as pytest spells it."""
    path, separator, name = case_id.partition("::")
    function, bracket, parameters = name.partition("[")
    parameters = unescape_letters(parameters)
    if respelling:
        parameters = parameters.replace(respelling.spelled, respelling.typed, 1)
    return path + separator + function + bracket + parameters


def unescape_letters(text: str) -> str:
    """Undo pytest's escapes of what is not ASCII. Control characters stay escaped."""

    def letter(match: re.Match[str]) -> str:
        return printable(chr(int(match[1][1:], 16))) if match[1] else match[0]

    return _ESCAPED_LETTER.sub(letter, text)


def width(text: str) -> int:
    """Return how many columns a text takes in a terminal: two for a Chinese character, none for an accent or joiner."""
    return sum(
        2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
        for character in text
        if unicodedata.category(character) not in ("Mn", "Me", "Cf")
    )


def escape_surrogates(text: str) -> str:
    """Spell out lone surrogates, which no UTF-8 file can hold."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def printable(text: str, keep: str = "") -> str:
    """Spell out control characters, except those in `keep`."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text)


def escape_for_terminal(line: str) -> str:
    """Return the line in a form that neither a terminal nor a CI runner will act on."""
    return _RUNNER_COMMAND.sub(r"\g<0>\\", printable(line))


def escape_lines_for_terminal(text: str) -> str:
    """Apply `escape_for_terminal` to each line of a text, and keep the line breaks."""
    return "\n".join(map(escape_for_terminal, text.split("\n")))


def shorten(text: str, limit: int) -> str:
    """Return the first `limit` characters of a text, and say how many more it has."""
    return text if len(text) <= limit else f"{text[:limit]}... [{len(text) - limit:,} more characters]"


def from_difference(first: str, second: str, lead: int) -> tuple[str, str]:
    """Return two texts without the start that they share, apart from its last `lead` characters."""
    # With a lead of 3, "The capital is Lima" and "The capital is Oslo" become "...is Lima" and "...is Oslo".
    cut = len(os.path.commonprefix([first, second])) - lead  # noqa: RUF071
    if cut <= len("...") or first == second:
        return first, second
    return "..." + first[cut:], "..." + second[cut:]


def listing(names: Collection[str], limit: int = 10) -> str:
    """Return the first `limit` names as in "a, b and 3 more". Any that is a case's id is shown as it was typed."""
    shown = ", ".join(shorten(as_typed(name), 300) for name in islice(names, limit))
    return shown if len(names) <= limit else f"{shown} and {len(names) - limit:,} more"


def number(value: float | None, sign: str = "", digits: int = 3) -> str:
    """Write a figure as all messages and reports do, to at least `digits` significant digits. `sign` may be "+"."""
    # 0.70588 becomes 0.706, 0.5 becomes 0.500, 2.0 becomes 2, and 12345.6 becomes 12,346. Only extreme values get an
    # exponent.
    if value is None:
        return "n/a"
    if not value:
        return "0"
    if not 1e-12 <= abs(value) < 1e15:
        return f"{value:{sign}.{digits - 1}e}"
    places = 0 if value == int(value) else decimals(value, digits)
    return f"{value:{sign},.{places}f}"


def decimals(value: float, digits: int) -> int:
    """Return how many decimals it takes to show so many significant digits: 4 for three digits of 0.01234."""
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    return max(0, digits - 1 - exponent)


def probability(p_value: float | None) -> str:
    """Write a p-value. A very small one is "< 0.001"."""
    return "< 0.001" if p_value is not None and p_value < 0.001 else number(p_value)


def apart(first: float | None, second: float | None, sign: str = "") -> tuple[str, str]:
    """Write two numbers with as many digits as it takes to tell them apart, as in 0.7001 and 0.7004."""
    if first is not None and second is not None:
        for digits in range(3, 18):  # 17 digits tell any two floats apart.
            one, other = number(first, sign, digits), number(second, sign, digits)
            if float(one.replace(",", "")) != float(other.replace(",", "")):
                return one, other
    return number(first, sign), number(second, sign)


def counted(number: int, noun: str) -> str:
    """Write a count with its noun, as in "1 case" or "1,200 cases"."""
    return f"{number} {noun}" if number == 1 else f"{number:,} {noun}s"
