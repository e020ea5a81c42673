"""A case's steps as the page's script reads them. Each text is in the page once, and steps give its number.

Finds the steps that each regressed case took in the earlier run.
"""

from collections.abc import Collection, Iterator, Sequence
from hashlib import blake2b
from typing import Any

from msgspec import Struct

from potato_xdist.model.results import Result
from potato_xdist.model.steps import Attachment, Message, Step, ToolCall
from potato_xdist.reports.view import ReportedRun
from potato_xdist.store.record import Record
from potato_xdist.util.text import shorten

STEP_SIZE = 150  # characters of the page that a step takes without its texts, at a guess
_SHARED_BUDGET = 5_000_000  # characters
_LONGEST_SHARED = 200_000


class PageToolCall(Struct, array_like=True, gc=False):
    name: str
    arguments: int


class PageMessage(Struct, omit_defaults=True, rename="camel", gc=False):
    role: str
    text: int = 0
    calls: Sequence[PageToolCall] = ()
    result_of: PageToolCall | None = None
    attachments: Sequence[Attachment] = ()


class PageSetup(Struct, omit_defaults=True, gc=False):
    system: int = 0
    tools: int = 0
    settings: dict[str, Any] = {}


class PageStep(Struct, omit_defaults=True, rename="camel", gc=False):
    model: str
    messages: Sequence[PageMessage] = ()
    answer: PageMessage | None = None
    setup: PageSetup | None = None
    continues: int | None = None
    is_judge: bool = False
    seconds: float | None = None
    cost: float | None = None
    is_reused: bool = False


class Texts:
    """The texts of all steps. Number 0 is the empty one."""

    def __init__(self) -> None:
        self.listed = [""]
        self._numbers = {_digest(""): 0}  # by digest, so that what was cut takes no memory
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
        if given := step.setup:
            setup = PageSetup(self.add(given.system, limit), self.add(given.tools, limit), given.settings)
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


def question_and_answer(steps: Sequence[Step]) -> tuple[str, str]:
    """Return the first thing that the agent was asked, and the last that it said or asked to do. Either may be empty.

    Of a request with several messages by the user, the question is the last, as the others are examples or history.
    """
    own = [step for step in steps if not step.is_judge]
    asked = (each.text for step in own for each in reversed(step.messages) if each.role == "user" and each.text)
    answers = (_said(step.answer) for step in reversed(own) if step.answer)
    return next(asked, ""), next(filter(None, answers), "")


def _said(answer: Message) -> str:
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


_MAX_CASES = 500  # each costs a read from the record, and room in the page


def steps_by_case(experiment: ReportedRun, regressed: dict[str, str]) -> dict[str, list[Step]]:
    """Return the steps of each case's best earlier trial, without the judge's.

    `regressed` has the key on which each case fell, with the most important case first.
    """
    run = experiment.baseline
    if not isinstance(run, Record) or not regressed:
        return {}
    lower = {key["key"] for key in experiment.summary["keys"] if key["lower_is_better"]}
    found = {}
    for result in run.results(set(list(regressed)[:_MAX_CASES])):
        steps = run.steps_of(_best_trial(result, regressed[result.id], lower))
        if own := [step for step in steps if not step.is_judge]:
            found[result.id] = own
    return found


def _best_trial(result: Result, key: str, lower_is_better: Collection[str]) -> Result:
    sign = -1 if key in lower_is_better else 1
    scored = [trial for trial in result.each_trial if key in trial.scores]
    return max(scored, key=lambda trial: sign * trial.scores[key], default=result.each_trial[0])
