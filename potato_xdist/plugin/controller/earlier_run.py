"""For --potato-where: finds the earlier run and picks its tests."""

import os
from pathlib import Path

from potato_xdist.config.settings import Settings
from potato_xdist.config.where import parse_where
from potato_xdist.errors import UsageError
from potato_xdist.model.results import without_trial
from potato_xdist.model.table import RunData
from potato_xdist.reports.wording import lines
from potato_xdist.scoring.baseline.comparison import Baseline, Pairing
from potato_xdist.scoring.picking import pick
from potato_xdist.scoring.problems import NoValueError
from potato_xdist.shards.jobs import find_jobs, select_jobs
from potato_xdist.shards.merge import Run
from potato_xdist.store.backends import open_store
from potato_xdist.store.record import Record
from potato_xdist.store.references import find
from potato_xdist.util.portable import relative_path
from potato_xdist.util.text import escape_surrogates


class EarlierRun:
    def __init__(self, settings: Settings, unrecorded: Path | None) -> None:
        """`unrecorded` holds a folder of shards for each of pytest's last runs."""
        assert settings.where
        conditions, source = parse_where(settings.where)
        name, run = _named(source, settings) if source else _newest(settings, unrecorded)
        self._baseline = Baseline(name, run, gate=run.gate, picked_the_cases=True)
        try:
            self.tests = sorted(set(map(without_trial, pick(run, conditions, "--potato-where").tests)))
        except NoValueError as error:
            raise UsageError(f"--potato-where, in {name}: {' '.join(lines(error.problems))}") from None
        if not self.tests:
            raise UsageError(
                f"no case of {name} matches --potato-where={settings.where!r}, so there is nothing to run."
            )

    def pair(self, run: RunData) -> Pairing:
        return Pairing(run, self._baseline)


def _named(source: str, settings: Settings) -> tuple[str, Record | Run]:
    if os.path.isdir(source) or source.endswith(".jsonl"):
        return escape_surrogates(relative_path(source)), Run(select_jobs(find_jobs([Path(source)])), whole=False)
    if "/" in source and not os.path.exists(source):
        raise UsageError(f"--potato-where: {source} is gone. Run the whole suite again, and use its rerun command.")
    record = find(open_store(settings.store, settings.storage), source)
    return record.id, record


def _newest(settings: Settings, unrecorded: Path | None) -> tuple[str, Record | Run]:
    if settings.experiment:
        for record in open_store(settings.store, settings.storage).records():
            if (record.dataset, record.suite) == (settings.experiment, settings.suite):
                return record.id, record
    if unrecorded and (shards := list(unrecorded.glob("*/*.jsonl"))):
        _, run = _named(str(max(shards, key=os.path.getmtime).parent), settings)
        return "the last run", run
    raise UsageError("--potato-where found no earlier run. Run the suite once without it.")
