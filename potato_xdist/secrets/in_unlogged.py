"""Keeps secrets out of values that we store unasked: a case's parameters, and what a failed `assert` compared.

Nobody chose to log these, so they lose all that an error does (see `in_errors`), and two things more: each field that
is named like a secret, and each long word that looks random.
"""

import re
from collections.abc import Callable
from typing import Any

from potato_xdist.secrets.known import LONGEST
from potato_xdist.secrets.names import is_lookup_key, is_secret_name, is_surely_secret
from potato_xdist.secrets.shapes import looks_random
from potato_xdist.secrets.spans import MARK
from potato_xdist.util.text import shorten

_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}")


def redact_unlogged(value: Any, room: int, without_secrets: Callable[[str], str]) -> Any:
    """Return a copy of plain data without its secrets, and cut to about `room` characters.

    `without_secrets` is a `redactor` of errors. A text is cut only after that has searched it, as half of a secret
    might not be recognized.
    """

    def of_text(text: str) -> str:
        nonlocal room
        safe = without_secrets(text[:LONGEST])
        safe = shorten(_LONG_WORD.sub(lambda word: MARK if looks_random(word[0]) else word[0], safe), max(room, 200))
        room -= len(safe)
        return safe

    def of_field(name: object, item: Any) -> Any:
        return MARK if isinstance(name, str) and _holds_a_secret(name, item) else of(item)

    def of(item: Any) -> Any:
        nonlocal room
        room -= 8  # so that a value made of numbers is bounded too
        if isinstance(item, str):
            return of_text(item)
        if isinstance(item, list):
            is_pair = len(item) == 2  # such as (header, value)
            items = [of_field(item[0] if is_pair and at else None, each) for at, each in enumerate(item) if room > 0]
            return items if len(items) == len(item) else [*items, f"... [{len(item) - len(items):,} more items]"]
        if isinstance(item, dict):
            fields = {of_text(name): of_field(name, each) for name, each in item.items() if room > 0}
            return (
                fields if len(fields) == len(item) else fields | {"...": f"[{len(item) - len(fields):,} more fields]"}
            )
        return item

    return of(value)


def _holds_a_secret(name: str, value: object) -> bool:
    """Judge a field by its name: {"password": 1234} holds one, and {"token": 7} and {"key": "small"} don't."""
    if not value or value is True or len(name) > 100 or " " in name or not is_secret_name(name):
        return False
    return is_surely_secret(name) if isinstance(value, int | float) else not is_lookup_key(name, value)
