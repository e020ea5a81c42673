"""The last part of a record: each trial's steps, and each of their long texts once. Each has a line of its own."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO

import msgspec
from msgspec import Struct

from potato_xdist.model.results import Result
from potato_xdist.model.step_texts import Allowance, left_out, packed, text_digest, unpacked
from potato_xdist.model.steps import Step

MAX_OF_A_RUN = 200_000_000  # characters in the steps of one record
START = b'],"steps":[\n'  # the line that ends the results, if steps follow

_encode = msgspec.json.Encoder().encode


class _Text(Struct, tag_field="t", tag="text", gc=False):
    name: str
    text: str


class _Trial(Struct, tag_field="t", tag="trial", gc=False):
    example_id: str
    trial: int
    steps: list[Step]


class _Key(Struct, gc=False):
    """What tells one line from the others."""

    name: str = ""
    example_id: str = ""
    trial: int = 0


_decode_key = msgspec.json.Decoder(_Key).decode


def lines_of(trials: Iterable[Result], steps_of: Callable[[Result], list[Step]]) -> Iterator[bytes]:
    """Yield the lines for these trials, up to the first whose steps would take the record over its limit."""
    allowance = Allowance(MAX_OF_A_RUN)
    written: set[bytes] = set()
    new_texts: list[_Text] = []

    def store(text: str) -> str:
        digest = text_digest(text)
        if digest not in written:
            written.add(digest)
            new_texts.append(_Text(digest.hex(), text))
        return digest.hex()

    for trial in trials:
        steps = steps_of(trial)
        if not all(map(allowance.admits, steps)):
            return
        line = _Trial(trial.id, trial.trial, [packed(step, store) for step in steps])
        yield from map(_encode, (*new_texts, line))
        new_texts.clear()


class StoredSteps:
    """Finds a trial's steps among such lines. It keeps only their offsets in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        """The `file` stands at the first of the lines."""
        self._offsets: dict[str | tuple[str, int], int] = {}
        offset = file.tell()
        for line in file:
            if line.startswith(b"{"):
                key = _decode_key(line.rstrip(b",\n"))
                self._offsets[key.name or (key.example_id, key.trial)] = offset
            offset += len(line)

    def read(self, trial: Result, file: IO[bytes]) -> list[Step]:
        def line(key: str | tuple[str, int]) -> bytes:
            file.seek(self._offsets[key])
            return file.readline().rstrip(b",\n")

        if (trial.id, trial.trial) not in self._offsets:
            return [Step("", answer=left_out(f"the record had no room for this case's steps ({trial.step_count:,})"))]
        steps = msgspec.json.decode(line((trial.id, trial.trial)), type=_Trial).steps
        return [unpacked(step, lambda name: msgspec.json.decode(line(name), type=_Text).text) for step in steps]
