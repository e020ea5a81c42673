"""--potato-by, groups, labels and predictions, through real runs."""

import json

import pytest
from harness import TEN, comparable

RECORD = "--potato-experiment=d"
# Of ten cases, small gets 2 right, mid-size 5, and large 9.
MODELS = """
GOOD = {"small": 2, "mid-size": 5, "large": int(os.environ.get("LARGE", 9))}
mark = pytest.mark.potato_eval
@pytest.mark.parametrize("n", [pytest.param(n, marks=mark(tags=["odd"] * (n % 2))) for n in range(10)])
@pytest.mark.parametrize("model", GOOD)
def test_case(potato_eval, model, n):
    if model == os.environ.get("SILENT"): return
    assert model != os.environ.get("BROKEN") or n > 1
    potato_eval.log_feedback("correct", n < GOOD[model])
"""
BY = "--potato-by=model"


def table(record):
    variants = record["details"]["summary"]["variants"]
    scores = variants["rows"][0]["scores"]
    return {
        name: (each["mean"], each["change"], each["paired"])
        for name, each in zip(variants["names"], scores, strict=True)
    }


def test_every_check_holds_for_every_variant_however_the_run_is_split(project):
    gate = f"{RECORD} --potato-threshold correct=0.4 --potato-repeat 2"
    project.suite(MODELS).pytest(gate).expect(0)
    done = project.pytest(f"{gate} {BY}").expect(1, "correct[model=small] = 0.200 < 0.4", "0.500 (10/10) ok")
    assert done.out.count("THRESHOLD FAILED") == 1
    project.parts(2, f"{gate} {BY} -n 2")
    project.command("merge --report=r.md --report=r.html --report=r.csv").expect(1, "correct[model=small]")
    _, serial, merged = project.records()
    assert comparable(serial) == comparable(merged)
    expected = {"model=small": (0.2, None, 0), "model=mid-size": (0.5, 0.3, 10), "model=large": (0.9, 0.7, 10)}
    assert list(table(serial).items()) == list(table(merged).items()) == list(expected.items())
    assert "| `correct vs small` |  | +0.300 (" in (project.path / "r.md").read_text()
    assert '"model=large","test_suite.py::test_case[3]"' in (project.path / "r.csv").read_text()
    show = "show latest --threshold"
    project.command(f"{show} 'correct[model=large]>=0.9' --threshold 'correct[odd, model=large]>=0.8'").expect(0)
    project.command(f"{show} 'max(correct[odd])<=0'").expect(1, "max(correct[odd, model=mid-size])")
    project.command(f"{show} 'correct[model=lrage]=0'").expect(1, "Did you mean 'model=large'")


def test_one_variant_cannot_hide_behind_the_others(project):
    project.suite(MODELS).pytest(f"{RECORD} {BY} --potato-min-pass-rate 0.9").expect(0)
    gate = f"{BY} --potato-threshold correct=0"
    project.pytest(f"{gate} --potato-unscored=ignore", SILENT="small").expect(1, "correct[model=small] = n/a")
    project.pytest(f"{BY} --potato-min-pass-rate 0.9", BROKEN="small").expect(1, "pass rate[model=small] = 0.800")
    guard = f"{RECORD} {BY} --potato-baseline=latest --potato-no-regression=correct"
    project.pytest(guard, LARGE=1).expect(1, "correct[model=large] went from 0.900 to 0.100", "adjusted for 3 tests")
    project.pytest(f"{RECORD} {BY}", LARGE=1).expect(0)
    project.pytest(guard, LARGE=1).expect(1, "against ci-0001")
    project.pytest(guard).expect(0)


def test_each_variant_is_judged_on_its_own_cases_and_the_other_tests_by_themselves(project):
    project.suite("""
@pytest.mark.parametrize("model", ["a", "b", pytest.param("c", marks=pytest.mark.skip)])
@pytest.mark.parametrize("n", range(20))
def test_case(potato_eval, model, n): potato_eval.log_feedback("correct", model == "a" or n < 4)
@pytest.mark.parametrize("n", range(200))
def test_shared(potato_eval, n):
    potato_eval.log_feedback("correct", 1)
    potato_eval.log_feedback("safe", 1)
""")
    project.pytest(f"{RECORD} {BY} --potato-threshold correct=0.5 --potato-threshold safe=1").expect(1)
    summary = project.record()["details"]["summary"]
    assert [row["key"] for row in summary["variants"]["rows"]] == ["correct"]
    assert {each["name"]: each["actual"] for each in summary["checks"]} == {
        "correct[model=a]": 1,
        "correct[model=b]": 0.2,
        "correct[no model]": 1,
        "safe[no model]": 1,
    }
    project.command("show latest --threshold correct=0.2 --threshold 'correct[no model]=1'").expect(0)


def test_an_upper_bound_on_a_sum_is_over_the_whole_run(project):
    project.suite("""
@pytest.mark.parametrize("model", "abc")
def test_case(potato_eval, model): potato_eval.log_usage(model, 1, 1, cost=1.5)
""")
    project.pytest(f"{RECORD} {BY} --potato-threshold 'sum(usage.cost)<=2'").expect(1, "sum(usage.cost) = 4.50 > 2")
    bounds = "--threshold 'sum(usage.cost)<=4.5' --threshold 'sum(usage.cost[model=a])<=2'"
    project.command(f"show latest {bounds}").expect(0)


@pytest.mark.parametrize(
    ("declaration", "names"),
    [
        ("@pytest.fixture(params=['x-1', 'é'])\ndef model(request): return request.param\nEACH", ["x-1", "é"]),
        ("EACH\n@pytest.mark.parametrize('model', [{}, {'a': 1}], ids=['p', 'q'])", ["p", "q"]),
        ("@pytest.mark.parametrize('model', ['A long prompt', 'Another'], ids=['v1', 'v2'])\nEACH", ["v1", "v2"]),
        ("@pytest.mark.parametrize('model, heat', [('a', 0.1), ('b', 0.7)])\nEACH", ["a", "b"]),
        ("@pytest.mark.parametrize('n, model', [(n, m) for m in ('b', 'a') for n in range(2)])", ["b", "a"]),
        ("@pytest.mark.parametrize('model', [1, 0])\nEACH", ["1", "0"]),
    ],
)
def test_variants_are_named_and_paired_however_they_are_declared(project, declaration, names):
    source = declaration.replace("EACH", "@pytest.mark.parametrize('n', range(2))")
    body = "for turn in 'ab': potato_eval.subcase(turn).log_feedback('correct', n)"
    project.suite(f"{source}\ndef test_case(potato_eval, model, n{', heat' * ('heat' in source)}):\n    {body}")
    project.pytest(f"{RECORD} {BY}").expect(0)
    first, second = (f"model={name}" for name in names)
    assert list(table(project.record()).items()) == [(first, (0.5, None, 0)), (second, (0.5, 0, 4))]


def test_a_mistyped_or_changed_parameter_is_refused(project):
    project.suite(MODELS).pytest("--potato-by=modle").expect(4, "Choose from: model, n.")
    project.pytest("--potato-by=modle --potato-no-gate").expect(0)
    project.pytest(f"--potato-shard=1/2 {BY}")
    project.pytest("--potato-shard=2/2")
    project.command("merge").expect(3, "the same --potato-by")
    project.pytest("--potato-threshold=correct=1").expect(1)
    project.pytest(f"{BY} --potato-resume").expect(4, "--potato-by differs")


def test_runs_stand_side_by_side_under_their_labels(project):
    project.suite(TEN).commit()
    for good in (2, 5, 9):
        project.pytest(f"{RECORD} --potato-label model=m{good} --potato-label team=x", GOOD=good).expect(0)
        project.suite(TEN + "# edited")
    project.pytest(f"{RECORD} --potato-label url=http://me:hunter2pw@host/v1").expect(0)
    assert project.record()["metadata"]["labels"] == {"url": "http://me:<redacted>@host/v1"}
    project.command("list").expect(0, "model=m9 team=x", "+edits")
    assert "+edits" not in project.command("show ci-0001").expect(0, "suite ci", "model=m2").out
    project.command("compare ci-0001 ci-0002").expect(0, "model=m2", "model=m5")
    three = "compare ci-0001 ci-0002 ci-0003"
    summary = json.loads(project.command(f"{three} --json --report=r.html").expect(0).out)
    expected = {"model=m2": (0.2, None, 0), "model=m5": (0.5, 0.3, 10), "model=m9": (0.9, 0.7, 10)}
    assert table({"details": {"summary": summary}}) == expected
    project.command(f"{three} --threshold correct=0.4").expect(1, "correct[model=m2] = 0.200")
    project.command(f"{three} --no-regression correct").expect(2, "compare two runs")


@pytest.mark.parametrize(
    "source",
    [
        "@cases([{'id': n, 'g': n // 10} for n in range(40)], group='g')\n"
        "def test_case(potato_eval, case): score(potato_eval, case['id'])",
        "mark = pytest.mark.potato_eval\n"
        "@pytest.mark.parametrize('n', [pytest.param(n, marks=mark(group=n // 10)) for n in range(40)])\n"
        "def test_case(potato_eval, n): score(potato_eval, n)",
        "def test_case(potato_eval):\n    for n in range(40): score(potato_eval.subcase(n, group=n // 10), n)",
    ],
    ids=["column", "marker", "subcase"],
)
def test_intervals_and_tests_count_groups(project, source):
    project.suite(f"from potato_xdist import cases\ndef score(case, n): case.log_feedback('correct', n < 20)\n{source}")
    project.pytest(RECORD).expect(0)
    low, high = project.record()["details"]["summary"]["keys"][0]["interval"]
    assert low < 0.15 < 0.85 < high
    gate = "--potato-baseline=ci-0001 --potato-no-regression=correct"
    done = project.pytest(gate)
    assert done.code != 0  # before the tests run, unless only running them shows the groups
    assert "With only 4 groups to compare" in done.out


SPAM = """
@pytest.mark.parametrize("n", range(60))
def test_case(potato_eval, n):
    expected = "spam" if n < 20 else "ham"
    predicted = "spam" if 5 <= n < int(os.environ.get("UPTO", 22)) else "ham"
    potato_eval.log_prediction("label", {"0": None, "59": "my own words"}.get(str(n) * (os.environ.get("ODD") == str(n)), predicted), expected)
    potato_eval.log_feedback("f1(macro)", 0.25)
"""  # noqa: E501


def test_precision_is_gated_over_the_whole_run_and_against_a_baseline_file(project):
    project.suite(SPAM).parts(2, f"{RECORD} --potato-threshold 'precision(label:spam)>=0.9'")
    project.command("merge").expect(1, "precision(label:spam) = 0.882 < 0.9")
    project.command("show latest").expect(0, "label by class")
    project.command("show latest --threshold 'f1(macro)>=0.25' --threshold 'recall(label)>=0.85'").expect(0)
    project.command("show latest --threshold 'f1(label:spma)=0'").expect(1, "The classes are: ham, spam.")
    project.command("show latest --threshold 'f1(f1(macro))=0'").expect(1, "but no prediction")
    project.command("accept latest --to=base.json").expect(0)
    guard = "--potato-baseline=base.json --potato-no-regression 'precision(label:spam)'"
    project.pytest(f"{guard} --potato-threshold 'delta(f1(label))>=0'").expect(0)
    project.pytest(guard, UPTO=35).expect(1, "went from 0.882 to 0.500")
    project.pytest("--potato-threshold 'f1(label)=0' --potato-unscored=zero", ODD=0).expect(1, "1 case has no score")


def test_a_class_that_the_model_made_up_reaches_no_summary_or_baseline_file(project):
    summary = project.path / "summary.md"
    project.suite(SPAM).pytest(f"{RECORD} --potato-report=r.md", ODD=59, GITHUB_STEP_SUMMARY=summary).expect(0)
    project.command("accept latest --to=base.json").expect(0)
    found = ["my own words" in (project.path / name).read_text() for name in ("r.md", "summary.md", "base.json")]
    assert (found, "spam" in summary.read_text()) == ([True, False, False], True)
