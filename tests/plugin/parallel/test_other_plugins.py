"""Other plugins get what they get under -n, or a refusal that names them. .ci/run installs the real one apart."""

import pytest

EIGHT = """
@pytest.mark.parametrize("n", range(8))
def test_case(potato_eval, n):
    with open("report.txt", "a") as report:
        report.write(f"{n}\\n")
"""
EMPTIES_A_REPORT = """
def pytest_sessionstart():
    open("report.txt", "w").close()
"""
NOTES_EACH_START = """
def pytest_sessionstart():
    with open("{log}", "a") as log:
        log.write("start\\n")
"""


@pytest.mark.parametrize("option", ["-n 3", "--potato-concurrency=3"])
def test_a_plugin_that_empties_its_report_in_each_worker_loses_no_result(project, option):
    project.suite(EIGHT).write("reporter.py", EMPTIES_A_REPORT)
    project.pytest(f"-p reporter {option}").expect(0, "8 passed")
    assert sorted((project.path / "report.txt").read_text().split()) == list("01234567")


@pytest.mark.parametrize("module", ["conftest.py", "test_first.py"])
def test_a_module_that_empties_a_file_as_it_is_imported_loses_no_result(project, module):
    project.suite(EIGHT).write(module, 'open("report.txt", "w").close()')
    project.pytest("--potato-concurrency=3 -p no:cacheprovider").expect(0, "8 passed")
    assert sorted((project.path / "report.txt").read_text().split()) == list("01234567")


def test_a_start_hook_of_the_project_runs_in_every_worker_before_any_test(project, tmp_path_factory):
    log = tmp_path_factory.mktemp("elsewhere") / "order.log"  # where no write is watched
    project.write("conftest.py", NOTES_EACH_START.format(log=log))
    project.suite(f"""
    @pytest.mark.parametrize("n", range(2))
    def test_case(potato_eval, n):
        with open("{log}", "a") as log:
            log.write("test\\n")
    """)
    project.pytest("--potato-concurrency=4").expect(0, "2 workers started, not 4")
    assert log.read_text().split() == ["start"] * 3 + ["test"] * 2  # the controller starts too


def test_workers_that_started_first_get_work_only_as_far_as_the_memory_goes(project):
    free = "from potato_xdist.plugin.parallel import pool\npool.available_bytes = lambda: 300_000_000"
    project.write("conftest.py", free + EMPTIES_A_REPORT)
    project.suite("""
    @pytest.fixture(scope="session")
    def model():
        note("loaded")
        return b"x" * 200_000_000

    @pytest.mark.parametrize("n", range(4))
    def test_case(potato_eval, model, n):
        time.sleep(0.2)
    """)
    project.pytest("--potato-concurrency=4").expect(0, "4 passed", "2 workers started, not 4, as the free memory")
    assert len(project.calls()) <= 2


INTERLEAVED = """
import asyncio

@pytest.mark.asyncio_concurrent(group="all")
@pytest.mark.parametrize("n", range(4))
async def test_overlapping(n):
    note(n)
    await asyncio.sleep(0)
    assert str(n) != os.getenv("FAILS")

@pytest.mark.llm
def test_alone():
    pass
"""
CONCURRENT = "-p pytest_asyncio_concurrent.plugin"


@pytest.fixture
def interleaved(project):
    pytest.importorskip("pytest_asyncio_concurrent")
    project.write("pytest.ini", "[pytest]\nmarkers = llm")
    return project.suite(INTERLEAVED)


def test_asyncio_concurrent_may_overlap_plain_tests(interleaved):
    interleaved.pytest(f"{CONCURRENT} --potato-evals=llm").expect(0, "5 passed", "verdict: PASSED")


def test_asyncio_concurrent_blames_the_plain_test_that_failed(interleaved):
    done = interleaved.pytest(f"{CONCURRENT} --potato-evals=llm", FAILS=1)
    done.expect(1, "1 test failed: test_suite.py::test_overlapping[1]\n")


def test_asyncio_concurrent_is_refused_before_it_overlaps_eval_cases(interleaved):
    done = interleaved.pytest(f"{CONCURRENT} --potato-evals=all")
    done.expect(1, "INCOMPLETE: a plugin (pytest_asyncio_concurrent) began test_suite.py::test_overlapping[1]")
    assert "--potato-resume" not in done.out
    assert not interleaved.calls()


def test_asyncio_concurrent_is_refused_before_it_runs_its_tests_in_every_worker(interleaved):
    done = interleaved.pytest(f"{CONCURRENT} --potato-evals=llm --potato-concurrency=2")
    done.expect(2, "INCOMPLETE: a plugin (pytest_asyncio_concurrent) takes tests out of pytest's loop")
    assert not interleaved.calls()
