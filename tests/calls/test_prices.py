"""From an answer to its tokens and cost. The addresses here are only looked up in the price list."""

import json
import random

import model_server
import pytest
from optional import needs
from suites import ASK, usage

from potato_xdist.calls.prices import Prices, is_a_provider
from potato_xdist.calls.protocols import ANTHROPIC, CHAT, EMBEDDINGS, GEMINI, INTERACTIONS, RESPONSES, read_answer

GATEWAY = "http://localhost:8000/v1"
OPUS = "claude-opus-4-8"
SERVED = {
    CHAT: (model_server.chat, "gpt-4o-mini"),
    RESPONSES: (model_server.responses, "gpt-4o-mini"),
    EMBEDDINGS: (model_server.embeddings, "text-embedding-3-small"),
    ANTHROPIC: (model_server.anthropic, "claude-sonnet-4-5"),
    GEMINI: (model_server.gemini, "gemini-2.5-flash"),
    INTERACTIONS: (model_server.interactions, "gemini-2.5-flash"),
}
GPT, CLAUDE = 0.00018, 0.00342  # for 600 new, 400 cached and 100 output tokens


def priced(protocol, usage=None, *, model=None, url=GATEWAY, headers=None, given=None, **fields):
    """The server's usual answer, with more in its `usage`, and other `fields`."""
    answer, usual_model = SERVED[protocol]
    model = model or usual_model
    document = answer({"model": model}, "answer 1")[0] | fields
    root = "usageMetadata" if protocol == GEMINI else "usage"
    document[root] = document[root] | (usage or {})
    answer = read_answer(protocol, json.dumps(document).encode(), is_stream=False)
    call = Prices.of_answer(protocol, answer, model, url, 1.0, headers or {})
    return Prices([f"{model}={given}"] if given else []).with_given_price(call, model)


def streamed(protocol, events):
    content = "".join(f"data: {json.dumps(each)}\n\n" for each in events).encode()
    return Prices.of_answer(protocol, read_answer(protocol, content, is_stream=True), "m", GATEWAY, 1.0, {})


def item(kind, action="search"):
    return {"type": kind, "action": {"type": action}}


XAI, OPENROUTER = "https://api.x.ai/v1/chat/completions", "https://openrouter.ai/api/v1/chat/completions"
GOOGLE = "https://generativelanguage.googleapis.com/v1beta/openai/chat/completions"
REASONED = {"completion_tokens_details": {"reasoning_tokens": 9000}, "total_tokens": 10100}
HIDDEN = {"completion_tokens_details": None, "total_tokens": 10100}
SEARCHED = {"server_tool_use": {"web_search_requests": 3, "web_fetch_requests": 2}}
STEP = {"type": "message"} | model_server.ANTHROPIC_USAGE
COMPACTED = {"iterations": [{"type": "compaction", "input_tokens": 50000, "output_tokens": 900}, STEP]}
LITELLM = "x-litellm-response-cost"
STANDARD = {"service_tier": "standard", "speed": "standard", "inference_geo": "not_available", "iterations": [STEP]}
UNDECLARED = {"raw_prompt_token": 1030, "model_invocation_token_counts": [{"prompt_tokens_details": []}]}
IN_A_CONTAINER = {"environment": {"type": "container_reference"}}
OLDER_SEARCH = {"tools": [{"type": "web_search_preview"}], "output": [item("web_search_call")]}
OWN_KEY = {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}


@pytest.mark.parametrize(
    ("protocol", "usage", "more", "cost"),
    [
        (CHAT, {}, {"service_tier": "default"}, GPT),
        (CHAT, {"queue_time": 0.1, "new_counter": 0, "new_details": {"more": None}}, {}, GPT),
        (CHAT, {}, {"service_tier": "priority"}, (600 * 0.25 + 400 * 0.125 + 100 * 1) / 1e6),
        (RESPONSES, {}, {"model": "gpt-5", "service_tier": "flex"}, (600 * 0.625 + 400 * 0.0625 + 100 * 5) / 1e6),
        (ANTHROPIC, STANDARD, {}, CLAUDE),
        (ANTHROPIC, {"speed": "fast"}, {"model": OPUS}, (600 * 10 + 400 * 1 + 100 * 50) / 1e6),
        (GEMINI, {"trafficType": "ON_DEMAND", "serviceTier": "standard"}, {}, 0.000442),
        (GEMINI, {"promptTokenDetails": [{"modality": "TEXT", "tokenCount": 1000}]}, {}, 0.000442),
        (INTERACTIONS, UNDECLARED, {"service_tier": "standard"}, 0.000442),
        (CHAT, {}, {"model": "openai/gpt-4.1-mini"}, (600 * 0.4 + 400 * 0.1 + 100 * 1.6) / 1e6),
        # Searches
        (ANTHROPIC, SEARCHED, {}, CLAUDE + 0.03),
        (RESPONSES, {}, {"output": [item("web_search_call"), item("web_search_call", "open_page")]}, GPT + 0.01),
        (RESPONSES, {}, {"output": [item("file_search_call"), item("function_call")]}, GPT + 0.0025),
        (RESPONSES, {}, {"tool_usage": {"web_search": {"num_requests": 2}, "image_gen": {}}}, GPT + 0.02),
        # As the answer reports it
        (CHAT, {"cost": 0.5, "new_counter": 1}, {"url": OPENROUTER, "given": "1,1"}, 0.5),
        (CHAT, OWN_KEY, {"url": OPENROUTER}, 5.25),
        (CHAT, {"cost": 0}, {"url": OPENROUTER, "model": "new:free"}, 0),
        (CHAT, {"cost": 0}, {}, GPT),
        (CHAT, {"cost": {"total_cost": 0.5}}, {}, 0.5),
        (CHAT, {"cost_in_usd_ticks": 5 * 10**9}, {"url": XAI}, 0.5),
        (CHAT, {}, {"model": "alias", "headers": {LITELLM: "0.5"}}, 0.5),
        *[(CHAT, {}, {"headers": {LITELLM: text}}, GPT) for text in ("0.0", "None", "nan", "-1")],
        (RESPONSES, {}, {"output": [item("shell_call"), item("shell_call_output")]}, GPT),
        (RESPONSES, {}, {"output": [item("shell_call") | {"environment": {"type": "local"}}]}, GPT),
        (CHAT, {"prompt_tokens_details": None, "num_cached_tokens": 400}, {}, GPT),
        # At a given price
        (CHAT, {}, {"given": "10,20"}, (1000 * 10 + 100 * 20) / 1e6),
        (CHAT, {}, {"given": "10,20,1"}, (600 * 10 + 400 * 1 + 100 * 20) / 1e6),
        (CHAT, {}, {"given": "10,20,0"}, (600 * 10 + 100 * 20) / 1e6),
        (CHAT, {"new_counter": 1}, {"service_tier": "scale", "given": "1,1"}, 0.0011),
        (ANTHROPIC, SEARCHED, {"given": "1,1"}, 0.0011),
        (ANTHROPIC, COMPACTED, {"given": "1,1"}, 0.052),
    ],
)
def test_the_cost(protocol, usage, more, cost):
    call = priced(protocol, usage, **more)
    assert (call.cost, call.why_unknown) == (pytest.approx(cost), None)


@pytest.mark.parametrize(
    ("model", "url", "usage", "cost"),
    [
        ("grok-3-mini", XAI, REASONED, (600 * 0.3 + 400 * 0.075 + 9100 * 0.5) / 1e6),
        ("grok-3-mini", GATEWAY, REASONED, (600 * 0.3 + 400 * 0.075 + 9100 * 0.5) / 1e6),
        ("models/gemini-2.5-flash", GOOGLE, HIDDEN, (600 * 0.3 + 400 * 0.03 + 9100 * 2.5) / 1e6),
    ],
)
def test_reasoning_outside_the_completion_tokens_is_counted_once(model, url, usage, cost):
    call = priced(CHAT, usage, model=model, url=url)
    assert (call.input_tokens, call.output_tokens, call.cost) == (1000, 9100, pytest.approx(cost))


def test_deepseeks_cache_hits_are_cached_tokens():
    deepseek = {"model": "deepseek-chat", "url": "https://api.deepseek.com/chat/completions"}
    hits = {"prompt_tokens_details": None, "prompt_cache_hit_tokens": 400, "prompt_cache_miss_tokens": 600}
    without_hits = priced(CHAT, {"prompt_tokens_details": None}, **deepseek)
    assert priced(CHAT, hits, **deepseek).cost == priced(CHAT, **deepseek).cost < without_hits.cost


@pytest.mark.parametrize(
    ("protocol", "usage", "more", "reason"),
    [
        (CHAT, {}, {"model": "mine"}, "=mine=IN,OUT, or =0,0"),
        (CHAT, {}, {"url": "https://api.groq.com/openai/v1/chat/completions"}, "has no price:"),
        (CHAT, {}, {"service_tier": "scale"}, "service_tier=scale"),
        (CHAT, {}, {"service_tier": "flex"}, "service_tier=flex"),
        (CHAT, {}, {"service_tier": "priority", "url": "https://x.openai.azure.com/openai"}, "service_tier=priority"),
        (ANTHROPIC, {"speed": "fast"}, {}, "speed=fast"),
        (ANTHROPIC, {"speed": "fast", "inference_geo": "us"}, {"model": OPUS}, "inference_geo=us"),
        (ANTHROPIC, COMPACTED, {}, "compaction"),
        (GEMINI, {"trafficType": "PROVISIONED_THROUGHPUT"}, {}, "provisioned_throughput"),
        (GEMINI, {}, {"headers": {"x-gemini-service-tier": "deferred"}}, "service_tier=deferred"),
        (RESPONSES, {"input_tokens_details": {"cache_write_tokens_details": {"ttl_12h_tokens": 9}}}, {}, "ttl_12h"),
        *[(protocol, {"next_month": {"holograms": 2}}, {}, "next_month.holograms") for protocol in SERVED],
    ],
)
def test_what_the_list_cannot_price_is_unknown_until_a_price_is_given(protocol, usage, more, reason):
    call = priced(protocol, usage, **more)
    assert (call.cost, reason in call.why_unknown, "--potato-price" in call.why_unknown) == (None, True, True)
    assert priced(protocol, usage, **more, given="1,1").cost == call.tokens / 1e6


@pytest.mark.parametrize(
    ("protocol", "usage", "more", "tool"),
    [
        (RESPONSES, {}, {"output": [item("code_interpreter_call")]}, "code_interpreter_call"),
        (RESPONSES, {}, {"output": [item("shell_call") | IN_A_CONTAINER]}, "shell_call"),
        (RESPONSES, {}, {"output": [item("shell_call")], "tools": [{"type": "shell"} | IN_A_CONTAINER]}, "shell_call"),
        (RESPONSES, {}, {"output": [item("next_months_call")]}, "next_months_call"),
        (RESPONSES, {}, {"tool_usage": {"image_gen": {"total_tokens": 9}}}, "image_gen"),
        (RESPONSES, {}, {"model": "mine", "output": [item("web_search_call")]}, "web_searches"),
        (RESPONSES, {}, OLDER_SEARCH, "web_search_preview"),
        (CHAT, {}, {"model": "gpt-4o-search-preview"}, "search"),
        (ANTHROPIC, {}, {"content": [{"type": "server_tool_use", "name": "code_execution"}]}, "code_execution"),
        (ANTHROPIC, {"server_tool_use": {"next_months_requests": 1}}, {}, "next_months_requests"),
        (ANTHROPIC, {"iterations": [STEP, STEP | {"type": "advisor_message"}]}, {}, "advisor_message"),
        (GEMINI, {}, {"candidates": [{"groundingMetadata": {"webSearchQueries": ["q"]}}]}, "grounding"),
        (INTERACTIONS, {"grounding_tool_count": [{"type": "google_search", "count": 2}]}, {}, "grounding"),
    ],
)
def test_a_server_tool_without_a_price_is_unknown_until_a_price_is_given(protocol, usage, more, tool):
    call = priced(protocol, usage, **more)
    assert (call.cost, call.tokens >= 1100, f"({tool})" in call.why_unknown) == (None, True, True)
    assert priced(protocol, usage, **more, given="1,1").cost == call.tokens / 1e6


def test_a_streams_earlier_events_count_too():
    start, *rest = model_server.anthropic({"model": OPUS}, "hi")[1]
    start["message"]["usage"]["speed"] = "fast"
    assert streamed(ANTHROPIC, [start, *rest]).cost == priced(ANTHROPIC, {"speed": "fast"}, model=OPUS).cost
    tool = {"type": "content_block_start", "content_block": {"type": "server_tool_use", "name": "code_execution"}}
    assert streamed(ANTHROPIC, [start, tool, *rest]).cost is None


def test_an_interaction_that_is_cut_short_or_in_the_background_is_unknown():
    begun = model_server.interactions({"model": "gemini-2.5-flash"}, "hi")[1][:2]
    so_far = {"event_type": "interaction.status_update", "status": "completed", "usage": {"total_input_tokens": 9}}
    assert streamed(INTERACTIONS, [*begun, so_far]).tokens is None
    assert priced(INTERACTIONS, status="in_progress").tokens is None


def test_no_value_in_an_answer_breaks_its_pricing():
    values = [None, True, -1, 0.5, 10**18, "text", [], [1], [{}], [{"type": []}], {}, {"web_search": 1}]
    in_usage = ["cost", "cost_details", "is_byok", "iterations", "server_tool_use", "total_tokens", "input_tokens"]
    in_usage += ["prompt_tokens_details", "cached_tokens", "grounding_tool_count", "input_tokens_by_modality"]
    fields = ["output", "content", "content_block", "tool_usage", "service_tier", "candidates", "interaction"]
    pick = random.Random(0).choice
    for _ in range(1500):
        call = priced(pick(list(SERVED)), {pick(in_usage): pick(values)}, **{pick(fields): pick(values)})
        assert call.why_unknown if call.cost is None else call.cost > 0


@pytest.mark.parametrize(
    ("model", "cost"),
    [
        ("gpt-4.1-mini", 0.4 + 1.6),
        ("openai/gpt-4.1-mini", 0.4 + 1.6),
        ("gemini/gemini-2.5-flash", 0.3 + 2.5),
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", 3 + 15),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3 + 16.5),
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3 + 16.5),
        ("amazon.nova-pro-v1:0", 0.8 + 3.2),
        ("arn:aws:bedrock:us-east-1:1:application-inference-profile/abc", None),
    ],
)
@needs("genai_prices")
def test_logged_usage_is_priced_by_the_models_name(model, cost):
    call = Prices().of_usage(model, 1000, 1000, None)
    assert (call.cost, bool(call.why_unknown)) == (cost and pytest.approx(cost / 1000), not cost)


PROVIDERS = """api.openai.com eu.api.openai.com api.anthropic.com claude.googleapis.com openrouter.ai api.x.ai
generativelanguage.googleapis.com aiplatform.googleapis.com us-central1-aiplatform.googleapis.com api.moonshot.ai
aiplatform.eu.rep.googleapis.com bedrock-runtime.us-east-1.amazonaws.com bedrock-mantle.us-east-1.api.aws
mine.openai.azure.com mine.services.ai.azure.com router.huggingface.co api.groq.com api.mistral.ai"""
OTHERS = """storage.googleapis.com oauth2.googleapis.com googleapis.com s3.us-east-1.amazonaws.com auth.openai.com
bedrock-data.s3.amazonaws.com api.openai.com.example.org my-app.modal.run mine.azure-api.net api.cloudflare.com"""


@pytest.mark.parametrize("host", f"{PROVIDERS} {OTHERS}".split())
def test_a_provider_is_a_host_that_only_serves_models(host):
    assert is_a_provider(host) == (host in PROVIDERS.split())


@pytest.mark.slow
def test_a_reused_answer_has_this_runs_price_and_needs_no_price_list(project, server):
    project.libraries = ("httpx2", "httpcore2")
    project.suite(f"""{ASK}
def test_case(potato_eval):
    import sys
    ask("hi")
    potato_eval.log_outputs("genai_prices" in sys.modules)
""")
    for price, cost, is_loaded in (("10,20,1", 0.0084, True), ("10,20,2", 0.0088, False), (None, GPT, False)):
        project.pytest("--potato-calls reuse" + (f" --potato-price gpt-4o-mini={price}" if price else "")).expect(0)
        assert usage(project)["test_case"]["usage.cost"] == cost
        assert project.results()["test_case"]["outputs"] == is_loaded
    assert len(server.seen) == 1
