"""A report or a record that can't be written gives one verdict, wherever that is shown."""

import json
from xml.etree import ElementTree

import pytest
from harness import TEN, slow_after

from potato_xdist.store.backends import FileStore, open_store
from potato_xdist.store.history import Series

GATE = "--potato-experiment=d --potato-threshold=correct=0.5"
UNWRITABLE = "pytest.ini/r.html"  # inside a file


def verdicts(project, storage="file"):
    """By where each is written."""
    store = open_store(project.store, storage)
    failures = ElementTree.parse(project.path / "after.xml").findall(".//failure")
    return {
        "record's head": store.records()[0].verdict,
        "record's summary": store.records()[0].summary["verdict"],
        "history": Series(store, "d", "ci").current().runs[-1].verdict,
        "earlier report": json.loads((project.path / "before.json").read_text())["verdict"],
        "later report": "failed" if failures else "passed",
        "job summary": (project.path / "summary.md").read_text().split()[2].lower().rstrip(":"),
    }


@pytest.mark.parametrize("storage", slow_after(1, ["file", "sqlite"]))
@pytest.mark.parametrize(("page", "code", "verdict"), [(UNWRITABLE, 1, "failed"), ("r.html", 0, "passed")])
def test_every_place_gives_the_same_verdict(project, storage, page, code, verdict):
    project.env = {"POTATO_EVAL_STORAGE": storage, "GITHUB_STEP_SUMMARY": project.path / "summary.md"}
    reports = f"--potato-report=before.json --potato-report={page} --potato-report=after.xml"
    project.suite(TEN).pytest(f"{GATE} {reports}").expect(code, f"verdict: {verdict.upper()}", "ci-0001")
    found = verdicts(project, storage)
    assert found == dict.fromkeys(found, verdict)


@pytest.mark.parametrize(("page", "code", "message"), [(UNWRITABLE, 4, "no baseline"), ("r.html", 0, "ci-0001")])
def test_a_run_that_lost_a_report_is_not_the_latest_baseline(project, page, code, message):
    project.suite(TEN).pytest(f"{GATE} --potato-report={page}")
    project.pytest(f"{GATE} --potato-baseline=latest").expect(code, message)


def test_an_unrecorded_run_fails_in_its_other_reports(project):
    project.write("folder.md/file", "")  # this report is written whole, and then can't take its place
    done = project.suite(TEN).pytest("--potato-report=r.json --potato-report=folder.md")
    done.expect(1, "can't write the report folder.md", "verdict: FAILED")
    assert json.loads((project.path / "r.json").read_text())["verdict"] == "failed"


@pytest.mark.parametrize("pages", [(UNWRITABLE, "r.html"), ("r.html", UNWRITABLE)])
def test_each_merge_of_the_same_shards_names_a_record_with_its_own_verdict(project, pages):
    project.suite(TEN).parts(1, GATE)
    for number, page in enumerate(pages, 1):
        code, verdict = (1, "failed") if page == UNWRITABLE else (0, "passed")
        project.command(f"merge --report={page}").expect(code, f"recorded experiment: ci-000{number}")
        assert project.record()["verdict"] == verdict
        assert [run.verdict for run in Series(FileStore(project.store), "d", "ci").current().runs] == [verdict]


def test_a_stricter_merge_of_recorded_shards_leaves_their_history_as_their_record(project):
    project.suite(TEN).parts(1, GATE)
    project.command("merge").expect(0)
    project.command("merge --threshold=correct=0.9").expect(1, "recorded before, and the verdict then was")
    assert [run.verdict for run in Series(FileStore(project.store), "d", "ci").current().runs] == ["passed"]


def test_a_record_that_cannot_be_written_fails_the_reports(project):
    project.write("eval_store/experiments", "a file in the way")
    project.suite(TEN).pytest(f"{GATE} --potato-report=r.json").expect(1, "can't record", "verdict: FAILED")
    report = json.loads((project.path / "r.json").read_text())
    assert (report["id"], report["verdict"]) == (None, "failed")
    assert not (project.store / "history").exists()


@pytest.mark.parametrize("command", ["show ci-0001", "compare ci-0001 ci-0001 --threshold=correct=0.5"])
def test_looking_at_a_record_gives_no_verdict_if_a_report_is_lost(project, command):
    project.suite(TEN).pytest(GATE).expect(0)
    done = project.command(f"{command} --report=r.md --report={UNWRITABLE}", GITHUB_STEP_SUMMARY="summary.md")
    assert "verdict" not in done.expect(1, "can't write the report").out
    assert not list(project.path.glob("*.md"))
