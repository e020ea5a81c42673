"""This module holds a request or an answer in terms that belong to no provider.

It leaves out what differs between two runs that say the same, such as ids and the order of JSON fields.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import orjson

from potato_xdist.calls.protocols import objects_in
from potato_xdist.model.results import Json
from potato_xdist.model.steps import Attachment, Message, ToolCall

Role = Literal["system", "user", "assistant", "tool"]

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "assistant": "assistant", "model": "assistant"}
# These fields of a request say how it is sent, stored or billed, and not what the model is to do.
_TRANSPORT = frozenset(
    {"stream", "stream_options", "background", "store", "include", "encoding_format", "anthropic_version"}
    | {"user", "metadata", "labels", "safety_identifier", "service_tier", "webhook_config"}
    | {"cache_control", "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
    | {"previous_response_id", "previous_interaction_id", "conversation", "continuation_token"}
)
# These are such fields of a tool's definition. That of a remote tool may hold credentials.
_TRANSPORT_OF_TOOLS = frozenset({"cache_control", "authorization", "authorization_token", "headers"})
_REASONING = frozenset({"thinking", "redacted_thinking", "reasoning", "thought"})


class Transcript:
    """A `Transcript` has what a reader has found so far. Its methods take values as a provider's JSON has them."""

    def __init__(self, earlier_calls: Mapping[str, ToolCall] | None = None) -> None:
        """`earlier_calls` are tool calls, by their ids, which the provider remembers and the request leaves out."""
        self.messages: list[Message] = []
        self.calls = dict(earlier_calls or {})  # tool calls, by their ids
        self.call_ids: dict[int, list[str]] = {}  # by the place of the message that has the calls
        self.instructions = ""  # a system prompt that is given apart from the messages
        self.tools = ""  # their definitions, as JSON
        self.settings: Json = {}
        self.id = ""  # of an answer, if a later request can name it
        self._unanswered: list[ToolCall] = []

    def say(self, role: object, content: object) -> None:
        """Add a message. Its `content` is a text, a block, or a list of either."""
        known_role = _ROLES.get(str(role), "user")
        # A model's text is split wherever a citation or a chunk ends, even inside a word.
        text, attachments = _flatten(content, separator="" if known_role == "assistant" else "\n")
        self.messages.append(Message(known_role, text, attachments=attachments))

    def continue_answer(self, content: object) -> None:
        """Add to the assistant's message, in a protocol that gives it as several items."""
        message = self._assistants_message()
        text, attachments = _flatten(content, separator="")
        message.text = "\n".join(filter(None, [message.text, text]))
        message.attachments = (*message.attachments, *attachments)

    def call(self, call_id: object, name: object, arguments: object) -> None:
        """Add a tool call to the assistant's message."""
        message = self._assistants_message()
        call = ToolCall(str(name or ""), _normal_arguments(arguments))
        if not message.tool_calls:
            self._unanswered = []
        message.tool_calls = (*message.tool_calls, call)
        self._unanswered.append(call)
        if call_id:
            self.calls[str(call_id)] = call
            self.call_ids.setdefault(len(self.messages) - 1, []).append(str(call_id))

    def result(self, call_id: object, content: object, name: object = None) -> None:
        """Add a tool's result. Without an id, it answers the first call of that `name` which has no result yet."""
        call = self.calls.get(str(call_id))
        if call is None and name:
            call = next((waiting for waiting in self._unanswered if waiting.name == name), ToolCall(str(name)))
        if call in self._unanswered:
            self._unanswered.remove(call)
        text, attachments = (_as_json(content), ()) if isinstance(content, dict) else _flatten(content, separator="\n")
        self.messages.append(Message("tool", text, result_of=call, attachments=attachments))

    def set_instructions(self, content: object) -> None:
        self.instructions, _ = _flatten(content, separator="\n")

    def set_tools(self, tools: Iterable[Json]) -> None:
        """Set the tools that the model may call."""
        kept = [_without(tool, _TRANSPORT_OF_TOOLS) for tool in tools]
        named = sorted(
            (str(tool.get("name") or tool.get("function", {}).get("name", "")), _as_json(tool)) for tool in kept
        )
        self.tools = f"[{','.join(definition for _, definition in named)}]" if named else ""

    def set_settings(self, request: Json, but: Iterable[str]) -> None:
        """Take as settings all the fields of the request, `but` those that its reader has dealt with."""
        self.settings = orjson.loads(_as_json(_without(request, _TRANSPORT.union(but, ["model"]))))

    def _assistants_message(self) -> Message:
        """Return the last message if it is the assistant's, or else add an empty one and return that."""
        if not self.messages or self.messages[-1].role != "assistant":
            self.messages.append(Message("assistant"))
        return self.messages[-1]


class ProtocolReader(NamedTuple):
    """A `ProtocolReader` reads one protocol. Either function may raise if it is given something else."""

    request: Callable[[Json, Transcript], None]
    answer: Callable[[Sequence[Json], Transcript], None]  # It takes `Answer.states`.


def _as_json(value: object) -> str:
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()


def as_list(value: Any) -> list[Any]:
    """Return a list as it is, None as [], and any other value in a list. Most protocols take one for a list of one."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def texts_or_tokens(given: object) -> list[object]:
    """Return the contents of a prompt or of an input to embed. A list of tokens' numbers becomes an attachment."""
    values = as_list(given)
    if values and isinstance(values[0], int):
        values = [values]
    return [Attachment("tokens", len(value)) if isinstance(value, list) else value for value in values]


def attachment(kind: str, data: object) -> Attachment:
    """Return the kind and the size of some media, without its data.

    `kind` is a MIME type or a block's type. `data` is in base64, perhaps as a URL. A link has a size of 0.
    """
    known_kind = next((media for media in ("image", "audio", "video") if media in kind), "file")
    text = data if isinstance(data, str) else ""
    if text.startswith("data:"):
        text = text.partition(",")[2]
    elif "://" in text[:16]:
        text = ""
    return Attachment(known_kind, len(text.rstrip("=")) * 3 // 4)


def _without(fields: Json, names: frozenset[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names and value is not None}


def _normal_arguments(arguments: object) -> str:
    """Return a tool call's arguments as JSON in one fixed form.

    An SDK may send `{"b": 1, "a": 2}` back as `{"a":2,"b":1}`, and no arguments as `{}`.
    """
    if not isinstance(arguments, str) or not arguments:
        return _as_json(arguments or {})
    with suppress(orjson.JSONDecodeError):
        return _as_json(orjson.loads(arguments))
    return arguments


def _flatten(content: object, separator: str) -> tuple[str, Sequence[Attachment]]:
    """Return the text and the attachments of some content, which is a text, a block, or a list of either."""
    if isinstance(content, str):
        return content, ()
    parts = [_text_or_attachment(block) for block in as_list(content)]
    text = separator.join(part for part in parts if part and isinstance(part, str))
    return text, tuple(part for part in parts if isinstance(part, Attachment))


def _text_or_attachment(block: Any) -> str | Attachment:
    """Read one block of content, of any provider.

    The providers' blocks are much alike, and servers that imitate one provider often take another's too.
    """
    if isinstance(block, str | Attachment):
        return block
    if not isinstance(block, dict):
        return _as_json(block)
    kind = str(block.get("type", ""))
    if kind in _REASONING:
        return ""
    for name in ("text", "refusal"):
        if isinstance(block.get(name), str):
            return str(block[name])
    if kind == "search_result":
        return _flatten(block.get("content"), separator="\n")[0]
    if not kind:  # It is no block, but a tool's own data.
        return _as_json(block)
    # The data is in the block, or one level down, as in {"type": "image_url", "image_url": {"url": "data:..."}}.
    holders = objects_in([block.get("source"), block.get(kind), block])
    if holders[0].get("type") == "text":  # a document that is plain text
        return str(holders[0].get("data", ""))
    places = (holder.get(name) for holder in holders for name in ("data", "file_data", "url", "image_url"))
    return attachment(kind, next((place for place in places if isinstance(place, str)), ""))
