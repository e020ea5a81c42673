"""Reads OpenAI's protocols: chat and legacy completions, responses, and embeddings."""

from collections import defaultdict
from collections.abc import Sequence

from potato_xdist.calls.protocols import choices_of, objects_in
from potato_xdist.calls.steps.transcript import Reader, Transcript, as_list, attachment, texts_or_tokens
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


CHAT = Reader(_chat_request, _chat_answer)
RESPONSES = Reader(_responses_request, _responses_answer)
EMBEDDINGS = Reader(_embeddings_request, _embeddings_answer)
