"""Picking cases to run again: by tag with -k, and by score with --potato-where."""

import shutil

import pytest
from harness import TEN, Project

from potato_xdist.config.values import parse_where

GATE = "--potato-threshold=correct=0.9"


def rerun(done):
    assert len(f"rerun: pytest {done.rerun_arguments}") < 200
    return done.rerun_arguments


def ran(project, arguments, code=0, *texts, **env):
    (project.path / "calls.log").unlink(missing_ok=True)
    project.pytest(arguments, **env).expect(code, *texts)
    return sorted(project.calls())


def test_tags_match_in_k(project):
    project.suite("""
        from potato_xdist import cases

        @cases([{"id": "a", "topic": "billing"}, {"id": "b", "topic": "login"}], tags="topic")
        def test_row(potato_eval, case):
            note(case["id"])

        @pytest.mark.potato_eval(tags=["billing", "hard"])
        def test_marked():
            note("marked")
        """)
    assert ran(project, "-k billing") == ["a", "marked"]
    assert ran(project, "-k 'billing and not hard' -n 1") == ["a"]


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["", "-n 2", "--potato-concurrency=2", "--potato-concurrency=2 --potato-threads"])
def test_where_runs_the_low_cases_against_the_record_and_neither_gates_nor_records(project, engine):
    options = f"{GATE} --potato-experiment=e"
    project.suite(TEN + "def test_plain(): note('plain')").pytest(options).expect(1)
    where = f"{options} --potato-where='correct<1' {engine}"
    assert ran(project, where, 0, "against ci-0001", "NOT GATED", GOOD=7) == ["6", "7", "8", "9"]
    assert len(project.records()) == 1


def test_the_hint_works_without_a_record_with_trials_subcases_variants_and_paths_in_ids(project):
    project.suite("""
        @pytest.mark.parametrize("model", ["small", "large"])
        @pytest.mark.parametrize("path", [str(HERE / "a b.txt"), str(HERE / "c.txt")])
        def test_loop(potato_eval, model, path):
            note(f"{model} {pathlib.Path(path).name}")
            is_wrong = model == "small" and "a b" in path and potato_eval.trial == 1
            for row in range(2):
                potato_eval.subcase(row).log_feedback("correct", not (is_wrong and row))

        @pytest.mark.parametrize("n", range(2))
        def test_returns(potato_eval, n):
            note(n)
            if n:
                potato_eval.log_feedback("correct", 1)

        def test_other_key(potato_eval):
            note("other")
            potato_eval.log_feedback("tone", 0)
        """)
    hint = rerun(project.pytest("--potato-threshold=correct=1 --potato-repeat=2 --potato-by=model").expect(1))
    wanted = ["0", "0", "small a b.txt", "small a b.txt"]
    assert ran(project, hint) == wanted
    assert ran(project, "--potato-where='correct<1' --potato-repeat=2", 0, "against the last run") == wanted


def test_the_hint_works_for_files_outside_the_rootdir_and_after_a_merge(project):
    project.suite(TEN, "elsewhere/test_suite.py").write("root/pytest.ini", "[pytest]\n")
    project.parts(2, f"-c root/pytest.ini elsewhere {GATE} --potato-store=kept")
    for record in ("", "--experiment=e"):
        hint = rerun(project.command(f"merge --store=kept {record}").expect(1))
        project.pytest(hint).expect(0, "4 passed, 6 deselected")
    assert rerun(project.command("show latest --store=kept")) == hint


def test_where_needs_an_earlier_run(project):
    project.suite(TEN).pytest("--potato-where='correct<1'").expect(4, "no earlier run")


@pytest.fixture(scope="module")
def earlier_run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("earlier_run") / "project")
    project.suite(TEN).pytest().expect(0)
    return project


@pytest.mark.parametrize(
    ("arguments", "env", "message"),
    [
        pytest.param("--potato-where='corect<1' -n 1", {}, "Did you mean 'correct'", id="a mistyped key"),
        pytest.param("--potato-where='correct>1'", {}, "nothing to run", id="no case matches"),
        pytest.param("--potato-where=correct", {}, "quote it", id="no comparison"),
        pytest.param(GATE, {"POTATO_EVAL_WHERE": "correct<1"}, "turns the gate off", id="a variable beside a gate"),
    ],
)
def test_where_says_why_it_cannot_run(project, earlier_run, arguments, env, message):
    shutil.copytree(earlier_run.path, project.path, dirs_exist_ok=True)
    project.pytest(arguments, **env).expect(4, message)


def test_a_key_may_hold_the_words_that_join_conditions():
    conditions, source = parse_where("this or that[a=1] <= .5 or failed or in time=none in my runs/a.json")
    assert conditions == [("this or that[a=1]", "<=", 0.5), (None, None, 0), ("in time", None, 0)]
    assert source == "my runs/a.json"


def test_conditions_cannot_be_joined_by_and(project):
    project.suite(TEN).pytest("--potato-where 'correct<1 and steps>3'").expect(4, "only be joined by `or`")


def test_what_a_red_run_suggests_is_about_that_run(project):
    project.env = {"POTATO_EVAL_EXPERIMENT": "d"}
    project.suite("""
@pytest.mark.potato_eval(tags=["Tech support"])
@pytest.mark.parametrize("n", range(9))
def test_case(potato_eval, n):
    potato_eval.log_feedback("correct", "BAD" not in os.environ)
    if "BAD" in os.environ and not n:
        assert False
""")
    project.pytest("-k Tech_support").expect(0, "9 passed")
    project.pytest("--potato-baseline=latest --potato-no-regression=correct", BAD=1).expect(1, "accept ci-0002")
    project.command("show eval_store/experiments/ci-0002.json").expect(0, "accept eval_store/experiments/ci-0002.json")
    project.command("compare ci-0001 ci-0002").expect(0, "AssertionError", "correct went from 1 to 0")
