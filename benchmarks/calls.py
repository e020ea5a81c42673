"""Watching, caching and pacing model calls."""

import itertools
import os
import random
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from measure import Timed, against, environment, peer, pytest, side_by_side
from server import model_server, too_many_requests

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/calls"))
from model_server import ModelServer
from simulation import fixed, refusing, too_large

REUSE = "--potato-calls=reuse --potato-model-host=localhost:*"
OPENAI = """import openai, pytest, time
@pytest.fixture(scope="session")
def client(): return openai.OpenAI(max_retries=0)
def ask(client, text):
    reply = client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": text}])
    return reply.choices[0].message.content
"""
CASES = """@pytest.mark.parametrize("n", range(COUNT))
def test_case(potato_eval, client, n):
    potato_eval.log_outputs(answer := ask(client, f"wait 0 for question {n} of seed SEED"))
    potato_eval.log_feedback("correct", answer == "ok")
"""
CASSETTES = """@pytest.mark.vcr
@pytest.mark.parametrize("n", range(COUNT))
def test_case(client, n):
    assert ask(client, f"wait 0 for question {n} of seed SEED") == "ok"
"""
INSPECT = """from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import generate
samples = [Sample(input=f"wait 0 for question {n} of seed SEED", target="ok") for n in range(COUNT)]
task = Task(dataset=samples, solver=generate(cache=True), scorer=match())
(log,) = eval(task, model="openai/gpt-4o-mini", model_args={"responses_api": False}, display="none")
print(log.results.completed_samples, "passed")
"""
SIZED_CASES = """import openai, pytest
@pytest.fixture(scope="session")
def client(): return openai.OpenAI()
@pytest.mark.parametrize(("n", "size"), list(enumerate(SIZES)))
def test_case(potato_eval, client, n, size):
    messages = [{"role": "user", "content": f"wait 0.5 for question {n} of size {size}"}]
    client.chat.completions.create(model="gpt-4o-mini", messages=messages)
"""
ONE_LOOP = """def test_loop(potato_eval, client):
    ask(client, "wait 0")
    start = time.perf_counter()
    for _ in range(1_000): ask(client, "wait 0 " + "word " * 200)
    print("ms", time.perf_counter() - start)
"""


def _write(folder, name, source, count, seed):
    (folder / name).write_text(source.replace("COUNT", str(count)).replace("SEED", str(seed)))


def _ours():
    return peer("openai", "genai-prices", "wrapt", with_ours=True)


def watching(folder, seed):
    """1,000 calls with 1 kB prompts through the OpenAI SDK to a loopback server, watched and not"""
    (folder / "test_loop.py").write_text(OPENAI + ONE_LOOP)
    python = _ours()
    with model_server() as env:

        def run(mode):
            done = Timed(pytest(f"-s --potato-calls={mode}", python), folder, "1 passed", **env)
            done.seconds = float(re.search(r"ms (\S+)", done.output)[1])
            return done

        off, watched = side_by_side(3, partial(run, "off"), partial(run, "watch"))
    yield f"{off:.2f} ms and {watched:.2f} ms a call: {against('adds', watched - off, at_most=1, unit=' ms')}"


def cached(folder, seed):
    """1,000 cases of one call each, all from the cache at once, against Inspect's cache and pytest-recording's"""
    for name, source in (("test_ours", OPENAI + CASES), ("test_vcr", OPENAI + CASSETTES), ("with_inspect", INSPECT)):
        _write(folder, f"{name}.py", source, 1_000, seed)
    pythons = _ours(), peer("pytest-recording", "openai"), peer("inspect-ai", "openai")
    with model_server() as env:
        run = partial(Timed, folder=folder, expect="1000 passed", INSPECT_CACHE_DIR=str(folder / "inspect"), **env)
        reuse = f"{REUSE} --potato-instant-replay"
        # The round that warms the caches fills these too.
        ours, vcr, inspect = side_by_side(
            1,
            lambda: run(pytest(f"test_ours.py {reuse} --potato-experiment=d", pythons[0])),
            lambda: run(pytest("test_vcr.py --record-mode=once", pythons[1])),
            lambda: run([pythons[2], "with_inspect.py"]),
        )
    yield f"{ours:.2f} s; pytest-recording {vcr:.2f} s: {against('faster by', vcr / ours, at_least=2)}"
    yield f"Inspect {inspect:.2f} s: {against('faster by', inspect / ours, at_least=4)}"


def warm_run(folder, seed, count=40):
    """40 cases of one call of 0.1 s: replayed from the cache, against live"""
    _write(folder, "test_ours.py", OPENAI + CASES.replace("wait 0 ", "wait 0.1 "), count, seed)
    python = _ours()
    with model_server() as env:
        run = partial(Timed, folder=folder, **env)
        run(pytest(REUSE, python), expect=f"{count} made")
        live, warm = side_by_side(
            2,
            lambda: run(pytest("--potato-calls=watch", python), expect=f"{count} made"),
            lambda: run(pytest(REUSE, python), expect=f"{count} reused"),
        )
    yield f"{live:.2f} s live and {warm:.2f} s warm: {against('ratio', warm / live, at_most=1.1)}"


def large_cache(folder, seed, sizes=(5_000, 50_000)):
    """One case that makes a new call, beside a cache of 50,000 answers and of 5,000"""
    choose, python, rounds = random.Random(seed), _ours(), itertools.count(1)
    for size in sizes:
        for _ in range(size):  # laid out as the cache does it, each answer under its case's id and its signature
            caller, signature = choose.randbytes(8).hex(), choose.randbytes(8).hex()
            cache = folder / f"store{size}/cache"
            answer = cache / caller[:2] / caller[2:] / "request-0.good.z"
            answer.parent.mkdir(parents=True)
            answer.write_bytes(choose.randbytes(1_000))
            (cache / signature[:2]).mkdir(exist_ok=True)
            os.link(answer, cache / signature[:2] / f"{signature[2:]}.good.z")
    with model_server() as env:

        def run(size):
            _write(folder, "test_ours.py", OPENAI + CASES, 1, "0" * next(rounds))  # a new prompt, and file size
            return Timed(pytest(f"test_ours.py {REUSE} --potato-store=store{size}", python), folder, "1 made", **env)

        small, large = side_by_side(5, *(partial(run, size) for size in sizes))
    yield f"{small:.2f} s and {large:.2f} s: {against('ratio', large / small, at_most=1.2)}"


def rate_limit(folder, seed):
    """300 cases, 32 in flight, the SDK's retries off, against a server that takes 20 requests in any second"""
    _write(folder, "test_ours.py", OPENAI + CASES, 300, seed)
    python = _ours()
    for option, most_refused, slowest in (("--potato-rate=20/s", 1, 1.1), ("--potato-calls=watch", 20, 1.25)):
        with ModelServer(rate=20, delay=0.25) as server:
            whole = Timed(pytest(f"--potato-concurrency=32 {option}", python), folder, "300 passed", **server.env)
        share = 100 * (1 - len(server.answered) / len(server.seen))
        busy, ideal = server.accepted_at[-1] - server.accepted_at[0] + server.delay, 300 / 20 + server.delay
        yield (
            f"{option}: {against('429s', share, at_most=most_refused, unit='%')}; from the first call to the last, "
            f"{against('ratio', busy / ideal, at_most=slowest)}; {against('the whole process', whole.seconds / ideal)}"
        )


def refusals(folder, seed):
    """Cases of one call of 0.5 s, 8 in flight, with the OpenAI SDK's own retries: watched against unwatched"""
    choose, python = random.Random(seed), _ours()
    long_and_short = choose.sample([20] * 20 + [1] * 100, k=120)
    for name, host, sizes, message in (
        ("a request that never succeeds", too_large, choose.sample([2] + [1] * 159, k=160), "Request too large"),
        ("tokens a minute of 2 s", partial(fixed, 100, seconds=2), long_and_short, "Too many tokens"),
        ("two 429s at the start", partial(refusing, {0, 1}, wait=1), [1] * 160, "Slow down"),
        ("a daily quota that is gone", partial(refusing, range(10**6)), [1] * 64, "RequestsPerDay"),
        ("the same, and the 429 doesn't say so", partial(refusing, range(10**6)), [1] * 64, "Slow down"),
    ):
        (folder / "test_ours.py").write_text(SIZED_CASES.replace("SIZES", str(sizes)))
        off, lost_off = _run_against(host(), message, folder, pytest("--potato-calls=off", python))
        watched, lost = _run_against(host(), message, folder, pytest("--potato-calls=watch", python))
        yield (
            f"{name}: {off:.1f} s and {watched:.1f} s: {against('ratio', watched / off, at_most=1.25)}; "
            f"{against('cases lost', lost, at_most=lost_off, unit='')}"
        )


def _run_against(host, message, folder, command):
    """The seconds of the whole process, and the cases that failed. `host` is as in the tests' simulation."""
    arrivals = []

    def refuse(body):
        arrivals.append(time.monotonic())
        headers = host(arrivals[-1] - arrivals[0], int(re.search(rb"of size (\d+)", body)[1]))
        return None if headers is None else too_many_requests(message, headers)

    command = [*command, "--potato-concurrency=8", "--potato-experiment=d", "--tb=line"]
    with model_server(refuse) as env:
        start = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=environment(**env), capture_output=True, text=True)
        seconds = time.perf_counter() - start
    if done.returncode not in (0, 1) or not arrivals:
        raise RuntimeError(done.stdout + done.stderr)
    return seconds, len(re.findall(r"(?m)^FAILED test_ours", done.stdout))
