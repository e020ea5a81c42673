"""Parts from separate clones, with the variables that each CI system gives to two jobs of one run."""

import pytest
from harness import Project


def github(part, path, commit):
    files = {f"GITHUB_{name}": f"{path}/../_temp/{name}_{part}" for name in ("ENV", "OUTPUT", "STEP_SUMMARY")}
    run = {"GITHUB_RUN_ID": 7, "GITHUB_RUN_ATTEMPT": 1, "GITHUB_SHA": commit, "GITHUB_JOB": "evals"}
    return {**run, **files, "GITHUB_WORKSPACE": path, "RUNNER_NAME": f"runner {part}", "RUNNER_TEMP": path.parent}


def gitlab(part, path, commit):
    job = {"CI_JOB_ID": part, "CI_JOB_NAME": f"evals {part}/2", "CI_JOB_URL": f"jobs/{part}", "CI_JOB_TOKEN": part}
    node = {"CI_NODE_INDEX": part, "CI_NODE_TOTAL": 2, "CI_RUNNER_ID": part, "CI_PROJECT_DIR": path}
    return {"CI_PIPELINE_ID": 7, "CI_COMMIT_SHA": commit, **job, **node}


def circleci(part, path, commit):
    node = {"CIRCLE_NODE_INDEX": part - 1, "CIRCLE_NODE_TOTAL": 2, "CIRCLE_WORKING_DIRECTORY": path}
    job = {"CIRCLE_BUILD_NUM": part, "CIRCLE_BUILD_URL": f"jobs/{part}", "CIRCLE_WORKFLOW_JOB_ID": part}
    return {"CIRCLE_WORKFLOW_WORKSPACE_ID": 7, "CIRCLE_SHA1": commit, **job, **node}


def buildkite(part, path, commit):
    job = {"BUILDKITE_JOB_ID": part, "BUILDKITE_PARALLEL_JOB": part - 1, "BUILDKITE_RETRY_COUNT": 0}
    agent = {"BUILDKITE_AGENT_NAME": part, "BUILDKITE_AGENT_ID": part, "BUILDKITE_BUILD_CHECKOUT_PATH": path}
    return {"BUILDKITE_BUILD_ID": 7, "BUILDKITE_COMMIT": commit, **job, **agent}


SUITE = """
import app
for name in {names}:
    os.getenv(name)

@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, n):
    potato_eval.log_inputs([os.getenv(name) for name in ("MODEL_RUN_ID", "BUILD_VARIANT", "GIT_REF", "AGENT_URL")])
    potato_eval.log_feedback("correct", (HERE / "outputs/predictions.jsonl").read_text() == "good")
"""


@pytest.fixture
def merge_of(project, tmp_path):
    def merge_of(system, differ=lambda part, runner: {}):
        """`differ` may change a runner's files, and gives its further variables. The tests read all of the system's."""
        project.suite(SUITE.format(names=[*system(1, tmp_path, "")])).write(".gitignore", "outputs\ndist\n_build.py")
        project.write("compose.yaml", "image: agent:${IMAGE_TAG}")
        project.write("app/__init__.py", "")
        project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--rules')")
        for command in ("init -q", "add -A", "commit -q -m first"):
            project.git(command)
        commit = project.git("rev-parse HEAD")
        for part, path in enumerate([tmp_path / "one/checkout", tmp_path / "another/runner/work"], 1):
            project.git(f"clone -q . {path}")
            runner = Project(path)
            runner.write("outputs/predictions.jsonl", "good")
            variables = system(part, path, commit) | differ(part, runner)
            options = f"--potato-shard={part}/2 --potato-store={project.store} --rules={path}/compose.yaml"
            runner.pytest(options, **variables).expect(0)
        return project.command("merge", **system(3, project.path, commit) | {"GITHUB_STEP_SUMMARY": ""})

    return merge_of


@pytest.mark.parametrize("system", [github, gitlab, circleci, buildkite])
def test_honest_parts_merge(merge_of, system):
    def differ(part, runner):
        for name in ("web/dist/main.js", "app/_build.py", f"get-pip{part}.py"):
            runner.write(name, f"# {part}")
        ports = {"AGENT_URL": f"http://127.0.0.1:500{part}/v1", "OPENAI_BASE_URL": f"http://localhost:600{part}"}
        return {"IMAGE_TAG": part, "PROMPT_DIR": runner.path / "prompts", **ports}

    assert "differ" not in merge_of(system, differ).expect(0, "4 of 4").out


def test_parts_that_read_different_variables_are_refused(merge_of):
    names = ("MODEL_RUN_ID", "BUILD_VARIANT", "GIT_REF", "AGENT_URL")
    done = merge_of(github, lambda part, runner: dict.fromkeys(names, f"http://host:{part}"))
    done.expect(3, *(f"variable {name}" for name in names))


def test_parts_that_scored_different_files_are_refused(merge_of):
    def differ(part, runner):
        runner.write("outputs/predictions.jsonl", f"good{part}")
        return {}

    merge_of(gitlab, differ).expect(3, "the file outputs/predictions.jsonl")


def test_an_edit_on_one_runner_is_refused_unless_a_part_allows_it(merge_of, project):
    def differ(part, runner):
        runner.write("compose.yaml" if part == 1 else "unread.txt", "edited")
        return {"MODEL": part, "POTATO_EVAL_MAY_DIFFER": "MODEL" * (part == 1)}

    assert "MODEL" not in merge_of(circleci, differ).expect(3, "the file compose.yaml").out
    project.command("merge --may-differ=compose.yaml", CIRCLE_WORKFLOW_WORKSPACE_ID=7).expect(0, "variable MODEL")
