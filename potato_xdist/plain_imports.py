"""Keeps pytest from rewriting the asserts of our own modules.

It would not use the bytecode that pip made, so each process on a fresh CI machine would compile them all anew.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path, target) if name.startswith("potato_xdist.") else None


def begin() -> None:
    """Goes ahead of pytest's finder, which each run puts first."""
    end()
    sys.meta_path.insert(0, _Finder)


def end() -> None:
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)
