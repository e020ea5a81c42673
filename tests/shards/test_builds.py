"""Which run `merge` takes from a workspace that outlives its builds."""

import shutil

import pytest
from harness import TEN, Project

PART = "--potato-threshold=correct=0.5 --potato-shard=1/1"
NO_SHARDS = "no shard of the current run"


@pytest.mark.parametrize(
    ("variable", "arguments"), [("BUILD_TAG", ""), ("BUILD_TAG", "--potato-run-id=$"), ("POTATO_EVAL_RUN_ID", "")]
)
def test_merge_takes_the_run_that_its_environment_names(project, variable, arguments):
    first, second, third = ({variable: f"jenkins-evals-{number}"} for number in (1, 2, 3))
    project.suite(TEN).pytest(f"{PART} {arguments.replace('$', 'one')}", **first).expect(0)
    project.command("merge", **first).expect(0)
    project.command("merge", **second).expect(3, NO_SHARDS, "jenkins-evals-2", "--run-id")
    project.pytest(f"{PART} {arguments.replace('$', 'two')}", GOOD=0, **second).expect(0)
    project.command("merge", **second).expect(1, "THRESHOLD FAILED")
    project.command(f"merge --run-id={'one' if arguments else first[variable]}", **third).expect(0)


@pytest.fixture(scope="module")
def first_github_build(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("build") / "project")
    project.suite(TEN).pytest(PART, GITHUB_RUN_ID=1, GITHUB_WORKFLOW="evals").expect(0)
    return project


@pytest.fixture
def workspace(project, first_github_build):
    """What run 1 of the workflow `evals` left behind."""
    shutil.copytree(first_github_build.path, project.path, dirs_exist_ok=True)
    return project


def test_another_pipeline_may_merge_a_given_folder(workspace):
    workspace.command("merge eval_store", GITHUB_RUN_ID=2, GITHUB_WORKFLOW="verdict").expect(0)


def test_a_later_build_may_not_merge_a_given_folder(workspace):
    workspace.command("merge eval_store", GITHUB_RUN_ID=2, GITHUB_WORKFLOW="evals").expect(3, NO_SHARDS)


def test_a_fixed_run_id_does_not_let_a_later_build_merge(workspace):
    workspace.command("merge", GITHUB_RUN_ID=2, GITHUB_WORKFLOW="evals", POTATO_EVAL_RUN_ID=1).expect(3, NO_SHARDS)


def test_outside_ci_merge_takes_the_current_commit(project):
    first = project.suite(TEN).commit()
    project.pytest(PART).expect(0)
    (old,) = project.shards("*-main")
    project.command("merge").expect(0)
    second = project.commit()
    project.command("merge").expect(3, NO_SHARDS, second, first)
    project.pytest(PART, GOOD=10).expect(0)
    old.write_bytes(b"")  # an older run's damage is not this run's
    project.command("merge").expect(0, "correct  1 ")
