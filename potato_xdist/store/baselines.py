"""From --potato-baseline to the runs that a run is compared with."""

import os
from collections.abc import Collection

from potato_xdist.config import commands
from potato_xdist.config.gate import is_path
from potato_xdist.config.settings import Settings
from potato_xdist.errors import UsageError
from potato_xdist.model.results import owner_of
from potato_xdist.model.table import RunData, trials_of
from potato_xdist.scoring.baseline.accounting import Standard
from potato_xdist.scoring.baseline.comparison import Baseline, Pairing
from potato_xdist.scoring.evidence import add_passed
from potato_xdist.store import latest
from potato_xdist.store.backends import open_store
from potato_xdist.store.left_out import find_root, left_out
from potato_xdist.store.record import Record
from potato_xdist.store.references import find


class Baselines:
    """Looked up before any test runs. Which of them is `latest` depends on the run's own cases."""

    def __init__(self, settings: Settings, jobs: Collection[str]) -> None:
        """`jobs` made the run that is being judged."""
        assert settings.gate.baseline
        self._settings = settings
        self._reference = settings.gate.baseline
        self._store = open_store(settings.store, settings.storage)
        self._accepted: Record | None = None
        self._notes: list[str] = []
        self._newest_first = self._latest(jobs) if self._reference == "latest" else [self._named()]

    def unrelated_to(self, cases: Collection[str]) -> str | None:
        """The baseline's name, if it has none of these planned cases."""
        planned = set(cases)
        # Subcases appear only as their test runs, so until then its id stands for them.
        if any(owner_of(case, planned) for record in self._newest_first for case in record.table.ids):
            return None
        return self._name(self._newest_first[0])

    @property
    def is_chosen_by_scores(self) -> bool:
        """Whether the run's scores will decide which of several records is its baseline."""
        return len(self._newest_first) > 1

    def pair(self, run: RunData) -> Pairing:
        add_passed(run, self._settings.gate)
        coverage = latest.Coverage(run, [each.subject for each in self._settings.gate.rules])
        chosen, notes = coverage.fullest(self._newest_first), list(self._notes)
        if chosen is not self._newest_first[0]:
            notes.append(f"{self._newest_first[0].id} is newer, but {chosen.id} has more of this run's cases")
        if chosen.verdict is None and not chosen.is_baseline_file:
            notes.append(f"Potato wrote {chosen.id}, and doesn't record whether a run was complete or green")
        anchor = None
        history = self._newest_first[self._newest_first.index(chosen) :][::-1]
        if len(history) > 1 and self._settings.gate.no_regression:
            anchor = Baseline(history[0].id, latest.FirstScores(history, run.table.ids))
        # Not the newest record: another branch may have written that, with cases of its own.
        binding = self._accepted or coverage.fullest(history)
        standard = Standard(self._name(binding), binding.table, left_out(run, binding.table, if_unseen=False))
        if run.findings.selection.paths and run.table.ids and not find_root(run):
            notes.append("the project isn't in this folder, so cases outside the run's paths count as gone")
        return Pairing(run, Baseline(self._name(chosen), chosen, notes, anchor, chosen.gate, standard))

    def _named(self) -> Record:
        if is_path(self._reference) and not os.path.isfile(self._reference):
            raise UsageError(f"the baseline {self._reference} does not exist. To make it, {self.way_to_start()}")
        record = find(self._store, self._reference)
        record.require_whole()
        return record

    def _latest(self, jobs: Collection[str]) -> list[Record]:
        store, dataset, suite = self._store, self._settings.experiment, self._settings.suite
        if not dataset:
            raise UsageError("the baseline 'latest' is looked up by experiment: add --potato-experiment=NAME.")
        self._accepted, records = latest.history(store, dataset, suite)
        self._notes += [f"passed over: {error}" for error in store.damaged.values()][:1]
        records = [each for each in records if set(jobs).isdisjoint(each.jobs)]
        found = list(latest.eligible(records, {each.name for each in self._settings.gate.rules}))
        if self._accepted:
            found.insert(0, self._accepted)
        elif not found and not any(each.verdict for each in records):
            found = records  # Potato's
        if not found:
            raise UsageError(
                f"no baseline: {store.folder} has no complete, green record of the experiment {dataset!r} "
                f"in the suite {suite!r}. To make one, {self.way_to_start()}"
            )
        return found[::-1]

    def _name(self, record: Record) -> str:
        return self._reference if record.is_baseline_file and record is not self._accepted else record.id

    def way_to_start(self) -> str:
        """How to make a first baseline."""
        return "\n".join(commands.way_to_accept(self._settings))

    def way_to_follow_the_suite(self) -> str:
        """How to move a baseline that shares no case with the run. In a file, renamed cases keep their scores."""
        baseline = self._newest_first[0]
        if self._reference != "latest" and not baseline.is_baseline_file:
            return commands.way_past_a_named_run(self._settings)
        return "\n".join(commands.way_to_accept(self._settings, is_path(self._reference), trials_of(baseline)))
