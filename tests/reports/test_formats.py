import csv
import json
from xml.etree import ElementTree

import pytest
from harness import TEN

GATE = "--potato-threshold correct=0.8 --potato-threshold 'max(correct)>=1'"


def test_reports_agree_with_the_verdict_and_need_no_record(project):
    reports = " ".join(f"--potato-report=out/r.{suffix}" for suffix in ("md", "CSV", "json", "xml"))
    project.suite(TEN).pytest(f"{GATE} {reports} -n 2 --junitxml=pytest.xml").expect(1)
    out = project.path / "out"
    assert (out / "r.md").read_text().startswith("## ❌ FAILED")
    report = json.loads((out / "r.json").read_text())
    assert (report["verdict"], report["keys"][0]["mean"]) == ("failed", 0.6)
    tests = ElementTree.parse(out / "r.xml").iter("testcase")
    assert [[failure.get("message") for failure in test.findall("failure")] for test in tests] == [
        ["THRESHOLD FAILED: correct = 0.600 < 0.8"],
        [],
        [],
    ]
    assert (out / "r.CSV").read_bytes().startswith(b"\xef\xbb\xbf")
    rows = list(csv.DictReader((out / "r.CSV").read_text("utf-8-sig").splitlines()))
    assert [(row["correct"], row["outputs"]) for row in rows[5:7]] == [("1.0", "answer 5"), ("0.0", "answer 6")]
    properties = [each.attrib for each in ElementTree.parse(project.path / "pytest.xml").iter("property")]
    assert (len(properties), properties.count({"name": "correct", "value": "1.0"})) == (10, 6)


def test_the_job_summary_quotes_nothing_unless_asked(project):
    project.suite(TEN + "    if n == 9: raise ValueError(f'answer {n}')")
    written = {}
    for mode in ("", "--potato-step-summary full", "--potato-step-summary off", "--potato-shard 1/1"):
        summary = project.write("summary.md", "")
        project.pytest(f"{GATE} {mode}", GITHUB_STEP_SUMMARY=summary).expect(1)
        written[mode] = ("THRESHOLD FAILED" in summary.read_text(), "answer" in summary.read_text())
    assert list(written.values()) == [(True, False), (True, True), (False, False), (False, False)]


@pytest.mark.parametrize(
    ("source", "headline"),
    [
        ("raise ValueError('private\\nprivate')", "test_other.py could not be collected"),
        ("def test_stop(request): request.session.shouldstop = 'private\\nprivate'", "pytest exited with 2"),
        ("def test_exit(potato_eval): pytest.exit('private')\ndef test_next(potato_eval): pass", "test_next"),
    ],
)
def test_the_job_summary_names_what_stopped_a_run_without_quoting_it(project, source, headline):
    project.suite(TEN, "test_first.py").suite(source, "test_other.py")
    summary = project.write("summary.md", "")
    project.pytest(f"{GATE} --potato-report=r.md", GITHUB_STEP_SUMMARY=summary)
    assert headline in summary.read_text()
    assert "private" not in summary.read_text()
    assert "private" in (project.path / "r.md").read_text()


def test_the_job_summary_stays_under_githubs_limit(project):
    summary = project.write("summary.md", "x" * 999_700)
    project.suite(TEN).pytest(GATE, GITHUB_STEP_SUMMARY=summary).expect(1)
    assert summary.stat().st_size <= 1_000_001
    assert "FAILED" in summary.read_text()


def test_a_refused_merge_replaces_an_earlier_green_report(project):
    report = project.write("r.md", "PASSED")
    project.command("merge . --report=r.md --report=r.html").expect(3)
    assert "INCOMPLETE" in report.read_text()
    assert "no shard files found" in (project.path / "r.html").read_text()
