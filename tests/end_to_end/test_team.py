"""Runs the code and the commands of the guide for teams, as the page has them."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from harness import REPOSITORY, Project

PAGE = (REPOSITORY / "docs/guide/team.md").read_text()
BASELINE = "evals/baseline.json"
NUMBERS = range(50)
# The agent gets every tenth question wrong. Variables stand for a worse agent, an outage and other judges.
SUPPORT = """
import os

def agent(question):
    n = int(question.split()[-1])
    with open("calls.log", "a") as file:
        file.write(f"{n}\\n")
    if n < int(os.getenv("DOWN", 0)):
        raise TimeoutError("the provider is down")
    if n == 0 and os.path.exists("unlucky.log"):  # a variable would be another setting, and so not the same code
        return "Please call us."
    return "Please call us." if n % 10 == 9 or n < int(os.getenv("WRONG", 0)) else f"Policy {n}"

def judge(question, reply):
    assert question.startswith("Question ")
    kind = os.getenv("JUDGE")
    return kind == "lenient" or (reply.startswith("Policy") and not (kind == "strict" and reply.endswith(("0", "1"))))
"""


def open_project(folder):
    project = Project(folder)
    (folder / "pytest.ini").unlink()
    project.env = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTEST_ADDOPTS": "-q -p xdist -p potato_xdist",
        "POTATO_EVAL_MAY_DIFFER": "DOWN",  # an outage is no setting
    }
    return project


def write_questions(project, numbers):
    rows = (f"q{n:02},{'smoke' if n < 20 else ''},Question {n}\n" for n in numbers)
    project.write("evals/questions.csv", "id,tags,question\n" + "".join(rows))


def follow(project, heading, **env):
    """Run the commands under this heading."""
    [section] = [each for each in PAGE.split("\n## ") if each.startswith(heading)]
    [console] = re.findall(r"(?s)```console\n(.*?)```", section)
    script = "\n".join(re.findall(r"(?m)^\$ (.*)", console))
    (project.path / "calls.log").unlink(missing_ok=True)
    return project.shell(script, **env)


def gate(project, **env):
    return project.shell("pytest evals", **env)


@pytest.fixture(scope="module")
def accepted(tmp_path_factory):
    """The page's files, each under the last name given before it, and a baseline."""
    project = open_project(tmp_path_factory.mktemp("team"))
    for block in re.finditer(r"(?s)```(?:python|ini)\n(.*?)```", PAGE):
        project.write(re.findall(r"`(\w+/\w+\.\w+)`", PAGE[: block.start()])[-1], block[1])
    project.write("support.py", SUPPORT)
    write_questions(project, NUMBERS)
    follow(project, "Make a baseline").expect(0, "250 passed", "the smallest drop that it can show")
    return project


@pytest.fixture
def team(accepted, tmp_path):
    shutil.copytree(accepted.path, tmp_path / "team", ignore=shutil.ignore_patterns("__pycache__", ".pytest_cache"))
    return open_project(tmp_path / "team")


def test_a_case_that_comes_and_goes_passes_the_gate_and_is_called_flaky(team):
    gate(team).expect(0)
    bad_luck = team.write("unlucky.log", "")
    gate(team).expect(0)
    bad_luck.unlink()
    follow(team, "Choose thresholds").expect(
        0, "verdict: PASSED", "flaky: 1 case\n    test_replies.py::test_reply[q00]"
    )


def test_the_quick_run_is_gated_and_runs_only_its_tag(team):
    follow(team, "Keep pull requests quick").expect(0, "verdict: PASSED")
    assert len(team.calls()) == 20
    follow(team, "Keep pull requests quick", WRONG=6).expect(1, "REGRESSION FAILED")


def test_one_error_in_fifty_passes_and_an_outage_is_resumed(team):
    gate(team, DOWN=1).expect(0, "1 raised an error")
    gate(team, DOWN=3).expect(1, "TimeoutError in 3 cases")
    follow(team, "After an outage").expect(0, "\n50 eval cases ran; 3 retries")
    assert team.calls() == ["0", "1", "2"]


def test_editing_the_dataset_changes_only_those_lines_of_the_baseline(team):
    before = set((team.path / BASELINE).read_text().splitlines())
    write_questions(team, [*NUMBERS, 50])
    gate(team).expect(0)
    write_questions(team, [*NUMBERS[1:], 50])
    gate(team).expect(1, "q00")
    follow(team, "Edit the dataset", WRONG=3).expect(0)
    changed = before ^ set((team.path / BASELINE).read_text().splitlines())
    assert sorted(re.search(r"\[(q\d+)]", line)[1] for line in changed) == ["q00", "q50"]
    gate(team).expect(0)


def test_an_edited_row_is_compared_with_its_old_scores(team):
    questions = team.path / "evals/questions.csv"
    questions.write_text(re.sub(r"Question [0-5]\n", "Question 9\n", questions.read_text()))
    gate(team).expect(1, "6 regressed")


def test_the_new_lines_of_two_branches_combine(team):
    team.git("init -q")
    team.git(f"add {BASELINE}")
    team.git("commit -qm baseline")
    start = team.git("rev-parse HEAD")
    for branch, new in (("theirs", 50), ("ours", 51)):
        team.git(f"checkout -qb {branch} {start}")
        write_questions(team, [*NUMBERS, new])
        follow(team, "Edit the dataset").expect(0)
        team.git("commit -qam row")
    with pytest.raises(AssertionError, match="CONFLICT"):
        team.git("merge theirs")
    write_questions(team, [*NUMBERS, 50, 51])
    follow(team, "Merge two branches").expect(0)
    team.git("commit -qm merged")
    gate(team).expect(0)
    assert team.record()["details"]["summary"]["comparison"]["keys"][0]["paired"] == 52


def test_a_lenient_judge_fails_against_the_labels_though_it_mostly_agrees(team):
    rows = ["Question 1,Policy 1,good\n"] * 19 + ["Question 9,Please call us.,bad\n"]
    team.write("judging/labels.csv", "id,question,reply,label\n" + "".join(f"r{n},{row}" for n, row in enumerate(rows)))
    follow(team, "Check the judge").expect(0, "verdict: PASSED")
    follow(team, "Check the judge", JUDGE="lenient").expect(1, "recall(label:bad) = 0 < 0.9", "0.950")


@pytest.mark.slow
def test_a_new_judge_is_red_until_the_baseline_is_made_again_and_rescoring_calls_no_agent(team):
    gate(team, JUDGE="strict").expect(1, "10 regressed")
    done = follow(team, "Change the judge", JUDGE="strict").expect(0, "250 passed")
    assert re.search(r"agrees +0.800 ", done.out)
    assert not team.calls()
    assert (team.path / "judges.html").exists()
    follow(team, "Make a baseline", JUDGE="strict").expect(0)
    gate(team, JUDGE="strict").expect(0)
