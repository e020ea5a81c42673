"""A warm run must look like a new interpreter, or the other tests prove little."""

import json
import os
import re
import sys

import pytest
from harness import ONLY_NEW_INTERPRETERS, REPOSITORY, finish
from warm.server import READ_THE_ENVIRONMENT

pytestmark = pytest.mark.skipif(ONLY_NEW_INTERPRETERS, reason="no run is warm")

PROBE = """
import atexit, json, sys, tempfile
def test_probe(pytestconfig):
    manager = pytestconfig.pluginmanager
    is_worker = "PYTEST_XDIST_WORKER" in os.environ
    seen = {
        "is_warm": sys.orig_argv[1].endswith("server.py"),
        "hash": hash("text"),
        "argv": sys.argv,
        "path": sys.path,
        "folder": os.getcwd(),
        "environment": {**os.environ, "PYTEST_XDIST_TESTRUNUID": "", "LINES": "", "COLUMNS": ""},  # from readline
        "temporary": tempfile.gettempdir(),
        "hooks": sorted(hook.name for plugin in manager.get_plugins() for hook in manager.get_hookcallers(plugin)),
        "invocation": [*pytestconfig.invocation_params.args, str(pytestconfig.invocation_params.dir)],
        "leads": os.getsid(0) == os.getpgid(0) == (os.getppid() if is_worker else os.getpid()),
        "signals": [str(signal.getsignal(each)) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGPIPE)],
    }
    atexit.register(note, json.dumps(seen))
    assert False
"""
WATCH_IMPORTS = """
import os, sys
class Watched(type(os.environ)):
    def __getitem__(self, name):
        frame = sys._getframe()
        while frame.f_code.co_name != "<module>": frame = frame.f_back
        print(frame.f_globals["__name__"])
        return super().__getitem__(name)
os.environ.__class__ = Watched
from warm.server import import_everything
import_everything()
"""


@pytest.mark.parametrize("how", ["", "-n 1"])
def test_a_warm_run_sees_what_a_new_interpreter_sees(project, how):
    project.suite(PROBE)
    for project.new_interpreter in (False, False, True):
        project.pytest(how, OWN="é", TMPDIR=project.path.parent).expect(1, "1 failed")
    runs = [json.loads(line) for line in project.calls()]
    assert [run.pop("is_warm") for run in runs] == [True, True, False]
    assert len({run.pop("hash") for run in runs}) == 3 or "PYTHONHASHSEED" in os.environ
    assert runs[0] == runs[1] == runs[2]


def test_a_warm_run_has_all_the_fixtures(project):
    lists = []
    for project.new_interpreter in (False, True):
        lists.append(re.findall(r"(?m)^(\w+) .*-- ", project.pytest("--fixtures").out))
    assert "monkeypatch" in lists[0]
    assert lists[0] == lists[1]


def test_a_warm_run_has_the_same_options_and_usage(project):
    texts = []
    for project.new_interpreter in (False, True):
        texts.append(project.pytest("--help").out)
    assert "--maxfail" in texts[0]
    assert texts[0] == texts[1]


def test_each_module_that_reads_the_environment_at_import_is_loaded_again(project):
    readers = finish(project.spawn([sys.executable, "-c", WATCH_IMPORTS], cwd=REPOSITORY / "tests")).expect(0).out
    assert {name for name in readers.split() if name.startswith("potato_xdist")} == set(READ_THE_ENVIRONMENT)
