"""The rows behind `@cases`, each with a stable id."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from potato_xdist.codec import digest, plain
from potato_xdist.datasets.files import read_file
from potato_xdist.datasets.rows import Row, column_name
from potato_xdist.errors import UsageError
from potato_xdist.text import escape_surrogates, listing

DEFAULT_ID = "id"
Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_NOT_FOR_K = re.compile(r"[^\w.+:/-]+")  # what pytest's -k can't spell
_TAG_SEPARATOR = re.compile(r"[,;|]")
_LONGEST_ID = 100


@dataclass
class Dataset:
    rows: list[Row]
    ids: list[str]
    notes: list[str]

    @cached_property
    def version(self) -> str:
        """A digest of the rows, whatever their order."""
        return digest(sorted(map(_content_digest, self.rows)))


def load(source: Rows, folder: Path, id: str | None, tags: Sequence[str], group: str | None = None) -> Dataset:
    """Raises UsageError, naming the file, the line and the remedy."""
    notes: list[str] = []
    if isinstance(source, str | os.PathLike):
        name, placed = os.fspath(source), read_file(folder / source, notes)
    else:
        name, placed = "the rows given to @cases", _from_mappings(source)
    try:
        places, rows = [], []
        for place, row in placed:
            places.append(place)
            rows.append(row)
        if not rows:
            raise UsageError("there are no rows. Add at least one case.")
        for column in tags:
            for row, cell in zip(rows, _column(rows, column), strict=True):
                row.tags = (*row.tags, *_tags(cell))
        notes += _unify_tags(rows)
        for row, cell in zip(rows, _column(rows, group), strict=True) if group else ():
            row.group = None if cell is None else escape_surrogates(str(cell).strip()) or None
        has_ids = id and (id != DEFAULT_ID or DEFAULT_ID in map(column_name, _columns(rows)))
        ids = _given_ids(_column(rows, id), places, id) if id and has_ids else list(_content_ids(rows))
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
    return Dataset(rows, ids, [escape_surrogates(f"{name}: {note}") for note in notes])


def _from_mappings(source: Any) -> Iterator[tuple[str, Row]]:
    if isinstance(source, Mapping) or not isinstance(source, Iterable):
        raise UsageError(f"a {type(source).__name__} is neither a file's path nor an iterable of mappings.")
    for number, row in enumerate(source, 1):
        if not isinstance(row, Mapping):
            raise UsageError(f"row {number} is a {type(row).__name__}. Give a mapping for each case.")
        yield f"row {number}", Row(row)


def _columns(rows: list[Row]) -> list[str]:
    return sorted(map(str, set().union(*rows)))


def _column(rows: list[Row], name: str) -> list[Any]:
    columns = _columns(rows)
    if spellings := [name] if name in columns else [each for each in columns if column_name(each) == column_name(name)]:
        return [dict.get(row, spellings[0]) for row in rows]
    nested: list[dict[str, Any]] = [
        row["metadata"] if row.is_potato_example and isinstance(row.get("metadata"), dict) else {} for row in rows
    ]
    if any(name in metadata for metadata in nested):
        return [metadata.get(name) for metadata in nested]
    raise UsageError(f"there is no column {name!r}. The columns are: {listing(columns, 30)}.")


def _tags(cell: Any) -> Iterator[str]:
    if isinstance(cell, str):
        cell = _TAG_SEPARATOR.split(cell)
    tags = cell if isinstance(cell, list | tuple | set) else [cell]
    return filter(None, (escape_surrogates(str(tag).strip()) for tag in tags if tag is not None))


def _unify_tags(rows: list[Row]) -> list[str]:
    """Give each tag its commonest letter case, or a threshold on it would silently miss some of its rows."""
    uses = Counter(tag for row in rows for tag in row.tags)
    usual = {tag.lower(): tag for tag in sorted(uses, key=lambda tag: (uses[tag], tag))}
    if len(usual) < len(uses):
        for row in rows:
            row.tags = [usual[tag.lower()] for tag in row.tags]
    return [f"the tag {tag!r} was read as {usual[tag.lower()]!r}" for tag in sorted(uses) if tag != usual[tag.lower()]]


def _given_ids(cells: list[Any], places: list[str], column: str) -> list[str]:
    seen: dict[str, str] = {}
    for cell, place in zip(cells, places, strict=True):
        text = "" if cell is None or isinstance(cell, dict | list) else str(cell).strip()
        if not text:
            raise UsageError(f"{place} has no {column!r}. Give it one, or pass id=None to name rows by their content.")
        if text in seen:
            raise UsageError(f"{place} repeats the id {text[:_LONGEST_ID]!r} of {seen[text]}. Give each row its own.")
        seen[text] = place
    spelled = [_NOT_FOR_K.sub("_", text)[:_LONGEST_ID] for text in seen]
    uses = Counter(spelled)
    return [
        id if uses[id] == 1 or id == text else f"{id}-{digest(escape_surrogates(text))[:8]}"
        for id, text in zip(spelled, seen, strict=True)
    ]


def _content_ids(rows: list[Row]) -> Iterator[str]:
    """A few words of the row's longest text, then its digest. Exact copies are numbered."""
    copies: Counter[str] = Counter()
    for row in rows:
        text = max(((len(value), value) for value in row.values() if isinstance(value, str)), default=(0, ""))[1]
        words = re.findall(
            r"[a-z0-9]+", unicodedata.normalize("NFKD", text[:40]).encode("ascii", "ignore").decode().lower()
        )
        id = f"{'_'.join(words[:4]) or 'row'}-{_content_digest(row)[:10]}"
        copies[id] += 1
        yield id if copies[id] == 1 else f"{id}-{copies[id]}"


def _content_digest(row: Row) -> str:
    try:
        return digest(row)
    except TypeError:  # something that JSON can't hold
        return digest(plain(row))
