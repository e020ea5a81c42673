"""Reads a test process's shard back, as whole attempts at its cases."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from potato_xdist.model.results import NOT_RUN, Ending
from potato_xdist.shards.files import ENDING_SIZE, Shard
from potato_xdist.shards.journal import (
    Ambiguous,
    Begin,
    Called,
    CaseLog,
    End,
    Line,
    NotApplicable,
    Open,
    Score,
    Span,
    Stepped,
    SubcaseEnd,
    Value,
    decode_line,
)

# A line with its offset and size in the file. Both are 0 if it was never written.
PlacedSubcase = tuple[SubcaseEnd, int, int]


class EndedAttempt(Struct, gc=False):
    """It replaces any earlier attempt at its test, whole."""

    test: str
    subcases: Sequence[PlacedSubcase]
    end: End
    offset: int = 0
    size: int = 0
    has_ended_before: bool = False  # and pytest's verdict has since added to that of the case's body


class Replay:
    """One pass over one shard. Besides the attempts, it yields the lines of `other_kinds`, and skips the rest.

    With `SubcaseEnd` among them, it holds no subcase for its attempt.
    """

    def __init__(self, *other_kinds: type[Line]) -> None:
        self.offset = 0  # how far it has read
        self._wanted = (_start_of(End), _start_of(SubcaseEnd), *map(_start_of, other_kinds))
        self._subcases: dict[int, list[PlacedSubcase]] = defaultdict(list)  # by the number of their open attempt
        self._holds_subcases = SubcaseEnd not in other_kinds
        self._begun = 0
        self._ended: set[int] = set()

    def read(self, lines: Iterable[bytes]) -> Iterator[EndedAttempt | Line]:
        """`lines` start at `offset`. Call it again as the file grows."""
        offset, wanted, beginning = self.offset, self._wanted, _start_of(Begin)
        subcases, ended = self._subcases, self._ended
        for line in lines:
            if line.startswith(wanted):
                entry = decode_line(line)
                if type(entry) is End:
                    test = entry.result.test if entry.result else entry.test
                    yield EndedAttempt(test, subcases.pop(entry.n, ()), entry, offset, len(line), entry.n in ended)
                    ended.add(entry.n)
                elif type(entry) is SubcaseEnd and self._holds_subcases:
                    subcases[entry.n].append((entry, offset, len(line)))
                else:
                    yield entry
            elif line.startswith(beginning):
                self._begun += 1
            offset += len(line)
        self.offset = offset

    def cut_short(self, shard: Shard) -> Iterator[EndedAttempt]:
        """Once all is read, without `Begin` among the kinds: the attempts whose end a kill kept from being written."""
        if self._begun <= len(self._ended):
            return
        for log in _unended_logs(shard, self._ended):
            for subcase in log.subcases.values():
                subcase.ending = Ending(log.ending.outcome)
            *subcases, end = log.closing_lines(0.0)
            assert isinstance(end, End)
            yield EndedAttempt(log.case.test, [(each, 0, 0) for each in subcases if isinstance(each, SubcaseEnd)], end)


def _start_of(kind: type[Line]) -> bytes:
    return f'{{"t":"{kind.__struct_config__.tag}"'.encode()


def _unended_logs(shard: Shard, ended: set[int]) -> list[CaseLog]:
    """Rebuild the attempts that never ended from what they had logged."""
    logs: dict[int, CaseLog] = {}
    lines = shard.lines()
    offset = len(next(lines))  # the head
    for line in lines:
        offset += len(line)
        entry = decode_line(line)
        if isinstance(entry, Begin) and entry.n not in ended:
            log = logs[entry.n] = CaseLog.begun_by(entry)
            # Of several cases in flight, none can be blamed for the kill.
            log.ending = Ending(NOT_RUN if entry.overlaps else "crashed", "its process died while it ran")
        elif isinstance(entry, Open) and entry.parent in logs:
            logs[entry.n] = CaseLog(entry.n, entry.case, logs[entry.parent])
        elif isinstance(entry, Value) and entry.n in logs:
            setattr(logs[entry.n].spans, entry.name, Span(offset - ENDING_SIZE - len(entry.value), len(entry.value)))
            logs[entry.n].claim_steps()
        elif isinstance(entry, Stepped) and entry.n in logs:
            logs[entry.n].unclaimed_steps.append(Span(offset - len(line), len(line)))
        elif isinstance(entry, Score | Ambiguous | NotApplicable | Called) and entry.n in logs:
            logs[entry.n].add(entry)
    return [log for log in logs.values() if not log.parent]
