"""Writes the reports that were asked for, and GitHub's job summary."""

import os
from importlib import import_module
from pathlib import Path

from potato_xdist.config.options import REPORT_FORMATS
from potato_xdist.config.settings import Settings
from potato_xdist.errors import PotatoError
from potato_xdist.reports import markdown
from potato_xdist.reports.summarize import add_failure
from potato_xdist.reports.view import Experiment
from potato_xdist.util.whole_files import whole_file

_STEP_SUMMARY_LIMIT = 1_000_000  # bytes; GitHub drops a summary of over 1 MiB whole


def publish(experiment: Experiment, settings: Settings, gives_verdict: bool) -> None:
    """A report that can't be written fails the run. Only a run that `gives_verdict` gets a job summary."""
    for path in map(Path, settings.report):
        suffix = path.suffix.lower()
        try:
            with whole_file(path) as file:
                import_module(f"{__package__}.{REPORT_FORMATS[suffix]}").write(experiment, file)
        except (OSError, PotatoError) as error:
            experiment.has_lost_a_report = True
            remedy = "Choose another path, and use `potato-xdist show --report`."
            add_failure(experiment.summary, f"can't write the report {path}: {error}. {remedy}")
        else:
            experiment.remarks.append(f"report: {path}")
            if suffix == ".html":
                experiment.way_to_a_page = None
    if gives_verdict and settings.step_summary != "off" and (step_summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        _add_to_job_summary(experiment, step_summary, quotes=settings.step_summary == "full")


def _add_to_job_summary(experiment: Experiment, path: str, quotes: bool) -> None:
    try:
        with open(path, "ab") as file:
            room = _STEP_SUMMARY_LIMIT - file.tell()
            if room > 0:
                file.write(b"\n" + markdown.render(experiment, quotes, room).encode())
    except OSError as error:  # nobody asked for it, as in a container that inherited only the variable
        experiment.remarks.append(f"no job summary: {error}")
