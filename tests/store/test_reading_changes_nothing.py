"""A record that is loaded whole keeps its results in memory. Its readers must not change them."""

from potato_xdist.store import baseline_file
from potato_xdist.store.baseline_file import BaselineLine
from potato_xdist.store.record import Record
from potato_xdist.store.references import SideBySide


def repeated_baseline(folder, name):
    head = {"id": name, "dataset_name": "support", "created_at": "2026-01-01T00:00:00+00:00"}
    path = folder / f"{name}.json"
    path.write_bytes(b"".join(baseline_file.encode(head, [BaselineLine("test_qa", {"correct": [1.0, 0.0]})])))
    return Record.at(path)


def test_records_side_by_side_keep_the_ids_of_their_trials(tmp_path):
    first, second = repeated_baseline(tmp_path, "a"), repeated_baseline(tmp_path, "b")
    joined = SideBySide([first, second])
    assert joined.table.ids == ["test_qa [run=a]", "test_qa [run=a]", "test_qa [run=b]", "test_qa [run=b]"]
    [result] = first.results()
    assert [(trial.id, trial.variant) for trial in result.trials] == [("test_qa", None), ("test_qa", None)]
