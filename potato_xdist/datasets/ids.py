"""Each row's id, and the dataset's version. Stored baselines pair cases by these ids, so they must never change."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from potato_xdist.datasets.rows import Row
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest, plain
from potato_xdist.secrets.in_names import redact_name
from potato_xdist.util.text import Respelling, escape_surrogates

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
