"""Finds the tag, test function, variant or class that holds a loss, if one stands out beyond chance."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import compress, repeat
from typing import NamedTuple

from potato_xdist.model.results import function_of
from potato_xdist.model.summary import Part, SliceKind, Where
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.maths.statistics import Population
from potato_xdist.scoring.scores.samples import Sample
from potato_xdist.util import exact

_FEWEST_CASES = 3
_KINDS = ("tag", "class", "function", "variant")  # of slices with the same cases, the first is named


class Scored(NamedTuple):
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


class _Candidate(NamedTuple):
    kind: SliceKind
    name: str
    variant: str = ""  # that it is narrowed to


def locate(scored: Scored, lower_is_better: bool, variants: Collection[str | None]) -> tuple[Where, set[str]] | None:
    """The slice that did worst against the rest, and its cases. It may be narrowed to one of `variants`."""
    losses = _losses(scored, lower_is_better)
    if len(losses) <= _FEWEST_CASES:
        return None
    rows = scored.sample.rows_of(scored.ids)
    by_traits = defaultdict(list)
    for traits, loss in zip(_traits_of(scored.sample, rows), losses, strict=True):
        by_traits[traits].append(loss)
    cells: dict[_Candidate, list[tuple[int, float]]] = defaultdict(list)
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
    where = Where(kind=best.kind, name=best.name, variant=best.variant or None, inside=inside, rest=rest)
    return where, set(compress(scored.ids, is_in))


def _losses(scored: Scored, lower_is_better: bool) -> list[float]:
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


def _candidates_of(traits: _Traits, variants: Collection[str | None]) -> list[_Candidate]:
    """The slices that a case with these traits is in."""
    candidates = [_Candidate("tag", tag) for tag in traits.tags]
    candidates.append(_Candidate("function", traits.function))
    if traits.expected_class is not None:
        candidates.append(_Candidate("class", traits.expected_class))
    if traits.variant and traits.variant in variants:
        candidates += [each._replace(variant=traits.variant) for each in candidates]
        candidates.append(_Candidate("variant", traits.variant))
    return candidates


def _population(scored: Scored, losses: list[float], is_in: Iterable[bool]) -> Population:
    groups = scored.sample.scores.groups_of(list(compress(scored.ids, is_in)))
    return Population.of(list(compress(losses, is_in)), groups)


def _most_surprising(
    cells: dict[_Candidate, list[tuple[int, float]]], populations: dict[str, Population]
) -> _Candidate | None:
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


def _part(scored: Scored, is_in: list[bool]) -> Part:
    def mean(values: exact.Values) -> float:
        return math.fsum(compress(map(float, values), is_in)) / sum(is_in)

    return Part(
        cases=sum(is_in), before=None if scored.before is None else mean(scored.before), after=mean(scored.after)
    )
