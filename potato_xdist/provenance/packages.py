"""The versions of installed packages."""

import os
import re
import sys
from collections.abc import Collection
from contextlib import suppress

from potato_xdist.text import escape_surrogates

_TOOLS = re.compile(r"pytest(_\w+)?|potato_xdist")


def installed() -> dict[str, str]:
    """From the names of folders alone, since importlib.metadata would open a file for each package."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        with suppress(OSError):
            for entry in os.listdir(folder) if str(folder).endswith("-packages") else ():
                if entry.endswith(".dist-info"):
                    name, _, version = escape_surrogates(entry).removesuffix(".dist-info").partition("-")
                    versions.setdefault(name.lower(), version)
    return {name: version for name, version in versions.items() if not _TOOLS.fullmatch(name)}


def provides(package: str, modules: Collection[str]) -> bool:
    from importlib import metadata

    if package in modules:
        return True
    try:
        files = metadata.files(package) or ()
    except metadata.PackageNotFoundError:
        return False
    return any(file.parts[0].partition(".")[0] in modules for file in files if file.suffix in (".py", ".so", ".pyd"))
