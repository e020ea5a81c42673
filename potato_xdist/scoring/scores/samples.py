"""What a check's subject names: a key, perhaps a slice of its cases, and perhaps a metric of its predictions.

The scores that a key, or a key and a tag, picks from a table.
"""

import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Sequence
from fractions import Fraction
from functools import cached_property
from itertools import count
from typing import NamedTuple

from potato_xdist.config.gate import METRICS
from potato_xdist.model.codec import Prediction
from potato_xdist.model.results import worst
from potato_xdist.model.table import ALL_CASES, Column, Slice, Table
from potato_xdist.scoring.maths.confusion import Confusion, Metric, in_one_spelling
from potato_xdist.util import exact

_METRIC = re.compile(rf"(?s)({'|'.join(METRICS)})\s*\((.+)\)(?:\[(.+)\])?")
_TAG_BEFORE_CLASS = re.compile(r"(?s)(.+?)\[(.+?)\](:.*)")


class KeySelector(NamedTuple):
    key: str
    slice: Slice = ALL_CASES
    metric: Metric | None = None

    def in_variant(self, variant: str) -> "KeySelector":
        return self._replace(slice=Slice(self.slice.tag, variant))

    def __str__(self) -> str:
        name = self.key
        if self.metric:
            name = f"{self.metric.kind}({name}{'' if self.metric.only is None else ':' + self.metric.only})"
        return name if self.slice == ALL_CASES else f"{name}[{self.slice}]"


def resolve(subject: str, table: Table) -> KeySelector:
    """A logged key wins over any other reading, as it may itself hold brackets and colons."""
    keys = table.scores
    key, bracket = _split_bracket(subject, keys)
    if key in keys or not (match := _METRIC.fullmatch(subject)):
        return KeySelector(key, _slice(bracket, table))
    kind, inner, outer_bracket = match[1], match[2].strip(), match[3]
    if inner not in keys and (turned := _TAG_BEFORE_CLASS.fullmatch(inner)) and turned[1] in keys:
        inner = f"{turned[1]}{turned[3]}[{turned[2]}]"
    key, bracket = _split_bracket(inner, keys)
    only = None
    if key not in keys and ":" in key:
        cut = _last_cut(key, ":", keys)
        key, only = key[:cut], key[cut + 1 :]
    return KeySelector(
        key, _slice(", ".join(filter(None, (bracket, outer_bracket))) or None, table), Metric(kind, only)
    )


def _slice(text: str | None, table: Table) -> Slice:
    """From a tag, a variant, or both with a comma between."""
    if text is None or text == table.no_variant or text in table.variant_names:
        return Slice(None, text)
    for name in filter(None, (*table.variant_names, table.no_variant)):
        before = text.removesuffix(name).rstrip()
        if text.endswith(name) and before.endswith(","):
            return Slice(before[:-1].rstrip(), name)
        if text.startswith(f"{name},"):
            return Slice(text[len(name) + 1 :].lstrip(), name)
    return Slice(text)


def _split_bracket(subject: str, keys: Collection[str]) -> tuple[str, str | None]:
    """KEY[TEXT] as its two parts."""
    if subject in keys or not subject.endswith("]") or not (cut := _last_cut(subject, "[", keys)):
        return subject, None
    return subject[:cut], subject[cut + 1 : -1]


def _last_cut(text: str, mark: str, keys: Collection[str]) -> int:
    """The last such mark that follows a key, or else the first."""
    cuts = [index for index, char in enumerate(text) if char == mark and index]
    return next((index for index in reversed(cuts) if text[:index] in keys), cuts[0] if cuts else 0)


class Sample:
    """The scores of one key. `zeros` names the cases that count as 0, once for each such trial."""

    def __init__(self, scores: "Scores", key: str, column: Column, zeros: Sequence[str] = ()) -> None:
        self.key = key
        self.scores = scores
        self._column = column
        self.zeros = zeros
        self.trial_values = column.values + array("d", [0.0] * len(zeros)) if zeros else column.values

    @property
    def rows(self) -> Sequence[int]:
        """Of the trials that have the score."""
        return self._column.rows

    @property
    def _trial_ids(self) -> list[str]:
        return [*map(self.scores.table.ids.__getitem__, self._column.rows), *self.zeros]

    @cached_property
    def trials(self) -> dict[str, list[float]]:
        grouped = defaultdict(list)
        for case, value in zip(self._trial_ids, self.trial_values, strict=True):
            grouped[case].append(value)
        return dict(grouped)

    @cached_property
    def trials_in_order(self) -> dict[str, list[float]]:
        """The same by the trials' numbers, and not in the order in which they happened to be read. Zeros come last."""
        table, grouped = self.scores.table, defaultdict(list)
        for row, value in sorted(zip(*self._column, strict=True), key=lambda each: table.trials[each[0]]):
            grouped[table.ids[row]].append(value)
        for case in self.zeros:
            grouped[case].append(0.0)
        return dict(grouped)

    @property
    def ids(self) -> list[str]:
        return list(self.trials) if self.scores.is_repeated else self._trial_ids

    @cached_property
    def values(self) -> exact.Values:
        """One for each case, in the order of `ids`: the mean of its trials."""
        if self.scores.is_repeated:
            return [exact.mean(trials) for trials in self.trials.values()]
        return self.trial_values

    @cached_property
    def mean(self) -> Fraction:
        return exact.mean(self.values)

    @cached_property
    def predictions(self) -> dict[str, list[Prediction]]:
        """Those of each case's trials."""
        table, grouped = self.scores.table, defaultdict(list)
        cells, spelled = table.predictions.get(self.key, {}), self.scores.spelled_cells.get(self.key, {})
        for row in filter(cells.__contains__, self._column.rows):
            grouped[table.ids[row]].append(spelled[cells[row]])
        return dict(grouped)

    @cached_property
    def confusion(self) -> Confusion:
        return Confusion(self.predictions.values())

    @cached_property
    def variants(self) -> set[str | None]:
        return set(map(self.scores.table.variant_of, self._column.rows))

    @cached_property
    def by_variant(self) -> dict[str | None, "Sample"]:
        table = self.scores.table
        columns = {name: Column.empty() for name in (*table.variant_names, table.no_variant)}
        for row, value in zip(*self._column, strict=True):
            rows, values = columns[table.variant_of(row)]
            rows.append(row)
            values.append(value)
        return {name: Sample(self.scores, self.key, column) for name, column in columns.items()}

    def rows_of(self, ids: Sequence[str]) -> Sequence[int]:
        """A row of the table for each of these cases of its own."""
        if len(ids) == len(self.rows) and not self.scores.is_repeated and not self.zeros:
            return self.rows
        table = self.scores.table
        rows = {parent: row for row, parent in table.parents.items()} | dict(zip(table.ids, count(), strict=False))
        return [rows[case] for case in ids]

    def with_zeros(self, cases: Sequence[str]) -> "Sample":
        return Sample(self.scores, self.key, self._column, cases) if cases else self


class Scores:
    """A table's samples. Each is made once."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.is_repeated = any(table.trials)
        self._samples: dict[str, Sample] = {}
        self._by_tag: dict[str, dict[str, Sample]] = {}

    def resolve(self, subject: str) -> KeySelector:
        return resolve(subject, self.table)

    def sample(self, key: str, cases: Slice = ALL_CASES) -> Sample:
        if key in self.table.scores and key not in self._samples:
            self._samples[key] = Sample(self, key, self.table.scores[key])
        found = self._samples.get(key) if cases.tag is None else self.by_tag(key).get(cases.tag)
        if not found:
            return Sample(self, key, Column.empty())
        return found.by_variant[cases.variant] if cases.variant else found

    def groups_of(self, ids: Sequence[str]) -> list[str] | None:
        """Each case's group, or None if no two of them share one."""
        if not self._groups:
            return None
        groups = list(map(self._groups.get, ids, ids))
        return groups if len(set(groups)) < len(groups) else None

    def inputs_of(self, ids: Sequence[str]) -> list[str]:
        """For each case, the id that it shares with its other variants."""
        return list(map(self._inputs.get, ids, ids))

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return dict(zip(map(self.table.ids.__getitem__, self.table.inputs), self.table.inputs.values(), strict=True))

    @cached_property
    def _groups(self) -> dict[str, str]:
        """The variants of one input are a group by themselves."""
        given = {self.table.ids[row]: group for row, group in self.table.groups.items()}
        return self._inputs | given if given else self._inputs

    def by_tag(self, key: str) -> dict[str, Sample]:
        if key not in self._by_tag:
            columns: dict[str, Column] = defaultdict(Column.empty)
            if self.tags and key in self.table.scores:
                for row, value in zip(*self.table.scores[key], strict=True):
                    for tag in self.table.tags[row]:
                        columns[tag].rows.append(row)
                        columns[tag].values.append(value)
            self._by_tag[key] = {tag: Sample(self, key, column) for tag, column in columns.items()}
        return self._by_tag[key]

    @cached_property
    def spelled_cells(self) -> dict[str, dict[Prediction, Prediction]]:
        """By key."""
        return {key: in_one_spelling(set(cells.values())) for key, cells in self.table.predictions.items()}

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
