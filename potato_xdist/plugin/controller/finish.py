"""Ends a session: seals the job, finalizes it, prints the summary and sets the exit status."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist import finalize
from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError, PotatoError
from potato_xdist.model.summary import is_red
from potato_xdist.plugin.controller import calls, new_baseline
from potato_xdist.plugin.controller.job import Job
from potato_xdist.plugin.controller.monitor import Monitor
from potato_xdist.plugin.messages import Plan
from potato_xdist.plugin.parallel import units
from potato_xdist.reports import terminal
from potato_xdist.reports.view import ReportedRun
from potato_xdist.secrets.in_errors import redact
from potato_xdist.shards.entries import Seal
from potato_xdist.shards.jobs import SelectedJobs, ShardScan, resumed_chain
from potato_xdist.shards.merge import Run
from potato_xdist.util.runtime import without_cycle_collection
from potato_xdist.util.text import counted, escape_lines_for_terminal, listing

if TYPE_CHECKING:  # a run that watches no calls doesn't import the cache
    from potato_xdist.plugin.controller.calls import CacheAdvice

_OK, _FAILED, _NO_TESTS = pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED


def end_session(
    session: pytest.Session,
    settings: Settings,
    job: Job | None,
    monitor: Monitor | None,
    collection_errors: list[pytest.CollectReport],
    start_marks: list[Path],
    advice: "CacheAdvice | None",
) -> None:
    is_green = is_excused = False
    try:
        job = job or Job(session.config, settings, None, start_marks)
        monitor = monitor or Monitor(session, job)
        if session.exitstatus == _NO_TESTS and job.plan and _may_be_empty(job.plan, settings):
            session.exitstatus = _OK
        units.remember(session.config, monitor.seconds, job.name)
        seal = _seal(session, job, monitor, collection_errors)
        with without_cycle_collection():
            run = _merged(job, job.seal(seal))
            remarks = advice.remarks(run) if advice else []
            experiment = _finalize(job, run, settings)
        experiment.remarks += remarks
        lines = terminal.render(experiment, "part {}/{}".format(*settings.shard) if settings.shard else "verdict")
        is_green = not is_red(experiment.summary["verdict"])
        is_excused = seal.only_cases_failed  # the verdict has weighed those
        is_unrecorded = experiment.summary["verdict"] == "incomplete" or (
            settings.dataset and not experiment.head["id"]
        )
        job.workspace.release(
            job.folder,
            is_needed=bool((is_unrecorded and experiment.summary["cases"]) or experiment.summary["sample"]),
        )
    except PotatoError as error:
        if not settings.shard:
            finalize.report_refusal(error, settings)
        lines = [(escape_lines_for_terminal(f"FAILED: {error}"), "red")]
    finally:
        if not is_green and session.exitstatus == _OK:
            session.exitstatus = _FAILED
    if is_green and is_excused:
        session.exitstatus = _OK
    _print(session.config, lines)


def _may_be_empty(plan: Plan, settings: Settings) -> bool:
    """A part, what is left to resume, or what a baseline lacks, may have no tests. A whole selection may not."""
    if settings.gate.accept_new and (plan.chosen.selection.deselected or plan.skipped_modules):
        return True
    return bool((settings.shard or settings.resume) and (plan.digests.selected or settings.presplit))


def _seal(session: pytest.Session, job: Job, monitor: Monitor, collection_errors: list[pytest.CollectReport]) -> Seal:
    cases = {case.test for case in job.plan.cases} if job.plan and monitor.failures else set()
    # A wide fixture's teardown fails in whichever test came last, so to excuse it would let the split decide.
    unexcused = {
        job.name(test) for test, phase in monitor.failures if phase == "teardown" or job.name(test) not in cases
    }
    if skipped := job.plan.skipped_modules if job.plan else []:
        job.notes.append(f"{counted(len(skipped), 'module')} skipped whole, so not counted: {listing(skipped)}")
    return Seal(
        status=int(session.exitstatus),
        stopped=redact(monitor.interruption or str(session.shouldfail or session.shouldstop or "")),
        only_cases_failed=session.exitstatus == _FAILED and not unexcused and monitor.explains_all_failures(),
        unexcused=sorted(unexcused),
        collection_errors=[
            redact(f"{report.nodeid} could not be collected\n{_last_line(report.longreprtext)}")
            for report in collection_errors
        ],
        skipped_modules=skipped,
    )


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("E ").strip()


def _merged(job: Job, scan: ShardScan) -> Run:
    gaps = list(map(str, scan.unreadable.values()))
    if job.id not in scan.jobs:
        raise InputError(gaps[0] if gaps else f"this run's shards have gone from {job.folder}. Rerun it.")
    chain = resumed_chain(scan.jobs[job.id], scan, gaps)
    run = Run(SelectedJobs(job.head.run, {job.head.part: chain}, gaps), whole=False)
    run.findings.gaps += [gap for gap in job.gaps if not any(gap in known for known in run.findings.gaps)]
    return run


def _finalize(job: Job, run: Run, settings: Settings) -> ReportedRun:
    if job.head.watches_calls:
        calls.tidy_up(settings, run.findings.spending, job.paid_answers, is_complete=not run.findings.gaps)
    if not settings.shard:
        of_the_baseline = new_baseline.write(run, settings, job.plan) if settings.gate.makes_a_baseline else []
        baselines = job.earlier_run or job.baselines
        pairing = baselines.pair(run) if baselines else None
        experiment = finalize.finalize(run, settings, pairing, [job.folder], keeps_shards=bool(job.workspace.root))
        experiment.remarks += of_the_baseline
        if experiment.way_to_a_page and not experiment.head["id"]:
            experiment.way_to_a_page = "add --potato-report=report.html"
        return experiment
    experiment = finalize.finalize_part(run, settings)
    waiting = "the gate, the record and the reports" if settings.report else "the gate and the record"
    experiment.remarks.append(f"{waiting} wait for `potato-xdist merge`; the shards are in {job.folder}")
    return experiment


def _print(config: pytest.Config, lines: list[terminal.Line]) -> None:
    reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        reporter.write_sep("=", "potato-xdist")
        for text, style in lines:
            reporter.write_line(text, **({style: True} if style else {}))
        reporter.flush()
