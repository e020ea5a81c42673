"""With a baseline file, the earlier outputs come from its own record, or else from that of a green ancestor."""

import shutil

import pytest

SUITE = """
@pytest.mark.parametrize("n", range(10))
def test_case(potato_eval, n):
    potato_eval.log_inputs(os.getenv("QUESTION", "question") + str(n))
    potato_eval.log_outputs(os.environ["SAYS"])
    potato_eval.log_feedback("correct", os.environ["SAYS"] != "wrong")
"""
GATE = "--potato-experiment=e --potato-baseline=base.json --potato-no-regression=correct"
NAMED = "the earlier outputs are from the green run of commit"


@pytest.fixture
def accepted(project):
    """A project with a committed baseline, which was made from a run that the store no longer has."""
    project.suite(SUITE).commit()
    project.pytest(f"{GATE} --potato-accept --potato-repeat=1", SAYS="accepted").expect(0)
    shutil.rmtree(project.store)
    return project


def red_run(project):
    return project.pytest(GATE, SAYS="wrong").expect(1, "REGRESSION FAILED").out


@pytest.mark.parametrize("by_pytest", [True, False])
def test_the_baselines_own_record_comes_before_a_newer_one(project, by_pytest):
    project.suite(SUITE).commit()
    if by_pytest:
        project.pytest(f"{GATE} --potato-accept --potato-repeat=1", SAYS="accepted").expect(0)
    else:
        project.pytest("--potato-experiment=e", SAYS="accepted").expect(0)
        project.command("accept latest --to=base.json").expect(0)
    project.pytest(GATE, SAYS="newer").expect(0)
    out = red_run(project)
    assert ("(was: accepted)" in out, NAMED in out) == (True, False)
    assert project.results()["test_case[0]"]["baseline"]["outputs"] == "accepted"


def test_another_run_with_the_baselines_id_is_not_its_record(project):
    project.suite(SUITE).pytest("--potato-experiment=e", SAYS="accepted").expect(0)
    project.command("accept latest --to=base.json").expect(0)
    shutil.rmtree(project.store)
    project.pytest(GATE, SAYS="another").expect(0, "ci-0001")
    assert "(was:" not in red_run(project)


def test_a_green_ancestor_stands_in_and_is_named(accepted):
    commit = accepted.git("rev-parse HEAD")
    accepted.pytest(GATE, SAYS="on main").expect(0)
    accepted.commit()
    red_run(accepted)
    out = red_run(accepted)
    assert ("(was: on main)" in out, f"{NAMED} {commit[:8]}" in out) == (True, True)
    accepted.command("show latest").expect(0, f"{NAMED} {commit[:8]}")


@pytest.mark.parametrize("flaw", ["another branch", "edits", "other inputs", "damage"])
def test_a_doubtful_record_is_not_quoted(accepted, flaw):
    accepted.commit()
    if flaw == "edits":
        accepted.suite(SUITE + "# edited\n")
    question = {"QUESTION": "other"} if flaw == "other inputs" else {}
    accepted.pytest(GATE, SAYS="doubtful", **question).expect(0)
    if flaw == "another branch":
        accepted.git("checkout -q HEAD~")
    if flaw == "damage":
        [path] = accepted.store.glob("experiments/*.json")
        path.write_bytes(path.read_bytes().replace(b'"outputs":"doubtful"', b'"outputs":doubtful'))
    out = red_run(accepted)
    assert ("(was:" in out, NAMED in out, "recorded experiment: ci-0002" in out) == (False, False, True)
