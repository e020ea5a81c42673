"""Runs each recipe's own shell commands, with a fresh checkout for each job and a folder for the artifacts."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from harness import REPOSITORY, TEN, Done, Project, slow_after
from model_server import KEY, ModelServer

CI = REPOSITORY / "ci"
SCHEMAS = {
    "github-single": "github-workflows",
    "github-matrix": "github-workflows",
    "gitlab": "gitlab-ci",
    "circleci": "circle-ci",
    "buildkite": "buildkite",
}
BASELINE = "evals/baseline.json"
NEEDS_THE_KEY = """\
    assert os.environ["OPENAI_API_KEY"]
    assert n != int(os.getenv("BREAKS", -1))
"""
BUILDKITE_AGENT = """#!/bin/sh
case "$1" in
  artifact) cp -r "$ARTIFACTS"/. . ;;
  annotate) cat > "$ARTIFACTS/../summary.md" ;;
esac
"""
# Keeps a pull request's comments in a file. On a fork's, it may read but not write.
GH = """#!/usr/bin/env python
import json, os, subprocess, sys
path, arguments = os.environ["COMMENTS"], sys.argv
comments = json.load(open(path))
if "--jq" in arguments:
    assert arguments[3] == "repos/o/r/issues/7/comments"
    sys.exit(subprocess.run(["jq", arguments[-1], path]).returncode)
if os.path.exists(path + ".fork"):
    sys.exit("gh: Resource not accessible by integration (HTTP 403)")
method, address, _, body = arguments[-4:]
if method == "POST":
    assert address == "repos/o/r/issues/7/comments"
    comments.append({"id": len(comments), "user": {"login": "github-actions[bot]"}})
comment = comments[-1 if method == "POST" else int(address.removeprefix("repos/o/r/issues/comments/"))]
comment["body"] = body.removeprefix("body=")
json.dump(comments, open(path, "w"))
"""


def load(recipe):
    return yaml.safe_load((CI / f"{recipe}.yml").read_text())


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


@pytest.mark.parametrize("recipe", SCHEMAS)
def test_each_recipe_overlaps_its_cases_and_installs_what_watching_needs(recipe):
    text = (CI / f"{recipe}.yml").read_text()
    for needed in ("pytest evals --potato-concurrency=16", "POTATO_EVAL_CALLS:", "./vendor/potato-xdist[calls]"):
        assert needed in text


def uploads(node):
    """The paths of every artifact in a recipe."""
    if isinstance(node, list):
        return [path for each in node for path in uploads(each)]
    if not isinstance(node, dict) or "actions/cache" in node.get("uses", ""):
        return []
    found = [node[key] for key in ("path", "paths", "artifact_paths") if key in node]
    paths = [path for each in found for path in (each.split() if isinstance(each, str) else each)]
    return paths + uploads(list(node.values()))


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
    for recipe in SCHEMAS:
        uploaded = [path for pattern in uploads(load(recipe)) for path in project.path.glob(pattern)]
        assert uploaded or recipe == "github-single"
        assert not [holder for holder in holders for path in uploaded if holder.is_relative_to(path)]


def checkout(folder):
    project = Project(folder).suite(TEN + NEEDS_THE_KEY, "evals/test_suite.py")
    project.write("pytest.ini", "[pytest]\npotato_threshold = correct=0.3\n")
    project.write("bin/buildkite-agent", BUILDKITE_AGENT).chmod(0o755)
    project.write("bin/gh", GH).chmod(0o755)
    return project


def shell(project, script, **env):
    script = re.sub(r"(?m)^(pip install|python3 -m venv) .*", "", script)
    path = os.pathsep.join([str(project.path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    script = script.replace("--potato-concurrency=16", "")  # workers only cost time here
    return project.shell(script, PATH=path, PYTEST_ADDOPTS="-p xdist -p potato_xdist", **env)


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    """Made with the commands that every recipe starts with."""
    [commands] = {"".join(re.findall(r"(?m)^#   (.*\n)", path.read_text())) for path in CI.glob("*.yml")}
    project = checkout(tmp_path_factory.mktemp("laptop"))
    project.new_interpreter = True  # so the installed commands are tried too
    shell(project, commands, GOOD=10, OPENAI_API_KEY=KEY).expect(0)
    return (project.path / BASELINE).read_bytes()


class Pipeline:
    """One run on a CI system. A subclass says what that system does with its recipe."""

    def __init__(self, folder, recipe, baseline, good=10):
        self.folder, self.recipe, self.baseline, self.good = folder, load(recipe), baseline, good
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir(parents=True)
        self.summary = folder / "summary.md"
        self.comments = folder / "comments.json"
        self.comments.write_text("[]")
        self.key = KEY  # the secret
        self.attempt = 0
        self.parts = {}  # each part's latest attempt
        self.verdict = None

    def run(self, parts=(1, 2), **env):
        """Run these of two parts, and whatever the system then starts by itself."""
        self.attempt += 1
        for part in parts:
            self.parts[part] = self.run_part(part, GOOD=self.good, **env)
        parts_passed = all(done.code == 0 for done in self.parts.values())
        self.verdict = self.after_parts(parts_passed) or self.verdict
        jobs = [*self.parts.values(), *filter(None, [self.verdict])]
        return Done(max(min(done.code, 1) for done in jobs), "".join(done.out for done in jobs))

    def checkout(self, job):
        self.project = checkout(self.folder / f"{job}-{self.attempt}")
        if self.baseline:
            self.project.write(BASELINE, self.baseline)
        return self.project

    def upload(self, patterns):
        for path in (path for pattern in patterns for path in self.project.path.glob(pattern)):
            target = self.artifacts / path.relative_to(self.project.path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copytree(path, target, dirs_exist_ok=True) if path.is_dir() else shutil.copy(path, target)

    def download(self):
        shutil.copytree(self.artifacts, self.project.path, dirs_exist_ok=True)


class GitHubMatrix(Pipeline):
    def run_part(self, part, **env):
        return self.job("part", {"matrix.part": part, "strategy.job-total": 2}, **env)

    def after_parts(self, passed):
        return self.job("verdict", {"needs.part.result": "success" if passed else "failure"})

    def job(self, name, context, **env):
        def expand(text):
            values = context | {
                "github.run_attempt": self.attempt,
                "github.token": "t",
                "secrets.OPENAI_API_KEY": self.key,
                "github.event.pull_request.number": 7,
            }
            return re.sub(r"\$\{\{ (\S+) }}", lambda match: str(values[match[1]]), text)

        project, job = self.checkout(f"{name}-{context.get('matrix.part')}"), Done(0, "")
        self.summary.write_text("")
        # Of `push && a || b`, a pull request gets b.
        env |= {name: re.sub(r"\$\{\{ .* \|\| '(\w+)' }}", r"\1", each) for name, each in self.recipe["env"].items()}
        env |= {"GITHUB_RUN_ID": "run-7", "GITHUB_SHA": "abc"}
        env |= {"GITHUB_RUN_ATTEMPT": self.attempt, "GITHUB_STEP_SUMMARY": self.summary}
        env |= {"GITHUB_REPOSITORY": "o/r", "GITHUB_WORKFLOW": self.recipe["name"], "COMMENTS": self.comments}
        env |= {"RUNNER_TEMP": project.path / "bin"}
        for step in self.recipe["jobs"][name]["steps"]:
            uses, settings, condition = step.get("uses", ""), step.get("with", {}), step.get("if", "")
            if (job.code and not condition.startswith("always()")) or "repository.private" in condition:
                continue
            if "upload-artifact" in uses and (source := project.path / settings["path"]).exists():
                shutil.copytree(source, self.artifacts / expand(settings["name"]))  # fails if the name is taken
            elif "download-artifact" in uses:
                for artifact in self.artifacts.glob(settings["pattern"]):
                    shutil.copytree(artifact, project.path / settings["path"] / artifact.name)
            elif "run" in step and step["name"] != "Install":
                own = {name: expand(value) for name, value in step.get("env", {}).items()}
                done = shell(project, expand(step["run"]), **env, **own)
                job = Done(job.code or (0 if step.get("continue-on-error") else done.code), job.out + done.out)
        return job


class GitHubSingle(GitHubMatrix):
    def run(self):
        done = self.job("evals", {}, GOOD=self.good)
        return Done(min(done.code, 1), done.out)


class GitLab(Pipeline):
    def run_part(self, part, **env):
        self.checkout(part)
        done = self.job("part", CI_NODE_INDEX=part, CI_NODE_TOTAL=2, **env)
        for earlier in self.artifacts.rglob(f"*-{part}of2-*"):  # a retry replaces the job's artifacts
            earlier.unlink()
        self.upload(self.recipe["part"]["artifacts"]["paths"])
        return done

    def after_parts(self, passed):
        # A job that has run is not started again.
        if not self.verdict and (passed or self.recipe["verdict"].get("when") == "always"):
            self.checkout("verdict")
            self.download()
            return self.job("verdict")

    def job(self, name, **env):
        env |= self.recipe["variables"] | {
            "CI_PIPELINE_ID": "run-7",
            "CI_COMMIT_SHA": "abc",
            "OPENAI_API_KEY": self.key,
        }
        return shell(self.project, "\n".join(self.recipe[name]["script"]), **env)


class CircleCI(Pipeline):
    def run_part(self, part, **env):
        return self.job("part", part, CIRCLE_NODE_INDEX=part - 1, CIRCLE_NODE_TOTAL=2, **env)

    def after_parts(self, passed):
        return self.job("verdict", "verdict") if passed else None

    def job(self, name, folder, **env):
        self.checkout(folder)
        env |= self.recipe["executors"]["python"]["environment"]
        env |= {"CIRCLE_WORKFLOW_WORKSPACE_ID": "run-7", "CIRCLE_SHA1": "abc", "OPENAI_API_KEY": self.key}
        for step in self.recipe["jobs"][name]["steps"]:
            if "run" in step and (done := shell(self.project, step["run"], **env)).code:
                break
            if "persist_to_workspace" in step:
                self.upload(step["persist_to_workspace"]["paths"])
            if "attach_workspace" in step:
                self.download()
        return done


class Buildkite(Pipeline):
    def run_part(self, part, **env):
        step = self.recipe["steps"][0]
        done = self.job(step, part, BUILDKITE_PARALLEL_JOB=part - 1, BUILDKITE_PARALLEL_JOB_COUNT=2, **env)
        self.upload([step["artifact_paths"]])
        return done

    def after_parts(self, passed):
        return self.job(self.recipe["steps"][1], "verdict", ARTIFACTS=self.artifacts)

    def job(self, step, folder, **env):
        env |= self.recipe["env"] | {"BUILDKITE_BUILD_ID": "run-7", "BUILDKITE_COMMIT": "abc"}
        env |= dict.fromkeys(step.get("secrets", []), self.key)
        return shell(self.checkout(folder), step["command"].replace("$$", "$"), **env)


SYSTEMS = dict(zip(SCHEMAS, [GitHubSingle, GitHubMatrix, GitLab, CircleCI, Buildkite], strict=True))


@pytest.mark.parametrize("recipe", slow_after(2, SYSTEMS))
def test_each_recipe_passes_a_run_as_good_as_the_baseline(tmp_path, recipe, baseline):
    pipeline = SYSTEMS[recipe](tmp_path, recipe, baseline)
    pipeline.run().expect(0, "10 of 10")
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
    SYSTEMS[recipe](tmp_path, recipe, None).run().expect(1, f"potato-xdist accept latest --to={BASELINE}")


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
    # BREAKS stands for bad luck, which is no setting.
    pipeline.run(BREAKS=1, POTATO_EVAL_MAY_DIFFER="BREAKS").expect(1, "test_case[1]")
    [failed] = [part for part, done in pipeline.parts.items() if done.code]
    pipeline.run([failed]).expect(0)
    pipeline.verdict.expect(0, "10 of 10")


def test_a_failed_case_that_the_pass_rate_allows_does_not_block_the_verdict(tmp_path, baseline):
    pipeline = GitLab(tmp_path, "gitlab", baseline)
    pipeline.run(BREAKS=1, POTATO_EVAL_MIN_PASS_RATE=0.9).expect(0)
    pipeline.verdict.expect(0, "1 failed")


@pytest.mark.skipif(not shutil.which("jq"), reason="needs jq")
@pytest.mark.parametrize("recipe", slow_after(1, ["github-single", "github-matrix"]))
def test_one_comment_is_kept_up_to_date_and_a_job_that_may_not_comment_keeps_its_verdict(tmp_path, recipe, baseline):
    pipeline = SYSTEMS[recipe](tmp_path, recipe, baseline, good=4)
    quote = {"id": 0, "user": {"login": "someone"}, "body": f"<!-- potato-xdist: {pipeline.recipe['name']} -->"}
    pipeline.comments.write_text(json.dumps([quote]))
    pipeline.run().expect(1)
    _, red = json.loads(pipeline.comments.read_text())
    assert "6 regressed" in red["body"]
    assert "answer " not in red["body"]

    again = SYSTEMS[recipe](tmp_path / "again", recipe, baseline)
    again.comments = pipeline.comments
    again.run().expect(0)
    untouched, green = json.loads(pipeline.comments.read_text())
    assert (untouched, "PASSED" in green["body"]) == (quote, True)

    fork = SYSTEMS[recipe](tmp_path / "fork", recipe, baseline)
    Path(f"{fork.comments}.fork").touch()
    fork.run().expect(0, "HTTP 403")


def test_gitlab_reports_on_a_run_with_a_failed_part(tmp_path, baseline):
    pipeline = GitLab(tmp_path, "gitlab", baseline)
    pipeline.run(BREAKS=1).expect(1)
    project = pipeline.checkout("report")
    pipeline.download()
    pipeline.job("report").expect(1, "test_case[1]")
    assert (project.path / "report.html").exists()
