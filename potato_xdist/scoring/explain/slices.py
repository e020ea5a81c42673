"""Finds the tag, test function, variant or class that holds a loss, if one stands out beyond chance.

Finds the losses that a passing comparison doesn't show: new cases that all score badly, and a tag that fell.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, repeat
from statistics import fmean
from typing import NamedTuple

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.results import function_of
from potato_xdist.model.summary import KeySummary, LossSlice, SliceKind, SliceMeans
from potato_xdist.model.table import Slice
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.baseline.sensitivity import LARGE_DROP
from potato_xdist.scoring.checks.check import CheckResult
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.maths.statistics import Population
from potato_xdist.scoring.problems import Kind, Problem, distinct
from potato_xdist.scoring.scores.samples import Sample
from potato_xdist.util import exact

_FEWEST_CASES = 3
_KINDS = ("tag", "class", "function", "variant")  # of slices with the same cases, the first is named


class ScoredCases(NamedTuple):
    """Some cases of one sample, with their scores now and, if a change is to be explained, before."""

    sample: Sample
    ids: Sequence[str]
    after: exact.Values
    before: exact.Values | None


class _Traits(NamedTuple):
    """All that a slice can go by."""

    tags: tuple[str, ...]
    function: str
    expected_class: str | None
    variant: str | None


class _CandidateSlice(NamedTuple):
    kind: SliceKind
    name: str
    variant: str = ""  # that it is narrowed to


def locate(
    scored: ScoredCases, lower_is_better: bool, variants: Collection[str | None]
) -> tuple[LossSlice, set[str]] | None:
    """The slice that did worst against the rest, and its cases. It may be narrowed to one of `variants`."""
    losses = _losses(scored, lower_is_better)
    if len(losses) <= _FEWEST_CASES:
        return None
    rows = scored.sample.rows_of(scored.ids)
    by_traits = defaultdict(list)
    for traits, loss in zip(_traits_of(scored.sample, rows), losses, strict=True):
        by_traits[traits].append(loss)
    cells: dict[_CandidateSlice, list[tuple[int, float]]] = defaultdict(list)
    for traits, own in by_traits.items():
        cell = len(own), math.fsum(own)
        for candidate in _candidates_of(_Traits(*traits), variants):
            cells[candidate].append(cell)
    populations = {"": _population(scored, losses, repeat(True))}
    variant_of = scored.sample.scores.table.variant_of
    for variant in {candidate.variant for candidate in cells} - {""}:
        populations[variant] = _population(scored, losses, [variant_of(row) == variant for row in rows])
    best = _most_surprising(cells, populations)
    if not best:
        return None
    members = {traits for traits in by_traits if best in _candidates_of(_Traits(*traits), variants)}
    is_in = [traits in members for traits in _traits_of(scored.sample, rows)]
    is_rest = [not own and best.variant in ("", variant_of(row)) for own, row in zip(is_in, rows, strict=True)]
    inside, rest = _part(scored, is_in), _part(scored, is_rest)
    where = LossSlice(kind=best.kind, name=best.name, variant=best.variant or None, inside=inside, rest=rest)
    return where, set(compress(scored.ids, is_in))


def _losses(scored: ScoredCases, lower_is_better: bool) -> list[float]:
    """For each case: the more, the worse."""
    sign = 1.0 if lower_is_better else -1.0
    if scored.before is None:
        return [sign * now for now in map(float, scored.after)]
    return [sign * (now - then) for now, then in zip(map(float, scored.after), map(float, scored.before), strict=True)]


def _traits_of(sample: Sample, rows: Sequence[int]) -> Iterator[tuple[tuple[str, ...], str, str | None, str | None]]:
    """As plain tuples, which are far quicker to make."""
    table = sample.scores.table
    predictions = table.predictions.get(sample.key, {})
    spelled = sample.scores.spelled_cells.get(sample.key, {})
    classes = (spelled[predictions[row]].expected if row in predictions else None for row in rows)
    return zip(
        map(table.tags.__getitem__, rows),
        map(function_of, map(table.tests.__getitem__, rows)),
        classes if predictions else repeat(None),
        map(table.variant_of, rows) if table.variants else repeat(None),
        strict=False,
    )


def _candidates_of(traits: _Traits, variants: Collection[str | None]) -> list[_CandidateSlice]:
    """The slices that a case with these traits is in."""
    candidates = [_CandidateSlice("tag", tag) for tag in traits.tags]
    candidates.append(_CandidateSlice("function", traits.function))
    if traits.expected_class is not None:
        candidates.append(_CandidateSlice("class", traits.expected_class))
    if traits.variant and traits.variant in variants:
        candidates += [each._replace(variant=traits.variant) for each in candidates]
        candidates.append(_CandidateSlice("variant", traits.variant))
    return candidates


def _population(scored: ScoredCases, losses: list[float], is_in: Iterable[bool]) -> Population:
    groups = scored.sample.scores.groups_of(list(compress(scored.ids, is_in)))
    return Population.of(list(compress(losses, is_in)), groups)


def _most_surprising(
    cells: dict[_CandidateSlice, list[tuple[int, float]]], populations: dict[str, Population]
) -> _CandidateSlice | None:
    """`cells` has numbers of cases, with their total loss. All the slices share one chance of a false alarm.

    A slice of one variant must stand out within that variant, or any part of a weak variant would do.
    """
    surprises = {}
    for candidate, own in cells.items():
        size, population = sum(cases for cases, _ in own), populations[candidate.variant]
        if _FEWEST_CASES <= size < population.size:
            surprises[candidate] = round(population.surprise(size, math.fsum(total for _, total in own)), 9)
    if not surprises:
        return None
    best = min(surprises, key=lambda each: (-surprises[each], _KINDS.index(each.kind), each))
    return best if surprises[best] > statistics.critical_z(statistics.ALPHA / len(surprises)) else None


def _part(scored: ScoredCases, is_in: list[bool]) -> SliceMeans:
    def mean(values: exact.Values) -> float:
        return math.fsum(compress(map(float, values), is_in)) / sum(is_in)

    return SliceMeans(
        cases=sum(is_in), before=None if scored.before is None else mean(scored.before), after=mean(scored.after)
    )


# Of each kind of note, which all the gated keys and their tags share. A note that is often wrong is soon ignored.
_FALSE_ALARMS = 0.02
_FEWEST_NEW_CASES = 3
_TESTED_TAGS = 3  # of each key; a test reads the whole baseline


def find(evidence: Evidence, checks: Sequence[CheckResult], keys: Sequence[KeySummary]) -> Iterator[Problem]:
    """Yield notes on the gated keys whose checks all passed. A failed check has its own explanation."""
    pairing = evidence.pairing
    if not pairing or pairing.baseline.picked_the_cases or evidence.run.findings.sampling:
        return
    gated = {check.subject.key for check in checks if check.subject}
    failed = {check.subject.key for check in checks if check.subject and not check.passed}
    passing = [key for key in keys if key["key"] in gated - failed - set(USAGE_KEYS) and key["direction"]]
    for key in passing:
        limit = _FALSE_ALARMS / len(passing)
        yield from _bad_new_cases(evidence.scores.sample(key["key"]), pairing, key["lower_is_better"], limit)
        yield from _fallen_tag(evidence, pairing, key, limit)


def _bad_new_cases(sample: Sample, pairing: Pairing, lower_is_better: bool, limit: float) -> Iterator[Problem]:
    """Say that a fifth of the old cases score 0 now. Then ten new ones all do so by chance once in 5 ** 10 times."""
    pairs = pairing.pairs(sample)
    if pairs.new < _FEWEST_NEW_CASES or not pairs.ids:
        return
    known, sign = set(pairing.scores.table.ids), -1 if lower_is_better else 1
    scores = zip(sample.ids, map(float, sample.values), strict=True)
    new = {case: score for case, score in scores if case not in known}
    independent = len(set(sample.scores.groups_of(list(new)) or new))
    if independent < _FEWEST_NEW_CASES:
        return
    best = max(sign * score for score in new.values())
    share_as_bad = (1 + sum(sign * float(score) <= best for score in pairs.after)) / (1 + len(pairs.ids))
    usual = float(pairs.means[1])
    is_far_below = sign * usual - best >= float(LARGE_DROP) * (pairs.width or abs(usual))
    if is_far_below and share_as_bad**independent <= limit:
        means = usual, fmean(new.values())
        yield Problem(Kind.BAD_NEW_CASES, sample.key, distinct(new), number=len(new), means=means)


def _fallen_tag(evidence: Evidence, pairing: Pairing, key: KeySummary, limit: float) -> Iterator[Problem]:
    """Yield the tag that fell most clearly. Only a few are tested, but each might have been, so all share `limit`."""
    is_lower, tags = key["lower_is_better"], key["tags"]
    losses = {
        tag: (1 if is_lower else -1) * (own["change"] or 0.0) * math.sqrt(own["scored"]) for tag, own in tags.items()
    }
    fallen = sorted((tag for tag in tags if losses[tag] > 0), key=lambda tag: (-losses[tag], tag))
    for tag in fallen[:_TESTED_TAGS]:
        pairs = pairing.pairs(evidence.scores.sample(key["key"], Slice(tag)), Slice(tag))
        p_value = pairs.p_value(is_lower) if pairs.ids and pairs.is_worth_a_word(is_lower) else None
        if p_value is not None and p_value <= limit / (len(tags) + key["tags_left_out"]):
            means = tuple(map(float, pairs.means))
            yield Problem(Kind.FALLEN_TAG, key["key"], name=tag, number=len(pairs.ids), means=means)
            return
