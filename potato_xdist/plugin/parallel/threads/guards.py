"""Tells from a stack whose code is running: the project's, a library's, or an import.

Keeps a body from changing what the whole process shares.

A change is refused before it is made, so the cases beside it keep their true scores and nothing can leak.

Says why a run in threads is slow.
"""

import asyncio
import contextlib
import io
import os
import random
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import wraps
from types import FrameType, TracebackType
from typing import Any
from unittest import mock

import pytest

from potato_xdist.plugin.channel import Channel
from potato_xdist.plugin.collection.source import is_project_file
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.messages import Gap
from potato_xdist.plugin.parallel.threads.pool import CURRENT, Body
from potato_xdist.util.text import escape_surrogates

# These act for whoever called them.
_GO_BETWEENS = frozenset({"potato_xdist", "_pytest", "contextlib", "os", "collections", "_collections_abc"})


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """From the inside out."""
    while frame:
        yield frame
        frame = frame.f_back


def here() -> Iterator[FrameType]:
    return frames_from(sys._getframe(1))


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


_REMEDY = "Drop --potato-threads, so that each case in flight has a process of its own."
_AUDITED = frozenset({"os.putenv", "os.unsetenv", "os.chdir"})
# Words in the error of a body that might have passed on the main thread, and what they mean.
_SYMPTOMS = {
    "only works in main thread": "code that needs the main thread",
    "main thread is not in main loop": "code that needs the main thread",
    "in that same thread": "a SQLite connection from another thread",
    "no current event loop in thread": "the main thread's event loop",
    "a different event loop": "an object from another case's event loop",
    "attached to a different loop": "an object from another case's event loop",
    "can't start new thread": "more threads than the system allows",
}


class NotThreadSafeError(Exception):
    """No assertion, so the case is errored and a resumed run repeats it."""

    __module__ = "potato_xdist"


class Guards:
    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        self._channel = channel
        self._reported: set[str] = set()
        self._streams = (sys.stdout, sys.stderr)
        self._patches = pytest.MonkeyPatch()
        config.add_cleanup(self._patches.undo)
        for library in filter(None, (mock, sys.modules.get("mock.mock"))):
            for owner, name in pytest_compat.mock_entry_points(library):
                self._guard(owner, name, "mock.patch")
        for name in ("setattr", "delattr", "setitem", "delitem", "syspath_prepend"):
            self._guard(pytest.MonkeyPatch, name, "monkeypatch")
        self._guard(contextlib.redirect_stdout, "__enter__", "redirect_stdout")
        self._guard(contextlib.redirect_stderr, "__enter__", "redirect_stderr")
        self._guard(pytest_compat.signal_implementation(), "signal", "signal.signal")
        for module, name in (
            (signal, "alarm"),
            (signal, "setitimer"),
            (random, "seed"),
            (random, "setstate"),
            (sys.modules.get("numpy.random"), "seed"),
            (sys.modules.get("torch"), "manual_seed"),
        ):
            if module and hasattr(module, name):
                self._guard_function(module, name)
        # Libraries silence their own warnings all the time, which changes no score.
        self._guard(warnings.catch_warnings, "__enter__", "catch_warnings", is_called_by_project)

        self._notice_errors_of(*pytest_compat.loop_check())

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            __tracebackhide__ = True
            if event in _AUDITED and (body := CURRENT.get()) and (change := _change(event, arguments)):
                self._refuse(body, change)

        sys.addaudithook(audit)

    def accept_streams(self) -> None:
        """What is in place before any body starts is a fixture's doing."""
        self._streams = (sys.stdout, sys.stderr)

    def check_streams(self, running: Callable[[], list[Body]]) -> None:
        """An assignment can't be refused, only seen. By then it may have spoiled every case in flight."""
        for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
            if isinstance(stream, io.StringIO) and stream not in self._streams:
                for body in running():
                    self._condemn(body, f"a case replaced sys.{name}, which all cases in flight share")

    def final_error(self, body: Body) -> BaseException | None:
        """What pytest is to report of a body: a hazard that it met outweighs its own error."""
        self._check_error(body, body.error)
        if not body.hazard:
            return body.error
        # pytest prints the arguments of the last frame, and those of os.environ's methods hold every secret.
        return body.hazard.with_traceback(project_only(body.hazard.__traceback__))

    def _check_error(self, body: Body, error: BaseException | None) -> None:
        """Name the cause if the body failed for being in a thread."""
        seen = set()
        while error and id(error) not in seen and not body.hazard:
            seen.add(id(error))
            if isinstance(error, RuntimeError | ValueError) or type(error).__module__ == "sqlite3":
                text = next((each for each in error.args if isinstance(each, str)), "")
                if cause := next((cause for words, cause in _SYMPTOMS.items() if words in text), None):
                    self._condemn(body, f"a case ran in a thread, and used {cause}").__cause__ = error
            error = error.__cause__ or error.__context__

    def _guard(self, owner: Any, name: str, change: str, applies: Callable[[], bool] = lambda: True) -> None:
        original = getattr(owner, name)

        @wraps(original)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            if (body := CURRENT.get()) and applies():
                self._refuse(body, f"used {change}")
            return original(*arguments, **keywords)

        self._patches.setattr(owner, name, guarded)

    def _notice_errors_of(self, owner: Any, name: str) -> None:
        """Where they are raised, since the body may catch them."""
        original = getattr(owner, name)

        def noticed(*arguments: Any) -> Any:
            __tracebackhide__ = True
            try:
                return original(*arguments)
            except RuntimeError as error:
                if body := CURRENT.get():
                    self._check_error(body, error)
                raise

        self._patches.setattr(owner, name, noticed)

    def _guard_function(self, module: Any, name: str) -> None:
        """Also where `from module import name` has copied it."""
        original = getattr(module, name)
        self._guard(module, name, f"{module.__name__}.{name}")
        for other in list(sys.modules.values()):
            if type(other) is type(sys) and vars(other).get(name) is original:
                self._patches.setattr(other, name, getattr(module, name))

    def _refuse(self, body: Body, change: str) -> None:
        __tracebackhide__ = True
        stack = list(here())
        if not is_importing(stack):  # a module sets itself up once, as it would in any run
            raise self._condemn(body, f"a case {change}{place(stack)}, which affects all cases in flight")

    def _condemn(self, body: Body, what: str) -> NotThreadSafeError:
        """The body errors even if it catches this, and the gap outlasts any retry or pass rate."""
        message = escape_surrogates(f"{what}. {_REMEDY}")
        if message not in self._reported:
            self._reported.add(message)
            self._channel.tell(Gap(message))
        error = NotThreadSafeError(message)
        body.hazard = body.hazard or error
        return error


def _change(event: str, arguments: tuple[Any, ...]) -> str | None:
    """What an audited call is about to change, unless that is harmless."""
    if event == "os.chdir":
        with contextlib.suppress(OSError):
            return None if os.path.samefile(arguments[0], ".") else "changed the working folder"
        return None
    name = os.fsdecode(arguments[0])
    old, new = os.environ.get(name), os.fsdecode(arguments[1]) if event == "os.putenv" else None
    if old == new:
        return None
    # A default that is filled in once, by setdefault, load_dotenv or a library, is the same for every case.
    if old is None and (not is_called_by_project() or any(each.f_code.co_name == "setdefault" for each in here())):
        return None
    return f"changed os.environ[{name!r}]"


_BLOCKED_TICKS = 10


class SlownessNotes:
    def __init__(self, config: pytest.Config) -> None:
        self.awaited: Body | None = None
        self._config = config
        self._task: object = None
        self._blocked = 0
        self._notes: dict[str, str] = {}

    def note(self, topic: str, text: str) -> None:
        self._notes.setdefault(topic, text)

    def show_notes(self) -> None:
        """In pytest's summary of warnings, but past its filters: -W error must not fail a test for one."""
        for text in self._notes.values():
            warning = pytest.PytestWarning(text)
            message = warnings.WarningMessage(warning, type(warning), "--potato-threads", 0)
            self._config.hook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": message, "when": "runtest", "nodeid": "", "location": None}
            )

    def tick(self, running: list[Body]) -> None:
        if len(running) > 1 and "blocking" not in self._notes:
            self._look_for_blocking(running[0])

    def _look_for_blocking(self, body: Body) -> None:
        """A task that is running at two ticks in a row has kept the loop from the others."""
        last, self._task = self._task, asyncio.current_task(body.loop) if body.loop else None
        if not last or last is not self._task:
            return
        stack = list(frames_from(sys._current_frames().get(body.thread)))
        if not is_importing(stack):
            self._blocked += 1
        if self._blocked >= _BLOCKED_TICKS:
            self.note(
                "blocking",
                f"an async case blocked the event loop{place(stack)}, so the others had to wait. "
                "Await an async call, use asyncio.to_thread, or drop --potato-threads.",
            )
