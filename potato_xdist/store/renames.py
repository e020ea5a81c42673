"""Pairs the cases that left a baseline with those that came, so that a rename doesn't launder a drop.

Only accepting looks for renames, and it prints them. The gate pairs cases by their ids alone.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.results import function_of
from potato_xdist.store.baseline_file import Line

_Traits = Callable[[Line], Iterable[Hashable]]


class Rename(NamedTuple):
    old: Line
    new: Line

    @property
    def with_old_scores(self) -> Line:
        """The old line, under the new name."""
        old, new = self
        return Line(new.id, old.scores, old.predictions, old.ambiguous, new.inputs, new.parameters, new.test, old.steps)


def find_renames(gone: Sequence[Line], new: Sequence[Line], staying: Collection[str]) -> list[Rename]:
    """Return the pairs, by their new ids. `staying` has the ids that are in both the old baseline and the new one.

    The surest evidence is tried first. Two cases pair only if each is the other's one match.
    """
    # A new parameter changes every id of its function, so it explains nothing where one has stayed.
    unchanged = set(map(function_of, staying))

    def as_it_was(line: Line) -> Iterator[Hashable]:
        function, pieces = _function_and_pieces(line)
        if function not in unchanged:
            yield function, pieces, line.inputs, _keys(line)

    def less_one_parameter(line: Line) -> Iterator[Hashable]:
        """For test[gpt-4-q1], these are test[4-q1], test[q1] and so on, as a value may have dashes of its own."""
        function, pieces = _function_and_pieces(line)
        for start in range(min(len(pieces), 20)):
            for end in range(start + 1, min(len(pieces), start + 10) + 1):
                yield function, pieces[:start] + pieces[end:], line.inputs, _keys(line)

    rounds = [(each, each) for each in (_in_another_file, _with_another_id, _in_another_function, _by_digests)]
    renames: list[Rename] = []
    for of_old, of_new in (*rounds, (as_it_was, less_one_parameter), (_by_inputs, _by_inputs)):
        found = _unique_matches(gone, of_old, new, of_new) if gone and new else []
        paired = {line.id for rename in found for line in rename}
        gone, new = ([line for line in lines if line.id not in paired] for lines in (gone, new))
        renames += found
    return sorted(renames, key=lambda rename: rename.new.id)


def name_in_file(case: str) -> str:
    """Return what is left of an id when its file is moved."""
    return case.partition("::")[2] or case


def _in_another_file(line: Line) -> Iterator[Hashable]:
    yield name_in_file(line.id), line.inputs, line.parameters


def _with_another_id(line: Line) -> Iterator[Hashable]:
    """The digest of the parameters covers the variant."""
    if line.inputs or line.parameters:
        yield name_in_file(function_of(line.test or line.id)), line.inputs, line.parameters


def _in_another_function(line: Line) -> Iterator[Hashable]:
    if line.inputs or line.parameters:
        yield line.id.partition("[")[2], line.inputs, line.parameters, _keys(line)


def _by_digests(line: Line) -> Iterator[Hashable]:
    if line.inputs or line.parameters:
        yield line.inputs, line.parameters, _keys(line)


def _by_inputs(line: Line) -> Iterator[Hashable]:
    if line.inputs:
        yield line.inputs, _keys(line)


def _keys(line: Line) -> frozenset[str]:
    return frozenset(line.scores.keys() - USAGE_KEYS)


def _function_and_pieces(line: Line) -> tuple[str, tuple[str, ...]]:
    function = function_of(line.id)
    parameters = line.id[len(function) + 1 :].removesuffix("]")
    return function, tuple(parameters.split("-")) if parameters else ()


def _unique_matches(gone: Sequence[Line], of_old: _Traits, new: Sequence[Line], of_new: _Traits) -> list[Rename]:
    holders = defaultdict(list)
    for line in gone:
        for trait in of_old(line):
            holders[trait].append(line)
    heirs = defaultdict(list)
    unsure = set()
    for line in new:
        # Two are enough to show that a match isn't unique.
        matches = {old.id: old for trait in of_new(line) for old in holders.get(trait, [])[:2]}
        for old in matches.values():
            heirs[old.id].append(Rename(old, line))
        if len(matches) > 1:
            unsure.add(line.id)
    return [first for first, *others in heirs.values() if not others and first.new.id not in unsure]
