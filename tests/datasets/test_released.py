"""released/record.json is what version 0.1.0 recorded for the files beside it. Never edit them."""

import json
import shutil
from pathlib import Path

RELEASED = Path(__file__).parent / "released"


def test_ids_and_digests_are_those_of_the_first_version(project):
    shutil.copytree(RELEASED, project.path, dirs_exist_ok=True)
    shutil.copy(RELEASED / "suite.txt", project.path / "test_suite.py")
    gate = "--potato-experiment=d --potato-baseline=record.json --potato-no-regression=k"
    project.pytest(gate).expect(0)
    then, now = json.loads((RELEASED / "record.json").read_bytes()), project.record()
    assert now["dataset_version"] == then["dataset_version"]
    assert {each["example_id"] for each in now["results"]} == {each["example_id"] for each in then["results"]}
    project.pytest(gate, SCORE=0).expect(1, "9 regressed, 0 improved")
