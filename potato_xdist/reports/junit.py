"""This module writes JUnit XML, with a test for each check, one for the whole run, and one for each type of error."""

from collections.abc import Iterator
from typing import IO, NamedTuple
from xml.etree import ElementTree

from potato_xdist.model.summary import Summary, is_red
from potato_xdist.reports import tables, view
from potato_xdist.util.text import printable


class _JUnitTest(NamedTuple):
    name: str
    message: list[str]  # empty if it passed
    is_excused: bool  # If so, a miss is shown as skipped.
    scored: str = ""  # of a check, as in "9 of 10 cases"


def write(run: view.ReportedRun, file: IO[bytes]) -> None:
    tests = list(_tests(view.with_typed_ids(run)))
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(run.title), tests=str(len(tests)), errors="0")
    for name, lines, is_excused, scored in tests:
        test = ElementTree.SubElement(suite, "testcase", classname="potato-xdist", name=printable(name))
        if lines:
            miss = ElementTree.SubElement(test, "skipped" if is_excused else "failure", message=printable(lines[0]))
            miss.text = "\n".join(map(printable, lines))
        if scored:
            ElementTree.SubElement(test, "system-out").text = f"scored: {scored}"
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(root)
    file.write(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True) + b"\n")


def _tests(summary: Summary) -> Iterator[_JUnitTest]:
    for check in summary["checks"]:
        name = f"{check['name']} {check['requirement']}"
        yield _JUnitTest(name, check["message"], is_excused=check["status"] != "FAILED", scored=tables.scored(check))
    name = "the run is complete and its tests passed"
    if sample := summary["sample"]:
        name = f"{sample['ran']} of {sample['of']} cases ran as a sample, and their tests passed"
    yield _JUnitTest(name, [*summary["gaps"], *summary["problems"]], is_excused=False)
    for group in summary["errors"]:
        lines = [view.error_heading(group), f"{group['example']}: {group['error'] or group['type']}"]
        # A run with errors is green only if its gate allows them, as a pass rate does.
        yield _JUnitTest(f"no {group['type']}", lines, is_excused=not is_red(summary["verdict"]))
