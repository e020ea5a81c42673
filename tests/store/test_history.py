"""Runs add up to a history."""

import json
import random
import shutil

import pytest
from harness import TEN
from msgspec.structs import replace

from potato_xdist.scoring.history import PastKey, PastRun, analyse, comparable

GATED = "--potato-experiment=qa --potato-threshold=correct=0.5"


def past(number, scores):
    key = PastKey(sum(scores.values()) / len(scores), "higher", (0, 1), True, list(scores.values()))
    return PastRun(f"ci-{number:04}", "2027-01-01T00:00:00", "", "passed", True, {"k": key}, cases=list(scores))


def simulated(seed, drop_at):
    """Of 200 cases, 20 are flaky and 10 always fail. From one run on, 15 more fail."""
    choose, runs = random.Random(seed), []
    for number in range(30):
        chances = [0.5] * 20 + [0] * 10 + [number < drop_at] * 15 + [1] * 155
        runs.append(past(number, {f"{n:03}": float(choose.random() < each) for n, each in enumerate(chances)}))
    return runs


@pytest.mark.parametrize(("seed", "drop_at"), [(0, 17), (1, 5), (2, 29), (3, 12)])
def test_it_names_the_run_that_dropped_and_each_kind_of_case(seed, drop_at):
    [key] = analyse(simulated(seed, drop_at)).keys
    assert [step.run for step in key.drops] == [drop_at]
    assert len({int(case.id) for case in key.flaky} & set(range(20))) == len(key.flaky) >= 19
    assert [int(case.id) for case in key.always_fail] == list(range(20, 30))
    newly_fail = [(int(case.id), case.since) for case in key.newly_fail if int(case.id) >= 20]
    assert newly_fail == [(n, drop_at) for n in range(30, 45)]


def test_noise_is_seldom_a_drop():
    assert sum(bool(analyse(simulated(seed, 99)).keys[0].drops) for seed in range(40)) <= 1


def test_a_drop_that_was_mended_is_not_named():
    runs = [past(run, {f"{n:03}": float(n > 40 * (run in (3, 4))) for n in range(100)}) for run in range(8)]
    assert [step.run for step in analyse(runs[:5]).keys[0].drops] == [3]
    assert analyse(runs).keys[0].drops == []


def test_a_resumed_run_counts_once_and_makes_no_case_flaky(project):
    project.suite(f"{TEN}    assert n or not first_time(), 1 / 0").pytest(GATED).expect(1)
    project.pytest(f"{GATED} --potato-resume").expect(0, "ci-0002")
    assert ids_in_history(project) == ["ci-0002"]
    assert labels(first_key(project)) == {}


def test_hard_cases_that_are_added_are_no_drop():
    runs = [past(run, {f"{n:03}": float(n < 100) for n in range(100 + 20 * (run // 5))}) for run in range(20)]
    kept = comparable(runs[-1], runs[-2::-1])
    assert (len(kept), analyse(kept).keys[0].drops) == (20, [])


def test_a_run_of_version_1_is_flaky_only_if_it_changed_twice():
    runs = [past(run, {"mended": float(run > 1), "flaky": float(run % 2)}) for run in range(4)]
    assert [case.id for case in analyse(runs).keys[0].flaky] == ["flaky"]


@pytest.mark.parametrize(("codes", "flaky"), [("aab", ["case"]), ("abc", [])])
def test_a_case_is_flaky_only_if_it_disagrees_on_the_same_code(codes, flaky):
    runs = [replace(past(run, {"case": float(run != 1)}), code=code) for run, code in enumerate(codes)]
    assert [case.id for case in analyse(runs).keys[0].flaky] == flaky


@pytest.mark.parametrize(("broken", "label"), [(15, "newly_fail"), (1, "flaky")])
def test_a_case_that_failed_once_before_newly_fails_if_it_broke_with_the_key(broken, label):
    runs = [past(run, {f"{n:02}": float(run < 8 or n >= broken) for n in range(40)}) for run in range(10)]
    runs[2].keys["k"].scores[0] = 0.0
    assert "00" in [case.id for case in getattr(analyse(runs).keys[0], label)]


def test_a_dataset_that_grows_keeps_its_history_and_a_selection_is_left_out():
    runs = [past(run, {f"{n:02}": 1.0 for n in range(size)}) for run, size in enumerate([40, 40, 3, 52, 200])]
    assert [len(run.cases) for run in comparable(runs[-1], runs[-2::-1])] == [40, 40, 52, 200]


# Of forty cases, the last eight are wrong. Those from RAISE on raise an error.
FORTY = """
@pytest.mark.parametrize("n", range(40))
def test_case(potato_eval, n):
    if n >= int(os.environ.get("RAISE", 40)):
        raise ConnectionError
    potato_eval.log_feedback("correct", n < int(os.environ.get("GOOD", 32)))
"""


def first_key(project):
    [found] = json.loads(project.command("history --json").expect(0).out)
    return found["keys"][0]


def labels(key):
    kinds = ("newly_fail", "always_fail", "flaky")
    return {case["id"].partition("::")[2]: kind for kind in kinds for case in key[kind]}


@pytest.mark.parametrize("first_to_raise", [0, 5, 32], ids=["all", "most", "the bad cases"])
def test_an_outage_is_a_gap(project, first_to_raise):
    project.suite(FORTY).pytest(GATED).expect(0)
    project.pytest(GATED, RAISE=first_to_raise).expect(1)
    project.command("history").expect(0, "correct: 0.800  gap")
    project.pytest(GATED).expect(0)
    key = first_key(project)
    assert (key["means"], key["drops"], set(labels(key).values())) == ([0.8, None, 0.8], [], {"always_fail"})


def test_an_outage_is_a_gap_for_passed_too(project):
    options = "--potato-experiment=qa --potato-evals=all --potato-threshold=passed=0.9"
    project.suite("""
        @pytest.mark.parametrize("n", range(10))
        def test_case(n):
            if "DOWN" in os.environ:
                raise ConnectionError
    """).pytest(options).expect(0)
    project.pytest(options, DOWN=1).expect(1)
    assert first_key(project)["means"] == [1, None]


def test_a_case_that_raises_has_failed(project):
    project.suite(FORTY).pytest(GATED, GOOD=40).expect(0)
    project.pytest(GATED, GOOD=40, RAISE=39).expect(1)
    key = first_key(project)
    assert (key["means"], labels(key)) == ([1, 0.975], {"test_case[39]": "newly_fail"})


def test_labels_come_from_trials(project):
    project.suite("""
        def test_half(potato_eval):
            potato_eval.log_feedback("correct", first_time())

        def test_never(potato_eval):
            potato_eval.log_feedback("correct", False)

        def test_always(potato_eval):
            potato_eval.log_feedback("correct", True)

        def test_retried(potato_eval):
            assert not first_time("retry")
            potato_eval.log_feedback("correct", True)
    """).pytest(f"{GATED} --potato-repeat=2 -p rerunfailures --reruns=1").expect(0)
    assert labels(first_key(project)) == {"test_half": "flaky", "test_never": "always_fail", "test_retried": "flaky"}
    project.command("history").expect(
        0, "test_half: failed 1 of 2 trials", "test_retried: needed a retry in 1 of 1 run"
    )


def test_a_branch_that_was_never_merged_is_left_out_unless_git_lacks_it(project):
    project.suite(TEN).commit()
    project.pytest(GATED, GOOD=10).expect(0)
    project.git("checkout -q -b idea")
    project.commit()
    project.pytest(GATED, GOOD=0).expect(1)
    assert ids_in_history(project) == ["ci-0001", "ci-0002"]
    project.git("checkout -q -")
    assert ids_in_history(project) == ["ci-0001"]
    shutil.rmtree(project.path / ".git")
    assert ids_in_history(project) == ["ci-0001", "ci-0002"]


def test_a_damaged_list_of_cases_is_named_and_the_next_run_mends_it(project):
    project.suite(TEN).pytest(GATED).expect(0)
    shutil.rmtree(project.store / "experiments")
    [cases] = project.store.glob("history/*/cases-*.json")
    cases.write_text("[")
    assert "run-" not in project.command("history").expect(0, f"{cases.name} is damaged").out
    project.pytest(GATED).expect(0)
    assert "damaged" not in project.command("history").expect(0, "2 comparable runs").out


def ids_in_history(project, options=""):
    [found] = json.loads(project.command(f"history --json {options}").expect(0).out)
    return [run["id"] for run in found["runs"]]


def test_a_project_without_runs_has_no_history(project):
    project.suite(TEN).command("history").expect(0, "no history")


def test_only_comparable_runs_count(project):
    project.suite(TEN).pytest(GATED, GOOD=10).expect(0)
    project.pytest(f"{GATED} --potato-no-gate --potato-repeat=2", GOOD=10).expect(0)
    project.pytest(f"{GATED} -k 1", GOOD=10).expect(0)
    project.pytest(GATED, GOOD=10).expect(0)
    project.pytest(f"{GATED} --potato-report=r.html", GOOD=2).expect(1)
    project.pytest(f"{GATED} -k 1", GOOD=10).expect(0)
    assert ids_in_history(project) == ["ci-0001", "ci-0004", "ci-0005"]
    project.command("history").expect(0, "correct: 1  1  0.200", "got worse at ci-0005", "newly fail: 8 cases")
    assert (project.path / "r.html").read_text().count("<circle") == 3

    shutil.rmtree(project.store / "history")  # as the records of an older version have none
    assert ids_in_history(project) == ["ci-0001", "ci-0004", "ci-0005"]


def test_histories_combine_by_copying_hold_no_text_and_change_no_verdict(project):
    project.suite(TEN)
    for store in "ab":
        project.pytest(f"{GATED} --potato-store={store}").expect(0)
        shutil.copytree(project.path / store / "history", project.store / "history", dirs_exist_ok=True)
    assert ids_in_history(project) == ["ci-0001", "ci-0001"]
    files = sorted(project.store.glob("history/*/*"))
    assert not any(b"answer" in file.read_bytes() for file in files)

    files[-1].write_text("{")
    project.pytest(f"{GATED} --potato-report=r.html").expect(0)
    project.command("history").expect(0, "2 comparable runs", f"{files[-1].name} is damaged")
    shutil.rmtree(project.store / "history")
    project.write("eval_store/history", "in the way")
    project.pytest(GATED).expect(0, "not added to the history")
