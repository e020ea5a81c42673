"""Reads a test process's shard back, as whole attempts at its cases.

The attempts that count, indexed so that their logged values stay on disk until they are asked for.
"""

import contextlib
import errno
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import BinaryIO

from msgspec import Raw, Struct

from potato_xdist.errors import InputError
from potato_xdist.model.results import LOGGED, NOT_RUN, Ending, Result, combine_trials, worst
from potato_xdist.model.steps import Step
from potato_xdist.model.table import Table
from potato_xdist.model.usage import Figures, Spending, total_of
from potato_xdist.provenance.conditions import Conditions
from potato_xdist.shards.files import ENDING_SIZE, Shard
from potato_xdist.shards.journal import (
    Ambiguous,
    Begin,
    Billed,
    Called,
    CaseLog,
    End,
    NotApplicable,
    Open,
    PlainTest,
    Score,
    Seen,
    ShardLine,
    Span,
    Stepped,
    SubcaseEnd,
    Value,
    decode_line,
)
from potato_xdist.shards.steps import read_steps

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


class ShardReader:
    """One pass over one shard. Besides the attempts, it yields the lines of `other_kinds`, and skips the rest.

    With `SubcaseEnd` among them, it holds no subcase for its attempt.
    """

    def __init__(self, *other_kinds: type[ShardLine]) -> None:
        self.offset = 0  # how far it has read
        self._wanted = (_start_of(End), _start_of(SubcaseEnd), *map(_start_of, other_kinds))
        self._subcases: dict[int, list[PlacedSubcase]] = defaultdict(list)  # by the number of their open attempt
        self._holds_subcases = SubcaseEnd not in other_kinds
        self._begun = 0
        self._ended: set[int] = set()

    def read(self, lines: Iterable[bytes]) -> Iterator[EndedAttempt | ShardLine]:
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


def _start_of(kind: type[ShardLine]) -> bytes:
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


_READ_BEHIND = 3_000
_BUFFER = 16_384  # for each file, as cases that are neighbours by id mostly lie close together


class ResultIndex:
    def __init__(self) -> None:
        self.table = Table()
        self.retries = 0
        self.has_steps = False
        self.spending = Spending()
        self._shards: list[Shard] = []
        self._reader = _OpenFiles(self._shards)  # for the inputs, as each shard is taken
        self._places = array("q")  # for each row: its shard, and its line's offset and size
        self._unwritten: list[SubcaseEnd | End] = []  # stand-ins for lines never written; their offset is an index here
        self._replaced: list[int] = []
        self._judges: dict[int, Figures] = {}  # by row: what its judges' calls came to
        self._outcomes: dict[str, str] = {}
        self._first_rows: dict[str, int] = {}
        self._bills: dict[str, tuple[str, list[Billed]]] = {}  # by caller: the part's last job that it ran in

    def start_part(self) -> dict[str, str]:
        """Returns the outcome of each of the part's tests, which fills as shards are read."""
        for _, bills in self._bills.values():
            for each in bills:
                self.spending.add_to_the_bill(f"{each.caller} {each.name}", each.figures)
        self._outcomes, self._first_rows, self._bills = {}, {}, {}
        return self._outcomes

    def read(self, shard: Shard, conditions: Conditions | None = None) -> None:
        """Take a shard's attempts. Each replaces any earlier attempt at its test, whole.

        What its process was seen to read and write is added to `conditions`.
        """
        self._shards.append(shard)
        with contextlib.closing(self._reader):
            self._take_entries(shard, conditions)

    def _take_entries(self, shard: Shard, conditions: Conditions | None) -> None:
        replay = ShardReader(PlainTest, Called, Billed, Seen)
        for entry in chain(replay.read(shard.lines()), replay.cut_short(shard)):
            if isinstance(entry, EndedAttempt):
                if entry.test in self._first_rows:
                    self._replace(entry.test)
                    if not entry.has_ended_before:
                        self.retries += 1
                        # What a resume runs again was mostly lost to an outage, which says nothing of the case.
                        if self._job_of(self._first_rows[entry.test]) == shard.head.job:
                            self.table.retried.add(entry.test)
                self._first_rows[entry.test] = first = len(self.table.ids)
                for subcase in entry.subcases:
                    self.add(*subcase)
                self.add(entry.end, entry.offset, entry.size)
                outcomes = self.table.outcomes[first:]
                self._outcomes[entry.test] = outcomes[0] if len(outcomes) == 1 else worst(outcomes)
            elif isinstance(entry, Called):
                self.spending.add(entry.call)
            elif isinstance(entry, Billed):
                self._add_bill(entry, shard.head.job)
            elif isinstance(entry, Seen):
                if conditions:
                    conditions.add(entry.conditions)
            elif isinstance(entry, PlainTest):
                self._outcomes[entry.test] = entry.outcome

    def add(self, entry: SubcaseEnd | End, offset: int = 0, size: int = 0) -> None:
        """Without a `size`, the line is in no file."""
        if not entry.result:
            return
        if not size:
            offset = len(self._unwritten)
            self._unwritten.append(entry)
        if entry.at.steps:
            self.has_steps = True
        shard, span = len(self._shards) - 1, entry.at.inputs
        self._places.extend((shard, offset, size))
        if judged := [call.figures for call in entry.result.calls if call.is_judge]:
            self._judges[len(self.table.ids)] = total_of(judged)
        self.table.add(_result_of(entry), self._reader.read(shard, span.offset, span.size) if span else None)

    def _job_of(self, row: int) -> str | None:
        """Return None if the attempt that would have had this row left no result."""
        return self._shards[self._places[3 * row]].head.job if row < len(self.table.ids) else None

    def _add_bill(self, bill: Billed, job: str) -> None:
        """A fixture that a resume sets up again replaces its earlier calls, as a case does."""
        self.spending.has_shared_answers |= bill.is_shared
        if bill.caller not in self._bills or self._bills[bill.caller][0] != job:
            self._bills[bill.caller] = job, []
        self._bills[bill.caller][1].append(bill)

    def _replace(self, test: str) -> None:
        row, tests = self._first_rows[test], self.table.tests
        while row < len(tests) and tests[row] == test:
            self._replaced.append(row)
            self._judges.pop(row, None)
            row += 1

    def settle(self) -> None:
        """Drop the attempts that were replaced, and put the judges' calls of the others on the bill."""
        self.start_part()
        if self._judges:
            self.spending.add_to_the_bill("judges", total_of(list(self._judges.values())))
            self._judges = {}
        if replaced := set(self._replaced):
            kept = array("q", (row for row in range(len(self.table.ids)) if row not in replaced))
            self.table.keep(kept)
            self._places = array("q", (number for row in kept for number in self._places[3 * row : 3 * row + 3]))
            self._replaced.clear()

    def results(self, order: Iterable[int]) -> Iterator[Result]:
        """A result for each run of rows that share an id."""
        places = self._places
        with contextlib.closing(_OpenFiles(self._shards)) as reader:
            read = reader.read

            def load(row: int) -> Result:
                shard, offset, size = places[3 * row : 3 * row + 3]
                # A case's values mostly lie just before its closing line, so one read usually gets them too.
                near = max(0, offset - _READ_BEHIND) if size else sys.maxsize
                data = read(shard, near, offset + size - near) if size else b""
                entry = decode_line(data[-size:]) if size else self._unwritten[offset]
                result = _result_of(entry)
                values = {}
                for name in LOGGED:
                    if span := getattr(entry.at, name):
                        at = span.offset - near
                        values[name] = Raw(
                            data[at : at + span.size] if at >= 0 else read(shard, span.offset, span.size)
                        )
                result.load(values)
                return result

            for _, rows in groupby(order, self.table.ids.__getitem__):
                yield combine_trials(list(map(load, rows)))

    def steps(self, row: int) -> list[Step]:
        shard, offset, size = self._places[3 * row : 3 * row + 3]
        with contextlib.closing(_OpenFiles(self._shards)) as reader:
            entry = decode_line(reader.read(shard, offset, size)) if size else self._unwritten[offset]
            return read_steps(entry.at.steps, partial(reader.read, shard))


def _result_of(entry: SubcaseEnd | End) -> Result:
    result = entry.result
    assert result
    if type(entry) is SubcaseEnd and not result.parent:  # format 1
        result.parent = result.id.rpartition("::")[0]
    return result


class _OpenFiles:
    """Random access to more files than a process may hold open."""

    def __init__(self, shards: list[Shard]) -> None:
        self._shards = shards
        self._files: dict[int, BinaryIO] = {}

    def read(self, shard: int, offset: int, size: int) -> bytes:
        file = self._files.get(shard) or self._open(shard)
        file.seek(offset)
        data = file.read(size)
        if len(data) < size:
            raise InputError(f"{self._shards[shard].path} shrank while it was read. Restore it and merge again.")
        return data

    def _open(self, shard: int) -> BinaryIO:
        try:
            file = self._files[shard] = open(self._shards[shard].path, "rb", buffering=_BUFFER)  # noqa: SIM115
        except OSError as error:
            if error.errno != errno.EMFILE or not self._files:
                raise InputError(
                    f"can't read {error.filename}: {error.strerror}. Restore it and merge again."
                ) from None
            self._files.popitem()[1].close()
            return self._open(shard)
        return file

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()
