"""What we can't read is unknown, whichever the endpoint and the client."""

import pytest
from suites import ASK, COST, usage

from potato_xdist.config.values import Host, parse_host
from potato_xdist.errors import UsageError

NEXT_MONTH = "post('hi', path='/other/v7/musings')"
# One connection serves every case, as a client's pool does.
OWN_SOCKETS = """
import functools, socket

@functools.cache
def connection():
    return socket.create_connection(("127.0.0.1", int(os.environ["URL"].rpartition(":")[2])))

def by_socket():
    connection().sendall(b"POST /other HTTP/1.1\\r\\ncontent-length: 2\\r\\n\\r\\n{}")
    answer = b""
    while not answer.endswith(b"}"):
        answer += connection().recv(999)
"""


def costs(project):
    return [scores.get("usage.cost") for scores in usage(project).values()]


@pytest.mark.slow
@pytest.mark.parametrize("call", [NEXT_MONTH, "by_socket()"], ids=["a new endpoint", "a new client"])
@pytest.mark.parametrize("is_named", [True, False])
def test_it_is_unknown_stops_a_budget_and_is_not_sent_offline(project, server, call, is_named):
    """A host that isn't named is known by the call that it has answered in the same case."""
    if not is_named:
        project.env["POTATO_EVAL_MODEL_HOST"] = ""
    project.suite(f"""{ASK}{OWN_SOCKETS}
@pytest.mark.parametrize("n", range(3))
def test_case(potato_eval, n):
    if not {is_named} or not n:
        ask("hi")
    if n:
        {call}
""")
    project.pytest("--potato-calls reuse --potato-threshold 'sum(usage.cost)<=9'").expect(1, "unknown usage.cost")
    assert costs(project) == [COST, None, None]
    project.pytest("--potato-budget 9").expect(1, "the budget can't be kept", "1 not run")
    sent = len(server.seen)
    project.pytest("--potato-calls offline").expect(1, "2 raised an error", "can't run with --potato-calls=offline")
    assert len(server.seen) == sent


def test_a_host_that_serves_no_model_is_left_alone(project, server):
    project.env["POTATO_EVAL_MODEL_HOST"] = ""
    project.suite(f"""{ASK}{OWN_SOCKETS}
def test_model(potato_eval):
    ask("hi")

def test_tools(potato_eval):
    {NEXT_MONTH}, by_socket()
""")
    project.pytest("--potato-calls reuse --potato-budget 9").expect(0)
    assert costs(project) == [COST, 0]
    project.pytest("--potato-calls offline").expect(0, "1 reused")


@pytest.mark.slow
@pytest.mark.new_interpreter
def test_dspys_calls_beside_a_judges_do_not_look_free(project, server):
    project.env["DSPY_CACHEDIR"] = project.path / "dspy"
    project.suite("""
import dspy, openai
def test_case(potato_eval):
    dspy.LM("openai/gpt-4o-mini", api_base=os.environ["OPENAI_BASE_URL"], cache=False, num_retries=0)("hi")
    openai.OpenAI().chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "judge"}])
""")
    project.pytest(f"--potato-calls reuse --potato-threshold 'usage.cost<={1.5 * COST:f}'").expect(1, "1 passed")
    assert (len(server.seen), costs(project)) == (2, [None])
    project.pytest("--potato-calls offline").expect(1, "can't run with --potato-calls=offline")
    assert len(server.seen) == 2


@pytest.mark.parametrize("how", ["ThreadPool", "Pool"])
def test_a_refusal_inside_a_pool_is_an_error_and_no_hang(project, server, how):
    project.suite(f"""{ASK}
import multiprocessing.pool

def test_case(potato_eval):
    with multiprocessing.pool.{how}(2) as pool:
        try:
            pool.map_async(ask, ["a", "b"]).get(timeout=20)
        except multiprocessing.TimeoutError:
            note("it hung")
""")
    project.pytest("--potato-calls offline --tb=no").expect(1, "1 raised an error", "cache")
    assert not (project.path / "calls.log").exists()
    assert not server.seen


def test_a_call_from_a_fork_is_unknown(project, server):
    project.suite(f"""{ASK}
import multiprocessing

@pytest.mark.parametrize("n", range(2))
def test_case(potato_eval, n):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.map(len if n else ask, ["a"])
    ask("judge")
""")
    project.pytest("--potato-calls watch").expect(0, "a process that the test forked")
    assert costs(project) == [None, COST]


@pytest.mark.parametrize(
    ("text", "name", "port", "is_covered"),
    [
        ("gateway.example", "Gateway.Example", 443, True),
        ("https://gateway.example/v1", "gateway.example", None, True),
        ("gateway.example", "gateway.example", 8000, False),
        ("gateway.example", "other.gateway.example", None, False),
        ("localhost:8000", "127.0.0.1", 8000, True),
        ("localhost:8000", "127.0.0.1", 8001, False),
        ("[::1]:*", "localhost", 8001, True),
    ],
)
def test_which_hosts_a_name_covers(text, name, port, is_covered):
    assert parse_host(text).covers(Host.at(name, port)) == is_covered


@pytest.mark.parametrize("text", ["", "two words", "host:port", "*.example"])
def test_a_bad_host_is_refused(text):
    with pytest.raises(UsageError, match="HOST:PORT"):
        parse_host(text)
