"""--potato-by, groups, labels and predictions, through real runs."""

import json
import shutil

import pytest
from harness import TEN, Project, comparable

RECORD = "--potato-experiment=d"
# Of ten cases, small gets 2 right, mid-size 5, and large 9.
MODELS = """
GOOD = {"small": 2, "mid-size": 5, "large": int(os.environ.get("LARGE", 9))}
mark = pytest.mark.potato_eval

@pytest.mark.parametrize("n", [pytest.param(n, marks=mark(tags=["odd"] * (n % 2))) for n in range(10)])
@pytest.mark.parametrize("model", GOOD)
def test_case(potato_eval, model, n):
    if model == os.environ.get("SILENT"):
        return
    assert model != os.environ.get("BROKEN") or n > 1
    potato_eval.log_feedback("correct", n < GOOD[model])
"""
BY = "--potato-by=model"
TWO_TRIALS = f"{RECORD} --potato-threshold correct=0.4 --potato-repeat 2"


def table(record):
    variants = record["details"]["summary"]["variants"]
    scores = variants["rows"][0]["scores"]
    return {
        name: (each["mean"], each["change"], each["paired"])
        for name, each in zip(variants["names"], scores, strict=True)
    }


def copy_into(project, original):
    shutil.copytree(original.path, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return project


@pytest.fixture(scope="module")
def merged_models(tmp_path_factory):
    """A project with one run of the three models, which was split in two and merged."""
    project = Project(tmp_path_factory.mktemp("models"))
    project.suite(MODELS).parts(2, f"{TWO_TRIALS} {BY} -n 2")
    project.command("merge --report=r.md --report=r.html --report=r.csv").expect(1, "correct[model=small]")
    return project


def test_without_by_a_check_is_of_all_variants_together(project):
    project.suite(MODELS).pytest(TWO_TRIALS).expect(0)


def test_every_check_holds_for_every_variant_however_the_run_is_split(project, merged_models):
    done = copy_into(project, merged_models).pytest(f"{TWO_TRIALS} {BY}")
    done.expect(1, "correct[model=small] = 0.200 < 0.4", "0.500 (10/10) ok")
    assert done.out.count("THRESHOLD FAILED") == 1
    merged, serial = project.records()
    assert comparable(serial) == comparable(merged)
    expected = {"model=small": (0.2, None, 0), "model=mid-size": (0.5, 0.3, 10), "model=large": (0.9, 0.7, 10)}
    assert list(table(serial).items()) == list(table(merged).items()) == list(expected.items())


def test_the_reports_name_the_variants(merged_models):
    assert "| `correct vs small` |  | +0.300 (" in (merged_models.path / "r.md").read_text()
    assert '"model=large","test_suite.py::test_case[3]"' in (merged_models.path / "r.csv").read_text()


def test_a_threshold_may_name_one_variant(project, merged_models):
    thresholds = "--threshold 'correct[model=large]>=0.9' --threshold 'correct[odd, model=large]>=0.8'"
    copy_into(project, merged_models).command(f"show latest {thresholds}").expect(0)


def test_a_threshold_on_a_tag_holds_for_every_variant(project, merged_models):
    done = copy_into(project, merged_models).command("show latest --threshold 'max(correct[odd])<=0'")
    done.expect(1, "max(correct[odd, model=mid-size])")


def test_a_mistyped_variant_gets_a_suggestion(project, merged_models):
    done = copy_into(project, merged_models).command("show latest --threshold 'correct[model=lrage]=0'")
    done.expect(1, "Did you mean 'model=large'")


def test_a_variant_without_scores_cannot_hide_behind_the_others(project):
    gate = f"{BY} --potato-threshold correct=0 --potato-unscored=ignore"
    project.suite(MODELS).pytest(gate, SILENT="small").expect(1, "correct[model=small] = n/a")


def test_a_variant_with_failed_cases_cannot_hide_behind_the_others(project):
    done = project.suite(MODELS).pytest(f"{BY} --potato-min-pass-rate 0.9", BROKEN="small")
    done.expect(1, "pass rate[model=small] = 0.800")


def test_a_variant_that_regressed_cannot_hide_behind_the_others(project):
    project.suite(MODELS).pytest(f"{RECORD} {BY} --potato-min-pass-rate 0.9").expect(0)
    guard = f"{RECORD} {BY} --potato-baseline=latest --potato-no-regression=correct"
    project.pytest(guard, LARGE=1).expect(1, "correct[model=large] went from 0.900 to 0.100", "adjusted for 3 tests")
    project.pytest(f"{RECORD} {BY}", LARGE=1).expect(0)
    project.pytest(guard, LARGE=1).expect(1, "against ci-0001")
    project.pytest(guard).expect(0)


def test_each_variant_is_judged_on_its_own_cases_and_the_other_tests_by_themselves(project):
    project.suite("""
@pytest.mark.parametrize("model", ["a", "b", pytest.param("c", marks=pytest.mark.skip)])
@pytest.mark.parametrize("n", range(20))
def test_case(potato_eval, model, n):
    potato_eval.log_feedback("correct", model == "a" or n < 4)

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
def test_case(potato_eval, model):
    potato_eval.log_usage(model, 1, 1, cost=1.5)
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


def test_a_mistyped_parameter_is_refused(project):
    project.suite(MODELS).pytest("--potato-by=modle").expect(4, "Choose from: model, n.")


def test_a_mistyped_parameter_is_let_through_without_a_gate(project):
    project.suite(MODELS).pytest("--potato-by=modle --potato-no-gate").expect(0)


def test_parts_that_differ_in_their_parameter_do_not_merge(project):
    project.suite(MODELS).pytest(f"--potato-shard=1/2 {BY}")
    project.pytest("--potato-shard=2/2")
    project.command("merge").expect(3, "the same --potato-by")


def test_a_resume_may_not_change_the_parameter(project):
    project.suite(MODELS).pytest("--potato-threshold=correct=1").expect(1)
    project.pytest(f"{BY} --potato-resume").expect(4, "--potato-by differs")


COMPARE_THREE = "compare ci-0001 ci-0002 ci-0003"


@pytest.fixture(scope="module")
def three_labelled_runs(tmp_path_factory):
    """A project with runs of the models m2, m5 and m9. The last two had edits that git doesn't have."""
    project = Project(tmp_path_factory.mktemp("labels"))
    project.suite(TEN).commit()
    for good in (2, 5, 9):
        project.pytest(f"{RECORD} --potato-label model=m{good} --potato-label team=x", GOOD=good).expect(0)
        project.suite(TEN + "# edited")
    return project


@pytest.fixture
def labelled(project, three_labelled_runs):
    return copy_into(project, three_labelled_runs)


def test_a_password_in_a_label_is_redacted(project):
    project.suite(TEN).pytest(f"{RECORD} --potato-label url=http://me:hunter2pw@host/v1").expect(0)
    assert project.record()["metadata"]["labels"] == {"url": "http://me:<redacted>@host/v1"}


def test_list_gives_the_labels_and_marks_edits(labelled):
    labelled.command("list").expect(0, "model=m9 team=x", "+edits")


def test_show_gives_the_labels_and_marks_no_edits_in_a_clean_run(labelled):
    assert "+edits" not in labelled.command("show ci-0001").expect(0, "suite ci", "model=m2").out


def test_compare_gives_the_labels_of_two_runs(labelled):
    labelled.command("compare ci-0001 ci-0002").expect(0, "model=m2", "model=m5")


def test_runs_stand_side_by_side_under_their_labels(labelled):
    summary = json.loads(labelled.command(f"{COMPARE_THREE} --json --report=r.html").expect(0).out)
    expected = {"model=m2": (0.2, None, 0), "model=m5": (0.5, 0.3, 10), "model=m9": (0.9, 0.7, 10)}
    assert table({"details": {"summary": summary}}) == expected


def test_a_threshold_holds_for_each_of_three_runs(labelled):
    labelled.command(f"{COMPARE_THREE} --threshold correct=0.4").expect(1, "correct[model=m2] = 0.200")


def test_a_no_regression_rule_is_refused_for_three_runs(labelled):
    labelled.command(f"{COMPARE_THREE} --no-regression correct").expect(2, "compare two runs")


@pytest.mark.parametrize(
    "source",
    [
        """
        @cases([{"id": n, "g": n // 10} for n in range(40)], group="g")
        def test_case(potato_eval, case):
            score(potato_eval, case["id"])
        """,
        """
        mark = pytest.mark.potato_eval

        @pytest.mark.parametrize("n", [pytest.param(n, marks=mark(group=n // 10)) for n in range(40)])
        def test_case(potato_eval, n):
            score(potato_eval, n)
        """,
        """
        def test_case(potato_eval):
            for n in range(40):
                score(potato_eval.subcase(n, group=n // 10), n)
        """,
    ],
    ids=["column", "marker", "subcase"],
)
def test_intervals_and_tests_count_groups(project, source):
    project.suite(f"""
        from potato_xdist import cases

        def score(case, n):
            case.log_feedback("correct", n < 20)
        {source}
    """)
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


@pytest.fixture(scope="module")
def merged_spam(tmp_path_factory):
    """A project with one run in two parts, whose precision is gated over the whole run."""
    project = Project(tmp_path_factory.mktemp("spam"))
    project.suite(SPAM).parts(2, f"{RECORD} --potato-threshold 'precision(label:spam)>=0.9'")
    project.command("merge").expect(1, "precision(label:spam) = 0.882 < 0.9")
    return project


@pytest.fixture
def spam(project, merged_spam):
    return copy_into(project, merged_spam)


def test_show_gives_the_predictions_by_class(spam):
    spam.command("show latest").expect(0, "label by class")


def test_a_key_that_looks_like_a_statistic_is_gated_beside_a_real_one(spam):
    spam.command("show latest --threshold 'f1(macro)>=0.25' --threshold 'recall(label)>=0.85'").expect(0)


def test_a_mistyped_class_fails_and_the_classes_are_listed(spam):
    spam.command("show latest --threshold 'f1(label:spma)=0'").expect(1, "The classes are: ham, spam.")


def test_f1_of_a_key_without_predictions_fails(spam):
    spam.command("show latest --threshold 'f1(f1(macro))=0'").expect(1, "but no prediction")


def test_precision_is_gated_against_a_baseline_file(spam):
    spam.command("accept latest --to=base.json").expect(0)
    guard = "--potato-baseline=base.json --potato-no-regression 'precision(label:spam)'"
    spam.pytest(f"{guard} --potato-threshold 'delta(f1(label))>=0'").expect(0)
    spam.pytest(guard, UPTO=35).expect(1, "went from 0.882 to 0.500")


def test_a_missing_prediction_cannot_count_as_zero(project):
    done = project.suite(SPAM).pytest("--potato-threshold 'f1(label)=0' --potato-unscored=zero", ODD=0)
    done.expect(1, "1 case has no score")


def test_a_class_that_the_model_made_up_reaches_no_summary_or_baseline_file(project):
    summary = project.path / "summary.md"
    project.suite(SPAM).pytest(f"{RECORD} --potato-report=r.md", ODD=59, GITHUB_STEP_SUMMARY=summary).expect(0)
    project.command("accept latest --to=base.json").expect(0)
    found = ["my own words" in (project.path / name).read_text() for name in ("r.md", "summary.md", "base.json")]
    assert (found, "spam" in summary.read_text()) == ([True, False, False], True)
