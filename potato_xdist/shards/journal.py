"""The lines that a test process writes as its tests run, and how they are read back."""

from collections.abc import Iterator
from itertools import count

import orjson

from potato_xdist.results import Identity, Json, feedback, result
from potato_xdist.shards.files import ENDING_SIZE, Shard, Sink

_VALUE = b',"value":'
_KIND = len(b'{"t":"')  # each kind of line starts with a letter of its own
_BEGIN, _ROW, _END, _TEST = b"bret"


class Draft:
    """What one attempt at a case, or one of its subcases, has logged so far."""

    def __init__(self, number: int, case: Identity) -> None:
        self.number = number
        self.case = case
        self.spans: dict[str, tuple[int, int]] = {}  # where each logged value lies in the file
        self.feedback: dict[str, Json] = {}
        self.subcases: dict[str, Draft] = {}
        self.outcome = "passed"
        self.error: str | None = None

    def closing_lines(self, outcome: str, duration: float, error: str | None) -> list[Json]:
        """A `row` for each subcase, then the `end` that makes the attempt count, whole."""
        lines: list[Json] = [
            {
                "t": "row",
                "n": self.number,
                "at": self.spans | sub.spans,
                "result": result(sub.case, sub.outcome, sub.feedback.values(), 0.0, sub.error),
            }
            for sub in self.subcases.values()
        ]
        end: Json = {"t": "end", "n": self.number, "at": self.spans}
        # A loop that broke off is a case itself: it stands for the rows that it never reached.
        if not lines or self.feedback or outcome != "passed":
            end["result"] = result(self.case, outcome, self.feedback.values(), duration, error)
        else:
            end["test"] = self.case.test
            for line in lines:
                line["result"]["duration"] = round(duration / len(lines), 6)
        return [*lines, end]


class Journal:
    def __init__(self, sink: Sink) -> None:
        self._append = sink.append
        self._numbers = count(1)

    def begin(self, case: Identity, overlaps: bool = False) -> Draft:
        draft = Draft(next(self._numbers), case)
        self._append(orjson.dumps({"t": "begin", "n": draft.number, "case": tuple(case), "overlaps": overlaps}))
        return draft

    def open_subcase(self, parent: Draft, case: Identity) -> Draft:
        draft = parent.subcases[case.id] = Draft(next(self._numbers), case)
        self._append(orjson.dumps({"t": "open", "n": draft.number, "case": tuple(case), "parent": parent.number}))
        return draft

    def value(self, draft: Draft, name: str, value: bytes) -> None:
        __tracebackhide__ = True
        start = b'{"t":"value","n":%d,"name":"%s"%s' % (draft.number, name.encode(), _VALUE)
        draft.spans[name] = (self._append(b"%s%s}" % (start, value)) + len(start), len(value))

    def score(self, draft: Draft, key: str, score: float, comment: str | None) -> None:
        __tracebackhide__ = True
        self._append(orjson.dumps({"t": "score", "n": draft.number, "key": key, "score": score, "comment": comment}))
        draft.feedback[key] = feedback(key, score, comment)

    def end(self, draft: Draft, outcome: str, duration: float, error: str | None) -> None:
        for line in draft.closing_lines(outcome, duration, error):
            self._append(orjson.dumps(line))

    def plain_test(self, test: str, outcome: str) -> None:
        self._append(orjson.dumps({"t": "test", "test": test, "outcome": outcome}))


# A `row`, `end` or `test` line, with its offset and size. The size is 0 where no such line was written.
Closing = tuple[Json, int, int]


def closings(shard: Shard) -> Iterator[Closing]:
    """The lines that close attempts, and after them the ones that a kill kept from being written."""
    offset = begun = 0
    ended: set[int] = set()
    for line in shard.lines():
        kind, size = line[_KIND], len(line)
        if kind == _END:
            entry = orjson.loads(line)
            ended.add(entry["n"])
            yield entry, offset, size
        elif kind == _BEGIN:
            begun += 1
        elif kind in (_ROW, _TEST):
            yield orjson.loads(line), offset, size
        offset += size
    if begun > len(ended):
        for draft in _replay(shard, ended):
            for sub in draft.subcases.values():
                sub.outcome = draft.outcome
            for entry in draft.closing_lines(draft.outcome, 0.0, draft.error):
                # Under a number of its own, apart from any rows that were written just before the kill.
                yield {**entry, "n": -draft.number}, 0, 0


def _replay(shard: Shard, ended: set[int]) -> list[Draft]:
    """Rebuild the attempts that never ended from what they had logged."""
    attempts: list[Draft] = []
    drafts: dict[int, Draft] = {}
    offset = 0
    for line in shard.lines():
        entry = orjson.loads(line)
        kind, number = entry["t"], entry.get("n")
        if kind == "begin" and number not in ended:
            draft = drafts[number] = Draft(number, Identity(*entry["case"]))
            # Of several cases in flight, none can be blamed for the kill.
            draft.outcome = "not run" if entry["overlaps"] else "crashed"
            draft.error = "its process died while it ran"
            attempts.append(draft)
        elif kind == "open" and entry["parent"] in drafts:
            draft = drafts[number] = Draft(number, Identity(*entry["case"]))
            drafts[entry["parent"]].subcases[draft.case.id] = draft
        elif kind == "value" and number in drafts:
            start = line.index(_VALUE) + len(_VALUE)
            drafts[number].spans[entry["name"]] = (offset + start, len(line) - start - ENDING_SIZE)
        elif kind == "score" and number in drafts:
            drafts[number].feedback[entry["key"]] = feedback(entry["key"], entry["score"], entry["comment"])
        offset += len(line)
    return attempts
