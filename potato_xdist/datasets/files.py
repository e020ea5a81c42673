"""Reads a dataset's file into rows, each with its place in the file."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from potato_xdist.codec import MAX_DEPTH
from potato_xdist.datasets.rows import Row
from potato_xdist.datasets.tables import read_table
from potato_xdist.errors import UsageError

MAX_BYTES = 1_000_000_000
_SUFFIXES = (".jsonl", ".json", ".csv", ".tsv")


def read_file(path: Path, notes: list[str]) -> Iterator[tuple[str, Row]]:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise UsageError(f"the suffix must be one of {' '.join(_SUFFIXES)}. Save it as one, or pass its rows instead.")
    text = _text(path)
    if not text.strip():
        raise UsageError("the file is empty. Add at least one case.")
    if suffix == ".jsonl":
        for number, line in enumerate(text.split("\n"), 1):
            if line and not line.isspace():
                yield _placed(f"line {number}", _json(line, number, "Put one whole JSON object on each line."))
    elif suffix == ".json":
        listed = _listed(_json(text, 1, "Mend it, or name the file .jsonl if it has one object on each line."))
        yield from (_placed(f"item {number}", row) for number, row in enumerate(listed, 1))
    else:
        yield from read_table(text, notes)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"the file is over the limit of {MAX_BYTES:,} bytes. Split it.")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}. The path is relative to the test's file.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    else:
        if "\0" not in text:  # UTF-16 without a mark decodes, into NULs
            return text
        line = text.count("\n", 0, text.index("\0")) + 1
    raise UsageError(f"line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, as 'CSV UTF-8').")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"an object repeats the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}")
    return found


# Python's json, as orjson would round an integer of over 64 bits and drop a repeated key without a word.
_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def _json(text: str, first_line: int, remedy: str) -> Any:
    try:
        value = _decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(value):
            raise RecursionError
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise UsageError(f"{place} is not valid JSON ({error.msg}). {remedy}") from None
    except ValueError as error:
        raise UsageError(f"from line {first_line}: {error}. Mend it.") from None
    except RecursionError:
        raise UsageError(f"from line {first_line}: the data is nested over {MAX_DEPTH} deep. Flatten it.") from None
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (each.values() if type(each) is dict else each for each in level if type(each) in (dict, list))
        level = [member for each in members for member in each if type(member) in (dict, list)]
    return bool(level)


def _listed(document: Any) -> list[Any]:
    if isinstance(document, list):
        return document
    members = document.values() if isinstance(document, dict) else ()
    lists = [each for each in members if isinstance(each, list) and each and isinstance(each[0], dict)]
    if len(lists) != 1:
        raise UsageError("can't tell which list holds the cases. Make the file one list of objects.")
    return lists[0]


def _placed(place: str, row: Any) -> tuple[str, Row]:
    if not isinstance(row, dict):
        raise UsageError(f'{place} is not a JSON object. Write each case like {{"question": "..."}}.')
    return place, Row(row)
