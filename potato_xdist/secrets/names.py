"""This module tells which names are those of secrets.

There are several rules, as a wrong guess costs more in some places than in others. In an error's text, blanking too
much does little harm, so that rule is broad. In the user's logged data it does harm, so those rules are narrow.
"""

import os
import re
from functools import lru_cache

# Logged values lose these fields.
SECRET_FIELDS = ("api_key", "authorization")
SECRET_HEADERS = ("api-key", "x-api-key", "x-goog-api-key")

# This finds the words of a name in any style: "api" and "Key" in apiKey, or "API" and "KEY" in API_KEY.
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# These two match a name's words, in lower case and joined by "_". The second lists the exceptions to the first.
# A new word in the first also needs its stem in `_STEMS` of patterns.py.
_SECRET_NAME = re.compile(
    r"(secrets?|passwords?|passwd|passphrase|credentials?|token|(api|access|secret|private|license)_?keys?"
    r"|(api|access|auth)_?tokens)(_|$)"
    r"|(^|_)(key|authorization|cookies?|jwt)(_|$)|(^|_)(auth|bearer|dsn|connection_string|webhook(_url)?)$"
    r"|_(pat|pwd|pass)$"
)
_ORDINARY_NAME = re.compile(
    r"(^|_)(max|min|num|per|first|next|eos|bos|pad|unk|sep|mask|stop|end)(_new|_input|_output)?_token"
    r"|(^|_)(sort|cache|answer|group|input|output|score|metric|label|partition|foreign|public)_key"
    r"|(^|_)(first|second|single|multi|one|two|min|max|must)_pass$|^(use|no|allow|enable|disable)_"
    r"|(?<!webhook)_(file|path|dir|url|uri|endpoint|name|column|field|type|mode|method|limit|count|budget|size|length|cost"
    r"|price|usage|ttl|timeout|enabled|threshold)$"
)

# Each of these serves one of the functions below.
_MAYBE_SECRET = re.compile(r"key|token|auth", re.IGNORECASE)
_SURELY_SECRET = re.compile(
    r"secret|pass(w|phrase)|auth|cookie|(api|access|private|refresh)[-_ ]?(key|token)", re.IGNORECASE
)
_SECRET_VARIABLE = re.compile(r"(TOKEN|SECRET|PASSWORD|(API|SECRET|ACCESS|PRIVATE)[-_]?KEY)$", re.IGNORECASE)
_LIKELY_SECRET_VARIABLE = re.compile(r"(_PASS|_PWD|PASSWD|PASSPHRASE|CONNECTION_STRING|WEBHOOK(_URL)?)$", re.IGNORECASE)
_CREDENTIAL_HEADER = re.compile(
    r"^key$|authorization|-auth$|api[-_]?key$|subscription-key$|token$|secret$|cookie|signature|^sig$"
)
_NEVER_A_LOOKUP_KEY = re.compile(
    r"API|ACCESS|AUTH|SECRET|PRIVATE|LICENSE|PASS|TOKEN|CRYPT|SIGN|MASTER|ADMIN|SESSION|SSH|APP_"
)
_WORD_OF_A_LOOKUP_KEY = re.compile(r"([A-Z]?[a-z]{1,15}|[A-Z]{1,15})\d{0,2}|\d{1,8}[A-Za-z]?|[A-Za-z0-9]{1,3}")


@lru_cache(maxsize=1_000)
def is_secret_name(name: str) -> bool:
    """Tell whether a name is like a secret's, by the broad rule."""
    # API_KEY, --api-key, apiKey and db_password are. MAX_TOKENS, sort_key, use_auth and API_KEY_FILE are not.
    words = "_".join(WORD.findall(name)).lower()
    return bool(_SECRET_NAME.search(words)) and not _ORDINARY_NAME.search(words)


def is_maybe_secret(name: str) -> bool:
    """Tell whether a name holds "key", "token" or "auth". This is the broadest rule, for values that look random."""
    return bool(_MAYBE_SECRET.search(name))


def is_surely_secret(name: str) -> bool:
    """Tell whether a secret's name leaves no doubt. A bare "key" or "token" is as often a dict's or a parser's."""
    return bool(_SURELY_SECRET.search(name))


def is_secret_variable(name: str) -> bool:
    """Tell whether a variable's value is taken out of logged values. This is the narrow rule."""
    # OPENAI_API_KEY, HF_TOKEN and DB_PASS are. GEMINI_KEY and SENTRY_DSN meet only the broad rule, and FIRST_PASS none.
    return bool(_SECRET_VARIABLE.search(name) or (_LIKELY_SECRET_VARIABLE.search(name) and is_secret_name(name)))


def is_credential_header(name: str) -> bool:
    """Tell whether a request's header or query field is named like one that only says who asks."""
    return bool(_CREDENTIAL_HEADER.search(name.lower()))


def is_url_signature(name: str) -> bool:
    """Tell whether a URL's query field is named like its signature, as X-Amz-Signature is."""
    return name.lower().endswith(("sig", "signature"))


def is_secret_setting(name: str, value: object) -> bool:
    """Tell whether a variable or an option holds a secret, or the path of one, as API_KEY_FILE does."""
    return is_secret_name(re.sub(r"(?i)[_-](file|path)$", "", name)) and not is_lookup_key(name, value)


def is_lookup_key(name: str, value: object) -> bool:
    """Tell whether a setting is a key to look something up by, and so no secret."""
    # The name must end in KEY, the rest of it must not hint at a secret, and the value must be made of plain words.
    # MODEL_KEY=gpt-4o-mini is one. API_KEY=small, MODEL_KEY=sk-abc and MODEL_KEY=Zq8vN3xL7pR2 are not.
    name = name.upper()
    if not name.endswith("KEY") or _NEVER_A_LOOKUP_KEY.search(name) or not isinstance(value, str | int):
        return False
    words = re.split(r"[-_./:]", str(value))
    return words[0] not in ("sk", "pk", "key") and all(map(_WORD_OF_A_LOOKUP_KEY.fullmatch, words))


def is_secret_file(path: str) -> bool:
    """Tell whether a file is named like one that holds secrets, as server.pem and credentials.json are."""
    stem, suffix = os.path.splitext(os.path.basename(path))
    return suffix in (".pem", ".key") or (stem in ("secrets", "credentials") and suffix != ".py")
