"""Reads OpenAI's protocols: chat and legacy completions, responses, and embeddings.

Reads Anthropic's protocol for messages.

Reads Google's protocols: Gemini's contents and embeddings, and Interactions.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from potato_xdist.calls.protocols import choices_of, objects_in
from potato_xdist.calls.steps.transcript import ProtocolReader, Transcript, as_list, attachment, texts_or_tokens
from potato_xdist.model.results import Json
from potato_xdist.model.steps import Attachment


def _chat_request(request: Json, into: Transcript) -> None:
    for prompt in texts_or_tokens(request.get("prompt")):  # of a legacy completion
        into.say("user", prompt)
    for message in objects_in(request.get("messages")):
        if message.get("role") in ("tool", "function"):
            into.result(message.get("tool_call_id"), message.get("content"), message.get("name"))
        else:
            _chat_message(message, into)
    into.offer(objects_in(request.get("tools") or request.get("functions")))
    into.configure(request, but=("prompt", "messages", "tools", "functions"))


def _chat_message(message: Json, into: Transcript) -> None:
    into.say(message.get("role"), message.get("content") or message.get("refusal"))
    if audio := message.get("audio"):
        into.go_on([audio.get("transcript", ""), attachment("audio", audio.get("data"))])
    for call in _tool_calls(message):
        function = call.get("function") or call.get("custom") or {}
        into.call(call.get("id"), function.get("name"), function.get("arguments", function.get("input")))


def _tool_calls(message: Json) -> list[Json]:
    if legacy := message.get("function_call"):
        return [{"function": legacy}]
    return objects_in(message.get("tool_calls"))


def _chat_answer(states: Sequence[Json], into: Transcript) -> None:
    """Of several choices, only the first is read."""
    choices = [choice for state in states for choice in choices_of(state) if not choice.get("index")]
    if choices:
        is_streamed = "delta" in choices[0] or "message" not in choices[0]
        message = _joined_deltas(choices) if is_streamed else choices[0]["message"]
        _chat_message(message | {"role": "assistant"}, into)


def _joined_deltas(choices: Sequence[Json]) -> Json:
    """The message that a stream gave in pieces. Those of parallel tool calls may alternate."""
    content: list[object] = []
    calls: list[Json] = []
    by_index: dict[object, Json] = {}
    for choice in choices:
        delta = choice.get("delta") or {}
        content += as_list(delta.get("content") or delta.get("refusal") or choice.get("text"))
        for piece in _tool_calls(delta):
            call, function = by_index.get(piece.get("index")), piece.get("function") or {}
            # Some servers give every call the same index, or none. Then a name with another id starts the next.
            if call is None or (function.get("name") and piece.get("id") not in (None, "", call["id"])):
                call = by_index[piece.get("index")] = {"id": piece.get("id"), "function": {"arguments": ""}}
                calls.append(call)
            call["function"]["name"] = call["function"].get("name") or function.get("name")
            call["function"]["arguments"] += function.get("arguments") or ""
    return {"content": content, "tool_calls": calls}


def _responses_request(request: Json, into: Transcript) -> None:
    into.instruct(request.get("instructions"))
    for item in as_list(request.get("input")):
        _responses_item(item if isinstance(item, dict) else {"role": "user", "content": item}, into)
    into.offer(objects_in(request.get("tools")))
    into.configure(request, but=("instructions", "input", "tools"))


def _responses_item(item: Json, into: Transcript) -> None:
    kind = item.get("type") or "message"
    if kind == "message" and item.get("role") == "assistant":
        into.go_on(item.get("content"))
    elif kind == "message" and "role" in item:
        into.say(item["role"], item.get("content"))
    elif kind == "image_generation_call":
        into.go_on(attachment("image", item.get("result")))
    elif kind == "computer_call_output":
        into.result(item.get("call_id"), attachment("image", item["output"].get("image_url")))
    elif kind.endswith("_call_output"):
        into.result(item.get("call_id"), item.get("output"))
    elif kind.endswith("_call"):  # a function's, or a built-in tool's, such as "web_search_call"
        given = (item.get(name) for name in ("arguments", "input", "action", "operation", "queries", "code"))
        into.call(item.get("call_id"), item.get("name") or kind.removesuffix("_call"), next(filter(None, given), None))


def _responses_answer(states: Sequence[Json], into: Transcript) -> None:
    wholes = [state for state in states if "output" in state]
    into.id = str(wholes[-1].get("id", "")) if wholes else ""
    for item in (wholes and objects_in(wholes[-1]["output"])) or _items_so_far(states):
        _responses_item(item, into)


def _items_so_far(events: Sequence[Json]) -> list[Json]:
    """For a stream that was left before its last event, which repeats the whole answer."""
    items: dict[object, Json] = defaultdict(lambda: {"role": "assistant", "content": []})
    for event in events:
        if event.get("type") == "response.output_item.done":
            items[event.get("output_index")] = event["item"]
        elif event.get("type") == "response.output_text.delta":
            items[event.get("output_index")]["content"].append(event["delta"])
    return list(items.values())


def _embeddings_request(request: Json, into: Transcript) -> None:
    for content in texts_or_tokens(request.get("input")):
        into.say("user", content)
    into.configure(request, but=("input",))


def _embeddings_answer(states: Sequence[Json], into: Transcript) -> None:
    vectors = [each["embedding"] for each in states[0]["data"]]
    # The SDK asks for base64, in which a number takes four bytes.
    sizes = [attachment("", vector).size // 4 if isinstance(vector, str) else len(vector) for vector in vectors]
    into.go_on([Attachment("embedding", size) for size in sizes])


CHAT = ProtocolReader(_chat_request, _chat_answer)
RESPONSES = ProtocolReader(_responses_request, _responses_answer)
EMBEDDINGS = ProtocolReader(_embeddings_request, _embeddings_answer)


def _request(request: Json, into: Transcript) -> None:
    into.instruct(request.get("system"))
    for message in objects_in(request.get("messages")):
        _message(message.get("role"), message.get("content"), into)
    into.offer(objects_in(request.get("tools")) + objects_in(request.get("mcp_servers")))
    into.configure(request, but=("system", "messages", "tools", "mcp_servers"))


def _message(role: object, content: object, into: Transcript) -> None:
    """Tools' results come as blocks of a user's message. Those of tools that the provider ran are left out."""
    if not isinstance(content, list):
        into.say(role, content)
        return
    said, calls = [], []
    for block in objects_in(content):
        kind = block.get("type", "")
        if kind == "tool_result":
            into.result(block.get("tool_use_id"), block.get("content"))
        elif kind.endswith("tool_use"):
            calls.append(block)
        elif not kind.endswith("_tool_result"):
            said.append(block)
    if said or role == "assistant":
        into.say(role, said)
    for call in calls:
        into.call(call.get("id"), call.get("name"), call.get("partial_json") or call.get("input"))


def _answer(states: Sequence[Json], into: Transcript) -> None:
    """A stream starts with the message, still empty. Then each block starts, and grows by deltas."""
    blocks: dict[object, Json] = {}
    for event in states:
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event.get("type") == "content_block_delta":
            block = blocks.setdefault(event["index"], {})
            for name in event["delta"].keys() & {"text", "partial_json"}:
                block[name] = block.get(name, "") + event["delta"][name]
    content = next(state["content"] for state in states if "content" in state)
    _message("assistant", [*content, *blocks.values()], into)


MESSAGES = ProtocolReader(_request, _answer)


def _fields(value: Json) -> Json:
    """Gemini takes each field's name in two spellings, such as `inlineData` and `inline_data`. This has the second."""
    return {_snake_case(name): each for name, each in value.items()}


@lru_cache(maxsize=256)
def _snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _gemini_request(request: Json, into: Transcript) -> None:
    request = _fields(request)
    to_embed = objects_in(request.get("requests"))
    contents = as_list(request.get("contents") or request.get("content")) + [each["content"] for each in to_embed]
    for content in contents:
        _content(content.get("role"), as_list(content.get("parts")), into)
    if instruction := request.get("system_instruction"):
        into.instruct([_block(_fields(part)) for part in as_list(instruction.get("parts"))])
    tools = map(_fields, as_list(request.get("tools")))
    into.offer(each for tool in tools for each in _definitions(tool))
    nested = to_embed[0] if to_embed else request.get("generation_config") or {}
    read = ("contents", "content", "requests", "system_instruction", "tools", "generation_config", "cached_content")
    into.configure(request | _fields(nested), but=read)


def _definitions(tool: Json) -> list[Json]:
    """One entry may declare many functions, and name built-in tools too."""
    functions = objects_in(tool.pop("function_declarations", None))
    return [*functions, tool] if tool else functions


def _content(role: object, parts: Sequence[Json], into: Transcript) -> None:
    said, calls = [], []
    for part in map(_fields, parts):
        if result := part.get("function_response"):
            into.result(result.get("id"), result.get("response"), result.get("name"))
        elif call := part.get("function_call"):
            calls.append(call)
        elif not part.get("thought"):
            said.append(_block(part))
    if role == "model":  # the SDK's chats send a streamed answer back as one content for each chunk
        into.go_on(said)
    elif said:
        into.say(role, said)
    for call in calls:
        into.call(call.get("id"), call.get("name"), call.get("args"))


def _block(part: Json) -> str | Attachment:
    if media := part.get("inline_data") or part.get("file_data"):
        return attachment(str(_fields(media).get("mime_type")), media.get("data"))
    return str(part.get("text") or "")


def _gemini_answer(states: Sequence[Json], into: Transcript) -> None:
    candidates = [each for state in states for each in choices_of(state) if not each.get("index")]
    if candidates:
        _content("model", [part for each in candidates for part in each.get("content", {}).get("parts", [])], into)
    elif vectors := as_list(states[0].get("embeddings") or states[0].get("embedding")):
        into.go_on([Attachment("embedding", len(vector["values"])) for vector in vectors])


def _interactions_request(request: Json, into: Transcript) -> None:
    into.instruct(request.get("system_instruction"))
    given = as_list(request.get("input"))
    if all(map(_is_content, given)):
        given = [{"type": "user_input", "content": given}]
    for item in given:
        _interactions_item(item, into)
    into.offer(objects_in(request.get("tools")))
    read = ("input", "agent", "system_instruction", "tools", "generation_config", "cached_content")
    into.configure(request | (request.get("generation_config") or {}), but=read)


def _is_content(value: Any) -> bool:
    return isinstance(value, str) or value.get("type") in ("text", "image", "audio", "video", "document")


def _interactions_item(item: Json, into: Transcript) -> None:
    """The protocol calls these items steps. Results of tools that the provider ran are left out."""
    kind = item.get("type", "")
    if kind == "user_input":
        into.say("user", item.get("content"))
    elif kind == "model_output":
        into.go_on(item.get("content"))
    elif kind == "function_result":
        into.result(item.get("call_id"), item.get("result"), item.get("name"))
    elif kind.endswith("_call"):
        arguments = item.get("streamed_arguments") or item.get("arguments")
        into.call(item.get("id"), item.get("name") or kind.removesuffix("_call"), arguments)
    elif _is_content(item):
        into.say("user", item)


def _interactions_answer(states: Sequence[Json], into: Transcript) -> None:
    into.id = next((str(state["id"]) for state in states if state.get("id")), "")
    items = objects_in(states[-1].get("steps")) or _streamed_items(states)
    # The items may begin with the request's own.
    inputs = [place for place, item in enumerate(items) if item.get("type") in ("user_input", "function_result")]
    for item in items[inputs[-1] + 1 if inputs else 0 :]:
        _interactions_item(item, into)


def _streamed_items(events: Sequence[Json]) -> list[Json]:
    items: dict[object, Json] = {}
    for event in events:
        if event.get("event_type") == "step.start":
            items[event["index"]] = event["step"] | {"content": list(event["step"].get("content") or [])}
        elif event.get("event_type") == "step.delta":
            item, delta = items.setdefault(event["index"], {"type": "model_output", "content": []}), event["delta"]
            if delta.get("type") == "arguments_delta":
                item["streamed_arguments"] = item.get("streamed_arguments", "") + (delta.get("arguments") or "")
            elif _is_content(delta):
                item["content"].append(delta)
            elif delta.get("type") == item["type"]:  # a built-in tool's call, given whole
                item |= delta
    return list(items.values())


GEMINI = ProtocolReader(_gemini_request, _gemini_answer)
INTERACTIONS = ProtocolReader(_interactions_request, _interactions_answer)
