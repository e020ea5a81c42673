"""Secrets in ids, tags, groups, variants and keys."""

import json
import re

import pytest

from potato_xdist.secrets.in_values import redact_id, redact_name

SECRET = "q7Zp2Lm9,Xc4V b8Nw1é"  # made up, with what a dataset's ids and tags would respell
KEY = "sk-q7Zp2Lm9Xc4Vb8Nw1Rt6Yh3K"
STAND_IN = "redacted-[0-9a-f]{12}"

SUITES = {
    "subcase": """
        def test_it(potato_eval, model):
            for name in (SECRET, "plain"):
                potato_eval.subcase(name, tags=[name], group=name).log_feedback("ok", name == "plain")
    """,
    "key": """
        def test_it(potato_eval, model):
            potato_eval.log_feedback("ok", False)
            potato_eval.log_feedback(f"knows {SECRET}", True)
    """,
    "parameter and variant": """
        @pytest.mark.parametrize("model", [SECRET, "plain"])
        def test_it(potato_eval, model):
            potato_eval.log_feedback("ok", model == "plain")
    """,
    "marker": """
        @pytest.mark.potato_eval(id=SECRET, tags=[SECRET], group=SECRET)
        def test_it(potato_eval, model):
            potato_eval.log_feedback("ok", False)
    """,
    "columns": """
        @cases([{"id": SECRET, "topic": SECRET}], tags="topic", group="topic")
        def test_it(potato_eval, model, case):
            potato_eval.log_feedback("ok", False)
    """,
    "content": """
        @cases([{"question": f"is {SECRET} right?"}])
        def test_it(potato_eval, model, case):
            potato_eval.log_feedback("ok", False)
    """,
}

LOGIN = """
@pytest.mark.parametrize("n", range(8))
@pytest.mark.parametrize("token", [os.environ["LOGIN"]])
def test_it(potato_eval, token, n):
    potato_eval.log_feedback("ok", True)
"""
COMPARE = "--potato-baseline=baseline.json --potato-no-regression=ok"


@pytest.mark.parametrize("place", SUITES)
def test_a_secret_in_a_name_is_in_nothing_that_we_write(project, place):
    project.write(".env", f'APP_TOKEN="{SECRET}"')
    project.write("given.py", f"SECRET = {SECRET!r}")
    project.write("conftest.py", "import pytest\n@pytest.fixture(params=['small'])\ndef model(): pass")
    project.suite(f"\n        from given import SECRET\n        from potato_xdist import cases{SUITES[place]}")
    options = "--potato-experiment=e --potato-by=model --potato-threshold=ok=0.9"
    project.pytest(options, GITHUB_STEP_SUMMARY=project.path / "summary.md").expect(1, "THRESHOLD FAILED")
    project.command("accept ci-0001 --to=baseline.json").expect(0)
    assert list(project.store.glob("history/*/cases-*.json"))
    for path in (project.path / "summary.md", project.path / "baseline.json", *project.store.rglob("*.json*")):
        assert not re.search("q7zp2|b8nw1", path.read_text("utf-8").lower()), path
    assert "redacted" in (project.path / "baseline.json").read_text("utf-8")


def test_cases_keep_their_trials_and_pair_across_workers_and_runs(project):
    project.suite("""
        @pytest.mark.parametrize("key", [f"sk-q7Zp2Lm9Xc4Vb8Nw1Rt6Yh3K{n}" for n in range(8)])
        def test_it(potato_eval, key):
            potato_eval.log_feedback("ok", True)
    """)
    project.pytest("--potato-experiment=e --potato-repeat=2 -n 2").expect(0, "8 eval cases")
    project.pytest("--potato-experiment=e --potato-baseline=ci-0001 --potato-no-regression=ok").expect(0)
    first, second = ([each["example_id"] for each in record["results"]] for record in project.records())
    assert first == second
    assert all(re.fullmatch(rf"test_suite.py::test_it\[{STAND_IN}\]", case) for case in first)


@pytest.fixture
def baseline_in_clear(project):
    """As one from before ids were redacted: no variable said that the value is a secret."""
    project.env["LOGIN"] = "hunter22"
    project.suite(LOGIN).pytest("--potato-experiment=e").expect(0)
    project.command("accept latest --to=baseline.json").expect(0)
    return project.path / "baseline.json"


def test_an_older_baseline_file_still_pairs(project, baseline_in_clear):
    assert "hunter22" in baseline_in_clear.read_text()
    project.pytest(COMPARE, APP_TOKEN="hunter22").expect(0, "PASSED")


def test_accepting_takes_the_secret_out_of_older_lines(project, baseline_in_clear):
    project.command("accept latest --to=baseline.json --only-new", APP_TOKEN="hunter22").expect(0)
    assert "hunter22" not in baseline_in_clear.read_text()
    assert len(json.loads(baseline_in_clear.read_text())["cases"]) == 8


def test_the_job_summary_of_an_older_record_loses_the_secret(project, baseline_in_clear):
    summary = project.path / "summary.md"
    project.command("show latest --threshold=ok<=0", APP_TOKEN="hunter22", GITHUB_STEP_SUMMARY=summary).expect(1)
    assert re.search(STAND_IN, summary.read_text())
    assert "hunter22" not in summary.read_text()


def test_a_changed_secret_makes_other_cases(project, baseline_in_clear):
    project.pytest(COMPARE, LOGIN="hunter33", APP_TOKEN="hunter33").expect(4, "baseline.json")


def test_only_the_secret_goes_and_different_ones_stay_apart(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "hunter22")
    names = [redact_name(f"as {secret}!") for secret in ("hunter22", KEY, f"{KEY}2")]
    assert all(re.fullmatch(f"as {STAND_IN}!", name) for name in names)
    assert len(set(names)) == 3


def test_the_digest_never_changes_as_baselines_hold_it(monkeypatch):
    monkeypatch.setenv("A_TOKEN", "hunter22")
    assert redact_name(f"hunter22 {KEY}") == "redacted-5699b1f8d13f redacted-0c35ae14143c"


@pytest.mark.parametrize("name", ["db://me:pass@host", "sk-hunter22", f"{KEY}-1"])
def test_a_second_pass_changes_nothing(monkeypatch, name):
    monkeypatch.setenv("A_TOKEN", "hunter22")
    assert name != redact_name(name) == redact_name(redact_name(name))


@pytest.mark.parametrize(
    "case",
    ["t.py::test[http://host]::me@example.com", "t.py::test[sk-learn-compatible-model]", "my_project/t.py::test"],
)
def test_an_id_without_a_secret_stays(monkeypatch, case):
    monkeypatch.setenv("DB_PASSWORD", "my_project")
    assert redact_id(case) == case


@pytest.mark.parametrize(("value", "is_kept"), [("Zk81hhQ0pLm3Xw92aaB", False), ("flash-preview", True)])
def test_a_variable_that_is_only_called_a_key_is_a_secret_if_it_looks_random(project, value, is_kept):
    project.suite("""
        @pytest.mark.parametrize("url", ["https://host/?k=" + os.environ["GEMINI_KEY"]])
        def test_it(potato_eval, url):
            potato_eval.log_inputs(url)
    """)
    project.pytest("--potato-experiment=d", GEMINI_KEY=value).expect(0)
    assert (value in json.dumps(project.record())) == is_kept
