"""Keeps secrets out of errors, tracebacks and comments. Logged values have a narrower rule, in `in_values`."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from potato_xdist.secrets.known import LONGEST, SHORTEST, known_secrets, secrets_in
from potato_xdist.secrets.labels import find_by_label
from potato_xdist.secrets.names import is_secret_name
from potato_xdist.secrets.shapes import find_by_shape, looks_random
from potato_xdist.secrets.spans import Span, blank, occurrences
from potato_xdist.util.text import escape_surrogates, shorten

_RUN = re.compile(rf"[A-Za-z0-9+/_-]{{{SHORTEST},}}")  # of the characters that keys are made of


def redact(text: str, fixtures: Mapping[str, Any] = {}) -> str:
    """An error's text as we store it: without secrets or any text that a fixture holds, and short."""
    return escape_surrogates(shorten(without_secrets(text[:LONGEST], fixtures), 2_000))


def without_secrets(text: str, fixtures: Mapping[str, Any] = {}) -> str:
    """An error's text or a comment, without whatever may be a secret, and without any text that a fixture holds."""
    return redactor(fixtures)(text)


def redactor(fixtures: Mapping[str, Any] = {}) -> Callable[[str], str]:
    """Return `without_secrets` for many texts in a row. It looks the secrets up once."""
    held = set(_texts_in(dict(fixtures), "", depth=4))
    secrets = known_secrets() | {secret for name, value in held for secret in secrets_in(name, value)}
    # monkeypatch holds the names of variables, and an error about a missing one should name it.
    others = {value.strip() for _, value in held if not (value.isupper() and is_secret_name(value))}
    literals = {spelling for secret in secrets for spelling in _spellings(secret)}
    literals.update(other for other in others if len(other) >= SHORTEST)
    pieces = _pieces_of(secrets)

    def redacted(text: str) -> str:
        spans = [*occurrences(text, literals), *_find_pieces(text, pieces), *find_by_shape(text), *find_by_label(text)]
        return blank(text, spans)

    return redacted


def _texts_in(value: Any, name: object, depth: int) -> Iterator[tuple[str, str]]:
    """Each text inside a value, with the name that it goes by."""
    if isinstance(value, str):
        yield name if isinstance(name, str) and len(name) < 100 else "", value
    elif depth:
        try:
            if isinstance(value, tuple):  # such as (header, value)
                children = list(zip((name, *value[:100]), value, strict=False))
            elif isinstance(value, list):
                children = [(name, each) for each in value[:100]]
            else:
                children = list((value if isinstance(value, dict) else vars(value)).items())
        except Exception:  # nothing that we can look into
            return
        for child_name, child in children[:100]:
            yield from _texts_in(child, child_name, depth - 1)


@lru_cache(maxsize=1_000)
def _spellings(secret: str) -> frozenset[str]:
    """The ways in which an error may spell a secret."""
    data = secret.encode(errors="replace")
    escaped = {secret, repr(secret)[1:-1], repr(data)[2:-1], json.dumps(secret)[1:-1], secret.replace("/", r"\/")}
    encoded = {quote(data), quote(data, safe=""), quote_plus(data), base64.b64encode(data).decode()}
    return frozenset({*escaped, *(repr(each)[1:-1] for each in escaped), *encoded})


def _pieces_of(secrets: Iterable[str]) -> set[str]:
    """What may be left of a random secret that was cut short or wrapped."""
    runs = [run for secret in secrets for run in _RUN.findall(secret) if looks_random(run)]
    return {run[at : at + SHORTEST] for run in runs for at in range(len(run) - SHORTEST + 1)}


def _find_pieces(text: str, pieces: set[str]) -> Iterator[Span]:
    if not pieces:
        return
    for run in _RUN.finditer(text):
        for at in range(run.start(), run.end() - SHORTEST + 1):
            if text[at : at + SHORTEST] in pieces:
                yield at, at + SHORTEST
