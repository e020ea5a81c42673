"""Who is charged for a call, and what is known of it."""

import json

import pytest
from harness import comparable, wait_until
from suites import ASK, COST, judged, usage

WATCH = "--potato-calls watch"
ENGINES = ["-n 2", "--potato-concurrency 3", "--potato-concurrency 3 --potato-threads"]


def calls(project):
    return {name: scores.get("usage.calls") for name, scores in usage(project).items()}


@pytest.mark.slow
@pytest.mark.parametrize("how", ["", *ENGINES])
def test_each_call_counts_against_its_case_from_any_thread(project, server, how):
    project.suite(f"""{ASK}
import asyncio, threading
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)

@pytest.fixture(scope="module")
def index():
    yield ask("build the index")
    ask("drop the index")

@pytest.mark.parametrize("n", range(6))
def test_case(potato_eval, index, n):
    thread = threading.Thread(target=ask, args=["in a thread"])
    thread.start()
    list(pool.map(ask, ["in a pool"] * n))
    asyncio.run(asyncio.to_thread(ask, "from a task"))
    thread.join()

def test_plain():
    ask("not an eval")
""")
    server.delay = 0.02
    done = project.pytest(f"{WATCH} {how}").expect(0)
    assert calls(project) == {f"test_case[{n}]": n + 2 for n in range(6)}
    assert f"model calls: {len(server.answered)} made" in done.out
    assert len(server.answered) >= 27 + 3


def test_a_tests_own_fixtures_count_and_a_loops_rows_share_its_usage(project, server):
    project.suite(f"""{ASK}
@pytest.fixture
def own():
    yield ask("before")
    ask("after")

def test_fixture(potato_eval, own):
    pass

def test_free(potato_eval):
    pass

def test_loop(potato_eval):
    for n in range(2):
        potato_eval.subcase(n).log_feedback("correct", len([ask("row") for _ in range(3 * n)]))

@pytest.mark.skip
def test_skipped(potato_eval):
    pass
""")
    project.pytest(f"{WATCH} --potato-threshold 'sum(usage.calls)<=5'").expect(0, "5 eval cases")
    shared = {"test_loop::0": 1.5, "test_loop::1": 1.5}
    assert calls(project) == {"test_fixture": 2, "test_free": 0, "test_skipped": None, **shared}


def test_usage_gates_like_any_key_however_the_run_is_split(project, server):
    project.suite(judged(6)).pytest(WATCH).expect(0, "12 made for $0.00216 (13,200 tokens)")
    assert {scores["usage.cost"] for scores in usage(project).values()} == {2 * COST}
    project.parts(2, f"{WATCH} --potato-threshold 'usage.cost<=0.0003'")
    project.command("merge --report=r.md --report=r.html").expect(1, "usage.cost = 0.000360 > 0.0003", "12 made")
    assert "12 made" in (project.path / "r.md").read_text()
    assert "12 made" in (project.path / "r.html").read_text()
    project.suite(judged(6) + "    ask('again')")
    rule = "--potato-baseline ci-0001 --potato-no-regression usage.tokens"
    project.pytest(f"{WATCH} {rule}").expect(1, "usage.tokens went from 2,200 to 3,300")
    project.pytest(rule).expect(1, "Add --potato-calls=watch")


def test_retried_attempts_are_in_the_spending_and_not_in_the_scores(project, server):
    project.suite(judged(1) + "    assert not first_time()")
    project.pytest(f"{WATCH} -p rerunfailures --reruns 1").expect(0, "4 made")
    assert calls(project) == {"test_case[0]": 2}


def test_watching_changes_nothing_that_a_test_sees(project, server):
    project.suite(f"""{ASK}
def test_stream(potato_eval):
    body = {{"model": "gpt-4o-mini", "messages": [{{"content": "slowly"}}], "stream": True}}
    with client.stream("POST", os.environ["URL"] + "/v1/chat/completions", json=body) as response:
        lines = [note("piece") or line for line in response.iter_lines() if line]
    (HERE / "calls.log").unlink()
    potato_eval.log_outputs([len(lines), response.elapsed.total_seconds() > 0, sorted(response.headers)])
def test_others(potato_eval):
    potato_eval.log_outputs([post("broken").status_code, post("busy", path="/other").status_code, post("quota").json()])
    client.post(os.environ["URL"] + "/other/channels/1/messages", json={{"content": "not for a model"}})
""")
    server.go_on = lambda: not wait_until(project.calls, 20)  # the first piece came by itself
    project.pytest().expect(0)
    server.seen.clear()
    project.pytest(WATCH).expect(0, "3 made")
    without, watched = ([each["outputs"] for each in record["results"]] for record in project.records())
    assert without == watched
    assert (without[1][0], len(server.seen)) == (3, 5)


@pytest.mark.new_interpreter
def test_with_the_option_off_nothing_is_patched_or_imported(project, server):
    check = "    import sys\n    assert not hasattr(httpx.Client.send, '__wrapped__') and 'wrapt' not in sys.modules"
    project.suite(judged(1) + check).pytest(POTATO_EVAL_CALLS="off").expect(0)
    assert comparable(project.record())[0] == {"correct": 1}


UNKNOWN = {
    "has no price: add --potato-price=mine=IN,OUT": "ask('hi', model='mine')",
    "without include_usage": "post('hi', stream=True)",
    "through requests, urllib or boto3": "requests.post(URL + '/v1/chat/completions', json={'model': 'm'})",
    "through aiohttp": "asyncio.run(by_aiohttp())",
    "in a protocol other than": "post('hi', path='/other/api/chat')",
}
CLIENTS = """
import asyncio, requests
URL = os.environ["URL"]

async def by_aiohttp():
    import aiohttp
    async with aiohttp.ClientSession() as session:
        await session.post(URL + '/v1/messages', json={'model': 'm'})
"""


@pytest.mark.slow
@pytest.mark.parametrize("reason", UNKNOWN)
def test_an_unknown_cost_passes_no_gate_and_runs_under_no_budget(project, server, reason):
    pytest.importorskip("aiohttp")
    project.suite(f"""{judged(2)}
    if n:
        {UNKNOWN[reason]}
{CLIENTS}
""")
    gate = "--potato-threshold 'usage.cost<=9' --potato-unscored ignore"
    project.pytest(f"{WATCH} {gate}").expect(1, "1 case has an unknown usage.cost", reason, "1 call of unknown cost")
    assert "usage.cost" not in usage(project)["test_case[1]"]
    project.suite(f"""{ASK}
def test_case(potato_eval):
    {UNKNOWN[reason]}

{CLIENTS}
""")
    project.pytest("--potato-budget 9").expect(1, "the budget can't be kept", reason)


@pytest.mark.slow
@pytest.mark.new_interpreter  # in which the clients are imported after the watching has begun
def test_a_price_or_log_usage_makes_a_cost_known(project, server):
    project.suite(f"""{ASK}{CLIENTS}
def test_priced(potato_eval):
    ask("hi", model="mine")

def test_logged(potato_eval):
    requests.post(URL + "/v1/chat/completions", json={{"model": "m"}})
    potato_eval.log_usage("gpt-4o-mini", 1000, 100)
    potato_eval.log_usage("search", 0, 0, cost=0.01)
""")
    project.pytest("--potato-budget 9 --potato-price mine=2,10 --potato-threshold 'usage.cost<=9'").expect(0)
    assert [scores["usage.cost"] for scores in usage(project).values()] == [0.01021, 0.003]
    project.pytest("-k logged").expect(0, "2 made")


def test_a_run_in_which_no_call_was_seen_does_not_look_free(project, server):
    project.suite("""
    def test_case(potato_eval):
        potato_eval.log_feedback("correct", 1)
    """)
    project.pytest(WATCH).expect(0, "note: no model call was seen")
    project.pytest(f"{WATCH} --potato-threshold 'usage.cost<=9'").expect(1, "no model call was seen")
    project.pytest("--potato-budget 9").expect(1, "the budget can't be kept")


def test_usage_does_not_stand_in_for_a_missing_score(project, server):
    project.suite(
        f"""{judged(1)}
def test_hard(potato_eval):
    assert not ask("hi")
    potato_eval.log_feedback("correct", 1)
"""
    )
    project.pytest(f"{WATCH} --potato-threshold correct=1 --potato-min-pass-rate 0").expect(1, "no score for 'correct'")


def test_a_record_has_each_calls_figures(project, server):
    project.suite(judged(1)).pytest(WATCH).expect(0)
    first, _ = project.results()["test_case[0]"]["calls"]
    assert json.dumps(first | {"seconds": 0}) == json.dumps(
        {
            "model": "gpt-4o-mini",
            "input_tokens": 1000,
            "output_tokens": 100,
            "cost": COST,
            "seconds": 0,
            "cached_tokens": 400,
        }
    )


@pytest.mark.parametrize("option", ["budget=five", "budget=-1", "rate=600", "rate=0/s", "price=mine=1", "calls=cache"])
def test_a_bad_value_shows_an_example(project, option):
    project.suite("""
    def test_it():
        pass
    """).pytest(f"--potato-{option}").expect(4, "Example:")
