"""This module reads the requests and the answers of each protocol into a `Transcript`.

Each protocol has a function for its requests and one for its answers, which its `ProtocolReader` pairs at the end.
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

# These read OpenAI's chat completions, and its legacy completions.


def _chat_request(request: Json, into: Transcript) -> None:
    for prompt in texts_or_tokens(request.get("prompt")):  # of a legacy completion
        into.say("user", prompt)
    for message in objects_in(request.get("messages")):
        if message.get("role") in ("tool", "function"):
            into.result(message.get("tool_call_id"), message.get("content"), message.get("name"))
        else:
            _chat_message(message, into)
    into.set_tools(objects_in(request.get("tools") or request.get("functions")))
    into.set_settings(request, but=("prompt", "messages", "tools", "functions"))


def _chat_message(message: Json, into: Transcript) -> None:
    into.say(message.get("role"), message.get("content") or message.get("refusal"))
    if audio := message.get("audio"):
        into.continue_answer([audio.get("transcript", ""), attachment("audio", audio.get("data"))])
    for call in _chat_tool_calls(message):
        function = call.get("function") or call.get("custom") or {}
        into.call(call.get("id"), function.get("name"), function.get("arguments", function.get("input")))


def _chat_tool_calls(message: Json) -> list[Json]:
    if legacy := message.get("function_call"):
        return [{"function": legacy}]
    return objects_in(message.get("tool_calls"))


def _chat_answer(states: Sequence[Json], into: Transcript) -> None:
    """Read the first of the answer's choices."""
    choices = [choice for state in states for choice in choices_of(state) if not choice.get("index")]
    if choices:
        is_streamed = "delta" in choices[0] or "message" not in choices[0]
        message = _joined_deltas(choices) if is_streamed else choices[0]["message"]
        _chat_message(message | {"role": "assistant"}, into)


def _joined_deltas(choices: Sequence[Json]) -> Json:
    """Return the message that a stream gave in pieces. The pieces of parallel tool calls may alternate."""
    content: list[object] = []
    calls: list[Json] = []
    by_index: dict[object, Json] = {}
    for choice in choices:
        delta = choice.get("delta") or {}
        content += as_list(delta.get("content") or delta.get("refusal") or choice.get("text"))
        for piece in _chat_tool_calls(delta):
            call = by_index.get(piece.get("index"))
            function = piece.get("function") or {}
            # Some servers give every call the same index, or none. Then a name with another id starts the next.
            if call is None or (function.get("name") and piece.get("id") not in (None, "", call["id"])):
                call = by_index[piece.get("index")] = {"id": piece.get("id"), "function": {"arguments": ""}}
                calls.append(call)
            call["function"]["name"] = call["function"].get("name") or function.get("name")
            call["function"]["arguments"] += function.get("arguments") or ""
    return {"content": content, "tool_calls": calls}


# These read OpenAI's Responses API.


def _responses_request(request: Json, into: Transcript) -> None:
    into.set_instructions(request.get("instructions"))
    for item in as_list(request.get("input")):
        _responses_item(item if isinstance(item, dict) else {"role": "user", "content": item}, into)
    into.set_tools(objects_in(request.get("tools")))
    into.set_settings(request, but=("instructions", "input", "tools"))


def _responses_item(item: Json, into: Transcript) -> None:
    kind = item.get("type") or "message"
    if kind == "message" and item.get("role") == "assistant":
        into.continue_answer(item.get("content"))
    elif kind == "message" and "role" in item:
        into.say(item["role"], item.get("content"))
    elif kind == "image_generation_call":
        into.continue_answer(attachment("image", item.get("result")))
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
    items = objects_in(wholes[-1]["output"]) if wholes else []
    for item in items or _responses_items_so_far(states):
        _responses_item(item, into)


def _responses_items_so_far(events: Sequence[Json]) -> list[Json]:
    """Return the items of a stream that was left before its last event, which repeats the whole answer."""
    items: dict[object, Json] = defaultdict(lambda: {"role": "assistant", "content": []})
    for event in events:
        if event.get("type") == "response.output_item.done":
            items[event.get("output_index")] = event["item"]
        elif event.get("type") == "response.output_text.delta":
            items[event.get("output_index")]["content"].append(event["delta"])
    return list(items.values())


# These read OpenAI's embeddings.


def _embeddings_request(request: Json, into: Transcript) -> None:
    for content in texts_or_tokens(request.get("input")):
        into.say("user", content)
    into.set_settings(request, but=("input",))


def _embeddings_answer(states: Sequence[Json], into: Transcript) -> None:
    vectors = [item["embedding"] for item in states[0]["data"]]
    # The SDK asks for base64, in which a number takes four bytes.
    sizes = [attachment("", vector).size // 4 if isinstance(vector, str) else len(vector) for vector in vectors]
    into.continue_answer([Attachment("embedding", size) for size in sizes])


# These read Anthropic's messages.


def _anthropic_request(request: Json, into: Transcript) -> None:
    into.set_instructions(request.get("system"))
    for message in objects_in(request.get("messages")):
        _anthropic_message(message.get("role"), message.get("content"), into)
    into.set_tools(objects_in(request.get("tools")) + objects_in(request.get("mcp_servers")))
    into.set_settings(request, but=("system", "messages", "tools", "mcp_servers"))


def _anthropic_message(role: object, content: object, into: Transcript) -> None:
    """Read one message. Tools' results are blocks of a user's message.

    The results of tools that the provider ran are left out.
    """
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


def _anthropic_answer(states: Sequence[Json], into: Transcript) -> None:
    """Read an answer. A stream starts with the message, still empty. Then each block starts, and grows by deltas."""
    blocks: dict[object, Json] = {}
    for event in states:
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event.get("type") == "content_block_delta":
            block = blocks.setdefault(event["index"], {})
            for name in event["delta"].keys() & {"text", "partial_json"}:
                block[name] = block.get(name, "") + event["delta"][name]
    content = next(state["content"] for state in states if "content" in state)
    _anthropic_message("assistant", [*content, *blocks.values()], into)


# These read Gemini's generateContent, and its embeddings.


def _snake_case_fields(value: Json) -> Json:
    """Return an object with its fields' names in snake case. Gemini takes both `inlineData` and `inline_data`."""
    return {_snake_case(name): field for name, field in value.items()}


@lru_cache(maxsize=256)
def _snake_case(name: str) -> str:
    return re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _gemini_request(request: Json, into: Transcript) -> None:
    request = _snake_case_fields(request)
    to_embed = objects_in(request.get("requests"))
    contents = as_list(request.get("contents") or request.get("content")) + [item["content"] for item in to_embed]
    for content in contents:
        _gemini_content(content.get("role"), as_list(content.get("parts")), into)
    if instruction := request.get("system_instruction"):
        into.set_instructions([_gemini_block(_snake_case_fields(part)) for part in as_list(instruction.get("parts"))])
    tools = map(_snake_case_fields, as_list(request.get("tools")))
    into.set_tools(definition for tool in tools for definition in _gemini_tools(tool))
    nested = to_embed[0] if to_embed else request.get("generation_config") or {}
    read = ("contents", "content", "requests", "system_instruction", "tools", "generation_config", "cached_content")
    into.set_settings(request | _snake_case_fields(nested), but=read)


def _gemini_tools(tool: Json) -> list[Json]:
    """Return the tools in one entry of a request's list, which may declare many functions and built-in tools."""
    functions = objects_in(tool.pop("function_declarations", None))
    return [*functions, tool] if tool else functions


def _gemini_content(role: object, parts: Sequence[Json], into: Transcript) -> None:
    said, calls = [], []
    for part in map(_snake_case_fields, parts):
        if result := part.get("function_response"):
            into.result(result.get("id"), result.get("response"), result.get("name"))
        elif call := part.get("function_call"):
            calls.append(call)
        elif not part.get("thought"):
            said.append(_gemini_block(part))
    if role == "model":  # The SDK's chats send a streamed answer back as one content for each chunk.
        into.continue_answer(said)
    elif said:
        into.say(role, said)
    for call in calls:
        into.call(call.get("id"), call.get("name"), call.get("args"))


def _gemini_block(part: Json) -> str | Attachment:
    if media := part.get("inline_data") or part.get("file_data"):
        return attachment(str(_snake_case_fields(media).get("mime_type")), media.get("data"))
    return str(part.get("text") or "")


def _gemini_answer(states: Sequence[Json], into: Transcript) -> None:
    candidates = [choice for state in states for choice in choices_of(state) if not choice.get("index")]
    if candidates:
        _gemini_content(
            "model", [part for choice in candidates for part in choice.get("content", {}).get("parts", [])], into
        )
    elif vectors := as_list(states[0].get("embeddings") or states[0].get("embedding")):
        into.continue_answer([Attachment("embedding", len(vector["values"])) for vector in vectors])


# These read Gemini's Interactions API.


def _interactions_request(request: Json, into: Transcript) -> None:
    into.set_instructions(request.get("system_instruction"))
    given = as_list(request.get("input"))
    if all(map(_is_interactions_content, given)):
        given = [{"type": "user_input", "content": given}]
    for item in given:
        _interactions_item(item, into)
    into.set_tools(objects_in(request.get("tools")))
    read = ("input", "agent", "system_instruction", "tools", "generation_config", "cached_content")
    into.set_settings(request | (request.get("generation_config") or {}), but=read)


def _is_interactions_content(value: Any) -> bool:
    return isinstance(value, str) or value.get("type") in ("text", "image", "audio", "video", "document")


def _interactions_item(item: Json, into: Transcript) -> None:
    """Read one item, which the protocol calls a step. The results of tools that the provider ran are left out."""
    kind = item.get("type", "")
    if kind == "user_input":
        into.say("user", item.get("content"))
    elif kind == "model_output":
        into.continue_answer(item.get("content"))
    elif kind == "function_result":
        into.result(item.get("call_id"), item.get("result"), item.get("name"))
    elif kind.endswith("_call"):
        arguments = item.get("streamed_arguments") or item.get("arguments")
        into.call(item.get("id"), item.get("name") or kind.removesuffix("_call"), arguments)
    elif _is_interactions_content(item):
        into.say("user", item)


def _interactions_answer(states: Sequence[Json], into: Transcript) -> None:
    into.id = next((str(state["id"]) for state in states if state.get("id")), "")
    items = objects_in(states[-1].get("steps")) or _interactions_streamed_items(states)
    # The items may begin with the request's own.
    inputs = [place for place, item in enumerate(items) if item.get("type") in ("user_input", "function_result")]
    start = inputs[-1] + 1 if inputs else 0
    for item in items[start:]:
        _interactions_item(item, into)


def _interactions_streamed_items(events: Sequence[Json]) -> list[Json]:
    items: dict[object, Json] = {}
    for event in events:
        if event.get("event_type") == "step.start":
            items[event["index"]] = event["step"] | {"content": list(event["step"].get("content") or [])}
        elif event.get("event_type") == "step.delta":
            item = items.setdefault(event["index"], {"type": "model_output", "content": []})
            delta = event["delta"]
            if delta.get("type") == "arguments_delta":
                item["streamed_arguments"] = item.get("streamed_arguments", "") + (delta.get("arguments") or "")
            elif _is_interactions_content(delta):
                item["content"].append(delta)
            elif delta.get("type") == item["type"]:  # a built-in tool's call, given whole
                item |= delta
    return list(items.values())


CHAT = ProtocolReader(_chat_request, _chat_answer)
RESPONSES = ProtocolReader(_responses_request, _responses_answer)
EMBEDDINGS = ProtocolReader(_embeddings_request, _embeddings_answer)
MESSAGES = ProtocolReader(_anthropic_request, _anthropic_answer)
GEMINI = ProtocolReader(_gemini_request, _gemini_answer)
INTERACTIONS = ProtocolReader(_interactions_request, _interactions_answer)
