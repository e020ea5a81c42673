import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from harness import REPOSITORY, TEN, Project, finish

CI = REPOSITORY / "ci"
# Stands in for GitHub's command: the last green run of main is whatever is in $MAIN.
GH = """#!/bin/sh
[ -d "$MAIN" ] || exit 0
case "$1 $2" in
  "run list") echo 1 ;;
  "run download") mkdir -p "$7" && cp "$MAIN/$5"/* "$7" ;;
  *) ls "$MAIN" | grep record- ;;
esac
"""


@pytest.mark.parametrize(
    ("recipe", "schema"),
    [
        ("github-single", "github-workflows"),
        ("github-matrix", "github-workflows"),
        ("gitlab", "gitlab-ci"),
        ("circleci", "circle-ci"),
        ("buildkite", "buildkite"),
    ],
)
def test_each_recipe_fits_its_platforms_schema(recipe, schema):
    command = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", f"vendor.{schema}", CI / f"{recipe}.yml"]
    assert subprocess.run(command).returncode == 0


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint():
    assert subprocess.run(["actionlint", *CI.glob("github-*.yml")]).returncode == 0


def checkout(folder):
    project = Project(folder).suite(TEN + "    assert n != int(os.environ.get('BREAKS', -1))", "evals/test_suite.py")
    project.write("pytest.ini", "[pytest]\npotato_threshold = correct=0.3\n")
    project.write("bin/gh", GH).chmod(0o755)
    return project


def shell(project, script, **env):
    path = os.pathsep.join([str(project.path / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    plugins = {"PYTEST_ADDOPTS": "-p xdist -p potato_xdist", "PYTEST_XDIST_AUTO_NUM_WORKERS": 0}
    return finish(project.spawn(["bash", "-e", "-c", script], PATH=path, **plugins, **env))


class WorkflowRun:
    """Runs the matrix recipe's own steps, with a folder for each job and each artifact."""

    def __init__(self, folder, main=None):
        self.folder = folder
        self.artifacts = folder / "artifacts"
        self.artifacts.mkdir(parents=True)
        self.workflow = yaml.safe_load((CI / "github-matrix.yml").read_text())
        self.env = {**self.workflow["env"], "GITHUB_RUN_ID": folder.name, "MAIN": main.artifacts if main else ""}
        self.parts = dict.fromkeys(self.workflow["jobs"]["part"]["strategy"]["matrix"]["part"], False)

    def attempt(self, number, parts, **env):
        context = {"github.run_attempt": number, "strategy.job-total": len(self.parts), "github.token": "none"}
        for part in parts:
            self.parts[part] = self.job("part", context | {"matrix.part": part}, env)[0]
        return self.job(
            "verdict", context | {"needs.part.result": "success" if all(self.parts.values()) else "failure"}, {}
        )

    def job(self, name, context, env):
        def expand(text):
            return re.sub(r"\$\{\{ (\S+) }}", lambda match: str(context[match[1]]), text)

        project = checkout(self.folder / f"{name}-{context.get('matrix.part')}-{context['github.run_attempt']}")
        summary = project.write("summary.md", "")
        env = self.env | env | {"GITHUB_RUN_ATTEMPT": context["github.run_attempt"], "GITHUB_STEP_SUMMARY": summary}
        is_green = True
        for step in self.workflow["jobs"][name]["steps"]:
            uses, settings = step.get("uses", ""), step.get("with", {})
            if not is_green and step.get("if") != "always()":
                continue
            if "upload-artifact" in uses and (source := project.path / settings["path"]).exists():
                target = self.artifacts / expand(settings["name"])
                assert not target.exists(), "artifact names must be unique"
                (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
            elif "download-artifact" in uses:
                for artifact in self.artifacts.glob(settings["pattern"]):
                    shutil.copytree(artifact, project.path / settings["path"] / artifact.name)
            elif "run" in step and step["name"] != "Install":
                own = {name: expand(value) for name, value in step.get("env", {}).items()}
                is_green = shell(project, step["run"], **env, **own).code == 0
        return is_green, summary.read_text()


def test_the_matrix_recipe_goes_green_red_and_green_again_after_a_rerun(tmp_path):
    main = WorkflowRun(tmp_path / "main")
    is_green, summary = main.attempt(1, [1, 2, 3], GOOD=10)
    assert is_green, summary
    assert "Against" not in summary

    is_green, summary = WorkflowRun(tmp_path / "worse", main).attempt(1, [1, 2, 3], GOOD=4)
    assert (is_green, "6 regressed" in summary) == (False, True)

    flaky = WorkflowRun(tmp_path / "flaky", main)
    is_green, summary = flaky.attempt(1, [1, 3], GOOD=10)
    assert (is_green, "missing part 2/3" in summary) == (False, True)
    is_green, summary = flaky.attempt(2, [2], GOOD=10, BREAKS=1, POTATO_EVAL_MAY_DIFFER="BREAKS")
    assert (is_green, "test_case[1]" in summary) == (False, True)
    is_green, summary = flaky.attempt(3, [2], GOOD=10)
    assert (is_green, "CI attempt 3" in summary, "Against `ci-0001`" in summary) == (True, True, True)


@pytest.mark.parametrize(
    ("recipe", "first", "variables"),
    [
        ("gitlab", 1, "CI_NODE_INDEX CI_NODE_TOTAL CI_PIPELINE_ID CI_COMMIT_SHA"),
        ("circleci", 0, "CIRCLE_NODE_INDEX CIRCLE_NODE_TOTAL CIRCLE_WORKFLOW_WORKSPACE_ID CIRCLE_SHA1"),
        ("buildkite", 0, "BUILDKITE_PARALLEL_JOB BUILDKITE_PARALLEL_JOB_COUNT BUILDKITE_BUILD_ID BUILDKITE_COMMIT"),
    ],
)
def test_the_other_recipes_have_the_right_index_base_run_id_and_commit(tmp_path, recipe, first, variables):
    project, text = checkout(tmp_path), (CI / f"{recipe}.yml").read_text().replace("$$", "$")
    part, merge = (re.search(rf"{start} .*", text)[0] for start in ("pytest evals", "potato-xdist merge"))
    for index in (first, first + 1):
        env = dict(zip(variables.split(), [index, 2, "run-7", "abc"], strict=True))
        shell(project, part, POTATO_EVAL_EXPERIMENT="d", **env).expect(0)
    shell(project, merge).expect(0, "10 of 10")
    assert (project.record()["metadata"]["run_id"], project.record()["metadata"]["git_sha"]) == ("run-7", "abc")
