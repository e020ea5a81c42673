"""What an answer says that bears on its price. Only what is known to be free is dropped, so a new charge is noticed."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from potato_xdist.calls.protocols import GEMINI, INTERACTIONS, Answer, ApiProtocol, choices_of, objects_in
from potato_xdist.model.results import Json

_XAI_TICKS_IN_A_DOLLAR = 10**10
_TIERS = ("service_tier", "serviceTier", "trafficType")
_STANDARD = re.compile(r"default|standard|on_demand|global|not_available|(\w+_)?unspecified|")
# Of OpenAI's output items and Anthropic's server tools, those that cost only their tokens.
_FREE_TOOLS = re.compile(
    r"message|reasoning|(function|custom_tool|computer|local_shell|apply_patch)_call(_output)?"
    r"|mcp_\w+|tool_search_\w+|web_fetch(_requests)?"
)
# As the price list names them.
WEB_SEARCHES, FILE_SEARCHES = "web_searches", "storage_searches"
# Of Gemini's APIs the price list reads only generateContent. The others have the same figures by other names.
_AS_IN_GENERATE_CONTENT = {
    "promptTokenDetails": "promptTokensDetails",
    "total_tokens": "totalTokenCount",
    "total_input_tokens": "promptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "input_tokens_by_modality": "promptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
}


@dataclass
class Bill:
    usage: Json  # without what the other fields hold
    reported_cost: float | None = None
    total_tokens: int = 0  # or 0, if it gives none
    steps: list[Json] = field(default_factory=list)  # the usage of each time that Anthropic ran a model
    terms: dict[str, str] = field(default_factory=dict)  # those that aren't standard, such as a service tier
    tools: Counter[str] = field(default_factory=Counter)  # the uses of each that the server may charge for


def bill_of(protocol: ApiProtocol, answer: Answer, headers: Mapping[str, str]) -> Bill:
    usage = dict(answer.usage or {})
    bill = Bill(_as_generate_content(usage) if protocol in (GEMINI, INTERACTIONS) else usage)
    bill.reported_cost = _take_cost(bill.usage, headers)
    bill.total_tokens = int(amount(bill.usage.pop("total_tokens", 0)) or amount(bill.usage.pop("totalTokenCount", 0)))
    bill.steps = objects_in(bill.usage.pop("iterations", None))
    bill.terms = _take_terms(bill.usage, answer, headers)
    bill.tools = _take_tools(bill.usage, answer)
    for step in bill.steps:
        if step.get("type") == "compaction":
            bill.terms["iterations"] = "compaction"
        elif step.get("type") != "message":  # it may be another model's
            bill.tools[str(step.get("type"))] += 1
    return bill


def amount(value: Any) -> float:
    """0 for anything that is no count and no cost."""
    return value if type(value) in (int, float) and 0 < value < math.inf else 0


def figures_in(document: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that isn't zero or empty, with its dotted name."""
    if not isinstance(document, dict):
        return
    for name, value in document.items():
        if isinstance(value, dict):
            yield from figures_in(value, f"{prefix}{name}.")
        elif value:
            yield prefix + name, value


def _as_generate_content(usage: Json) -> Json:
    renamed = {}
    for name, value in usage.items():
        if name.endswith("_by_modality"):
            value = [
                {"modality": str(each.get("modality")).upper(), "tokenCount": each.get("tokens")}
                for each in objects_in(value)
            ]
        renamed[_AS_IN_GENERATE_CONTENT.get(name, name)] = value
    return renamed


def _take_cost(usage: Json, headers: Mapping[str, str]) -> float | None:
    """The cost that the answer reports. Like the others of its name, it removes from `usage` what it has read."""
    cost, details = usage.pop("cost", None), dict(figures_in(usage.pop("cost_details", None)))
    ticks, is_own_key = usage.pop("cost_in_usd_ticks", None), usage.pop("is_byok", False)
    if isinstance(cost, dict):  # Perplexity's
        cost = cost.get("total_cost")
    if is_own_key:  # then OpenRouter's cost is only its fee
        upstream = amount(details.get("upstream_inference_cost"))
        return amount(cost) + upstream if upstream else None
    if amount(cost) or cost == 0:
        return float(amount(cost))
    if amount(ticks):
        return amount(ticks) / _XAI_TICKS_IN_A_DOLLAR
    if "event-stream" not in headers.get("content-type", ""):  # a stream's headers are sent before its cost is known
        with suppress(ValueError):
            return amount(float(headers.get("x-litellm-response-cost", ""))) or None
    return None


def _take_terms(usage: Json, answer: Answer, headers: Mapping[str, str]) -> dict[str, str]:
    """The tier, and each text in the usage, such as Anthropic's `speed` and `inference_geo`."""
    terms = {"service_tier": headers.get("x-gemini-service-tier", "")}
    for state in answer.states:
        if tier := state.get("service_tier"):
            terms["service_tier"] = str(tier)
    for name in [name for name, value in usage.items() if isinstance(value, str)]:
        value = usage.pop(name).lower().removeprefix("on_demand_")  # as Vertex's tiers begin
        if not _STANDARD.fullmatch(value):
            terms["service_tier" if name in _TIERS else name] = value
    return {name: value.lower() for name, value in terms.items() if not _STANDARD.fullmatch(value.lower())}


def _take_tools(usage: Json, answer: Answer) -> Counter[str]:
    tools = _tools_in_output(answer.states[-1])
    for name, count in figures_in(usage.pop("server_tool_use", None)):
        tools[WEB_SEARCHES if name == "web_search_requests" else name] += int(amount(count))
    for state in answer.states:
        for block in objects_in(state.get("content") or [state.get("content_block")]):
            if block.get("type") == "server_tool_use" and block.get("name") != "web_search":  # which the usage counts
                tools[str(block.get("name"))] += 1
        # What Google charges for a search depends on how many the account has made that day or month.
        if any(each.get("groundingMetadata") for each in choices_of(state)):
            tools["grounding"] = 1
        if state.get("agent"):
            tools["agent"] = 1
    if any(each.get("count") for each in objects_in(usage.pop("grounding_tool_count", None))):
        tools["grounding"] = 1
    if "-search-" in (answer.model or ""):  # OpenAI's chat models that search don't say how often
        tools["search"] = 1
    return Counter({name: count for name, count in tools.items() if count and not _FREE_TOOLS.fullmatch(name)})


def _is_a_local_shell(item: Json, response: Json) -> bool:
    """OpenAI's shell tool runs on the user's machine, unless the call or the tool's definition names a container."""
    if item.get("type") not in ("shell_call", "shell_call_output"):
        return False
    shells = [item, *(each for each in objects_in(response.get("tools")) if each.get("type") == "shell")]
    return all(dict(figures_in(each.get("environment"))).get("type", "local") == "local" for each in shells)


def _tools_in_output(response: Json) -> Counter[str]:
    """Of OpenAI's Responses API."""
    tools: Counter[str] = Counter()
    for item in objects_in(response.get("output")):
        if item.get("type") == "web_search_call":
            action = dict(figures_in(item.get("action")))
            if action.get("type") not in ("open_page", "find_in_page"):
                tools[WEB_SEARCHES] += 1
        elif not _is_a_local_shell(item, response):
            tools[FILE_SEARCHES if item.get("type") == "file_search_call" else str(item.get("type"))] += 1
    billed = response.get("tool_usage")
    if isinstance(billed, dict) and "web_search" in billed:
        tools[WEB_SEARCHES] = 0
    for name, count in figures_in(billed):
        tools[WEB_SEARCHES if name == "web_search.num_requests" else name.partition(".")[0]] += int(amount(count))
    # The list's price is not that of the older search tool on a model that doesn't reason, which is dearer.
    is_older = any(str(each.get("type")).startswith("web_search_preview") for each in objects_in(response.get("tools")))
    if is_older and not tools["reasoning"]:
        tools["web_search_preview"] = tools.pop(WEB_SEARCHES, 0)
    return tools
