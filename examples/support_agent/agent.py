"""A shop's support agent, with rules where yours has a model. AGENT_VERSION=2 is a change for the worse."""

import os
import re
from dataclasses import dataclass

ORDERS = {101: "shipped", 102: "delivered", 103: "packed", 104: "delivered", 105: "shipped", 106: "lost"}
HELP = {
    "hours": "We are open from 9 to 5.",
    "shipping": "Shipping is free over $50.",
    "password": "Use the reset link.",
}


@dataclass
class Reply:
    text: str
    tools: list[str]


def answer(question: str) -> Reply:
    question = question.lower()
    # Version 2 has lost every way to ask for a refund but the word itself.
    refund_words = ["refund"] if os.environ.get("AGENT_VERSION") == "2" else ["refund", "money back", "return"]
    if order := re.search(r"\d{3}", question):
        status = ORDERS[int(order[0])]
        if not any(word in question for word in refund_words):
            return Reply(f"Order {order[0]} is {status}.", ["look_up_order"])
        if status in ("delivered", "lost"):
            return Reply(f"Order {order[0]} is refunded.", ["look_up_order", "refund"])
        return Reply(f"Order {order[0]} is still on its way.", ["look_up_order"])
    articles = (text for topic, text in HELP.items() if topic in question)
    return Reply(next(articles, "A colleague will write to you."), ["search_help"])
