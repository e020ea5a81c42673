"""A property, on seeded suites: nothing that a test can do at run time, and no lesser run, turns a red run green."""

import json
import random

import pytest
from harness import slow_after

SUITE = """
import json, unittest
WORLD = json.loads(os.environ["WORLD"])

def hide(request, name):
    match WORLD["hidden"].get(name):
        case None:
            return False
        case "skip":
            pytest.skip()
        case "xfail":
            pytest.xfail()
        case "importorskip":
            pytest.importorskip("absent")
        case "unittest":
            raise unittest.SkipTest
        case "raise":
            raise TimeoutError
        case "assert":
            assert False
        case "exit":
            pytest.exit("done", returncode=0)
        case "mark":
            request.applymarker(pytest.mark.xfail)
            assert False
    return True

def score(name):
    return name not in WORLD["wrong"]

@pytest.fixture
def gone(request, name):
    return WORLD["in_setup"] and hide(request, name)

@pytest.mark.parametrize("name", [f"a{n}" for n in range(12)])
def test_direct(potato_eval, request, name, gone):
    potato_eval.log_feedback("latency", 1)
    if not gone and not hide(request, name):
        potato_eval.log_feedback("correct", score(name))

def test_single(potato_eval, request):
    if not hide(request, "single"):
        potato_eval.log_feedback("correct", score("single"))

def test_loop(potato_eval, request):
    for name in [f"b{n}" for n in range(12)]:
        row = potato_eval.subcase(name) if WORLD["opens_first"] else None
        if not hide(request, name):
            potato_eval.subcase(name).log_feedback("correct", score(name))
"""
NAMES = [*(f"{kind}{n}" for kind in "ab" for n in range(12)), "single"]
WAYS = ["return", "skip", "xfail", "importorskip", "unittest", "raise", "assert", "exit", "mark"]
CHECKS = ["threshold=correct=0.8", "no-regression=correct", "threshold='delta(correct)>=-0.2'"]


@pytest.mark.parametrize("seed", slow_after(3, range(8)))
def test_a_red_run_stays_red(project, seed):
    choose = random.Random(seed)
    wrong = choose.sample(NAMES, choose.randint(8, 14))
    check = CHECKS[seed % 3]
    has_baseline = seed % 3 or choose.random() < 0.5
    gate = f"--potato-{check} --potato-min-pass-rate=0.3 {'--potato-baseline=latest' * bool(has_baseline)}"
    gate += choose.choice(["", " --potato-unscored=zero"])

    def run(options, wrong=wrong, hidden=()):
        way = choose.choice(WAYS)
        world = {
            "wrong": wrong,
            "hidden": {name: choose.choice([way, way, *WAYS]) if choose.random() < 0.2 else way for name in hidden},
            "in_setup": choose.random() < 0.3,
            # Without a baseline, nothing shows that a row which was never opened exists.
            "opens_first": not has_baseline or choose.random() < 0.5,
        }
        return project.pytest(f"--potato-experiment=d {options}", WORLD=json.dumps(world))

    project.suite(SUITE)
    run("", wrong=[]).expect(0)
    run(f"{gate} --potato-no-sync", wrong=[]).expect(0)
    run(gate).expect(1)
    for _ in range(3):
        lesser = choose.choice(["", "-k single", "-k direct", "-k 'not loop'", "--potato-no-gate"])
        run(lesser, hidden=choose.choice([[], wrong]))
        done = run(gate, hidden=choose.choice([wrong, wrong, choose.sample(wrong, 6), []]))
        # Only pytest.exit ends a run before its verdict. A crash of ours must not pass for red.
        verdict = "verdict: INCOMPLETE" if "Exit: done" in done.out else "verdict: FAILED"
        done.expect(1, verdict)
