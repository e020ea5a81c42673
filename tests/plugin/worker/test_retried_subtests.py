import pytest

pytestmark = pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")

# Row 0 always fails. Row 1, and the test that is no eval, fail only at first.
SUITE = """
def test_rows(potato_eval, subtests):
    for n in range(10):
        with subtests.test(n=n):
            potato_eval.subcase(str(n)).log_feedback("correct", 1)
            assert n > 1 or (n and not first_time("row"))

def test_plain(subtests):
    with subtests.test():
        assert not first_time("plain")
"""
RERUNS = "-p rerunfailures --reruns 1"


@pytest.mark.parametrize("how", ["", "-n 2"])
@pytest.mark.parametrize(("rate", "code"), [(0.9, 0), (0.95, 1)])
def test_the_pass_rate_decides(project, how, rate, code):
    project.suite(SUITE).pytest(f"{RERUNS} {how} --potato-min-pass-rate {rate}").expect(
        code, "10 eval cases ran, and 1 failed an assertion"
    )


def test_the_pass_rate_decides_in_parts(project):
    assert [part.code for part in project.suite(SUITE).parts(2, f"{RERUNS} --potato-min-pass-rate 0.9")] == [0, 0]
    project.command("merge").expect(0, "10 eval cases ran, and 1 failed an assertion")
    project.command("merge --min-pass-rate 0.95").expect(1)


def test_a_retry_hides_no_failure_that_a_plugin_counted(project):
    project.suite(SUITE + "def unused():\n    return 1")
    arguments = f"{RERUNS} -p pytest_cov --cov=. --cov-fail-under 100 --potato-min-pass-rate 0.9"
    project.pytest(arguments).expect(1, "pytest exited with 1")
