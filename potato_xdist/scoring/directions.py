"""Which way is better for each key."""

from collections.abc import Iterator, Sequence

from potato_xdist.config.gate import Gate
from potato_xdist.config.thresholds import USAGE_KEYS, Direction, Threshold
from potato_xdist.model.results import is_named_like_a_measure, looks_like_a_score
from potato_xdist.model.summary import Better
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.util.portable import command_line


def with_known_direction(rule: Direction, evidence: Evidence) -> Direction:
    """A rule on a bare key takes the direction that was logged, or that another rule gives to that key."""
    key, _, metric = evidence.scores.resolve(rule.subject)
    if not rule.is_assumed:
        return rule
    if metric or key in evidence.scores.table.predictions:
        return rule._replace(is_assumed=False)
    if (is_lower := evidence.logged_as_lower(key)) is not None:
        return Direction(rule.subject, is_lower)
    for other in evidence.gate.rules:
        if isinstance(other, Direction) and not other.is_assumed and evidence.scores.resolve(other.subject).key == key:
            return Direction(rule.subject, other.lower_is_better)
    return rule


def question_about(rule: Direction, evidence: Evidence) -> list[str]:
    """The lines that ask for a direction, if higher is only assumed to be better and something speaks against it."""
    key = evidence.scores.resolve(rule.subject).key
    if not rule.is_assumed or not (doubt := _doubt_that_higher_is_better(key, evidence)):
        return []
    lower, higher = (command_line([f"--potato-no-regression={key}:{way}"]) for way in ("lower", "higher"))
    return [f"Nobody said which way is better for {key!r}, and {doubt}.", f"Write {lower} or {higher}"]


def _doubt_that_higher_is_better(key: str, evidence: Evidence) -> str | None:
    if any(key in _bounded_keys(gate, evidence, from_above=True) for gate in evidence.all_gates):
        return "it has an upper bound"
    for scores in (evidence.scores, *(each.scores for each in evidence.pairings)):
        values = scores.sample(key).trial_values
        if values and not 0 <= min(values) <= max(values) <= 1:
            return "its scores aren't all from 0 to 1"
    return "its name suggests lower" if is_named_like_a_measure(key) else None


def _bounded_keys(gate: Gate, evidence: Evidence, from_above: bool) -> set[str]:
    bounds = (each for each in gate.rules if isinstance(each, Threshold) and each.statistic != "count")
    return {evidence.scores.resolve(each.subject).key for each in bounds if each.is_upper == from_above}


def directions_of(evidence: Evidence) -> dict[str, Better]:
    """For reports: as it was logged, or else as the first gate implies, or else higher for scores from 0 to 1."""
    runs = [evidence.scores, *([evidence.pairing.scores] if evidence.pairing else [])]
    implied: dict[str, Better] = {}
    for gate in reversed(evidence.all_gates):
        implied |= _implied(gate, evidence)
    found: dict[str, Better] = {}
    for key in {key for run in runs for key in run.table.scores}:
        columns = (run.table.scores[key].values for run in runs if key in run.table.scores)
        if (is_lower := evidence.logged_as_lower(key)) is not None or key in USAGE_KEYS:
            found[key] = "higher" if is_lower is False else "lower"
        elif key in implied:
            found[key] = implied[key]
        else:
            ends = [end(values) for values in columns for end in (min, max)]
            is_score = looks_like_a_score(key, min(ends), max(ends))
            found[key] = "higher" if is_score and key not in evidence.scores.table.directions else None
    return found


def _implied(gate: Gate, evidence: Evidence) -> dict[str, Better]:
    """A no-regression rule says it, or else bounds from one side alone do."""
    upper, lower = _bounded_keys(gate, evidence, from_above=True), _bounded_keys(gate, evidence, from_above=False)
    found: dict[str, Better] = {key: "lower" if key in upper else "higher" for key in upper ^ lower}
    for rule in (with_known_direction(each, evidence) for each in gate.rules if isinstance(each, Direction)):
        if not question_about(rule, evidence):
            found[evidence.scores.resolve(rule.subject).key] = "lower" if rule.lower_is_better else "higher"
    return found


def contradictions(evidence: Evidence, rules: Sequence[Direction]) -> Iterator[tuple[str, bool]]:
    """Each message, and whether a no-regression rule can't be judged because of it."""
    scores, pairing = evidence.scores, evidence.pairing
    watched = {scores.resolve(each.subject).key for each in rules}
    named = ((scores.resolve(each.subject), each.lower_is_better) for each in rules)
    said = {(subject.key, is_lower) for subject, is_lower in named if not subject.metric}
    for key, cases in sorted(scores.table.directions.items()):
        if len(cases) > 1:
            both = f"{key!r} is logged with lower_is_better=True in {cases[True]}, and with False in {cases[False]}"
            yield f"{both}. Give it one direction, or use two keys.", key in watched
        elif (key, not min(cases)) in said:
            typed = f"{key!r} is logged with lower_is_better={min(cases)}, but its no-regression rule says the opposite"
            yield f"{typed}. Drop one of the two.", True
        elif pairing and pairing.scores.table.directions.get(key, cases).keys() != cases.keys():
            yield f"{key!r} had the other direction in {pairing.baseline.name}; this run's counts", False
