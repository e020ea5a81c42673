"""This module turns one case into the data that the page's script reads, cut to what a browser opens quickly."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from msgspec import Raw, Struct
from msgspec.json import encode

from potato_xdist.model.codec import Prediction
from potato_xdist.model.results import FAULTY, NULL, BaselineResult, Result, function_of, parsed
from potato_xdist.model.steps import Attachment, Message, Step, ToolCall
from potato_xdist.model.usage import Call
from potato_xdist.util.text import shorten

# These are sizes in characters.
MAX_CASE_TEXT = 200_000
_SHARED_BUDGET = 5_000_000  # for the texts of steps that are kept whole because several cases have them
_LONGEST_SHARED = 200_000
_SHORTEST_TEXT = 80
_ITEM_SIZE = 60  # a guess at an item of a list, like the next two
_CALL_SIZE = 100
_STEP_SIZE = 150  # without its texts

# So many are kept, however little room there is.
_FEWEST_FIELDS = 16  # A message needs all of its own.
_FEWEST_CALLS = 3
_FEWEST_STEPS = 3

_LARGEST_EXACT = 2**53  # A browser rounds the integers beyond it.
_LONG_INTEGER = re.compile(rb"(?<![\d.])\d{16}")


# What the script reads. Each text of a step is given by its number in `StepTexts`.


class PageToolCall(Struct, array_like=True, gc=False):
    """A `PageToolCall` is a `ToolCall`, with the number of the text of its arguments."""

    name: str
    arguments: int


class PageMessage(Struct, omit_defaults=True, rename="camel", gc=False):
    """A `PageMessage` is a `Message`, with the number of its text."""

    role: str
    text: int = 0
    calls: Sequence[PageToolCall] = ()
    result_of: PageToolCall | None = None
    attachments: Sequence[Attachment] = ()


class PageSetup(Struct, omit_defaults=True, gc=False):
    """A `PageSetup` is a `Setup`, with the numbers of its texts."""

    system: int = 0
    tools: int = 0
    settings: dict[str, Any] = {}


class PageStep(Struct, omit_defaults=True, rename="camel", gc=False):
    """A `PageStep` is a `Step`, made of the structs above."""

    model: str
    messages: Sequence[PageMessage] = ()
    answer: PageMessage | None = None
    setup: PageSetup | None = None
    continues: int | None = None
    is_judge: bool = False
    seconds: float | None = None
    cost: float | None = None
    is_reused: bool = False


class PageTrial(Struct, omit_defaults=True, rename="camel", gc=False):
    """A `PageTrial` is what the page shows of one trial."""

    number: int
    outcome: str
    duration: float
    scores: dict[str, float]
    comments: dict[str, str] = {}
    not_applicable: dict[str, str] = {}
    classes: dict[str, Prediction] | None = None
    error: str | None = None  # or why it was skipped
    fault: str | None = None  # the kind of error
    compared: tuple[Any, str, Any] | None = None  # by the `assert` that failed
    place: str | None = None
    traceback: str | None = None
    calls: Sequence[Call] | None = None
    calls_left_out: int = 0
    steps: Sequence[PageStep] = ()
    steps_left_out: int = 0
    question: int = 0  # This and the next are numbers of texts. They stand in for missing inputs and outputs.
    answer: int = 0
    outputs: Any = None
    inputs: Any = None  # This and the next are given only if they differ from the case's.
    reference: Any = None


class PageCase(Struct, omit_defaults=True, rename="camel", gc=False):
    """A `PageCase` is what the page shows of one case."""

    id: str
    function: str
    outcome: str
    duration: float
    tags: Sequence[str]
    scores: dict[str, float]
    trials: list[PageTrial]  # one, if it was not repeated
    variant: str | None = None
    is_unscored: bool = False
    inputs: Any = None
    parameters: Any = None  # in place of the inputs
    reference: Any = None
    before: dict[str, float] | None = None  # the baseline's scores
    baseline: Any = None  # the baseline's output
    earlier_steps: Sequence[PageStep] = ()  # of a case that regressed
    earlier_left_out: int = 0
    is_cut: bool = False  # If so, its steps may differ from the earlier ones where the page can't see.
    recent: dict[str, Sequence[float | None]] = {}  # by key, its scores in the last runs
    habits: dict[str, str] | None = None  # by key, as in "flaky"


# The texts of steps


class StepTexts:
    """`StepTexts` numbers the texts of all steps, so that each is in the page only once. Number 0 is the empty text."""

    def __init__(self) -> None:
        self.listed = [""]
        self._numbers = {_digest(""): 0}  # They are kept by digest, so that what was cut takes no memory.
        self._shared_room = _SHARED_BUDGET

    def new_sizes(self, steps: Sequence[Step]) -> list[int]:
        """Return the length of each text that these steps would add."""
        return [len(text) for text in set(_texts_in(steps)) if _digest(text) not in self._numbers]

    def add(self, text: str, limit: int) -> int:
        """Return the text's number. A new text is cut to `limit` characters."""
        number = self._numbers.setdefault(_digest(text), len(self.listed))
        if number == len(self.listed):
            self.listed.append(shorten(text, limit))
        elif self.listed[number] != text and len(text) <= min(self._shared_room, _LONGEST_SHARED):
            # A system prompt may be too long for the first case's share of the page, but all the cases have it.
            self.listed[number] = text
            self._shared_room -= len(text)
        return number

    def add_step(self, step: Step, limit: int) -> PageStep:
        """Add the texts of a step, and return the step with their numbers."""

        def of_call(call: ToolCall) -> PageToolCall:
            return PageToolCall(call.name, self.add(call.arguments, limit))

        def of_message(message: Message) -> PageMessage:
            return PageMessage(
                role=message.role,
                text=self.add(message.text, limit),
                calls=tuple(map(of_call, message.tool_calls)),
                result_of=of_call(message.result_of) if message.result_of else None,
                attachments=message.attachments or (),
            )

        setup = None
        if sent := step.setup:
            setup = PageSetup(self.add(sent.system, limit), self.add(sent.tools, limit), sent.settings)
        return PageStep(
            model=step.model,
            messages=tuple(map(of_message, step.messages)),
            answer=of_message(step.answer) if step.answer else None,
            setup=setup,
            continues=step.continues,
            is_judge=step.is_judge,
            seconds=step.seconds,
            cost=step.cost,
            is_reused=step.is_reused,
        )


def _question_and_answer(steps: Sequence[Step]) -> tuple[str, str]:
    """Return the first thing that the agent was asked, and the last that it said or asked to do. Either may be empty.

    Of a request with several messages by the user, the question is the last, as the others are examples or history.
    """
    of_agent = [step for step in steps if not step.is_judge]
    sent = (message for step in of_agent for message in reversed(step.messages))
    asked = (message.text for message in sent if message.role == "user" and message.text)
    answers = (_said(step.answer) for step in reversed(of_agent) if step.answer)
    return next(asked, ""), next(filter(None, answers), "")


def _said(answer: Message) -> str:
    """Return an answer's text, or else the calls of tools that it asks for."""
    return answer.text or "\n".join(f"{call.name}({call.arguments})" for call in answer.tool_calls)


def _texts_in(steps: Sequence[Step]) -> Iterator[str]:
    for step in steps:
        if step.setup:
            yield from (step.setup.system, step.setup.tools)
        for message in filter(None, (*step.messages, step.answer)):
            yield message.text
            yield from (call.arguments for call in (*message.tool_calls, message.result_of) if call)


def _digest(text: str) -> bytes:
    return blake2b(text.encode(), digest_size=12).digest()


# Fitting a case in its room


@dataclass
class TextRoom:
    """A `TextRoom` shares some of the page among a number of cases. What a small case leaves goes to the later ones."""

    room: int  # characters that are left
    cases: int  # that have yet to be fitted
    cut: int = 0  # cases that had to be cut

    def fit(
        self,
        result: Result,
        baseline: BaselineResult | None,
        steps: list[list[Step]],
        earlier_steps: list[Step],
        texts: StepTexts,
    ) -> PageCase:
        """Return a case, cut to its share of the room. `steps` has the steps of each of its trials.

        With 3,000 characters left for 3 cases, this one's share is 1,000. If its input has 200 and its output 5,000,
        the input stays whole and the output is cut to 800.
        """
        share = min(MAX_CASE_TEXT, self.room // max(1, self.cases))
        most_steps = max(_FEWEST_STEPS, share // _STEP_SIZE // len(steps))
        kept_steps = [step for of_trial in (*steps, earlier_steps) for step in of_trial[:most_steps]]
        sizes = [len(trial.calls) * _CALL_SIZE for trial in result.each_trial] + texts.new_sizes(kept_steps)

        def measured(value: str | Raw) -> Any:
            sizes.append(len(value))
            return _whole(value)

        # Most cases fit. So the case is first made whole, which measures it, and is made again only if it must be cut.
        case = _page_case(result, baseline, measured, most_calls=None)
        limit = _fair_limit(sizes, share)
        self.room -= sum(min(size, limit) for size in sizes)
        self.cases -= 1
        is_cut = max(sizes) > limit
        if is_cut:
            self.cut += 1
            most_calls = max(_FEWEST_CALLS, limit // _CALL_SIZE)
            case = _page_case(result, baseline, lambda value: _shortened(value, limit), most_calls)
        else:
            limit = max(limit, share)  # The last answer may be none of the measured texts, and may be longer.

        if earlier_steps:
            case.earlier_steps = tuple(texts.add_step(step, limit) for step in earlier_steps[:most_steps])
            case.earlier_left_out = len(earlier_steps) - len(case.earlier_steps)
            case.is_cut = is_cut
        for trial, of_trial in zip(case.trials, steps, strict=True):
            trial.steps = tuple(texts.add_step(step, limit) for step in of_trial[:most_steps])
            trial.steps_left_out = len(of_trial) - len(trial.steps)
            question, answer = _question_and_answer(of_trial)
            trial.question = texts.add(question, limit) if case.inputs is None else 0
            trial.answer = texts.add(answer, limit) if trial.outputs is None else 0
        return case


def _page_case(
    result: Result, baseline: BaselineResult | None, fit: Callable[[str | Raw], Any], most_calls: int | None
) -> PageCase:
    """Return a case without its steps. Each of its texts and logged values goes through `fit`."""

    def text(value: str | Raw | None, unless: Raw = NULL) -> Any:
        return None if value in (None, NULL, unless) else fit(value or "")

    def data(value: object) -> Any:
        return None if value is None else fit(Raw(encode(value)))

    trials = [
        PageTrial(
            number=trial.trial,
            outcome=trial.outcome,
            duration=trial.duration,
            scores=trial.scores,
            comments={given.key: text(given.comment) for given in trial.feedback if given.comment},
            not_applicable={key: text(why) for key, why in (trial.not_applicable or {}).items()},
            classes=trial.predictions,
            error=text(trial.error or trial.reason),
            fault=trial.fault if trial.outcome in FAULTY else None,
            compared=(data(compared.left), compared.op, data(compared.right)) if (compared := trial.compared) else None,
            place=trial.place,
            traceback=text(trial.traceback),
            calls=trial.calls[:most_calls] or None,
            calls_left_out=len(trial.calls) - len(trial.calls[:most_calls]),
            outputs=text(trial.outputs),
            inputs=text(trial.inputs, unless=result.inputs),
            reference=text(trial.reference_outputs, unless=result.reference_outputs),
        )
        for trial in result.each_trial
    ]
    return PageCase(
        id=result.id,
        function=function_of(result.test),
        outcome=result.outcome,
        duration=result.duration,
        tags=result.tags,
        scores=result.scores,
        trials=trials,
        variant=result.variant,
        inputs=text(result.inputs),
        parameters=data(result.parameters),
        reference=text(result.reference_outputs),
        before=baseline.scores if baseline else None,
        baseline=text(baseline.outputs) if baseline else None,
    )


# Cutting a logged value


def _whole(value: str | Raw) -> Any:
    """Return a text or some JSON for the page, without cutting it."""
    if isinstance(value, str):
        return value
    data = bytes(value)
    if not data.startswith(b'"') and _LONG_INTEGER.search(data):
        return _with_exact_integers(parsed(value))
    return Raw(data)  # This is a copy, which lets go of the record's buffer.


def _shortened(value: str | Raw, limit: int) -> Any:
    """Return a text or some JSON for the page, in about `limit` characters."""
    if len(value) <= limit:
        return _whole(value)
    if isinstance(value, str):
        return shorten(value, limit)
    whole = _with_exact_integers(parsed(value))
    smaller = _cut(whole, limit)
    # Each part keeps a little, which adds up in a value that is nested deeply. Such a value is cut as one text.
    if len(encode(smaller)) > 8 * limit + 400:
        return shorten(encode(whole).decode(), limit)
    return smaller


def _fair_limit(sizes: list[int], allowance: int) -> int:
    """Return the most that any one text may keep, so that all fit in the allowance and the small ones stay whole.

    For the sizes 100, 900 and 5,000 and an allowance of 1,000, the first stays whole. The others share the 900 that
    are left, so the limit is 450.
    """
    for done, size in enumerate(sorted(sizes)):
        share = allowance // (len(sizes) - done)
        if size > share:
            return max(share, _SHORTEST_TEXT)
        allowance -= size
    return max(sizes, default=0)


def _cut(value: Any, room: int) -> Any:
    """Make a value smaller and keep its shape, so that a long conversation still reads as one.

    With a room of 240, a list of 10 long messages keeps the first 2 and the last 2, each of them cut in turn. Between
    them stands "... [6 more items]".
    """
    if isinstance(value, str):
        return shorten(value, room)
    if not isinstance(value, list | dict) or len(encode(value)) <= room:
        return value
    most = max(2, room // _ITEM_SIZE)
    if isinstance(value, dict):
        fields = list(value.items())[: max(most, _FEWEST_FIELDS)]
        limit = _fair_limit([len(encode(item)) for _, item in fields], room)
        rest = {"...": f"[{len(value) - len(fields):,} more fields]"} if len(fields) < len(value) else {}
        return {name: _cut(item, limit) for name, item in fields} | rest
    if len(value) > most + 1:
        # The end of a conversation holds its answer. `CUT_MARK` in script/messages.js must match this mark.
        value = [*value[: most // 2], f"... [{len(value) - most:,} more items]", *value[most // 2 - most :]]
    limit = _fair_limit([len(encode(item)) for item in value], room)
    return [_cut(item, limit) for item in value]


def _with_exact_integers(value: Any) -> Any:
    """Return the value with each integer that a browser would round as a text."""
    if isinstance(value, dict):
        return {name: _with_exact_integers(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_exact_integers, value))
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT else value
