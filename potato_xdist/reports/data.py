"""Reports for other programs: CSV, JSON and JUnit XML."""

import codecs
import csv
import json
from typing import IO
from xml.etree import ElementTree

from potato_xdist.model.classes import Prediction
from potato_xdist.model.codec import as_text
from potato_xdist.model.results import LOGGED
from potato_xdist.reports import view
from potato_xdist.scoring.verdict import is_red
from potato_xdist.util.text import printable, shorten

_CELL_LIMIT = 16_000  # characters; Excel holds 32,767 UTF-16 units
_KEPT_IN_A_CELL = "\n\t\u2066\u2067\u2068\u2069"  # the isolates of right-to-left text too
_FORMULA_STARTS = ("=", "+", "-", "@", "\N{FULLWIDTH EQUALS SIGN}")


def as_json(value: object) -> str:
    """ASCII only, and with nothing in it for a terminal or a CI runner to obey."""
    return json.dumps(value, indent=2).replace("##", "#\\u0023")


def public_head(head: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in head.items() if name != "timestamp"}


def json_report(experiment: view.Experiment) -> str:
    return as_json({**public_head(experiment.head), **experiment.summary}) + "\n"


def write_csv(experiment: view.Experiment, file: IO[bytes]) -> None:
    summary = experiment.summary
    keys = [key["key"] for key in summary["keys"]]
    before, after = ["id", "outcome", "tags", "duration"], [*LOGGED, "comments", "error"]
    has_variants, classified = bool(summary.get("variants")), _keys_with_classes(experiment)
    before += ["variant", "input"] * has_variants
    after[:0] = [f"{role}:{key}" for key in classified for role in Prediction._fields]
    file.write(codecs.BOM_UTF8)  # or Excel takes the file for a legacy code page
    writer = csv.writer(codecs.getwriter("utf-8")(file), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(map(_cell, [*before, *(f"score:{key}" if key in before + after else key for key in keys), *after]))
    for result in experiment.results():
        comments = "\n".join(f"{each.key}: {each.comment}" for each in result.feedback if each.comment)
        about = map(_cell, [result.id, result.outcome, ", ".join(result.tags)])
        texts = map(_cell, [*(as_text(result.logged(name)) for name in LOGGED), comments, result.error or ""])
        variant = map(_cell, [result.variant or "", result.input_id or ""] * has_variants)
        classes = [_cell(name) for key in classified for name in (result.predictions or {}).get(key, ("", ""))]
        writer.writerow([*about, result.duration, *variant, *map(result.scores.get, keys), *classes, *texts])


def _keys_with_classes(experiment: view.Experiment) -> list[str]:
    if not experiment.summary.get("predictions"):
        return []
    return sorted({key for result in experiment.results() for key in result.predictions or ()})


def _cell(text: str) -> str:
    text = shorten(printable(text[: 2 * _CELL_LIMIT], keep=_KEPT_IN_A_CELL) + text[2 * _CELL_LIMIT :], _CELL_LIMIT)
    return f"'{text}" if text.startswith("\t") or text.lstrip().startswith(_FORMULA_STARTS) else text


def junit_report(experiment: view.Experiment) -> str:
    summary = experiment.summary
    tests = [
        (f"{check['name']} {check['requirement']}", check["message"], view.status(check, summary) != "FAILED")
        for check in summary["checks"]
    ]
    whole = (
        "{ran} of {of} cases ran as a sample, and their".format(**sample)
        if (sample := summary.get("sample"))
        else "the run is complete and its"
    )
    tests.append((f"{whole} tests passed", [*summary["gaps"], *summary["problems"]], False))
    for group in summary.get("errors", ()):  # a pass rate may allow them
        lines = [view.error_heading(group), f"{group['example']}: {group['error'] or group['type']}"]
        tests.append((f"no {group['type']}", lines, not is_red(summary["verdict"])))
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", name=printable(experiment.title), tests=str(len(tests)), errors="0"
    )
    for name, lines, is_excused in tests:
        test = ElementTree.SubElement(suite, "testcase", classname="potato-xdist", name=printable(name))
        if lines:
            miss = ElementTree.SubElement(test, "skipped" if is_excused else "failure", message=printable(lines[0]))
            miss.text = "\n".join(map(printable, lines))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"  # type: ignore[no-any-return]
