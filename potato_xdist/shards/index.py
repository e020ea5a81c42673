"""This module reads the shards of test processes back, and indexes the attempts that count.

`ShardReader` turns one shard's lines into whole attempts. `ResultIndex` keeps each test's last attempt: its scores go
into a `Table`, and its logged values stay on disk until they are asked for.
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
from potato_xdist.model.results import LOGGED, NOT_RUN, Ending, Result, combine_trials, worst_outcome
from potato_xdist.model.steps import Step
from potato_xdist.model.table import Table
from potato_xdist.model.usage import Spending, UsageFigures, total_of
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

_READ_BEHIND = 3_000  # bytes before a closing line that are read with it
_BUFFER = 16_384  # bytes for each file. Cases that are neighbours by id mostly lie close together.

# This is a subcase's closing line, with its offset and size in the file. Both are 0 if it was never written.
_PlacedSubcase = tuple[SubcaseEnd, int, int]


class EndedAttempt(Struct, gc=False):
    """An `EndedAttempt` has the closing lines of one attempt. It replaces any earlier attempt at its test, whole."""

    test: str
    subcases: Sequence[_PlacedSubcase]
    end: End
    offset: int = 0  # of the `end` line
    size: int = 0  # of that line, or 0 if it was never written
    # An attempt ends a second time if pytest's outcome adds to that of the case's body. That is no retry.
    has_ended_before: bool = False


class ShardReader:
    """A `ShardReader` makes one pass over one shard, and yields its attempts.

    It also yields the lines of the `other_kinds`, and skips the rest without decoding them. If `SubcaseEnd` is one of
    those kinds, each subcase is yielded by itself, and not as a part of its attempt.
    """

    def __init__(self, *other_kinds: type[ShardLine]) -> None:
        self.offset = 0  # how far it has read
        self._wanted = (_line_prefix(End), _line_prefix(SubcaseEnd), *map(_line_prefix, other_kinds))
        self._subcases: dict[int, list[_PlacedSubcase]] = defaultdict(list)  # by the number of their open attempt
        self._holds_subcases = SubcaseEnd not in other_kinds
        self._begun = 0  # how many attempts have begun
        self._ended: set[int] = set()  # the numbers of the attempts that have ended

    def read(self, lines: Iterable[bytes]) -> Iterator[EndedAttempt | ShardLine]:
        """Yield what the lines hold. They must start at `offset`. Call this again as the file grows."""
        offset, wanted, beginning = self.offset, self._wanted, _line_prefix(Begin)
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

    def unended_attempts(self, shard: Shard) -> Iterator[EndedAttempt]:
        """Yield the attempts whose end was never written, because their process was killed.

        Call this once all lines are read. It works only if `Begin` is not among the `other_kinds`.
        """
        if self._begun <= len(self._ended):
            return
        for log in _unended_logs(shard, self._ended):
            for subcase in log.subcases.values():
                subcase.ending = Ending(log.ending.outcome)
            *subcases, end = log.closing_lines(0.0)
            assert isinstance(end, End)
            yield EndedAttempt(log.case.test, [(line, 0, 0) for line in subcases if isinstance(line, SubcaseEnd)], end)


def _line_prefix(kind: type[ShardLine]) -> bytes:
    """Return the bytes with which every line of this kind starts."""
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


class ResultIndex:
    """A `ResultIndex` collects the results of a run's shards, and remembers where each one is on disk.

    For each part, call `start_part`, and then `read` for each shard in the order of its attempts. At the end, call
    `finish`.
    """

    def __init__(self) -> None:
        self.table = Table()
        self.retries = 0
        self.has_steps = False
        self.spending = Spending()
        self._shards: list[Shard] = []
        self._reader = _OpenFiles(self._shards)  # for the cases' inputs, as each shard is read
        # Each row has three numbers here, from 3 * row: its shard's index, and the offset and size of its closing line.
        # If that line was never written, the size is 0, and the offset is an index into `_unwritten`.
        self._places = array("q")
        self._unwritten: list[SubcaseEnd | End] = []
        self._discarded_rows: list[int] = []
        self._judge_figures: dict[int, UsageFigures] = {}  # by row: what its judges' calls came to

        # These are of the part that is being read.
        self._outcomes: dict[str, str] = {}  # by test
        self._first_rows: dict[str, int] = {}  # by test: where the rows of its latest attempt start
        self._bills: dict[str, tuple[str, list[Billed]]] = {}  # by caller: its last job, and its lines in that job

    def start_part(self) -> dict[str, str]:
        """Start the next part. Return the outcome of each of its tests, in a dict that fills as shards are read."""
        self._end_part()
        return self._outcomes

    def _end_part(self) -> None:
        for _, bills in self._bills.values():
            for bill in bills:
                self.spending.add_to_the_bill(f"{bill.caller} {bill.name}", bill.figures)
        self._outcomes = {}
        self._first_rows = {}
        self._bills = {}

    def read(self, shard: Shard, conditions: Conditions | None = None) -> None:
        """Take a shard's attempts. Each replaces any earlier attempt at its test, whole.

        What its process was seen to read and write is added to `conditions`.
        """
        self._shards.append(shard)
        with contextlib.closing(self._reader):
            self._read_entries(shard, conditions)

    def _read_entries(self, shard: Shard, conditions: Conditions | None) -> None:
        reader = ShardReader(PlainTest, Called, Billed, Seen)
        for entry in chain(reader.read(shard.lines()), reader.unended_attempts(shard)):
            if isinstance(entry, EndedAttempt):
                if entry.test in self._first_rows:
                    self._discard_earlier_attempt(entry, shard.head.job)
                self._first_rows[entry.test] = first = len(self.table.ids)
                for subcase in entry.subcases:
                    self.add(*subcase)
                self.add(entry.end, entry.offset, entry.size)
                outcomes = self.table.outcomes[first:]
                self._outcomes[entry.test] = outcomes[0] if len(outcomes) == 1 else worst_outcome(outcomes)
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
        """Add a row for the result in a closing line of the latest shard. Without a `size`, the line is in no file."""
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
            self._judge_figures[len(self.table.ids)] = total_of(judged)
        self.table.add(_result_of(entry), self._reader.read(shard, span.offset, span.size) if span else None)

    def _job_of(self, row: int) -> str | None:
        """Return the job that wrote a row, or None if the attempt that would have had this row left no result."""
        return self._shards[self._places[3 * row]].head.job if row < len(self.table.ids) else None

    def _add_bill(self, bill: Billed, job: str) -> None:
        """Keep a line of the bill. A fixture that a resume sets up again replaces its earlier calls, as a case does."""
        self.spending.has_shared_answers |= bill.is_shared
        if bill.caller not in self._bills or self._bills[bill.caller][0] != job:
            self._bills[bill.caller] = job, []
        self._bills[bill.caller][1].append(bill)

    def _discard_earlier_attempt(self, attempt: EndedAttempt, job: str) -> None:
        """Mark the rows of the test's earlier attempt for `finish` to drop, and count the retry.

        Say that test_a had three subcases in rows 4 to 6, and its retry has two. Rows 4 to 6 are all dropped, so no
        subcase of the first attempt is left beside the second's.
        """
        tests = self.table.tests
        first_row = row = self._first_rows[attempt.test]
        while row < len(tests) and tests[row] == attempt.test:
            self._discarded_rows.append(row)
            self._judge_figures.pop(row, None)
            row += 1
        if not attempt.has_ended_before:
            self.retries += 1
            # What a resume runs again was mostly lost to an outage, which says nothing of the case.
            if self._job_of(first_row) == job:
                self.table.retried.add(attempt.test)

    def finish(self) -> None:
        """Drop the attempts that were replaced, and put the judges' calls of the others on the bill."""
        self._end_part()
        if self._judge_figures:
            self.spending.add_to_the_bill("judges", total_of(list(self._judge_figures.values())))
            self._judge_figures = {}
        if discarded := set(self._discarded_rows):
            kept = array("q", (row for row in range(len(self.table.ids)) if row not in discarded))
            self.table.keep(kept)
            self._places = array("q", (number for row in kept for number in self._places[3 * row : 3 * row + 3]))
            self._discarded_rows.clear()

    def results(self, order: Iterable[int]) -> Iterator[Result]:
        """Yield the results of the rows in `order`, with their logged values.

        Neighbours that share an id are the trials of one case, and become one result.
        """
        places = self._places
        with contextlib.closing(_OpenFiles(self._shards)) as reader:
            read = reader.read

            def load(row: int) -> Result:
                shard, offset, size = places[3 * row : 3 * row + 3]
                # A case's values mostly lie just before its closing line, so one read usually gets them too.
                if size:
                    start = max(0, offset - _READ_BEHIND)
                    data = read(shard, start, offset + size - start)
                    entry = decode_line(data[-size:])
                else:
                    start = sys.maxsize  # Every value lies before this, so each is read by itself.
                    data = b""
                    entry = self._unwritten[offset]
                result = _result_of(entry)
                values = {}
                for name in LOGGED:
                    if span := getattr(entry.at, name):
                        at = span.offset - start
                        values[name] = Raw(
                            data[at : at + span.size] if at >= 0 else read(shard, span.offset, span.size)
                        )
                result.load(values)
                return result

            for _, rows in groupby(order, self.table.ids.__getitem__):
                yield combine_trials(list(map(load, rows)))

    def steps(self, row: int) -> list[Step]:
        """Read the steps of one row from its shard."""
        shard, offset, size = self._places[3 * row : 3 * row + 3]
        with contextlib.closing(_OpenFiles(self._shards)) as reader:
            entry = decode_line(reader.read(shard, offset, size)) if size else self._unwritten[offset]
            return read_steps(entry.at.steps, partial(reader.read, shard))


def _result_of(entry: SubcaseEnd | End) -> Result:
    result = entry.result
    assert result
    if type(entry) is SubcaseEnd and not result.parent:  # Format 1 didn't store the parent.
        result.parent = result.id.rpartition("::")[0]
    return result


class _OpenFiles:
    """This reads from any place in any shard, even if there are more shards than a process may hold open."""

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
