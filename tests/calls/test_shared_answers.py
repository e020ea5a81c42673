"""Trials that rest on one answer of a model aren't independent, so they can't show a drop by themselves."""

import pytest
from suites import ASK

GATE = "--potato-calls=watch --potato-baseline=base.json --potato-no-regression=correct"


@pytest.mark.parametrize(
    ("scope", "size", "code", "text"),
    [
        ("function", 6, 1, "3 regressed"),
        ("session", 6, 0, "which may be chance. More cases would tell."),
        ("session", 4, 4, "they share an answer that a wider fixture got"),
    ],
)
def test_a_wider_fixture_that_calls_a_model_leaves_only_the_test_across_cases(project, server, scope, size, code, text):
    project.suite(f"""{ASK}
@pytest.fixture(scope="{scope}")
def plan():
    return ask("make a plan")

@pytest.mark.parametrize("n", range({size}))
def test_case(potato_eval, plan, n):
    potato_eval.log_feedback("correct", n >= int(os.environ.get("BROKEN", 0)))
""")
    project.pytest("--potato-calls=watch --potato-repeat=3").expect(0)
    project.command("accept latest --to=base.json").expect(0)
    project.pytest(GATE, BROKEN=3).expect(code, text)
