import pytest
from harness import GSM8K, TEN
from test_gsm8k import REPLAY

from potato_xdist import cli
from potato_xdist.reports.html import cases


def column(page, number):
    return page.locator(f"#list tbody tr > :nth-child({number})").all_inner_texts()


@pytest.mark.skipif(not GSM8K.exists(), reason="needs the GSM8K data")
def test_the_gsm8k_regression_can_be_explored(project, browse):
    project.suite(REPLAY).pytest("--potato-experiment gsm8k", MODEL="6b_verification").expect(0)
    gate = "--potato-experiment gsm8k --potato-baseline latest --potato-no-regression correct"
    project.pytest(f"{gate} --potato-report=report.html", MODEL="175b_finetuning").expect(1)
    with browse(project.path / "report.html") as page:
        assert "209 regressed" in page.inner_text(".verdict")
        assert page.locator(".trend circle").count() == 4
        page.click("#filters >> text=regressed")
        assert page.inner_text("#count") == "Showing 50 of 209"
        page.click("#list thead >> text=similarity")
        now = [float(text.split()[-1]) for text in column(page, 4)]
        assert now == sorted(now)
        page.fill("#search", "ROBE takes 2 bolts")
        assert column(page, 1) == ["test_suite.py::test_replay[case1]"]
        page.click("#list tbody tr")
        assert "A robe takes" in page.inner_text("#case")
        assert page.locator("#case ins").last.inner_text() == "250"


def test_the_page_works_by_keyboard_from_the_record_alone(project, browse):
    project.suite("""
    @pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.potato_eval(tags=f"t{n % 2}")) for n in range(6)])
    def test_case(potato_eval, n):
        potato_eval.log_outputs({"said": os.environ["WORD"], "trial": potato_eval.trial})
        if n == 4 and os.environ["WORD"] == "worse": raise TimeoutError("slow")
        potato_eval.log_feedback("judge", os.environ["WORD"] == "fine" or n > 0, comment="a judge's remark")
    """)
    project.pytest("--potato-experiment d", WORD="fine").expect(0)
    project.pytest("--potato-experiment d --potato-baseline latest --potato-repeat 2", WORD="worse").expect(1)
    project.command("show eval_store/experiments/ci-0002.json --store=absent --report=report.html").expect(0)
    with browse(project.path / "report.html") as page:
        assert page.locator("#filters button").all_inner_texts()[:4] == [
            "all 6",
            "failed 1",
            "unscored 1",
            "regressed 1",
        ]
        page.press("#culprits button", "Enter")
        assert "TimeoutError: slow" in page.inner_text("#case")
        page.keyboard.press("ArrowRight")
        assert all(text in page.inner_text("#case") for text in ("a judge's remark", '"trial": 1', "1 → 0"))
        assert (page.inner_text("#case del"), page.inner_text("#case ins")) == ("fine", "worse")
        page.keyboard.press("Escape")
        page.select_option("#tag", "t1")
        assert page.inner_text("#count") == "Showing 3 of 3"
        page.keyboard.press("/")
        page.keyboard.type("case[5")
        assert column(page, 1) == ["test_suite.py::test_case[5]"]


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
