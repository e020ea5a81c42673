"""Finds the record that shows what the cases did before. A baseline file can't, as it holds no outputs or steps.

Such a record only illustrates. So nothing here may raise: one that is lost or damaged just shows less.

What changed between a baseline and a run: the files that git reports, and the models that were called.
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

KEPT = "before"  # a folder of the store, for records that were brought from other runs of CI and are never baselines
_MOST_COMMITS = 20  # that git is asked about


class ThisRun(NamedTuple):
    """The run that is being reported."""

    experiment: str | None
    suite: str
    commit: str
    jobs: Collection[str]


class EarlierRecord(Record):
    """A record whose damage is no error."""

    def __init__(self, record: Record, name: str | None) -> None:
        """`name` is for reports, and None if this is the baseline's own run."""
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
    elif found := _stand_in(open_store(settings.store, settings.storage), baseline, run, this_run):
        pairing.before, pairing.before_record = found, found.reference


def _stand_in(store: Store, baseline: Record, run: RunData, this_run: ThisRun) -> EarlierRecord | None:
    """Return the record of the run that the baseline file was made from, or else an ancestor's newest green one."""
    records = _records_in(store)
    for record in records:
        # Every store has a ci-0001, so an id alone proves nothing. --potato-accept names a run after its last job.
        if record.is_same_run(baseline) or baseline.id == f"run-{record.jobs[-1]}":
            return EarlierRecord(record, None)

    candidates = [record for record in records if _is_a_green_run_of_its_commit(record, this_run)]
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
    """Newest first: the store's own, and then those that were brought."""
    records = []
    with suppress(InputError):
        records += store.records()
    for path in sorted((store.folder / KEPT).glob("*.json"), reverse=True):
        with suppress(InputError):
            records.append(Record.at(path))
    return records


def _is_a_green_run_of_its_commit(record: Record, this_run: ThisRun) -> bool:
    """It must also be of the same series as this run, and be another run."""
    return (
        record.verdict == "passed"
        and not record.is_sample
        and bool(record.metadata.get("git_sha"))
        and not record.metadata.get("has_uncommitted_changes")
        and (record.dataset, record.suite) == (this_run.experiment, this_run.suite)
        and set(record.jobs).isdisjoint(this_run.jobs)
    )


_MOST_FILES = 50


def changes_between(before: Json, now: Json, run: RunData, settings: Settings, read: Collection[str]) -> Changes:
    """`before` and `now` are the metadata of the two. The files that the run is known to have `read` come first."""
    root = find_root(run) or Path.cwd()
    files = _changed_files(before, now, root)
    ours = [relative_path(path, root) for path in (settings.store, settings.gate.baseline, *settings.report) if path]

    def without_ours(names: Iterable[str]) -> list[str]:
        return [name for name in names if not any(name == each or name.startswith(f"{each}/") for each in ours)]

    theirs = without_ours(files or ())
    compared = {*(before.get("edits") or ()), *(now.get("edits") or ()), *theirs}
    untracked = without_ours(_untracked_inputs(set(read) - compared, run, root))
    theirs.sort(key=lambda name: (name not in read, name))
    return Changes(
        files=None if files is None else theirs[:_MOST_FILES],
        more_files=max(0, len(theirs) - _MOST_FILES),
        untracked=untracked[:_MOST_FILES],
        commit=str(before.get("git_sha") or "") if now.get("git_sha") else "",
        models_before=list(before.get("models") or ()),
        models=list(now.get("models") or ()),
    )


def _untracked_inputs(read: set[str], run: RunData, root: Path) -> list[str]:
    """Return those that git neither tracks nor ignores, but for the run's own outputs."""
    if not read or not isinstance(run, Run):
        return []
    inputs = read.difference(*(seen.written for seen in run.conditions.values()))
    unknown = git.status(root).untracked
    return sorted(
        name for name in inputs if (path := root / name).is_file() and not unknown.isdisjoint({path, *path.parents})
    )


def _changed_files(before: Json, now: Json, root: Path) -> set[str] | None:
    """Named from the rootdir. None if git can't tell."""
    committed = git.changed_files(root, str(before.get("git_sha")), str(now.get("git_sha")))
    if committed is None:
        return None
    # Each run has a digest of the files that it had edited and not committed.
    edits_before, edits_now = dict(before.get("edits") or {}), dict(now.get("edits") or {})
    if git.head(root) == now["git_sha"]:  # those of the baseline may have been committed since
        edits_now = {name: file_digest(str(root / name)) for name in edits_before} | edits_now
    same = {name for name, content in edits_before.items() if edits_now.get(name) == content}
    return {*(relative_path(path, root) for path in committed), *edits_before, *edits_now} - same
