"""Finds the columns that the arguments of `@cases` name, whatever their letter case and outer spaces.

Each row's id, and the dataset's version. Stored baselines pair cases by these ids, so they must never change.

Gives each row the tags and the group that its cells name.
"""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from potato_xdist.datasets.rows import Row, column_name
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest, plain
from potato_xdist.secrets.in_values import redact_name
from potato_xdist.util.text import Respelling, escape_surrogates, listing

Columns = str | Sequence[str]  # one name stands for its cell, and a list for a dict of cells


def as_list(columns: Columns | None) -> Sequence[str]:
    return [columns] if isinstance(columns, str) else columns or ()


def all_columns(rows: list[Row]) -> list[str]:
    return sorted(map(str, set().union(*rows)))


def find_column(keys: Collection[Any], name: str) -> Any:
    """The name as the keys spell it, or None if they lack it."""
    if name in list(keys):  # a table's row would say yes to any spelling
        return name
    return next((key for key in keys if column_name(str(key)) == column_name(name)), None)


def find_columns(row: Row, columns: Columns | None) -> list[Any]:
    """Those that the row has, as it spells them."""
    keys = [find_column(row, name) for name in as_list(columns)]
    return [key for key in keys if key is not None]


def pick(row: Row, columns: Columns) -> Any:
    """One cell, or a dict of several. None if the row has none of them."""
    cells = {key: none_if_blank(row[key]) for key in find_columns(row, columns)}
    if not cells:
        return None
    return next(iter(cells.values())) if isinstance(columns, str) else cells


def cells_of(rows: list[Row], name: str) -> list[Any]:
    """Each row's cell in this column, or in a Potato dataset its metadata of this name."""
    key = find_column(all_columns(rows), name)
    if key is not None:
        return [none_if_blank(dict.get(row, key)) for row in rows]
    nested: list[dict[str, Any]] = [
        row["metadata"] if row.is_potato_example and isinstance(row.get("metadata"), dict) else {} for row in rows
    ]
    if any(name in metadata for metadata in nested):
        return [metadata.get(name) for metadata in nested]
    raise no_such_column(rows, name)


def none_if_blank(cell: Any) -> Any:
    """pandas writes a blank cell as NaN, NA or NaT."""
    is_blank = cell != cell if isinstance(cell, float) else type(cell).__name__ in ("NAType", "NaTType")
    return None if is_blank else cell


def no_such_column(rows: list[Row], name: str) -> UsageError:
    return UsageError(f"there is no column {name!r}. The columns are: {listing(all_columns(rows), 30)}.{rows[0].HINT}")


_NOT_FOR_K = re.compile(r"[^\w.+:/-]+")  # what pytest's -k can't spell
_LONGEST_ID = 100


class Checkout:
    """The project's folder. Where it lies is no part of a row, or two machines would never have the same rows."""

    def __init__(self, folder: Path | None) -> None:
        folders = [each for each in (folder, folder.resolve()) if each.name] if folder else []
        spellings = {spelling for each in folders for spelling in (str(each), each.as_posix())}
        spellings |= {escape_surrogates(each) for each in spellings}  # as `plain` writes a name that is not UTF-8
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._in_json = [orjson.dumps(escape_surrogates(each))[1:-1] for each in spellings]
        either = "|".join(map(re.escape, self._spellings))
        self._path = re.compile(rf"(?<![\w.-])(?:{either})(?:(?P<slash>[/\\])|(?![\w-]|\.\w))")

    def relative(self, value: Any) -> Any:
        """The value, with each path in the checkout made relative."""
        if isinstance(value, str):
            for spelling in self._spellings:
                if spelling in value:
                    text, count = self._path.subn(lambda found: "" if found["slash"] else ".", value)
                    return text.replace(os.sep, "/") if count else value
        elif isinstance(value, Path):
            return self.relative(str(value))
        elif isinstance(value, dict):
            return {self.relative(key): self.relative(each) for key, each in value.items()}
        elif isinstance(value, list):
            return [self.relative(each) for each in value]
        return value

    def identify(self, row: Row) -> tuple[dict[str, Any], str]:
        """The row as every checkout has it, and its digest."""
        try:
            data = orjson.dumps(row.content(), option=orjson.OPT_SORT_KEYS)
        except TypeError:  # something that JSON can't hold
            data = orjson.dumps(plain(row.content()), option=orjson.OPT_SORT_KEYS)
        for spelling in self._in_json:
            if spelling in data:
                content = orjson.loads(data)
                if (relative := self.relative(content)) != content:
                    return relative, digest(relative)
        return row, digest(orjson.Fragment(data))


def given_ids(rows: list[Row], cells: list[Any], places: list[str], column: str) -> list[str]:
    """The cells of the id column, as pytest's -k can spell them. Sets the `respelling` of the rows that need one."""
    seen: dict[str, str] = {}
    for cell, place in zip(cells, places, strict=True):
        text = "" if cell is None or isinstance(cell, (dict, list)) else redact_name(str(cell).strip())
        if not text:
            raise UsageError(f"{place} has no {column!r}. Give it one, or pass id=None to name rows by their content.")
        if text in seen:
            raise UsageError(
                f"{place} repeats the id {text[:_LONGEST_ID]!r} of {seen[text]}. "
                "Give each row its own, or pass id=None to name rows by their content."
            )
        seen[text] = place
    spelled = [_NOT_FOR_K.sub("_", text)[:_LONGEST_ID] for text in seen]
    uses = Counter(spelled)
    ids = [
        id if uses[id] == 1 or id == text else f"{id}-{digest(escape_surrogates(text))[:8]}"
        for id, text in zip(spelled, seen, strict=True)
    ]
    # -k can't spell the vowel signs of Hindi or Thai, and without them a word can't be read.
    for row, id, text in zip(rows, ids, seen, strict=True):
        if id != text and not text.isascii() and len(text) <= _LONGEST_ID:
            row.respelling = Respelling(id, escape_surrogates(text))
    return ids


def content_ids(rows: list[Row], checkout: Checkout) -> Iterator[str]:
    """A few words of the row's longest text, then its digest. Exact copies are numbered."""
    copies: Counter[str] = Counter()
    for content, row_digest in map(checkout.identify, rows):
        texts = [(len(cell), cell) for cell in dict.values(content) if isinstance(cell, str)]
        _, text = max(texts, default=(0, ""))
        in_ascii = unicodedata.normalize("NFKD", redact_name(text)[:40]).encode("ascii", "ignore").decode()
        words = re.findall(r"[a-z0-9]+", in_ascii.lower())
        id = f"{'_'.join(words[:4]) or 'row'}-{row_digest[:10]}"
        copies[id] += 1
        yield id if copies[id] == 1 else f"{id}-{copies[id]}"


# With the forms that Chinese, Japanese and Arabic keyboards type.
_SEPARATOR = re.compile(
    "[,;|\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH VERTICAL LINE}"
    "\N{IDEOGRAPHIC COMMA}\N{HALFWIDTH IDEOGRAPHIC COMMA}\N{ARABIC COMMA}\N{ARABIC SEMICOLON}]"
)


def set_tags(rows: list[Row], columns: Sequence[str], checkout: Checkout, notes: list[str]) -> None:
    for column in columns:
        for row, cell in zip(rows, cells_of(rows, column), strict=True):
            row.tags = (*row.tags, *_tags_in(checkout.relative(cell)))
    notes += _unify(rows)


def set_groups(rows: list[Row], column: str, checkout: Checkout) -> None:
    for row, cell in zip(rows, cells_of(rows, column), strict=True):
        if cell is not None:
            row.group = _as_written(str(checkout.relative(cell))).lower() or None


def _tags_in(cell: Any) -> Iterator[str]:
    if isinstance(cell, str):
        cell = _SEPARATOR.split(_as_written(cell))  # first, as a secret may hold a comma
    elif hasattr(cell, "tolist"):  # Parquet's lists reach pandas as arrays
        cell = cell.tolist()
    tags = cell if isinstance(cell, list | tuple | set) else [cell]
    return filter(None, (_as_written(str(tag)) for tag in tags if none_if_blank(tag) is not None))


@lru_cache(maxsize=1_000)  # rows share a few tags and groups
def _as_written(text: str) -> str:
    return redact_name(escape_surrogates(text.strip()))


def _unify(rows: list[Row]) -> list[str]:
    """Give each tag its commonest letter case, or a threshold on it would silently miss some of its rows."""
    uses = Counter(tag for row in rows for tag in row.tags)
    usual = {tag.lower(): tag for tag in sorted(uses, key=lambda tag: (uses[tag], tag))}
    if len(usual) < len(uses):
        for row in rows:
            row.tags = [usual[tag.lower()] for tag in row.tags]
    return [f"the tag {tag!r} was read as {usual[tag.lower()]!r}" for tag in sorted(uses) if tag != usual[tag.lower()]]
