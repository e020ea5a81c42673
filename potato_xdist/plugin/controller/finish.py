"""This module ends a session: it seals the job, finalizes the run, prints the summary and sets the exit status."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from potato_xdist import finalize
from potato_xdist.config.settings import Settings
from potato_xdist.errors import InputError, PotatoError
from potato_xdist.model.summary import is_red
from potato_xdist.plugin.controller import new_baseline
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

if TYPE_CHECKING:  # A run that watches no calls doesn't import the cache.
    from potato_xdist.plugin.controller.calls import CacheAdvice

_OK = pytest.ExitCode.OK
_FAILED = pytest.ExitCode.TESTS_FAILED
_NO_TESTS = pytest.ExitCode.NO_TESTS_COLLECTED


def end_session(
    session: pytest.Session,
    settings: Settings,
    *,
    job: Job | None,
    monitor: Monitor | None,
    collection_errors: list[pytest.CollectReport],
    start_marks: list[Path],
    cache_advice: "CacheAdvice | None",
) -> None:
    """Give the verdict, and make pytest's exit status agree with it. `job` is None if collection never finished.

    A red verdict turns status 0 into 1. A green one turns 1 into 0 only if every failure was an eval case's, as the
    gate has weighed those. With --potato-min-pass-rate=0.9 and 1 failed case of 20, pytest exits with 0. If a plain
    test failed too, it exits with 1.
    """
    is_green = False
    only_cases_failed = False
    try:
        job = job or Job(session.config, settings, None, start_marks)
        monitor = monitor or Monitor(session, job)
        if session.exitstatus == _NO_TESTS and job.plan and _may_be_empty(job.plan, settings):
            session.exitstatus = _OK
        units.remember_timings(session.config, monitor.seconds, job.name)
        seal = _make_seal(session, job, monitor, collection_errors)
        with without_cycle_collection():
            run = _read_run(job, job.seal(seal))
            cache_remarks = cache_advice.remarks(run) if cache_advice else []
            reported = _finalize(job, run, settings)
        reported.remarks += cache_remarks
        lines = terminal.render(reported, "part {}/{}".format(*settings.shard) if settings.shard else "verdict")
        is_green = not is_red(reported.summary["verdict"])
        only_cases_failed = seal.only_cases_failed
        job.workspace.release(job.folder, is_needed=_needs_its_shards(reported, settings))
    except PotatoError as error:
        if not settings.shard:
            finalize.report_refusal(error, settings)
        lines = [(escape_lines_for_terminal(f"FAILED: {error}"), "red")]
    finally:  # Whatever went wrong above, the run must not look green.
        if not is_green and session.exitstatus == _OK:
            session.exitstatus = _FAILED
    if is_green and only_cases_failed:
        session.exitstatus = _OK
    _print_summary(session.config, lines)


def _may_be_empty(plan: Plan, settings: Settings) -> bool:
    """Tell whether it is no fault that this job has no tests.

    A part, what is left to resume, or what a baseline lacks, may have none. A whole selection may not.
    """
    if settings.gate.accept_new and (plan.chosen.selection.deselected or plan.skipped_modules):
        return True
    return bool((settings.shard or settings.resume) and (plan.digests.selected or settings.presplit))


def _make_seal(
    session: pytest.Session, job: Job, monitor: Monitor, collection_errors: list[pytest.CollectReport]
) -> Seal:
    """Return the last entry of the job's shard, which says how pytest ended."""
    skipped = job.plan.skipped_modules if job.plan else []
    if skipped:
        job.notes.append(f"{counted(len(skipped), 'module')} skipped whole, so not counted: {listing(skipped)}")
    unexcused = _unexcused_failures(job, monitor)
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


def _unexcused_failures(job: Job, monitor: Monitor) -> set[str]:
    """Return the failed tests that no pass rate can excuse: plain tests, and any test whose teardown failed."""
    # A wide fixture's teardown fails in whichever test came last, so to excuse it would let the split decide.
    cases = {case.test for case in job.plan.cases} if job.plan and monitor.failures else set()
    return {job.name(test) for test, phase in monitor.failures if phase == "teardown" or job.name(test) not in cases}


def _last_line(traceback: str) -> str:
    """Return the error at the end of one of pytest's tracebacks."""
    return traceback.strip().rpartition("\n")[2].removeprefix("E ").strip()


def _read_run(job: Job, scan: ShardScan) -> Run:
    """Merge the shards of this job and of those that it resumes."""
    gaps = list(map(str, scan.unreadable.values()))
    if job.id not in scan.jobs:
        raise InputError(gaps[0] if gaps else f"this run's shards have gone from {job.folder}. Rerun it.")
    chain = resumed_chain(scan.jobs[job.id], scan, gaps)
    run = Run(SelectedJobs(job.head.run, {job.head.part: chain}, gaps), whole=False)
    # The seal has the job's gaps, unless it could not be written or read.
    label = scan.jobs[job.id].label
    run.facts.gaps += [gap for gap in job.gaps if label + gap not in run.facts.gaps]
    return run


def _finalize(job: Job, run: Run, settings: Settings) -> ReportedRun:
    if job.head.watches_calls:
        from potato_xdist.plugin.controller.calls import tidy_up

        tidy_up(settings, run.facts.spending, job.paid_answers, is_complete=not run.facts.gaps)
    return _finalize_part(job, run, settings) if settings.shard else _finalize_whole_run(job, run, settings)


def _finalize_part(job: Job, run: Run, settings: Settings) -> ReportedRun:
    reported = finalize.finalize_part(run, settings)
    waiting = "the gate, the record and the reports" if settings.report else "the gate and the record"
    reported.remarks.append(f"{waiting} wait for `potato-xdist merge`; the shards are in {job.folder}")
    return reported


def _finalize_whole_run(job: Job, run: Run, settings: Settings) -> ReportedRun:
    baseline_remarks = new_baseline.write(run, settings, job.plan) if settings.gate.makes_a_baseline else []
    baselines = job.earlier_run or job.baselines
    pairing = baselines.pair(run) if baselines else None
    reported = finalize.finalize(run, settings, pairing, [job.folder], keeps_shards=bool(job.workspace.root))
    reported.remarks += baseline_remarks
    if reported.way_to_a_page and not reported.head["id"]:  # Without a record, only another run can make a page.
        reported.way_to_a_page = "add --potato-report=report.html"
    return reported


def _needs_its_shards(reported: ReportedRun, settings: Settings) -> bool:
    """Tell whether the shards hold results that no record has, and so must stay even in a temporary folder."""
    summary = reported.summary
    is_unrecorded = summary["verdict"] == "incomplete" or (settings.experiment_to_record and not reported.head["id"])
    return bool((is_unrecorded and summary["cases"]) or summary["sample"])


def _print_summary(config: pytest.Config, lines: list[terminal.Line]) -> None:
    reporter: Any = config.pluginmanager.get_plugin("terminalreporter")
    if reporter:
        reporter.write_sep("=", "potato-xdist")
        for text, style in lines:
            reporter.write_line(text, **({style: True} if style else {}))
        reporter.flush()
