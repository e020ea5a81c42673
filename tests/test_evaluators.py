import asyncio
import collections
import functools
import json
import tracemalloc

import pytest

from potato_xdist import EvaluatorError
from potato_xdist.case import Attempt
from potato_xdist.codec import snapshot
from potato_xdist.results import CaseKey
from potato_xdist.shards.entries import Head, RunIdentity
from potato_xdist.shards.files import Shard, ShardWriter
from potato_xdist.shards.journal import Journal


@pytest.fixture
def case(tmp_path):
    head = Head(job="j", role="main", run=RunIdentity("local", "", None, "ci", 1), part=1, attempt=1)
    writer = ShardWriter(tmp_path / "shard.jsonl", head)
    handle = Attempt(Journal(writer), CaseKey("t", "t")).handle
    handle.log_inputs("question")
    handle.log_outputs("kitten")
    handle.log_reference_outputs("kitty")
    handle.stored = lambda: {
        each["key"]: (each["score"], each["comment"]) for each in Shard.open(writer.path).entries("score")
    }
    yield handle
    writer.close()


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
        (lambda outputs: [{"key": "k", "score": 1}, {"key": "j", "score": "good"}], "'j' is 'good'"),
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
    def judge(outputs=None): assert False
    def test_broken(potato_eval):
        potato_eval.log_outputs("x")
        potato_eval.evaluate(judge)
    def test_forgot(potato_eval): potato_eval.evaluate(judge)
    """)
    project.pytest("--potato-threshold judge=0").expect(
        1, "2 errored", "the evaluator judge raised", "log_outputs(...) first"
    )


def test_sdk_responses_are_logged_as_structured_json():
    from openai.types.chat import ChatCompletion

    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "hi"}}
    response = ChatCompletion(id="1", created=0, model="m", object="chat.completion", choices=[choice])
    assert json.loads(snapshot([response]))[0]["choices"][0]["message"]["content"] == "hi"
