"""One self-contained page."""

import base64
import hashlib
from datetime import UTC, datetime
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO

import jinja2
import msgspec
from markupsafe import Markup

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.summary import Histogram, KeySummary, Summary, WorstCase
from potato_xdist.reports import history as history_words
from potato_xdist.reports import tables, view
from potato_xdist.reports.html import figures, lead
from potato_xdist.reports.html.cases import ListRow, listed_rows, select
from potato_xdist.reports.html.steps import Texts
from potato_xdist.util import text
from potato_xdist.util.text import printable

_FOLDER = Path(__file__).parent
# They share one scope, and each uses only those before it.
_SCRIPTS = (
    "dom",
    "numbers",
    "scores",
    "values",
    "messages",
    "diff",
    "steps",
    "earlier",
    "address",
    "recent",
    "filters",
    "list",
    "case",
    "dialog",
    "tags",
    "main",
)
_MAX_CHARTS = 24
_MINOR_KEYS = set(USAGE_KEYS) - {"usage.cost"}  # unless gated, they get no chart or column
_EXAMPLES = 3


class PageKey(msgspec.Struct, rename="camel"):
    name: str
    direction: str | None
    mean: float
    wrong: float | None  # the score of a plainly wrong answer
    middle: float | None  # in its history, a score that is no better is a failure
    histogram: Histogram
    is_usage: bool
    has_column: bool


class PageData(msgspec.Struct, rename="camel"):
    """What the script reads."""

    keys: list[PageKey]
    variants: list[str]
    runs: list[str]  # that the cases' recent scores are from
    rows: list[ListRow]
    texts: list[str]  # of the steps
    before_name: str  # the run that the earlier outputs and steps are from


def write(experiment: view.ReportedRun, file: IO[bytes]) -> None:
    file.write(render(experiment).encode())


def render(experiment: view.ReportedRun) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value, keep="\n") if type(value) is str else value,
    )
    summary, selection = experiment.summary, select(experiment)
    texts = Texts()
    rows, omissions = listed_rows(experiment, selection, texts)
    history = experiment.history()
    if history and len(history.runs) < 2:
        history = None
    runs = history.runs if history else []
    histories = {each.key: each for each in history.keys} if history else {}
    keys = _by_importance(summary)
    notable = [key for key in keys if key["key"] not in _MINOR_KEYS or key["key"] in experiment.gated_keys]
    charted = [key for place, key in enumerate(notable) if place < _MAX_CHARTS or key["key"] in experiment.gated_keys]
    unasked = set(USAGE_KEYS) - experiment.gated_keys
    tagged = [key for key in charted if key["tags"] and key["key"] not in unasked]
    figures.add_to_cases(rows, [histories[key["key"]] for key in charted if key["key"] in histories])
    described = [
        PageKey(
            name=key["key"],
            direction=key["direction"],
            mean=key["mean"],
            wrong=_wrong_score(key),
            middle=figures.middle(history, key["key"]),
            histogram=key["histogram"],
            is_usage=key["key"] in USAGE_KEYS,
            has_column=key in charted,
        )
        for key in keys
    ]
    recent_runs = [history_words.run_name(run) for run in runs[-figures.RECENT_RUNS :]]
    before_name = experiment.before_name or "the baseline"
    data = msgspec.json.encode(PageData(described, selection.variants, recent_runs, rows, texts.listed, before_name))
    script = "".join((_FOLDER / f"script/{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return environment.get_template("page.html").render(
        experiment=experiment,
        summary=summary,
        view=view,
        explanation=view,
        text=text,
        plain_tables=tables,
        variants=tables,
        figures=figures,
        lead=lead,
        changed=lead.what_changed(summary),
        asked_for=_asked_for(experiment, notable),
        is_repeated=any(len(case.trials) > 1 for row in rows for case in row.cases),
        links=figures,
        past=figures,
        history_words=history_words,
        time=_time(experiment.head["created_at"]),
        directions={key.name: key.direction for key in described},
        charts=charted,
        runs=runs,
        histories=histories,
        uncharted=len(notable) - len(charted),
        tagged=tagged,
        tags=_worst_tags_first(tagged),
        examples=_examples(summary),
        omissions=omissions,
        typed_ids=view.typed_ids(experiment),
        notes=view.notes({**view.with_typed_ids(experiment), "disagreement": None}),
        # With every "<" escaped, no text can end the element or open a comment in it.
        data=Markup(data.replace(b"<", b"\\u003c").decode()),
        style=Markup("".join((_FOLDER / name).read_text("utf-8") for name in ("page.css", "cases.css"))),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _by_importance(summary: Summary) -> list[KeySummary]:
    """The keys that missed a check, those that have one, the other scores, and then measurements."""
    missed = {check["key"] for check in summary["checks"] if not check["passed"]}
    gated = {check["key"] for check in summary["checks"]}
    return sorted(
        summary["keys"],
        key=lambda key: (key["key"] not in missed, key["key"] not in gated, key["direction"] != "higher"),
    )


def _asked_for(experiment: view.ReportedRun, notable: list[KeySummary]) -> Summary:
    """Return the summary for the tables of statistics, without the rows that nobody gated or asked for."""
    summary, gated = experiment.summary.copy(), experiment.gated_keys - {None}
    summary["keys"] = [key for key in summary["keys"] if key in notable]
    if comparison := summary["comparison"]:
        wanted = gated or {key["key"] for key in notable} - set(USAGE_KEYS)
        changes = [each for each in comparison["keys"] if figures.scope(each["key"], summary)["key"] in wanted]
        summary["comparison"] = {**comparison, "keys": changes}
    return summary


def _wrong_score(key: KeySummary) -> float | None:
    if (key["histogram"]["low"], key["histogram"]["high"]) != (0, 1) or key["key"] in USAGE_KEYS:
        return None
    return {"higher": 0, "lower": 1, None: None}[key["direction"]]


def _worst_tags_first(keys: list[KeySummary]) -> list[str]:
    """By the first key that has the tag: its largest drop, or else its worst mean."""
    order: dict[str, None] = {}
    for key in keys:
        sign = -1 if key["direction"] == "lower" else 1
        ranked = sorted((sign * (own.get("change") or 0), sign * own["mean"], tag) for tag, own in key["tags"].items())
        order.update(dict.fromkeys(tag for *_, tag in ranked))
    return list(order)


def _examples(summary: Summary) -> list[WorstCase]:
    """Of each cause in turn. If no cause has any, the worst cases."""
    by_cause = [view.examples(cause, summary) for cause in summary["causes"]]
    cases = {case["id"]: case for case in chain.from_iterable(zip_longest(*by_cause)) if case}
    return (list(cases.values()) or summary["culprits"])[:_EXAMPLES]


def _time(created_at: str) -> str:
    time = datetime.fromisoformat(created_at)
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time.tzinfo else f"{time:%Y-%m-%d %H:%M}"
