"""A warm cache changes no verdict."""

import random
import shutil
import time
import zlib

import pytest
from harness import slow_after
from model_server import KEY
from suites import ASK

REUSE, OFFLINE = "--potato-calls reuse", "--potato-calls offline"

TESTS = [
    """
@pytest.mark.parametrize("n", range({count}))
def test_{name}(potato_eval, n):
    potato_eval.log_feedback("correct", score(ask(f"{name} {{n}}")))
""",
    """
@pytest.mark.parametrize("n", range({count}))
def test_{name}(potato_eval, index, n):
    potato_eval.log_feedback("correct", score(ask(ask(f"{{index}} {{n}}"))))
""",
    """
def test_{name}(potato_eval):
    for n in range({count}):
        potato_eval.subcase(n).log_feedback("correct", score(ask(f"{name} {{n}}")))
""",
    """
@pytest.mark.parametrize("n", range({count}))
def test_{name}(potato_eval, n):
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(ask, ["vote", "vote", f"{name} {{n}}"]))
    potato_eval.log_feedback("correct", all(map(score, answers)))
""",
    """
@pytest.mark.parametrize("n", range({count}))
def test_{name}(potato_eval, n):
    potato_eval.log_feedback("correct", is_good := score(ask(f"{name} {{n}}")))
    if not is_good:
        raise ValueError("the judge's reply is no JSON")
""",
    "def test_{name}(): ask('no eval')\n",
]
HELPERS = """
from concurrent.futures import ThreadPoolExecutor

def score(answer):
    return int(answer.split()[-1]) % 4 > 0

@pytest.fixture(scope="session", params=["small", "large"])
def index(request):
    return ask("build the index")
"""
GATES = ["correct>=0.5", "correct>=0.8", "usage.calls<=2", "max(usage.calls)<=3", "sum(usage.cost)<=0.003"]
SPLITS = ["", "-n 2", "--potato-concurrency 3", "parts"]


def verdict(project, arguments, split):
    shutil.rmtree(project.store / "shards", ignore_errors=True)
    if split == "parts":
        project.parts(2, arguments)
    done = project.command("merge") if split == "parts" else project.pytest(f"{arguments} {split}")
    record = project.record()
    cases = {
        name: (result["outcome"], {key: score for key, score in result["scores"].items() if key != "usage.seconds"})
        for name, result in project.results().items()
    }
    return done.code, record["verdict"], cases


@pytest.mark.parametrize("seed", slow_after(2, range(14)))
def test_any_suite_has_one_verdict_cold_warm_and_offline_however_it_is_split(project, server, seed):
    chance, server.is_steady = random.Random(seed), True
    kinds = [TESTS[0], *chance.sample(TESTS, 3)]
    tests = [kind.format(name=f"kind{number}", count=chance.randint(2, 4)) for number, kind in enumerate(kinds)]
    project.suite(ASK + HELPERS + "".join(tests))
    gate = " ".join(f"--potato-threshold '{rule}'" for rule in chance.sample(GATES, chance.randint(1, 2)))
    gate += " --potato-min-pass-rate 0.5"
    if chance.random() < 0.3:
        project.env["POTATO_EVAL_MODEL_HOST"] = ""
    expected = verdict(project, f"--potato-calls watch {gate}", "")
    for calls, split in zip([REUSE, REUSE, OFFLINE], chance.sample(SPLITS, 3), strict=True):
        sent = len(server.seen)
        assert verdict(project, f"{calls} {gate}", split) == expected, (calls, split)
    assert len(server.seen) == sent


TIMED = f"""{ASK}
def test_case(potato_eval):
    start, _ = time.monotonic(), ask("hi")
    potato_eval.log_feedback("latency", time.monotonic() - start, lower_is_better=True)
    potato_eval.log_feedback("agent_steps", 3)
"""
# Notes the seconds to each line of a stream, or else the error.
STREAMED = f"""{ASK}
import asyncio
URL, TIMEOUT = os.environ["URL"] + "/v1/chat/completions", float(os.environ.get("TIMEOUT", 60))
BODY = {{"model": "gpt-4o-mini", "messages": ["slowly"], "stream": True}}

def sync(start):
    with client.stream("POST", URL, json=BODY, timeout=TIMEOUT) as response:
        for _ in response.iter_lines():
            note(time.monotonic() - start)

async def asynchronous(start):
    async with httpx.AsyncClient(verify=False).stream("POST", URL, json=BODY, timeout=TIMEOUT) as response:
        async for _ in response.aiter_lines():
            note(time.monotonic() - start)

def test_case(potato_eval):
    (HERE / "calls.log").write_text("")
    sync(time.monotonic()) if os.environ["CLIENT"] == "sync" else asyncio.run(asynchronous(time.monotonic()))
"""
# Its 60 calls overlap, so that replays wait long in all, and the test doesn't.
MANY_WAITS = f"""{ASK}
from concurrent.futures import ThreadPoolExecutor

def test_case(potato_eval):
    with ThreadPoolExecutor(60) as pool:
        list(pool.map(ask, range(60)))
    potato_eval.log_feedback("steps", 3)
"""


def test_a_test_that_times_itself_is_as_red_from_the_cache(project, server):
    server.delay, gate = 0.3, "--potato-threshold 'latency<=0.29'"
    project.suite(TIMED).pytest(f"{REUSE} {gate}").expect(1, "THRESHOLD FAILED: latency")
    project.pytest(f"{REUSE} {gate}").expect(1, "THRESHOLD FAILED: latency", "1 reused")


def test_a_key_that_a_check_wants_low_is_judged_under_reuse(project, server):
    project.suite(TIMED).pytest(f"{REUSE} --potato-threshold 'agent_steps<=5'").expect(0)
    project.pytest(f"{REUSE} --potato-threshold 'agent_steps<=2'").expect(1, "THRESHOLD FAILED: agent_steps")


def test_a_time_is_judged_after_a_budget_has_stopped_a_case_halfway(project, server):
    server.delay, options = 0.1, "--potato-calls watch --potato-threshold 'latency<=30'"
    project.suite(TIMED.replace('ask("hi")', '[ask("one"), ask("two")]'))
    project.pytest(f"{options} --potato-budget 1tokens").expect(1, "INCOMPLETE")
    project.pytest(f"{options} --potato-budget 9 --potato-resume").expect(0, "1 reused")
    assert project.record()["aggregate_scores"]["latency"] >= 0.2


def test_an_instant_replay_takes_no_time_and_a_note_names_the_key_that_this_may_flatter(project, server):
    server.delay, gate = 0.5, "--potato-threshold 'latency<=0.49'"
    assert "note: a check wants" not in project.suite(TIMED).pytest(f"{REUSE} {gate}").expect(1).out
    project.parts(2, f"{REUSE} {gate} --potato-instant-replay")
    project.command("merge").expect(0, "note: a check wants 'latency' low")


def test_the_note_heeds_the_direction_that_a_key_was_logged_with(project, server):
    project.suite(TIMED).pytest(f"{REUSE} --potato-repeat 5").expect(0)
    gate = "--potato-baseline latest --potato-no-regression latency --potato-no-regression agent_steps --potato-no-gate"
    done = project.pytest(f"{REUSE} {gate} --potato-instant-replay").expect(0, "a check wants 'latency' low")
    assert "a check wants 'agent_steps'" not in done.out


@pytest.mark.parametrize("is_instant", [True, False])
def test_a_gate_that_only_the_merge_has_gets_the_note_by_the_logged_direction(project, server, is_instant):
    project.suite(TIMED).pytest(f"{REUSE} --potato-repeat 5").expect(0)
    project.parts(2, f"{REUSE} --potato-repeat 5 {'--potato-instant-replay' * is_instant}")
    done = project.command("merge --baseline latest --no-regression latency --no-gate").expect(0)
    assert done.out.count("note: a check wants 'latency' low") == is_instant


@pytest.mark.parametrize(("rule", "is_offered"), [("usage.calls<=99", True), ("steps<=5", False)])
def test_instant_replays_are_offered_after_long_waits_unless_a_check_wants_a_key_low(project, server, rule, is_offered):
    server.delay = 0.3
    assert "instant-replay" not in project.suite(MANY_WAITS).pytest(REUSE).expect(0).out
    done = project.pytest(f"{REUSE} --potato-threshold '{rule}'").expect(0, "60 reused")
    assert ("add --potato-instant-replay" in done.out) == is_offered


@pytest.mark.parametrize("client", ["sync", "async"])
def test_a_stream_keeps_the_times_of_its_first_and_last_chunks(project, server, client):
    server.delay, server.go_on = 0.1, lambda: not time.sleep(0.5)
    project.suite(STREAMED).pytest(REUSE, CLIENT=client).expect(0)
    project.pytest(OFFLINE, CLIENT=client).expect(0)
    first, *_, last = map(float, project.calls())
    assert (first >= 0.1, last >= 0.6, last - first > 0.2) == (True, True, True)


@pytest.mark.parametrize("client", ["sync", "async"])
def test_a_stream_that_is_silent_for_too_long_times_out(project, server, client):
    server.go_on = lambda: not time.sleep(0.6)
    project.suite(STREAMED).pytest(REUSE, CLIENT=client).expect(0)
    project.pytest(OFFLINE, CLIENT=client, TIMEOUT=0.2).expect(1, "ReadTimeout")
    assert project.calls()


def test_a_replay_obeys_the_clients_time_out(project, server):
    server.delay = 0.3
    project.suite(f"""{ASK}
client.timeout = float(os.environ["TIMEOUT"])

def test_case(potato_eval):
    ask("hi")
""")
    project.pytest(REUSE, TIMEOUT=60).expect(0)
    project.pytest(REUSE, TIMEOUT=0.1).expect(1, "ReadTimeout")
    project.pytest(REUSE, TIMEOUT=30).expect(0, "1 reused")
    assert len(server.seen) == 1


def test_a_replay_can_be_cancelled_and_then_its_usage_is_unknown(project, server):
    server.delay = 0.4
    project.suite("""
import asyncio, httpx2
def test_case(potato_eval):
    call = httpx2.AsyncClient(verify=False).post(os.environ["URL"] + "/v1/chat/completions", json=BODY)
    asyncio.run(asyncio.wait_for(call, float(os.environ["DEADLINE"])))
BODY = {"model": "gpt-4o-mini", "messages": ["hi"]}
""")
    project.pytest(REUSE, DEADLINE=60).expect(0)
    project.pytest(OFFLINE, DEADLINE=0.1).expect(1, "TimeoutError", "timed out or was cancelled")


def test_a_replay_waits_for_the_successful_attempt_only_and_for_no_rate(project, server):
    project.suite(TIMED.replace('ask("hi")', '[ask("busy"), ask("two")]')).pytest(REUSE).expect(0)
    live = project.record()["aggregate_scores"]["latency"]  # with a second's wait after a 429
    project.pytest(f"{REUSE} --potato-rate 1/min --potato-budget 1tokens").expect(0, "2 reused")
    assert project.record()["aggregate_scores"]["latency"] < 1 <= live


@pytest.mark.slow
@pytest.mark.parametrize("file", ["service/agent.go", "service/prompts.json"])
def test_a_server_that_may_be_the_code_under_test_is_called_again_once_the_code_changes(project, server, file):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    ask("hi")
""").write(file, "// works")
    unnamed = {"POTATO_EVAL_MODEL_HOST": ""}
    project.pytest(REUSE, **unnamed).expect(0, "1 made")
    project.pytest(REUSE, **unnamed).expect(0, "1 reused")
    project.pytest(REUSE).expect(0, "1 made")
    project.write(file, "// broken")
    project.pytest(OFFLINE, **unnamed).expect(1, "add --potato-model-host=localhost:")
    project.pytest(REUSE, **unnamed).expect(0, "1 made")
    project.pytest(REUSE).expect(0, "1 reused")


def test_a_gateways_routing_header_is_part_of_the_request_and_a_trace_id_is_not(project, server):
    project.suite(f"""{ASK}
client.headers.update({{"x-gateway-config": os.environ["ROUTE"], "traceparent": str(time.time())}})

def test_case(potato_eval):
    ask("hi")
""")
    for route, text in [("small", "1 made"), ("small", "1 reused"), ("large", "1 made")]:
        project.pytest(REUSE, ROUTE=route).expect(0, text)


@pytest.mark.parametrize("again", [REUSE, f"{REUSE} --potato-resume", "--potato-budget 9 --potato-resume"])
def test_a_garbled_reply_is_asked_for_again(project, server, again):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    ask("question")
    if ask("judge").endswith(" 2"):
        raise ValueError("no JSON")
""")
    project.pytest(again.removesuffix("--potato-resume")).expect(1, "1 raised an error")
    project.pytest(again).expect(0)
    assert ["judge" in each for each in server.seen] == [False, True, *[False] * ("budget" in again), True]


def test_a_garbled_reply_before_the_last_one_is_asked_for_again_next(project, server):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    answer, _ = ask("question"), ask("judge")
    if answer.endswith(" 1"):
        raise ValueError("no JSON")
""")
    project.pytest(REUSE).expect(1)
    project.pytest(REUSE).expect(1, "--potato-calls=refresh")
    project.pytest(REUSE).expect(0, "2 made")


def test_a_bug_in_a_scorer_does_not_empty_the_cache(project, server):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    ask("hi")
    1 / int(os.environ["DIVISOR"])
""")
    assert [project.pytest(REUSE, DIVISOR=each).code for each in (1, 0, 1)] == [0, 1, 0]
    assert len(server.seen) == 1


def test_each_parameter_of_a_fixture_has_its_own_answer_and_workers_share_it(project, server):
    project.suite(f"""{ASK}
@pytest.fixture(scope="session", params=range(4))
def persona(request):
    return ask("invent a customer")

@pytest.mark.parametrize("n", range(3))
def test_case(potato_eval, persona, n):
    potato_eval.log_outputs([persona, ask(persona)])
""")
    server.delay = 0.05
    project.pytest(f"{REUSE} -n 2").expect(0)
    outputs = [each["outputs"] for each in project.results().values()]
    assert len({persona for persona, _ in outputs}) == 4
    project.pytest(OFFLINE).expect(0, "12 passed")
    assert [each["outputs"] for each in project.results().values()] == outputs


def test_no_answer_is_in_the_shards_and_a_key_that_is_streamed_in_pieces_is_nowhere(project, server):
    project.suite(f"""{ASK}
@pytest.mark.parametrize("n", range(2))
def test_case(potato_eval, n):
    ask("a private question")
    assert os.environ["OPENAI_API_KEY"] not in post("echo", stream=True, stream_options={{"include_usage": True}}).text
    die()
""")
    for calls in (REUSE, "--potato-budget 9"):
        project.pytest(f"{calls} --potato-shard 1/2").expect(-9)
    answers = {path: zlib.decompress(path.read_bytes()) for path in project.store.rglob("*.z")}
    assert [b"a private question" in each for each in set(answers.values())] == [True, True]
    for path in filter(lambda path: path.is_file(), (project.store / "shards").rglob("*")):
        assert path not in answers
        assert KEY[-9:].encode() not in path.read_bytes()
