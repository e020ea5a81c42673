"""This module writes files safely, and spells paths and commands so that they work on Windows too."""

import os
import re
import shlex
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


def relative_path(path: str | os.PathLike[str], start: str | os.PathLike[str] = ".") -> str:
    """Return a path from `start`, with forward slashes. A path on another drive stays absolute."""
    try:
        path = os.path.relpath(path, start)
    except ValueError:
        path = os.path.abspath(path)
    return path.replace(os.sep, "/")


class FolderInIds:
    """A `FolderInIds` finds a folder in test ids, where pytest escapes backslashes and letters that are not ASCII."""

    def __init__(self, folder: Path) -> None:
        # Each spelling of the folder ends in a separator, and maps to that separator.
        self._separators: dict[str, str] = {}
        for path in (folder, folder.resolve()):
            if path.parent == path:  # The root would match every absolute path.
                continue
            for separator in (os.sep, "/"):
                spelling = str(path).replace(os.sep, separator) + separator
                self._separators[escape_as_in_ids(spelling)] = escape_as_in_ids(separator)
                self._separators[spelling] = separator
        pattern = "|".join(map(re.escape, self._separators)) or "(?!)"  # "(?!)" matches nothing.
        self.is_in = re.compile(pattern).search  # This tells whether a text holds the folder.

    def remove(self, text: str) -> str:
        """Make the paths in this folder relative, with forward slashes, so that every system agrees."""
        # For the folder /home/ann/app, test_read[/home/ann/app/data/a.txt] becomes test_read[data/a.txt].
        for spelling, separator in self._separators.items():
            before, *paths = text.split(spelling)
            text = before + "".join(paths).replace(separator, "/")
        return text


def escape_as_in_ids(text: str) -> str:
    """Escape a text as pytest escapes a parameter in a test's id."""
    return text.encode("unicode_escape").decode()


def command_line(arguments: Iterable[str]) -> str:
    """Return a command to paste into this system's shell."""
    return " ".join(map(quote_for_windows, arguments)) if os.name == "nt" else shlex.join(arguments)


def quote_for_windows(argument: str) -> str:
    """Quote an argument for cmd.exe, which knows only double quotes, or for PowerShell, which takes them too."""
    if re.fullmatch(r"[\w=:./\\-]+", argument):
        return argument
    if re.search(r"[$`]", argument) and "PROMPT" not in os.environ:  # Only cmd.exe sets PROMPT.
        return "'" + argument.replace("'", "''") + "'"  # In double quotes, PowerShell would expand it.
    # A quote is doubled, and so are the backslashes before a quote or at the end. With \" for a quote, cmd.exe would
    # take it for the end, and act on a & or | after it.
    argument = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""')
    return f'"{argument}"'


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file for writing, so that it appears whole when the block ends, or not at all if the block raises."""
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
    """Make a folder that git ignores, for prompts and outputs. A folder that exists is the user's, and stays as is."""
    with suppress(OSError):  # Whoever writes to it will say what is wrong.
        folder.mkdir(parents=True)
        (folder / ".gitignore").write_text("# Made by potato-xdist.\n*\n")
