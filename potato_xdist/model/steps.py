"""This module has a case's steps, and prepares their texts for storage.

A step is one model call, with what was new in its conversation, and its answer. Its texts are redacted, counted against
a limit, and stored only once if they are long.
"""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, Literal

import orjson
from msgspec import Struct
from msgspec.structs import replace

from potato_xdist.model.codec import plain
from potato_xdist.model.results import Json
from potato_xdist.secrets.in_errors import redactor
from potato_xdist.secrets.in_values import redact_field
from potato_xdist.util.text import escape_surrogates

MAX_TEXT = 500_000  # characters in one text
_LONG_TEXT = 200  # A text of so many characters is stored apart from its step.
_REFERENCE = "@"  # This begins the name that stands in the place of such a text.
_TEXT_SIZE = 20  # This is counted for each text, so that a step of many empty messages is bounded too.
_BEYOND_THE_CUT = 10_000  # So many more characters are searched, to find a secret that the cut divides.


class ToolCall(Struct, omit_defaults=True, gc=False):
    """A `ToolCall` is a model's request to run a tool. Its id is left out, as that differs from run to run."""

    name: str
    arguments: str = ""  # JSON with sorted keys, or else the text that the model wrote


class Attachment(Struct, gc=False):
    """An `Attachment` is a part of a message that isn't text. Only its kind and its size are kept."""

    kind: str  # as in "image", "audio", "file" or "embedding"
    size: int  # in bytes; for an embedding, in numbers


class Message(Struct, omit_defaults=True, gc=False):
    """A `Message` is one turn of a conversation, in the same form for every provider."""

    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()  # those that an assistant's message asks for
    result_of: ToolCall | None = None  # the call that a tool's message answers, if it is known
    attachments: Sequence[Attachment] = ()


class Setup(Struct, omit_defaults=True, gc=False):
    """A `Setup` is all that a request gives the model besides the conversation."""

    system: str = ""  # the system prompt
    tools: str = ""  # their definitions, as JSON with sorted keys, in the order of their names
    settings: dict[str, Any] = {}  # such as the temperature; none that only concern the transport


class Step(Struct, omit_defaults=True, gc=False):
    """A `Step` is one model call, as a record keeps it: what was new in the conversation, and the answer."""

    model: str  # the model that was asked for
    messages: Sequence[Message] = ()  # those that are new since the step that it continues
    answer: Message | None = None  # None if it could not be read
    setup: Setup | None = None  # None if it is that of the step that it continues
    continues: int | None = None  # the index of that step among the case's; None if it starts a conversation
    is_judge: bool = False
    answered_by: str | None = None  # the model that the provider reports
    fingerprint: str | None = None  # of the provider's configuration, if it reports one
    seconds: float | None = None
    cost: float | None = None  # in US dollars
    is_reused: bool = False  # The cache answered it.


def redacted(step: Step) -> Step:
    """Return the step without secrets, and with the end cut off each text that is over `MAX_TEXT`."""
    without_secrets = redactor()

    def text(value: str) -> str:
        kept = value and without_secrets(escape_surrogates(value[: MAX_TEXT + _BEYOND_THE_CUT]))
        return kept if len(value) <= MAX_TEXT else f"{kept[:MAX_TEXT]}<cut: the text has {len(value):,} characters>"

    def data(value: Any) -> Any:
        if isinstance(value, dict):
            return {text(name): data(redact_field(name, item)) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(data, value))
        return text(value) if isinstance(value, str) else value

    return _converted(step, text, lambda settings: data(plain(settings)))


def left_out(why: str) -> Message:
    """Return what stands in the place of an answer whose step is not kept."""
    return Message("assistant", f"<left out: {why}>")


class TextLimit:
    """A `TextLimit` counts the characters of steps. A long text counts once, however many steps share it."""

    def __init__(self, limit: int) -> None:
        self._left = limit
        self._counted: set[bytes] = set()

    def admits(self, step: Step) -> bool:
        """Count the step, and tell whether it fits the limit. After one that doesn't, none does."""
        if self._left >= 0:
            _converted(step, self._count, self._count_settings)
        return self._left >= 0

    def _count(self, text: str) -> str:
        self._left -= _TEXT_SIZE
        if len(text) < _LONG_TEXT:
            self._left -= len(text)
        elif (digest := text_digest(text)) not in self._counted:
            self._counted.add(digest)
            self._left -= len(text)
        return text

    def _count_settings(self, settings: Json) -> Json:
        self._count(orjson.dumps(settings).decode())
        return settings


def text_digest(text: str) -> bytes:
    """Return a digest by which to recognize a long text that was seen before."""
    return blake2b(text.encode(), digest_size=12).digest()


def packed(step: Step, store: Callable[[str], str]) -> Step:
    """Return the step as a file holds it. `store` is given each long text, and returns a name to find it by.

    A system prompt of 3,000 characters becomes "@NAME". So does the short text "@alice", which would look like a name.
    Long settings, such as those with a schema for the answer, become {"@": "NAME"}.
    """

    def text(value: str) -> str:
        return _REFERENCE + store(value) if len(value) >= _LONG_TEXT or value.startswith(_REFERENCE) else value

    def settings(value: Json) -> Json:
        as_json = orjson.dumps(value).decode()
        return {_REFERENCE: store(as_json)} if len(as_json) >= _LONG_TEXT or _REFERENCE in value else value

    return _converted(step, text, settings)


def unpacked(step: Step, fetch: Callable[[str], str]) -> Step:
    """Undo `packed`. `fetch` returns the text that has a name."""
    return _converted(
        step,
        lambda text: fetch(text.removeprefix(_REFERENCE)) if text.startswith(_REFERENCE) else text,
        lambda settings: orjson.loads(fetch(settings[_REFERENCE])) if _REFERENCE in settings else settings,
    )


def _converted(step: Step, text: Callable[[str], str], settings: Callable[[Json], Json]) -> Step:
    """Return a copy of the step in which each text, and the settings, have been through these functions."""

    def tool_call(call: ToolCall) -> ToolCall:
        return ToolCall(text(call.name), text(call.arguments))

    def message(original: Message) -> Message:
        return replace(
            original,
            text=text(original.text),
            tool_calls=[tool_call(call) for call in original.tool_calls] or (),
            result_of=original.result_of and tool_call(original.result_of),
            attachments=[Attachment(text(part.kind), part.size) for part in original.attachments] or (),
        )

    setup = step.setup
    return replace(
        step,
        model=text(step.model),
        messages=[message(original) for original in step.messages] or (),
        answer=step.answer and message(step.answer),
        setup=setup and Setup(text(setup.system), text(setup.tools), settings(setup.settings)),
        answered_by=step.answered_by and text(step.answered_by),
        fingerprint=step.fingerprint and text(step.fingerprint),
    )
