"""A digest of a case's parameters, by which a baseline can tell that an id now stands for another case."""

from contextlib import suppress
from typing import Any

import orjson
import pytest

from potato_xdist.datasets.rows import Row
from potato_xdist.model.results import short_digest
from potato_xdist.plugin.collection import markers

_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS


class ParameterDigests:
    def __init__(self) -> None:
        # By each value's identity: many cases share one, and an earlier case may have changed it since.
        self._known: dict[int, tuple[object, str | None]] = {}

    def of(self, item: pytest.Item, row: Row | None, id_column: str | None) -> str | None:
        """Of those that JSON can hold, or None if there are none. `row` is the case's row of `@cases`."""
        values = {name: value for name, value in markers.parameters(item).items() if name != markers.TRIAL}
        digests = {name: self._of_value(value) for name, value in values.items() if name != "case" or row is None}
        if row is not None:
            digests["case"] = _digest({column: cell for column, cell in row.items() if column != id_column})
        return _digest(digests) if any(digests.values()) else None

    def _of_value(self, value: object) -> str | None:
        if id(value) not in self._known:
            self._known[id(value)] = value, _digest(value)
        return self._known[id(value)][1]


def _digest(value: object) -> str | None:
    with suppress(orjson.JSONEncodeError):
        return short_digest(orjson.dumps(value, _fields_of_a_model, _OPTIONS))
    return None


def _fields_of_a_model(value: Any) -> Any:
    """Of a pydantic model, or a named tuple. For anything else it raises."""
    return list(value) if isinstance(value, tuple) else type(value).model_dump(value)
