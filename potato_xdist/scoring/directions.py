"""Which way is better for each key."""

from collections.abc import Iterator, Sequence

from potato_xdist.config.gate import USAGE_KEYS, Direction, Gate, Threshold, needs_a_baseline
from potato_xdist.model.results import is_named_like_a_measure, looks_like_a_score
from potato_xdist.model.summary import Better
from potato_xdist.model.table import Table
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.problems import Kind, Problem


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


def question_about(rule: Direction, evidence: Evidence) -> Problem | None:
    """Asks for a direction, if higher is only assumed to be better and something speaks against it."""
    if not rule.is_assumed:
        return None
    key = evidence.scores.resolve(rule.subject).key
    if any(key in _bounded_keys(gate, evidence, from_above=True) for gate in evidence.all_gates):
        return Problem(Kind.DOUBT_FROM_UPPER_BOUND, key)
    for scores in (evidence.scores, *(each.scores for each in evidence.pairings)):
        values = scores.sample(key).trial_values
        if values and not 0 <= min(values) <= max(values) <= 1:
            return Problem(Kind.DOUBT_FROM_SCORES, key)
    return Problem(Kind.DOUBT_FROM_NAME, key) if is_named_like_a_measure(key) else None


def keys_wanted_low(gate: Gate, table: Table) -> list[str]:
    """Return the keys that an instant replay may flatter. It leaves `usage.*` as it was, so those are left out."""
    keys = set()
    for rule in gate.rules:
        key = rule.subject.partition("[")[0]
        is_logged_as_lower = True in table.directions.get(key, ())
        if rule.wants_it_low or (isinstance(rule, Direction) and rule.is_assumed and is_logged_as_lower):
            keys.add(key)
    return sorted(keys.difference(USAGE_KEYS))


def _bounded_keys(gate: Gate, evidence: Evidence, from_above: bool) -> set[str]:
    bounds = (each for each in gate.rules if isinstance(each, Threshold) and each.rises_with_scores)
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


def change_of_direction(rule: Threshold | Direction, key: str, evidence: Evidence) -> Problem | None:
    """Return a problem if a baseline that this rule compares with logged the key with the other direction.

    Its scores then mean the opposite. A toxicity of 0 was the best there and is the worst here, with no change to see.
    """
    ways = set(evidence.table.directions.get(key, ()))
    if not ways and isinstance(rule, Direction) and not rule.is_assumed:
        ways = {rule.lower_is_better}
    if len(ways) != 1:  # if the run's own cases disagree, that is the thing to say
        return None
    [is_lower] = ways
    for pairing in evidence.pairings if isinstance(rule, Direction) else evidence.pairings[:1]:
        if (not is_lower) in pairing.scores.table.directions.get(key, ()):
            sides = ("lower", "higher") if is_lower else ("higher", "lower")
            return Problem(Kind.OPPOSITE_IN_BASELINE, key, baseline=pairing.baseline.name, names=sides)
    return None


def contradictions(evidence: Evidence, rules: Sequence[Threshold | Direction]) -> Iterator[tuple[Problem, bool]]:
    """Yield each with whether one of these rules can't be judged because of it."""
    scores, pairing = evidence.scores, evidence.pairing
    comparisons = [(scores.resolve(rule.subject), rule) for rule in rules if needs_a_baseline(rule)]
    compared = {named.key for named, _ in comparisons}
    said = {
        (named.key, rule.lower_is_better)
        for named, rule in comparisons
        if isinstance(rule, Direction) and not named.metric
    }
    for key, cases in sorted(scores.table.directions.items()):
        is_lower = min(cases)
        before = pairing.scores.table.directions.get(key, cases) if pairing else cases
        if len(cases) > 1:
            yield Problem(Kind.BOTH_DIRECTIONS, key, names=(cases[True], cases[False])), key in compared
        elif (key, not is_lower) in said:
            yield Problem(Kind.RULE_CONTRADICTS_LOG, key, name=str(is_lower)), True
        elif pairing and before.keys() != cases.keys() and key not in compared:  # else its check says so
            yield Problem(Kind.DIRECTION_CHANGED, key, baseline=pairing.baseline.name), False
