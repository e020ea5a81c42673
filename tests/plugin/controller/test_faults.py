import shlex
import signal
import socket
import subprocess
import sys

import pytest
from harness import TEN, comparable, finish, kill_group, wait_until

RECORD = "--potato-experiment=d"
GATE = "--potato-threshold correct=0.5"


def ten_where_the_fourth(action):
    return f"{TEN}    if n == 3: {action}\n"


@pytest.mark.parametrize("how", ["", "-n 2"])
def test_every_case_has_exactly_one_outcome(project, how):
    project.suite("""
    pytestmark = pytest.mark.potato_eval

    @pytest.fixture
    def bad_setup():
        raise OSError

    @pytest.fixture
    def bad_teardown():
        yield
        raise OSError

    def test_passed():
        pass

    def test_failed():
        assert False

    def test_errored():
        raise KeyError

    def test_setup(bad_setup, potato_eval):
        pass

    def test_teardown(bad_teardown):
        pass

    @pytest.mark.skip
    def test_skipped():
        pass

    @pytest.mark.parametrize("n", [])
    def test_empty(n):
        pass

    @pytest.mark.xfail
    def test_xfailed():
        assert False

    @pytest.mark.xfail(strict=True)
    def test_xpassed():
        pass
    """)
    project.suite("pytest.importorskip('absent')", "test_optional.py")
    tally = "7 of 9 eval cases ran, 2 failed an assertion, 3 raised an error, and 1 failed as expected; 2 skipped"
    project.pytest(how).expect(1, tally, "1 module skipped whole, so not counted: test_optional.py")


@pytest.fixture
def skipping(project):
    """Ten cases, of which a mark skips all but the first RUN."""
    skips = "[pytest.param(n, marks=pytest.mark.skipif(n >= int(os.environ['RUN']), reason='')) for n in range(10)]"
    return project.suite(TEN.replace("range(10)", skips))


def test_skipped_cases_show_in_the_count(skipping):
    skipping.pytest(GATE, RUN=5).expect(0, "5 of 10", "correct: 5 cases excused by a mark")


def test_all_skipped_is_red_under_a_gate(skipping):
    skipping.pytest(GATE, RUN=0).expect(1, "correct is not judged")


def test_all_skipped_is_red_in_a_recorded_run(skipping):
    skipping.pytest(RECORD, RUN=0).expect(1, "every eval case was skipped")


def test_all_skipped_is_green_without_a_gate_or_a_record(skipping):
    skipping.pytest(RUN=0).expect(0)


HARD_CASES = ", ".join(f"test_suite.py::test_case[{n}]" for n in range(5, 8)) + " and 2 more"


@pytest.mark.parametrize(
    ("option", "code", "texts"),
    [
        pytest.param(
            "", 1, ["THRESHOLD FAILED: correct", f"5 cases have no score for 'correct': {HARD_CASES}"], id="by default"
        ),
        pytest.param("--potato-unscored zero", 1, ["correct = 0.500 < 0.9"], id="counted as zero"),
        pytest.param("--potato-unscored ignore", 0, ["left out"], id="unless they are ignored"),
    ],
)
def test_an_agent_that_throws_on_its_hard_cases_does_not_score_full_marks(project, option, code, texts):
    project.suite(TEN.replace("note(n)", "if n >= 5: raise TimeoutError"))
    project.pytest(f"--potato-threshold correct=0.9 --potato-min-pass-rate 0.5 {option}").expect(code, *texts)


@pytest.mark.parametrize(("mark", "code"), [("xfail", 1), ("xfail(raises=TimeoutError)", 0)])
def test_xfail_excuses_only_the_exception_that_it_names(project, mark, code):
    project.suite(f"{TEN}@pytest.mark.{mark}\ndef test_hard(potato_eval): raise TimeoutError(potato_eval)")
    project.pytest(GATE).expect(code, "1 xfailed")


@pytest.mark.parametrize("mode", ["load", "worksteal"])
def test_a_killed_worker_loses_no_score(project, mode):
    project.suite(ten_where_the_fourth("die()")).pytest(f"-n 2 --dist {mode} {RECORD}").expect(
        1, "10 eval cases ran, and 1 crashed"
    )
    result = project.results()["test_case[3]"]
    assert (result["outcome"], result["scores"], result["outputs"]) == ("crashed", {"correct": 1}, "answer 3")
    assert project.record()["aggregate_scores"] == {"correct": 0.6}


@pytest.mark.parametrize("mode", ["loadfile", "loadscope", "loadgroup"])
def test_a_case_that_a_scheduler_runs_again_counts_once(project, mode):
    if mode == "loadgroup":
        pytest.importorskip("xdist", "3.9")  # older ones hand a dead worker's finished groups out again, and may hang
    project.suite(ten_where_the_fourth("first_time() and die()"))
    project.pytest(f"-n 2 --dist {mode} {RECORD}").expect(1, "10 eval cases", "test_case[3]")
    assert project.record()["aggregate_scores"] == {"correct": 0.6}


@pytest.mark.parametrize(
    ("action", "how", "code", "reason"),
    [
        ("pytest.exit('enough', returncode=0)", "", 1, ("only 3 of 10 tests ran.", "Stopped: enough")),
        ("assert False", "-x", 1, ("only 4 of 10 tests ran.", "Stopped: stopping after 1 failures")),
        ("assert False", "-x -n 1", 2, ("only 4 of 10 tests ran",)),
        ("raise KeyboardInterrupt", "", 2, ("only 3 of 10 tests ran.", "Stopped: interrupted")),
        ("die()", "-n 1 --max-worker-restart 0", 1, ("only 4 of 10 tests ran",)),
    ],
)
def test_an_interrupted_run_is_never_green(project, action, how, code, reason):
    done = project.suite(ten_where_the_fourth(action)).pytest(f"{how} {GATE} {RECORD} --potato-min-pass-rate 0")
    done.expect(code, *reason, "verdict: INCOMPLETE", "not recorded")
    assert not project.records()


@pytest.mark.slow
@pytest.mark.parametrize("sign", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_controller_alone_loses_nothing(project, sign):
    process = project.suite(TEN + "    note('accepted')\n    time.sleep(0.3)").start(
        f"-n 2 --potato-shard 1/1 {RECORD}"
    )
    wait_until(lambda: "accepted" in project.calls())
    process.send_signal(sign)
    assert finish(process).code != 0
    project.command("merge --allow-partial").expect(3, "recorded experiment")
    assert sum(bool(result["scores"]) for result in project.record()["results"]) >= project.calls().count("accepted")


@pytest.mark.parametrize("action", ["os._exit(0)", "1 / 0"])
def test_a_worker_that_dies_in_its_own_sessionfinish_hides_no_miss(project, action):
    project.write(
        "conftest.py",
        f"import os\ndef pytest_sessionfinish(session): hasattr(session.config, 'workerinput') and {action}",
    )
    done = project.suite(TEN).pytest("-n 2 --max-worker-restart 1 --potato-threshold correct=0.8")
    assert done.code == 1
    assert "THRESHOLD FAILED: correct = 0.600 < 0.8" in done.out


def test_a_crash_in_collection_is_not_an_empty_part(project):
    done = project.suite("die()").pytest("-n 1 --max-worker-restart 0 --potato-shard 1/1")
    assert done.code != 0
    project.command("merge").expect(3, "stopped before it had collected")


@pytest.mark.parametrize("how", ["", "-n 2"])
def test_a_full_disk_stops_the_run_and_keeps_what_was_written(project, how):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, resource.RLIM_INFINITY))"
    project.suite(TEN.replace('f"answer {n}"', '"x" * int(os.environ["SIZE"])').replace("note(n)", limit))
    done = project.pytest(f"{how} {GATE} --potato-min-pass-rate 0 --potato-shard 1/1", SIZE=9_000)
    assert done.code in (1, 2)
    done.expect(done.code, "can't write the shard", "INCOMPLETE")
    project.command("merge").expect(3, "can't write the shard")
    project.pytest(f"{GATE} --potato-shard 1/1 --potato-resume --potato-may-differ=SIZE", SIZE=1).expect(0, "kept")
    project.command("merge").expect(0, "10 of 10")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["", "-n 2"])
@pytest.mark.parametrize(("limit", "code"), [(1, 1), (10**9, 0)])
def test_a_failed_write_leaves_the_run_incomplete_though_the_test_swallows_it(project, how, limit, code):
    project.suite(f"""
    from resource import RLIM_INFINITY, RLIMIT_FSIZE, setrlimit

    @pytest.mark.parametrize("n", range(50))
    def test_case(potato_eval, n):
        if n == 23 and first_time():
            setrlimit(RLIMIT_FSIZE, ({limit}, RLIM_INFINITY))
        try:
            potato_eval.log_feedback("correct", n < 40)
        except Exception:
            pass
        setrlimit(RLIMIT_FSIZE, (RLIM_INFINITY, RLIM_INFINITY))
    """)
    options = f"{GATE} --potato-unscored=ignore"
    done = project.pytest(f"{how} {options}")
    assert (min(done.code, 1), "INCOMPLETE: can't write the shard" in done.out) == (code, bool(code)), done.out
    project.pytest(f"{options} --potato-resume").expect(0, "50 of 50")


def test_an_unwritable_store_stops_a_part(project):
    project.suite(TEN).write("eval_store", "a file in the way")
    project.pytest("--potato-shard 1/2").expect(4, "can't write the shard")


def test_an_unwritable_store_fails_the_run_and_keeps_its_shards(project):
    blocker = project.suite(TEN).write("eval_store", "a file in the way")
    done = project.pytest(f"{RECORD} {GATE}").expect(1, "can't record the run", "verdict: FAILED")
    blocker.unlink()
    remedy = done.out.split("then run: potato-xdist ")[1].splitlines()[0]
    project.command(remedy).expect(0, "recorded experiment: ci-0001")


def test_a_workers_file_that_vanishes_during_the_run_is_named(project):
    project.suite(ten_where_the_fourth("[path.unlink() for path in HERE.rglob('*-gw0.jsonl')]"))
    project.pytest(f"-n 1 {GATE}").expect(1, "-gw0.jsonl is missing")


def test_a_worker_that_cannot_see_the_controllers_disk_loses_nothing(project):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace to hide the controller's folder")
    source = "assert not os.listdir(os.environ['HIDDEN'])\n    note(n)"
    project.suite(ten_where_the_fourth("die()").replace("note(n)", source))
    remote = project.path.parent / "remote"
    remote.mkdir()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    serve = shlex.join([sys.executable, "-u", "-m", "execnet.script.socketserver", address])
    script = f"mount -t tmpfs none {shlex.quote(str(project.path))} && exec {serve}"
    server = project.spawn(["unshare", "-rm", "sh", "-c", script], cwd=remote, HIDDEN=project.path)
    try:
        assert "Accept loop" in server.stdout.readline()
        for name in ("pytest.ini", "test_suite.py"):
            (remote / name).write_bytes((project.path / name).read_bytes())
        arguments = f"--dist load --tx socket={address}//chdir=. --max-worker-restart 0 --potato-shard 1/1 {RECORD}"
        project.pytest(arguments).expect(1, "4 of 10 eval cases ran, and 1 crashed; 6 not run")
    finally:
        kill_group(server)
        server.communicate()
    project.command("merge --allow-partial").expect(3)
    assert project.results()["test_case[3]"]["scores"] == {"correct": 1}
    assert not project.calls()
    assert not list(remote.rglob("*.jsonl"))
    assert (remote / "calls.log").exists()


def test_workers_in_another_folder_give_the_same_result(project):
    project.suite(TEN).pytest(RECORD).expect(0)
    project.suite(TEN, "../elsewhere/test_suite.py").write("../elsewhere/pytest.ini", "[pytest]")
    project.pytest(f"{RECORD} --dist load --tx 2*popen//chdir=../elsewhere").expect(0)
    assert comparable(project.records()[0]) == comparable(project.record())
    assert len(project.calls()) == 10


@pytest.mark.parametrize(
    ("action", "code", "message"),
    [("raise KeyboardInterrupt", 2, "--potato-resume"), ("pytest.exit('done', returncode=0)", 1, "THRESHOLD FAILED")],
)
def test_a_stop_while_the_session_finishes_is_never_green(project, action, code, message):
    project.write("conftest.py", f"import pytest\ndef pytest_sessionfinish(): {action}")
    project.suite(TEN).pytest("--potato-threshold correct=0.8").expect(code, message)


def test_ctrl_c_where_python_knows_no_line_is_an_interruption(project):
    project.write(
        "conftest.py",
        """
        def stop():
            raise KeyboardInterrupt

        stop.__code__ = stop.__code__.replace(co_linetable=bytes([0xFF]) * 9)  # "no location", for each instruction

        def pytest_runtest_logfinish(nodeid):
            if "9" in nodeid:
                stop()
        """,
    )
    assert "PASSED" not in project.suite(TEN).pytest().expect(2, "interrupted").out
