"""The tests that take `windows` need WINDOWS_PYTHON, a command such as `wine python.exe`. tests/windows sets it."""

import os
import re
import shlex

import pytest
from harness import REPOSITORY, TEN, Project, comparable, finish
from model_server import ModelServer
from suites import judged

from potato_xdist.util.files import quote_for_windows

PATHS = """
FILES = [HERE / "data" / name for name in ("a.txt", "é.txt")]
@pytest.mark.parametrize("path", [*map(str, FILES), (HERE / "data" / "b.txt").as_posix()])
def test_file(potato_eval, path):
    potato_eval.log_feedback("correct", 0)
"""
PATH_IDS = {"test_file[data/a.txt]", "test_file[data/b.txt]", r"test_file[data/\xe9.txt]"}


class WindowsProject(Project):
    """On wine's drive Z:, which is this system's root."""

    def spawn(self, command, cwd=None, **env):
        python = shlex.split(os.environ["WINDOWS_PYTHON"])
        return super().spawn([*python, *command[1:]], cwd, PYTHONPATH=on_drive_z(REPOSITORY), **env)

    def paste(self, line):
        """Run a printed command through cmd.exe."""
        line = re.sub(r"^\S+", lambda program: program[0].replace("-", "_"), line)
        source = "import os, sys; sys.exit(os.system(sys.executable + ' -m ' + os.environ['LINE']))"
        return finish(self.spawn(["python", "-c", source], LINE=line, PYTEST_ADDOPTS="-p potato_xdist"))


def on_drive_z(path):
    return "Z:" + str(path).replace("/", "\\")


@pytest.fixture
def windows(tmp_path):
    if not os.environ.get("WINDOWS_PYTHON"):
        pytest.skip("needs WINDOWS_PYTHON: run tests/windows")
    return WindowsProject(tmp_path / "my project")


def merge_two_checkouts(first, second):
    for part, checkout in enumerate((first, second), 1):
        checkout.suite(PATHS).pytest(f"--potato-shard={part}/2 --potato-experiment=d").expect(0)
    first.command(f"merge eval_store '../{second.path.name}/eval_store'").expect(0, "3 of 3")
    assert set(first.results()) == PATH_IDS


def test_path_parameters_have_the_same_ids_in_a_checkout_whose_name_is_not_ascii(project, tmp_path):
    merge_two_checkouts(project, Project(tmp_path / "café"))


def test_path_parameters_have_those_ids_on_windows_too(windows, tmp_path):
    merge_two_checkouts(windows, WindowsProject(tmp_path / "café"))


def test_a_baseline_from_windows_gates_this_system(windows, project):
    windows.suite(TEN + PATHS).pytest("--potato-experiment=d", GOOD=10).expect(0)
    windows.command("accept latest --to=evals/baseline.json").expect(0)
    accepted = (windows.path / "evals/baseline.json").read_text()
    project.suite(TEN + PATHS).write("baseline.json", accepted.replace("\n", "\r\n").encode())  # as git may
    gate = "--potato-baseline=baseline.json --potato-no-regression=correct"
    project.pytest(gate, GOOD=10).expect(0)
    project.pytest(gate, GOOD=4).expect(1, "6 regressed")


@pytest.mark.parametrize("storage", ["file", "sqlite"])
def test_windows_gives_one_verdict_however_the_run_is_split(windows, storage):
    windows.suite(TEN)
    gate = "--potato-experiment=d --potato-threshold=correct=0.6"
    env = {"POTATO_EVAL_STORAGE": storage}
    windows.pytest(f"{gate} --potato-report=first.json", **env).expect(0, "10 of 10")
    windows.pytest(f"{gate} -n 2", **env).expect(0, "10 of 10")
    for part in windows.parts(2, gate, **env):
        part.expect(0)
    reports = " ".join(f"--report=report.{suffix}" for suffix in ("html", "md", "csv", "json", "xml"))
    windows.command(f"merge --baseline=latest --no-regression=correct {reports}", **env).expect(0, "10 of 10")
    if storage == "file":
        serial, *split = (comparable(record)[:3] for record in windows.records())
        assert split == [serial, serial]
    windows.pytest(f"{gate} -n 2", GOOD=5, **env).expect(1, "FAILED")


@pytest.mark.parametrize("workers", [0, 2])
def test_windows_resumes_a_run_that_died(windows, workers):
    windows.suite(TEN + "    if n == 6 and first_time(): os.kill(os.getpid(), signal.SIGTERM)")
    gate = f"-n {workers} --potato-experiment=d --potato-threshold=correct=0.6"
    assert windows.pytest(gate).code != 0
    windows.pytest(f"{gate} --potato-resume").expect(0, "10 of 10")
    assert sorted(map(int, windows.calls())) == sorted([*range(10), 6])


def test_windows_gives_the_same_scores_with_either_engine(windows):
    windows.write("rows.csv", "id,n\r\n" + "".join(f"q{n},{n}\r\n" for n in range(10)))
    windows.suite("""
        from potato_xdist import cases
        @cases("rows.csv")
        def test_case(potato_eval, case):
            time.sleep(1)
            potato_eval.log_outputs(case["n"])
            potato_eval.log_feedback("correct", int(case["n"]) < 6)
        """)
    for engine in ("", "--potato-concurrency=3", "--potato-concurrency=3 --potato-threads"):
        windows.pytest(f"{engine} --potato-experiment=d --potato-threshold=correct=0.7").expect(1, "0.600 < 0.7")
    serial, *concurrent = map(comparable, windows.records())
    assert concurrent == [serial, serial]


def test_windows_stops_early_and_resumes(windows):
    windows.suite(TEN.replace("range(10)", "range(200)"))
    gate = "-n 2 --potato-threshold=correct=0.5"
    windows.pytest(f"{gate} --potato-early-stop", GOOD=200).expect(0, "on a sample")
    windows.pytest(f"{gate} --potato-resume", GOOD=200).expect(0, "200 of 200")


# The real price list needs pydantic, which can't load under Debian's wine 8.
PRICE_LIST = """
from types import SimpleNamespace as Thing
Usage = PriceCalculation = Provider = UsageExtractor = Thing

def extract(_):
    return None, Thing(input_tokens=10, output_tokens=10, reported_value=lambda _: 0)

READ = [Thing(path="prompt_tokens"), Thing(path="completion_tokens")]
SELLER = Thing(id="openai", extractors=[Thing(api_flavor="chat", mappings=READ, extract=extract)])

def get_snapshot():
    return Thing(providers=[], find_provider=lambda *_: SELLER)

def calc_price(*_, **__):
    return Thing(total_price=0.01)
"""


def test_windows_caps_and_reuses_model_calls(windows):
    for module in ("__init__", "data_snapshot", "types"):
        windows.write(f"genai_prices/{module}.py", PRICE_LIST)
    options = "-n 2 --potato-calls=reuse --potato-rate=50/s"
    with ModelServer() as server:
        windows.env = server.env
        windows.suite(judged(10)).pytest(f"{options} --potato-budget=1tokens").expect(1, "INCOMPLETE", "budget")
        windows.pytest(f"{options} --potato-resume").expect(0, "10 of 10")
        windows.pytest(options).expect(0, "0 made; 20 reused")
        assert len(server.seen) == 20


def test_windows_runs_tests_that_are_on_another_drive(windows, tmp_path):
    windows.suite(TEN)
    elsewhere = WindowsProject(tmp_path / "elsewhere")
    windows.pytest("--potato-experiment=d", GOOD=10).expect(0)
    baseline = on_drive_z(next(windows.store.glob("experiments/*.json")))
    arguments = ["-p", "potato_xdist", on_drive_z(windows.path), f"--potato-store={on_drive_z(elsewhere.store)}"]
    arguments += [f"--potato-baseline={baseline}", "--potato-no-regression=correct"]
    source = "import os, pytest; os.chdir('C:/'); raise SystemExit(pytest.main())"
    for good, code in ((10, 0), (0, 1)):
        done = finish(windows.spawn(["python", "-c", source, *arguments], GOOD=good)).expect(code, "10 of 10")
    windows.paste(f"pytest {done.rerun_arguments}").expect(0, "passed")


def test_cmd_takes_the_printed_rerun_command(windows):
    windows.suite("""
        @pytest.mark.parametrize("text", ['say "a & b" twice', "it's <b>|", "$5 ^", 'a\\\\"b', "é"])
        def test_case(potato_eval, text):
            potato_eval.log_feedback("correct", 0)
        """)
    done = windows.pytest("--potato-threshold=correct=1", PROMPT="$P$G").expect(1)
    windows.paste(f"pytest {done.rerun_arguments}").expect(0, "5 passed")


@pytest.mark.parametrize(
    ("prompt", "argument", "quoted"),
    [
        ("$P$G", r"evals\test_a.py::test", r"evals\test_a.py::test"),
        ("$P$G", 'say "a & b"', '"say ""a & b"""'),
        ("$P$G", "my folder\\", '"my folder\\\\"'),
        ("$P$G", "it's $5", '"it\'s $5"'),
        (None, "it's $5", "'it''s $5'"),
    ],
)
def test_arguments_are_quoted_for_cmd_or_else_powershell(monkeypatch, prompt, argument, quoted):
    monkeypatch.setenv("PROMPT", prompt) if prompt else monkeypatch.delenv("PROMPT", raising=False)
    assert quote_for_windows(argument) == quoted
