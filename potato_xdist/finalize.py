"""Merge, score, gate, record, report: the one finishing path of serial runs, xdist and `potato-xdist merge`."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path

from potato_xdist import errors
from potato_xdist.config.settings import Settings
from potato_xdist.errors import PotatoError, WriteError
from potato_xdist.model.results import Json, Result
from potato_xdist.model.summary import Summary
from potato_xdist.model.table import Findings, RunData
from potato_xdist.reports.publish import publish
from potato_xdist.reports.view import Experiment
from potato_xdist.scoring.baseline.comparison import Pairing
from potato_xdist.scoring.judge import judge
from potato_xdist.scoring.verdict import add_problem, is_red
from potato_xdist.shards.entries import RunIdentity
from potato_xdist.shards.jobs import SelectedJobs
from potato_xdist.shards.merge import Run
from potato_xdist.store import record
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.baselines import Baselines, name_the_run_to_accept, store_options
from potato_xdist.store.earlier import EarlierRun, rerun_command
from potato_xdist.util.portable import command_line, relative_path

Progress = Callable[[Iterator[Result], int], Iterator[Result]]


def find_baselines(
    settings: Settings, jobs: Collection[str], notes: list[str], judged: str = "latest"
) -> Baselines | None:
    """For the run that these jobs make. Without a gate, a missing baseline is only a note."""
    try:
        return Baselines(settings, jobs, judged) if settings.gate.baseline else None
    except PotatoError as error:
        if not settings.gate.no_gate:
            raise
        notes.append(str(error))
        return None


def finalize_part(run: Run, settings: Settings) -> Experiment:
    summary = judge(run, settings.gate, scope="part")
    return Experiment(_head(run, settings, summary), summary, run.results)


def finalize(
    run: Run,
    settings: Settings,
    baselines: Baselines | EarlierRun | None,
    shards: Sequence[Path],
    allow_partial: bool = False,
    progress: Progress = lambda results, _: results,
    keeps_shards: bool = True,
) -> Experiment:
    pairing = baselines.pair(run) if baselines else None
    summary = judge(run, settings.gate, pairing, "recorded run" if settings.dataset else "run")
    store = open_store(settings.store, settings.storage)
    experiment = present(run, _head(run, settings, summary), summary, pairing, store)

    def offer_rerun(source: str | None) -> None:
        summary["rerun"] = rerun_command(summary, run.findings.arguments, source, settings)

    def encode(head: Json) -> Iterator[bytes]:
        offer_rerun(head["id"])
        name_the_run_to_accept(summary, head["id"])
        results = progress(run.results(), summary["cases"])
        annotated = pairing.annotate(results) if pairing else results
        return record.encode(head, summary, settings.gate, run.findings, annotated)

    if settings.dataset:
        _record(experiment, store, encode, command_line(["potato-xdist", "merge", *map(str, shards)]), allow_partial)
    if recorded := experiment.head["id"]:
        offer_rerun(recorded)
        name_the_run_to_accept(summary, recorded)
        show = ["potato-xdist", "show", recorded, *store_options(settings, "--"), "--report=report.html"]
        experiment.way_to_a_page = command_line(show)
    else:
        offer_rerun(_common_folder(shards) if keeps_shards else None)
    report(
        experiment,
        settings,
        gives_verdict=bool(summary["cases"] or summary["checks"] or summary["verdict"] != "passed"),
    )
    return experiment


def _common_folder(paths: Sequence[Path]) -> str | None:
    try:
        return relative_path(os.path.commonpath([path.absolute() for path in paths]))
    except ValueError:  # they are on several drives
        return None


def _record(
    experiment: Experiment, store: Store, encode: Callable[[Json], Iterator[bytes]], merge: str, allow_partial: bool
) -> None:
    summary, remarks = experiment.summary, experiment.remarks
    if summary["verdict"] == "incomplete" and not allow_partial:
        remarks.append(f"not recorded, as the run is incomplete. To record it anyway: {merge} --allow-partial")
        return
    if not summary["cases"]:
        remarks.append("not recorded, as the run has no eval case")
        return
    try:
        stored, is_new = store.add(experiment.head, encode)
    except WriteError as error:
        add_problem(summary, f"{error} The shards are kept. Fix the store, then run: {merge}")
        return
    experiment.head |= {"id": stored.id, "created_at": stored.head["created_at"]}
    remarks += [f"recorded experiment: {stored.id}", f"  {stored.location}"]
    if not is_new:
        remarks.append(f"  (by an earlier merge of these results, whose verdict was {stored.verdict})")


def report(experiment: Experiment, settings: Settings, gives_verdict: bool) -> None:
    for problem in publish(experiment, settings, gives_verdict):
        experiment.has_lost_a_report = True
        add_problem(experiment.summary, problem)


def report_refusal(error: PotatoError, settings: Settings) -> Experiment:
    """Say in the reports too why there is no result, so that none from an earlier, green run is left in its place."""
    about = RunIdentity(id="", commit="", dataset=None, suite="", parts=0)
    experiment = finalize_part(Run(SelectedJobs(about, {}, gaps=[str(error)])), settings)
    report(experiment, settings, gives_verdict=True)
    return experiment


def present(run: RunData, head: Json, summary: Summary, pairing: Pairing | None, store: Store) -> Experiment:
    def history() -> list[Json]:
        same = (head["dataset_name"], head.get("name"))
        heads = [each.head for each in reversed(store.records()) if (each.dataset, each.head.get("name")) == same]
        return list(takewhile(lambda each: each["id"] != head["id"], heads))

    results = (lambda: pairing.annotate(run.results())) if pairing else run.results
    return Experiment(
        head, summary, results, history if head["dataset_name"] else list, pairing.baseline.run if pairing else None
    )


def exit_code(summary: Summary, findings: Findings) -> int:
    if summary["verdict"] == "incomplete" and findings.gaps:
        return errors.INCOMPLETE
    # A collection error leaves a run incomplete, but the fault is in the tests and not in the input.
    return errors.FAILED if is_red(summary["verdict"]) else errors.PASSED


def _head(run: Run, settings: Settings, summary: Summary) -> Json:
    checks = summary["checks"] if settings.gate.baseline == "latest" else []
    return {
        "id": None,
        "dataset_name": settings.experiment,
        "dataset_version": run.dataset_version,
        "created_at": datetime.now(UTC).isoformat(),
        "name": settings.suite,
        "format": record.FORMAT,
        "verdict": summary["verdict"],
        "metadata": {
            "source": "pytest",
            "git_sha": run.about.commit,
            "has_uncommitted_changes": run.has_uncommitted_changes,
            "labels": run.labels | settings.labels,
            "run_id": run.about.id or None,
            "parts": run.about.parts,
            "partial": summary["verdict"] == "incomplete",
            "sample": summary.get("sample"),
            "results_key": run.key,
            "jobs": run.jobs,
            "scored": {key["key"]: key["scored"] for key in summary["keys"]},
            "checks_against_latest": {
                rule: all(each["passed"] for each in checks if each.get("rule") == rule and not each.get("is_open"))
                for rule in (check["rule"] for check in checks if "rule" in check)
            },
        },
        "aggregate_scores": {key["key"]: key["mean"] for key in summary["keys"]},
        "example_count": summary["cases"],
    }
