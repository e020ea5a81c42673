"""Judging changes none of its inputs, so the same run can be judged again, by any gate and in any order."""

from copy import deepcopy

import pytest
from runs import Cases, case

from potato_xdist.config.gate import Gate
from potato_xdist.model.table import RunFacts
from potato_xdist.scoring.baseline import Baseline, Pairing, RequiredCases
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.judge import judge

GATES = {
    "a threshold": Gate(["k=0.5"]),
    "a bound on the outcomes": Gate(["passed=0.5", "k=0.5"], unscored="ignore"),
    "a percentage": Gate(["passed=0.5", "k=0.5"], unscored="5%"),
    "zeros": Gate(["delta(k)>=0"], no_regression=["k"], unscored="zero"),
    "a comparison of the outcomes": Gate(no_regression=["passed"]),
    "a pass rate": Gate(min_pass_rate="0.5"),
}


def run_with_a_timeout(**facts):
    """Return a run of 40 cases. One timed out, one has a skip mark, and the others passed."""
    cases = [case(number, {"k": True}, tags=["easy"]) for number in range(38)]
    cases.append(case("slow", {}, "errored", error="TimeoutError: no answer"))
    cases.append(case("skipped", {}, "skipped"))
    return Cases(cases, RunFacts(**facts))


def paired(run, old):
    required = RequiredCases("old", old.table, left_out=())
    return Pairing(run, Baseline("old", old, ["a note"], None, Gate(), required))


def state_of(run):
    return deepcopy((vars(run.table), run.facts, run.cases))


@pytest.mark.parametrize("is_adopted", [False, True])
@pytest.mark.parametrize("scope", ["run", "part", "checks"])
@pytest.mark.parametrize("gate", GATES.values(), ids=GATES)
def test_judging_changes_neither_the_run_nor_its_baseline_nor_its_gate(gate, scope, is_adopted):
    run = run_with_a_timeout(is_adopted=is_adopted, notes=["a note"], faults=["a fault"])
    old = run_with_a_timeout()
    pairing = paired(run, old)
    before = (state_of(run), state_of(old), deepcopy(gate))

    judge(run, gate, pairing, scope)

    assert (state_of(run), state_of(old), gate) == before
    assert pairing.baseline.run is old
    assert pairing.baseline.notes == ["a note"]
    assert pairing.scored_ids("passed") == []


def test_gathering_evidence_changes_neither_run():
    run, old = run_with_a_timeout(is_adopted=True), run_with_a_timeout()
    before = (state_of(run), state_of(old))

    Evidence(run, Gate(["passed=0.5"]), paired(run, old))

    assert (state_of(run), state_of(old)) == before


def test_the_judgement_has_the_key_that_its_inputs_lack():
    run = run_with_a_timeout(is_adopted=True)

    judgement = judge(run, Gate(no_regression=["passed"]), paired(run, run_with_a_timeout()))

    assert judgement.run.facts.derives_passed
    assert sum(judgement.run.table.scores["passed"].values) == 38
    assert len(judgement.pairing.scored_ids("passed")) == 39


def test_a_later_gate_does_not_change_an_earlier_judgement():
    run = run_with_a_timeout(is_adopted=True)

    counts_the_timeout = judge(run, Gate(["passed=1"]))
    covers_the_timeout = judge(run, Gate(["passed=1"], unscored="5%"))

    assert len(counts_the_timeout.run.table.scores["passed"].rows) == 39
    assert len(covers_the_timeout.run.table.scores["passed"].rows) == 38


def test_trying_a_percentage_for_the_advice_leaves_the_judged_run_alone():
    judgement = judge(run_with_a_timeout(is_adopted=True), Gate(["k=1", "passed=0.5"]))

    assert judgement.percentage_that_passes == "2%"
    assert len(judgement.run.table.scores["passed"].rows) == 39


def test_a_failed_write_turns_a_copy_of_the_judgement_red():
    judgement = judge(Cases([case("a", {"k": True})]), Gate(["k=1"]))

    assert judgement.with_failure("the disk is full").verdict == "failed"
    assert judgement.verdict == "passed"


SUITE = """
@pytest.mark.parametrize("n", range(10))
def test_case(potato_eval, n):
    potato_eval.log_feedback("k", True)
"""


def test_the_look_at_a_planned_run_does_not_sway_the_choice_of_latest(project):
    """Only ci-0001 has the key `passed`, so `merge` chooses it. A serial run must do the same."""
    project.suite(SUITE).pytest("--potato-experiment=e --potato-evals=all").expect(0)
    project.pytest("--potato-experiment=e").expect(0)

    gate = "--potato-evals=all --potato-no-regression=passed --potato-baseline=latest"
    project.pytest(f"--potato-experiment=e {gate}").expect(0, "against ci-0001")
