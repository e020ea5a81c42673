"""A model server on loopback. It waits as long as each request says."""

import asyncio
import json
import re
import threading
from contextlib import contextmanager, suppress
from functools import partial

COMPLETION = json.dumps(
    {
        "id": "1",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o-mini",
        "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "ok"}}],
        "usage": {"prompt_tokens": 20, "completion_tokens": 1, "total_tokens": 21},
    }
).encode()


def _reply(status, body, headers=()):
    fields = {"content-type": "application/json", "content-length": len(body), **dict(headers)}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"HTTP/1.1 {status}\r\n{lines}\r\n".encode() + body


def too_many_requests(message, headers=()):
    return _reply("429 Too Many Requests", json.dumps({"error": {"message": message}}).encode(), headers)


async def _serve(refuse, reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            if head.startswith(b"GET"):  # /SECONDS
                await asyncio.sleep(float(head.split()[1][1:]))
                writer.write(b"HTTP/1.0 200 OK\r\n\r\nok")
                break
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            if refusal := refuse(body):
                writer.write(refusal)
                continue
            await asyncio.sleep(float(re.search(rb"wait ([\d.e-]+)", body)[1]))
            writer.write(_reply("200 OK", COMPLETION))
    writer.close()


@contextmanager
def model_server(refuse=lambda body: None):
    """Yields the variables that point a client at it. `refuse` gives a request's 429, if it is to get one."""
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(partial(_serve, refuse), "127.0.0.1", 0, backlog=2_000))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    port = server.sockets[0].getsockname()[1]
    try:
        yield {"PORT": str(port), "OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "none"}
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()
