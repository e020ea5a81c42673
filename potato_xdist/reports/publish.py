"""Removes an earlier run's reports, so that a run that dies can't leave a green one in place of its own.

Writes the reports that were asked for, and GitHub's job summary.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from potato_xdist.config.options import REPORT_FORMATS
from potato_xdist.config.settings import Settings
from potato_xdist.errors import PotatoError, WriteError
from potato_xdist.reports import markdown
from potato_xdist.reports.view import ReportedRun
from potato_xdist.util.files import relative_path, whole_file


def remove_reports(paths: Iterable[str]) -> list[str]:
    """Returns the paths that had a file."""
    removed = []
    for path in paths:
        if Path(path).suffix.lower() in REPORT_FORMATS:
            with suppress(OSError):  # there is none, or else writing the new one will fail and say why
                os.unlink(path)
                removed.append(path)
    return removed


_STEP_SUMMARY_LIMIT = 1_000_000  # bytes; GitHub drops a summary of over 1 MiB whole


class ReportError(WriteError):
    """A report that could not be written."""

    def __init__(self, path: str, cause: Exception) -> None:
        reason = getattr(cause, "strerror", None) or str(cause)
        if isinstance(cause, FileExistsError):  # "File exists" would seem to be about the report
            reason = "its folder is a file"
        remedy = "Make that path writable or choose another, and run again."
        super().__init__(f"can't write the report {relative_path(path)}: {reason.rstrip('.')}. {remedy}")
        self.path = path


def write_reports(experiment: ReportedRun, paths: Sequence[str]) -> None:
    """Write all of these reports, or else leave none of them and raise a ReportError.

    A command that has lost a report fails, so a report that was written just before may show the wrong verdict.
    """
    for path in paths:
        report = import_module(f"{__package__}.{REPORT_FORMATS[Path(path).suffix.lower()]}")
        try:
            with whole_file(Path(path)) as file:
                report.write(experiment, file)
        except (OSError, PotatoError) as error:
            remove_reports(paths)
            raise ReportError(path, error) from None


def announce(experiment: ReportedRun, settings: Settings, gives_verdict: bool) -> None:
    """Name the reports that were written, and add to the job summary if the command `gives_verdict`.

    A job summary can't be taken back, so call this only when nothing is left that could fail.
    """
    for path in map(Path, settings.report):
        experiment.remarks.append(f"report: {path}")
        if path.suffix.lower() == ".html":
            experiment.way_to_a_page = None
    if gives_verdict and settings.step_summary != "off" and (step_summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        _add_to_job_summary(experiment, step_summary, quotes=settings.step_summary == "full")


def publish(experiment: ReportedRun, settings: Settings, gives_verdict: bool) -> None:
    """Write the reports and the job summary of a run that is already recorded. Raises a ReportError."""
    write_reports(experiment, settings.report)
    announce(experiment, settings, gives_verdict)


def _add_to_job_summary(experiment: ReportedRun, path: str, quotes: bool) -> None:
    try:
        with open(path, "ab") as file:
            room = _STEP_SUMMARY_LIMIT - file.tell()
            if room > 0:
                file.write(b"\n" + markdown.render(experiment, quotes, room).encode())
    except OSError as error:  # nobody asked for it, as in a container that inherited only the variable
        experiment.remarks.append(f"no job summary: {error}")
