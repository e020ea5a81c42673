"""The page says what happened in plain words, and its numbers and pictures mean what they seem to."""

import json
import re
from urllib.parse import urlencode

import pytest
from harness import Project

pytestmark = pytest.mark.slow

# The small model is wrong in the first trial of every case, and in every trial of the first four.
TWO_MODELS = """
@pytest.mark.parametrize("n", range(10))
@pytest.mark.parametrize("model", ["large", "small"])
def test_route(potato_eval, model, n):
    is_right = model == "large" or (n > 3 and potato_eval.trial > 0)
    potato_eval.log_inputs(f"Where is parcel {n}?")
    potato_eval.log_outputs(f"{model} says:" + "\\nblah" * 80 + (" It is in Oslo." if n == 7 else ""))
    potato_eval.log_prediction("label", "post" if is_right else "other", "post")
    potato_eval.log_feedback("tone", 0.93 if model == "large" else 0.92)
    potato_eval.log_feedback("brief", model == "small" or potato_eval.trial > 0 or n > 0)
    potato_eval.log_feedback("latency", 3 if model == "small" else 1, lower_is_better=True)
    potato_eval.log_usage(model, 10, 10, cost=0.02 if model == "large" else 0.001)
"""
RULES = ["tone>=0.925", "p95(latency)<=2", "usage.cost<=0.015", "label>=0.9", "absent>=0.5"]

AGENT = """
from potato_xdist.model.steps import Message, Setup, Step, ToolCall

NEW = os.environ["VERSION"] == "2"
RULES = "Be careful. " * 100

@pytest.mark.parametrize("change", ["tool", "prompt", "date", "none"])
def test_agent(potato_eval, change):
    changed = NEW and change
    prompt = RULES + ("Never" if changed == "prompt" else "Always") + " look it up. " + RULES
    question = Message("user", f"It is 2026-01-0{2 if changed == 'date' else 1}. Where is it?")
    call = ToolCall("refund" if changed == "tool" else "track", "{}")
    add = potato_eval._attempt.add_step
    first = add(Step("large", [question], Message("assistant", tool_calls=[call]), Setup(prompt)))
    add(Step("large", [Message("tool", "ok", result_of=call)], Message("assistant", "Done."), continues=first))
    potato_eval.log_outputs("Done.")
    potato_eval.log_feedback("correct", not NEW or change == "none")
    potato_eval.log_feedback("tone", 0.89 if NEW else 0.9)
    potato_eval.log_usage("large", 10, 10, cost=0.01)
"""
CONTRAST = """all => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((each) => ((each / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const styles = (node) => (node ? [getComputedStyle(node), ...styles(node.parentElement)] : []);
    return all.map(styles).map((own) => {
        const behind = own.find((each) => each.backgroundColor !== "rgba(0, 0, 0, 0)").backgroundColor;
        return own.some((each) => each.opacity < 1) ? 0 : light(behind) / light(own[0].color);
    });
}"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("models") / "project").suite(TWO_MODELS)
    rules = " ".join(f"'--potato-threshold={rule}'" for rule in RULES)
    project.pytest(f"--potato-by=model --potato-repeat=2 {rules} --potato-report=r.html").expect(1)
    return project.path / "r.html"


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("agent") / "project").suite(AGENT)
    project.write("prompts.py", "# Old.")
    project.commit()
    options = "--potato-experiment=d --potato-calls=watch --potato-threshold=correct=0.9"
    project.pytest(options, VERSION=1).expect(0)
    project.write("prompts.py", "# New.")
    project.pytest(f"{options} --potato-baseline=latest --potato-report=r.html", VERSION=2).expect(1)
    return project


@pytest.fixture
def page(browse, models, width):
    with browse(models, width) as page:
        yield page


def link_to(case):
    return "#" + urlencode({"case": f"test_suite.py::{case}"})


def test_every_failed_check_is_named_with_its_size_and_the_worst_is_first(page):
    assert page.locator(".cause").first.locator(".headline").all_inner_texts() == [
        "With model small, label is 0.300. It must be at least 0.9.",
        "With model small, latency, at percentile 95, is 3. It must be at most 2.",
        "With model large, usage.cost is $0.0200. It must be at most $0.015.",
        "With model small, tone is 0.920. It must be at least 0.925.",
    ]
    assert "absent could not be judged" in page.inner_text("#unjudged")


def test_the_verdict_has_no_jargon_and_a_wrong_answer_has_not_passed(page):
    assert not re.search(r"passed|p95|\bp =|--potato|[<>]=|not judged", page.inner_text(".verdict"))
    page.click("#list tbody button")
    assert "Trial 0" in page.inner_text("#case")
    assert "passed" not in page.inner_text("#case") + page.inner_text("#list")


def test_statistics_that_nobody_asked_for_are_left_out(agent, browse, width):
    with browse(agent.path / "r.html", width) as page:
        scores, changes = (each.locator("tbody th").all_inner_texts() for each in page.locator(".stacks").all())
        assert (sorted(scores), changes) == (["correct", "tone", "usage.cost in $"], ["correct"])
        assert page.locator("#list tbody [data-label='usage.cost']").first.inner_text() == "$0.0100"


@pytest.mark.parametrize(("about", "is_blamed"), [("this change", False), ("what was sent", True)])
def test_a_clue_is_on_the_first_screen_and_may_clear_the_files(agent, browse, width, about, is_blamed):
    record = agent.record()
    record["details"]["summary"]["clues"] = [{"about": about, "text": "<b>seen</b>"}]
    agent.write("clue.json", json.dumps(record))
    agent.command("show clue.json --report=clue.html").expect(0)
    with browse(agent.path / "clue.html", width) as page:
        assert page.inner_text(".clue").endswith("? <b>seen</b>")
        assert page.locator(".clue").bounding_box()["y"] < 700
        assert ("prompts.py" in page.inner_text(".verdict")) == is_blamed


def test_another_tool_is_marked_though_the_last_reply_is_the_same(agent, browse, width):
    with browse(agent.path / "r.html", width, link_to("test_agent[tool]")) as page:
        assert page.inner_text(".finding") == "The first difference is the tools called, in step 1."
        assert page.locator(".first-difference :is(del, ins)").all_inner_texts() == ["track", "refund"]
        assert "but the steps differ" in page.inner_text("#case")


def test_with_a_baseline_file_the_earlier_steps_are_from_a_green_run_that_is_named(project, browse):
    project.suite(AGENT).commit()
    options = "--potato-experiment=d --potato-calls=watch --potato-threshold=correct=0.9"
    project.pytest(f"{options} --potato-store=elsewhere --potato-baseline=b.json --potato-accept", VERSION=1).expect(0)
    project.commit()
    options += " --potato-baseline=b.json"
    project.pytest(options, VERSION=1).expect(0)
    project.pytest(f"{options} --potato-report=r.html", VERSION=2).expect(1)
    with browse(project.path / "r.html", address=link_to("test_agent[tool]")) as page:
        assert "the green run of commit" in page.inner_text(".earlier h3 >> nth=0")
        assert "the green run of commit" in page.text_content("#before")


def test_a_changed_prompt_is_a_short_diff(agent, browse, width):
    with browse(agent.path / "r.html", width, link_to("test_agent[prompt]")) as page:
        assert page.locator(".earlier :is(del, ins)").all_text_contents() == ["Always ", "Never "]
        assert len(page.inner_text(".first-difference")) < 1_500


def test_a_date_is_no_difference(agent, browse, width):
    with browse(agent.path / "r.html", width, link_to("test_agent[date]")) as page:
        assert page.inner_text(".finding") == "These steps are as before, dates and ids aside."
        assert page.locator(".differs").count() == 0


def test_a_case_that_did_not_regress_has_no_earlier_steps(agent, browse):
    with browse(agent.path / "r.html", address=link_to("test_agent[none]")) as page:
        assert (page.locator(".steps").count(), page.locator(".earlier").count()) == (1, 0)


@pytest.mark.parametrize("model", ["large", "small"])
def test_a_link_to_a_variant_opens_on_it(browse, models, width, model):
    with browse(models, width, link_to(f"test_route[{model}-0]")) as page:
        assert page.inner_text(".linked .variant") == model
        assert 0 < page.locator(".linked .variant").bounding_box()["y"] < 500


def test_a_cell_of_the_matrix_says_why_it_lists_more_cases(page):
    assert "may list more cases than it counts" in page.locator(".classes h2").first.inner_text()
    assert page.is_hidden("#shares")
    page.click(".confusion .wrong a:text-is('7')")
    assert page.inner_text("#filters [aria-pressed=true]") == "all 10 cases"
    assert "share of its case" in page.inner_text("#shares:visible")


def test_each_count_of_disagreements_says_what_it_counts(page):
    page.select_option("#key", "Key: label")
    assert page.inner_text("#filters button:has-text('trials')") == "trials disagree on label 6 cases"
    assert "In 7 cases, trials disagree on the outcome or on any of the keys" in page.text_content(".notes ul")


def test_a_filtered_mean_is_of_the_matching_cases(browse, models, width):
    with browse(models, width, "#key=label&show=trials") as page:
        assert page.inner_text(".means th") == "Mean of the 6 matching cases"
        assert page.locator(".means td").all_text_contents() == ["label \N{EN DASH}", "label 0.500"]


def test_close_values_are_drawn_close(page):
    def gap(key):
        first, second = page.locator(f".variants:has-text('{key} by') circle").all()
        return abs(float(first.get_attribute("cx")[:-1]) - float(second.get_attribute("cx")[:-1]))

    assert gap("tone") < 2
    assert gap("label") > 50


def test_a_wobble_is_not_red_and_the_marks_have_a_legend(agent, browse, width):
    with browse(agent.path / "r.html", width) as page:
        row = page.locator("#list tbody tr", has_text="[tool]")
        assert row.locator("[data-label=tone]").inner_text() == "0.900 → 0.890"
        assert row.locator(".worse").all_inner_texts() == ["1 → 0"]
        assert "a good score" in page.inner_text("#marks:visible")


def test_a_link_pasted_into_an_open_tab_shows_its_cases(page):
    assert page.locator("#cases").bounding_box()["y"] > 800
    page.evaluate("location.hash = '#search=oslo'")
    page.wait_for_selector("#list mark")
    assert page.locator("#cases").bounding_box()["y"] < 700


def test_a_row_shows_why_it_matched(page):
    assert page.locator("#list mark").count() == 0
    page.fill("#search", "oslo")
    assert page.inner_text("#list .match").endswith("It is in Oslo.")
    assert page.inner_text("#list mark") == "Oslo"


def test_the_list_has_the_question(agent, browse, width):
    with browse(agent.path / "r.html", width) as page:
        assert page.locator("#list .question").first.inner_text().endswith("Where is it?")


def test_greyed_text_can_be_read(browse, models, width):
    with browse(models, width, "#key=label&show=trials") as page:
        for greyed in (".unmatched .preview", "#filters button:disabled"):
            assert min(page.eval_on_selector_all(greyed, CONTRAST)) >= 4.5, greyed
