import pytest
from harness import GSM8K, TEN
from test_gsm8k import REPLAY

from potato_xdist import cli
from potato_xdist.reports.html import cases


def column(page, number, part=""):
    return page.locator(f"#list tbody tr > :nth-child({number}) {part}").all_inner_texts()


@pytest.mark.skipif(not GSM8K.exists(), reason="needs the GSM8K data")
@pytest.mark.slow
def test_the_gsm8k_regression_can_be_explored(project, browse):
    project.suite(REPLAY).pytest("--potato-experiment gsm8k", MODEL="6b_verification").expect(0)
    gate = "--potato-experiment gsm8k --potato-baseline latest --potato-no-regression correct"
    project.pytest(f"{gate} --potato-report=report.html", MODEL="175b_finetuning").expect(1)
    with browse(project.path / "report.html") as page:
        assert "209 cases got worse" in page.inner_text(".verdict")
        assert page.locator(".trend circle").count() == 4
        page.click("#filters >> text=regressed")
        assert page.inner_text("#count") == "Showing 50 of 209 cases"
        page.click("#list thead >> text=similarity")
        now = [float(text.split()[-1]) for text in column(page, 3)]
        assert now == sorted(now)
        page.fill("#search", "bolts ROBE fiber")
        assert column(page, 1, "button") == ["test_replay[case1]"]
        page.click("#list tbody tr")
        assert "A robe takes" in page.inner_text("#case")
        assert page.locator("#case ins").last.inner_text() == "250"


@pytest.mark.slow
def test_the_page_works_by_keyboard_from_the_record_alone(project, browse):
    project.suite(TEN).pytest("--potato-experiment d").expect(0)
    project.pytest("--potato-experiment d --potato-baseline latest --potato-threshold correct=0.5", GOOD=4).expect(1)
    project.command("show eval_store/experiments/ci-0002.json --store=absent --report=report.html").expect(0)
    with browse(project.path / "report.html") as page:
        page.press("#worst a", "Enter")
        assert "answer 4" in page.inner_text("#case-body:has-text('1 → 0')")
        page.keyboard.press("ArrowRight")
        assert "answer 5" in page.inner_text("#case")
        page.keyboard.press("Escape")
        page.wait_for_selector("#case", state="hidden")
        page.keyboard.press("/")
        page.keyboard.type("case[5")
        assert column(page, 1, "button") == ["test_case[5]"]


def test_a_large_run_says_what_was_left_out_and_keeps_its_failures(project, monkeypatch):
    project.suite(TEN + "    potato_eval.log_outputs('x' * 999)\n    assert n < 9").pytest(
        "--potato-experiment d"
    ).expect(1)
    monkeypatch.setattr(cases, "MAX_CASES", 4)
    monkeypatch.setattr(cases, "_TEXT_BUDGET", 1_000)
    monkeypatch.chdir(project.path)
    assert cli.main(["show", "latest", "--report=report.html"]) == 0
    page = (project.path / "report.html").read_text()
    assert all(text in page for text in ("6 of 10 cases are left out", "cut short in 3 cases", "test_case[9]"))


def test_a_conversation_that_is_cut_keeps_its_shape_and_its_answer(project, browse):
    project.suite("""
    def test_case(potato_eval):
        turns = [{"role": "user", "content": "word " * 100}] * 9_000
        potato_eval.log_outputs([*turns, {"role": "assistant", "content": "The end."}])
    """).pytest("--potato-report=r.html").expect(0)
    assert (project.path / "r.html").stat().st_size < 600_000
    with browse(project.path / "r.html") as page:
        assert page.inner_text("#list .preview") == "The end."
        page.click("#list tbody button")
        assert "more items" in page.inner_text("#case .conversation")


@pytest.mark.slow
def test_gated_keys_keep_their_columns_and_the_worst_tags_are_shown(project, browse, width):
    project.suite("""
    @pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.potato_eval(tags=f"t{n:03}")) for n in range(103)])
    def test_case(potato_eval, n):
        for key in range(25):
            potato_eval.log_feedback(f"a{key}", 1)
        potato_eval.log_feedback("z", n < 102)
    """).pytest("--potato-threshold=z=0.5 --potato-report=r.html").expect(0)
    with browse(project.path / "r.html", width) as page:
        assert page.locator("#list thead button").all_inner_texts()[1] == "z"
        assert page.inner_text("#tags tbody th") == "t102"
        assert "3 more tags are left out" in page.inner_text("section:has(#tags)")


def test_a_sample_says_so_and_lists_only_the_cases_that_ran(project, browse):
    project.suite(TEN.replace("range(10)", "range(300)"))
    project.pytest("--potato-early-stop --potato-threshold=correct=0.9 --potato-report=r.html").expect(1)
    with browse(project.path / "r.html") as page:
        ran = len(project.calls())
        assert f"on a sample of {ran} of 300 cases" in page.inner_text("h1")
        assert page.inner_text("#filters button") == f"all {ran} cases"
        assert "left out" not in page.inner_text("#cases")
