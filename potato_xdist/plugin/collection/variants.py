"""Finds each case's variant under --potato-by, and the input that it shares with the other variants."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from typing import Any

import pytest

from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest
from potato_xdist.model.results import Variant, function_of, without_trial
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.secrets.in_names import redact_id, redact_name
from potato_xdist.util.portable import escape_as_in_ids
from potato_xdist.util.text import escape_surrogates, listing, unescape_letters

MAX_VARIANTS = 100
_LONGEST_NAME = 80


def find(by: str, cases: Mapping[pytest.Item, str], is_gated: bool) -> tuple[dict[pytest.Item, Variant], list[str]]:
    """From each eval case's name. Returns the variants' names too, in the order of the parameter's values."""
    functions: dict[str, list[Any]] = defaultdict(list)
    parameters: set[str] = set()
    for item, name in cases.items():
        own = markers.parameters(item)
        parameters.update(own)
        if by in own:
            functions[function_of(name)].append(item)
    if cases and not functions and is_gated:
        known = sorted(name for name in parameters - {markers.TRIAL} if not name.startswith("__"))
        choices = f"Choose from: {listing(known, 30)}." if known else "None has any: parametrize them, or drop it."
        raise UsageError(
            f"--potato-by={by}: no selected eval test has such a parameter. {choices} "
            "To try out a few tests, add --potato-no-gate."
        )
    found: dict[pytest.Item, Variant] = {}
    places: dict[str, int] = {}
    for function, items in functions.items():
        for item, (value, rest) in zip(items, _split_ids(by, items), strict=True):
            name = escape_surrogates(f"{by}={_short(redact_name(value))}")
            shared = f"{function}[{rest}]" if rest else function
            shared = without_trial(shared) if markers.TRIAL in item.callspec.params else shared
            found[item] = Variant(name, redact_id(shared))
            index = item.callspec.indices[by]
            places[name] = min(index, places.get(name, index))
    if len(places) > MAX_VARIANTS:
        raise UsageError(f"--potato-by={by} gives {len(places):,} variants, and {MAX_VARIANTS} is the most. Use tags.")
    return found, sorted(places, key=lambda name: (places[name], name))


def _split_ids(by: str, items: list[Any]) -> Iterator[tuple[str, str]]:
    """Each test's value, as text, and its id without that."""
    values = [item.callspec.params[by] for item in items]
    ids = [pytest_compat.id_pieces(item) for item in items]
    texts = [_as_text(value) for value in values]
    kinds = [id(value) if text is None else text for value, text in zip(values, texts, strict=True)]
    # A `parametrize` of its own gives each value one piece of the id.
    own = [place for place in range(min(map(len, ids))) if _is_one_to_one(kinds, [each[place] for each in ids])]
    place = max(own, key=lambda place: _is_in(texts[0], ids[0][place]) or by in ids[0][place], default=None)
    for item, text, pieces in zip(items, texts, ids, strict=True):
        if place is not None:
            name = text if text is not None and _is_in(text, pieces[place]) else unescape_letters(pieces[place])
            yield name, "-".join(pieces[:place] + pieces[place + 1 :])
        elif text is not None:
            yield text, re.sub(_in_an_id(text), "", "-".join(pieces), count=1).strip("-")
        else:
            raise UsageError(f"--potato-by={by}: its values have no names in {item.nodeid}. Parametrize it by itself.")


def _is_one_to_one(kinds: Sequence[object], pieces: Sequence[str]) -> bool:
    return len(set(zip(kinds, pieces, strict=True))) == len(set(kinds)) == len(set(pieces))


def _as_text(value: object) -> str | None:
    return str(value) if value is None or isinstance(value, str | int | float | Enum) else None


def _in_an_id(text: str) -> str:
    return rf"(^|-){re.escape(escape_as_in_ids(text))}(?=-|$)"


def _is_in(text: str | None, piece: str) -> bool:
    return text is not None and (text == piece or bool(re.search(_in_an_id(text), piece)))


def _short(name: str) -> str:
    """A whole prompt may be the value."""
    return name if len(name) <= _LONGEST_NAME else f"{' '.join(name.split())[:40]}...{digest(ascii(name))[:6]}"
