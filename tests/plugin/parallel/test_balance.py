import json
from collections import Counter

import pytest
from harness import TEN

TIMED = """
@pytest.fixture(scope="module", params=["a", "b"])
def model(request, worker_id):
    note(f"load {request.param} {worker_id}")

@pytest.mark.parametrize("n", range(8))
def test_case(potato_eval, model, worker_id, n):
    note(f"run {n} {worker_id}")
    if n == 3 and os.environ.get("DIE") and first_time():
        die()
"""


def timings(project, seconds, name="test_suite.py::test_case[{}]"):
    project.write("timings.json", json.dumps({name.format(key): value for key, value in seconds.items()}))
    return "--potato-durations=timings.json"


def test_parts_are_split_by_time(project):
    option = timings(project.suite(TEN), {n: 9 if n == 4 else 1 for n in range(10)})
    project.pytest(f"{option} --potato-shard 1/2").expect(0, "1 passed")
    project.pytest(f"{option} --potato-shard 2/2 -n 2").expect(0, "9 passed")
    project.command("merge").expect(0, "10 of 10")
    project.pytest("--potato-shard 2/2").expect(0)
    project.command("merge").expect(3, "different timings")


def test_a_record_serves_as_timings(project):
    project.suite(TEN + "    time.sleep(0.5 * (n == 4))").pytest("--potato-experiment d").expect(0)
    project.pytest("--potato-durations=eval_store/experiments/ci-0001.json --potato-shard 1/2").expect(0, "1 passed")
    assert project.calls()[-1] == "4"


def test_workers_run_the_longest_first_and_build_each_fixture_once(project):
    option = timings(project.suite(TIMED), {f"{model}-{n}": n + 1 for model in "ab" for n in range(8)})
    project.pytest(f"{option} -n 1").expect(0)
    assert [call.split()[1] for call in project.calls()] == [*"a76543210b76543210"]
    (project.path / "calls.log").unlink()
    project.pytest(f"{option} -n 2").expect(0, "16 passed")
    assert max(Counter(call for call in project.calls() if call.startswith("load")).values()) <= 2


@pytest.mark.parametrize("mode", ["load", "loadscope"])
def test_a_crash_under_a_plan_is_blamed_and_the_rest_run(project, mode):
    option = timings(project.suite(TIMED), {"a-0": 1})
    project.pytest(f"{option} -n 2 --dist {mode}", DIE=1).expect(1, "16 eval cases ran, and 1 crashed")


def test_a_crashed_case_is_retried_under_a_plan(project):
    option = timings(project.suite(TIMED), {"a-0": 1})
    project.pytest(f"{option} -n 2 -p rerunfailures --reruns 1", DIE=1).expect(0, "16 eval cases ran; 1 retry")


def test_a_group_stays_on_one_worker_under_a_plan(project):
    option = timings(project.suite("pytestmark = pytest.mark.xdist_group('db')" + TIMED), {"a-0": 1})
    project.pytest(f"{option} -n 2 --dist loadgroup").expect(0)
    assert len({call.split()[2] for call in project.calls()}) == 1


def test_an_idle_worker_takes_over_where_the_timings_were_wrong(project):
    project.suite(TEN + "    while n == 0 and len((HERE / 'calls.log').read_text().split()) < 8: time.sleep(0.01)")
    project.pytest(f"{timings(project, dict.fromkeys(range(10), 1))} -n 2").expect(0, "10 passed")


@pytest.mark.parametrize("content", [None, "", "[1]", '{"a": -1}', '{"a": "x"}', "{}"])
def test_bad_timings_are_a_usage_error(project, content):
    if content is not None:
        project.write("timings.json", content)
    project.suite(TEN).pytest("--potato-durations=timings.json").expect(4, "--potato-durations", "timings.json")


def test_one_pause_among_instant_tests_is_not_worth_a_plan(project):
    project.suite(TEN.replace("range(10)", "range(1000)") + "    time.sleep(0.06 * (n == 4))").pytest().expect(0)
    assert not (project.path / ".pytest_cache/v/potato-xdist").exists()
