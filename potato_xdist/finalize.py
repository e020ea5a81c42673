"""Merge, score, gate, record, report: the one finishing path of serial runs, xdist and `potato-xdist merge`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from potato_xdist import errors
from potato_xdist.errors import PotatoError, WriteError
from potato_xdist.portable import command_line
from potato_xdist.reports.publish import publish
from potato_xdist.reports.view import Experiment
from potato_xdist.results import Findings, Json, Source
from potato_xdist.scoring.comparison import Baseline, Pairing
from potato_xdist.scoring.summary import Summary
from potato_xdist.scoring.verdict import judge
from potato_xdist.settings import Settings
from potato_xdist.shards.entries import RunIdentity
from potato_xdist.shards.jobs import SelectedJobs
from potato_xdist.shards.merge import Run
from potato_xdist.store import record
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.references import find_baseline

Progress = Callable[[Iterator[Json], int], Iterator[Json]]


def baseline_for(settings: Settings, dataset: str | None, jobs: Collection[str], notes: list[str]) -> Baseline | None:
    """The baseline of a run that is made of these jobs. A record that names no jobs is known by its id."""
    if not settings.gate.baseline:
        return None
    try:
        return find_baseline(
            open_store(settings.store, settings.storage),
            settings.gate.baseline,
            dataset,
            is_judged=lambda stored: not set(jobs).isdisjoint(stored.head["metadata"].get("jobs") or [stored.id]),
        )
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
    baseline: Baseline | None,
    shards: Sequence[Path],
    allow_partial: bool = False,
    progress: Progress = lambda results, _: results,
) -> Experiment:
    pairing = Pairing(run, baseline) if baseline else None
    summary = judge(run, settings.gate, pairing, "recorded run" if settings.dataset else "run")
    store = open_store(settings.store, settings.storage)
    experiment = present(run, _head(run, settings, summary), summary, pairing, store)

    def encode(head: Json) -> Iterator[bytes]:
        results = progress(run.raw_results(), summary["cases"])
        annotated = pairing.annotate(results) if pairing else results
        return record.encode(head, summary, settings.gate, run.findings, annotated)

    if settings.dataset:
        _record(experiment, store, encode, command_line(["potato-xdist", "merge", *map(str, shards)]), allow_partial)
    report(
        experiment,
        settings,
        gives_verdict=bool(summary["cases"] or summary["checks"] or summary["verdict"] != "passed"),
    )
    return experiment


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
        fail(summary, f"{error} The shards are kept. Mend the store, then run: {merge}")
        return
    experiment.head |= {"id": stored.id, "created_at": stored.head["created_at"]}
    remarks += [f"recorded experiment: {stored.id}", f"  {stored.location}"]
    if not is_new:
        remarks.append(f"  (by an earlier merge of these results, whose verdict was {stored.verdict})")


def report(experiment: Experiment, settings: Settings, gives_verdict: bool) -> None:
    for problem in publish(experiment, settings, gives_verdict):
        experiment.has_lost_a_report = True
        fail(experiment.summary, problem)


def report_refusal(error: PotatoError, settings: Settings) -> Experiment:
    """Say in the reports too why there is no result, so that none from an earlier, green run is left in its place."""
    about = RunIdentity(id="", commit="", dataset=None, suite="", parts=0)
    experiment = finalize_part(Run(SelectedJobs(about, {}, gaps=[str(error)])), settings)
    report(experiment, settings, gives_verdict=True)
    return experiment


def present(run: Source, head: Json, summary: Summary, pairing: Pairing | None, store: Store) -> Experiment:
    def history() -> list[Json]:
        now = datetime.fromisoformat(head["created_at"]).timestamp()
        heads = [stored.head for stored in reversed(store.records())]
        return [each for each in heads if each["dataset_name"] == head["dataset_name"] and each["timestamp"] < now]

    results = (lambda: pairing.annotate(run.results())) if pairing else run.results
    return Experiment(head, summary, results, history if head["dataset_name"] else list)


def fail(summary: Summary, problem: str) -> None:
    summary["problems"].append(problem)
    if summary["verdict"] != "incomplete":
        summary["verdict"] = "failed"


def exit_code(summary: Summary, findings: Findings) -> int:
    if summary["verdict"] == "incomplete" and findings.gaps:
        return errors.INCOMPLETE
    # A collection error leaves a run incomplete, but it is the tests that need mending and not the input.
    return errors.FAILED if summary["verdict"] in ("failed", "incomplete") else errors.PASSED


def _head(run: Run, settings: Settings, summary: Summary) -> Json:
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
            "run_id": run.about.id or None,
            "parts": run.about.parts,
            "partial": summary["verdict"] == "incomplete",
            "results_key": run.key,
            "jobs": run.jobs,
        },
        "aggregate_scores": {key["key"]: key["mean"] for key in summary["keys"]},
        "example_count": summary["cases"],
    }
