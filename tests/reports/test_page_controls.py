"""The page's keyboard, mouse, search and numbers do what a reader expects."""

import random
from pathlib import Path

import pytest
from harness import Project

from potato_xdist.reports import html
from potato_xdist.util.text import apart, number

pytestmark = pytest.mark.slow

SUITE = """
SAID = {1: "I can\\u2019t do that", 2: "I can't, do I? That is all", 3: "It said \\u201cno\\u201d"}
@pytest.mark.parametrize("n", [*range(110), 1009])
def test_case(potato_eval, n):
    potato_eval.log_outputs(SAID.get(n, "A plain answer to select"))
    potato_eval.log_feedback("correct", 1)
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("habits") / "project").suite(SUITE)
    project.pytest("--potato-report=r.html").expect(0)
    return project.path / "r.html"


@pytest.fixture
def page(browse, report):
    with browse(report) as page:
        yield page


def listed(page):
    return [int(name.removeprefix("test_case[")[:-1]) for name in page.locator("#list tbody button").all_inner_texts()]


def test_the_focus_goes_where_the_eye_does(page):
    page.press("#to-cases", "Enter")
    page.keyboard.press("Tab")
    assert page.get_attribute(":focus", "id") == "search"
    page.press("#more", "Enter")
    page.keyboard.press("Tab")
    assert page.inner_text(":focus") == "test_case[51]"


def test_a_click_opens_a_case_while_text_is_selected_and_a_drag_does_not(page):
    page.click("#to-cases")
    box = page.locator("#list .preview:not(.question)").first.bounding_box()
    page.mouse.move(box["x"] + 1, box["y"] + 8)
    page.mouse.down()
    page.mouse.move(box["x"] + 90, box["y"] + 8)
    page.mouse.up()
    assert page.evaluate("getSelection().toString()").startswith("A plain")
    assert not page.is_visible("#case")
    page.click("#list tbody button")
    assert page.is_visible("#case")


def test_back_after_close_undoes_the_step_before(page):
    page.fill("#search", "can't")
    page.click("#list tbody button")
    page.keyboard.press("ArrowRight")
    page.click("#close")
    page.wait_for_selector("#case", state="hidden")
    assert listed(page) == [1, 2]
    page.go_back()
    page.wait_for_selector("#count:has-text('of 111')")
    assert not page.is_visible("#case")


def test_search_takes_phrases_and_any_kind_of_quote(page):
    for words, found in {
        "do that": [1, 2],
        '"do that"': [1],
        "\u201cdo  that\u201d can": [1],
        "can't": [1, 2],
        "can\u2019t": [1, 2],
        'said "no': [3],
    }.items():
        page.fill("#search", words)
        assert listed(page) == found, words


def test_ids_are_in_the_order_of_their_numbers(page):
    page.click("#more")
    assert listed(page) == [*range(110), 1009]
    for _ in range(2):
        page.click("#list thead button")
    assert listed(page)[:3] == [1009, 109, 108]


def test_the_script_writes_numbers_as_the_other_reports_do(page):
    rng = random.Random(0)
    values = [0, -0.0, 1, 1000, -1234567, 0.9996, 999.5, 100.5, 1.005, 1.015, 3.93e-5, 1e-12, 9e-13, 1e15, 1.125e15]
    values += [5e-324, 1.7e308, *(count / 32 for count in range(-200, 200))]
    values += [rng.uniform(-1, 1) * 10 ** rng.randint(-14, 17) for _ in range(2000)]
    pairs = [(value, value * (1 - rng.choice([0, 0.1, 1e-4, 1e-9, 2e-16]))) for value in values]
    source = (Path(html.__file__).parent / "script/numbers.js").read_text()
    written = page.evaluate(
        f"pairs => {{ {source}; return pairs.map(([a, b]) => [number(a), ...apart(a, b)]) }}", pairs
    )
    assert written == [[number(first), *apart(first, second)] for first, second in pairs]


def test_a_case_is_listed_found_and_opened_by_its_id_as_typed(project, browse):
    project.suite("""
        from potato_xdist import cases

        @cases([{"id": "काम"}, {"id": "退款"}])
        def test_case(potato_eval, case):
            potato_eval.log_inputs("a question")
            potato_eval.log_feedback("correct", 1)
    """)
    project.pytest("--potato-report=r.html").expect(0)
    with browse(project.path / "r.html", address="#search=%E9%80%80") as page:
        assert page.locator("#list tbody button").all_inner_texts() == ["test_case[退款]"]
        page.click("#list tbody button")
        page.wait_for_selector("#case[open]")
        assert page.inner_text("#case-title") == "test_suite.py::test_case[退款]"
