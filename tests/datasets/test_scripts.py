"""Datasets whose tags and ids are not in Latin letters."""

import pytest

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
