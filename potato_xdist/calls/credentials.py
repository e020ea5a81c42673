"""Keeps credentials out of the cache, and out of what tells one request from another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from potato_xdist.model.codec import digest
from potato_xdist.secrets.known import is_distinctive, known_secrets, own_keys
from potato_xdist.secrets.names import is_credential_header, is_secret_name

# With these a client logs in to a provider. They may be renewed at any time, from a source that we don't see.
_LOGINS = re.compile(r"key|sig|.*(authorization|cookie|signature).*|.*(api[-_]?|subscription-)key|x-amz-security-token")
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
        if not _PASSING.fullmatch(name.lower()) and not _only_says_who_asks(name, value):
            found[name.lower()].append(value)
    return {name: digest(sorted(values)) for name, values in found.items()}


def _only_says_who_asks(name: str, value: str) -> bool:
    """A name alone doesn't show that: X-Tenant-Token may choose whose documents the model reads."""
    if _LOGINS.fullmatch(name.lower()):
        return True
    return is_credential_header(name) and not known_secrets().isdisjoint([value, value.removeprefix("Bearer ")])


def credentials_in(fields: Iterable[tuple[str, str]]) -> list[str]:
    """The words of those headers and query fields that are named like secrets."""
    return [part for name, value in fields if is_secret_name(name) for part in value.replace(";", " ").split()]


def secrets_now(of_the_request: Sequence[str]) -> list[str]:
    """What the cache must not hold: the request's credentials, and the process's keys."""
    return [*filter(is_distinctive, of_the_request), *own_keys()]


def quotes_any(answer: bytes, secrets: Sequence[str]) -> bool:
    """Also in pieces, as a stream gives its text."""
    if not secrets:
        return False
    pieces: Mapping[bytes, list[bytes]] = defaultdict(list)
    for field, text in _TEXT_IN_JSON.findall(answer):
        pieces[field].append(text)
    texts = [answer, *(b"".join(each) for each in pieces.values() if len(each) > 1)]
    return any(secret.encode(errors="replace") in text for secret in secrets for text in texts)
