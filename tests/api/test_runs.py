import subprocess
import sys

import pytest
from harness import TEN
from optional import Library

import potato_xdist
from potato_xdist.errors import UsageError

pandas = Library("pandas")

RESCORE = """
from potato_xdist import cases, load
@cases(load("ci-0001").rows(), tags="tags", inputs="inputs")
def test_rescored(potato_eval, case):
    potato_eval.log_feedback("short", len(case["outputs"]) < 9)
"""


@pytest.mark.parametrize("storage", ["file", "sqlite"])
def test_a_run_is_a_table_of_its_trials(project, storage):
    project.suite(TEN + "    potato_eval.log_prediction('trial', 'a', 'b', comment='why')")
    project.pytest(f"--potato-experiment=qa --potato-repeat=2 --potato-storage={storage}").expect(0)
    run = potato_xdist.load(store=project.store, storage=storage)
    assert (run.id, run.verdict, run.means) == ("ci-0001", "passed", {"correct": 0.6, "trial": 0})
    table = pandas.DataFrame(run.rows())
    assert (len(table), table["id"].nunique(), table["case"].nunique(), table["correct"].mean()) == (20, 20, 10, 0.6)
    assert table.iloc[1][["trial", "inputs", "outputs", "score:trial", "comment:trial", "expected:trial"]].tolist() == [
        *(1, {"n": 0}, "answer 0"),
        *(0, "why", "b"),
    ]
    assert [each.id for each in potato_xdist.runs("qa", store=project.store, storage=storage)] == ["ci-0001"]
    assert potato_xdist.runs("other", store=project.store, storage=storage) == []
    with pytest.raises(UsageError, match="Its newest are ci-0001"):
        potato_xdist.load("ci-0002", store=project.store, storage=storage)


def test_stored_outputs_are_scored_again_and_reading_them_needs_no_pytest(project):
    project.suite(TEN).pytest("--potato-experiment=qa --potato-repeat=2").expect(0)
    project.suite(RESCORE).pytest("--potato-threshold=short=1").expect(0, "20 of 20 cases")
    code = "import sys, potato_xdist as p; assert p.load().rows() and p.runs() and 'pytest' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=project.path, check=True)
