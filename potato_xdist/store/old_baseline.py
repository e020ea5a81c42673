"""Pairs the cases that left a baseline with those that came, so that a rename doesn't launder a drop.

Only accepting looks for renames, and it prints them. The gate pairs cases by their ids alone.

The baseline that accepting a run replaces, or adds to.
"""

import io
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.errors import UsageError
from potato_xdist.model.results import Json, function_of
from potato_xdist.store import baseline_file
from potato_xdist.store.baseline_file import BaselineLine
from potato_xdist.store.record import Record, read_head, reading

_Traits = Callable[[BaselineLine], Iterable[Hashable]]


class Rename(NamedTuple):
    old: BaselineLine
    new: BaselineLine

    @property
    def with_old_scores(self) -> BaselineLine:
        """The old line, under the new name."""
        old, new = self
        return BaselineLine(
            new.id, old.scores, old.predictions, old.ambiguous, new.inputs, new.parameters, new.test, old.steps
        )


def find_renames(gone: Sequence[BaselineLine], new: Sequence[BaselineLine], staying: Collection[str]) -> list[Rename]:
    """Return the pairs, by their new ids. `staying` has the ids that are in both the old baseline and the new one.

    The surest evidence is tried first. Two cases pair only if each is the other's one match.
    """
    # A new parameter changes every id of its function, so it explains nothing where one has stayed.
    unchanged = set(map(function_of, staying))

    def as_it_was(line: BaselineLine) -> Iterator[Hashable]:
        function, pieces = _function_and_pieces(line)
        if function not in unchanged:
            yield function, pieces, line.inputs, _keys(line)

    def less_one_parameter(line: BaselineLine) -> Iterator[Hashable]:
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


def _in_another_file(line: BaselineLine) -> Iterator[Hashable]:
    yield name_in_file(line.id), line.inputs, line.parameters


def _with_another_id(line: BaselineLine) -> Iterator[Hashable]:
    """The digest of the parameters covers the variant."""
    if line.inputs or line.parameters:
        yield name_in_file(function_of(line.test or line.id)), line.inputs, line.parameters


def _in_another_function(line: BaselineLine) -> Iterator[Hashable]:
    if line.inputs or line.parameters:
        yield line.id.partition("[")[2], line.inputs, line.parameters, _keys(line)


def _by_digests(line: BaselineLine) -> Iterator[Hashable]:
    if line.inputs or line.parameters:
        yield line.inputs, line.parameters, _keys(line)


def _by_inputs(line: BaselineLine) -> Iterator[Hashable]:
    if line.inputs:
        yield line.inputs, _keys(line)


def _keys(line: BaselineLine) -> frozenset[str]:
    return frozenset(line.scores.keys() - USAGE_KEYS)


def _function_and_pieces(line: BaselineLine) -> tuple[str, tuple[str, ...]]:
    function = function_of(line.id)
    parameters = line.id[len(function) + 1 :].removesuffix("]")
    return function, tuple(parameters.split("-")) if parameters else ()


def _unique_matches(
    gone: Sequence[BaselineLine], of_old: _Traits, new: Sequence[BaselineLine], of_new: _Traits
) -> list[Rename]:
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


class OldBaseline(NamedTuple):
    run: Record
    head: Json
    lines: list[BaselineLine]

    @classmethod
    def in_file(cls, path: Path, mends_conflicts: bool = False) -> "OldBaseline | None":
        """Return None if there is no such file yet, or it is empty. The file itself is never changed."""
        with reading(path):
            content = path.read_bytes() if path.exists() else b""
            if not content.strip():
                return None
            if baseline_file.MARK.encode() not in content:
                raise UsageError(f"{path} exists, and is not a baseline file. Choose another path, or delete it first.")
            if mends_conflicts:
                content = baseline_file.mended(content)
                run = Record(str(path), read_head(io.BytesIO(content)), lambda: io.BytesIO(content))
            else:
                run = Record.at(path)
            document = run.document()
            return cls(run, document, baseline_file.lines_in(document))

    @property
    def trials(self) -> int:
        """How many trials its cases have, apart from those whose marker sets a number. 0 if nothing tells."""
        counts = Counter(line.trial_count for line in self.lines)
        stated = self.run.metadata.get("repeat")
        if isinstance(stated, int) and (stated in counts or not counts):  # a merge conflict may have left no line
            return stated
        return max(counts, key=lambda trials: (counts[trials], trials), default=0)

    def is_of(self, experiment: str | None, suite: str) -> bool:
        """A file or a run without an experiment goes with any."""
        own = self.run.dataset
        return suite == self.run.suite and (not own or not experiment or own == experiment)

    def require_same_series(self, experiment: str | None, suite: str, name: str, remedy: str) -> None:
        """Raise unless the run that is called `name` is of this baseline's experiment and suite."""
        if not self.is_of(experiment, suite):
            raise UsageError(
                f"{name} is of {_series(experiment, suite)}, but {self.run.location} is of "
                f"{_series(self.run.dataset, self.run.suite)}. {remedy}. "
                "To replace the baseline all the same, delete the file first."
            )


def _series(experiment: str | None, suite: str) -> str:
    return f"the experiment {experiment!r} (suite {suite!r})" if experiment else f"the suite {suite!r}"
