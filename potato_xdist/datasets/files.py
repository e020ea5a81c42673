"""Reads a dataset's file, or its folder of files, into rows, each with its place."""

import glob
import gzip
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from potato_xdist.codec import MAX_DEPTH
from potato_xdist.datasets import limits
from potato_xdist.datasets.reading import Reading
from potato_xdist.datasets.rows import Row
from potato_xdist.datasets.tables import read_sheet, read_table
from potato_xdist.errors import UsageError
from potato_xdist.text import listing

Placed = Iterator[tuple[str, Row]]

_TABLES = (".csv", ".tsv", ".xlsx")
_DOCUMENTS = (".json", ".yaml", ".yml")
_SUFFIXES = (".jsonl", *_DOCUMENTS, *_TABLES)
_WILDCARD = re.compile(r"[*?[]")
_CHUNK = 1 << 20
_LISTS_OF_CASES = frozenset({"cases", "tests", "test_cases", "examples", "samples", "questions"})
_LISTS_IN_A_CASE = frozenset({"turns", "messages", "conversation", "history"})


def read_file(path: Path, reading: Reading, notes: list[str]) -> Placed:
    suffix = _suffix(path)
    if suffix not in _SUFFIXES:
        raise UsageError(
            f"this is no folder, and the suffix must be one of {' '.join(_SUFFIXES)}, with or without .gz. "
            "Save it as one, or pass its rows instead."
        )
    if suffix == ".xlsx":
        with _extra("xlsx"):
            from potato_xdist.datasets.workbooks import read_cells
        yield from read_sheet(read_cells(_bytes(path), notes), reading, notes)
    elif suffix in _TABLES:
        yield from read_table(_text(path), reading, notes)
    elif suffix == ".jsonl":
        yield from _json_lines(_text(path))
    elif suffix == ".json" and _has_json_lines(text := _text(path)):
        yield from _json_lines(text)
    else:
        documents = [_json(text, 1, "Fix it.")] if suffix == ".json" else _yaml(_text(path))
        if len(documents) == 1:
            listed = _listed(documents[0], notes)
        else:
            listed = [row for each in documents for row in (each if isinstance(each, list) else [each])]
        yield from (_placed(f"item {number}", row) for number, row in enumerate(listed, 1))


def is_table(path: Path) -> bool:
    return _suffix(path) in _TABLES


def is_many(folder: Path, source: str) -> bool:
    return (folder / source).is_dir() or (bool(_WILDCARD.search(source)) and not (folder / source).exists())


def read_many(folder: Path, source: str, notes: list[str]) -> Placed:
    """A case from each file of a folder or a glob. Its place is its path from where the wildcards begin."""
    parts = Path(source).parts
    fixed = len(parts) if (folder / source).is_dir() else next(n for n, p in enumerate(parts) if _WILDCARD.search(p))
    root, pattern = folder.joinpath(*parts[:fixed]), "/".join(parts[fixed:]) or "**"
    others, has_cases = [], False
    # Plain strings, as making a Path costs more than reading a small file.
    for place in sorted({each.replace(os.sep, "/") for each in glob.iglob(pattern, root_dir=root, recursive=True)}):
        path = f"{root}/{place}"
        if (suffix := _suffix(place)) not in _DOCUMENTS:
            others += [] if os.path.isdir(path) else [place]
            continue
        has_cases = True
        try:
            documents = [_json(_text(path), 1, "Fix it.")] if suffix == ".json" else _yaml(_text(path))
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
        if len(documents) != 1 or not isinstance(documents[0], dict) or _holds_cases(documents[0]):
            raise UsageError(f"{place} is not one case. Put one object in each file, or give @cases this file alone.")
        yield place, Row(documents[0])
    if others and not has_cases:
        raise UsageError(f"only JSON and YAML files can each be a case, and these are not: {listing(others, 5)}.")
    if others:
        notes.append(f"these are not JSON or YAML files, and were not read: {listing(others, 5)}")


def _holds_cases(document: dict[Any, Any]) -> bool:
    cases = document.get("cases")
    return isinstance(cases, list) and any(isinstance(each, dict) for each in cases)


def without_suffix(place: str) -> str:
    return re.sub(r"\.\w+(\.gz)?$", "", place, flags=re.IGNORECASE)


def _suffix(path: Path | str) -> str:
    return os.path.splitext(str(path).lower().removesuffix(".gz"))[1]


@contextmanager
def _extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UsageError(f'reading it needs {error.name}. Run: pip install "potato-xdist[{name}]"') from None


def _bytes(path: Path | str) -> bytes:
    try:
        limits.check_size(os.path.getsize(path))
        with open(path, "rb", buffering=0) as packed:
            data = packed.read()
    except OSError as error:
        raise UsageError(f"can't read {path}: {error.strerror}. The path is relative to the test's file.") from None
    if data.startswith(b"version https://git-lfs."):
        raise UsageError(
            "this is a Git LFS pointer, and not the data. Run `git lfs pull`, or check out with lfs: true."
        )
    if not str(path).lower().endswith(".gz"):
        return data
    unpacked = bytearray()
    try:
        with gzip.open(path) as file:
            while chunk := file.read(_CHUNK):
                unpacked += chunk
                limits.check_size(len(unpacked), "unpacked, the file")
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"can't unpack it ({error}). Download or compress it again.") from None
    return bytes(unpacked)


def _text(path: Path | str) -> str:
    try:
        text = _bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    else:
        if not text or text.isspace():
            raise UsageError("the file is empty. Add at least one case.")
        if "\0" not in text:  # UTF-16 without a mark decodes, into NULs
            return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        line = text.count("\n", 0, text.index("\0")) + 1
    raise UsageError(f"line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, as 'CSV UTF-8').")


def _yaml(text: str) -> list[Any]:
    with _extra("yaml"):
        from potato_xdist.datasets.yaml_files import documents
    return documents(text)


def _has_json_lines(text: str) -> bool:
    """Whether a whole object ends a line and another starts the next, which one JSON document can't have."""
    return text.lstrip().startswith("{") and bool(re.search(r"\}[ \t]*\n\s*\{", text))


def _json_lines(text: str) -> Placed:
    for number, line in enumerate(text.split("\n"), 1):
        if line and not line.isspace():
            yield _placed(f"line {number}", _json(line, number, "Put one whole JSON object on each line."))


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
        raise UsageError(f"from line {first_line}: {error}. Fix it.") from None
    except RecursionError:
        raise UsageError(f"from line {first_line}: the data is nested over {MAX_DEPTH} deep. Flatten it.") from None
    return value


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        members = (each.values() if type(each) is dict else each for each in level if type(each) in (dict, list))
        level = [member for each in members for member in each if type(member) in (dict, list)]
    return bool(level)


def _listed(document: Any, notes: list[str]) -> list[Any]:
    if isinstance(document, list):
        return document
    members = document if isinstance(document, dict) else {}
    if members and not any(isinstance(each, dict | list) for each in members.values()):
        return [document]  # a stream, or JSON Lines, of one case
    keys = [key for key, each in members.items() if isinstance(each, list) and each and isinstance(each[0], dict)]
    if len(members) > 1 and keys and _LISTS_IN_A_CASE.issuperset(keys) and _LISTS_OF_CASES.isdisjoint(members):
        return [document]
    likelier = [key for key in _LISTS_OF_CASES.difference(keys) if isinstance(members.get(key), list)]
    if len(keys) != 1 or (likelier and keys[0] not in _LISTS_OF_CASES):
        raise UsageError("can't tell which list holds the cases. Make the file one list of objects.")
    if others := [repr(key) for key in members if key != keys[0]]:
        notes.append(f"the cases are the list under {keys[0]!r}, and these keys were not read: {listing(others)}")
    return list(members[keys[0]])


def _placed(place: str, row: Any) -> tuple[str, Row]:
    if not isinstance(row, dict):
        raise UsageError(f'{place} is not a JSON object or a YAML mapping. Write each case like {{"question": "..."}}.')
    return place, Row(row)
