"""The head of a run's record: all that listing runs, and choosing `latest`, need to read."""

from datetime import UTC, datetime

from potato_xdist.config.settings import Settings
from potato_xdist.model.results import Json
from potato_xdist.provenance.conditions import inputs_digest, settings_digest
from potato_xdist.scoring.verdict import Judgement
from potato_xdist.shards.merge import Run
from potato_xdist.store import record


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
