"""Makes a logged value smaller and keeps its shape, so that a long conversation still reads as one."""

from typing import Any

from msgspec.json import encode

from potato_xdist.util.text import shorten

_SHORTEST_TEXT = 80
_ROOM_FOR_AN_ITEM = 60
_FEWEST_FIELDS = 16  # a message needs all of its own
_LARGEST_EXACT = 2**53  # a browser rounds the integers beyond it


def fair_limit(sizes: list[int], allowance: int) -> int:
    """The largest that any of them may be, if the small ones stay whole."""
    for done, size in enumerate(sorted(sizes)):
        share = allowance // (len(sizes) - done)
        if size > share:
            return max(share, _SHORTEST_TEXT)
        allowance -= size
    return max(sizes, default=0)


def cut(value: Any, room: int) -> Any:
    smaller = _cut(value, room)
    # Each part keeps a little, which adds up in a value that is nested deeply.
    return smaller if len(encode(smaller)) <= 8 * room + 400 else shorten(encode(value).decode(), room)


def _cut(value: Any, room: int) -> Any:
    if isinstance(value, str):
        return shorten(value, room)
    if not isinstance(value, list | dict) or len(encode(value)) <= room:
        return value
    most = max(2, room // _ROOM_FOR_AN_ITEM)
    if isinstance(value, dict):
        fields = list(value.items())[: max(most, _FEWEST_FIELDS)]
        limit = fair_limit([len(encode(item)) for _, item in fields], room)
        rest = {"...": f"[{len(value) - len(fields):,} more fields]"} if len(fields) < len(value) else {}
        return {name: _cut(item, limit) for name, item in fields} | rest
    if len(value) > most + 1:  # the end of a conversation holds its answer
        value = [*value[: most // 2], f"... [{len(value) - most:,} more items]", *value[most // 2 - most :]]
    limit = fair_limit([len(encode(item)) for item in value], room)
    return [_cut(item, limit) for item in value]


def with_exact_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: with_exact_integers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(with_exact_integers, value))
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT else value
