"""Ids, keys, tags, outputs, comments and errors that try to be more than text."""

import csv
import json
import re
import shlex
from urllib.parse import urlencode
from xml.etree import ElementTree

import pytest
from harness import Project

TEXTS = [
    "</script><script>alert(1)</script><img src=x><!--",
    "**bold** [link](x) ![i](y) `tick` | pipe \\| # @team",
    "=1+1",
    " @SUM(1)",
    "\x1b[2J\x9b\r\u202e",
    "::error::forged\n::error::forged ##[error]forged",
    "nul\0\ufffe",
    "lone\udc00",
    "__proto__",
]
SUITE = f"""
@pytest.mark.parametrize("text", [
    pytest.param(text, id=str(n), marks=pytest.mark.potato_eval(id=text, tags=[text]))
    for n, text in enumerate({TEXTS!r})
])
def test_case(potato_eval, text):
    potato_eval.log_inputs(text)
    potato_eval.log_outputs(text + os.environ["GOOD"])
    potato_eval.log_feedback(text, int(os.environ["GOOD"]), comment=text)
    if text != {TEXTS[0]!r}:
        potato_eval.not_applicable({TEXTS[0]!r}, text)
    potato_eval.log_feedback("all", int(os.environ["GOOD"]))
    if os.environ["GOOD"] == "0":
        raise ValueError(text)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("hostile") / "project").suite(SUITE)
    env = {"POTATO_EVAL_EXPERIMENT": TEXTS[5] + TEXTS[0], "POTATO_EVAL_THRESHOLD": f"{TEXTS[0]}=1"}
    project.pytest(GOOD=1, **env).expect(0)
    reports = " ".join(f"--potato-report=r.{suffix}" for suffix in ("md", "html", "csv", "json", "xml"))
    done = project.pytest(f"-n 1 --potato-baseline latest --potato-no-regression all {reports}", GOOD=0, **env).expect(
        1
    )
    project.summary = done.out.partition("= potato-xdist =")[2]
    return project


def test_in_the_terminal(project):
    commands = ["list", "list --json", "show latest", "show latest --json", "compare ci-0001 ci-0002"]
    for out in (project.summary, *(project.command(command).expect(0).out for command in commands)):
        assert "forged" in out or TEXTS[0] in out
        assert all(line.isprintable() and not re.search(r"^\s*::|##\[", line) for line in out.split("\n"))


def test_in_markdown(project):
    markdown = pytest.importorskip("markdown_it").MarkdownIt("commonmark").enable(["table", "strikethrough"])
    html = markdown.render((project.path / "r.md").read_text())
    page = ElementTree.fromstring(f"<div>{html}</div>")
    ours = {"div", "h2", "h3", "p", "ul", "li", "code", "strong", "table", "thead", "tbody", "tr", "th", "td"}
    assert {element.tag for element in page.iter()} <= ours
    assert {element.text for element in page.iter("strong")} == {"FAILED", "Where:"}
    assert {TEXTS[0], TEXTS[1], TEXTS[2], TEXTS[8]} <= {element.text for element in page.iterfind(".//td/code")}


def test_in_a_spreadsheet(project):
    with open(project.path / "r.csv", encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert [len(row) for row in rows] == [len(header)] * len(TEXTS)
    cells = [cell for row in (header, *rows) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if re.search(r"\A\s*[-=+@]|[\0\x1b\r]", cell)]


def test_in_xml_and_json(project):
    assert any(TEXTS[0] in test.get("name") for test in ElementTree.parse(project.path / "r.xml").iter("testcase"))
    keys = {key["key"] for key in json.loads((project.path / "r.json").read_text())["keys"]}
    assert keys == {*TEXTS, "all", "lone\\udc00"} - {"lone\udc00"}


@pytest.mark.slow
def test_in_the_browser(project, browse):
    with browse(project.path / "r.html") as page:
        seen = set()
        page.click("#list tbody button")
        for _ in TEXTS:
            seen.add(page.text_content("#case section:has(h3:text-is('Input')) .text"))
            page.keyboard.press("ArrowRight")
        assert seen == {*TEXTS, "lone\\udc00"} - {"lone\udc00"}
        assert (page.locator("script").count(), page.locator("img").count()) == (2, 0)


@pytest.mark.slow
def test_in_the_explanation_the_history_and_the_links(project, browse, width):
    attack = TEXTS[0] + '" onclick="alert(1)&show=failed#%41+'
    runs = Project(project.path.parent / f"explained{width}").suite(f"""
    TEXT = {attack!r}

    def marked(n):
        return pytest.mark.potato_eval(id=f"{{n}}{{TEXT}}", tags=[TEXT if n < 10 else "other"])

    @pytest.mark.parametrize("n", [pytest.param(n, marks=marked(n)) for n in range(30)])
    def test_case(potato_eval, n):
        potato_eval.log_inputs(TEXT)
        potato_eval.log_outputs([TEXT] if n % 2 else TEXT)
        potato_eval.log_usage(TEXT + os.environ["BAD"] + str(n % 2), 1, 1, cost=0.1)
        potato_eval.log_feedback(TEXT, n >= int(os.environ["BAD"]), comment=TEXT)
    """)
    runs.env = {"POTATO_EVAL_EXPERIMENT": "d", "POTATO_EVAL_THRESHOLD": f"{attack}=0.9"}
    runs.pytest("--potato-report=green.html", BAD=0).expect(0)
    runs.pytest("--potato-baseline=latest --potato-report=r.html", BAD=10).expect(1)
    with browse(runs.path / "green.html", width) as page:
        assert page.inner_text("#well a").startswith(f"{attack} is 100%")
    with browse(runs.path / "r.html", width) as page:
        for place in (".headline", ".where a", "#changed", "#worst a", ".dropped", "#models"):
            assert attack in page.locator(place).first.text_content(), place
        assert [attack in text for text in page.locator("#worst dd").all_text_contents()] == [True] * 12
        for link in (".where a", ".habits a", ".bars a", "#tags .worse a"):
            page.click(link)
            assert page.inner_text("#count") == "Showing 10 of 10 cases", link
        page.click("#worst a")
        assert attack in page.inner_text("#case section:has(.recent)")
        assert (page.locator("script").count(), page.locator("img, [onclick]").count()) == (2, 0)


@pytest.mark.slow
def test_in_roles_tools_labels_classes_variants_and_the_address(project, browse, width):
    attack = TEXTS[0] + '" onclick="alert(1)'
    talk = Project(project.path.parent / f"talk{width}").suite(f"""
    TEXT = {attack!r}
    @pytest.mark.potato_eval(tags=[TEXT])
    @pytest.mark.parametrize("model", [TEXT, "__proto__"])
    def test_case(potato_eval, model):
        potato_eval.log_inputs({{TEXT: {{"__proto__": TEXT}}}})
        potato_eval.log_outputs([
            {{"role": TEXT, "name": TEXT, "content": [{{"type": TEXT}}, None], "tool_calls": [{{"name": TEXT}}, 7]}},
            {{"role": "constructor", "content": TEXT}},
        ])
        potato_eval.log_usage(TEXT, 1, 1, cost=0.1)
        potato_eval.log_prediction("constructor", model, TEXT)
        raise ValueError(TEXT)
    """)
    talk.pytest(f"--potato-by=model {shlex.quote(f'--potato-label=a={attack}')} --potato-report=r.html").expect(1)
    picks = ["variant", "function", "expected", "predicted", "bar", "error", "model"]
    fields = dict.fromkeys(["key", "show", "tag", "search", "sort", "tagsort", "case", *picks], attack)
    with browse(talk.path / "r.html", width, f"#{urlencode(fields)}&__proto__=%E0%A4%A") as page:
        assert page.input_value("#search") == page.input_value("#tag") == attack
        assert page.is_visible("#absent")
        assert page.inner_text("#picks").count(attack) == len(picks) - 1
        page.click("#worst a")
        page.wait_for_selector("#case[open]")
        for place in (
            ".about",
            "#worst",
            "#variants",
            ".confusion",
            "#tags",
            "#list thead",
            ".role",
            ".call",
            ".calls",
        ):
            assert attack in page.locator(place).first.text_content(), place
        assert (page.locator("script").count(), page.locator("img, [onclick]").count()) == (2, 0)
