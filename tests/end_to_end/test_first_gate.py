"""Follows the first guide and the one on scores, with the files and the commands that the pages show."""

import re

import pytest
from github_runner import GitHubSingle
from harness import REPOSITORY
from optional import Library
from platforms import BASELINE, load, shell

yaml = Library("yaml")
PLAIN = """
import pytest
@pytest.mark.parametrize("n", range(6))
def test_answer(n):
    assert n < {good}
"""
SCORED = """
import pytest
@pytest.mark.parametrize("n", range(6))
def test_answer(potato_eval, n):
    potato_eval.log_feedback("correct", n < {good})
"""


def blocks(language, page="first-gate"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (REPOSITORY / f"docs/guide/{page}.md").read_text())


def test_the_guides_workflow_is_the_recipe():
    [workflow] = blocks("yaml")
    assert yaml.safe_load(workflow) == load("github-single")
    assert len(workflow.splitlines()) <= 25


@pytest.mark.parametrize(
    ("suite", "block", "lines", "key"), [(PLAIN, 0, 3, "passed"), (SCORED, 1, 2, "correct")], ids=["plain", "scored"]
)
def test_the_ini_file_the_command_and_the_workflow_make_a_gate(project, tmp_path, suite, block, lines, key):
    ini, [accepting, failing] = blocks("ini")[block], blocks("console")
    [command] = re.findall(r"(?m)^\$ (.*\n)", accepting)
    [failure] = re.findall(r"REGRESSION FAILED.*", failing)
    assert (ini.count("potato_"), command.count("\n")) == (lines, 1)
    project.write("evals/pytest.ini", ini)
    project.write("evals/test_suite.py", suite.format(good=6))
    shell(project, command).expect(0)

    for good, expected in [(6, (0, "verdict: PASSED")), (3, (1, failure.strip().replace("passed", key)))]:
        pipeline = GitHubSingle(tmp_path / f"ci-{good}", "github-single", (project.path / BASELINE).read_bytes())
        pipeline.files = {"evals/pytest.ini": ini, "evals/test_suite.py": suite.format(good=good)}
        pipeline.run().expect(*expected)


@pytest.mark.parametrize(("answer", "code"), [("Lima", 0), ("Cusco", 1)])
def test_the_guide_on_scores_holds_them_to_its_threshold(project, answer, code):
    project.write("agent.py", f"agent = lambda question: 'Paris' if 'France' in question else {answer!r}")
    project.write("evals/test_answers.py", *blocks("python", "scores"))
    project.write("evals/pytest.ini", *blocks("ini", "scores"))
    project.pytest("evals").expect(code, "recorded experiment")
