"""Suites whose cases wait, as they do on a model."""

import asyncio
import json
import random
import threading
from contextlib import contextmanager
from functools import partial

from measure import Timed, against, peer, pytest, side_by_side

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
report = dataset.evaluate_sync(ask, max_concurrency=32, progress=False)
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
(log,) = eval(task, model="mockllm/model", max_samples=32, display="none")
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


def concurrency(folder, seed):
    """400 cases with log-normal waits, 104 s in all, at concurrency 32, against xdist alone; no timings"""
    write_waits(folder, seed, 400, 104, 0.7)

    def run(arguments, **options):
        return Timed(pytest(f"-p no:cacheprovider --potato-experiment=d {arguments}"), folder, "400 passed", **options)

    (ours,) = side_by_side(1, lambda: run("--potato-concurrency=32"))
    auto = run("-n auto").seconds
    best, count = min((run(f"-n {count}").seconds, count) for count in (12, 16, 24, 32))
    memory = [
        run(arguments, watch_memory=True).total_megabytes for arguments in ("--potato-concurrency=32", f"-n {count}")
    ]
    yield f"{ours:.2f} s; -n auto {auto:.1f} s: {against('faster by', auto / ours, at_least=10)}"
    yield f"the best, -n {count}, {best:.2f} s: {against('faster by', best / ours, at_least=2)}"
    yield f"{memory[0]:.0f} MB and {memory[1]:.0f} MB: {against('ratio', memory[0] / memory[1], at_most=0.25)}"


@contextmanager
def slow_server():
    async def answer(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        await asyncio.sleep(float(request.split()[1][1:]))
        writer.write(b"HTTP/1.0 200 OK\r\n\r\nok")
        writer.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, "127.0.0.1", 0))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        loop.close()


def http(folder, seed):
    """the same waits as async calls to a loopback server, against pydantic-evals and Inspect at concurrency 32"""
    write_waits(folder, seed, 400, 104, 0.7)
    for name, source in (("test_http", OURS), ("with_pydantic", PYDANTIC_EVALS), ("with_inspect", INSPECT)):
        (folder / f"{name}.py").write_text(CLIENT + source)
    ours = "test_http.py --potato-concurrency=32 --potato-experiment=d"
    with slow_server() as port:
        run = partial(Timed, folder=folder, expect="400 passed", PORT=str(port))
        first, later, *peers = side_by_side(
            1,
            lambda: run(pytest(f"{ours} -p no:cacheprovider", is_async=True)),
            lambda: run(pytest(ours, is_async=True)),
            lambda: run([peer("pydantic-evals"), "with_pydantic.py"]),
            lambda: run([peer("inspect-ai"), "with_inspect.py"]),
        )
    for name, seconds in zip(("pydantic-evals", "Inspect"), peers, strict=True):
        yield f"{name} {seconds:.2f} s; ours {first:.2f} s: {against('ratio', first / seconds, at_most=1)}"
        yield f"{name} {seconds:.2f} s; ours with its last timings {later:.2f} s: {against('ratio', later / seconds)}"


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
