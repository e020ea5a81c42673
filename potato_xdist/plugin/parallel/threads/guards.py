"""This module watches the bodies that run side by side for what spoils or slows the others.

`Guards` keeps a body from changing what the whole process shares. A change is refused before it is made, so the cases
beside it keep their true scores and nothing can leak. `SlownessNotes` says why a run in threads was slow. Both tell
from the stack whose code is running: the project's, a library's, or an import.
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

_REMEDY = "Drop --potato-threads, so that each case in flight has a process of its own."
_AUDITED_EVENTS = frozenset({"os.putenv", "os.unsetenv", "os.chdir"})
# An error with one of these phrases might not have come on the main thread. Each value says what the body used.
_SYMPTOMS = {
    "only works in main thread": "code that needs the main thread",
    "main thread is not in main loop": "code that needs the main thread",
    "in that same thread": "a SQLite connection from another thread",
    "no current event loop in thread": "the main thread's event loop",
    "a different event loop": "an object from another case's event loop",
    "attached to a different loop": "an object from another case's event loop",
    "can't start new thread": "more threads than the system allows",
}
_BLOCKED_TICKS = 10  # of the pool's clock, after which a blocked event loop is worth a note

# These packages act for whoever called them.
_GO_BETWEENS = frozenset({"potato_xdist", "_pytest", "contextlib", "os", "collections", "_collections_abc"})


class NotThreadSafeError(Exception):
    """A body did something that is unsafe beside other cases.

    This is not an AssertionError, so the case is errored, and a resumed run repeats it.
    """

    __module__ = "potato_xdist"


class Guards:
    """A `Guards` patches the functions that change the whole process, so that they refuse a call from a body."""

    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        self._channel = channel
        self._reported: set[str] = set()
        self._streams = (sys.stdout, sys.stderr)
        self._patches = pytest.MonkeyPatch()
        config.add_cleanup(self._patches.undo)
        self._guard_patching()
        self._guard_signals_and_seeds()
        # Libraries silence their own warnings all the time, which changes no score.
        self._guard(warnings.catch_warnings, "__enter__", "catch_warnings", _is_called_by_project)
        self._notice_errors_of(*pytest_compat.loop_check())
        self._guard_variables_and_folder()

    def _guard_patching(self) -> None:
        for library in filter(None, (mock, sys.modules.get("mock.mock"))):
            for owner, name in pytest_compat.mock_entry_points(library):
                self._guard(owner, name, "mock.patch")
        for name in ("setattr", "delattr", "setitem", "delitem", "syspath_prepend"):
            self._guard(pytest.MonkeyPatch, name, "monkeypatch")
        self._guard(contextlib.redirect_stdout, "__enter__", "redirect_stdout")
        self._guard(contextlib.redirect_stderr, "__enter__", "redirect_stderr")

    def _guard_signals_and_seeds(self) -> None:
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

    def _guard_variables_and_folder(self) -> None:
        """Refuse changes to the environment and the working folder. An audit hook sees them however they are made."""

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            __tracebackhide__ = True
            if event not in _AUDITED_EVENTS:
                return
            body = CURRENT.get()
            change = _harmful_change(event, arguments) if body else None
            if body and change:
                self._refuse(body, change)

        sys.addaudithook(audit)

    def accept_streams(self) -> None:
        """Take the present stdout and stderr for harmless. Before any body starts, they are a fixture's doing."""
        self._streams = (sys.stdout, sys.stderr)

    def check_streams(self, running: Callable[[], list[Body]]) -> None:
        """Mark all the `running` bodies as unsafe if one has put a StringIO in place of stdout or stderr.

        An assignment can't be refused, only seen. By then it may have spoiled every case in flight.
        """
        for name, stream in (("stdout", sys.stdout), ("stderr", sys.stderr)):
            if isinstance(stream, io.StringIO) and stream not in self._streams:
                for body in running():
                    self._mark_unsafe(body, f"a case replaced sys.{name}, which all cases in flight share")

    def final_error(self, body: Body) -> BaseException | None:
        """Return the error that pytest is to report for a body. A hazard that it met outweighs its own error."""
        self._check_error(body, body.error)
        if not body.hazard:
            return body.error
        # pytest prints the arguments of the last frame, and those of os.environ's methods hold every secret.
        return body.hazard.with_traceback(_project_frames_only(body.hazard.__traceback__))

    def _check_error(self, body: Body, error: BaseException | None) -> None:
        """Mark a body as unsafe if this error, or one that led to it, came from running in a thread."""
        seen = set()
        while error and id(error) not in seen and not body.hazard:
            seen.add(id(error))
            if cause := _cause_in_threads(error):
                hazard = self._mark_unsafe(body, f"a case ran in a thread, and used {cause}")
                hazard.__cause__ = error
            error = error.__cause__ or error.__context__

    def _guard(self, owner: Any, name: str, change: str, applies: Callable[[], bool] = lambda: True) -> None:
        """Make `owner.name` refuse a body's call whenever `applies()` is true. `change` names it for the user."""
        original = getattr(owner, name)

        @wraps(original)
        def guarded(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            if (body := CURRENT.get()) and applies():
                self._refuse(body, f"used {change}")
            return original(*arguments, **keywords)

        self._patches.setattr(owner, name, guarded)

    def _notice_errors_of(self, owner: Any, name: str) -> None:
        """Check the errors of `owner.name` where they are raised, since the body may catch them."""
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
        """Guard a module's function, also where `from module import name` has copied it."""
        original = getattr(module, name)
        self._guard(module, name, f"{module.__name__}.{name}")
        for other in list(sys.modules.values()):
            if type(other) is type(sys) and vars(other).get(name) is original:
                self._patches.setattr(other, name, getattr(module, name))

    def _refuse(self, body: Body, change: str) -> None:
        """Raise NotThreadSafeError for a change that a body is about to make, unless an import makes it."""
        __tracebackhide__ = True
        stack = list(_current_stack())
        if not _is_importing(stack):  # A module sets itself up once, as it would in any run.
            raise self._mark_unsafe(body, f"a case {change}{_place(stack)}, which affects all cases in flight")

    def _mark_unsafe(self, body: Body, what: str) -> NotThreadSafeError:
        """Give a body a hazard, report a gap in the run, and return the error.

        The body is errored even if it catches that error, and the gap outlasts any retry or pass rate.
        """
        message = escape_surrogates(f"{what}. {_REMEDY}")
        if message not in self._reported:
            self._reported.add(message)
            self._channel.tell(Gap(message))
        error = NotThreadSafeError(message)
        body.hazard = body.hazard or error
        return error


def _cause_in_threads(error: BaseException) -> str | None:
    """Return what a body used, if its error is one that Python or a library raises only outside the main thread."""
    if not (isinstance(error, RuntimeError | ValueError) or type(error).__module__ == "sqlite3"):
        return None
    text = next((argument for argument in error.args if isinstance(argument, str)), "")
    return next((cause for words, cause in _SYMPTOMS.items() if words in text), None)


def _harmful_change(event: str, arguments: tuple[Any, ...]) -> str | None:
    """Describe what an audited call is about to change, or return None if that is harmless."""
    # Say that MODEL is "small", and LEVEL is not set:
    #
    #     os.environ["MODEL"] = "small"           harmless, as nothing changes
    #     os.environ["MODEL"] = "large"           refused, whoever does it
    #     os.environ["LEVEL"] = "1"               refused in the project's code, and harmless in a library's
    #     os.environ.setdefault("LEVEL", "1")     harmless
    if event == "os.chdir":
        with contextlib.suppress(OSError):
            return None if os.path.samefile(arguments[0], ".") else "changed the working folder"
        return None
    name = os.fsdecode(arguments[0])
    old = os.environ.get(name)
    new = os.fsdecode(arguments[1]) if event == "os.putenv" else None
    if old == new:
        return None
    # A default that is filled in once, by setdefault, load_dotenv or a library, is the same for every case.
    if old is None and (not _is_called_by_project() or _is_in_setdefault()):
        return None
    return f"changed os.environ[{name!r}]"


def _is_in_setdefault() -> bool:
    return any(frame.f_code.co_name == "setdefault" for frame in _current_stack())


class SlownessNotes:
    """A `SlownessNotes` gathers the reasons why a run in threads was slow, and shows them at its end."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._task: object = None  # that was running at the last tick
        self._blocked = 0  # ticks
        self._notes: dict[str, str] = {}  # by topic

    def note(self, topic: str, text: str) -> None:
        """Keep a note, unless there is one on this topic already."""
        self._notes.setdefault(topic, text)

    def show_notes(self) -> None:
        """Put the notes in pytest's summary of warnings. They pass its filters, as -W error must fail no test."""
        for text in self._notes.values():
            warning = pytest.PytestWarning(text)
            message = warnings.WarningMessage(warning, type(warning), "--potato-threads", 0)
            self._config.hook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": message, "when": "runtest", "nodeid": "", "location": None}
            )

    def tick(self, running: list[Body]) -> None:
        """Look at the running bodies, on each tick of the pool's clock."""
        if len(running) > 1 and "blocking" not in self._notes:
            self._look_for_blocking(running[0])

    def _look_for_blocking(self, body: Body) -> None:
        """Count the ticks at which the same task is still running, and so keeps the event loop from the others."""
        last = self._task
        self._task = asyncio.current_task(body.loop) if body.loop else None
        if not last or last is not self._task:
            return
        stack = list(_frames_from(sys._current_frames().get(body.thread)))
        if not _is_importing(stack):
            self._blocked += 1
        if self._blocked >= _BLOCKED_TICKS:
            self.note(
                "blocking",
                f"an async case blocked the event loop{_place(stack)}, so the others had to wait. "
                "Await an async call, use asyncio.to_thread, or drop --potato-threads.",
            )


def _frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield this frame and its callers, from the inside out."""
    while frame:
        yield frame
        frame = frame.f_back


def _current_stack() -> Iterator[FrameType]:
    """Return the caller's frame and its callers, from the inside out."""
    return _frames_from(sys._getframe(1))


def _is_called_by_project() -> bool:
    """Tell whether the nearest caller that is not a go-between is the project's code, and not a library's."""
    for frame in _current_stack():
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in _GO_BETWEENS and frame.f_code.co_filename != "<string>":  # exec gives its code that name.
            return is_project_file(frame.f_code.co_filename)
    return False


def _is_importing(frames: list[FrameType]) -> bool:
    return any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames)


def _project_frames_only(traceback: TracebackType | None) -> TracebackType | None:
    """Return a copy of a traceback that has only the project's frames."""
    if not traceback:
        return None
    rest = _project_frames_only(traceback.tb_next)
    if not is_project_file(traceback.tb_frame.f_code.co_filename):
        return rest
    return TracebackType(rest, traceback.tb_frame, traceback.tb_lasti, traceback.tb_lineno)


def _place(frames: list[FrameType]) -> str:
    """Return the project's innermost line as words to follow a verb, such as " at test_a.py:12", or else ""."""
    for frame in frames:
        if is_project_file(frame.f_code.co_filename):
            return f" at {os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    return ""
