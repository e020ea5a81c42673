import shutil
import sys
from importlib.metadata import distributions

import pytest
from harness import TEN, comparable, finish, slow_after

RECORD = "--potato-experiment=d"


def test_one_verdict_however_the_run_is_split(project):
    project.suite(TEN + "    potato_eval.log_feedback('cost', 1 / (n + 3))\ndef test_plain(): pass")
    gate = f"{RECORD} --potato-threshold correct=0.8"
    miss = "THRESHOLD FAILED: correct = 0.600 < 0.8\n"
    for how in ("", "-n 2", *(f"-n 2 --dist {mode}" for mode in ("loadfile", "loadscope", "loadgroup", "worksteal"))):
        project.pytest(f"{gate} {how}").expect(1, miss, "10 of 10")
    for part in project.parts(3, gate):
        part.expect(0, "wait for `potato-xdist merge`")
    project.command("merge").expect(1, miss, "recorded experiment: ci-0007")
    first, *others = map(comparable, project.records())
    assert others == [first] * 6


def test_the_record_holds_what_the_design_says(project):
    project.suite(TEN).pytest(POTATO_EVAL_EXPERIMENT="d", POTATO_EVAL_SUITE="nightly", GITHUB_SHA="abc").expect(0)
    record = project.record()
    assert (record["id"], record["dataset_name"], record["dataset_version"]) == ("ci-0001", "d", "ci")
    assert (record["name"], record["format"], record["verdict"]) == ("nightly", 4, "passed")
    assert (record["metadata"]["source"], record["metadata"]["git_sha"]) == ("pytest", "abc")
    result = project.results()["test_case[7]"]
    assert (result["inputs"], result["outputs"], result["scores"]) == ({"n": 7}, "answer 7", {"correct": 0})
    assert result["results"] == [{"key": "correct", "score": 0, "value": None, "comment": "", "metadata": {}}]


def test_no_sync_keeps_the_gate_and_writes_nothing_in_the_tree(project):
    project.suite(TEN).pytest(f"{RECORD} --potato-no-sync --potato-threshold correct=0.8").expect(1, "THRESHOLD FAILED")
    left = {path.name for path in project.path.iterdir()} - {"__pycache__", ".pytest_cache"}
    assert left == {"pytest.ini", "test_suite.py", "calls.log"}


def test_no_gate_shows_a_miss_and_its_record_is_no_baseline(project):
    done = project.suite(TEN).pytest(f"{RECORD} --potato-no-gate --potato-threshold correct=0.8").expect(0, "missed")
    assert "THRESHOLD FAILED" not in done.out
    project.pytest(f"{RECORD} --potato-baseline latest").expect(4, "no complete, green record")


@pytest.mark.parametrize("how", ["", "-n 2"])
@pytest.mark.new_interpreter
def test_an_idle_plugin_prints_writes_and_imports_nothing(project, how):
    check = "assert not {'orjson', 'msgspec', 'filelock', 'rapidfuzz', 'jinja2'} & set(sys.modules)"
    project.write("conftest.py", f"import sys\ndef pytest_unconfigure(): {check}")
    done = project.suite(f"import sys\ndef test_plain(): {check}").pytest(how).expect(0)
    assert "potato" not in done.out
    assert not [*project.path.rglob("*potato*"), *project.path.glob("eval_store")]


@pytest.mark.parametrize("how", slow_after(1, ["", "-n 2", "--potato-concurrency=3"]))
@pytest.mark.new_interpreter
def test_pytest_rewrites_the_suite_and_not_our_modules(project, how):
    source = """
    import sys
    @pytest.mark.parametrize("n", range(3))
    def test_case(potato_eval, n):
        note(sorted(name for name, module in [*sys.modules.items()] if type(vars(module).get("__loader__")) is
            type(__loader__) and name.startswith(("potato_xdist.", "test_"))))
        potato_eval.log_feedback("correct", True)
    """
    project.suite(source).pytest(f"{how} {RECORD} -W error").expect(0)
    assert set(project.calls()) == {str(["potato_xdist.plain_imports", "test_suite"])}


@pytest.mark.parametrize("plugins", ["-p potato_xdist.plugin", "-p potato_xdist -p potato_xdist.plugin -p no:xdist"])
def test_it_loads_by_hand_and_without_xdist_or_a_cache(project, plugins, tmp_path):
    (tmp_path / "tmp").mkdir()
    arguments = f"-p no:cacheprovider --no-summary {RECORD} --potato-threshold correct=0.8"
    project.suite(TEN).pytest(arguments, plugins=plugins, TMPDIR=tmp_path / "tmp").expect(1, "THRESHOLD FAILED")
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("option", ["--collect-only", "--setup-only", "--setup-only -n 2", "--setup-plan"])
def test_a_session_that_runs_no_test_is_not_gated(project, option):
    project.suite(TEN).pytest(f"{option} {RECORD} --potato-threshold correct=0.8").expect(0)
    assert not project.store.exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--potato-threshold correct", "quote"),
        ("--potato-threshold correct=high", "not a finite number"),
        ("--potato-shard 0/3", "--potato-shard=1/3"),
        ("--potato-shard 4/3", "from 1 to N"),
        ("--potato-unscored skip", "fail, zero, ignore"),
        ("--potato-min-pass-rate 90", "from 0 to 1"),
        ("--potato-presplit", "--potato-shard"),
        ("--potato-no-regression correct", "--potato-baseline"),
        ("--potato-report out.pdf", ".html"),
        ("-o potato_repeat=many", "potato_repeat=5"),
        ("-o potato_no_sync=maybe", "potato_no_sync"),
        ("--dist each --tx popen", "--dist each"),
    ],
)
def test_a_bad_option_stops_the_run_before_any_test(project, option, message):
    project.suite(TEN).pytest(option).expect(4, message)
    assert not project.calls()


def test_the_command_line_beats_the_environment_which_beats_the_ini(project):
    project.suite(TEN).write("pytest.ini", "[pytest]\npotato_experiment = ini\npotato_threshold = correct=0.9\n")
    project.pytest("--potato-threshold correct=0.5").expect(0)
    project.pytest("--potato-threshold 'max(correct)>=1'", POTATO_EVAL_EXPERIMENT="env").expect(1, "< 0.9")
    project.pytest("--potato-experiment cli", POTATO_EVAL_EXPERIMENT="env").expect(1)
    assert [record["dataset_name"] for record in project.records()] == ["ini", "env", "cli"]


@pytest.mark.parametrize("option", ["store", "report", "baseline", "durations"])
def test_a_path_that_hid_the_ini_file_is_refused(project, option):
    project.suite(TEN).write("pytest.ini", "[pytest]\npotato_threshold = correct=0.9\n")
    project.write("../elsewhere/pytest.ini", "[pytest]\n")
    project.write("../elsewhere/x.json", "{}")
    project.pytest(f"--potato-{option} ../elsewhere/x.json").expect(4, f"--potato-{option}=../elsewhere/x.json")


def test_a_path_that_did_no_harm_is_accepted(project):
    project.suite(TEN).store.mkdir()
    project.pytest(f"--potato-store eval_store {RECORD}").expect(0, "ci-0001")


def test_a_gated_key_without_scores_fails_and_suggests_one(project):
    done = project.suite(TEN).pytest("--potato-threshold corect=0.5")
    done.expect(1, "THRESHOLD FAILED: corect = n/a < 0.5", "Did you mean 'correct'?")


def test_the_gate_hides_no_other_failure(project):
    project.suite(TEN + "def test_plain(): assert False").pytest(f"{RECORD} --potato-threshold correct=0.5").expect(1)
    assert project.record()["verdict"] == "failed"
    project.pytest("-k typo --potato-threshold correct=0.5").expect(5, "verdict: FAILED")


def test_a_miss_by_a_hair_shows_enough_digits(project):
    project.suite("def test_case(potato_eval): potato_eval.log_feedback('f1', 0.74996)")
    project.pytest(f"{RECORD} --potato-threshold f1=0.75").expect(1, "f1 = 0.74996 < 0.75", "f1   0.74996")
    assert project.record()["verdict"] == "failed"


@pytest.mark.skipif(any(distributions(name="potato-annotation")), reason="the real Potato is installed")
def test_potatos_import_works_without_potato_and_shadows_nothing(project):
    project.write("conftest.py", "from potato.testing import expect")
    project.suite("""
        from potato.testing import expect

        def test_it():
            expect(1, "one").to_equal(2)
        """)
    project.pytest().expect(1, "expected one to equal 2, got 1", "test_suite.py:14: AssertionError")
    assert finish(project.spawn([sys.executable, "-c", "import potato"])).code == 1
    project.write("potato/__init__.py", "")
    project.write("potato/testing.py", "def expect(*_): raise KeyError('the real one')")
    project.pytest().expect(1, "KeyError: 'the real one'")


def test_the_cache_keeps_a_bounded_number_of_runs(project):
    project.suite(TEN).pytest().expect(0)
    cache = project.path / ".pytest_cache/d/potato-xdist"
    (first,) = filter(lambda path: path.is_dir(), cache.iterdir())
    for number in range(30):
        shutil.copytree(first, cache / f"run{number}")
    project.pytest().expect(0)
    assert sum(path.is_dir() for path in cache.iterdir()) == 10


def test_a_script_may_import_us_before_it_runs_pytest(project):
    code = "import pytest; from potato_xdist import cases\n"
    code += "for _ in range(2): assert pytest.main(['-p', 'potato_xdist', '-W', 'error']) == 0"
    finish(project.suite(TEN).spawn([sys.executable, "-c", code])).expect(0)


def test_a_session_leaves_no_import_finder_behind(project):
    code = "import sys, pytest; before = [*sys.meta_path]\n"
    code += "pytest.main(['-p', 'potato_xdist']); assert sys.meta_path == before"
    finish(project.spawn([sys.executable, "-c", code])).expect(0)
