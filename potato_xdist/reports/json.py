"""The run's head and summary, for scripts."""

import json
from typing import IO

from potato_xdist.model.results import Json
from potato_xdist.reports.view import ReportedRun


def write(experiment: ReportedRun, file: IO[bytes]) -> None:
    file.write(render(experiment).encode())


def render(experiment: ReportedRun) -> str:
    return as_json({**public_head(experiment.head), **experiment.summary}) + "\n"


def as_json(value: object) -> str:
    """ASCII only, and with nothing in it for a terminal or a CI runner to obey."""
    return json.dumps(value, indent=2).replace("##", "#\\u0023")


def public_head(head: Json) -> Json:
    return {name: value for name, value in head.items() if name != "timestamp"}
