"""This module reads a dataset's file, or its folder of files, into rows, each with its place.

It picks the reader by the file's suffix. It finds the cases in a JSON or YAML document itself, and leaves tables to
`tables.py`. Throughout, `notes` collects what the summary tells the user.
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

from potato_xdist.datasets.rows import PlacedRows, Row, check_size
from potato_xdist.datasets.tables import parse_with_header, parse_with_width, read_rows
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import MAX_DEPTH
from potato_xdist.util.text import listing

_USUAL_KEYS = frozenset({"cases", "tests", "examples", "rows", "data"})  # The list of cases is often under these.
_CONVERSATION_KEYS = frozenset({"turns", "messages", "conversation", "history"})  # These hold the turns of one case.

_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_DOCUMENT_SUFFIXES = (".json", ".yaml", ".yml")
_SUFFIXES = (".jsonl", *_DOCUMENT_SUFFIXES, *_TABLE_SUFFIXES)
_WILDCARD = re.compile(r"[*?[]")
_CHUNK_BYTES = 1 << 20


class FileLayout(NamedTuple):
    """A `FileLayout` holds what `@cases` was told about where the cases are in a file."""

    columns: Sequence[str] | None
    key: str | None
    sheet: str | None
    named: frozenset[str]  # the columns that its other arguments name, in lower case

    def check(self, file: str | None) -> None:
        """Refuse an argument that this file has no use for. `file` is None for any other source."""
        for argument, suffixes in (("columns", _TABLE_SUFFIXES), ("key", _DOCUMENT_SUFFIXES), ("sheet", (".xlsx",))):
            if getattr(self, argument) is not None and _suffix(file or "") not in suffixes:
                raise UsageError(f"{argument}= is only for one file of the type {' '.join(suffixes)}. Remove it.")
        if not isinstance(self.key, str | None) or not isinstance(self.sheet, str | None):
            raise UsageError('key= and sheet= take a name, as in sheet="Cases".')
        if self.columns is not None:
            names = self.columns if isinstance(self.columns, list | tuple) else ()
            if not names or not all(isinstance(name, str) and name.strip() for name in names):
                raise UsageError('columns= takes a name for each column, as in columns=["question", "answer"].')


def read_file(path: Path, layout: FileLayout, notes: list[str]) -> PlacedRows:
    """Return the rows of one file, of any type that we read."""
    suffix = _suffix(path)
    if suffix not in _SUFFIXES:
        raise UsageError(
            f"this is no folder, and the suffix must be one of {' '.join(_SUFFIXES)}, with or without .gz. "
            "Save it as one, or pass its rows instead."
        )
    if suffix == ".xlsx":
        with _needing_extra("xlsx"):
            from potato_xdist.datasets.workbooks import read_sheet
        table = read_sheet(_read_bytes(path), layout.sheet, len(layout.columns or ()), notes)
        return read_rows(table, layout.columns, layout.named, notes)
    text = _read_text(path)
    if suffix in _TABLE_SUFFIXES:
        if layout.columns:
            table = parse_with_width(text, len(layout.columns), notes)
        else:
            table = parse_with_header(text, layout.named, notes)
        return read_rows(table, layout.columns, layout.named, notes)
    if suffix == ".jsonl" or (suffix == ".json" and layout.key is None and _has_json_lines(text)):
        return _read_json_lines(text)
    return _cases_in(_parse_documents(text, suffix), layout.key, notes)


def is_folder_or_glob(folder: Path, source: str) -> bool:
    """Tell whether `source`, which starts from `folder`, stands for many files that each hold one case."""
    return (folder / source).is_dir() or (bool(_WILDCARD.search(source)) and not (folder / source).exists())


def read_folder_or_glob(folder: Path, source: str, notes: list[str]) -> PlacedRows:
    """Yield a case from each file of a folder or a glob. Its place is its path from where the wildcards begin."""
    root, pattern = _root_and_pattern(folder, source)
    # These are plain strings, as making a Path costs more than reading a small file.
    places = {path.replace(os.sep, "/") for path in glob.iglob(pattern, root_dir=root, recursive=True)}
    unread = []
    has_cases = False
    for place in sorted(places):
        path = f"{root}/{place}"
        suffix = _suffix(place)
        if suffix not in _DOCUMENT_SUFFIXES:
            if not os.path.isdir(path):
                unread.append(place)
            continue
        has_cases = True
        try:
            documents = _parse_documents(_read_text(path), suffix)
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
        if len(documents) != 1 or not isinstance(documents[0], dict) or _holds_mappings(documents[0].get("cases")):
            raise UsageError(f"{place} is not one case. Put one object in each file, or give @cases this file alone.")
        yield place, Row(documents[0])
    if unread and not has_cases:
        raise UsageError(f"only JSON and YAML files can each be a case, and these are not: {listing(unread, 5)}.")
    if unread:
        notes.append(f"these are not JSON or YAML files, and were not read: {listing(unread, 5)}")


def _root_and_pattern(folder: Path, source: str) -> tuple[Path, str]:
    """Split "cases/*/a.json" into the folder "cases" and the pattern "*/a.json". A folder gets the pattern "**"."""
    if (folder / source).is_dir():
        return folder / source, "**"
    parts = Path(source).parts
    first_wildcard = next(index for index, part in enumerate(parts) if _WILDCARD.search(part))
    return folder.joinpath(*parts[:first_wildcard]), "/".join(parts[first_wildcard:])


def without_suffix(place: str) -> str:
    """Return a file's path without its type: "maths/sum.json.gz" becomes "maths/sum"."""
    return re.sub(r"\.\w+(\.gz)?$", "", place, flags=re.IGNORECASE)


def _suffix(path: Path | str) -> str:
    """Return the suffix that says a file's type: ".csv" for "Cases.CSV.gz"."""
    return os.path.splitext(str(path).lower().removesuffix(".gz"))[1]


@contextmanager
def _needing_extra(name: str) -> Iterator[None]:
    """Turn a failed import into the advice to install the package's extra of this name."""
    try:
        yield
    except ImportError as error:
        raise UsageError(f'reading it needs {error.name}. Run: pip install "potato-xdist[{name}]"') from None


def _read_bytes(path: Path | str) -> bytes:
    """Return what a file holds, unpacked if its name ends in .gz."""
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
    return _unpack(path) if str(path).lower().endswith(".gz") else data


def _unpack(path: Path | str) -> bytes:
    """Return what a .gz file holds. It is unpacked in chunks, so that one that is too large is refused in time."""
    unpacked = bytearray()
    try:
        with gzip.open(path) as file:
            while chunk := file.read(_CHUNK_BYTES):
                unpacked += chunk
                check_size(len(unpacked), "unpacked, the file")
    except (OSError, EOFError, zlib.error) as error:
        raise UsageError(f"can't unpack it ({error}). Download or compress it again.") from None
    return bytes(unpacked)


def _read_text(path: Path | str) -> str:
    """Return a file's text, with a plain newline at the end of each line. Refuse what is empty or not UTF-8."""
    try:
        text = _read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
    else:
        if not text or text.isspace():
            raise UsageError("the file is empty. Add at least one case.")
        if "\0" not in text:  # UTF-16 without a byte order mark decodes too, but into NULs.
            return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
        line = text.count("\n", 0, text.index("\0")) + 1
    raise UsageError(f"line {line} is not UTF-8 text. Save the file as UTF-8 (in Excel, as 'CSV UTF-8').")


def _parse_documents(text: str, suffix: str) -> list[Any]:
    """Return the one document of a JSON file, or the documents of a YAML file."""
    if suffix == ".json":
        return [_parse_json(text)]
    with _needing_extra("yaml"):
        from potato_xdist.datasets.yaml_files import parse_yaml
    return parse_yaml(text)


def _cases_in(documents: list[Any], key: str | None, notes: list[str]) -> PlacedRows:
    """Return the cases in a file's documents. `key` is that argument of `@cases`.

    JSON has one document. YAML may have several, and then each is a case or a list of cases.
    """
    # Without key=, a file of one document is read like this:
    #
    #     [{"q": 1}, {"q": 2}]                        two cases
    #     {"name": "maths", "tests": [{"q": 1}]}      one case, from under "tests"
    #     {"q": 1, "turns": [{"role": "user"}]}       one case, which is the whole document
    #     {"easy": [{"q": 1}], "hard": [{"q": 2}]}    an error that asks for key=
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
    return (_placed_row(f"item {number}", case) for number, case in enumerate(cases, 1))


def _holds_mappings(value: Any) -> bool:
    """Tell whether the value is a list with a mapping in it, and so may be a list of cases."""
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _usual_keys(document: dict[Any, Any]) -> list[Any]:
    return [key for key in document if str(key).lower() in _USUAL_KEYS]


def _is_one_case(document: dict[Any, Any]) -> bool:
    """Tell whether nothing in the document could be the list of cases, so that it is a case itself."""
    if not document or _usual_keys(document):
        return False
    lists = {key for key, value in document.items() if _holds_mappings(value)}
    if not lists:
        return True
    # Beside other keys, a conversation's turns are part of a case.
    return lists <= _CONVERSATION_KEYS and len(document) > 1


def _key_of_cases(document: dict[Any, Any]) -> Any:
    """Return the key of the list of cases: the only one with a usual name, or else the only one with a list."""
    keys = _usual_keys(document) or [key for key, value in document.items() if isinstance(value, list)]
    if len(keys) != 1:
        raise UsageError(f"can't tell which list holds the cases. {_remedy_for_missing_cases(document)}")
    return keys[0]


def _cases_under(key: Any, document: Any, notes: list[str]) -> list[Any]:
    """Return the cases under this key of the document, and add a note about the keys that are not read."""
    if not isinstance(document, dict):
        raise UsageError("key= names a list in a mapping, and this file is no mapping. Remove key=.")
    if key not in document:
        raise UsageError(f"there is no key {key!r}. {_remedy_for_missing_cases(document)}")
    if not _holds_mappings(document[key]):
        raise UsageError(f"the key {key!r} holds no list of cases. {_remedy_for_missing_cases(document)}")
    if others := [repr(other) for other in document if other != key]:
        notes.append(f"the cases are the list under {key!r}, and these keys were not read: {listing(others)}")
    return list(document[key])


def _remedy_for_missing_cases(document: dict[Any, Any]) -> str:
    remedy = "Give @cases a file with a list of objects, one for each case."
    if lists := [f"key={key!r}" for key, value in document.items() if _holds_mappings(value)]:
        remedy = f"Give @cases the file that has the cases, or if they are here, name their list: {listing(lists, 10)}."
    return f"{remedy} If this whole object is one case, put it in a list, or give @cases its folder."


def _has_json_lines(text: str) -> bool:
    """Tell whether a whole object ends a line and another starts the next, which one JSON document can't have."""
    return text.lstrip().startswith("{") and bool(re.search(r"\}[ \t]*\n\s*\{", text))


def _read_json_lines(text: str) -> PlacedRows:
    for number, line in enumerate(text.split("\n"), 1):
        if line and not line.isspace():
            yield _placed_row(f"line {number}", _parse_json(line, number, "Put one whole JSON object on each line."))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a dict of a JSON object's members. Raise ValueError if a key is repeated."""
    found = dict(pairs)
    if len(found) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"an object repeats the key {repeated!r}")
    return found


# This is Python's json, as orjson would round an integer of over 64 bits and drop a repeated key without a word.
_decode_json = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def _parse_json(text: str, first_line: int = 1, remedy: str = "Fix it.") -> Any:
    """Parse JSON that starts on `first_line` of its file. `remedy` ends the message about invalid JSON."""
    try:
        value = _decode_json(text)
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
    """Tell whether lists and dicts are nested over `MAX_DEPTH` deep. It goes level by level, without recursion."""
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        contents = (container.values() if type(container) is dict else container for container in level)
        level = [member for members in contents for member in members if type(member) in (dict, list)]
    return bool(level)


def _placed_row(place: str, row: Any) -> tuple[str, Row]:
    if not isinstance(row, dict):
        raise UsageError(f'{place} is not a JSON object or a YAML mapping. Write each case like {{"question": "..."}}.')
    return place, Row(row)
