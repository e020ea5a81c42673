"""What is stored of a case's parameters.

By their digest, a baseline can tell that an id now stands for another case. Their values are for people to read, where
the case logged no inputs.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import orjson
import pytest

from potato_xdist.datasets.rows import Row
from potato_xdist.model.codec import unchosen
from potato_xdist.model.results import Json, short_digest
from potato_xdist.plugin.collection import markers
from potato_xdist.secrets.in_errors import redactor
from potato_xdist.secrets.in_unlogged import redact_unlogged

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
