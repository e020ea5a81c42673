"""This package writes the HTML report, which is one self-contained page.

The templates, starting with page.html, show the summary. `lead` words its first screen, and `links` leads from each
figure to its cases. The list of cases is drawn in the browser by the files in script/, from the data that `cases` and
`case_data` make. This module gathers all of that.
"""

import base64
import hashlib
from datetime import UTC, datetime
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import IO, NamedTuple

import jinja2
import msgspec
from markupsafe import Markup

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.model.summary import Better, Histogram, KeySummary, Summary, VariantRow, WorstCase, is_red
from potato_xdist.reports import history as history_words
from potato_xdist.reports import tables, view
from potato_xdist.reports.html import cases, lead, links
from potato_xdist.reports.html.case_data import StepTexts
from potato_xdist.scoring.history import History, KeyHistory, PastRun
from potato_xdist.util import text

_FOLDER = Path(__file__).parent
# The scripts share one scope, and each uses only those before it.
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
_STYLES = ("page.css", "cases.css")
_MAX_CHARTS = 24
_MINOR_KEYS = set(USAGE_KEYS) - {"usage.cost"}  # Unless they are gated, these get no chart or column.
_MAX_EXAMPLES = 3
_SLIGHT = 0.02  # A change by less than this share of a mean gets no colour.


class PageKey(msgspec.Struct, rename="camel"):
    """A `PageKey` is what the script knows of a key."""

    name: str
    direction: str | None
    mean: float
    wrong: float | None  # the score of a plainly wrong answer
    middle: float | None  # In the history, a score that is no better than this is a failure.
    histogram: Histogram
    is_usage: bool
    has_column: bool


class PageData(msgspec.Struct, rename="camel"):
    """`PageData` is all that the script reads. It is put in the page as JSON."""

    keys: list[PageKey]
    variants: list[str]
    runs: list[str]  # that the cases' recent scores are from
    rows: list[cases.ListRow]
    texts: list[str]  # of the steps
    before_name: str  # the run that the earlier outputs and steps are from


class TrendPoint(NamedTuple):
    """A `TrendPoint` is one run in the chart of a key's history. Its position is in percent of the chart."""

    x: float
    y: float
    value: float
    label: str
    is_red: bool
    is_drop: bool  # The key got worse at this run, and stayed so.


class Whisker(NamedTuple):
    """A `Whisker` places a variant's mean and the ends of its interval, in percent of the chart's width."""

    low: float
    mean: float
    high: float


def write(run: view.ReportedRun, file: IO[bytes]) -> None:
    file.write(render(run).encode())


def render(run: view.ReportedRun) -> str:
    """Return the whole page."""
    summary = run.summary
    gated = view.gated_keys(summary)
    notable = [key for key in _by_importance(summary) if key["key"] not in _MINOR_KEYS or key["key"] in gated]
    charted = [key for place, key in enumerate(notable) if place < _MAX_CHARTS or key["key"] in gated]
    unasked = tables.unasked_keys(summary)
    tagged = [key for key in charted if key["tags"] and key["key"] not in unasked]

    selection = cases.select(run)
    texts = StepTexts()
    rows, omissions = cases.listed_rows(run, selection, texts)

    history = run.history()
    if history and len(history.runs) < 2:
        history = None
    runs = history.runs if history else []
    histories = {key.key: key for key in history.keys} if history else {}
    cases.add_history(rows, [histories[key["key"]] for key in charted if key["key"] in histories])

    before_name = view.before_name(summary)
    data = PageData(
        keys=[_page_key(key, history, has_column=key in charted) for key in _by_importance(summary)],
        variants=selection.variants,
        runs=[history_words.run_name(past) for past in runs[-cases.RECENT_RUNS :]],
        rows=rows,
        texts=texts.listed,
        before_name=before_name or "the baseline",
    )
    script = "".join((_FOLDER / f"script/{name}.js").read_text("utf-8") for name in _SCRIPTS)
    return _template().render(
        run=run,
        summary=summary,
        # The first screen
        time=_time(run.head["created_at"]),
        changed=lead.what_changed(summary),
        examples=_examples(summary),
        typed_ids=view.typed_ids(run),
        before_name=before_name,
        # The page has its own note on trials that disagree.
        notes=view.notes({**view.with_typed_ids(run), "disagreement": None}),
        # The tables and charts
        asked_for=_asked_for(summary, notable),
        is_repeated=any(len(case.trials) > 1 for row in rows for case in row.cases),
        directions={key["key"]: key["direction"] for key in summary["keys"]},
        charts=charted,
        uncharted=len(notable) - len(charted),
        runs=runs,
        histories=histories,
        tagged=tagged,
        tags=_worst_tags_first(tagged),
        # The list of cases. With every "<" escaped, no text can end the data's element or open a comment in it.
        omissions=omissions,
        data=Markup(msgspec.json.encode(data).replace(b"<", b"\\u003c").decode()),
        # The page's own files
        style=Markup("".join((_FOLDER / name).read_text("utf-8") for name in _STYLES)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


@cache
def _template() -> jinja2.Template:
    """Load page.html, with the modules and functions that it and the other templates call."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.printable(value, keep="\n") if type(value) is str else value,
    )
    environment.globals.update(view=view, tables=tables, lead=lead, links=links, text=text, history_words=history_words)
    environment.globals.update(trend_points=_trend_points, whiskers=_whiskers, tone=_tone, stands_out=_stands_out)
    return environment.get_template("page.html")


# What the page shows, and in which order


def _by_importance(summary: Summary) -> list[KeySummary]:
    """Return the keys that missed a check, those that have one, the other scores, and then the measurements."""
    missed = {check["key"] for check in summary["checks"] if not check["passed"]}
    gated = view.gated_keys(summary)
    return sorted(
        summary["keys"],
        key=lambda key: (key["key"] not in missed, key["key"] not in gated, key["direction"] != "higher"),
    )


def _page_key(key: KeySummary, history: History | None, has_column: bool) -> PageKey:
    return PageKey(
        name=key["key"],
        direction=key["direction"],
        mean=key["mean"],
        wrong=_wrong_score(key),
        middle=_middle_of_range(history, key["key"]),
        histogram=key["histogram"],
        is_usage=key["key"] in USAGE_KEYS,
        has_column=has_column,
    )


def _wrong_score(key: KeySummary) -> float | None:
    """Return the score of a plainly wrong answer, which is the bad end of a scale from 0 to 1."""
    if (key["histogram"]["low"], key["histogram"]["high"]) != (0, 1) or key["key"] in USAGE_KEYS:
        return None
    return {"higher": 0, "lower": 1, None: None}[key["direction"]]


def _middle_of_range(history: History | None, key: str) -> float | None:
    newest = history.runs[-1].keys.get(key) if history else None
    return sum(newest.range) / 2 if newest and newest.direction and newest.range else None


def _asked_for(summary: Summary, notable: list[KeySummary]) -> Summary:
    """Return a copy of the summary for the tables of statistics, without the rows that nobody gated or asked for."""
    shown = summary.copy()
    shown["keys"] = [key for key in summary["keys"] if key in notable]
    if comparison := summary["comparison"]:
        wanted = view.gated_keys(summary) or {key["key"] for key in notable}.difference(USAGE_KEYS)
        changes = [change for change in comparison["keys"] if links.scope(change["key"], summary)["key"] in wanted]
        shown["comparison"] = {**comparison, "keys": changes}
    return shown


def _worst_tags_first(keys: list[KeySummary]) -> list[str]:
    """Order the tags by the first key that has each: by its largest drop, and then by its worst mean."""
    order: dict[str, None] = {}
    for key in keys:
        sign = view.sign_of(key["direction"])
        ranked = [(sign * (scores["change"] or 0), sign * scores["mean"], tag) for tag, scores in key["tags"].items()]
        order.update(dict.fromkeys(tag for _, _, tag in sorted(ranked)))
    return list(order)


def _examples(summary: Summary) -> list[WorstCase]:
    """Return the first case of each cause, then the second of each. If no cause has any, return the worst cases."""
    by_cause = [view.examples(cause, summary) for cause in summary["causes"]]
    by_id = {case["id"]: case for case in chain.from_iterable(zip_longest(*by_cause)) if case}
    return (list(by_id.values()) or summary["culprits"])[:_MAX_EXAMPLES]


def _time(created_at: str) -> str:
    time = datetime.fromisoformat(created_at)
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if time.tzinfo else f"{time:%Y-%m-%d %H:%M}"


# What the templates call to place and colour their marks


def _trend_points(runs: list[PastRun], key: KeyHistory) -> list[TrendPoint]:
    """Return a point for each run that has a mean. They span 3% to 97% of the width, and 12% to 88% of the height."""
    means = {place: mean for place, mean in enumerate(key.means) if mean is not None}
    values = list(means.values())
    drops = {drop.run for drop in key.drops}
    return [
        TrendPoint(
            x=round(3 + 94 * index / max(1, len(means) - 1), 2),
            y=round(88 - 76 * _on_scale(mean, values), 2),
            value=mean,
            label=runs[place].id or "this run",
            is_red=is_red(runs[place].verdict),
            is_drop=place in drops,
        )
        for index, (place, mean) in enumerate(means.items())
    ]


def _whiskers(row: VariantRow) -> list[Whisker | None]:
    """Place each variant's mean and interval on one scale, from 4% to 96% of the width."""
    marks: list[list[float]] = []
    for score in row["scores"]:
        if score:
            ends = score["interval"] or [score["mean"], score["mean"]]
            marks.append(sorted([score["mean"], *ends]))
        else:
            marks.append([])
    values = [value for mark in marks for value in mark]

    def position(value: float) -> float:
        return round(4 + 92 * _on_scale(value, values), 2)

    return [Whisker(*map(position, mark)) if mark else None for mark in marks]


def _on_scale(value: float, values: list[float]) -> float:
    """Place a value from 0 to 1, on a scale that includes 0, so that 0.92 and 0.93 look as close as they are."""
    low, high = min(0, *values), max(0, *values)
    return (value - low) / (high - low) if high > low else 0.5


def _tone(change: float, direction: Better) -> str:
    """Return the class that colours a change, which is "better", "worse", or "" if that is not known."""
    if not change or not direction:
        return ""
    return "better" if change * view.sign_of(direction) > 0 else "worse"


def _stands_out(key: KeySummary, tag: str, summary: Summary) -> bool:
    """Tell whether a tag's change deserves a colour.

    It does if the tag holds the loss, or if its earlier mean is outside its new interval. So a fall from 0.9 to 0.6
    (0.45 to 0.75) stands out, and one from 0.7 doesn't.
    """
    for cause in summary["causes"]:
        loss = cause["where"]
        if cause["key"] == key["key"] and loss and loss["kind"] == "tag" and loss["name"] == tag:
            return True
    scores = key["tags"][tag]
    if scores["interval"] is None:
        return False
    low, high = scores["interval"]
    now = scores["mean"]
    before = now - (scores["change"] or 0)
    # Scores that hardly vary have a very narrow interval, and even a change from 0.9 to 0.8999 is outside it.
    is_sizable = abs(now - before) >= _SLIGHT * max(abs(now), abs(before))
    return is_sizable and not low <= before <= high
