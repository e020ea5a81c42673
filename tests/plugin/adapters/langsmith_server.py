"""A stand-in for LangSmith on loopback, with just enough answers for its pytest plugin to record a run."""

import json
import threading
import uuid
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

NOW = "2027-01-01T00:00:00Z"
DATASET = {"id": str(uuid.UUID(int=1)), "name": "suite", "created_at": NOW, "metadata": {}}
EXPERIMENT = {"id": str(uuid.UUID(int=2)), "name": "run", "start_time": NOW, "reference_dataset_id": DATASET["id"]}


class Received(NamedTuple):
    feedback: list
    examples: list


class LangSmithServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.feedback, self.examples = [], {}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def summary(self):
        """Without the ids and times, which differ from run to run."""
        feedback = ([each.get(name) for name in ("key", "score", "value", "comment")] for each in self.feedback)
        examples = ([each.get("inputs"), each.get("outputs")] for each in self.examples.values())
        return Received(sorted(map(json.dumps, feedback)), sorted(map(json.dumps, examples)))


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        path, server = urlsplit(self.path).path, self.server
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        last = path.rpartition("/")[2]
        if self.headers.get_content_maintype() == "multipart":
            message = message_from_bytes(f"Content-Type: {self.headers['Content-Type']}\n\n".encode() + body)
            for part in message.get_payload():
                if part.get_param("name", header="Content-Disposition").startswith("feedback."):
                    server.feedback.append(json.loads(part.get_payload(decode=True)))
            return {}
        if path == "/feedback":
            server.feedback.append(json.loads(body))
        elif path == "/examples" and self.command == "POST":
            example = json.loads(body) | {"created_at": NOW}
            return server.examples.setdefault(example["id"], example)
        elif path.startswith("/examples/"):
            if self.command == "PATCH":
                server.examples[last] |= json.loads(body)
            return server.examples.get(last)
        elif path.endswith("/version"):
            return {"as_of": NOW, "tags": []}
        elif path.startswith("/datasets"):
            return [DATASET] if path == "/datasets" and self.command == "GET" else DATASET
        elif path.startswith("/sessions"):
            return EXPERIMENT | {"tenant_id": str(uuid.UUID(int=3))}
        return {}

    def reply(self):
        answer = self.answer()
        data = json.dumps(answer).encode()
        self.send_response(404 if answer is None else 200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_PUT = reply

    def log_message(self, *_):
        pass
