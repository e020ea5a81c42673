"""--potato-unscored=N%: a few trials may raise an error or lack a score."""

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate

SUITE = """
@pytest.mark.parametrize("n", range(100))
def test_case(potato_eval, n):
    if n < int(os.environ["ERRORS"]):
        raise TimeoutError
    potato_eval.log_feedback("correct", True)
"""
GATE = "--potato-threshold correct=1"


@pytest.mark.parametrize("rate", ["", "--potato-min-pass-rate=0.95"])
def test_a_few_errors_are_left_out_and_counted(project, rate):
    project.suite(SUITE).pytest(f"{GATE} {rate}", ERRORS=1).expect(1, "--potato-unscored=2%")
    options = f"{GATE} {rate} --potato-unscored=2%"
    project.pytest(options, ERRORS=2).expect(0, "98 of 100", "2 trials with an error or no score left out")
    project.pytest(options, ERRORS=3).expect(1, "3 of 100 trials had an error or no score", "--potato-resume")


@pytest.mark.parametrize(("errors", "code"), [(2, 0), (3, 1)])
def test_parts_stay_green_and_merge_decides(project, errors, code):
    parts = project.suite(SUITE).parts(2, f"{GATE} --potato-unscored=2%", ERRORS=errors)
    assert [part.code for part in parts] == [0, 0]
    project.command("merge").expect(code)


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("for n in range(9): potato_eval.subcase(n).log_feedback('correct', 1 / (8 - n) > 0)", 1),
        ("potato_eval.log_feedback('correct', 1 / 0)", 0),
    ],
)
def test_an_unfinished_loop_is_not_covered(project, body, code):
    project.suite(f"{SUITE}def test_other(potato_eval):\n    {body}")
    project.pytest(f"{GATE} --potato-unscored=10%", ERRORS=0).expect(code)


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
def test_an_error_in_one_subtest_is_covered(project):
    project.suite("""
    def test_rows(potato_eval, subtests):
        for n in range(100):
            with subtests.test():
                potato_eval.subcase(n).log_feedback("correct", 1 / n > 0)
    """)
    project.pytest(f"{GATE} --potato-unscored=2%").expect(0, "99 of 100")


def of_variant(result, model):
    result.variant, result.input_id = f"model={model}", result.id.replace(model, "")
    return result


GOOD = [case(f"f[{n}]", {"k": 1}) for n in range(97)]


@pytest.mark.parametrize(
    ("cases", "verdict"),
    [
        ([*GOOD, case("f[x]", {})], "passed"),
        ([*GOOD, case("f[x]", {}, "skipped", error="429")], "passed"),
        ([*GOOD, case("f[x]", {"k": 1}, "errored")], "passed"),
        ([*GOOD, case("f[x]", {}, "failed")], "failed"),
        ([*GOOD, case("f[x]", {"k": 1}, "failed")], "failed"),
        ([*GOOD, case("g[x]", {}, "errored"), case("g[y]", {"k": 1})], "passed"),
        ([*GOOD, case("g[x]", {}, "errored"), case("g[y]", {}, "errored")], "failed"),
        ([*GOOD, case("g[x]", {}), case("g[y]", {})], "failed"),
        ([*GOOD[:9], case("f[x]", {}), *(case(f"f[s{n}]", {}, "skipped") for n in range(90))], "failed"),
    ],
)
def test_what_a_percentage_covers(cases, verdict):
    assert judge(Cases(cases), Gate(["k=1"], unscored="5%"))["verdict"] == verdict


@pytest.mark.parametrize(("lost", "verdict"), [("AB", "passed"), ("BB", "failed")])
def test_the_share_is_of_each_variant(lost, verdict):
    cases = [of_variant(case(f"f[{model}{n}]", {"k": 1}), model) for model in "AB" for n in range(48)]
    cases += (of_variant(case(f"f[{model}x{n}]", {}, "errored"), model) for n, model in enumerate(lost))
    assert judge(Cases(cases), Gate(["k=1"], unscored="2%"))["verdict"] == verdict


@pytest.mark.parametrize("value", ["2", "101%", "-1%", "%", "nan%"])
def test_a_bad_percentage_is_refused(project, value):
    project.command(f"show latest --unscored={value}").expect(2, "or a percentage", "--unscored=2%")
