"""Suites whose cases wait, as they do on a model."""

import json
import random
from functools import partial

from measure import Timed, against, peer, pytest, side_by_side
from overhead import DO_NOTHING
from server import model_server

COLD = "-p no:cacheprovider --potato-experiment=d"
LANGCHAIN = """import json, os, pytest
from langchain_openai import ChatOpenAI
WAITS = json.load(open("waits.json"))
@pytest.fixture(scope=os.environ.get("CLIENT_SCOPE", "function"))
def model(): return ChatOpenAI(model="gpt-4o-mini")
@pytest.mark.parametrize("n", range(len(WAITS)))
def test_case(potato_eval, model, n):
    potato_eval.log_outputs(answer := model.invoke(f"wait {WAITS[n]}").content)
    potato_eval.log_feedback("correct", answer == "ok")
"""
BARE_SCRIPT = """import json, sys
from concurrent.futures import ThreadPoolExecutor
from langchain_openai import ChatOpenAI
def ask(wait): return ChatOpenAI(model="gpt-4o-mini").invoke(f"wait {wait}").content
with ThreadPoolExecutor(int(sys.argv[1])) as pool:
    print(list(pool.map(ask, json.load(open("waits.json")))).count("ok"), "passed")
"""
WITH_TMP_PATH = """import json, time, pytest
WAITS = json.load(open("waits.json"))
@pytest.mark.parametrize("n", range(len(WAITS)))
def test_case(potato_eval, tmp_path, n):
    time.sleep(WAITS[n])
    potato_eval.log_feedback("correct", tmp_path.exists())
"""
SLEEPING = """import json, os, time, pytest
WAITS = json.load(open("waits.json"))
@pytest.mark.parametrize("n", range(len(WAITS)))
def test_case(potato_eval, n):
    start = time.time()
    time.sleep(WAITS[n])
    potato_eval.log_feedback("correct", n % 2)
    with open("spans.log", "a") as log: log.write(f"{start} {time.time()}\\n")
"""
CLIENT = """import asyncio, json, os
WAITS = json.load(open("waits.json"))
async def ask(n):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["PORT"]))
    writer.write(f"GET /{WAITS[n]} HTTP/1.0\\r\\n\\r\\n".encode())
    reply = await reader.read()
    writer.close()
    return reply.decode().rpartition("\\n")[2]
"""
OURS = """import pytest
@pytest.mark.asyncio
@pytest.mark.parametrize("n", range(len(WAITS)))
async def test_case(potato_eval, n):
    potato_eval.log_outputs(answer := await ask(n))
    potato_eval.log_feedback("correct", answer == "ok")
"""
PYDANTIC_EVALS = """from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
cases = [Case(name=str(n), inputs=n, expected_output="ok") for n in range(len(WAITS))]
dataset = Dataset(name="d", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(ask, max_concurrency=500, progress=False)
print(len(report.cases), "passed", report.averages().assertions)
"""
INSPECT = """from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput
from inspect_ai.scorer import match
from inspect_ai.solver import solver
@solver
def call():
    async def solve(state, generate):
        state.output = ModelOutput.from_content("loopback", await ask(int(state.input)))
        return state
    return solve
task = Task(dataset=[Sample(input=str(n), target="ok") for n in range(len(WAITS))], solver=call(), scorer=match())
(log,) = eval(task, model="mockllm/model", max_samples=500, display="none")
print(log.results.completed_samples, "passed", log.results.scores[0].metrics["accuracy"].value)
"""


def write_waits(folder, seed, count, total, sigma):
    choose = random.Random(seed)
    waits = [choose.lognormvariate(0, sigma) for _ in range(count)]
    waits = [wait * total / sum(waits) for wait in waits]
    (folder / "waits.json").write_text(json.dumps(waits))
    (folder / "test_sleep.py").write_text(SLEEPING)
    return waits


def busy_seconds(folder, arguments):
    """From the first case's start to the last one's end, which leaves start-up aside."""
    (folder / "spans.log").unlink(missing_ok=True)
    Timed(pytest(f"test_sleep.py -p no:cacheprovider {arguments}"), folder)
    moments = [*map(float, (folder / "spans.log").read_text().split())]
    return max(moments) - min(moments)


def langchain(folder, seed):
    """400 LangChain calls to a loopback server, 104 s of waiting, a client for each test, 32 in flight; no timings"""
    write_waits(folder, seed, 400, 104, 0.7)
    (folder / "test_chain.py").write_text(LANGCHAIN)
    python = peer("langchain-openai", with_ours=True)
    with model_server() as env:

        def run(arguments, **options):
            return Timed(pytest(f"test_chain.py {COLD} {arguments}", python), folder, "400 passed", **options, **env)

        (ours,) = side_by_side(3, lambda: run("--potato-concurrency=32"))
        times = {count: run(f"-n {count}").seconds for count in (6, 8, 12)}
        widest = run("-n 32", watch_memory=2)
        times[32] = widest.seconds
        memory = [run("--potato-concurrency=32", watch_memory=0.2).total_megabytes, widest.total_megabytes]
    best, count = min(zip(times.values(), times, strict=True))
    yield f"{ours:.2f} s; the best, -n {count}, {best:.1f} s: {against('faster by', best / ours, at_least=3)}"
    yield f"-n 32 {times[32]:.1f} s: {against('faster by', times[32] / ours, at_least=5)}"
    yield f"{memory[0]:.0f} MB and {memory[1]:.0f} MB: {against('ratio', memory[0] / memory[1], at_most=0.3)}"


def bare_script(folder, seed):
    """the same suite with steps on, against a script that calls from a pool of threads; without timings, and with"""
    write_waits(folder, seed, 400, 104, 0.7)
    (folder / "test_chain.py").write_text(LANGCHAIN)
    (folder / "script.py").write_text(BARE_SCRIPT)
    python = peer("langchain-openai", "genai-prices", "wrapt", with_ours=True)
    with model_server() as env:
        run = partial(Timed, folder=folder, expect="400 passed", LANGSMITH_TRACING="false", **env)
        for width, cold_target, timed_target in ((32, 1.10, 1), (128, None, None)):
            suite = f"test_chain.py --potato-concurrency={width} --potato-calls=watch"
            script, cold, timed = side_by_side(
                3,
                partial(run, [python, "script.py", str(width)]),
                partial(run, pytest(f"{suite} {COLD}", python)),
                partial(run, pytest(f"{suite} --potato-experiment=d", python)),  # the first round leaves timings
            )
            yield f"{width} in flight: {cold:.2f} s and {script:.2f} s: {against('ratio', cold / script, cold_target)}"
            yield f"{width} in flight, with timings: {timed:.2f} s: {against('ratio', timed / script, timed_target)}"


def long_waits(folder, seed):
    """the same suite with waits of 2 s on average, against --potato-threads with one client"""
    write_waits(folder, seed, 400, 800, 0.7)
    (folder / "test_chain.py").write_text(LANGCHAIN)
    arguments, python = f"test_chain.py {COLD} --potato-concurrency=32", peer("langchain-openai", with_ours=True)
    with model_server() as env:
        run = partial(Timed, folder=folder, expect="400 passed", **env)
        run(pytest(f"{arguments} --collect-only", python), expect="400")  # to warm the caches
        ours = run(pytest(arguments, python)).seconds
        threads = run(pytest(f"{arguments} --potato-threads", python), CLIENT_SCOPE="session").seconds
    yield f"{ours:.1f} s and {threads:.1f} s: {against('ratio', ours / threads, at_most=1.10)}"


def sleeping(folder, seed):
    """400 sleeping cases with tmp_path, 104 s in all, 32 in flight, against -n auto and pytest-zygote; no timings"""
    write_waits(folder, seed, 400, 104, 0.7)
    (folder / "test_ours.py").write_text(WITH_TMP_PATH)
    (folder / "test_theirs.py").write_text(WITH_TMP_PATH + DO_NOTHING)
    run = partial(Timed, folder=folder, expect="400 passed")
    ours, zygote = side_by_side(
        3,
        lambda: run(pytest(f"test_ours.py {COLD} --potato-concurrency=32")),
        lambda: run(pytest("test_theirs.py -p no:cacheprovider --workers 32", peer("pytest-zygote"))),
    )
    auto = run(pytest(f"test_ours.py {COLD} -n auto")).seconds
    yield f"{ours:.2f} s; -n auto {auto:.1f} s: {against('faster by', auto / ours, at_least=10)}"
    yield f"pytest-zygote {zygote:.2f} s: {against('ratio', ours / zygote, at_most=1)}"


def threads(folder, seed):
    """2,000 async calls to a loopback server, 500 in flight, --potato-threads, against pydantic-evals and Inspect"""
    write_waits(folder, seed, 2_000, 2_000, 0.7)
    for name, source in (("test_http", OURS), ("with_pydantic", PYDANTIC_EVALS), ("with_inspect", INSPECT)):
        (folder / f"{name}.py").write_text(CLIENT + source)
    with model_server() as env:
        run = partial(Timed, folder=folder, expect="2000 passed", **env)
        ours, pydantic, inspect = side_by_side(
            1,
            lambda: run(pytest(f"test_http.py {COLD} --potato-threads --potato-concurrency=500", is_async=True)),
            lambda: run([peer("pydantic-evals"), "with_pydantic.py"]),
            lambda: run([peer("inspect-ai"), "with_inspect.py"]),
        )
    yield f"{ours:.2f} s; pydantic-evals {pydantic:.2f} s: {against('ratio', ours / pydantic, at_most=1)}"
    yield f"Inspect {inspect:.2f} s: {against('faster by', inspect / ours, at_least=2)}"


def with_timings(folder, seed):
    """A long-tailed suite, and the timings of a real run of it."""
    waits = write_waits(folder, seed, 200, 64, 1.2)
    Timed(pytest("-p no:cacheprovider --potato-concurrency=32 --potato-experiment=d"), folder)
    return max(sum(waits) / 8, *waits), "--potato-durations=eval_store/experiments/ci-0001.json"


def workers(folder, seed):
    """200 long-tailed cases, 64 s in all, with timings under -n 8, against the ideal"""
    ideal, timings = with_timings(folder, seed)
    planned, default = busy_seconds(folder, f"-n 8 {timings}"), busy_seconds(folder, "-n 8")
    yield f"{against('ratio', planned / ideal, at_most=1.05)}; {against('without timings', default / ideal)}"


def parts(folder, seed):
    """the same suite in 8 parts: the slowest, against the ideal"""
    ideal, timings = with_timings(folder, seed)
    slowest = max(busy_seconds(folder, f"--potato-shard={part}/8 {timings}") for part in range(1, 9))
    yield against("ratio", slowest / ideal, at_most=1.03)
