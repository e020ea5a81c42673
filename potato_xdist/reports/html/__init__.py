"""One self-contained page."""

import base64
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2
import orjson
from markupsafe import Markup

from potato_xdist.reports import variants, view
from potato_xdist.reports.html.cases import listed_cases
from potato_xdist.scoring.verdict import is_red
from potato_xdist.text import printable

_FOLDER = Path(__file__).parent
_TREND_RUNS = 30
_MAX_CHARTS = 24


class Point(NamedTuple):
    x: float  # x and y are percentages of the chart
    y: float
    value: float
    label: str
    is_red: bool


def render(experiment: view.Experiment) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value, keep="\n") if type(value) is str else value,
    )
    summary = experiment.summary
    cases, omissions = listed_cases(experiment)
    runs = [*experiment.history()[1 - _TREND_RUNS :], experiment.head | {"verdict": summary["verdict"]}]
    keys = [{"key": key["key"], "lower": key["lower_is_better"]} for key in summary["keys"]]
    script = (_FOLDER / "page.js").read_text("utf-8")
    return environment.get_template("page.html").render(
        experiment=experiment,
        summary=summary,
        view=view,
        variants=variants,
        charts=[(key, list(_trend(runs, key["key"]))) for key in summary["keys"][:_MAX_CHARTS]],
        tags=sorted({tag for key in summary["keys"] for tag in key["tags"]}),
        omissions=omissions,
        # With every "<" escaped, no text can end the element or open a comment in it.
        data=Markup(orjson.dumps({"keys": keys, "cases": cases}).replace(b"<", b"\\u003c").decode()),
        style=Markup((_FOLDER / "page.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _trend(runs: list[dict[str, object]], key: str) -> Iterator[Point]:
    scored = [
        (run, scores[key]) for run in runs if isinstance(scores := run["aggregate_scores"], dict) and key in scores
    ]
    low, high = min((value for _, value in scored), default=0), max((value for _, value in scored), default=0)
    for index, (run, value) in enumerate(scored):
        yield Point(
            x=round(3 + 94 * index / max(1, len(scored) - 1), 2),
            y=round(88 - 76 * (value - low) / (high - low), 2) if high > low else 50,
            value=value,
            label=str(run["id"] or "this run"),
            is_red=is_red(str(run.get("verdict"))),
        )
