"""--potato-accept and --potato-accept-new, which make and keep a baseline from pytest itself."""

import json

import pytest

GATE = "--potato-baseline=base.json --potato-no-regression=correct"
ACCEPT, NEW = f"{GATE} --potato-accept", f"{GATE} --potato-accept-new"
NAMES = "b d f h j l n p"
SUITE = f"""
def named(variable, name): return name in os.environ.get(variable, "").split()

@pytest.mark.parametrize("name", os.environ.get("NAMES", "{NAMES}").split())
def test_case(potato_eval, name):
    note(name)
    if (HERE / "kill.log").exists() and name == "n": die()
    if (HERE / "down.log").exists() and name == "n": raise TimeoutError
    potato_eval.log_inputs({{"name": name}})
    potato_eval.log_feedback("correct", not named("BROKEN", name))
"""
PLAIN = """
@pytest.mark.parametrize("n", range(8))
def test_plain(n):
    assert not os.environ.get("BROKEN") and not (n == 3 and first_time())
"""
PLAIN_GATE = "--potato-evals=all --potato-baseline=base.json --potato-no-regression=passed"


def text(project):
    return (project.path / "base.json").read_text()


def scores(project, key="correct"):
    return {case["id"].partition("::")[2]: case["scores"][key] for case in json.loads(text(project))["cases"]}


def calls_of(project, arguments, **env):
    before = len(project.calls())
    return project.pytest(arguments, **env), sorted(project.calls()[before:])


@pytest.fixture
def accepted(project):
    project.suite(SUITE).pytest(f"{ACCEPT} --potato-repeat=2").expect(0)
    return project


@pytest.mark.parametrize("how", ["", "-n2", "--potato-concurrency=3"])
def test_a_first_baseline_takes_one_command_and_catches_a_drop(project, how):
    project.suite(SUITE).pytest(f"{ACCEPT} {how}").expect(0, "5 trials of each", "wrote base.json, with 8 cases")
    assert list(scores(project).values()) == [[1] * 5] * 8
    project.pytest(GATE, BROKEN=NAMES).expect(1, "8 regressed")


def test_an_intended_drop_is_accepted_with_the_trials_that_the_file_has(accepted):
    accepted.pytest(ACCEPT, BROKEN="b d f h").expect(0, "2 trials of each", "correct went from 1 to 0.500")
    assert scores(accepted)["test_case[b]"] == [0, 0]


@pytest.mark.parametrize("how", ["", "-n2", "--potato-concurrency=3"])
def test_only_new_cases_are_run_and_no_threshold_is_judged(accepted, how):
    done, calls = calls_of(accepted, f"{NEW} {how} --potato-threshold=correct=1", NAMES="a d f h j l n p", BROKEN="a d")
    done.expect(0, "added 1 case: correct 0", "removed 1 case: correct 1")
    assert calls == ["a", "a"]
    assert scores(accepted)["test_case[d]"] == [1, 1]


@pytest.mark.parametrize("how", ["", "-n2", "--potato-concurrency=3"])
def test_with_nothing_new_nothing_runs_and_the_file_stays(accepted, how):
    before = text(accepted)
    done, calls = calls_of(accepted, f"{NEW} {how}")
    done.expect(0, "0 new cases")
    assert (calls, text(accepted)) == ([], before)


def test_flaky_plain_tests_are_accepted_under_a_rule_on_passed(project):
    project.suite(PLAIN).pytest(f"{PLAIN_GATE} --potato-accept").expect(0, "wrote base.json")
    assert sorted(scores(project, "passed")["test_plain[3]"]) == [0, 1, 1, 1, 1]
    project.pytest(PLAIN_GATE, BROKEN="1").expect(1, "REGRESSION FAILED")
