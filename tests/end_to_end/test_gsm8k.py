"""Replays 1,319 real cases. The figures are those of the data's own README."""

import json
import shutil

import pytest
from harness import GSM8K, comparable

pytestmark = pytest.mark.skipif(not GSM8K.exists(), reason="set GSM8K to the folder of example_model_solutions.jsonl")

BODY = """
    answer = case[os.environ.get("MODEL", "175b_verification")]
    note(potato_eval.test_id)
    potato_eval.log_outputs(answer["solution"])
    potato_eval.log_reference_outputs(case["ground_truth"])
    potato_eval.log_feedback("correct", answer["is_correct"])
    if os.environ.get("DIE_AT") == potato_eval.test_id:
        die()
    potato_eval.log_feedback("similarity", 1 - expect.edit_distance(answer["solution"], case["ground_truth"]).value)
"""
REPLAY = f"""
import json
from potato.testing import expect
@pytest.mark.parametrize("case", [json.loads(line) for line in open({str(GSM8K)!r})])
def test_replay(potato_eval, case):
    potato_eval.log_inputs(case["question"]){BODY}"""
RECORD = "--potato-experiment=gsm8k"
MEANS = {"correct": 742 / 1319, "similarity": pytest.approx(0.43661629512538, abs=1e-14)}
MISS = "THRESHOLD FAILED: correct = 0.563 < 0.6\n"


@pytest.mark.slow
def test_every_way_to_run_gives_the_published_figures(project):
    project.suite(REPLAY)
    gate = f"{RECORD} --potato-threshold correct=0.5"
    project.pytest(gate).expect(0, "recorded experiment: ci-0001")
    project.pytest(f"-n auto {gate}").expect(0, "recorded experiment: ci-0002")
    assert [part.code for part in project.parts(3, f"-n 2 {gate}")] == [0, 0, 0]
    project.command("merge").expect(0, "recorded experiment: ci-0003")
    serial, workers, merged = project.records()
    assert comparable(serial) == comparable(workers) == comparable(merged)
    assert (serial["aggregate_scores"], serial["example_count"]) == (MEANS, 1319)

    project.command("merge --threshold correct=0.6").expect(1, MISS)
    for shard in project.shards("*-2of3-*"):
        shutil.move(shard, project.path)
    project.command("merge").expect(3, "missing part 2/3")
    assert len(project.records()) == 3


@pytest.mark.slow
@pytest.mark.parametrize("how", ["", "-n auto"], ids=["serial", "workers"])
def test_a_threshold_above_the_published_figure_fails_and_nothing_is_recorded(project, how):
    project.suite(REPLAY).pytest(f"--potato-threshold correct=0.6 {how}").expect(1, MISS)
    assert not project.records()


@pytest.mark.slow
def test_resume_after_a_kill_runs_no_finished_case_again(project):
    halfway = "test_suite.py::test_replay[case660]"
    project.suite(REPLAY).pytest(RECORD, DIE_AT=halfway).expect(-9)
    project.pytest(f"{RECORD} --potato-resume --potato-may-differ=DIE_AT -n 2").expect(0, "kept 660 finished tests")
    calls = project.calls()
    assert (len(calls), len(set(calls)), calls.count(halfway)) == (1320, 1319, 2)
    assert project.record()["aggregate_scores"] == MEANS


@pytest.mark.slow
def test_a_real_regression_fails_and_its_reverse_passes(project):
    gate = "--potato-no-regression correct --potato-baseline"
    project.suite(REPLAY).pytest(RECORD, MODEL="6b_verification").expect(0)
    worse = project.pytest(f"{RECORD} -n 2 {gate} latest", MODEL="175b_finetuning")
    worse.expect(1, "209 regressed, 152 improved, p = 0.00158")
    project.pytest(f"{gate} ci-0002", MODEL="6b_verification").expect(0)
    assert [record["aggregate_scores"]["correct"] for record in project.records()] == [515 / 1319, 458 / 1319]
    project.command("accept ci-0001 --to=baseline.json").expect(0, "1,319 cases")
    project.pytest(f"{gate}=baseline.json", MODEL="175b_finetuning").expect(1, "209 regressed, 152 improved")


@pytest.mark.slow
def test_a_comparison_with_repeated_trials_has_one_verdict_however_it_is_split(project):
    project.suite(f"""
from potato_xdist import cases
@cases({str(GSM8K)!r})
def test_replay(potato_eval, case):
    model = os.environ["MODELS"].split()[potato_eval.trial]
    potato_eval.log_feedback("correct", case[model]["is_correct"])
""")
    project.pytest(f"{RECORD} --potato-repeat=2", MODELS="6b_verification 175b_finetuning").expect(0)
    project.command("accept latest --to=base.json").expect(0)
    project.env["MODELS"] = "6b_finetuning"
    gate = f"{RECORD} --potato-baseline=base.json --potato-no-regression=correct"
    for split in ("", "-n auto", "--potato-concurrency=4"):
        project.pytest(f"{gate} {split}").expect(1, "correct went from 0.369 to 0.217")
    project.parts(3, gate)
    project.command("merge").expect(1)
    first, *others = map(comparable, project.records()[1:])
    assert others == [first] * 3


@pytest.mark.slow
def test_with_cases_an_inserted_row_unpairs_no_other(project):
    project.suite(
        f"from potato_xdist import cases, expect\n@cases('rows.jsonl')\ndef test_replay(potato_eval, case):{BODY}"
    )
    rows = GSM8K.read_bytes()
    project.write("rows.jsonl", rows)
    project.pytest(f"{RECORD} -n 2").expect(0)
    assert project.record()["aggregate_scores"] == MEANS
    project.write("rows.jsonl", rows.splitlines(keepends=True)[0].replace(b"Janet", b"A farmer") + rows)
    project.pytest(f"{RECORD} --potato-baseline latest").expect(0)
    change = project.record()["details"]["summary"]["comparison"]["keys"][0]
    assert (change["paired"], change["new"], change["gone"]) == (1319, 1, 0)
    assert len({record["dataset_version"] for record in project.records()}) == 2


@pytest.mark.slow
def test_four_models_side_by_side_in_one_run_and_in_four(project):
    models = {"6b_finetuning": 286, "6b_verification": 515, "175b_finetuning": 458, "175b_verification": 742}
    project.suite(f"""
from potato_xdist import cases
one = os.environ.get("MODEL")

@pytest.mark.parametrize("model", [one] if one else {list(models)}, ids=one and [""])
@cases({str(GSM8K)!r})
def test_replay(potato_eval, case, model):
    potato_eval.log_feedback("correct", case[model]["is_correct"])
""")
    project.parts(3, f"{RECORD} --potato-by=model --potato-threshold correct=0.3")
    merged = project.command("merge").expect(1, "THRESHOLD FAILED: correct[model=6b_finetuning] = 0.217 < 0.3")
    together = project.record()["details"]["summary"]["variants"]
    assert [each["mean"] for each in together["rows"][0]["scores"]] == [right / 1319 for right in models.values()]
    assert merged.out.count("THRESHOLD FAILED") == 1
    shown = project.command("show latest").out
    assert max(len(line) for line in shown.splitlines() if line.startswith(("6b", "175b"))) <= 80
    for model in models:
        project.pytest(f"{RECORD} --potato-label model={model}", MODEL=model).expect(0)
    assert json.loads(project.command("compare ci-0002 ci-0003 ci-0004 ci-0005 --json").out)["variants"] == together
