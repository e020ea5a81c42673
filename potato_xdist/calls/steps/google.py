"""Reads Google's protocols: Gemini's contents and embeddings, and Interactions."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from potato_xdist.calls.protocols import choices_of, objects_in
from potato_xdist.calls.steps.transcript import Reader, Transcript, as_list, attachment
from potato_xdist.model.results import Json
from potato_xdist.model.steps import Attachment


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


GEMINI = Reader(_gemini_request, _gemini_answer)
INTERACTIONS = Reader(_interactions_request, _interactions_answer)
