"""This module gathers the results as they come, and tells --potato-early-stop when the verdict is settled."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain

import pytest

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import NOT_RUN, Ending, Result
from potato_xdist.model.table import Sampling, Table
from potato_xdist.plugin.controller.planned_run import PlannedRun
from potato_xdist.plugin.messages import Plan
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.checks import checks_of
from potato_xdist.scoring.checks.check import Check
from potato_xdist.scoring.checks.early_stop import Settlement, settle
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.passed import with_passed
from potato_xdist.store.baselines import Baselines
from potato_xdist.util.text import listing

_WHAT_SETTLES = "it takes a mean of one score a test, which is a bool or is logged with a range, as in range=(0, 1)"


def obstacle(config: pytest.Config, gate: Gate, has_custom_scheduler: bool) -> str | None:
    """Return why every case must run, or None if the run may stop early."""
    if not gate.has_checks or gate.no_gate:
        return "there is no gate to settle"
    dist = config.getoption("dist", "no")
    if dist in ("loadfile", "loadscope"):
        return f"--dist {dist} keeps tests together, so their order can't be random"
    return "a custom xdist scheduler chooses the order" if has_custom_scheduler else None


class EarlyStop(PlannedRun):
    """This is the run so far. Its tests begin as not run, and get their results as they end."""

    def __init__(self, plan: Plan, sampling: Sampling, gate: Gate, baselines: Baselines | None) -> None:
        super().__init__(plan)
        self.sampling = sampling
        self.is_settled = False
        self.why_not = "no check was far enough from its bound"  # This ends the note on a run that didn't stop early.
        self.announce: Callable[[str], None] = lambda message: None  # The controller sets this, to tell the user.
        self._has_announced = False
        self._gate = gate
        self._baselines = baselines
        self._baseline: Baseline | None = None
        self._results = {case.test: [Result.of(case, Ending(NOT_RUN))] for case in plan.cases}
        self._ended = 0  # tests
        self._next_look = 0  # once so many have ended
        self._lock = threading.Lock()

    def keep(self, results: Iterable[Result], tests: Collection[str]) -> None:
        """Take over a resumed run's results for these tests, which won't run again."""
        self._results |= {test: [] for test in tests if test in self._results}
        for result in results:
            for trial in result.each_trial:
                if trial.test in tests:
                    trial.load({})  # This drops its inputs and outputs.
                    self._results[trial.test].append(trial)

    def add(self, results: list[Result]) -> bool:
        """Take one test's results, and tell whether the verdict is settled."""
        with self._lock:
            self._results[results[0].test] = results
            self._ended += 1
            if not self.is_settled and self._ended >= self._next_look:
                # Each look goes over the whole run. So of 1,000 tests it looks after every 5 at first, and later each
                # time that 5% more have ended.
                self._next_look = self._ended + max(len(self._results) // 200, self._ended // 20)
                self.is_settled = self._look()
            return self.is_settled

    def _look(self) -> bool:
        """Tell whether the results so far show that one check is missed, or that all are met."""
        self.table = Table.of(chain.from_iterable(self._results.values()))
        if self._baselines and not self._baseline:
            if not with_passed(self, self._gate).table.scores:  # `latest` can't be chosen until there are scores.
                return False
            self._baseline = self._baselines.pair(self).baseline
        pairing = Pairing(self, self._baseline) if self._baseline else None
        checks = checks_of(self._gate, Evidence(self, self._gate, pairing))
        settlements = settle(checks, self.table, self.sampling)
        self._note_why_not(checks, settlements)
        return "missed" in settlements or set(settlements) == {"met"}

    def _note_why_not(self, checks: Sequence[Check], settlements: Sequence[Settlement]) -> None:
        def names_of(wanted: Settlement) -> list[str]:
            return [check.name for check, settlement in zip(checks, settlements, strict=True) if settlement == wanted]

        if "needs every case" in settlements:
            self.why_not = f"a sample can't settle {listing(names_of('needs every case'))}: {_WHAT_SETTLES}"
            if not self._has_announced:
                self._has_announced = True
                self.announce(f"this run can't stop early with a pass, as {self.why_not}")
        elif "fails anyway" in settlements:
            self.why_not = "a check fails whatever the other cases score"
        elif "open" in settlements:
            self.why_not = f"it took every case to settle {listing(names_of('open'))}"
