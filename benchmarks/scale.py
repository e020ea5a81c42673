"""Large runs and large stores."""

import os
import random
import secrets
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import orjson
from measure import Timed, against, command, peer, pytest, side_by_side, text

from potato_xdist.api.case import Attempt, handle_of
from potato_xdist.config.gate import Gate
from potato_xdist.model.results import CaseKey, Ending, Variant
from potato_xdist.shards.entries import (
    CONTROLLER,
    Head,
    OtherTests,
    OwnCases,
    OwnTests,
    PlanDigests,
    RunIdentity,
    Seal,
    fingerprint,
)
from potato_xdist.shards.files import ShardWriter
from potato_xdist.shards.jobs import file_name
from potato_xdist.shards.journal import Journal

REPOSITORY = Path(__file__).resolve().parents[1]
EARLIER_RELEASE = "38b9de1"  # 0.2.0
# Each version has a `write_shards` of its own, which writes the format that it reads.
WRITE = """
import pathlib, scale
scale.write_shards(pathlib.Path.cwd(), {seed}, {cases}, parts=64, size=100)
"""
REWRITE = """
import glob, orjson
with open("rewritten.jsonl", "wb") as out:
    for path in glob.glob("eval_store/shards/*.jsonl"):
        with open(path, "rb") as file:
            for line in file:
                out.write(orjson.dumps(orjson.loads(line), option=orjson.OPT_APPEND_NEWLINE))
"""
MERGE = """
import sys
from potato_xdist.cli import main
assert main(["merge", *sys.argv[1:]]) == 0
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""
SUBCASES = """
import atexit
atexit.register(lambda: print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]))
def test_loop(potato_eval):
    for n in range({count}):
        case = potato_eval.subcase(f"question-{{n:07}}")
        case.log_inputs({{"question": n}})
        case.log_outputs(str(n + {seed}).ljust(1_000, "x"))
        case.log_feedback("correct", n % 5 > 0)
"""
BOOTSTRAP = """
import json, time
from potato.server_utils.eval_stats import paired_bootstrap
records = [json.load(open(f"eval_store/experiments/ci-000{n}.json")) for n in (1, 2)]
a, b = ([each["scores"]["correct"] for each in record["results"]] for record in records)
start = time.perf_counter()
paired_bootstrap(a, b)
print(time.perf_counter() - start)
"""
WITH_LAYOUT = """() => {{
    const start = performance.now(); {}; document.body.offsetHeight;
    return performance.now() - start;
}}"""
COMPARE = """
import time
from potato_xdist.cli import main
start = time.perf_counter()
main(["compare", "ci-0001", "ci-0002", "--no-regression=correct"])
print(time.perf_counter() - start)
"""


def write_shards(
    folder, seed, cases, parts=1, size=1_000, keys=("correct", "similarity"), variants=1, steps=lambda: ()
):
    """A run's shards, four files to a part, through the plugin's own writer: pytest would take far longer.

    `steps` is called for each case, and returns its steps.
    """
    shutil.rmtree(folder / "eval_store/shards", ignore_errors=True)
    choose = random.Random(seed)
    outputs = [text(choose, size) for _ in range(100)]
    names = [f"evals/test_agent.py::test_answer[question-{n:07}]" for n in range(cases)]
    of = {name: Variant(f"model={n % variants}", names[n // variants]) for n, name in enumerate(names) if variants > 1}
    run = RunIdentity(str(seed), "", "d", "ci", parts)
    selection = fingerprint(names)
    for part in range(parts):
        own, job = names[part::parts], secrets.token_hex(6)
        plan = PlanDigests(cases, selection, fingerprint(own), parameters="", bindings="", timings="", datasets={})
        head = Head(job=job, role=CONTROLLER, run=run, part=part + 1, attempt=1, plan=plan, gate=Gate(["correct=0.5"]))
        paths = {
            role: folder / "eval_store/shards" / file_name(run, part + 1, job, role)
            for role in (CONTROLLER, "gw0", "gw1", "gw2")
        }
        files = []
        for number, role in enumerate(["gw0", "gw1", "gw2"]):
            writer = ShardWriter(paths[role], head.for_worker(role))
            journal = Journal(writer)
            for name in own[number::3]:
                attempt = Attempt(journal, CaseKey(name, name, variant=of.get(name)))
                handle = handle_of(attempt)
                handle.log_inputs({"question": name[-8:]})
                for step in steps():
                    attempt.add_step(step)
                handle.log_outputs(choose.choice(outputs))
                for key in keys:
                    handle.log_feedback(key, choose.random() < 0.8 if key == "correct" else choose.random())
                attempt.write_ending(Ending(), choose.random())
            writer.close()
            files.append([job, role, paths[role].name, paths[role].stat().st_size])
        writer = ShardWriter(paths[CONTROLLER], head)
        writer.write(OwnTests(own))
        writer.write(OwnCases([CaseKey(name, name) for name in own]))
        writer.write(OtherTests([] if part else sorted(set(names).difference(own))))
        writer.write(Seal(status=0, files=files))
        writer.close()


def peak_megabytes(run):
    """Of a process that prints its own as it ends."""
    return int(run.output.split()[-1]) * 1024 / 1e6


def merge(folder, seed):
    """1,000,000 cases with 1 kB outputs from 256 files, recorded, against a bare orjson read and rewrite"""

    # Each output is deleted at once, or its way to the disk would slow the next run.
    def merged(folder=folder):
        run = Timed([sys.executable, "-c", MERGE], folder, "recorded experiment")
        shutil.rmtree(folder / "eval_store/experiments")
        megabytes.append(peak_megabytes(run))
        return run

    def rewritten():
        run = Timed([sys.executable, "-c", REWRITE], folder)
        (folder / "rewritten.jsonl").unlink()
        return run

    megabytes = []
    write_shards(folder / "tenth", seed, 100_000, parts=64)
    write_shards(folder, seed, 1_000_000, parts=64)
    os.sync()
    ours, floor, tenth = side_by_side(3, merged, rewritten, lambda: merged(folder / "tenth"))
    yield f"{ours:.1f} s and {floor:.1f} s: {against('ratio', ours / floor, at_most=3)}"
    yield f"100,000 cases {tenth:.2f} s: {against('ratio', ours / tenth, at_most=11)}"
    yield against("peak memory", max(megabytes), at_most=500, unit=" MB")
    write_shards(folder, seed, 2_000, parts=64, size=1_000_000)
    merged()
    yield against("peak memory for 2,000 outputs of 1 MB", megabytes[-1], at_most=500, unit=" MB")


def variants(folder, seed):
    """merging 10 variants of 20,000 cases into a record and two reports, against 200,000 plain cases"""

    def merged(name):
        run = Timed(command("merge --report=r.html --report=r.md"), folder / name, "recorded experiment")
        shutil.rmtree(folder / name / "eval_store/experiments")
        return run

    write_shards(folder / "plain", seed, 200_000, parts=4)
    write_shards(folder / "variants", seed, 200_000, parts=4, variants=10)
    plain, ours = side_by_side(1, lambda: merged("plain"), lambda: merged("variants"))
    yield f"{ours:.1f} s and {plain:.1f} s: {against('ratio', ours / plain, at_most=1.5)}"


def merge_with_baseline(folder, seed):
    """1,000,000 cases under a no-regression rule, with three such records as `latest`, against 0.2.0 doing the same"""
    archive = ["git", "archive", EARLIER_RELEASE, "potato_xdist", "benchmarks"]
    (earlier := folder / "code").mkdir()
    subprocess.run(["tar", "-x"], input=subprocess.check_output(archive, cwd=REPOSITORY), cwd=earlier, check=True)

    def merged(project, code):
        arguments = [sys.executable, "-c", MERGE, "--baseline=latest", "--no-regression=correct"]
        run = Timed(arguments, project, "recorded experiment: ci-0004", PYTHONPATH=str(code))
        (project / "eval_store/experiments/ci-0004.json").unlink()
        megabytes[code] = peak_megabytes(run)
        return run

    megabytes, seconds = {}, []
    for cases, rounds in ((100_000, 3), (1_000_000, 1)):
        projects = {folder / "ours": REPOSITORY, folder / "theirs": earlier}
        for project, code in projects.items():
            write_shards_and_three_records(project, code, seed, cases)
        os.sync()
        ours, theirs = side_by_side(rounds, *(partial(merged, *each) for each in projects.items()))
        yield f"{cases:,} cases {ours:.1f} s, and 0.2.0 {theirs:.1f} s: {against('ratio', ours / theirs, at_most=1)}"
        seconds.append(ours)
    yield against("ten times the cases", seconds[1] / seconds[0], at_most=11)
    peak = against("peak memory", megabytes[REPOSITORY], at_most=1_000, unit=" MB")
    yield f"{peak}, and 0.2.0 {megabytes[earlier]:.0f} MB"


def write_shards_and_three_records(folder, code, seed, cases):
    """Use the version of the package that is in `code`. All have the same scores, so no chance drop fails a rule."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    path = os.pathsep.join([str(code), str(code / "benchmarks")])
    Timed([sys.executable, "-c", WRITE.format(seed=seed, cases=cases)], folder, PYTHONPATH=path)
    Timed(command("merge"), folder, "recorded experiment", PYTHONPATH=path)
    # Copies that claim to be from other jobs are far quicker to make than the records of three more runs.
    merged = (folder / "eval_store/experiments/ci-0001.json").rename(folder / "record.json")
    for name in ("ci-0001", "ci-0002", "ci-0003"):
        with open(merged, "rb") as source, open(folder / f"eval_store/experiments/{name}.json", "wb") as copy:
            head = orjson.loads(source.readline().rstrip(b",\n") + b"}")
            head["metadata"] |= {"jobs": [name], "results_key": name}
            copy.write(orjson.dumps(head | {"id": name})[:-1] + b",\n")
            shutil.copyfileobj(source, copy)
    merged.unlink()


def subcases(folder, seed):
    """one test with 200,000 subcases, each with a 1 kB output of its own, recorded"""
    (folder / "test_loop.py").write_text(SUBCASES.format(count=200_000, seed=seed))
    run = Timed(pytest("--potato-experiment=d --potato-threshold=correct=0.5"), folder, "200,000 eval cases")
    yield f"{run.seconds:.1f} s: {against('peak memory', peak_megabytes(run), at_most=500, unit=' MB')}"


def record_two_runs(folder, seed, cases, **options):
    for offset in (0, 1_000):
        write_shards(folder, seed + offset, cases, **options)
        Timed(command("merge"), folder)


def compare(folder, seed):
    """comparing two records of 10,000 cases, reading them included, against Potato's paired_bootstrap on one key"""
    record_two_runs(folder, seed, 10_000, keys=["correct"])
    ours, theirs = (
        sorted(float(Timed([python, "-c", code], folder).output.split()[-1]) for _ in range(3))[1]
        for python, code in ((sys.executable, COMPARE), (peer("potato-annotation"), BOOTSTRAP))
    )
    yield f"{ours:.3f} s and {theirs:.2f} s: {against('faster by', theirs / ours, at_least=20)}"


def listing(folder, seed):
    """list and show latest on a store of 1,000 records of 1 MB, against one of 10"""
    write_shards(folder, seed, 700)
    Timed(command("merge"), folder)
    record = (folder / "eval_store/experiments/ci-0001.json").read_bytes()
    for count in (10, 1_000):
        (folder / f"{count}/experiments").mkdir(parents=True)
        for number in range(1, count + 1):
            (folder / f"{count}/experiments/ci-{number:04}.json").write_bytes(
                record.replace(b"ci-0001", b"ci-%04d" % number, 1)
            )
    for name in ("list", "show latest"):
        few, many = side_by_side(
            5,
            *(
                lambda count=count, name=name: Timed(command(f"{name} --store={count}"), folder, f"ci-{count:04}")
                for count in (10, 1_000)
            ),
        )
        yield f"{name}: {many:.3f} s and {few:.3f} s: {against('ratio', many / few, at_most=3)}"


def page(folder, seed):
    """the HTML report of 20,000 cases with 1 kB outputs and a baseline, in headless Chromium"""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        yield "not measured: no Chromium on PATH"
        return
    record_two_runs(folder, seed, 20_000)
    written = Timed(command("compare ci-0001 ci-0002 --report=report.html"), folder).seconds
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"]).new_page()
        start = time.perf_counter()
        browser.goto((folder / "report.html").as_uri())
        browser.wait_for_selector("#list tbody tr")
        opened = time.perf_counter() - start
        actions = [
            "search.value = 'no such words'; search.oninput()",
            "search.value = ''; filters.children[3].click()",
            "list.querySelectorAll('thead button')[3].click()",
        ]
        slowest = max(browser.evaluate(WITH_LAYOUT.format(action)) for action in actions)
    yield f"{(folder / 'report.html').stat().st_size / 1e6:.0f} MB, written in {written:.1f} s"
    yield against("usable after", opened, at_most=2, unit=" s")
    yield f"the slowest of search, filter and sort {slowest:.0f} ms"
