"""Turns a case's model calls into its steps.

A protocol's reader (in `openai`, `anthropic` or `google`) writes a request, and then its answer, into a `Transcript`,
which is in no provider's terms. The case's `Conversations` finds the step that the call continues, and keeps only
what is new.

Makes a step of each call of a case: which earlier step it continues, and what is new in it.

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
    protocol: ApiProtocol
    request: Json
    model: str  # that was asked for
    answer: Answer
    figures: Call
    credentials: Sequence[str] = ()  # that the request was sent with


@dataclass(eq=False)
class _Earlier:
    """What is remembered of a step, to recognize a call that continues it."""

    place: int
    setup: Setup
    system_messages: Sequence[str]  # with which its conversation starts
    sent: "array[int]"  # the key of each of the other messages so far
    last_text: str  # of those messages
    answer: Message | None
    gist: int | None  # of the answer
    tool_calls: dict[str, ToolCall]  # of the answer, by their ids
    is_continued: bool = False


class Conversations:
    """Those of one attempt at a case. `add_step` is given each step, in the order that `Step.continues` counts."""

    def __init__(self, add_step: Callable[[Step], object]) -> None:
        self._add_step = add_step
        self._count = 0
        self._agents, self._judges = _EarlierSteps(), _EarlierSteps()  # neither continues the other's
        self._waiting: deque[FinishedCall] = deque()
        self._lock = threading.RLock()

    def add(self, call: FinishedCall) -> None:
        """From any thread. The garbage collector may close a stream, and so add a call, in the middle of another."""
        with self._lock:
            self._waiting.append(call)
            if len(self._waiting) > 1:  # the `add` that was interrupted will get to it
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
        step.answer = next((each for each in answer.messages if each.role == "assistant"), None)
        earlier = self._judges if step.is_judge else self._agents
        earlier.join(step, self._count, call, answer)
        self._count += 1
        return _without(call.credentials, step)


class _EarlierSteps:
    """The agent's steps, or the judge's, each under all the marks by which a later call may be seen to continue it."""

    def __init__(self) -> None:
        self._marked: dict[Hashable, deque[_Earlier]] = defaultdict(lambda: deque(maxlen=_MOST_CANDIDATES))
        self._latest: deque[_Earlier] = deque(maxlen=_MOST_CANDIDATES)
        self._by_id: dict[str, _Earlier] = {}

    def join(self, step: Step, place: int, call: FinishedCall, answer: Transcript) -> None:
        """Fill in the step's `continues`, `messages` and `setup`, and remember it."""
        named_id = _id_named_in(call.request)
        named = self._by_id.get(named_id)
        request = _read_request(call, named)
        system = [each.text for each in takewhile(lambda each: each.role == "system", request.messages)]
        start = len(system)
        sent = array("q", map(_key, request.messages[start:]))
        if named:  # the provider remembers its messages, but not its instructions or tools
            system = system or list(named.system_messages)
            sent = named.sent + array("q", map(_key, filter(None, [named.answer]))) + sent
        setup = Setup("\n".join(filter(None, [request.instructions, *system])), request.tools, request.settings)

        parent, step.messages = named, request.messages[start:]
        if not named and (found := self._by_history(request, start, sent, setup) or self._by_prompt(step.messages)):
            parent, step.messages = found
        if parent:
            step.continues, parent.is_continued = parent.place, True
        step.setup = None if parent and parent.setup == setup else setup

        last_text = request.messages[-1].text if request.messages else ""
        gist = _gist(step.answer) if step.answer else None
        earlier = _Earlier(place, setup, system, sent, last_text, step.answer, gist, answer.calls)
        self._latest.append(earlier)
        answers_marks = _marks_of_answer(step.answer, list(answer.calls)) if step.answer else []
        for mark in (*_marks_of_question(sent), *answers_marks):
            self._marked[mark].append(earlier)
        if answer.id:
            self._by_id[answer.id] = earlier
        if named_id and call.request.get("conversation"):  # its id stands for whichever answer is the latest
            self._by_id[named_id] = earlier

    def _by_history(
        self, request: Transcript, start: int, sent: "array[int]", setup: Setup
    ) -> tuple[_Earlier, list[Message]] | None:
        """The step that gave the last of the assistant's messages which any step gave, and the messages that are new.

        Say that step was sent Q1 A1 Q2, and answered A2. Of Q1 A1 Q2 A2 Q3, only Q3 is new, and so it is of the trimmed
        Q2 A2 Q3. Of SUMMARY A2 Q3, the summary is new too. If the agent has reworded A2, then that is new.
        The request's messages count from `start`, which is after its system prompt.
        """
        messages = request.messages[start:]
        for place in reversed(range(len(messages))):
            if messages[place].role != "assistant":
                continue
            call_ids = request.call_ids.get(start + place, [])
            if parent := self._giver_of(messages[place], call_ids, sent[:place], setup):
                known = set(parent.sent)
                is_quoted = parent.gist == _gist(messages[place])
                rewritten = [each for each, key in zip(messages[:place], sent, strict=False) if key not in known]
                return parent, rewritten + messages[place + 1 if is_quoted else place :]
        return None

    def _giver_of(self, message: Message, call_ids: list[str], before: "array[int]", setup: Setup) -> _Earlier | None:
        """The step whose answer this message stands for: it says the same, or it follows the same question."""
        marks = _marks_of_question(before) + _marks_of_answer(message, call_ids)
        candidates = {each for mark in marks for each in self._marked.get(mark, ())}

        gist = _gist(message)

        def likeness(earlier: _Earlier) -> tuple[int, ...]:
            """The best evidence comes first. An id alone is not the best, as some servers give every call the same."""
            has_the_ids = not earlier.tool_calls.keys().isdisjoint(call_ids)
            return (
                (earlier.sent == before) + (earlier.gist == gist) + has_the_ids,
                earlier.sent == before,
                earlier.sent[-1:] == before[-1:],
                earlier.sent[:1] == before[:1],
                earlier.setup == setup,
                not earlier.is_continued,
                earlier.place,
            )

        return max(candidates, key=likeness, default=None)

    def _by_prompt(self, messages: Sequence[Message]) -> tuple[_Earlier, list[Message]] | None:
        """Some agents keep the conversation in one prompt, to which they add each answer and then a tool's result."""
        if len(messages) != 1:
            return None
        [prompt] = messages
        for earlier in reversed(self._latest):
            answer = earlier.answer.text.strip() if earlier.answer else ""
            if answer and earlier.last_text and prompt.text.startswith(earlier.last_text):
                added = prompt.text[len(earlier.last_text) :].lstrip()
                if added.startswith(answer):
                    return earlier, [Message(prompt.role, added[len(answer) :].lstrip(), (), None, prompt.attachments)]
        return None


def _read_request(call: FinishedCall, named: _Earlier | None) -> Transcript:
    request = Transcript(named.tool_calls if named else None)
    try:
        READERS[call.protocol].request(call.request, request)
    except Exception:  # a server may take anything, and that must not fail the test
        return Transcript()
    return request


def _read_answer(call: FinishedCall) -> Transcript:
    answer = Transcript()
    try:
        READERS[call.protocol].answer(call.answer.states, answer)
    except Exception:  # a server may say anything, and that must not fail the test
        return Transcript()
    return answer


def _without(credentials: Sequence[str], step: Step) -> Step:
    """A key that the code gave to its client may be in no variable, so that only the request shows it to be one."""
    text = msgspec.json.encode(step).decode()
    found = list(occurrences(text, credentials))
    return msgspec.json.decode(blank(text, found), type=Step) if found else step


def _fingerprint(answer: Answer) -> str | None:
    return next((str(state["system_fingerprint"]) for state in answer.states if state.get("system_fingerprint")), None)


def _id_named_in(request: Json) -> str:
    """Of an earlier answer, or of a conversation that the provider keeps."""
    named = request.get("previous_response_id") or request.get("previous_interaction_id") or request.get("conversation")
    return str((named.get("id") if isinstance(named, dict) else named) or "")


def _key(message: Message) -> int:
    """Equal messages have equal keys, within this process."""
    calls = (message.result_of,) if message.result_of else message.tool_calls
    if not calls and not message.attachments:
        return hash((message.role, message.text))
    sizes = [each.size for each in message.attachments]
    return hash((message.role, message.text, *[(each.name, each.arguments) for each in calls], *sizes))


def _marks_of_question(sent: "array[int]") -> list[Hashable]:
    return [("after all of", hash(sent.tobytes())), ("after", sent[-1])] if sent else []


def _marks_of_answer(message: Message, call_ids: Sequence[str]) -> list[Hashable]:
    if not message.tool_calls and len(message.text) < _DISTINCTIVE_LENGTH:
        return []
    return [("says", _gist(message)), *(("calls", each) for each in call_ids)]


def _gist(message: Message) -> int:
    """What stays of an answer when an SDK sends it back. That may drop the text beside tool calls, or alter spaces."""
    return hash(tuple((each.name, each.arguments) for each in message.tool_calls) or "".join(message.text.split()))
