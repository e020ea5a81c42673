"""A case's steps: each is one model call, with what was new in its conversation, and its answer."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct


class ToolCall(Struct, omit_defaults=True, gc=False):
    """A model's request to run a tool. Its id is left out, as that differs from run to run."""

    name: str
    arguments: str = ""  # JSON with sorted keys, or else the text that the model wrote


class Attachment(Struct, gc=False):
    """Something that isn't text, of which only the size is kept."""

    kind: str  # as in "image", "audio", "file" or "embedding"
    size: int  # in bytes; for an embedding, in numbers


class Message(Struct, omit_defaults=True, gc=False):
    role: Literal["system", "user", "assistant", "tool"]
    text: str = ""
    tool_calls: Sequence[ToolCall] = ()  # that an assistant's message asks for
    result_of: ToolCall | None = None  # the call that a tool's message answers, if it is known
    attachments: Sequence[Attachment] = ()


class Setup(Struct, omit_defaults=True, gc=False):
    """All that a request gives the model besides the conversation."""

    system: str = ""  # the system prompt
    tools: str = ""  # their definitions, as JSON with sorted keys, in the order of their names
    settings: dict[str, Any] = {}  # such as the temperature; none that only concern the transport


class Step(Struct, omit_defaults=True, gc=False):
    model: str  # that was asked for
    messages: Sequence[Message] = ()  # that are new since the step that it continues
    answer: Message | None = None  # None if it could not be read
    setup: Setup | None = None  # None if it is that of the step that it continues
    continues: int | None = None  # the place of that step among the case's; None if it starts a conversation
    is_judge: bool = False
    answered_by: str | None = None  # the model that the provider reports
    fingerprint: str | None = None  # of the provider's configuration, if it reports one
    seconds: float | None = None
    cost: float | None = None  # in US dollars
    is_reused: bool = False
