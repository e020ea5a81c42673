"""This module reads the columns that the arguments of `@cases` name, and so gives each row its id, tags and group.

A column is found whatever its letter case and outer spaces. Stored baselines pair cases by their ids, so the way in
which an id is made must never change.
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

Columns = str | Sequence[str]  # One name stands for its cell, and a list of names for a dict of cells.

_UNSPELLABLE = re.compile(r"[^\w.+:/-]+")  # pytest's -k can't spell these characters.
_LONGEST_ID = 100  # characters
# A comma, a semicolon or a bar parts tags, also in the forms that Chinese, Japanese and Arabic keyboards type.
_TAG_SEPARATOR = re.compile(
    "[,;|\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH VERTICAL LINE}"
    "\N{IDEOGRAPHIC COMMA}\N{HALFWIDTH IDEOGRAPHIC COMMA}\N{ARABIC COMMA}\N{ARABIC SEMICOLON}]"
)


def as_list(columns: Columns | None) -> Sequence[str]:
    """Return the names that an argument such as `inputs=` gives, be they none, one or several."""
    return [columns] if isinstance(columns, str) else columns or ()


def all_columns(rows: list[Row]) -> list[str]:
    """Return the sorted names of the columns that any of the rows has."""
    return sorted(map(str, set().union(*rows)))


def find_column(keys: Collection[Any], name: str) -> Any:
    """Return the name as the keys spell it, or None if they lack it."""
    if name in list(keys):  # Without `list`, a table's row would say yes to any spelling.
        return name
    return next((key for key in keys if column_name(str(key)) == column_name(name)), None)


def find_columns(row: Row, columns: Columns | None) -> list[Any]:
    """Return those of the columns that the row has, as it spells them."""
    keys = [find_column(row, name) for name in as_list(columns)]
    return [key for key in keys if key is not None]


def pick(row: Row, columns: Columns) -> Any:
    """Return the cell of one column, or a dict of the cells of several. Return None if the row has none of them."""
    cells = {key: _none_if_blank(row[key]) for key in find_columns(row, columns)}
    if not cells:
        return None
    return next(iter(cells.values())) if isinstance(columns, str) else cells


def cells_of(rows: list[Row], name: str) -> list[Any]:
    """Return each row's cell in this column, or in a Potato dataset its metadata of this name."""
    key = find_column(all_columns(rows), name)
    if key is not None:
        return [_none_if_blank(dict.get(row, key)) for row in rows]
    nested: list[dict[str, Any]] = [
        row["metadata"] if row.is_potato_example and isinstance(row.get("metadata"), dict) else {} for row in rows
    ]
    if any(name in metadata for metadata in nested):
        return [metadata.get(name) for metadata in nested]
    raise no_such_column(rows, name)


def _none_if_blank(cell: Any) -> Any:
    """Return the cell, or None if it is one of pandas' blanks: NaN, NA or NaT."""
    is_blank = cell != cell if isinstance(cell, float) else type(cell).__name__ in ("NAType", "NaTType")
    return None if is_blank else cell


def no_such_column(rows: list[Row], name: str) -> UsageError:
    """Return the error for a column that no row has."""
    return UsageError(f"there is no column {name!r}. The columns are: {listing(all_columns(rows), 30)}.{rows[0].HINT}")


class Checkout:
    """A `Checkout` takes the project's folder out of rows, or two machines would never have the same rows."""

    def __init__(self, folder: Path | None) -> None:
        folders = [path for path in (folder, folder.resolve()) if path.name] if folder else []
        spellings = {spelling for path in folders for spelling in (str(path), path.as_posix())}
        # This is how `plain` writes a name that is not UTF-8.
        spellings |= {escape_surrogates(spelling) for spelling in spellings}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._spellings_in_json = [orjson.dumps(escape_surrogates(spelling))[1:-1] for spelling in spellings]
        any_spelling = "|".join(map(re.escape, self._spellings))
        # This matches the folder and the slash after it, or the folder alone, but not the start of a longer name.
        self._path = re.compile(rf"(?<![\w.-])(?:{any_spelling})(?:(?P<slash>[/\\])|(?![\w-]|\.\w))")

    def relative(self, value: Any) -> Any:
        """Return the value, with each path in the checkout made relative."""
        # In the checkout /home/ann/app, "see /home/ann/app/data/a.txt" becomes "see data/a.txt", and "/home/ann/app"
        # becomes ".". "/home/ann/app2" is another folder, and stays.
        if isinstance(value, str):
            for spelling in self._spellings:
                if spelling in value:
                    text, count = self._path.subn(lambda found: "" if found["slash"] else ".", value)
                    return text.replace(os.sep, "/") if count else value
        elif isinstance(value, Path):
            return self.relative(str(value))
        elif isinstance(value, dict):
            return {self.relative(key): self.relative(item) for key, item in value.items()}
        elif isinstance(value, list):
            return [self.relative(item) for item in value]
        return value

    def identify(self, row: Row) -> tuple[dict[str, Any], str]:
        """Return the row as every checkout has it, and the digest of that."""
        try:
            data = orjson.dumps(row.content(), option=orjson.OPT_SORT_KEYS)
        except TypeError:  # The row has something that JSON can't hold.
            data = orjson.dumps(plain(row.content()), option=orjson.OPT_SORT_KEYS)
        for spelling in self._spellings_in_json:
            if spelling in data:
                content = orjson.loads(data)
                relative = self.relative(content)
                if relative != content:
                    return relative, digest(relative)
        return row, digest(orjson.Fragment(data))


def given_ids(rows: list[Row], cells: list[Any], places: list[str], column: str) -> list[str]:
    """Return each row's id from its cell in the id `column`, and set the `respelling` of the rows that need one.

    `places` says where each row is, as in "line 3".
    """
    texts = _distinct_texts(cells, places, column)
    ids = _spellable_ids(texts)
    # -k can't spell the vowel signs of Hindi or Thai, and without them a word can't be read.
    for row, id, text in zip(rows, ids, texts, strict=True):
        if id != text and not text.isascii() and len(text) <= _LONGEST_ID:
            row.respelling = Respelling(id, escape_surrogates(text))
    return ids


def _distinct_texts(cells: list[Any], places: list[str], column: str) -> Collection[str]:
    """Return the cells of the id column as texts without secrets. Refuse one that is blank or repeated."""
    place_of: dict[str, str] = {}
    for cell, place in zip(cells, places, strict=True):
        text = "" if cell is None or isinstance(cell, (dict, list)) else redact_name(str(cell).strip())
        if not text:
            raise UsageError(f"{place} has no {column!r}. Give it one, or pass id=None to name rows by their content.")
        if text in place_of:
            raise UsageError(
                f"{place} repeats the id {text[:_LONGEST_ID]!r} of {place_of[text]}. "
                "Give each row its own, or pass id=None to name rows by their content."
            )
        place_of[text] = place
    return place_of.keys()


def _spellable_ids(texts: Collection[str]) -> list[str]:
    """Return the texts as pytest's -k can spell them. Where two would become the same, add a digest."""
    # Alone, "a b" becomes "a_b". If another row has the id "a_b", that one keeps it, and "a b" becomes "a_b-62b59ddf".
    spelled = [_UNSPELLABLE.sub("_", text)[:_LONGEST_ID] for text in texts]
    uses = Counter(spelled)
    return [
        id if uses[id] == 1 or id == text else f"{id}-{digest(escape_surrogates(text))[:8]}"
        for id, text in zip(spelled, texts, strict=True)
    ]


def content_ids(rows: list[Row], checkout: Checkout) -> Iterator[str]:
    """Yield an id for each row: a few words of its longest text, and then its digest. Number exact copies."""
    # {"question": "What is the capital of Peru?", "answer": "Lima"} gets the id what_is_the_capital-d2d5021488, and a
    # copy of it gets what_is_the_capital-d2d5021488-2. If the text has no ASCII letter or digit, the word is "row".
    copies: Counter[str] = Counter()
    for content, row_digest in map(checkout.identify, rows):
        texts = [(len(cell), cell) for cell in dict.values(content) if isinstance(cell, str)]
        _, longest = max(texts, default=(0, ""))
        in_ascii = unicodedata.normalize("NFKD", redact_name(longest)[:40]).encode("ascii", "ignore").decode()
        words = re.findall(r"[a-z0-9]+", in_ascii.lower())
        id = f"{'_'.join(words[:4]) or 'row'}-{row_digest[:10]}"
        copies[id] += 1
        yield id if copies[id] == 1 else f"{id}-{copies[id]}"


def set_tags(rows: list[Row], columns: Sequence[str], checkout: Checkout, notes: list[str]) -> None:
    """Give each row the tags that its cells in these columns name."""
    for column in columns:
        for row, cell in zip(rows, cells_of(rows, column), strict=True):
            row.tags = (*row.tags, *_tags_in(checkout.relative(cell)))
    notes += _unify_letter_case(rows)


def set_groups(rows: list[Row], column: str, checkout: Checkout) -> None:
    """Put each row in the group that its cell in this column names, whatever its letter case."""
    for row, cell in zip(rows, cells_of(rows, column), strict=True):
        if cell is not None:
            row.group = _as_written(str(checkout.relative(cell))).lower() or None


def _tags_in(cell: Any) -> Iterator[str]:
    """Return the tags that a cell names. "refund, vip" and ["refund", "vip"] both name two."""
    if isinstance(cell, str):
        cell = _TAG_SEPARATOR.split(_as_written(cell))  # Secrets go first, as one may hold a comma.
    elif hasattr(cell, "tolist"):  # Parquet's lists reach pandas as arrays.
        cell = cell.tolist()
    tags = cell if isinstance(cell, list | tuple | set) else [cell]
    return filter(None, (_as_written(str(tag)) for tag in tags if _none_if_blank(tag) is not None))


@lru_cache(maxsize=1_000)  # Many rows share a few tags and groups.
def _as_written(text: str) -> str:
    """Return a tag or a group as it is stored: without outer spaces, lone surrogates or secrets."""
    return redact_name(escape_surrogates(text.strip()))


def _unify_letter_case(rows: list[Row]) -> list[str]:
    """Give each tag its commonest letter case, and return a note for each spelling that changed.

    Otherwise a threshold on a tag would silently miss some of its rows.
    """
    # With "refund" on 9 rows and "Refund" on 1, all 10 get "refund", as it is the last to be put in `usual`.
    uses = Counter(tag for row in rows for tag in row.tags)
    usual = {tag.lower(): tag for tag in sorted(uses, key=lambda tag: (uses[tag], tag))}
    if len(usual) < len(uses):
        for row in rows:
            row.tags = [usual[tag.lower()] for tag in row.tags]
    return [f"the tag {tag!r} was read as {usual[tag.lower()]!r}" for tag in sorted(uses) if tag != usual[tag.lower()]]
