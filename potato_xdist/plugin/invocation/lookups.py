"""Notes which code looks up which environment variable. Every pytest run loads this, so it imports little."""

import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

_GO_BETWEENS = frozenset(each.__code__.co_filename for each in (os.getenv, type(os.environ).get))
_CALLERS = 5  # enough to get through a library such as python-decouple


class Lookups:
    def __init__(self) -> None:
        # A name, or None for a copy of them all, with the functions that asked, innermost first.
        self.pending: list[tuple[str | None, list[CodeType]]] = []
        self._seen: set[tuple[str | None, CodeType]] = set()
        self._usual: Any = type(os.environ)
        self._environment = os.environ

    def start(self) -> None:
        """Gives `os.environ` a subclass that notes each look-up."""
        usual, note = self._usual, self._note
        listed: dict[str, str] = {}

        class Watched(usual):  # type: ignore[valid-type, misc]
            def __getitem__(self, name: str) -> Any:
                if listed.get(name) is not name:  # or it is being copied, by the very name that the listing gave
                    note(name)
                return usual.__getitem__(self, name)

            def __iter__(self) -> Iterator[str]:
                note(None)
                for name in usual.__iter__(self):
                    listed[name] = name
                    yield name

        if usual is not dict:  # which a test that runs pytest may have put there
            self._environment.__class__ = Watched

    def stop(self) -> None:
        if type(self._environment) is not self._usual:
            self._environment.__class__ = self._usual

    def _note(self, name: str | None) -> None:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code.co_filename in _GO_BETWEENS:
            frame = frame.f_back
        if not frame or (name, frame.f_code) in self._seen:
            return
        self._seen.add((name, frame.f_code))
        callers: list[CodeType] = []
        while frame and len(callers) < _CALLERS:
            callers.append(frame.f_code)
            frame = frame.f_back
        self.pending.append((name, callers))
