"""format-N/ holds files as format N wrote them. They never change, and every later release must open them."""

from pathlib import Path

import pytest

from potato_xdist.store.record import Record

EXPECTED = {
    "test_crash": ("crashed", {"correct": 0.1}, None, "last words"),
    "test_rows::0": ("passed", {"correct": 1}, "shared", None),
    "test_rows::1": ("passed", {"correct": 1}, "shared", None),
    "test_trials": ("passed", {"correct": 0.5}, None, {"trial": 0}),
}


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def test_old_shards_and_records_open_whole(project, folder):
    old = folder / "experiments/ci-0001.json"
    project.command(f"merge '{folder}/shards'").expect(0, "0.650")
    project.command(f"show '{old}' --report=r.html --report=r.md").expect(0, "0.650")
    project.command(f"compare '{old}' latest --threshold 'delta(correct[noisy])>=0'").expect(0)
    for path in (old, project.store / "experiments/ci-0001.json"):
        results = {each["example_id"].partition("::")[2]: each for each in Record.at(path).results()}
        fields = ("outcome", "scores", "inputs", "outputs")
        assert {name: tuple(map(each.get, fields)) for name, each in results.items()} == EXPECTED
