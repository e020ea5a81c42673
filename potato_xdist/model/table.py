"""This module holds a whole run as scoring sees it: a compact table of its results, and what else is known of it."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from potato_xdist.model.codec import Prediction, Range, digest
from potato_xdist.model.results import FAULTY, NOT_RUN, OUTCOMES, Result
from potato_xdist.model.usage import Spending

_SHARED_OUTCOMES = {outcome: outcome for outcome in OUTCOMES}  # All rows share these few strings.


class Column(NamedTuple):
    """A `Column` holds the scores of one key, and the table row of each."""

    rows: "array[int]"
    values: "array[float]"

    @classmethod
    def empty(cls) -> "Column":
        return cls(array("q"), array("d"))


class Slice(NamedTuple):
    """A `Slice` picks a run's cases by a tag, a variant or both. With neither, it picks them all."""

    tag: str | None = None
    variant: str | None = None

    def holds(self, tags: Collection[str], variant: str | None) -> bool:
        """Tell whether it picks a case that has these tags and is in this variant."""
        return (self.tag is None or self.tag in tags) and self.variant in (None, variant)

    def __str__(self) -> str:
        return ", ".join(part for part in self if part is not None)


ALL_CASES = Slice()


class Table:
    """A `Table` has a row for each trial of each case, without the logged values.

    It is kept in columns, so that a million rows stay small. A row is a number: `ids[7]` and `outcomes[7]` are of the
    same trial.
    """

    def __init__(self) -> None:
        # These have an item for every row.
        self.ids: list[str] = []  # of the cases
        self.tests: list[str] = []  # the pytest items that ran them
        self.trials: list[int] = []  # 0 for a case's first
        self.outcomes: list[str] = []
        self.tags: list[tuple[str, ...]] = []
        # This hashes a row's id, trial, inputs and parameters. It holds only within this process, so is never stored.
        self.fingerprints = array("q")

        # These hold only the rows that they apply to.
        self.stopped: set[int] = set()  # These trials ran and didn't pass, and no mark excuses them.
        self.stopped_after_loop: set[int] = set()  # Of those, these had been through all their subcases.
        self.replayed: set[int] = set()  # These made calls, and the cache answered every one.
        self.errors: dict[int, tuple[str, str | None]] = {}  # the error's type and place
        self.parents: dict[int, str] = {}  # the id of the case that holds a subcase
        self.not_applicable: dict[int, tuple[str, ...]] = {}  # the keys that the test excused itself from
        self.ambiguous: dict[int, tuple[str, ...]] = {}  # the keys that the test gave several scores for
        self.shared_usage: dict[int, str] = {}  # the test of whose usage a subcase has only a share
        self.step_digests: dict[int, str] = {}
        self.groups: dict[int, str] = {}
        self.variants: dict[int, str] = {}
        self.inputs: dict[int, str] = {}  # the id that a case shares with its other variants

        # These are by key.
        self.scores: dict[str, Column] = {}
        self.predictions: dict[str, dict[int, Prediction]] = {}  # and then by row
        self.ranges: dict[str, set[Range | None]] = defaultdict(set)  # None stands for a score without a range.
        # Each value of `lower_is_better` that was logged has a case that did so: {"toxicity": {True: "test_a"}}.
        self.directions: dict[str, dict[bool, str]] = {}

        self.variant_names: dict[str, str] = {}  # Each maps to itself, so that the rows share one copy.
        self.no_variant: str | None = None  # If there are variants, this names the tests without the parameter.
        self.retried: set[str] = set()  # One job tried these tests again. Only shards know that.
        self._shared: dict[Any, Any] = {}  # This has one copy of each value that many rows have.

    @classmethod
    def of(cls, results: Iterable[Result]) -> "Table":
        """Return a table of all the trials of these results."""
        table = cls()
        for result in results:
            for trial in result.each_trial:
                table.add(trial)
        return table

    def add(self, result: Result, inputs: bytes | None = None) -> None:
        """Add one trial. `inputs` is the JSON of its inputs, if they are not loaded into `result`."""
        # This runs for every trial, so it calls no helper and skips what a trial doesn't have.
        row = len(self.ids)
        case = result.id
        share = self._shared.setdefault
        self.ids.append(case)
        self.trials.append(result.trial)
        self.outcomes.append(_SHARED_OUTCOMES[result.outcome])
        self.tags.append(result.tags and share(result.tags, result.tags))
        inputs = inputs or bytes(result.inputs)
        self.fingerprints.append(hash((case, result.trial, inputs, result.inputs_digest, result.parameters_digest)))
        if result.parent is None:
            self.tests.append(case if result.test == case else result.test)
        else:
            self.tests.append(share(result.test, result.test))
            self.parents[row] = share(result.parent, result.parent)
            if result.has_shared_usage:
                self.shared_usage[row] = self.tests[row]
        # A skip or an xfail has an `error` only if no mark excuses it.
        if result.outcome in FAULTY or (result.error and result.outcome != NOT_RUN):
            self.stopped.add(row)
            if result.is_after_loop:
                self.stopped_after_loop.add(row)
        if result.outcome in FAULTY:
            error = (result.fault, result.place)
            self.errors[row] = share(("error", error), error)
        if result.lower_is_better:
            for key, is_lower in result.lower_is_better.items():
                cases = self.directions.setdefault(key, {})
                cases[is_lower] = min(case, cases.get(is_lower, case))  # The order of the rows must not matter.
        if result.calls and all(call.is_reused for call in result.calls):
            self.replayed.add(row)
        if result.not_applicable:
            keys = tuple(result.not_applicable)
            self.not_applicable[row] = share(keys, keys)
        if result.ambiguous_keys:
            self.ambiguous[row] = share(result.ambiguous_keys, result.ambiguous_keys)
        if result.step_digests:
            self.step_digests[row] = result.step_digests
        if result.group:
            self.groups[row] = share(result.group, result.group)
        if result.variant and result.input_id:
            self.variants[row] = self.variant_names.setdefault(result.variant, result.variant)
            self.no_variant = self.no_variant or f"no {result.variant.partition('=')[0]}"
            self.inputs[row] = share(result.input_id, result.input_id)
        if result.predictions:
            for key, prediction in result.predictions.items():
                self.predictions.setdefault(key, {})[row] = share((Prediction, prediction), prediction)
        for key, score in result.scores.items():
            rows, values = self.scores.get(key) or self.scores.setdefault(key, Column.empty())
            rows.append(row)
            values.append(score)
            self.ranges[key].add(result.ranges.get(key) if result.ranges else None)

    def variant_of(self, row: int) -> str | None:
        """Return the row's variant, which is None only in a run without variants."""
        return self.variants.get(row, self.no_variant)

    def all_ids(self) -> set[str]:
        """Return the ids of the cases, and of the tests that only hold subcases."""
        return {*self.ids, *self.parents.values()}

    def is_in(self, row: int, cases: Slice) -> bool:
        return cases.holds(self.tags[row], self.variant_of(row))

    def unrun(self) -> set[str]:
        """Return the cases with a trial that didn't run."""
        return {case for case, outcome in zip(self.ids, self.outcomes, strict=True) if outcome == NOT_RUN}

    def ambiguous_cases(self, key: str) -> set[str]:
        """Return the cases with a trial that gave several scores for the key."""
        return {self.ids[row] for row, keys in self.ambiguous.items() if key in keys}

    def scored_rows(self, key: str) -> Sequence[int]:
        """Return the rows that have a score for the key."""
        return self.scores[key].rows if key in self.scores else ()

    def rows_giving(self, key: str) -> set[int]:
        """Return the rows that have a score for the key, or gave several."""
        return {*self.scored_rows(key), *(row for row, keys in self.ambiguous.items() if key in keys)}

    def is_excused_by_mark(self, row: int) -> bool:
        """Tell whether a skip or xfail mark kept the trial from passing."""
        return self.outcomes[row] in ("skipped", "xfailed") and row not in self.stopped

    def with_key(self, key: str, column: Column, bounds: Range) -> "Table":
        """Return a table that has these scores for the key, in place of any others. Higher ones are better.

        This table stays as it is. The two share their rows, so no row may be added to either, or dropped.
        """
        table = copy(self)
        table.scores = {other: scores for other, scores in self.scores.items() if other != key}
        if column.rows:
            table.scores[key] = column
            table.ranges = self.ranges | {key: {bounds}}
            table.directions = self.directions | {key: {False: self.ids[column.rows[0]]}}
        return table

    def copy(self) -> "Table":
        """Return a table of the same rows, which can be changed by itself. The two share their strings."""
        # The lists hold nothing that can change, and `deepcopy` would visit each of their items. So it gets copies.
        copied_lists = {id(column): list(column) for column in vars(self).values() if isinstance(column, list)}
        return deepcopy(self, copied_lists)

    def keep(self, kept: Sequence[int]) -> None:
        """Drop all rows but these, which are in rising order. With [0, 2], row 1 goes and row 2 becomes row 1."""
        # This has each row's new number, or -1 if it is dropped.
        moved = array("q", [-1]) * len(self.ids)
        for new, old in enumerate(kept):
            moved[old] = new
        lists: tuple[list[Any], ...] = (self.ids, self.tests, self.trials, self.outcomes, self.tags)
        for items in lists:
            items[:] = map(items.__getitem__, kept)
        self.fingerprints = array("q", map(self.fingerprints.__getitem__, kept))

        def renumbered(by_row: dict[int, Any]) -> dict[int, Any]:
            return {moved[row]: value for row, value in by_row.items() if moved[row] >= 0}

        self.stopped = {moved[row] for row in self.stopped} - {-1}
        self.stopped_after_loop = {moved[row] for row in self.stopped_after_loop} - {-1}
        self.replayed = {moved[row] for row in self.replayed} - {-1}
        self.parents = renumbered(self.parents)
        self.ambiguous = renumbered(self.ambiguous)
        self.not_applicable = renumbered(self.not_applicable)
        self.groups = renumbered(self.groups)
        self.errors = renumbered(self.errors)
        self.shared_usage = renumbered(self.shared_usage)
        self.step_digests = renumbered(self.step_digests)
        self.variants = renumbered(self.variants)
        self.inputs = renumbered(self.inputs)
        predictions = {key: renumbered(by_row) for key, by_row in self.predictions.items()}
        self.predictions = {key: by_row for key, by_row in predictions.items() if by_row}
        old_scores = self.scores
        self.scores = {}
        for key, column in old_scores.items():
            for row, value in zip(*column, strict=True):
                if moved[row] >= 0:
                    rows, values = self.scores.get(key) or self.scores.setdefault(key, Column.empty())
                    rows.append(moved[row])
                    values.append(value)


@dataclass
class Sampling:
    """A `Sampling` gives the seeded order of the cases, in a run that may stop early."""

    seed: str
    whole: Sequence[str] = ()  # the eval tests that run first, and aren't sampled

    def place(self, input_id: str, case: str) -> tuple[str, str]:
        """Return the value to sort a case by. The variants of one input stay together."""
        return digest(f"{self.seed} {input_id}"), case


@dataclass
class UserSelection:
    """A `UserSelection` is what the user asked pytest to run. Paths start from the rootdir."""

    root: str = "."  # the rootdir, from the folder where pytest was started
    paths: list[str] | None = None  # and node ids; None if they leave nothing out
    ignored: list[str] = field(default_factory=list)  # globs
    deselected: list[str] = field(default_factory=list)  # ids of eval cases


@dataclass
class RunFacts:
    """These are the facts about a run, beyond its eval cases. Records store them under these names."""

    gaps: list[str] = field(default_factory=list)  # why it is incomplete
    collection_errors: list[str] = field(default_factory=list)  # which leave it incomplete too
    faults: list[str] = field(default_factory=list)  # failures that no pass rate excuses
    notes: list[str] = field(default_factory=list)
    skipped_modules: list[str] = field(default_factory=list)
    # These two have all the keys that each test function can give: as its marker's `keys=` says, or its source proves.
    marked_keys: dict[str, list[str]] = field(default_factory=dict)
    proved_keys: dict[str, list[str]] = field(default_factory=dict)
    named_keys: dict[str, list[str]] | None = None  # Formats before 3 have these instead: some of its keys.
    loops: list[str] = field(default_factory=list)  # the functions whose source opens subcases
    selection: UserSelection = field(default_factory=UserSelection)
    variants: list[str] = field(default_factory=list)  # in the order of their parameter's values
    spending: Spending = field(default_factory=Spending)
    usage_may_include_judges: bool = False  # No call was marked as a judge's, so any judge counted as the agent.
    sampling: Sampling | None = None  # if it stopped early, and left cases unrun
    is_adopted: bool = False  # It ran with --potato-evals.
    has_outcomes: bool = True  # A baseline file and Potato's records don't say which tests passed.
    derives_passed: bool = False  # Its key `passed` was worked out from the outcomes, and not logged.
    retries: int = 0
    arguments: list[str] = field(default_factory=list)  # for pytest to run the same tests; see config/commands.py


class RunData(Protocol):
    """This is any run to judge or to compare with. It may come from its shards, a record or a baseline file."""

    @property
    def table(self) -> Table: ...

    @property
    def facts(self) -> RunFacts: ...

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        """Return a result for each case, or for these ids alone, sorted by id."""


def trials_of(run: RunData) -> int:
    """Return the most trials that one of its cases has."""
    return max(run.table.trials, default=0) + 1
