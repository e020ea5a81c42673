"""This module keeps secrets out of errors, tracebacks, comments and steps.

It removes whatever may be a secret. Logged values have a narrower rule, in `in_values`. Throughout, `fixtures` has the
values of a test's fixtures by name. A client or a login among them may hold a secret that no variable has, so their
texts are removed too, apart from those that read as names.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from potato_xdist.secrets.known import LONGEST_SEARCH, SHORTEST_SECRET, known_secrets, secrets_in
from potato_xdist.secrets.names import is_secret_name
from potato_xdist.secrets.patterns import Span, blank, find_by_label, find_by_shape, looks_random, occurrences
from potato_xdist.util.text import escape_surrogates, shorten

_KEY_LIKE_RUN = re.compile(rf"[A-Za-z0-9+/_-]{{{SHORTEST_SECRET},}}")  # a run of the characters that keys are made of
_WORD_OF_A_NAME = re.compile(r"[A-Z]?[a-z]{1,15}(?:[A-Z][a-z]{2,15}){0,6}|[A-Z]{1,15}|[A-Za-z0-9]{0,3}")
_SAYS_SECRET = re.compile(r"secret|^(sk|pk|key)[-_]", re.IGNORECASE)


def redact(text: str, fixtures: Mapping[str, Any] = {}) -> str:
    """Return an error's text as we store it: without secrets, and short."""
    return escape_surrogates(shorten(without_secrets(text[:LONGEST_SEARCH], fixtures), 2_000))


def without_secrets(text: str, fixtures: Mapping[str, Any] = {}) -> str:
    """Return a text without whatever may be a secret."""
    return redactor(fixtures)(text)


def redactor(fixtures: Mapping[str, Any] = {}) -> Callable[[str], str]:
    """Return a function like `without_secrets` for many texts in a row, which looks the secrets up only once."""
    held_texts = set(_texts_in(dict(fixtures), "", depth=4))
    secrets = known_secrets() | {secret for held in held_texts for secret in secrets_in(held.name, held.text)}
    suspects = {held.text.strip() for held in held_texts if held.is_within_a_secret or not _is_a_name(held.text)}
    # A secret is looked for in every spelling and in pieces, and a mere suspect only as it is.
    literals = {spelling for secret in secrets for spelling in _spellings(secret)}
    literals.update(suspect for suspect in suspects if len(suspect) >= SHORTEST_SECRET)
    pieces = _pieces_of(secrets)

    def redacted(text: str) -> str:
        spans = [*occurrences(text, literals), *_find_pieces(text, pieces), *find_by_shape(text), *find_by_label(text)]
        return blank(text, spans)

    return redacted


class _HeldText(NamedTuple):
    """A `_HeldText` is a text that was found somewhere inside a fixture's value."""

    text: str
    name: str  # of the fixture, key or attribute that holds it
    is_within_a_secret: bool  # Something further out is named like a secret, as in credentials["admin"].


def _is_a_name(text: str) -> bool:
    """Tell whether a text reads as the name of a tool, a model or a variable, which an error must be able to quote.

    search_flights, getWeather, gpt-4o-mini and OPENAI_API_KEY are names. hunter22, my-secret-value and "open sesame"
    are not. A password of plain words is taken for one, unless what holds it is named like a secret.
    """
    if text.isupper() and is_secret_name(text):  # `monkeypatch` holds the names of variables.
        return True
    words = re.split(r"[-_./]+", text)
    return len(text) <= 64 and not _SAYS_SECRET.search(text) and all(map(_WORD_OF_A_NAME.fullmatch, words))


def _texts_in(value: Any, name: object, depth: int, is_within_a_secret: bool = False) -> Iterator[_HeldText]:
    """Yield each text inside a value that goes by `name`, down to `depth` levels and up to 100 members at each."""
    label = name if isinstance(name, str) and len(name) < 100 else ""
    if isinstance(value, str):
        yield _HeldText(value, label, is_within_a_secret)
    elif depth:
        try:
            if isinstance(value, tuple) and hasattr(value, "_fields"):
                children = list(zip(value._fields, value, strict=True))
            elif isinstance(value, tuple) and len(value) == 2:  # In (header, value), the first names the second.
                children = [(name, value[0]), (value[0], value[1])]
            elif isinstance(value, list | tuple):
                children = [(name, item) for item in value[:100]]
            else:
                children = list((value if isinstance(value, dict) else vars(value)).items())
        except Exception:  # It is nothing that we can look into.
            return
        is_within_a_secret = is_within_a_secret or is_secret_name(label)
        for child_name, child in children[:100]:
            yield from _texts_in(child, child_name, depth - 1, is_within_a_secret)


@lru_cache(maxsize=1_000)
def _spellings(secret: str) -> frozenset[str]:
    """Return the ways in which an error may spell a secret: plain, escaped once or twice, in a URL or in base64."""
    data = secret.encode(errors="replace")
    escaped = {secret, repr(secret)[1:-1], repr(data)[2:-1], json.dumps(secret)[1:-1], secret.replace("/", r"\/")}
    encoded = {quote(data), quote(data, safe=""), quote_plus(data), base64.b64encode(data).decode()}
    return frozenset({*escaped, *(repr(spelling)[1:-1] for spelling in escaped), *encoded})


def _pieces_of(secrets: Iterable[str]) -> set[str]:
    """Return what may be left of the random secrets if they are cut short or wrapped."""
    # "Zq8vN3xL7pR2" has five pieces of 8 characters, from "Zq8vN3xL" to "N3xL7pR2". So an error that shows only
    # "Zq8vN3xL7..." loses that too.
    runs = [run for secret in secrets for run in _KEY_LIKE_RUN.findall(secret) if looks_random(run)]
    return {run[at : at + SHORTEST_SECRET] for run in runs for at in range(len(run) - SHORTEST_SECRET + 1)}


def _find_pieces(text: str, pieces: set[str]) -> Iterator[Span]:
    """Yield each place where the text holds one of the pieces."""
    if not pieces:
        return
    for run in _KEY_LIKE_RUN.finditer(text):
        for at in range(run.start(), run.end() - SHORTEST_SECRET + 1):
            if text[at : at + SHORTEST_SECRET] in pieces:
                yield at, at + SHORTEST_SECRET
