"""One self-contained page."""

import base64
import hashlib
from pathlib import Path

import jinja2
import orjson
from markupsafe import Markup

from potato_xdist.reports import variants, view
from potato_xdist.reports.html import figures
from potato_xdist.reports.html.cases import listed_cases
from potato_xdist.text import printable

_FOLDER = Path(__file__).parent
_TREND_RUNS = 30
_MAX_CHARTS = 24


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
    names = summary["variants"]["names"] if summary.get("variants") and summary["variants"] else []
    data = {"keys": keys, "cases": cases, "variants": names}
    script = (_FOLDER / "page.js").read_text("utf-8")
    return environment.get_template("page.html").render(
        experiment=experiment,
        summary=summary,
        view=view,
        variants=variants,
        figures=figures,
        charts=[(key, list(figures.trend(runs, key["key"]))) for key in summary["keys"][:_MAX_CHARTS]],
        tags=sorted({tag for key in summary["keys"] for tag in key["tags"]}),
        omissions=omissions,
        # With every "<" escaped, no text can end the element or open a comment in it.
        data=Markup(orjson.dumps(data).replace(b"<", b"\\u003c").decode()),
        style=Markup((_FOLDER / "page.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
