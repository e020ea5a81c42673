"""Runs made in memory, for tests of scoring."""

from dataclasses import dataclass, field

from potato_xdist.model.results import CaseKey, Ending, Feedback, Result
from potato_xdist.model.table import RunFacts, Table
from potato_xdist.reports.summarize import summarize
from potato_xdist.scoring import judge as judging


def case(name, scores, outcome="passed", trial=0, tags=(), error=None):
    feedback = [Feedback(key, float(score)) for key, score in scores.items()]
    ending = Ending(outcome, error, error_type=error and error.partition(":")[0])
    result = Result.of(CaseKey(f"t.py::{name}", f"t.py::{name}", trial, tags), ending, feedback)
    result.ranges = {key: (0.0, 1.0) for key, score in scores.items() if isinstance(score, bool)}
    result.load({})
    return result


@dataclass
class Cases:
    cases: list
    facts: RunFacts = field(default_factory=RunFacts)

    def __post_init__(self):
        self.table = Table()
        for each in self.cases:
            self.table.add(each)

    def results(self, only=None):
        return (each for each in sorted(self.cases, key=lambda each: each.id) if only is None or each.id in only)


def judge(run, gate, pairing=None):
    """The summary, as a record stores it."""
    return summarize(judging.judge(run, gate, pairing))
