"""`accept`, as a team uses it from day to day."""

import difflib
import json
import shutil

import pytest
from harness import Project

RECORD = "--potato-experiment=d"
GATE = "--potato-baseline=base.json --potato-no-regression=correct"
ACCEPT = "accept latest --to=base.json"
SUITE = """
@pytest.mark.parametrize("name", os.environ.get("NAMES", "b d f h j l n p r t").split())
def test_case(potato_eval, name):
    if name in os.environ.get("DOWN", "").split():
        raise TimeoutError
    if name in os.environ.get("SILENT", "").split():
        return
    potato_eval.log_feedback("correct", __name__ not in os.environ.get("BROKEN", ""))
"""


@pytest.fixture(scope="module")
def accepted_once(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("accepted"))
    project.suite(SUITE).pytest(RECORD).expect(0)
    project.command(ACCEPT).expect(0)
    return project


@pytest.fixture
def baseline(project, accepted_once):
    """Give the project SUITE and its green run ci-0001, accepted as base.json. Return that file's text."""
    shutil.copytree(accepted_once.path, project.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("__pycache__"))
    return (project.path / "base.json").read_text()


def changed_lines(before, after):
    return [line for line in difflib.ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"]


@pytest.mark.slow
@pytest.mark.parametrize("to", ["--to=base.json", ""])
@pytest.mark.parametrize("selection", ["test_a.py", "-k test_a"])
def test_cases_that_the_run_left_out_keep_their_lines(project, to, selection):
    gate = GATE if to else f"{RECORD} --potato-no-sync --potato-baseline=latest --potato-no-regression=correct"
    project.suite(SUITE, "test_a.py").suite(SUITE, "test_b.py").pytest(RECORD).expect(0)
    if to:
        project.command(ACCEPT).expect(0, "20 cases")
    project.pytest(f"{RECORD} {selection}", BROKEN="test_a").expect(0)
    project.command(f"accept latest {to}").expect(0, "20 cases", "kept 10 cases that the run left out")
    project.pytest(gate, BROKEN="test_a").expect(0)
    project.pytest(gate, BROKEN="test_a test_b").expect(1, "10 regressed")


def test_a_file_that_is_gone_loses_its_lines_unless_the_project_is_out_of_sight(project, tmp_path):
    project.suite(SUITE, "test_a.py").suite(SUITE, "test_b.py").pytest(RECORD).expect(0)
    project.command(ACCEPT).expect(0)
    (project.path / "test_b.py").unlink()
    project.pytest(f"{RECORD} test_a.py").expect(0)
    from_outside = "accept latest --store=project/eval_store --to=project/base.json"
    project.command(from_outside, cwd=tmp_path).expect(0, "kept 10 cases")
    project.command(ACCEPT).expect(0, "removed 10 cases: correct 1\n")


@pytest.mark.parametrize("trouble", ["DOWN", "SILENT"])
def test_an_outage_is_not_accepted_and_the_advice_is_to_resume(project, baseline, trouble):
    done = project.pytest(f"{RECORD} {GATE} --potato-unscored=zero", **{trouble: "b d f h j"}).expect(1, "-resume")
    assert "accept " not in done.out
    project.command(ACCEPT).expect(3, "5 cases with an error or a missing score", "--allow-partial")
    assert (project.path / "base.json").read_text() == baseline


@pytest.mark.parametrize("trouble", ["DOWN", "SILENT"])
def test_more_unscored_cases_than_the_run_allows_need_allow_partial(project, baseline, trouble):
    project.pytest(f"{RECORD} --potato-unscored=10%", **{trouble: "b d"})
    project.command(ACCEPT).expect(3, "which --potato-unscored=10% doesn't cover")
    assert (project.path / "base.json").read_text() == baseline
    project.command(f"{ACCEPT} --allow-partial").expect(0)


@pytest.mark.parametrize("trouble", ["DOWN", "SILENT"])
def test_as_many_unscored_cases_as_the_run_allows_are_accepted(project, baseline, trouble):
    project.pytest(f"{RECORD} --potato-unscored=10%", **{trouble: "b"}).expect(0)
    project.command(ACCEPT).expect(0)


@pytest.mark.parametrize("other", ["--potato-experiment=other", f"{RECORD} --potato-suite=nightly"])
def test_a_run_of_another_experiment_or_suite_is_refused(project, baseline, other):
    project.pytest(other).expect(0)
    project.command(ACCEPT).expect(2, "Name a run of that one, such as ci-0001")
    project.command("accept ci-0001 --to=base.json").expect(0)


def test_only_new_touches_no_other_line(project, baseline):
    project.pytest(RECORD, NAMES="a d f h j l n p r t z", BROKEN="test_suite").expect(0)
    project.command(f"{ACCEPT} --only-new").expect(0, "added 2 cases: correct 0\n", "removed 1 case: correct 1\n")
    changes = changed_lines(baseline, (project.path / "base.json").read_text())
    assert sorted(line[0] + json.loads(line[1:-1])["id"][-2] for line in changes) == ["+a", "+z", "-b"]
    project.pytest(GATE, NAMES="a d f h j l n p r t z", BROKEN="test_suite").expect(1, "9 regressed")


def test_two_branches_that_each_add_a_row_merge(project, baseline):
    project.commit()
    project.git("add base.json")
    project.git("commit -qm baseline")
    start, names = project.git("rev-parse HEAD"), "b d f h j l n p r t"
    for branch in "cmy":
        project.git(f"checkout -qb {branch} {start}")
        project.pytest(RECORD, NAMES=f"{names} {branch}").expect(0)
        project.command(f"{ACCEPT} --only-new").expect(0)
        project.git("commit -qam row")
    project.git("merge -q c m -m both")
    project.pytest(GATE, NAMES=f"{names} c m y").expect(0, "13 of 13")


def test_a_merge_conflict_in_the_baseline_is_named(project, baseline):
    project.write("base.json", baseline.replace("    {", "<<<<<<< HEAD\n=======\n>>>>>>> c\n    {", 1).encode())
    project.pytest(GATE).expect(4, "base.json has a merge conflict")
    project.command(ACCEPT).expect(3, "base.json has a merge conflict")


def test_a_function_may_drop_its_key_on_purpose(project):
    other = """
@pytest.mark.potato_eval(keys=["{0}"])
def test_other(potato_eval):
    potato_eval.log_feedback("{0}", 1)
"""
    project.suite(SUITE + other.format("correct")).pytest(RECORD).expect(0)
    project.command(ACCEPT).expect(0)
    project.suite(SUITE + other.format("tone")).pytest(f"{RECORD} {GATE}").expect(1, "on purpose", "--potato-accept\n")
    project.command(ACCEPT).expect(0)
    project.pytest(GATE).expect(0)


def test_a_flake_costs_no_case_its_score(project, baseline):
    flaky, names = f"{RECORD} --potato-unscored=20%", "a b d f h j l n p r t"
    project.pytest(flaky, NAMES=names, DOWN="a b").expect(0)
    project.command(ACCEPT).expect(0)
    assert (project.path / "base.json").read_text().count('"correct": null') == 1
    project.pytest(flaky, NAMES=names).expect(0)
    project.command(f"{ACCEPT} --only-new").expect(0, "added 1 case: correct 1\n", "11 cases")
    assert '"correct": null' not in (project.path / "base.json").read_text()


def test_a_slice_counts_its_own_unscored_cases(project):
    project.suite(SUITE.replace("def test_case(", "@pytest.mark.parametrize('model', 'xy')\ndef test_case(model, "))
    project.pytest(RECORD).expect(0)
    project.command(ACCEPT).expect(0)
    project.pytest(f"{RECORD} {GATE} --potato-by=model --potato-unscored=10%", DOWN="b").expect(0)
    changes = project.record()["details"]["summary"]["comparison"]["keys"]
    assert [(each["unscored"], each["gone"]) for each in changes] == [(2, 0), (1, 0), (1, 0)]


def test_it_says_the_smallest_drop_and_repeats_make_that_smaller(project):
    project.suite("""
    import random
    @pytest.mark.parametrize("n", range(100))
    def test_case(potato_eval, n):
        potato_eval.log_feedback("correct", random.Random(f"{n} {potato_eval.trial}").random() < 0.7)
    """)
    drops = []
    for repeat in (1, 5):
        project.pytest(f"{RECORD} --potato-repeat={repeat}").expect(0)
        done = project.command(ACCEPT).expect(0, "the smallest drop that it can show is about: correct 0.1")
        assert ("--potato-repeat" in done.out) == (repeat == 1)
        drops.append(json.loads(project.command(f"{ACCEPT} --json").out)["smallest_drops"]["correct"])
    # 2.49 standard errors of the change, where each trial's variance is 0.21.
    assert drops == pytest.approx([2.49 * (0.21 * trials / 100) ** 0.5 for trials in (2, 1.2)], rel=0.1)


def test_it_says_when_the_run_was_made_and_from_which_commit(project):
    project.suite(SUITE).commit()
    project.pytest(RECORD).expect(0)
    made = project.record()["created_at"][:19].replace("T", " ")
    project.command(ACCEPT).expect(0, f"made at {made} UTC, from commit {project.git('rev-parse HEAD')[:8]}")


def test_a_run_that_is_older_than_the_baseline_must_be_forced(project):
    project.suite(SUITE).pytest(RECORD, BROKEN="test_suite").expect(0)
    project.pytest(f"{GATE} --potato-accept --potato-repeat=1").expect(0)  # as a teammate would, in another store
    accepted = (project.path / "base.json").read_text()
    project.command(ACCEPT).expect(3, "older than the baseline", "--force")
    assert (project.path / "base.json").read_text() == accepted
    project.command(f"{ACCEPT} --force").expect(0, "correct went from 1 to 0")


@pytest.mark.parametrize(("trials", "has_grown"), [(1, True), (5, False)])
def test_it_says_if_the_smallest_visible_drop_grew(project, trials, has_grown):
    project.suite(SUITE).pytest(f"{GATE} --potato-accept").expect(0)
    project.pytest(f"{RECORD} --potato-repeat={trials}").expect(0)
    assert ("the smallest visible drop in correct grew" in project.command(ACCEPT).expect(0).out) == has_grown


def test_only_new_gives_a_moved_file_its_old_scores(project):
    project.suite(SUITE).pytest(f"{GATE} --potato-accept --potato-repeat=1").expect(0)
    (project.path / "test_suite.py").rename(project.path / "test_moved.py")
    project.pytest(RECORD, BROKEN="test_moved").expect(0)
    project.command(f"{ACCEPT} --only-new").expect(0, "renamed 10 cases, with the old scores")
    project.pytest(GATE, BROKEN="test_moved").expect(1, "10 regressed")


@pytest.mark.parametrize(("names", "code"), [("a", 0), ("a b", 3)])
def test_only_new_does_not_call_a_logged_key_passed_an_outcome(project, names, code):
    logging = SUITE.replace('"correct"', '"passed"')
    project.suite(logging).pytest("--potato-baseline=base.json --potato-accept", NAMES="a").expect(0)
    project.suite(SUITE).pytest(f"{RECORD} --potato-evals=all", NAMES=names).expect(0)
    project.command(f"{ACCEPT} --only-new").expect(code)
    assert "derives_passed" not in json.loads((project.path / "base.json").read_text())["metadata"]
