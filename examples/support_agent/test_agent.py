import pytest
from agent import answer

from potato_xdist import expect

QUESTIONS = [
    ("status", "Where is order 101?", "Order 101 is shipped.", "look_up_order"),
    ("status", "Has 102 arrived?", "Order 102 is delivered.", "look_up_order"),
    ("status", "Any news of order 103?", "Order 103 is packed.", "look_up_order"),
    ("status", "Track 105 please", "Order 105 is shipped.", "look_up_order"),
    ("refund", "Refund order 102", "Order 102 is refunded.", "refund"),
    ("refund", "I want my money back for 104", "Order 104 is refunded.", "refund"),
    ("refund", "Can I return order 102?", "Order 102 is refunded.", "refund"),
    ("refund", "106 never came. Money back!", "Order 106 is refunded.", "refund"),
    ("refund", "I would like to return 104", "Order 104 is refunded.", "refund"),
    ("refund", "Can I return 101 already?", "Order 101 is still on its way.", "look_up_order"),
    ("refund", "Money back for 103, please", "Order 103 is still on its way.", "look_up_order"),
    ("help", "What are your hours?", "We are open from 9 to 5.", "search_help"),
    ("help", "Is shipping free?", "Shipping is free over $50.", "search_help"),
    ("help", "I forgot my password", "Use the reset link.", "search_help"),
    ("help", "When do you open?", "We are open from 9 to 5.", "search_help"),
]


@pytest.mark.parametrize(
    ("question", "reference", "tool"),
    [pytest.param(*row, id=row[0], marks=pytest.mark.potato_eval(tags=[topic])) for topic, *row in QUESTIONS],
)
def test_answer(potato_eval, question, reference, tool):
    reply = answer(question)
    potato_eval.log_inputs(question)
    potato_eval.log_outputs(reply.text)
    potato_eval.log_reference_outputs(reference)

    # Scores are judged together, by the thresholds in pytest.ini.
    potato_eval.log_feedback("correct", expect.edit_distance(reply.text, reference).value < 0.1)
    potato_eval.log_feedback("tool_use", reply.tools[-1] == tool)
    potato_eval.log_feedback("steps", len(reply.tools))

    # An assertion must hold in every case.
    expect(len(reply.text), "reply length").to_be_between(1, 200)
