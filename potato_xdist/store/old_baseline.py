"""This module reads the baseline that accepting a run replaces or adds to, and finds which of its cases were renamed.

Without that, a rename could hide a drop: the case would count as new, and its low score would be accepted. Only
accepting looks for renames, and it prints them. The gate pairs cases by their ids alone.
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

# The search for an added parameter tries only so many of the pieces of an id, and only so many in a row.
_MOST_PIECES = 20
_MOST_PIECES_OF_A_VALUE = 10

# Such a function yields traits of a case that survive one kind of rename. Two cases match if they share a trait.
_TraitsOf = Callable[[BaselineLine], Iterable[Hashable]]


class OldBaseline(NamedTuple):
    """An `OldBaseline` is the baseline as it was before a run is accepted, both as a run and as the lines of a file."""

    run: Record
    head: Json
    lines: list[BaselineLine]

    @classmethod
    def in_file(cls, path: Path, mends_conflicts: bool = False) -> "OldBaseline | None":
        """Read a baseline file. Return None if there is no such file yet, or it is empty.

        With `mends_conflicts`, a merge conflict is mended in memory. The file itself is never changed.
        """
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
        """Return how many trials its cases have, apart from those whose marker sets a number, or 0 if nothing tells.

        That is the number in its head, if some line has so many. Otherwise it is the commonest number.
        """
        counts = Counter(line.trial_count for line in self.lines)
        stated = self.run.metadata.get("repeat")
        if isinstance(stated, int) and (stated in counts or not counts):  # A merge conflict may have left no line.
            return stated
        return max(counts, key=lambda trials: (counts[trials], trials), default=0)

    def is_of(self, experiment: str | None, suite: str) -> bool:
        """Tell whether it is of this experiment and suite. A file or a run without an experiment goes with any."""
        own = self.run.experiment
        return suite == self.run.suite and (not own or not experiment or own == experiment)

    def require_same_series(self, experiment: str | None, suite: str, name: str, remedy: str) -> None:
        """Raise unless the run that is called `name` is of this baseline's experiment and suite."""
        if not self.is_of(experiment, suite):
            raise UsageError(
                f"{name} is of {_experiment_and_suite(experiment, suite)}, but {self.run.location} is of "
                f"{_experiment_and_suite(self.run.experiment, self.run.suite)}. {remedy}. "
                "To replace the baseline all the same, delete the file first."
            )


def _experiment_and_suite(experiment: str | None, suite: str) -> str:
    return f"the experiment {experiment!r} (suite {suite!r})" if experiment else f"the suite {suite!r}"


class Rename(NamedTuple):
    """A `Rename` is one case's line in the old baseline, and its line in the run."""

    old: BaselineLine
    new: BaselineLine

    @property
    def with_old_scores(self) -> BaselineLine:
        """Return a line with the old results, under the new name."""
        return BaselineLine(
            id=self.new.id,
            scores=self.old.scores,
            predictions=self.old.predictions,
            ambiguous=self.old.ambiguous,
            inputs=self.new.inputs,
            parameters=self.new.parameters,
            test=self.new.test,
            steps=self.old.steps,
        )


def find_renames(gone: Sequence[BaselineLine], new: Sequence[BaselineLine], staying: Collection[str]) -> list[Rename]:
    """Pair the cases that are `gone` from the baseline with the `new` ones, and return the pairs by their new ids.

    `staying` has the ids that are in both the old baseline and the new one. Each round tries one kind of rename, the
    surest first, on the cases that are still unpaired. Two cases pair only if each is the other's one match.
    """
    # A new parameter changes every id of its function, so it explains nothing where one id has stayed.
    unchanged_functions = set(map(function_of, staying))

    def before_a_new_parameter(line: BaselineLine) -> Iterator[Hashable]:
        function, pieces = _function_and_pieces(line)
        if function not in unchanged_functions:
            yield function, pieces, line.inputs, _keys(line)

    # Each round has the traits of an old case, and those of a new one. Its comment shows what a.py::test_qa[0] became.
    rounds: list[tuple[_TraitsOf, _TraitsOf]] = [
        (_in_another_file, _in_another_file),  # b.py::test_qa[0]
        (_with_another_id, _with_another_id),  # a.py::test_qa[peru]
        (_in_another_function, _in_another_function),  # a.py::test_answer[0]
        (_by_digests, _by_digests),  # a.py::test_answer[peru]
        (before_a_new_parameter, _less_one_parameter),  # a.py::test_qa[small-0]
        (_by_inputs, _by_inputs),  # any case with the same inputs and keys
    ]
    renames: list[Rename] = []
    for of_old, of_new in rounds:
        if not (gone and new):
            break
        found = _unique_matches(gone, of_old, new, of_new)
        paired = {line.id for rename in found for line in rename}
        gone = [line for line in gone if line.id not in paired]
        new = [line for line in new if line.id not in paired]
        renames += found
    return sorted(renames, key=lambda rename: rename.new.id)


def name_in_file(case: str) -> str:
    """Return what is left of an id when its file is moved: `test_qa[peru]` for `a.py::test_qa[peru]`."""
    return case.partition("::")[2] or case


def _in_another_file(line: BaselineLine) -> Iterator[Hashable]:
    yield name_in_file(line.id), line.inputs, line.parameters


def _with_another_id(line: BaselineLine) -> Iterator[Hashable]:
    # Variants can't be mixed up here, as the digest of the parameters covers the variant.
    if line.inputs or line.parameters:
        yield name_in_file(function_of(line.test or line.id)), line.inputs, line.parameters


def _in_another_function(line: BaselineLine) -> Iterator[Hashable]:
    if line.inputs or line.parameters:
        yield line.id.partition("[")[2], line.inputs, line.parameters, _keys(line)


def _by_digests(line: BaselineLine) -> Iterator[Hashable]:
    if line.inputs or line.parameters:
        yield line.inputs, line.parameters, _keys(line)


def _less_one_parameter(line: BaselineLine) -> Iterator[Hashable]:
    """Yield each id that the case may have had before a parameter was added, with its inputs and keys.

    For test[gpt-4-q1], these are test[4-q1], test[q1] and so on, as a value may have dashes of its own.
    """
    function, pieces = _function_and_pieces(line)
    for start in range(min(len(pieces), _MOST_PIECES)):
        for end in range(start + 1, min(len(pieces), start + _MOST_PIECES_OF_A_VALUE) + 1):
            yield function, pieces[:start] + pieces[end:], line.inputs, _keys(line)


def _by_inputs(line: BaselineLine) -> Iterator[Hashable]:
    if line.inputs:
        yield line.inputs, _keys(line)


def _keys(line: BaselineLine) -> frozenset[str]:
    return frozenset(line.scores.keys() - USAGE_KEYS)


def _function_and_pieces(line: BaselineLine) -> tuple[str, tuple[str, ...]]:
    """Split an id such as test[gpt-4-q1] into its function and the pieces "gpt", "4" and "q1"."""
    function = function_of(line.id)
    parameters = line.id[len(function) + 1 :].removesuffix("]")
    return function, tuple(parameters.split("-")) if parameters else ()


def _unique_matches(
    gone: Sequence[BaselineLine], of_old: _TraitsOf, new: Sequence[BaselineLine], of_new: _TraitsOf
) -> list[Rename]:
    """Return the pairs of an old and a new case that share a trait with each other, and with no other case."""
    gone_by_trait = defaultdict(list)
    for line in gone:
        for trait in of_old(line):
            gone_by_trait[trait].append(line)
    candidates = defaultdict(list)  # by old id
    ambiguous = set()  # the new ids that match several old cases
    for line in new:
        # Two are enough to show that a match isn't unique.
        matches = {old.id: old for trait in of_new(line) for old in gone_by_trait.get(trait, [])[:2]}
        for old in matches.values():
            candidates[old.id].append(Rename(old, line))
        if len(matches) > 1:
            ambiguous.add(line.id)
    return [first for first, *others in candidates.values() if not others and first.new.id not in ambiguous]
