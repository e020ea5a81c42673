"""How often a red run names the right slice, and what explanations and history cost."""

import random
import sys
import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path

from measure import Timed, against, command
from scale import write_shards

from potato_xdist.config.gate import Gate
from potato_xdist.model.codec import Prediction
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.history import PastKey, PastRun
from potato_xdist.scoring.judge import judge
from potato_xdist.store.backends import open_store
from potato_xdist.store.history import Series

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from runs import Cases, case

# Cases, tags, and runs to simulate. A case has one to three tags, so each tag has about 30 to 200 cases.
SUITES = [(150, 5, 200), (150, 10, 200), (600, 20, 100), (1_500, 100, 100), (3_000, 30, 30)]
KINDS = ("tag", "function", "variant", "class", "even")
TIMED_MERGE = """
import sys, time
from potato_xdist.cli import main
from potato_xdist.scoring import explain
spent, untimed = [], explain.causes_of_scores
def timed(checks):
    start = time.perf_counter()
    found = untimed(checks)
    spent.append(time.perf_counter() - start)
    return found
explain.causes_of_scores = timed
assert main(["merge", *sys.argv[1:]]) == 1
print(sum(spent))
"""


def planted_run(choose, size, tags, kind):
    """Cases of varying difficulty score 0.9 on average. Those of the planted slice fall to 0.5, or all to 0.8."""
    traits = [
        {
            "tag": {f"t{n}" for n in choose.sample(range(tags), choose.randint(1, 3))},
            "function": {f"t.py::test_{n // 2 % 4}"},
            "variant": {f"model={n % 2}"},
            "class": {f"c{choose.randrange(5)}"},
        }
        for n in range(size)
    ]
    planted = None if kind == "even" else min(choose.choice(traits)[kind])
    chances = [choose.betavariate(4.5, 0.5) for _ in traits]

    def scored(factor_of):
        cases = []
        for n, (own, chance) in enumerate(zip(traits, chances, strict=True)):
            is_right, expected = choose.random() < chance * factor_of(own), min(own["class"])
            each = case(f"test_{n // 2 % 4}[{n}]", {"k": is_right}, tags=sorted(own["tag"]))
            each.predictions = {"k": Prediction(expected if is_right else "other", expected)}
            if kind in ("variant", "even"):
                each.variant, each.input_id = min(own["variant"]), str(n // 2)
            cases.append(each)
        return Cases(cases)

    after = scored(lambda own: 8 / 9 if kind == "even" else 5 / 9 if planted in own[kind] else 1)
    return scored(lambda own: 1), after, planted


def slices(folder, seed):
    """of the red runs with a loss in one slice, or spread evenly: how many name that slice, and how many another"""
    choose = random.Random(seed)
    for kind in KINDS:
        total, cells = Counter(), []
        for size, tags, runs in SUITES:
            counts = Counter()
            for _ in range(runs):
                before, after, planted = planted_run(choose, size, tags, kind)
                judgement = judge(after, Gate(no_regression=["k"]), Pairing(after, Baseline("before", before)))
                if judgement.verdict == "failed":
                    where = judgement.causes[0].where
                    counts[
                        "none"
                        if not where
                        else "right"
                        if (where["name"], where["variant"]) == (planted, None)
                        else "wrong"
                    ] += 1
            total += counts
            cells.append(f"{size} cases, {tags} tags: {counts['right']}/{counts['wrong']}/{counts.total()}")
        named = against("named in", 100 * total["right"] / total.total(), at_least=90, unit="%")
        wrong = against("wrongly named in", 100 * total["wrong"] / total.total(), at_most=10, unit="%")
        yield f"{kind}: {wrong if kind == 'even' else f'{named}, {wrong}'} (right/wrong/red: {'; '.join(cells)})"


def history(folder, seed):
    """`potato-xdist history` on 1,000 runs of 1,000 cases with three keys"""
    choose, series = random.Random(seed), Series(open_store(folder / "eval_store", "file"), "d", "ci")
    cases = [f"evals/test_agent.py::test_answer[question-{n:07}]" for n in range(1_000)]
    for number in range(1_000):
        scores = {key: [float(choose.random() < 0.9) for _ in cases] for key in "abc"}
        keys = {key: PastKey(sum(own) / len(own), "higher", (0, 1), True, own) for key, own in scores.items()}
        created_at = (datetime(2027, 1, 1, tzinfo=UTC) + timedelta(hours=number)).isoformat()
        series.add(PastRun(f"ci-{number:04}", created_at, "", "passed", True, keys, cases=cases))
    yield against("it takes", Timed(command("history"), folder, "100 comparable runs").seconds, at_most=2, unit=" s")


def explaining(folder, seed):
    """the time that explaining takes within the merge of 1,000,000 cases that miss a threshold"""
    write_shards(folder, seed, 1_000_000, parts=64)
    start = time.perf_counter()
    spent = float(Timed([sys.executable, "-c", TIMED_MERGE, "--threshold=correct=0.9"], folder).output.split()[-1])
    seconds = time.perf_counter() - start
    added = against("it adds", 100 * spent / (seconds - spent), at_most=10, unit="%")
    yield f"{spent:.1f} s of {seconds:.1f} s: {added}"
