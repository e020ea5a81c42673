"""A regression gate on a few plain tests, with real runs."""

import pytest
from harness import comparable, slow_after

SUITE = """
@pytest.mark.parametrize("n", range(int(os.environ["SIZE"])))
def test_answer(n):
    note(n)
    assert n >= int(os.environ.get("BROKEN", 0))
"""
GATE = "--potato-baseline=base.json --potato-no-regression=passed"


def with_a_baseline(project, size, repeat=5, suite=SUITE, options=""):
    project.env |= {"SIZE": size, "POTATO_EVAL_EVALS": "all", "POTATO_EVAL_EXPERIMENT": "d"}
    project.suite(suite).pytest(f"--potato-repeat={repeat} {options}").expect(0)
    accepted = project.command("accept latest --to=base.json").expect(0)
    (project.path / "calls.log").unlink(missing_ok=True)
    return accepted


def test_three_of_six_tests_that_break_are_red(project):
    with_a_baseline(project, 6)
    project.pytest(GATE, BROKEN=3).expect(1, "REGRESSION FAILED: passed went from 1 to 0.500")
    assert project.pytest(GATE).expect(0).out.endswith("verdict: PASSED\n")


@pytest.mark.parametrize(("size", "smallest_drop"), [(3, "0.667"), (4, "0.500")])
def test_three_or_four_tests_are_green_until_they_break(project, size, smallest_drop):
    with_a_baseline(project, size).expect(0, f"it can show is about: passed {smallest_drop}")
    project.pytest(GATE).expect(0, f"a drop of under {smallest_drop} is lost in the noise")
    project.pytest(GATE, BROKEN=2).expect(1, "2 regressed")


def test_a_large_drop_that_passes_is_in_the_verdicts_line_with_the_repeats_that_settle_it(project):
    with_a_baseline(project, 6)
    doubt = "but passed went from 1 to 0.833, which may be chance. --potato-repeat=2 would settle it."
    reports = "--potato-report=r.md --potato-report=r.html"
    project.pytest(f"{GATE} {reports}", BROKEN=1).expect(0, f"verdict: PASSED, {doubt}")
    assert all(doubt in (project.path / name).read_text() for name in ("r.md", "r.html"))
    project.pytest(f"{GATE} --potato-repeat=2", BROKEN=1).expect(1, "1 regressed")


@pytest.mark.parametrize("workers", slow_after(1, ["", "-n 2", "--potato-concurrency=2"]))
def test_a_rule_that_could_never_fail_stops_the_run_before_any_test(project, workers):
    with_a_baseline(project, 4, repeat=1)
    project.pytest(f"{GATE} {workers}").expect(4, "no-regression(passed) could never fail", "--potato-repeat=2")
    assert project.calls() == []
    project.pytest(f"{GATE} {workers} --potato-repeat=2").expect(0)


def test_merge_fails_a_rule_that_could_never_fail(project):
    with_a_baseline(project, 4, repeat=1)
    project.parts(2, GATE)
    project.command("merge").expect(1, "could never fail", "--potato-repeat=2")


def test_the_accepted_run_keeps_a_small_suite_gated_under_latest(project):
    with_a_baseline(project, 4)
    gate = "--potato-baseline=latest --potato-no-regression=passed"
    project.pytest(gate).expect(0)
    project.pytest(gate).expect(0, "against ci-0002")
    project.pytest(gate, BROKEN=3).expect(1, "since the accepted run ci-0001")


@pytest.mark.parametrize(("broken", "code"), slow_after(1, [(2, 1), (1, 0)]))
def test_four_tests_have_one_verdict_however_they_are_split(project, broken, code):
    with_a_baseline(project, 4)
    project.env["BROKEN"] = broken
    for split in ("", "-n auto", "--potato-concurrency=4"):
        project.pytest(f"{GATE} {split}").expect(code)
    project.parts(3, GATE)
    project.command("merge").expect(code)
    first, *others = map(comparable, project.records()[1:])
    assert others == [first] * 3


def test_advice_given_before_the_run_says_that_other_scores_than_0_and_1_need_a_range(project):
    with_a_baseline(project, 1, suite="def test_answer(record_property): record_property('quality', 0.9)")
    gate = "--potato-baseline=base.json --potato-no-regression=quality"
    project.pytest(gate).expect(4, "--potato-repeat=2", "only if 'quality' is logged with a range")
