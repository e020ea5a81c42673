"""A no-regression rule looks the right way: for a key's direction, and for precision, recall and F1."""

import random

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.model.codec import Prediction
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.scores.samples import Scores


def compare(before, after, **gate):
    return judge(after, Gate(**gate), Pairing(after, Baseline("base", before)))


def run(key, score, lower_is_better=None):
    cases = [case(f"f[{n}]", {key: score}) for n in range(40)]
    for each in cases if lower_is_better is not None else ():
        each.lower_is_better = {key: lower_is_better}
    return Cases(cases)


@pytest.mark.parametrize(
    ("key", "before", "after", "bounds", "doubt"),
    [
        ("latency", 0.1, 0.3, [], "its name"),
        ("responseTime", 0.1, 0.1, [], "its name"),
        ("toxicity", 0.1, 0.1, [], "its name"),
        ("wait", 2, 6, [], "from 0 to 1"),
        ("wait", 0.5, 1.5, [], "from 0 to 1"),
        ("made_up", 0.05, 0.4, ["made_up<=0.5"], "an upper bound"),
    ],
)
def test_a_bare_key_asks_for_its_direction_if_anything_speaks_against_higher(key, before, after, bounds, doubt):
    def check(rule, **logged):
        summary = compare(run(key, before), run(key, after, **logged), no_regression=[rule], threshold=bounds)
        return summary["checks"][-1]

    message = " ".join(check(key)["message"])
    assert (check(key)["passed"], doubt in message, f"--potato-no-regression={key}:lower" in message) == (0, 1, 1)
    assert check(f"{key}:higher")["passed"]
    assert check(key, lower_is_better=False)["passed"]
    assert check(f"{key}:lower")["passed"] == check(key, lower_is_better=True)["passed"] == (before == after)


def test_a_bare_key_means_higher_and_its_row_says_so():
    summary = compare(run("correct", 0.5), run("correct", 0.6), no_regression=["correct"])
    assert (summary["verdict"], summary["checks"][0]["requirement"]) == ("passed", "p > 0.05, taking higher as better")


def test_a_rule_that_contradicts_the_logged_direction_fails():
    summary = compare(run("k", 0.5), run("k", 0.5, lower_is_better=True), no_regression=["k:higher"])
    assert (summary["verdict"], "says the opposite" in summary["problems"][0]) == ("failed", True)


def test_a_latency_that_triples_is_red_in_a_real_run(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(40))
    def test_case(potato_eval, n):
        potato_eval.log_feedback("latency", float(os.environ["SECONDS"]))
    """)
    project.pytest("--potato-experiment=d", SECONDS=0.1).expect(0)
    rule = "--potato-baseline=ci-0001 --potato-no-regression=latency"
    assert "improved," not in project.pytest(rule, SECONDS=0.3).expect(1, "which way is better").out
    project.pytest(f"{rule}:lower", SECONDS=0.3).expect(1, "40 regressed")
    project.pytest(f"{rule}:lower", SECONDS=0.1).expect(0)


def predictions(cells):
    cases = [case(f"f[{n}]", {"k": predicted == expected}) for n, (predicted, expected) in enumerate(cells)]
    for each, cell in zip(cases, cells, strict=True):
        each.predictions = {"k": Prediction(*cell)}
    return Cases(cases)


@pytest.mark.parametrize("wrong", [lambda n: "none", lambda n: f"junk {n}"])
def test_wrong_predictions_that_become_new_classes_lower_f1_and_the_test_says_so(wrong):
    expected = ["abc"[n % 3] for n in range(100)]
    before = predictions([("abc"[(n + 1) % 3] if n < 10 else each, each) for n, each in enumerate(expected)])
    after = predictions([(wrong(n) if n < 10 else each, each) for n, each in enumerate(expected)])
    [drop] = compare(before, after, no_regression=["f1(k)"])["checks"]
    assert (drop["passed"], "from 0.900 to 0." in drop["message"][0]) == (False, True)
    assert compare(after, before, no_regression=["f1(k)"])["verdict"] == "passed"


@pytest.mark.parametrize("kind", ["precision", "recall", "f1"])
@pytest.mark.parametrize("only", [None, "a", "e"])
def test_the_cases_shares_add_up_to_the_change_so_the_test_has_its_sign(kind, only):
    choose = random.Random(f"{kind} {only}")
    for _ in range(60):
        size, classes = choose.choice([3, 12, 60]), [choose.sample("abcdefg", choose.randint(1, 5)) for _ in range(2)]
        expected = choose.choices("abc", k=size)
        before, after = (
            predictions([(each if choose.random() < 0.6 else choose.choice(own), each) for each in expected])
            for own in classes
        )
        pairs = Pairing(after, Baseline("", before)).pairs(Scores(after.table).sample("k"), metric=Metric(kind, only))
        assert sum(pairs.differences) / size == pytest.approx(float(pairs.delta), abs=1e-12)
        assert pairs.describe("k", lower_is_better=False)["p_value"] >= 0.5 or pairs.delta < 0


def test_true_is_one_class_however_it_is_spelled(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(100))
    def test_case(potato_eval, n):
        predicted = "none" if n < int(os.environ["REFUSALS"]) else n < 50
        potato_eval.log_prediction("text", predicted, "true" if n < 50 else "false")
        potato_eval.log_prediction("digit", predicted, "1" if n < 50 else "0")
    """)
    subjects = ["recall(text:true)", "recall(text:True)", "recall(digit:1)", "recall(digit:True)"]
    gate = " ".join(f"--potato-threshold '{each}>=0.9'" for each in subjects)
    project.pytest(gate, REFUSALS=30).expect(1, *(f"{each} = 0.400" for each in subjects))
    project.pytest(f"{gate} --potato-experiment=d", REFUSALS=0).expect(0)


def test_a_class_that_a_baseline_file_hides_is_still_the_same_class(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(30))
    def test_case(potato_eval, n):
        potato_eval.log_prediction("k", "none" if n < 9 else "ab"[n % 2], "ab"[n % 2])
    """)
    project.pytest("--potato-experiment=d").expect(0)
    project.command("accept latest --to=base.json").expect(0)
    project.pytest("--potato-experiment=d --potato-baseline=base.json --potato-no-regression='f1(k)'").expect(0)
    changes = {each["key"]: each for each in project.record()["details"]["summary"]["comparison"]["keys"]}
    assert (changes["f1(k)"]["regressed"], changes["f1(k)"]["improved"]) == (0, 0)
