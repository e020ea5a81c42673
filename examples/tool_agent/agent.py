"""A tool-calling agent for any OpenAI-compatible endpoint."""

import json

DATA = {
    "temperature": {"Oslo": "4 °C", "Cairo": "31 °C", "Lima": "19 °C"},
    "order_status": {"007": "shipped", "012": "delivered"},
}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]},
        },
    }
    for name, description in [
        ("temperature", "The temperature now. The query is a city's name."),
        ("order_status", "Where an order is. The query is the order's number."),
    ]
]


def run_agent(client, model, question, max_steps=5):
    """The whole conversation, as OpenAI messages."""
    messages = [{"role": "user", "content": question}]
    for _ in range(max_steps):
        reply = client.chat.completions.create(model=model, messages=messages, tools=TOOLS).choices[0].message
        messages.append({"content": "", **reply.model_dump(exclude_none=True)})
        if not reply.tool_calls:
            break
        for call in reply.tool_calls:
            query = json.loads(call.function.arguments).get("query")
            result = DATA.get(call.function.name, {}).get(query, "not found")
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return messages
