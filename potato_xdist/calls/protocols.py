"""This module reads the providers' requests and answers, for all but their texts, which `steps` reads.

It tells which requests are model calls, whether an answer is whole, what a 429 asks for, and what is on an answer's
`Bill`. A bill drops only what is known to be free, so a new kind of charge is noticed.
"""

import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import orjson

from potato_xdist.model.results import Json


class ApiProtocol(NamedTuple):
    """An `ApiProtocol` is one format of requests and answers, which other providers may imitate."""

    provider: str  # its owner, as `genai-prices` names it
    flavor: str  # the name of its extractors in `genai-prices`, though some are named "default" instead


CHAT = ApiProtocol("openai", "chat")
RESPONSES = ApiProtocol("openai", "responses")
EMBEDDINGS = ApiProtocol("openai", "embeddings")
ANTHROPIC = ApiProtocol("anthropic", "anthropic")
GEMINI = ApiProtocol("google", "default")
INTERACTIONS = ApiProtocol("google", "interactions")

# A request is of a protocol if its path ends so, and its body has one of the fields. The path is not enough, since
# other services have /messages and /responses too.
_PROTOCOLS = (
    (r"/completions$", ("messages", "prompt"), CHAT),
    (r"/responses$", ("input", "model", "prompt"), RESPONSES),
    (r"/embeddings$", ("input",), EMBEDDINGS),
    (r"/messages$|/anthropic/models/[^/]+:(stream)?[rR]awPredict$", ("max_tokens",), ANTHROPIC),
    (r":(streamG|g)enerateContent$|:(embedContent|batchEmbedContents)$", ("contents", "content", "requests"), GEMINI),
    (r"/v1\w*/(.+/)?interactions$", ("input", "model"), INTERACTIONS),
)
_PATTERNS = [(re.compile(path), fields, protocol) for path, fields, protocol in _PROTOCOLS]
# These paths give a model call away, even on a host that isn't known to serve models.
_CALL_PATHS = re.compile(
    r"/chat/completions$|/(v1|deployments/[^/]+)/(completions|responses|embeddings|messages)(/compact|/batches)?$"
    r"|/models/[^/]+:\w*([cC]ontents?|[pP]redict)|/model/.+/(invoke|converse)"  # Gemini, Vertex and Bedrock
    r"|/api/(chat|generate|embed(dings)?)$|/v[12]/(chat|embed|rerank)$"  # Ollama and Cohere
    r"|/images/(generations|edits)$|/audio/(speech|transcriptions|translations)$"
)
_FREE_PATHS = re.compile(
    r"(/count[_-]tokens(:rawPredict)?|:(count|compute)Tokens|/input_tokens|/tokenize"
    r"|/(v1\w*|openai)/files|/moderations|/token|/traces/ingest)$"
)
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:]+)")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_FINAL_REFUSAL = re.compile(
    rb"insufficient_quota|billing_(hard_limit|not_active)|credit balance|spend_limit|usage limits|PerDay|-per-day"
    rb"|Request too large"  # for a whole minute's allowance of tokens
)

_XAI_TICKS_IN_A_DOLLAR = 10**10
_TIER_FIELDS = ("service_tier", "serviceTier", "trafficType")
_STANDARD_TERMS = re.compile(r"default|standard|on_demand|global|not_available|(\w+_)?unspecified|")
# These output items of OpenAI's and server tools of Anthropic's cost only their tokens.
_FREE_TOOLS = re.compile(
    r"message|reasoning|(function|custom_tool|computer|local_shell|apply_patch)_call(_output)?"
    r"|mcp_\w+|tool_search_\w+|web_fetch(_requests)?"
)
# The price list has these names for the two tools that it can price.
WEB_SEARCHES = "web_searches"
FILE_SEARCHES = "storage_searches"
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


def protocol_of(path: str, body: bytes) -> tuple[ApiProtocol, Json] | None:
    """Return the protocol and the parsed body of a POST, if it is a call that we can read."""
    for pattern, fields, protocol in _PATTERNS:
        if pattern.search(path):
            request = _first_document(body)
            return (protocol, request) if any(field in request for field in fields) else None
    return None


def looks_like_a_call(path: str) -> bool:
    """Tell whether a path is that of a model call.

    False proves nothing: any POST to a model host counts as a call, unless it `is_free`.
    """
    return bool(_CALL_PATHS.search(path))


def is_free(path: str) -> bool:
    """Tell whether a POST to this path of a model host costs nothing."""
    return bool(_FREE_PATHS.search(path))


def model_asked_for(path: str, request: Json) -> str:
    """Return the model that a request names in its body or its path, or "" if it names none."""
    in_path = _MODEL_IN_PATH.search(path)
    return str(request.get("model") or request.get("agent") or (in_path[1] if in_path else ""))


class Answer(NamedTuple):
    """An `Answer` is what the body of a response says, whether it was streamed or not."""

    model: str | None
    usage: Json | None  # None if it gives none, or not the final one
    is_whole: bool  # It is no error, and was not cut short.
    is_error: bool = False
    states: Sequence[Json] = ()  # the JSON document, or one for each event of a stream


def events(stream: bytes) -> list[bytes]:
    """Split a stream into its whole events, each with its ending."""
    ends = [match.end() for match in _EVENT_END.finditer(stream)]
    return [stream[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def read_answer(protocol: ApiProtocol, content: bytes, is_stream: bool) -> Answer:
    """Read the body of a response. `is_stream` says that it consists of server-sent events."""
    parts = list(_documents_in_stream(content)) if is_stream else _documents(content)
    states = [_state_in(part) for part in parts]
    # An Anthropic stream gives some of its usage first, and the rest last.
    model = None
    usage: Json = {}
    for state in states:
        model = state.get("model") or state.get("modelVersion") or model
        given = state.get("usage") or state.get("usageMetadata")
        if isinstance(given, dict):
            usage |= {name: value for name, value in given.items() if value is not None}
    is_error = any(map(_is_error, states))
    has_ended = any(map(_ends_the_stream, states)) if is_stream else bool(states) and not _is_pending(states[-1])
    final_usage = usage if has_ended and usage else None  # What a stream gave before it was cut is too low.
    return Answer(str(model) if model else None, final_usage, has_ended and not is_error, is_error, states)


def _state_in(part: Json) -> Json:
    """Return the answer so far, if an event wraps it, or else the event itself."""
    if part.get("type") == "message_start" and isinstance(part.get("message"), dict):
        return dict(part["message"])
    if isinstance(part.get("interaction"), dict):
        return {**part["interaction"], "event_type": part.get("event_type")}
    return part["response"] if isinstance(part.get("response"), dict) else part


def _documents(content: bytes) -> list[Any]:
    """Return the JSON objects in a body. Gemini gives a list where it is asked to stream, but not as events."""
    with suppress(orjson.JSONDecodeError):
        found = orjson.loads(content)
        return objects_in(found if isinstance(found, list) else [found])
    return []


def _documents_in_stream(stream: bytes) -> Iterator[Json]:
    for event in events(stream + b"\n\n"):
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
        if part := _first_document(data):
            yield part


def _first_document(data: bytes) -> Json:
    return next(iter(_documents(data)), {})


def objects_in(value: Any) -> list[Json]:
    """Return the JSON objects in what should be a list of them. Anything else is ignored."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def choices_of(state: Json) -> list[Json]:
    """Return the alternative answers, which OpenAI calls choices and Gemini calls candidates."""
    return objects_in(state.get("choices") or state.get("candidates"))


def _is_error(state: Json) -> bool:
    in_a_choice = any(choice.get("error") or choice.get("finish_reason") == "error" for choice in choices_of(state))
    has_failed = state.get("type") == "error" or state.get("object") == "error" or state.get("status") == "failed"
    return bool(state.get("error") or has_failed or in_a_choice)


def _is_pending(state: Json) -> bool:
    return state.get("status") in ("queued", "in_progress")


def _ends_the_stream(state: Json) -> bool:
    """Tell whether an event shows that the answer is complete.

    For Anthropic that is `message_delta`, because litellm closes the stream before `message_stop`.
    """
    if "event_type" in state:  # An interaction's status may change before its usage is final.
        return bool(state["event_type"] == "interaction.completed")
    is_blocked = "blockReason" in str(state.get("promptFeedback", ""))
    is_finished = any(choice.get("finish_reason") or choice.get("finishReason") for choice in choices_of(state))
    is_final = state.get("status") in ("completed", "incomplete") or state.get("type") == "message_delta"
    return is_blocked or is_finished or is_final


def is_final_refusal(headers: Mapping[str, str], content: bytes) -> bool:
    """Tell whether a 429 says that waiting won't help."""
    return headers.get("x-should-retry") == "false" or bool(_FINAL_REFUSAL.search(content))


def retry_after(headers: Mapping[str, str], content: bytes) -> float | None:
    """Return the seconds that a 429 asks us to wait: in a header, as a number or a date, or in Gemini's body."""
    given: list[tuple[str | bytes, int]] = [
        (headers.get("retry-after-ms", ""), 1000),
        (headers.get("retry-after", ""), 1),
    ]
    if in_body := re.search(rb'"retryDelay":\s*"([\d.]+)s"', content):
        given.append((in_body[1], 1))
    for text, per_second in given:
        with suppress(ValueError):
            seconds = float(text) / per_second
            if seconds >= 0:
                return seconds
    with suppress(TypeError, ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None


@dataclass
class Bill:
    """A `Bill` has all that an answer says which bears on its price."""

    usage: Json  # without what the other fields hold
    reported_cost: float | None = None
    total_tokens: int = 0  # or 0, if it gives none
    steps: list[Json] = field(default_factory=list)  # the usage of each time that Anthropic ran a model
    terms: dict[str, str] = field(default_factory=dict)  # those that aren't standard, such as a service tier
    tools: Counter[str] = field(default_factory=Counter)  # the uses of each that the server may charge for


def bill_of(protocol: ApiProtocol, answer: Answer, headers: Mapping[str, str]) -> Bill:
    """Take an answer's usage apart.

    Each `_take_` function removes from `usage` what it reads. What is left should be counts of tokens. If the price
    list can't account for one of them, the call's cost is unknown.
    """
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
        elif step.get("type") != "message":  # It may have run another model, at another price.
            bill.tools[str(step.get("type"))] += 1
    return bill


def amount(value: Any) -> float:
    """Return the value if it is a positive, finite number, or else 0."""
    return value if type(value) in (int, float) and 0 < value < math.inf else 0


def figures_in(document: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each value that isn't zero or empty, with its dotted name: {"a": {"b": 2, "c": 0}} gives ("a.b", 2)."""
    if not isinstance(document, dict):
        return
    for name, value in document.items():
        if isinstance(value, dict):
            yield from figures_in(value, f"{prefix}{name}.")
        elif value:
            yield prefix + name, value


def _as_generate_content(usage: Json) -> Json:
    """Return the usage of any of Gemini's APIs with the names that generateContent has."""
    renamed = {}
    for name, value in usage.items():
        if name.endswith("_by_modality"):
            value = [
                {"modality": str(entry.get("modality")).upper(), "tokenCount": entry.get("tokens")}
                for entry in objects_in(value)
            ]
        renamed[_AS_IN_GENERATE_CONTENT.get(name, name)] = value
    return renamed


def _take_cost(usage: Json, headers: Mapping[str, str]) -> float | None:
    """Return the cost in dollars that the answer reports, if any, and remove it from `usage`."""
    cost = usage.pop("cost", None)
    details = dict(figures_in(usage.pop("cost_details", None)))
    ticks = usage.pop("cost_in_usd_ticks", None)
    is_own_key = usage.pop("is_byok", False)
    if isinstance(cost, dict):  # Perplexity itemizes it.
        cost = cost.get("total_cost")
    if is_own_key:  # With the user's own key for the provider, OpenRouter's cost is only its fee.
        upstream = amount(details.get("upstream_inference_cost"))
        return amount(cost) + upstream if upstream else None
    if amount(cost) or cost == 0:
        return float(amount(cost))
    if amount(ticks):
        return amount(ticks) / _XAI_TICKS_IN_A_DOLLAR
    if "event-stream" not in headers.get("content-type", ""):  # A stream's headers are sent before its cost is known.
        with suppress(ValueError):
            return amount(float(headers.get("x-litellm-response-cost", ""))) or None
    return None


def _take_terms(usage: Json, answer: Answer, headers: Mapping[str, str]) -> dict[str, str]:
    """Return the terms that aren't standard, and remove every text from `usage`.

    The terms are the service tier, and texts such as Anthropic's `speed` and `inference_geo`.
    """
    terms = {"service_tier": headers.get("x-gemini-service-tier", "")}
    for state in answer.states:
        if tier := state.get("service_tier"):
            terms["service_tier"] = str(tier)
    for name in [name for name, value in usage.items() if isinstance(value, str)]:
        value = usage.pop(name).lower().removeprefix("on_demand_")  # Vertex's tiers begin so.
        if not _STANDARD_TERMS.fullmatch(value):
            terms["service_tier" if name in _TIER_FIELDS else name] = value
    return {name: value.lower() for name, value in terms.items() if not _STANDARD_TERMS.fullmatch(value.lower())}


def _take_tools(usage: Json, answer: Answer) -> Counter[str]:
    """Count the uses of each server tool that may have a fee, and remove those counts from `usage`."""
    tools = _tools_in_output(answer.states[-1])
    for name, count in figures_in(usage.pop("server_tool_use", None)):
        tools[WEB_SEARCHES if name == "web_search_requests" else name] += int(amount(count))
    for state in answer.states:
        for block in objects_in(state.get("content") or [state.get("content_block")]):
            # The usage has counted the web searches.
            if block.get("type") == "server_tool_use" and block.get("name") != "web_search":
                tools[str(block.get("name"))] += 1
        # What Google charges for a search depends on how many the account has made that day or month.
        if any(choice.get("groundingMetadata") for choice in choices_of(state)):
            tools["grounding"] = 1
        if state.get("agent"):
            tools["agent"] = 1
    if any(entry.get("count") for entry in objects_in(usage.pop("grounding_tool_count", None))):
        tools["grounding"] = 1
    if "-search-" in (answer.model or ""):  # OpenAI's chat models that search don't say how often.
        tools["search"] = 1
    return Counter({name: count for name, count in tools.items() if count and not _FREE_TOOLS.fullmatch(name)})


def _is_a_local_shell(item: Json, response: Json) -> bool:
    """Tell whether an output item is of a shell on the user's machine, which has no fee.

    OpenAI's shell tool runs there, unless the call or the tool's definition names a container.
    """
    if item.get("type") not in ("shell_call", "shell_call_output"):
        return False
    shells = [item, *(tool for tool in objects_in(response.get("tools")) if tool.get("type") == "shell")]
    return all(dict(figures_in(shell.get("environment"))).get("type", "local") == "local" for shell in shells)


def _tools_in_output(response: Json) -> Counter[str]:
    """Count the output items of OpenAI's Responses API by their kind, free ones too."""
    tools: Counter[str] = Counter()
    for item in objects_in(response.get("output")):
        if item.get("type") == "web_search_call":
            action = dict(figures_in(item.get("action")))
            if action.get("type") not in ("open_page", "find_in_page"):
                tools[WEB_SEARCHES] += 1
        elif not _is_a_local_shell(item, response):
            tools[FILE_SEARCHES if item.get("type") == "file_search_call" else str(item.get("type"))] += 1
    billed = response.get("tool_usage")
    if isinstance(billed, dict) and "web_search" in billed:  # OpenAI's own count replaces ours.
        tools[WEB_SEARCHES] = 0
    for name, count in figures_in(billed):
        tools[WEB_SEARCHES if name == "web_search.num_requests" else name.partition(".")[0]] += int(amount(count))
    # The list's price is not that of the older search tool on a model that doesn't reason, which is dearer.
    is_older = any(str(tool.get("type")).startswith("web_search_preview") for tool in objects_in(response.get("tools")))
    if is_older and not tools["reasoning"]:
        tools["web_search_preview"] = tools.pop(WEB_SEARCHES, 0)
    return tools
