"""With --potato-threads, a suite gets its serial result, or a red run that names the cause."""

import pytest
from test_threads import NEEDS_LOOP_SCOPE, SCORE, cases, peak, starts

THREADS = "--potato-threads --potato-concurrency 4 --potato-experiment=d"
ASYNC = "@pytest.mark.asyncio({})\nasync def test_case(potato_eval, n):"
IMPORTS = """
import contextlib, io, random, sqlite3, threading, warnings
from random import seed
from unittest import mock
"""
CHANGES = {
    "mock.patch('os.getlogin').start()": "used mock.patch at test_suite.py:",
    "mock.patch.dict(os.environ, MODE='b').start()": "used mock.patch",
    "pytest.MonkeyPatch().setattr(os, 'getlogin', None)": "used monkeypatch",
    "os.environ['MODE'] = 'b'": "changed os.environ['MODE']",
    "os.environ.pop('PATH')": "changed os.environ['PATH']",
    "os.chdir('..')": "changed the working folder",
    "signal.signal(signal.SIGALRM, print)": "used signal.signal",
    "seed(1)": "used random.seed",
    "contextlib.redirect_stdout(io.StringIO()).__enter__()": "used redirect_stdout",
    "warnings.catch_warnings().__enter__()": "used catch_warnings",
    "pytest.warns(UserWarning).__enter__()": "used catch_warnings",
}


@pytest.mark.parametrize("how", ["", "-n 1 -p rerunfailures --reruns 1"])
def test_a_change_to_the_process_is_refused_though_the_error_is_swallowed(project, how):
    body = f"with contextlib.suppress(BaseException): exec({[*CHANGES, 'pass', 'pass']}[n])\n{SCORE}"
    later = """
def test_later():
    assert (type(os.getlogin), os.getenv("MODE"), os.getcwd()) == (type(len), None, str(HERE))
"""
    project.suite(IMPORTS + cases(body, len(CHANGES) + 2) + later)
    done = project.pytest(f"{THREADS} {how} --potato-min-pass-rate 0.01")
    done.expect(1, "INCOMPLETE: a case used", "Drop --potato-threads", *CHANGES.values())
    assert "::test_later" not in done.out
    assert "environ({" not in done.out
    assert how or "11 failed, 3 passed" in done.out


def test_resume_repeats_a_case_whose_change_was_refused(project):
    body = f"if n < 2:\n    with contextlib.suppress(Exception): random.seed(n)\n{SCORE}"
    project.suite(IMPORTS + cases(body, 4)).pytest(THREADS).expect(1, "random.seed")
    project.pytest(f"{THREADS} --potato-resume").expect(1, "random.seed")
    project.pytest("--potato-experiment=d --potato-resume").expect(0, "\n4 eval cases ran")
    assert starts(project) == [0, 0, 0, 1, 1, 1, 2, 3]


def test_harmless_changes_stay_green(project):
    project.write("lazy.py", "import os, random\nos.environ['LAZY'] = '1'\nrandom.seed(0)")
    project.write(
        "site-packages/library.py",
        """
        import os, warnings

        def call():
            with warnings.catch_warnings():
                os.environ["LIBRARY"] = "1"
        """,
    )
    body = """wait(begun(4))
import lazy, library
library.call()
os.environ.setdefault("DEFAULT", "1")
os.environ["PATH"] = os.environ["PATH"]
os.chdir(HERE)
random.Random(n).seed(n)
assert sys.version_info >= (3, 14) or asyncio.get_event_loop().run_until_complete(asyncio.sleep(0, 1))
assert not list(tmp_path_factory.mktemp("case").iterdir())"""
    alone = "@pytest.mark.potato_eval\ndef test_alone(): random.seed(0)"
    project.suite(IMPORTS + cases(body, 64, "def test_case(potato_eval, n, tmp_path_factory):") + alone)
    project.pytest(f"{THREADS} --potato-concurrency 64 -o pythonpath=site-packages").expect(0, "65 passed")


def test_a_body_that_fails_for_its_thread_or_replaces_stdout_names_the_cause(project):
    body = """if n == 0:
    signal.set_wakeup_fd(-1)
if n == 1:
    hidden[0].cursor()
if n == 2:
    wait(lambda: {"-0", "-1"} <= {*calls()})
    time.sleep(0.3)
    sys.stdout = io.StringIO()"""
    project.suite(f"{IMPORTS}hidden = [sqlite3.connect(':memory:')]{cases(body, 3)}")
    project.pytest(f"{THREADS} -s").expect(1, "needs the main thread", "SQLite connection", "replaced sys.stdout")


@pytest.mark.parametrize(
    ("setup", "use", "note"),
    [
        ("state = threading.local(); state.x = 1", "state.x", "test_suite.state holds a threading.local"),
        ("db = sqlite3.connect(':memory:')", "db.cursor()", "test_suite.db holds a SQLite connection"),
        ("db = sqlite3.connect(':memory:', check_same_thread=False)", "wait(begun(4)), db.cursor()", ""),
    ],
)
def test_cases_stay_on_the_main_thread_if_an_object_is_tied_to_it(project, setup, use, note):
    project.suite(IMPORTS + setup + cases(use, 4)).pytest(f"{THREADS} -W error").expect(0, "4 passed", note)
    assert peak(project) == (1 if note else 4)


def test_pytest_retry_repeats_only_the_case_that_failed(project):
    project.suite(cases(f"wait(begun(4))\n{SCORE}\nassert n != 1 or not first_time()"))
    project.pytest(f"{THREADS} -p pytest-retry --retries 1").expect(0, "12 passed")
    assert starts(project) == sorted([*range(12), 1])


@NEEDS_LOOP_SCOPE
@pytest.mark.parametrize("scope", ["function", "module"])
def test_sys_exit_in_a_task_errors_its_own_case(project, scope):
    body = """async def task():
    sys.exit(2)

await await_(begun(4))
if n == 2:
    await asyncio.gather(task(), return_exceptions=True)
await await_(lambda: '-2' in calls())"""
    project.suite(cases(body, 4, ASYNC.format(f"loop_scope='{scope}'")))
    project.pytest(f"{THREADS} -p asyncio").expect(1, "SystemExit: 2")
    assert list(project.outcomes().values()) == ["passed", "passed", "errored", "passed"]


def test_pytest_socket_holds_for_the_whole_of_each_case(project):
    body = "import socket\ntime.sleep(0.02 * n)\nwith pytest.raises(Exception, match='socket'): socket.socket()"
    project.suite(f"pytestmark = pytest.mark.disable_socket{cases(body, 4)}")
    project.pytest(f"{THREADS} -p socket").expect(0, "the disable_socket mark: 4 cases")


def test_a_loop_factory_is_honoured(project):
    hook = """
import asyncio, pytest

class Custom(asyncio.SelectorEventLoop):
    is_custom = True

@pytest.hookimpl(optionalhook=True)
def pytest_asyncio_loop_factories():
    return {"custom": Custom}
"""
    pytest.importorskip("pytest_asyncio", "1.4")
    project.write("conftest.py", hook)
    project.suite(cases("assert asyncio.get_running_loop().is_custom", 2, ASYNC.format("")))
    project.pytest(f"{THREADS} -p asyncio").expect(0, "a custom event loop")


@pytest.mark.slow
@pytest.mark.parametrize("sleep", ["time.sleep", "await asyncio.sleep"])
def test_a_blocking_call_gets_a_note_and_debug_mode_is_kept(project, sleep):
    body = f"await await_(begun(4))\n{sleep}(0.5)\nassert asyncio.get_running_loop().get_debug()"
    pytest.importorskip("pytest_asyncio", "1.2")
    done = project.suite(cases(body, 4, ASYNC.format(""))).pytest(f"{THREADS} -p asyncio --asyncio-debug").expect(0)
    assert ("blocked the event loop at test_suite.py:" in done.out) == (sleep == "time.sleep")


def test_cases_wait_for_a_thread_when_the_system_has_no_more(project):
    limit = """
import threading
start = threading.Thread.start

def limited(thread):
    if threading.active_count() >= 5:
        raise RuntimeError("can't start new thread")
    start(thread)

threading.Thread.start = limited
"""
    project.suite(limit + cases("wait(begun(2))")).pytest(THREADS).expect(0, "12 passed")
    assert (peak(project), starts(project)) == (2, list(range(12)))


def test_an_object_from_another_cases_loop_fails_the_run_though_the_error_is_swallowed(project):
    body = """wait(begun(2))
with contextlib.suppress(Exception):
    asyncio.run(asyncio.wait_for(shared.wait(), 0.05))"""
    project.suite(f"{IMPORTS}import asyncio\nshared = asyncio.Event(){cases(body, 2)}")
    project.pytest(THREADS).expect(1, "another case's event loop")
