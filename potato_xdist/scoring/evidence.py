"""Picks the scores and the pairs that a check is judged on, and says why if they are not enough."""

import difflib
import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from potato_xdist.config.gate import Gate
from potato_xdist.config.thresholds import USAGE_KEYS, Direction, Threshold, needs_a_baseline
from potato_xdist.model.classes import MAX_CLASSES
from potato_xdist.model.table import RunData
from potato_xdist.scoring.baseline.accounting import Standard, unaccounted
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.baseline.pairs import Pairs
from potato_xdist.scoring.maths import statistics
from potato_xdist.scoring.maths.confusion import Metric
from potato_xdist.scoring.scores.losses import Losses
from potato_xdist.scoring.scores.missing import Missing, MissingScores
from potato_xdist.scoring.scores.samples import Sample, Scores
from potato_xdist.scoring.usage_checks import objections_to_a_replay, objections_to_shares
from potato_xdist.util.text import counted, listing

NO_CALL_SEEN = (
    "no model call was seen to get an answer. "
    "If another program or gRPC makes them, report each with potato_eval.log_usage."
)
_NAMED = 5  # reasons in a message


class NoValueError(Exception):
    """Says, a line for each argument, why a statistic has no value."""


class Subject(NamedTuple):
    """The scores that one check is judged on."""

    key: str
    tag: str | None
    sample: Sample
    has_zeros: bool  # missing scores count as 0, here and in the baseline
    objections: list[str]  # why the check fails whatever its value
    metric: Metric | None = None

    def paired_with(self, pairing: Pairing) -> Pairs:
        return pairing.pairs(self.sample, self.tag, self.has_zeros, self.metric)


class Evidence:
    def __init__(self, run: RunData, gate: Gate, pairing: Pairing | None, earlier_gates: Sequence[Gate] = ()) -> None:
        """`earlier_gates`, by which a record was first judged, only tell which way is better."""
        self.gate = gate
        self.all_gates = [gate, *earlier_gates, *([pairing.baseline.gate] if pairing and pairing.baseline.gate else [])]
        self.scores = Scores(run.table)
        self.finder = MissingScores(run)
        self.pairing = pairing
        self.pairings = [each for each in (pairing, pairing and pairing.accepted) if each]  # of a no-regression rule
        self.unscored = gate.unscored
        self.spending = run.findings.spending
        names = run.table.variant_names
        self.variants = [*dict.fromkeys([*filter(names.__contains__, run.findings.variants), *sorted(names)])]
        self.notes: list[str] = []
        self._missing: dict[tuple[str, str | None], Missing] = {}
        self._unfair: dict[str, list[str]] = {}

    def missing(self, key: str, tag: str | None = None) -> Missing:
        if (key, tag) not in self._missing:
            self._missing[key, tag] = self.finder.find(key, tag, self.pairing.scored_ids(key) if self.pairing else ())
        return self._missing[key, tag]

    def logged_as_lower(self, key: str) -> bool | None:
        """The key's direction as this run logged it, or else the baseline. None if its cases disagree."""
        ways = self.scores.table.directions.get(key) or (self.pairing and self.pairing.scores.table.directions.get(key))
        return min(ways) if ways and len(ways) == 1 else None

    @cached_property
    def losses(self) -> Losses:
        return self.losses_of([rule.subject for rule in self.gate.rules])

    def losses_of(self, subjects: Collection[str]) -> Losses:
        named = {self.scores.resolve(subject)[:2] for subject in subjects}
        missing = [(key, self.missing(key, tag)) for key, tag in named if key not in USAGE_KEYS]
        return Losses(self.scores.table, self.finder, missing, self.gate.allowed_loss)

    def way_out(self, condition: str, only_new: bool = False) -> str:
        """How to accept this run, if `condition` holds. A run that an outage has spoiled must first be completed."""
        assert self.pairing
        if spoiled := self.losses.uncovered - self.losses.failed:
            return f"First rerun the {counted(len(spoiled), 'trial')} with an error or no score: add --potato-resume."
        remedy = self.pairing.baseline.remedy
        return f"If {condition}, {remedy.for_new_cases if only_new else remedy.for_all}"

    def subject_of(self, rule: Threshold | Direction) -> Subject:
        if isinstance(rule, Direction):
            subject = self.subject(rule.subject, zero_is_worst=not rule.lower_is_better)
        else:
            subject = self.subject(rule.subject, zero_is_worst=not rule.is_upper, is_count=rule.statistic == "count")
        subject.objections.extend(self.doubts_the_figures(rule, subject))
        if needs_a_baseline(rule):
            if subject.key not in self._unfair:
                self._unfair[subject.key] = list(self._objections_to_comparing(subject.key))
            subject.objections.extend(self._unfair[subject.key])
        return subject

    def doubts_the_figures(self, rule: Threshold | Direction, subject: Subject) -> list[str]:
        replayed = objections_to_a_replay(rule, subject.key, self.scores.table) if self.spending.is_replayed else []
        return [*replayed, *objections_to_shares(rule, subject.sample)]

    def subject(self, name: str, zero_is_worst: bool, is_count: bool = False) -> Subject:
        key, tag, metric = self.scores.resolve(name)
        sample, missing = self.scores.sample(key, tag), self.missing(key, tag)
        if key in USAGE_KEYS:
            return Subject(key, tag, sample, False, self._doubts_of_usage(key, missing))
        if self.unscored == "ignore":
            if left_out := [*missing.cases, *missing.loops, *missing.vanished]:
                self.notes.append(f"{_cases(left_out)} no score for {key!r}: left out (--potato-unscored=ignore)")
            return Subject(key, tag, sample, False, [], metric)
        zero_is_worst = zero_is_worst and (bool(metric) or not self.logged_as_lower(key))
        has_zeros = self.unscored == "zero" and zero_is_worst and not is_count and not metric
        objections = []
        cases = [trial.id for trial in missing.trials if trial not in self.losses.covered]
        unscored = f"{_cases(cases)} no score for {key!r}" + " in one or more trials" * self.scores.is_repeated
        if cases and self.unscored == "zero" and (has_zeros or is_count):
            self.notes.append(f"{unscored}: {'counted as 0' if has_zeros else 'left out of the count'}")
            self.notes += self._requests_for_keys(key, missing)
            sample = sample.with_zeros(cases if has_zeros else ())
        elif cases:
            objections += [f"{unscored}: {_names(cases)}", self._advice_on_missing(key, metric)]
        if missing.loops:
            objections += unfinished_loops(missing.loops)
        if objections:
            objections += self._requests_for_keys(key, missing)
        if objections and missing.changed_functions:
            functions = listing(sorted(missing.changed_functions), _NAMED)
            objections += [f"The baseline has {key!r} from {functions}.", self.way_out("you took it out on purpose")]
        if missing.vanished and self.pairing:
            objections += [
                f"{counted(len(missing.vanished), 'subcase')} with a score in {self.pairing.baseline.name} did not "
                f"run: {_names(missing.vanished)}",
                self.way_out("you removed them", only_new=True),
            ]
        return Subject(key, tag, sample, has_zeros, objections, metric)

    def _advice_on_missing(self, key: str, metric: Metric | None) -> str:
        resume = "After an outage, --potato-resume runs just those."
        if self.gate.allowed_loss is not None and self.losses.overruns:
            return resume
        if self.gate.allowed_loss is not None:
            return (
                f"--potato-unscored={self.unscored} covers no failed assertion, and no function of several trials "
                f"that scored none. {resume}"
            )
        choice = "2% for a flaky provider"
        if self.unscored == "zero":
            choice += " (a 0 has no class)" if metric else " (a 0 would help here)"
        return f"Score them, call potato_eval.not_applicable({key!r}), or set --potato-unscored={choice}. {resume}"

    def _requests_for_keys(self, key: str, missing: Missing) -> list[str]:
        """The marker to paste, for each function that may never give this key."""
        functions = defaultdict(list)
        for function in sorted(missing.unknown_functions):
            functions[json.dumps(self.finder.keys_given.get(function, []), ensure_ascii=False)].append(function)
        return [
            f"No case of {listing(names, _NAMED)} gave {key!r}. If none is meant to, add: "
            f"@pytest.mark.potato_eval(keys={keys})"
            for keys, names in functions.items()
            if key in self.scores.table.scores  # else the key is more likely mistyped, or its judge is down
        ][:_NAMED]

    def _objections_to_comparing(self, key: str) -> Iterator[str]:
        if self.pairing and self.pairing.baseline.standard:
            yield from self._objections_to_lost_cases(self.pairing.baseline.standard, key)
        for pairing in self.pairings:
            moved = pairing.inputs.moved
            if cases := sorted(moved.keys() & self.scores.sample(key).ids if moved else ()):
                yield (
                    f"The ids aren't stable: {_cases(cases)} the inputs that another id had in "
                    f"{pairing.baseline.name}. For one, {cases[0]} was {moved[cases[0]]}."
                )
                yield (
                    "Give each case an id that stays with its inputs, not a position: use ids= or an id column. "
                    "Then make a new baseline from the code as it was before this change."
                )
                return

    def _objections_to_lost_cases(self, standard: Standard, key: str) -> Iterator[str]:
        gone, skipped, rename = unaccounted(self.scores.table, standard, key)
        if gone:
            yield f"{counted(len(gone), 'case')} that {standard.name} scored, now gone: {_names(gone)}"
            if rename:
                yield (
                    f"Was {rename[0]} renamed to {rename[1]}? Then rename it in the baseline file too, "
                    "and its cases are compared as before."
                )
        if skipped:
            cases = counted(len(skipped), "case")
            yield f"{cases} that {standard.name} scored, now skipped by a mark: {_names(skipped)}"
            yield "pytest -rsx shows why. To leave them out of one run, deselect them, as in -m 'not slow'."
        if gone or skipped:
            yield self.way_out("they are gone for good", only_new=True)

    def _doubts_of_usage(self, key: str, missing: Missing) -> list[str]:
        """What is unknown is never taken for 0, nor left out, whatever --potato-unscored says."""
        if self.spending.is_empty and self.spending.is_watched:
            return [NO_CALL_SEEN]
        cases = [*missing.cases, *missing.loops]
        if not cases or self.spending.is_empty:
            return []
        why = self.spending.why_unknown[:_NAMED]
        if key == "usage.seconds":
            why.append("A call that is reported with log_usage has no time. Log your own, under another key.")
        elif not self.spending.is_watched:
            why.append(f"Call potato_eval.log_usage in each, or potato_eval.not_applicable({key!r}).")
        return [f"{_cases(cases)} an unknown {key}: {_names(cases)}", *why]

    def require_scores(self, subject: Subject) -> None:
        if subject.sample.values:
            return _require_predictions(subject.sample, subject.metric) if subject.metric else None
        key, (tag, variant), keys = subject.key, self.scores.table.slice(subject.tag), self.scores.table.scores
        if key in keys and variant and (tag is None or tag in self.scores.slices(key)):
            raise NoValueError(f"No case of {subject.tag} has a score for {key!r}.")
        if key in keys and tag is not None:
            hint = _suggest(tag, [*self.scores.slices(key), *self.variants], "tags")
            hint += " To pick a variant, add --potato-by." * ("=" in tag and not self.variants)
            raise NoValueError(f"No case tagged {tag!r} has a score for {key!r}. {hint}")
        if key in USAGE_KEYS:
            is_counted = self.spending.is_watched or not self.spending.is_empty
            raise NoValueError(*[] if is_counted else ["Add --potato-calls=watch to count model calls."])
        raise NoValueError(f"No case has a score for {key!r}. {_suggest(key, keys, 'keys')}")

    def pairs(self, subject: Subject, tests: int = 1) -> Pairs:
        """Raises unless they are enough to judge by. `tests` is how many share the chance of a false alarm."""
        self.require_scores(subject)
        if not self.pairing:
            raise NoValueError("There is no baseline.")
        pairs = subject.paired_with(self.pairing)
        paired, needed = len(pairs.ids), statistics.fewest_pairs(tests)
        if paired < pairs.new:
            raise NoValueError(
                f"Only {paired} of {paired + pairs.new} cases have a {'prediction' if subject.metric else 'score'} "
                f"for {subject.key!r} in {self.pairing.baseline.name}, and half of them must.",
                self.way_out("the suite has changed", only_new=subject.key in self.pairing.scores.table.scores),
            )
        if pairs.independent < needed:
            size = counted(pairs.independent, "group" if pairs.groups else "pair")
            remedy = "Add cases, or use a threshold. To try out a few tests, add --potato-no-gate."
            if self.variants and self.scores.table.slice(subject.tag).variant == self.scores.table.no_variant:
                remedy = f"Give these tests another key, or name each variant, as in {subject.key}[{self.variants[0]}]."
            raise NoValueError(f"With {size} of cases, no drop could be significant: that takes {needed}.", remedy)
        return pairs


def _require_predictions(sample: Sample, metric: Metric) -> None:
    key, classes = sample.key, sample.confusion.classes
    if plain := [case for case, trials in sample.trials.items() if len(sample.predictions.get(case, ())) < len(trials)]:
        raise NoValueError(
            f"{_cases(plain)} a score for {key!r}, but no prediction: {_names(plain)}",
            f"Log it with potato_eval.log_prediction({key!r}, predicted, expected).",
        )
    if len(classes) > MAX_CLASSES:
        raise NoValueError(f"{key!r} has over {MAX_CLASSES:,} classes. Map each answer to a class before you log it.")
    if metric.only is not None and sample.confusion.spelling(metric.only) not in classes:
        expected = [name for name in classes if sample.confusion.expected[name]]
        raise NoValueError(f"{key!r} has no class {metric.only!r}. The classes are: {listing(expected, 30)}.")


def unfinished_loops(cases: list[str]) -> list[str]:
    return [
        f"{counted(len(set(cases)), 'test')} stopped with an unknown number of subcases left: {_names(cases)}",
        "Put each row in `with subtests.test():` so that the loop goes on, or call potato_eval.not_applicable(key).",
    ]


def _cases(cases: list[str]) -> str:
    number = len(set(cases))
    return f"{counted(number, 'case')} {'has' if number == 1 else 'have'}"


def _names(cases: list[str]) -> str:
    return listing(sorted(set(cases)), 3)


def _suggest(name: str, known: Collection[str], what: str) -> str:
    folded = {each.casefold(): each for each in sorted(known)}
    if near := difflib.get_close_matches(name.casefold(), folded):
        return f"Did you mean {' or '.join(repr(folded[each]) for each in near)}?"
    if known:
        return f"The {what} are: {listing(sorted(known))}."
    return f"No {what} were logged: check the selection, or use --potato-no-gate for a run of a few tests."
