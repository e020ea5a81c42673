"""Which run `merge` takes from a workspace that outlives its builds."""

import pytest
from harness import TEN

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


def test_another_pipeline_may_merge_a_given_folder_and_a_later_build_may_not(project):
    project.suite(TEN).pytest(PART, GITHUB_RUN_ID=1, GITHUB_WORKFLOW="evals").expect(0)
    project.command("merge eval_store", GITHUB_RUN_ID=2, GITHUB_WORKFLOW="verdict").expect(0)
    project.command("merge eval_store", GITHUB_RUN_ID=2, GITHUB_WORKFLOW="evals").expect(3, NO_SHARDS)
    fixed = {"POTATO_EVAL_RUN_ID": 1, "GITHUB_WORKFLOW": "evals"}
    project.command("merge", GITHUB_RUN_ID=2, **fixed).expect(3, NO_SHARDS)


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
