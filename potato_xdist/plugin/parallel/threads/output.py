"""Holds back what a body prints and logs until pytest is capturing for that test."""

import logging
import sys
from contextlib import ExitStack
from typing import Any

import pytest

from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.parallel.threads.pool import CURRENT, Body


class Output:
    def __init__(self, config: pytest.Config) -> None:
        self._is_capturing = config.getoption("capture", "no") != "no"
        self._undo = ExitStack()
        config.add_cleanup(self._undo.close)
        self._handler = pytest_compat.log_report_handler(config)
        self.route()
        if self._handler:
            # pytest's handler, and its --log-level, are in place only during each phase of a test.
            root, between_phases = logging.getLogger(), logging.Handler()
            between_phases.emit = lambda record: None  # type: ignore[method-assign]
            for handler in (self._handler, between_phases):
                handler.addFilter(_hold_record)
            root.addHandler(between_phases)
            self._undo.callback(root.removeHandler, between_phases)
            if (level := pytest_compat.log_level(config)) is not None:
                self._undo.callback(root.setLevel, root.level)
                root.setLevel(min(root.level, level))

    def route(self) -> None:
        """pytest swaps sys.stdout around each phase, so it is each stream that must do the routing."""
        if not self._is_capturing:
            return
        for name in ("stdout", "stderr"):
            stream = getattr(sys, name)
            if "write" not in getattr(stream, "__dict__", ["write"]):
                stream.write = _routed(name, stream.write)
                self._undo.callback(delattr, stream, "write")

    def replay(self, body: Body) -> None:
        for name, text in list(body.printed):
            getattr(sys, name).write(text)
        for record in list(body.logged):
            if self._handler and record.levelno >= self._handler.level:
                self._handler.handle(record)


def _routed(name: str, write: Any) -> Any:
    def routed(text: str) -> int:
        body = CURRENT.get()
        if body is None or not isinstance(text, str):
            return int(write(text))
        body.printed.append((name, text))
        return len(text)

    return routed


def _hold_record(record: logging.LogRecord) -> bool:
    body = CURRENT.get()
    if body and not (body.logged and body.logged[-1] is record):
        body.logged.append(record)
    return body is None
