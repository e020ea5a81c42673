"""Which of the variables that were looked up are the project's."""

import re
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from potato_xdist.provenance.imports import is_own

_NAME = re.compile(r"[A-Z][A-Z0-9_]+")


def of_lookup(name: str | None, callers: Sequence[CodeType]) -> Iterator[str]:
    """The project's code looked it up, or gave its name to a library that did.

    Where that code copied or searched the whole environment, the names and prefixes that it spells out count.
    """
    own = [code for code in callers if is_own(code.co_filename) and not code.co_filename.startswith("<")]
    if name is not None:
        if callers[0] in own or any(name in code.co_consts for code in own):
            yield name.upper()
    elif callers[0] in own:
        names = (each for each in callers[0].co_consts if isinstance(each, str) and _NAME.fullmatch(each))
        yield from (f"{each}*" if each.endswith("_") else each for each in names)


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
