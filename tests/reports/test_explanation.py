"""A red run names its cause: where the loss is, what changed, and each cause once."""

import random

import pytest
from runs import Cases, case, judge
from support_desk import JUDGE, support_desk

from potato_xdist.config.gate import Gate
from potato_xdist.model.codec import Prediction
from potato_xdist.reports import tables, view
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.util.text import number

RECORD = "--potato-experiment=support"
GUARD = f"{RECORD} --potato-baseline=base.json --potato-no-regression=correct"


def summary_of(done):
    return done.out[done.out.rindex("\n", 0, done.out.index("= potato-xdist =")) + 1 :].splitlines()


def judged(now, before=None, **gate):
    run = Cases(now)
    return judge(run, Gate(**gate), before and Pairing(run, Baseline("old", Cases(before))))


def test_the_tag_that_fell_is_the_first_thing_said_with_what_changed(project):
    support_desk(project).commit()
    project.pytest(RECORD).expect(0)
    project.command("accept latest --to=base.json").expect(0)
    project.write("judge.py", JUDGE + "# Be stricter.\n")
    job_summary = project.path / "job.md"
    env = {"BROKEN": "refund", "MODEL_NAME": "tiny", "GITHUB_STEP_SUMMARY": job_summary}
    done = project.pytest(f"{GUARD} --potato-report=r.md", **env).expect(1)
    _, headline, where, example, *quoted = summary_of(done)
    assert headline.startswith("REGRESSION FAILED: correct")
    assert where.startswith("  where: tag refund: correct went from ")
    assert where.endswith("in the other 120")
    assert "[refund-" in example
    assert example.endswith("correct went from 1 to 0: It does not state the policy.")
    assert quoted[0].endswith("about my refund")
    assert quoted[1] == "    output: Please call us. (was: Here is the refund policy.)"
    changed = "judge.py; the models called are tiny, and were small"
    assert f"changed since base.json: {changed}" in quoted
    for text, is_private in (((project.path / "r.md").read_text(), False), (job_summary.read_text(), True)):
        assert "tag refund" in text[:400]
        assert changed in text
        for quote in ("about my refund", "Please call us", "does not state"):
            assert (quote in text) != is_private
    assert "tag refund" in project.command("show latest").out


@pytest.mark.slow
def test_an_edit_that_the_baseline_had_too_is_no_change_and_a_missing_commit_is_named(project):
    support_desk(project).commit()
    project.write("judge.py", JUDGE + "# Be stricter.\n")
    project.pytest(RECORD).expect(0)
    project.command("accept latest --to=base.json").expect(0)
    project.pytest(GUARD, BROKEN="refund").expect(1, "changed since base.json: nothing that git tracks (")
    project.write("agent.py", "")
    project.commit()
    project.pytest(GUARD, BROKEN="refund").expect(1, "changed since base.json: agent.py\n")
    old = project.records()[0]["metadata"]["git_sha"]
    project.write("base.json", (project.path / "base.json").read_bytes().replace(old.encode(), b"f" * 40))
    project.pytest(GUARD, BROKEN="refund").expect(1, "git can't list the files", "ffffffff")


@pytest.mark.slow
def test_two_models_three_trials_four_rules_and_one_error_are_two_causes(project):
    support_desk(project).commit()
    project.env = {"MODELS": "small large", "EACH": 12}
    options = f"{RECORD} --potato-by=model --potato-repeat=3"
    project.pytest(options).expect(0)
    rules = "--potato-threshold=correct=0.85 --potato-threshold=polite=0.8 --potato-threshold='p95(latency)<=4'"
    gate = f"{options} {rules} --potato-baseline=latest --potato-no-regression=correct --potato-calls=watch"
    done = project.pytest(gate, BROKEN="refund", ERROR="3 large 1").expect(1)
    lines = summary_of(done)
    assert len(lines) <= 25, done.out
    assert sum("REGRESSION FAILED" in line or "THRESHOLD FAILED: correct" in line for line in lines) == 3
    assert [sum(text in line for line in lines) for text in ("where:", "TimeoutError", "--potato-resume")] == [1, 1, 1]
    [latency] = [line for line in lines if "latency)" in line]
    assert latency.endswith("not judged")
    summary = project.record()["details"]["summary"]
    assert len(summary["causes"]) == 2
    shown = project.command("show latest").expect(0, "359 of 360 trials", "$ a trial", "$ in all").out
    assert "120 of 120" not in shown.partition("usage")[0]


OUTAGE = """
import provider

@pytest.mark.parametrize("n", range(53))
def test_case(potato_eval, n):
    potato_eval.log_feedback("correct", provider.ask(n) if n < 50 else 1 / 0)

@pytest.mark.parametrize("n", range(2))
def test_plain(n):
    assert n == "plain"
"""
PROVIDER = "".join(f"def ask{n or ''}(n):\n    return ask{n + 1}(n)\n" for n in range(30))


@pytest.mark.parametrize("how", ["", "-n 2"])
def test_an_outage_prints_one_traceback_for_each_kind(project, how):
    project.suite(OUTAGE).write("provider.py", PROVIDER + "def ask30(n): raise ConnectionError('it is down')")
    done = project.pytest(f"--potato-threshold=correct=0.5 {how}").expect(1, "55 failed", "51 more eval cases failed")
    assert len(done.out.splitlines()) <= 120
    assert [done.out.count(f"_ test_{name}[") for name in ("case", "plain")] == [2, 2]
    assert "ConnectionError in 50 cases" in done.out
    assert project.pytest("--tb=short -k test_case").out.count("_ test_case[") == 53


def test_an_outage_of_every_case_is_one_cause(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(5))
    def test_case(potato_eval, n):
        raise ConnectionError
        potato_eval.log_feedback("correct", 1)
    """)
    done = project.pytest("--potato-threshold=correct=0.5 --potato-threshold=polite=0.5").expect(1, "in 5 cases")
    assert "so 1 check is not judged" in done.out
    assert "FAILED: correct" not in done.out
    assert "THRESHOLD FAILED: polite" in done.out  # no outage explains a key that the test never logs


def test_a_green_run_is_a_few_lines_and_names_no_case(project):
    support_desk(project).pytest(f"{RECORD} --potato-repeat=3").expect(0)
    done = project.pytest(f"{RECORD} --potato-baseline=latest --potato-no-regression=correct", SEED=3).expect(0)
    assert len(summary_of(done)) <= 8
    assert not any(text in done.out for text in ("worst cases", "rerun:", "usage.", "test_reply["))
    project.pytest("--potato-where='correct<1'", SEED=2).expect(0, "chance alone improves")


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0.004, "0.00400"),
        (0.0000393, "0.0000393"),
        (0.5625, "0.562"),
        (2.641, "2.64"),
        (0.99996, "1.00"),
        (1234.5, "1,234"),
        (2200.0, "2,200"),
        (1.0, "1"),
        (-0.0, "0"),
    ],
)
def test_a_number_has_three_significant_digits(value, shown):
    assert number(value) == shown


def scored(values):
    return [case(n, {"k": value}) for n, value in enumerate(values)]


def test_a_change_of_nothing_has_no_interval():
    [_, row] = tables.changes(judged(scored([1, 0] * 30), scored([1, 0] * 30))["comparison"])
    assert row[2:4] == ["0", "no case changed"]


@pytest.mark.parametrize("lower_is_better", [False, True])
def test_the_interval_reaches_past_0_only_if_the_rule_holds(lower_is_better):
    choose, sign, verdicts = random.Random(0), -1 if lower_is_better else 1, set()
    for _ in range(200):
        size, shift, noise = choose.choice([6, 30, 90]), choose.choice([0, 0.003, 0.02]), choose.choice([0.001, 0.1])
        before = [choose.uniform(0.3, 0.7) for _ in range(size)]
        now = [score - sign * shift + choose.uniform(-noise, noise) for score in before]
        summary = judged(scored(now), scored(before), no_regression=["k:lower" if lower_is_better else "k"])
        best = max(sign * end for end in summary["comparison"]["keys"][0]["interval"])
        assert best >= 0 if summary["verdict"] == "passed" else best <= 0
        verdicts.add(summary["verdict"])
    assert verdicts == {"passed", "failed"}


def test_a_drop_with_more_cases_up_than_down_gives_their_sizes():
    before = [case(n, {"k": trial > 0}, trial=trial) for n in range(72) for trial in range(5)]
    [message, *_] = judged(scored([0] * 34 + [1] * 38), before, no_regression=["k"])["checks"][0]["message"]
    assert "0 improved, 72 flaky cases moved by -0.272 on average" in message
    [message, *_] = judged(scored([0] * 34 + [1] * 38), scored([0.8] * 72), no_regression=["k"])["checks"][0]["message"]
    assert "34 regressed by 0.800 on average, 38 improved by 0.200" in message


def test_a_case_that_predicts_the_same_in_fewer_trials_has_not_changed():
    def predicting(trials, wrong):
        cases = [case(n, {"k": n >= wrong}, trial=trial) for n in range(70) for trial in range(trials)]
        for each in cases:
            expected = "pqr"[int(each.id[6:]) % 7 % 3]
            each.predictions = {"k": Prediction(expected if each.scores["k"] else "s", expected)}
        return cases

    changes = judged(predicting(1, 13), predicting(5, 2), no_regression=["f1(k)"])["comparison"]["keys"]
    assert [(change["regressed"], change["improved"]) for change in changes] == [(11, 0), (11, 0)]


def suite(is_broken):
    cases = []
    for n in range(240):
        is_right = not is_broken(n) and n % 17 > 0
        each = case(f"test_{'ab'[n // 120]}[{n}]", {"k": is_right}, tags=["every", f"t{n % 5}"])
        each.variant, each.input_id = f"model={'xy'[n % 2]}", str(n // 2)
        each.predictions = {"k": Prediction("pqr"[n % 3] if is_right else "other", "pqr"[n % 3])}
        cases.append(each)
    return cases


@pytest.mark.parametrize("has_baseline", [True, False])
@pytest.mark.parametrize(
    ("is_broken", "where"),
    [
        (lambda n: n % 5 == 2, "tag t2:"),
        (lambda n: n >= 120 and n % 7 < 4, "function t.py::test_b:"),
        (lambda n: n % 2 and n % 7 < 4, "variant model=y:"),
        (lambda n: n % 3 == 1 and n % 7 < 5, "class q:"),
        (lambda n: n % 2 and (n % 7 < 3 or n % 30 == 1), "variant model=y:"),
        (lambda n: n % 10 == 3, "tag t3, with model=y:"),
        (lambda n: n % 7 < 2, "no slice stands out"),
    ],
)
def test_where_the_loss_is(is_broken, where, has_baseline):
    before = suite(lambda n: False) if has_baseline else None
    summary = judged(suite(is_broken), before, threshold=["k=0.9"], no_regression=["k"] * has_baseline)
    [cause] = summary["causes"]
    assert view.where(cause).startswith(where)
    assert ("went from" in view.where(cause)) == (has_baseline and bool(cause["where"]))
    assert len(cause["cases"]) == 3
    assert not cause["where"] or not has_baseline or all(is_broken(int(id[13:-1])) for id in cause["cases"])


@pytest.mark.parametrize("option", ["--potato-experiment=e", "--potato-shard=1/1", "--potato-calls=reuse"])
def test_a_store_ignores_itself_unless_the_user_made_it(project, option):
    support_desk(project).env = {"EACH": 1}
    project.commit()
    (project.path / "mine").mkdir()
    for store in ("eval_store", "mine"):
        project.pytest(f"{option} --potato-store={store}").expect(0)
    assert "eval_store" not in project.git("status --short")
    assert [(project.path / store / ".gitignore").exists() for store in ("eval_store", "mine")] == [True, False]
