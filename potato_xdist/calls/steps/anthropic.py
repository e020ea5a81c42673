"""Reads Anthropic's protocol for messages."""

from collections.abc import Sequence

from potato_xdist.calls.protocols import objects_in
from potato_xdist.calls.steps.transcript import Reader, Transcript
from potato_xdist.model.results import Json


def _request(request: Json, into: Transcript) -> None:
    into.instruct(request.get("system"))
    for message in objects_in(request.get("messages")):
        _message(message.get("role"), message.get("content"), into)
    into.offer(objects_in(request.get("tools")) + objects_in(request.get("mcp_servers")))
    into.configure(request, but=("system", "messages", "tools", "mcp_servers"))


def _message(role: object, content: object, into: Transcript) -> None:
    """Tools' results come as blocks of a user's message. Those of tools that the provider ran are left out."""
    if not isinstance(content, list):
        into.say(role, content)
        return
    said, calls = [], []
    for block in objects_in(content):
        kind = block.get("type", "")
        if kind == "tool_result":
            into.result(block.get("tool_use_id"), block.get("content"))
        elif kind.endswith("tool_use"):
            calls.append(block)
        elif not kind.endswith("_tool_result"):
            said.append(block)
    if said or role == "assistant":
        into.say(role, said)
    for call in calls:
        into.call(call.get("id"), call.get("name"), call.get("partial_json") or call.get("input"))


def _answer(states: Sequence[Json], into: Transcript) -> None:
    """A stream starts with the message, still empty. Then each block starts, and grows by deltas."""
    blocks: dict[object, Json] = {}
    for event in states:
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event.get("type") == "content_block_delta":
            block = blocks.setdefault(event["index"], {})
            for name in event["delta"].keys() & {"text", "partial_json"}:
                block[name] = block.get(name, "") + event["delta"][name]
    content = next(state["content"] for state in states if "content" in state)
    _message("assistant", [*content, *blocks.values()], into)


MESSAGES = Reader(_request, _answer)
