"""Whether each id still stands for the case that it did in the baseline, by digests of its inputs and parameters."""

from collections.abc import Iterator
from typing import NamedTuple

import orjson

from potato_xdist.model.results import NULL, Result, function_of, short_digest
from potato_xdist.model.table import RunData, Table


class Digests(NamedTuple):
    inputs: str | None
    parameters: str | None


class InputChanges(NamedTuple):
    changed: list[str]  # ids
    moved: dict[str, str]  # by id, the other id that had its inputs in the baseline
    unknown: int  # cases of which the baseline has no digest


class _Content(NamedTuple):
    """What a case is about. It is compared only within one function and variant."""

    function: str
    variant: str | None
    kind: str
    digest: str


def digests_of(result: Result) -> Digests:
    """Of its first trial, as a case shows its worst one, and trials may differ in their inputs."""
    trial = result.each_trial[0]
    if trial.inputs == NULL:
        return Digests(trial.inputs_digest, trial.parameters_digest)
    in_order = orjson.dumps(orjson.loads(bytes(trial.inputs)), option=orjson.OPT_SORT_KEYS)
    return Digests(short_digest(in_order), trial.parameters_digest)


def compare_inputs(run: RunData, baseline: RunData) -> InputChanges:
    """Find the cases whose inputs or parameters differ from the baseline's, and those that another id used to have."""
    changed, unknown = [], 0
    left: dict[_Content, str] = {}
    arrived: dict[_Content, str] = {}
    cases = _unfamiliar_cases(run.table, baseline.table)
    for new, old in side_by_side(run.results(cases), baseline.results(cases)) if cases else ():
        now, then = digests_of(new), digests_of(old) if old else Digests(None, None)
        unknown += bool(old and any(now) and not any(then))
        differs = {kind: was != digest for kind, was, digest in _in_both(then, now)}
        if differs.get("inputs", differs.get("parameters")):
            changed.append(new.id)
        left |= {each: new.id for each in _contents(new, then) if differs.get(each.kind)}
        arrived |= {each: new.id for each in _contents(new, now) if not old or differs.get(each.kind)}
    suspects = left.keys() & arrived.keys()
    # Inputs that some id has kept are merely common, and have not moved.
    for new, old in side_by_side(run.results(), baseline.results()) if suspects else ():
        if old:
            suspects -= set(_contents(new, digests_of(new))).intersection(_contents(new, digests_of(old)))
    return InputChanges(changed, {arrived[each]: left[each] for each in sorted(suspects, key=repr)}, unknown)


def side_by_side(results: Iterator[Result], earlier: Iterator[Result]) -> Iterator[tuple[Result, Result | None]]:
    """Each result, with the earlier one of the same id. Both come sorted by id."""
    old = next(earlier, None)
    for new in results:
        while old and old.id < new.id:
            old = next(earlier, None)
        yield new, old if old and old.id == new.id else None


def _unfamiliar_cases(table: Table, baseline: Table) -> set[str]:
    """Leave out the cases whose first trial is, byte for byte, as in the baseline. Those need not be read at all."""
    known = set(baseline.fingerprints)
    cases = {case for case, fingerprint in zip(table.ids, table.fingerprints, strict=True) if fingerprint not in known}
    if cases:  # some may only have more trials than they had
        rows = zip(table.ids, table.trials, table.fingerprints, strict=True)
        cases.difference_update(case for case, trial, fingerprint in rows if trial == 0 and fingerprint in known)
    return cases


def _in_both(then: Digests, now: Digests) -> Iterator[tuple[str, str, str]]:
    return ((kind, was, digest) for kind, was, digest in zip(Digests._fields, then, now, strict=True) if was and digest)


def _contents(case: Result, digests: Digests) -> Iterator[_Content]:
    for kind, digest in zip(Digests._fields, digests, strict=True):
        if digest:
            yield _Content(function_of(case.test), case.variant, kind, digest)
