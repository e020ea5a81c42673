"""This module finds what came before a run, for reports to show. No verdict depends on it.

A baseline file holds no outputs or steps, so `show_before` looks for a record that does. If that record is lost or
damaged, nothing raises, and the report just shows less. `changes_between` lists the files and models that have changed.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError
from potato_xdist.model.results import Json, Result
from potato_xdist.model.steps import Step
from potato_xdist.model.summary import BeforeRecord, Changes
from potato_xdist.model.table import RunData
from potato_xdist.provenance import git
from potato_xdist.provenance.digests import file_digest
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.shards.merge import Run
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.baselines import find_root
from potato_xdist.store.record import Record
from potato_xdist.util.files import relative_path

# This folder of the store holds records that were brought from other runs of CI. They are never baselines.
BROUGHT_RECORDS = "before"
_MOST_COMMITS = 20  # Git is asked about no more than these.
_MOST_FILES = 50  # in each list of `Changes`


class ThisRun(NamedTuple):
    """`ThisRun` identifies the run that is being reported."""

    experiment: str | None
    suite: str
    commit: str
    jobs: Collection[str]


class EarlierRecord(Record):
    """An `EarlierRecord` is a record that is only quoted. Where it is damaged, it gives less instead of raising."""

    def __init__(self, record: Record, name: str | None) -> None:
        """Wrap a record. `name` is what reports call it, or None if it is the baseline's own run."""
        super().__init__(record.location, record.head, record._open)
        self.reference = BeforeRecord(name=name, id=record.id, created_at=record.head["created_at"])

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        with suppress(InputError):
            yield from super().results(only)

    def steps_of(self, trial: Result) -> list[Step]:
        with suppress(InputError):
            return super().steps_of(trial)
        return []


def show_before(pairing: Pairing, run: RunData, this_run: ThisRun, settings: Settings) -> None:
    """Tell the pairing which record has the earlier outputs and steps, if any has."""
    baseline = pairing.baseline.run
    if not isinstance(baseline, Record):
        return
    if not baseline.is_baseline_file:
        pairing.before_record = EarlierRecord(baseline, None).reference
    elif found := _record_to_quote(open_store(settings.store, settings.storage), baseline, run, this_run):
        pairing.before = found
        pairing.before_record = found.reference


def _record_to_quote(store: Store, baseline: Record, run: RunData, this_run: ThisRun) -> EarlierRecord | None:
    """Return the record of the run that the baseline file was made from, or else an ancestor's newest green one."""
    records = _records_in(store)
    for record in records:
        # Every store has a ci-0001, so an id alone proves nothing. --potato-accept names a run after its last job.
        if record.is_same_run(baseline) or baseline.id == f"run-{record.jobs[-1]}":
            return EarlierRecord(record, None)

    candidates = [record for record in records if _is_a_clean_green_run(record, this_run)]
    commits = list(dict.fromkeys(str(record.metadata["git_sha"]) for record in candidates))[:_MOST_COMMITS]
    for commit in commits:
        if git.is_ancestor(find_root(run) or Path.cwd(), commit, this_run.commit):
            record = next(each for each in candidates if str(each.metadata["git_sha"]) == commit)
            return EarlierRecord(record, f"the green run of commit {commit[:8]} on {record.head['created_at'][:10]}")
    return None


def find_again(store: Store, reference: BeforeRecord) -> EarlierRecord | None:
    """Return the record that a recorded run used, if this store has it."""
    for record in _records_in(store):
        if (record.id, record.head["created_at"]) == (reference["id"], reference["created_at"]):
            return EarlierRecord(record, reference["name"])
    return None


def _records_in(store: Store) -> list[Record]:
    """Return the store's own records, and then those that were brought to it. Each lot is newest first."""
    records = []
    with suppress(InputError):
        records += store.records()
    for path in sorted((store.folder / BROUGHT_RECORDS).glob("*.json"), reverse=True):
        with suppress(InputError):
            records.append(Record.at(path))
    return records


def _is_a_clean_green_run(record: Record, this_run: ThisRun) -> bool:
    """Tell whether it is another run of this experiment and suite, which passed in full on a commit without edits."""
    return (
        record.verdict == "passed"
        and not record.is_sample
        and bool(record.metadata.get("git_sha"))
        and not record.metadata.get("has_uncommitted_changes")
        and (record.experiment, record.suite) == (this_run.experiment, this_run.suite)
        and set(record.jobs).isdisjoint(this_run.jobs)
    )


def changes_between(before: Json, now: Json, run: RunData, settings: Settings, read: Collection[str]) -> Changes:
    """Return the files and the models that differ between a baseline and a run.

    `before` and `now` are the metadata of the two. The files that the run is known to have `read` are listed first.
    Our own files are left out: the store, the baseline and the reports.
    """
    root = find_root(run) or Path.cwd()
    ours = [relative_path(path, root) for path in (settings.store, settings.gate.baseline, *settings.report) if path]

    def without_ours(names: Iterable[str]) -> list[str]:
        return [name for name in names if not any(name == path or name.startswith(f"{path}/") for path in ours)]

    changed = _changed_files(before, now, root)
    files = sorted(without_ours(changed or ()), key=lambda name: (name not in read, name))
    compared = {*(before.get("edits") or ()), *(now.get("edits") or ()), *files}
    untracked = without_ours(_untracked_inputs(set(read) - compared, run, root))
    return Changes(
        files=None if changed is None else files[:_MOST_FILES],
        more_files=max(0, len(files) - _MOST_FILES),
        untracked=untracked[:_MOST_FILES],
        commit=str(before.get("git_sha") or "") if now.get("git_sha") else "",
        models_before=list(before.get("models") or ()),
        models=list(now.get("models") or ()),
    )


def _untracked_inputs(read: set[str], run: RunData, root: Path) -> list[str]:
    """Return those of the files `read` that git neither tracks nor ignores, and that the run didn't write itself."""
    if not read or not isinstance(run, Run):
        return []
    inputs = read.difference(*(seen.written for seen in run.conditions.values()))
    untracked = git.status(root).untracked  # It may name just the folder of a file.
    found = []
    for name in sorted(inputs):
        path = root / name
        if path.is_file() and not untracked.isdisjoint({path, *path.parents}):
            found.append(name)
    return found


def _changed_files(before: Json, now: Json, root: Path) -> set[str] | None:
    """Return the files that differ between the two runs, named from the rootdir. Return None if git can't tell.

    Say the baseline ran with an uncommitted edit of prompt.txt, which was then committed as it was. Git lists that file
    between the two commits. But it has the digest that the baseline noted, so it hasn't changed.
    """
    committed = git.changed_files(root, str(before.get("git_sha")), str(now.get("git_sha")))
    if committed is None:
        return None
    # Each run has a digest of the files that it had edited and not committed.
    edits_before, edits_now = dict(before.get("edits") or {}), dict(now.get("edits") or {})
    if git.head(root) == now["git_sha"]:  # The baseline's edits may have been committed since.
        edits_now = {name: file_digest(str(root / name)) for name in edits_before} | edits_now
    same = {name for name, content in edits_before.items() if edits_now.get(name) == content}
    return {*(relative_path(path, root) for path in committed), *edits_before, *edits_now} - same
