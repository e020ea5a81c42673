"""What `accept` says of the baseline that it wrote."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.model.results import Json
from potato_xdist.reports import terminal, view
from potato_xdist.store.acceptance import Accepted
from potato_xdist.store.baseline_file import Line
from potato_xdist.store.record import Record
from potato_xdist.util.portable import command_line
from potato_xdist.util.text import counted, escape_for_terminal, listing, number

_KEYS = 5


def render(record: Record, accepted: Accepted, is_in_store: bool) -> list[terminal.Line]:
    about = f"experiment {record.dataset}, {view.description(record.head)}, {counted(accepted.cases, 'case')}"
    title = f"accepted {record.id} ({about})"
    lines = [*_changes(accepted), *_sensitivity(accepted)]
    if is_in_store:
        lines.append("`latest` now starts from it.")
    else:
        lines.append(f"Commit {accepted.path}, and gate with {command_line([f'--potato-baseline={accepted.path}'])}")
    plain: list[terminal.Line] = [(escape_for_terminal(line), "") for line in lines]
    return [(escape_for_terminal(title), "bold"), *plain]


def as_data(run: str, accepted: Accepted) -> Json:
    return {
        "accepted": run,
        "cases": accepted.cases,
        "path": str(accepted.path),
        "added": {"cases": len(accepted.added), "means": _means(accepted.added)},
        "removed": {"cases": len(accepted.removed), "means": _means(accepted.removed)},
        "kept": accepted.kept,
        "smallest_drops": {key: drop if drop < math.inf else None for key, drop in accepted.smallest_drops.items()},
    }


def _changes(accepted: Accepted) -> Iterator[str]:
    for what, lines in (("added", accepted.added), ("removed", accepted.removed)):
        if lines:
            means = listing([f"{key} {number(mean)}" for key, mean in _means(lines).items()], _KEYS)
            yield f"{what} {counted(len(lines), 'case')}: {means or 'no scores'}"
    if accepted.kept:
        yield f"kept {counted(accepted.kept, 'case')} that the run left out"


def _sensitivity(accepted: Accepted) -> Iterator[str]:
    drops = [
        f"{key} {number(drop)}" if drop < math.inf else f"{key} none (too few cases)"
        for key, drop in accepted.smallest_drops.items()
        if drop
    ]
    if drops:
        yield f"the smallest drop that it can show is about: {listing(drops, _KEYS)}"
    if drops and not accepted.is_repeated:
        yield "  If scores vary from run to run, a baseline made with --potato-repeat=5 shows smaller ones."


def _means(lines: list[Line]) -> dict[str, float]:
    by_key = defaultdict(list)
    for line in lines:
        for key in line.scores.keys() - USAGE_KEYS:
            if scores := [score for score in line.trials(key) if score is not None]:
                by_key[key].append(fmean(scores))
    return {key: fmean(by_key[key]) for key in sorted(by_key)}
