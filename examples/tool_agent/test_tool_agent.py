"""Needs potato-xdist[calls], requirements.txt, and OPENAI_API_KEY and MODEL in the environment.

OPENAI_BASE_URL names another endpoint. If its model's price is unknown, add --potato-price.
"""

import json
import os

import pytest
from agent import run_agent
from agentevals.trajectory.match import create_trajectory_match_evaluator
from openai import OpenAI
from openevals.llm import create_llm_as_judge

from potato_xdist import cases

JUDGE_PROMPT = """Does the answer state the same facts as the reference?
Question: {inputs}
Answer: {outputs}
Reference: {reference_outputs}"""


@pytest.fixture(scope="session")
def client():
    with OpenAI() as client:
        yield client


@cases("cases.csv", tags="topic", inputs="question")
def test_agent(potato_eval, client, case):
    model = os.environ["MODEL"]
    messages = run_agent(client, model, case["question"])

    # An evaluator sees what was logged last: first the whole conversation...
    call = {"function": {"name": case["tool"], "arguments": json.dumps({"query": case["argument"]})}}
    potato_eval.log_outputs(messages)
    potato_eval.log_reference_outputs([{"role": "assistant", "content": "", "tool_calls": [call]}])
    potato_eval.evaluate(create_trajectory_match_evaluator(trajectory_match_mode="superset"), key="trajectory")

    # ...and then the final answer, which is what the record keeps.
    potato_eval.log_outputs(messages[-1]["content"])
    potato_eval.log_reference_outputs(case["answer"])
    # The calls inside `evaluate` are the judge's, so `usage.*` has only the agent's.
    potato_eval.evaluate(create_llm_as_judge(prompt=JUDGE_PROMPT, judge=client, model=model), key="judge")
