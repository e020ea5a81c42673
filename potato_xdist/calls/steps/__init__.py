"""This package turns each model call of a case into a step, which keeps only what was new in the call.

A protocol's reader (in `readers`) writes a request, and then its answer, into a `Transcript`, which is in no provider's
terms. The case's `Conversations` then finds the step that the call continues.

Most protocols send the whole conversation again with each call. A case may also hold several conversations at once, and
an agent may trim or rewrite what it sends again. So a call is not compared with the one before it. It continues the
step that it names by an id, or else the step which gave the last of the assistant's messages in it.
"""

import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import msgspec

from potato_xdist.calls import protocols
from potato_xdist.calls.protocols import Answer, ApiProtocol
from potato_xdist.calls.steps import readers
from potato_xdist.calls.steps.transcript import ProtocolReader, Transcript
from potato_xdist.model.results import Json
from potato_xdist.model.steps import Message, Setup, Step, ToolCall
from potato_xdist.model.usage import Call
from potato_xdist.secrets.patterns import blank, occurrences

READERS: dict[ApiProtocol, ProtocolReader] = {
    protocols.CHAT: readers.CHAT,
    protocols.RESPONSES: readers.RESPONSES,
    protocols.EMBEDDINGS: readers.EMBEDDINGS,
    protocols.ANTHROPIC: readers.MESSAGES,
    protocols.GEMINI: readers.GEMINI,
    protocols.INTERACTIONS: readers.INTERACTIONS,
}

# A shorter answer, such as "yes", may be in a prompt by chance, as an example.
_DISTINCTIVE_LENGTH = 20
# Of the steps that look alike, only the latest are tried, so that a call costs no more in a long case.
_MOST_CANDIDATES = 16


class FinishedCall(NamedTuple):
    """A `FinishedCall` is a request with its answer, from which a step is made."""

    protocol: ApiProtocol
    request: Json
    model: str  # the one that was asked for
    answer: Answer
    figures: Call
    credentials: Sequence[str] = ()  # those that the request was sent with


@dataclass(eq=False)
class _EarlierStep:
    """This is what is remembered of a step, to recognize a call that continues it."""

    place: int  # among the attempt's steps
    setup: Setup
    system_messages: Sequence[str]  # those with which its conversation starts
    sent: "array[int]"  # the key of each of the other messages so far
    last_text: str  # of those messages
    answer: Message | None
    gist: int | None  # of the answer
    tool_calls: dict[str, ToolCall]  # of the answer, by their ids
    is_continued: bool = False


class Conversations:
    """This makes the steps of one attempt at a case.

    `add_step` is given each step, in the order that `Step.continues` counts.
    """

    def __init__(self, add_step: Callable[[Step], object]) -> None:
        self._add_step = add_step
        self._count = 0
        # A judge's call never continues a step of the agent's, nor the other way round.
        self._agent_steps = _StepIndex()
        self._judge_steps = _StepIndex()
        self._waiting: deque[FinishedCall] = deque()
        self._lock = threading.RLock()

    def add(self, call: FinishedCall) -> None:
        """Make a step of a call. Any thread may call this.

        The garbage collector may close a stream, and so add a call, in the middle of another `add`. So calls are
        queued.
        """
        with self._lock:
            self._waiting.append(call)
            if len(self._waiting) > 1:  # The `add` that was interrupted will get to it.
                return
            while self._waiting:
                try:
                    self._add_step(self._next_step(self._waiting[0]))
                except BaseException:
                    self._waiting.clear()
                    raise
                self._waiting.popleft()

    def _next_step(self, call: FinishedCall) -> Step:
        step = Step(
            call.model,
            is_judge=call.figures.is_judge,
            answered_by=call.answer.model,
            fingerprint=_fingerprint(call.answer),
            seconds=call.figures.seconds,
            cost=call.figures.cost,
            is_reused=call.figures.is_reused,
        )
        answer = _read_answer(call)
        step.answer = next((message for message in answer.messages if message.role == "assistant"), None)
        index = self._judge_steps if step.is_judge else self._agent_steps
        index.add(step, self._count, call, answer)
        self._count += 1
        return _without_credentials(call.credentials, step)


class _StepIndex:
    """This holds the agent's steps, or the judge's, and finds the one that a call continues.

    Each step is filed under its "marks": hashes of what it was sent and of what it answered. A later call that holds
    the same messages has the same marks.
    """

    def __init__(self) -> None:
        self._marked: dict[Hashable, deque[_EarlierStep]] = defaultdict(lambda: deque(maxlen=_MOST_CANDIDATES))
        self._latest: deque[_EarlierStep] = deque(maxlen=_MOST_CANDIDATES)
        self._by_id: dict[str, _EarlierStep] = {}

    def add(self, step: Step, place: int, call: FinishedCall, answer: Transcript) -> None:
        """Fill in the step's `continues`, `messages` and `setup`, and remember it."""
        named_id = _id_named_in(call.request)
        named = self._by_id.get(named_id)

        # Work out the whole conversation that the model saw.
        request = _read_request(call, named)
        system = [message.text for message in takewhile(lambda message: message.role == "system", request.messages)]
        start = len(system)
        step.messages = request.messages[start:]
        sent = array("q", map(_message_key, step.messages))
        if named:  # The provider remembers that step's messages, but not its instructions or tools.
            system = system or list(named.system_messages)
            its_answer = array("q", [_message_key(named.answer)] if named.answer else [])
            sent = named.sent + its_answer + sent
        setup = Setup("\n".join(filter(None, [request.instructions, *system])), request.tools, request.settings)

        # Find the step that this one continues, and keep only what is new.
        parent = named
        if not named:
            found = self._find_by_history(request, start, sent, setup) or self._find_by_prompt(step.messages)
            if found:
                parent, step.messages = found
        if parent:
            step.continues = parent.place
            parent.is_continued = True
        step.setup = None if parent and parent.setup == setup else setup

        # File the step, for later calls to find.
        earlier = _EarlierStep(
            place=place,
            setup=setup,
            system_messages=system,
            sent=sent,
            last_text=request.messages[-1].text if request.messages else "",
            answer=step.answer,
            gist=_gist(step.answer) if step.answer else None,
            tool_calls=answer.calls,
        )
        self._latest.append(earlier)
        marks = _marks_of_question(sent)
        if step.answer:
            marks += _marks_of_answer(step.answer, list(answer.calls))
        for mark in marks:
            self._marked[mark].append(earlier)
        if answer.id:
            self._by_id[answer.id] = earlier
        if named_id and call.request.get("conversation"):  # That id stands for whichever answer is the latest.
            self._by_id[named_id] = earlier

    def _find_by_history(
        self, request: Transcript, start: int, sent: "array[int]", setup: Setup
    ) -> tuple[_EarlierStep, list[Message]] | None:
        """Find the latest assistant's message that a step gave. Return that step, and the messages that are new.

        Say that the step was sent Q1 A1 Q2, and answered A2:

        - Of Q1 A1 Q2 A2 Q3, only Q3 is new. The same holds for the trimmed Q2 A2 Q3.
        - Of SUMMARY A2 Q3, the summary is new too.
        - If the agent has reworded A2, then that is new too.

        The request's messages count from `start`, which is after its system prompt. `sent` has the key of each.
        """
        messages = request.messages[start:]
        for place in reversed(range(len(messages))):
            if messages[place].role != "assistant":
                continue
            call_ids = request.call_ids.get(start + place, [])
            if parent := self._step_that_answered(messages[place], call_ids, sent[:place], setup):
                known = set(parent.sent)
                is_quoted = parent.gist == _gist(messages[place])
                rewritten = [message for message, key in zip(messages[:place], sent, strict=False) if key not in known]
                return parent, rewritten + messages[place + 1 if is_quoted else place :]
        return None

    def _step_that_answered(
        self, message: Message, call_ids: list[str], before: "array[int]", setup: Setup
    ) -> _EarlierStep | None:
        """Return the step whose answer this message stands for: it says the same, or it follows the same question.

        `before` has the keys of the messages before it.
        """
        marks = _marks_of_question(before) + _marks_of_answer(message, call_ids)
        candidates = {earlier for mark in marks for earlier in self._marked.get(mark, ())}

        gist = _gist(message)

        def likeness(earlier: _EarlierStep) -> tuple[int, ...]:
            """Rank a step by the evidence for it, with the best evidence first."""
            has_the_history = earlier.sent == before
            has_the_answer = earlier.gist == gist
            has_the_ids = not earlier.tool_calls.keys().isdisjoint(call_ids)
            # The ids are only one sign of three, as some servers give every tool call the same id.
            number_of_signs = has_the_history + has_the_answer + has_the_ids
            return (
                number_of_signs,
                has_the_history,
                earlier.sent[-1:] == before[-1:],  # the same last message
                earlier.sent[:1] == before[:1],  # the same first message
                earlier.setup == setup,
                not earlier.is_continued,
                earlier.place,  # If all else is equal, the latest wins.
            )

        return max(candidates, key=likeness, default=None)

    def _find_by_prompt(self, messages: Sequence[Message]) -> tuple[_EarlierStep, list[Message]] | None:
        """Find the step whose prompt and answer this prompt starts with. Return it, and the rest of the prompt.

        Some agents keep the conversation in one prompt, to which they add each answer and then a tool's result. If a
        step was sent "Q: Peru?" and answered "Search.", then of "Q: Peru? Search. Result: Lima", only "Result: Lima" is
        new.
        """
        if len(messages) != 1:
            return None
        [prompt] = messages
        for earlier in reversed(self._latest):
            answer = earlier.answer.text.strip() if earlier.answer else ""
            if answer and earlier.last_text and prompt.text.startswith(earlier.last_text):
                added = prompt.text[len(earlier.last_text) :].lstrip()
                if added.startswith(answer):
                    new_text = added[len(answer) :].lstrip()
                    return earlier, [Message(prompt.role, new_text, attachments=prompt.attachments)]
        return None


def _read_request(call: FinishedCall, named: _EarlierStep | None) -> Transcript:
    request = Transcript(named.tool_calls if named else None)
    try:
        READERS[call.protocol].request(call.request, request)
    except Exception:  # A server may take anything, and that must not fail the test.
        return Transcript()
    return request


def _read_answer(call: FinishedCall) -> Transcript:
    answer = Transcript()
    try:
        READERS[call.protocol].answer(call.answer.states, answer)
    except Exception:  # A server may say anything, and that must not fail the test.
        return Transcript()
    return answer


def _without_credentials(credentials: Sequence[str], step: Step) -> Step:
    """Return the step with the credentials blanked out.

    A key that the code gave to its client may be in no variable, so that only the request shows it to be one.
    """
    text = msgspec.json.encode(step).decode()
    found = list(occurrences(text, credentials))
    return msgspec.json.decode(blank(text, found), type=Step) if found else step


def _fingerprint(answer: Answer) -> str | None:
    return next((str(state["system_fingerprint"]) for state in answer.states if state.get("system_fingerprint")), None)


def _id_named_in(request: Json) -> str:
    """Return the id of the earlier answer or the stored conversation that the request continues, or ""."""
    named = request.get("previous_response_id") or request.get("previous_interaction_id") or request.get("conversation")
    return str((named.get("id") if isinstance(named, dict) else named) or "")


def _message_key(message: Message) -> int:
    """Return a hash that is equal for equal messages, within this process."""
    calls = (message.result_of,) if message.result_of else message.tool_calls
    if not calls and not message.attachments:
        return hash((message.role, message.text))
    sizes = [attachment.size for attachment in message.attachments]
    return hash((message.role, message.text, *[(call.name, call.arguments) for call in calls], *sizes))


def _marks_of_question(sent: "array[int]") -> list[Hashable]:
    """Return the marks of a conversation before an answer: one for all its messages, and one for the last."""
    return [("after all of", hash(sent.tobytes())), ("after", sent[-1])] if sent else []


def _marks_of_answer(message: Message, call_ids: Sequence[str]) -> list[Hashable]:
    """Return the marks of an answer: what it says, and the ids of its tool calls. A short text has none."""
    if not message.tool_calls and len(message.text) < _DISTINCTIVE_LENGTH:
        return []
    return [("says", _gist(message)), *(("calls", call_id) for call_id in call_ids)]


def _gist(message: Message) -> int:
    """Return a hash of what stays of an answer when an SDK sends it back.

    An SDK may drop the text beside tool calls, or alter spaces.
    """
    return hash(tuple((call.name, call.arguments) for call in message.tool_calls) or "".join(message.text.split()))
