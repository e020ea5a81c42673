"""Tells from a stack whose code is running: the project's, a library's, or an import."""

import os
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType

from potato_xdist.plugin.collection.source import is_project_file

# These act for whoever called them.
_GO_BETWEENS = frozenset({"potato_xdist", "_pytest", "contextlib", "os", "collections", "_collections_abc"})


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """From the inside out."""
    while frame:
        yield frame
        frame = frame.f_back


def here() -> Iterator[FrameType]:
    return stack(sys._getframe(1))


def is_called_by_project() -> bool:
    for frame in here():
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _GO_BETWEENS and frame.f_code.co_filename != "<string>":  # from exec
            return is_project_file(frame.f_code.co_filename)
    return False


def is_importing(frames: list[FrameType]) -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames)


def project_only(traceback: TracebackType | None) -> TracebackType | None:
    if not traceback:
        return None
    rest = project_only(traceback.tb_next)
    if not is_project_file(traceback.tb_frame.f_code.co_filename):
        return rest
    return TracebackType(rest, traceback.tb_frame, traceback.tb_lasti, traceback.tb_lineno)


def place(frames: list[FrameType]) -> str:
    """The project's innermost line, as words to follow a verb."""
    for frame in frames:
        if is_project_file(frame.f_code.co_filename):
            return f" at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    return ""
