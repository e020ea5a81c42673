"""The real SDKs. These fail if one of them changes so that its calls become invisible."""

import model_server
import pytest
from optional import needs
from suites import usage

from potato_xdist.calls import protocols

needs_the_sdks = needs("openai", "anthropic", "google", "litellm", "langchain_anthropic", "pydantic_ai", "boto3")

SUITE = """
import asyncio, anthropic, litellm, openai
from google import genai
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
URL, KEY = os.environ["URL"], os.environ["OPENAI_API_KEY"]
GPT, CLAUDE, GEMINI = "gpt-4o-mini", "claude-sonnet-4-5", "gemini-2.5-flash"
HI = [{"role": "user", "content": "hi"}]
CHAT, MESSAGE = dict(model=GPT, messages=HI), dict(model=CLAUDE, messages=HI, max_tokens=9)
STREAM = dict(stream=True, stream_options={"include_usage": True})
old = openai.OpenAI()  # made at import

def google():
    return genai.Client(api_key=KEY, http_options={"base_url": URL})

def text(pieces):
    return "".join(each.choices[0].delta.content or "" for each in pieces if each.choices)

async def every(stream):
    return [each async for each in stream]

async def later(call, then):
    return then(await call)

async def gemini(client, is_stream):
    if is_stream:
        return "".join(each.text or "" for each in await every(await client.aio.models.generate_content_stream(model=GEMINI, contents="hi")))
    return (await client.aio.models.generate_content(model=GEMINI, contents="hi")).text

def with_google(use):
    with google() as client:
        return use(client.models)

ASKED = dict(model=GEMINI, input="hi")

def deltas(events):
    return "".join(each.delta.text for each in events if each.event_type == "step.delta")

def interact(stream):
    with google() as client:
        answer = client.interactions.create(**ASKED, stream=stream)
        return deltas(answer) if stream else answer.output_text

async def interact_async(client, stream):
    answer = await client.aio.interactions.create(**ASKED, stream=stream)
    return deltas(await every(answer)) if stream else answer.output_text

async def claude_stream():
    async with anthropic.AsyncAnthropic().messages.stream(**MESSAGE) as stream:
        return await stream.get_final_text()

async def streamed(call):
    return text(await every(await call))

async def agent_stream(model):
    async with Agent(model).run_stream("hi") as result:
        return await result.get_output()

LITE = dict(model=f"anthropic/{CLAUDE}", messages=HI, api_base=URL)
CALLS = {
    "gpt-chat": lambda: old.chat.completions.create(**CHAT).choices[0].message.content,
    "gpt-chat-stream": lambda: text(old.chat.completions.create(**CHAT, **STREAM)),
    "gpt-chat-async": lambda: later(openai.AsyncOpenAI().chat.completions.create(**CHAT), lambda r: r.choices[0].message.content),
    "gpt-chat-async-stream": lambda: streamed(openai.AsyncOpenAI().chat.completions.create(**CHAT, **STREAM)),
    "gpt-responses": lambda: old.responses.create(model=GPT, input="hi").output_text,
    "gpt-responses-stream": lambda: [*old.responses.create(model=GPT, input="hi", stream=True)][-1].response.output_text,
    "embeddings": lambda: f"answer {old.embeddings.create(model='text-embedding-3-small', input='hi').data[0].embedding}",
    "claude": lambda: anthropic.Anthropic().messages.create(**MESSAGE).content[0].text,
    "claude-async-stream": claude_stream,
    "gemini": lambda: with_google(lambda models: models.generate_content(model=GEMINI, contents="hi").text),
    "gemini-stream": lambda: with_google(lambda models: [*models.generate_content_stream(model=GEMINI, contents="hi")][0].text),
    "gemini-async": lambda: gemini(google(), False),
    "gemini-async-stream": lambda: gemini(google(), True),
    "gemini-interactions": lambda: interact(False),
    "gemini-interactions-stream": lambda: interact(True),
    "gemini-interactions-async": lambda: interact_async(google(), False),
    "gemini-interactions-async-stream": lambda: interact_async(google(), True),
    "gpt-litellm": lambda: litellm.completion(**CHAT).choices[0].message.content,
    "claude-litellm-stream": lambda: text(litellm.completion(**LITE, stream=True)),
    "claude-litellm-async": lambda: later(litellm.acompletion(**LITE), lambda r: r.choices[0].message.content),
    "claude-litellm-async-stream": lambda: streamed(litellm.acompletion(**LITE, stream=True)),
    "gpt-langchain": lambda: ChatOpenAI(model=GPT).invoke("hi").content,
    "gpt-langchain-stream": lambda: "".join(each.content for each in ChatOpenAI(model=GPT, stream_usage=True).stream("hi")),
    "claude-langchain-async": lambda: later(ChatAnthropic(model=CLAUDE).ainvoke("hi"), lambda r: r.content),
    "gpt-pydantic-ai": lambda: later(Agent(f"openai-chat:{GPT}").run("hi"), lambda r: r.output),
    "claude-pydantic-ai-stream": lambda: agent_stream(f"anthropic:{CLAUDE}"),
}
loop = asyncio.new_event_loop()

@pytest.mark.parametrize("name", CALLS)
def test_call(potato_eval, name):
    answer = CALLS[name]()
    potato_eval.log_outputs(answer := loop.run_until_complete(answer) if asyncio.iscoroutine(answer) else answer)
    assert "answer" in answer
"""  # noqa: E501
# By each maker's published prices, for 600 new, 400 cached and 100 output tokens.
COSTS = {"gpt": 0.00018, "claude": 0.00342, "gemini": 0.000442, "embeddings": 0.000022}


@pytest.mark.slow
@pytest.mark.new_interpreter
@needs_the_sdks
def test_every_sdks_calls_are_counted_priced_and_replayed(project, server):
    project.suite(SUITE).pytest("--potato-calls reuse").expect(0, "26 passed", "model calls: 26 made")
    first, outputs = usage(project), [each["outputs"] for each in project.results().values()]
    for name, scores in first.items():
        cost = COSTS[name.partition("[")[2].rstrip("]").partition("-")[0]]
        assert (name, scores["usage.calls"], scores["usage.tokens"], scores["usage.cost"]) == (name, 1, 1100, cost)
    done = project.pytest("--potato-calls offline --potato-concurrency 2").expect(0, "0 made; 26 reused")
    assert (len(server.seen), usage(project), "not forked" in done.out) == (26, first, False)
    assert [each["outputs"] for each in project.results().values()] == outputs


UNREAD = """
import anthropic, boto3, openai
URL, GPT, HI = os.environ["URL"], "gpt-4o-mini", [{"role": "user", "content": "hi"}]
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc"
MESSAGE = dict(model="claude-sonnet-4-5", messages=HI, max_tokens=9)
BATCH = dict(input_file_id="f", endpoint="/v1/responses", completion_window="24h")
gpt, claude = openai.OpenAI(), anthropic.Anthropic()
bedrock = boto3.client("bedrock-runtime", "us-east-1", endpoint_url=URL, aws_access_key_id="a", aws_secret_access_key="b")
CALLS = {
    "compact": lambda: gpt.responses.compact(model=GPT, input="hi"),
    "gpt-batch": lambda: gpt.batches.create(**BATCH),
    "claude-batch": lambda: claude.messages.batches.create(requests=[{"custom_id": "1", "params": MESSAGE}]),
    "bedrock": lambda: bedrock.converse(modelId=PROFILE, messages=[{"role": "user", "content": [{"text": "hi"}]}]),
    "free-gpt": lambda: gpt.responses.input_tokens.count(model=GPT, input="hi"),
    "free-claude": lambda: claude.messages.count_tokens(model="claude-sonnet-4-5", messages=HI),
    "free-bedrock": lambda: bedrock.count_tokens(modelId="m", input={"invokeModel": {"body": b"{}"}}),
}
@pytest.mark.parametrize("name", CALLS)
def test_call(potato_eval, name):
    gpt.chat.completions.create(model=GPT, messages=HI)
    CALLS[name]()
"""  # noqa: E501


@pytest.mark.slow
@pytest.mark.new_interpreter
@needs_the_sdks
def test_an_sdks_call_that_we_cannot_read_is_unknown_and_is_not_sent_offline(project, server):
    project.env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULTS_MODE": "legacy"}
    project.suite(UNREAD).pytest("--potato-calls reuse").expect(0, "7 passed", "4 calls of unknown cost")
    for name, scores in usage(project).items():
        assert (name, scores.get("usage.cost")) == (name, COSTS["gpt"] if "free" in name else None)
    assert len(server.seen) == 14
    project.pytest("--potato-calls offline").expect(1, "3 passed", "can't run with --potato-calls=offline")
    assert len(server.seen) == 14 + 3


@pytest.mark.slow
@needs("openai", "anthropic", "google")
def test_the_servers_answers_have_the_fields_that_the_sdks_declare():
    from anthropic.types import Usage
    from google.genai.interactions import Usage as InteractionUsage
    from google.genai.types import GenerateContentResponseUsageMetadata
    from openai.types import CompletionUsage
    from openai.types.responses import ResponseUsage

    def has_only_declared_fields(model):
        inner = [each for _, each in model if hasattr(each, "model_extra")]
        return not model.model_extra and all(map(has_only_declared_fields, inner))

    for kind, given in (
        (CompletionUsage, model_server.CHAT_USAGE),
        (ResponseUsage, model_server.RESPONSES_USAGE),
        (Usage, model_server.ANTHROPIC_USAGE),
        (GenerateContentResponseUsageMetadata, model_server.GEMINI_USAGE),
        (InteractionUsage, model_server.INTERACTIONS_USAGE),
    ):
        assert has_only_declared_fields(kind.model_validate(given))


@pytest.mark.parametrize(
    "headers",
    [{"retry-after": "2"}, {"retry-after": "0.5"}, {"retry-after-ms": "1500"}, {"retry-after": "soon"}, {}, "a date"],
)
@needs("openai", "httpx2")
def test_retry_after_is_read_as_the_openai_sdk_reads_it(headers):
    import email.utils
    import time

    import httpx2
    import openai

    if headers == "a date":
        headers = {"retry-after": email.utils.formatdate(time.time() + 30, usegmt=True)}
    theirs = openai.OpenAI(api_key="none")._parse_retry_after_header(httpx2.Headers(headers))
    assert protocols.retry_after(headers, b"") == (theirs and pytest.approx(theirs, abs=1))
