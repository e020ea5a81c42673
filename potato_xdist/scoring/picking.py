"""Picks the cases of a run that meet the conditions of `--potato-where` or `show --where`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from potato_xdist.config.gate import Gate
from potato_xdist.config.thresholds import parse_threshold
from potato_xdist.config.where import Condition
from potato_xdist.errors import UsageError
from potato_xdist.model.table import RunData
from potato_xdist.scoring.checks.subject import Subject
from potato_xdist.scoring.evidence import Evidence


class Picked(NamedTuple):
    cases: set[str]  # by id
    tests: set[str]  # that ran them


def pick(run: RunData, conditions: Sequence[Condition], option: str) -> Picked:
    """Return what meets any of the conditions. Errors name `option`; NoValueError means that a key is unknown."""
    evidence = Evidence(run, Gate([f"count({each.subject})>=0" for each in conditions if each.subject]), None)
    rows = {row for each in conditions for row in _matching(each, evidence, option)}
    return Picked({evidence.table.ids[row] for row in rows}, {evidence.table.tests[row] for row in rows})


def _matching(condition: Condition, evidence: Evidence, option: str) -> Iterator[int]:
    """Yield the rows of the cases with such a score in any trial, and of those that should have had a score."""
    table = evidence.table
    if condition.subject is None:
        yield from table.errors
        return
    named = evidence.scores.resolve(condition.subject)
    subject = Subject(parse_threshold(f"mean({condition.subject})<=0"), named, evidence)
    if not subject.missing.is_unexcused:
        subject.require_scores()
    if subject.metric:
        raise UsageError(f"{option}: {condition.subject} is one figure for the whole run. Use {subject.key}<1.")
    cases = {case for case, scores in subject.sample.trials.items() if any(map(condition.admits, scores))}
    cases.update(subject.missing.cases)
    tests = set(subject.missing.tests)
    rows = enumerate(zip(table.ids, table.tests, strict=True))
    yield from (row for row, (case, test) in rows if case in cases or test in tests)
