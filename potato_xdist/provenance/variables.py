"""Which of the variables that were looked up are the project's."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType
from typing import Any

from potato_xdist.provenance.imports import is_of_python, is_own
from potato_xdist.secrets.in_errors import without_secrets

_NAME = re.compile(r"[A-Z][A-Z0-9_]+")
_REFERENCE = re.compile(r"\$\{?(\w+)")


def is_the_projects(name: str | None, callers: Sequence[CodeType]) -> bool:
    """The project's code made this lookup, or gave the name to a library that did. Without a name, it is a copy."""
    own = [code for code in callers if is_own(code.co_filename) and not code.co_filename.startswith("<")]
    if name is None:
        return callers[0] in own
    outside_python = next((code for code in callers if not is_of_python(code.co_filename)), None)
    return outside_python in own or any(name in code.co_consts for code in own)


def spelled_out(texts: Iterable[str]) -> Iterator[str]:
    """The names and prefixes among a module's strings, which may be looked up in a copy of the environment."""
    names = (text for text in texts if _NAME.fullmatch(text) and without_secrets(text) == text)
    return (f"{name}*" if name.endswith("_") else name for name in names)


def referred_to(values: Iterable[str]) -> Iterator[str]:
    """As in MODEL=gpt-${SIZE}."""
    return (name.upper() for value in values for name in _REFERENCE.findall(value))


def of_settings_classes(known: set[type]) -> Iterator[str]:
    """Those that the project's pydantic-settings classes read. It skips the classes in `known`, and adds to it."""
    base = getattr(sys.modules.get("pydantic_settings"), "BaseSettings", None)
    classes: list[Any] = [base] if base else []
    for each in classes:  # which grows
        classes += each.__subclasses__()
        if each not in known and is_own(getattr(sys.modules.get(each.__module__), "__file__", None) or "<frozen"):
            yield from map(str.upper, _names_of_fields(each))
        known.add(each)


def _names_of_fields(settings: Any) -> Iterator[str]:
    prefix, nesting = settings.model_config.get("env_prefix", ""), settings.model_config.get("env_nested_delimiter")
    for name, field in settings.model_fields.items():
        aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
        spellings = [getattr(alias, "path", [alias])[0] for alias in aliases if alias]
        for spelling in (*spellings, *(prefix + each for each in (name, *spellings))):
            yield spelling
            if nesting:
                yield f"{spelling}{nesting}*"
