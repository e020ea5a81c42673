"""The versions of installed packages."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from potato_xdist.util.text import escape_surrogates

_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)|import ([\w., ]+))", re.MULTILINE)
_TOOLS = re.compile(r"pytest(_\w+)?|potato_xdist")


def installed() -> dict[str, str]:
    """From the names of folders alone, since importlib.metadata would open a file for each package."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        if not str(folder).endswith("-packages"):
            continue
        with suppress(OSError):
            for entry in os.listdir(folder):
                if entry.endswith(".dist-info"):
                    name, _, version = escape_surrogates(entry).removesuffix(".dist-info").partition("-")
                    versions.setdefault(name.lower(), version)
    return {name: version for name, version in versions.items() if not _TOOLS.fullmatch(name)}


def imported_by(modules: Iterable[Path], packages: Collection[str]) -> list[str]:
    """Those of the packages that these files import."""
    names: set[str] = set()
    for path in filter(Path.is_file, modules):
        for one, several in _IMPORT.findall(path.read_text("utf-8", "replace")):
            names.update(re.split(r"\W", name.strip())[0] for name in (one or several).split(","))
    return [package for package in packages if _provides(package, names)]


def _provides(package: str, modules: Collection[str]) -> bool:
    from importlib import metadata

    if package in modules:
        return True
    try:
        files = metadata.files(package) or ()
    except metadata.PackageNotFoundError:
        return False
    return any(file.parts[0].partition(".")[0] in modules for file in files if file.suffix in (".py", ".so", ".pyd"))
