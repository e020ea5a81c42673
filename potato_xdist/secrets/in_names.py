"""Keeps secrets out of the names that baselines, the history and comments hold: ids, tags, groups, variants and keys.

It finds the same secrets as `in_values`. But names must stay apart, so each secret gives way to its own digest:
test_login[hunter22-admin] becomes test_login[redacted-1f0c5e9a77b2-admin], in every process and run.
"""

import hashlib
import re
from functools import lru_cache

from potato_xdist.secrets.in_values import find_secrets
from potato_xdist.secrets.shapes import looks_random
from potato_xdist.secrets.spans import MARK, blank

_STAND_IN = re.compile(rf"redacted-[0-9a-f]{{12}}|{MARK}")
_UNGUESSABLE = 20  # characters of a secret that looks random
_SLOW_ROUNDS = 100_000


def redact_name(name: str) -> str:
    """A name as it is written. One that has been through this before stays as it is."""
    # What looks like a URL's password across "::", as in test[http://host]::me@example.com, is two names.
    spans = find_secrets(name, boundary="::")
    if not spans:
        return name
    return blank(name, [(start, end) for start, end in spans if not _STAND_IN.search(name, start, end)], _stand_in)


def redact_id(case_id: str) -> str:
    """Like `redact_name`, but the test's file stays, as we look for it by that path."""
    path, separator, name = case_id.partition(".py::")
    return path + separator + redact_name(name) if separator else redact_name(case_id)


def _stand_in(secret: str) -> str:
    """Of characters that -k, a threshold and a shell all take as they are."""
    # A dataset may hold thousands of made-up keys, and nobody can guess one, so only the rest need to be slow.
    is_unguessable = len(secret) >= _UNGUESSABLE and looks_random(secret)
    return f"redacted-{secret_digest(secret, 1 if is_unguessable else _SLOW_ROUNDS)}"


@lru_cache(maxsize=1_000)
def secret_digest(text: str, rounds: int = _SLOW_ROUNDS) -> str:
    """Slow, so that trying passwords against it is too.

    The salt is fixed, as every worker and run must agree, and as baselines hold these digests.
    """
    data = text.encode(errors="backslashreplace")
    return hashlib.pbkdf2_hmac("sha256", data, b"potato-xdist class", rounds, dklen=6).hex()
