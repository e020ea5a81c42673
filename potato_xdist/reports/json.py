"""This module writes the JSON report, which has a run's head and summary."""

import json
from typing import IO

from potato_xdist.model.results import Json
from potato_xdist.reports.view import ReportedRun


def write(run: ReportedRun, file: IO[bytes]) -> None:
    file.write(render(run).encode())


def render(run: ReportedRun) -> str:
    """Return the report, with the fields of the head and the summary in one object."""
    return as_json({**public_head(run.head), **run.summary}) + "\n"


def as_json(value: object) -> str:
    """Return JSON in ASCII, with nothing in it for a terminal or a CI runner to obey."""
    return json.dumps(value, indent=2).replace("##", "#\\u0023")


def public_head(head: Json) -> Json:
    """Return a record's head as scripts get it, without its `timestamp`."""
    return {name: value for name, value in head.items() if name != "timestamp"}
