"""This module keeps pytest from rewriting the asserts of our own modules.

pytest would not use the bytecode that pip made, so each process on a fresh CI machine would compile them all anew.
The remedy is an import finder ahead of pytest's. A run with no eval and none of our options has it only while it
imports one of our modules.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _PlainFinder:
    """This import finder loads our modules as Python does without pytest."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.startswith("potato_xdist.") else None


def begin() -> None:
    """Put our finder ahead of pytest's, which each run puts first."""
    end()
    sys.meta_path.insert(0, _PlainFinder)


def begin_if_ended() -> None:
    """Put our finder back if it was removed. If it is there, leave it where it is."""
    if _PlainFinder not in sys.meta_path:
        begin()


def end() -> None:
    """Remove our finder, if it is there."""
    if _PlainFinder in sys.meta_path:
        sys.meta_path.remove(_PlainFinder)


@contextmanager
def for_a_moment() -> Iterator[None]:
    """Have our finder in place for the imports of a `with` block, and leave `sys.meta_path` as it was."""
    if _PlainFinder in sys.meta_path:
        yield
        return
    begin()
    try:
        yield
    finally:
        end()
