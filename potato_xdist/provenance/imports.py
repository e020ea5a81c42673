"""Tells the project's code from Python's, ours and installed libraries'."""

import csv
import os
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path

OURS = os.path.join(Path(__file__).parents[1], "")


@cache
def _folders_of_python() -> tuple[str, ...]:
    folders = (os.path.dirname(os.__file__), *map(sysconfig.get_path, ("stdlib", "platstdlib", "scripts")))
    return tuple(os.path.join(folder, "") for folder in (*folders, os.path.join(sys.base_prefix, "DLLs")))


@cache
def _installed_from_here() -> tuple[str, ...]:
    """The packages that came from a folder or a file, as with `pip install .`, and not from an index."""
    found: set[str] = set()
    for folder in (Path(each) for each in sys.path if str(each).endswith("-packages")):
        for origin in folder.glob("*.dist-info/direct_url.json"):
            with suppress(OSError, ValueError):
                if "file://" in origin.read_text("utf-8"):
                    rows = csv.reader(origin.with_name("RECORD").read_text("utf-8").splitlines())
                    tops = {row[0].partition("/")[0] for row in rows if row and row[0].endswith(".py")} - {".."}
                    found.update(os.path.join(folder, top, "") for top in tops)
    return tuple(found)


def is_of_python(path: str) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path
    return path.startswith("<frozen") or (not is_installed and (path + os.sep).startswith(_folders_of_python()))


def is_own(path: str) -> bool:
    """Whether the file is the project's: not Python's, not potato-xdist's, and not a library's from an index."""
    if path.startswith(OURS):
        return False
    if "site-packages" in path or "dist-packages" in path:
        return (path + os.sep).startswith(_installed_from_here())
    return not is_of_python(path)


def own_modules() -> dict[str, str]:
    """The file of each that is imported, by its name."""
    found = {}
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, KeyError, TypeError):
            path = object.__getattribute__(module, "__dict__")["__file__"]  # getattr would wake a lazy module
            if is_own(path) and not name.startswith(("__", "sitecustomize")) and os.path.isfile(path):
                found[name] = os.path.abspath(path)
    return found
