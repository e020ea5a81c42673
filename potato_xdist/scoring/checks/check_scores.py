"""This module gathers what one check rests on: its scores, what is wrong with them, and its count of cases."""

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
from potato_xdist.scoring.directions import zero_counts_against
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.problems import Kind, NoValueError, Problem, distinct
from potato_xdist.scoring.scores.samples import KeySelector

_MOST_MARKERS = 5  # that a message offers


class CheckScores:
    """This class holds the scores that one check is judged on, and its `problems` with them.

    A problem fails the check whatever its value is. This is where a missing score turns into a failure.
    """

    def __init__(self, rule: Threshold | Direction, selector: KeySelector, evidence: Evidence) -> None:
        self.evidence = evidence
        self.key = selector.key
        self.slice = selector.slice
        self.metric = selector.metric
        self.sample = evidence.scores.sample(self.key, self.slice)
        self.missing = evidence.missing(self.key, self.slice)
        self.has_zeros = False  # If true, missing scores count as 0, here and in the baseline.
        self.problems: list[Problem] = []
        self.notes: list[Problem] = []

        if self.key in USAGE_KEYS:
            self.problems += usage.unknown_figures(self.key, self.missing, evidence.spending)
        elif evidence.gate.unscored == "ignore":
            self._note_what_is_left_out()
        else:
            self._account_for_unscored_trials(rule)
            self._account_for_unfinished_loops()
            self._account_for_what_only_the_baseline_has()

        if usage.is_on_the_agents_usage(rule, self.key, self.slice) and usage.may_hide_a_judge(evidence.spending):
            self.notes.append(Problem(Kind.MAY_HIDE_A_JUDGE, names=distinct(evidence.spending.by_model)))
        # These are the problems with scores that are there, but were only estimated.
        self.doubts = usage.unmeasured_figures(rule, self.sample)
        self.problems += self.doubts
        if needs_a_baseline(rule):
            self.problems += self._problems_with_lost_cases()
            self.problems += self._problems_with_moved_ids()

    @property
    def is_whole_key(self) -> bool:
        """Tell whether these are just the scores that were logged under the key, with none left out or added."""
        return not (self.metric or any(self.slice) or self.sample.zeros)

    def paired_with(self, pairing: Pairing) -> Pairs:
        """Return the cases that both the run and this baseline scored."""
        return pairing.pairs(self.sample, self.slice, self.has_zeros, self.metric)

    def require_scores(self) -> None:
        """Raise `NoValueError` unless there are scores, of the kind that the rule needs."""
        if not self.sample.values:
            raise NoValueError(*self._why_there_is_no_score())
        if self.metric:
            self._require_predictions(self.metric)

    def enough_pairs(self) -> Pairs:
        """Return the cases that pair with the baseline's. Raise `NoValueError` unless at least half of them do."""
        self.require_scores()
        pairing = self.evidence.pairing
        if not pairing:
            raise NoValueError(Problem(Kind.NO_BASELINE))
        pairs = self.paired_with(pairing)
        paired = len(pairs.ids)
        if paired < pairs.new:
            too_few = Problem(
                Kind.FEW_IN_BASELINE,
                self.key,
                baseline=pairing.baseline.name,
                number=paired,
                limit=paired + pairs.new,
                unit="prediction" if self.metric else "score",
            )
            has_the_key = self.key in pairing.scores.table.scores
            remedy = self.advice_to_accept(Kind.ACCEPT_NEW_CASES if has_the_key else Kind.ACCEPT_THE_SUITE)
            raise NoValueError(too_few, remedy)
        return pairs

    def advice_to_accept(self, advice: Kind) -> Problem:
        """Return this `advice` to accept the run. A run with lost scores can't be accepted, so those come first."""
        losses = self.evidence.losses
        lost = losses.uncovered - losses.failed
        if not lost:
            return Problem(advice)
        return Problem(Kind.RERUN_FIRST if losses.may_be_bad_luck(lost) else Kind.MEND_FIRST, number=len(lost))

    def _account_for_unscored_trials(self, rule: Threshold | Direction) -> None:
        """Apply --potato-unscored to the trials that scores/missing.py found without a score or an excuse.

        Of 10 cases, 9 log `correct=True` and 1 logs nothing. For `correct=0.9`:

        - By default, that case is a problem. The check fails, though its mean is 1.
        - With `10%`, the case is covered (scores/losses.py) and left out. The mean is 1, and the check passes.
        - With `zero`, it counts as 0. The mean is 0.9, and the check passes.

        A 0 would help `correct<=0.9`, so with `zero` that check still gets the problem.
        """
        evidence, key = self.evidence, self.key
        takes_zeros = evidence.gate.unscored == "zero"
        self.has_zeros = takes_zeros and not self.metric and zero_counts_against(rule, key, evidence)
        unscored = [trial.id for trial in self.missing.trials if trial not in evidence.losses.covered]
        if not unscored:
            return

        cases = distinct(unscored)
        is_a_count = isinstance(rule, Threshold) and rule.statistic == "count"
        if self.has_zeros:
            self.sample = self.sample.with_zeros(unscored)
            self.notes += [Problem(Kind.COUNTED_AS_ZERO, key, cases), *self._requests_for_keys()]
        elif takes_zeros and is_a_count:
            self.notes += [Problem(Kind.LEFT_OUT_OF_COUNT, key, cases), *self._requests_for_keys()]
        else:
            self.problems.append(Problem(Kind.UNSCORED, key, cases, names=(key,)))
            self.problems += [*self._requests_for_keys(), *self._advice_on_unscored_trials(rule)]

    def _account_for_unfinished_loops(self) -> None:
        """Add a problem for each loop that stopped. Nobody knows how many scores it owes, so nothing can stand in."""
        if self.missing.loops:
            requests = [] if self.problems else self._requests_for_keys()  # An earlier problem has made them.
            self.problems += [unfinished_loops(self.missing.loops), *requests]

    def _account_for_what_only_the_baseline_has(self) -> None:
        """Add a problem for vanished subcases, and say if the missing scores are of a key that a function dropped."""
        missing, pairing = self.missing, self.evidence.pairing
        if self.problems and missing.changed_functions:
            self.problems += [
                Problem(Kind.KEY_ONLY_IN_BASELINE, self.key, names=distinct(missing.changed_functions)),
                self.advice_to_accept(Kind.ACCEPT_THE_REMOVED_KEY),
            ]
        if missing.vanished and pairing:
            vanished = Problem(
                Kind.VANISHED_SUBCASES,
                cases=distinct(missing.vanished),
                number=len(missing.vanished),
                baseline=pairing.baseline.name,
            )
            self.problems += [vanished, self.advice_to_accept(Kind.ACCEPT_GONE_SUBCASES)]

    def _note_what_is_left_out(self) -> None:
        left_out = [*self.missing.cases, *self.missing.loops, *self.missing.vanished]
        if left_out:
            self.notes.append(Problem(Kind.LEFT_OUT, self.key, distinct(left_out)))

    def _advice_on_unscored_trials(self, rule: Threshold | Direction) -> Iterator[Problem]:
        gate, losses = self.evidence.gate, self.evidence.losses
        if gate.allowed_loss is not None:
            if not losses.overruns:  # A broken limit has a note of its own.
                yield Problem(Kind.NOT_COVERED, name=gate.unscored)
        elif gate.unscored == "zero" and (isinstance(rule, Direction) or rule.rises_with_scores):
            yield Problem(Kind.SCORE_THEM_ZERO_HAS_NO_CLASS if self.metric else Kind.SCORE_THEM_ZERO_HELPS, self.key)
        elif self.key in self.evidence.table.scores:  # Otherwise it may be mistyped, and the nearest keys are offered.
            yield Problem(Kind.SCORE_THEM, self.key)
        if losses.may_be_bad_luck(trial for trial in self.missing.trials if trial not in losses.covered):
            yield Problem(Kind.AFTER_AN_OUTAGE)

    def _requests_for_keys(self) -> list[Problem]:
        """Return the `keys=` marker to paste, for the functions that may not be meant to give this key."""
        if self.key not in self.evidence.table.scores:  # The key is more likely mistyped, or its judge is down.
            return []
        functions_by_keys = defaultdict(list)
        for function in sorted(self.missing.unknown_functions):
            own_keys = tuple(self.evidence.finder.keys_given.get(function, []))
            functions_by_keys[own_keys].append(function)
        requests = [
            Problem(Kind.KEY_NOT_GIVEN, self.key, tuple(functions), names=own_keys)
            for own_keys, functions in functions_by_keys.items()
        ]
        del requests[_MOST_MARKERS:]
        if requests and self.evidence.run.facts.is_adopted:
            requests.append(Problem(Kind.SELECT_FEWER))
        return requests

    def _problems_with_lost_cases(self) -> Iterator[Problem]:
        """Yield the cases that the baseline scored and that this run lacks or skipped, each with its remedy."""
        pairing = self.evidence.pairing
        if not pairing:
            return
        for lost in pairing.lost_cases(self.key):
            if lost.kind is Kind.SKIPPED_BY_MARK:
                # To accept the run would be no remedy: a missing API key must not take cases out of the baseline.
                yield lost._replace(skip_reasons=self.evidence.skip_reasons(lost.cases))
                yield Problem(Kind.MAKE_THEM_RUN)
            else:
                yield lost
                yield self.advice_to_accept(Kind.ACCEPT_GONE_CASES)

    def _problems_with_moved_ids(self) -> list[Problem]:
        """Return a problem if some scored case has the inputs that another id had in a baseline."""
        for pairing in self.evidence.pairings:
            old_ids = pairing.inputs.moved
            if not old_ids:
                continue
            cases = distinct(old_ids.keys() & self.evidence.scores.sample(self.key).ids)
            if not cases:
                continue
            problem = Problem(Kind.MOVED_IDS, cases=cases, baseline=pairing.baseline.name, name=old_ids[cases[0]])
            are_all_new = pairing.scores.table.all_ids().isdisjoint(cases)  # Then no old id took another's inputs.
            if are_all_new:
                remedy = self.advice_to_accept(Kind.ACCEPT_THE_NEW_ID)
                return [problem._replace(kind=Kind.INPUTS_UNDER_A_NEW_ID), remedy]
            return [problem]
        return []

    def _why_there_is_no_score(self) -> list[Problem]:
        evidence, key = self.evidence, self.key
        tag, variant = self.slice
        if key in evidence.table.scores:
            tags = evidence.scores.by_tag(key)
            if variant and (tag is None or tag in tags):
                return [Problem(Kind.UNSCORED_VARIANT, key, name=str(self.slice))]
            if tag is not None:
                known = distinct([*tags, *evidence.variants])
                return [Problem(Kind.UNKNOWN_TAG, key, name=tag, names=known, number=len(evidence.variants))]
        if key == PASSED and not evidence.run.facts.derives_passed:
            return [Problem(Kind.PASSED_NEEDS_EVALS, key)]
        if key not in USAGE_KEYS:
            return [Problem(Kind.UNKNOWN_KEY, key, names=distinct(evidence.table.scores))]
        if evidence.spending.is_empty and not evidence.spending.is_watched:
            return [Problem(Kind.CALLS_NOT_WATCHED)]
        return []  # `usage.unknown_figures` has said why.

    def _require_predictions(self, metric: Metric) -> None:
        """Raise `NoValueError` unless every score is a prediction, and the class that the metric names exists."""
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
    """Return the problem that these tests stopped with an unknown number of subcases left."""
    return Problem(Kind.UNFINISHED_LOOPS, cases=distinct(tests), number=len(set(tests)))


@dataclass(kw_only=True)
class CaseCount:
    """A `CaseCount` counts the cases that one check has, and those that it should have.

    `lost`, `absent` and `not_applicable` hold a case's id once for each such trial.
    """

    scored: Collection[str]  # the cases that the check is judged on, each once
    scored_trials: int
    lost: Sequence[str]  # They raised an error or gave no score, whether or not --potato-unscored covers that.
    absent: Sequence[str]  # A mark excused them, they didn't run, or they are loops with no one score.
    not_applicable: Sequence[str]
    evidence: Evidence

    @classmethod
    def of_key(cls, selector: KeySelector, evidence: Evidence) -> "CaseCount":
        """Count the cases of a check on a key. A zero that stands in for a missing score doesn't count as a score."""
        key, cases, _ = selector
        table = evidence.table
        sample = evidence.scores.sample(key, cases)
        missing = evidence.missing(key, cases)
        lost = missing.cases
        if key == PASSED and evidence.run.facts.derives_passed:
            # Here an error scores 0, so the only lost trials are those that a percentage has left out.
            covered = {row for row in evidence.losses.covered_rows if row is not None and table.is_in(row, cases)}
            lost = [table.ids[row] for row in covered.difference(sample.rows)] if covered else []
        return cls(
            scored=sample.ids,
            scored_trials=len(sample.rows),
            lost=lost,
            absent=[*missing.by_mark, *missing.not_run, *missing.loops, *missing.ambiguous],
            not_applicable=missing.not_applicable,
            evidence=evidence,
        )

    @classmethod
    def of_outcomes(cls, variant: str | None, rows: Collection[int], evidence: Evidence) -> "CaseCount":
        """Count the cases of a pass rate that is judged on these rows."""
        table = evidence.table
        counted = set(rows)
        cases = Slice(variant=variant)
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
        return cls(
            scored={table.ids[row] for row in rows},
            scored_trials=len(rows),
            lost=lost,
            absent=absent,
            not_applicable=not_applicable,
            evidence=evidence,
        )

    @property
    def shown(self) -> ScoredCount:
        """Return the count for reports, such as 9 of 10 cases. It is in trials if cases would hide a lost trial."""
        if self.lost and self.evidence.scores.is_repeated:
            return ScoredCount(count=self.scored_trials, of=self.scored_trials + len(self.lost), unit="trial")
        unscored = self._never_scored(self.lost, self.absent, self.not_applicable)
        return ScoredCount(count=len(self.scored), of=len(self.scored) + len(unscored), unit="case")

    @cached_property
    def cases(self) -> int:
        """Return how many cases the check applies to."""
        return len(self.scored) + len(self._never_scored(self.lost, self.absent))

    @cached_property
    def skipped(self) -> set[str]:
        """Return the cases that marks skipped. One that a mark expects to fail has run, so it is not among them."""
        table = self.evidence.table
        absent = self._never_scored(self.absent)
        if not absent:
            return set()
        rows = (row for row, outcome in enumerate(table.outcomes) if outcome == "skipped")
        return absent.intersection(table.ids[row] for row in rows if table.is_excused_by_mark(row))

    @property
    def is_wholly_skipped(self) -> bool:
        return 0 < len(self.skipped) == self.cases

    def _never_scored(self, *lists: Sequence[str]) -> set[str]:
        """Return the cases in these lists of which no trial has a score."""
        cases = {case for ids in lists for case in ids}
        return cases.difference(self.scored) if cases else cases


def are_mostly_skipped(counts: Collection[CaseCount]) -> bool:
    """Tell whether marks skipped more than half of these cases. That is so for 6 of 10, and not for 5 of 10."""
    skipped = sum(len(count.skipped) for count in counts)
    return skipped > 0 and 2 * skipped > sum(count.cases for count in counts)


class CountsByVariant:
    """This class counts the cases of a rule that names no variant, in a run that has variants.

    A variant that is wholly skipped, as for lack of one provider's key, is left out. That doesn't hold if all of them
    are, nor for the tests without the parameter. So if `model=a` and `model=b` have 25 skipped cases each, and one
    other test passes, the rule rests on 1 of 51 cases.
    """

    def __init__(self, count_of: Callable[[str], CaseCount], evidence: Evidence) -> None:
        """Count with `count_of`, which takes the name of a variant."""
        counts = {variant: count_of(variant) for variant in evidence.variants}
        has_any_run = any(count.cases and not count.is_wholly_skipped for count in counts.values())
        if has_any_run:
            counts = {variant: count for variant, count in counts.items() if not count.is_wholly_skipped}
        if no_variant := evidence.table.no_variant:
            counts[no_variant] = count_of(no_variant)
        self.counts = counts

    @classmethod
    def of_key(cls, selector: KeySelector, evidence: Evidence) -> "CountsByVariant":
        return cls(lambda variant: CaseCount.of_key(selector.in_variant(variant), evidence), evidence)

    @property
    def variants_to_fail(self) -> list[str]:
        """Return the wholly skipped variants that keep the rule from being judged. Each gets a check, which fails."""
        if not are_mostly_skipped(self.counts.values()):
            return []
        return [variant for variant, count in self.counts.items() if count.is_wholly_skipped]
