"""All that is known of a run as it is judged: its scores, those that it lacks, and its baseline."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property

from potato_xdist.config.gate import PASSED, USAGE_KEYS, Gate
from potato_xdist.model.results import owner_of
from potato_xdist.model.table import ALL_CASES, RunData, Slice
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.scores import passed
from potato_xdist.scoring.scores.losses import Losses, Need, needs_of_outcomes
from potato_xdist.scoring.scores.missing import Missing, MissingScores
from potato_xdist.scoring.scores.samples import KeySelector, Scores


def add_passed(run: RunData, gate: Gate) -> None:
    """Give the run the key `passed`, if it is wanted."""
    if passed.is_wanted(run):
        passed.derive(run, passed.misses(run.table, gate, _covered_rows(run, gate)))


def _add_passed_to_baseline(baseline: Baseline) -> None:
    """A record from a run without --potato-evals has its outcomes all the same."""
    run, gate = baseline.run, baseline.gate or Gate()
    if run.findings.has_outcomes and PASSED not in run.table.scores and not passed.logged_by(run):
        passed.derive(run, passed.misses(run.table, gate, _covered_rows(run, gate)))


def _covered_rows(run: RunData, gate: Gate) -> set[int | None]:
    """The errors that --potato-unscored leaves out."""
    if not gate.allowed_loss:
        return set()
    needs = needs_of_outcomes(gate, run.table, derives_passed=True)
    return Losses(run.table, MissingScores(run), needs, gate.allowed_loss).covered_rows


class Evidence:
    def __init__(self, run: RunData, gate: Gate, pairing: Pairing | None, earlier_gates: Sequence[Gate] = ()) -> None:
        """`earlier_gates`, by which a record was first judged, only tell which way is better."""
        add_passed(run, gate)
        if pairing and run.findings.derives_passed:
            _add_passed_to_baseline(pairing.baseline)
        self.run = run
        self.gate = gate
        self.table = run.table
        self.scores = Scores(run.table)
        self.finder = MissingScores(run)
        self.spending = run.findings.spending
        self.pairing = pairing
        self.pairings: list[Pairing] = []  # that a no-regression rule is tested against
        self.earlier_gates = earlier_gates
        self.all_gates = [gate, *earlier_gates]
        if pairing:
            self.pairings = [pairing, pairing.accepted] if pairing.accepted else [pairing]
        if pairing and pairing.baseline.gate:
            self.all_gates.append(pairing.baseline.gate)
        names = run.table.variant_names
        declared = [name for name in run.findings.variants if name in names]
        self.variants = list(dict.fromkeys([*declared, *sorted(names)]))
        self._missing: dict[tuple[str, Slice], Missing] = {}

    def missing(self, key: str, cases: Slice = ALL_CASES) -> Missing:
        """Those of the cases that should have a score for the key, and don't."""
        if (key, cases) not in self._missing:
            in_baseline = self.pairing.scored_ids(key) if self.pairing else ()
            self._missing[key, cases] = self.finder.find(key, cases, in_baseline)
        return self._missing[key, cases]

    def missing_of(self, subject: str) -> Missing:
        """The same, for a subject as the user typed it."""
        named = self.scores.resolve(subject)
        return self.missing(named.key, named.slice)

    def skip_reasons(self, cases: Collection[str]) -> tuple[str, ...]:
        """Return why these cases, or the tests that hold them, were skipped. The commonest reason comes first."""
        here = set(self.table.ids)
        owners = {owner for case in cases if (owner := owner_of(case, here))}
        times = Counter(result.reason for result in self.run.results(owners) if result.reason)
        return tuple(sorted(times, key=lambda reason: (-times[reason], reason)))

    def logged_as_lower(self, key: str) -> bool | None:
        """The key's direction as this run logged it, or else the baseline. None if its cases disagree."""
        ways = self.table.directions.get(key)
        if not ways and self.pairing:
            ways = self.pairing.scores.table.directions.get(key)
        return min(ways) if ways and len(ways) == 1 else None

    @cached_property
    def losses(self) -> Losses:
        """The trials that raised an error, or lack a score that the gate needs."""
        return self.losses_of([rule.subject for rule in self.gate.rules])

    def losses_of(self, subjects: Collection[str]) -> Losses:
        needed = dict.fromkeys(KeySelector(named.key, named.slice) for named in map(self.scores.resolve, subjects))
        needs = [Need(each, self.missing(each.key, each.slice)) for each in needed if each.key not in USAGE_KEYS]
        needs += needs_of_outcomes(self.gate, self.table, self.run.findings.derives_passed)
        return Losses(self.table, self.finder, needs, self.gate.allowed_loss)

    def in_each_variant(self, named: KeySelector) -> list[KeySelector]:
        """The subject in each variant that has such a score, or should have. Empty if it picks its own variant.

        The tests without the parameter count as one more variant.
        """
        if not self.variants or named.slice.variant:
            return []
        scoring = self.scores.sample(named.key, named.slice).variants
        found = []
        for variant in filter(None, (*self.variants, self.table.no_variant)):
            own = named.in_variant(variant)
            if variant in scoring or self.missing(own.key, own.slice).is_unexcused:
                found.append(own)
        return found
