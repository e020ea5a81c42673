"""What only the GitHub Action does. test_recipes.py has what it shares with the other recipes."""

import json
import re
import shutil
import subprocess

import pytest
from github_runner import ACTION, US, Api, GitHubMatrix, GitHubSingle
from harness import PRELUDE, REPOSITORY, TEN, slow_after
from model_server import KEY, ModelServer
from optional import Library
from platforms import CI, INI, checkout, load

yaml = Library("yaml")
SYSTEMS = {"github-single": GitHubSingle, "github-matrix": GitHubMatrix}
THRESHOLD = "[pytest]\npotato_threshold = correct=0.9\n"
SUITE = "evals/test_suite.py"


def workflow(folder, recipe="github-single", good=10, ini=THRESHOLD, **inputs):
    pipeline = SYSTEMS[recipe](folder, recipe, None, good)
    pipeline.files["pytest.ini"], pipeline.inputs = ini, inputs
    return pipeline


def cases_run(pipeline):
    """In its last job."""
    return [case for log in pipeline.project.path.glob("evals/calls.log") for case in log.read_text().split()]


@pytest.fixture
def api():
    with Api() as server:
        yield server


def test_the_action_fits_its_schema():
    from check_jsonschema import main

    with pytest.raises(SystemExit) as stop:
        main(["--builtin-schema", "vendor.github-actions", str(REPOSITORY / "action.yml")])
    assert stop.value.code == 0


@pytest.mark.skipif(not (shutil.which("actionlint") and shutil.which("shellcheck")), reason="needs both linters")
def test_the_action_and_its_uses_pass_actionlint(project):
    """actionlint reads an action's inputs if it is local, and its steps only if they are a workflow's."""
    project.git("init -q")
    project.write("action.yml", (REPOSITORY / "action.yml").read_bytes())
    for recipe in SYSTEMS:
        project.write(f".github/workflows/{recipe}.yml", (CI / f"{recipe}.yml").read_text().replace(US, "./"))
    steps = {
        "on": {"workflow_call": {"inputs": {name: {"type": "string"} for name in ACTION["inputs"]}}},
        "jobs": {"action": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}},
    }
    project.write(".github/workflows/steps.yml", yaml.safe_dump(steps))
    assert subprocess.run(["actionlint"], cwd=project.path).returncode == 0
    assert subprocess.run(["shellcheck", CI / "action.sh"]).returncode == 0


def test_no_expression_is_written_into_a_script():
    assert not [step for step in ACTION["runs"]["steps"] if "${{" in step.get("run", "")]


def test_the_manual_lists_every_input():
    page = (REPOSITORY / "docs/guide/ci.md").read_text()
    assert re.findall(r"(?m)^\| `([a-z-]+)` \|", page) == list(ACTION["inputs"])


def test_arguments_are_split_and_never_run(tmp_path):
    label = "$(touch ran) `touch ran`; touch ran\n* $HOME"
    pipeline = workflow(tmp_path, args=f"evals\n--potato-label='note=$(touch ran)' -k 'case or x' -o 'a={label}'")
    pipeline.run().expect(0, "10 of 10")
    assert '"$(touch ran)"' in json.dumps(pipeline.project.record())
    assert not [*tmp_path.rglob("ran")]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"args": "-k 'open"}, "`args` must be quoted as in a shell"),
        ({"secrets": KEY}, "`secrets` must be the names of variables"),
        ({"secrets": KEY.replace("-", "_")}, "`secrets` must be the names of variables"),
        ({"part": "1"}, "`part` must be I/N"),
        ({"part": "1/2", "merge": "success"}, "but not both"),
        ({"merge": "true"}, "`merge` must be the result of the parts' job"),
        ({"name": "a\nstore=/"}, "`name` must be"),
        ({"public-cases": "yes"}, "`public-cases` must be true or false"),
        ({"working-directory": "absent"}, "names no folder"),
    ],
)
def test_a_bad_input_is_named_and_nothing_runs(tmp_path, inputs, message):
    pipeline = workflow(tmp_path, **inputs)
    out = pipeline.run().expect(1, "::error::", message).out
    assert (KEY[-20:] in out, "Traceback" in out, cases_run(pipeline)) == (False, False, [])


def test_it_installs_its_own_checkout_and_keeps_the_secrets_from_the_installer(tmp_path):
    pipeline = workflow(tmp_path)
    pipeline.installs = True
    pipeline.files["stand-in/pip.py"] = """
        import os, sys
        sys.exit(f"{sys.argv[1:]} with the key {os.getenv('OPENAI_API_KEY')}")
    """
    done = pipeline.run(PYTHONPATH="stand-in")
    done.expect(1, f"['install', '{REPOSITORY}[calls]'] with the key None", "could not be installed")


def test_it_runs_in_a_folder_and_leaves_the_ini_files_settings_alone(tmp_path):
    pipeline = workflow(tmp_path, args="", **{"working-directory": "evals"})
    pipeline.files["evals/pytest.ini"] = THRESHOLD + "potato_experiment = mine\n"
    pipeline.run().expect(0)
    [record] = pipeline.artifacts.glob("*/eval_store/experiments/*.json")
    assert json.loads(record.read_bytes())["dataset_name"] == "mine"


def kept(pipeline):
    """The kinds of its caches, and the names of its artifacts."""
    caches = {path.name.split("-")[2] for path in pipeline.cache.glob("*/*")}
    return caches, {path.name for path in pipeline.artifacts.iterdir()}


@pytest.mark.parametrize(
    ("is_private", "public_cases", "keeps"), [(True, "false", True), (False, "true", True), (False, "false", False)]
)
def test_a_public_repository_keeps_no_case_unless_they_are_public(tmp_path, is_private, public_cases, keeps):
    pipeline = workflow(tmp_path, good=4, **{"public-cases": public_cases})
    pipeline.is_private = is_private
    pipeline.files["evals/conftest.py"] = """
        import os
        def pytest_unconfigure():
            print("the artifact is", os.getenv("POTATO_EVAL_ARTIFACT"))
    """
    name = "evals-report-attempt-1" if keeps else None
    pipeline.run(POTATO_EVAL_ARTIFACT="inherited").expect(1, f"the artifact is {name}")
    assert kept(pipeline) == (({"history", "results"}, {name}) if keeps else ({"history"}, set()))
    if keeps:
        files = {str(path.relative_to(pipeline.artifacts / name)) for path in pipeline.artifacts.rglob("*.*")}
        assert files >= {"report.html", "eval_store/experiments/ci-0001.json"}


@pytest.mark.parametrize(
    ("event", "good", "is_private", "keeps"),
    [("push", 10, True, True), ("push", 10, False, False), ("push", 4, True, False), ("pull_request", 10, True, False)],
)
def test_only_a_green_record_of_a_private_main_branch_is_kept(tmp_path, event, good, is_private, keeps):
    pipeline = workflow(tmp_path, good=good, **{"public-cases": "true"})
    pipeline.event, pipeline.is_private = event, is_private
    pipeline.run().expect(good != 10)
    assert ("before" in kept(pipeline)[0]) == keeps


@pytest.mark.parametrize("recipe", slow_after(1, SYSTEMS))
def test_a_red_pull_request_quotes_the_main_branchs_green_record(tmp_path, recipe):
    origin = checkout(tmp_path / "origin")
    origin.write("pytest.ini", "[pytest]\npotato_baseline = base.json\npotato_no_regression = correct\n")
    origin.pytest("evals --potato-accept --potato-repeat=1", GOOD=10, OPENAI_API_KEY=KEY).expect(0)
    origin.write(".gitignore", "*.log\n")
    origin.commit()
    origin.git("add base.json evals .gitignore")
    origin.git("config uploadpack.allowFilter true")
    pipeline = SYSTEMS[recipe](tmp_path, recipe, None, 10)
    pipeline.files["pytest.ini"] = (origin.path / "pytest.ini").read_text()
    pipeline.origin, pipeline.commit, pipeline.event = origin, origin.commit(), "push"
    pipeline.run().expect(0)
    on_main = pipeline.commit
    shutil.rmtree(pipeline.artifacts)
    pipeline.artifacts.mkdir()
    pipeline.commit, pipeline.event, pipeline.branch = origin.commit(), "pull_request", "feature"
    pipeline.good, pipeline.build = 4, 1
    pipeline.run().expect(1, f"the earlier outputs are from the green run of commit {on_main[:8]}")


@pytest.mark.parametrize("recipe", slow_after(1, SYSTEMS))
def test_one_comment_is_kept_up_to_date(tmp_path, recipe, api):
    for _ in range(100):  # so ours is on the second page
        api.add("someone", "hello")
    red = workflow(tmp_path / "red", recipe, good=4)
    red.api = api
    red.run().expect(1)
    ours = api.comments[-1]["body"]
    assert ("FAILED" in ours, "answer " in ours) == (True, False)
    [artifact] = red.artifacts.glob("*-report-*")
    assert f"gh run download run-7 --repo=o/r --name={artifact.name} " in ours

    api.comments[0]["body"] = ours  # a person's copy
    green = workflow(tmp_path / "green", recipe)
    green.api = api
    green.run().expect(0)
    assert (len(api.comments), api.comments[0]["body"]) == (101, ours)
    assert "PASSED" in api.comments[-1]["body"]


@pytest.mark.parametrize(("good", "code"), slow_after(1, [(10, 0), (4, 1)]))
def test_a_job_that_may_not_comment_keeps_its_verdict(tmp_path, api, good, code):
    pipeline = workflow(tmp_path, good=good)
    pipeline.api, api.may_write = api, False
    pipeline.run().expect(code, "::warning::No comment was written (HTTP Error 403")


@pytest.mark.parametrize(
    ("name", "event", "comment", "comments"),
    [
        ("evals", "pull_request", "true", 1),
        ("other", "pull_request", "true", 2),
        ("other", "push", "true", 1),
        ("other", "pull_request", "false", 1),
    ],
)
def test_each_gate_has_its_own_comment_which_says_why_nothing_ran(tmp_path, api, name, event, comment, comments):
    first, second = workflow(tmp_path / "1"), workflow(tmp_path / "2", name=name, comment=comment)
    second.event = event
    for pipeline in (first, second):
        pipeline.api, pipeline.key = api, ""
        pipeline.run().expect(1)
    assert ["OPENAI_API_KEY is not set" in each["body"] for each in api.comments] == [True] * comments


def test_a_summary_that_is_too_long_for_a_comment_is_cut(tmp_path, api):
    pipeline = workflow(tmp_path)
    pipeline.api = api
    pipeline.files["evals/conftest.py"] = """
        import os
        def pytest_unconfigure():
            with open(os.environ["GITHUB_STEP_SUMMARY"], "a") as file:
                file.write("a line\\n" * 20_000)
    """
    pipeline.run().expect(0)
    assert re.search("(?s)cut short.*PASSED", api.comments[0]["body"])


def test_a_part_whose_rerun_died_is_not_stood_in_for_by_its_earlier_attempt(tmp_path, api):
    pipeline = workflow(tmp_path, "github-matrix")
    pipeline.run().expect(0)
    pipeline.api, pipeline.attempt = api, 2
    pipeline.after_parts(passed=False).expect(1, "The job of a part did not succeed")
    assert "the check is red" in api.comments[0]["body"]


LUCK = {"POTATO_EVAL_MAY_DIFFER": "OUTAGE\nBREAKS"}  # neither is a setting


@pytest.mark.parametrize("recipe", slow_after(1, SYSTEMS))
def test_a_retried_job_runs_only_what_is_left(tmp_path, recipe):
    pipeline = workflow(tmp_path, recipe)
    pipeline.run(OUTAGE=1, **LUCK).expect(1, "ConnectionError")
    failed = [[part for part, done in pipeline.parts.items() if done.code]] if pipeline.parts else []
    pipeline.run(*failed, **LUCK).expect(0, "resumed: kept", "10 of 10")
    assert [log.read_text() for log in tmp_path.glob("*-2/evals/calls.log")] == ["1\n"]


def test_a_retry_keeps_a_failed_assertion(tmp_path):
    pipeline = workflow(tmp_path)
    pipeline.run(BREAKS=1, **LUCK).expect(1)
    pipeline.run(**LUCK).expect(1, "resumed: kept 10")


def test_a_retry_that_cannot_resume_starts_again(tmp_path):
    pipeline = workflow(tmp_path)
    pipeline.run(OUTAGE=1).expect(1)
    pipeline.run().expect(0, "can't resume", "::notice::Trying again from the start")
    assert len(cases_run(pipeline)) == 10


ASKS_A_MODEL = """
import httpx2
@pytest.mark.parametrize("n", range(6))
def test_case(potato_eval, n):
    request = {"model": "gpt-4o-mini", "messages": [{"content": "hello"}]}
    answer = httpx2.post(os.environ["URL"] + "/v1/chat/completions", json=request, verify=False).json()
    # The server numbers its answers. Only its first 12 are good, and then the model has got worse.
    potato_eval.log_feedback("correct", int(answer["choices"][0]["message"]["content"].split()[-1]) <= 12)
"""


@pytest.mark.slow
def test_a_pull_request_reuses_mains_answers_but_a_retry_only_its_own(tmp_path):
    def run_of(build, branch, event):
        pipeline = workflow(tmp_path / str(build), ini=INI)
        pipeline.files[SUITE], pipeline.baseline = PRELUDE + ASKS_A_MODEL, baseline
        pipeline.build, pipeline.branch, pipeline.event, pipeline.cache = build, branch, event, tmp_path / "cache"
        return pipeline

    with ModelServer() as server:
        env = server.env | {"POTATO_EVAL_MODEL_HOST": "127.0.0.1:*"}
        baseline = None
        laptop = run_of(0, "main", "push").checkout("laptop")
        laptop.pytest("evals --potato-accept --potato-repeat=1", **env).expect(0)
        baseline = (laptop.path / "evals/baseline.json").read_bytes()
        run_of(1, "main", "push").run(**env).expect(0, "6 made")
        run_of(2, "fix", "pull_request").run(**env).expect(0, "6 reused")

        unlucky = run_of(3, "other", "pull_request")
        unlucky.cache = None
        unlucky.run(**env).expect(1, "6 made", "6 regressed")
        unlucky.cache = tmp_path / "cache"
        unlucky.run(**env).expect(1, "6 made", "6 regressed")
        unlucky.run(**env).expect(1, "6 reused", "6 regressed")


def test_a_suite_that_calls_its_model_where_we_cannot_watch_passes(tmp_path):
    pipeline = workflow(tmp_path, secrets="")
    pipeline.key = ""
    pipeline.files[SUITE] = (
        PRELUDE
        + TEN
        + """\
    import urllib.request
    request = b'{"model": "gpt-4o-mini", "messages": [{"content": "hello"}]}'
    urllib.request.urlopen(os.environ["URL"] + "/v1/chat/completions", request).read()
"""
    )
    with ModelServer() as server:
        pipeline.run(POTATO_EVAL_MODEL_HOST="127.0.0.1:*", **server.env).expect(0, "10 of 10")


def test_the_workflow_for_one_job_is_short():
    assert len((CI / "github-single.yml").read_text().splitlines()) <= 25
    assert load("github-single")["jobs"]["evals"]["steps"][-1]["uses"] == US
