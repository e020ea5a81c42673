"""Finds the record that shows what the cases did before. A baseline file can't, as it holds no outputs or steps.

Such a record only illustrates. So nothing here may raise: one that is lost or damaged just shows less.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError
from potato_xdist.model.results import Result
from potato_xdist.model.steps import Step
from potato_xdist.model.summary import BeforeRecord
from potato_xdist.model.table import RunData
from potato_xdist.provenance import git
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.left_out import find_root
from potato_xdist.store.record import Record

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
