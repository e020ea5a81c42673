"""Finds the code that this process can import, apart from Python's, ours and installed packages'."""

import os
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from pathlib import Path

_OURS = Path(__file__).parents[1]


@cache
def _foreign_folders() -> tuple[str, ...]:
    folders = (os.path.dirname(os.__file__), str(_OURS), *map(sysconfig.get_path, ("stdlib", "platstdlib", "scripts")))
    return tuple(os.path.join(folder, "") for folder in (*folders, os.path.join(sys.base_prefix, "DLLs")))


def is_own(path: str) -> bool:
    is_installed = "site-packages" in path or "dist-packages" in path or path.startswith("<frozen")
    return not is_installed and not (path + os.sep).startswith(_foreign_folders())


def own_modules() -> dict[str, str]:
    """The file of each that is imported, by its name."""
    found = {}
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, KeyError, TypeError):
            path = object.__getattribute__(module, "__dict__")["__file__"]  # getattr would wake a lazy module
            if is_own(path) and not name.startswith(("__", "sitecustomize")) and os.path.isfile(path):
                found[name] = os.path.abspath(path)
    return found


def own_code(root: Path) -> tuple[list[str], list[str]]:
    """The files imported so far, and the folders outside `root` from which more may be."""
    files = own_modules()
    # `python -m` puts the working folder on the path, whatever else is in there.
    folders = {os.path.abspath(entry) for entry in sys.path} - {os.getcwd()}
    packages = (path.removesuffix(f"{os.sep}__init__.py") for name, path in files.items() if "." not in name)
    folders.update(map(os.path.dirname, packages))
    outside = [Path(each) for each in folders if is_own(each) and not Path(each).is_relative_to(root)]
    wanted = (each for each in outside if os.path.isdir(each) and not os.path.isdir(each / _OURS.name))
    return sorted(set(files.values())), sorted(map(str, wanted), reverse=True)  # inner folders first
