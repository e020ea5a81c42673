"""Writes the reports that were asked for, and GitHub's job summary."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from potato_xdist.config.settings import Settings
from potato_xdist.errors import PotatoError
from potato_xdist.reports import data, markdown
from potato_xdist.reports.view import Experiment
from potato_xdist.util.whole_files import whole_file

_STEP_SUMMARY_LIMIT = 1_000_000  # bytes; GitHub drops a summary of over 1 MiB whole
_TEXT_FORMATS: dict[str, Callable[[Experiment], str]] = {
    ".md": markdown.render,
    ".json": data.json_report,
    ".xml": data.junit_report,
}


def publish(experiment: Experiment, settings: Settings, gives_verdict: bool) -> Iterator[str]:
    """Yields what went wrong with each report that could not be written."""
    for path in map(Path, settings.report):
        try:
            with whole_file(path) as file:
                _write(experiment, path.suffix.lower(), file)
        except (OSError, PotatoError) as error:
            yield f"can't write the report {path}: {error}. Choose another path, and use `potato-xdist show --report`."
        else:
            experiment.remarks.append(f"report: {path}")
            if path.suffix.lower() == ".html":
                experiment.way_to_a_page = None
    if gives_verdict and settings.step_summary != "off" and (step_summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        try:
            with open(step_summary, "ab") as file:
                room = _STEP_SUMMARY_LIMIT - file.tell()
                if room > 0:
                    file.write(b"\n" + markdown.render(experiment, settings.step_summary == "full", room).encode())
        except OSError as error:  # nobody asked for it, as in a container that inherited only the variable
            experiment.remarks.append(f"no job summary: {error}")


def _write(experiment: Experiment, suffix: str, file: IO[bytes]) -> None:
    if suffix == ".csv":
        data.write_csv(experiment, file)
    elif suffix == ".html":
        from potato_xdist.reports import html

        file.write(html.render(experiment).encode())
    else:
        file.write(_TEXT_FORMATS[suffix](experiment).encode())
