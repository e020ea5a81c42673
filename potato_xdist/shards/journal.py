"""The lines that a test process writes as its tests run."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

import msgspec
from msgspec import Raw, Struct

from potato_xdist.errors import WriteError
from potato_xdist.model.codec import Prediction, Range
from potato_xdist.model.results import LOGGED, NOT_RUN, CaseKey, Ending, Feedback, Result
from potato_xdist.model.step_digests import DigestedStep, digest_of_bytes, stored
from potato_xdist.model.steps import Step, packed, text_digest
from potato_xdist.model.usage import Call, Figures, scores_of
from potato_xdist.provenance.conditions import Conditions
from potato_xdist.shards.files import ENDING_SIZE, ShardWriter, Sink

_PASSED = Ending()
_NO_REASONS: Mapping[str, str] = {}


class Span(Struct, array_like=True, order=True, gc=False):
    offset: int
    size: int


class Spans(Struct, omit_defaults=True, gc=False):
    """Where each logged value is in the file, and the line of each step."""

    inputs: Span | None = None
    outputs: Span | None = None
    reference_outputs: Span | None = None
    steps: tuple[Span, ...] = ()

    def or_else(self, other: "Spans") -> "Spans":
        return Spans(*(getattr(self, name) or getattr(other, name) for name in LOGGED))


class ShardLine(Struct, tag_field="t", omit_defaults=True, gc=False):
    """Any line of a test process's shard, after the head."""


class Begin(ShardLine, tag="begin"):
    n: int  # ties together the lines of one attempt or one subcase
    case: CaseKey
    overlaps: bool = False  # other cases may be in flight in its process
    is_watched: bool = False  # its model calls are, so that it has usage even if it makes none


class Open(ShardLine, tag="open"):
    n: int
    case: CaseKey
    parent: int


class Value(ShardLine, tag="value"):
    n: int
    name: str
    value: Raw  # last, so that its place follows from the line's


class Score(ShardLine, tag="score"):
    n: int
    key: str
    score: float
    comment: str | None
    prediction: Prediction | None = None
    lower_is_better: bool | None = None
    range: Range | None = None  # that the score is known to lie in


class Ambiguous(ShardLine, tag="ambiguous"):
    """The test gave another tool a second score for the key, so neither counts."""

    n: int
    key: str


class NotApplicable(ShardLine, tag="not_applicable"):
    n: int
    key: str
    reason: str


class Called(ShardLine, tag="call"):
    n: int  # of the attempt or the subcase; or 0, if it counts against no case
    call: Call


class Text(ShardLine, tag="text"):
    """A long text of one or more steps, which name it by its place in the file, as in "@1200+3002"."""

    text: Raw  # last, so that its place follows from the line's


class Stepped(ShardLine, tag="step"):
    n: int  # of the attempt
    step: Step
    after: Span | None = None  # the line of the step that it continues


class Billed(ShardLine, tag="billed"):
    """What is on the run's bill and in no case's scores. It is named alike wherever the same call is made."""

    caller: str
    name: str
    figures: Figures
    is_shared: bool = False  # the caller is no test, so many trials may rest on its answer


class SubcaseEnd(ShardLine, tag="row"):
    """The result of a subcase of the attempt `n`."""

    n: int
    at: Spans
    result: Result


class End(ShardLine, tag="end"):
    """Makes an attempt count, whole. It has no result if the test only held subcases."""

    n: int
    at: Spans
    result: Result | None = None
    test: str = ""


class PlainTest(ShardLine, tag="test"):
    test: str
    outcome: str


class Seen(ShardLine, tag="seen"):
    """Files and variables that the process has read or written."""

    conditions: Conditions


_encode = msgspec.json.Encoder().encode
decode_line = msgspec.json.Decoder(
    (Begin | Open | Value | Score | Ambiguous | NotApplicable | SubcaseEnd | End)
    | (Called | Billed | Text | Stepped)
    | (PlainTest | Seen)
).decode


class CaseLog:
    """What one attempt at a case, or one of its subcases, has logged so far. A test may hold a great many."""

    __slots__ = (
        "ambiguous_keys",
        "calls",
        "case",
        "digested_steps",
        "ending",
        "feedback",
        "is_watched",
        "not_applicable",
        "number",
        "outputs_digest",
        "parent",
        "spans",
        "steps",
        "subcases",
        "unclaimed_steps",
    )

    def __init__(self, number: int, case: CaseKey, parent: "CaseLog | None" = None) -> None:
        self.number = number
        self.case = case
        self.parent = parent
        self.spans = Spans()
        self.feedback: dict[str, Score] = {}
        self.ambiguous_keys: tuple[str, ...] = ()
        self.not_applicable = _NO_REASONS
        self.calls: list[Call] | None = None  # the watcher gives all to the attempt
        self.is_watched = False
        self.ending = _PASSED
        self.subcases: dict[str, CaseLog] = parent.subcases if parent else {}  # all of the attempt's, by id
        self.steps: tuple[Span, ...] = ()
        self.digested_steps: tuple[DigestedStep, ...] = ()
        self.outputs_digest: str | None = None
        # The attempt's. Each step is there as its digests and, if the run keeps steps, as the place of its line.
        self.unclaimed_steps: list[Span | DigestedStep] = parent.unclaimed_steps if parent else []
        if parent:
            self.is_watched = parent.is_watched
            self.subcases[case.id] = self
            self.claim_steps()

    @classmethod
    def begun_by(cls, line: Begin) -> "CaseLog":
        log = cls(line.n, line.case)
        log.is_watched = line.is_watched
        return log

    def claim_steps(self) -> None:
        """Take the attempt's latest steps. A step belongs to the case or subcase that is next opened or logged to.

        That is right both for a loop that opens a row, asks the model and logs, and for one that asks first.
        """
        if self.unclaimed_steps:
            self.steps += tuple(each for each in self.unclaimed_steps if isinstance(each, Span))
            self.digested_steps += tuple(each for each in self.unclaimed_steps if isinstance(each, DigestedStep))
            self.unclaimed_steps.clear()

    def add(self, line: Score | Ambiguous | NotApplicable | Called) -> None:
        if self.unclaimed_steps and not isinstance(line, Called):
            self.claim_steps()
        if isinstance(line, Score):
            self.feedback[line.key] = line
            if self.ambiguous_keys:  # the fixture's own score settles it
                self.ambiguous_keys = tuple(key for key in self.ambiguous_keys if key != line.key)
        elif isinstance(line, Ambiguous):
            self.feedback.pop(line.key, None)
            self.ambiguous_keys += (line.key,)
        elif isinstance(line, Called):
            self.calls = self.calls or []
            self.calls.append(line.call)
        else:
            self.not_applicable = {**self.not_applicable, line.key: line.reason}

    def closing_lines(self, duration: float) -> Iterator[SubcaseEnd | End]:
        """The results of the subcases and then the attempt's own, with its time and usage shared out among them."""
        has_logged = self.feedback or self.ambiguous_keys or self.not_applicable
        is_a_case = not self.subcases or has_logged or self.ending.outcome != "passed"
        share = 0.0 if is_a_case else duration / len(self.subcases)
        calls, rows = self.calls or [], list(self.subcases.values())
        of_rows = [call for row in rows for call in row.calls or ()]
        has_shared_usage = len(rows) > 1 and any(not call.is_judge for call in calls)
        # Unless calls are watched, a test that reports only its judge's says nothing of what its agent used.
        has_usage = any(not call.is_judge for call in calls + of_rows) or (
            self.is_watched and self.ending.outcome not in ("skipped", NOT_RUN)
        )
        if is_a_case:
            self.claim_steps()
        else:  # the test has no result to hold steps, so its first row lists those that it claimed, as with its calls
            rows[-1].claim_steps()
            rows[0].steps, self.steps = tuple(sorted(self.steps + rows[0].steps)), ()
            rows[0].digested_steps, self.digested_steps = self.digested_steps + rows[0].digested_steps, ()
        for row in rows:
            if is_a_case:
                yield SubcaseEnd(self.number, *row._closed(share, {}, ()))
                continue
            # The rows share what the test didn't log on one of them, and the first lists those calls.
            own = row.calls or []
            usage = scores_of(own, calls, len(rows)) if has_usage else {}
            spans, result = row._closed(share, usage, calls + own if row is rows[0] else own)
            result.has_shared_usage = has_shared_usage
            yield SubcaseEnd(self.number, spans, result)
        if is_a_case:
            usage = scores_of(calls + of_rows) if has_usage else {}
            yield End(self.number, *self._closed(duration, usage, calls + of_rows))
        else:
            yield End(self.number, Spans(), test=self.case.test)

    def _closed(self, duration: float, usage: Mapping[str, float], calls: Sequence[Call]) -> tuple[Spans, Result]:
        scores = self.feedback
        feedback = [Feedback(each.key, each.score, comment=each.comment or "") for each in scores.values()]
        if usage:
            feedback += (Feedback(key, score) for key, score in usage.items() if key not in scores)
        result = Result.of(self.case, self.ending, feedback, duration)
        result.calls, result.ambiguous_keys = calls or (), self.ambiguous_keys
        result.predictions = {key: each.prediction for key, each in scores.items() if each.prediction} or None
        result.lower_is_better = {
            key: each.lower_is_better for key, each in scores.items() if each.lower_is_better is not None
        } or None
        result.ranges = {key: each.range for key, each in scores.items() if each.range} or None
        spans, reasons, above = self.spans, self.not_applicable, self.parent
        if above:
            result.parent, result.parameters_digest = above.case.id, None
        while above:
            spans, reasons, above = spans.or_else(above.spans), {**above.not_applicable, **reasons}, above.parent
        if reasons:
            result.not_applicable = {key: why for key, why in reasons.items() if key not in scores} or None
        if self.steps:
            spans, result.step_count = msgspec.structs.replace(spans, steps=self.steps), len(self.steps)
        if self.digested_steps:
            result.step_digests = stored(self.digested_steps, self.outputs_digest)
        return spans, result


class Journal:
    """Writes the lines of one process's shard, and keeps each attempt's `CaseLog` in step with them."""

    def __init__(
        self,
        sink: Sink,
        on_failure: Callable[[WriteError], None] = lambda error: None,
        take_seen: Callable[[], Conditions | None] = lambda: None,
    ) -> None:
        """`on_failure` hears of each write that fails, since a test may swallow the error."""
        self._sink = sink
        self._on_failure = on_failure
        self._take_seen = take_seen
        self._numbers = count(1)
        self._texts: dict[bytes, str] = {}  # the name of each long text that is written, by its digest
        self._texts_lock = threading.Lock()
        self.file = sink if isinstance(sink, ShardWriter) else None  # a relayed shard can't be read back

    def _append(self, line: bytes) -> int:
        __tracebackhide__ = True
        try:
            return self._sink.append(line)
        except WriteError as error:
            self._on_failure(error)
            raise

    def begin(self, case: CaseKey, overlaps: bool = False, is_watched: bool = False) -> CaseLog:
        line = Begin(next(self._numbers), case, overlaps, is_watched)
        self._append(_encode(line))
        return CaseLog.begun_by(line)

    def open_subcase(self, parent: CaseLog, case: CaseKey) -> CaseLog:
        number = next(self._numbers)
        self._append(_encode(Open(number, case, parent.number)))
        return CaseLog(number, case, parent)

    def value(self, log: CaseLog, name: str, value: bytes) -> None:
        __tracebackhide__ = True
        line = _encode(Value(log.number, name, Raw(value)))
        setattr(log.spans, name, Span(self._append(line) + len(line) - len(value) - 1, len(value)))
        log.claim_steps()
        if log.is_watched and name == "outputs":
            log.outputs_digest = digest_of_bytes(value)

    def step(self, log: CaseLog, step: Step, after: Span | None) -> Span:
        """Write a step of the attempt whose `log` is given, and return where its line is."""
        __tracebackhide__ = True
        line = _encode(Stepped(log.number, packed(step, self._store_text), after))
        span = Span(self._append(line), len(line) - 1 + ENDING_SIZE)
        log.unclaimed_steps.append(span)
        return span

    def _store_text(self, text: str) -> str:
        __tracebackhide__ = True
        digest = text_digest(text)
        with self._texts_lock:
            if digest not in self._texts:
                data = _encode(text)
                line = _encode(Text(Raw(data)))
                self._texts[digest] = f"{self._append(line) + len(line) - len(data) - 1}+{len(data)}"
            return self._texts[digest]

    def add(self, log: CaseLog, line: Score | Ambiguous | NotApplicable | Called) -> None:
        __tracebackhide__ = True
        self._append(_encode(line))
        log.add(line)

    def note_conditions(self) -> None:
        if seen := self._take_seen():
            self._append(_encode(Seen(seen)))

    def end(self, log: CaseLog, duration: float) -> None:
        self.note_conditions()  # first, so that no result outlives the record of what it depends on
        for line in log.closing_lines(duration):
            self._append(_encode(line))

    def shared_call(self, call: Call) -> None:
        self._append(_encode(Called(0, call)))

    def bill(self, caller: str, name: str, figures: Figures, is_shared: bool = False) -> None:
        self._append(_encode(Billed(caller, name, figures, is_shared)))

    def plain_test(self, test: str, outcome: str) -> None:
        self.note_conditions()
        self._append(_encode(PlainTest(test, outcome)))
