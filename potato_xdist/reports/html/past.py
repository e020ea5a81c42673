"""What the page shows of the earlier runs of each case."""

from collections import defaultdict
from collections.abc import Sequence

from potato_xdist.model.history import CaseHistory, History, KeyHistory
from potato_xdist.reports.html.cases import ListRow

RECENT_RUNS = 10
_MAX_SCORES = 400_000  # so in a large run, only the first keys have each case's recent scores


def habits(key: KeyHistory) -> dict[str, list[CaseHistory]]:
    return {"newly fail": key.newly_fail, "always fail": key.always_fail, "flaky": key.flaky}


def add_to_cases(rows: list[ListRow], keys: Sequence[KeyHistory]) -> None:
    """The most important key comes first."""
    cases = [case for row in rows for case in row.cases]
    by_case: dict[str, dict[str, str]] = defaultdict(dict)
    for key in keys:
        for habit, found in habits(key).items():
            for each in found:
                by_case[each.id][key.key] = habit
    with_scores = keys[: _MAX_SCORES // (RECENT_RUNS * max(1, len(cases)))]
    for case in cases:
        case.habits = by_case.get(case.id)
        recent = {key.key: key.scores.get(case.id, ())[-RECENT_RUNS:] for key in with_scores}
        case.recent = {key: scores for key, scores in recent.items() if any(each is not None for each in scores)}


def middle(history: History | None, key: str) -> float | None:
    """A score that is no better than this counts as a failure."""
    newest = history.runs[-1].keys.get(key) if history else None
    return sum(newest.range) / 2 if newest and newest.direction and newest.range else None
