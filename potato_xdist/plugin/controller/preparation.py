"""This module has what the controller works out once, before any process can pick its tests."""

import os
from pathlib import Path

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.config.values import parse_where
from potato_xdist.errors import UsageError
from potato_xdist.model.results import owner_of, without_trial
from potato_xdist.model.table import RunData
from potato_xdist.plugin import startup
from potato_xdist.plugin.controller import early_stop
from potato_xdist.plugin.controller.workspace import cache_folder, identify_run
from potato_xdist.plugin.messages import SelectionInputs
from potato_xdist.plugin.parallel import units
from potato_xdist.provenance.digests import setting_digests
from potato_xdist.reports.wording import lines
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.explain.worst_cases import pick
from potato_xdist.scoring.problems import NoValueError
from potato_xdist.shards.jobs import find_jobs, select_jobs
from potato_xdist.shards.merge import Run
from potato_xdist.store.backends import open_store
from potato_xdist.store.record import Record
from potato_xdist.store.references import find
from potato_xdist.util.files import relative_path
from potato_xdist.util.text import escape_surrogates


class EarlierRun:
    """An `EarlierRun` is the run that --potato-where looks at. Its `tests` are those that meet the conditions."""

    def __init__(self, settings: Settings, unrecorded: Path | None) -> None:
        """`unrecorded` holds a folder of shards for each of pytest's last runs."""
        assert settings.where
        conditions, source = parse_where(settings.where)
        name, run = _named_run(source, settings) if source else _newest_run(settings, unrecorded)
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
        """Pair a new run with this one, which serves as its baseline."""
        return Pairing(run, self._baseline)


def _named_run(source: str, settings: Settings) -> tuple[str, Record | Run]:
    """Return what messages call a run, and the run. `source` is a path of shards, or a reference to a record."""
    if os.path.isdir(source) or source.endswith(".jsonl"):
        return escape_surrogates(relative_path(source)), Run(select_jobs(find_jobs([Path(source)])), whole=False)
    if "/" in source and not os.path.exists(source):
        raise UsageError(f"--potato-where: {source} is gone. Run the whole suite again, and use its rerun command.")
    record = find(open_store(settings.store, settings.storage), source)
    return record.id, record


def _newest_run(settings: Settings, unrecorded: Path | None) -> tuple[str, Record | Run]:
    """Return the name and the data of the suite's newest record, or else of pytest's last run."""
    if settings.experiment:
        for record in open_store(settings.store, settings.storage).records():
            if (record.experiment, record.suite) == (settings.experiment, settings.suite):
                return record.id, record
    shards = list(unrecorded.glob("*/*.jsonl")) if unrecorded else []
    if shards:
        _, run = _named_run(str(max(shards, key=os.path.getmtime).parent), settings)
        return "the last run", run
    raise UsageError("--potato-where found no earlier run. Run the suite once without it.")


class Preparation:
    """A `Preparation` holds what every process must know to pick the same tests, in the same order."""

    def __init__(self, config: pytest.Config, settings: Settings, has_custom_scheduler: bool) -> None:
        self.notes: list[str] = []
        self.earlier_run = EarlierRun(settings, cache_folder(config)) if settings.where else None
        self._timings = units.load_timings(config, settings)
        self._variables = _digest_variables(config, settings)
        self._accepted = _accepted_cases(settings) if settings.gate.accept_new else None
        self._seed = None  # of the order of the cases, if the run may stop early
        if settings.early_stop:
            if why := early_stop.obstacle(config, settings.gate, has_custom_scheduler):
                self.notes.append(f"the run didn't stop early, as {why}")
            else:
                self._seed = identify_run(config.rootpath, settings).id

    def selection_inputs(self, wants_plan: bool) -> SelectionInputs:
        """Return the reply to a process that has collected. `wants_plan` asks it to describe the tests to us."""
        return SelectionInputs(
            timings=self._timings,
            wants_plan=wants_plan,
            variables=self._variables,
            seed=self._seed,
            wanted=self.earlier_run.tests if self.earlier_run else None,
            accepted=self._accepted,
        )


def _accepted_cases(settings: Settings) -> list[str]:
    """Return the cases that the baseline file has scores for. A loop isn't one, as only running it shows its rows."""
    from potato_xdist.store.old_baseline import OldBaseline

    assert settings.gate.baseline
    old = OldBaseline.in_file(Path(settings.gate.baseline), mends_conflicts=True)
    lines = old.lines if old else []
    scored = {line.id for line in lines if line.has_a_score}
    # If the file has test_loop and its subcase test_loop::peru, then test_loop must run, as it may have new rows.
    loops = {owner_of(line.id.rpartition("::")[0], scored) for line in lines}
    return sorted(scored - loops)


def _digest_variables(config: pytest.Config, settings: Settings) -> dict[str, str]:
    """Return the digests of the variables that pytest was started with, and give them to this process's watcher.

    A worker can't work them out, as its own environment also has what conftest.py has set since.
    """
    watcher = startup.watcher(config, settings)
    startup.note_secrets_of(config, ())
    watcher.variables = setting_digests(config.stash[startup.ENVIRONMENT], watcher.checkout)
    return watcher.variables
