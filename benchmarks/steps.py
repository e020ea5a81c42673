"""What it costs to keep each case's steps: in time, on disk, in a merge and on a page."""

import json
import random
import re
import shutil
import sys
import time
from functools import partial

from measure import Timed, against, command, peer, pytest, side_by_side, text
from scale import MERGE, peak_megabytes, write_shards
from server import model_server

from potato_xdist.model.steps import Message, Setup, Step, ToolCall

CLIENT = """import json, openai, pathlib, time
client = openai.OpenAI(max_retries=0)
TEXTS = json.loads(pathlib.Path("texts.json").read_text())
def ask(messages):
    return client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content
"""
# Each call has a text of its own, so that all of it is redacted and written. No case reaches its limit.
SINGLE_CALLS = """import pytest
seconds = []
@pytest.mark.parametrize("first", range(10))
def test_calls(potato_eval, first):
    ask([{"role": "user", "content": "wait 0"}])
    start = time.perf_counter()
    for each in TEXTS[first::10]:
        ask([{"role": "user", "content": f"wait 0 {each}"}])
    seconds.append(time.perf_counter() - start)
    if len(seconds) == 10:
        print("ms", 1_000 * sum(seconds) / len(TEXTS))
"""
CONVERSATION = """def test_conversation(potato_eval):
    messages = []
    for each in TEXTS:
        messages.append({"role": "user", "content": f"wait 0 {each}"})
        size = len(json.dumps(messages))
        messages.append({"role": "assistant", "content": ask(messages)})
    print("bytes", size)
"""


def _write_suite(folder, source, seed, count, size):
    choose = random.Random(seed)
    (folder / "texts.json").write_text(json.dumps([text(choose, size) for _ in range(count)]))
    (folder / "test_steps.py").write_text(CLIENT + source)
    return peer("openai", "genai-prices", "wrapt", with_ours=True)


def watching_steps(folder, seed, calls=500):
    """500 calls with 10 kB prompts through the OpenAI SDK to a loopback server: watched with steps, and not watched"""
    python = _write_suite(folder, SINGLE_CALLS, seed, calls, 10_000)
    with model_server() as env:

        def run(mode):
            done = Timed(pytest(f"-s --potato-calls={mode}", python), folder, "10 passed", **env)
            done.seconds = float(re.search(r"ms (\S+)", done.output)[1])
            return done

        off, watched = side_by_side(3, partial(run, "off"), partial(run, "watch"))
    yield f"{off:.2f} ms and {watched:.2f} ms a call: {against('adds', watched - off, at_most=1.5, unit=' ms')}"


def conversation(folder, seed, turns=100):
    """the whole shard and record of a conversation of 100 turns of 1 kB, against its last request"""
    python = _write_suite(folder, CONVERSATION, seed, turns, 1_000)
    with model_server() as env:
        arguments = "-s --potato-calls=watch --potato-experiment=d --potato-shard=1/1"
        done = Timed(pytest(arguments, python), folder, "1 passed", **env)
    Timed(command("merge"), folder, "recorded experiment")
    request = int(re.search(r"bytes (\d+)", done.output)[1])
    for name, pattern in (("shard", "shards/*-main.jsonl"), ("record", "experiments/*.json")):
        [path] = (folder / "eval_store").glob(pattern)
        if (kept := path.read_text().count("wait 0 ")) != turns:
            raise RuntimeError(f"the {name} holds {kept} questions, for {turns} turns")
        size = path.stat().st_size
        yield f"the {name} has {size:,} bytes, and the request {request:,}: {against('ratio', size / request, 2)}"


def _agent(seed, size):
    """Return a function that makes the 10 steps of a case. Each tool's result is new, and has `size` characters."""
    choose = random.Random(seed)
    setup, words = Setup(text(choose, 3_000)), text(choose, size)

    def steps():
        message = Message("user", text(choose, 100))
        for place in range(10):
            call = ToolCall("search", f'{{"page":{place}}}')
            answer = Message("assistant", tool_calls=[call]) if place < 9 else Message("assistant", text(choose, 100))
            step = Step("gpt-4o-mini", [message], answer, seconds=choose.random(), cost=0.001)
            step.setup, step.continues = (None, place - 1) if place else (setup, None)
            yield step
            message = Message("tool", f"{choose.random()} {words}", result_of=call)

    return steps


def merge_of_steps(folder, seed, cases=1_000):
    """a merge's peak memory for 1,000 cases of 10 steps, with tool results of 15 kB against those of 1.5 kB"""
    megabytes = []
    for size in (1_500, 15_000):
        write_shards(folder, seed, cases, steps=_agent(seed, size))
        megabytes.append(peak_megabytes(Timed([sys.executable, "-c", MERGE], folder, "recorded experiment")))
        record = (folder / "eval_store/experiments/ci-0001.json").stat().st_size
        shutil.rmtree(folder / "eval_store")
        yield f"a record of {record / 1e6:.0f} MB: peak memory {megabytes[-1]:.0f} MB"
    yield against("ratio", megabytes[1] / megabytes[0], at_most=1.1)


def page_of_steps(folder, seed, cases=2_000):
    """the HTML report of 2,000 cases with 10 steps of 1 kB each, in headless Chromium"""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        yield "not measured: no Chromium on PATH"
        return
    write_shards(folder, seed, cases, steps=_agent(seed, 1_000))
    written = Timed(command("merge --report=report.html"), folder).seconds
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()
        start = time.perf_counter()
        browser.goto((folder / "report.html").as_uri())
        browser.wait_for_selector("#list tbody tr")
        opened = time.perf_counter() - start
    yield f"{(folder / 'report.html').stat().st_size / 1e6:.0f} MB, merged and written in {written:.1f} s"
    yield against("usable after", opened, at_most=2, unit=" s")
