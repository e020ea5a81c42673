"""Datasets whose tags and ids are not in Latin letters."""

import csv

import pytest

from potato_xdist.reports.terminal import columns
from potato_xdist.util.text import as_typed

SUITE = """
from potato_xdist import cases

@cases("rows.csv", tags={tags!r})
def test_row(potato_eval, case):
    potato_eval.log_feedback("ok", int(case["ok"]))
"""


@pytest.mark.parametrize("mark", "\uff0c\u3001\uff64\uff1b\uff5c\u060c\u061b")
def test_tags_are_divided_by_the_commas_of_other_keyboards(read, mark):
    [row] = read("rows.csv", f"id,tags\n1,退款{mark} 紧急\n", tags=["tags"]).rows
    assert row.tags == ("退款", "紧急")


def test_a_tag_in_a_list_is_never_divided(read):
    [row] = read("rows.json", '[{"tags": ["退款、紧急"]}]', tags=["tags"]).rows
    assert row.tags == ("退款、紧急",)


def test_a_threshold_on_a_tag_counts_all_of_its_rows(project):
    project.write("rows.csv", "id,tags,ok\n1,退款\uff0c紧急,0\n2,退款、普通,0\n3,退款,1\n")
    project.suite(SUITE.format(tags="tags")).pytest("--potato-threshold=ok[退款]=0.9").expect(1, "ok[退款] = 0.333")


@pytest.fixture
def scripts(project):
    project.write("rows.csv", "id,ok\n退款-1,0\nकाम,0\nकोम,1\n")
    return project.suite(SUITE.format(tags=None))


def test_every_report_shows_ids_as_they_were_typed(scripts):
    reports = "--potato-report=r.md --potato-report=r.csv --potato-report=r.html"
    done = scripts.pytest(f"--potato-threshold=ok=0.9 {reports}").expect(1)
    markdown, table, page = ((scripts.path / f"r.{suffix}").read_text("utf-8") for suffix in ("md", "csv", "html"))
    for text in (done.out, markdown, table, page):
        assert "test_row[退款-1]" in text
        assert "test_row[काम]" in text
    assert "test_suite.py::test_row[कोम]" in [row[0] for row in csv.reader(table.splitlines())]
    assert "\\u" not in done.out + markdown + table


def test_stored_ids_stay_as_pytest_spells_them(scripts):
    scripts.pytest("--potato-experiment=e").expect(0)
    ids = [r"\u0915_\u092e-dbcf4723", r"\u0915_\u092e-f0a7ab13", r"\u9000\u6b3e-1"]
    assert sorted(scripts.results()) == [f"test_row[{each}]" for each in ids]


def test_a_message_shows_ids_as_they_were_typed(scripts):
    scripts.write("rows.csv", "id,ok\n退款-1,none\nplain,1\n")
    scripts.pytest("--potato-threshold=ok=0.9 --potato-report=r.xml").expect(1, "test_row[退款-1]: ValueError")
    assert "did not pass: test_suite.py::test_row[退款-1]" in (scripts.path / "r.xml").read_text("utf-8")


def test_the_printed_command_reruns_a_case_that_was_named_by_its_node_id(scripts):
    done = scripts.pytest(r"'test_suite.py::test_row[\u9000\u6b3e-1]' --potato-threshold=ok=0.9").expect(1)
    scripts.pytest(done.rerun_arguments).expect(0, "1 passed")


def test_k_finds_a_case_by_the_id_that_is_shown(scripts):
    scripts.pytest("-k 退款-1").expect(0, "1 passed, 2 deselected")


def test_a_variant_is_named_as_it_was_typed(project):
    project.suite("""
        @pytest.mark.parametrize("model", [{"size": 1}, {"size": 2}], ids=["小", "大"])
        def test_it(potato_eval, model):
            potato_eval.log_feedback("ok", True)
    """)
    project.pytest("--potato-by=model --potato-threshold=ok[model=小]=1").expect(0, "\n大  ")


@pytest.mark.parametrize("text", ["caf\u00e9", "退款", "مرحبا", "\U0001f600"])
def test_letters_are_unescaped(text):
    assert as_typed(f"t.py::test[1-{text.encode('unicode_escape').decode()}]") == f"t.py::test[1-{text}]"


@pytest.mark.parametrize(
    "escape", [r"\x1b", r"\n", r"\x9b", r"\u202e", r"\u2028", r"\ud800", r"\\u9000", r"\U00110000"]
)
def test_control_characters_and_backslashes_stay_escaped(escape):
    assert as_typed(f"t.py::test[{escape}]") == f"t.py::test[{escape}]"


def test_columns_align_with_wide_characters_and_accents():
    rows = [["key", "value"], ["正确率", "1"], ["cafe\u0301", "2"]]
    assert columns(rows) == ["key     value", "正确率  1", "cafe\u0301    2"]
