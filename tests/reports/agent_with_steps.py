"""A suite that logs nothing, whose agent asks a sub-agent and whose judge makes a call. Order 1 gets the wrong tool."""

MARKUP = "</script><img src=x onerror=alert(1)>"

SUITE = (
    f"MARKUP = {MARKUP!r}\n"
    + r"""
import json
from potato_xdist.model.steps import Attachment, Message, Setup, Step, ToolCall

TOOLS = json.dumps([{"name": name, "description": "Does it. " * 10} for name in ("ask_expert", "refund", "track")])
SETUP = Setup("You are a careful shop assistant. " * 20, TOOLS, {"temperature": 0})

def agent(add, order):
    tool = ToolCall("refund" if order == 1 else "track", json.dumps({"order": order}))
    expert = ToolCall("ask_expert", json.dumps({"about": "storms"}))
    question = Message("user", f"Where is order {order}?\nIt is late.", attachments=[Attachment("image", 2048)])
    request = Message("assistant", tool_calls=[tool, expert])
    first = add(Step("large", [question], request, SETUP, seconds=1.5, cost=0.002))
    add(Step("small", [Message("user", "Any storms?")], Message("assistant", "None."), seconds=0.25, cost=0.0001))
    results = [
        Message("tool", f"Calm. {MARKUP}\n::error::boo \x1b[2J ##[error]boo", result_of=expert),
        Message("tool", json.dumps({"status": "repaid" if order == 1 else "in Oslo"}), result_of=tool),
    ]
    answer = "I sent your money back." if order == 1 else "It is in Oslo."
    add(Step("large", results, Message("assistant", answer), continues=first, seconds=0.5, cost=0.003))
    return answer

@pytest.mark.parametrize("order, city", [(n, "Oslo") for n in range(3)])
def test_agent(potato_eval, order, city):
    add = potato_eval._attempt.add_step
    answer = agent(add, order)
    add(Step("judge", [Message("user", f"Polite? {answer}")], Message("assistant", "Courteous."), is_judge=True))
    potato_eval.log_feedback("polite", order != 2, comment="Too curt." if order == 2 else None)
    assert city in answer, "no city\nin the answer"
"""
)
