"""The first screen, the history, and the way from each figure to its cases."""

import re

import pytest
from harness import TEN, Project
from support_desk import JUDGE, support_desk

pytestmark = pytest.mark.slow

GATE = "--potato-no-regression=correct --potato-threshold=correct=0.85"
# The elements whose text is wider than they are, or reaches out of its cell.
CUT_OFF = """all => all.filter(each => each.clientWidth && each.scrollWidth > each.clientWidth + 1)
    .map(each => each.textContent)"""


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Five green runs, a debugging run, and three runs in which refunds are broken."""
    project = support_desk(Project(tmp_path_factory.mktemp("desk") / "project"))
    project.commit()
    project.env = {"POTATO_EVAL_EXPERIMENT": "support"}
    project.pytest("--potato-no-gate --potato-repeat=5").expect(0)
    project.command("accept latest --to=base.json").expect(0)
    gate = f"{GATE} --potato-baseline=base.json"
    for seed in range(1, 6):
        project.pytest(f"{gate} --potato-report=green.html", SEED=seed)
    project.pytest("-k billing --potato-threshold=correct=0.1").expect(0)
    project.write("judge.py", JUDGE + "# Be stricter.\n")
    for seed in range(6, 9):
        project.pytest(f"{gate} --potato-report=red.html", SEED=seed, BROKEN="refund", MODEL_NAME="tiny").expect(1)
    return project


@pytest.fixture(scope="module")
def two_models(tmp_path_factory):
    project = support_desk(Project(tmp_path_factory.mktemp("models") / "project"))
    project.env = {"POTATO_EVAL_EXPERIMENT": "two", "MODELS": "small large", "EACH": 12}
    trials = "--potato-by=model --potato-repeat=3"
    project.pytest(trials).expect(0)
    gate = f"{GATE} --potato-threshold=polite[billing]=0.8 --potato-baseline=latest --potato-report=r.html"
    project.pytest(f"{trials} {gate}", SEED=1, BROKEN="refund", ERROR="3 large 1").expect(1)
    return project.path / "r.html"


def first_screen(page, selector):
    """The texts of those that are in view, whole."""
    in_view = "all => all.filter(each => each.getBoundingClientRect().bottom <= innerHeight)"
    return page.eval_on_selector_all(selector, in_view + ".map(each => each.innerText)")


def follow(page, link):
    """The number of cases that it lists."""
    (page.locator(link).first if isinstance(link, str) else link).click()
    assert page.locator("#cases").bounding_box()["y"] < 700
    return int(page.inner_text("#filters [aria-pressed=true] .count").split()[0])


def listed(page):
    return page.locator("#list tbody button").all_inner_texts()


def test_the_first_screen_says_what_failed_where_and_what_changed(desk, browse, width):
    with browse(desk.path / "red.html", width) as page:
        assert first_screen(page, ".headline") == [
            "correct fell from 91.9% to 83.3%.",
            "correct is 83.3%. It must be at least 85%.",
        ]
        where = "Where: tag refund. In these 30 cases, correct fell from 93.3% to 56.7%."
        assert first_screen(page, ".where")[0].startswith(where)
        since = r"Since when: correct got worse at an earlier run, ci-0008 \(.*, commit \w{8}\+edits\)\."
        assert re.fullmatch(since, first_screen(page, ".since")[0])
        changed = "Changed since the earlier scores (base.json): judge.py; the models called are tiny, and were small"
        assert first_screen(page, "#changed") == [changed]
        examples = first_screen(page, "#worst article")
        assert len(examples) >= 2
        for example in examples:
            assert re.search(
                r"my refund\s+Output\s+Please call us.\s+Before\s+Here is .*\s+Judge\s+It does not", example
            )
        assert follow(page, ".where a") == 30
        assert all("[refund-" in name for name in listed(page))
        page.click("#worst a")
        assert page.inner_text("#position") == "case 1 of 30"


def test_a_green_run_says_that_all_is_well_and_by_how_much(desk, browse, width):
    with browse(desk.path / "green.html", width) as page:
        assert first_screen(page, "#well p") == [
            "All is well: both checks passed.",
            "correct is 88.7%. It must be at least 85%.",
            "correct fell from 91.9% to 88.7%. No drop is proved.",
        ]
        assert page.locator("#worst, .where").count() == 0


def test_the_trend_has_only_comparable_runs_and_marks_the_drop(desk, browse):
    with browse(desk.path / "red.html") as page:
        chart = page.locator(".charts article").first
        runs = [title.partition(":")[0] for title in chart.locator("circle title").all_text_contents()]
        assert runs == [f"ci-{number:04}" for number in (2, 3, 4, 5, 6, 8, 9, 10)]
        assert chart.locator(".drop").get_attribute("x1") == chart.locator("circle").nth(5).get_attribute("cx")
        assert page.inner_text(".dropped").startswith("correct got worse at ci-0008")


def test_each_case_has_its_recent_results(desk, browse, width):
    name = "test_reply[refund-057-small]"
    scores = [
        result["scores"]["correct"]
        for place in (1, 2, 3, 4, 5, 7, 8, 9)
        for result in desk.records()[place]["results"]
        if result["example_id"].endswith(name)
    ]
    with browse(desk.path / "red.html", width) as page:
        assert page.locator(".habits a").all_inner_texts() == ["newly fail: 12 cases", "flaky: 91 cases"]
        assert follow(page, ".habits >> text=flaky") == 91
        assert follow(page, ".habits >> text=newly fail") == 12
        row = page.locator("#list tbody tr", has_text=name)
        marks = row.locator(".recent > *").evaluate_all("all => all.map(each => each.className)")
        assert marks == ["good" if score else "bad" for score in scores] == ["good"] * 5 + ["bad"] * 3
        row.locator("button").click()
        shown = page.locator("#case .facts:has(.recent)").first.inner_text()
        assert shown.split() == ["correct", *"11111000", "newly", "fails"]


def test_without_a_history_the_page_has_none_of_it(project, browse):
    project.suite(TEN).pytest("--potato-experiment=d --potato-report=r.html").expect(0)
    with browse(project.path / "r.html") as page:
        page.click("#list tbody button")
        assert page.locator(".trend, .habits, .recent").count() == 0
        assert "recent runs" not in page.inner_text("#list")
        assert "All is well" not in page.inner_text("#well")


def test_every_count_and_every_bar_lists_that_many_cases(two_models, browse):
    with browse(two_models) as page:
        links = page.locator(".bars a, [data-label=regressed] a, [data-label=improved] a").all()
        assert len(links) > 30
        for link in links:
            assert follow(page, link) == int(link.inner_text()), link.get_attribute("href")


def test_the_other_figures_lead_to_their_cases_by_their_key(two_models, browse):
    with browse(two_models) as page:
        for link, expected in {
            ".where a": ("correct", 24),
            ".stacks th a:text-is('polite[billing, model=large]')": ("polite", 12),
            ".variants:has-text('latency by') a:text-is('large')": ("latency", 60),
            "#tags tr:has-text('warranty') td:nth-child(4) a": ("polite", 24),
            "#models a": ("correct", 60),
            ".cause a:has-text('TimeoutError')": ("correct", 1),
        }.items():
            cases = follow(page, link)
            assert (page.input_value("#key").removeprefix("Key: "), cases) == expected, link
        page.click("#picks button")
        assert page.inner_text("#filters [aria-pressed=true]") == "all 120 cases"
        follow(page, "#tags tr:has-text('refund') .worse a")
        assert page.inner_text("#filters [aria-pressed=true]").startswith("regressed")
        assert page.input_value("#tag") == "refund"


def test_the_counts_of_new_and_no_longer_scored_cases_list_them(project, browse):
    project.suite("""
    NEW = os.environ["VERSION"] == "2"

    @pytest.mark.parametrize("n", range(8 if NEW else 6))
    def test_case(potato_eval, n):
        potato_eval.log_feedback("a", 1)
        if not (NEW and n == 1):
            potato_eval.log_feedback("b", 1)
    """).pytest("--potato-experiment=d", VERSION=1).expect(0)
    project.pytest("--potato-experiment=d --potato-baseline=latest --potato-report=r.html", VERSION=2).expect(0)
    with browse(project.path / "r.html") as page:
        follow(page, "[data-label=new] a")
        assert listed(page) == ["test_case[6]", "test_case[7]"]
        follow(page, "[data-label=unscored] a")
        assert listed(page) == ["test_case[1]"]


@pytest.mark.parametrize(("broken", "where"), [("test_b", "function test_suite.py::test_b"), ("1", "class True")])
def test_a_function_or_a_class_that_holds_the_loss_lists_its_cases(project, browse, broken, where):
    project.suite(f"""
    def check(potato_eval, name, n):
        expected = n % 2
        potato_eval.log_prediction("label", "" if {broken!r} in (name, str(expected)) else bool(expected), expected)
        if n == 1:
            potato_eval.log_feedback("other", 1)

    @pytest.mark.parametrize("n", range(20))
    def test_a(potato_eval, n):
        check(potato_eval, "test_a", n)

    @pytest.mark.parametrize("n", range(20))
    def test_b(potato_eval, n):
        check(potato_eval, "test_b", n)
    """).pytest("--potato-threshold=label=0.9 --potato-report=r.html").expect(1)
    with browse(project.path / "r.html") as page:
        assert follow(page, ".where a") == 20
        assert page.inner_text("#filters button:has-text('low')") == "low 20 cases"
        assert page.inner_text(".where a") == where
        cells = page.locator(".confusion a").all()
        assert sum(int(cell.inner_text()) for cell in cells) == 40
        for cell in cells:
            assert follow(page, cell) == int(cell.inner_text())


def test_a_regressed_case_shows_a_good_old_trial_beside_a_bad_new_one(project, browse):
    project.suite("""
    def test_case(potato_eval):
        is_right = potato_eval.trial == int(os.environ["RIGHT"])
        potato_eval.log_outputs("The policy." if is_right else "No idea.")
        potato_eval.log_feedback("correct", is_right)
        potato_eval.log_feedback("latency", 9 if is_right else 1, lower_is_better=True)
    """)
    record = "--potato-experiment=d --potato-repeat=3"
    project.pytest(record, RIGHT=1).expect(0)
    project.pytest(f"{record} --potato-baseline=latest --potato-report=r.html", RIGHT=-1).expect(0)
    with browse(project.path / "r.html") as page:
        page.click("#list tbody button")
        assert page.locator("#case .trial .pair .value").all_inner_texts() == ["The policy.", "No idea."]


def test_a_case_with_an_errored_trial_says_how_many_were_scored(project, browse):
    project.suite("""
    def test_case(potato_eval):
        if potato_eval.trial == 1 and os.environ["VERSION"] == "2":
            raise TimeoutError
        potato_eval.log_feedback("correct", potato_eval.trial != 1)
    """)
    record = "--potato-experiment=d --potato-repeat=3"
    project.pytest(record, VERSION=1).expect(0)
    project.pytest(f"{record} --potato-baseline=latest --potato-report=r.html", VERSION=2).expect(1)
    with browse(project.path / "r.html") as page:
        assert page.inner_text("#list tbody [data-label=correct]") == "0.667 → 1 2 of 3 scored"
        page.click("#list tbody button")
        assert "2 of 3 scored" in page.inner_text("#case")
        assert "Mean of 3 trials" not in page.inner_text("#case")
        assert page.locator("#cases .better, #case .better").count() == 0


def test_each_count_names_its_unit(two_models, browse):
    with browse(two_models) as page:
        assert page.inner_text("#count") == "Showing 50 of 60 inputs, which hold 120 matching cases"
        assert page.inner_text(".means th") == "Mean of the 120 matching cases"
        *of_cases, of_inputs = page.locator("#filters button").all_inner_texts()
        assert all(re.search(r" \d+ cases?$", text) for text in of_cases)
        assert re.fullmatch(r"variants disagree \d+ inputs", of_inputs)
        assert page.inner_text("#tags td .muted").endswith(", 24 cases")
        page.click("#list tbody button")
        assert page.inner_text("#position") == "input 1 of 60"


def test_each_model_has_its_total(two_models, desk, browse):
    with browse(two_models) as page:
        assert page.inner_text("#models tbody").split()[:4] == ["large", "179", "179,000", "$0.806"]
    with browse(desk.path / "red.html") as page:
        assert page.locator("#models").count() == 0


@pytest.mark.parametrize("window", [390, 700, 1280])
def test_no_figure_is_cut_off_by_its_cell(project, browse, window):
    project.suite("""
    @pytest.mark.parametrize("n", range(4))
    @pytest.mark.parametrize("model", ["small", "a_model_with_a_very_long_name_" * 3])
    def test_case(potato_eval, model, n):
        potato_eval.log_feedback("spent", (0.0045 + len(model) * 4.5e-7 + n * len(model) * 1e-12) / 100)
        potato_eval.log_prediction("label", model, "small")
    """).pytest("--potato-by=model --potato-report=r.html").expect(0)
    with browse(project.path / "r.html", window) as page:
        assert "+0.000000383" in page.inner_text("#variants")
        assert page.eval_on_selector_all("th, td", CUT_OFF) == []
