"""For --potato-early-stop: gathers the results as they come, and says when the gate's verdict is settled."""

import threading
from collections.abc import Callable, Collection, Iterable
from itertools import chain

import pytest

from potato_xdist.config.gate import Gate
from potato_xdist.model.results import NOT_RUN, Ending, Result
from potato_xdist.model.table import Sampling, Table
from potato_xdist.plugin.controller.planned_run import PlannedRun
from potato_xdist.plugin.messages import Plan
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.checks import checks_of
from potato_xdist.scoring.checks.early_stop import settle
from potato_xdist.scoring.evidence import Evidence, add_passed
from potato_xdist.store.baselines import Baselines
from potato_xdist.util.text import listing

_WHAT_SETTLES = "it takes a mean of one score a test, which is a bool or is logged with a range, as in range=(0, 1)"


def obstacle(config: pytest.Config, gate: Gate, has_custom_scheduler: bool) -> str | None:
    """Why every case must run."""
    if not gate.has_checks or gate.no_gate:
        return "there is no gate to settle"
    if (dist := config.getoption("dist", "no")) in ("loadfile", "loadscope"):
        return f"--dist {dist} keeps tests together, so their order can't be random"
    return "a custom xdist scheduler chooses the order" if has_custom_scheduler else None


class EarlyStop(PlannedRun):
    """It is the run so far, as scoring sees one."""

    def __init__(self, plan: Plan, sampling: Sampling, gate: Gate, baselines: Baselines | None) -> None:
        self.sampling = sampling
        self.is_settled = False
        self.announce: Callable[[str], None] = lambda message: None
        self._has_announced = False
        self.why_not = "no check was far enough from its bound"
        super().__init__(plan)
        self._results = {case.test: [Result.of(case, Ending(NOT_RUN))] for case in plan.cases}
        self._gate, self._baselines = gate, baselines
        self._baseline: Baseline | None = None
        self._ended = self._next_look = 0
        self._lock = threading.Lock()

    def keep(self, results: Iterable[Result], tests: Collection[str]) -> None:
        """Those of a resumed run."""
        self._results |= {test: [] for test in tests if test in self._results}
        for trial in (trial for result in results for trial in result.each_trial if trial.test in tests):
            trial.load({})
            self._results[trial.test].append(trial)

    def add(self, results: list[Result]) -> bool:
        """Takes one test's results, and returns whether the verdict is settled."""
        with self._lock:
            self._results[results[0].test] = results
            self._ended += 1
            if not self.is_settled and self._ended >= self._next_look:
                # Each look goes over the whole run, so they come in steps of about 5%.
                self._next_look = self._ended + max(len(self._results) // 200, self._ended // 20)
                self.is_settled = self._look()
            return self.is_settled

    def _look(self) -> bool:
        self.table = Table.of(chain.from_iterable(self._results.values()))
        self.findings.derives_passed = False  # of the new table, in which a test may have logged that name
        if self._baselines and not self._baseline:
            add_passed(self, self._gate)
            if not self.table.scores:  # by which `latest` is chosen
                return False
            self._baseline = self._baselines.pair(self).baseline
        evidence = Evidence(self, self._gate, self._baseline and Pairing(self, self._baseline))
        checks = checks_of(self._gate, evidence)
        standings = settle(checks, self.table, self.sampling)
        if other := [check.name for check, each in zip(checks, standings, strict=True) if each == "other"]:
            self.why_not = f"a sample can't settle {listing(other)}: {_WHAT_SETTLES}"
            if not self._has_announced:
                self._has_announced = True
                self.announce(f"this run can't stop early with a pass, as {self.why_not}")
        elif "as judged" in standings:
            self.why_not = "a check fails whatever the other cases score"
        elif undecided := [check.name for check, each in zip(checks, standings, strict=True) if each == "open"]:
            self.why_not = f"it took every case to settle {listing(undecided)}"
        return "missed" in standings or set(standings) == {"met"}
