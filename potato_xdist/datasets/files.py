"""Reads a dataset's file, or its folder of files, into rows, each with its place."""

import glob
import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from potato_xdist.datasets import dialects, limits
from potato_xdist.datasets.documents import cases_in, has_json_lines, holds_mappings, json_lines, parse_json
from potato_xdist.datasets.rows import Placed, Row
from potato_xdist.datasets.tables import read_rows
from potato_xdist.errors import UsageError
from potato_xdist.util.text import listing

_TABLES = (".csv", ".tsv", ".xlsx")
_DOCUMENTS = (".json", ".yaml", ".yml")
_SUFFIXES = (".jsonl", *_DOCUMENTS, *_TABLES)
_WILDCARD = re.compile(r"[*?[]")
_CHUNK = 1 << 20


class Layout(NamedTuple):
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


def read_file(path: Path, layout: Layout, notes: list[str]) -> Placed:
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
            table = dialects.by_width(text, len(layout.columns), notes)
        else:
            table = dialects.by_header(text, layout.named, notes)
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


def _documents(text: str, suffix: str) -> list[Any]:
    if suffix == ".json":
        return [parse_json(text)]
    with _extra("yaml"):
        from potato_xdist.datasets.yaml_files import documents
    return documents(text)
