"""What the controller works out once, before any process can pick its tests."""

from pathlib import Path

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.model.results import owner_of
from potato_xdist.plugin.controller import early_stop
from potato_xdist.plugin.controller.earlier_run import EarlierRun
from potato_xdist.plugin.controller.start_mark import identify_run
from potato_xdist.plugin.controller.workspace import cache_folder
from potato_xdist.plugin.invocation import startup
from potato_xdist.plugin.invocation.secrets import note_secrets_of
from potato_xdist.plugin.messages import SelectionInputs
from potato_xdist.plugin.parallel import timings
from potato_xdist.provenance.digests import setting_digests


class Preparation:
    def __init__(self, config: pytest.Config, settings: Settings, has_custom_scheduler: bool) -> None:
        self.notes: list[str] = []
        self.earlier_run = EarlierRun(settings, cache_folder(config)) if settings.where else None
        self._timings = timings.load(config, settings)
        self._variables = _digest_variables(config, settings)
        self._accepted = _accepted_cases(settings) if settings.gate.accept_new else None
        self._seed = None
        if settings.early_stop:
            if why := early_stop.obstacle(config, settings.gate, has_custom_scheduler):
                self.notes.append(f"the run didn't stop early, as {why}")
            else:
                self._seed = identify_run(config.rootpath, settings).id

    def selection_inputs(self, wants_plan: bool) -> SelectionInputs:
        wanted = self.earlier_run.tests if self.earlier_run else None
        return SelectionInputs(self._timings, wants_plan, self._variables, self._seed, wanted, self._accepted)


def _accepted_cases(settings: Settings) -> list[str]:
    """Return the cases that the baseline file has scores for. A loop isn't one, as only running it shows its rows."""
    from potato_xdist.store.old_baseline import OldBaseline

    assert settings.gate.baseline
    old = OldBaseline.in_file(Path(settings.gate.baseline), mends_conflicts=True)
    lines = old.lines if old else []
    scored = {line.id for line in lines if line.has_a_score}
    return sorted(scored - {owner_of(line.id.rpartition("::")[0], scored) for line in lines})


def _digest_variables(config: pytest.Config, settings: Settings) -> dict[str, str]:
    """As pytest was started. A worker's own environment also has what conftest.py has set since."""
    watcher = startup.watcher(config, settings)
    note_secrets_of(config, ())
    watcher.variables = setting_digests(config.stash[startup.ENVIRONMENT], watcher.checkout)
    return watcher.variables
