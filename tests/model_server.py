"""A model server on loopback that speaks the OpenAI, Anthropic and Gemini protocols.

Each answer is new, and uses 1,000 input tokens (400 of them cached) and 100 output tokens (60 of them reasoning).
Words in the prompt make it misbehave.
"""

import gzip
import json
import threading
import time
import zlib
from collections import deque
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-Zq8vN3xL7pR2mK9wT4yB6cD1"
COOKIE = "session=Hs7Kq2Lm9Xv4Tb8Wn3Rc"

CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 100,
    "total_tokens": 1100,
    "prompt_tokens_details": {"cached_tokens": 400},
    "completion_tokens_details": {"reasoning_tokens": 60},
}
RESPONSES_USAGE = {
    "input_tokens": 1000,
    "output_tokens": 100,
    "total_tokens": 1100,
    "input_tokens_details": {"cached_tokens": 400, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 60},
}
# Anthropic counts cached input apart from the rest, and Gemini counts reasoning apart from the output.
ANTHROPIC_USAGE = {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100}
GEMINI_USAGE = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 400,
    "candidatesTokenCount": 40,
    "thoughtsTokenCount": 60,
    "totalTokenCount": 1100,
}
INTERACTIONS_USAGE = {
    "total_input_tokens": 1000,
    "input_tokens_by_modality": [{"modality": "text", "tokens": 1000}],
    "total_cached_tokens": 400,
    "total_output_tokens": 40,
    "total_thought_tokens": 60,
    "total_tokens": 1100,
}


def chat(request, text):
    head = {"id": "c", "created": 1, "model": request["model"]}
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    chunk = head | {"object": "chat.completion.chunk"}
    deltas = [{"role": "assistant", "content": text[start : start + 20]} for start in range(0, len(text), 20)]
    stream = [
        *(chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        *[chunk | {"choices": [], "usage": CHAT_USAGE}] * bool(request.get("stream_options", {}).get("include_usage")),
        "[DONE]",
    ]
    return head | {"object": "chat.completion", "choices": [choice], "usage": CHAT_USAGE}, stream


def responses(request, text):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]}
    begun = {"id": "r", "object": "response", "created_at": 1, "model": request["model"], "status": "in_progress"}
    begun |= {"output": [], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole = begun | {"status": "completed", "output": [message], "usage": RESPONSES_USAGE}
    if request.get("background"):
        return begun, []
    place = {"item_id": "m", "output_index": 0, "content_index": 0}
    stream = [
        {"type": "response.created", "response": begun},
        {"type": "response.output_text.delta", "delta": text, "logprobs": [], **place},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(stream)]


def embeddings(request, text):
    data = [{"object": "embedding", "index": 0, "embedding": [float(text.split()[-1])]}]
    usage = {"prompt_tokens": 1100, "total_tokens": 1100}
    return {"object": "list", "model": request["model"], "data": data, "usage": usage}, []


def anthropic(request, text):
    head = {"id": "m", "type": "message", "role": "assistant", "model": request["model"]}
    stream = [
        {"type": "message_start", "message": head | {"content": [], "usage": ANTHROPIC_USAGE | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    ]
    return head | {
        "content": [{"type": "text", "text": text}],
        "stop_reason": "end_turn",
        "usage": ANTHROPIC_USAGE,
    }, stream


def gemini(request, text):
    def part(text, usage, **more):
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "index": 0, **more}
        return {"candidates": [candidate], "modelVersion": "gemini-2.5-flash", "usageMetadata": usage}

    stream = [part(text, {"promptTokenCount": 1000}), part("", GEMINI_USAGE, finishReason="STOP")]
    return part(text, GEMINI_USAGE, finishReason="STOP"), stream


def interactions(request, text):
    begun = {"id": "i", "model": request["model"], "status": "in_progress"}
    ended = begun | {"status": "completed", "usage": INTERACTIONS_USAGE}
    stream = [
        {"event_type": "interaction.created", "interaction": begun},
        {"event_type": "step.delta", "index": 0, "delta": {"type": "text", "text": text}},
        {"event_type": "interaction.completed", "interaction": ended},
        "[DONE]",
    ]
    return ended | {"steps": [{"type": "model_output", "content": [{"type": "text", "text": text}]}]}, stream


ANSWERS = {"/completions": chat, "/responses": responses, "/embeddings": embeddings, "/messages": anthropic}
ANSWERS["/interactions"] = interactions


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.reply(responses({"model": "gpt-4o-mini"}, "polled")[0])

    def do_POST(self):
        server, raw = self.server, self.rfile.read(int(self.headers["content-length"])).decode()
        path = self.path.partition("?")[0]
        with server.lock:
            server.seen.append(raw)
            number, is_new, refusal = len(server.seen), server.seen.count(raw) == 1, server.is_over_its_rate()
        if server.is_steady:
            number = zlib.crc32(raw.encode())
        answer = next((each for end, each in ANSWERS.items() if path.endswith(end)), gemini)
        if refusal or ("busy" in raw and is_new):
            when = formatdate(time.time() + 2, usegmt=True) if "until" in raw else "1"
            return self.reply({"error": {"message": "slow down"}}, 429, **{"retry-after": when})
        if "quota" in raw:
            return self.reply({"error": {"code": "insufficient_quota", "message": "no credit"}}, 429)
        if "broken" in raw and is_new:
            return self.reply({"error": {"message": "overloaded"}}, 200 if "politely" in raw else 500)
        with server.lock:
            server.answered.append(raw)
        if "other" in path:
            return self.reply({"number": number})
        time.sleep(server.delay)
        whole, stream = answer(json.loads(raw), f"{'echo' in raw and self.headers['authorization']} answer {number}")
        if json.loads(raw).get("stream") or "stream" in path:
            return self.stream(stream[:1] if "cut" in raw and is_new else stream, "slowly" in raw)
        return self.reply(whole)

    def reply(self, document, status=200, **headers):
        body = json.dumps(document).encode()
        if "gzip" in self.headers.get("accept-encoding", ""):
            body, headers["content-encoding"] = gzip.compress(body), "gzip"
        self.begin(status, "application/json", **headers, **{"content-length": len(body)})
        self.wfile.write(body)

    def stream(self, events, is_slow):
        self.begin(200, "text/event-stream", **{"transfer-encoding": "chunked"})
        for number, event in enumerate(events):
            name = f"event: {event['type']}\n" if "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            if is_slow and not number and not self.server.go_on():
                break
        self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, content_type, **headers):
        self.send_response(status)
        for name, value in {"content-type": content_type, "set-cookie": COOKIE, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, rate=None, delay=0.0):
        """`rate` is the most requests that it takes in any one second."""
        super().__init__(("127.0.0.1", 0), Handler)
        self.rate, self.delay = rate, delay
        self.lock = threading.Lock()
        self.seen, self.answered, self.accepted_at = [], [], deque()
        self.is_steady = False  # whether a request always gets the same answer
        self.go_on = lambda: True  # after a slow stream's first piece
        url = f"http://127.0.0.1:{self.server_port}"
        self.env = {"URL": url, "OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
        self.env |= {"ANTHROPIC_BASE_URL": url, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client may hang up at any time."""

    def is_over_its_rate(self):
        now, times = time.monotonic(), self.accepted_at
        if self.rate and len(times) >= self.rate and times[-self.rate] > now - 1:
            return True
        times.append(now)
        return False
