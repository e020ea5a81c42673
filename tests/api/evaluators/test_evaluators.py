import asyncio
import collections
import functools
import json
import tracemalloc
from types import SimpleNamespace

import pytest

from potato_xdist import EvaluatorError
from potato_xdist.model.codec import snapshot


def test_plain_functions_get_the_values_that_they_name(case):
    def same_start(outputs, /, reference_outputs, length=3):
        return outputs[:length] == reference_outputs[:length]

    async def judge(output, **rest):
        return {"score": 0.5, "comment": f"{output} {rest}"}

    assert case.evaluate(same_start) == 1
    assert case.evaluate(functools.partial(same_start, length=5), key="strict") == 0
    assert asyncio.run(case.aevaluate(judge)) == 0.5
    assert asyncio.run(case.aevaluate(lambda output, expected: len(output) - len(expected), "extra")) == 1
    comment = "kitten {'input': 'question'}"
    assert case.stored() == {"same_start": (1, None), "strict": (0, None), "judge": (0.5, comment), "extra": (1, None)}


@pytest.mark.parametrize("output", ["", 'é "quoted"\n', "\udc00", ["a", ("list",)]])
def test_evaluators_get_what_a_subcase_logged_earlier(case, output):
    case.subcase(1).log_outputs("replaced")
    case.subcase(1).log_outputs(output)
    case.subcase(2).log_outputs("another's")
    for each in (case.subcase(1), case.subcase(1).subcase("inner")):
        assert each.evaluate(lambda inputs, outputs: (inputs, outputs) == ("question", output), key="same") == 1
    assert case.stored() == {"same": (1, None)}


def test_the_texts_of_subcases_do_not_pile_up_in_memory(case):
    tracemalloc.start()
    try:
        for number in range(100):
            case.subcase(number).log_outputs(str(number).ljust(50_000))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1_000_000


def test_the_keys_of_a_list_do_not_depend_on_its_length(case):
    def bare(outputs):
        return (1,)

    safe, kind = {"key": "safe", "score": 0}, {"key": "kind", "score": 1}
    assert case.evaluate(lambda outputs: [safe, kind], key="two") == {"two:safe": 0, "two:kind": 1}
    assert case.evaluate(lambda outputs: [safe], key="one") == {"one:safe": 0}
    assert case.evaluate(lambda outputs: [safe]) == {"safe": 0}
    assert case.evaluate(lambda outputs: [1, {"score": 0}], key="j") == {"j:0": 1, "j:1": 0}
    assert case.evaluate(bare) == {"bare:0": 1}
    assert case.evaluate(lambda outputs: safe, key="alone") == 0
    assert case.evaluate(lambda outputs: collections.namedtuple("Grade", "score comment")(1, "ok"), key="named") == 1
    assert list(case.stored()) == ["two:safe", "two:kind", "one:safe", "safe", "j:0", "j:1", "bare:0", "alone", "named"]


def test_a_score_with_its_reason_is_one_answer(case):
    assert case.evaluate(lambda outputs: (0, "too long"), key="brief") == 0
    with pytest.raises(EvaluatorError, match="judge was down"):
        case.evaluate(lambda outputs: (None, "judge was down"), key="kind")
    assert case.evaluate(lambda outputs: (True, None), key="safe") == 1
    assert case.evaluate(lambda outputs: [(1, "a"), (0, "b")], key="j") == {"j:0": 1, "j:1": 0}
    assert case.stored() == {"brief": (0, "too long"), "safe": (1, None), "j:0": (1, "a"), "j:1": (0, "b")}


def test_openevals_and_agentevals(case):
    from agentevals.trajectory.match import create_async_trajectory_match_evaluator
    from openevals.exact import exact_match
    from openevals.json import create_json_match_evaluator

    assert case.evaluate(exact_match) == 0
    case.log_outputs({"a": 1, "b": 2})
    case.log_reference_outputs({"a": 1, "b": 3})
    assert case.evaluate(create_json_match_evaluator()) == {"json_match:a": 1, "json_match:b": 0}
    messages = [{"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}]
    case.log_outputs(messages)
    case.log_reference_outputs(messages)
    assert asyncio.run(case.aevaluate(create_async_trajectory_match_evaluator())) == 1
    assert list(case.stored()) == ["exact_match", "json_match:a", "json_match:b", "trajectory_strict_match"]


def test_autoevals(case):
    from autoevals import ExactMatch, Levenshtein

    assert case.evaluate(Levenshtein()) == pytest.approx(2 / 3)
    assert asyncio.run(case.aevaluate(ExactMatch())) == 0
    assert list(case.stored()) == ["Levenshtein", "ExactMatch"]
    with pytest.raises(EvaluatorError, match="an instance"):
        case.evaluate(Levenshtein)


def asserts(outputs):
    raise AssertionError("no")


async def is_async(outputs):
    return 1


@pytest.mark.parametrize(
    ("evaluator", "message"),
    [
        (asserts, "asserts raised AssertionError: no"),
        (is_async, "is_async is async"),
        (lambda outputs: None, "returned no score"),
        (lambda outputs: [], "returned no score"),
        (lambda outputs: {"key": "k", "score": None, "comment": "refused"}, "returned no score: refused"),
        (lambda outputs: [{"key": "j", "score": "good"}], "'j' is 'good'"),
        (lambda outputs: {"key": "k", "score": 0, "error": "timed out"}, "timed out"),
        (lambda answer: 1, "takes 'answer'"),
        (lambda outputs: 1, "pass key="),
    ],
)
def test_an_evaluator_without_a_score_is_an_error_and_never_a_zero(case, evaluator, message):
    with pytest.raises(EvaluatorError, match=message):
        case.evaluate(evaluator)
    assert case.stored() == {}


def test_a_broken_evaluator_errors_its_case(project):
    project.suite("""
    def judge(outputs=None):
        assert False

    def test_broken(potato_eval):
        potato_eval.log_outputs("x")
        potato_eval.evaluate(judge)

    def test_forgot(potato_eval):
        potato_eval.evaluate(judge)
    """)
    project.pytest("--potato-threshold judge=0").expect(
        1, "2 raised an error", "the evaluator judge raised", "log_outputs(...) first"
    )


def test_sdk_responses_are_logged_as_structured_json():
    from openai.types.chat import ChatCompletion

    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "hi"}}
    response = ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])
    assert json.loads(snapshot([response]))[0]["choices"][0]["message"]["content"] == "hi"


def test_a_parsed_completion_is_logged_without_a_warning(recwarn):
    from openai.lib._parsing import parse_chat_completion
    from openai.types.chat import ChatCompletion
    from pydantic import BaseModel

    class City(BaseModel):
        name: str

    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": '{"name": "Oslo"}'}}
    response = ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])
    parsed = parse_chat_completion(response_format=City, input_tools=[], chat_completion=response)
    recwarn.clear()
    assert json.loads(snapshot(parsed))["choices"][0]["message"]["parsed"] == {"name": "Oslo"}
    assert not recwarn.list


def test_bound_arguments_are_kept(case):
    from autoevals import ExactMatch

    def judge(inputs, output, **rest):
        return {"score": 1, "comment": f"{inputs} {rest}"}

    case.evaluate(functools.partial(judge, inputs="mine", input="too"))
    assert case.stored() == {"judge": (1, "mine {'input': 'too'}")}
    assert case.evaluate(ExactMatch.partial(expected="kitten")()) == 1


def same(one, other):
    return one == other


def prompt(outputs, reference):
    return outputs if reference is None else f"{outputs} {reference}"


def test_a_missing_reference_is_an_error_only_where_it_is_needed(blank):
    import autoevals
    from openevals.llm import create_llm_as_judge

    def compares(outputs, reference=None):
        return same(outputs, reference)

    def copes(outputs, reference=None):
        return len(prompt(outputs, reference))

    blank.log_outputs("{}")
    for needy in (
        compares,
        lambda output, expected=None: output == expected,
        autoevals.ExactMatch(),
        autoevals.Factuality(),
    ):
        with pytest.raises(EvaluatorError, match="log_reference_outputs"):
            blank.evaluate(needy, key="k")
    assert blank.evaluate(copes) == 2
    assert blank.evaluate(autoevals.ValidJSON()) == 1

    message = SimpleNamespace(content='{"score": true, "reasoning": "fine"}')
    completions = SimpleNamespace(create=lambda **request: SimpleNamespace(choices=[SimpleNamespace(message=message)]))
    client = SimpleNamespace(chat=SimpleNamespace(completions=completions))
    assert blank.evaluate(create_llm_as_judge(prompt="Is {outputs} short?", judge=client, model="m")) == 1
    with pytest.raises(EvaluatorError, match="reference_outputs"):
        blank.evaluate(create_llm_as_judge(prompt="{outputs} {reference_outputs}", judge=client, model="m"), key="k")


def test_one_missing_score_in_a_list_loses_no_other(case):
    with pytest.raises(EvaluatorError, match="'j:1' may not apply, pass optional=True"):
        case.evaluate(lambda outputs: [1, None, 0], key="j")
    assert case.stored() == {"j:0": (1, None), "j:2": (0, None)}
    assert case.evaluate(lambda outputs: [None, 1], key="o", optional=True) == {"o:0": None, "o:1": 1}
    for broken in ({"score": None, "error": "timed out"}, {"scor": 1}):
        with pytest.raises(EvaluatorError):
            case.evaluate(lambda outputs, answer=broken: answer, key="b", optional=True)


def test_an_optional_score_is_not_missed_by_the_gate(project):
    project.suite("""
    @pytest.mark.parametrize("score", [1, None])
    def test_it(potato_eval, score):
        potato_eval.log_outputs(score)
        potato_eval.evaluate(lambda outputs: outputs, key="k", optional="STRICT" not in os.environ)
    """)
    project.pytest("--potato-threshold k=1").expect(0)
    project.pytest("--potato-threshold k=1", STRICT=1).expect(1, "returned no score")


def test_a_judge_sees_what_was_logged_and_not_later_changes(case):
    case.log_outputs(outputs := {"words": ["b", "a"]})
    outputs["words"].append("c")
    case.evaluate(lambda outputs: not outputs["words"].sort(), key="first")
    assert case.evaluate(lambda outputs: outputs == {"words": ["b", "a"]}, key="second") == 1


@pytest.mark.parametrize("answer", [{}, []])
def test_optional_does_not_excuse_an_empty_answer(case, answer):
    with pytest.raises(EvaluatorError, match="returned no score"):
        case.evaluate(lambda outputs: answer, key="k", optional=True)
