"""Requests and answers of each protocol as steps, and which step a call continues."""

import base64
import copy
import json
import random

import msgspec
import pytest
import tool_server
from tool_server import Reply

from potato_xdist.calls import protocols
from potato_xdist.calls.protocols import ANTHROPIC, CHAT, EMBEDDINGS, GEMINI, INTERACTIONS, RESPONSES
from potato_xdist.calls.steps import READERS, Conversations, FinishedCall
from potato_xdist.model.steps import Attachment, Message, Setup, ToolCall
from potato_xdist.model.usage import Call

PARIS, OSLO = (ToolCall("weather", f'{{"city":"{city}","unit":"C"}}') for city in ("Paris", "Oslo"))
LOOKING = Reply("Let me look.", [{"unit": "C", "city": "Paris"}, {"unit": "C", "city": "Oslo"}])
SERVERS = {
    CHAT: tool_server.chat,
    RESPONSES: tool_server.responses,
    ANTHROPIC: tool_server.anthropic,
    GEMINI: tool_server.gemini,
    INTERACTIONS: tool_server.interactions,
}
DATA = base64.b64encode(bytes(100)).decode()


class Case:
    def __init__(self):
        self.steps = []
        self._conversations = Conversations(self.steps.append)

    def call(self, protocol, request, answer=None, is_judge=False):
        """A list is a stream's events."""
        is_stream = isinstance(answer, list)
        content = "".join(f"data: {json.dumps(each)}\n\n" for each in answer) if is_stream else json.dumps(answer)
        read = protocols.read_answer(protocol, content.encode(), is_stream)
        figures = Call("m", 1, 1, 0.5, 2.0, is_judge=is_judge)
        self._conversations.add(FinishedCall(protocol, request, "m", read, figures))
        return self.steps[-1]

    def chat(self, messages, answer, **more):
        answer = assistant(answer) if isinstance(answer, str) else answer
        step = self.call(CHAT, {"messages": messages}, {"choices": [{"message": answer}]}, **more)
        return step.continues, [each.text for each in step.messages]


@pytest.fixture
def case():
    return Case()


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def calling(call_id, arguments="{}", text=None):
    return assistant(text) | {"tool_calls": [{"id": call_id, "function": {"name": "f", "arguments": arguments}}]}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def test_each_protocol_has_a_reader():
    assert set(READERS) == {each for each in vars(protocols).values() if isinstance(each, protocols.ApiProtocol)}


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("protocol", SERVERS, ids=lambda each: each.flavor)
def test_an_answer_with_parallel_tool_calls(case, protocol, is_streamed):
    step = case.call(protocol, {}, SERVERS[protocol]({"model": "m"}, LOOKING)[is_streamed])
    assert step.answer == Message("assistant", "Let me look.", (PARIS, OSLO))


@pytest.mark.parametrize("protocol", SERVERS, ids=lambda each: each.flavor)
def test_a_stream_that_was_left_keeps_the_text_so_far(case, protocol):
    _, events = SERVERS[protocol]({"model": "m"}, Reply("a" * 70, []))
    assert case.call(protocol, {}, events[:5]).answer.text in ("a" * 21, "a" * 28, "a" * 35)


def test_streamed_tool_calls_without_an_index_stay_apart(case):
    calls = [{"id": each.arguments, "function": msgspec.to_builtins(each)} for each in (PARIS, OSLO)]
    events = [{"choices": [{"delta": {"tool_calls": [each]}}]} for each in calls]
    assert case.call(CHAT, {}, events).answer.tool_calls == (PARIS, OSLO)


@pytest.mark.parametrize(
    "answer", [{"choices": [{"text": "a time"}]}, [{"choices": [{"text": x}]} for x in ("a ", "time")]]
)
def test_a_legacy_completion(case, answer):
    step = case.call(CHAT, {"prompt": "Once upon"}, answer)
    assert (step.messages, step.answer) == ([Message("user", "Once upon")], Message("assistant", "a time"))


@pytest.mark.parametrize(
    ("protocol", "asked", "answer"),
    [
        (EMBEDDINGS, {"input": "hi"}, {"data": [{"embedding": [0.5] * 25}]}),
        (EMBEDDINGS, {"input": ["hi"], "encoding_format": "base64"}, {"data": [{"embedding": DATA}]}),
        (GEMINI, {"content": {"parts": [{"text": "hi"}]}}, {"embedding": {"values": [0.5] * 25}}),
        (GEMINI, {"requests": [{"content": {"parts": [{"text": "hi"}]}}]}, {"embeddings": [{"values": [0.5] * 25}]}),
    ],
)
def test_of_an_embedding_only_the_size_is_kept(case, protocol, asked, answer):
    step = case.call(protocol, asked, answer)
    assert (step.messages, step.setup) == ([Message("user", "hi")], Setup())
    assert step.answer == Message("assistant", attachments=(Attachment("embedding", 25),))


@pytest.mark.parametrize(
    ("protocol", "block", "kind"),
    [
        (CHAT, {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}}, "image"),
        (CHAT, {"type": "input_audio", "input_audio": {"data": DATA, "format": "wav"}}, "audio"),
        (CHAT, {"type": "file", "file": {"file_data": f"data:application/pdf;base64,{DATA}"}}, "file"),
        (RESPONSES, {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"}, "image"),
        (ANTHROPIC, {"type": "image", "source": {"type": "base64", "data": DATA}}, "image"),
        (GEMINI, {"inlineData": {"mimeType": "audio/wav", "data": DATA}}, "audio"),
        (GEMINI, {"inline_data": {"mime_type": "image/png", "data": DATA}}, "image"),
        (INTERACTIONS, {"type": "document", "data": DATA}, "file"),
    ],
)
def test_of_an_attachment_only_the_size_is_kept(case, protocol, block, kind):
    blocks = [{"type": "text", "text": "see"}, block]
    fields = {
        RESPONSES: {"input": [user(blocks)]},
        GEMINI: {"contents": [{"parts": blocks}]},
        INTERACTIONS: {"input": blocks},
    }
    step = case.call(protocol, fields.get(protocol, {"messages": [user(blocks)]}))
    assert step.messages == [Message("user", "see", attachments=(Attachment(kind, 100),))]


def test_requests_that_say_the_same_give_the_same_step():
    cached = {"cache_control": {"type": "ephemeral"}}
    tools = [{"name": "a", "description": "first"}, {"name": "b", "description": "second"}]
    plain = {"system": "Be brief.", "messages": [user("hi")], "tools": tools, "top_p": 1, "temperature": 0}
    dressed = {
        "temperature": 0,
        "top_p": 1,
        "top_k": None,
        "stream": True,
        "metadata": {"user_id": "7"},
        "system": [{"type": "text", "text": "Be brief.", **cached}],
        "messages": [user([{"type": "text", "text": "hi", **cached}])],
        "tools": [tools[1] | cached, {"description": "first", "name": "a", "authorization_token": "t"}],
    }
    first, second, warmer = (Case().call(ANTHROPIC, each) for each in (plain, dressed, plain | {"temperature": 1}))
    assert msgspec.json.encode(first) == msgspec.json.encode(second) != msgspec.json.encode(warmer)
    assert (first.setup.system, json.loads(first.setup.tools)) == ("Be brief.", tools)
    assert first.setup.settings == {"temperature": 0, "top_p": 1}


def test_sub_agents_and_concurrent_conversations_each_continue_their_own(case):
    """All get the same call with the same id, as from a local server."""
    for name in "abc":
        assert case.chat([user(name)], calling("call_0")) == (None, [name])
    for name in "cab":
        history = [user(name), calling("call_0"), result("call_0", "found")]
        assert case.chat(history, "done") == ("abc".index(name), ["found"])


def test_equal_conversations_are_each_continued_once(case):
    case.chat([user("q")], "yes"), case.chat([user("q")], "yes")
    history = [user("q"), assistant("yes"), user("why?")]
    assert {case.chat(history, "so")[0], case.chat(history, "so")[0]} == {0, 1}


def test_an_answer_that_the_sdk_has_serialised_again_is_not_new(case):
    case.chat([user("q")], calling("1", '{"b": 1, "a": 2}', text="Let me look."))
    assert case.chat([user("q"), calling("other", '{"a":2,"b":1}'), result("other", "r")], "done") == (0, ["r"])
    assert case.steps[1].messages[0].result_of == ToolCall("f", '{"a":2,"b":1}')


LONG = "an answer that is long enough to be told from others"


@pytest.mark.parametrize(
    ("history", "new"),
    [
        ([user("q1"), assistant("a1"), user("q2"), assistant(LONG)], []),
        ([user("q2"), assistant(LONG)], []),
        ([user("a summary"), assistant(LONG)], ["a summary"]),
        ([user("q1, cut"), assistant("a1"), user("q2"), assistant(LONG)], ["q1, cut"]),
        ([user("q1"), assistant("a1"), user("q2"), assistant("reworded")], ["reworded"]),
    ],
    ids=["whole", "trimmed", "summarized", "rewritten", "reworded"],
)
def test_only_what_an_agent_changed_in_its_history_is_new(case, history, new):
    case.chat([user("q1")], "a1"), case.chat([user("q1"), assistant("a1"), user("q2")], LONG)
    assert case.chat([*history, user("q3")], "a3") == (1, [*new, "q3"])


def test_an_example_that_equals_an_earlier_answer_continues_nothing(case):
    example = [user("Is ice cold?"), assistant("yes")]
    case.chat([*example, user("Is fire hot?")], "yes")
    assert case.chat([*example, user("Is mud dry?")], "no") == (None, ["Is ice cold?", "yes", "Is mud dry?"])


@pytest.mark.parametrize(("is_judge", "continues"), [(True, None), (False, 0)])
def test_the_judge_does_not_continue_the_agents_conversation(case, is_judge, continues):
    case.chat([user("q")], LONG)
    assert case.chat([user("q"), assistant(LONG), user("Right?")], "yes", is_judge=is_judge)[0] == continues


def test_a_prompt_that_grows_by_each_answer_is_one_conversation(case):
    case.chat([user("Question: q")], "Action: look")
    assert case.chat([user("Question: q\nAction: look\nObservation: r")], "Done") == (0, ["Observation: r"])
    assert case.chat([user("Question: q, and another")], "Done")[0] is None


def test_a_setup_is_kept_only_where_it_changes(case):
    history = [user("q")]
    for system in ("triage", "triage", "billing"):
        case.chat([{"role": "system", "content": system}, *history], "a")
        history += [assistant("a"), user("q")]
    assert [(each.continues, each.setup) for each in case.steps] == [
        (None, Setup("triage")),
        (0, None),
        (1, Setup("billing")),
    ]


@pytest.mark.parametrize(
    ("first", "setup"),
    [
        ({"input": [{"role": "system", "content": "s"}, user("q")]}, None),
        ({"instructions": "s", "input": "q"}, Setup()),
    ],
    ids=["a system message is remembered", "instructions are not"],
)
def test_a_follow_up_by_id_gets_the_call_that_it_answers(case, first, setup):
    answer, _ = tool_server.responses({"model": "m"}, LOOKING)
    case.call(RESPONSES, first, answer), case.call(RESPONSES, {"input": "aside"}, {"id": "other", "output": []})
    output = {"type": "function_call_output", "call_id": answer["output"][2]["call_id"], "output": "cold"}
    step = case.call(RESPONSES, {"previous_response_id": answer["id"], "input": [output]})
    assert (step.continues, step.setup, step.messages) == (0, setup, [Message("tool", "cold", result_of=OSLO)])
    assert case.call(RESPONSES, {"previous_response_id": "of a fixture", "input": [output]}).continues is None


def test_a_conversation_that_the_provider_keeps_continues_its_latest_step(case):
    names = ["a", "b", {"id": "a"}, "a"]
    steps = [case.call(RESPONSES, {"conversation": name, "input": "q"}) for name in names]
    assert [each.continues for each in steps] == [None, None, 0, 2]


@pytest.mark.parametrize("is_repetitive", [False, True])
def test_a_conversation_of_100_turns_stores_under_twice_its_last_request(case, is_repetitive):
    history = [{"role": "system", "content": "Be brief. " * 100}, user("q")]
    for turn in range(100):
        name = "same" if is_repetitive else str(turn)
        case.chat(history, answer := calling(name, json.dumps({"page": name})))
        last_request = json.dumps({"messages": history})
        history = [*history, answer, result(name, f"page {name} " * 10)]
    assert [each.continues for each in case.steps] == [None, *range(99)]
    assert len(msgspec.json.encode(case.steps)) < 2 * len(last_request)


def damaged(value, rng):
    """A copy, with one value somewhere in it replaced."""
    value = holder = copy.deepcopy(value)
    while True:
        place = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not isinstance(holder[place], dict | list) or not holder[place] or rng.random() < 0.2:
            holder[place] = rng.choice([None, 7, "text", [], {}, [None], [[1]], {"type": 1}, True])
            return value
        holder = holder[place]


@pytest.mark.parametrize("protocol", SERVERS, ids=lambda each: each.flavor)
def test_a_damaged_request_or_answer_still_gives_a_step_of_the_right_types(case, protocol):
    rng, history = random.Random(1), [user([{"type": "text", "text": "q"}]), calling("1"), result("1", "r")]
    request = {
        "messages": history,
        "input": history,
        "contents": [{"parts": [{"text": "q"}]}],
        "tools": [{"name": "f"}],
    }
    request |= {"previous_response_id": "r", "system": "s"}
    for _ in range(300):
        answer = rng.choice(SERVERS[protocol]({"model": "m"}, LOOKING))
        step = case.call(protocol, damaged(request, rng), damaged(answer, rng))
        assert msgspec.json.decode(msgspec.json.encode(step), type=type(step)).cost == 0.5


def test_a_call_that_ends_while_another_is_added_comes_after_it():
    """As when the garbage collector closes a stream."""
    models = []

    def add(model):
        conversations.add(FinishedCall(CHAT, {}, model, protocols.Answer(None, None, False), Call.unknown(model, "")))

    def add_step(step):
        if step.model == "first":
            add("second")
        models.append(step.model)

    conversations = Conversations(add_step)
    add("first")
    assert models == ["first", "second"]
