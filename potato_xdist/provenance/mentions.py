"""The files that the project's modules name. Native code and subprocesses may read those unseen."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_TEXT = re.compile(r"""["]{3}.*?["]{3}|[']{3}.*?[']{3}|"[^"\n]*"|'[^'\n]*'|#[^\n]*""", re.DOTALL)
_PATH = re.compile(r"[\w./-]+")
_OF_THE_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/")
_MOST_BY_SUFFIX = 100  # files in one folder


def mentioned(modules: Collection[str], checkout: Path, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, bool]]:
    """Each file, and whether it is named in full. The modules' strings must hold every piece of its path.

    The path may start from the checkout, the current folder, or a folder that holds a module. In a folder that is
    named, a suffix stands for its files, as in "outputs/*.parquet". A log is taken for an output.
    """
    texts = {text for module in modules for text in texts_in(module)}
    yield from ((text, True) for text in texts if _is_a_file_elsewhere(text))
    words = {word for text in texts for word in (text, *text.split("/"))}
    starts = {str(folder) for module in modules for folder in _folders_above(Path(module), checkout)}
    starts |= {str(checkout), os.getcwd()}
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


@cache
def texts_in(module: str) -> frozenset[str]:
    """Its strings, and the words and paths in them."""
    try:
        source = Path(module).read_text("utf-8", "replace")
    except OSError:
        return frozenset()
    strings = [each.strip("\"'") for each in _TEXT.findall(source) if not each.startswith("#")]
    return frozenset({*strings, *_PATH.findall(" ".join(strings))})


def _is_a_file_elsewhere(text: str) -> bool:
    return os.path.isabs(text) and not text.startswith(_OF_THE_SYSTEM) and os.path.isfile(text)


def _folders_above(module: Path, checkout: Path) -> Iterable[Path]:
    return [module.parent, *(folder for folder in module.parents if folder.is_relative_to(checkout))]
