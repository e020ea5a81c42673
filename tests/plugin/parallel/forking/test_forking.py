"""A forked worker can't be told from an ordinary one. A library by which it could be is left to each worker."""

import os
import sys
import tomllib
from collections import Counter

import pytest
from harness import REPOSITORY
from overlap import finish_all

from potato_xdist.plugin.parallel import pool
from potato_xdist.plugin.parallel.forking.libraries import SHAREABLE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")

NOT_SHARED = "each worker imported"
NOT_FORKED = "workers were not forked"
IMPORTED = "import os\nwith open(os.environ['LOG'], 'a') as log: log.write(f'import {__name__}\\n')\n"
# It passes only once three cases are in flight.
MEETING = """
def meet():
    note("begun")
    for _ in range(6000):
        if (HERE / "calls.log").read_text().split().count("begun") >= 3:
            return
        time.sleep(0.005)
    raise TimeoutError("no overlap")

@pytest.mark.parametrize("n", range(3))
def test_case(potato_eval, worker_id, n):
"""


def install(project, name, source="", distribution=None, **metadata):
    """As pip would. Under a listed name, it stands in for that library."""
    distribution = distribution or SHAREABLE.get(name, name)
    project.write(f"../site-packages/{name}/__init__.py", IMPORTED + source)
    for file, text in {"METADATA": f"Name: {distribution}\nVersion: 1", **metadata}.items():
        project.write(f"../site-packages/{distribution.replace('-', '_')}-1.dist-info/{file}", text)


def run(project, body, top="", options="", **libraries):
    for name, source in libraries.items():
        install(project, name, source)
    lines = "".join(f"    {line}\n" for line in [*body.splitlines(), "meet()"])
    project.suite(top + "\n" + MEETING + lines)
    project.write("pytest.ini", "[pytest]\npythonpath = ../site-packages")
    # Were an import seen to write in the project, all workers would start before the first test has imported anything.
    log = project.path.parent / "imports.log"
    log.unlink(missing_ok=True)
    log.symlink_to(project.path / "calls.log")
    return finish_all(project.start(f"--potato-concurrency 3 {options}", LOG=log))


def all_shared(done):
    done.expect(0, "3 passed")
    return NOT_FORKED not in done.out and NOT_SHARED not in done.out


def values(project, label):
    return [call.split(" ", 1)[1] for call in project.calls() if call.startswith(f"{label} ")]


def test_only_listed_libraries_are_imported_for_all(project):
    project.write("conftest.py", IMPORTED)
    project.write("langsmith/__init__.py", IMPORTED)  # the project's, with a library's name
    install(project, "langsmith")
    install(project, "agents", distribution="our-agents")
    install(project, "crewai", **{"direct_url.json": "{}"})  # someone's own build
    libraries = {"openai": "def call(): import httpx", "httpx": "", "unlisted": "import dspy", "dspy": ""}
    assert all_shared(run(project, "openai.call()", "import agents, crewai, openai, langsmith, unlisted", **libraries))
    # The first worker and the template import a listed library. The controller loads conftest.py too.
    shared, own = (
        dict.fromkeys(["openai", "httpx", "dspy"], 2),
        dict.fromkeys(["agents", "crewai", "langsmith", "unlisted"], 3),
    )
    assert Counter(values(project, "import")) == shared | own | {"conftest": 4}


@pytest.mark.slow
@pytest.mark.parametrize("option", ["", "-p app"], ids=["imported by the tests", "a plugin"])
def test_an_installed_project_has_its_own_state_in_each_worker(project, option):
    install(project, "app", "import uuid\nSESSION, WORKER = uuid.uuid4(), os.getenv('PYTEST_XDIST_WORKER')")
    project.env["PYTHONPATH"] = os.pathsep.join([str(project.path.parent / "site-packages"), *sys.path])
    body = "assert app.WORKER == worker_id\nnote(f'session {app.SESSION}')"
    assert all_shared(run(project, body, "import app, openai", f"{option} -W error", openai=""))
    assert len(set(values(project, "session"))) == 3
    assert values(project, "import").count("openai") == 2


def test_each_worker_has_its_own_id_and_random_numbers(project):
    project.write(
        "conftest.py",
        """
        import os

        def pytest_configure():
            os.environ.setdefault("SERVER", str(os.getpid()))
        """,
    )
    body = """assert (WORKER, os.environ["PYTEST_XDIST_WORKER_COUNT"]) == (worker_id, "3")
note(f"server {os.environ['SERVER']}")
for each in (random, openai.free, numpy.random, openai.generator):
    note(f"free {each.random()}")
for each in (openai.seeded, openai.seeded_generator):
    note(f"seeded {each.random()}")"""
    sdk = """import numpy.random, random
free, seeded = random.Random(), random.Random(7)
generator, seeded_generator = numpy.random.default_rng(), numpy.random.default_rng(7)"""
    pytest.importorskip("numpy")
    top = "import numpy.random, openai, random\nWORKER = os.environ['PYTEST_XDIST_WORKER']"
    assert all_shared(run(project, body, top, openai=sdk))
    assert [len(set(values(project, label))) for label in ("free", "seeded", "server")] == [12, 2, 1]


def test_a_library_sees_the_variables_as_they_were_at_its_import(project):
    sdk = """import platform
platform.platform(), os.get_exec_path()  # these look up a variable by bytes
BEFORE, AFTER = os.getenv("BEFORE"), os.getenv("AFTER")
os.environ["TIKTOKEN_CACHE_DIR"] = "cache"
"""
    top = "os.environ['BEFORE'] = 'test'\nimport mlflow\nos.environ['AFTER'] = 'test'"
    body = "assert (mlflow.BEFORE, mlflow.AFTER, os.environ['TIKTOKEN_CACHE_DIR']) == ('test', None, 'cache')"
    assert all_shared(run(project, body, top, mlflow=sdk))
    assert values(project, "import") == ["mlflow"] * 2


def test_what_conftest_sets_up_is_no_obstacle(project):
    pytest.importorskip("genai_prices")
    conftest = """
    import os, socket, sys, threading, time, types
    threading.Thread(target=time.sleep, args=[99], daemon=True).start()  # as sentry does
    sys.modules["made_up"] = types.SimpleNamespace()
    os.environ["OPENAI_API_KEY"] = "the-key-from-the-file"  # as load_dotenv(override=True) does
    """
    project.write("conftest.py", conftest)
    project.env["OPENAI_API_KEY"] = "the-key-from-the-shell"
    assert all_shared(run(project, "", "import langsmith", "--potato-calls=watch", langsmith=""))
    assert values(project, "import") == ["langsmith"] * 2


# What each library does as it is imported, what a test then checks, and what the run says of it.
HAZARDS = {
    "anthropic": ("import httpx, socket\nends = socket.socketpair()", "", "sets up a connection"),
    "boto3": (
        "import threading, time\nthread = threading.Thread(target=time.sleep, args=[99], name='flusher', daemon=True)\n"
        "thread.start()",
        "assert boto3.thread.is_alive()",
        "sets up the thread flusher",
    ),
    "chromadb": ("file = open(__file__)", "assert chromadb.file.read()", "sets up the open file"),
    "crewai": (
        "import mmap\nmemory = mmap.mmap(-1, 1)",
        "assert not crewai.memory[0]; crewai.memory[0] = 1",
        "sets up shared memory",
    ),
    "deepeval": (
        "import tempfile\nfolder = tempfile.mkdtemp(dir='.')",
        "os.mkdir(deepeval.folder + '/a')",
        "sets up the folder",
    ),
    "dspy": ("ID = os.getenv('PYTEST_XDIST_WORKER')", "assert dspy.ID == worker_id", "reads PYTEST_XDIST_WORKER"),
    "langchain": ("NAME = os.environ['DATABASE']", "assert langchain.NAME == worker_id", "reads DATABASE"),
    "langgraph": (
        "import json.tool, sys\ntool = sys.modules['json.tool']",
        "assert langgraph.tool is pytest",
        "may use the module json.tool, which the suite replaces",
    ),
    "litellm": ("os.environ['MODEL'] = 'from .env'", "assert MODEL is None", "sets MODEL"),
    "llama_index": (
        "import settings",
        "assert llama_index.settings.PID == os.getpid()",
        "imports the project's settings",
    ),
    "mlflow": ("os.getenv('PYTEST_XDIST_WORKER') or os._exit(1)", "", "crashes or hangs"),
    "langsmith": ("import sys\nsys.set_by_the_suite", "", "raises AttributeError"),
}


def test_each_library_that_cannot_be_shared_is_left_out_and_the_others_are_shared(project):
    project.write("settings.py", "import os\nPID = os.getpid()")
    top = f"""import sys
os.environ["DATABASE"], MODEL = os.environ["PYTEST_XDIST_WORKER"], os.getenv("MODEL")
sys.modules["json.tool"] = sys.set_by_the_suite = pytest
import openai, {", ".join(HAZARDS)}, pydantic_ai"""
    harmless = dict.fromkeys(["openai", "httpx", "pydantic_ai"], "PID = os.getpid()")
    body = "\n".join(check for _, check, _ in HAZARDS.values())
    body += f"\nfor name in {[*harmless]}: note(f'{{name}} {{sys.modules[name].PID}}')"
    sources = {name: source for name, (source, _, _) in HAZARDS.items()}
    done = run(project, body, top, "--potato-experiment=d", **harmless, **sources).expect(0, "3 passed", NOT_SHARED)
    notes = "".join(project.record()["details"]["summary"]["notes"])  # the terminal shows only the first ones
    for name, (_, _, problem) in HAZARDS.items():
        assert f"each worker imported {name} for itself, which is slower: its import {problem}" in notes
    assert NOT_FORKED not in done.out
    assert [len(set(values(project, name))) for name in harmless] == [2, 2, 2]  # the first worker's, and the template's


def test_a_slow_template_does_not_hold_up_the_first_worker(project):
    sdk = """import time
while b"PYTEST_XDIST_WORKER" not in os.environb and "begun" not in open(os.environ["LOG"]).read():
    time.sleep(0.005)"""
    top = "os.environ['LONG'] = 'x' * 100_000  # so that one report fills a pipe\nimport openai, httpx"
    assert all_shared(run(project, "", top, openai=sdk, httpx=""))


def test_a_warning_at_import_is_an_error_in_every_worker_or_in_none(project):
    body = "with pytest.raises(UserWarning): import openai"
    done = run(project, body, options="-W error", openai="import warnings; warnings.warn('old')")
    done.expect(0, f"{NOT_SHARED} openai", "warns")


def test_a_forked_worker_ends_as_python_does(project):
    top = """import atexit, threading
log = open(HERE / "calls.log", "a")
log.write("end buffered\\n")
atexit.register(note, "end handler")
threading.Thread(target=lambda: (threading.main_thread().join(), note("end thread"))).start()"""
    assert all_shared(run(project, "", top))
    assert Counter(values(project, "end")) == {"buffered": 3, "handler": 3, "thread": 3}


def test_the_run_goes_on_if_the_keeper_is_killed(project):
    body = "if first_time(): os.kill(os.getppid(), signal.SIGKILL)"
    run(project, "", body).expect(0, "3 passed", "has died")


def test_a_template_that_dies_just_after_a_fork_hangs_nothing(project):
    sdk = "os.register_at_fork(after_in_parent=lambda: os._exit(1))"
    run(project, "", "import openai", openai=sdk).expect(0, "3 passed", "forked from has died")


def test_ctrl_c_in_a_worker_that_was_just_forked_shows_no_traceback(project):
    sdk = """import signal

def interrupt(folder):
    os.killpg(0, signal.SIGINT)

os.register_at_fork(after_in_child=lambda: setattr(os, "chdir", interrupt))"""
    done = run(project, "", "import openai", openai=sdk)
    assert (done.code, "Traceback" in done.out) == (2, False), done.out


def test_what_workers_say_as_they_start_shows_once_and_a_tests_output_each_time(project):
    conftest = """import sys, warnings

def pytest_configure(config):
    if hasattr(config, "workerinput"):
        print("deprecated setting", file=sys.stderr)
"""
    project.write("conftest.py", conftest)
    done = run(project, "print('working')", "import warnings; warnings.warn('old module')", "-s").expect(0, "1 warning")
    assert (done.out.count("deprecated setting"), done.out.count("working")) == (1, 3)
    assert (done.out.count(" passed"), done.out.count(" eval cases ran")) == (1, 1)  # pytest's summary, and ours


def test_no_more_workers_start_than_there_are_cases(project):
    done = run(project, "note(f'worker {worker_id}')", "note('collected')", "--potato-concurrency 50")
    done.expect(0, "3 workers started, not 50, as there are only 3 eval cases to run")
    assert project.calls().count("collected") == 3


def test_no_more_workers_start_than_the_memory_holds(project):
    free = "from potato_xdist.plugin.parallel import pool\npool.available_bytes = lambda: 150_000_000"
    project.write("conftest.py", free)
    project.suite("""
    @pytest.fixture(scope="session")
    def model():
        return b"x" * 50_000_000

    @pytest.mark.parametrize("n", range(8))
    def test_case(potato_eval, model, n):
        time.sleep(0.3)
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
    assert list(pool.room_in_cgroups(project.write("membership", membership), project.path / "cgroup")) == [500]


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
    project.suite("""
        @pytest.mark.potato_eval(concurrency=2)
        def test_it():
            pass
        """)
    project.pytest(options, plugins=plugins).expect(0, "cases ran one at a time", why)


@pytest.mark.skipif(pytest.version_tuple < (8, 1), reason="pytest can't append to its log file")
def test_the_log_file_has_every_workers_lines_and_exitfirst_exits_as_a_serial_run_does(project):
    body = "import logging; logging.warning(f'case {n}')\nmeet()\nassert n"
    run(project, body, options="--log-file=run.log -x").expect(1)
    assert (project.path / "run.log").read_text().count("case ") == 3


def test_installing_us_does_not_change_how_xdist_counts_cores():
    """With psutil installed, `-n auto` counts physical cores and ignores the process's affinity."""
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    extras = [needs for name, needs in project["optional-dependencies"].items() if name != "test"]
    assert "psutil" not in str([project["dependencies"], extras])
    assert not [path for path in (REPOSITORY / "potato_xdist").rglob("*.py") if "psutil" in path.read_text()]


def test_each_worker_gets_tls_contexts_of_its_own_with_the_right_certificates(project):
    body = """first, second, other = openai.context(), openai.context(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
assert first is not second and first.check_hostname and second.check_hostname and not other.check_hostname
assert first.cert_store_stats() == usual(cafile=certifi.where()).cert_store_stats() != usual(capath=str(HERE)).cert_store_stats()
first.check_hostname = False"""  # noqa: E501
    pytest.importorskip("certifi")
    sdk = "import certifi, ssl\ndef context(): return ssl.create_default_context(cafile=certifi.where())"
    done = run(project, body, "import certifi, openai, ssl\nusual = ssl._create_default_https_context", openai=sdk)
    assert all_shared(done)


def test_a_breakpoint_says_how_to_reach_it(project):
    project.suite("def test_it(potato_eval): breakpoint()")
    project.pytest("--potato-concurrency 2").expect(1, "Add --potato-concurrency=1")
