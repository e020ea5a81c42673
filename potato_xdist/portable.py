"""Paths and commands that work on Windows too."""

import os
import re
import shlex
from collections.abc import Iterable


def relative_path(path: str | os.PathLike[str], start: str | os.PathLike[str] = ".") -> str:
    """With forward slashes. A path on another drive stays absolute."""
    try:
        path = os.path.relpath(path, start)
    except ValueError:
        path = os.path.abspath(path)
    return path.replace(os.sep, "/")


def command_line(arguments: Iterable[str]) -> str:
    """A command to paste into this system's shell."""
    if os.name != "nt":
        return shlex.join(arguments)
    # cmd.exe knows only double quotes, and PowerShell takes them too.
    escaped = (each.replace('"', r"\"") for each in arguments)
    return " ".join(each if re.fullmatch(r"[\w=:./\\-]+", each) else f'"{each}"' for each in escaped)
