"""Where the checkout lies is no part of a row."""

import shutil
from pathlib import Path

import pytest
from harness import Project

from potato_xdist.datasets import load


def identity(row, root, id=None):
    dataset = load([row], None, id, ["file"], "file", root=root)
    return dataset.ids, dataset.version, list(dataset.rows[0].tags), dataset.rows[0].group


@pytest.mark.parametrize("id", [None, "file"])
@pytest.mark.parametrize(
    "row",
    [
        lambda root: {"file": str(root / "data" / "a.png")},
        lambda root: {"file": root / "data" / "a.png"},
        lambda root: {"file": str(root)},
        lambda root: {"file": "a", "prompt": f"Compare {root / 'a b.txt'} with '{root / 'c'}' in {root}."},
        lambda root: {"file": "a", "pair": f"{root / 'a'},{root / 'b'}"},
        lambda root: {"file": "a", "inputs": {"images": [root / "a.png"], str(root / "b"): object()}},
    ],
)
def test_checkouts_in_different_places_agree(tmp_path, row, id):
    here, there = tmp_path / "one", tmp_path / "büro (2)" / "two"
    assert identity(row(here), here, id) == identity(row(there), there, id)


def test_another_path_is_another_row(tmp_path):
    first, second = (identity({"file": "x", "path": tmp_path / name}, tmp_path) for name in "ab")
    assert first[0] != second[0]
    assert first[1] != second[1]


@pytest.mark.parametrize("text", ["/apple/a", "/app-2/a", "/app.py", "/usr/app/a", "https://example.com/app/a", "app"])
def test_other_rows_keep_their_ids(text):
    assert identity({"file": text}, Path("/app")) == identity({"file": text}, None)
    assert identity({"file": text}, Path("/")) == identity({"file": text}, None)


def test_parts_from_two_clones_merge(project, tmp_path_factory):
    project.write("evals/pytest.ini", "[pytest]\n")  # so the data is outside the rootdir
    project.suite(
        """
        from pathlib import Path
        from potato_xdist import cases
        FILES = sorted((Path(__file__).parent.parent / "data").iterdir())

        @cases({"file": str(file), "inputs": [file]} for file in FILES)
        def test_it(potato_eval, case):
            potato_eval.log_feedback("k", Path(case["file"]).is_absolute())
        """,
        "evals/test_suite.py",
    )
    for name in "abcd":
        project.write(f"data/{name}.txt", name)
    project.git("init -q")
    project.git("add .")
    project.commit()
    for part in (1, 2):
        folder = tmp_path_factory.mktemp("runner") / f"clone{part}"
        project.git(f"clone -q . {folder}")
        clone = Project(folder)
        clone.pytest(f"evals --potato-shard={part}/2 --potato-store={clone.store} --potato-threshold k=1").expect(0)
        shutil.copytree(clone.store / "shards", project.store / "shards", dirs_exist_ok=True)
    project.command("merge").expect(0, "4 of 4")
