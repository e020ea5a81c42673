"""Keeps the reference out of the inputs that a judge gets, by what `@cases` was told."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from potato_xdist.api.evaluators.unusable import Unusable
from potato_xdist.datasets.columns import Columns, as_list, find_column
from potato_xdist.datasets.rows import Row
from potato_xdist.util.text import listing

__tracebackhide__ = True

# Only for the line that an error suggests.
_NAMED_LIKE_A_REFERENCE = re.compile("answer|expect|reference|gold|label|target|truth|solution|ideal", re.IGNORECASE)


class GivenRow(NamedTuple):
    """A test's row as `@cases` read it, with that decorator's `inputs=` and `reference=`."""

    row: Row
    inputs: Columns | None
    reference: Columns | None


class WholeRow(Row):
    """Inputs that may hold the reference, in a column that nobody has named. No evaluator may get them."""


def for_judges(logged: Mapping[str, Any], given: GivenRow | None) -> Mapping[str, Any]:
    """The logged values, with the inputs less the columns in `reference=`, or else marked if they are a whole row."""
    inputs = logged.get("inputs")
    if given is None or not given.row or not isinstance(inputs, Mapping):
        return logged
    if given.inputs is None and given.reference is None:
        has_every_column = all(column in inputs for column in given.row)
        if has_every_column and logged.get("reference_outputs") is not None:
            return {**logged, "inputs": WholeRow(inputs)}
    references = (find_column(given.row, name) or name for name in as_list(given.reference))
    hidden = [column for column in references if column in inputs]
    if not hidden:
        return logged
    row = inputs if isinstance(inputs, Row) else Row(inputs)
    return {**logged, "inputs": row.hiding(hidden)}


def refuse_a_whole_row(*values: object) -> None:
    """Call this on whatever is handed to an evaluator, so that one that doesn't take the inputs still runs."""
    for value in values:
        if isinstance(value, WholeRow):
            raise Unusable(_remedy([str(column) for column in value]))


def _remedy(columns: list[str]) -> str:
    likely = [column for column in columns if _NAMED_LIKE_A_REFERENCE.search(column)] or ["COLUMN"]
    argument = json.dumps(likely[0] if len(likely) == 1 else likely, ensure_ascii=False)
    return (
        "would get the whole row as its inputs, and the row may hold the reference. "
        f"Name the columns that it must not see: @cases(..., reference={argument}). "
        "Use reference=[] if there are none, or inputs= to name those that it may see. "
        f"The columns are: {listing(columns, 30)}."
    )
