"""How a number is written in any option."""

import re
from decimal import Decimal
from fractions import Fraction

# Left for `re` to compile on use, as every pytest run imports this module.
NUMBER = r"[-+]?(?:[0-9][0-9_]{0,100}\.?[0-9]{0,100}|\.[0-9]{1,100})(?:[eE][-+]?[0-9]{1,3})?"
_LARGEST = 10**300


def parse_number(text: str) -> Fraction | None:
    """Exactly the decimal that was typed. None if it is no number, or too large for a float."""
    if not re.fullmatch(NUMBER, text.strip()):
        return None
    number = Fraction(Decimal(text.replace("_", "")))
    return number if abs(number) < _LARGEST else None
