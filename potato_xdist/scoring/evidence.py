"""Picks the scores and the pairs that a check is judged on, and says why if they are not enough."""

import difflib
from collections.abc import Collection
from typing import NamedTuple

from potato_xdist.classes import MAX_CLASSES
from potato_xdist.scoring import statistics
from potato_xdist.scoring.comparison import Pairing
from potato_xdist.scoring.confusion import Metric
from potato_xdist.scoring.missing import Missing, MissingScores
from potato_xdist.scoring.pairs import Pairs
from potato_xdist.scoring.samples import Sample, Scores
from potato_xdist.table import RunData
from potato_xdist.text import counted, listing
from potato_xdist.thresholds import USAGE_KEYS

NO_CALL_SEEN = "no model call was seen. If another process or gRPC makes them, report each with potato_eval.log_usage."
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
    def __init__(self, run: RunData, unscored: str, pairing: Pairing | None) -> None:
        self.scores = Scores(run.table)
        self.finder = MissingScores(run)
        self.pairing = pairing
        self.pairings = [each for each in (pairing, pairing and pairing.accepted) if each]  # of a no-regression rule
        self.unscored = unscored
        self.spending = run.findings.spending
        names = run.table.variant_names
        self.variants = [*dict.fromkeys([*filter(names.__contains__, run.findings.variants), *sorted(names)])]
        self.notes: list[str] = []
        self._missing: dict[tuple[str, str | None], Missing] = {}

    def missing(self, key: str, tag: str | None = None) -> Missing:
        if (key, tag) not in self._missing:
            self._missing[key, tag] = self.finder.find(key, tag, self.pairing.scored_ids(key) if self.pairing else ())
        return self._missing[key, tag]

    def logged_as_lower(self, key: str) -> bool | None:
        """The key's direction as this run logged it, or else the baseline. None if its cases disagree."""
        ways = self.scores.table.directions.get(key) or (self.pairing and self.pairing.scores.table.directions.get(key))
        return min(ways) if ways and len(ways) == 1 else None

    def subject(self, name: str, zero_is_worst: bool, is_count: bool = False) -> Subject:
        key, tag, metric = self.scores.resolve(name)
        sample, missing = self.scores.sample(key, tag), self.missing(key, tag)
        if key in USAGE_KEYS and self.spending.is_watched:
            return Subject(key, tag, sample, False, self._doubts_of_usage(key, missing))
        zero_is_worst = zero_is_worst and (bool(metric) or not self.logged_as_lower(key))
        has_zeros = self.unscored == "zero" and zero_is_worst and not is_count and not metric
        objections = []
        unscored = f"{_cases(missing.cases)} no score for {key!r}" + " in one or more trials" * self.scores.is_repeated
        if self.unscored == "ignore":
            if left_out := [*missing.cases, *missing.loops, *missing.vanished]:
                self.notes.append(f"{_cases(left_out)} no score for {key!r}: left out (--potato-unscored=ignore)")
            return Subject(key, tag, sample, False, [], metric)
        if missing.cases and self.unscored == "zero" and (has_zeros or is_count):
            self.notes.append(f"{unscored}: {'counted as 0' if has_zeros else 'left out of the count'}")
            sample = sample.with_zeros(missing.cases if has_zeros else ())
        elif missing.cases:
            choices = "ignore (a 0 would help here)" if self.unscored == "zero" else "zero"
            choices = "ignore (a 0 has no class)" if metric else choices
            objections += [
                f"{unscored}: {_names(missing.cases)}",
                f"Score them, call potato_eval.not_applicable({key!r}), or set --potato-unscored={choices}. "
                "After an outage, --potato-resume runs just those.",
            ]
        if missing.loops:
            objections += unfinished_loops(missing.loops)
        if missing.vanished and self.pairing:
            objections += [
                f"{counted(len(missing.vanished), 'subcase')} with a score in {self.pairing.baseline.name} did not "
                f"run: {_names(missing.vanished)}",
                f"If you removed them, {self.pairing.baseline.remedy}",
            ]
        return Subject(key, tag, sample, has_zeros, objections, metric)

    def _doubts_of_usage(self, key: str, missing: Missing) -> list[str]:
        """What is unknown is never taken for 0, nor left out, whatever --potato-unscored says."""
        if self.spending.is_empty:
            return [NO_CALL_SEEN]
        unknown = f"{_cases(missing.cases)} an unknown {key}: {_names(missing.cases)}"
        return [unknown, *self.spending.why_unknown[:_NAMED]] if missing.cases else []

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
            raise NoValueError(*[] if self.spending.is_watched else ["Add --potato-calls=watch to count model calls."])
        raise NoValueError(f"No case has a score for {key!r}. {_suggest(key, keys, 'keys')}")

    def pairs(self, subject: Subject, tests: int = 1) -> Pairs:
        """Raises unless they are enough to judge by. `tests` is how many share the chance of a false alarm."""
        self.require_scores(subject)
        if not self.pairing:
            raise NoValueError("There is no baseline.")
        baseline = self.pairing.baseline
        pairs = subject.paired_with(self.pairing)
        paired, needed = len(pairs.ids), statistics.fewest_pairs(tests)
        if modules := self.pairing.skipped_modules(subject.key):
            raise NoValueError(
                f"{listing(modules)} has cases in {baseline.name}, but skipped itself here.",
                f"Run pytest with -rs to see why. If it is meant to, {baseline.remedy}",
            )
        if paired < pairs.new:
            raise NoValueError(
                f"Only {paired} of {paired + pairs.new} cases have a {'prediction' if subject.metric else 'score'} "
                f"for {subject.key!r} in {baseline.name}, and half of them must.",
                f"If the suite has changed, {baseline.remedy}",
            )
        if pairs.independent < needed:
            size = counted(pairs.independent, "group" if pairs.groups else "pair")
            raise NoValueError(
                f"With {size} of cases, no drop could be significant: that takes {needed}.",
                "Add cases, or use a threshold. To try out a few tests, add --potato-no-gate.",
            )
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
    if metric.only is not None and metric.only not in classes:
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
