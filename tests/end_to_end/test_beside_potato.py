"""Runs only where the real potato-annotation is installed; `.ci/run` makes such an environment."""

import shutil
import sys
from importlib.metadata import distribution, distributions

import pytest
from harness import TEN, finish

pytestmark = pytest.mark.skipif(
    not any(distributions(name="potato-annotation")), reason="needs potato-annotation, in an environment of its own"
)

THEIRS = "-p potato_eval"
LIST = """
import sys
from potato.experiments.storage import create_experiment_store
for each in sorted(create_experiment_store(sys.argv[1], "eval_store").list(), key=lambda each: each.id):
    print(each.id, each.dataset_name, each.aggregate_scores, each.example_count, each.results[0].outputs)
"""


@pytest.mark.parametrize("storage", ["file", "sqlite"])
def test_each_side_opens_the_others_records(project, storage):
    env = {"POTATO_EVAL_STORAGE": storage}
    project.suite(TEN).pytest("--potato-experiment a", plugins=THEIRS, GOOD=10, **env).expect(0)
    project.pytest("--potato-experiment b -n 2", **env).expect(0, "ci-0002")
    gate = "--potato-experiment a --potato-baseline latest --potato-no-regression correct"
    project.pytest(gate, GOOD=1, **env).expect(1, "9 regressed, 0 improved", "Potato wrote ci-0001")
    assert finish(project.spawn([sys.executable, "-c", LIST, storage])).expect(0).out.splitlines() == [
        "ci-0001 a {'correct': 1.0} 10 answer 0",
        "ci-0002 b {'correct': 0.6} 10 answer 0",
        "ci-0003 a {'correct': 0.1} 10 answer 0",
    ]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("first", ["potato-annotation", "potato-xdist"])
def test_ours_is_the_live_plugin_in_either_order(project, first, workers):
    project.suite(
        TEN + "    from potato.testing import expect\n    assert 'potato_xdist' not in type(expect).__module__"
    )
    # Plugins load in the order that their distributions are found, which is what the order of installation changes.
    metadata = next(file for file in distribution(first).files if file.name == "METADATA").locate().parent
    shutil.copytree(metadata, project.path / "found_first" / metadata.name)
    env = {"plugins": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "", "PYTHONPATH": project.path / "found_first"}
    done = project.pytest(f"-n {workers} --potato-threshold correct=0.8 --potato-experiment a", **env)
    done.expect(1, "10 passed", "THRESHOLD FAILED: correct = 0.600 < 0.8", "verdict: FAILED")
    assert [record["example_count"] for record in project.records()] == [10]
    project.pytest("--potato-threshold correct", **env).expect(4, "Example:")


def test_potatos_evaluators_need_no_adapter(project):
    project.suite("""
    from potato.evaluators import Contains, EditDistance, ExactMatch
    def test_it(potato_eval):
        potato_eval.log_outputs("kitten")
        potato_eval.log_reference_outputs("kitt")
        assert potato_eval.evaluate(ExactMatch()) == 0
        assert potato_eval.evaluate(Contains(), key="has") == 1
        assert 0 < potato_eval.evaluate(EditDistance()) < 1
    """)
    project.pytest("--potato-experiment d").expect(0)
    assert list(project.record()["aggregate_scores"]) == ["edit_distance", "exact_match", "has"]
