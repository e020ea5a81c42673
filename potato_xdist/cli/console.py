"""Colour and progress, where a person is watching."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Self

from potato_xdist.model.results import Result
from potato_xdist.reports.terminal import Line

_STYLES = {"bold": 1, "red": 31, "green": 32, "yellow": 33}
_QUIET_SECONDS = 2


def display(lines: Iterable[Line], to_stderr: bool = False) -> None:
    file = sys.stderr if to_stderr else sys.stdout
    has_colour = file.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    file.writelines(
        f"\x1b[{_STYLES[style]}m{text}\x1b[0m\n" if has_colour and style else f"{text}\n" for text, style in lines
    )


class Progress:
    """A status line on a terminal's stderr, once the work has taken two seconds."""

    def __init__(self, stage: str) -> None:
        self.stage = stage
        self._is_done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True) if sys.stderr.isatty() else None

    def __enter__(self) -> Self:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done.set()
        if self._thread:
            self._thread.join()

    def track(self, results: Iterator[Result], total: int) -> Iterator[Result]:
        return self._counting(results, total) if self._thread else results

    def _counting(self, results: Iterator[Result], total: int) -> Iterator[Result]:
        for done, result in enumerate(results):
            if not done % 1_000:
                self.stage = f"recording {done:,} of {total:,} cases"
            yield result
        self.stage = "finishing"

    def _show(self) -> None:
        start, width = time.monotonic(), 0
        while not self._is_done.wait(0.2 if width else _QUIET_SECONDS):
            line = f"{self.stage} ({time.monotonic() - start:.0f} s)"
            width = max(width, len(line))
            print(f"\r{line:{width}}", end="", file=sys.stderr, flush=True)
        if width:
            print(f"\r{'':{width}}\r", end="", file=sys.stderr, flush=True)
