"""This module writes an attempt's steps to its shard, and reads a case's steps back."""

from collections.abc import Callable, Sequence

import msgspec
from msgspec.structs import replace

from potato_xdist.model.steps import Setup, Step, TextLimit, left_out, unpacked
from potato_xdist.shards.journal import CaseLog, Journal, Span, Stepped

MAX_OF_A_CASE = 4_000_000  # characters in the steps of one attempt, with those of its subcases

_decode_step = msgspec.json.Decoder(Stepped).decode
_decode_text = msgspec.json.Decoder(str).decode


class StepWriter:
    """A `StepWriter` writes the steps of one attempt. Once they exceed `MAX_OF_A_CASE`, it leaves their texts out."""

    def __init__(self, journal: Journal, log: CaseLog) -> None:
        self._journal = journal
        self._log = log
        self._limit = TextLimit(MAX_OF_A_CASE)
        self._lines: list[Span] = []

    def write(self, step: Step) -> int:
        """Write a redacted step, and return its place among the attempt's."""
        __tracebackhide__ = True
        if not self._limit.admits(step):
            answer = left_out(f"the test's steps are over {MAX_OF_A_CASE:,} characters")
            step = replace(step, messages=(), answer=answer, setup=None, continues=None)
        after = None if step.continues is None else self._lines[step.continues]
        self._lines.append(self._journal.step(self._log, replace(step, continues=None), after))
        return len(self._lines) - 1


def read_steps(lines: Sequence[Span], read: Callable[[int, int], bytes]) -> list[Step]:
    """Return the steps on these lines of a shard. `read` returns the bytes that have an offset and a size.

    A loop's rows may share one conversation. Say that row 2 has its steps 3 and 4: for that row, they are 0 and 1.
    The first then continues nothing, so it gets the setup that it had from the steps before it.
    """

    def line_at(span: Span) -> Stepped:
        return _decode_step(read(span.offset, span.size))

    def text_at(name: str) -> str:
        offset, size = map(int, name.split("+"))  # as in "1200+3002"
        return _decode_text(read(offset, size))

    def setup_of(line: Stepped) -> Setup | None:
        while line.step.setup is None and line.after:
            line = line_at(line.after)
        return line.step.setup

    places = {span.offset: place for place, span in enumerate(lines)}
    steps = []
    for line in map(line_at, lines):
        if line.after and line.after.offset in places:
            line.step.continues = places[line.after.offset]
        else:
            line.step.setup = setup_of(line)
        steps.append(unpacked(line.step, text_at))
    return steps
