"""This module decides which way is better for each key. The rest of scoring asks it, and passes the answer on.

Three things can tell: `lower_is_better=` where a score was logged, a rule such as `toxicity:lower` or `toxicity<=0.2`,
and the key itself, since lower is better for `usage.*`. If none does, higher is assumed to be better.
"""

from collections.abc import Iterator, Sequence

from potato_xdist.config.gate import USAGE_KEYS, Direction, Gate, Threshold, needs_a_baseline
from potato_xdist.model.results import is_named_like_a_measure, looks_like_a_score
from potato_xdist.model.summary import Better
from potato_xdist.model.table import Table
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.problems import Kind, Problem


def with_known_direction(rule: Direction, evidence: Evidence) -> Direction:
    """Return a no-regression rule with its key's direction, if the user gave it none and something else does.

    A rule on `toxicity` becomes one on `toxicity:lower` if that key was logged with `lower_is_better=True`, or else if
    another rule is on `toxicity[chat]:lower`. Otherwise the rule stays as it is, with `is_assumed`.
    """
    if not rule.is_assumed:
        return rule
    key, _, metric = evidence.scores.resolve(rule.subject)
    if metric or key in evidence.table.predictions:  # More right predictions are always better.
        return rule._replace(is_assumed=False)
    is_lower = _logged_as_lower(key, evidence)
    if is_lower is not None:
        return Direction(rule.subject, is_lower)
    for other in evidence.gate.rules:
        if isinstance(other, Direction) and not other.is_assumed and evidence.scores.resolve(other.subject).key == key:
            return Direction(rule.subject, other.lower_is_better)
    return rule


def question_about(rule: Direction, evidence: Evidence) -> Problem | None:
    """Return a request for a direction, if higher is only assumed to be better and something speaks against it.

    That is an upper bound on the key, a score outside 0 to 1, or a name such as `latency`.
    """
    if not rule.is_assumed:
        return None
    key = evidence.scores.resolve(rule.subject).key
    if any(key in _bounded_keys(gate, evidence, from_above=True) for gate in evidence.all_gates):
        return Problem(Kind.DOUBT_FROM_UPPER_BOUND, key)
    for scores in (evidence.scores, *(pairing.scores for pairing in evidence.pairings)):
        values = scores.sample(key).trial_values
        if values and not 0 <= min(values) <= max(values) <= 1:
            return Problem(Kind.DOUBT_FROM_SCORES, key)
    return Problem(Kind.DOUBT_FROM_NAME, key) if is_named_like_a_measure(key) else None


def wants_high_scores(rule: Threshold | Direction) -> bool:
    """Tell whether only low scores can miss the rule. It is so for `k>=0.9`, but not for `k<=0.9` or `count(k)>=9`."""
    if rule.wants_it_low:
        return False
    return isinstance(rule, Direction) or rule.rises_with_scores


def zero_counts_against(rule: Threshold | Direction, key: str, evidence: Evidence) -> bool:
    """Tell whether a 0 is a bad score for this rule and its key, so that it can stand in for a missing score."""
    return wants_high_scores(rule) and not _logged_as_lower(key, evidence)


def is_minimum_of_a_low_key(rule: Threshold, key: str, table: Table) -> bool:
    """Tell whether a bare `=` sets a minimum where lower is better. `toxicity=0.2` is likely meant as a maximum."""
    return rule.is_implied_minimum and (key in USAGE_KEYS or _is_ever_logged_as_lower(key, table))


def keys_wanted_low(gate: Gate, table: Table) -> list[str]:
    """Return the gated keys that an instant replay may flatter. It doesn't change `usage.*`, so those are left out."""
    keys = set()
    for rule in gate.rules:
        key = rule.subject.partition("[")[0]
        has_no_direction = isinstance(rule, Direction) and rule.is_assumed
        if rule.wants_it_low or (has_no_direction and _is_ever_logged_as_lower(key, table)):
            keys.add(key)
    return sorted(keys.difference(USAGE_KEYS))


def directions_of(evidence: Evidence) -> dict[str, Better]:
    """Return the direction that reports show for each key of the run and of its baseline. None means that nobody knows.

    It is the one that was logged, or else the one that a gate implies, or else "higher" for scores from 0 to 1.
    """
    tables = [evidence.table]
    if evidence.pairing:
        tables.append(evidence.pairing.scores.table)
    implied: dict[str, Better] = {}
    for gate in reversed(evidence.all_gates):  # The first gate has the last word.
        implied |= _implied_by(gate, evidence)

    directions: dict[str, Better] = {}
    for key in {key for table in tables for key in table.scores}:
        is_lower = _logged_as_lower(key, evidence)
        if is_lower is not None:
            directions[key] = _better(is_lower)
        elif key in USAGE_KEYS:
            directions[key] = "lower"
        elif key in implied:
            directions[key] = implied[key]
        elif key in evidence.table.directions:  # Its cases disagree.
            directions[key] = None
        else:
            columns = [table.scores[key].values for table in tables if key in table.scores]
            is_a_score = looks_like_a_score(key, min(map(min, columns)), max(map(max, columns)))
            directions[key] = "higher" if is_a_score else None
    return directions


def change_of_direction(rule: Threshold | Direction, key: str, evidence: Evidence) -> Problem | None:
    """Return a problem if a baseline that this rule compares with logged the key with the other direction.

    Its scores then mean the opposite. A toxicity of 0 was the best there and is the worst here, with no change to see.
    """
    ways = set(evidence.table.directions.get(key, ()))
    if not ways and isinstance(rule, Direction) and not rule.is_assumed:
        ways = {rule.lower_is_better}
    if len(ways) != 1:  # If the run's own cases disagree, `contradictions` says so.
        return None
    [is_lower] = ways
    for pairing in evidence.pairings_of(rule):
        if (not is_lower) in pairing.scores.table.directions.get(key, ()):
            sides = ("lower", "higher") if is_lower else ("higher", "lower")
            return Problem(Kind.OPPOSITE_IN_BASELINE, key, baseline=pairing.baseline.name, names=sides)
    return None


def contradictions(evidence: Evidence, rules: Sequence[Threshold | Direction]) -> Iterator[tuple[Problem, bool]]:
    """Yield each key's disagreement about its direction, with whether it keeps one of these rules from being judged.

    The run's cases may disagree with each other, with a no-regression rule, or with the baseline.
    """
    compared_keys = set()
    stated_by_rules = set()  # each a key, and whether lower is better
    for rule in filter(needs_a_baseline, rules):
        selector = evidence.scores.resolve(rule.subject)
        compared_keys.add(selector.key)
        if isinstance(rule, Direction) and not selector.metric:
            stated_by_rules.add((selector.key, rule.lower_is_better))

    pairing = evidence.pairing
    for key, example_cases in sorted(evidence.table.directions.items()):
        if len(example_cases) > 1:
            problem = Problem(Kind.BOTH_DIRECTIONS, key, names=(example_cases[True], example_cases[False]))
            yield problem, key in compared_keys
            continue
        [is_lower] = example_cases
        if (key, not is_lower) in stated_by_rules:
            yield Problem(Kind.RULE_CONTRADICTS_LOG, key, name=str(is_lower)), True
        elif pairing and key not in compared_keys:  # For a compared key, `change_of_direction` says it.
            in_baseline = pairing.scores.table.directions.get(key, example_cases)
            if in_baseline.keys() != example_cases.keys():
                yield Problem(Kind.DIRECTION_CHANGED, key, baseline=pairing.baseline.name), False


def _logged_as_lower(key: str, evidence: Evidence) -> bool | None:
    """Tell whether the run, or else the baseline, logged that lower is better. Return None if it isn't clear."""
    ways = evidence.table.directions.get(key)
    if not ways and evidence.pairing:
        ways = evidence.pairing.scores.table.directions.get(key)
    if not ways or len(ways) > 1:
        return None
    [is_lower] = ways
    return is_lower


def _is_ever_logged_as_lower(key: str, table: Table) -> bool:
    return True in table.directions.get(key, ())


def _implied_by(gate: Gate, evidence: Evidence) -> dict[str, Better]:
    """Return the directions that a gate's no-regression rules give, or else its bounds if they are all on one side."""
    with_a_maximum = _bounded_keys(gate, evidence, from_above=True)
    with_a_minimum = _bounded_keys(gate, evidence, from_above=False)
    directions = {key: _better(is_lower=key in with_a_maximum) for key in with_a_maximum ^ with_a_minimum}
    for typed in gate.rules:
        if isinstance(typed, Direction):
            rule = with_known_direction(typed, evidence)
            if not question_about(rule, evidence):
                directions[evidence.scores.resolve(rule.subject).key] = _better(rule.lower_is_better)
    return directions


def _bounded_keys(gate: Gate, evidence: Evidence, from_above: bool) -> set[str]:
    """Return the keys whose scores the gate's thresholds limit from above, or from below."""
    bounds = (rule for rule in gate.rules if isinstance(rule, Threshold) and rule.rises_with_scores)
    return {evidence.scores.resolve(bound.subject).key for bound in bounds if bound.is_upper == from_above}


def _better(is_lower: bool) -> Better:
    return "lower" if is_lower else "higher"
