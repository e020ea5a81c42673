"""Varied suites get the same outcomes and scores with --potato-concurrency as without it."""

import json
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import PRELUDE, comparable
from optional import needs
from overlap import MEETING, finish_all

THREE = MEETING + "three = pytest.mark.parametrize('n', range(3))\n"


def run_both_ways(project, source, options, *texts, code=0, width=3, **env):
    """Concurrently first, while there are no timings that would part the cases that wait for each other."""
    project.suite(THREE + textwrap.dedent(source))
    calls = []
    for how, meet in ((f"--potato-concurrency={width}", width), ("", 1)):
        run = project.start(f"--potato-experiment=d {options.format(meet=meet)} {how}", MEET=meet, **env)
        done = finish_all(run).expect(code, *texts)
        assert "were not forked" not in done.out, done.out
        assert "ResourceWarning" not in done.out, done.out
        calls.append(sorted(project.calls()))
        (project.path / "calls.log").unlink(missing_ok=True)
    concurrent, serial = project.records()
    assert comparable(concurrent) == comparable(serial)
    assert calls[0] == calls[1]


@pytest.mark.slow
def test_fixtures_and_process_wide_state_with_warnings_as_errors(project):
    source = """
    import asyncio, contextlib, io, random, sqlite3, threading, unittest, warnings
    from unittest import mock
    MODEL = {"name": "real"}
    LOCAL = threading.local()
    LOCAL.user = "set at import"

    def answer():
        return "real"

    @pytest.fixture(autouse=True)
    def around(request):
        note(f"before {request.node.name}")
        yield
        note(f"after {request.node.name}")

    @pytest.fixture(scope="module")
    def database():
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            yield connection

    def log(case, read, expected):
        meet("changed")
        case.log_outputs(seen := read())
        case.log_feedback("correct", seen == expected)
        meet("read")

    @three
    def test_fixtures(potato_eval, n, tmp_path, monkeypatch, capsys, request):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("ROW", str(n))
        pathlib.Path("row").write_text(request.node.name)
        print(n)
        read = lambda: [pathlib.Path("row").read_text(), os.environ["ROW"], capsys.readouterr().out]
        log(potato_eval, read, [f"test_fixtures[{n}]", str(n), f"{n}\\n"])

    @three
    @mock.patch.dict(MODEL, name="fake")
    def test_patches(potato_eval, n):
        with mock.patch(f"{__name__}.answer", return_value=n):
            log(potato_eval, lambda: [answer(), MODEL["name"]], [n, "fake"])

    @three
    def test_no_patch_is_left(potato_eval, n, database):
        read = lambda: [answer(), MODEL["name"], LOCAL.user, *database.execute("select ?", [n]).fetchone()]
        log(potato_eval, read, ["real", "real", "set at import", n])

    @three
    def test_streams_seeds_and_warnings(potato_eval, n):
        random.seed(n)
        with contextlib.redirect_stdout(io.StringIO()) as out, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            meet()
            print(n)
            warnings.warn(str(n))
            read = lambda: [out.getvalue(), random.random(), [str(each.message) for each in caught]]
            log(potato_eval, read, [f"{n}\\n", random.Random(n).random(), [str(n)]])

    @three
    def test_signals(potato_eval, n):
        got = []
        signal.signal(signal.SIGALRM, lambda *_: got.append(n))
        log(potato_eval, lambda: signal.raise_signal(signal.SIGALRM) or got, [n])

    @three
    def test_new_folders(potato_eval, n, tmp_path_factory):
        meet()
        log(potato_eval, lambda: len({tmp_path_factory.mktemp("row") for _ in range(30)}), 30)

    @three
    def test_a_warning_is_an_error(potato_eval, n):
        log(potato_eval, lambda: n, n)
        if n == 1:
            warnings.warn("old model")

    @pytest.mark.potato_eval
    class TestUnit(unittest.TestCase):
        def setUp(self):
            self.rows = []

        def check(self, n):
            self.rows.append(n)
            log(self.potato_eval, lambda: self.rows, [n])
            self.assertNotEqual(n, 2)

        def test_row0(self):
            self.check(0)

        def test_row1(self):
            self.check(1)

        def test_row2(self):
            self.check(2)
    """
    # Python's own -W shows the files and sockets that a process leaves open as it exits.
    run_both_ways(project, source, "-W error", "2 failed, 22 passed", code=1, PYTHONWARNINGS="error")
    assert project.record()["aggregate_scores"] == {"correct": 1}


@needs("anyio")
@pytest.mark.skipif(pytest.version_tuple < (8, 2), reason="pytest-asyncio's loop_scope needs it")
def test_event_loops(project):
    source = """
    import asyncio, logging, sys, anyio, pytest_asyncio
    logging.getLogger("asyncio").disabled = True  # in debug mode it prints whole stacks
    JUDGE = asyncio.new_event_loop()

    @pytest.fixture(scope="session")
    def judge():
        yield JUDGE
        JUDGE.close()

    @pytest_asyncio.fixture(scope="session", loop_scope="session")
    async def client():
        return asyncio.get_running_loop()

    @pytest.fixture
    def anyio_backend():
        return "asyncio"

    @three
    def test_the_current_loop_in_a_sync_test(potato_eval, n, judge):
        asyncio.set_event_loop(judge)
        meet()
        potato_eval.log_feedback("correct", asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, n)) == n)

    @three
    @pytest.mark.asyncio(loop_scope="session")
    async def test_a_blocking_call_on_the_sessions_loop(potato_eval, n, client):
        meet()
        potato_eval.log_feedback("correct", asyncio.get_running_loop() is client and client.get_debug())

    @three
    @pytest.mark.anyio
    async def test_anyio(potato_eval, n):
        await anyio.to_thread.run_sync(meet)
        potato_eval.log_feedback("correct", True)

    @three
    @pytest.mark.asyncio
    async def test_a_gathered_task_exits(potato_eval, n):
        async def tool():
            n == 1 and sys.exit(2)

        meet()
        potato_eval.log_feedback("correct", True)
        await asyncio.gather(tool(), asyncio.sleep(0))
    """
    options = "-p asyncio -p anyio --asyncio-debug --tb=no"
    run_both_ways(project, source, options, "12 eval cases ran, and 1 raised an error", code=1)
    assert project.record()["aggregate_scores"] == {"correct": 1}


@pytest.mark.slow
@needs("math_verify")
def test_a_grader_that_times_itself_with_a_signal(project):
    source = """
    from math_verify import parse, verify
    @pytest.mark.parametrize("answer", ["$0.5$", "$1/3$"])
    def test_case(potato_eval, answer):
        meet()
        potato_eval.log_feedback("correct", verify(parse("$1/2$"), parse(answer)))
    """
    run_both_ways(project, source, "", "2 passed", "0.500", width=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    ["-p rerunfailures --reruns 1", pytest.param("-p pytest-retry --retries 1", marks=needs("pytest_retry"))],
)
def test_retries_overlap_and_no_other_case_runs_twice(project, options):
    source = """
    @three
    def test_flaky(potato_eval, n):
        note(f"flaky {n}")
        meet(attempt := calls().count(f"flaky {n}"))
        potato_eval.log_feedback("correct", attempt == 2)
        assert attempt == 2
    @three
    def test_steady(potato_eval, n):
        note(f"steady {n}")
        meet()
        potato_eval.log_feedback("correct", calls().count(f"steady {n}") == 1)
    """
    run_both_ways(project, source, options, "6 eval cases ran; 3 retries")
    assert project.record()["aggregate_scores"] == {"correct": 1}


@needs("pytest_cov")
@pytest.mark.slow
def test_coverage_finds_the_same_lines(project):
    project.write("agent.py", "def answer(n):\n" + "".join(f"    if n == {n}:\n        return {n}\n" for n in range(4)))
    source = """
    import agent
    @three
    def test_case(potato_eval, n):
        meet()
        potato_eval.log_feedback("correct", agent.answer(n) == n)
    """
    run_both_ways(project, source, "-p pytest_cov --cov=agent --cov-report=json:cover{meet}.json", "3 passed")
    for meet in (3, 1):
        covered = json.loads((project.path / f"cover{meet}.json").read_text())["files"]["agent.py"]
        assert covered["executed_lines"] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.slow
@needs("pytest_django", "django")
def test_each_django_case_has_the_database_to_itself(project):
    settings = """
    SECRET_KEY = "test"
    INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth"]
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "TEST": {"NAME": "test.db"}}}
    """
    project.write("site_settings.py", settings)
    source = """
    from django.contrib.auth.models import Group
    @three
    @pytest.mark.django_db
    def test_case(potato_eval, n, settings):
        settings.ROW = n
        Group.objects.create(name=str(n))
        meet()
        potato_eval.log_feedback("correct", [each.name for each in Group.objects.all()] == [str(settings.ROW)])
    """
    run_both_ways(project, source, "-p django --ds=site_settings --no-migrations", "3 passed", " 1 ")


@pytest.fixture
def server():
    class Echo(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.slow
@needs("pytest_recording", "pytest_socket", "pytest_timeout")
def test_cassettes_blocked_sockets_and_time_outs(project, server):
    source = f"""
    import socket, urllib.request, pytest_socket

    @three
    @pytest.mark.vcr
    def test_recorded(potato_eval, n):
        meet()
        with urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/{{n}}") as reply:
            potato_eval.log_feedback("correct", reply.read().decode() == f"/{{n}}")

    @pytest.mark.parametrize("n", [0, pytest.param(1, marks=pytest.mark.disable_socket), 2])
    def test_blocked(potato_eval, n):
        meet()
        try:
            socket.socket().close()
        except pytest_socket.SocketBlockedError:
            potato_eval.log_feedback("correct", n == 1)
        else:
            potato_eval.log_feedback("correct", n != 1)
        meet("tried")

    @pytest.fixture
    def together():
        meet()

    @pytest.mark.parametrize("n", [0, pytest.param(1, marks=pytest.mark.timeout(0.2, func_only=True)), 2])
    def test_slow(potato_eval, together, n):
        potato_eval.log_feedback("correct", True)
        time.sleep(60 * (n == 1))
    """
    (project.path / "cassettes/test_suite").mkdir(parents=True)  # vcrpy fails if two processes make it at once
    options = "-p recording -p socket -p timeout --record-mode=once --disable-warnings"
    # A time-out prints every thread's stack, so a second -q turns the live line's thread off.
    run_both_ways(
        project, source, f"{options} -q", "9 eval cases ran, and 1 raised an error", code=1, no_proxy="127.0.0.1"
    )
    assert project.record()["aggregate_scores"] == {"correct": 1}
    assert sorted(server.paths) == ["/0", "/1", "/2"]  # the serial run played back what the workers had recorded


def test_progress_goes_on_behind_a_slow_case(project):
    conftest = """
def pytest_runtest_logreport(report):
    if report.when == "call" and "PYTEST_XDIST_WORKER" not in os.environ:
        note("shown")
"""
    project.write("conftest.py", PRELUDE + conftest)
    source = """
    @pytest.mark.parametrize("n", range(30))
    def test_case(potato_eval, n):
        note("begun")
        if n == 0 and os.environ["MEET"] != "1":
            wait(lambda: calls().count("shown") == 29)
        potato_eval.log_feedback("correct", n % 2)
    """
    run_both_ways(project, source, "", "30 passed", width=2)


def test_cases_wait_for_a_worker_when_the_system_runs_out_of_threads(project):
    conftest = """
    import threading, pytest

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(node):
        if node.gateway.id == "gw1":
            threading.stack_size(2**50)  # no further thread fits

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown():
        threading.stack_size(0)  # a worker that ends frees some
    """
    project.write("conftest.py", conftest)
    source = """
    @pytest.mark.parametrize("n", range(8))
    def test_case(potato_eval, n):
        meet(count=min(2, int(os.environ["MEET"])))
        potato_eval.log_feedback("correct", n % 2)
    """
    run_both_ways(project, source, "", "8 passed", width=6)
    assert "2 workers started, not 6" in json.dumps(project.records()[0])
