"""This module judges a run, records it and writes its reports. Serial runs, xdist and `merge` all finish here.

It decides no verdict. What can't be written is added to the `Judgement`, whose `verdict` then says that the run failed.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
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
from potato_xdist.scoring.problems import Kind, Problem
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

# A tracker takes the results and their number, and yields the same results. It can show progress meanwhile.
_Tracker = Callable[[Iterator[Result], int], Iterator[Result]]


def finalize(
    run: Run,
    settings: Settings,
    pairing: Pairing | None,
    shards: Sequence[Path],
    *,
    allow_partial: bool = False,
    track: _Tracker = lambda results, _: results,
    keeps_shards: bool = True,
) -> ReportedRun:
    """Judge a whole run, record it if that was asked for, and write its reports.

    `shards` are the files or folders that it was read from, and `keeps_shards` says that they will still be there.
    `allow_partial` records an incomplete run too. `track` sees the results, with their number, as they are stored.
    """
    if pairing:
        this_run = ThisRun(settings.experiment, settings.suite, run.identity.commit, run.jobs)
        show_before(pairing, run, this_run, settings)
    judgement = judge(run, settings.gate, pairing, "recorded run" if settings.experiment_to_record else "run")
    judged = JudgedRun(run, settings, pairing, judgement)
    files_read = {name for seen in run.conditions.values() for name in seen.files}
    judged.find_changes(head_of(run, settings, judgement), files_read)

    remarks = _why_not_to_record(judgement, settings, shards, allow_partial) if settings.experiment_to_record else []
    wants_a_record = bool(settings.experiment_to_record) and not remarks
    records_steps = run.has_steps
    reports = list(settings.report)

    # What can't be written is one more problem for the judgement, and the rest is then written afresh. Say that r.md
    # is written and r.html fails. Then r.md is removed and the record is dropped, and next time round both say FAILED.
    while True:
        head = head_of(run, settings, judged.judgement)
        if reports != list(settings.report):
            # A merge of the same shards, once the path is mended, must get a record with its own verdict.
            head["metadata"]["results_key"] = digest([run.key, "lost a report"])
        try:
            if wants_a_record:
                reported = _record_and_report(judged, head, reports, track, _step_lines(run) if records_steps else ())
            else:
                advisor = Advisor(run, settings, shards=_common_folder(shards) if keeps_shards else None)
                reported = judged.reported(head, judged.summary(), advisor)
                write_reports(reported, reports)
            break
        except ReportError as error:
            reports.remove(error.path)
            judged = judged.with_failure(str(error))
        except WriteError as error:
            if records_steps:  # They may be what filled the disk, or took the record over SQLite's limit.
                records_steps = False
            else:
                wants_a_record = False
                judged = judged.with_failure(f"{error} {_way_to_record_again(settings, shards, allow_partial)}")

    if wants_a_record and run.has_steps and not records_steps:
        remarks.append("the record has no steps, as it could not be written with them")
    reported.remarks += remarks
    gives_verdict = bool(reported.summary["cases"]) or judged.judgement.verdict != "passed"
    announce(reported, replace(settings, report=reports), gives_verdict)
    return reported


def finalize_part(run: Run, settings: Settings) -> ReportedRun:
    """Judge one part of a split run. Its gate, its record and its reports wait for `merge`."""
    judgement = judge(run, settings.gate, scope="part")
    return ReportedRun(head_of(run, settings, judgement), summarize(judgement), run.results, steps_of=run.steps_of)


def report_refusal(error: PotatoError, settings: Settings) -> ReportedRun:
    """Write reports that say why there is no result, so that none from an earlier, green run is left in their place."""
    nobody = RunIdentity(id="", commit="", dataset=None, suite="", parts=0)
    reported = finalize_part(Run(SelectedJobs(nobody, {}, gaps=[str(error)])), settings)
    written = []
    for path in settings.report:
        with suppress(ReportError):  # The verdict is red already, and `error` is what the user must mend first.
            write_reports(reported, [path])
            written.append(path)
    announce(reported, replace(settings, report=written), gives_verdict=True)
    return reported


def exit_code(summary: Summary, facts: RunFacts) -> int:
    """Return the exit code of the `potato-xdist` command for the summary's verdict."""
    # A collection error leaves a run incomplete too, but has no gap: the fault is in the tests and not in the input.
    if summary["verdict"] == "incomplete" and facts.gaps:
        return errors.INCOMPLETE
    return errors.FAILED if is_red(summary["verdict"]) else errors.PASSED


def find_baselines(settings: Settings, jobs: Collection[str], notes: list[str]) -> Baselines | None:
    """Look up the baselines of the run that these jobs make. Under --potato-no-gate, a failure only adds to `notes`."""
    if not settings.gate.baseline:
        return None
    try:
        return Baselines(settings, jobs)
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


@dataclass
class JudgedRun:
    """A `JudgedRun` joins a judgement to what reports show beside it: what has changed, and whose change that was.

    `run` and `pairing` are as they were read, and know their files. Those of the `judgement` have all the scores.
    """

    run: Run | Record
    settings: Settings
    pairing: Pairing | None
    judgement: Judgement
    changes: Changes | None = None
    clues: list[Clue] = field(default_factory=list)

    @property
    def baseline(self) -> RunData | None:
        return self.pairing.baseline.run if self.pairing else None

    def with_failure(self, message: str) -> "JudgedRun":
        """Return a copy whose judgement has one more reason to be red."""
        return replace(self, judgement=self.judgement.with_failure(message))

    def find_changes(self, head: Json, files_read: Collection[str] = ()) -> None:
        """Fill in `changes` and `clues`, if the run has something to explain. `head` is that of its record."""
        judgement, baseline = self.judgement, self.baseline
        has_failed = judgement.verdict == "failed"
        if judgement.pairing and isinstance(baseline, Record):
            before, now = baseline.metadata, head["metadata"]
            models_before, models = before.get("models") or (), now.get("models") or ()
            from_steps = step_clues(self._in_words, judgement.run.table, judgement.pairing, models_before, models)
            self.clues += from_steps.clues
            if has_failed or from_steps.clues:  # A green run has a clue too, if its judge has changed.
                self.changes = changes_between(before, now, self.run, self.settings, files_read)
                if from_steps.names_models:  # That clue says whose they are, so the line of changes leaves them out.
                    self.changes["models_before"] = []
        if has_failed and head["dataset_name"]:
            self.clues = [*self._clues_from_history(head, files_read), *self.clues]

    def summary(self) -> Summary:
        """Return the summary, still without its commands."""
        # If this change is cleared, no file is blamed, and its author isn't asked to accept the drop.
        is_cleared = any(clue["about"] == "this change" for clue in self.clues)
        if is_cleared:
            return {**summarize(self.judgement), "clues": self.clues}
        return {**self._in_words, "changes": self.changes, "clues": self.clues}

    def results(self) -> Iterator[Result]:
        """Return the results to record and to report, with the baseline's scores where they differ."""
        results = results_with_passed(self.judgement.run)
        return self.pairing.annotate(results) if self.pairing else results

    def reported(self, head: Json, summary: Summary, advisor: Advisor) -> ReportedRun:
        """Return all that a report needs. The `advisor` adds the commands to the summary."""
        download = commands.download_artifact() if isinstance(self.run, Run) else None
        return ReportedRun(
            head,
            advisor.for_sharing.complete(summary),
            self.results,
            lambda: history_of(head, summary, self.judgement.run, self.settings),
            self.pairing.before if self.pairing else None,
            self.run.steps_of,
            compared_with=self.baseline,
            for_terminal=advisor.complete(summary),
            way_to_download=str(download) if download else None,
        )

    @cached_property
    def _in_words(self) -> Summary:
        """Return the summary without its changes and clues, which are found from it."""
        return summarize(self.judgement, self._replaceable_baseline())

    def _replaceable_baseline(self) -> ReplaceableBaseline | None:
        """Return what the advice to accept this run must know of the baseline, or None if that isn't stored."""
        baseline = self.baseline
        if not self.pairing or not isinstance(baseline, Record):
            return None
        trials = trials_of(baseline)
        if self.pairing.accepted:  # `latest` is compared with the accepted run too, which may have more trials.
            trials = max(trials, trials_of(self.pairing.accepted.baseline.run))
        is_a_named_record = self.settings.gate.baseline != "latest" and not baseline.is_baseline_file
        return ReplaceableBaseline(trials, is_a_named_record)

    def _clues_from_history(self, head: Json, files_read: Collection[str]) -> list[Clue]:
        """Return what earlier runs say about this failure. A store that can't be read gives no clue, and no error."""
        summary = self._in_words
        with suppress(OSError, PotatoError):
            if past := past_run(head, summary, self.judgement.run):
                return clues.history_clues(
                    past, summary, _series(head, self.settings), self._reads_nothing_changed(files_read)
                )
        return []

    def _reads_nothing_changed(self, files_read: Collection[str]) -> bool:
        """Tell whether git shows that no file which the run read has changed since the baseline."""
        changes = self.changes
        if not files_read or not changes or changes["files"] is None:
            return False
        return not changes["untracked"] and set(files_read).isdisjoint(changes["files"])


def head_of(run: Run, settings: Settings, judgement: Judgement) -> Json:
    """Return the head of a run's record. It has all that `list`, and the choice of `latest`, need to read."""
    figures = judgement.figures
    jobs = list(run.conditions.values())
    return {
        "id": None,  # The store gives it one.
        "dataset_name": settings.experiment,
        "dataset_version": run.dataset_version,
        "created_at": datetime.now(UTC).isoformat(),
        "name": settings.suite,
        "format": record.FORMAT,
        "verdict": judgement.verdict,
        "metadata": {
            "source": "pytest",
            "git_sha": run.identity.commit,
            "has_uncommitted_changes": run.has_uncommitted_changes,
            "edits": run.edits,
            "code_digest": inputs_digest(jobs) if jobs else "",
            "settings_digest": settings_digest(jobs),
            "knows_checkout": bool(jobs) and all(job.loose_files is not None for job in jobs),
            "models": sorted(run.facts.spending.by_model),
            "labels": run.labels | settings.labels,
            "run_id": run.identity.id or None,
            "parts": run.identity.parts,
            "partial": judgement.verdict == "incomplete",
            "sample": figures["sample"],
            "results_key": run.key,
            "jobs": run.jobs,
            "scored": {key["key"]: key["scored"] for key in figures["keys"]},
            "checks_against_latest": _rules_not_missed(judgement) if settings.gate.baseline == "latest" else {},
        },
        "aggregate_scores": {key["key"]: key["mean"] for key in figures["keys"]},
        "example_count": figures["cases"],
    }


def history_of(head: Json, summary: Summary, run: RunData, settings: Settings) -> History | None:
    """Return the history of the run's experiment up to this run, or None if the run has no place in one."""
    past = past_run(head, summary, run) if head["dataset_name"] else None
    return _series(head, settings).up_to(past) if past else None


def _rules_not_missed(judgement: Judgement) -> dict[str, bool]:
    """Return for each rule, by its typed name, whether all of its checks passed or were left open."""
    rules: dict[str, bool] = {}
    for check in judgement.checks:
        is_not_missed = check.passed or check.is_open
        rules[check.typed_name] = rules.get(check.typed_name, True) and is_not_missed
    return rules


def _why_not_to_record(
    judgement: Judgement, settings: Settings, shards: Sequence[Path], allow_partial: bool
) -> list[str]:
    """Return a remark if the run gets no record, though one was asked for."""
    if judgement.verdict == "incomplete" and not allow_partial:
        anyway = commands.record_shards(shards, settings, allow_partial=True).after(". To record it anyway")
        return [f"not recorded, as the run is incomplete{'' if in_ci() else anyway}"]
    if not judgement.run.table.ids:
        return ["not recorded, as the run has no eval case"]
    return []


def _way_to_record_again(settings: Settings, shards: Sequence[Path], allow_partial: bool) -> str:
    if in_ci():
        return "Fix the store, and run the job again."
    merge = commands.record_shards(shards, settings, allow_partial)
    return merge.after("The shards are kept. Fix the store, then run")


def _record_and_report(
    judged: JudgedRun, head: Json, reports: Sequence[str], track: _Tracker, step_lines: Iterable[bytes]
) -> ReportedRun:
    """Write the record, the reports and the history. If this raises a WriteError, the store is as it was."""
    settings = judged.settings
    run = judged.judgement.run
    summary = judged.summary()

    def reported_with(head: Json) -> ReportedRun:
        return judged.reported(head, summary, Advisor(run, settings, head["id"]))

    def encode(head: Json) -> Iterator[bytes]:
        results = track(judged.results(), summary["cases"])
        to_store = Advisor(run, settings, head["id"]).for_sharing.with_rerun(summary)
        yield from record.encode(head, to_store, settings.gate, run.facts, results, step_lines)
        # The reports need the record's id, and a record is never changed. So they are written just before it appears.
        write_reports(reported_with(head), reports)

    stored, is_new = open_store(settings.store, settings.storage).add(head, encode)
    reported = reported_with(head | {"id": stored.id, "created_at": stored.head["created_at"]})
    if in_ci():  # Every run gets the same id there, so the id is of no use.
        reported.way_to_a_page = "add --potato-report=report.html, or --report=report.html to `merge`"
        reported.remarks.append(f"recorded in {relative_path(settings.store)}")
    else:
        reported.way_to_a_page = str(commands.show_page(stored.id, settings))
        reported.remarks.append(f"recorded experiment: {stored.id} ({relative_path(stored.location)})")
    if is_new:
        reported.remarks += _add_to_history(reported.head, reported.summary, run, settings)
    else:
        write_reports(reported, reports)
        reported.remarks.append(f"  (these results were recorded before, and the verdict then was {stored.verdict})")
    return reported


def _step_lines(run: Run) -> Iterator[bytes]:
    """Return a record's lines of steps. The cases that failed come first, so that its limit leaves out others."""
    table = run.table
    failed = {case for case, outcome in zip(table.ids, table.outcomes, strict=True) if outcome in FAULTY}
    results = chain(run.results(failed), (result for result in run.results() if result.id not in failed))
    trials = (trial for result in results for trial in result.each_trial if trial.step_count)
    return record.step_lines(trials, run.steps_of)


def _add_to_history(head: Json, summary: Summary, run: RunData, settings: Settings) -> list[str]:
    """Add the run to the history. Return a remark if that fails, as the history changes no verdict."""
    try:
        if past := past_run(head, summary, run):
            _series(head, settings).add(past)
    except OSError as error:
        return [f"not added to the history: {error}"]
    return []


def _series(head: Json, settings: Settings) -> Series:
    store = open_store(settings.store, settings.storage)
    return Series(store, head["dataset_name"], head.get("name") or Settings.suite)


def _common_folder(paths: Sequence[Path]) -> str | None:
    try:
        return relative_path(os.path.commonpath([path.absolute() for path in paths]))
    except ValueError:  # They are on several drives.
        return None
