"""Gives each row the tags and the group that its cells name."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from potato_xdist.datasets.columns import cells_of, none_if_blank
from potato_xdist.datasets.ids import Checkout
from potato_xdist.datasets.rows import Row
from potato_xdist.secrets.in_names import redact_name
from potato_xdist.util.text import escape_surrogates

# With the forms that Chinese, Japanese and Arabic keyboards type.
_SEPARATOR = re.compile(
    "[,;|\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH VERTICAL LINE}"
    "\N{IDEOGRAPHIC COMMA}\N{HALFWIDTH IDEOGRAPHIC COMMA}\N{ARABIC COMMA}\N{ARABIC SEMICOLON}]"
)


def set_tags(rows: list[Row], columns: Sequence[str], checkout: Checkout, notes: list[str]) -> None:
    for column in columns:
        for row, cell in zip(rows, cells_of(rows, column), strict=True):
            row.tags = (*row.tags, *_tags_in(checkout.relative(cell)))
    notes += _unify(rows)


def set_groups(rows: list[Row], column: str, checkout: Checkout) -> None:
    for row, cell in zip(rows, cells_of(rows, column), strict=True):
        if cell is not None:
            row.group = _as_written(str(checkout.relative(cell))).lower() or None


def _tags_in(cell: Any) -> Iterator[str]:
    if isinstance(cell, str):
        cell = _SEPARATOR.split(_as_written(cell))  # first, as a secret may hold a comma
    elif hasattr(cell, "tolist"):  # Parquet's lists reach pandas as arrays
        cell = cell.tolist()
    tags = cell if isinstance(cell, list | tuple | set) else [cell]
    return filter(None, (_as_written(str(tag)) for tag in tags if none_if_blank(tag) is not None))


@lru_cache(maxsize=1_000)  # rows share a few tags and groups
def _as_written(text: str) -> str:
    return redact_name(escape_surrogates(text.strip()))


def _unify(rows: list[Row]) -> list[str]:
    """Give each tag its commonest letter case, or a threshold on it would silently miss some of its rows."""
    uses = Counter(tag for row in rows for tag in row.tags)
    usual = {tag.lower(): tag for tag in sorted(uses, key=lambda tag: (uses[tag], tag))}
    if len(usual) < len(uses):
        for row in rows:
            row.tags = [usual[tag.lower()] for tag in row.tags]
    return [f"the tag {tag!r} was read as {usual[tag.lower()]!r}" for tag in sorted(uses) if tag != usual[tag.lower()]]
