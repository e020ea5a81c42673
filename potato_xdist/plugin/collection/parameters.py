"""This module reads a case's parameters, for two uses.

Under --potato-by, one parameter names the case's variant, and the others name the input that the variants share.

A result also stores its case's parameters. By their digest, a baseline can tell that an id has come to stand for
another case. Their values are for people to read, where the case logged no inputs.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import orjson
import pytest

from potato_xdist.datasets.rows import Row
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest, plain_without_reprs
from potato_xdist.model.results import Json, Variant, function_of, short_digest, without_trial
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.secrets.in_errors import redactor
from potato_xdist.secrets.in_values import redact_id, redact_name, redact_unlogged
from potato_xdist.util.files import escape_as_in_ids
from potato_xdist.util.text import escape_surrogates, listing, unescape_letters

_MAX_VARIANTS = 100
_LONGEST_NAME = 80  # characters of a variant's name
_JSON_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
_MAX_CHARACTERS = 4_000  # of each parameter that is shown


def find_variants(
    by: str, cases: Mapping[pytest.Item, str], is_gated: bool
) -> tuple[dict[pytest.Item, Variant], list[str]]:
    """Return the variant of each case that has the parameter `by`, and the names of all the variants.

    `cases` gives each eval case's name. The variants' names are in the order of the parameter's values.
    """
    # With --potato-by=model, t.py::test_a[peru-small-trial1] has the variant "model=small", and the input
    # t.py::test_a[peru]. So it is paired with t.py::test_a[peru-large-trial1].
    functions: dict[str, list[Any]] = defaultdict(list)
    for item, name in cases.items():
        if by in markers.parameters(item):
            functions[function_of(name)].append(item)
    if cases and not functions and is_gated:
        raise _no_such_parameter(by, cases)
    variants: dict[pytest.Item, Variant] = {}
    first_indexes: dict[str, int] = {}  # among the parameter's values, by the variant's name
    for function, items in functions.items():
        for item, (value, rest_of_id) in zip(items, _split_ids(by, items), strict=True):
            name = escape_surrogates(f"{by}={_shortened(redact_name(value))}")
            input_id = f"{function}[{rest_of_id}]" if rest_of_id else function
            if markers.TRIAL in item.callspec.params:
                input_id = without_trial(input_id)
            variants[item] = Variant(name, redact_id(input_id))
            index = item.callspec.indices[by]
            first_indexes[name] = min(index, first_indexes.get(name, index))
    count = len(first_indexes)
    if count > _MAX_VARIANTS:
        raise UsageError(f"--potato-by={by} gives {count:,} variants, and {_MAX_VARIANTS} is the most. Use tags.")
    return variants, sorted(first_indexes, key=lambda name: (first_indexes[name], name))


def _no_such_parameter(by: str, cases: Iterable[pytest.Item]) -> UsageError:
    names = {name for item in cases for name in markers.parameters(item)}
    known = sorted(name for name in names - {markers.TRIAL} if not name.startswith("__"))
    choices = f"Choose from: {listing(known, 30)}." if known else "None has any: parametrize them, or drop it."
    return UsageError(
        f"--potato-by={by}: no selected eval test has such a parameter. {choices} "
        "To try out a few tests, add --potato-no-gate."
    )


def _split_ids(by: str, items: list[Any]) -> Iterator[tuple[str, str]]:
    """For each test of one function, yield the name of its value of `by`, and its id without that value."""
    # Each `parametrize` adds one piece to a test's id. With by="model":
    #
    #     the pieces            how `model` is parametrized        the result
    #     ["peru", "small"]     by itself, as "small"              ("small", "peru")
    #     ["peru", "model0"]    by itself, as an object            ("model0", "peru")
    #     ["peru-small"]        with the country, as "small"       ("small", "peru")
    #     ["peru-model0"]       with the country, as an object     UsageError
    #
    # The last two rows suppose that each model comes with several countries.
    values = [item.callspec.params[by] for item in items]
    ids = [pytest_compat.id_pieces(item) for item in items]
    texts = [_as_text(value) for value in values]
    identities = [id(value) if text is None else text for value, text in zip(values, texts, strict=True)]
    place = _place_of_own_piece(by, identities, ids, first_text=texts[0])
    for item, text, pieces in zip(items, texts, ids, strict=True):
        if place is not None:
            name = text if text is not None and _is_in(text, pieces[place]) else unescape_letters(pieces[place])
            yield name, "-".join(pieces[:place] + pieces[place + 1 :])
        elif text is not None:
            yield text, re.sub(_pattern_in_an_id(text), "", "-".join(pieces), count=1).strip("-")
        else:
            raise UsageError(f"--potato-by={by}: its values have no names in {item.nodeid}. Parametrize it by itself.")


def _place_of_own_piece(
    by: str, identities: Sequence[object], ids: list[list[str]], first_text: str | None
) -> int | None:
    """Return the index of the piece of the ids that changes exactly when the value of `by` does, or None.

    `identities` tells the tests' values apart, and `first_text` is the first test's value as text. If several pieces
    fit, as when there is only one test, one that shows the value or the parameter's name is preferred.
    """
    places = range(min(map(len, ids)))
    fitting = [place for place in places if _is_one_to_one(identities, [pieces[place] for pieces in ids])]
    for place in fitting:
        if _is_in(first_text, ids[0][place]) or by in ids[0][place]:
            return place
    return fitting[0] if fitting else None


def _is_one_to_one(identities: Sequence[object], pieces: Sequence[str]) -> bool:
    return len(set(zip(identities, pieces, strict=True))) == len(set(identities)) == len(set(pieces))


def _as_text(value: object) -> str | None:
    """Return a simple value as text, or None for an object, whose text may differ from run to run."""
    return str(value) if value is None or isinstance(value, str | int | float | Enum) else None


def _pattern_in_an_id(text: str) -> str:
    """Return a regular expression that finds this value between the dashes of an id."""
    return rf"(^|-){re.escape(escape_as_in_ids(text))}(?=-|$)"


def _is_in(text: str | None, piece: str) -> bool:
    return text is not None and (text == piece or bool(re.search(_pattern_in_an_id(text), piece)))


def _shortened(name: str) -> str:
    """Cut a long name, and keep it unique with a digest. A parameter's value may be a whole prompt."""
    return name if len(name) <= _LONGEST_NAME else f"{' '.join(name.split())[:40]}...{digest(ascii(name))[:6]}"


class _ParameterValue(NamedTuple):
    """A `_ParameterValue` is one value of a parameter, as it was before any test could change it."""

    value: object  # It is held, so that no other value gets its identity.
    digest: str | None  # None if JSON can't hold it
    as_given: bytes | None  # its JSON, if it is small and a test could change it


class Parameters:
    """A `Parameters` gives the digest and the readable form of each case's parameters."""

    def __init__(self) -> None:
        # Both are keyed by a value's identity. Many cases share one value, and an earlier case may have changed it.
        self._known: dict[int, _ParameterValue] = {}
        self._shown: dict[tuple[str, int], Json] = {}

    def digest(self, item: pytest.Item, row: Row | None, id_column: str | None) -> str | None:
        """Return one digest of the case's parameters that JSON can hold, or None if it has no such parameter.

        `row` is the case's row of `@cases`, if it has one. Its `id_column` is left out of the digest.
        """
        digests: dict[str, str | None] = {}
        for name, value in markers.parameters(item).items():
            if name != markers.TRIAL and (name != "case" or row is None):
                digests[name] = self._look_up(value).digest
        if row is not None:
            digests["case"] = _digest({column: cell for column, cell in row.items() if column != id_column})
        return _digest(digests) if any(digests.values()) else None

    def shown(self, item: pytest.Item) -> Json | None:
        """Return the case's parameters as the test was given them, without secrets. Return None if it has none."""
        shown: Json = {}
        for name, value in markers.parameters(item).items():
            if name == markers.TRIAL or name.startswith("__"):  # pytest-repeat's counter has such a name.
                continue
            if (name, id(value)) not in self._shown:
                known = self._look_up(value)
                data = orjson.loads(known.as_given) if known.as_given else plain_without_reprs(value)
                self._shown[name, id(value)] = redact_unlogged({name: data}, _MAX_CHARACTERS, self._redactor)
            shown |= self._shown[name, id(value)]
        return shown or None

    @cached_property
    def _redactor(self) -> Callable[[str], str]:
        """One redactor serves the whole run, as the parameters are older than any secret that a test may set."""
        return lru_cache(maxsize=256)(redactor())  # The same names come with each case.

    def _look_up(self, value: object) -> _ParameterValue:
        if id(value) not in self._known:
            data = _as_json(value)
            as_given = None
            if data and len(data) <= _MAX_CHARACTERS and isinstance(value, list | dict):
                with suppress(orjson.JSONEncodeError):  # Unlike `data`, this must not drop a named tuple's names.
                    as_given = orjson.dumps(value)
            self._known[id(value)] = _ParameterValue(value, short_digest(data) if data else None, as_given)
        return self._known[id(value)]


def _digest(value: object) -> str | None:
    data = _as_json(value)
    return short_digest(data) if data else None


def _as_json(value: object) -> bytes | None:
    with suppress(orjson.JSONEncodeError):
        return orjson.dumps(value, _fields_of_a_model, _JSON_OPTIONS)
    return None


def _fields_of_a_model(value: Any) -> Any:
    """Return the fields of a pydantic model or a named tuple, for orjson. Raise for anything else."""
    return list(value) if isinstance(value, tuple) else type(value).model_dump(value)
