"""The real libraries, with stand-in models and no network. They pin many packages, so .ci/run installs them apart."""

import asyncio
import json
import os
from dataclasses import dataclass
from importlib.util import find_spec

import pytest

from potato_xdist import EvaluatorError
from potato_xdist.api.evaluators import GivenRow
from potato_xdist.datasets.rows import Row

# For the life of the process: deepeval reports as Python exits, when a fixture would have been undone.
os.environ.update(DEEPEVAL_TELEMETRY_OPT_OUT="1", RAGAS_DO_NOT_TRACK="true")

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def require(package):
    """Unlike importorskip, this fails on a library that is there but can't be imported."""
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")


@pytest.fixture(autouse=True)
def _elsewhere(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # deepeval makes a folder there


@pytest.fixture(params=["evaluate", "aevaluate"])
def evaluate(request):
    def run(case, *arguments, **options):
        answer = getattr(case, request.param)(*arguments, **options)
        if request.param == "evaluate":
            return answer
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(answer)

    return run


def test_deepeval(blank, evaluate):
    require("deepeval")
    from deepeval.metrics import ExactMatchMetric, FaithfulnessMetric, GEval
    from deepeval.models import DeepEvalBaseLLM
    from deepeval.test_case import LLMTestCaseParams

    prompts = []

    class Model(DeepEvalBaseLLM):
        def load_model(self):
            return self

        def get_model_name(self):
            return "stand-in"

        def generate(self, prompt, schema=None):
            prompts.append(prompt)
            verdicts = [{"verdict": "yes"}]
            return json.dumps({"score": 8, "reason": "close", "truths": ["t"], "claims": ["c"], "verdicts": verdicts})

        async def a_generate(self, prompt, schema=None):
            return self.generate(prompt)

    wanted = [LLMTestCaseParams.ACTUAL_OUTPUT, LLMTestCaseParams.EXPECTED_OUTPUT]
    judge = GEval(name="Right", evaluation_steps=["Compare."], evaluation_params=wanted, model=Model())
    faithful = FaithfulnessMetric(model=Model())
    blank.log_inputs("Capital?")
    blank.log_outputs("Oslo")
    for metric, message in ((judge, "log_reference_outputs"), (faithful, "the key 'retrieval_context'")):
        with pytest.raises(EvaluatorError, match=message):
            evaluate(blank, metric)
    blank.log_outputs({"answer": "Oslo", "retrieval_context": ["Norway is ruled from Oslo."]})
    blank.log_reference_outputs("Oslo")
    assert [evaluate(blank, each) for each in (judge, faithful, ExactMatchMetric())] == [0.8, 1, 1]
    assert (blank.stored()["Right"], blank.stored()["FaithfulnessMetric"]) == ((0.8, "close"), (1, "close"))
    assert "Norway is ruled" in "".join(map(str, prompts))


def test_one_deepeval_metric_serves_overlapping_cases(case):
    require("deepeval")
    from deepeval.metrics import BaseMetric

    everyone = asyncio.Barrier(3)

    class Length(BaseMetric):
        def measure(self, test_case):
            self.score, self.reason = len(test_case.actual_output), test_case.actual_output

    class Outer(BaseMetric):
        def __init__(self):
            self.parts = [Length()]

        async def a_measure(self, test_case):
            self.parts[0].measure(test_case)
            self.reason = self.parts[0].reason
            await everyone.wait()
            self.score = self.parts[0].score

    async def run(metric):
        for size in (1, 2, 3):
            case.subcase(size).log_outputs("x" * size)
        return await asyncio.gather(
            *(case.subcase(n).aevaluate(metric, f"{type(metric).__name__}{n}") for n in (1, 2, 3))
        )

    assert asyncio.run(run(Outer())) == asyncio.run(run(Length())) == [1, 2, 3]
    assert case.stored()["Outer1"] == (1, "x")


def test_ragas(blank, evaluate):
    require("ragas")
    from ragas.metrics import ExactMatch, NonLLMContextRecall, numeric_metric
    from ragas.metrics.collections import StringPresence
    from ragas.metrics.result import MetricResult

    @numeric_metric(name="brief", allowed_values=(0, 1))
    def brief(response: str):
        return MetricResult(value=0.5, reason=f"{len(response)} letters")

    blank.log_outputs({"response": "In Oslo", "retrieved_contexts": ["a text"]})
    for metric in (ExactMatch(), StringPresence()):
        with pytest.raises(EvaluatorError, match="log_reference_outputs"):
            evaluate(blank, metric)
    blank.log_reference_outputs({"reference": "Oslo", "reference_contexts": ["a text"]})
    metrics = (ExactMatch(), StringPresence(), NonLLMContextRecall(), brief)
    assert [evaluate(blank, each) for each in metrics] == [0, 1, 1, 0.5]
    assert (blank.stored()["exact_match"], blank.stored()["brief"]) == ((0, None), (0.5, "7 letters"))


def test_ragas_metrics_that_ask_a_model(blank, evaluate):
    require("ragas")
    from langchain_core.language_models import FakeListChatModel
    from ragas.llms import LangchainLLMWrapper
    from ragas.llms.base import InstructorBaseRagasLLM
    from ragas.metrics import AspectCritic
    from ragas.metrics.collections import Faithfulness

    prompts = []

    class Model(InstructorBaseRagasLLM):
        def generate(self, prompt, response_model):
            prompts.append(prompt)
            verdicts = [{"statement": "s", "reason": "r", "verdict": verdict} for verdict in (1, 0)]
            return response_model(statements=verdicts if "Norway is ruled" in prompt else ["s", "t"])

        async def agenerate(self, prompt, response_model):
            return self.generate(prompt, response_model)

    chat = LangchainLLMWrapper(FakeListChatModel(responses=['{"reason": "it is", "verdict": 1}']))
    blank.log_inputs("Capital?")
    blank.log_outputs({"answer": "Oslo, on the moon", "retrieved_contexts": ["Norway is ruled from Oslo."]})
    assert evaluate(blank, Faithfulness(llm=Model())) == 0.5
    assert evaluate(blank, AspectCritic(name="polite", definition="Is it polite?", llm=chat)) == 1
    assert "Oslo, on the moon" in prompts[0]


def test_pydantic_evals(blank, evaluate):
    require("pydantic_evals")
    from pydantic_ai.models.test import TestModel
    from pydantic_evals.evaluators import Contains, EqualsExpected, Evaluator, LLMJudge, MaxDuration

    @dataclass
    class Two(Evaluator):
        def evaluate(self, ctx):
            return {"same": ctx.output == ctx.expected_output, "size": len(ctx.output)}

    blank.log_outputs("Oslo")
    for evaluator, message in (
        (EqualsExpected(), "no reference"),
        (Two(), "log_ref"),
        (MaxDuration(9), "ctx.duration"),
    ):
        with pytest.raises(EvaluatorError, match=message):
            evaluate(blank, evaluator)
    blank.log_reference_outputs("Oslo")
    judge = LLMJudge("Is it a city?", model=TestModel(custom_output_args={"reason": "it is", "pass": True, "score": 1}))
    scores = [evaluate(blank, each) for each in (EqualsExpected(), Contains("x"), judge, Two())]
    assert scores == [1, 0, 1, {"same": 1, "size": 4}]
    assert blank.stored()["LLMJudge"] == (1, "it is")
    assert "does not contain" in blank.stored()["Contains"][1]


def give_a_whole_row(case, **more):
    row = Row(question="Capital?", answer="Oslo", **more)
    case._attempt.row = GivenRow(row, None, None)
    case.log_inputs(row)
    case.log_outputs("Oslo")
    case.log_reference_outputs("Oslo")


def test_deepeval_gets_no_whole_row(blank):
    require("deepeval")
    from deepeval.metrics import ExactMatchMetric

    give_a_whole_row(blank)
    with pytest.raises(EvaluatorError, match="whole row"):
        blank.evaluate(ExactMatchMetric())
    give_a_whole_row(blank, input="the only column that it gets")
    assert blank.evaluate(ExactMatchMetric()) == 1


def test_ragas_gets_no_whole_row(blank):
    require("ragas")
    from ragas.metrics import AspectCritic, ExactMatch, numeric_metric
    from ragas.metrics.collections import StringPresence

    @numeric_metric(name="asks", allowed_values=(0, 1))
    def asks(user_input: str):
        return 1.0

    give_a_whole_row(blank)
    for metric in (asks, AspectCritic(name="polite", definition="Is it polite?")):
        with pytest.raises(EvaluatorError, match="whole row"):
            blank.evaluate(metric)
    assert [blank.evaluate(each) for each in (ExactMatch(), StringPresence())] == [1, 1]


def test_pydantic_evals_gets_no_whole_row(blank):
    require("pydantic_evals")
    from pydantic_evals.evaluators import EqualsExpected, Evaluator

    @dataclass
    class Asks(Evaluator):
        def evaluate(self, ctx):
            return len(ctx.inputs)

    give_a_whole_row(blank)
    with pytest.raises(EvaluatorError, match="whole row"):
        blank.evaluate(Asks())
    assert blank.evaluate(EqualsExpected()) == 1


def test_a_metric_of_deepeval_s_own_gives_its_direction(blank):
    require("deepeval")
    from deepeval.metrics import ExactMatchMetric

    blank.log_inputs("question")
    blank.log_outputs("wrong")
    blank.log_reference_outputs("right")
    blank.evaluate(ExactMatchMetric(), key="exact")
    assert blank._log.feedback["exact"].lower_is_better is False
