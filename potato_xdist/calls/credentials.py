"""Keeps credentials out of the cache, and out of what tells one request from another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from potato_xdist.model.codec import digest
from potato_xdist.secrets.known import own_keys
from potato_xdist.secrets.names import is_credential_header, is_secret_name

_SHORTEST = 16  # characters of a credential
# These differ between requests, machines or versions of an SDK, and don't change the answer.
_PASSING = re.compile(
    r"user-agent|host|connection|accept.*|content-.*|x-stainless-.*|x-goog-api-client|x-server-timeout|(x-amz-)?date"
    r"|idempotency-key|.*(request|correlation)-id|traceparent|tracestate|baggage|.*-trace(-id)?|x-datadog-.*|(x-)?b3.*"
)
_TEXT_IN_JSON = re.compile(rb'"([^"\\]{1,50})"\s*:\s*"((?:[^"\\]++|\\.)*+)"')


def features(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Digests of the headers and the query's fields that an answer may depend on, as on a gateway's routing."""
    found = defaultdict(list)
    for name, value in fields:
        if not _PASSING.fullmatch(name.lower()) and not is_credential_header(name):
            found[name.lower()].append(value)
    return {name: digest(sorted(values)) for name, values in found.items()}


def credentials_in(fields: Iterable[tuple[str, str]]) -> list[str]:
    """The words of those headers and query fields that are named like secrets."""
    return [part for name, value in fields if is_secret_name(name) for part in value.replace(";", " ").split()]


def secrets_now(of_the_request: Sequence[str]) -> list[str]:
    """What the cache must not hold: the request's credentials, and the process's keys."""
    return [each for each in (*of_the_request, *own_keys()) if len(each) >= _SHORTEST]


def quotes_any(answer: bytes, secrets: Sequence[str]) -> bool:
    """Also in pieces, as a stream gives its text."""
    if not secrets:
        return False
    pieces: Mapping[bytes, list[bytes]] = defaultdict(list)
    for field, text in _TEXT_IN_JSON.findall(answer):
        pieces[field].append(text)
    texts = [answer, *(b"".join(each) for each in pieces.values() if len(each) > 1)]
    return any(secret.encode(errors="replace") in text for secret in secrets for text in texts)
