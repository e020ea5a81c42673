"""This module accepts a run: it makes that run's scores the baseline, in a file to commit or in the store.

A case of the old baseline that the run didn't try keeps its line, so a run of a few tests loses nothing.
"""

import heapq
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from potato_xdist.config.gate import PASSED, USAGE_KEYS, Gate
from potato_xdist.errors import InputError, WriteError
from potato_xdist.model.results import Json, function_of, owner_of
from potato_xdist.model.table import RunData, RunFacts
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

# The smallest drop that a baseline can show is an estimate. It has grown only if it is this many times the old one.
_BEYOND_NOISE = 1.2


@dataclass
class AcceptOptions:
    """`AcceptOptions` are the options of `potato-xdist accept`, or what --potato-accept(-new) stands for."""

    to: Path | None = None  # the baseline file, or None for the store
    reason: str | None = None
    only_new: bool = False  # whether the cases that the baseline already has keep their old scores
    allow_partial: bool = False  # whether to accept a run with errors or missing scores
    unscored: str | None = None  # a value of --potato-unscored, in place of the run's own
    force: bool = False  # whether to accept a run that is older than the baseline
    is_from_pytest: bool = False  # If so, skipped cases keep their lines, and a merge conflict is mended.
    repeat: int | None = None  # the trials that the run was asked for, if that is known


class RunToAccept(NamedTuple):
    """A `RunToAccept` is a complete run, recorded or not. `head` is the head that its record has, or would have."""

    run: RunData
    head: Json
    gate: Gate


@dataclass
class CaseChanges:
    """`CaseChanges` says how the cases of a run differ from the old baseline's."""

    added: list[BaselineLine]  # new cases, and old ones that have a score for the first time
    removed: list[BaselineLine]
    renamed: list[Rename]
    rerun: list[Rename]  # the cases that both have, under one id
    kept: set[str]  # old cases that the run left out
    skipped: set[str]  # old cases that it skipped, and that keep their lines


class Accepted(NamedTuple):
    """`Accepted` describes the baseline that was just written, for the message that tells the user."""

    path: Path
    cases: int
    difference: CaseChanges
    is_first: bool  # whether there was no baseline before
    has_old_scores: bool  # whether the cases that were renamed, or run again, kept their old scores
    keys: list[str]  # those of the gate, or else all
    smallest_drops: dict[str, float]  # by key, the smallest drop that the baseline can show
    grown_drops: dict[str, tuple[float, float]]  # that drop before and after, for the keys where it has grown
    is_repeated: bool
    unaccepted: int  # how many new cases were skipped, and so have no line


class _LineSource(NamedTuple):
    """A `_LineSource` is a run that gives lines to the new baseline, with the keys that those lines have."""

    facts: RunFacts
    keys: set[str]

    @classmethod
    def of(cls, run: RunData, lines: Sequence[BaselineLine]) -> "_LineSource":
        return cls(run.facts, {key for line in lines for key in line.scores})


def accept_record(record: Record, store: Store, options: AcceptOptions) -> Accepted:
    """Accept a recorded run, as `potato-xdist accept` does. Raise if it can't be a baseline, or can't be written."""
    record.require_whole()
    if not record.table.scores:
        raise InputError(
            f"{record.id} has no scores. Name another run; `potato-xdist list` shows them. "
            "To compare which tests pass, record one with --potato-evals."
        )
    old = OldBaseline.in_file(options.to) if options.to else _old_baseline_in_store(store, record)
    if old and not old.is_of(record.experiment, record.suite):
        fitting = [other.id for other in store.records() if old.is_of(other.experiment, other.suite)]
        remedy = "Name a run of that one" + (f", such as {fitting[0]}" if fitting else "")
        old.require_same_series(record.experiment, record.suite, record.id, remedy)
    if old and old.run.is_baseline_file and not options.force:
        _refuse_an_older_run(record, old.run)
    candidate = RunToAccept(record, record.head, record.gate)
    if options.to:
        return _accept(candidate, old, options, options.to)
    make_private_folder(store.folder)
    path = baselines.accepted_path(store, record.experiment, record.suite)
    return _accept(candidate, old, options, path, since=_last_number_to_skip(store, record))


def accept_fresh_run(candidate: RunToAccept, options: AcceptOptions) -> Accepted:
    """Accept the run that pytest has just made."""
    assert options.to
    return _accept(candidate, OldBaseline.in_file(options.to, mends_conflicts=True), options, options.to)


def time_of_run(head: Json) -> str:
    """Return the time at which a run was made."""
    return f"{datetime.fromisoformat(head['created_at']).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def _accept(
    candidate: RunToAccept, old: OldBaseline | None, options: AcceptOptions, path: Path, since: int | None = None
) -> Accepted:
    """Write the new baseline to `path`, and describe it.

    `since` is for a baseline in the store. It is the number of the last record that `latest` is to pass over.

    Say the old baseline has [a], [b] and [c]. The run scored [a] and a new [d], while [b] was deselected and [c] is
    deleted. The new baseline has the run's lines for [a] and [d], and the old line for [b]. With `only_new`, it has
    the old line for [a] too.
    """
    gate = replace(candidate.gate, unscored=options.unscored or candidate.gate.unscored)
    evidence = Evidence(candidate.run, gate, old and Pairing(candidate.run, Baseline("", old.run)))
    # We read both runs from the evidence, as there they have the key `passed` if it is wanted.
    run = evidence.run
    old_run = evidence.pairing.baseline.run if evidence.pairing else None
    subjects = [rule.subject for rule in gate.rules] or sorted(run.table.scores.keys() - USAGE_KEYS)
    losses = evidence.losses_of(subjects)
    skipped = _skipped_cases(run) if options.is_from_pytest else set()
    if not options.allow_partial and (lacking := _cases_lacking_scores(evidence, subjects, losses, skipped)):
        raise InputError(_why_not_a_baseline(lacking, candidate.head["id"], gate, options))

    before = {line.id: line for line in old.lines} if old else {}
    new = _new_lines(run, before, losses, skipped)
    unrun = _unrun_cases(evidence, old, new) if old else set()
    only_skipped = _skipped_lines(run, old, new, skipped) - unrun if old and options.is_from_pytest else set()
    difference = _compare(before, new, unrun, only_skipped)

    adds_to_old = bool(old and options.only_new)
    if old and adds_to_old:
        head = dict(old.head)
        lines = _with_changes(old.lines, difference)
        fresh = difference.added
    else:
        head = _baseline_head(candidate.head, options.reason, options.repeat)
        head["dataset_name"] = head["dataset_name"] or (old.run.experiment if old else "")
        staying = (before[case] for case in unrun | only_skipped if case in before)
        lines = sorted([*new.values(), *staying], key=lambda line: line.id)
        fresh = [line for line in new.values() if line is not before.get(line.id)]
    may_have_no_scores = adds_to_old and (unrun or only_skipped)  # There may just have been nothing new to run.
    if not run.table.scores and not may_have_no_scores:
        raise InputError("no case has a score to accept. To accept which tests pass, add --potato-evals=all.")

    fresh_ids = {line.id for line in fresh}
    _describe_lines(head, run, fresh, old_run, older=[line for line in lines if line.id not in fresh_ids])
    if since is not None:
        head["metadata"] = {"since": since, **head["metadata"], "has_older_lines": bool(unrun or adds_to_old)}
    _write(path, head, lines, options)

    keys = list(dict.fromkeys(evidence.scores.resolve(subject).key for subject in subjects))
    return Accepted(
        path,
        cases=len(lines),
        difference=difference,
        is_first=not old,
        has_old_scores=adds_to_old,
        keys=keys,
        smallest_drops={} if adds_to_old else smallest_drops(run, keys),
        grown_drops=_grown_drops(old_run, Record.at(path), keys) if old_run and not adds_to_old else {},
        is_repeated=evidence.scores.is_repeated,
        unaccepted=len(set(map(name_in_file, skipped)).difference(map(name_in_file, before))),
    )


def _new_lines(
    run: RunData, before: dict[str, BaselineLine], losses: Losses, skipped: set[str]
) -> dict[str, BaselineLine]:
    """Return the run's lines by id.

    A case that has no score, and that --potato-unscored covers, gets its line from `before`. Otherwise one unlucky
    trial would cost it its score in the baseline.
    """
    lines = {line.id: line for line in baseline_file.lines_of(run) if line.id not in skipped}
    for case in {trial.id for trial in losses.covered} & before.keys():
        if case not in lines or not lines[case].has_a_score:
            lines[case] = before[case]
    return lines


def _write(path: Path, head: Json, lines: Sequence[BaselineLine], options: AcceptOptions) -> None:
    try:
        with whole_file(path) as file:
            file.writelines(baseline_file.encode(head, lines))
    except OSError as error:
        if options.is_from_pytest:
            remedy = "Fix that, then add --potato-resume to this command"
        else:
            remedy = "Choose another path"
        raise WriteError(f"can't write {path}: {error.strerror}. {remedy}.") from None


def _old_baseline_in_store(store: Store, record: Record) -> OldBaseline | None:
    """Return the baseline that `latest` holds this record's experiment and suite to, if there is one.

    It is the accepted run. Until there is one, it is the green record with the most cases, and the oldest of those.
    """
    path = baselines.accepted_path(store, record.experiment, record.suite)
    if path.exists():
        return OldBaseline.in_file(path)
    _, records = baselines.accepted_and_later_records(store, record.experiment, record.suite)
    green = [other for other in baselines.eligible(records, ()) if not other.is_same_run(record)]
    if not green:
        return None
    old = max(green, key=lambda other: other.size)
    head = _baseline_head(old.head, reason=None, repeat=None)
    head["metadata"]["since"] = old.number
    return OldBaseline(old, head, list(baseline_file.lines_of(old)))


def _skipped_cases(run: RunData) -> set[str]:
    """Return the cases of which every trial was skipped, by a mark or as it ran."""
    table = run.table
    ran = {case for case, outcome in zip(table.ids, table.outcomes, strict=True) if outcome != "skipped"}
    # A loop that was skipped part of the way through has run, as its rows show.
    return set(table.ids) - ran - set(table.parents.values())


def _unrun_cases(evidence: Evidence, old: OldBaseline, new: Collection[str]) -> set[str]:
    """Return the old cases that the user chose not to run, and those that an unfinished loop didn't reach."""
    unfinished = {evidence.table.ids[row] for row in evidence.finder.unfinished_loops()}
    unreached = (line.id for line in old.lines if line.id not in new and owner_of(line.id, unfinished))
    moved = _in_moved_files(old, new, evidence.run.facts.selection.deselected)
    return left_out(evidence.run, old.run.table, if_unseen=True).union(unreached, moved)


def _in_moved_files(old: OldBaseline, new: Collection[str], unrun: Collection[str]) -> set[str]:
    """Return the old cases that may be among the `unrun` ones, under another file's name.

    Say the baseline has a.py::test_qa[peru], and the run deselected b.py::test_qa[peru], which the baseline lacks. Only
    running that case can tell whether it is the same one, so the old line stays until then.
    """
    cases = set(unrun)
    names = set(map(name_in_file, cases - {owner_of(line.id, cases) for line in old.lines}))
    return {line.id for line in old.lines if line.id not in new and owner_of(name_in_file(line.id), names)}


def _skipped_lines(run: RunData, old: OldBaseline, new: Collection[str], skipped: set[str]) -> set[str]:
    """Return the old cases that were only skipped, as for want of an API key, alone or with their file or folder."""
    owners = skipped.union(run.facts.skipped_modules)
    folders = tuple(f"{module}/" for module in run.facts.skipped_modules)
    found = _in_moved_files(old, new, skipped)
    for line in old.lines:
        if line.id in new:
            continue
        if any(owner_of(name, owners) or name.startswith(folders) for name in (line.id, line.test or line.id)):
            found.add(line.id)
    return found


def _compare(
    before: dict[str, BaselineLine], new: dict[str, BaselineLine], kept: set[str], skipped: set[str]
) -> CaseChanges:
    """Sort the cases by what became of them. The old cases that are `kept` or `skipped` don't count as gone."""
    in_both = before.keys() & new.keys()
    gone = [line for case, line in before.items() if case not in new and case not in kept and case not in skipped]
    arrived = [line for case, line in new.items() if case not in before]
    renamed = find_renames([line for line in gone if line.has_a_score], arrived, staying=kept | in_both)
    renamed_ids = {line.id for rename in renamed for line in rename}
    added = {line.id for line in arrived} - renamed_ids
    added.update(case for case in in_both if new[case].has_a_score and not before[case].has_a_score)
    return CaseChanges(
        added=[line for case, line in new.items() if case in added],
        removed=[line for line in gone if line.id not in renamed_ids],
        renamed=renamed,
        rerun=[Rename(before[case], line) for case, line in new.items() if case in before],
        kept=kept,
        skipped=skipped,
    )


def _refuse_an_older_run(record: Record, old: Record) -> None:
    if record.head["timestamp"] < old.head["timestamp"]:
        raise InputError(
            f"{record.id} was made at {time_of_run(record.head)}, so it is older than the baseline, which is from "
            f"{time_of_run(old.head)}. Accept a newer run. To go back to this one on purpose, add --force."
        )


def _cases_lacking_scores(evidence: Evidence, subjects: Collection[str], losses: Losses, skipped: set[str]) -> set[str]:
    """Return the cases with an error or a missing score that neither --potato-unscored nor a skip excuses."""
    lacking = {trial.id for trial in losses.uncovered}
    lacking.update(evidence.table.ids[row] for row in evidence.finder.unfinished_loops())
    for subject in subjects:
        missing = evidence.missing_of(subject)
        may_not_give_it = missing.unknown_functions | missing.changed_functions
        lacking.update(case for case in missing.loops if function_of(case) not in may_not_give_it)
    return {case for case in lacking if not owner_of(case, skipped)}


def _why_not_a_baseline(lacking: set[str], record_id: str | None, gate: Gate, options: AcceptOptions) -> str:
    cases = f"{counted(len(lacking), 'case')} with an error or a missing score"
    if gate.allowed_loss is not None:
        cases += f", which --potato-unscored={gate.unscored} doesn't cover"
    if options.is_from_pytest:
        name = "this run"
        remedy = "add --potato-resume to this command"
    else:
        name = str(record_id)
        remedy = "run pytest again with --potato-resume. To accept it as it is, add --allow-partial"
    return f"{name} can't be a baseline, as it has {cases}: {listing(sorted(lacking), 3)}. After an outage, {remedy}."


def _with_changes(lines: Sequence[BaselineLine], difference: CaseChanges) -> list[BaselineLine]:
    """Return the old lines, with cases added, removed and renamed, and no other line changed.

    The last line stays last, even if a new id sorts after it. It alone has no comma, so a line after it would
    change it too.
    """
    coming = [*difference.added, *(rename.with_old_scores for rename in difference.renamed)]
    coming.sort(key=lambda line: line.id)
    going = [*difference.removed, *(rename.old for rename in difference.renamed)]
    replaced = {line.id for line in (*going, *coming)}
    staying = [line for line in lines if line.id not in replaced]
    return [*heapq.merge(staying[:-1], coming, key=lambda line: line.id), *staying[-1:]]


def _baseline_head(of_record: Json, reason: str | None, repeat: int | None) -> Json:
    """Return the head of a baseline file, which keeps only a few fields from the head of the run's record."""
    head: Json = {name: of_record.get(name) for name in ("id", "dataset_name", "name", "created_at")}
    metadata = of_record["metadata"] | {"repeat": repeat}
    known = {name: metadata[name] for name in ("edits", "models", "repeat") if metadata.get(name)}
    return head | {"metadata": {"git_sha": metadata.get("git_sha"), **known, "reason": reason}}


def _describe_lines(
    head: Json, run: RunData, fresh: Sequence[BaselineLine], old_run: RunData | None, older: Sequence[BaselineLine]
) -> None:
    """Write into `head` what the scores mean. The `fresh` lines are the run's, and the `older` ones the old baseline's.

    A file has one meaning for a key, so this raises if the two kinds of line disagree. Say the run logs `toxicity` with
    `lower_is_better=True`, and the old baseline has the opposite. Then no old line can be kept.
    """
    sources = [_LineSource.of(run, fresh)]
    if old_run:
        sources.append(_LineSource.of(old_run, older))
    sources = [source for source in sources if source.keys]

    derives_passed = {source.facts.derives_passed for source in sources if PASSED in source.keys}
    if len(derives_passed) > 1:
        raise InputError(_cannot_keep(f"{PASSED!r} is logged by the tests on one side, and their outcome on the other"))
    old_directions = old_run.table.directions if old_run else {}
    if older:
        for key, ways in sorted(run.table.directions.items()):
            if old_directions.get(key, ways).keys() != ways.keys():
                raise InputError(_cannot_keep(f"{key!r} has the other direction in the old baseline"))

    flags = {
        "derives_passed": True in derives_passed,
        "has_shared_answers": any(source.facts.spending.has_shared_answers for source in sources),
        # The file is written in the newest format, but a line from an older file or record keeps its meaning.
        "usage_may_include_judges": any(
            source.facts.usage_may_include_judges and source.keys.intersection(USAGE_KEYS) for source in sources
        ),
    }
    # A flag is written only if it is true.
    head["metadata"] = {name: value for name, value in (head["metadata"] | flags).items() if flags.get(name, True)}

    keys = {key for source in sources for key in source.keys}
    logged = sorted((old_directions | run.table.directions).items())
    # A key has a direction only if all its cases agree on one.
    lower_is_better = {key: min(ways) for key, ways in logged if len(ways) == 1 and key in keys}
    if lower_is_better:
        head["lower_is_better"] = lower_is_better | head.get("lower_is_better", {})


def _cannot_keep(reason: str) -> str:
    return f"{reason}, so the old scores can't be kept. Accept a run of all the cases, as with --potato-accept."


def _grown_drops(old: RunData, new: RunData, keys: Collection[str]) -> dict[str, tuple[float, float]]:
    """Return the old and the new smallest drop, for each key where the new baseline can show clearly less."""
    before, after = smallest_drops(old, keys), smallest_drops(new, keys)
    return {key: (before[key], drop) for key, drop in after.items() if drop > _BEYOND_NOISE * before.get(key, drop)}


def _last_number_to_skip(store: Store, record: Record) -> int:
    """Return the number of the last record that `latest` is to pass over, once this one is accepted.

    It is the record's own. If the record is from elsewhere, it is that of the store's newest.
    """
    records = store.records()
    if any(map(record.is_same_run, records)):
        return record.number
    return max((other.number for other in records), default=0)
