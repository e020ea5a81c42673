"""From --potato-baseline to the runs that a run is compared with."""

import os
import re
from collections.abc import Collection

from potato_xdist.config.gate import is_path
from potato_xdist.config.settings import Settings
from potato_xdist.errors import UsageError
from potato_xdist.model.results import owner_of
from potato_xdist.model.summary import Summary
from potato_xdist.model.table import RunData
from potato_xdist.scoring.baseline.accounting import Standard
from potato_xdist.scoring.baseline.comparison import Baseline, Pairing, Remedy, no_shared_cases
from potato_xdist.store import latest
from potato_xdist.store.backends import open_store
from potato_xdist.store.left_out import find_root, left_out
from potato_xdist.store.record import Record
from potato_xdist.store.references import find
from potato_xdist.util.portable import command_line, relative_path

_ACCEPT = re.compile(r"(?<=accept this run: )potato-xdist accept (latest|ci-\d+)")


def name_the_run_to_accept(summary: Summary, reference: str) -> None:
    """A run is judged before it has an id, and by the time that its advice is followed, `latest` may be another."""
    command = command_line(["potato-xdist", "accept", reference])
    for check in summary["checks"]:
        check["message"] = [_ACCEPT.sub(lambda _: command, line) for line in check["message"]]


class Baselines:
    """Looked up before any test runs. Which of them is `latest` depends on the run's own cases."""

    def __init__(self, settings: Settings, jobs: Collection[str], judged: str = "latest") -> None:
        """`jobs` made the run that is being judged, and `judged` is what a command calls that run."""
        assert settings.gate.baseline
        self._settings = settings
        self._reference = settings.gate.baseline
        self._store = open_store(settings.store, settings.storage)
        self._judged = judged
        self._accepted: Record | None = None
        self._notes: list[str] = []
        self._newest_first = self._latest(jobs) if self._reference == "latest" else [self._named()]

    def require_any_of(self, cases: Collection[str]) -> None:
        """Refuse a baseline that is of another suite, before any model call is paid for."""
        planned = set(cases)
        # Subcases appear only as their test runs, so until then its id stands for them.
        if any(owner_of(case, planned) for record in self._newest_first for case in record.table.ids):
            return
        name = self._name(self._newest_first[0])
        raise UsageError(f"{no_shared_cases(name)} If the suite has changed, {self._way_to_start()}")

    def pair(self, run: RunData) -> Pairing:
        coverage = latest.Coverage(run, [each.subject for each in self._settings.gate.rules])
        chosen, notes = coverage.fullest(self._newest_first), list(self._notes)
        if chosen is not self._newest_first[0]:
            notes.append(f"{self._newest_first[0].id} is newer, but {chosen.id} has more of this run's cases")
        if chosen.verdict is None and not chosen.is_baseline_file:
            notes.append(f"Potato wrote {chosen.id}, and doesn't record whether a run was complete or green")
        remedy, anchor = Remedy(self._way_to_accept(chosen), self._way_to_accept(chosen, only_new=True)), None
        if run.findings.sampling:
            finish = "finish the run with --potato-resume and without --potato-early-stop, then "
            remedy = Remedy(*(finish + each for each in remedy))
        history = self._newest_first[self._newest_first.index(chosen) :][::-1]
        if len(history) > 1 and self._settings.gate.no_regression:
            anchor = Baseline(history[0].id, latest.FirstScores(history, run.table.ids), remedy)
        # Not the newest record: another branch may have written that, with cases of its own.
        binding = self._accepted or coverage.fullest(history)
        standard = Standard(self._name(binding), binding.table, left_out(run, binding.table, if_unseen=False))
        if run.findings.selection.paths and run.table.ids and not find_root(run):
            notes.append("the project isn't in this folder, so cases outside the run's paths count as gone")
        return Pairing(run, Baseline(self._name(chosen), chosen, remedy, notes, anchor, chosen.gate, standard))

    def _named(self) -> Record:
        if is_path(self._reference) and not os.path.isfile(self._reference):
            raise UsageError(f"the baseline {self._reference} does not exist. To make it, {self._way_to_start()}")
        record = find(self._store, self._reference)
        record.require_whole()
        return record

    def _latest(self, jobs: Collection[str]) -> list[Record]:
        store, dataset, suite = self._store, self._settings.experiment, self._settings.suite
        if not dataset:
            raise UsageError("the baseline 'latest' is looked up by dataset: add --potato-experiment=DATASET.")
        self._accepted, records = latest.history(store, dataset, suite)
        self._notes += [f"passed over: {error}" for error in store.damaged.values()][:1]
        records = [each for each in records if set(jobs).isdisjoint(each.jobs)]
        found = [*latest.eligible(records, {each.name for each in self._settings.gate.rules})]
        if self._accepted:
            found.insert(0, self._accepted)
        elif not found and not any(each.verdict for each in records):
            found = records  # Potato's
        if not found:
            raise UsageError(
                f"no baseline: {store.folder} has no complete, green record of the dataset {dataset!r} "
                f"in the suite {suite!r}. To make one, {self._way_to_start()}"
            )
        return found[::-1]

    def _name(self, record: Record) -> str:
        return self._reference if record.is_baseline_file and record is not self._accepted else record.id

    def _way_to_accept(self, chosen: Record, only_new: bool = False) -> str:
        if self._reference != "latest" and not chosen.is_baseline_file:
            return "choose a newer baseline."
        if not self._settings.dataset:
            return self._way_to_start(chosen, only_new)
        return f"accept this run: {self._accept_command(self._judged, only_new)}"

    def _way_to_start(self, replaced: Record | None = None, only_new: bool = False) -> str:
        settings = self._settings
        dataset, suite = (replaced.dataset, replaced.suite) if replaced else (settings.experiment, settings.suite)
        options = ["--potato-no-gate", f"--potato-experiment={dataset or 'evals'}"]
        if suite != Settings.suite:
            options.append(f"--potato-suite={suite}")
        options += store_options(settings, "--potato-")
        return f"run pytest with {command_line(options)}, then: {self._accept_command('latest', only_new)}"

    def _accept_command(self, judged: str, only_new: bool) -> str:
        options = [f"--to={self._reference}"] if is_path(self._reference) else []
        if only_new:
            options.append("--only-new")
        return command_line(["potato-xdist", "accept", judged, *options, *store_options(self._settings, "--")])


def store_options(settings: Settings, prefix: str) -> list[str]:
    """For a command that is to find the same store."""
    given = {"store": relative_path(settings.store), "storage": settings.storage}
    return [f"{prefix}{name}={value}" for name, value in given.items() if value != getattr(Settings, name)]
