"""Where in the project's code an error was raised, and by which calls. No variable's value is read."""

import linecache
import os
from itertools import groupby
from pathlib import Path
from traceback import walk_tb
from typing import NamedTuple

from potato_xdist.plugin.collection.source import is_project_file
from potato_xdist.util.portable import relative_path
from potato_xdist.util.text import escape_surrogates, shorten

_FRAMES = 8
RUNNERS = frozenset({"potato_xdist", "_pytest", "pluggy", "unittest"})


class Frame(NamedTuple):
    file: str
    line: int
    function: str


def locate(error: BaseException, root: Path) -> tuple[str | None, str | None]:
    """The place and the traceback: the project's frames, and the library's that raised."""
    stack = list(walk_tb(error.__traceback__))
    frames = (Frame(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in stack)
    own = [frame for frame, _ in groupby(frames) if is_project_file(frame.file)]
    if not own:
        return None, None
    lines = [_described(frame, root) for frame in own[:1] + own[1:][1 - _FRAMES :]]
    if len(own) > _FRAMES:
        lines.insert(1, f"... {len(own) - _FRAMES} more")
    last, line = stack[-1]
    module = str(last.f_globals.get("__name__"))
    if not is_project_file(last.f_code.co_filename) and module.partition(".")[0] not in RUNNERS:
        lines.append(f"{module}:{line} in {last.f_code.co_name}")
    return _place(own[-1], root), "\n".join(lines)


def _place(frame: Frame, root: Path) -> str:
    return escape_surrogates(f"{relative_path(os.path.join(root, frame.file), root)}:{frame.line}")


def _described(frame: Frame, root: Path) -> str:
    source = linecache.getline(frame.file, frame.line).strip()
    heading = f"{_place(frame, root)} in {shorten(frame.function, 80)}"
    # A line is whole or left out, as half of a secret would not be recognized.
    return f"{heading}\n    {source}" if 0 < len(source) <= 160 else heading
