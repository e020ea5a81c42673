"""The trials that raised an error or lack a score, and those of them that --potato-unscored=N% covers."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from fractions import Fraction

from potato_xdist.model.results import NOT_RUN, function_of
from potato_xdist.model.table import Column, Table
from potato_xdist.scoring.scores.missing import Missing, MissingScores, Trial

_Group = tuple[str, str | None]  # a function, in one variant


class Losses:
    def __init__(
        self, table: Table, finder: MissingScores, missing: Iterable[tuple[str, Missing]], allowed: Fraction | None
    ) -> None:
        """`missing` has each key that matters, with the trials that lack it."""
        self._table = table
        errored = [finder.trial(row) for row in table.stopped if table.outcomes[row] in ("errored", "crashed")]
        self.lost = set(errored)
        self.unasked: set[Trial] = set()  # passed, and of a function that may not be meant to give the key
        self._beyond_help = {finder.trial(row) for row in finder.unfinished_loops()} if errored else set()
        if errored:
            ended_well = (row for row, outcome in enumerate(table.outcomes) if outcome in ("passed", "failed"))
            self._give_up_on(errored, unless=ended_well)
        for key, lacking in missing:
            without_the_key = lacking.unknown_functions | lacking.changed_functions
            for trial in lacking.trials:
                is_unasked = trial.kind.function in without_the_key and trial.row not in table.stopped
                if not is_unasked:
                    self.unasked.discard(trial)
                elif trial not in self.lost:
                    self.unasked.add(trial)
                self.lost.add(trial)
            if lacking.trials:
                self._give_up_on(lacking.trials, unless=table.scores.get(key, Column.empty()).rows)
        self.failed = {trial for trial in self.lost if trial.row is not None and table.outcomes[trial.row] == "failed"}

        self.covered: set[Trial] = set()
        self.overruns: dict[str | None, tuple[int, int]] = {}  # by variant: the trials lost, and all that ran
        if allowed is not None and self.lost:
            self._cover(allowed)

    @property
    def uncovered(self) -> set[Trial]:
        return self.lost - self.covered - self.unasked

    @property
    def covered_rows(self) -> set[int | None]:
        return {trial.row for trial in self.covered}

    def _give_up_on(self, trials: Iterable[Trial], unless: Iterable[int]) -> None:
        """A function of several trials is broken, not unlucky, unless it has one of these rows."""
        sizes, sound = Counter(map(self._group_of, self._ran())), set(map(self._group_of, unless))
        for trial in trials:
            group = (trial.kind.function, trial.variant)
            if sizes[group] > 1 and group not in sound:
                self._beyond_help.add(trial)

    def _cover(self, allowed: Fraction) -> None:
        ran = Counter(map(self._table.variant_of, self._ran()))
        by_variant = defaultdict(set)
        for trial in self.lost - self.failed:
            by_variant[trial.variant].add(trial)
        for variant, trials in by_variant.items():
            if len(trials) <= allowed * ran[variant]:
                self.covered |= trials - self._beyond_help
            else:
                self.overruns[variant] = len(trials), ran[variant]

    def _ran(self) -> Iterable[int]:
        table = self._table
        return (row for row, each in enumerate(table.outcomes) if each != NOT_RUN and not table.is_excused_by_mark(row))

    def _group_of(self, row: int) -> _Group:
        return function_of(self._table.tests[row]), self._table.variant_of(row)
