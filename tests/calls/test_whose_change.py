"""A red run says when its history shows that it was not this change."""

import shutil

import pytest
from suites import ASK

GATE = "--potato-calls=refresh --potato-baseline=latest --potato-no-regression=correct"
NOT_THIS_CHANGE = "not this change"

# The provider is played by a file that the run can't see, as only a subprocess reads it and git ignores it.
SUITE = f"""{ASK}
import subprocess
good = min(map(int, subprocess.getoutput("cat provider.log override.txt 2>/dev/null").split()))
@pytest.mark.parametrize("n", range(20))
def test_case(potato_eval, n):
    ask("hi")
    potato_eval.log_feedback("correct", n < min(good, int(os.environ.get("GOOD", 20))))
"""
WITH_AN_AGENT = SUITE.replace("import subprocess", "import subprocess, agent").replace("(good,", "(good, agent.LIMIT,")


@pytest.fixture
def green(project, server):
    """A project whose one commit has passed."""
    project.write("provider.log", "20\n")
    project.write(".gitignore", "*.log\n")
    project.suite(SUITE).commit()
    project.pytest("--potato-calls=refresh --potato-threshold=correct=0.5").expect(0)
    return project


def commit_a_readme(project):
    project.write("README.md", "Hello")
    project.git("add README.md")
    project.commit()


def test_drift_is_not_blamed_on_the_commit_or_on_a_readme_that_follows(green):
    green.write("provider.log", "12\n")
    drifted = green.pytest(GATE).expect(1, "not this change: the same code and settings passed in ci-0001")
    commit_a_readme(green)
    followed = green.pytest(GATE).expect(1, "no-regression(correct) already failed at an earlier commit, in ci-0002")
    for done in (drifted, followed):
        summary = done.out[done.out.index("REGRESSION FAILED") :]
        assert not any(text in summary for text in ("changed since", "README", "accept"))
        assert len(summary.splitlines()) <= 25


def test_a_branch_is_not_cleared_by_its_own_earlier_commit(green):
    green.write("agent.py", "LIMIT = 12")
    green.suite(WITH_AN_AGENT)
    green.commit()
    green.pytest(GATE).expect(1)
    commit_a_readme(green)
    done = green.pytest(GATE).expect(1, "already failed at an earlier commit", "agent.py", "If the drop is intended")
    assert NOT_THIS_CHANGE not in done.out


def test_a_red_ancestor_does_not_clear_an_edit_to_a_module_that_the_run_imports(project, server):
    project.write("provider.log", "20\n")
    project.write(".gitignore", "*.log\n")
    project.write("agent.py", "LIMIT = 20")
    project.suite(
        SUITE.replace("import subprocess", "import subprocess, agent").replace("(good,", "(good, agent.LIMIT,")
    )
    project.commit()
    project.pytest("--potato-calls=refresh --potato-threshold=correct=0.5").expect(0)
    project.write("provider.log", "12\n")
    project.pytest(GATE).expect(1, NOT_THIS_CHANGE)
    project.write("provider.log", "20\n")
    project.write("agent.py", "LIMIT = 13")
    project.commit()
    assert NOT_THIS_CHANGE not in project.pytest(GATE).expect(1, "agent.py").out


def test_an_outage_is_a_gap_in_the_history_of_usage_and_no_saving(project, server):
    project.suite(f"""{ASK}
@pytest.mark.parametrize("n", range(8))
def test_case(potato_eval, n):
    if n and os.environ.get("DOWN"):
        raise ConnectionError
    ask("hi")
""")
    project.pytest("--potato-calls=watch").expect(0)
    project.pytest("--potato-calls=watch", DOWN=1).expect(1)
    project.command("history").expect(0, "usage.calls: 1  gap")


def test_the_run_that_made_the_baseline_vouches_for_its_code(project, server):
    project.write("provider.log", "20\n")
    project.write(".gitignore", "*.log\n")
    project.suite(SUITE).commit()
    project.pytest(f"{GATE} --potato-no-gate").expect(0)
    project.command("accept latest").expect(0)
    project.write("provider.log", "12\n")
    project.parts(2, GATE)
    project.command("merge").expect(1, "the same code and settings passed in ci-0001")


def test_code_that_passed_before_is_not_excused_if_it_undoes_a_gain(green):
    gate = "--potato-calls=refresh --potato-no-regression=correct --potato-baseline"
    green.pytest("--potato-calls=refresh --potato-threshold=correct=0.5", GOOD=12).expect(0)
    green.pytest(f"{gate}=ci-0002", GOOD=12).expect(0)
    assert NOT_THIS_CHANGE not in green.pytest(f"{gate}=ci-0001", GOOD=12).expect(1).out


@pytest.mark.parametrize("change", ["edit", "untracked file", "variable"])
def test_a_change_that_was_not_committed_is_still_a_change(green, change):
    if change == "edit":
        green.suite(SUITE.replace('"GOOD", 20', '"GOOD", 12'))
    if change == "untracked file":
        green.write("override.txt", "12\n")
    done = green.pytest(GATE, **({"GOOD": 12} if change == "variable" else {})).expect(1, "If the drop is intended")
    assert NOT_THIS_CHANGE not in done.out


def test_a_red_commit_does_not_excuse_itself_or_a_further_drop(green):
    green.suite(SUITE.replace('"GOOD", 20', '"GOOD", 12')).commit()
    runs = [green.pytest(GATE), green.pytest(GATE)]
    green.suite(SUITE.replace('"GOOD", 20', '"GOOD", 6')).commit()
    for done in (*runs, green.pytest(GATE)):
        assert NOT_THIS_CHANGE not in done.expect(1, "changed since ci-0001: test_suite.py").out


def test_a_clone_that_lacks_the_red_ancestor_claims_nothing(green):
    green.write("provider.log", "12\n")
    green.pytest(GATE).expect(1, NOT_THIS_CHANGE)
    commit_a_readme(green)
    green.git(f"clone -q --bare --depth=1 {green.path.as_uri()} shallow")
    shutil.rmtree(green.path / ".git")
    (green.path / "shallow").rename(green.path / ".git")
    green.git("config core.bare false")
    green.git("reset -q")
    assert NOT_THIS_CHANGE not in green.pytest(GATE).expect(1).out


def test_a_pass_on_replays_does_not_vouch_for_the_code(green):
    commit_a_readme(green)
    green.pytest(GATE.replace("refresh", "reuse")).expect(0, "20 reused")
    green.write("provider.log", "12\n")
    assert NOT_THIS_CHANGE not in green.pytest(GATE).expect(1).out


def test_a_replay_is_no_new_run_unless_it_scores_otherwise(green):
    green.pytest(GATE.replace("refresh", "reuse")).expect(0, "20 reused")
    green.command("history").expect(0, "1 comparable run,")
    green.pytest(GATE.replace("refresh", "reuse"), GOOD=12).expect(1, "20 reused")
    green.command("history").expect(0, "2 comparable runs", "newly fail: 8 cases")
