"""Merge, score, gate, record, report: the one finishing path of serial runs, xdist and `potato-xdist merge`."""

import gc
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from potato_xdist import errors
from potato_xdist.errors import PotatoError, WriteError
from potato_xdist.reports.view import Experiment
from potato_xdist.results import Findings, Json, Source
from potato_xdist.scoring.comparison import Baseline, Pairing
from potato_xdist.scoring.summary import Summary
from potato_xdist.scoring.verdict import judge
from potato_xdist.settings import Settings
from potato_xdist.shards.merge import Run
from potato_xdist.store import record
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.references import find_baseline

Progress = Callable[[Iterator[Json], int], Iterator[Json]]


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Results form no cycles, and searching a million of them for some takes longer than merging them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def baseline_for(settings: Settings, jobs: Collection[str], notes: list[str]) -> Baseline | None:
    """The baseline of a run that is made of these jobs."""
    if not settings.gate.baseline:
        return None
    try:
        return find_baseline(
            open_store(settings.store, settings.storage),
            settings.gate.baseline,
            settings.experiment,
            is_judged=lambda stored: not set(jobs).isdisjoint(stored.head["metadata"].get("jobs", ())),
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
    merge = shlex.join(["potato-xdist", "merge", *map(str, shards)])

    def encode(head: Json) -> Iterator[bytes]:
        results = progress(run.raw_results(), summary["cases"])
        return record.encode(
            head, summary, settings.gate, run.findings, pairing.annotate(results) if pairing else results
        )

    if not settings.dataset:
        return experiment
    if summary["verdict"] == "incomplete" and not allow_partial:
        experiment.remarks.append(
            f"not recorded, as the run is incomplete. To record it anyway: {merge} --allow-partial"
        )
    elif not summary["cases"]:
        experiment.remarks.append("not recorded, as the run has no eval case")
    else:
        try:
            stored, is_new = store.add(experiment.head, encode)
        except WriteError as error:
            fail(summary, f"{error} The shards are kept. Mend the store, then run: {merge}")
        else:
            experiment.head |= {"id": stored.id, "created_at": stored.head["created_at"]}
            experiment.remarks += [f"recorded experiment: {stored.id}", f"  {stored.location}"]
            if not is_new:
                experiment.remarks.append(
                    f"  (by an earlier merge of these results, whose verdict was {stored.verdict})"
                )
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


def settings_of(run: Run, given: Json) -> Settings:
    """The jobs' own settings, with what `merge` was given on top."""
    jobs = Settings.of({**run.gate, "no_sync": run.no_sync, "experiment": run.about["dataset"]})
    settings = Settings.of({"suite": run.about["suite"], **given}, jobs.gate)
    if "experiment" not in given:
        settings = replace(settings, experiment=jobs.experiment, no_sync=settings.no_sync or jobs.no_sync)
    settings.gate.validate()
    return settings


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
            "git_sha": run.about["commit"],
            "run_id": run.about["id"],
            "parts": run.about["parts"],
            "partial": summary["verdict"] == "incomplete",
            "results_key": run.key,
            "jobs": run.jobs,
        },
        "aggregate_scores": {key["key"]: key["mean"] for key in summary["keys"]},
        "example_count": summary["cases"],
    }
