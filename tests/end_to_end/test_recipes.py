"""Runs each recipe's own shell commands, with a fresh checkout for each job and a folder for the artifacts."""

import json
import re
import shutil
import subprocess

import pytest
from github_runner import ACTION, GitHubMatrix, GitHubSingle
from harness import slow_after
from model_server import KEY, ModelServer
from platforms import BASELINE, CI, Buildkite, CircleCI, GitLab, checkout, load, shell

SCHEMAS = {
    "github-single": "github-workflows",
    "github-matrix": "github-workflows",
    "gitlab": "gitlab-ci",
    "circleci": "circle-ci",
    "buildkite": "buildkite",
}


@pytest.mark.parametrize("recipe", SCHEMAS)
def test_each_recipe_fits_its_platforms_schema(recipe):
    from check_jsonschema import main

    with pytest.raises(SystemExit) as stop:
        main(["--builtin-schema", f"vendor.{SCHEMAS[recipe]}", str(CI / f"{recipe}.yml")])
    assert stop.value.code == 0


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    assert subprocess.run(["actionlint", *CI.glob("github-*.yml")]).returncode == 0


def test_the_workflows_have_different_names():
    assert load("github-single")["name"] != load("github-matrix")["name"]


@pytest.mark.parametrize("recipe", ["github-single", "github-matrix"])
def test_the_workflows_run_in_a_merge_queue(recipe):
    assert "merge_group" in load(recipe)[True]  # as YAML reads `on`


@pytest.mark.parametrize("recipe", ["gitlab", "circleci", "buildkite"])
def test_each_recipe_overlaps_its_cases_and_installs_what_watching_needs(recipe):
    text = (CI / f"{recipe}.yml").read_text()
    for needed in ("pytest evals --potato-concurrency=16", "POTATO_EVAL_CALLS:", "potato-xdist[calls] @ git+"):
        assert needed in text


def uploads(node):
    """The paths of every artifact in a recipe."""
    if isinstance(node, list):
        return [path for each in node for path in uploads(each)]
    if not isinstance(node, dict):
        return []
    found = [node[key] for key in ("path", "paths", "artifact_paths") if key in node]
    paths = [path for each in found for path in (each.split() if isinstance(each, str) else each)]
    return paths + uploads(list(node.values()))


@pytest.mark.slow
def test_no_artifact_holds_an_answer_that_was_stored(project):
    project.libraries = ("httpx2", "httpcore2", "genai_prices.data")
    project.suite("""
        import httpx2
        @pytest.mark.parametrize("n", range(4))
        def test_case(potato_eval, n):
            request = {"model": "gpt-4o-mini", "messages": [{"content": "hello"}]}
            httpx2.post(os.environ["URL"] + "/v1/chat/completions", json=request, verify=False)
    """)
    with ModelServer() as server:  # the budget stops the part, which then keeps its answers for a resume
        options = "--potato-experiment=evals --potato-shard=1/1 --potato-budget=1tokens"
        for mode in ("reuse", "watch"):
            project.pytest(f"{options} --potato-calls={mode}", **server.env)
    holders = [next(project.store.rglob(name)) for name in ("cache", "answers-*")]
    action = json.dumps([step for step in ACTION["runs"]["steps"] if "upload-artifact" in step.get("uses", "")])
    action = json.loads(action.replace("${{ steps.plan.outputs.store }}", "eval_store"))
    for recipe in (action, load("gitlab"), load("circleci"), load("buildkite")):
        uploaded = [path for pattern in uploads(recipe) for path in project.path.glob(pattern)]
        assert uploaded
        assert not [holder for holder in holders for path in uploaded if holder.is_relative_to(path)]


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """Made with the command that the recipes' comments give."""
    [commands] = {"".join(re.findall(r"(?m)^#   (.*\n)", path.read_text())) for path in CI.glob("*.yml")} - {""}
    project = checkout(tmp_path_factory.mktemp("laptop"))
    project.new_interpreter = True  # so the installed commands are tried too
    shell(project, commands, GOOD=10, OPENAI_API_KEY=KEY).expect(0)
    return (project.path / BASELINE).read_bytes()


SYSTEMS = dict(zip(SCHEMAS, [GitHubSingle, GitHubMatrix, GitLab, CircleCI, Buildkite], strict=True))


@pytest.mark.parametrize("recipe", slow_after(2, SYSTEMS))
def test_each_recipe_passes_a_run_as_good_as_the_baseline(tmp_path, recipe, baseline):
    pipeline = SYSTEMS[recipe](tmp_path, recipe, baseline)
    assert "FAILED" not in pipeline.run().expect(0, "10 of 10").out
    metadata = pipeline.project.record()["metadata"]
    assert (metadata["run_id"], metadata["git_sha"]) == ("run-7", "abc")


@pytest.mark.parametrize("recipe", slow_after(2, SYSTEMS))
def test_each_recipe_fails_a_regression_and_quotes_no_output_in_its_summary(tmp_path, recipe, baseline):
    pipeline = SYSTEMS[recipe](tmp_path, recipe, baseline, good=4)
    pipeline.run().expect(1, "6 regressed")
    if recipe.startswith(("github", "buildkite")):
        summary = pipeline.summary.read_text()
        assert ("6 regressed" in summary, "answer " in summary) == (True, False)


@pytest.mark.parametrize("recipe", ["github-single", "gitlab"])  # in one job, and split
def test_a_recipe_fails_without_its_baseline_and_says_how_to_make_one(tmp_path, recipe):
    SYSTEMS[recipe](tmp_path, recipe, None).run().expect(1, f"{BASELINE} does not exist", "--potato-accept")


@pytest.mark.parametrize("recipe", slow_after(2, SYSTEMS))
def test_each_recipe_fails_without_its_key_as_on_a_fork_and_says_why(tmp_path, recipe, baseline):
    pipeline = SYSTEMS[recipe](tmp_path, recipe, baseline)
    pipeline.key = ""
    pipeline.run().expect(1, "No evals ran", "OPENAI_API_KEY is not set")
    assert not [*tmp_path.rglob("calls.log")]
    assert not pipeline.verdict or pipeline.verdict.code


@pytest.mark.parametrize("recipe", slow_after(1, ["github-matrix", "gitlab", "circleci"]))
def test_rerunning_the_failed_part_turns_the_run_green(tmp_path, recipe, baseline):
    pipeline = SYSTEMS[recipe](tmp_path, recipe, baseline)
    # OUTAGE stands for bad luck, which is no setting.
    pipeline.run(OUTAGE=1, POTATO_EVAL_MAY_DIFFER="OUTAGE").expect(1, "test_case[1]")
    [failed] = [part for part, done in pipeline.parts.items() if done.code]
    pipeline.run([failed], POTATO_EVAL_MAY_DIFFER="OUTAGE").expect(0)
    pipeline.verdict.expect(0, "10 of 10")


def test_a_failed_case_that_the_pass_rate_allows_does_not_block_the_verdict(tmp_path, baseline):
    pipeline = GitLab(tmp_path, "gitlab", baseline)
    pipeline.run(BREAKS=1, POTATO_EVAL_MIN_PASS_RATE=0.9).expect(0)
    pipeline.verdict.expect(0, "1 failed")


def test_gitlab_gates_merge_requests():
    recipe = load("gitlab")
    for job in ("part", "verdict", "report"):
        assert "rules" not in recipe[job]
        assert {"if": '$CI_PIPELINE_SOURCE == "merge_request_event"'} in recipe[recipe[job]["extends"]]["rules"]
    assert recipe["workflow"]["rules"][-1] == {"when": "always"}  # so the user's jobs are in that pipeline too


@pytest.mark.parametrize("recipe", SCHEMAS)
def test_a_recipe_sets_nothing_for_the_users_other_jobs(recipe):
    assert not load(recipe).keys() & {"variables", "env", "default", "image"}


def test_gitlab_reports_on_a_run_with_a_failed_part(tmp_path, baseline):
    pipeline = GitLab(tmp_path, "gitlab", baseline)
    pipeline.run(BREAKS=1).expect(1)
    project = pipeline.checkout("report")
    pipeline.download()
    pipeline.job("report").expect(1, "test_case[1]")
    assert (project.path / "report.html").exists()


def history(pipeline):
    """The means of the runs that its last job knows of."""
    [series] = json.loads(pipeline.project.command("history --json").expect(0).out)
    return series["keys"][0]["means"]


@pytest.mark.parametrize("recipe", slow_after(1, SYSTEMS))
def test_a_branch_starts_from_mains_history_and_keeps_its_own(tmp_path, recipe, baseline):
    runs = [
        ("main", 4, [0.4]),  # a red run is kept too
        ("main-fix", 9, [0.4, 0.9]),
        ("main-fix", 10, [0.4, 0.9, 1.0]),
        ("main", 10, [0.4, 1.0]),
    ]
    for build, (branch, good, means) in enumerate(runs):
        pipeline = SYSTEMS[recipe](tmp_path / str(build), recipe, baseline, good)
        pipeline.cache, pipeline.branch, pipeline.build = tmp_path / "cache", branch, build
        pipeline.run().expect(1 if good == 4 else 0)
        assert history(pipeline) == means


@pytest.mark.parametrize(("recipe", "good"), slow_after(1, [(recipe, good) for recipe in SYSTEMS for good in (10, 4)]))
def test_a_cache_that_is_out_of_order_changes_only_the_history(tmp_path, recipe, good, baseline):
    pipeline = SYSTEMS[recipe](tmp_path, recipe, baseline, good)
    pipeline.cache = None
    pipeline.run().expect(*((0, "verdict: PASSED") if good == 10 else (1, "6 regressed")))
    assert history(pipeline) == [good / 10]


@pytest.mark.parametrize("recipe", slow_after(1, SYSTEMS))
def test_a_red_run_names_the_files_changed_since_the_baseline(tmp_path, recipe, baseline):
    origin = checkout(tmp_path / "origin")
    accepted = json.loads(baseline)
    accepted["metadata"]["git_sha"] = origin.commit()
    origin.write("prompt.py", "")
    pipeline = SYSTEMS[recipe](tmp_path, recipe, json.dumps(accepted), good=4)
    pipeline.origin, pipeline.commit = origin, origin.commit()
    origin.git("config uploadpack.allowFilter true")
    pipeline.run().expect(1, f"changed since {BASELINE}: prompt.py\n")
