"""format-N/ holds files as format N wrote them. They never change, and every later release must open them."""

import subprocess
from pathlib import Path

import pytest
from harness import REPOSITORY, TEN

from potato_xdist.store.record import Record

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
    project.command(f"compare '{old}' latest --threshold 'correct[noisy]=0.5'").expect(0, "+0.000")
    for path in (old, project.store / "experiments/ci-0001.json"):
        results = {each.id.partition("::")[2]: each for each in Record.at(path).results()}
        assert {
            name: (each.outcome, each.scores["correct"], each.logged("inputs"), each.logged("outputs"))
            for name, each in results.items()
        } == EXPECTED
        assert results["test_rows::0"].parent == "test_old.py::test_rows"


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The code that wrote format 1."""
    archive = subprocess.run(["git", "archive", "190e4b8", "potato_xdist"], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("storage", ["file", "sqlite"])
def test_what_the_first_release_wrote_merges_and_serves_as_a_baseline(project, released, storage):
    env = {"POTATO_EVAL_STORAGE": storage, "POTATO_EVAL_EXPERIMENT": "d"}
    project.suite(TEN).parts(2, GOOD=10, PYTHONPATH=released, **env)
    project.command("merge", PYTHONPATH=released, **env).expect(0, "ci-0001")
    project.command("show ci-0001 --json --report=r.html --report=r.csv", **env).expect(0, '"format": 1')
    project.command("merge", **env).expect(0, "10 of 10", "ci-0001", "an earlier merge")
    project.command("accept ci-0001 --to=base.json", **env).expect(0, "10 cases")
    for baseline in ("latest", "base.json"):
        gate = f"--potato-baseline={baseline} --potato-no-regression=correct"
        project.pytest(gate, GOOD=2, **env).expect(1, "8 regressed, 0 improved")
