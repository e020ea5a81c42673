"""A run with no eval and none of our options patches nothing. One with evals and no option still resumes strictly."""

import json
import time

import pytest

RESUME = "--potato-resume"

# `look` notes the state of all that a plugin might patch.
PROBE = """
import builtins, gc, json, os, signal, socket, sys, threading
import _pytest.assertion.util, execnet.gateway_io

def origin(thing):
    owner = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{getattr(owner, '__module__', None)}.{owner.__qualname__}"

def look(when):
    modules = (builtins, os, signal, socket, sys, threading, _pytest.assertion.util, execnet.gateway_io)
    functions = [origin(value) for module in modules for value in vars(module).values() if callable(value)]
    state = {
        "when": when,
        "process": os.environ.get("PYTEST_XDIST_WORKER", "controller"),
        "environ": origin(os.environ),
        "our functions": [name for name in functions if name.startswith("potato_xdist")],
        "finders": [origin(finder) for finder in sys.meta_path if "potato_compat" not in origin(finder)],
        "signals": [origin(signal.getsignal(number)) for number in sorted(signal.valid_signals())],
        "audit hooks": sys.modules["audit_probe"].added,
        "modules": [name for name in sys.modules if name.partition(".")[0] == "potato"],
        "others": [gc.isenabled(), gc.get_freeze_count(), origin(sys.gettrace()), origin(sys.getprofile())],
    }
    with open("states.log", "a") as file:
        file.write(json.dumps(state) + "\\n")
"""
AUDIT_PROBE = """
import sys
added = []
sys.addaudithook(lambda event, arguments: added.append(event) if event == "sys.addaudithook" else None)
"""


def states(project, arguments, plugins="-p potato_xdist"):
    """Run a suite without evals, and return what its conftest.py, its module and its test saw."""
    project.write("audit_probe.py", AUDIT_PROBE)
    project.write("probe.py", PROBE)
    project.write("conftest.py", "from probe import look\nlook('conftest')")
    project.suite("""
        from probe import look
        look("module")

        def test_plain():
            look("test")
        """)
    log = project.write("states.log", "")
    project.pytest(arguments, plugins=f"-p audit_probe -p xdist {plugins}").expect(0)
    return sorted(map(json.loads, log.read_text().splitlines()), key=lambda state: (state["process"], state["when"]))


@pytest.mark.parametrize("how", ["", "-n 1"])
@pytest.mark.new_interpreter
def test_an_idle_run_looks_as_it_does_without_the_plugin(project, how):
    idle = states(project, how)
    assert {state["when"] for state in idle} == {"conftest", "module", "test"}
    assert idle == states(project, how, plugins="")


@pytest.mark.new_interpreter
def test_with_an_option_the_watch_begins_before_conftest(project):
    conftest, _, _ = states(project, RESUME)
    assert conftest["environ"].startswith("potato_xdist")
    assert conftest["our functions"]
    assert conftest["audit hooks"]
    assert conftest["finders"][0].startswith("potato_xdist")


# The third case kills the controller, and so a serial run too.
KILLED = """
@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, n):
    if n == 2 and first_time():
        os.killpg(0, signal.SIGKILL)
    potato_eval.log_feedback("correct", 1)
"""
# No string in these spells DEPTH.
LOOKUPS = {
    "a computed name": "os.getenv('htped'[::-1].upper())",
    "a copy": "dict(os.environ).get('htped'[::-1].upper())",
    "only the first import": "first_time('import') and os.getenv('htped'[::-1].upper())",
}


def kill(project, arguments="", **variables):
    project.pytest(arguments, **variables).expect(-9)


@pytest.mark.parametrize("lookup", LOOKUPS)
def test_a_variable_that_was_read_at_import_stops_the_resume(project, lookup):
    kill(project.suite(LOOKUPS[lookup] + KILLED), DEPTH=1)
    project.pytest(RESUME, DEPTH=2).expect(4, "can't resume", "the variable DEPTH.")
    project.pytest(RESUME, DEPTH=1).expect(0, "kept 2")


@pytest.mark.parametrize(("before", "after"), [({}, {"DEPTH": 1}), ({"DEPTH": 1}, {})])
def test_a_variable_that_is_set_in_only_one_of_the_runs_stops_the_resume(project, before, after):
    kill(project.suite(LOOKUPS["only the first import"] + KILLED), **before)
    project.pytest(RESUME, **after).expect(4, "the variable DEPTH.")


def test_a_variable_that_conftest_read_stops_the_resume_of_a_run_with_workers(project):
    project.write("conftest.py", f"import os\n{LOOKUPS['a computed name']}")
    kill(project.suite(KILLED), "-n 1", DEPTH=1)
    project.pytest(f"{RESUME} -n 1", DEPTH=2).expect(4, "the variable DEPTH.")
    project.pytest(f"{RESUME} --potato-may-differ=DEPTH", DEPTH=2).expect(0, "kept 2", "allowed to differ")


def test_a_second_resume_is_as_strict_as_the_first(project):
    project.suite(f"{LOOKUPS['only the first import']}{KILLED}    if n == 3 and first_time('again'): die()")
    kill(project, DEPTH=1)
    kill(project, RESUME, DEPTH=1)
    project.pytest(RESUME, DEPTH=2).expect(4, "the variable DEPTH.")


def test_a_file_that_such_a_variable_names_stops_the_resume(project, tmp_path_factory):
    rules = tmp_path_factory.mktemp("elsewhere") / "rules.txt"
    rules.write_text("be kind")
    kill(project.suite(f"open({LOOKUPS['a computed name']}).close(){KILLED}"), DEPTH=rules)
    rules.write_text("be rude")
    project.pytest(RESUME, DEPTH=rules).expect(4, "can't resume", "rules.txt")


@pytest.mark.parametrize(
    ("lookup", "code"),
    [
        ("", 0),
        ("os.getenv('OTHER', ''), 'MORE' in os.environ, os.environ.get(\n'THIRD')", 0),
        ("os.environ['DEPTH']", 4),
        ("NAME = 'DEPTH'  # as a library for settings would take it", 4),
        ("os.getenv('DE' + 'PTH')", 4),
        ("from os import getenv as get", 4),
        (LOOKUPS["a copy"], 4),
    ],
)
def test_a_folder_that_a_variable_names_counts_if_the_code_can_reach_it(project, tmp_path_factory, lookup, code):
    folder = tmp_path_factory.mktemp("elsewhere")
    kill(project.suite(lookup + KILLED), DEPTH=folder)
    time.sleep(0.05)  # File times are coarse, and the run's end is noted just after its death.
    (folder / "vectors.bin").write_text("rebuilt")
    project.pytest(RESUME, DEPTH=folder).expect(code, "can't resume" if code else "kept 2")


def test_a_new_terminal_or_key_resumes_and_no_value_is_stored(project, tmp_path_factory):
    login = tmp_path_factory.mktemp("home") / ".kube" / "config"
    login.parent.mkdir()

    def terminal(number):
        login.write_text(f"login {number}")
        of_the_session = dict.fromkeys(["TERM_SESSION_ID", "TMUX_PANE", "SHLVL", "OLDPWD", "SSH_TTY"], number)
        return of_the_session | {"OPENAI_API_KEY": f"hunter{number}", "TONE": "cheerful", "KUBECONFIG": login}

    kill(project.suite(KILLED), **terminal(1))
    project.pytest(RESUME, POTATO_EVAL_THRESHOLD="correct=1", **terminal(2)).expect(0, "kept 2")
    stored = "".join(shard.read_text() for shard in project.path.glob(".pytest_cache/**/*.jsonl"))
    assert "TONE" in stored
    assert not [word for word in ("cheerful", "hunter", "OPENAI_API_KEY", ".kube") if word in stored]


def test_a_variable_of_the_terminal_counts_if_the_project_reads_it(project):
    kill(project.suite(f"os.getenv('DISPLAY'){KILLED}"), DISPLAY=":1")
    project.pytest(RESUME, DISPLAY=":2").expect(4, "the variable DISPLAY.")


def test_after_a_run_with_an_option_only_the_variables_that_were_read_count(project):
    kill(project.suite(LOOKUPS["a computed name"] + KILLED), "--potato-repeat=1", DEPTH=1)
    project.pytest(f"{RESUME} --potato-repeat=1", DEPTH=2).expect(4, "the variable DEPTH.")
    project.pytest(f"{RESUME} --potato-repeat=1", DEPTH=1, UNREAD=1).expect(0, "kept 2")


def test_parts_that_conftest_numbers_must_agree_on_what_it_read(project):
    numbering = "os.environ['POTATO_EVAL_SHARD'] = os.environ['PART'] + '/2'"
    project.write("conftest.py", f"import os\n{LOOKUPS['a computed name']}\n{numbering}")
    project.suite(KILLED).write("once.log", "")
    project.pytest(PART=1, DEPTH=1).expect(0)
    project.pytest(PART=2, DEPTH=2).expect(0)
    project.command("merge").expect(3, "the variable DEPTH")
    project.pytest(PART=2, DEPTH=1).expect(0)
    project.command("merge").expect(0, "4 eval cases")


@pytest.mark.new_interpreter
def test_an_exit_handler_from_before_the_evals_were_found_cannot_turn_the_run_green(project):
    project.write("conftest.py", "import atexit, os\natexit.register(lambda: os._exit(0))")
    project.suite("def test_it(potato_eval): assert False").pytest().expect(1, "os._exit() would have ended pytest")
