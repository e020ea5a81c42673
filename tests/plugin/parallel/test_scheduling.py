"""What runs where and when under --potato-concurrency, and how such a run stops. No process may outlive it."""

import json
import os
import signal
import textwrap
from collections import defaultdict

import pytest
from harness import PRELUDE, slow_after, wait_until
from overlap import MEETING, finish_all

# Each test notes "+ name pid" as it begins and "- name pid" as it ends.
TRACED = """
@pytest.fixture(autouse=True)
def traced(request):
    note(f"+ {request.node.name} {os.getpid()}")
    yield
    note(f"- {request.node.name} {os.getpid()}")
"""
CASES = """
@pytest.mark.parametrize("n", range(9))
def test_case(potato_eval, n):
    potato_eval.log_feedback("correct", n % 2)
    meet()
"""


def write(project, source, name="test_suite.py"):
    return project.suite(MEETING + TRACED + textwrap.dedent(source), name)


def start(project, options="", meet=3, **env):
    return project.start(f"--potato-experiment=d --potato-concurrency=3 {options}", MEET=meet, **env)


def run(project, options="", **env):
    return finish_all(start(project, options, **env))


def begun(project, prefix=""):
    """(name, pid) of each test, in the order that they began."""
    return [tuple(call.split()[1:]) for call in project.calls() if call.startswith(f"+ {prefix}")]


def peak(project, beside="", among=""):
    """The most tests named `among` that were in flight, while one named `beside` was."""
    running, most = set(), 0
    for sign, name, _ in map(str.split, project.calls()):
        (running.add if sign == "+" else running.discard)(name)
        if any(each.startswith(beside) for each in running):
            most = max(most, sum(each.startswith(among) for each in running))
    return most


def test_each_limit_is_reached_and_never_passed(project):
    source = "".join(
        f"""
@pytest.mark.potato_eval({argument})
@pytest.mark.parametrize("n", range({2 * limit}))
def test_{name}(potato_eval, n):
    meet(count={limit})
    time.sleep(0.03)
"""
        for name, argument, limit in [("free", "", 3), ("two", "concurrency=2", 2), ("one", "concurrency=1", 1)]
    )
    run(write(project, source + source.replace("test_", "test_again_").replace("()\n", "(concurrency=9)\n"))).expect(0)
    for prefix in ("test_", "test_again_"):
        assert [peak(project, prefix + name) for name in ("free", "two", "one")] == [3, 2, 1]


def test_no_case_overtakes_one_that_waits_for_a_slow_worker(project):
    conftest = """
def pytest_runtest_logfinish(nodeid):
    if nodeid.endswith("first[0]") and "PYTEST_XDIST_WORKER" in os.environ:  # by now it holds the next case
        first_time("slow")
        time.sleep(0.3)
"""
    project.write("conftest.py", PRELUDE + conftest)
    source = """
    @pytest.mark.parametrize("n", range(2))
    def test_first(potato_eval, n):
        meet()
        wait(lambda: n == 0 or (HERE / "slow.log").exists())

    @pytest.mark.potato_eval(concurrency=1)
    def test_alone():
        pass

    def test_later(potato_eval):
        pass
    """
    run(write(project, source), "--potato-concurrency=2", meet=2).expect(0)
    assert [name for name, _ in begun(project)[2:]] == ["test_alone", "test_later"]


@pytest.mark.parametrize(("option", "width"), [("", 1), ("-n 2", 2)])
def test_plain_tests_run_no_wider_than_without_the_option(project, option, width):
    plain = f"""
@pytest.mark.parametrize("n", range(4))
def test_plain_NAME(n):
    meet(count={width})
    time.sleep(0.02)
"""
    write(project, plain.replace("NAME", "a") + CASES.replace("meet()", "meet(count=2)") + plain.replace("NAME", "b"))
    run(project, option).expect(0, "17 passed")
    assert peak(project, among="test_plain") == width
    names, pids = zip(*begun(project, "test_plain"), strict=True)
    assert len(set(pids)) == width
    assert width > 1 or list(names) == sorted(names)


@pytest.mark.parametrize("option", ["", "--dist loadfile"])
def test_what_belongs_together_stays_on_one_worker_and_in_order(project, option):
    for name in "abc":
        mark = "" if option else f"pytestmark = pytest.mark.xdist_group('{name}')"
        write(
            project, mark + CASES.replace('"n", range(9)', f'"n", range(3), ids="{name}{{}}".format'), f"test_{name}.py"
        )
    run(project, option).expect(0, "9 passed")
    by_worker = defaultdict(list)
    for name, pid in begun(project):
        by_worker[pid].append(name)
    assert sorted(by_worker.values()) == [[f"test_case[{name}{n}]" for n in range(3)] for name in "abc"]


@pytest.mark.slow
def test_wide_fixtures_nest_on_each_worker_and_their_errors_are_reported(project):
    fixtures = """
def held(name):
    note(f"{os.getpid()} up {name}")
    yield
    note(f"{os.getpid()} down {name}")
    assert name != os.environ.get("BREAK"), "could not tear down"

@pytest.fixture(scope="session", params="xy")
def model(request):
    yield from held(request.param)

@pytest.fixture(scope="module")
def module(request, model):
    yield from held(request.module.__name__)

@pytest.fixture(scope="class")
def group(request, module):
    yield from held(request.cls.__name__)
"""
    project.write("conftest.py", PRELUDE + fixtures)
    for package in "pq":
        project.write(f"{package}/__init__.py", "")
        source = "import pytest, conftest\n@pytest.fixture(scope='package')\n"
        project.write(f"{package}/conftest.py", source + f"def package(model): yield from conftest.held('{package}')")
        classes = "".join(
            f"""
class Test{name}:
    @pytest.mark.parametrize("n", range(3))
    def test_case(self, potato_eval, request, model, package, group, n):
        meet()
        note(f"{{os.getpid()}} uses {{request.node.callspec.params['model']}} {package} {{__name__}} Test{name}")
"""
            for name in "AB"
        )
        project.suite("HERE = HERE.parent" + MEETING + classes, f"{package}/test_suite.py")
    run(project).expect(0, "24 passed")
    stacks, built = defaultdict(list), []
    for pid, verb, *names in map(str.split, project.calls()):
        if verb == "up":
            stacks[pid] += names
            built.append((pid, *stacks[pid]))
        elif verb == "down":
            assert [stacks[pid].pop()] == names
        else:
            assert stacks[pid] == names
    assert list(stacks.values()) == [[], [], []]
    assert len(built) == len(set(built))
    for broken in ("TestA", "y"):
        run(project, "p --potato-concurrency=2", meet=1, BREAK=broken).expect(1, "could not tear down")
        assert "errored" in project.outcomes().values()


def test_the_longest_cases_begin_first_and_parts_merge(project):
    project.write("timings.json", json.dumps({f"test_suite.py::test_case[{n}]": n + 1 for n in range(9)}))
    # A late worker must not clear the cache, which holds the shards.
    run(write(project, CASES), "--potato-durations=timings.json --cache-clear").expect(0, "9 passed", "0.444")
    assert {name for name, _ in begun(project)[:3]} == {f"test_case[{n}]" for n in (6, 7, 8)}
    for part in (1, 2):
        run(
            project, f"--potato-durations=timings.json --potato-shard={part}/2 --potato-concurrency={part}", meet=1
        ).expect(0)
    project.command("merge").expect(0, "9 of 9", "0.444")


def test_a_collection_error_runs_no_case(project):
    write(project, CASES).write("test_broken.py", "import nothing_by_this_name")
    run(project).expect(2, "nothing_by_this_name")
    assert not project.calls()
    run(project, "--continue-on-collection-errors --potato-concurrency=2", meet=2).expect(1, "9 passed")


@pytest.mark.slow
@pytest.mark.parametrize(("stop", "option"), [("assert 0", "-x"), ("pytest.exit('enough', 0)", "")])
def test_a_case_that_stops_the_run_stops_every_worker(project, stop, option):
    # The others stay in flight until the controller has heard that this worker is done.
    project.write("conftest.py", PRELUDE + "def pytest_testnodedown(): note('down')")
    write(project, CASES + f"    if n == 0: {stop}\n    wait(lambda: 'down' in calls())\n    time.sleep(0.3)")
    run(project, option).expect(1 if option else 2, "not run")
    assert len(begun(project)) == 3


@pytest.mark.parametrize(
    ("sign", "whom"), slow_after(1, [(signal.SIGINT, -1), (signal.SIGINT, 1), (signal.SIGTERM, 1), (signal.SIGKILL, 1)])
)
def test_an_interrupted_run_leaves_no_process_and_resumes(project, sign, whom):
    write(project, CASES + "    if n > 2: note('stuck'); time.sleep(0 if (HERE / 'go.log').exists() else 600)")
    process = start(project)
    wait_until(lambda: project.calls().count("stuck") == 3)
    os.kill(whom * process.pid, sign)
    done = finish_all(process)
    assert done.code == (2 if sign == signal.SIGINT else -sign), done.out
    (project.path / "go.log").touch()
    (project.path / "calls.log").unlink()
    width = 3 if whom < 0 else 1  # workers take time, and how a run resumes doesn't depend on how it ended
    run(project, f"--potato-resume --potato-concurrency={width}").expect(0, "\n9 eval cases ran", "0.444")
    assert not {name for name, _ in begun(project)} & {f"test_case[{n}]" for n in range(3)}


@pytest.mark.parametrize("death", ["die()", "os._exit(1)"])  # the second is how pytest-timeout's thread ends a test
def test_a_dead_worker_is_blamed_on_its_case_and_replaced(project, death):
    source = f"""
def test_fatal(potato_eval):
    potato_eval.log_feedback("correct", 1)
    {death}
{CASES.replace("test_case", "test_later")}"""
    run(write(project, CASES + source)).expect(1, "19 eval cases ran, and 1 crashed")
    fatal = project.results()["test_fatal"]
    assert (fatal["outcome"], fatal["scores"]) == ("crashed", {"correct": 1})
    assert len(begun(project)) == 19


def test_the_run_ends_red_after_too_many_restarts(project):
    run(write(project, CASES + "    die()"), "--max-worker-restart=1").expect(1, "crashed", "not run")
    assert 3 <= len(begun(project)) <= 4


def test_ctrl_c_while_a_worker_is_added_interrupts_the_run(project):
    project.write(
        "conftest.py",
        """
        def pytest_configure_node(node):
            try:
                if node.gateway.id == "gw1":
                    raise KeyboardInterrupt
            except KeyboardInterrupt:
                raise Exception("as execnet does")
        """,
    )
    project.suite("""
        @pytest.mark.parametrize("n", range(9))
        def test_case(potato_eval, n):
            time.sleep(1)
        """)
    done = project.pytest("--potato-concurrency 2")
    assert (done.code, "INTERNALERROR" in done.out, "INCOMPLETE" in done.out) == (2, False, True), done.out
