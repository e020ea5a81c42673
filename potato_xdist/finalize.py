"""The head of a run's record: all that listing runs, and choosing `latest`, need to read.

Judge, record, report: the one finishing path of serial runs, xdist and `potato-xdist merge`.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path

from potato_xdist import errors
from potato_xdist.config import commands
from potato_xdist.config.settings import Settings, in_ci
from potato_xdist.errors import PotatoError, UsageError, WriteError
from potato_xdist.model.codec import digest
from potato_xdist.model.results import FAULTY, Json, Result
from potato_xdist.model.summary import Changes, Clue, Summary, is_red
from potato_xdist.model.table import RunData, RunFacts, trials_of
from potato_xdist.provenance.conditions import inputs_digest, settings_digest
from potato_xdist.reports import clues
from potato_xdist.reports.clues import step_clues
from potato_xdist.reports.publish import ReportError, announce, write_reports
from potato_xdist.reports.summarize import Advisor, ReplaceableBaseline, summarize
from potato_xdist.reports.view import ReportedRun
from potato_xdist.reports.wording import words
from potato_xdist.scoring.baseline import Pairing
from potato_xdist.scoring.history import History
from potato_xdist.scoring.judge import judge
from potato_xdist.scoring.problems import Kind, Problem, reported
from potato_xdist.scoring.scores.passed import results_with_passed
from potato_xdist.scoring.verdict import Judgement
from potato_xdist.shards.entries import RunIdentity
from potato_xdist.shards.jobs import SelectedJobs
from potato_xdist.shards.merge import Run
from potato_xdist.store import record
from potato_xdist.store.backends import open_store
from potato_xdist.store.baselines import Baselines
from potato_xdist.store.before import ThisRun, changes_between, show_before
from potato_xdist.store.history import Series, past_run
from potato_xdist.store.record import Record
from potato_xdist.util.files import relative_path


def head_of(run: Run, settings: Settings, judgement: Judgement) -> Json:
    """The store gives it an id."""
    figures = judgement.figures
    against_latest: dict[str, bool] = {}
    for check in judgement.checks if settings.gate.baseline == "latest" else ():
        against_latest[check.typed_name] = against_latest.get(check.typed_name, True) and (
            check.passed or check.is_open
        )
    jobs = list(run.conditions.values())
    return {
        "id": None,
        "dataset_name": settings.experiment,
        "dataset_version": run.dataset_version,
        "created_at": datetime.now(UTC).isoformat(),
        "name": settings.suite,
        "format": record.FORMAT,
        "verdict": judgement.verdict,
        "metadata": {
            "source": "pytest",
            "git_sha": run.about.commit,
            "has_uncommitted_changes": run.has_uncommitted_changes,
            "edits": run.edits,
            "code_digest": inputs_digest(jobs) if jobs else "",
            "settings_digest": settings_digest(jobs),
            "knows_checkout": bool(jobs) and all(job.loose_files is not None for job in jobs),
            "models": sorted(run.findings.spending.by_model),
            "labels": run.labels | settings.labels,
            "run_id": run.about.id or None,
            "parts": run.about.parts,
            "partial": judgement.verdict == "incomplete",
            "sample": figures["sample"],
            "results_key": run.key,
            "jobs": run.jobs,
            "scored": {key["key"]: key["scored"] for key in figures["keys"]},
            "checks_against_latest": against_latest,
        },
        "aggregate_scores": {key["key"]: key["mean"] for key in figures["keys"]},
        "example_count": figures["cases"],
    }


Tracker = Callable[[Iterator[Result], int], Iterator[Result]]

_SHARDS_ARE_KEPT = "The shards are kept. Fix the store, then run"


@dataclass
class JudgedRun:
    run: Run | Record
    settings: Settings
    pairing: Pairing | None
    judgement: Judgement
    changes: Changes | None = None
    clues: list[Clue] = field(default_factory=list)

    def find_changes(self, head: Json, files_read: Collection[str] = ()) -> None:
        """Since the baseline, if the run has something to explain."""
        baseline = self.baseline
        if self.pairing and isinstance(baseline, Record):
            before, now = baseline.metadata, head["metadata"]
            models = (each.get("models") or () for each in (before, now))
            found = step_clues(summarize(self.judgement), self.run.table, self.pairing, *models)
            self.clues += found.clues
            if self.judgement.verdict == "failed" or found.clues:  # a green run too, if its judge has changed
                self.changes = changes_between(before, now, self.run, self.settings, files_read)
                if found.names_models:  # and says whose they are, so the line of changes leaves them out
                    self.changes["models_before"] = []
        if self.judgement.verdict == "failed" and head["dataset_name"]:
            summary, is_same = summarize(self.judgement), self._reads_nothing_changed(files_read)
            self.clues[:0] = _clues_from_history(head, summary, self.run, self.settings, is_same)

    def _reads_nothing_changed(self, files_read: Collection[str]) -> bool:
        """Whether git shows that no file which the run read has changed since the baseline."""
        changes = self.changes
        if not files_read or not changes or changes["files"] is None:
            return False
        return not changes["untracked"] and set(files_read).isdisjoint(changes["files"])

    def results(self) -> Iterator[Result]:
        """With the baseline's scores where they differ."""
        results = results_with_passed(self.run)
        return self.pairing.annotate(results) if self.pairing else results

    @property
    def baseline(self) -> RunData | None:
        return self.pairing.baseline.run if self.pairing else None

    def summary(self) -> Summary:
        """Return it without its commands."""
        # Where it was not this change, no file is blamed, and the author isn't asked to accept the drop.
        is_not_this_change = any(clue["about"] == "this change" for clue in self.clues)
        if is_not_this_change or not isinstance(self.baseline, Record):
            return {**summarize(self.judgement), "clues": self.clues}
        is_record = self.settings.gate.baseline != "latest" and not self.baseline.is_baseline_file
        assert self.pairing
        # `latest` is compared with the accepted run too, and that may have more trials than the newest.
        accepted = self.pairing.accepted.baseline.run if self.pairing.accepted else self.baseline
        trials = max(trials_of(self.baseline), trials_of(accepted))
        return {**summarize(self.judgement, ReplaceableBaseline(trials, is_record), self.changes), "clues": self.clues}

    def experiment(self, head: Json, summary: Summary, advisor: Advisor) -> ReportedRun:
        download = commands.download_artifact() if isinstance(self.run, Run) else None
        return ReportedRun(
            head,
            advisor.for_sharing.complete(summary),
            self.results,
            lambda: history_of(head, summary, self.run, self.settings),
            self.pairing.before if self.pairing else None,
            self.run.steps_of,
            compared_with=self.baseline,
            for_terminal=advisor.complete(summary),
            way_to_download=str(download) if download else None,
        )


def find_baselines(settings: Settings, jobs: Collection[str], notes: list[str]) -> Baselines | None:
    """For the run that these jobs make. Without a gate, a missing baseline is only a note."""
    try:
        return Baselines(settings, jobs) if settings.gate.baseline else None
    except PotatoError as error:
        if not settings.gate.no_gate:
            raise
        notes.append(str(error))
        return None


def require_shared_cases(baselines: Baselines, planned: Collection[str]) -> None:
    """Refuse a baseline that is of another suite, before any model call is paid for."""
    if name := baselines.unrelated_to(planned):
        problem = words(Problem(Kind.NO_SHARED_CASES, baseline=name))
        raise UsageError(f"{problem}\nIf the suite has changed, {baselines.way_to_follow_the_suite()}")


def finalize_part(run: Run, settings: Settings) -> ReportedRun:
    """One part of a split run, which is neither gated nor recorded."""
    judgement = judge(run, settings.gate, scope="part")
    return ReportedRun(head_of(run, settings, judgement), summarize(judgement), run.results, steps_of=run.steps_of)


def finalize(
    run: Run,
    settings: Settings,
    pairing: Pairing | None,
    shards: Sequence[Path],
    *,
    allow_partial: bool = False,
    track: Tracker = lambda results, _: results,
    keeps_shards: bool = True,
) -> ReportedRun:
    """Judge a whole run, record it if that was asked for, and write its reports.

    `shards` are the files or folders that it was read from, and `keeps_shards` says that they will still be there.
    `allow_partial` records an incomplete run too. `track` sees the results, with their number, as they are stored.
    """
    if pairing:
        this_run = ThisRun(settings.experiment, settings.suite, run.about.commit, run.jobs)
        show_before(pairing, run, this_run, settings)
    judgement = judge(run, settings.gate, pairing, "recorded run" if settings.dataset else "run")
    judged = JudgedRun(run, settings, pairing, judgement)
    files_read = {name for seen in run.conditions.values() for name in seen.files}
    judged.find_changes(head_of(run, settings, judgement), files_read)
    remarks = []
    if settings.dataset and judgement.verdict == "incomplete" and not allow_partial:
        anyway = commands.record_shards(shards, settings, allow_partial=True).after(". To record it anyway")
        remarks = [f"not recorded, as the run is incomplete{'' if in_ci() else anyway}"]
    elif settings.dataset and not run.table.ids:
        remarks = ["not recorded, as the run has no eval case"]
    wants_a_record, reports = bool(settings.dataset) and not remarks, list(settings.report)
    records_steps = run.has_steps

    # What can't be written is one more problem for the judgement, and the rest is then written afresh. Say that r.md
    # is written and r.html fails: r.md is removed and the record is dropped, and next time round both say FAILED.
    while True:
        head = head_of(run, settings, judgement)
        if reports != list(settings.report):
            # So that a merge of the same shards, once the path is mended, gets a record with its own verdict.
            head["metadata"]["results_key"] = digest([run.key, "lost a report"])
        try:
            if wants_a_record:
                experiment = _record_and_report(judged, head, reports, track, _step_lines(run) if records_steps else ())
            else:
                advisor = Advisor(run, settings, shards=_common_folder(shards) if keeps_shards else None)
                experiment = judged.experiment(head, judged.summary(), advisor)
                write_reports(experiment, reports)
            break
        except ReportError as error:
            reports.remove(error.path)
            judgement.problems += reported([str(error)])
        except WriteError as error:
            if records_steps:  # they may be what filled the disk, or took the record over SQLite's limit
                records_steps = False
                continue
            wants_a_record = False
            merge = commands.record_shards(shards, settings, allow_partial)
            remedy = "Fix the store, and run the job again." if in_ci() else merge.after(_SHARDS_ARE_KEPT)
            judgement.problems += reported([f"{error} {remedy}"])

    if wants_a_record and run.has_steps and not records_steps:
        remarks.append("the record has no steps, as it could not be written with them")
    experiment.remarks += remarks
    gives_verdict = bool(experiment.summary["cases"]) or judgement.verdict != "passed"
    announce(experiment, replace(settings, report=reports), gives_verdict)
    return experiment


def _step_lines(run: Run) -> Iterator[bytes]:
    """Return a record's lines of steps. The cases that failed come first, so that its limit leaves out others."""
    table = run.table
    failed = {case for case, outcome in zip(table.ids, table.outcomes, strict=True) if outcome in FAULTY}
    results = chain(run.results(failed), (result for result in run.results() if result.id not in failed))
    trials = (trial for result in results for trial in result.each_trial if trial.step_count)
    return record.lines_of(trials, run.steps_of)


def _record_and_report(
    judged: JudgedRun, head: Json, reports: Sequence[str], track: Tracker, step_lines: Iterable[bytes]
) -> ReportedRun:
    """Write the record, the reports and the history. If this raises a WriteError, the store is as it was."""
    settings, run, summary = judged.settings, judged.run, judged.summary()

    def experiment_of(head: Json) -> ReportedRun:
        return judged.experiment(head, summary, Advisor(run, settings, head["id"]))

    def encode(head: Json) -> Iterator[bytes]:
        results = track(judged.results(), summary["cases"])
        to_store = Advisor(run, settings, head["id"]).for_sharing.with_rerun(summary)
        yield from record.encode(head, to_store, settings.gate, run.findings, results, step_lines)
        # The reports need the record's id, and a record is never changed. So they are written just before it appears.
        write_reports(experiment_of(head), reports)

    stored, is_new = open_store(settings.store, settings.storage).add(head, encode)
    experiment = experiment_of(head | {"id": stored.id, "created_at": stored.head["created_at"]})
    if in_ci():  # where every run gets the same id
        experiment.way_to_a_page = "add --potato-report=report.html, or --report=report.html to `merge`"
        experiment.remarks.append(f"recorded in {relative_path(settings.store)}")
    else:
        experiment.way_to_a_page = str(commands.show_page(stored.id, settings))
        experiment.remarks.append(f"recorded experiment: {stored.id} ({relative_path(stored.location)})")
    if is_new:
        experiment.remarks += _add_to_history(experiment.head, experiment.summary, run, settings)
    else:
        write_reports(experiment, reports)
        experiment.remarks.append(f"  (these results were recorded before, and the verdict then was {stored.verdict})")
    return experiment


def _common_folder(paths: Sequence[Path]) -> str | None:
    try:
        return relative_path(os.path.commonpath([path.absolute() for path in paths]))
    except ValueError:  # they are on several drives
        return None


def report_refusal(error: PotatoError, settings: Settings) -> ReportedRun:
    """Say in the reports too why there is no result, so that none from an earlier, green run is left in its place."""
    about = RunIdentity(id="", commit="", dataset=None, suite="", parts=0)
    experiment = finalize_part(Run(SelectedJobs(about, {}, gaps=[str(error)])), settings)
    written = []
    for path in settings.report:
        with suppress(ReportError):  # the verdict is red already, and `error` is what the user must mend first
            write_reports(experiment, [path])
            written.append(path)
    announce(experiment, replace(settings, report=written), gives_verdict=True)
    return experiment


def _series(head: Json, settings: Settings) -> Series:
    return Series(
        open_store(settings.store, settings.storage), head["dataset_name"], head.get("name") or Settings.suite
    )


def _add_to_history(head: Json, summary: Summary, run: RunData, settings: Settings) -> list[str]:
    """Returns a remark if that fails, as history changes no verdict."""
    try:
        if past := past_run(head, summary, run):
            _series(head, settings).add(past)
    except OSError as error:
        return [f"not added to the history: {error}"]
    return []


def _clues_from_history(
    head: Json, summary: Summary, run: RunData, settings: Settings, has_same_inputs: bool
) -> list[Clue]:
    """A store that can't be read gives none, as history changes no verdict."""
    with suppress(OSError, PotatoError):
        if past := past_run(head, summary, run):
            return clues.clues(past, summary, _series(head, settings), has_same_inputs)
    return []


def history_of(head: Json, summary: Summary, run: RunData, settings: Settings) -> History | None:
    """Up to this run, if it is of an experiment."""
    past = past_run(head, summary, run) if head["dataset_name"] else None
    return _series(head, settings).up_to(past) if past else None


def exit_code(summary: Summary, findings: RunFacts) -> int:
    """Of the command."""
    if summary["verdict"] == "incomplete" and findings.gaps:
        return errors.INCOMPLETE
    # A collection error leaves a run incomplete, but the fault is in the tests and not in the input.
    return errors.FAILED if is_red(summary["verdict"]) else errors.PASSED
