"""Makes a run the standard that later ones are held to: in a file to commit, or in the store."""

import heapq
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from potato_xdist.config.thresholds import USAGE_KEYS
from potato_xdist.errors import InputError, UsageError, WriteError
from potato_xdist.model.results import Json, function_of, owner_of
from potato_xdist.model.table import RunData
from potato_xdist.scoring.baseline.comparison import Baseline, Pairing
from potato_xdist.scoring.baseline.sensitivity import smallest_drops
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.losses import Losses
from potato_xdist.store import baseline_file, latest
from potato_xdist.store.backends import Store
from potato_xdist.store.baseline_file import Line
from potato_xdist.store.left_out import left_out
from potato_xdist.store.record import Record, reading
from potato_xdist.util.private_folder import make_private_folder
from potato_xdist.util.text import counted, listing
from potato_xdist.util.whole_files import whole_file


@dataclass
class Request:
    """The options of `accept`."""

    to: Path | None = None
    reason: str | None = None
    only_new: bool = False
    allow_partial: bool = False
    unscored: str | None = None  # in place of the run's own setting


class Accepted(NamedTuple):
    path: Path
    cases: int
    added: list[Line]
    removed: list[Line]
    kept: int  # cases that the run left out
    smallest_drops: dict[str, float]  # that the baseline can show, by key
    is_repeated: bool


class _Old(NamedTuple):
    """The baseline that is being replaced."""

    run: RunData
    head: Json
    lines: list[Line]


def accept(record: Record, store: Store, request: Request) -> Accepted:
    record.require_whole()
    if not record.table.scores:
        raise InputError(
            f"{record.id} has no scores. Name another run; `potato-xdist list` shows them. "
            "To compare which tests pass, record one with --potato-evals."
        )
    old = _in_file(request.to, record, store) if request.to else _in_store(store, record)
    gate = replace(record.gate, unscored=request.unscored or record.gate.unscored)
    evidence = Evidence(record, gate, old and Pairing(record, Baseline("", old.run)))
    subjects = [rule.subject for rule in gate.rules] or sorted(record.table.scores.keys() - USAGE_KEYS)
    losses = evidence.losses_of(subjects)
    if not request.allow_partial:
        _refuse_missing_scores(record, evidence, subjects, losses)

    new = {line.id: line for line in baseline_file.lines_of(record)}
    before = {line.id: line for line in old.lines} if old else {}
    kept = left_out(record, old.run.table, if_unseen=True) if old else set()
    unfinished = {record.table.ids[row] for row in evidence.finder.unfinished_loops()}
    kept.update(case for case in before.keys() - new.keys() if owner_of(case, unfinished))
    for case in {trial.id for trial in losses.covered} & before.keys():
        if case not in new or not new[case].has_a_score:  # one unlucky trial must not cost a case its score
            new[case] = before[case]
    unscored = {case for case, line in before.items() if not line.has_a_score}
    added = [line for case, line in new.items() if case not in before or (case in unscored and line.has_a_score)]
    removed = [line for case, line in before.items() if case not in new and case not in kept]
    if old and (kept or request.only_new):
        _refuse_a_changed_direction(record, old)
    if old and request.only_new:
        head, lines = dict(old.head), _with_changes(old.lines, added, removed)
    else:
        head = _head(record, request.reason)
        lines = sorted([*new.values(), *(before[case] for case in kept if case in before)], key=lambda line: line.id)
    if record.findings.derives_passed:
        head["metadata"]["derives_passed"] = True
    if record.findings.spending.has_shared_answers:
        head["metadata"]["has_shared_answers"] = True
    _note_older_usage(head, record, old, lines)
    _add_directions(head, record, old, {key for line in lines for key in line.scores})

    path = request.to or latest.accepted_path(store, record.dataset, record.suite)
    if not request.to:
        make_private_folder(store.folder)
        head["metadata"] = {"since": _place_in(store, record), **head["metadata"]}
        head["metadata"]["has_older_lines"] = bool(kept or (old and request.only_new))
    try:
        with whole_file(path) as file:
            file.writelines(baseline_file.encode(head, lines))
    except OSError as error:
        raise WriteError(f"can't write {path}: {error.strerror}. Choose another path.") from None
    keys = dict.fromkeys(evidence.scores.resolve(subject).key for subject in subjects)
    drops = {} if old and request.only_new else smallest_drops(record, keys)
    return Accepted(path, len(lines), added if old else [], removed, len(kept), drops, evidence.scores.is_repeated)


def _in_file(path: Path, record: Record, store: Store) -> _Old | None:
    with reading(path):
        content = path.read_bytes() if path.exists() else b""
    if not content.strip():
        return None
    if baseline_file.MARK.encode() not in content:
        raise UsageError(f"{path} exists, and is not a baseline file. Choose another path, or delete it first.")
    old = Record.at(path)
    if (old.dataset, old.suite) != (record.dataset, record.suite):
        fitting = [each.id for each in store.records() if (each.dataset, each.suite) == (old.dataset, old.suite)]
        example = f", such as {fitting[0]}" if fitting else ""
        raise UsageError(
            f"{record.id} is of the experiment {record.dataset!r} (suite {record.suite!r}), but {path} is of "
            f"{old.dataset!r} (suite {old.suite!r}). Name a run of that one{example}. "
            "To replace the baseline all the same, delete the file first."
        )
    document = old.document()
    with reading(path):
        return _Old(old, document, baseline_file.lines_in(document))


def _in_store(store: Store, record: Record) -> _Old | None:
    """What `latest` holds runs to: the accepted run or, until there is one, the oldest of the fullest green records."""
    path = latest.accepted_path(store, record.dataset, record.suite)
    if path.exists():
        return _in_file(path, record, store)
    _, records = latest.history(store, record.dataset, record.suite)
    green = [each for each in latest.eligible(records, ()) if not each.is_same_run(record)]
    if not green:
        return None
    old = max(green, key=lambda each: each.size)
    head = _head(old, None)
    head["metadata"]["since"] = old.number
    return _Old(old, head, list(baseline_file.lines_of(old)))


def _refuse_missing_scores(record: Record, evidence: Evidence, subjects: Collection[str], losses: Losses) -> None:
    lacking = {trial.id for trial in losses.uncovered}
    lacking.update(record.table.ids[row] for row in evidence.finder.unfinished_loops())
    for subject in subjects:
        missing = evidence.missing_of(subject)
        unasked = missing.unknown_functions | missing.changed_functions
        lacking.update(case for case in missing.loops if function_of(case) not in unasked)
    if lacking:
        cases = f"{counted(len(lacking), 'case')} with an error or a missing score"
        if evidence.gate.allowed_loss is not None:
            cases += f", which --potato-unscored={evidence.gate.unscored} doesn't cover"
        raise InputError(
            f"{record.id} can't be a baseline, as it has {cases}: {listing(sorted(lacking), 3)}. "
            "After an outage, run pytest again with --potato-resume. To accept it as it is, add --allow-partial."
        )


def _refuse_a_changed_direction(record: Record, old: _Old) -> None:
    """A baseline has one direction for a key, so its old lines can't stand beside new ones that mean the opposite."""
    before = old.run.table.directions
    for key, ways in sorted(record.table.directions.items()):
        if before.get(key, ways).keys() != ways.keys():
            raise InputError(
                f"{key!r} has the other direction in the old baseline, so none of its scores can be kept. "
                "Accept a run of all the cases, without --only-new."
            )


def _with_changes(lines: Sequence[Line], added: list[Line], removed: list[Line]) -> list[Line]:
    """The last line stays last. It alone has no comma, so a line after it would change it."""
    gone = {line.id for line in (*removed, *added)}
    staying = [line for line in lines if line.id not in gone]
    return [*heapq.merge(staying[:-1], added, key=lambda line: line.id), *staying[-1:]]


def _head(record: Record, reason: str | None) -> Json:
    head: Json = {name: record.head.get(name) for name in ("id", "dataset_name", "name", "created_at")}
    known = {name: record.metadata[name] for name in ("edits", "models") if record.metadata.get(name)}
    return head | {"metadata": {"git_sha": record.metadata.get("git_sha"), **known, "reason": reason}}


def _note_older_usage(head: Json, record: Record, old: _Old | None, lines: Sequence[Line]) -> None:
    """The file is written in the newest format, but a line from an older file or record keeps its meaning."""
    kept = {id(line) for line in old.lines} if old else set()
    head["metadata"].pop("usage_may_include_judges", None)
    for line in lines:
        source = old.run if old and id(line) in kept else record
        if source.findings.usage_may_include_judges and line.scores.keys() & USAGE_KEYS:
            head["metadata"]["usage_may_include_judges"] = True
            return


def _add_directions(head: Json, record: Record, old: _Old | None, keys: set[str]) -> None:
    logged = (old.run.table.directions if old else {}) | record.table.directions
    if directions := {key: min(ways) for key, ways in sorted(logged.items()) if len(ways) == 1 and key in keys}:
        head["lower_is_better"] = directions | head.get("lower_is_better", {})


def _place_in(store: Store, record: Record) -> int:
    """The number of the last record that `latest` is to pass over."""
    records = store.records()
    if any(record.is_same_run(each) for each in records):
        return record.number
    return max((each.number for each in records), default=0)
