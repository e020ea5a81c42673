"""This module looks at a run before any test has run, so that a gate which can't work costs no model call."""

from collections.abc import Collection, Iterable, Iterator

from potato_xdist.config.gate import Gate
from potato_xdist.errors import UsageError
from potato_xdist.model.results import NOT_RUN, CaseKey, Ending, Result
from potato_xdist.model.table import RunFacts, Table
from potato_xdist.plugin.messages import Plan
from potato_xdist.reports.wording import lines
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.checks import checks_on_keys
from potato_xdist.scoring.checks.regression import rules_that_cannot_fail
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.store.baselines import Baselines


class PlannedRun:
    """Scoring sees a `PlannedRun` as a run in which no case has run yet."""

    def __init__(self, plan: Plan, cases: Iterable[CaseKey] | None = None) -> None:
        """Make it from the plan. If `cases` are given, they take the place of the plan's own."""
        cases = plan.cases if cases is None else cases
        self.table = Table.of(Result.of(case, Ending(NOT_RUN)) for case in cases)
        self.facts = RunFacts(
            marked_keys=plan.functions.marked_keys,
            proved_keys=plan.functions.proved_keys,
            loops=plan.functions.loops,
            selection=plan.chosen.selection,
            variants=list(plan.digests.variants),
            is_adopted=plan.is_adopted,
        )

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        return iter(())


def require_rules_that_can_fail(plan: Plan, gate: Gate, baselines: Baselines) -> None:
    """Raise `UsageError` if the run has too few cases and trials for one of its no-regression rules."""
    if not gate.no_regression:
        return
    run = PlannedRun(plan)
    pairing = baselines.pair(run)
    if baselines.is_chosen_by_scores and not pairing.scores.table.all_ids().issuperset(run.table.ids):
        return  # Another record, which has more of these cases, may yet be chosen.
    if message := rules_out_of_reach(run, gate, pairing):
        raise UsageError("\n".join(message))


def rules_out_of_reach(run: PlannedRun, gate: Gate, pairing: Pairing) -> list[str]:
    """Return the lines that say which no-regression rule could never fail, and what would help."""
    checks = checks_on_keys(gate, Evidence(run, gate, pairing))
    return list(lines(rules_that_cannot_fail(checks)))
