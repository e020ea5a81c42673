"""Makes a run the standard that later ones are held to: in a file to commit, or in the store."""

import heapq
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from potato_xdist.config.gate import PASSED, USAGE_KEYS, Gate
from potato_xdist.errors import InputError, WriteError
from potato_xdist.model.results import Json, function_of, owner_of
from potato_xdist.model.table import RunData
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.baseline.sensitivity import smallest_drops
from potato_xdist.scoring.evidence import Evidence
from potato_xdist.scoring.scores.losses import Losses
from potato_xdist.store import baseline_file, baselines
from potato_xdist.store.backends import Store
from potato_xdist.store.baseline_file import BaselineLine
from potato_xdist.store.baselines import left_out
from potato_xdist.store.old_baseline import OldBaseline, Rename, find_renames, name_in_file
from potato_xdist.store.record import Record
from potato_xdist.util.files import make_private_folder, whole_file
from potato_xdist.util.text import counted, listing

_BEYOND_NOISE = 1.2  # the smallest drop is an estimate, so it has grown only if it is this many times the old one


@dataclass
class AcceptOptions:
    """The options of `potato-xdist accept`, or what --potato-accept and --potato-accept-new stand for."""

    to: Path | None = None
    reason: str | None = None
    only_new: bool = False
    allow_partial: bool = False
    unscored: str | None = None  # in place of the run's own setting
    force: bool = False  # accept a run that is older than the baseline
    is_from_pytest: bool = False  # then skipped cases keep their lines, and a merge conflict is mended
    repeat: int | None = None  # the trials that the run was asked for, if that is known


class RunToAccept(NamedTuple):
    """A complete run, recorded or not. `head` is that of its record."""

    run: RunData
    head: Json
    gate: Gate


@dataclass
class CaseChanges:
    """How the cases of a run differ from the old baseline's."""

    added: list[BaselineLine]
    removed: list[BaselineLine]
    renamed: list[Rename]
    rerun: list[Rename]  # the cases that both have, under one id
    kept: set[str]  # old cases that the run left out
    skipped: set[str]  # old cases that it skipped, and that keep their lines


class Accepted(NamedTuple):
    path: Path
    cases: int
    difference: CaseChanges
    is_first: bool
    has_old_scores: bool  # for the cases that were renamed, or run again
    keys: list[str]  # those of the gate, or else all
    smallest_drops: dict[str, float]  # that the baseline can show, by key
    grown_drops: dict[str, tuple[float, float]]  # before and after, where it can show less than the old one
    is_repeated: bool
    unaccepted: int  # new cases that were skipped, and so have no line


def accept_record(record: Record, store: Store, request: AcceptOptions) -> Accepted:
    record.require_whole()
    if not record.table.scores:
        raise InputError(
            f"{record.id} has no scores. Name another run; `potato-xdist list` shows them. "
            "To compare which tests pass, record one with --potato-evals."
        )
    old = OldBaseline.in_file(request.to) if request.to else _in_store(store, record)
    if old and not old.is_of(record.dataset, record.suite):
        fitting = [each.id for each in store.records() if old.is_of(each.dataset, each.suite)]
        remedy = "Name a run of that one" + (f", such as {fitting[0]}" if fitting else "")
        old.require_same_series(record.dataset, record.suite, record.id, remedy)
    if old and old.run.is_baseline_file and not request.force:
        _refuse_an_older_run(record, old.run)
    candidate = RunToAccept(record, record.head, record.gate)
    if request.to:
        return _accept(candidate, old, request, request.to)
    make_private_folder(store.folder)
    path = baselines.accepted_path(store, record.dataset, record.suite)
    return _accept(candidate, old, request, path, since=_place_in(store, record))


def accept_fresh_run(candidate: RunToAccept, request: AcceptOptions) -> Accepted:
    """Accept the run that pytest has just made."""
    assert request.to
    return _accept(candidate, OldBaseline.in_file(request.to, mends_conflicts=True), request, request.to)


def when(head: Json) -> str:
    """Return the time at which a run was made."""
    return f"{datetime.fromisoformat(head['created_at']).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _accept(
    candidate: RunToAccept, old: OldBaseline | None, request: AcceptOptions, path: Path, since: int | None = None
) -> Accepted:
    """`since` is for a baseline in the store: the number of the last record that `latest` is to pass over."""
    run = candidate.run
    gate = replace(candidate.gate, unscored=request.unscored or candidate.gate.unscored)
    evidence = Evidence(run, gate, old and Pairing(run, Baseline("", old.run)))
    subjects = [rule.subject for rule in gate.rules] or sorted(run.table.scores.keys() - USAGE_KEYS)
    losses = evidence.losses_of(subjects)
    skipped = _skipped_cases(run) if request.is_from_pytest else set()
    if not request.allow_partial:
        _refuse_missing_scores(candidate, evidence, subjects, losses, skipped, request)

    new = {line.id: line for line in baseline_file.lines_of(run) if line.id not in skipped}
    before = {line.id: line for line in old.lines} if old else {}
    for case in {trial.id for trial in losses.covered} & before.keys():
        if case not in new or not new[case].has_a_score:  # one unlucky trial must not cost a case its score
            new[case] = before[case]
    kept = _left_out(evidence, old, new) if old else set()
    still_there = _skipped_lines(run, old, new, skipped) - kept if old and request.is_from_pytest else set()
    difference = _compare(before, new, kept, still_there)

    adds_to_old = bool(old and request.only_new)
    if old and adds_to_old:
        coming = [*difference.added, *(rename.with_old_scores for rename in difference.renamed)]
        going = [*difference.removed, *(rename.old for rename in difference.renamed)]
        head, lines = dict(old.head), _with_changes(old.lines, sorted(coming, key=lambda line: line.id), going)
        fresh = difference.added
    else:
        head = _head(candidate.head, request.reason, request.repeat)
        head["dataset_name"] = head["dataset_name"] or (old.run.dataset if old else "")
        staying = (before[case] for case in kept | still_there if case in before)
        lines = sorted([*new.values(), *staying], key=lambda line: line.id)
        fresh = [line for line in new.values() if line is not before.get(line.id)]
    if not (run.table.scores or (adds_to_old and (kept or still_there))):
        raise InputError("no case has a score to accept. To accept which tests pass, add --potato-evals=all.")
    fresh_ids = {line.id for line in fresh}
    _describe_lines(head, run, fresh, old, [line for line in lines if line.id not in fresh_ids])
    if since is not None:
        head["metadata"] = {"since": since, **head["metadata"], "has_older_lines": bool(kept or adds_to_old)}
    _write(path, head, lines, request)

    keys = list(dict.fromkeys(evidence.scores.resolve(subject).key for subject in subjects))
    return Accepted(
        path,
        len(lines),
        difference,
        is_first=not old,
        has_old_scores=adds_to_old,
        keys=keys,
        smallest_drops={} if adds_to_old else smallest_drops(run, keys),
        grown_drops=_grown_drops(old.run, Record.at(path), keys) if old and not adds_to_old else {},
        is_repeated=evidence.scores.is_repeated,
        unaccepted=len(set(map(name_in_file, skipped)).difference(map(name_in_file, before))),
    )


def _write(path: Path, head: Json, lines: Sequence[BaselineLine], request: AcceptOptions) -> None:
    try:
        with whole_file(path) as file:
            file.writelines(baseline_file.encode(head, lines))
    except OSError as error:
        remedy = (
            "Fix that, then add --potato-resume to this command" if request.is_from_pytest else "Choose another path"
        )
        raise WriteError(f"can't write {path}: {error.strerror}. {remedy}.") from None


def _in_store(store: Store, record: Record) -> OldBaseline | None:
    """What `latest` holds runs to: the accepted run or, until there is one, the oldest of the fullest green records."""
    path = baselines.accepted_path(store, record.dataset, record.suite)
    if path.exists():
        return OldBaseline.in_file(path)
    _, records = baselines.history(store, record.dataset, record.suite)
    green = [each for each in baselines.eligible(records, ()) if not each.is_same_run(record)]
    if not green:
        return None
    old = max(green, key=lambda each: each.size)
    head = _head(old.head, None, None)
    head["metadata"]["since"] = old.number
    return OldBaseline(old, head, list(baseline_file.lines_of(old)))


def _skipped_cases(run: RunData) -> set[str]:
    """Return the cases of which every trial was skipped, by a mark or as it ran."""
    table = run.table
    ran = {case for case, outcome in zip(table.ids, table.outcomes, strict=True) if outcome != "skipped"}
    # A loop that was skipped part of the way through has run, as its rows show.
    return set(table.ids) - ran - set(table.parents.values())


def _left_out(evidence: Evidence, old: OldBaseline, new: Collection[str]) -> set[str]:
    """Return the old cases that the user chose not to run, and those that an unfinished loop didn't reach."""
    unfinished = {evidence.table.ids[row] for row in evidence.finder.unfinished_loops()}
    unreached = (line.id for line in old.lines if line.id not in new and owner_of(line.id, unfinished))
    moved = _in_moved_files(old, new, evidence.run.findings.selection.deselected)
    return left_out(evidence.run, old.run.table, if_unseen=True).union(unreached, moved)


def _in_moved_files(old: OldBaseline, new: Collection[str], unrun: Collection[str]) -> set[str]:
    """Return the old cases that may be among the `unrun` ones under another file's name. Only a run can tell."""
    cases = set(unrun)
    names = set(map(name_in_file, cases - {owner_of(line.id, cases) for line in old.lines}))
    return {line.id for line in old.lines if line.id not in new and owner_of(name_in_file(line.id), names)}


def _skipped_lines(run: RunData, old: OldBaseline, new: Collection[str], skipped: set[str]) -> set[str]:
    """Return the old cases that were only skipped, as for a missing key, by themselves or with their file or folder."""
    owners = skipped.union(run.findings.skipped_modules)
    folders = tuple(f"{module}/" for module in run.findings.skipped_modules)
    absent = (line for line in old.lines if line.id not in new)
    return _in_moved_files(old, new, skipped).union(
        line.id
        for line in absent
        if any(owner_of(name, owners) or name.startswith(folders) for name in (line.id, line.test or line.id))
    )


def _compare(
    before: dict[str, BaselineLine], new: dict[str, BaselineLine], kept: set[str], skipped: set[str]
) -> CaseChanges:
    gone = [line for case, line in before.items() if case not in new and case not in kept and case not in skipped]
    come = [line for case, line in new.items() if case not in before]
    renamed = find_renames([line for line in gone if line.has_a_score], come, kept | (before.keys() & new.keys()))
    paired = {line.id for rename in renamed for line in rename}
    scored_at_last = {case for case in before.keys() & new.keys() if new[case].has_a_score > before[case].has_a_score}
    return CaseChanges(
        added=[line for case, line in new.items() if case in scored_at_last or not (case in before or case in paired)],
        removed=[line for line in gone if line.id not in paired],
        renamed=renamed,
        rerun=[Rename(before[case], line) for case, line in new.items() if case in before],
        kept=kept,
        skipped=skipped,
    )


def _refuse_an_older_run(record: Record, old: Record) -> None:
    if record.head["timestamp"] < old.head["timestamp"]:
        raise InputError(
            f"{record.id} was made at {when(record.head)}, so it is older than the baseline, which is from "
            f"{when(old.head)}. Accept a newer run. To go back to this one on purpose, add --force."
        )


def _refuse_missing_scores(
    candidate: RunToAccept,
    evidence: Evidence,
    subjects: Collection[str],
    losses: Losses,
    skipped: set[str],
    request: AcceptOptions,
) -> None:
    lacking = {trial.id for trial in losses.uncovered}
    lacking.update(evidence.table.ids[row] for row in evidence.finder.unfinished_loops())
    for subject in subjects:
        missing = evidence.missing_of(subject)
        unasked = missing.unknown_functions | missing.changed_functions
        lacking.update(case for case in missing.loops if function_of(case) not in unasked)
    if lacking := {case for case in lacking if not owner_of(case, skipped)}:
        cases = f"{counted(len(lacking), 'case')} with an error or a missing score"
        if evidence.gate.allowed_loss is not None:
            cases += f", which --potato-unscored={evidence.gate.unscored} doesn't cover"
        name, remedy = (
            candidate.head["id"],
            "run pytest again with --potato-resume. To accept it as it is, add --allow-partial",
        )
        if request.is_from_pytest:
            name, remedy = "this run", "add --potato-resume to this command"
        raise InputError(
            f"{name} can't be a baseline, as it has {cases}: {listing(sorted(lacking), 3)}. After an outage, {remedy}."
        )


def _with_changes(
    lines: Sequence[BaselineLine], added: list[BaselineLine], removed: list[BaselineLine]
) -> list[BaselineLine]:
    """The last line stays last. It alone has no comma, so a line after it would change it."""
    gone = {line.id for line in (*removed, *added)}
    staying = [line for line in lines if line.id not in gone]
    return [*heapq.merge(staying[:-1], added, key=lambda line: line.id), *staying[-1:]]


def _head(of_record: Json, reason: str | None, repeat: int | None) -> Json:
    head: Json = {name: of_record.get(name) for name in ("id", "dataset_name", "name", "created_at")}
    metadata = of_record["metadata"] | {"repeat": repeat}
    known = {name: metadata[name] for name in ("edits", "models", "repeat") if metadata.get(name)}
    return head | {"metadata": {"git_sha": metadata.get("git_sha"), **known, "reason": reason}}


def _describe_lines(
    head: Json, run: RunData, fresh: Sequence[BaselineLine], old: OldBaseline | None, older: Sequence[BaselineLine]
) -> None:
    """Say in the head what the scores mean. The `fresh` lines are the run's, and the `older` ones the old baseline's.

    A file has one meaning for a key, so this raises if the two kinds of line disagree.
    """
    sources = [(run, fresh), (old.run, older)] if old else [(run, fresh)]
    keys = [{key for line in lines for key in line.scores} for _, lines in sources]
    findings = [(source.findings, own) for (source, _), own in zip(sources, keys, strict=True) if own]
    is_derived = {each.derives_passed for each, own in findings if PASSED in own}
    if len(is_derived) > 1:
        raise InputError(_cannot_keep(f"{PASSED!r} is logged by the tests on one side, and their outcome on the other"))
    directions = old.run.table.directions if old else {}
    for key, ways in sorted(run.table.directions.items()) if older else ():
        if directions.get(key, ways).keys() != ways.keys():
            raise InputError(_cannot_keep(f"{key!r} has the other direction in the old baseline"))

    facts = {
        "derives_passed": True in is_derived,
        "has_shared_answers": any(each.spending.has_shared_answers for each, _ in findings),
        # The file is written in the newest format, but a line from an older file or record keeps its meaning.
        "usage_may_include_judges": any(
            each.usage_may_include_judges and own.intersection(USAGE_KEYS) for each, own in findings
        ),
    }
    head["metadata"] = {name: value for name, value in (head["metadata"] | facts).items() if facts.get(name, True)}
    logged, present = directions | run.table.directions, set().union(*keys)
    if known := {key: min(ways) for key, ways in sorted(logged.items()) if len(ways) == 1 and key in present}:
        head["lower_is_better"] = known | head.get("lower_is_better", {})


def _cannot_keep(reason: str) -> str:
    return f"{reason}, so the old scores can't be kept. Accept a run of all the cases, as with --potato-accept."


def _grown_drops(old: RunData, new: RunData, keys: Collection[str]) -> dict[str, tuple[float, float]]:
    before, after = smallest_drops(old, keys), smallest_drops(new, keys)
    return {key: (before[key], drop) for key, drop in after.items() if drop > _BEYOND_NOISE * before.get(key, drop)}


def _place_in(store: Store, record: Record) -> int:
    """The number of the last record that `latest` is to pass over."""
    records = store.records()
    if any(record.is_same_run(each) for each in records):
        return record.number
    return max((each.number for each in records), default=0)
