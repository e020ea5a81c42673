"""Variants and predictions on the page."""

import pytest
from harness import Project

from potato_xdist import cli

pytestmark = pytest.mark.slow

SUITE = """
@pytest.mark.parametrize("n", range(20))
@pytest.mark.parametrize("model", ["small", "large"])
def test_route(potato_eval, model, n):
    expected = ["ham", "spam"][n % 2]
    predicted = "ham" if model == "small" and n < 16 else expected
    potato_eval.log_inputs(f"message {n}")
    potato_eval.log_outputs(f"{model} says {predicted}")
    potato_eval.log_prediction("label", predicted, expected)

def test_alone(potato_eval):
    potato_eval.log_outputs("no model")
    potato_eval.log_feedback("safe", 1)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("variants") / "project").suite(SUITE)
    project.commit()
    project.suite(SUITE + "# edited")
    options = "--potato-by=model --potato-label=prompt=v2 --potato-threshold=label=0.9"
    project.pytest(f"{options} --potato-experiment=d --potato-report=r.html").expect(1)
    return project


def test_an_input_is_one_row_and_disagreements_can_be_picked(project, browse, width):
    with browse(project.path / "r.html", width) as page:
        assert all(text in page.inner_text(".verdict") for text in ("suite ci", "+edits", "prompt=v2"))
        assert page.locator("#list tbody tr").count() == 21
        assert page.locator("#list tbody tr:has-text('test_alone') td[colspan='2']").count() == 1
        page.click("#filters >> text=disagree")
        assert page.locator("#list tbody tr").count() == 8
        small, large = page.locator("#list tbody tr >> nth=0 >> td").all_inner_texts()
        assert "small says ham" in small
        assert "large says spam" in large
        page.click("#list tbody button")
        small, large = page.locator("#case article").all_inner_texts()
        assert "predicted ham, expected spam" in small
        assert "large says spam" in large
        assert page.locator("#case h3:text-is('Input')").count() == 1


def test_the_tables_of_variants_and_classes(project, browse, width):
    with browse(project.path / "r.html", width) as page:
        assert page.inner_text("#variants .better") == "+0.400"
        small = page.locator(".classes:has-text('model=small')")
        assert small.locator("tr:has-text('spam') >> nth=0 >> td").all_inner_texts() == [
            "1",
            "0.200",
            "0.333",
            "10",
        ]
        cells = small.locator(".confusion td")
        assert cells.all_inner_texts() == ["10", "0", "8", "2"]
        assert len(set(cells.evaluate_all("all => all.map(each => getComputedStyle(each).backgroundColor)"))) == 4


def test_the_case_limit_keeps_the_variants_of_an_input_together(project, browse, monkeypatch):
    monkeypatch.setattr("potato_xdist.reports.html.cases.MAX_CASES", 7)
    monkeypatch.chdir(project.path)
    assert cli.main(["show", "latest", "--report=few.html"]) == 0
    with browse(project.path / "few.html") as page:
        rows = page.locator("#list tbody tr:has-text('test_route')").all_inner_texts()
        assert len(rows) == 3
        assert all("small says ham" in row and "large says spam" in row for row in rows)


def test_compared_runs_are_variants(project, browse):
    runs = Project(project.path.parent / "runs").suite("""
    def test_case(potato_eval):
        potato_eval.log_outputs("from " + os.environ["MODEL"])
        potato_eval.log_feedback("correct", os.environ["MODEL"] == "b")
    """)
    for model in "abc":
        runs.pytest(f"--potato-experiment=d --potato-label=model={model}", MODEL=model).expect(0)
    runs.command("compare ci-0001 ci-0002 ci-0003 --report=r.html").expect(0)
    with browse(runs.path / "r.html") as page:
        assert [text.split()[-1] for text in page.locator("#list tbody td").all_inner_texts()] == ["a", "b", "c"]
