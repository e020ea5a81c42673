"""A case's steps on the page, where the suite logs nothing."""

import json
import re

import pytest
from agent_with_steps import MARKUP, SUITE
from harness import Project

pytestmark = pytest.mark.slow

OPTIONS = "--potato-calls=watch --potato-report=r.html"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("steps") / "project").suite(SUITE)
    project.pytest(OPTIONS).expect(1)
    return project.path / "r.html"


@pytest.fixture
def page(browse, report, width):
    with browse(report, width) as page:
        yield page


@pytest.fixture
def case(page):
    page.locator("#list button:text-is('test_agent[1-Oslo]')").click()
    return page.locator("#case")


def words(locator):
    return " ".join(locator.inner_text().split())


def test_the_first_screen_has_the_question_the_answer_and_the_values(page):
    example = words(page.locator("#worst article").first)
    assert "Input Where is order 1? It is late. Last model answer I sent your money back." in example
    assert 'Values "Oslo" in "I sent your money back."' in example


def test_a_case_shows_its_parameters_and_why_it_failed(case):
    assert "order 1 city Oslo" in words(case.locator("section:has(> h3:text-is('Parameters'))"))
    assert "no city\nin the answer" in case.locator(".error .message").inner_text()
    assert words(case.locator(".compared")) == '"Oslo" in "I sent your money back."'


def test_each_tool_call_has_its_own_result_and_each_step_its_figures(case):
    assert words(case.locator(".steps .call").first) == "calls refund order 1 result status repaid"
    assert case.locator(".steps .figures").all_inner_texts() == [
        "step 1 · large · 1.50 s · $0.00200",
        "step 2 · small · 0.250 s · $0.000100",
        "step 3 · large · 0.500 s · $0.00300",
    ]


def test_a_sub_agent_is_set_apart(case):
    inner = words(case.locator(".steps .talk"))
    assert inner.startswith("Conversation 2, while the tools of step 1 ran")
    assert "Any storms?" in inner
    assert "money" not in inner


def test_the_judges_steps_are_folded(case):
    assert "Courteous." not in case.inner_text()
    case.locator(".judge summary").click()
    case.locator(".judge :text('Courteous.')").wait_for()


def test_markup_in_a_step_stays_text(case):
    assert MARKUP in case.inner_text()
    assert case.locator("img").count() == 0


@pytest.mark.parametrize(("search", "found"), [("refund", 1), ("repaid", 1), ("courteous", 3), ("arguments", 0)])
def test_the_search_finds_what_the_steps_hold(browse, report, search, found):
    with browse(report, address=f"#search={search}") as page:
        assert page.locator("#list tbody tr").count() == found


def test_many_cases_keep_all_their_steps_and_a_shared_text_is_there_once(project, browse):
    project.suite("""
    from potato_xdist.model.steps import Message, Setup, Step
    SETUP = Setup("The rules begin. " + "Be brief. " * 3_000 + "The rules end.")
    def test_loop(potato_eval):
        for case in range(2_000):
            row, last = potato_eval.subcase(case), None
            for turn in range(10):
                asked, said = (Message(role, f"{role} {case}-{turn}") for role in ("user", "assistant"))
                last = row._attempt.add_step(Step("small", [asked], said, None if turn else SETUP, last))
            row.log_feedback("correct", True)
    """)
    project.pytest(OPTIONS).expect(0)
    text = (project.path / "r.html").read_text()
    assert (text.count("The rules begin."), text.count("The rules end.")) == (1, 1)
    data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', text)[1])
    assert {len(row["cases"][0]["trials"][0]["steps"]) for row in data["rows"]} == {10}
    with browse(project.path / "r.html", address="#search=1999-7") as page:
        assert page.locator("#list tbody tr").count() == 1
