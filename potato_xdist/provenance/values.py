"""Digests of settings' values, which hold no secret and are the same on every runner."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from potato_xdist.codec import digest
from potato_xdist.provenance.variables import is_plain_key
from potato_xdist.redaction import is_secret_name, without_secrets
from potato_xdist.text import escape_surrogates

_LOGIN = re.compile(r"(?<=://)\S*@")
_MAY_HOLD_A_SECRET = re.compile(r"[:= ]|[\w-]{20}")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def value_digest(value: object, root: Path) -> str:
    return digest(_plain(value, root))


def _plain(value: object, root: Path) -> object:
    if isinstance(value, Mapping):
        return {
            escape_surrogates(str(name)): _plain(each, root)
            for name, each in value.items()
            if not is_secret_name(str(name)) or is_plain_key(str(name), each)
        }
    if isinstance(value, list | tuple):
        return [_plain(each, root) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(value_digest(each, root) for each in value)
    if type(value).__repr__ is object.__repr__ and hasattr(value, "__dict__"):  # made by an option's `type`
        value = vars(value)
    text = _LOGIN.sub("", _ADDRESS.sub("", str(value)))
    if _MAY_HOLD_A_SECRET.search(text):
        text = without_secrets(text)
    if root.parent != root and str(root) in text:
        text = re.sub(rf"(?<![\w.]){re.escape(str(root))}({re.escape(os.sep)}|(?![\w.-]))", "", text)
    return escape_surrogates(text)
