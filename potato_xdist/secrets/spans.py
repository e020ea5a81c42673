"""Places in a text, and blanking them."""

from collections.abc import Callable, Iterable, Iterator

Span = tuple[int, int]

MARK = "<redacted>"


def occurrences(text: str, literals: Iterable[str]) -> Iterator[Span]:
    """Each place where one of the literals stands in the text."""
    for literal in literals:
        end = 0
        while (start := text.find(literal, end)) >= 0:
            end = start + len(literal)
            yield start, end


def blank(text: str, spans: Iterable[Span], mark: Callable[[str], str] = lambda _: MARK) -> str:
    """The text with one mark in place of each run of spans that overlap or touch. `mark` is given the run's text."""
    runs: list[Span] = []
    for start, end in sorted(spans):
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(runs[-1][1], end)
        else:
            runs.append((start, end))
    parts: list[str] = []
    position = 0
    for start, end in runs:
        parts += [text[position:start], mark(text[start:end])]
        position = end
    return "".join([*parts, text[position:]])
