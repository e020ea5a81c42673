import shutil

import pytest
from harness import REPOSITORY, Project

EXAMPLE = "examples/support_agent"


@pytest.fixture
def examples(tmp_path):
    project = Project(tmp_path / "project")
    shutil.copytree(REPOSITORY / "examples", project.path / "examples")
    return project


def test_the_example_passes_until_its_agent_regresses(examples):
    examples.pytest(f"{EXAMPLE} -n 2").expect(0, "recorded experiment: ci-0001")
    guard = "--potato-baseline=latest --potato-no-regression=correct"
    worse = examples.pytest(f"{EXAMPLE} {guard}", AGENT_VERSION=2)
    worse.expect(1, "THRESHOLD FAILED: correct = 0.533 < 0.9", "6 regressed, 0 improved")
    examples.pytest(worse.out.split("rerun: pytest ")[1].splitlines()[0]).expect(0, "passed")
