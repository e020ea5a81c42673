"""Places in a text, and blanking them."""

from collections.abc import Iterable, Iterator

Span = tuple[int, int]

MARK = "<redacted>"


def occurrences(text: str, literals: Iterable[str]) -> Iterator[Span]:
    """Each place where one of the literals stands in the text."""
    for literal in literals:
        end = 0
        while (start := text.find(literal, end)) >= 0:
            end = start + len(literal)
            yield start, end


def blank(text: str, spans: Iterable[Span]) -> str:
    """The text with one mark in place of each run of spans that overlap or touch."""
    parts: list[str] = []
    position = 0
    for start, end in sorted(spans):
        if start > position or not parts:
            parts += [text[position:start], MARK]
        position = max(position, end)
    return "".join([*parts, text[position:]])
