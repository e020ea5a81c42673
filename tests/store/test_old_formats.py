"""format-N/ holds files as format N wrote them. They never change, and every later release must open them."""

import subprocess
from pathlib import Path

import pytest
from harness import REPOSITORY, TEN, slow_after

from potato_xdist.store.backends import FileStore
from potato_xdist.store.history import Series
from potato_xdist.store.record import Record

RELEASES = {1: "190e4b8", 2: "38b9de1", 3: "8a89909"}  # by the format of their shards and records
EXPECTED = {
    "test_crash": ("crashed", 0.1, None, "last words"),
    "test_rows::0": ("passed", 1, "shared", None),
    "test_rows::1": ("passed", 1, "shared", None),
    "test_trials": ("passed", 0.5, None, {"trial": 0}),
}


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def test_old_shards_and_records_open_whole(project, folder):
    old = folder / "experiments/ci-0001.json"
    project.command(f"merge '{folder}/shards'").expect(0, "0.650")
    project.command(f"show '{old}' --report=r.html --report=r.md").expect(0, "0.650")
    project.command(f"compare '{old}' latest --threshold 'correct[noisy]=0.5'").expect(0, "no case changed")
    for path in (old, project.store / "experiments/ci-0001.json"):
        results = {each.id.partition("::")[2]: each for each in Record.at(path).results()}
        assert {
            name: (each.outcome, each.scores["correct"], each.logged("inputs"), each.logged("outputs"))
            for name, each in results.items()
        } == EXPECTED
        assert results["test_rows::0"].parent == "test_old.py::test_rows"


@pytest.fixture(scope="module", params=RELEASES, ids="format {}".format)
def released(request, tmp_path_factory):
    """The code that wrote an older format, and that format."""
    version = request.param
    archive = subprocess.run(["git", "archive", RELEASES[version], "potato_xdist"], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder, version


@pytest.mark.parametrize("storage", slow_after(1, ["file", "sqlite"]))
def test_what_a_release_wrote_merges_and_serves_as_a_baseline(project, released, storage):
    code, version = released
    project.env = {"POTATO_EVAL_STORAGE": storage, "POTATO_EVAL_EXPERIMENT": "d"}
    project.suite(f"""{TEN}
def test_tone(potato_eval):
    potato_eval.log_feedback("tone", 1)
""")
    project.parts(2, "--potato-threshold=correct=1", GOOD=10, PYTHONPATH=code)
    project.command("merge", PYTHONPATH=code).expect(0, "ci-0001")
    project.command("show ci-0001 --json --report=r.html --report=r.csv").expect(0, f'"format": {version}')
    project.command("show ci-0001 --threshold=correct=1").expect(0)
    project.command("merge").expect(0, "10 of 10", "ci-0001", "recorded before")
    project.command("accept ci-0001 --to=base.json").expect(0, "11 cases")
    for baseline in ("latest", "base.json"):
        gate = f"--potato-baseline={baseline} --potato-no-regression=correct"
        project.pytest(gate, GOOD=2).expect(1, "8 regressed, 0 improved")


@pytest.mark.parametrize("released", [2, 3], indirect=True, ids="format {}".format)  # the first had no `accept`
@pytest.mark.parametrize(("to", "baseline"), slow_after(1, [("--to=base.json", "base.json"), ("", "latest")]))
def test_what_a_release_accepted_opens_whole_and_serves_as_a_baseline(project, released, to, baseline):
    code, _ = released
    project.env = {"POTATO_EVAL_EXPERIMENT": "d"}
    project.suite(TEN).pytest("--potato-repeat=2", GOOD=9, PYTHONPATH=code).expect(0)
    project.command(f"accept ci-0001 {to}", PYTHONPATH=code).expect(0, "10 cases")
    (project.store / "experiments/ci-0001.json").unlink()
    [path] = [*project.path.glob("base.json"), *project.store.glob("accepted/*.json")]
    trials = [[trial.scores["correct"] for trial in each.trials] for each in Record.at(path).results()]
    assert trials == [[1, 1]] * 9 + [[0, 0]]
    gate = f"--potato-baseline={baseline} --potato-no-regression=correct"
    project.pytest(gate, GOOD=1).expect(1, "8 regressed, 0 improved")
    project.pytest(gate, GOOD=9).expect(0)


@pytest.mark.parametrize("released", [3], indirect=True, ids="format {}".format)  # the first to keep a history
def test_the_history_that_a_release_wrote_goes_on(project, released):
    code, _ = released
    project.env = {"POTATO_EVAL_EXPERIMENT": "d"}
    project.suite(TEN).pytest(GOOD=9, PYTHONPATH=code).expect(0)
    (project.store / "experiments/ci-0001.json").unlink()
    project.pytest(GOOD=7).expect(0)
    [key] = Series(FileStore(project.store), "d", "ci").current().keys
    assert key.means == [0.9, 0.7]
    assert [case.id for case in key.always_fail] == ["test_suite.py::test_case[9]"]


def test_a_baseline_file_of_format_1_serves_and_takes_new_cases(project):
    old = (Path(__file__).parent / "format-2/baseline.json").read_text()
    gate = "--potato-experiment=d --potato-baseline=base.json --potato-no-regression=correct"
    project.write("base.json", old.encode())
    project.suite(TEN).pytest(gate, GOOD=2).expect(1, "8 regressed", "base.json has no digests for 10 cases")
    project.suite(TEN.replace("range(10)", "range(11)")).pytest(gate, GOOD=11).expect(0)
    project.command("accept latest --to=base.json --only-new").expect(0, "added 1 case")
    assert set(old.splitlines()) - set((project.path / "base.json").read_text().splitlines()) == {
        '  "potato_xdist_baseline": 1,'
    }


@pytest.mark.parametrize("folder", ["format-3", "format-4"])
def test_a_baseline_file_of_a_later_format_serves(project, folder):
    gate = f"--potato-baseline='{Path(__file__).parent}/{folder}/baseline.json' --potato-no-regression=correct"
    project.suite(TEN).pytest(f"--potato-experiment=d {gate}", GOOD=2).expect(1, "8 regressed, 0 improved")
