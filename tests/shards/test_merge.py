import shutil
import sys
from pathlib import Path
from zlib import crc32

import pytest
from harness import TEN, Project, comparable, finish
from properties import HealthCheck, given, settings, st

from potato_xdist import cli
from potato_xdist.shards.entries import assign

GATE = "--potato-experiment=d --potato-threshold correct=0.5"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("finished") / "project")
    project.suite(TEN + "    potato_eval.log_feedback('cost', 1 / (n + 3))")
    assert [part.code for part in project.parts(3, f"-n 2 {GATE}")] == [0, 0, 0]
    project.pytest(GATE).expect(0)
    return project


@pytest.fixture
def split(project, finished):
    shutil.copytree(finished.store / "shards", project.store / "shards")
    return project


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_arrangement_of_the_files_gives_the_same_record(finished, tmp_path_factory, data):
    project = Project(tmp_path_factory.mktemp("arranged"))
    shards = finished.shards()
    copies = data.draw(st.permutations(shards + data.draw(st.lists(st.sampled_from(shards), max_size=5))))
    paths = []
    for number, shard in enumerate(copies):
        folder = data.draw(st.sampled_from(["a", "b", "c/deep/er"]))
        name = data.draw(st.sampled_from([shard.name, f"{number}.jsonl"]))
        path = project.write(f"{folder}/{name}", shard.read_bytes())
        paths.append(data.draw(st.sampled_from([path, project.path / folder[0]])))
    assert cli.main(["merge", "--store", str(project.store), "--step-summary=off", *map(str, paths)]) == 0
    assert comparable(project.record()) == comparable(finished.record())


@pytest.mark.slow
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_no_change_to_a_byte_and_no_cut_goes_unnoticed(split, data):
    shard = data.draw(st.sampled_from(range(len(split.shards()))).map(split.shards().__getitem__))
    whole = shard.read_bytes()
    at = data.draw(st.floats(0, 1, exclude_max=True).map(lambda share: int(share * len(whole))))
    flipped = whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :]
    shard.write_bytes(data.draw(st.sampled_from([whole[:at], flipped])))
    try:
        assert cli.main(["merge", "--store", str(split.store), "--step-summary=off"]) == 3
    finally:
        shard.write_bytes(whole)


@given(st.dictionaries(st.text(), st.floats(0, 100)), st.integers(1, 9), st.randoms())
def test_the_split_ignores_collection_order(weights, parts, random):
    shuffled = dict(random.sample(sorted(weights.items()), len(weights)))
    assert assign(shuffled, parts) == assign(weights, parts)


def with_checksum(line):
    body = line.partition(b',"crc"')[0]
    return body + b',"crc":"%08x"}\n' % crc32(body)


DAMAGE = {
    "odd head": (lambda lines, other: [with_checksum(lines[0].replace(b'"part":1', b'"part":"1"'))], "damaged or not"),
    "truncated": (lambda lines, other: lines[:-1], "is truncated"),
    "emptied": (lambda lines, other: [], "is empty"),
    "edited": (lambda lines, other: [line.replace(b'"n":1,', b'"n":2,') for line in lines], "damaged at line 2"),
    "line removed": (lambda lines, other: lines[:3] + lines[4:], "damaged at line 4"),
    "line doubled": (lambda lines, other: [*lines, lines[-1]], "is damaged at line"),
    "spliced": (lambda lines, other: lines[:2] + other[2:], "damaged at line 3"),
    "newer": (lambda lines, other: [lines[0].replace(b'shard":4', b'shard":5'), *lines[1:]], "Upgrade potato-xdist"),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_file_is_named(split, kind):
    change, message = DAMAGE[kind]
    shard, other = split.shards("*-gw0")[:2]
    shard.write_bytes(b"".join(change(*(path.read_bytes().splitlines(keepends=True) for path in (shard, other)))))
    split.command("merge").expect(3, shard.name, message)
    assert not split.records()


@pytest.mark.parametrize(("pattern", "message"), [("gw1", "-gw1.jsonl is missing"), ("job", "-job.jsonl is missing")])
def test_a_missing_file_is_named(split, pattern, message):
    split.shards(f"*-2of3-*-{pattern}")[0].unlink()
    split.command("merge").expect(3, "part 2/3", message)


def test_a_missing_part_is_recorded_only_on_request_and_is_still_red(split):
    for shard in split.shards("*-2of3-*"):
        shard.unlink()
    split.command("merge").expect(3, "missing part 2/3", "not recorded")
    split.command("merge --allow-partial").expect(3, "recorded experiment: ci-0001")
    record = split.record()
    assert (record["verdict"], record["metadata"]["partial"], record["example_count"]) == ("incomplete", True, 7)


def test_merging_twice_makes_one_experiment_and_keeps_the_inputs(split):
    before = {path: path.read_bytes() for path in split.shards()}
    split.write("eval_store/shards/notes.jsonl", '{"not": "ours"}')
    split.command("merge").expect(0, "recorded experiment: ci-0001")
    split.command("merge --threshold correct=0.7").expect(1, "< 0.7", ">= 0.5", "ci-0001", "recorded before")
    split.command("merge --no-sync --experiment other").expect(0)
    assert len(split.records()) == 1
    assert all(path.read_bytes() == content for path, content in before.items())


def test_old_shards_merged_again_make_no_second_record(project):
    shutil.copytree(Path(__file__).parents[1] / "store/format-1", project.store)
    project.command("merge --run-id a763d35b").expect(0, "recorded before")
    assert len(project.records()) == 1


def test_modules_that_skip_themselves_are_all_known(project):
    project.suite(TEN).write(
        "helper.py",
        """
        import pytest

        def skip():
            pytest.skip("no key", allow_module_level=True)
        """,
    )
    for name in "ab":
        project.write(f"test_{name}.py", "import helper; helper.skip()")
    project.parts(2, f"-n 1 {GATE}")
    project.command("merge").expect(0)
    assert project.record()["details"]["findings"]["skipped_modules"] == ["test_a.py", "test_b.py"]


def test_merge_imports_no_pytest_and_needs_few_open_files(split):
    code = """
import resource, sys
from potato_xdist.cli import main
resource.setrlimit(resource.RLIMIT_NOFILE, (9, 9))
assert main(["merge"]) == 0 and "pytest" not in sys.modules
"""
    finish(split.spawn([sys.executable, "-c", code])).expect(0, "ci-0001")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        pytest.param("", 3, "shards", id="no store"),
        pytest.param(".", 3, "no shard files found", id="a folder without shards"),
        pytest.param("pytest.ini", 3, "not a shard", id="another kind of file"),
        pytest.param("--threshold correct", 2, "--threshold=correct=0.8", id="a threshold without a limit"),
    ],
)
def test_no_input_and_bad_usage_have_their_own_exit_codes(project, arguments, code, message):
    project.command(f"merge {arguments}").expect(code, message)


def test_a_torn_last_line_costs_that_line_alone(project):
    project.suite(TEN + "    if n == 3: potato_eval.log_feedback('torn', 1); die()").pytest(
        f"{GATE} --potato-shard 1/1"
    )
    (shard,) = project.shards("*-main")
    shard.write_bytes(shard.read_bytes()[:-9])
    project.command("merge --allow-partial").expect(3, "4 of 10 eval cases ran, and 1 crashed; 6 not run")
    assert project.results()["test_case[3]"]["scores"] == {"correct": 1}


def test_two_tests_over_five_parts(project):
    project.suite("""
        def test_a(potato_eval):
            potato_eval.log_feedback("correct", 1)

        def test_plain():
            pass
        """)
    assert [part.code for part in project.parts(5, GATE)] == [0] * 5
    project.pytest(f"{GATE} --potato-shard 5/5 -n 2").expect(0)
    project.command("merge").expect(0, "1 eval case", "only the rerun counts")


def test_a_mistyped_selection_is_not_green_in_parts(project):
    assert [part.code for part in project.suite(TEN).parts(2, "-k typo")] == [5, 5]
    project.command("merge").expect(1, "no tests were selected")


def test_failed_tests_and_collection_errors_are_named(project):
    project.suite(TEN + "def test_plain(): assert False").parts(2, GATE)
    project.command("merge").expect(1, "1 test failed: test_suite.py::test_plain")
    project.suite("import absent", "test_broken.py").parts(2, GATE)
    project.command("merge").expect(1, "test_broken.py could not be collected\n", "ModuleNotFoundError", "not recorded")


def job(project, part, artifact, arguments="", attempt=1, **env):
    """A CI job on a machine of its own."""
    env = {"GITHUB_RUN_ID": 9, "GITHUB_SHA": "aaa", "GITHUB_RUN_ATTEMPT": attempt} | env
    return project.pytest(f"{GATE} --potato-shard {part}/2 {arguments}", POTATO_EVAL_STORE=f"in/{artifact}", **env)


def test_the_later_ci_attempt_stands_for_its_part(project):
    project.suite(TEN)
    job(project, 2, "z", attempt=2, GOOD=10)
    job(project, 1, "a", GOOD=10)
    job(project, 2, "b", GOOD=0)
    project.command("merge in").expect(0, "part 2/2: ran 2 times, and only CI attempt 2 counts", "correct  1 ")


def test_two_models_are_never_blended(project):
    project.suite(TEN)
    for good in (0, 10):
        for part in (1, 2):
            job(project, part, f"{good}-{part}", GOOD=good)
    project.command("merge in").expect(3, "ran 2 times in one CI attempt", "--potato-run-id")
    job(project, 1, "retry-1", attempt=2, GOOD=0)
    job(project, 2, "retry-2", attempt=2, GOOD=10)
    project.command("merge in").expect(3, "ran 2 times in one CI attempt")


def test_two_runs_are_listed_and_one_can_be_picked(project):
    project.suite(TEN)
    job(project, 1, "a")
    job(project, 2, "b", GITHUB_SHA="bbb")
    listed = project.command("merge in").expect(3, "commit aaa", "commit bbb", "--run-id").out
    job(project, 2, "c")
    key = next(line.split()[0] for line in listed.splitlines() if "commit aaa" in line)
    project.command(f"merge in --run-id {key}").expect(0)
    job(project, 1, "d", "--potato-run-id other")
    project.command("merge in --run-id other").expect(3, "missing part 2/2")


@pytest.mark.parametrize(
    ("arguments", "messages"),
    [
        ("-k 'not 0'", ["selected different tests", "ran in more than one part", "ran in no part", "test_case[1]"]),
        ("--potato-threshold correct=0.1", ["different gate settings", "correct=0.1"]),
    ],
)
def test_jobs_that_disagree_are_refused(project, arguments, messages):
    job(project.suite(TEN), 1, "a")
    job(project, 2, "b", arguments)
    project.command("merge in").expect(3, *messages)


@pytest.mark.slow
@pytest.mark.parametrize(("members", "code"), [("c", 0), ("(c,)", 3)])
def test_parameters_from_a_set_run_once_each_or_are_refused(project, members, code):
    project.suite(f"""
    @pytest.mark.parametrize("case", {{{members} for c in "abcdefghij"}})
    def test_case(potato_eval, case):
        note(case)
        potato_eval.log_feedback("correct", 1)
    """)
    for part in (1, 2):
        job(project, part, part, "-W ignore", PYTHONHASHSEED=part).expect(0)
    project.command("merge in").expect(code)
    assert (len(set(project.calls())) == 10) == (code == 0)


def test_jobs_in_different_folders_have_the_same_ids(project):
    source = """
    @pytest.mark.parametrize("file", [str(HERE / n) for n in "ab"])
    def test_it(potato_eval, file):
        pass
    """
    for part in (1, 2):
        checkout = Project(project.path / f"checkout{part}").suite(source)
        checkout.pytest(f"--potato-experiment d --potato-shard {part}/2", POTATO_EVAL_STORE=project.store).expect(0)
    project.command("merge").expect(0)
    assert list(project.results()) == ["test_it[a]", "test_it[b]"]


def test_without_an_ini_file_jobs_started_in_different_folders_are_refused(project):
    (project.suite(TEN, "evals/test_suite.py").path / "pytest.ini").unlink()
    for part, folder in ((1, "."), (2, "evals")):
        project.pytest(f"--potato-shard {part}/2", cwd=project.path / folder, POTATO_EVAL_STORE=project.store).expect(0)
    project.command("merge").expect(3, "the same rootdir")
