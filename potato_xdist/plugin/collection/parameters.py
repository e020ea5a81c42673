"""A second name for each case, from its function's name and its parameters' values. The cache finds answers by it.

Finds each case's variant under --potato-by, and the input that it shares with the other variants.

What is stored of a case's parameters.

By their digest, a baseline can tell that an id now stands for another case. Their values are for people to read, where
the case logged no inputs.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import pytest

from potato_xdist.calls.cache import Signature
from potato_xdist.datasets.rows import Row
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest, plain, unchosen
from potato_xdist.model.results import Json, Variant, function_of, short_digest, without_trial
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.secrets.in_errors import redactor
from potato_xdist.secrets.in_values import redact_id, redact_name, redact_unlogged
from potato_xdist.util.files import escape_as_in_ids
from potato_xdist.util.text import escape_surrogates, listing, unescape_letters


class Signatures:
    """Sees all the cases of each function as pytest makes them, so that no selection changes a signature."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._siblings: dict[pytest.Item, Sequence[pytest.Item]] = {}
        self._known: dict[pytest.Item, Signature] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        made = yield
        if isinstance(made, list):
            self._siblings.update(dict.fromkeys(made, tuple(made)))
        return made

    def of(self, item: pytest.Item) -> Signature:
        if item not in self._known:
            siblings = self._siblings.get(item, [item])
            file, _, function = escape_surrogates(function_of(item.nodeid)).partition("::")
            names = _names(function, siblings)
            in_use = frozenset(names.values())
            self._known |= {each: Signature(name, in_use, file, self._root) for each, name in names.items()}
        return self._known[item]


def _names(function: str, cases: Sequence[pytest.Item]) -> dict[pytest.Item, str]:
    """A different name for each of a function's cases and trials."""
    digests: dict[int, str] = {}  # by each value's identity, as many cases share one
    twins = defaultdict(list)
    for case in cases:
        values = {markers.TRIAL: 0, **markers.parameters(case)}
        digests |= {id(value): digest(plain(value)) for value in values.values() if id(value) not in digests}
        twins[digest([function, {name: digests[id(value)] for name, value in values.items()}])].append(case)

    # Cases whose values look equal are told apart by the ids that the user gave them, and else by their order.
    # So with the rows [A, B, A], the last is "the second A", however many other rows are inserted.
    names = {}
    for shared, equals in twins.items():
        seen: Counter[str] = Counter()
        for case in equals:
            given = _given_id(case) if len(equals) > 1 else ""
            names[case] = digest([shared, given, seen[given]])
            seen[given] += 1
    return names


def _given_id(case: pytest.Item) -> str:
    """Its id, less what pytest made of a parameter's position, as in row3."""
    arguments = "|".join(map(re.escape, markers.parameters(case)))
    return re.sub(rf"\b({arguments})\d+\b", "", escape_surrogates(without_trial(case.name)))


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


_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
_ROOM = 4_000  # characters of each parameter


class _Known(NamedTuple):
    value: object  # held, so that no other value gets its identity
    digest: str | None
    as_given: bytes | None  # its JSON, if it is small and a test could change it


class Parameters:
    def __init__(self) -> None:
        # Both by each value's identity: many cases share one, and an earlier case may have changed it since.
        self._known: dict[int, _Known] = {}
        self._shown: dict[tuple[str, int], Json] = {}

    def digest(self, item: pytest.Item, row: Row | None, id_column: str | None) -> str | None:
        """Of those that JSON can hold, or None if there are none. `row` is the case's row of `@cases`."""
        values = {name: value for name, value in markers.parameters(item).items() if name != markers.TRIAL}
        digests = {name: self._know(value).digest for name, value in values.items() if name != "case" or row is None}
        if row is not None:
            digests["case"] = _digest({column: cell for column, cell in row.items() if column != id_column})
        return _digest(digests) if any(digests.values()) else None

    def shown(self, item: pytest.Item) -> Json | None:
        """Return them by name as the test was given them, but without secrets. None if there are none."""
        shown: Json = {}
        for name, value in markers.parameters(item).items():
            if name == markers.TRIAL or name.startswith("__"):  # such as pytest-repeat's counter
                continue
            if (name, id(value)) not in self._shown:
                known = self._know(value)
                data = orjson.loads(known.as_given) if known.as_given else unchosen(value)
                self._shown[name, id(value)] = redact_unlogged({name: data}, _ROOM, self._redactor)
            shown |= self._shown[name, id(value)]
        return shown or None

    @cached_property
    def _redactor(self) -> Callable[[str], str]:
        """One serves for the whole run, as the parameters are older than any secret that a test may set later."""
        return lru_cache(maxsize=256)(redactor())  # the same names come with each case

    def _know(self, value: object) -> _Known:
        if id(value) not in self._known:
            data = _as_json(value)
            as_given = None
            if data and len(data) <= _ROOM and isinstance(value, list | dict):
                with suppress(orjson.JSONEncodeError):  # unlike `data`, it must not drop a named tuple's names
                    as_given = orjson.dumps(value)
            self._known[id(value)] = _Known(value, short_digest(data) if data else None, as_given)
        return self._known[id(value)]


def _digest(value: object) -> str | None:
    data = _as_json(value)
    return short_digest(data) if data else None


def _as_json(value: object) -> bytes | None:
    with suppress(orjson.JSONEncodeError):
        return orjson.dumps(value, _fields_of_a_model, _OPTIONS)
    return None


def _fields_of_a_model(value: Any) -> Any:
    """Of a pydantic model, or a named tuple. For anything else it raises."""
    return list(value) if isinstance(value, tuple) else type(value).model_dump(value)
