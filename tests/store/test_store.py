import json
import sqlite3
from contextlib import closing

import pytest
from harness import TEN, finish

from potato_xdist.errors import InputError
from potato_xdist.store.backends import open_store
from potato_xdist.store.record import Record


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["file", "sqlite"])
def test_sixteen_runs_at_once_leave_sixteen_whole_records(project, storage):
    project.suite(TEN + "    while len((HERE / 'calls.log').read_text().split()) < 16: time.sleep(0.02)")
    runs = [project.start(f"--potato-experiment d{n % 2}", POTATO_EVAL_STORAGE=storage) for n in range(16)]
    for run in runs:
        finish(run).expect(0)
    records = project.records()
    if storage == "sqlite":
        with closing(sqlite3.connect(project.store / "datasets.sqlite")) as connection:
            rows = connection.execute("SELECT payload FROM experiments WHERE typeof(payload) = 'text' ORDER BY id")
            records = [json.loads(payload) for (payload,) in rows]
    assert [(record["id"], len(record["results"])) for record in records] == [(f"ci-{n:04}", 10) for n in range(1, 17)]


def test_a_damaged_record_is_neither_overwritten_nor_in_the_way(project):
    project.suite(TEN).pytest("--potato-experiment d").expect(0)
    whole = (project.store / "experiments/ci-0001.json").read_bytes()
    for number, content in enumerate([whole[:-200], b"", b"[]", b'{"id": 1}'], start=2):
        project.write(f"eval_store/experiments/ci-000{number}.json", content)
    project.pytest("--potato-experiment d --potato-baseline latest").expect(0, "against ci-0001", "ci-0006")
    store = open_store(str(project.store), "file")
    assert ([record.id for record in store.records()], len(store.damaged)) == (["ci-0006", "ci-0001"], 4)


def test_a_record_reads_the_same_however_it_was_saved(project):
    project.suite(TEN).pytest("--potato-experiment d").expect(0)
    original = project.store / "experiments/ci-0001.json"
    text = original.read_text()
    for content in (
        json.dumps(project.record(), indent=1, sort_keys=True),
        "\ufeff" + text,
        text.replace("\n", "\r\n"),
    ):
        record = Record.at(project.write("copy.json", content.encode()))
        assert (record.verdict, list(record.results())) == ("passed", list(Record.at(original).results()))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [('"format":4', '"format":5', "Upgrade"), ('\n{"example_id"', '\n\0"example_id"', "holds 9 of its 10 results")],
)
def test_a_newer_or_edited_record_is_refused(project, old, new, message):
    project.suite(TEN).pytest("--potato-experiment d").expect(0)
    text = (project.store / "experiments/ci-0001.json").read_text()
    with pytest.raises(InputError, match=message):
        list(Record.at(project.write("copy.json", text.replace(old, new, 1).encode())).results())


def test_a_record_in_potatos_layout_may_hold_nulls_and_nan(tmp_path):
    results = [
        {"example_id": "b", "outputs": "\udc00", "scores": {"k": None, "j": float("nan")}, "results": []},
        {"example_id": "a", "outputs": None, "scores": {"k": 1}, "results": []},
    ]
    head = {"id": "exp-1", "dataset_name": "d", "created_at": "2026-01-01T00:00:00", "aggregate_scores": {"j": None}}
    (tmp_path / "r.json").write_text(json.dumps({**head, "results": results}, indent=2))
    read = [(each.id, each.scores, each.logged("outputs")) for each in Record.at(tmp_path / "r.json").results()]
    assert read == [("a", {"k": 1}, None), ("b", {}, "\\udc00")]


def test_a_record_whose_summary_lost_a_field_is_named(project):
    project.suite(TEN).pytest("--potato-experiment d").expect(0)
    project.write("copy.json", (project.store / "experiments/ci-0001.json").read_bytes().replace(b'"keys"', b'"kays"'))
    project.command("show copy.json").expect(3, "copy.json is damaged", "it has no 'keys'")
