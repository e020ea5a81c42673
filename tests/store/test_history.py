"""Runs add up to a history."""

import json
import random
import shutil

import pytest
from harness import TEN

from potato_xdist.model.history import PastKey, PastRun
from potato_xdist.scoring.history import analyse, comparable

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


def test_a_resumed_run_counts_once(project):
    project.suite(f"{TEN}    assert n or not first_time(), 1 / 0").pytest(GATED).expect(1)
    project.pytest(f"{GATED} --potato-resume").expect(0, "ci-0002")
    assert ids_in_history(project) == ["ci-0002"]


def test_hard_cases_that_are_added_are_no_drop():
    runs = [past(run, {f"{n:03}": float(n < 100) for n in range(100 + 20 * (run // 5))}) for run in range(20)]
    kept = comparable(runs[-1], runs[-2::-1])
    assert (len(kept), analyse(kept).keys[0].drops) == (20, [])


def ids_in_history(project, options=""):
    [found] = json.loads(project.command(f"history --json {options}").expect(0).out)
    return [run["id"] for run in found["runs"]]


def test_only_comparable_runs_count(project):
    project.suite(TEN).command("history").expect(0, "no history")
    project.pytest(GATED, GOOD=10).expect(0)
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
