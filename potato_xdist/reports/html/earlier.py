"""Finds the steps that each regressed case took in the earlier run."""

from collections.abc import Collection

from potato_xdist.model.results import Result
from potato_xdist.model.steps import Step
from potato_xdist.reports.view import Experiment
from potato_xdist.store.record import Record

_MAX_CASES = 500  # each costs a read from the record, and room in the page


def steps_by_case(experiment: Experiment, regressed: dict[str, str]) -> dict[str, list[Step]]:
    """Return the steps of each case's best earlier trial, without the judge's.

    `regressed` has the key on which each case fell, with the most important case first.
    """
    run = experiment.baseline
    if not isinstance(run, Record) or not regressed:
        return {}
    lower = {key["key"] for key in experiment.summary["keys"] if key["lower_is_better"]}
    found = {}
    for result in run.results(set(list(regressed)[:_MAX_CASES])):
        steps = run.steps_of(_best_trial(result, regressed[result.id], lower))
        if own := [step for step in steps if not step.is_judge]:
            found[result.id] = own
    return found


def _best_trial(result: Result, key: str, lower_is_better: Collection[str]) -> Result:
    sign = -1 if key in lower_is_better else 1
    scored = [trial for trial in result.each_trial if key in trial.scores]
    return max(scored, key=lambda trial: sign * trial.scores[key], default=result.each_trial[0])
