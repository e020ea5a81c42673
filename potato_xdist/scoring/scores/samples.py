"""This module picks from a table the scores that a rule names.

`resolve` reads a rule's subject, such as `correct[refund]`, into a `KeySelector`. `Scores.sample` gives its scores.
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
from potato_xdist.model.results import worst_outcome
from potato_xdist.model.table import ALL_CASES, Column, Slice, Table
from potato_xdist.scoring.maths.confusion import Confusion, Metric, in_one_spelling
from potato_xdist.util import exact

# This matches `recall(intent)[chat]`. Its groups are the metric, what it is of, and any tag or variant.
_METRIC = re.compile(rf"(?s)({'|'.join(METRICS)})\s*\((.+)\)(?:\[(.+)\])?")
# This matches `intent[chat]:refund`. Its groups are the key, the tag, and the class with its colon.
_TAG_BEFORE_CLASS = re.compile(r"(?s)(.+?)\[(.+?)\](:.*)")


class KeySelector(NamedTuple):
    """A `KeySelector` names a key, perhaps only some of its cases, and perhaps a metric of its predictions."""

    key: str
    slice: Slice = ALL_CASES
    metric: Metric | None = None

    def in_variant(self, variant: str) -> "KeySelector":
        return self._replace(slice=Slice(self.slice.tag, variant))

    def __str__(self) -> str:
        name = self.key
        if self.metric:
            of_one_class = "" if self.metric.only is None else f":{self.metric.only}"
            name = f"{self.metric.kind}({name}{of_one_class})"
        return name if self.slice == ALL_CASES else f"{name}[{self.slice}]"


def resolve(subject: str, table: Table) -> KeySelector:
    """Read the subject of a rule. A logged key wins over any other reading, as it may itself hold brackets and colons.

    - `correct[refund]` is the key `correct` in the cases tagged `refund`, unless a key has that very name.
    - `correct[refund, model=small]` is the same in one variant.
    - `recall(intent:refund)[chat]` is the recall of the class `refund` of the key `intent`, for the tag `chat`.
    """
    key, bracket = _split_bracket(subject, table.scores)
    metric = None if key in table.scores else _METRIC.fullmatch(subject)
    if not metric:
        return KeySelector(key, _read_slice(bracket, table))
    return _read_metric(kind=metric[1], inside=metric[2].strip(), outer_bracket=metric[3], table=table)


def _read_metric(kind: str, inside: str, outer_bracket: str | None, table: Table) -> KeySelector:
    """Read the parts of `kind(inside)[outer_bracket]`. `inside` is a key, perhaps with a class and a bracket."""
    keys = table.scores
    tag_first = None if inside in keys else _TAG_BEFORE_CLASS.fullmatch(inside)
    if tag_first and tag_first[1] in keys:  # `intent[chat]:refund` means `intent:refund[chat]`.
        inside = f"{tag_first[1]}{tag_first[3]}[{tag_first[2]}]"
    key, inner_bracket = _split_bracket(inside, keys)
    only_class = None
    if key not in keys and ":" in key:
        cut = _end_of_key(key, ":", keys)
        key, only_class = key[:cut], key[cut + 1 :]
    brackets = ", ".join(filter(None, (inner_bracket, outer_bracket)))
    return KeySelector(key, _read_slice(brackets or None, table), Metric(kind, only_class))


def _read_slice(text: str | None, table: Table) -> Slice:
    """Read the text of a bracket: a tag, a variant, or both in either order with a comma between."""
    if text is None or text == table.no_variant or text in table.variant_names:
        return Slice(None, text)
    for variant in filter(None, (*table.variant_names, table.no_variant)):
        before = text.removesuffix(variant).rstrip()
        if text.endswith(variant) and before.endswith(","):
            return Slice(before[:-1].rstrip(), variant)
        if text.startswith(f"{variant},"):
            return Slice(text[len(variant) + 1 :].lstrip(), variant)
    return Slice(text)


def _split_bracket(subject: str, keys: Collection[str]) -> tuple[str, str | None]:
    """Split `KEY[TEXT]` into its key and its text. The text is None if there is no such bracket."""
    if subject in keys or not subject.endswith("]"):
        return subject, None
    cut = _end_of_key(subject, "[", keys)
    return (subject[:cut], subject[cut + 1 : -1]) if cut else (subject, None)


def _end_of_key(text: str, mark: str, keys: Collection[str]) -> int:
    """Return the index of the last `mark` that follows a logged key, or else of the first `mark`, or else 0.

    In `a[1][2]`, that is the second bracket if `a[1]` is a key, and the first one otherwise.
    """
    cuts = [index for index, char in enumerate(text) if char == mark and index > 0]
    for cut in reversed(cuts):
        if text[:cut] in keys:
            return cut
    return cuts[0] if cuts else 0


class Sample:
    """A `Sample` holds the scores of one key, for all of a run's cases or for some of them.

    If case a scored 1 and 0, and case b scored 1, its `trial_values` are 1, 0 and 1, and its `values` are 0.5 and 1.
    """

    def __init__(self, scores: "Scores", key: str, column: Column, zeros: Sequence[str] = ()) -> None:
        """Take the scores in `column`. `zeros` names the cases that count as 0, once for each such trial."""
        self.key = key
        self.scores = scores
        self._column = column
        self.zeros = zeros
        self.trial_values = column.values + array("d", [0.0] * len(zeros)) if zeros else column.values

    @property
    def rows(self) -> Sequence[int]:
        """Return the rows of the trials that have the score."""
        return self._column.rows

    @property
    def _trial_ids(self) -> list[str]:
        return [*map(self.scores.table.ids.__getitem__, self._column.rows), *self.zeros]

    @cached_property
    def trials(self) -> dict[str, list[float]]:
        """Return the scores of each case's trials, in the order in which they were read."""
        grouped = defaultdict(list)
        for case, value in zip(self._trial_ids, self.trial_values, strict=True):
            grouped[case].append(value)
        return dict(grouped)

    @cached_property
    def trials_in_order(self) -> dict[str, list[float]]:
        """Return the scores of each case's trials, in the order of the trials' numbers. Zeros come last."""
        table = self.scores.table
        grouped = defaultdict(list)
        for row, value in sorted(zip(*self._column, strict=True), key=lambda scored: table.trials[scored[0]]):
            grouped[table.ids[row]].append(value)
        for case in self.zeros:
            grouped[case].append(0.0)
        return dict(grouped)

    @property
    def ids(self) -> list[str]:
        """Return the id of each case once."""
        return list(self.trials) if self.scores.is_repeated else self._trial_ids

    @cached_property
    def values(self) -> exact.Values:
        """Return the mean of each case's trials, in the order of `ids`."""
        if self.scores.is_repeated:
            return [exact.mean(trials) for trials in self.trials.values()]
        return self.trial_values

    @cached_property
    def mean(self) -> Fraction:
        return exact.mean(self.values)

    @cached_property
    def predictions(self) -> dict[str, list[Prediction]]:
        """Return the predictions of each case's trials, with each class in one spelling."""
        table = self.scores.table
        by_row = table.predictions.get(self.key, {})
        spelled = self.scores.spelled_predictions.get(self.key, {})
        grouped = defaultdict(list)
        for row in filter(by_row.__contains__, self._column.rows):
            grouped[table.ids[row]].append(spelled[by_row[row]])
        return dict(grouped)

    @cached_property
    def confusion(self) -> Confusion:
        return Confusion(self.predictions.values())

    @cached_property
    def variants(self) -> set[str | None]:
        """Return the variants that have a score."""
        return set(map(self.scores.table.variant_of, self._column.rows))

    @cached_property
    def by_variant(self) -> dict[str | None, "Sample"]:
        """Return a sample for each of the run's variants, also for one with no score."""
        table = self.scores.table
        columns = {name: Column.empty() for name in (*table.variant_names, table.no_variant)}
        for row, value in zip(*self._column, strict=True):
            rows, values = columns[table.variant_of(row)]
            rows.append(row)
            values.append(value)
        return {name: Sample(self.scores, self.key, column) for name, column in columns.items()}

    def rows_of(self, ids: Sequence[str]) -> Sequence[int]:
        """Return a row of the table for each of these `ids`, which must be some of its own and in their order."""
        if len(ids) == len(self.rows) and not self.scores.is_repeated and not self.zeros:
            return self.rows
        table = self.scores.table
        # A test that only held subcases has no row, so it borrows one of theirs.
        rows = {parent: row for row, parent in table.parents.items()} | dict(zip(table.ids, count(), strict=False))
        return [rows[case] for case in ids]

    def with_zeros(self, cases: Sequence[str]) -> "Sample":
        """Return a sample that also has a 0 for each time that a case is named."""
        return Sample(self.scores, self.key, self._column, cases) if cases else self


class Scores:
    """This class gives the samples of one table, and makes each of them only once."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.is_repeated = any(table.trials)
        self._samples: dict[str, Sample] = {}
        self._by_tag: dict[str, dict[str, Sample]] = {}

    def resolve(self, subject: str) -> KeySelector:
        """Read the subject of a rule, going by this table's keys and variants."""
        return resolve(subject, self.table)

    def sample(self, key: str, cases: Slice = ALL_CASES) -> Sample:
        """Return these cases' scores for the key. The sample is empty if they have none."""
        if key in self.table.scores and key not in self._samples:
            self._samples[key] = Sample(self, key, self.table.scores[key])
        found = self._samples.get(key) if cases.tag is None else self.by_tag(key).get(cases.tag)
        if not found:
            return Sample(self, key, Column.empty())
        return found.by_variant[cases.variant] if cases.variant else found

    def groups_of(self, ids: Sequence[str]) -> list[str] | None:
        """Return each case's group, or None if no two of them share one."""
        if not self._groups:
            return None
        groups = list(map(self._groups.get, ids, ids))
        return groups if len(set(groups)) < len(groups) else None

    def inputs_of(self, ids: Sequence[str]) -> list[str]:
        """Return for each case the id that it shares with its other variants."""
        return list(map(self._inputs.get, ids, ids))

    @cached_property
    def _inputs(self) -> dict[str, str]:
        return dict(zip(map(self.table.ids.__getitem__, self.table.inputs), self.table.inputs.values(), strict=True))

    @cached_property
    def _groups(self) -> dict[str, str]:
        """Return the group of each case that has one. The variants of one input are a group unless it names another."""
        given = {self.table.ids[row]: group for row, group in self.table.groups.items()}
        return self._inputs | given if given else self._inputs

    def by_tag(self, key: str) -> dict[str, Sample]:
        """Return a sample of the key for each tag that has a score."""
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
    def spelled_predictions(self) -> dict[str, dict[Prediction, Prediction]]:
        """Return for each key a map from its predictions to the same ones with each class in one spelling."""
        return {key: in_one_spelling(set(by_row.values())) for key, by_row in self.table.predictions.items()}

    @cached_property
    def tags(self) -> set[str]:
        return {tag for tags in set(self.table.tags) for tag in tags}

    @cached_property
    def case_outcomes(self) -> list[str]:
        """Return one outcome for each case, which is the worst of its trials'."""
        if not self.is_repeated:
            return self.table.outcomes
        return [worst_outcome(trials) for trials in self.trial_outcomes.values()]

    @cached_property
    def trial_outcomes(self) -> dict[str, list[str]]:
        """Return the outcomes of each case's trials."""
        grouped = defaultdict(list)
        for case, outcome in zip(self.table.ids, self.table.outcomes, strict=True):
            grouped[case].append(outcome)
        return grouped
