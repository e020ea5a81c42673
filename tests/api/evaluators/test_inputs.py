"""What a judge gets of a row of @cases."""

import asyncio
import json

import pytest

from potato_xdist import EvaluatorError
from potato_xdist.api.evaluators import GivenRow
from potato_xdist.datasets.rows import TableRow

ROW = TableRow(question="Which?", A="Paris", B="Rome", Answer="A")
SHOWN = {"question": "Which?", "A": "Paris", "B": "Rome"}


def give(case, logged=ROW, inputs=None, reference=None):
    case._attempt.row = GivenRow(ROW, inputs, reference)
    case.log_inputs(logged)
    case.log_reference_outputs("Paris")


def seen_by_a_judge(case):
    seen = []
    case.evaluate(lambda inputs: seen.append(inputs) or 1, key="judge")
    return seen[0]


@pytest.mark.parametrize(
    ("logged", "declared", "seen"),
    [
        (ROW, {"reference": "answer"}, SHOWN),
        ({**ROW, "more": 1}, {"reference": "answer"}, {**SHOWN, "more": 1}),
        (ROW, {"reference": ["Answer", "b"]}, {"question": "Which?", "A": "Paris"}),
        (ROW, {"reference": []}, ROW),
        (ROW, {"inputs": list(ROW)}, ROW),
        (SHOWN, {}, SHOWN),
        ({"answer": "Paris"}, {}, {"answer": "Paris"}),
        ("Which?", {}, "Which?"),
    ],
)
def test_a_judge_gets_what_was_logged_less_the_named_columns(case, logged, declared, seen):
    give(case, logged, **declared)
    assert seen_by_a_judge(case) == seen


def test_a_lookup_by_name_finds_a_hidden_column(case):
    give(case, reference="answer")
    assert seen_by_a_judge(case)["answer"] == "A"


@pytest.mark.parametrize("logged", [ROW, {**ROW, "more": 1}])
@pytest.mark.parametrize(
    "judge", [lambda inputs: 1, lambda *, input=None: 1, lambda **all: 1, lambda output, **rest: 1]
)
def test_a_whole_row_beside_a_reference_is_refused(case, logged, judge):
    give(case, logged)
    with pytest.raises(EvaluatorError, match=r'@cases\(\.\.\., reference="Answer"\)'):
        case.evaluate(judge, key="judge")
    with pytest.raises(EvaluatorError, match="whole row"):
        asyncio.run(case.subcase(1).aevaluate(judge, key="judge"))
    assert case.stored() == {}
    case.log_reference_outputs(None)
    assert case.evaluate(judge, key="judge") == 1


def test_an_evaluator_that_does_not_take_the_inputs_is_not_affected(case):
    import autoevals
    from openevals.exact import exact_match

    give(case)
    case.log_outputs("Paris")
    assert case.evaluate(lambda outputs, reference: outputs == reference, key="own") == 1
    assert [case.evaluate(each) for each in (exact_match, autoevals.Levenshtein())] == [1, 1]
    for judge in (autoevals.Factuality(), autoevals.AnswerCorrectness()):
        with pytest.raises(EvaluatorError, match="whole row"):
            case.evaluate(judge)


def test_a_judge_keeps_a_column_that_the_reference_repeats(project):
    project.suite("""
    from potato_xdist import cases
    OPTIONS = [{"id": "x", "A": "Paris", "B": "Rome", "answer": "A"}]
    CALLS = [{"id": "x", "city": "Oslo", "tool": "weather"}]

    def judge(inputs):
        return {"score": 1, "comment": " ".join(inputs)}

    def choose(potato_eval, case):
        potato_eval.log_reference_outputs(case[case["answer"]])
        potato_eval.evaluate(judge)

    @cases(OPTIONS)
    def test_unnamed(potato_eval, case):
        choose(potato_eval, case)

    @cases(OPTIONS, reference="answer")
    def test_named(potato_eval, case):
        choose(potato_eval, case)

    @cases(CALLS, reference="tool")
    def test_call(potato_eval, case):
        potato_eval.log_reference_outputs({"name": case["tool"], "arguments": {"city": case["city"]}})
        potato_eval.evaluate(judge)
    """)
    project.pytest("--potato-experiment=e").expect(1, '@cases(..., reference="answer")')
    assert project.outcomes() == {"test_unnamed[x]": "errored", "test_named[x]": "passed", "test_call[x]": "passed"}
    for name, columns in (("test_named[x]", "id A B"), ("test_call[x]", "id city")):
        assert json.dumps(columns) in json.dumps(project.results()[name])
