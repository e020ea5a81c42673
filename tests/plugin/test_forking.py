"""A forked worker can't be told from an ordinary one. Where it could be, ordinary ones start, and the run says why."""

import os
import sys
from collections import Counter

import pytest

from potato_xdist.plugin.controller import memory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

NOT_FORKED = "workers were not forked"
IMPORTED = "import os\nwith open(os.environ['LOG'], 'a') as log: log.write(f'import {__name__}\\n')\n"
# It passes only once three cases are in flight.
MEETING = """
def meet():
    note("begun")
    for _ in range(6000):
        if (HERE / "calls.log").read_text().split().count("begun") >= 3: return
        time.sleep(0.005)
    raise TimeoutError("no overlap")
@pytest.mark.parametrize("n", range(3))
def test_case(potato_eval, worker_id, n):
"""


def run(project, body, top="", options="", plugins="-p xdist -p potato_xdist", **libraries):
    project.new_interpreter = True
    for name, source in libraries.items():
        project.write(f"../site-packages/{name}.py", IMPORTED + source)
    lines = "".join(f"    {line}\n" for line in [*body.splitlines(), "meet()"])
    project.suite(top + "\n" + MEETING + lines)
    path = os.pathsep.join(filter(None, [str(project.path.parent / "site-packages"), os.environ.get("PYTHONPATH")]))
    env = {"PYTHONPATH": path, "LOG": project.path / "calls.log"}
    return project.pytest(f"--potato-concurrency 3 {options}", plugins=plugins, **env)


def values(project, label):
    return [call.split(" ", 1)[1] for call in project.calls() if call.startswith(f"{label} ")]


def test_libraries_are_imported_for_all_and_the_project_for_each(project):
    project.write("agent.py", IMPORTED)
    project.write("conftest.py", IMPORTED)
    done = run(project, "sdk.call()", "import agent, sdk", sdk="def call(): import transport", transport="")
    assert NOT_FORKED not in done.expect(0, "3 passed").out
    # The first worker and the template import a library. The controller loads conftest.py too.
    assert Counter(values(project, "import")) == {"sdk": 2, "transport": 2, "agent": 3, "conftest": 4}


def test_each_worker_has_its_own_id_and_random_numbers(project):
    project.write("conftest.py", "import os\ndef pytest_configure(): os.environ.setdefault('SERVER', str(os.getpid()))")
    project.write("plugin.py", "import os\nWORKER = os.environ.get('PYTEST_XDIST_WORKER')")
    body = """assert (WORKER, plugin.WORKER, os.environ["PYTEST_XDIST_WORKER_COUNT"]) == (worker_id, worker_id, "3")
note(f"server {os.environ['SERVER']}")
for each in (random, sdk.free, numpy.random, sdk.generator): note(f"free {each.random()}")
for each in (sdk.seeded, sdk.seeded_generator): note(f"seeded {each.random()}")"""
    sdk = """import numpy.random, random
free, seeded = random.Random(), random.Random(7)
generator, seeded_generator = numpy.random.default_rng(), numpy.random.default_rng(7)"""
    pytest.importorskip("numpy")
    top = "import numpy.random, random, plugin, sdk\nWORKER = os.environ['PYTEST_XDIST_WORKER']"
    done = run(project, body, top, plugins="-p xdist -p potato_xdist -p plugin", sdk=sdk)
    assert NOT_FORKED not in done.expect(0).out
    assert [len(set(values(project, label))) for label in ("free", "seeded", "server")] == [12, 2, 1]


def test_a_library_sees_the_variables_that_the_suite_set_before_importing_it(project):
    top = "os.environ['MODE'] = 'test'\nimport sdk"
    body = "assert (sdk.MODE, os.environ['SET_BY_SDK']) == ('test', '1')"
    done = run(project, body, top, sdk="MODE = os.environ.get('MODE'); os.environ['SET_BY_SDK'] = '1'")
    assert NOT_FORKED not in done.expect(0).out


HAZARDS = {
    "importing sdk set up a connection": ("import socket\nends = socket.socketpair()", "", ""),
    "the thread flusher": (
        "import threading, time\nthread = threading.Thread(target=time.sleep, args=[99], name='flusher', daemon=True)\n"
        "thread.start()",
        "",
        "assert sdk.thread.is_alive()",
    ),
    "the open file": ("file = open(__file__)", "", "assert sdk.file.read()"),
    "shared memory": ("import mmap\nmemory = mmap.mmap(-1, 1)", "", "assert not sdk.memory[0]; sdk.memory[0] = 1"),
    "the folder": ("import tempfile\nfolder = tempfile.TemporaryDirectory()", "", "os.mkdir(sdk.folder.name + '/a')"),
    "read PYTEST_XDIST_WORKER": ("ID = os.getenv('PYTEST_XDIST_WORKER')", "", "assert sdk.ID == worker_id"),
    "read DATABASE": (
        "NAME = os.environ['DATABASE']",
        "os.environ['DATABASE'] = os.environ['PYTEST_XDIST_WORKER']",
        "assert sdk.NAME == worker_id",
    ),
    "replaces the module json.tool": (
        "import json.tool, sys\ntool = sys.modules['json.tool']",
        "import sys; sys.modules['json.tool'] = pytest",
        "assert sdk.tool is pytest",
    ),
    "the project's settings": ("import settings", "", "assert sdk.settings.PID == os.getpid()"),
}


@pytest.mark.parametrize("reason", HAZARDS)
def test_what_forks_would_share_leads_to_ordinary_workers(project, reason):
    library, setup, body = HAZARDS[reason]
    project.write("settings.py", "import os\nPID = os.getpid()")
    run(project, body, f"{setup}\nimport sdk", sdk=library).expect(0, "3 passed", NOT_FORKED, reason)


def test_a_warning_at_import_is_an_error_in_every_worker_or_in_none(project):
    body = "with pytest.raises(UserWarning): import sdk"
    run(project, body, options="-W error", sdk="import warnings; warnings.warn('old')").expect(0, "sdk warns")


def test_a_plugin_that_read_the_workers_id_is_not_inherited(project):
    project.write("../site-packages/tool-1.dist-info/METADATA", "Name: tool\nVersion: 1")
    project.write("../site-packages/tool-1.dist-info/entry_points.txt", "[pytest11]\ntool = tool")
    plugin = "ID = os.environ.get('PYTEST_XDIST_WORKER')"
    done = run(project, "assert tool.ID == worker_id", "import tool", "-p tool", tool=plugin)
    done.expect(0, "the plugin tool reads the worker's id")


def test_a_forked_worker_ends_as_python_does(project):
    top = """import atexit, threading
log = open(HERE / "calls.log", "a")
log.write("end buffered\\n")
atexit.register(note, "end handler")
threading.Thread(target=lambda: (threading.main_thread().join(), note("end thread"))).start()"""
    assert NOT_FORKED not in run(project, "", top).expect(0).out
    assert Counter(values(project, "end")) == {"buffered": 3, "handler": 3, "thread": 3}


def test_the_run_goes_on_if_the_template_is_killed(project):
    body = "if first_time(): os.kill(os.getppid(), signal.SIGKILL)"
    run(project, "", body).expect(0, "3 passed", "has died")


def test_what_workers_say_as_they_start_shows_once_and_a_tests_output_each_time(project):
    conftest = """import sys, warnings
def pytest_configure(config):
    if hasattr(config, "workerinput"): print("deprecated setting", file=sys.stderr)
"""
    project.write("conftest.py", conftest)
    done = run(project, "print('working')", "import warnings; warnings.warn('old module')", "-s").expect(0, "1 warning")
    assert (done.out.count("deprecated setting"), done.out.count("working")) == (1, 3)
    assert done.out.count(" passed") == 2  # in pytest's summary, and in ours


def test_no_more_workers_start_than_there_are_cases(project):
    done = run(project, "note(f'worker {worker_id}')", "note('collected')", "--potato-concurrency 50")
    done.expect(0, "3 workers started, not 50, as there are only 3 eval cases to run")
    assert project.calls().count("collected") == 3


@pytest.mark.new_interpreter
def test_no_more_workers_start_than_the_memory_holds(project):
    free = "from potato_xdist.plugin.controller import memory\nmemory.available_bytes = lambda: 300_000_000"
    project.write("conftest.py", free)
    project.suite("""
    @pytest.fixture(scope="session")
    def model(): return b"x" * 200_000_000
    @pytest.mark.parametrize("n", range(8))
    def test_case(potato_eval, model, n): time.sleep(0.3)
    """)
    project.pytest("--potato-concurrency 8").expect(0, "2 workers started, not 8, as the free memory holds no more")


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": 900, "job/memory.current": 500, "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": 900, "memory.current": 500}),
        ("4:memory:/host/path", {"memory/memory.limit_in_bytes": 900, "memory/memory.usage_in_bytes": 500}),
    ],
)
def test_a_containers_limit_counts_less_the_cache_that_can_be_freed(project, membership, files):
    for name, value in files.items():
        path = project.write(f"cgroup/{name}", f"{value}\n")
        path.with_name("memory.stat").write_text("anon 1\ninactive_file 100\ntotal_inactive_file 100\n")
    assert list(memory.room_in_cgroups(project.write("membership", membership), project.path / "cgroup")) == [500]


@pytest.mark.parametrize(
    ("options", "plugins", "why"),
    [
        ("--potato-concurrency 3 --pdb", "-p xdist -p potato_xdist", "the debugger"),
        ("--potato-concurrency 3 --sw", "-p xdist -p potato_xdist", "--stepwise"),
        ("--potato-concurrency 3", "-p potato_xdist", "pytest-xdist is not loaded"),
        ("", "-p xdist -p potato_xdist", "add --potato-concurrency=N"),
    ],
)
def test_where_there_can_be_no_workers_the_run_says_so(project, options, plugins, why):
    project.suite("@pytest.mark.potato_eval(concurrency=2)\ndef test_it(): pass")
    project.pytest(options, plugins=plugins).expect(0, "cases ran one at a time", why)


@pytest.mark.skipif(pytest.version_tuple < (8, 1), reason="pytest can't append to its log file")
def test_the_log_file_has_every_workers_lines_and_exitfirst_exits_as_a_serial_run_does(project):
    body = "import logging; logging.warning(f'case {n}')\nmeet()\nassert n"
    run(project, body, options="--log-file=run.log -x").expect(1)
    assert (project.path / "run.log").read_text().count("case ") == 3


def test_each_worker_gets_tls_contexts_of_its_own_with_the_right_certificates(project):
    body = """first, second, other = sdk.context(), sdk.context(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
assert first is not second and first.check_hostname and second.check_hostname and not other.check_hostname
assert first.cert_store_stats() == usual(cafile=certifi.where()).cert_store_stats() != usual(capath=str(HERE)).cert_store_stats()
first.check_hostname = False"""  # noqa: E501
    pytest.importorskip("certifi")
    sdk = "import certifi, ssl\ndef context(): return ssl.create_default_context(cafile=certifi.where())"
    done = run(project, body, "import certifi, sdk, ssl\nusual = ssl._create_default_https_context", sdk=sdk)
    assert NOT_FORKED not in done.expect(0, "3 passed").out


def test_a_breakpoint_says_how_to_reach_it(project):
    project.suite("def test_it(potato_eval): breakpoint()")
    project.pytest("--potato-concurrency 2").expect(1, "Add --potato-concurrency=1")
