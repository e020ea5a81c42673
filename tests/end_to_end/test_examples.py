import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import REPOSITORY, Project

EXAMPLE = "examples/support_agent"


@pytest.fixture
def examples(tmp_path):
    project = Project(tmp_path / "project")
    shutil.copytree(REPOSITORY / "examples", project.path / "examples")
    return project


def test_the_example_passes_until_its_agent_regresses(examples):
    examples.pytest(f"{EXAMPLE} -n 2").expect(0, "recorded experiment: ci-0001")
    guard = "--potato-baseline=latest --potato-no-regression=correct"
    worse = examples.pytest(f"{EXAMPLE} {guard}", AGENT_VERSION=2)
    worse.expect(1, "THRESHOLD FAILED: correct = 0.533 < 0.9", "6 regressed, 0 improved")
    examples.pytest(worse.rerun_arguments).expect(0, "passed")


class Endpoint(BaseHTTPRequestHandler):
    """A scripted model that knows the example's tools, but takes Lima for Oslo."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        last = request["messages"][-1]
        if "response_format" in request:
            answer, reference = re.findall(r"(?:Answer|Reference): (.*)", last["content"])
            message = {"content": json.dumps({"reasoning": f"It says {answer}", "score": answer in reference})}
        elif last["role"] == "tool":
            message = {"content": last["content"]}
        else:
            query = re.search(r"\d+|Oslo|Cairo", last["content"].replace("Lima", "Oslo"))[0]
            call = {
                "name": "order_status" if query.isdigit() else "temperature",
                "arguments": json.dumps({"query": query}),
            }
            message = {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": call}]}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(
            json.dumps({"choices": [choice], "usage": {"prompt_tokens": 90, "completion_tokens": 10}}).encode()
        )


@pytest.mark.slow
def test_the_tool_agent_is_scored_over_http(examples):
    with ThreadingHTTPServer(("127.0.0.1", 0), Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}",
            "OPENAI_API_KEY": "none",
            "MODEL": "scripted",
        }
        examples.env = env | {"LANGSMITH_TRACING": "false", "POTATO_EVAL_PRICE": "scripted=1,1"}
        examples.pytest("examples/tool_agent --potato-concurrency 4").expect(0, "5 passed", "15 made for $0.0015")
        server.shutdown()
    examples.pytest("examples/tool_agent").expect(0, "0 made; 15 reused")
    assert examples.record()["aggregate_scores"].items() >= {"trajectory": 0.8, "judge": 0.8}.items()
    assert examples.results()["test_agent[lima]"]["results"][1]["comment"] == "It says 4 °C"


def test_the_three_routers_stand_side_by_side(examples):
    examples.pytest("examples/three_routers").expect(0, "team by router", "recall(team:billing)", "router=names")
    examples.pytest("examples/three_routers --potato-threshold 'f1(team)=0.9'").expect(
        1, "FAILED: f1(team)[router=names]"
    )
