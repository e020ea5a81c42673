"""The scores that a key, or a key and a tag, picks from a table."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property

from potato_xdist import exact
from potato_xdist.results import worst
from potato_xdist.table import Column, Table


class Sample:
    """The scores of one key. `zeros` names the cases that count as 0, once for each such trial."""

    def __init__(self, scores: "Scores", column: Column, zeros: Sequence[str] = ()) -> None:
        self._scores = scores
        self._column = column
        self._zeros = zeros
        self.trial_values = column.values + array("d", [0.0] * len(zeros)) if zeros else column.values

    @property
    def _trial_ids(self) -> list[str]:
        return [*map(self._scores.table.ids.__getitem__, self._column.rows), *self._zeros]

    @cached_property
    def trials(self) -> dict[str, list[float]]:
        grouped = defaultdict(list)
        for case, value in zip(self._trial_ids, self.trial_values, strict=True):
            grouped[case].append(value)
        return dict(grouped)

    @property
    def ids(self) -> list[str]:
        return list(self.trials) if self._scores.is_repeated else self._trial_ids

    @cached_property
    def values(self) -> exact.Values:
        """One for each case, in the order of `ids`: the mean of its trials."""
        if self._scores.is_repeated:
            return [exact.mean(trials) for trials in self.trials.values()]
        return self.trial_values

    @cached_property
    def mean(self) -> Fraction:
        return exact.mean(self.values)

    def with_zeros(self, cases: Sequence[str]) -> "Sample":
        return Sample(self._scores, self._column, cases) if cases else self


class Scores:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.is_repeated = any(table.trials)
        self._samples = {key: Sample(self, column) for key, column in table.scores.items()}
        self._slices: dict[str, dict[str, Sample]] = {}

    def split(self, subject: str) -> tuple[str, str | None]:
        """KEY or KEY[TAG] as a key and a tag. A logged key may itself hold brackets."""
        if subject in self.table.scores or not subject.endswith("]"):
            return subject, None
        cuts = [index for index, char in enumerate(subject) if char == "[" and index]
        cut = next((index for index in reversed(cuts) if subject[:index] in self.table.scores), cuts[0] if cuts else 0)
        return (subject[:cut], subject[cut + 1 : -1]) if cut else (subject, None)

    def sample(self, key: str, tag: str | None = None) -> Sample:
        found = self._samples.get(key) if tag is None else self.slices(key).get(tag)
        return found or Sample(self, Column.empty())

    def slices(self, key: str) -> dict[str, Sample]:
        if key not in self._slices:
            columns: dict[str, Column] = defaultdict(Column.empty)
            if self.tags and key in self.table.scores:
                for row, value in zip(*self.table.scores[key], strict=True):
                    for tag in self.table.tags[row]:
                        columns[tag].rows.append(row)
                        columns[tag].values.append(value)
            self._slices[key] = {tag: Sample(self, column) for tag, column in columns.items()}
        return self._slices[key]

    @cached_property
    def tags(self) -> set[str]:
        return {tag for tags in set(self.table.tags) for tag in tags}

    @cached_property
    def case_outcomes(self) -> list[str]:
        if not self.is_repeated:
            return self.table.outcomes
        return [worst(trials) for trials in self.trial_outcomes.values()]

    @cached_property
    def trial_outcomes(self) -> dict[str, list[str]]:
        grouped = defaultdict(list)
        for case, outcome in zip(self.table.ids, self.table.outcomes, strict=True):
            grouped[case].append(outcome)
        return grouped
