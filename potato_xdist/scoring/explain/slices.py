"""This module finds the part of a run in which a loss lies.

For a missed check, `locate` names the tag, test function, variant or class that stands out beyond chance. For checks
that are met, `hidden_losses` notes the losses that their means hide. contributing/statistics.md has the method.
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

_FEWEST_CASES = 3  # in a slice
_KINDS = ("tag", "class", "function", "variant")  # If slices have the same cases, the earliest kind is named.

# Each kind of note about a hidden loss has this chance of a false alarm, which all the gated keys and their tags share.
# It is low because a note that is often wrong is soon ignored.
_FALSE_ALARMS = 0.02
_FEWEST_NEW_CASES = 3
_TESTED_TAGS = 3  # Few tags of each key are tested, as each test reads the whole baseline.


class ScoredCases(NamedTuple):
    """`ScoredCases` are some cases of one sample, with their scores. `before` is None unless a change is explained."""

    sample: Sample
    ids: Sequence[str]
    after: exact.Values
    before: exact.Values | None


class _Traits(NamedTuple):
    """`_Traits` are all the things by which a case can belong to a slice."""

    tags: tuple[str, ...]
    function: str
    expected_class: str | None
    variant: str | None


class _CandidateSlice(NamedTuple):
    """A `_CandidateSlice` may hold the loss. The tag `refund` is one, and so is that tag within `model=small`."""

    kind: SliceKind
    name: str
    variant: str = ""  # the variant that it is narrowed to, if any


def locate(
    scored: ScoredCases, lower_is_better: bool, variants: Collection[str | None]
) -> tuple[LossSlice, set[str]] | None:
    """Return the slice that did worst against the rest, and its ids. Return None if none stands out beyond chance.

    The slice may be one of `variants`, or be narrowed to one of them.

    Say 10 of 100 cases went from 1 to 0, and 6 of them are among the 10 with the tag `refund`. That gives the tag a z
    of 3.8. With 20 candidates it needs 2.8, so it is named unless another has a higher z.
    """
    losses = _losses(scored, lower_is_better)
    if len(losses) <= _FEWEST_CASES:
        return None
    rows = scored.sample.rows_of(scored.ids)
    variant_of = scored.sample.scores.table.variant_of

    # Many cases have the same traits, so their losses are added up once, and not once for each candidate.
    losses_by_traits = defaultdict(list)
    for traits, loss in zip(_traits_of(scored.sample, rows), losses, strict=True):
        losses_by_traits[traits].append(loss)
    subtotals: dict[_CandidateSlice, list[tuple[int, float]]] = defaultdict(list)
    for traits, alike in losses_by_traits.items():
        subtotal = len(alike), math.fsum(alike)
        for candidate in _candidates_of(_Traits(*traits), variants):
            subtotals[candidate].append(subtotal)

    populations = {"": _population(scored, losses, repeat(True))}
    for variant in {candidate.variant for candidate in subtotals} - {""}:
        populations[variant] = _population(scored, losses, [variant_of(row) == variant for row in rows])
    best = _most_surprising(subtotals, populations)
    if not best:
        return None

    its_traits = {traits for traits in losses_by_traits if best in _candidates_of(_Traits(*traits), variants)}
    is_in = [traits in its_traits for traits in _traits_of(scored.sample, rows)]
    # For a slice within one variant, the rest are the other cases of that variant.
    is_rest = [not inside and best.variant in ("", variant_of(row)) for inside, row in zip(is_in, rows, strict=True)]
    where = LossSlice(
        kind=best.kind,
        name=best.name,
        variant=best.variant or None,
        inside=_means_of(scored, is_in),
        rest=_means_of(scored, is_rest),
    )
    return where, set(compress(scored.ids, is_in))


def _losses(scored: ScoredCases, lower_is_better: bool) -> list[float]:
    """Return a number for each case that is higher the worse it did: by its change, or else by its score."""
    sign = 1.0 if lower_is_better else -1.0
    if scored.before is None:
        return [sign * now for now in map(float, scored.after)]
    return [sign * (now - then) for now, then in zip(map(float, scored.after), map(float, scored.before), strict=True)]


def _traits_of(sample: Sample, rows: Sequence[int]) -> Iterator[tuple[tuple[str, ...], str, str | None, str | None]]:
    """Return the `_Traits` of each row as plain tuples, which are far quicker to make."""
    table = sample.scores.table
    predictions = table.predictions.get(sample.key, {})
    spelled = sample.scores.spelled_predictions.get(sample.key, {})
    classes = (spelled[predictions[row]].expected if row in predictions else None for row in rows)
    return zip(
        map(table.tags.__getitem__, rows),
        map(function_of, map(table.tests.__getitem__, rows)),
        classes if predictions else repeat(None),
        map(table.variant_of, rows) if table.variants else repeat(None),
        strict=False,
    )


def _candidates_of(traits: _Traits, variants: Collection[str | None]) -> list[_CandidateSlice]:
    """Return the slices that a case with these traits is in."""
    candidates = [_CandidateSlice("tag", tag) for tag in traits.tags]
    candidates.append(_CandidateSlice("function", traits.function))
    if traits.expected_class is not None:
        candidates.append(_CandidateSlice("class", traits.expected_class))
    if traits.variant and traits.variant in variants:
        candidates += [candidate._replace(variant=traits.variant) for candidate in candidates]
        candidates.append(_CandidateSlice("variant", traits.variant))
    return candidates


def _population(scored: ScoredCases, losses: list[float], is_in: Iterable[bool]) -> Population:
    """Describe the losses of the cases that `is_in` picks."""
    groups = scored.sample.scores.groups_of(list(compress(scored.ids, is_in)))
    return Population.of(list(compress(losses, is_in)), groups)


def _most_surprising(
    subtotals: dict[_CandidateSlice, list[tuple[int, float]]], populations: dict[str, Population]
) -> _CandidateSlice | None:
    """Return the candidate whose loss is furthest above chance, if that is far enough for so many candidates.

    Each subtotal is a number of cases and their total loss. `populations` is by variant, with "" for all the cases.
    A slice of one variant must stand out within that variant, or any part of a weak variant would do.
    """
    surprises = {}
    for candidate, parts in subtotals.items():
        size = sum(cases for cases, _ in parts)
        population = populations[candidate.variant]
        if _FEWEST_CASES <= size < population.size:
            loss = math.fsum(total for _, total in parts)
            surprises[candidate] = round(population.surprise(size, loss), 9)  # Slices with the same cases must tie.
    if not surprises:
        return None
    best = min(surprises, key=lambda candidate: (-surprises[candidate], _KINDS.index(candidate.kind), candidate))
    return best if surprises[best] > statistics.critical_z(statistics.ALPHA / len(surprises)) else None


def _means_of(scored: ScoredCases, is_in: list[bool]) -> SliceMeans:
    def mean(values: exact.Values) -> float:
        return math.fsum(compress(map(float, values), is_in)) / sum(is_in)

    return SliceMeans(
        cases=sum(is_in), before=None if scored.before is None else mean(scored.before), after=mean(scored.after)
    )


def hidden_losses(evidence: Evidence, checks: Sequence[CheckResult], keys: Sequence[KeySummary]) -> Iterator[Problem]:
    """Yield notes on the losses that a mean hides: new cases that all score badly, and a tag that fell.

    It looks only at gated keys whose checks are all met. A missed check has its own explanation.
    """
    pairing = evidence.pairing
    if not pairing or pairing.baseline.picked_the_cases or evidence.run.facts.sampling:
        return
    gated = {check.scores.key for check in checks if check.scores}
    failed = {check.scores.key for check in checks if check.scores and not check.passed}
    passing = [key for key in keys if key["key"] in gated - failed - set(USAGE_KEYS) and key["direction"]]
    for key in passing:
        limit = _FALSE_ALARMS / len(passing)
        yield from _bad_new_cases(evidence.scores.sample(key["key"]), pairing, key["lower_is_better"], limit)
        yield from _fallen_tag(evidence, pairing, key, limit)


def _bad_new_cases(sample: Sample, pairing: Pairing, lower_is_better: bool, limit: float) -> Iterator[Problem]:
    """Yield a note if even the best new case is far worse than the old ones, with a chance of at most `limit`.

    Say a fifth of the old cases score 0 in this run. Then ten new ones all do so by chance about once in 5 ** 10 times.
    """
    pairs = pairing.pairs(sample)
    if pairs.new < _FEWEST_NEW_CASES or not pairs.ids:
        return
    old_ids = set(pairing.scores.table.ids)
    scores = zip(sample.ids, map(float, sample.values), strict=True)
    new_scores = {case: score for case, score in scores if case not in old_ids}
    independent = len(set(sample.scores.groups_of(list(new_scores)) or new_scores))
    if independent < _FEWEST_NEW_CASES:
        return
    sign = -1 if lower_is_better else 1
    best = max(sign * score for score in new_scores.values())
    share_as_bad = (1 + sum(sign * float(score) <= best for score in pairs.after)) / (1 + len(pairs.ids))
    usual = float(pairs.means[1])
    is_far_worse = sign * usual - best >= float(LARGE_DROP) * (pairs.width or abs(usual))
    if is_far_worse and share_as_bad**independent <= limit:
        means = usual, fmean(new_scores.values())
        yield Problem(Kind.BAD_NEW_CASES, sample.key, distinct(new_scores), number=len(new_scores), means=means)


def _fallen_tag(evidence: Evidence, pairing: Pairing, key: KeySummary, limit: float) -> Iterator[Problem]:
    """Yield a note on the tag that fell most clearly, if it fell far and beyond chance.

    `limit` is the chance of a false alarm. Only a few tags are tested, but any might have been, so all share it.
    """
    lower_is_better, tags = key["lower_is_better"], key["tags"]
    sign = 1 if lower_is_better else -1
    # The same fall is clearer in a tag with more cases.
    losses = {name: sign * (tag["change"] or 0.0) * math.sqrt(tag["scored"]) for name, tag in tags.items()}
    fallen = sorted((tag for tag in tags if losses[tag] > 0), key=lambda tag: (-losses[tag], tag))
    for tag in fallen[:_TESTED_TAGS]:
        pairs = pairing.pairs(evidence.scores.sample(key["key"], Slice(tag)), Slice(tag))
        if not (pairs.ids and pairs.is_worth_mentioning(lower_is_better)):
            continue
        p_value = pairs.p_value(lower_is_better)
        if p_value is not None and p_value <= limit / (len(tags) + key["tags_left_out"]):
            means = tuple(map(float, pairs.means))
            yield Problem(Kind.FALLEN_TAG, key["key"], name=tag, number=len(pairs.ids), means=means)
            return
