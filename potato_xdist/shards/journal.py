"""This module defines the lines that a test process writes as its tests run, and the `Journal` that writes them.

A simple case writes `Begin`, a `Value` or a `Score` for each thing that it logs, and `End`. `End` repeats the scores,
so a merge decodes the earlier lines only if the process was killed before it.

The tags and the fields' names are a stored format. `n` is the number of an attempt or a subcase within its shard.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count

import msgspec
from msgspec import Raw, Struct

from potato_xdist.errors import WriteError
from potato_xdist.model.codec import Prediction, Range
from potato_xdist.model.results import LOGGED, NOT_RUN, CaseKey, Ending, Feedback, Result
from potato_xdist.model.step_digests import DigestedStep, digest_of_bytes, digests_to_store
from potato_xdist.model.steps import Step, packed, text_digest
from potato_xdist.model.usage import Call, UsageFigures, usage_scores
from potato_xdist.provenance.conditions import Conditions
from potato_xdist.shards.files import ENDING_SIZE, ShardWriter, Sink

_PASSED = Ending()
_NO_REASONS: Mapping[str, str] = {}


class Span(Struct, array_like=True, order=True, gc=False):
    """A `Span` is a range of bytes in a shard."""

    offset: int
    size: int


class Spans(Struct, omit_defaults=True, gc=False):
    """These spans say where a case's logged values are in the file, and where the line of each of its steps is."""

    inputs: Span | None = None
    outputs: Span | None = None
    reference_outputs: Span | None = None
    steps: tuple[Span, ...] = ()

    def or_else(self, other: "Spans") -> "Spans":
        """Return these values' spans, with those of `other` for the values that are missing. Steps are left out."""
        return Spans(*(getattr(self, name) or getattr(other, name) for name in LOGGED))


class ShardLine(Struct, tag_field="t", omit_defaults=True, gc=False):
    """A `ShardLine` is any line of a test process's shard, after the head."""


class Begin(ShardLine, tag="begin"):
    """This line starts an attempt at a case."""

    n: int  # ties together the lines of one attempt or one subcase
    case: CaseKey
    overlaps: bool = False  # Other cases may be in flight in its process.
    is_watched: bool = False  # Its model calls are watched, so it has usage even if it makes none.


class Open(ShardLine, tag="open"):
    """This line starts a subcase of the attempt or the subcase whose number is `parent`."""

    n: int
    case: CaseKey
    parent: int


class Value(ShardLine, tag="value"):
    """This line has a case's inputs, outputs or reference outputs, as `name` says."""

    n: int
    name: str
    value: Raw  # last, so that its place follows from the line's


class Score(ShardLine, tag="score"):
    """This line has one score."""

    n: int
    key: str
    score: float
    comment: str | None
    prediction: Prediction | None = None
    lower_is_better: bool | None = None
    range: Range | None = None  # that the score is known to lie in


class Ambiguous(ShardLine, tag="ambiguous"):
    """This line says that the test gave another tool a second score for the key, so neither counts."""

    n: int
    key: str


class NotApplicable(ShardLine, tag="not_applicable"):
    """This line excuses a case from having a score for the key."""

    n: int
    key: str
    reason: str


class Called(ShardLine, tag="call"):
    """This line has the usage of one model call."""

    n: int  # of the attempt or the subcase; or 0, if it counts against no case
    call: Call


class Text(ShardLine, tag="text"):
    """This line has a long text of one or more steps, which name it by its place in the file, as in "@1200+3002"."""

    text: Raw  # last, so that its place follows from the line's


class Stepped(ShardLine, tag="step"):
    """This line has one step."""

    n: int  # of the attempt
    step: Step
    after: Span | None = None  # the line of the step that it continues


class Billed(ShardLine, tag="billed"):
    """This line has a call that is on the run's bill and in no case's scores, such as a shared fixture's.

    It has the same `caller` and `name` wherever the same call is made, so that the call counts once.
    """

    caller: str
    name: str
    figures: UsageFigures
    is_shared: bool = False  # The caller is no test, so many trials may rest on its answer.


class SubcaseEnd(ShardLine, tag="row"):
    """This line has the result of a subcase of the attempt `n`. It counts only once that attempt's `End` follows."""

    n: int
    at: Spans
    result: Result


class End(ShardLine, tag="end"):
    """This line makes an attempt count, whole. If the test only held subcases, it has a `test` and no `result`."""

    n: int
    at: Spans
    result: Result | None = None
    test: str = ""


class PlainTest(ShardLine, tag="test"):
    """This line has the outcome of a test that is no eval case."""

    test: str
    outcome: str


class Seen(ShardLine, tag="seen"):
    """This line has files and variables that the process has read or written."""

    conditions: Conditions


_encode = msgspec.json.Encoder().encode
decode_line = msgspec.json.Decoder(
    (Begin | Open | Value | Score | Ambiguous | NotApplicable | SubcaseEnd | End)
    | (Called | Billed | Text | Stepped)
    | (PlainTest | Seen)
).decode


class CaseLog:
    """A `CaseLog` has what one attempt at a case, or one of its subcases, has logged so far.

    It has slots, and shares its empty values, because one test may hold a great many subcases.
    """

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
        self.calls: list[Call] | None = None  # The watcher gives all of its calls to the attempt.
        self.is_watched = False
        self.ending = _PASSED
        self.subcases: dict[str, CaseLog] = parent.subcases if parent else {}  # all of the attempt's, by id
        self.steps: tuple[Span, ...] = ()
        self.digested_steps: tuple[DigestedStep, ...] = ()
        self.outputs_digest: str | None = None
        # The attempt and its subcases share this list. Each step is there as its digests and, if the run keeps steps,
        # as the place of its line.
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
            self.steps += tuple(step for step in self.unclaimed_steps if isinstance(step, Span))
            self.digested_steps += tuple(step for step in self.unclaimed_steps if isinstance(step, DigestedStep))
            self.unclaimed_steps.clear()

    def add(self, line: Score | Ambiguous | NotApplicable | Called) -> None:
        """Take in what a line says. A later score for a key replaces an earlier one."""
        if self.unclaimed_steps and not isinstance(line, Called):
            self.claim_steps()
        if isinstance(line, Score):
            self.feedback[line.key] = line
            if self.ambiguous_keys:  # A score that is logged with the fixture settles which one counts.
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
        """Yield the results of the attempt's subcases, and then its `End`.

        Say that a test takes 6 s, opens three subcases, and makes three calls that are logged on none of them:

        - If the test logs a score of its own, or doesn't pass, it is a case too. It keeps the 6 s and all the calls.
        - If not, it only holds the subcases, and has no result. Each subcase gets 2 s and a third of the usage.
        """
        has_logged = self.feedback or self.ambiguous_keys or self.not_applicable
        is_a_case = not self.subcases or has_logged or self.ending.outcome != "passed"
        subcases = list(self.subcases.values())
        all_calls = (self.calls or []) + [call for subcase in subcases for call in subcase.calls or ()]
        # Unless calls are watched, a test that reports only its judge's says nothing of what its agent used.
        has_usage = any(not call.is_judge for call in all_calls) or (
            self.is_watched and self.ending.outcome not in ("skipped", NOT_RUN)
        )
        if is_a_case:
            self.claim_steps()
            for subcase in subcases:
                yield SubcaseEnd(self.number, *subcase._spans_and_result(0.0, {}, ()))
            usage = usage_scores(all_calls) if has_usage else {}
            yield End(self.number, *self._spans_and_result(duration, usage, all_calls))
        else:
            yield from self._share_among(subcases, duration, has_usage)
            yield End(self.number, Spans(), test=self.case.test)

    def _share_among(self, subcases: Sequence["CaseLog"], duration: float, has_usage: bool) -> Iterator[SubcaseEnd]:
        """Yield the subcases' results, each with an even share of the test's time and of the test's own usage.

        The test has no result to list its own steps and calls, so the first subcase lists them.
        """
        first = subcases[0]
        subcases[-1].claim_steps()
        first.steps = tuple(sorted(self.steps + first.steps))
        first.digested_steps = self.digested_steps + first.digested_steps
        self.steps = self.digested_steps = ()

        shared_calls = self.calls or []
        has_shared_usage = len(subcases) > 1 and any(not call.is_judge for call in shared_calls)
        seconds_each = duration / len(subcases)
        for subcase in subcases:
            own_calls = subcase.calls or []
            usage = usage_scores(own_calls, shared_calls, len(subcases)) if has_usage else {}
            listed_calls = shared_calls + own_calls if subcase is first else own_calls
            spans, result = subcase._spans_and_result(seconds_each, usage, listed_calls)
            result.has_shared_usage = has_shared_usage
            yield SubcaseEnd(self.number, spans, result)

    def _spans_and_result(
        self, duration: float, usage: Mapping[str, float], calls: Sequence[Call]
    ) -> tuple[Spans, Result]:
        """Return what this log's closing line holds. `usage` has scores such as the cost, by key."""
        scores = self.feedback
        feedback = [Feedback(line.key, line.score, comment=line.comment or "") for line in scores.values()]
        if usage:
            feedback += (Feedback(key, score) for key, score in usage.items() if key not in scores)
        result = Result.of(self.case, self.ending, feedback, duration)
        result.calls = calls or ()
        result.ambiguous_keys = self.ambiguous_keys
        result.predictions = {key: line.prediction for key, line in scores.items() if line.prediction} or None
        result.lower_is_better = {
            key: line.lower_is_better for key, line in scores.items() if line.lower_is_better is not None
        } or None
        result.ranges = {key: line.range for key, line in scores.items() if line.range} or None

        # A subcase inherits the values and the excuses that it lacks, from the nearest ancestor that has them.
        spans = self.spans
        reasons = self.not_applicable
        ancestor = self.parent
        if ancestor:
            result.parent = ancestor.case.id
            result.parameters_digest = None
        while ancestor:
            spans = spans.or_else(ancestor.spans)
            reasons = {**ancestor.not_applicable, **reasons}
            ancestor = ancestor.parent
        if reasons:
            result.not_applicable = {key: why for key, why in reasons.items() if key not in scores} or None
        if self.steps:
            spans = msgspec.structs.replace(spans, steps=self.steps)
            result.step_count = len(self.steps)
        if self.digested_steps:
            result.step_digests = digests_to_store(self.digested_steps, self.outputs_digest)
        return spans, result


class Journal:
    """A `Journal` writes the lines of one process's shard, and keeps each attempt's `CaseLog` in step with them."""

    def __init__(
        self,
        sink: Sink,
        on_failure: Callable[[WriteError], None] = lambda error: None,
        take_seen: Callable[[], Conditions | None] = lambda: None,
    ) -> None:
        """Start a journal that writes to `sink`.

        `on_failure` is called for each write that fails, since a test may swallow the error. `take_seen` returns the
        files and variables that the process has used since it was last called.
        """
        self._sink = sink
        self._on_failure = on_failure
        self._take_seen = take_seen
        self._numbers = count(1)
        self._texts: dict[bytes, str] = {}  # the name of each long text that is written, by its digest
        self._texts_lock = threading.Lock()
        self.file = sink if isinstance(sink, ShardWriter) else None  # A relayed shard can't be read back.

    def _append(self, line: bytes) -> int:
        __tracebackhide__ = True
        try:
            return self._sink.append(line)
        except WriteError as error:
            self._on_failure(error)
            raise

    def begin(self, case: CaseKey, overlaps: bool = False, is_watched: bool = False) -> CaseLog:
        """Start an attempt, and return its log. `Begin` explains the arguments."""
        line = Begin(next(self._numbers), case, overlaps, is_watched)
        self._append(_encode(line))
        return CaseLog.begun_by(line)

    def open_subcase(self, parent: CaseLog, case: CaseKey) -> CaseLog:
        number = next(self._numbers)
        self._append(_encode(Open(number, case, parent.number)))
        return CaseLog(number, case, parent)

    def value(self, log: CaseLog, name: str, value: bytes) -> None:
        """Write a case's inputs, outputs or reference outputs. `value` is JSON."""
        __tracebackhide__ = True
        line = _encode(Value(log.number, name, Raw(value)))
        # The value is the last thing in the line, before the closing brace.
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
        """Write a long text, unless the shard has it already. Return its place, as "OFFSET+SIZE"."""
        __tracebackhide__ = True
        digest = text_digest(text)
        with self._texts_lock:
            if digest not in self._texts:
                data = _encode(text)
                line = _encode(Text(Raw(data)))
                self._texts[digest] = f"{self._append(line) + len(line) - len(data) - 1}+{len(data)}"
            return self._texts[digest]

    def add(self, log: CaseLog, line: Score | Ambiguous | NotApplicable | Called) -> None:
        """Write a line, and add it to the log of its case."""
        __tracebackhide__ = True
        self._append(_encode(line))
        log.add(line)

    def note_conditions(self) -> None:
        """Write the files and variables that the process has used since the last such line, if any."""
        if seen := self._take_seen():
            self._append(_encode(Seen(seen)))

    def end(self, log: CaseLog, duration: float) -> None:
        """Write the lines that make an attempt count. `duration` is in seconds."""
        self.note_conditions()  # This is first, so that a kill leaves no result without what it depends on.
        for line in log.closing_lines(duration):
            self._append(_encode(line))

    def shared_call(self, call: Call) -> None:
        """Write a call that counts against no case."""
        self._append(_encode(Called(0, call)))

    def bill(self, caller: str, name: str, figures: UsageFigures, is_shared: bool = False) -> None:
        """Put a call on the run's bill. `Billed` explains the arguments."""
        self._append(_encode(Billed(caller, name, figures, is_shared)))

    def plain_test(self, test: str, outcome: str) -> None:
        """Write the outcome of a test that is no eval case."""
        self.note_conditions()
        self._append(_encode(PlainTest(test, outcome)))
