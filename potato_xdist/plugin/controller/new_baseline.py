"""This module does the work of --potato-accept and --potato-accept-new, before the first test and after the last."""

from collections import Counter
from pathlib import Path

from potato_xdist.config.settings import Settings
from potato_xdist.errors import PotatoError
from potato_xdist.finalize import head_of
from potato_xdist.model.results import CaseKey
from potato_xdist.model.summary import is_red
from potato_xdist.plugin.controller.planned_run import PlannedRun, rules_out_of_reach
from potato_xdist.plugin.messages import Plan
from potato_xdist.reports import accepting
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.judge import judge
from potato_xdist.shards.merge import Run
from potato_xdist.store import acceptance
from potato_xdist.store.record import Record
from potato_xdist.util.text import counted


def announcement(plan: Plan, settings: Settings) -> str:
    """Return the line that tells, before the first test, how many cases and trials will run."""
    trials = Counter(case.id for case in plan.cases)
    cases = counted(len(trials), "new case" if settings.gate.accept_new else "case")
    if not trials:
        return f"potato-xdist: {cases} to run for {settings.gate.baseline}."
    if len(set(trials.values())) > 1:
        amount = f"{counted(len(plan.cases), 'trial')} in all"
    else:
        amount = f"{counted(max(trials.values()), 'trial')} of each"
    return f"potato-xdist: running {cases} for {settings.gate.baseline}, with {amount}. --potato-repeat=N changes that."


def write(run: Run, settings: Settings, plan: Plan | None) -> list[str]:
    """Write the baseline if the run is green, and return the lines that say what became of it.

    If it can't be written, that is added to the run's faults, so that the verdict and every report are red too.
    """
    gate = settings.gate
    assert gate.baseline
    unchanged = f"{gate.baseline} is {'unchanged' if Path(gate.baseline).exists() else 'not written'}."
    judgement = judge(run, gate)
    if is_red(judgement.verdict) or not plan:
        if run.facts.gaps or {"errored", "crashed"}.intersection(run.table.outcomes):
            return [f"{unchanged} If the code needs no change, add --potato-resume to this command to finish it."]
        return [f"{unchanged} It is written only if the run passes."]

    head = head_of(run, settings, judgement) | {"id": f"run-{run.jobs[-1]}"}
    request = acceptance.AcceptOptions(
        Path(gate.baseline), only_new=gate.accept_new, is_from_pytest=True, repeat=settings.repeat
    )
    try:
        accepted = acceptance.accept_fresh_run(acceptance.RunToAccept(run, head, gate), request)
    except PotatoError as error:
        run.facts.faults.append(str(error))
        return [unchanged]
    return accepting.after_pytest(accepted, _rules_out_of_reach(plan, settings, accepted))


def _rules_out_of_reach(plan: Plan, settings: Settings, accepted: acceptance.Accepted) -> list[str]:
    """Return what the next ordinary run would be told, if the new baseline is too small for one of its rules."""
    if not settings.gate.no_regression:
        return []
    baseline = Record.at(accepted.path)
    trials = Counter(case.id for case in plan.cases)
    # Work out the trials of the next ordinary run. Say that this run made 5 of each case, and ordinary runs make 1.
    # A case with 5 trials here will have 1. A case with 3 has that number from its marker, and will keep all 3.
    cases = [case for case in plan.cases if case.trial < settings.usual_repeat or trials[case.id] != settings.repeat]
    if accepted.difference.kept:
        if plan.digests.variants:
            return []  # The file doesn't say which variant each of its cases is of.
        kept = set(baseline.table.ids).difference(trials)
        cases += (CaseKey(case, case, trial) for case in sorted(kept) for trial in range(settings.usual_repeat))
    run = PlannedRun(plan, cases)
    return rules_out_of_reach(run, settings.gate.extended({}), Pairing(run, Baseline(str(accepted.path), baseline)))
