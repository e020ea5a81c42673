"""The scores that a key, or a key and a tag, picks from a table, and the scores that are owed."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from itertools import repeat

from potato_xdist import exact
from potato_xdist.results import Column, Table, function_of, worst


class Sample:
    """Scores by trial. A case's trials are averaged before any statistic sees them."""

    def __init__(self, scores: "Scores", column: Column) -> None:
        self._scores = scores
        self._column = column

    @cached_property
    def trials(self) -> dict[str, list[float]]:
        ids, grouped = self._scores.table.ids, defaultdict(list)
        for row, value in zip(*self._column, strict=True):
            grouped[ids[row]].append(value)
        return dict(grouped)

    @property
    def ids(self) -> Sequence[str]:
        if self._scores.is_repeated:
            return list(self.trials)
        return [*map(self._scores.table.ids.__getitem__, self._column.rows)]

    @cached_property
    def values(self) -> exact.Values:
        """One for each case, in the order of `ids`."""
        if self._scores.is_repeated:
            return [exact.mean(trials) for trials in self.trials.values()]
        return self._column.values

    @cached_property
    def by_id(self) -> dict[str, float | Fraction]:
        return dict(zip(self.ids, self.values, strict=True))

    @cached_property
    def mean(self) -> Fraction:
        return exact.mean(self.values)

    def with_zeros(self, rows: Sequence[int]) -> "Sample":
        column = Column(self._column.rows[:], self._column.values[:])
        column.rows.extend(rows)
        column.values.extend(repeat(0.0, len(rows)))
        return Sample(self._scores, column)


class Scores:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.is_repeated = any(table.trials)
        self._samples = {key: Sample(self, column) for key, column in table.scores.items()}
        self._slices: dict[str, dict[str, Sample]] = {}
        self._scoring_functions: dict[str, set[str]] = {}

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

    def owed(self, key: str, tag: str | None = None) -> list[int]:
        """The rows that broke before they got a score that their test function gives, or before it gave any."""
        table = self.table
        if not table.broken:
            return []
        unscored = set(table.broken).difference(table.scores.get(key, Column.empty()).rows)
        rows = (row for row in unscored if tag is None or tag in table.tags[row])
        return [row for row in rows if self._expects(self._functions[row], key)]

    def expected(self, key: str) -> int:
        """How many cases belong to test functions that give this score, or that gave none at all."""
        if len(self.table.scores[key].rows) == len(self.table.ids):
            return len(self.case_outcomes)
        sizes = self._function_sizes
        return sum(sizes[function] for function in self._functions_of(key) | self._silent_functions)

    def _expects(self, function: str, key: str) -> bool:
        return function in self._functions_of(key) or function in self._silent_functions

    def _functions_of(self, key: str) -> set[str]:
        if key not in self._scoring_functions:
            rows = self.table.scores.get(key, Column.empty()).rows
            self._scoring_functions[key] = set(map(self._functions.__getitem__, rows))
        return self._scoring_functions[key]

    @cached_property
    def _functions(self) -> list[str]:
        shared: dict[str, str] = {}
        return [shared.setdefault(name, name) for name in map(function_of, self.table.tests)]

    @cached_property
    def _function_sizes(self) -> Counter[str]:
        if not self.is_repeated:
            return Counter(self._functions)
        return Counter(dict(zip(self.table.ids, self._functions, strict=True)).values())

    @cached_property
    def _silent_functions(self) -> set[str]:
        return set(self._function_sizes).difference(*map(self._functions_of, self.table.scores))
