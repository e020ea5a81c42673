"""A gate on usage, or a budget, covers all that was spent and rests on nothing that nobody measured."""

import pytest
from suites import ASK, COST, usage

WATCH = "--potato-calls watch"


def bound(statistic, key, limit):
    return f"{WATCH} --potato-threshold '{statistic}(usage.{key})<={limit}'"


@pytest.mark.slow
def test_a_sum_has_each_call_of_a_wider_fixture_once_however_the_run_is_split(project, server):
    project.suite(f"""{ASK}
@pytest.fixture(scope="module")
def index():
    return [ask(f"page {{n}}") for n in range(5)]

@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, index, n):
    ask("hi")

def test_plain():
    ask("no eval")
""")
    for how in ("", "-n 2"):
        project.pytest(f"{how} {bound('sum', 'calls', 9)}").expect(1, "sum(usage.calls) = 10")
    project.parts(2, bound("sum", "calls", 10))
    project.command("merge").expect(0, "15 made", "sum(usage.calls)  10 ")


@pytest.mark.parametrize("scope", ["session", "function"])
def test_a_resume_replaces_a_call_of_unknown_cost(project, server, scope):
    project.suite(f"""{ASK}
@pytest.fixture(scope="{scope}")
def index():
    post("cut", stream=True, stream_options={{"include_usage": True}})

def test_case(potato_eval, index):
    ask("hi")
    if "{scope}" == "session" and first_time():
        raise ValueError("the index is empty")
""")
    project.pytest(bound("sum", "tokens", 2200)).expect(1, "unknown usage.tokens")
    project.pytest(f"{bound('sum', 'tokens', 2200)} --potato-resume").expect(0, "sum(usage.tokens)  2,200 ", "4 made")


TIMED = {
    "log_usage": "potato_eval.log_usage('gpt-4o-mini', 1000, 100)",
    "urllib": "urllib.request.urlopen(os.environ['URL'] + '/v1/chat/completions', b'{\"model\": \"m\"}')",
}


@pytest.mark.parametrize("call", TIMED.values(), ids=TIMED)
def test_a_time_that_nobody_took_passes_no_gate(project, server, call):
    project.suite(f"import urllib.request\ndef test_case(potato_eval): {call}")
    project.pytest(bound("p95", "seconds", 99)).expect(1, "1 passed", "unknown usage.seconds")


def test_the_time_and_the_bill_have_the_attempts_that_timed_out(project, server):
    server.delay = 0.3
    project.suite(f"""{ASK}
def test_case(potato_eval):
    client.timeout = 0.15
    for _ in range(2):
        with pytest.raises(httpx.ReadTimeout):
            ask("hi")
    client.timeout = 60
    ask("hi")
""")
    project.pytest(bound("sum", "calls", 2)).expect(1, "sum(usage.calls) = 3")
    assert usage(project)["test_case"]["usage.seconds"] >= 0.6


def test_one_dear_row_of_a_loop_is_not_averaged_away(project, server):
    project.suite(f"""{ASK}
def test_loop(potato_eval):
    for n in range(10):
        row = potato_eval.subcase(n)
        row.log_feedback("correct", 1)
        if os.environ.get("LOGGED"):
            row.log_usage("m", 1, 1, cost=1 if n == 3 else 0)
        elif n == 3:
            [ask("hi") for _ in range(5)]
""")
    project.pytest(bound("max", "calls", 1)).expect(1, "Nobody measured each row's usage.calls")
    project.pytest(bound("max", "calls", 5)).expect(0)
    project.pytest(bound("max", "cost", 0.1), LOGGED=1).expect(1, "max(usage.cost) = 1")


def test_logged_usage_spends_the_budget(project, server):
    project.suite("""
@pytest.mark.parametrize("n", range(10))
def test_case(potato_eval, n):
    note(n)
    potato_eval.log_usage("m", 1, 1, cost=5)
""")
    project.pytest("--potato-budget 5").expect(1, "the budget of $5", "is spent")
    assert len((project.path / "calls.log").read_text().split()) <= 2


def test_calls_that_wait_in_a_pool_do_not_start_once_the_budget_is_spent(project, server):
    project.suite("""
import asyncio, httpx2 as httpx

async def gather():
    async with httpx.AsyncClient(limits=httpx.Limits(max_connections=2), timeout=60, verify=False) as client:
        url = os.environ["URL"] + "/v1/chat/completions"
        await asyncio.gather(*(client.post(url, json={"model": "gpt-4o-mini", "messages": [n]}) for n in range(40)))

def test_case(potato_eval):
    asyncio.run(gather())
""")
    server.delay = 0.02
    project.pytest(f"--potato-budget {4.5 * COST}").expect(1, "is spent")
    assert 5 <= len(server.seen) <= 7


@pytest.mark.parametrize("has_a_price_to_go_by", [True, False])
def test_calls_that_time_out_spend_the_budget(project, server, has_a_price_to_go_by):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    if {has_a_price_to_go_by}:
        ask("first")
    client.timeout = 0.02
    for n in range(30):
        with pytest.raises(httpx.ReadTimeout):
            ask(f"question {{n}}")
""")
    server.delay = 0.2
    project.pytest(f"--potato-budget {4.5 * COST}").expect(1, "is spent" if has_a_price_to_go_by else "can't be kept")
    assert len(server.seen) <= (5 if has_a_price_to_go_by else 1)


def test_one_cut_stream_or_a_response_that_is_polled_does_not_end_a_run_with_a_budget(project, server):
    project.suite(f"""{ASK}
@pytest.mark.parametrize("n", range(5))
def test_case(potato_eval, n):
    if n == 1:
        post("cut", stream=True, stream_options={{"include_usage": True}})
    elif n == 2:
        post("in the background", path="/v1/responses", background=True)
        client.get(os.environ["URL"] + "/v1/responses/r")
    else:
        ask("hi")
""")
    project.pytest("--potato-budget 9").expect(0, "5 passed", "2 calls of unknown cost")
    project.pytest(f"--potato-budget {2.5 * COST}").expect(1, "is spent")
