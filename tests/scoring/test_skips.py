"""A rule is not judged if marks skipped more than half of its cases."""

import pytest

SUITE = """
SKIPPED, RUN = (int(os.environ[name]) for name in ("SKIPPED", "RUN"))

@pytest.mark.skipif(True, reason="needs the key of tenant Acme")
@pytest.mark.parametrize("n", range(SKIPPED))
def test_model(n, record_property):
    record_property("correct", True)

@pytest.mark.parametrize("n", range(RUN))
def test_unit(n, record_property):
    record_property("correct", True)
"""
ALL = "--potato-evals=all"
PASSED, RATE = "--potato-threshold=passed=0.8", "--potato-min-pass-rate=0.8"
GATES = [PASSED, RATE, "--potato-threshold=correct=0.8"]


@pytest.mark.parametrize("gate", GATES)
def test_one_case_of_51_meets_no_rule(project, gate):
    done = project.suite(SUITE).pytest(f"{ALL} {gate}", SKIPPED=50, RUN=1)
    done.expect(1, "is not judged, as marks skipped 50 of its 51 cases", "skip reason: needs the key of tenant Acme")


@pytest.mark.parametrize("gate", GATES)
def test_half_of_the_cases_are_enough(project, gate):
    project.suite(SUITE).pytest(f"{ALL} {gate}", SKIPPED=3, RUN=3).expect(0, "3 of 6 cases")


@pytest.mark.parametrize("way_out", ["-k 'not test_model'", "--potato-no-gate"])
def test_the_skipped_tests_can_be_left_out_on_purpose(project, way_out):
    project.suite(SUITE).pytest(f"{ALL} {PASSED} {way_out}", SKIPPED=50, RUN=1).expect(0)


@pytest.mark.parametrize(("setting", "is_quoted"), [("", False), ("--potato-step-summary=full", True)])
def test_the_job_summary_quotes_the_reason_only_if_asked(project, setting, is_quoted):
    summary = project.path / "summary.md"
    project.suite(SUITE).pytest(f"{ALL} {PASSED} {setting}", SKIPPED=2, RUN=1, GITHUB_STEP_SUMMARY=summary).expect(1)
    assert "marks skipped 2 of its 3 cases" in summary.read_text()
    assert ("Acme" in summary.read_text()) == is_quoted


@pytest.mark.parametrize(("skipped", "code", "said"), [(7, 1, "skip reason: needs the key"), (6, 0, "6 of 12 cases")])
def test_parts_stay_green_and_merge_counts_the_whole_run(project, skipped, code, said):
    parts = project.suite(SUITE).parts(2, f"{ALL} {PASSED} {RATE}", SKIPPED=skipped, RUN=6)
    assert [part.code for part in parts] == [0, 0]
    project.command("merge").expect(code, said)


@pytest.mark.parametrize("gate", [PASSED, RATE])
@pytest.mark.parametrize(("skipped", "code", "said"), [(310, 1, "310 of its 610 cases"), (30, 0, "stopped early")])
def test_a_sample_does_not_pass_a_rule_that_the_whole_run_would_not_judge(project, gate, skipped, code, said):
    done = project.suite(SUITE).pytest(f"{ALL} {gate} --potato-early-stop", SKIPPED=skipped, RUN=300)
    done.expect(code, said)


def test_cases_that_are_expected_to_fail_are_not_skipped(project):
    project.suite("""
    @pytest.mark.xfail
    @pytest.mark.parametrize("n", range(3))
    def test_hard(n):
        assert False

    def test_easy():
        pass
    """)
    project.pytest(f"{ALL} {PASSED}").expect(0, "1 of 4 cases")


VARIANTS = """
def rows(model):
    skipped = int(os.environ[model.upper()])
    return [pytest.param(model, n, marks=pytest.mark.skipif(n < skipped, reason="no key")) for n in range(4)]

@pytest.mark.parametrize(("model", "n"), [*rows("a"), *rows("b"), *rows("c")])
def test_model(potato_eval, model, n):
    potato_eval.log_feedback("correct", True)

def test_unit(potato_eval):
    potato_eval.log_feedback("correct", True)
"""
BY_MODEL = "--potato-by=model"
VARIANT_GATES = ["--potato-threshold=correct=0.8", RATE, "--potato-threshold='sum(correct)<=99'"]


@pytest.mark.parametrize("gate", VARIANT_GATES)
def test_variants_that_are_wholly_skipped_are_left_out(project, gate):
    project.suite(VARIANTS).pytest(f"{BY_MODEL} {gate}", A=0, B=4, C=4).expect(0)


@pytest.mark.parametrize("gate", VARIANT_GATES)
def test_they_count_if_no_variant_ran(project, gate):
    project.suite(VARIANTS).pytest(f"{BY_MODEL} {gate}", A=4, B=4, C=4).expect(1, "not judged", "skip reason: no key")


def test_they_count_if_the_rule_names_them(project):
    done = project.suite(VARIANTS).pytest(f"{BY_MODEL} --potato-threshold='correct[model=b]>=0.8'", A=0, B=4, C=0)
    done.expect(1, "correct[model=b] is not judged, as marks skipped 4 of its 4 cases")


def test_a_variant_that_is_mostly_skipped_is_not_judged(project):
    done = project.suite(VARIANTS).pytest(f"{BY_MODEL} --potato-threshold=correct=0.8", A=0, B=3, C=0)
    done.expect(1, "correct[model=b] is not judged, as marks skipped 3 of its 4 cases", "(4/4) ok", "(1/4) not judged")
