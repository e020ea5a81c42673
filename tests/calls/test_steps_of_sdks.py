"""A tool-calling agent's steps are what the server received and sent, however the run is made."""

import json

import pytest
from libraries import NO_TELEMETRY
from optional import needs
from suites import ASK
from tool_server import ToolServer

import potato_xdist

PACKAGES = ("openai", "anthropic", "google", "langchain", "langchain_anthropic", "langchain_openai", "pydantic_ai")
needs_the_sdks = needs(*PACKAGES)

TOOL = '''
SYSTEM, QUESTION = "Be brief.", "How warm are Paris and Oslo?"
GPT, CLAUDE, GEMINI = "gpt-4o-mini", "claude-sonnet-4-5", "gemini-2.5-flash"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "unit": {"type": "string"}}}
WEATHER = {"name": "weather", "description": "Look up the weather."}

def weather(city: str, unit: str) -> str:
    """Look up the weather."""
    if os.environ.get("DIE_IN", "nothing") in os.environ["PYTEST_CURRENT_TEST"] and first_time():
        die()
    return f"{city} has {len(city)} degrees"

'''

BY_HAND = f"""{ASK}{TOOL}
import json

@pytest.mark.parametrize("n", range(4))
def test_agent(potato_eval, n):
    messages = [dict(role="system", content=SYSTEM), dict(role="user", content=QUESTION)]
    while True:
        messages.append(post("", messages=messages, tools=[dict(function=WEATHER)]).json()["choices"][0]["message"])
        if "tool_calls" not in messages[-1]:
            break
        for call in messages[-1]["tool_calls"]:
            found = weather(**json.loads(call["function"]["arguments"]))
            messages.append(dict(role="tool", tool_call_id=call["id"], content=found))
"""

SDKS = f"""{TOOL}
import asyncio, json, anthropic, openai, pydantic_ai
from google import genai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI
ASKED = dict(role="user", content=QUESTION)
FUNCTION = dict(WEATHER, parameters=SCHEMA)

def google():
    return genai.Client(api_key=os.environ["OPENAI_API_KEY"], http_options=dict(base_url=os.environ["URL"]))

async def chat(stream):
    completions, messages = openai.AsyncOpenAI().chat.completions, [dict(role="system", content=SYSTEM), ASKED]
    for _ in range(2):
        request = dict(model=GPT, messages=messages, tools=[dict(type="function", function=FUNCTION)])
        if stream:
            async with completions.stream(**request) as events:
                answer = await events.get_final_completion()
        else:
            answer = await completions.create(**request)
        messages.append(answer.choices[0].message)
        for call in messages[-1].tool_calls or []:
            messages.append(dict(role="tool", tool_call_id=call.id, content=weather(**json.loads(call.function.arguments))))

def responses(stream, by_id=False):
    more = dict(input=[ASKED])
    for _ in range(2):
        answer = openai.OpenAI().responses.create(
            model=GPT, instructions=SYSTEM, tools=[dict(FUNCTION, type="function")], stream=stream, **more)
        if stream:
            answer = list(answer)[-1].response
        results = [dict(type="function_call_output", call_id=each.call_id, output=weather(**json.loads(each.arguments)))
                   for each in answer.output[1:]]
        more = dict(input=results, previous_response_id=answer.id) if by_id else dict(input=[ASKED, *answer.output, *results])

def responses_by_id(stream):
    responses(stream, by_id=True)

def claude(stream):
    client, messages = anthropic.Anthropic(), [ASKED]
    for _ in range(2):
        request = dict(model=CLAUDE, max_tokens=99, system=SYSTEM, messages=messages, tools=[dict(WEATHER, input_schema=SCHEMA)])
        if stream:
            with client.messages.stream(**request) as events:
                answer = events.get_final_message()
        else:
            answer = client.messages.create(**request)
        results = [dict(type="tool_result", tool_use_id=each.id, content=weather(**each.input)) for each in answer.content[1:]]
        messages += [dict(role="assistant", content=answer.content), dict(role="user", content=results)]

def gemini(stream):
    with google() as client:
        chat = client.chats.create(model=GEMINI, config=dict(system_instruction=SYSTEM, tools=[weather]))
        list(chat.send_message_stream(QUESTION)) if stream else chat.send_message(QUESTION)

def interactions(stream):
    with google() as client:
        request = dict(model=GEMINI, system_instruction=SYSTEM, tools=[dict(FUNCTION, type="function")])
        answer = client.interactions.create(**request, input=QUESTION)
        results = [dict(type="function_result", call_id=each.id, result=weather(**each.arguments)) for each in answer.steps[1:]]
        answer = client.interactions.create(**request, input=results, previous_interaction_id=answer.id, stream=stream)
        if stream:
            list(answer)

def langchain(model, stream):
    agent = create_agent(model, [weather], system_prompt=SYSTEM)
    list(agent.stream(dict(messages=[ASKED]), stream_mode="messages" if stream else "values"))

def langchain_gpt(stream):
    langchain(ChatOpenAI(model=GPT), stream)

def langchain_claude(stream):
    langchain(ChatAnthropic(model=CLAUDE), stream)

async def pydantic(model, stream):
    async def read(context, events):
        async for _ in events:
            pass

    agent = pydantic_ai.Agent(model, instructions=SYSTEM, tools=[weather])
    await agent.run(QUESTION, event_stream_handler=read if stream else None)

def pydantic_gpt(stream):
    return pydantic("openai-chat:" + GPT, stream)

def pydantic_claude(stream):
    return pydantic("anthropic:" + CLAUDE, stream)

loop = asyncio.new_event_loop()

@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("agent", [chat, responses, responses_by_id, claude, gemini, interactions, langchain_gpt,
                                   langchain_claude, pydantic_gpt, pydantic_claude])

def test_agent(potato_eval, agent, stream):
    if running := agent(stream):
        loop.run_until_complete(running)
"""  # noqa: E501

PARIS, OSLO = ({"name": "weather", "arguments": f'{{"city":"{city}","unit":"C"}}'} for city in ("Paris", "Oslo"))


@pytest.fixture
def server(project):
    pytest.importorskip("genai_prices")
    project.libraries = ("httpx2", "httpcore2", "requests", "genai_prices.data")
    with ToolServer() as server:
        project.env = server.env | NO_TELEMETRY
        project.env |= {"POTATO_EVAL_EXPERIMENT": "d", "POTATO_EVAL_MODEL_HOST": server.env["URL"]}
        yield server


def steps(project):
    """Each case's in the newest record, without what says how this run got them."""
    rows = potato_xdist.load(store=project.store).rows()
    return {row["id"]: [each | {"seconds": None, "is_reused": None} for each in row["steps"] or ()] for row in rows}


def check_the_conversation(name, first, second):
    def brief(message):
        return {field: value for field, value in message.items() if value}

    results = [("Paris has 5 degrees", PARIS), ("Oslo has 4 degrees", OSLO)]
    if "[gemini" in name:  # whose SDK wraps a function's result
        results = [(f'{{"result":"{text}"}}', call) for text, call in results]
    assert first["setup"]["system"] == "Be brief."
    assert len(json.loads(first["setup"]["tools"])) == 1
    assert "Look up the weather." in first["setup"]["tools"]
    assert [*map(brief, first["messages"])] == [{"role": "user", "text": "How warm are Paris and Oslo?"}]
    assert brief(first["answer"]) == {"role": "assistant", "text": "Let me look.", "tool_calls": [PARIS, OSLO]}
    assert (first.get("continues"), second["continues"], second.get("setup")) == (None, 0, None)
    assert [*map(brief, second["messages"])] == [{"role": "tool", "text": x, "result_of": call} for x, call in results]
    assert brief(second["answer"]) == {"role": "assistant", "text": "Paris has 5 degrees and Oslo has 4 degrees."}
    assert first["cost"] == second["cost"] > 0


def concurrently(project):
    project.pytest("--potato-calls watch --potato-concurrency 2").expect(0)


def in_parts(project):
    for done in project.parts(2, "--potato-calls watch --potato-run-id split"):
        done.expect(0)
    project.command("merge").expect(0)


def from_the_cache(project):
    project.pytest("--potato-calls offline").expect(0, "0 made")


def after_a_kill(project):
    """It dies between a case's two calls."""
    project.env["DIE_IN"] = list(steps(project))[2]
    assert project.pytest("--potato-calls watch").code == -9
    project.pytest("--potato-calls watch --potato-resume").expect(0)


WAYS = [concurrently, in_parts, from_the_cache, after_a_kill]


@pytest.mark.parametrize("run_again", WAYS)
def test_an_agents_steps_are_the_same_however_it_is_run(project, server, run_again):
    project.suite(BY_HAND).pytest("--potato-calls reuse").expect(0, "8 made")
    serial = steps(project)
    for name, each in serial.items():
        check_the_conversation(name, *each)
    run_again(project)
    assert (len(project.records()), steps(project)) == (2, serial)


@needs_the_sdks
@pytest.mark.slow
@pytest.mark.new_interpreter
def test_every_sdks_steps_are_what_the_server_received_and_sent(project, server):
    project.suite(SDKS).pytest("--potato-calls reuse").expect(0, "20 passed", "40 made")
    serial = steps(project)
    assert (len(serial), len(server.seen)) == (20, 40)
    for name, each in serial.items():
        check_the_conversation(name, *each)
    for count, run_again in enumerate(WAYS, 2):
        run_again(project)
        assert (len(project.records()), steps(project)) == (count, serial), run_again.__name__


def test_conversations_on_several_threads_of_a_case_stay_apart(project, server):
    project.suite(f"""{ASK}
from concurrent.futures import ThreadPoolExecutor

def talk(name):
    messages = []
    for turn in range(3):
        messages.append(dict(role="user", content=f"{{name}} {{turn}}"))
        messages.append(dict(role="assistant", content=ask("", messages=messages)))

def test_case(potato_eval):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, "abcd"))
""")
    project.pytest("--potato-calls watch").expect(0)
    [found] = steps(project).values()
    texts = [" + ".join(message["text"] for message in each["messages"]) for each in found]
    links = {text: texts[each["continues"]] for text, each in zip(texts, found, strict=True) if text[-1] != "0"}
    assert links == {f"{name} {turn}": f"{name} {turn - 1}" for name in "abcd" for turn in (1, 2)}


def test_an_answer_that_cannot_be_read_fails_no_test(project, server):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    post("garble")
    post("hi")
""")
    project.pytest("--potato-calls watch").expect(0, "1 passed")
    [(garbled, control)] = steps(project).values()
    assert (garbled["messages"][0]["text"], garbled.get("answer")) == ("garble", None)
    assert control["answer"]["text"] == "Let me look."


@pytest.mark.parametrize(
    ("options", "count"), [("--potato-budget 5", 0), ("--potato-budget 5 --potato-calls watch", 1)]
)
def test_steps_are_kept_only_if_calls_were_asked_for(project, server, options, count):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    post("hi")
""").pytest(options).expect(0, "1 made")
    assert [len(each) for each in steps(project).values()] == [count]


def test_a_key_that_only_the_client_holds_is_in_no_step(project, server):
    project.suite(f"""{ASK}
client.headers["authorization"] = "Bearer " + "plainwords" * 2

def test_case(potato_eval):
    post("say " + "plainwords" * 2 + " and " + "otherwords" * 2)
""")
    project.pytest("--potato-calls watch").expect(0)
    [[step]] = steps(project).values()
    assert step["messages"][0]["text"] == "say <redacted> and otherwordsotherwords"


def test_a_step_says_whose_call_it_was_and_who_answered(project, server):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    ask("question")
    with potato_eval.judging():
        ask("Is it right?")
""")
    project.pytest("--potato-calls watch").expect(0)
    [found] = steps(project).values()
    assert [each.get("is_judge", False) for each in found] == [False, True]
    assert {(each["answered_by"], each["fingerprint"]) for each in found} == {("gpt-4o-mini", "fp_1")}
