"""Runs real pytest and potato-xdist processes in a scratch project."""

import contextlib
import functools
import itertools
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
import warm

REPOSITORY = Path(__file__).resolve().parents[1]
GSM8K = Path(os.environ.get("GSM8K", REPOSITORY.parent / "shared/data/gsm8k")) / "example_model_solutions.jsonl"
AMBIENT = (
    "PYTHONDONTWRITEBYTECODE",
    "POTATO_",
    "PYTEST_",
    "GITHUB_",
    "CI",
    "BUILD",
    "GIT_",
    "SYSTEM_",
    "FORCE_COLOR",
    "NO_COLOR",
    "PY_COLORS",
    # If a suite computes a variable's name, its resume searches each folder that a variable names. These are large.
    "PYENV_DIR",
    "PYENV_ROOT",
    "_PYENV_",
)
# A fork can't heed these, as Python or the C library reads them once.
READ_AT_START = re.compile(r"(PYTHON|LD_|LC_|COVERAGE_).*|LANG|TZ")
ONLY_NEW_INTERPRETERS = bool(os.environ.get("NEW_INTERPRETERS")) or sys.platform != "linux"
# Forks of one server hash strings alike. Runs take turns between two servers, so that a set's order differs.
TURNS = itertools.cycle(range(2))
PROGRAMS = {"pytest": "pytest", "potato-xdist": "potato_xdist"}
MISSING_MODULE = re.compile(r"No module named '[\w.]+'")

PRELUDE = """\
import os, signal, time, pathlib, pytest
HERE = pathlib.Path(__file__).parent
def die(): os.kill(os.getpid(), signal.SIGKILL)
def note(text):
    with open(HERE / "calls.log", "a") as file: file.write(f"{text}\\n")
def first_time(name="once"):
    try: (HERE / f"{name}.log").touch(exist_ok=False)
    except FileExistsError: return False
    return True
"""

# Ten cases, of which six are correct.
TEN = """
@pytest.mark.parametrize("n", range(10))
def test_case(potato_eval, n):
    note(n)
    potato_eval.log_inputs({"n": n})
    potato_eval.log_outputs(f"answer {n}")
    potato_eval.log_feedback("correct", n < int(os.environ.get("GOOD", 6)))
"""


@dataclass
class Done:
    code: int
    out: str

    def __post_init__(self):
        for error in sorted(set(MISSING_MODULE.findall(self.out))):
            print(f"A run said: {error}")  # pytest shows this if the test fails, whatever the test asserts

    def expect(self, code, *texts):
        __tracebackhide__ = True
        assert self.code == code, self.out
        for text in texts:
            assert text in self.out, self.out
        assert "INTERNALERROR" not in self.out, self.out
        assert not self.shows_our_traceback, self.out
        return self

    @property
    def rerun_arguments(self):
        """Of the one pytest command that a red run suggests."""
        [line] = [line for line in self.out.splitlines() if line.startswith("rerun: pytest ")]
        return line.removeprefix("rerun: pytest ")

    @property
    def shows_our_traceback(self):
        return any(f"potato_xdist{os.sep}" in line and ".py" in line for line in self.out.splitlines())


def clean_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith(AMBIENT)}


def read_at_start(environment):
    return frozenset(each for each in environment.items() if READ_AT_START.fullmatch(each[0]))


@functools.cache
def warm_server(libraries, turn):
    if libraries:
        return warm_server((), turn).with_libraries(libraries)
    return warm.start_server(FIRST_ENVIRONMENT)


FIRST_ENVIRONMENT = clean_environment()


def slow_after(count, values):
    """Parameters, of which the quick suite takes only the first few."""
    rows = [each if isinstance(each, tuple) else (each,) for each in values]
    return [pytest.param(*row, marks=[pytest.mark.slow] * (index >= count)) for index, row in enumerate(rows)]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.005)


def let_children_be_interrupted():
    """A shell's background job ignores Ctrl-C, and so would its children. They don't inherit a handler.

    A `preexec_fn` would do it too, but then each child would begin as a copy of this large process.
    """
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, lambda *_: None)


let_children_be_interrupted()


def new_process(command, folder, environment, files=()):
    return subprocess.Popen(
        command,
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        pass_fds=files,
        start_new_session=True,
    )


def kill_group(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    try:
        out, _ = process.communicate(timeout=180)
    finally:
        kill_group(process)
    return Done(process.returncode, out)


class Project:
    def __init__(self, path, new_interpreter=False):
        self.path = path
        self.store = path / "eval_store"
        self.env = {}  # for every process
        self.new_interpreter = new_interpreter  # for every run, in place of a fork of a warm one
        self.libraries = ()  # slow to import, so a warm run finds them imported, if they are installed
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, content):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        for compiled in path.parent.glob(f"__pycache__/{path.stem}.*.pyc"):
            compiled.unlink()  # it would pass for an edit of the same size in the same second
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return path

    def suite(self, source, name="test_suite.py"):
        self.write(name, PRELUDE + textwrap.dedent(source))
        return self

    def spawn(self, command, cwd=None, **env):
        env = self._environment(env)
        is_ours = list(command[:3]) in ([sys.executable, "-m", module] for module in PROGRAMS.values())
        if is_ours and (server := self._warm_server(env)):
            return server.start(command[2], [str(each) for each in command[3:]], cwd or self.path, env)
        return new_process(command, cwd or self.path, env)

    def shell(self, script, **env):
        """Run a bash script, which may call `pytest`, `potato-xdist` and `run_script PATH`, one at a time."""
        env = self._environment(env)
        files = []
        if server := self._warm_server(env):
            script = "".join(server.shell_function(*program) for program in PROGRAMS.items()) + script
            script = server.shell_function("run_script") + script
            files = [server.fileno()]
        else:  # so that the script finds this environment's programs, and not the machine's
            env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])
            script = 'run_script() { python "$@"; }\n' + script
        return finish(new_process(["bash", "-ec", script], self.path, env, files))

    def _environment(self, own):
        # Each test names the plugins that it needs, which keeps a run to a fraction of a second.
        defaults = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "GIT_CEILING_DIRECTORIES": str(self.path.parent)}
        return clean_environment() | defaults | {name: str(value) for name, value in (self.env | own).items()}

    def _warm_server(self, env):
        """None if the run needs a new interpreter."""
        if ONLY_NEW_INTERPRETERS or self.new_interpreter or not env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"]:
            return None
        if read_at_start(env) != read_at_start(FIRST_ENVIRONMENT):
            return None
        # Libraries take seconds to import, so the runs that need them all use one server.
        return warm_server(self.libraries, 0 if self.libraries else next(TURNS))

    def start(self, arguments="", plugins="-p xdist -p potato_xdist", **env):
        return self.spawn([sys.executable, "-m", "pytest", "-q", *shlex.split(f"{plugins} {arguments}")], **env)

    def pytest(self, arguments="", **env):
        return finish(self.start(arguments, **env))

    def parts(self, count, arguments="", **env):
        return [self.pytest(f"--potato-shard={part}/{count} {arguments}", **env) for part in range(1, count + 1)]

    def command(self, arguments, **env):
        return finish(self.spawn([sys.executable, "-m", "potato_xdist", *shlex.split(arguments)], **env))

    def git(self, arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return finish(self.spawn(["git", *identity, *shlex.split(arguments)])).expect(0).out.strip()

    def commit(self):
        self.git("init -q")
        self.git("add *.py *.ini")
        self.git("commit -q --allow-empty -m change")
        return self.git("rev-parse HEAD")

    def records(self):
        return [json.loads(path.read_bytes()) for path in sorted(self.store.glob("experiments/*.json"))]

    def record(self):
        return self.records()[-1]

    def results(self):
        """The newest record's results, by the part of the id after the file's name."""
        return {result["example_id"].split("::", 1)[-1]: result for result in self.record()["results"]}

    def outcomes(self):
        return {name: result["outcome"] for name, result in self.results().items()}

    def shards(self, pattern="*"):
        return sorted(self.store.glob(f"shards/{pattern}.jsonl"))

    def calls(self):
        path = self.path / "calls.log"
        return path.read_text().splitlines() if path.exists() else []


def comparable(record):
    """What must not depend on how a run was split."""
    results = [(each["example_id"], each["outcome"], each["scores"], each["outputs"]) for each in record["results"]]
    summary = record["details"]["summary"]
    checks = json.dumps(summary["checks"]).replace(record["id"], "this run")  # which their advice names
    return record["aggregate_scores"], record["verdict"], results, summary["keys"], checks
