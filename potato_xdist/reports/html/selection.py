"""Chooses the rows that the page lists. A row is a case, or all the variants of one input."""

import re
from collections import defaultdict
from dataclasses import dataclass

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.results import FAULTY, NOT_RUN, Result, function_of, is_named_like_a_measure
from potato_xdist.reports.view import Experiment

MAX_CASES = 20_000
WORST, URGENT, OTHER = range(3)  # what explains the verdict; what else needs attention; the rest
_DIGITS = re.compile(r"[0-9]+")


@dataclass
class Selection:
    ranks: dict[str, int]  # by row, in the order of the list
    sizes: dict[str, int]  # the most cases that each row has
    variants: list[str]
    keys: dict[str, set[str]]  # that each test function scores
    cases: int  # that might have been listed
    regressed: dict[str, str]  # by case, a key on which it fell; those that explain the verdict come first


def row_of(result: Result) -> str:
    return result.input_id or result.id


def is_listable(result: Result, experiment: Experiment) -> bool:
    return result.outcome != NOT_RUN or not experiment.summary["sample"]


def select(experiment: Experiment) -> Selection:
    summary = experiment.summary
    signs = {key["key"]: -1 if key["lower_is_better"] else 1 for key in summary["keys"]}
    # Where rules watch some keys, a wobble in any other is no regression worth a look.
    signs = {key: sign for key, sign in signs.items() if key in experiment.gated_keys} or signs
    worst = {case["id"]: place for place, case in enumerate(summary["culprits"])}
    side_by_side = summary["variants"]
    variants = dict.fromkeys(side_by_side["names"] if side_by_side else ())
    keys: dict[str, set[str]] = defaultdict(set)
    explaining: list[tuple[int, str, bool]] = []
    found: dict[int, dict[str, bool]] = {URGENT: {}, OTHER: {}}  # whether each row has variants
    regressed: dict[str, str] = {}
    cases = 0
    for result in experiment.results():
        if not is_listable(result, experiment):
            continue
        cases += 1
        keys[function_of(result.test)].update(result.scores.keys() - USAGE_KEYS)
        if result.variant:
            variants[result.variant] = None
        if fallen := _fallen_key(result, signs):
            regressed[result.id] = fallen
        if result.id in worst:
            explaining.append((worst[result.id], row_of(result), bool(result.variant)))
        elif len(rows := found[URGENT if fallen or _lacks_a_result(result) else OTHER]) < MAX_CASES:
            rows[row_of(result)] = bool(result.variant)
    found = {rank: {row: rows[row] for row in sorted(rows, key=_by_number)} for rank, rows in found.items()}
    found[WORST] = {row: has_variants for _, row, has_variants in sorted(explaining)}

    regressed = {case: regressed[case] for case in worst if case in regressed} | regressed
    selection, room = Selection({}, {}, list(variants), keys, cases, regressed), MAX_CASES
    for rank, rows in sorted(found.items()):
        for row, has_variants in rows.items():
            size = len(variants) if has_variants else 1
            if row not in selection.ranks and (size <= room or cases <= MAX_CASES):
                selection.ranks[row], selection.sizes[row] = rank, size
                room -= size
    return selection


def _by_number(row: str) -> str:
    """So that case 100 comes before case 1009, and after case 99."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), row)


def _fallen_key(result: Result, signs: dict[str, int]) -> str | None:
    """Return the key on which a case fell furthest. A time or a cost counts only if no score fell."""
    if not result.baseline:
        return None
    scores, before = result.scores, result.baseline.scores
    falls = {key: signs.get(key, 0) * (before[key] - scores[key]) for key in scores if key in before}
    fallen = [key for key, fall in falls.items() if fall > 0]
    return max(fallen, key=lambda key: (not is_named_like_a_measure(key), falls[key]), default=None)


def _lacks_a_result(result: Result) -> bool:
    return result.outcome in FAULTY or not result.scores
