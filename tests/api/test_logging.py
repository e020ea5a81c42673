import pytest
from harness import slow_after

RECORD = "--potato-experiment=d"


def test_bad_scores_fail_their_test_by_name(project):
    project.suite("""
    def test_nan(potato_eval):
        potato_eval.log_feedback("ratio", float("nan"))

    def test_none(potato_eval):
        potato_eval.log_feedback("judge", None)

    def test_twice(potato_eval):
        potato_eval.log_feedback("k", 0)
        potato_eval.log_feedback("k", 1)

    def test_replace(potato_eval):
        potato_eval.log_feedback("k", 0)
        potato_eval.log_feedback("k", 1, comment="second look", replace=True)

    def test_late(request):
        request.getfixturevalue("potato_eval")
    """)
    texts = ["'ratio' is NaN", "'judge' is None", "replace=True", "subcase", "Add @pytest.mark.potato_eval"]
    project.pytest(RECORD).expect(1, "4 failed, 1 passed", *texts)
    assert project.results()["test_replace"]["results"][0]["comment"] == "second look"
    assert project.record()["aggregate_scores"] == {"k": 0.5}


@pytest.mark.parametrize("how", slow_after(1, ["", "-n 1", "--dist load --tx popen//chdir=."]))
def test_no_value_costs_a_score(project, how):
    project.suite("""
    import weakref

    def test_odd(potato_eval):
        class Local(str):
            pass

        trace = ["before"]
        potato_eval.log_inputs(trace)
        trace.append("after")
        potato_eval.log_outputs([Local, weakref.ref(Local), "\\udc00", "a\\u2028b\\n", 2**70, {(1, 2): HERE.name}])
        potato_eval.log_reference_outputs("x" * 17_000_000)
        potato_eval.log_feedback(Local("k\\udc00"), 1, comment={"why": "\\udc00"})
    """)
    project.pytest(f"{RECORD} {how}").expect(0)
    result = project.results()["test_odd"]
    assert (result["inputs"], result["scores"]) == (["before"], {"k\\udc00": 1})
    assert result["outputs"][2:] == ["\\udc00", "a\u2028b\n", str(2**70), {"(1, 2)": "project"}]
    assert result["reference_outputs"].endswith("<cut: the value is over 16,000,000 characters>")


def test_secrets_appear_in_no_file_of_ours(project):
    project.suite("""
    import dataclasses

    @dataclasses.dataclass
    class Client:
        key: str

        def ask(self):
            return 1

    @pytest.fixture
    def client():
        return Client("sk-" + "fixture" * 9)

    def test_assert(potato_eval, client):
        assert client.ask() == 2 or client.key == "other", "wrong answer"

    def test_raise(potato_eval, client):
        raise RuntimeError(f"401 for {client.key} and {os.environ['API_KEY']}")
    """)
    project.pytest(RECORD, API_KEY="sk-environment").expect(1)
    for path in [*project.store.rglob("*.json"), *project.path.rglob("*.jsonl")]:
        assert b"sk-" not in path.read_bytes()
    assert project.results()["test_raise"]["error"] == "RuntimeError: 401 for <redacted> and <redacted>"
    assert project.results()["test_assert"]["error"].startswith("AssertionError: wrong answer\n")


def test_threads_tasks_teardowns_and_unittest_can_log(project):
    project.suite("""
    import asyncio, unittest
    from concurrent.futures import ThreadPoolExecutor

    def test_threads(potato_eval):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda n: potato_eval.subcase(n).log_feedback("thread", n % 2), range(400)))

    @pytest.mark.asyncio
    async def test_async(potato_eval):
        await asyncio.to_thread(potato_eval.log_feedback, "async", 1)

    @pytest.fixture
    def timed(potato_eval, tmp_path):
        os.chdir(tmp_path)
        yield
        potato_eval.log_feedback("teardown", 2)

    def test_teardown(timed):
        pass

    @pytest.mark.potato_eval
    class TestAgent(unittest.TestCase):
        def test_it(self):
            self.potato_eval.log_feedback("unittest", 3)
    """)
    project.pytest(f"-p asyncio {RECORD}").expect(0, "403 eval cases")
    assert project.record()["aggregate_scores"] == {"thread": 0.5, "async": 1, "teardown": 2, "unittest": 3}


def test_a_handle_refuses_logs_that_it_could_not_keep(project):
    project.suite("""
    handles = []

    @pytest.mark.potato_eval(keys=[])
    def test_first(potato_eval):
        handles.append(potato_eval)

    def test_stale():
        with pytest.raises(RuntimeError, match="has ended"):
            handles[0].log_feedback("k", 1)

    def test_fork(potato_eval):
        if not (child := os.fork()):
            try:
                potato_eval.log_feedback("k", 0)
            except RuntimeError:
                os._exit(7)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
        potato_eval.log_feedback("k", 1)
    """)
    project.pytest("--potato-threshold k=1").expect(0, "3 passed")


def test_a_loop_that_breaks_off_owes_its_remaining_rows(project):
    project.suite("""
    def test_rows(potato_eval):
        potato_eval.log_inputs("shared")
        for n in range(5):
            row = potato_eval.subcase(n, tags=["row"])
            row.log_feedback("correct", 1)
            if n == 1:
                raise RuntimeError("rate limit")
    """)
    project.pytest(f"{RECORD} --potato-threshold correct=0.5 --potato-min-pass-rate 0").expect(1, "subcases left")
    assert project.outcomes() == {"test_rows": "errored", "test_rows::0": "passed", "test_rows::1": "errored"}
    assert project.results()["test_rows::0"]["inputs"] == "shared"


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="subtests came with pytest 9")
@pytest.mark.parametrize("how", ["", "-n 2"])
def test_each_subtest_has_its_own_outcome(project, how):
    project.suite("""
    import unittest

    def test_rows(potato_eval, subtests):
        for n in range(3):
            with subtests.test(n=n):
                potato_eval.subcase(n).log_feedback("correct", n != 1)
                assert n != 1

    @pytest.mark.potato_eval
    class TestOld(unittest.TestCase):
        def test_unnamed(self):
            self.potato_eval.log_feedback("correct", 1)
            with self.subTest():
                self.fail()
    """)
    project.pytest(f"{RECORD} {how} --potato-min-pass-rate 0.5").expect(0)
    assert list(project.outcomes().items()) == [
        ("TestOld::test_unnamed", "failed"),
        ("test_rows::0", "passed"),
        ("test_rows::1", "failed"),
        ("test_rows::2", "passed"),
    ]


def test_marker_arguments_add_up_from_module_to_parameter(project):
    project.suite("""
    pytestmark = pytest.mark.potato_eval(tags="module")

    @pytest.mark.potato_eval(tags=["function"], id="general")
    @pytest.mark.parametrize("n", [0, pytest.param(1, marks=pytest.mark.potato_eval(id="named", tags=["own"]))])
    def test_case(n):
        pass
    """)
    project.pytest(RECORD).expect(0)
    tags = {name: result["tags"] for name, result in project.results().items()}
    assert tags == {"general": ["function", "module"], "named": ["function", "module", "own"]}


@pytest.mark.parametrize("how", ["", "-n 2"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("id='same'", "'same' is shared by test_suite.py::test_case[0], test_suite.py::test_case[1]"),
        ("tag='x'", "tags"),
    ],
)
def test_a_bad_marker_is_a_usage_error(project, how, arguments, message):
    source = f"""
    @pytest.mark.potato_eval({arguments})
    @pytest.mark.parametrize("n", [0, 1])
    def test_case(n):
        note(n)
    """
    project.suite(source).pytest(how).expect(4, message)
    assert not project.calls()


def test_ids_that_collide_in_other_ways_are_named(project):
    project.suite("""
    def test_a(potato_eval):
        potato_eval.subcase("x").log_feedback("k", 1)

    @pytest.mark.potato_eval(id="test_suite.py::test_a::x")
    def test_b():
        pass
    """)
    project.pytest().expect(1, "share the case id test_suite.py::test_a::x")
    project.pytest("--keep-duplicates test_suite.py test_suite.py").expect(4, "collected more than once")


def test_a_nested_run_is_a_run_of_its_own(project):
    project.suite("def test_inner(potato_eval): potato_eval.log_feedback('k', 0)", "inner.py")
    project.suite("""
    import subprocess, sys
    def test_outer(potato_eval):
        arguments = ["-p", "potato_xdist", "inner.py", "--potato-threshold=k=1"]
        assert subprocess.run([sys.executable, "-m", "pytest", *arguments]).returncode == 1
        assert pytest.main(arguments) == 1
        potato_eval.log_feedback("k", 1)
    """)
    project.pytest("-n 1 --potato-threshold k=1").expect(0, "1 eval case ran")


def test_a_suite_may_wrap_the_fixture(project):
    project.suite("""
    @pytest.fixture
    def potato_eval(potato_eval):
        potato_eval.log_feedback("wrapped", 1)
        return potato_eval

    def test_it(potato_eval):
        pass
    """)
    project.pytest("--potato-threshold wrapped=1 --potato-threads --potato-concurrency 2").expect(
        0, "could not overlap"
    )
