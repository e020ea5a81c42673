"""Which requests are model calls, and what their answers say of usage, completeness and rate limits."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

import orjson

from potato_xdist.model.results import Json


class ApiProtocol(NamedTuple):
    """Its owner, and the name of the extractors for it in `genai-prices`. Some are named "default" instead."""

    provider: str
    flavor: str


CHAT, RESPONSES = ApiProtocol("openai", "chat"), ApiProtocol("openai", "responses")
EMBEDDINGS, ANTHROPIC = ApiProtocol("openai", "embeddings"), ApiProtocol("anthropic", "anthropic")
GEMINI, INTERACTIONS = ApiProtocol("google", "default"), ApiProtocol("google", "interactions")

# Each has an ending of the path, and a field of the body, since other services have /messages and /responses too.
_PROTOCOLS = (
    (r"/completions$", ("messages", "prompt"), CHAT),
    (r"/responses$", ("input", "model", "prompt"), RESPONSES),
    (r"/embeddings$", ("input",), EMBEDDINGS),
    (r"/messages$|/anthropic/models/[^/]+:(stream)?[rR]awPredict$", ("max_tokens",), ANTHROPIC),
    (r":(streamG|g)enerateContent$|:(embedContent|batchEmbedContents)$", ("contents", "content", "requests"), GEMINI),
    (r"/v1\w*/(.+/)?interactions$", ("input", "model"), INTERACTIONS),
)
_PATTERNS = [(re.compile(path), fields, protocol) for path, fields, protocol in _PROTOCOLS]
# Paths that give a model call away, even on a host that isn't known to serve models.
_CALL_PATHS = re.compile(
    r"/chat/completions$|/(v1|deployments/[^/]+)/(completions|responses|embeddings|messages)(/compact|/batches)?$"
    r"|/models/[^/]+:\w*([cC]ontents?|[pP]redict)|/model/.+/(invoke|converse)"  # Gemini, Vertex and Bedrock
    r"|/api/(chat|generate|embed(dings)?)$|/v[12]/(chat|embed|rerank)$"  # Ollama and Cohere
    r"|/images/(generations|edits)$|/audio/(speech|transcriptions|translations)$"
)
_FREE = re.compile(
    r"(/count[_-]tokens(:rawPredict)?|:(count|compute)Tokens|/input_tokens|/tokenize"
    r"|/(v1\w*|openai)/files|/moderations|/token|/traces/ingest)$"
)
_MODEL_IN_PATH = re.compile(r"/(?:models|deployments)/([^/:]+)")
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_FINAL_REFUSAL = re.compile(
    rb"insufficient_quota|billing_(hard_limit|not_active)|credit balance|spend_limit|usage limits|PerDay|-per-day"
    rb"|Request too large"  # for a whole minute's allowance of tokens
)


def protocol_of(path: str, body: bytes) -> tuple[ApiProtocol, Json] | None:
    """For a POST: its protocol and its parsed body, if it is a call that we can read."""
    for pattern, fields, protocol in _PATTERNS:
        if pattern.search(path):
            request = _parsed(body)
            return (protocol, request) if any(field in request for field in fields) else None
    return None


def looks_like_a_call(path: str) -> bool:
    """By its path alone. That can only add suspicion: a POST to a model host counts unless it `is_free`."""
    return bool(_CALL_PATHS.search(path))


def is_free(path: str) -> bool:
    """Whether a POST to this path of a model host costs nothing."""
    return bool(_FREE.search(path))


def model_asked_for(path: str, request: Json) -> str:
    in_path = _MODEL_IN_PATH.search(path)
    return str(request.get("model") or request.get("agent") or (in_path[1] if in_path else ""))


class Answer(NamedTuple):
    model: str | None
    usage: Json | None  # None if it gives none, or not the final one
    is_whole: bool  # not an error, and not cut short
    is_error: bool = False
    states: Sequence[Json] = ()  # the document, or those of a stream's events


def events(stream: bytes) -> list[bytes]:
    """A stream's whole events, each with its ending."""
    ends = [match.end() for match in _EVENT_END.finditer(stream)]
    return [stream[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def read_answer(protocol: ApiProtocol, content: bytes, is_stream: bool) -> Answer:
    parts = list(_data_of(content)) if is_stream else _documents(content)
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
    has_ended = any(map(_is_last, states)) if is_stream else bool(states) and not _is_pending(states[-1])
    final_usage = usage if has_ended and usage else None
    return Answer(str(model) if model else None, final_usage, has_ended and not is_error, is_error, states)


def _state_in(part: Json) -> Json:
    """Some events wrap the answer as it stands."""
    if part.get("type") == "message_start" and isinstance(part.get("message"), dict):
        return dict(part["message"])
    if isinstance(part.get("interaction"), dict):
        return {**part["interaction"], "event_type": part.get("event_type")}
    return part["response"] if isinstance(part.get("response"), dict) else part


def _documents(content: bytes) -> list[Any]:
    """Gemini answers with a list where it is asked to stream, but not as events."""
    with suppress(orjson.JSONDecodeError):
        found = orjson.loads(content)
        return objects_in(found if isinstance(found, list) else [found])
    return []


def _data_of(stream: bytes) -> Iterator[Json]:
    for event in events(stream + b"\n\n"):
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:"))
        if part := _parsed(data):
            yield part


def _parsed(data: bytes) -> Json:
    return next(iter(_documents(data)), {})


def objects_in(value: Any) -> list[Json]:
    """Of what should be a list of them."""
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def choices_of(state: Json) -> list[Json]:
    return objects_in(state.get("choices") or state.get("candidates"))


def _is_error(state: Json) -> bool:
    in_a_choice = any(each.get("error") or each.get("finish_reason") == "error" for each in choices_of(state))
    has_failed = state.get("type") == "error" or state.get("object") == "error" or state.get("status") == "failed"
    return bool(state.get("error") or has_failed or in_a_choice)


def _is_pending(state: Json) -> bool:
    return state.get("status") in ("queued", "in_progress")


def _is_last(state: Json) -> bool:
    """litellm closes an Anthropic stream before `message_stop`, so that is not what counts."""
    if "event_type" in state:  # an interaction's status may change before its usage is final
        return bool(state["event_type"] == "interaction.completed")
    is_blocked = "blockReason" in str(state.get("promptFeedback", ""))
    is_finished = any(each.get("finish_reason") or each.get("finishReason") for each in choices_of(state))
    is_final = state.get("status") in ("completed", "incomplete") or state.get("type") == "message_delta"
    return is_blocked or is_finished or is_final


def is_final_refusal(headers: Mapping[str, str], content: bytes) -> bool:
    """Whether a 429 says that waiting won't help."""
    return headers.get("x-should-retry") == "false" or bool(_FINAL_REFUSAL.search(content))


def retry_after(headers: Mapping[str, str], content: bytes) -> float | None:
    """The seconds that a 429 asks for: in a header, as a number or a date, or in Gemini's body."""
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
