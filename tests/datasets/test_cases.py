import json

RECORD = "--potato-experiment=d"
SUITE = """
from potato_xdist import cases

@cases("data/cases.csv", tags="Topic")
def test_it(potato_eval, case):
    potato_eval.log_feedback("correct", case["Answer"] == "007")
"""
CSV = 'id,topic,answer\nfirst one,"math, hard",007\nsecond,math,7\n'


def test_rows_become_cases_with_ids_tags_and_inputs(project):
    project.suite(SUITE, "evals/test_suite.py").write("evals/data/cases.csv", "My cases\n" + CSV)
    project.pytest(f"{RECORD} -n 2 --potato-threshold correct[hard]=1").expect(0, "the header is on line 2")
    result = project.results()["test_it[first_one]"]
    assert (result["tags"], result["inputs"]) == (
        ["hard", "math"],
        {"id": "first one", "topic": "math, hard", "answer": "007"},
    )
    assert len(project.record()["dataset_version"]) == 16
    project.pytest("-k first_one").expect(0, "1 passed, 1 deselected")


def test_cases_stack_with_models_and_trials_and_each_has_its_own_row(project):
    project.suite("""
    from potato_xdist import cases
    @cases({"id": name, "messages": []} for name in "ab")
    @pytest.mark.parametrize("model", ["small", "large"])
    def test_it(potato_eval, model, case):
        case["messages"].append(model)
        potato_eval.log_inputs("own")
        potato_eval.log_feedback("length", len(case["messages"]))
    """)
    project.pytest(f"{RECORD} --potato-repeat 2").expect(0, "8 passed")
    assert list(project.results()) == [f"test_it[{model}-{id}]" for model in ("large", "small") for id in "ab"]
    assert [(each["inputs"], each["scores"]) for each in project.results().values()] == [("own", {"length": 1})] * 4


def test_a_potato_snapshot_logs_its_inputs_and_reference(project):
    row = {"id": "x", "inputs": {"q": 1}, "reference_outputs": "r", "metadata": {"kind": "k"}, "split": "test"}
    project.write("v1.jsonl", json.dumps(row))
    project.suite("""
        from potato_xdist import cases

        @cases("v1.jsonl", tags=["split", "kind"])
        def test_it(case):
            pass
        """)
    project.pytest(RECORD).expect(0)
    result = project.results()["test_it[x]"]
    assert (result["inputs"], result["reference_outputs"], result["tags"]) == ({"q": 1}, "r", ["k", "test"])


def test_a_bad_dataset_is_a_collection_error(project):
    project.suite(SUITE).pytest().expect(2, "data/cases.csv", "relative to the test's file")
    project.write("data/cases.csv", CSV + "second,x,y")
    project.pytest("-n 2 --potato-threshold correct=0").expect(1, "cases.csv: line 4 repeats the id 'second'")


def test_parts_that_saw_different_rows_do_not_merge(project):
    project.suite(SUITE)
    for part, answer in ((1, "7"), (2, "8")):
        project.write("data/cases.csv", CSV.replace(",7", f",{answer}"))
        project.pytest(f"--potato-shard {part}/2").expect(0)
    project.command("merge").expect(3, "different rows for test_suite.py::test_it")


def test_a_run_whose_rows_have_changed_does_not_resume(project):
    project.suite(SUITE).write("data/cases.csv", CSV.replace(",7", ",8"))
    project.pytest("--potato-threshold absent=1").expect(1)
    project.write("data/cases.csv", CSV)
    project.pytest("--potato-resume").expect(4, "rows have changed")
