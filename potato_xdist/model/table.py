"""The seeded order of a run that may stop early.

A whole run as scoring sees it: a compact table of its results, and what else is known of it.
"""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from potato_xdist.model.codec import Prediction, Range, digest
from potato_xdist.model.results import FAULTY, NOT_RUN, OUTCOMES, Result
from potato_xdist.model.usage import Spending


@dataclass
class Sampling:
    seed: str
    whole: Sequence[str] = ()  # the eval tests that run first, and aren't sampled

    def place(self, input_id: str, case: str) -> tuple[str, str]:
        """To sort by. The variants of one input stay together."""
        return digest(f"{self.seed} {input_id}"), case


_SHARED_OUTCOMES = {outcome: outcome for outcome in OUTCOMES}


class Column(NamedTuple):
    """The scores of one key, and the table row of each."""

    rows: "array[int]"
    values: "array[float]"

    @classmethod
    def empty(cls) -> "Column":
        return cls(array("q"), array("d"))


class Slice(NamedTuple):
    """Some of a run's cases."""

    tag: str | None = None
    variant: str | None = None

    def holds(self, tags: Collection[str], variant: str | None) -> bool:
        """Whether a case with these tags, in this variant, is one of them."""
        return (self.tag is None or self.tag in tags) and self.variant in (None, variant)

    def __str__(self) -> str:
        return ", ".join(part for part in self if part is not None)


ALL_CASES = Slice()


class Table:
    """A row for each trial of each case, without the logged values. In columns, so that a million rows stay small."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.tests: list[str] = []
        self.trials: list[int] = []
        self.outcomes: list[str] = []
        self.tags: list[tuple[str, ...]] = []
        # A hash of each row's id, trial, inputs and parameters. It holds only within this process, so is never stored.
        self.fingerprints = array("q")
        self.scores: dict[str, Column] = {}
        # These hold only the rows that they apply to.
        self.stopped: set[int] = set()  # did not pass, and no mark excuses it
        self.stopped_after_loop: set[int] = set()  # of those, the tests that had been through all their subcases
        self.replayed: set[int] = set()  # made calls, and every one was answered from the cache
        self.errors: dict[int, tuple[str, str | None]] = {}  # the type and the place
        self.parents: dict[int, str] = {}
        self.not_applicable: dict[int, tuple[str, ...]] = {}
        self.ambiguous: dict[int, tuple[str, ...]] = {}  # the keys that the test gave several scores for
        self.shared_usage: dict[int, str] = {}  # rows whose usage is only a share of this test's
        self.step_digests: dict[int, str] = {}
        self.groups: dict[int, str] = {}
        self.variants: dict[int, str] = {}
        self.inputs: dict[int, str] = {}  # what a variant's case shares with the others'
        self.predictions: dict[str, dict[int, Prediction]] = {}
        self.variant_names: dict[str, str] = {}  # each by itself, so that the rows share one copy
        self.no_variant: str | None = None  # where there are variants, the name for the tests without the parameter
        self.ranges: dict[str, set[Range | None]] = defaultdict(set)  # by key; None for a score without one
        self.directions: dict[str, dict[bool, str]] = {}  # by key and `lower_is_better`: a case that logged it so
        self.retried: set[str] = set()  # the tests that one job tried again; only shards know them
        self._shared: dict[Any, Any] = {}

    @classmethod
    def of(cls, results: Iterable[Result]) -> "Table":
        table = cls()
        for result in results:
            for trial in result.each_trial:
                table.add(trial)
        return table

    def add(self, result: Result, inputs: bytes | None = None) -> None:
        """Add one trial. `inputs` is the JSON of its inputs, if they are not loaded into `result`."""
        row, case, share = len(self.ids), result.id, self._shared.setdefault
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
        if result.outcome in FAULTY or (result.error and result.outcome != NOT_RUN):
            self.stopped.add(row)
            if result.is_after_loop:
                self.stopped_after_loop.add(row)
        if result.outcome in FAULTY:
            error = (result.fault, result.place)
            self.errors[row] = share(("error", error), error)
        for key, is_lower in result.lower_is_better.items() if result.lower_is_better else ():
            cases = self.directions.setdefault(key, {})
            cases[is_lower] = min(case, cases.get(is_lower, case))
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
        for key, cell in result.predictions.items() if result.predictions else ():
            self.predictions.setdefault(key, {})[row] = share((Prediction, cell), cell)
        for key, score in result.scores.items():
            rows, values = self.scores.get(key) or self.scores.setdefault(key, Column.empty())
            rows.append(row)
            values.append(score)
            self.ranges[key].add(result.ranges.get(key) if result.ranges else None)

    def variant_of(self, row: int) -> str | None:
        """None only in a run without variants."""
        return self.variants.get(row, self.no_variant)

    def all_ids(self) -> set[str]:
        """With the tests that only hold subcases."""
        return {*self.ids, *self.parents.values()}

    def is_in(self, row: int, cases: Slice) -> bool:
        return cases.holds(self.tags[row], self.variant_of(row))

    def unrun(self) -> set[str]:
        """The cases with a trial that didn't run."""
        return {case for case, outcome in zip(self.ids, self.outcomes, strict=True) if outcome == NOT_RUN}

    def ambiguous_cases(self, key: str) -> set[str]:
        """The cases with a trial that gave several scores for the key."""
        return {self.ids[row] for row, keys in self.ambiguous.items() if key in keys}

    def rows_giving(self, key: str) -> set[int]:
        """The trials that have a score for the key, or gave several."""
        scored = self.scores.get(key, Column.empty()).rows
        return {*scored, *(row for row, keys in self.ambiguous.items() if key in keys)}

    def is_excused_by_mark(self, row: int) -> bool:
        """Whether a skip or xfail mark kept the trial from passing."""
        return self.outcomes[row] in ("skipped", "xfailed") and row not in self.stopped

    def copy(self) -> "Table":
        """A table of the same rows, which can be changed by itself. The two share their strings."""
        # The lists hold nothing that can change, and `deepcopy` would visit each of their items.
        return deepcopy(self, {id(each): list(each) for each in vars(self).values() if isinstance(each, list)})

    def keep(self, kept: Sequence[int]) -> None:
        """Drop all rows but these, which are in rising order."""
        moved = array("q", [-1]) * len(self.ids)
        for new, old in enumerate(kept):
            moved[old] = new
        lists: tuple[list[Any], ...] = (self.ids, self.tests, self.trials, self.outcomes, self.tags)
        for each in lists:
            each[:] = map(each.__getitem__, kept)
        self.fingerprints = array("q", map(self.fingerprints.__getitem__, kept))

        def renumbered(by_row: dict[int, Any]) -> dict[int, Any]:
            return {moved[row]: value for row, value in by_row.items() if moved[row] >= 0}

        self.stopped = {moved[row] for row in self.stopped} - {-1}
        self.stopped_after_loop = {moved[row] for row in self.stopped_after_loop} - {-1}
        self.replayed = {moved[row] for row in self.replayed} - {-1}
        self.parents, self.ambiguous = renumbered(self.parents), renumbered(self.ambiguous)
        self.not_applicable, self.groups = renumbered(self.not_applicable), renumbered(self.groups)
        self.errors, self.shared_usage = renumbered(self.errors), renumbered(self.shared_usage)
        self.step_digests = renumbered(self.step_digests)
        self.variants, self.inputs = renumbered(self.variants), renumbered(self.inputs)
        self.predictions = {key: left for key, cells in self.predictions.items() if (left := renumbered(cells))}
        old_scores, self.scores = self.scores, {}
        for key, column in old_scores.items():
            for row, value in zip(*column, strict=True):
                if moved[row] >= 0:
                    rows, values = self.scores.get(key) or self.scores.setdefault(key, Column.empty())
                    rows.append(moved[row])
                    values.append(value)


@dataclass
class UserSelection:
    """What the user asked pytest to run. Paths start from the rootdir."""

    root: str = "."  # the rootdir, from the folder where pytest was started
    paths: list[str] | None = None  # and node ids; None if they leave nothing out
    ignored: list[str] = field(default_factory=list)  # globs
    deselected: list[str] = field(default_factory=list)  # ids of eval cases


@dataclass
class RunFacts:
    """What is known of a run beyond its eval cases."""

    gaps: list[str] = field(default_factory=list)  # why it is incomplete
    collection_errors: list[str] = field(default_factory=list)  # which leave it incomplete too
    faults: list[str] = field(default_factory=list)  # failures that no pass rate excuses
    notes: list[str] = field(default_factory=list)
    skipped_modules: list[str] = field(default_factory=list)
    # By test function, all the keys that it can give: by its marker's `keys=`, and as its source proves.
    marked_keys: dict[str, list[str]] = field(default_factory=dict)
    proved_keys: dict[str, list[str]] = field(default_factory=dict)
    named_keys: dict[str, list[str]] | None = None  # what formats before 3 have instead: some of its keys
    loops: list[str] = field(default_factory=list)  # the functions whose source opens subcases
    selection: UserSelection = field(default_factory=UserSelection)
    variants: list[str] = field(default_factory=list)  # in the order of their parameter's values
    spending: Spending = field(default_factory=Spending)
    usage_may_include_judges: bool = False  # no call was marked as a judge's, so any judge counted as the agent
    sampling: Sampling | None = None  # if it stopped early, and left cases unrun
    is_adopted: bool = False  # it ran with --potato-evals
    has_outcomes: bool = True  # a baseline file and Potato's records don't say which tests passed
    derives_passed: bool = False  # its key `passed` was worked out from the outcomes, and not logged
    retries: int = 0
    arguments: list[str] = field(default_factory=list)  # for pytest to run the same tests; see config/commands.py


class RunData(Protocol):
    """A run to judge or to compare with: fresh from its shards, or from a record or a baseline file."""

    @property
    def table(self) -> Table: ...

    @property
    def findings(self) -> RunFacts: ...

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        """A result for each case, or for these ids alone, sorted by id."""


def trials_of(run: RunData) -> int:
    """Return the most trials that one of its cases has."""
    return max(run.table.trials, default=0) + 1
