"""This module says what `accept` and --potato-accept did to the baseline."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.results import Json
from potato_xdist.reports import terminal, view
from potato_xdist.store.acceptance import Accepted, time_of_run
from potato_xdist.store.baseline_file import BaselineLine
from potato_xdist.store.old_baseline import Rename
from potato_xdist.store.record import Record
from potato_xdist.util.files import command_line
from potato_xdist.util.text import counted, listing, number, shorten

_MOST_KEYS = 5
_MOST_RENAMES = 10


def render(record: Record, accepted: Accepted, is_in_store: bool) -> list[terminal.Line]:
    """Return the lines that `accept` prints. `is_in_store` is false if it wrote a baseline file to commit."""
    about = f"experiment {record.experiment}, {view.description(record.head)}, {counted(accepted.cases, 'case')}"
    title = f"accepted {record.id} ({about})"
    commit = f"commit {view.commit(record.head)}" if view.commit(record.head) else "no known commit"
    lines = [
        f"the run was made at {time_of_run(record.head)}, from {commit}",
        *_changes(accepted),
        *_sensitivity(accepted),
    ]
    if is_in_store:
        lines.append("`latest` now starts from it.")
    else:
        lines.append(f"Commit {accepted.path}, and gate with {command_line([f'--potato-baseline={accepted.path}'])}")
    plain: list[terminal.Line] = [(line, "") for line in lines]
    return terminal.escaped([(title, "bold"), *plain])


def after_pytest(accepted: Accepted, rules_out_of_reach: Sequence[str]) -> list[str]:
    """Return the lines for pytest's summary. `rules_out_of_reach` is what the next gated run would be told."""
    lines = [f"wrote {accepted.path}, with {counted(accepted.cases, 'case')}. Commit it.", *_changes(accepted)]
    if rules_out_of_reach:
        return [
            *lines,
            "warning: this baseline is too small for its gate. A gated run will say:",
            *(f"  {line}" for line in rules_out_of_reach),
        ]
    return [*lines, *_sensitivity(accepted)]


def as_data(record: Record, accepted: Accepted) -> Json:
    """Return what `accept --json` prints."""
    difference = accepted.difference
    added = [] if accepted.is_first else difference.added
    return {
        "accepted": record.id,
        "created_at": record.head["created_at"],
        "commit": record.metadata.get("git_sha") or None,
        "cases": accepted.cases,
        "path": str(accepted.path),
        "added": {"cases": len(added), "means": _means(added)},
        "removed": {"cases": len(difference.removed), "means": _means(difference.removed)},
        "renamed": {old.id: new.id for old, new in difference.renamed},
        "kept": len(difference.kept),
        "smallest_drops": {key: drop if drop < math.inf else None for key, drop in accepted.smallest_drops.items()},
    }


def _changes(accepted: Accepted) -> Iterator[str]:
    """Say how the scores moved, and which cases were renamed, added, removed or kept."""
    difference = accepted.difference
    if not accepted.has_old_scores:
        yield from _moves([*difference.rerun, *difference.renamed], accepted.keys)
    if renamed := difference.renamed:
        kept = ", with the old scores" if accepted.has_old_scores else ""
        yield f"renamed {counted(len(renamed), 'case')}{kept}:"
        yield from (f"  {shorten(old.id, 300)} -> {shorten(new.id, 300)}" for old, new in renamed[:_MOST_RENAMES])
        if renamed[_MOST_RENAMES:]:
            yield f"  and {len(renamed) - _MOST_RENAMES:,} more, which the file's diff shows"
    for what, lines in (("added", difference.added), ("removed", difference.removed)):
        if lines:
            means = listing([f"{key} {number(mean)}" for key, mean in _means(lines).items()], _MOST_KEYS)
            yield f"{what} {counted(len(lines), 'case')}: {means or 'no scores'}"
    if difference.added and difference.removed:
        yield "  If the added cases replace the removed ones, compare those means: a drop between them is now accepted."
    if difference.kept:
        yield f"kept {counted(len(difference.kept), 'case')} that the run left out"
    if difference.skipped:
        yield f"kept the old scores of {counted(len(difference.skipped), 'skipped case')}. pytest -rs shows why."
    if accepted.unaccepted:
        yield f"didn't add {counted(accepted.unaccepted, 'skipped case')}. pytest -rs shows why."


def _moves(pairs: Sequence[Rename], keys: Sequence[str]) -> Iterator[str]:
    """Say how each key's mean moved, over the cases that have it in both the old line and the new one."""
    for key in keys:
        old_means = []
        new_means = []
        for old, new in pairs:
            old_mean, new_mean = _mean(old, key), _mean(new, key)
            if old_mean is not None and new_mean is not None:
                old_means.append(old_mean)
                new_means.append(new_mean)
        if new_means:
            before, after = fmean(old_means), fmean(new_means)
            move = f"stays at {number(after)}" if math.isclose(before, after) else view.movement(before, after)
            yield f"{key} {move}, in {counted(len(new_means), 'case')}"


def _sensitivity(accepted: Accepted) -> Iterator[str]:
    """Say how small a drop the new baseline can show, and warn if the old one could show a smaller one."""
    drops = [
        f"{key} {number(drop)}" if drop < math.inf else f"{key} none (too few cases)"
        for key, drop in accepted.smallest_drops.items()
        if drop
    ]
    if drops:
        yield f"the smallest drop that it can show is about: {listing(drops, _MOST_KEYS)}"
    for key, (before, after) in accepted.grown_drops.items():
        now = f"about {number(after)}" if after < math.inf else "none at all"
        yield f"warning: the smallest visible drop in {key} grew, from about {number(before)} to {now}."
    if drops and not accepted.is_repeated:
        yield "  If scores vary from run to run, a baseline made with --potato-repeat=5 shows smaller ones."


def _mean(line: BaselineLine, key: str) -> float | None:
    """Return the mean of one case's trials, or None if it has no score for the key."""
    scores = [score for score in line.trials(key) if score is not None]
    return fmean(scores) if scores else None


def _means(lines: list[BaselineLine]) -> dict[str, float]:
    """Return the mean of each key over these cases, apart from usage."""
    by_key = defaultdict(list)
    for line in lines:
        for key in line.scores.keys() - USAGE_KEYS:
            mean = _mean(line, key)
            if mean is not None:
                by_key[key].append(mean)
    return {key: fmean(by_key[key]) for key in sorted(by_key)}
