"""Which way is better for each key."""

from collections.abc import Iterator, Sequence

from potato_xdist.results import looks_like_a_score
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.samples import Scores
from potato_xdist.scoring.summary import Better
from potato_xdist.settings import Gate
from potato_xdist.thresholds import USAGE_KEYS, Direction, Threshold


def directions_of(evidence: Evidence, gates: Sequence[Gate]) -> dict[str, Better]:
    """As it was logged, or else as the first of these gates implies, or else higher for scores from 0 to 1."""
    runs = [evidence.scores, *([evidence.pairing.scores] if evidence.pairing else [])]
    implied: dict[str, Better] = {}
    for gate in reversed(gates):
        implied |= _implied(gate, evidence.scores)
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


def _implied(gate: Gate, scores: Scores) -> dict[str, Better]:
    """A no-regression rule says it, or else bounds from one side alone do."""
    bounds = [each for each in gate.rules if isinstance(each, Threshold) and each.statistic != "count"]
    upper, lower = ({scores.resolve(each.subject).key for each in bounds if each.is_upper == up} for up in (1, 0))
    found: dict[str, Better] = {key: "lower" if key in upper else "higher" for key in upper ^ lower}
    for each in gate.rules:
        if isinstance(each, Direction):
            found[scores.resolve(each.subject).key] = "lower" if each.lower_is_better else "higher"
    return found


def contradictions(evidence: Evidence, rules: Sequence[Direction]) -> Iterator[tuple[str, bool]]:
    """Each message, and whether a no-regression rule can't be judged because of it."""
    scores, pairing = evidence.scores, evidence.pairing
    watched = {scores.resolve(each.subject).key for each in rules}
    said_lower = {scores.resolve(each.subject).key for each in rules if each.lower_is_better}
    for key, cases in sorted(scores.table.directions.items()):
        if len(cases) > 1:
            both = f"{key!r} is logged with lower_is_better=True in {cases[True]}, and with False in {cases[False]}"
            yield f"{both}. Give it one direction, or use two keys.", key in watched
        elif False in cases and key in said_lower:
            typed = f"{key!r} is logged with lower_is_better=False, but its no-regression rule takes lower for better"
            yield f"{typed}. Drop one of the two.", True
        elif pairing and pairing.scores.table.directions.get(key, cases).keys() != cases.keys():
            yield f"{key!r} had the other direction in {pairing.baseline.name}; this run's counts", False
