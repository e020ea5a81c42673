"""The files that the project's modules name. Native code and subprocesses may read those unseen."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from potato_xdist.provenance.places import is_of_the_system

_TEXT = re.compile(r"""["]{3}.*?["]{3}|[']{3}.*?[']{3}|"[^"\n]*"|'[^'\n]*'|#[^\n]*""", re.DOTALL)
_PATH = re.compile(r"[\w./-]+")
_MOST_BY_SUFFIX = 100  # files in one folder


def mentioned(modules: Collection[str], checkout: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it is named in full. The modules' strings must hold every piece of its path.

    The path may start from the checkout, the current folder, or a folder that holds a module. In a folder that is
    named, a suffix stands for its files, as in "outputs/*.parquet". A log is taken for an output.
    """
    texts = {text for module in modules for text in texts_in(module)}
    yield from ((text, True) for text in texts if _is_a_file_elsewhere(text))
    words = {word for text in texts for word in (text, *text.split("/"))}
    starts = _starts(modules, checkout)
    folders, seen = list(starts), set()
    for folder in folders:  # which grows
        real = os.path.realpath(folder)
        if real in seen:
            continue
        seen.add(real)
        with suppress(OSError):
            paths = {name: os.path.join(folder, name) for name in os.listdir(folder) if not name.endswith(".log")}
            named = [path for name, path in paths.items() if name in words and is_wanted(path)]
            folders += filter(os.path.isdir, named)
            yield from ((path, True) for path in named if os.path.isfile(path))
            alike = [path for name, path in paths.items() if (os.path.splitext(name)[1] or None) in words]
            if folder not in starts and len(alike) <= _MOST_BY_SUFFIX:
                yield from ((path, False) for path in alike if is_wanted(path))


def mentioned_in(folder: str, modules: Collection[str]) -> Iterator[str]:
    """The files whose path from this folder is a whole string, as in `read_csv(DATA_DIR / "kb.csv")`."""
    strings = {text.lstrip("/") for module in modules for text in _strings_in(module) if ".." not in text}
    return filter(os.path.isfile, _paths_from(folder, strings))


def named_folders(modules: Collection[str], checkout: Path, is_wanted: Callable[[str], bool]) -> set[str]:
    """The folders whose path is a whole string, as in `PersistentClient("./index")`. A word of a sentence names none.

    The path starts where that of a file may, or from another such folder, as in `ROOT / "agent" / "index"`.
    """
    strings = {text for module in modules for text in _strings_in(module) if text.strip("./")}
    strings |= {os.path.expanduser(text) for text in strings if text.startswith("~/")}
    found: set[str] = set()
    starts = list(_starts(modules, checkout))
    seen = set(map(os.path.realpath, starts))
    for start in starts:  # which grows
        for path in _paths_from(start, strings):
            if os.path.isdir(path) and is_wanted(path):
                found.add(path)
                if (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    starts.append(path)
    return found


@cache
def texts_in(module: str) -> frozenset[str]:
    """Its strings, and the words and paths in them."""
    strings = _strings_in(module)
    return strings.union(_PATH.findall(" ".join(strings)))


@cache
def _strings_in(module: str) -> frozenset[str]:
    try:
        source = Path(module).read_text("utf-8", "replace")
    except OSError:
        return frozenset()
    return frozenset(each.strip("\"'") for each in _TEXT.findall(source) if not each.startswith("#"))


def _is_a_file_elsewhere(text: str) -> bool:
    return os.path.isabs(text) and not is_of_the_system(text) and os.path.isfile(text)


def _paths_from(folder: str, strings: Iterable[str]) -> list[str]:
    """The strings that may be paths from this folder, as such. One listing spares a look-up for each of the others."""
    try:
        first_pieces = {*os.listdir(folder), "", ".", ".."}
    except OSError:
        return []
    likely = (text for text in strings if text.partition("/")[0] in first_pieces or os.path.isabs(text))
    return [os.path.normpath(os.path.join(folder, text)) for text in likely]


def _starts(modules: Collection[str], checkout: Path) -> set[str]:
    """The folders that a relative path in these modules may start from."""
    above = {str(folder) for module in modules for folder in _folders_above(Path(module), checkout)}
    return above | {str(checkout), os.getcwd()}


def _folders_above(module: Path, checkout: Path) -> Iterable[Path]:
    return [module.parent, *(folder for folder in module.parents if folder.is_relative_to(checkout))]
