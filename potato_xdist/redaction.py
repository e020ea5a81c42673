"""Keeps secrets out of the error texts that we store."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from potato_xdist.text import shorten, utf8

_SHORTEST_SECRET = 8

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These match a name's words, in lower case and joined by "_".
_SECRET_NAME = re.compile(
    r"(secrets?|passwords?|passwd|passphrase|credentials?|token|(api|access|secret|private|license)_?keys?"
    r"|(api|access|auth)_?tokens)(_|$)"
    r"|(^|_)(key|authorization|cookies?|jwt)(_|$)|(^|_)(auth|bearer|dsn|connection_string)$|_(pat|pwd|pass)$"
)
_ORDINARY_NAME = re.compile(
    r"(^|_)(max|min|num|per|first|next|eos|bos|pad|unk|sep|mask|stop|end)(_new|_input|_output)?_token"
    r"|(^|_)(sort|cache|answer|group|input|output|score|metric|label|partition|foreign|public)_key"
    r"|(^|_)(first|second|single|multi|one|two|min|max|must)_pass$|^(use|no|allow|enable|disable)_"
    r"|_(file|path|dir|url|uri|endpoint|name|column|field|type|mode|method|limit|count|budget|size|length|cost"
    r"|price|usage|ttl|timeout|enabled|threshold)$"
)


def is_secret_name(name: str) -> bool:
    """Whether a variable or an option is named like a secret: API_KEY, --api-key and apiKey are, MAX_TOKENS is not."""
    words = "_".join(_WORD.findall(name)).lower()
    return bool(_SECRET_NAME.search(words)) and not _ORDINARY_NAME.search(words)


def redact(text: str, fixtures: Mapping[str, Any] = {}) -> str:
    """Blank out any text that a fixture holds, and the environment's secrets."""
    text = text[:100_000]
    secrets = {value for name, value in os.environ.items() if is_secret_name(name)}
    secrets.update(_texts_in(list(fixtures.values()), depth=4))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "<redacted>")
    return utf8(shorten(text, 2_000))


def _texts_in(value: Any, depth: int) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif depth:
        try:
            members = (
                value
                if isinstance(value, list | tuple)
                else (value if isinstance(value, dict) else vars(value)).values()
            )
            children = list(members)[:100]
        except Exception:  # nothing that we can look into
            return
        for child in children:
            yield from _texts_in(child, depth - 1)
