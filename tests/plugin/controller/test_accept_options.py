"""--potato-accept and --potato-accept-new, which make and keep a baseline from pytest itself."""

import json
from pathlib import Path

import pytest

from potato_xdist.config.settings import Settings

GATE = "--potato-baseline=base.json --potato-no-regression=correct"
ACCEPT, NEW = f"{GATE} --potato-accept", f"{GATE} --potato-accept-new"
NAMES = "b d f h j l n p"
SUITE = f"""
def named(variable, name):
    return name in os.environ.get(variable, "").split()

@pytest.mark.parametrize("name", os.environ.get("NAMES", "{NAMES}").split())
def test_case(potato_eval, name):
    note(name)
    if (HERE / "kill.log").exists() and name == "n":
        die()
    if (HERE / "down.log").exists() and name == "n":
        raise TimeoutError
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


def test_a_new_failing_test_is_added_under_a_rule_on_passed(project):
    project.suite(PLAIN).pytest(f"{PLAIN_GATE} --potato-accept --potato-repeat=1").expect(0)
    project.suite("def test_hard(): assert False", "test_new.py")
    project.pytest(f"{PLAIN_GATE} --potato-accept-new").expect(0, "added 1 case: passed 0")
    project.pytest(PLAIN_GATE).expect(0)


def test_without_a_rule_on_passed_a_failed_test_stops_it(project):
    done = project.suite(PLAIN).pytest("--potato-evals=all --potato-baseline=base.json --potato-accept")
    done.expect(1, "base.json is not written")
    assert not (project.path / "base.json").exists()


def test_a_missed_threshold_leaves_the_file(accepted):
    before = text(accepted)
    accepted.pytest(f"{ACCEPT} --potato-threshold=correct=0.9", BROKEN="b d").expect(1, "base.json is unchanged")
    assert text(accepted) == before


def test_an_ini_file_names_the_baseline_but_cannot_lower_its_trials(accepted):
    accepted.write("pytest.ini", "[pytest]\npotato_baseline = base.json\npotato_repeat = 1\n")
    accepted.pytest("--potato-accept").expect(0, "2 trials of each")


def test_a_file_without_an_experiment_serves_a_run_with_one(accepted):
    accepted.pytest(f"{GATE} --potato-experiment=d").expect(0)
    accepted.command("accept latest --to=base.json").expect(0)


def test_a_file_with_an_experiment_serves_a_run_without_one_but_not_another(project):
    project.suite(SUITE).pytest(f"{ACCEPT} --potato-repeat=1 --potato-experiment=d").expect(0)
    project.pytest(ACCEPT).expect(0)
    done, calls = calls_of(project, f"{ACCEPT} --potato-experiment=other")
    done.expect(4, "base.json is of the experiment 'd'")
    assert calls == []


def test_it_warns_of_a_baseline_that_is_too_small_for_its_rule(project):
    done = project.suite(SUITE).pytest(f"{ACCEPT} --potato-repeat=1", NAMES="a b c")
    done.expect(0, "too small for its gate", "could never fail")
    assert "too small" not in project.pytest(f"{ACCEPT} --potato-repeat=5", NAMES="a b c").expect(0).out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--potato-accept", "--potato-baseline=baseline.json"),
        ("--potato-accept --potato-baseline=latest", "writes a baseline file"),
        (f"{ACCEPT} --potato-accept-new", "Give one"),
        (f"{GATE} -o potato_accept=true", "can't be a default"),
        (f"{ACCEPT} --potato-calls=offline", "needs live answers"),
        (f"{NEW} --potato-shard=1/2", "Drop --potato-shard"),
        (f"{ACCEPT} --potato-early-stop", "Drop --potato-early-stop"),
        (f"{ACCEPT} --potato-where=correct=0", "Drop --potato-where"),
        (f"{NEW} --lf", "Drop --lf"),
    ],
)
def test_what_cannot_be_accepted_is_refused_before_any_test(project, arguments, message):
    project.suite(SUITE).pytest(arguments).expect(4, message)
    assert project.calls() == []


def test_a_replay_is_not_taken_for_a_trial():
    assert Settings.of({"calls": "reuse", "accept": True}).calls == "refresh"
    assert Settings.of({"calls": "reuse"}).calls == "reuse"


def test_a_loop_is_run_to_find_its_new_rows(project):
    project.suite("""
    def test_loop(potato_eval):
        for name in os.environ["NAMES"].split():
            potato_eval.subcase(name).log_feedback("correct", not os.environ.get("BROKEN"))
    """)
    project.pytest(f"{ACCEPT} --potato-repeat=1", NAMES="a b").expect(0)
    project.pytest(NEW, NAMES="b c", BROKEN="1").expect(0)
    assert scores(project) == {"test_loop::b": 1, "test_loop::c": 0}


SKIPS = {
    "mark": SUITE.replace("@pytest", "@pytest.mark.skipif(True, reason='no key')\n@pytest"),
    "call": SUITE.replace("    note(name)", "    pytest.skip('no key')"),
    "module": f"pytest.skip('no key', allow_module_level=True)\n{SUITE}",
}


@pytest.mark.parametrize("option", [ACCEPT, NEW])
@pytest.mark.parametrize("skip", SKIPS)
def test_cases_that_are_skipped_for_a_missing_key_keep_their_lines(accepted, skip, option):
    before = scores(accepted)
    accepted.suite(SKIPS[skip]).suite(
        "def test_other(potato_eval): potato_eval.log_feedback('correct', 1)", "test_b.py"
    )
    accepted.pytest(option).expect(0, "kept ")
    assert scores(accepted) == before | {"test_other": [1, 1]}


def test_a_skip_is_not_written_as_a_failure(project):
    project.suite(PLAIN).pytest(f"{PLAIN_GATE} --potato-accept --potato-repeat=1").expect(0)
    project.suite(PLAIN.replace("    assert", "    if n == 0: pytest.skip('no key')\n    assert"))
    project.pytest(f"{PLAIN_GATE} --potato-accept").expect(0, "kept the old scores of 1 skipped case")
    assert scores(project, "passed")["test_plain[0]"] == 1


def test_a_moved_file_whose_tests_are_skipped_keeps_its_lines(accepted):
    before = text(accepted)
    (accepted.path / "test_suite.py").unlink()
    accepted.suite(SKIPS["mark"], "test_moved.py").pytest(NEW).expect(0, "8 skipped cases")
    assert text(accepted) == before


RENAMES = {
    "file": ("test_moved.py", SUITE),
    "function": ("test_suite.py", SUITE.replace("test_case", "test_answer")),
    "parameter": (
        "test_suite.py",
        SUITE.replace("def test_case(", "@pytest.mark.parametrize('model', ['gpt-4'])\ndef test_case(model, "),
    ),
}


@pytest.mark.parametrize("what", RENAMES)
def test_a_rename_keeps_its_scores_and_so_launders_no_drop(accepted, what):
    name, source = RENAMES[what]
    (accepted.path / "test_suite.py").unlink()
    accepted.suite(source, name).pytest(NEW, BROKEN=NAMES).expect(0, "renamed 8 cases, with the old scores", " -> ")
    accepted.pytest(GATE, BROKEN=NAMES).expect(1, "8 regressed")


def test_the_gate_itself_pairs_only_by_id(accepted):
    (accepted.path / "test_suite.py").rename(accepted.path / "test_moved.py")
    accepted.pytest(GATE).expect(4, "shares no cases")


def test_two_new_variants_inherit_nothing_and_both_means_are_printed(accepted):
    accepted.suite(RENAMES["parameter"][1].replace("['gpt-4']", "['small', 'large']"))
    done = accepted.pytest(NEW, BROKEN=NAMES).expect(0, "added 16 cases: correct 0", "removed 8 cases: correct 1")
    assert "renamed" not in done.out


# These act as the new file is put in its place, when all the trials have been made.
LAST_MOMENT = """
import os, signal, sys, threading
from pathlib import Path

def kill_at_the_rename(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("base.json"):
        os.kill(os.getpid(), signal.SIGKILL)

def pytest_sessionfinish():
    if os.path.exists("late-kill.log"):
        sys.addaudithook(kill_at_the_rename)
    if os.path.exists("full.log"):
        Path(f"base.json.{os.getpid()}-{threading.get_native_id()}.partial").symlink_to("/dev/full")
"""


@pytest.mark.parametrize(
    ("trouble", "code", "left"),
    [
        ("kill", -9, ["n", "n", "p", "p"]),
        ("down", 1, ["n", "n"]),
        ("late-kill", -9, []),
        pytest.param("full", 1, [], marks=pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")),
    ],
)
def test_trouble_leaves_the_old_baseline_and_a_resume_finishes(accepted, trouble, code, left):
    before, switch = text(accepted), accepted.path / f"{trouble}.log"
    accepted.write("conftest.py", LAST_MOMENT)
    arguments = f"{ACCEPT} --potato-may-differ=*.log"
    switch.touch()
    done = accepted.pytest(arguments, BROKEN="b").expect(code)
    assert text(accepted) == before
    assert code < 0 or ("--potato-resume" in done.out and "verdict: FAILED" in done.out)

    switch.unlink()
    done, calls = calls_of(accepted, f"{arguments} --potato-resume", BROKEN="b")
    done.expect(0, "wrote base.json")
    assert calls == left
    assert list(scores(accepted).values()) == [[0, 0]] + [[1, 1]] * 7


def test_an_outage_is_not_accepted_as_failures_of_plain_tests(project):
    project.suite(PLAIN.replace("    assert", "    if n == 0: raise TimeoutError\n    assert"))
    project.pytest(f"{PLAIN_GATE} --potato-accept").expect(1, "--potato-resume")
    assert not (project.path / "base.json").exists()


def test_a_resume_after_the_baseline_was_written_starts_afresh(accepted):
    done, calls = calls_of(accepted, f"{ACCEPT} --potato-resume")
    done.expect(0, "starts afresh")
    assert len(calls) == 16


def merge_two_branches(project, option, ours, theirs, style="merge"):
    """Each branch runs the option with its own variables. They must conflict."""
    project.commit()
    project.git("add base.json")
    project.git("commit -qm baseline")
    start = project.git("rev-parse HEAD")
    for branch, env in (("theirs", theirs), ("ours", ours)):
        project.git(f"checkout -qb {branch} {start}")
        project.pytest(option, **env).expect(0)
        project.git("commit -qam accepted")
    with pytest.raises(AssertionError, match="CONFLICT"):
        project.git(f"-c merge.conflictStyle={style} merge theirs")


@pytest.mark.parametrize("style", ["merge", "diff3"])
def test_two_branches_that_add_neighbouring_cases_need_no_hand_edit(accepted, style):
    merge_two_branches(accepted, NEW, {"NAMES": f"{NAMES} c1"}, {"NAMES": f"{NAMES} c2"}, style)
    accepted.env["NAMES"] = f"{NAMES} c1 c2"
    accepted.pytest(GATE).expect(4, "merge conflict", "--potato-accept-new", "git add base.json")
    done, calls = calls_of(accepted, NEW)
    done.expect(0, "with 10 cases")
    assert calls == []
    accepted.pytest(GATE).expect(0, "10 of 10")


@pytest.mark.parametrize("option", [NEW, ACCEPT])
def test_two_branches_that_both_accept_need_no_hand_edit(accepted, option):
    merge_two_branches(accepted, ACCEPT, {"BROKEN": "b"}, {"BROKEN": "d"})
    accepted.pytest(option, BROKEN="b d").expect(0, "with 8 cases")
    assert [scores(accepted)[f"test_case[{name}]"] for name in "bdf"] == [[0, 0], [0, 0], [1, 1]]


def test_a_conflict_on_every_case_measures_them_all_with_as_many_trials(accepted):
    merge_two_branches(accepted, ACCEPT, ours={"POTATO_EVAL_REPEAT": 3}, theirs={"BROKEN": NAMES})
    accepted.pytest(NEW).expect(0, "running 8 new cases", "with 8 cases")
    assert list(scores(accepted).values()) == [[1, 1, 1]] * 8


def test_cases_that_both_go_and_come_are_said_to_be_uncompared(accepted):
    done = accepted.pytest(NEW, NAMES="x1 x2 x3", BROKEN="x1")
    done.expect(0, "added 3 cases", "removed 8 cases", "a drop between them is now accepted")


def test_a_function_that_gave_up_its_key_on_purpose_can_be_accepted(accepted):
    other = "def test_other(potato_eval): potato_eval.log_feedback('{}', 1)"
    accepted.suite(other.format("correct"), "test_b.py").pytest(NEW).expect(0)
    accepted.suite(other.format("tone"), "test_b.py").pytest(ACCEPT).expect(0)
    accepted.pytest(GATE).expect(0)
