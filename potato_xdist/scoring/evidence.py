"""This module gathers all that is known of a run as it is judged: its scores, those that it lacks, and its baseline."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property

from potato_xdist.config.gate import USAGE_KEYS, Direction, Gate, Threshold
from potato_xdist.model.results import owner_of
from potato_xdist.model.table import ALL_CASES, RunData, Slice
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.scores.losses import Losses, Need, needs_of_outcomes
from potato_xdist.scoring.scores.missing import Missing, MissingScores
from potato_xdist.scoring.scores.passed import baseline_with_passed, with_passed
from potato_xdist.scoring.scores.samples import KeySelector, Scores


class Evidence:
    """The checks of one gate share this view of a run, so that each thing is worked out once.

    Its `run` and `pairing` have the key `passed` where that is wanted, so they may not be the ones that it was given.
    Those stay as they are.
    """

    def __init__(self, run: RunData, gate: Gate, pairing: Pairing | None, earlier_gates: Sequence[Gate] = ()) -> None:
        """Gather the evidence. `earlier_gates` first judged a record, and only tell which way is better."""
        self.run = with_passed(run, gate)
        self.pairing = pairing and _paired_with_passed(pairing, self.run, is_new_run=self.run is not run)
        self.gate = gate
        self.table = self.run.table
        self.scores = Scores(self.table)
        self.finder = MissingScores(self.run)
        self.spending = run.facts.spending
        self.variants = _variants_in_order(run)
        self._missing: dict[tuple[str, Slice], Missing] = {}

        # A no-regression rule is tested against each of these: the baseline, and perhaps the accepted run.
        self.pairings: list[Pairing] = []
        # Any of these gates may tell which way is better. The first has the most say.
        self.all_gates = [gate, *earlier_gates]
        if self.pairing:
            self.pairings.append(self.pairing)
            if self.pairing.accepted:
                self.pairings.append(self.pairing.accepted)
            if self.pairing.baseline.gate:
                self.all_gates.append(self.pairing.baseline.gate)

    def pairings_of(self, rule: Threshold | Direction) -> list[Pairing]:
        """Return what a rule that needs a baseline compares with. A `delta` compares only with the baseline itself."""
        return self.pairings if isinstance(rule, Direction) else self.pairings[:1]

    def missing(self, key: str, cases: Slice = ALL_CASES) -> Missing:
        """Return the trials of these cases that lack a score for the key."""
        if (key, cases) not in self._missing:
            in_baseline = self.pairing.scored_ids(key) if self.pairing else ()
            self._missing[key, cases] = self.finder.find(key, cases, in_baseline)
        return self._missing[key, cases]

    def missing_of(self, subject: str) -> Missing:
        """Return the trials that lack a score for a subject as the user typed it, such as `correct[refund]`."""
        selector = self.scores.resolve(subject)
        return self.missing(selector.key, selector.slice)

    @cached_property
    def losses(self) -> Losses:
        """Return the trials that raised an error, or lack a score that the gate needs."""
        return self.losses_of([rule.subject for rule in self.gate.rules])

    def losses_of(self, subjects: Collection[str]) -> Losses:
        """Return the trials that raised an error, or lack a score for one of these subjects."""
        needs: dict[KeySelector, Need] = {}
        for key, cases, _ in map(self.scores.resolve, subjects):
            if key not in USAGE_KEYS:  # No percentage covers unknown usage.
                selector = KeySelector(key, cases)
                needs[selector] = Need(selector, self.missing(key, cases))
        on_outcomes = needs_of_outcomes(self.gate, self.table, self.run.facts.derives_passed)
        return Losses(self.table, self.finder, [*needs.values(), *on_outcomes], self.gate.allowed_loss)

    def skip_reasons(self, cases: Collection[str]) -> tuple[str, ...]:
        """Return why these cases, or the tests that hold them, were skipped. The commonest reason comes first."""
        here = set(self.table.ids)
        owners = {owner for case in cases if (owner := owner_of(case, here))}
        times = Counter(result.reason for result in self.run.results(owners) if result.reason)
        return tuple(sorted(times, key=lambda reason: (-times[reason], reason)))

    def in_each_variant(self, selector: KeySelector) -> list[KeySelector]:
        """Return the selector for each variant that has such a score, or should have one.

        The tests without the parameter count as one more variant. The list is empty if the run has no variants, or if
        the selector names its own.
        """
        if not self.variants or selector.slice.variant:
            return []
        scored_variants = self.scores.sample(selector.key, selector.slice).variants
        selectors = []
        for variant in filter(None, (*self.variants, self.table.no_variant)):
            in_variant = selector.in_variant(variant)
            if variant in scored_variants or self.missing(in_variant.key, in_variant.slice).is_unexcused:
                selectors.append(in_variant)
        return selectors


def _paired_with_passed(pairing: Pairing, run: RunData, is_new_run: bool) -> Pairing:
    """Return the pairing for `run`, which `with_passed` gave. If that run has the key, its baseline gets it too."""
    if not run.facts.derives_passed:
        return pairing
    baseline = pairing.baseline
    old_run = baseline_with_passed(baseline.run, baseline.gate or Gate())
    if old_run is baseline.run and not is_new_run:
        return pairing

    required = baseline.required_cases
    if required and required.table is baseline.run.table:
        required = required._replace(table=old_run.table)
    new_pairing = Pairing(run, baseline._replace(run=old_run, required_cases=required))
    new_pairing.before_record = pairing.before_record
    if pairing.before is not baseline.run:  # Another record has the earlier outputs.
        new_pairing.before = pairing.before
    return new_pairing


def _variants_in_order(run: RunData) -> list[str]:
    """Return the run's variants, in the order of their parameter's values as far as that is known."""
    names = run.table.variant_names
    declared = [name for name in run.facts.variants if name in names]
    return list(dict.fromkeys([*declared, *sorted(names)]))
