"""A model server on loopback. It waits as long as each request says."""

import asyncio
import json
import re
import threading
from contextlib import contextmanager, suppress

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


async def _serve(reader, writer):
    with suppress(asyncio.IncompleteReadError, ConnectionError):
        while head := await reader.readuntil(b"\r\n\r\n"):
            if head.startswith(b"GET"):  # /SECONDS
                await asyncio.sleep(float(head.split()[1][1:]))
                writer.write(b"HTTP/1.0 200 OK\r\n\r\nok")
                break
            body = await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            await asyncio.sleep(float(re.search(rb"wait ([\d.e-]+)", body)[1]))
            headers = b"content-type: application/json\r\ncontent-length: %d" % len(COMPLETION)
            writer.write(b"HTTP/1.1 200 OK\r\n%s\r\n\r\n%s" % (headers, COMPLETION))
    writer.close()


@contextmanager
def model_server():
    """Yields the variables that point a client at it."""
    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(_serve, "127.0.0.1", 0, backlog=2_000))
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
