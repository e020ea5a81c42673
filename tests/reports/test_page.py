"""Everyday jobs on the page of an agent's red run, at a desktop's width and a phone's."""

import re

import pytest
from harness import Project

pytestmark = pytest.mark.slow

SUITE = """
import json

NEW = os.environ["VERSION"] == "2"
SYSTEM = {"role": "system", "content": "You are a careful shop assistant. " * 20}

def tagged(n):
    return pytest.param(n, marks=pytest.mark.potato_eval(tags=["billing", "refunds", "shipping"][n % 3]))

@pytest.mark.parametrize("n", map(tagged, range(12)))
def test_agent(potato_eval, n):
    potato_eval.log_inputs({"question": f'Where is "Buy now" order {n}?\\nIt is late.'})
    if NEW and n == 11:
        {}["eta"]
    is_right = not (NEW and (n == 4 or (n == 1 and potato_eval.trial == 1))) and n != 0
    answer = {"role": "assistant", "content": "On Monday." if is_right else "No idea."}
    potato_eval.log_outputs({"messages": [SYSTEM, answer]})
    potato_eval.log_feedback("correct", is_right, comment="Good." if is_right else "Gives no date.")
    potato_eval.log_feedback("tone", 0.9 - 0.00001 * (NEW and n == 2))
    potato_eval.log_feedback("latency", 2 + NEW)
    potato_eval.log_usage("small-model", 1200, 30, cost=0.0031 + n / 1e6)

CALLS = [("a", "track", {"order": 7}, "in Oslo"), ("b", "weather", {"city": "Oslo"}, "snow")]
SHAPES = {
    "openai": [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": None, "tool_calls": [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
            for id, name, args, _ in CALLS]},
        *({"role": "tool", "tool_call_id": id, "content": result} for id, _, _, result in CALLS[::-1]),
        {"role": "assistant", "content": "Late."},
    ],
    "responses": [
        {"role": "user", "content": [{"type": "input_text", "text": "Hello"}]},
        *({"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
          for id, name, args, _ in CALLS),
        *({"type": "function_call_output", "call_id": id, "output": result} for id, _, _, result in CALLS[::-1]),
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Late."}]},
    ],
    "anthropic": [
        {"role": "user", "content": "Hello"},
        {"role": "assistant", "content": [
            {"type": "tool_use", "id": id, "name": name, "input": args} for id, name, args, _ in CALLS]},
        {"role": "user", "content": [
            {"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": result}]}
            for id, _, _, result in CALLS[::-1]]},
        {"role": "assistant", "content": [{"type": "text", "text": "Late."}]},
    ],
    "langchain": [
        {"type": "human", "content": "Hello", "additional_kwargs": {}},
        {"type": "ai", "content": "", "tool_calls": [
            {"id": id, "name": name, "args": args} for id, name, args, _ in CALLS]},
        *({"type": "tool", "data": {"tool_call_id": id, "content": result}} for id, _, _, result in CALLS[::-1]),
        {"lc": 1, "type": "constructor", "id": ["langchain", "AIMessage"], "kwargs": {"content": "Late."}},
    ],
}
TEXTS = {
    "long": [" ".join(f"w{n}" if n != 4000 else word for n in range(6000)) for word in ("old", "new")],
    "unlike": [" ".join(f"{word}{n}" for n in range(2000)) for word in ("old", "new")],
    "chinese": ["今天天气很好我们去公园", "今天天气很差我们去公园"],
    "tree": [{"deep": {"id": 12345678901234567891}}] * 2,
}

@pytest.mark.parametrize("name", [*SHAPES, *TEXTS])
def test_shape(potato_eval, name):
    potato_eval.log_outputs(SHAPES.get(name) or TEXTS[name][NEW])
    potato_eval.log_feedback("length", 5 + (NEW and name in TEXTS and name != "tree"))

@pytest.mark.skip(reason="needs a GPU")
def test_skipped(potato_eval):
    pass
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("agent") / "project").suite(SUITE)
    record = "--potato-experiment=agent --potato-repeat=2"
    project.pytest(record, VERSION=1).expect(0)
    gates = "--potato-threshold=correct=0.9 --potato-threshold=tone=0.5"
    project.pytest(f"{record} {gates} --potato-baseline=latest --potato-report=r.html", VERSION=2).expect(1)
    return project.path / "r.html"


@pytest.fixture
def page(browse, report, width):
    with browse(report, width) as page:
        yield page


def row(page, name):
    return page.locator(f"#list tbody tr:has(button:text-is('{name}'))")


def open_case(page, name):
    row(page, name).locator("button").click()
    return page.locator("#case")


def listed(page):
    return page.locator("#list tbody button").all_inner_texts()


def filters(page):
    buttons = [text.rsplit(" ", 2) for text in page.locator("#filters button").all_inner_texts()]
    return {name: int(count) for name, count, _ in buttons}


def close_case(page):
    page.keyboard.press("Escape")
    page.wait_for_selector("#case", state="hidden")


def test_each_trial_is_whole_and_the_worst_comes_first(page):
    assert "No idea." in row(page, "test_agent[1]").inner_text()
    worst, other = open_case(page, "test_agent[1]").locator(".trial").all()
    assert all(text in worst.inner_text() for text in ("Trial 1", "Gives no date.", "No idea.", "1,200", "$0.0031"))
    assert "Good." not in page.inner_text("#case")
    other.locator("summary").click()
    other.get_by_text("Good.").wait_for()


def test_an_error_has_its_place_and_a_skip_its_reason(page):
    error = open_case(page, "test_agent[11]").locator(".error").inner_text()
    assert re.search(r"KeyError: 'eta'\s+at test_suite.py:\d+\s+Traceback.*\{\}\[\"eta\"\]", error, re.DOTALL)
    assert "needs a GPU" in row(page, "test_skipped").text_content()


def test_a_change_of_unknown_direction_is_neutral(page):
    assert row(page, "test_agent[4]").locator(".worse").all_inner_texts() == ["1 → 0"]
    assert row(page, "test_agent[4]").locator("[data-label=latency]").inner_text() == "2 → 3"
    assert page.locator("#list .better, #tags .better").count() == 0
    page.select_option("#key", "Key: latency")
    assert (filters(page)["up"], filters(page)["down"]) == (11, 0)


@pytest.mark.parametrize("shape", ["openai", "responses", "anthropic", "langchain"])
def test_messages_read_as_a_conversation(page, shape):
    assert row(page, f"test_shape[{shape}]").locator(".preview").last.inner_text() == "Late."
    case = open_case(page, f"test_shape[{shape}]")
    assert [*dict.fromkeys(case.locator(".role").all_inner_texts())] == ["user", "assistant"]
    calls = [" ".join(text.split()) for text in case.locator(".call").all_inner_texts()]
    assert calls == ["calls track order 7 result in Oslo", "calls weather city Oslo result snow"]
    assert case.locator(".turn").first.bounding_box()["width"] > 300


def test_other_values_are_text_or_a_tree(page):
    assert 'Where is "Buy now" order 3?\nIt is late.' in open_case(page, "test_agent[3]").inner_text()
    close_case(page)
    case = open_case(page, "test_shape[tree]")
    assert "12345678901234567891" in case.inner_text()
    case.get_by_text("deep").click()
    assert "12345678901234567891" not in case.inner_text()


def test_a_link_gives_the_same_view_and_back_undoes_a_step(page, browse, report, width):
    page.select_option("#key", "Key: latency")
    page.select_option("#tag", "refunds")
    page.fill("#search", "idea")
    page.click("#filters >> text=up")
    for _ in range(2):
        page.click("#list thead button:text-is('correct')")
    open_case(page, "test_agent[4]")
    with browse(report, width, "#" + page.url.partition("#")[2]) as other:
        assert listed(other) == listed(page) == ["test_agent[1]", "test_agent[4]"]
        assert other.inner_text("#case") == page.inner_text("#case")
        assert other.inner_text("#filters [aria-pressed=true]") == "up 2 cases"
    page.go_back()
    page.wait_for_selector("#case", state="hidden")
    page.go_back()
    page.wait_for_selector("#list [aria-sort=ascending]")
    assert listed(page) == ["test_agent[4]", "test_agent[1]"]


def test_tags_show_where_the_drop_is(page):
    assert page.inner_text("#tags tbody tr .worse") == "-0.375"
    assert page.inner_text("#tags tbody th") == "refunds"
    page.click("#tags thead button")
    assert page.locator("#tags tbody th").all_inner_texts() == ["billing", "refunds", "shipping"]
    page.click("#tags tbody >> text=billing")
    assert sorted(listed(page)) == [f"test_agent[{n}]" for n in (0, 3, 6, 9)]


def test_counts_and_means_match_what_is_listed(page):
    assert (filters(page)["regressed"], filters(page)["low"], filters(page)["trials disagree on correct"]) == (2, 3, 1)
    page.select_option("#key", "Key: tone")
    assert filters(page)["regressed"] == 1
    page.select_option("#key", "Key: correct")
    page.select_option("#tag", "refunds")
    assert (filters(page)["all"], filters(page)["low"], filters(page)["failed"]) == (4, 2, 0)
    assert page.inner_text(".means [data-label=correct]") == "0.625"
    page.fill("#search", "agent[4")
    assert (filters(page)["all"], filters(page)["trials disagree on correct"]) == (1, 0)


def test_trials_disagree_on_a_fine_scale_only_when_far_apart(project, browse):
    project.suite("""
    @pytest.mark.parametrize("n", range(8))
    def test_case(potato_eval, n):
        potato_eval.log_feedback("quality", n / 10 + potato_eval.trial * (0.6 if n == 2 else 0.01))
    """).pytest("--potato-repeat=2 --potato-report=r.html").expect(0)
    with browse(project.path / "r.html", address="#show=trials") as page:
        assert listed(page) == ["test_case[2]"]


def test_search_looks_for_all_words_in_the_text(page):
    for words, found in {'"Buy': 12, "question": 0, "role": 0, "DATE idea": 3, "date snow": 0, "oslo": 4}.items():
        page.fill("#search", words)
        assert len(listed(page)) == found, words


def test_the_case_view_keeps_its_place(page):
    page.fill("#search", "test_shape")
    name = "test_shape[long]"
    row(page, name).locator("button").dblclick()
    place = listed(page).index(name) + 1
    assert page.inner_text("#case[open] #position") == f"case {place} of 8"
    box = page.locator("#case-title").bounding_box()
    page.mouse.move(box["x"] + 30, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(2, 2)
    page.mouse.up()
    assert page.is_visible("#case")
    assert page.eval_on_selector("#case-body", "body => (body.scrollTop = 500, body.scrollTop)") == 500
    for _ in range(listed(page).index("test_shape[unlike]") + 1 - place):
        page.keyboard.press("ArrowRight")
    assert page.eval_on_selector("#case-body", "body => body.scrollTop") == 0
    close_case(page)
    assert page.inner_text(":focus") == "test_shape[unlike]"


def test_a_diff_is_marked_or_says_why_not(page):
    for name, marks in {"long": ["old ", "new "], "chinese": ["好", "差"], "unlike": []}.items():
        case = open_case(page, f"test_shape[{name}]")
        assert case.locator("del, ins").all_text_contents() == marks
        assert ("Nothing is marked" in case.inner_text()) == (not marks)
        page.click("#close")


def test_numbers_have_the_digits_that_differ(page):
    assert row(page, "test_agent[2]").locator("[data-label=tone]").inner_text() == "0.90000 → 0.89999"
    costs = page.locator(".charts article:has-text('usage.cost')")
    low, high = map(float, costs.locator(".axis >> nth=0 >> span").all_inner_texts())
    assert 0.003 < low < high < 0.004
    assert costs.locator(".bars a").count() > 5


def test_the_first_screen_says_why(page):
    verdict = page.inner_text(".verdict")
    assert re.search(r"\d\d:\d\d UTC", verdict)
    assert re.search(r"KeyError in 1 case, at test_suite.py:\d+ 'eta'", verdict)
    assert re.search(r"test_agent\[0\]\s+correct = 0", verdict)
    assert page.locator("#worst article >> nth=0 >> dd").all_inner_texts()[1] == "No idea."
    advice = page.locator(".headline, .advice").all_text_contents()
    assert len(advice) == len(set(advice))
    wrong = row(page, "test_agent[0]")
    assert wrong.locator(".worse").inner_text() == "0"
    assert wrong.locator(".pill").count() == 0
