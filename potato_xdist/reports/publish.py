"""This module writes and removes the files of reports, and adds to GitHub's job summary."""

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

_STEP_SUMMARY_LIMIT = 1_000_000  # bytes; GitHub drops a summary of over 1 MiB whole


class ReportError(WriteError):
    """A `ReportError` says that the report at `path` could not be written."""

    def __init__(self, path: str, cause: Exception) -> None:
        reason = getattr(cause, "strerror", None) or str(cause)
        if isinstance(cause, FileExistsError):  # "File exists" would seem to be about the report.
            reason = "its folder is a file"
        remedy = "Make that path writable or choose another, and run again."
        super().__init__(f"can't write the report {relative_path(path)}: {reason.rstrip('.')}. {remedy}")
        self.path = path


def remove_reports(paths: Iterable[str]) -> list[str]:
    """Remove these reports, and return the paths that had one.

    A run does this first, so that if it dies, an earlier run's green report isn't taken for its own.
    """
    removed = []
    for path in paths:
        if Path(path).suffix.lower() in REPORT_FORMATS:
            with suppress(OSError):  # There is none, or else writing the new one will fail and say why.
                os.unlink(path)
                removed.append(path)
    return removed


def write_reports(run: ReportedRun, paths: Sequence[str]) -> None:
    """Write all of these reports, or else leave none of them and raise a ReportError.

    A command that has lost a report fails, so a report that was written just before may show the wrong verdict.
    """
    for path in paths:
        report = import_module(f"{__package__}.{REPORT_FORMATS[Path(path).suffix.lower()]}")
        try:
            with whole_file(Path(path)) as file:
                report.write(run, file)
        except (OSError, PotatoError) as error:
            remove_reports(paths)
            raise ReportError(path, error) from None


def announce(run: ReportedRun, settings: Settings, gives_verdict: bool) -> None:
    """Name the written reports in the run's remarks, and add to the job summary if the command `gives_verdict`.

    A job summary can't be taken back, so call this only when nothing is left that could fail.
    """
    for path in map(Path, settings.report):
        run.remarks.append(f"report: {path}")
        if path.suffix.lower() == ".html":
            run.way_to_a_page = None
    job_summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if job_summary and gives_verdict and settings.step_summary != "off":
        _add_to_job_summary(run, job_summary, quotes=settings.step_summary == "full")


def publish(run: ReportedRun, settings: Settings, gives_verdict: bool) -> None:
    """Write the reports and the job summary of a run that is already recorded, or raise a ReportError."""
    write_reports(run, settings.report)
    announce(run, settings, gives_verdict)


def _add_to_job_summary(run: ReportedRun, path: str, quotes: bool) -> None:
    try:
        with open(path, "ab") as file:
            room = _STEP_SUMMARY_LIMIT - file.tell()
            if room > 0:
                file.write(b"\n" + markdown.render(run, quotes, room).encode())
    except OSError as error:  # Nobody asked for it. A container may have inherited only the variable.
        run.remarks.append(f"no job summary: {error}")
