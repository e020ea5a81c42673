"""Picks the scores that one check is judged on, and says why if they are not enough.

Counts the cases that a check should rest on: those that it has, and those that marks skipped.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from potato_xdist.config.gate import PASSED, USAGE_KEYS, Direction, Threshold, needs_a_baseline
from potato_xdist.model.codec import MAX_CLASSES
from potato_xdist.model.summary import ScoredCount
from potato_xdist.model.table import Slice
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.baseline.pairs import Pairs
from potato_xdist.scoring.checks import usage
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.problems import Kind, NoValueError, Problem, distinct
from potato_xdist.scoring.scores.missing import Missing
from potato_xdist.scoring.scores.samples import KeySelector

_MOST_MARKERS = 5  # that a message offers


class CheckScores:
    """The scores that one rule names."""

    def __init__(self, rule: Threshold | Direction, named: KeySelector, evidence: Evidence) -> None:
        self.evidence = evidence
        self.key, self.slice, self.metric = named
        self.sample = evidence.scores.sample(self.key, self.slice)
        self.missing = evidence.missing(self.key, self.slice)
        self.has_zeros = False  # missing scores count as 0, here and in the baseline
        self.objections: list[Problem] = []  # why the check fails whatever its value
        self.notes: list[Problem] = []
        if self.key in USAGE_KEYS:
            self.objections += usage.unknown_figures(self.key, self.missing, evidence.spending)
        elif evidence.gate.unscored != "ignore":
            self._account_for_missing_scores(rule)
        elif left_out := [*self.missing.cases, *self.missing.loops, *self.missing.vanished]:
            self.notes.append(Problem(Kind.LEFT_OUT, self.key, distinct(left_out)))
        if usage.is_on_the_agents_usage(rule, self.key, self.slice) and usage.may_hide_a_judge(evidence.spending):
            self.notes.append(Problem(Kind.MAY_HIDE_A_JUDGE, names=distinct(evidence.spending.by_model)))
        self.doubts = usage.unmeasured_figures(rule, self.sample)
        self.objections += self.doubts
        if needs_a_baseline(rule):
            self.objections += self._objections_to_comparing()

    @property
    def is_whole_key(self) -> bool:
        """Whether it is just the scores that were logged under its key."""
        return not (self.metric or any(self.slice) or self.sample.zeros)

    def paired_with(self, pairing: Pairing) -> Pairs:
        return pairing.pairs(self.sample, self.slice, self.has_zeros, self.metric)

    def require_scores(self) -> None:
        """Raise unless there are any, of the kind that the rule needs."""
        evidence, key, (tag, variant) = self.evidence, self.key, self.slice
        if self.sample.values:
            if self.metric:
                self._require_predictions(self.metric)
            return
        keys, tags = evidence.table.scores, evidence.scores.by_tag(key)
        if key in keys and variant and (tag is None or tag in tags):
            raise NoValueError(Problem(Kind.UNSCORED_VARIANT, key, name=str(self.slice)))
        if key in keys and tag is not None:
            known = distinct([*tags, *evidence.variants])
            raise NoValueError(Problem(Kind.UNKNOWN_TAG, key, name=tag, names=known, number=len(evidence.variants)))
        if key == PASSED and not evidence.run.findings.derives_passed:
            raise NoValueError(Problem(Kind.PASSED_NEEDS_EVALS, key))
        if key not in USAGE_KEYS:
            raise NoValueError(Problem(Kind.UNKNOWN_KEY, key, names=distinct(keys)))
        if evidence.spending.is_empty and not evidence.spending.is_watched:
            raise NoValueError(Problem(Kind.CALLS_NOT_WATCHED))
        raise NoValueError

    def enough_pairs(self) -> Pairs:
        """Return the cases that pair with the baseline's. Raises `NoValueError` unless half of them do."""
        self.require_scores()
        pairing = self.evidence.pairing
        if not pairing:
            raise NoValueError(Problem(Kind.NO_BASELINE))
        pairs = self.paired_with(pairing)
        paired = len(pairs.ids)
        if paired < pairs.new:
            few = Problem(Kind.FEW_IN_BASELINE, self.key, baseline=pairing.baseline.name)
            few = few._replace(number=paired, limit=paired + pairs.new, unit="prediction" if self.metric else "score")
            has_the_key = self.key in pairing.scores.table.scores
            raise NoValueError(few, self.way_out(Kind.ACCEPT_NEW_CASES if has_the_key else Kind.ACCEPT_THE_SUITE))
        return pairs

    def way_out(self, acceptance: Kind) -> Problem:
        """The advice to accept this run. A run that has lost scores can't be accepted, so those come first."""
        losses = self.evidence.losses
        spoiled = losses.uncovered - losses.failed
        if not spoiled:
            return Problem(acceptance)
        return Problem(Kind.RERUN_FIRST if losses.may_be_bad_luck(spoiled) else Kind.MEND_FIRST, number=len(spoiled))

    def _account_for_missing_scores(self, rule: Threshold | Direction) -> None:
        evidence, missing, key = self.evidence, self.missing, self.key
        is_count = isinstance(rule, Threshold) and rule.statistic == "count"
        wants_it_high = not rule.wants_it_low and (isinstance(rule, Direction) or rule.rises_with_scores)
        zero_is_worst = wants_it_high and not self.metric and not evidence.logged_as_lower(key)
        takes_zeros = evidence.gate.unscored == "zero"
        self.has_zeros = takes_zeros and zero_is_worst
        unscored = [trial.id for trial in missing.trials if trial not in evidence.losses.covered]
        if unscored and self.has_zeros:
            self.sample = self.sample.with_zeros(unscored)
            self.notes += [Problem(Kind.COUNTED_AS_ZERO, key, distinct(unscored)), *self._requests_for_keys()]
        elif unscored and takes_zeros and is_count:
            self.notes += [Problem(Kind.LEFT_OUT_OF_COUNT, key, distinct(unscored)), *self._requests_for_keys()]
        elif unscored:
            self.objections.append(Problem(Kind.UNSCORED, key, distinct(unscored), names=(key,)))
            self.objections += [*self._requests_for_keys(), *self._advice_on_missing_scores()]
        if missing.loops:
            requests = [] if self.objections else self._requests_for_keys()
            self.objections += [unfinished_loops(missing.loops), *requests]
        if self.objections and missing.changed_functions:
            self.objections.append(Problem(Kind.KEY_ONLY_IN_BASELINE, key, names=distinct(missing.changed_functions)))
            self.objections.append(self.way_out(Kind.ACCEPT_THE_REMOVED_KEY))
        if missing.vanished and evidence.pairing:
            self.objections.append(_vanished_subcases(missing, evidence.pairing))
            self.objections.append(self.way_out(Kind.ACCEPT_GONE_SUBCASES))

    def _advice_on_missing_scores(self) -> Iterator[Problem]:
        gate, losses = self.evidence.gate, self.evidence.losses
        if gate.allowed_loss is not None:
            if not losses.overruns:
                yield Problem(Kind.NOT_COVERED, name=gate.unscored)
        elif gate.unscored == "zero":
            yield Problem(Kind.SCORE_THEM_ZERO_HAS_NO_CLASS if self.metric else Kind.SCORE_THEM_ZERO_HELPS, self.key)
        elif self.key in self.evidence.table.scores:  # else it may be mistyped, and the nearest keys are offered
            yield Problem(Kind.SCORE_THEM, self.key)
        if losses.may_be_bad_luck(trial for trial in self.missing.trials if trial not in losses.covered):
            yield Problem(Kind.AFTER_AN_OUTAGE)

    def _requests_for_keys(self) -> list[Problem]:
        """The marker to paste, for each function that may never give this key."""
        if self.key not in self.evidence.table.scores:  # then the key is more likely mistyped, or its judge is down
            return []
        functions = defaultdict(list)
        for function in sorted(self.missing.unknown_functions):
            functions[tuple(self.evidence.finder.keys_given.get(function, []))].append(function)
        requests = [Problem(Kind.KEY_NOT_GIVEN, self.key, tuple(own), names=keys) for keys, own in functions.items()]
        if requests and self.evidence.run.findings.is_adopted:
            return [*requests[:_MOST_MARKERS], Problem(Kind.SELECT_FEWER)]
        return requests[:_MOST_MARKERS]

    def _objections_to_comparing(self) -> Iterator[Problem]:
        pairing = self.evidence.pairing
        for lost in pairing.lost_cases(self.key) if pairing else ():
            if lost.kind is Kind.SKIPPED_BY_MARK:
                # To accept the run would be no remedy: a missing API key must not take cases out of the baseline.
                yield lost._replace(skip_reasons=self.evidence.skip_reasons(lost.cases))
                yield Problem(Kind.MAKE_THEM_RUN)
            else:
                yield lost
                yield self.way_out(Kind.ACCEPT_GONE_CASES)
        for pairing in self.evidence.pairings:
            moved = pairing.inputs.moved
            if moved and (cases := distinct(moved.keys() & self.evidence.scores.sample(self.key).ids)):
                problem = Problem(Kind.MOVED_IDS, cases=cases, baseline=pairing.baseline.name, name=moved[cases[0]])
                if pairing.scores.table.all_ids().isdisjoint(cases):  # so no old id has taken another's inputs
                    yield problem._replace(kind=Kind.INPUTS_UNDER_A_NEW_ID)
                    yield self.way_out(Kind.ACCEPT_THE_NEW_ID)
                else:
                    yield problem
                return

    def _require_predictions(self, metric: Metric) -> None:
        sample, confusion = self.sample, self.sample.confusion
        plain = [case for case, trials in sample.trials.items() if len(sample.predictions.get(case, ())) < len(trials)]
        if plain:
            raise NoValueError(Problem(Kind.NO_PREDICTIONS, self.key, distinct(plain)))
        if len(confusion.classes) > MAX_CLASSES:
            raise NoValueError(Problem(Kind.TOO_MANY_CLASSES, self.key, limit=MAX_CLASSES))
        if metric.only is not None and confusion.spelling(metric.only) not in confusion.classes:
            expected = tuple(name for name in confusion.classes if confusion.expected[name])
            raise NoValueError(Problem(Kind.UNKNOWN_CLASS, self.key, name=metric.only, names=expected))


def unfinished_loops(tests: list[str]) -> Problem:
    return Problem(Kind.UNFINISHED_LOOPS, cases=distinct(tests), number=len(set(tests)))


def _vanished_subcases(missing: Missing, pairing: Pairing) -> Problem:
    cases = distinct(missing.vanished)
    return Problem(Kind.VANISHED_SUBCASES, cases=cases, number=len(missing.vanished), baseline=pairing.baseline.name)


@dataclass
class Headcount:
    """The cases of one check. Its lists hold a case's id once for each such trial."""

    scored: Collection[str]  # the cases that it is judged on, each once
    scored_trials: int
    lost: Sequence[str]  # raised an error or gave no score, whether or not --potato-unscored covers that
    absent: Sequence[str]  # a mark excused them, they didn't run, or they are loops with no one score
    not_applicable: Sequence[str]
    evidence: Evidence

    @classmethod
    def of_key(cls, named: KeySelector, evidence: Evidence) -> "Headcount":
        """A zero that stands in for a missing score doesn't count as a score."""
        sample, missing = evidence.scores.sample(named.key, named.slice), evidence.missing(named.key, named.slice)
        lost, table = missing.cases, evidence.table
        if named.key == PASSED and evidence.run.findings.derives_passed:
            # Here the only trials without a score are those that a percentage has left out.
            covered = {row for row in evidence.losses.covered_rows if row is not None and table.is_in(row, named.slice)}
            lost = [table.ids[row] for row in covered.difference(sample.rows)] if covered else []
        absent = [*missing.by_mark, *missing.not_run, *missing.loops, *missing.ambiguous]
        return cls(sample.ids, len(sample.rows), lost, absent, missing.not_applicable, evidence)

    @classmethod
    def of_outcomes(cls, variant: str | None, rows: Collection[int], evidence: Evidence) -> "Headcount":
        """For a pass rate that counts these rows."""
        table, counted, cases = evidence.table, set(rows), Slice(variant=variant)
        lost, absent, not_applicable = [], [], []
        for row, case in enumerate(table.ids):
            if row in counted or not table.is_in(row, cases):
                continue
            if row not in table.stopped:
                absent.append(case)
            elif row in table.not_applicable:
                not_applicable.append(case)
            else:
                lost.append(case)
        return cls({table.ids[row] for row in rows}, len(rows), lost, absent, not_applicable, evidence)

    @property
    def shown(self) -> ScoredCount:
        """In cases, unless those would hide a lost trial."""
        if self.lost and self.evidence.scores.is_repeated:
            return ScoredCount(count=self.scored_trials, of=self.scored_trials + len(self.lost), unit="trial")
        unscored = self._unscored(self.lost, self.absent, self.not_applicable)
        return ScoredCount(count=len(self.scored), of=len(self.scored) + len(unscored), unit="case")

    @cached_property
    def cases(self) -> int:
        """How many it applies to."""
        return len(self.scored) + len(self._unscored(self.lost, self.absent))

    @cached_property
    def skipped(self) -> set[str]:
        """The cases that marks skipped. One that a mark expects to fail has run, so it is not among them."""
        table, absent = self.evidence.table, self._unscored(self.absent)
        rows = (row for row, outcome in enumerate(table.outcomes) if outcome == "skipped") if absent else ()
        return absent.intersection(table.ids[row] for row in rows if table.is_excused_by_mark(row))

    @property
    def is_wholly_skipped(self) -> bool:
        return 0 < len(self.skipped) == self.cases

    def _unscored(self, *lists: Sequence[str]) -> set[str]:
        cases = {case for each in lists for case in each}
        return cases.difference(self.scored) if cases else cases


def are_mostly_skipped(counts: Collection[Headcount]) -> bool:
    skipped = sum(len(count.skipped) for count in counts)
    return skipped > 0 and 2 * skipped > sum(count.cases for count in counts)


class CountsByVariant:
    """The cases of a rule that names no variant, in a run that has variants.

    A variant that is wholly skipped, as for lack of one provider's key, is left out. That doesn't hold if all of them
    are, nor for the tests without the parameter. So if `model=a` and `model=b` have 25 skipped cases each, and one
    other test passes, the rule rests on 1 of 51 cases.
    """

    def __init__(self, count_of: Callable[[str], Headcount], evidence: Evidence) -> None:
        counts = {name: count_of(name) for name in evidence.variants}
        if any(count.cases and not count.is_wholly_skipped for count in counts.values()):
            counts = {name: count for name, count in counts.items() if not count.is_wholly_skipped}
        if no_variant := evidence.table.no_variant:
            counts[no_variant] = count_of(no_variant)
        self.counts = counts

    @classmethod
    def of_key(cls, named: KeySelector, evidence: Evidence) -> "CountsByVariant":
        return cls(lambda variant: Headcount.of_key(named.in_variant(variant), evidence), evidence)

    @property
    def to_blame(self) -> list[str]:
        """The wholly skipped variants that keep the rule from being judged. Each gets a check, which fails."""
        if not are_mostly_skipped(self.counts.values()):
            return []
        return [name for name, count in self.counts.items() if count.is_wholly_skipped]
