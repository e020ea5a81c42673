"""Sheets, merged cells, and workbooks that can't be read."""

import io
import zipfile

import pytest
from optional import Library

from potato_xdist.errors import UsageError

xlsxwriter = Library("xlsxwriter")


def workbook(**sheets):
    """Each sheet is its rows, and the text of each merged range."""
    data = io.BytesIO()
    with xlsxwriter.Workbook(data) as book:
        for name, (rows, merged) in sheets.items():
            sheet = book.add_worksheet(name)
            for line, row in enumerate(rows):
                sheet.write_row(line, 0, row)
            for cells, text in merged.items():
                sheet.merge_range(cells, text)
    return data.getvalue()


def test_a_merged_topic_tags_each_of_its_rows_on_the_chosen_sheet(project):
    rows = [["topic", "answer"], [None, "yes"], [None, "no"], [None, "not so"]]
    project.write("a.xlsx", workbook(Notes=([["Read me"], ["Ask first"]], {}), Cases=(rows, {"A2:A4": "refund"})))
    project.suite("""
    from potato_xdist import cases

    @cases("a.xlsx", sheet="Cases", tags="topic")
    def test_it(potato_eval, case):
        potato_eval.log_feedback("correct", case["answer"] == "yes")
    """)
    project.pytest("--potato-threshold correct[refund]=0.9").expect(1, "0.333")


@pytest.mark.parametrize(
    ("rows", "merged", "expected"),
    [
        ([[], ["q", "a"], ["x", "y"]], {"A1:B1": "My cases"}, [("x", "y")]),
        ([["q", "a"], [], ["x", "y"]], {"A2:B2": "Billing"}, [("x", "y")]),
        ([["q", "a"], [], [], ["z", "w"]], {"A2:A3": "x", "B2:B3": "y"}, [("x", "y"), ("z", "w")]),
        ([["q"], ["x"]], {"B1:C1": "a", "B2:C2": "y"}, [("x", "y")]),
        ([[], [None, "q", "a"], [None, "x"], [None, "z"]], {"C3:C9": "y"}, [("x", "y"), ("z", "y")]),
        ([["q", "a"], ["x"], ["z"]], {"B2:B3": ""}, [("x", ""), ("z", "")]),
    ],
    ids=["title", "heading", "tall row", "wide column", "margin", "empty"],
)
def test_a_merged_cell_fills_its_range(read, rows, merged, expected):
    assert read("a.xlsx", workbook(Cases=(rows, merged))).rows == [{"q": q, "a": a} for q, a in expected]


def test_a_header_of_two_rows_is_refused(read):
    with pytest.raises(UsageError, match="'q' is merged with the row below"):
        read("a.xlsx", workbook(Cases=([[None, "answer"], [None, "short"], ["x", "y"]], {"A1:A2": "q"})))


def test_a_sheet_is_picked_by_its_name(read):
    data = workbook(Old=([["q"]], {"A2:A3": "x"}), New=([["q", "a"], ["y", "1"], [None, "2"]], {}))
    assert "Pick one with sheet=" in read("a.xlsx", data).notes[0]
    dataset = read("a.xlsx", sheet="new")
    assert ([row["q"] for row in dataset.rows], dataset.notes) == (["y", ""], [])
    with pytest.raises(UsageError, match=r"no sheet 'Cases'\. The sheets are: Old, New"):
        read("a.xlsx", sheet="Cases")


def test_a_strict_workbook_is_named(read):
    strict = io.BytesIO()
    usual = zipfile.ZipFile(io.BytesIO(workbook(Cases=([["q"], ["x"]], {}))))
    with zipfile.ZipFile(strict, "w") as archive:
        for name in usual.namelist():
            xml = usual.read(name)
            for part in (b"spreadsheetml", b"officeDocument"):
                xml = xml.replace(b"schemas.openxmlformats.org/%s/2006" % part, b"purl.oclc.org/ooxml/%s" % part)
            archive.writestr(name, xml)
    with pytest.raises(UsageError, match=r"Strict Open XML workbook\. Save it as"):
        read("a.xlsx", strict.getvalue())
