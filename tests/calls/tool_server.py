"""A model server on loopback that plays a tool-calling model, in each protocol, plain and streamed.

It asks at once for the weather in each city that the question names. Given the results, it repeats them. Its ids are
new each time, and it writes arguments with their keys out of order.
"""

import json
import re
import uuid
from itertools import zip_longest
from typing import NamedTuple

import model_server
from model_server import Handler, ModelServer


class Reply(NamedTuple):
    text: str
    calls: list[dict]  # the arguments of each


def reply_to(raw):
    if results := re.findall(r"\w+ has \d+ degrees", raw):
        return Reply(f"{' and '.join(results)}.", [])
    return Reply("Let me look.", [{"unit": "C", "city": city} for city in re.findall(r"Paris|Oslo|Lima", raw)])


def new_id():
    return uuid.uuid4().hex


def pieces(text):
    return [text[start : start + 7] for start in range(0, len(text), 7)]


def chat(request, reply):
    functions = [{"name": "weather", "arguments": json.dumps(each)} for each in reply.calls]
    calls = [{"id": new_id(), "type": "function", "function": each} for each in functions]
    head = {"id": new_id(), "created": 1, "model": request["model"], "system_fingerprint": "fp_1"}
    message = {"role": "assistant", "content": reply.text} | ({"tool_calls": calls} if calls else {})
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas = [{"role": "assistant"}, *({"content": each} for each in pieces(reply.text))]
    for index, call in enumerate(calls):
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": "weather", "arguments": ""}}]})
    for turn in zip_longest(*(pieces(each["arguments"]) for each in functions)):  # so the calls' pieces alternate
        deltas += [
            {"tool_calls": [{"index": n, "function": {"arguments": each}}]} for n, each in enumerate(turn) if each
        ]
    chunk, usage = head | {"object": "chat.completion.chunk"}, {"usage": model_server.CHAT_USAGE}
    stream = [chunk | {"choices": [{"index": 0, "delta": each, "finish_reason": None}]} for each in deltas]
    stream += [chunk | {"choices": [end | {"delta": {}}]} | usage, "[DONE]"]
    return head | {"object": "chat.completion", "choices": [end | {"message": message}]} | usage, stream


def responses(request, reply):
    whole, _ = model_server.responses(request, reply.text)
    whole["id"] = new_id()
    whole["output"] += [
        {"type": "function_call", "id": new_id(), "call_id": new_id(), "name": "weather", "arguments": json.dumps(each)}
        for each in reply.calls
    ]
    place = {"item_id": "m", "output_index": 0, "content_index": 0, "logprobs": []}
    stream = [
        {"type": "response.created", "response": whole | {"status": "in_progress", "output": [], "usage": None}},
        *({"type": "response.output_text.delta", "delta": each, **place} for each in pieces(reply.text)),
        *({"type": "response.output_item.done", "output_index": n, "item": x} for n, x in enumerate(whole["output"])),
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(stream)]


def anthropic(request, reply):
    whole, (start, *_, end, stop) = model_server.anthropic(request, reply.text)
    whole["content"] += [{"type": "tool_use", "id": new_id(), "name": "weather", "input": each} for each in reply.calls]
    whole["stop_reason"] = end["delta"]["stop_reason"] = "tool_use" if reply.calls else "end_turn"
    stream = [start]
    for index, block in enumerate(whole["content"]):
        if block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": each} for each in pieces(reply.text)]
        else:
            arguments = pieces(json.dumps(block["input"]))
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": each} for each in arguments]
        stream.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        stream += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
        stream.append({"type": "content_block_stop", "index": index})
    return whole, [*stream, end, stop]


def gemini(request, reply):
    def chunk(parts, **more):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **more}
        usage = model_server.GEMINI_USAGE
        return {"candidates": [candidate], "modelVersion": "gemini-2.5-flash", "usageMetadata": usage}

    calls = [{"functionCall": {"name": "weather", "args": each}} for each in reply.calls]
    stream = [
        *(chunk([{"text": each}]) for each in pieces(reply.text)),
        chunk(calls or [{"text": ""}], finishReason="STOP"),
    ]
    return chunk([{"text": reply.text}, *calls], finishReason="STOP"), stream


def interactions(request, reply):
    begun = {"id": new_id(), "model": request["model"], "status": "in_progress"}
    status = "requires_action" if reply.calls else "completed"
    ended = begun | {"status": status, "usage": model_server.INTERACTIONS_USAGE}
    calls = [{"type": "function_call", "id": new_id(), "name": "weather", "arguments": each} for each in reply.calls]
    stream = [
        {"event_type": "interaction.created", "interaction": begun},
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        *({"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": x}} for x in pieces(reply.text)),
    ]
    for index, call in enumerate(calls, 1):
        stream.append({"event_type": "step.start", "index": index, "step": call | {"arguments": {}}})
        deltas = [{"type": "arguments_delta", "arguments": each} for each in pieces(json.dumps(call["arguments"]))]
        stream += [{"event_type": "step.delta", "index": index, "delta": each} for each in deltas]
    stream += [{"event_type": "interaction.completed", "interaction": ended}, "[DONE]"]
    return ended | {
        "steps": [{"type": "model_output", "content": [{"type": "text", "text": reply.text}]}, *calls]
    }, stream


ANSWERS = {"/completions": chat, "/responses": responses, "/messages": anthropic, "/interactions": interactions}


class ToolHandler(Handler):
    def do_POST(self):
        raw, path = self.rfile.read(int(self.headers["content-length"])).decode(), self.path.partition("?")[0]
        request, reply = json.loads(raw), reply_to(raw)
        self.server.seen.append(raw)
        if "garble" in raw:
            return self.reply({"choices": [{"message": ["?"], "finish_reason": "stop"}]})
        whole, stream = next((each for end, each in ANSWERS.items() if path.endswith(end)), gemini)(request, reply)
        if request.get("stream") or "stream" in path:
            return self.stream(stream, is_slow=False)
        return self.reply(whole)


class ToolServer(ModelServer):
    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = ToolHandler
