"""Parses JSON, and finds the cases in a JSON or YAML document.

Reads a dataset's file, or its folder of files, into rows, each with its place.
"""

import glob
import gzip
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from potato_xdist.datasets import tables
from potato_xdist.datasets.rows import Placed, Row, check_size
from potato_xdist.datasets.tables import read_rows
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import MAX_DEPTH
from potato_xdist.util.text import listing

_USUAL_NAMES = frozenset({"cases", "tests", "examples", "rows", "data"})
_CONVERSATIONS = frozenset({"turns", "messages", "conversation", "history"})


def cases_in(documents: list[Any], key: str | None, notes: list[str]) -> Placed:
    """A file has one document, or in YAML a stream of them, where each is a case or a list of cases."""
    cases = []
    for document in documents:
        if key is not None:
            cases += _cases_under(key, document, notes)
        elif isinstance(document, list):
            cases += document
        elif len(documents) > 1 or not isinstance(document, dict) or _is_one_case(document):
            cases.append(document)
        else:
            cases += _cases_under(_key_of_cases(document), document, notes)
    return (_placed(f"item {number}", case) for number, case in enumerate(cases, 1))


def holds_mappings(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) for each in value)


def _usual_keys(document: dict[Any, Any]) -> list[Any]:
    return [key for key in document if str(key).lower() in _USUAL_NAMES]


def _is_one_case(document: dict[Any, Any]) -> bool:
    """Whether nothing in it could be the list of cases. A conversation's turns, beside other keys, are not."""
    lists = {key for key, value in document.items() if holds_mappings(value)}
    return not _usual_keys(document) and lists <= _CONVERSATIONS and len(document) > (1 if lists else 0)


def _key_of_cases(document: dict[Any, Any]) -> Any:
    keys = _usual_keys(document) or [key for key, value in document.items() if isinstance(value, list)]
    if len(keys) != 1:
        raise UsageError(f"can't tell which list holds the cases. {_remedy(document)}")
    return keys[0]


def _cases_under(key: Any, document: Any, notes: list[str]) -> list[Any]:
    if not isinstance(document, dict):
        raise UsageError("key= names a list in a mapping, and this file is no mapping. Remove key=.")
    if key not in document:
        raise UsageError(f"there is no key {key!r}. {_remedy(document)}")
    if not holds_mappings(document[key]):
        raise UsageError(f"the key {key!r} holds no list of cases. {_remedy(document)}")
    if others := [repr(each) for each in document if each != key]:
        notes.append(f"the cases are the list under {key!r}, and these keys were not read: {listing(others)}")
    return list(document[key])


def _remedy(document: dict[Any, Any]) -> str:
    remedy = "Give @cases a file with a list of objects, one for each case."
    if lists := [f"key={key!r}" for key, value in document.items() if holds_mappings(value)]:
        remedy = f"Give @cases the file that has the cases, or if they are here, name their list: {listing(lists, 10)}."
    return f"{remedy} If this whole object is one case, put it in a list, or give @cases its folder."


def has_json_lines(text: str) -> bool:
    """Whether a whole object ends a line and another starts the next, which one JSON document can't have."""
    return text.lstrip().startswith("{") and bool(re.search(r"\}[ \t]*\n\s*\{", text))


def json_lines(text: str) -> Placed:
    for number, line in enumerate(text.split("\n"), 1):
        if line and not line.isspace():
            yield _placed(f"line {number}", parse_json(line, number, "Put one whole JSON object on each line."))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError(f"an object repeats the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}")
    return found


# Python's json, as orjson would round an integer of over 64 bits and drop a repeated key without a word.
_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def parse_json(text: str, first_line: int = 1, remedy: str = "Fix it.") -> Any:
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


def _placed(place: str, row: Any) -> tuple[str, Row]:
    if not isinstance(row, dict):
        raise UsageError(f'{place} is not a JSON object or a YAML mapping. Write each case like {{"question": "..."}}.')
    return place, Row(row)


_TABLES = (".csv", ".tsv", ".xlsx")
_DOCUMENTS = (".json", ".yaml", ".yml")
_SUFFIXES = (".jsonl", *_DOCUMENTS, *_TABLES)
_WILDCARD = re.compile(r"[*?[]")
_CHUNK = 1 << 20


class FileLayout(NamedTuple):
    """What `@cases` was told about where the cases are in a file."""

    columns: Sequence[str] | None
    key: str | None
    sheet: str | None
    named: frozenset[str]  # the columns that its other arguments name

    def check(self, file: str | None) -> None:
        """Refuse an argument that this file has no use for. `file` is None for any other source."""
        for argument, suffixes in (("columns", _TABLES), ("key", _DOCUMENTS), ("sheet", (".xlsx",))):
            if getattr(self, argument) is not None and _suffix(file or "") not in suffixes:
                raise UsageError(f"{argument}= is only for one file of the type {' '.join(suffixes)}. Remove it.")
        if not isinstance(self.key, str | None) or not isinstance(self.sheet, str | None):
            raise UsageError('key= and sheet= take a name, as in sheet="Cases".')
        if self.columns is not None:
            names = self.columns if isinstance(self.columns, list | tuple) else ()
            if not names or not all(isinstance(name, str) and name.strip() for name in names):
                raise UsageError('columns= takes a name for each column, as in columns=["question", "answer"].')


def read_file(path: Path, layout: FileLayout, notes: list[str]) -> Placed:
    suffix = _suffix(path)
    if suffix not in _SUFFIXES:
        raise UsageError(
            f"this is no folder, and the suffix must be one of {' '.join(_SUFFIXES)}, with or without .gz. "
            "Save it as one, or pass its rows instead."
        )
    if suffix == ".xlsx":
        with _extra("xlsx"):
            from potato_xdist.datasets.workbooks import read_sheet
        table = read_sheet(_bytes(path), layout.sheet, len(layout.columns or ()), notes)
        return read_rows(table, layout.columns, layout.named, notes)
    text = _text(path)
    if suffix in _TABLES:
        if layout.columns:
            table = tables.by_width(text, len(layout.columns), notes)
        else:
            table = tables.by_header(text, layout.named, notes)
        return read_rows(table, layout.columns, layout.named, notes)
    if suffix == ".jsonl" or (suffix == ".json" and layout.key is None and has_json_lines(text)):
        return json_lines(text)
    return cases_in(_documents(text, suffix), layout.key, notes)


def is_many(folder: Path, source: str) -> bool:
    """Whether the source is a folder or a glob."""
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
        suffix = _suffix(place)
        if suffix not in _DOCUMENTS:
            if not os.path.isdir(path):
                others.append(place)
            continue
        has_cases = True
        try:
            documents = _documents(_text(path), suffix)
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
        if len(documents) != 1 or not isinstance(documents[0], dict) or holds_mappings(documents[0].get("cases")):
            raise UsageError(f"{place} is not one case. Put one object in each file, or give @cases this file alone.")
        yield place, Row(documents[0])
    if others and not has_cases:
        raise UsageError(f"only JSON and YAML files can each be a case, and these are not: {listing(others, 5)}.")
    if others:
        notes.append(f"these are not JSON or YAML files, and were not read: {listing(others, 5)}")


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
        check_size(os.path.getsize(path))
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
                check_size(len(unpacked), "unpacked, the file")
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


def _documents(text: str, suffix: str) -> list[Any]:
    if suffix == ".json":
        return [parse_json(text)]
    with _extra("yaml"):
        from potato_xdist.datasets.yaml_files import documents
    return documents(text)
