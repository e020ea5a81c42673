"""Remembers which of the project's files the runs in this folder wrote, so that these don't count as edits."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from potato_xdist.provenance.kinds import Kind, kind_of

_MAX_FILES = 10_000  # for each process
_MAX_BYTES = 2_000_000
_WRITING = os.O_WRONLY | os.O_RDWR
_PATH_ARGUMENT = {"open": 0, "os.rename": 1, "sqlite3.connect": 0}  # by audit event
_CACHES = re.compile(r"__pycache__|\.pytest_cache|\.venv")
_NOT_WRITTEN = -1
_PAUSE = 100_000_000  # nanoseconds before another opening of a file is logged
_CLOCK_LAG = 20_000_000  # nanoseconds by which a file's time may trail the clock


class WriteLog:
    """Each line is a path and the time that a run left it with. A killed run leaves minus the time of opening."""

    def __init__(self, path: str | Path) -> None:
        self._path = str(path)
        self._root = self._store = ""
        self._opened: dict[str, int] = {}
        self._logged: dict[str, int] = {}

    def among(self, paths: Iterable[Path]) -> dict[Path, float]:
        """The files that a run wrote and that nobody is known to have edited since, each with when it did."""
        times: dict[str, int] = {}
        with suppress(OSError):
            lines = Path(self._path).read_bytes()
            if len(lines) > _MAX_BYTES:
                Path(self._path).write_bytes(lines := lines[-_MAX_BYTES // 2 :])
            for line in lines.splitlines():
                with suppress(ValueError, TypeError):  # a torn line
                    times.update([json.loads(line)])
        logged = {path: times[str(path)] for path in paths if str(path) in times}
        return {path: abs(at) / 1e9 for path, at in logged.items() if at < _NOT_WRITTEN or at == _modified(path)}

    def watch(self, root: Path, store: str) -> Callable[[], None]:
        """Log this process's writes, until the function that is returned is called.

        File times can't tell them from a user's edits during the run. An audit hook can.
        """
        self._root, self._store = os.path.join(root, ""), os.path.join(store, "")
        notice = self._notice

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _PATH_ARGUMENT and (event != "open" or arguments[2] & _WRITING):
                notice(arguments[_PATH_ARGUMENT[event]])

        sys.addaudithook(hook)
        return self._close

    def _close(self) -> None:
        self._root = ""  # an audit hook can't be removed
        times = {path: _modified(path) for path in list(self._opened)}
        self._append({path: at if at > self._opened[path] - _CLOCK_LAG else _NOT_WRITTEN for path, at in times.items()})

    def _notice(self, target: Any) -> None:
        if not self._root or isinstance(target, int) or len(self._opened) >= _MAX_FILES:
            return
        with suppress(Exception):  # or it would be raised from the test's own call
            path = os.path.abspath(os.fsdecode(target))
            now = time.time_ns()
            if abs(now - self._logged.get(path, 0)) < _PAUSE or path == self._path or path.startswith(self._store):
                return
            name = path.removeprefix(self._root)
            if name != path and not _CACHES.search(name) and kind_of(name) < Kind.NEVER:
                self._opened.setdefault(path, now)
                self._logged[path] = now
                self._append({path: -now})

    def _append(self, times: dict[str, int]) -> None:
        if times:
            with suppress(OSError):
                # Not `open`, which a test may have mocked.
                file = os.open(self._path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
                try:
                    os.write(file, "".join(f"{json.dumps(each)}\n" for each in times.items()).encode())
                finally:
                    os.close(file)


def _modified(path: str | Path) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return _NOT_WRITTEN
