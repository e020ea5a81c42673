"""What `accept` says of the baseline that it wrote."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.results import Json
from potato_xdist.reports import terminal, view
from potato_xdist.store.acceptance import Accepted, when
from potato_xdist.store.baseline_file import BaselineLine
from potato_xdist.store.old_baseline import Rename
from potato_xdist.store.record import Record
from potato_xdist.util.files import command_line
from potato_xdist.util.text import apart, counted, escape_for_terminal, listing, number, shorten

_KEYS = 5
_RENAMES = 10


def render(record: Record, accepted: Accepted, is_in_store: bool) -> list[terminal.Line]:
    about = f"experiment {record.dataset}, {view.description(record.head)}, {counted(accepted.cases, 'case')}"
    title = f"accepted {record.id} ({about})"
    commit = f"commit {view.commit(record.head)}" if view.commit(record.head) else "no known commit"
    lines = [f"the run was made at {when(record.head)}, from {commit}", *_changes(accepted), *_sensitivity(accepted)]
    if is_in_store:
        lines.append("`latest` now starts from it.")
    else:
        lines.append(f"Commit {accepted.path}, and gate with {command_line([f'--potato-baseline={accepted.path}'])}")
    plain: list[terminal.Line] = [(escape_for_terminal(line), "") for line in lines]
    return [(escape_for_terminal(title), "bold"), *plain]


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
    difference = accepted.difference
    if not accepted.has_old_scores:
        yield from _moves([*difference.rerun, *difference.renamed], accepted.keys)
    if renamed := difference.renamed:
        kept = ", with the old scores" if accepted.has_old_scores else ""
        yield f"renamed {counted(len(renamed), 'case')}{kept}:"
        yield from (f"  {shorten(old.id, 300)} -> {shorten(new.id, 300)}" for old, new in renamed[:_RENAMES])
        if renamed[_RENAMES:]:
            yield f"  and {len(renamed) - _RENAMES:,} more, which the file's diff shows"
    for what, lines in (("added", difference.added), ("removed", difference.removed)):
        if lines:
            means = listing([f"{key} {number(mean)}" for key, mean in _means(lines).items()], _KEYS)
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
    """Say how each key's mean moved, over the cases that have it on both sides."""
    for key in keys:
        means = [(_mean(old, key), _mean(new, key)) for old, new in pairs]
        if both := [(before, after) for before, after in means if before is not None and after is not None]:
            before, after = map(fmean, zip(*both, strict=True))
            move = f"stays at {number(after)}"
            if not math.isclose(before, after):
                move = "went from {} to {}".format(*apart(before, after))
            yield f"{key} {move}, in {counted(len(both), 'case')}"


def _sensitivity(accepted: Accepted) -> Iterator[str]:
    drops = [
        f"{key} {number(drop)}" if drop < math.inf else f"{key} none (too few cases)"
        for key, drop in accepted.smallest_drops.items()
        if drop
    ]
    if drops:
        yield f"the smallest drop that it can show is about: {listing(drops, _KEYS)}"
    for key, (before, after) in accepted.grown_drops.items():
        now = f"about {number(after)}" if after < math.inf else "none at all"
        yield f"warning: the smallest visible drop in {key} grew, from about {number(before)} to {now}."
    if drops and not accepted.is_repeated:
        yield "  If scores vary from run to run, a baseline made with --potato-repeat=5 shows smaller ones."


def _mean(line: BaselineLine, key: str) -> float | None:
    scores = [score for score in line.trials(key) if score is not None]
    return fmean(scores) if scores else None


def _means(lines: list[BaselineLine]) -> dict[str, float]:
    by_key = defaultdict(list)
    for line in lines:
        for key in line.scores.keys() - USAGE_KEYS:
            if (mean := _mean(line, key)) is not None:
                by_key[key].append(mean)
    return {key: fmean(by_key[key]) for key in sorted(by_key)}
