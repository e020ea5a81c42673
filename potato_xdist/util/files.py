"""Paths and commands that work on Windows too.

Files that appear whole or not at all.

A folder that git is not to see.
"""

import os
import re
import shlex
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def relative_path(path: str | os.PathLike[str], start: str | os.PathLike[str] = ".") -> str:
    """With forward slashes. A path on another drive stays absolute."""
    try:
        path = os.path.relpath(path, start)
    except ValueError:
        path = os.path.abspath(path)
    return path.replace(os.sep, "/")


class FolderInIds:
    """A folder, as test ids spell it. pytest escapes backslashes, and letters that are not ASCII."""

    def __init__(self, folder: Path) -> None:
        self._separators = {  # by the folder's spelling
            spell(str(path).replace(os.sep, separator) + separator): spell(separator)
            for path in (folder, folder.resolve())
            for separator in (os.sep, "/")
            for spell in (escape_as_in_ids, str)
            if path.parent != path
        }
        self.is_in = re.compile("|".join(map(re.escape, self._separators)) or "(?!)").search

    def remove(self, text: str) -> str:
        """Make the paths in this folder relative, with forward slashes, so that every system agrees."""
        for spelling, separator in self._separators.items():
            before, *paths = text.split(spelling)
            text = before + "".join(paths).replace(separator, "/")
        return text


def escape_as_in_ids(text: str) -> str:
    return text.encode("unicode_escape").decode()


def command_line(arguments: Iterable[str]) -> str:
    """A command to paste into this system's shell."""
    return " ".join(map(quote_for_windows, arguments)) if os.name == "nt" else shlex.join(arguments)


def quote_for_windows(argument: str) -> str:
    """cmd.exe knows only double quotes, and PowerShell takes them too."""
    if re.fullmatch(r"[\w=:./\\-]+", argument):
        return argument
    if re.search(r"[$`]", argument) and "PROMPT" not in os.environ:  # only cmd.exe sets PROMPT
        return "'" + argument.replace("'", "''") + "'"  # in double quotes, PowerShell would expand it
    # Not \" for a quote: cmd.exe would take it for the end, and act on a & or | after it.
    argument = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""')
    return f'"{argument}"'


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        with open(unfinished, "wb", buffering=1 << 20) as file:
            yield file
        unfinished.replace(path)
    finally:
        with suppress(OSError):
            unfinished.unlink()


def make_private_folder(folder: Path) -> None:
    """It tells git to ignore it, as it is for prompts and outputs. A folder that is there already is the user's."""
    with suppress(OSError):  # whoever writes to it will say what is wrong
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("# Made by potato-xdist.\n*\n")
