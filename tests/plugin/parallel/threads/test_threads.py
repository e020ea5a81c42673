"""Overlap is shown by cases that can only pass if others run beside them, never by timing."""

import json
import signal
from itertools import accumulate
from xml.etree import ElementTree

import pytest
from harness import comparable, finish, slow_after, wait_until

RECORD = "--potato-experiment=d"
NEEDS_LOOP_SCOPE = pytest.mark.skipif(pytest.version_tuple < (8, 2), reason="pytest-asyncio's loop_scope needs it")
WAITING = """
import asyncio, contextlib, logging, sys

def calls():
    return (HERE / "calls.log").read_text().split()

def until(condition):
    for _ in range(4000):
        if condition():
            return
        yield 0.005
    raise TimeoutError("no overlap")

def wait(condition):
    for pause in until(condition):
        time.sleep(pause)

async def await_(condition):
    for pause in until(condition):
        await asyncio.sleep(pause)

@contextlib.contextmanager
def in_flight(n):
    note(f"+{n}")
    try:
        yield
    finally:
        note(f"-{n}")

def begun(count):
    return lambda: sum(call[0] == "+" for call in calls()) >= count
"""


def cases(body, count=12, head="def test_case(potato_eval, n):"):
    lines = "".join(f"\n        {line}" for line in body.splitlines())
    return f"{WAITING}@pytest.mark.parametrize('n', range({count}))\n{head}\n    with in_flight(n):{lines}\n"


def peak(project):
    return max(accumulate(1 if call[0] == "+" else -1 for call in project.calls() if call[0] in "+-"))


def starts(project):
    return sorted(int(call) for call in project.calls() if call[0] == "+")


SCORE = "potato_eval.log_feedback('correct', n % 2)"
MEET = f"wait(begun(int(os.environ['MEET'])))\ntime.sleep(0.02)\n{SCORE}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "limit"),
    [("", 5), ("-n 2", 5), ("-n 3", 2), ("-n 2", 1), ("-n 2 --dist worksteal", 4), ("--potato-shard 1/1", 3)],
)
def test_a_job_reaches_its_limit_and_never_passes_it(project, how, limit):
    project.suite(cases(MEET)).pytest(f"{how} --potato-threads --potato-concurrency {limit}", MEET=limit).expect(
        0, "12 passed", "0.500"
    )
    assert (peak(project), starts(project)) == (limit, list(range(12)))


@pytest.mark.parametrize(
    ("option", "limit"), [("--potato-threads -n 2", 3), ("--potato-threads --potato-concurrency 2", 2), ("-n 2", 2)]
)
def test_the_marker_sets_a_limit_and_the_option_caps_it(project, option, limit):
    project.suite("pytestmark = pytest.mark.potato_eval(concurrency=3)" + cases(MEET)).pytest(
        option, MEET=limit
    ).expect(0)
    assert peak(project) == limit


def test_a_slow_case_holds_no_other_back_and_the_result_is_the_same(project):
    body = f"""if n == 0:
    wait(begun(int(os.environ["MEET"])))
{SCORE}
assert n != 4"""
    project.suite(cases(body))
    project.pytest(f"{RECORD} --potato-threads --potato-concurrency 2", MEET=12).expect(1, "1 failed, 11 passed")
    project.pytest(RECORD, MEET=1).expect(1)
    assert comparable(project.records()[0]) == comparable(project.record())


@pytest.mark.parametrize("has_own_loop", [False, True])
def test_cases_that_pass_are_reported_ahead_of_a_slow_one_and_each_runs_once(project, has_own_loop):
    hooks = "def pytest_runtest_logfinish(nodeid): open('reported.log', 'a').write(nodeid.split('[')[1][:-1] + ' ')"
    own_loop = """
def pytest_runtestloop(session):
    for item, following in zip(items := session.items[:], [*items[1:], None]):
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
    return True
"""
    project.write("conftest.py", hooks + own_loop * has_own_loop)
    slow = "begun(12)" if has_own_loop else "lambda: '9' in (HERE / 'reported.log').read_text().split()"
    reported = project.write("reported.log", "")
    body = f"""if n == 1:
    wait({slow})
    time.sleep(0.2)
{SCORE}
assert n != 4"""
    project.suite(cases(body))
    project.pytest("--potato-threads --potato-concurrency 2").expect(1, "1 failed, 11 passed")
    assert starts(project) == [*range(12)]
    assert reported.read_text().split()[-3:] == (["9", "10", "11"] if has_own_loop else ["1", "4", "11"])


@NEEDS_LOOP_SCOPE
@pytest.mark.parametrize("scope", ["function", "module"])
@pytest.mark.parametrize("how", ["", "-n 2"])
def test_async_bodies_overlap_on_their_fixtures_loop(project, scope, how):
    fixture = """
import pytest_asyncio

@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def loop():
    return asyncio.get_running_loop()
"""
    head = f"@pytest.mark.asyncio(loop_scope='{scope}')\nasync def test_case(potato_eval, n, loop):"
    body = (
        f"await await_(begun(4))\nassert (asyncio.get_running_loop() is loop) == {scope == 'module'}\n{SCORE}\nassert n"
    )
    done = project.suite(fixture + cases(body, head=head)).pytest(
        f"-p asyncio {how} --potato-threads --potato-concurrency 4"
    )
    done.expect(1, "1 failed, 11 passed", "assert 0")
    assert (peak(project), starts(project)) == (4, list(range(12)))


def test_bodies_run_only_between_setup_and_teardown_and_only_unless_skipped(project):
    project.suite(f"""{WAITING}
@pytest.fixture(scope="module", params=["a", "b"])
def server(request):
    state = [request.param]
    yield state
    state.clear()
MARKS = [[], [], pytest.mark.skip, pytest.mark.skipif(True, reason=""), pytest.mark.xfail(run=False), pytest.mark.skipif(False, reason="")]
class TestAgent:
    @pytest.mark.parametrize("n", [pytest.param(n, marks=marks) for n, marks in enumerate(MARKS)])
    def test_case(self, potato_eval, server, n):
        with in_flight(n):
            wait(begun(3 if server == ["a"] else 6))
            time.sleep(0.01 * n)
            assert potato_eval.test_id.endswith(f"[{{server[0]}}-{{n}}]")
""")  # noqa: E501
    project.pytest("--potato-threads --potato-concurrency 8").expect(0, "6 passed, 4 skipped, 2 xfailed")
    assert (peak(project), starts(project)) == (3, [0, 0, 1, 1, 5, 5])


@pytest.mark.parametrize("how", ["", "-n 1"])
def test_cases_that_cannot_overlap_run_alone_and_every_obstacle_is_listed_first(project, how):
    project.suite(f"""{WAITING}
from unittest import mock
pytestmark = [pytest.mark.potato_eval, pytest.mark.parametrize("n", range(2))]

def work(n):
    with in_flight(n):
        time.sleep(0.02)

def test_fixture(n, tmp_path, client):
    work(n)

@mock.patch.dict(os.environ, A="1")
def test_patched_dict(n):
    work(n)

@mock.patch("os.getcwd")
def test_patched(patched, n):
    work(n)

@pytest.mark.skipif("sys.maxsize")
def test_string(n):
    work(9)
""")
    project.suite(cases("pass", 2), "hooked/test_hooked.py")
    project.write(
        "hooked/conftest.py",
        """
        import pytest

        def pytest_runtest_setup():
            pytest.skip()
        """,
    )
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture
        def client():
            pass
        """,
    )
    reasons = [
        "10 eval cases will run one at a time",
        "fixture tmp_path (from pytest): 2 cases",
        "fixture client (from conftest.py): 2 cases",
        "a mock.patch decorator: 4 cases",
        "pytest_runtest_setup in a conftest.py",
    ]
    out = project.pytest(f"{how} --potato-threads --potato-concurrency 8").expect(0, "6 passed, 4 skipped").out
    assert [out.partition("[100%]")[0].count(reason) for reason in reasons] == [1] * 5, out
    assert "10 eval cases could not overlap" in out
    assert (peak(project), starts(project)) == (1, [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize("how", slow_after(1, ["", "-n 2", "--capture=sys"]))
def test_outcomes_output_logs_and_durations_belong_to_their_case(project, how):
    body = """wait(begun(6))
for _ in range(20):
    print(f"out{n}")
    print(f"err{n}", file=sys.stderr)
    logging.info(f"log{n}")
    time.sleep(0.002)
if n == 0:
    time.sleep(1)
if n == 2:
    pytest.skip("two")
if n == 3:
    raise KeyError("three")
if n == 4:
    pytest.xfail("four")
assert n != 5, 'five'"""
    options = f"{how} {RECORD} --potato-threads --potato-concurrency 6"
    options += " --log-level INFO --junitxml=out.xml -o junit_logging=all"
    project.suite(cases(body, 6)).pytest(options).expect(1, "KeyError: 'three'", "AssertionError: five")
    assert list(project.outcomes().values()) == ["passed", "passed", "skipped", "errored", "xfailed", "failed"]
    for test in ElementTree.parse(project.path / "out.xml").iter("testcase"):
        n, text = test.get("name")[-2], "".join(each.text for each in test if each.tag.startswith("system"))
        words = [word for word in text.split() if word[:-1] in ("out", "err", "log")]
        assert n in "24" or sorted(words) == [f"err{n}"] * 20 + [f"log{n}"] * 20 + [f"out{n}"] * 20
    durations = [result["duration"] for result in project.results().values()]
    assert (durations[0] >= 1, min(durations) >= 0.04) == (True, True)


def test_exitfirst_starts_nothing_new(project):
    body = f"wait(begun(3))\nassert n != 2\nwait(lambda: '-2' in calls())\ntime.sleep(0.2)\n{SCORE}"
    project.suite(cases(body)).pytest("-x --potato-threads --potato-concurrency 3").expect(1, "only 3 of 12 tests ran")
    assert starts(project) == [0, 1, 2]


def test_exitfirst_stops_the_other_workers(project):
    project.suite(cases("assert n\ntime.sleep(0.5)", 60)).pytest(
        "-x -n 2 --potato-threads --potato-concurrency 4"
    ).expect(2, "INCOMPLETE")
    assert len(starts(project)) < 20


@pytest.mark.slow
@pytest.mark.parametrize("loop", [None, "function", pytest.param("module", marks=NEEDS_LOOP_SCOPE)])
def test_ctrl_c_starts_nothing_new_and_resume_finishes(project, loop):
    go = "lambda: (HERE / 'go.log').exists()"
    arguments = "loop_scope='module'" if loop == "module" else ""
    head = f"@pytest.mark.asyncio({arguments})\nasync def test_case(potato_eval, n):"
    project.suite(cases(f"await await_({go})\n{SCORE}", head=head) if loop else cases(f"wait({go})\n{SCORE}"))
    process = project.start("-p asyncio --potato-threads --potato-concurrency 3")
    wait_until(lambda: len(project.calls()) == 3)
    process.send_signal(signal.SIGINT)
    if not loop:
        assert any("waiting for 3 eval cases" in line for line in process.stdout)
        project.write("go.log", "")
    done = finish(process)
    assert (done.code, starts(project)) == (2, [0, 1, 2])
    assert f"only {0 if loop else 3} of 12 tests ran" in done.out
    project.write("go.log", "")
    project.pytest("-p asyncio --potato-threads --potato-concurrency 3 --potato-resume").expect(0, "12 of 12")
    assert len(starts(project)) == (15 if loop else 12)


KILLS = f"""{SCORE}
if n < 2 and not (HERE / 'once.log').exists():
    time.sleep(60)
if n == 7:
    wait(begun(8))  # on a busy machine, 0 and 1 may be the last to begin
if n == 7 and (first_time() or os.environ.get('ALWAYS')):
    die()"""


def test_a_kill_blames_no_case_in_flight_and_resume_reruns_none_that_ended(project):
    options = f"{RECORD} --potato-shard 1/1 --potato-threads --potato-concurrency 3"
    project.suite(cases(KILLS)).pytest(options).expect(-9)
    project.command("merge").expect(3, "5 of 12 eval cases ran; 7 not run", "8 of 12")
    project.pytest(f"{options} --potato-resume").expect(0, "\n12 eval cases ran")
    assert starts(project) == sorted([*range(12), 0, 1, 7])


def test_a_case_that_kills_its_worker_is_found_by_running_alone(project):
    project.suite(cases(KILLS)).pytest(f"{RECORD} -n 1 --potato-threads --potato-concurrency 3", ALWAYS=1).expect(
        1, "12 eval cases ran, and 1 crashed"
    )
    assert project.outcomes()["test_case[7]"] == "crashed"
    assert starts(project) == sorted([*range(12), 0, 1, 7])


@pytest.mark.parametrize("method", slow_after(1, ["signal", "thread"]))
@pytest.mark.parametrize("is_async", [False, True])
def test_a_timeout_runs_from_each_bodys_own_start(project, method, is_async):
    sleep = "await asyncio.sleep" if is_async else "time.sleep"
    head = "@pytest.mark.asyncio\nasync " * is_async + "def test_case(potato_eval, n):"
    project.suite(cases(f"{SCORE}\n{sleep}([0.7, 1.5, 60, 0][n])\npotato_eval.log_feedback('late', 1)", 4, head))
    options = (
        f"-p asyncio -p timeout --timeout 1 --timeout-method {method} {RECORD} --potato-threads --potato-concurrency 4"
    )
    project.pytest(options).expect(1, "Timeout (>1.0s)", "2 of 4")
    assert list(project.outcomes().values()) == ["passed", "errored", "errored", "passed"]


def test_a_retry_runs_the_body_again_and_counts_alone(project):
    project.suite(
        cases(f"potato_eval.log_feedback('again', not first_time(n))\n{SCORE}\nassert calls().count(f'+{{n}}') > n % 2")
    )
    done = project.pytest(f"-p rerunfailures --reruns 1 -x {RECORD} --potato-threads --potato-concurrency 3").expect(
        0, "6 retries"
    )
    assert project.record()["aggregate_scores"] == {"again": 0.5, "correct": 0.5}, done.out
    assert peak(project) <= 3


def test_the_longest_cases_start_first_once_their_times_are_known(project):
    project.suite(cases("time.sleep(0.2 if n == 7 else 0.01)", 8)).pytest(
        "--potato-threads --potato-concurrency 2"
    ).expect(0)
    assert "test_suite.py::test_case[7]" in json.loads(
        (project.path / ".pytest_cache/v/potato-xdist/timings").read_text()
    )
    for option, is_early in (("", True), ("--ff", False)):
        (project.path / "calls.log").unlink()
        project.pytest(f"--potato-threads --potato-concurrency 2 {option}").expect(0)
        assert ("+7" in [call for call in project.calls() if call[0] == "+"][:3]) == is_early


def test_workers_that_relay_their_shards_overlap_too(project):
    workers = "--dist load --tx 2*popen//chdir=."
    project.suite(cases(MEET)).pytest(f"{workers} --potato-threads --potato-concurrency 6", MEET=6).expect(
        0, "12 of 12"
    )
    assert peak(project) == 6
