"""A mock's answer is no model call, and a call that was given up is not free."""

import pytest
from suites import ASK, usage

MOCKS = {
    "a mock transport": "client._transport = httpx.MockTransport(answer)",
    "a patch": "monkeypatch.setattr(httpx.HTTPTransport, 'handle_request', lambda self, request: answer(request))",
    "a patch of the pool": "monkeypatch.setattr(httpcore.ConnectionPool, 'handle_request', in_the_core)",
    "the project's transport": "client._transport = Own()",
}


@pytest.mark.slow
@pytest.mark.parametrize("mock", MOCKS.values(), ids=MOCKS)
def test_a_mock_neither_fills_the_cache_nor_reads_it(project, server, mock):
    project.suite(f"""{ASK}
import json, httpcore2 as httpcore
BODY, STATUS = {{"choices": [{{"message": {{"content": "fake"}}}}]}}, int(os.environ.get("FAKE", 0))

def answer(request):
    return httpx.Response(STATUS, json=BODY)

def in_the_core(self, request):
    return httpcore.Response(STATUS, content=json.dumps(BODY).encode())

class Own(httpx.BaseTransport):
    def handle_request(self, request):
        return answer(request)

def test_case(potato_eval, monkeypatch):
    if STATUS:
        {mock}
    reply = post("hi")
    assert (reply.status_code, "fake" in reply.text) == (STATUS or 200, bool(STATUS))
""")
    assert (
        "model calls:" not in project.pytest("--potato-calls reuse --potato-budget 9999tokens", FAKE=200).expect(0).out
    )
    project.pytest("--potato-calls reuse").expect(0, "1 made")
    project.pytest("--potato-calls offline", FAKE=429).expect(0)


def test_a_transport_of_the_projects_that_wraps_a_real_one_is_watched(project, server):
    project.suite(f"""{ASK}
class StubbornRetryTransport(httpx.HTTPTransport):
    def handle_request(self, request):
        return super().handle_request(request)

client._transport = StubbornRetryTransport()

def test_case(potato_eval):
    ask("hi")
""")
    project.pytest("--potato-calls offline").expect(1, "the cache has no answer")
    assert not server.seen
    project.pytest("--potato-calls reuse").expect(0, "1 made")
    project.pytest("--potato-calls offline").expect(0, "1 reused")


def test_a_call_that_timed_out_has_an_unknown_cost_unless_it_is_sent_again(project, server):
    server.delay = 0.5
    project.suite(f"""{ASK}
@pytest.mark.parametrize("retries", [0, 1])
def test_case(potato_eval, retries):
    client.timeout = 0.1
    with pytest.raises(httpx.ReadTimeout):
        ask("hi")
    client.timeout = 60
    if retries:
        ask("hi")
""")
    done = project.pytest("--potato-calls watch --potato-threshold 'sum(usage.cost)<=1'")
    done.expect(1, "2 passed", "3 made", "1 case has an unknown usage.cost: test_suite.py::test_case[0]", "timed out")


def test_a_thread_that_overlapping_cases_share_makes_their_usage_unknown(project, server):
    server.delay = 0.05
    project.suite(f"""{ASK}
import queue, threading

@pytest.fixture(scope="session")
def requests():
    def serve():
        while True:
            waiting.get().put(ask("hi"))

    waiting = queue.Queue()
    threading.Thread(target=serve, daemon=True).start()
    return waiting

@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, requests, n):
    requests.put(reply := queue.Queue())
    reply.get()
""")
    gate = "--potato-calls watch --potato-threshold 'sum(usage.calls)<=4'"
    project.pytest(gate).expect(0)
    assert [each["usage.calls"] for each in usage(project).values()] == [1] * 4
    project.pytest(f"{gate} --potato-concurrency 4 --potato-threads").expect(1, "4 made", "drop --potato-threads")
